"""The one wrapper around a user's function: shapes, copies, counts, budgets, the best point."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from costfn._inputs import Array, CostFunction, real_array, untracked
from costfn._problem.bounds import read_box
from costfn._problem.parameters import Parameters
from costfn._problem.structure import has_names
from costfn._result import Status, Stop
from costfn._thresholds import KINKS_UP_TO

DIFFERENCES = ("2-point", "3-point", "cs")  # SciPy's names.
WROTE_INTO_THETA = (
    "cost_function wrote into theta. In Python `w = theta` is a second name for the same array, "
    "so `w[0] = 0` changes theta too: write `w = theta.copy()`."
)
NOT_FINITE_AHEAD = (
    "J is still falling, but it or its gradient turns NaN or inf just ahead. If theta has limits, "
    "give them as bounds=. If J overflows, rewrite it: for example np.logaddexp(0, -z) in place "
    "of -log(sigmoid(z))."
)
BROADCAST_HINT = (
    "If y is a column and theta is flat, pass y.ravel(); if theta is a column, make y one too: "
    "(m,) minus (m, 1) broadcasts to (m, m)."
)


class Point(NamedTuple):
    """A flat theta with its cost and gradient. J is inf where either is not finite."""

    x: Array
    J: float
    grad: Array


class Evaluator:
    """Calls `function(theta, *args)` for flat float64 vectors, always inside the bounds.

    `fixed` parameters become bounds that meet. `jac` is SciPy's argument of that name.
    """

    def __init__(
        self,
        function: CostFunction,
        theta0: Any,
        args: Any = (),
        bounds: Any = None,
        max_evals: float = math.inf,
        max_time: float = math.inf,
        *,
        fixed: Any = None,
        jac: Any = None,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"cost_function must be callable, but it is a {type(function).__name__}. "
                "Pass the function itself, without calling it, and its data in args=(X, y, lam)."
            )
        self.function, self.jac = function, _read_jac(jac)
        self.args: tuple[Any, ...] = args if isinstance(args, tuple) else (args,)
        self.parameters = theta0 if isinstance(theta0, Parameters) else Parameters(theta0)
        self.box = read_box(bounds, fixed, self.parameters)
        self._fixed = self.box.fixed if self.box and self.box.fixed.any() else None
        self.x0 = self.inside(self.parameters.x0)
        self.n = self.x0.size
        self.max_evals, self.max_time = max_evals, max_time
        self.started = time.perf_counter()
        self.nfev = self.njev = self.nhev = self.failures = 0
        self.has_gradient = True
        self.unknown_grad = np.broadcast_to(np.nan, self.n)
        self.best = Point(self.x0, math.inf, self.unknown_grad)
        self.first_cost = math.nan
        self.records: list[tuple[int, float, float]] = []
        self.on_call: Callable[[], None] | None = None
        self.admits: Callable[[Array], bool] = lambda x: True  # Whether x meets the constraints.
        self.notes: list[str] = []
        self.last_failure = (math.nan, "")  # J, and any exception that was read as NaN.
        self.grad_factor = 1.0
        # The last points whose gradient is known, which a verdict at a kink draws on.
        self.recent: deque[Point] = deque(maxlen=(self.n <= KINKS_UP_TO) * (50 + 12 * self.n))
        self._cached: tuple[bytes, Point] = (b"", self.best)

    def inside(self, x: Array) -> Array:
        return self.box.clip(x) if self.box else x

    def require_start_inside(self) -> None:
        """A run may clip its start, but a question about one point must be about that point."""
        given = self.parameters.x0
        if outside := np.flatnonzero(given != self.x0).tolist():
            raise ValueError(
                f"theta is outside the bounds at {self.parameters.describe(outside)}, where it is "
                f"{float(given[outside[0]])!r}. Expected a point inside them: try np.clip."
            )

    def rescale_gradient(self, factor: float) -> None:
        self.grad_factor = factor
        self.recent.clear()
        self.best = self.best._replace(grad=factor * self.best.grad)
        self._cached = (b"", self.best)

    def remember(self, point: Point) -> None:
        """Spare the call that a solver makes at its starting point."""
        self._cached = (point.x.tobytes(), point)

    def evaluate(self, x: Array) -> Point:
        """What one call gives: the gradient is `unknown_grad` if the function returns none."""
        x = self.inside(x)
        key = x.tobytes()
        if key == self._cached[0]:
            return self._cached[1]
        x = np.frombuffer(key)  # Our own frozen copy: solvers reuse their buffers.
        raised = ""
        try:
            J, grad = self.call(x, self.args) if _all_finite(x) else (math.nan, None)
        except (OverflowError, ValueError) as error:
            if self.nfev == 1 or not outside_domain(error):
                raise
            J, grad, raised = math.nan, None, f"{type(error).__name__}: {error}"
        if self.nfev == 1:
            self.first_cost = J
        if not (math.isfinite(J) and (grad is None or _all_finite(grad))):
            self.failures, self.last_failure = self.failures + 1, (J, raised)
            J = math.inf
        point = Point(x, J, self.unknown_grad if grad is None else grad)
        if grad is not None and J < math.inf:
            self.recent.append(point)
        if J < self.best.J and self.admits(x):
            self.best = point
            self.records.append((self.nfev, time.perf_counter() - self.started, J))
        self._cached = (key, point)
        return point

    def call(self, x: Array, args: tuple[Any, ...]) -> tuple[float, Array | None]:
        """One real, counted call, with J as the function gave it."""
        self.spend()
        own = x.copy()
        output = self.function(self.parameters.view(own), *args)
        J, grad = self._unpack(self._with_jac(output, x, args) if self.jac else output)
        if WROTE_INTO_THETA not in self.notes and own.tobytes() != x.tobytes():
            self._judge_write(own, J, args)
        return J, grad

    def hessian(self, hess: CostFunction, x: Array) -> Any:
        """The user's `hess` at x: an array, a sparse matrix or a LinearOperator."""
        H = hess(self.parameters.theta(x), *self.args)
        if not (scipy.sparse.issparse(H) or isinstance(H, LinearOperator)):
            H = self.parameters.matrix(H, "The result of hess")
        if H.shape != (self.n, self.n):
            raise ValueError(
                f"hess returned shape {H.shape}, but theta has {self.n} entries. "
                f"Expected ({self.n}, {self.n}), indexed like theta.ravel()."
            )
        return H

    def spend(self) -> None:
        """Count one call, or end the run at a budget."""
        if self.nfev >= self.max_evals:
            raise _spent(Status.max_evals, f"{self.max_evals}")
        self.check_time()
        self.nfev += 1
        if self.on_call:
            self.on_call()

    def check_time(self) -> None:
        if self.nfev and time.perf_counter() - self.started >= self.max_time:
            raise _spent(Status.max_time, f"{self.max_time:g} s")

    def _judge_write(self, written: Array, J: float, args: tuple[Any, ...]) -> None:
        """A write is fatal if J came from the overwritten theta. Otherwise our copy absorbs it."""
        self.notes.append(WROTE_INTO_THETA)
        x = written.ravel()
        if _all_finite(x) and np.array_equal(self.inside(x), x) and self.call(x, args)[0] == J:
            raise ValueError(WROTE_INTO_THETA)

    def _with_jac(self, output: Any, x: Array, args: tuple[Any, ...]) -> Any:
        paired = isinstance(output, tuple | list) and len(output) > 1
        if self.jac is True:
            if self.nfev == 1 and not paired:
                raise ValueError(
                    "jac=True, but the function returned J alone. Return (J, grad), or drop jac."
                )
            return output
        if paired:
            raise ValueError(
                f"jac is a function, but the cost returned {len(output)} values. Expected J alone. "
                "If it returns (J, grad), drop jac."
            )
        J = float(output) if isinstance(output, float) else self._scalar(output)
        outside = self.nfev > 1 and not math.isfinite(J)
        return J, None if outside else self.jac(self.parameters.theta(x), *args)

    def _unpack(self, output: Any) -> tuple[float, Array | None]:
        cost, grad = output, None
        if isinstance(output, (tuple, list)) and len(output) != 1:
            if len(output) != 2:
                raise ValueError(
                    f"cost_function returned {len(output)} values. Expected (J, grad), or J alone."
                )
            cost, grad = output
        J = float(cost) if isinstance(cost, float) else self._scalar(cost)
        if self.nfev == 1:
            self.has_gradient = grad is not None
        if not self.has_gradient or (grad is None and not math.isfinite(J)):
            return J, None
        self.njev += 1
        if type(grad) is not np.ndarray or grad.dtype != np.float64:
            grad = untracked(grad)
            if has_names(grad):
                grad = self.parameters.flatten(grad, "The gradient from cost_function")
            if math.isnan(J) and np.asarray(grad).dtype.kind == "c":
                return J, None
            grad = real_array(grad, "The gradient from cost_function")
        if grad.shape != self.parameters.shape:
            self._check_shape(grad)
        # The product is also the copy that a reused buffer needs.
        grad = grad.ravel() * self.grad_factor
        if self._fixed is not None:
            # A parameter may be fixed where J has no slope, as a variance at 0.
            grad[self._fixed & ~np.isfinite(grad)] = 0
        return J, grad

    def _scalar(self, cost: Any) -> float:
        if type(cost) is np.ndarray and cost.size == 1 and isinstance(J := cost.item(), float):
            return J  # As from y.T @ log(h), where y is a column.
        if self.nfev > 1 and np.iscomplexobj(untracked(cost)):
            return math.nan  # A root of a negative number: outside the domain.
        array = real_array(cost, "J from cost_function")
        if array.size != 1:
            raise ValueError(
                f"cost_function returned J of shape {array.shape}. Expected (J, grad) with J a "
                "single number: sum it over the rows, or give a vector of residuals to "
                f"costfn.least_squares. {BROADCAST_HINT}"
            )
        return float(array.item())

    def _check_shape(self, grad: Array) -> None:
        if grad.size != self.n or grad.squeeze().ndim > 1:
            raise ValueError(
                f"cost_function returned a gradient of shape {grad.shape} ({grad.size} entries), "
                f"but theta has shape {self.parameters.shape} ({self.n} entries). Return one "
                f"entry per parameter. {BROADCAST_HINT}"
            )


