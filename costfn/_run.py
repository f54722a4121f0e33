"""The state of one run: its iterations, their history, and the accuracy that it aims for."""

import inspect
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from costfn._inputs import Array
from costfn._objective import Objective, Point
from costfn._result import History, Status, Stop

DEFAULT_TOL = 1e-9
KEEP_ITERATES_UP_TO = 32
UNBOUNDED = (
    "J falls without bound, so there is no minimum. Check the sign of J (to maximize, negate "
    "it), or add bounds or a penalty (lam > 0)."
)


@dataclass(frozen=True)
class Hints:
    """The options that every method takes; docs/minimize.md describes them."""

    x_scale: Array | None = None
    cost_scale: float = 0.0
    min_curvature: Array | None = None
    hess_cost: float = 1.0
    verify: bool = True
    polish: bool = True
    keep_iterates: bool = False


def adapt_callback(callback: Callable[..., Any]) -> Callable[[OptimizeResult], Any]:
    """SciPy's rule: a sole parameter named `intermediate_result` gets the state, others get x."""
    if not callable(callback):
        raise TypeError(f"callback must be callable, but it is a {type(callback).__name__}.")
    try:
        wants_state = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # Some built-ins have no signature.
        wants_state = False
    if wants_state:
        return lambda state: callback(intermediate_result=state)
    return lambda state: callback(state.x)


class Run:
    """Solvers move a run forward only through `accept`."""

    def __init__(
        self,
        objective: Objective,
        tol: float = DEFAULT_TOL,
        hints: Hints | None = None,
        hess: Callable[..., Any] | None = None,
        max_iter: int | None = None,
        callback: Callable[..., Any] | None = None,
    ) -> None:
        self.objective, self.tol, self.hess = objective, tol, hess
        self.hints = hints or Hints()
        self.n = objective.x0.size
        self.limit_is_users = max_iter is not None
        self.max_iter = 20_000 + 200 * min(self.n, 400) if max_iter is None else max_iter
        self.callback = None if callback is None else adapt_callback(callback)
        self.point = Point(objective.x0, math.inf, objective.unknown_grad)
        self.nit = self.newton_steps = self.gradient_checks = 0
        self.noise_is_known = False
        self.costs: list[float] = []
        self._log: list[tuple[float, int, float]] = []
        keep = self.hints.keep_iterates or self.n <= KEEP_ITERATES_UP_TO
        self.iterates: list[Array] | None = [] if keep else None
        # The size of each parameter, for relative steps. Zero where nothing is known yet.
        self.sizes = abs(objective.x0)
        if self.hints.x_scale is not None:
            self.sizes = np.maximum(self.sizes, self.hints.x_scale)
        self.first_sizes = self.sizes.copy()
        self._far = 1e30 * max(1.0, float(self.sizes.max()))

    def log(self, point: Point) -> None:
        """Make `point` the current one and add it to the history."""
        self.point = point
        self.costs.append(point.J)
        seconds = time.perf_counter() - self.objective.started
        self._log.append((math.sqrt(point.grad.dot(point.grad)), self.objective.nfev, seconds))
        if self.iterates is not None:
            self.iterates.append(point.x)

    def amend(self, point: Point) -> None:
        """End the last iteration at `point` instead."""
        for column in (self.costs, self._log, self.iterates):
            if column:
                column.pop()
        self.log(point)

    def accept(self, point: Point) -> None:
        """Count one iteration, which ended at `point`."""
        self.nit += 1
        self._learn_sizes(point)
        self.log(point)
        if self.callback:
            self._call_back(self.callback, point)
        ran_off = math.sqrt(point.x.dot(point.x)) > self._far and point.J < self.costs[0]
        if ran_off or point.J < -1e200:
            raise Stop(Status.no_minimum, UNBOUNDED)
        self.check_iterations()

    def _learn_sizes(self, point: Point) -> None:
        sizes = abs(point.x)
        if not self.sizes.all():
            # A move from zero that J cannot feel is rounding, and says nothing about size.
            effect = sizes * np.maximum(abs(point.grad), abs(self.point.grad))
            sizes[(self.sizes == 0) & (effect < 100 * self.objective.noise(point.J))] = 0
        np.maximum(self.sizes, sizes, out=self.sizes)

    def finish_at(self, point: Point) -> None:
        """Count the verdict's own last step. No limit or callback can undo a verdict."""
        with suppress(Stop):
            self.accept(point)

    def check_iterations(self) -> None:
        if self.nit >= self.max_iter:
            remedy = "Raise max_iter, continue from result.x, or try method='auto' with a gradient."
            raise Stop(
                Status.max_iter,
                f"Reached max_iter={self.max_iter} while J could still fall. {remedy}",
                requested=self.limit_is_users,
            )

    def _call_back(self, callback: Callable[[OptimizeResult], Any], point: Point) -> None:
        shape = self.objective.shape
        state = OptimizeResult(
            x=point.x.reshape(shape).copy(),
            fun=point.J,
            jac=point.grad.reshape(shape).copy(),
            nit=self.nit,
            nfev=self.objective.nfev,
        )
        try:
            answer = callback(state)
        except StopIteration:
            answer = True
        if answer is True or answer is np.True_:
            message = "The callback stopped the run. Continue from result.x if you need more."
            raise Stop(Status.stopped, message, requested=True)

    def fall(self, J: float) -> float:
        """The yardstick for `tol`: how far J has fallen. A constant in J does not change it."""
        return max(self.objective.first_cost - J, self.hints.cost_scale)

    def recent_fall(self, J: float) -> float:
        """The fall over the second half of the run, which a start far uphill does not inflate."""
        return max(self.costs[self.nit // 2] - J, self.hints.cost_scale)

    def target(self, J: float, gap: float) -> float:
        """The remaining fall to aim for, given an estimate `gap` of what remains.

        A start far uphill makes the fall huge, so the aim tightens to tol * |J|. Where J is
        heading for zero that can never be met, and tol**2 of the fall takes over.
        """
        fall = self.fall(J)
        floor = min(self.tol * fall, self.recent_fall(J)) if gap > 0.05 * abs(J) else 0.0
        return self.tol * min(fall, max(abs(J), floor))

    def cost_size(self, J: float) -> float:
        """A typical change in J, for sizing steps."""
        fall = self.fall(J)
        return min(abs(J), fall) if fall > 1e-6 * abs(J) else abs(J)

    def lengths(self) -> Array:
        """`sizes`, with 1 where nothing is known."""
        return np.where(self.sizes > 0, self.sizes, 1.0)

    def relative_size(self, step: Array) -> Array:
        """The largest relative change in any parameter, for each column of `step`."""
        largest: Array = np.max(abs(step.T) / self.lengths(), axis=-1)
        return largest

    def history(self) -> History:
        grad_norm, nfev, seconds = np.array(self._log).reshape(-1, 3).T
        x = self.iterates
        return History(
            fun=np.array(self.costs),
            grad_norm=grad_norm,
            nfev=nfev.astype(int),
            seconds=seconds,
            x=None if x is None else np.array(x).reshape(-1, *self.objective.shape),
            records=np.array(self.objective.records).reshape(-1, 3),
        )
