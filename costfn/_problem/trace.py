"""Where a run has been: its iterations, their history, and the callback."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from costfn._inputs import Array, signature
from costfn._problem.evaluator import Evaluator, Point
from costfn._result import History, Status, Stop
from costfn._thresholds import BOTTOMLESS, RUNAWAY

KEEP_ITERATES_UP_TO = 32
UNBOUNDED = (
    "J keeps falling without bound, so there is no minimum. Check the sign of J "
    "(to maximize, negate it), or add bounds or a penalty (lam > 0)."
)


def adapt_callback(callback: Callable[..., Any]) -> Callable[[OptimizeResult], Any]:
    """SciPy's forms: `(intermediate_result)`, `(x)`, and trust-constr's `(x, state)`."""
    if not callable(callback):
        raise TypeError(f"callback must be callable, but it is a {type(callback).__name__}.")
    try:
        form = signature(callback)
        if set(form.parameters) == {"intermediate_result"}:
            return lambda state: callback(intermediate_result=state)
        form.bind("x")
    except ValueError:  # Some built-ins have no signature.
        pass
    except TypeError:
        return lambda state: callback(state.x, state)
    return lambda state: callback(state.x)


class Trace:
    """Solvers move a run forward only through `accept`."""

    def __init__(
        self,
        evaluator: Evaluator,
        max_iter: int | None = None,
        callback: Callable[..., Any] | None = None,
        keep_iterates: bool = False,
    ) -> None:
        self.evaluator = evaluator
        self.limit_is_users = max_iter is not None
        self.max_iter = 20_000 + 200 * min(evaluator.n, 400) if max_iter is None else max_iter
        self.callback = None if callback is None else adapt_callback(callback)
        self.point = Point(evaluator.x0, math.inf, evaluator.unknown_grad)
        self.nit = 0
        self.costs: list[float] = []
        self._log: list[tuple[float, int, float]] = []
        keep = keep_iterates or evaluator.n <= KEEP_ITERATES_UP_TO
        self.iterates: list[Array] | None = [] if keep else None
        self._far = RUNAWAY * max(1.0, float(abs(evaluator.x0).max()))

    def amend(self, point: Point) -> None:
        """End the last iteration, or begin the run, at `point` instead."""
        for column in (self.costs, self._log, self.iterates):
            if column:
                column.pop()
        self._record(point)

    def accept(self, point: Point) -> None:
        """Count one iteration, which ended at `point`."""
        self.nit += 1
        self._record(point)
        if self.callback:
            self._call_back(self.callback, point)
        ran_off = math.sqrt(point.x.dot(point.x)) > self._far and point.J < self.costs[0]
        if ran_off or point.J < BOTTOMLESS:
            raise Stop(Status.no_minimum, UNBOUNDED)
        self.check_iterations()

    def check_iterations(self) -> None:
        if self.nit >= self.max_iter:
            remedy = "Raise max_iter, continue from result.x, or try method='auto' with a gradient."
            raise Stop(
                Status.max_iter,
                f"Reached max_iter={self.max_iter} while J could still fall. {remedy}",
                requested=self.limit_is_users,
            )

    def history(self) -> History:
        grad_norm, nfev, seconds = np.array(self._log).reshape(-1, 3).T
        x = self.iterates
        return History(
            fun=np.array(self.costs),
            grad_norm=grad_norm,
            nfev=nfev.astype(int),
            seconds=seconds,
            x=None if x is None else np.array(x).reshape(-1, *self.evaluator.parameters.shape),
            records=np.array(self.evaluator.records).reshape(-1, 3),
        )

    def _record(self, point: Point) -> None:
        self.point = point
        self.costs.append(point.J)
        seconds = time.perf_counter() - self.evaluator.started
        self._log.append((math.sqrt(point.grad.dot(point.grad)), self.evaluator.nfev, seconds))
        if self.iterates is not None:
            self.iterates.append(point.x)

    def _call_back(self, callback: Callable[[OptimizeResult], Any], point: Point) -> None:
        shaped = self.evaluator.parameters.theta
        state = OptimizeResult(
            x=shaped(point.x),
            fun=point.J,
            jac=shaped(point.grad),
            nit=self.nit,
            nfev=self.evaluator.nfev,
        )
        try:
            answer = callback(state)
        except StopIteration:
            answer = True
        if answer is True or answer is np.True_:
            message = "The callback stopped the run. Continue from result.x if you need more."
            raise Stop(Status.stopped, message, requested=True)