def _read_jac(jac: Any) -> Any:
    """A function, True, or None. costfn chooses its own differences, whichever are asked for."""
    if callable(jac):
        return jac
    if isinstance(jac, bool | np.bool_ | int):
        return True if jac else None
    if jac is None or (isinstance(jac, str) and jac in DIFFERENCES):
        return None
    raise TypeError(
        f"jac is {jac!r}. Expected the function jac(theta, *args) itself, True, None, or one of "
        f"{', '.join(DIFFERENCES)}."
    )


def _spent(budget: Status, limit: str) -> Stop:
    return Stop(
        budget,
        f"Reached {budget}={limit} before a minimum was verified. "
        "Raise the limit, or continue from result.x.",
        requested=True,
    )


def _all_finite(vector: Array) -> bool:
    # A dot product is the fastest scan; the slow one only settles an overflow.
    return math.isfinite(vector.dot(vector)) or bool(np.isfinite(vector).all())


def outside_domain(error: Exception) -> bool:
    """Whether `error` is how `math` or a Cholesky factorization says NaN."""
    said_by_math = (
        "math domain error",
        "expected a positive input",
        "expected a nonnegative input",
        "expected a number in range",
        "expected a number between",
        "expected a noninteger or positive integer",
        "expected a finite input",
        "expected argument value",
    )
    return isinstance(error, OverflowError | np.linalg.LinAlgError) or str(error).startswith(
        said_by_math
    )
