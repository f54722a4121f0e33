"""The one wrapper around a user's function: shapes, copies, counts, budgets, the best point."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from costfn._bounds import parse_bounds
from costfn._differences import Differences
from costfn._inputs import EPS, Array, CostFunction, finite_array, real_array
from costfn._result import Status, Stop

EPS32 = float(np.finfo(np.float32).eps)
WROTE_INTO_THETA = (
    "cost_function wrote into theta. In Python `w = theta` is a second name for the same array, "
    "so `w[0] = 0` changes theta too: write `w = theta.copy()`."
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


class Objective:
    """Calls `function(theta, *args)` for flat float64 vectors, always inside the bounds."""

    def __init__(
        self,
        function: CostFunction,
        theta0: Any,
        args: Any = (),
        bounds: Any = None,
        max_evals: float = math.inf,
        max_time: float = math.inf,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"cost_function must be callable, but it is a {type(function).__name__}. "
                "Pass the function itself, without calling it, and its data in args=(X, y, lam)."
            )
        theta = finite_array(theta0, "theta0")
        if not theta.size:
            raise ValueError("theta0 is empty. Expected one starting value per parameter.")
        self.function = function
        self.args: tuple[Any, ...] = args if isinstance(args, tuple) else (args,)
        self.shape = theta.shape
        self.box = parse_bounds(bounds, self.shape)
        self.x0 = self.inside(theta.flatten())
        self.max_evals, self.max_time = max_evals, max_time
        self.started = time.perf_counter()
        self.nfev = 0
        self.differences: Differences | None = None
        self.unknown_grad = np.broadcast_to(np.nan, theta.size)
        self.best = Point(self.x0, math.inf, self.unknown_grad)
        self.first_cost = math.nan
        self.records: list[tuple[int, float, float]] = []
        self.on_call: Callable[[], None] | None = None
        self.notes: list[str] = []
        self.last_non_finite_call = 0
        self.saw_minus_inf = False
        self.grad_factor = 1.0
        self.eps = EPS
        self.grad_noise: Array | float = 0.0
        self._noise, self._noise_cost = 0.0, 0.0
        self._cached: tuple[bytes, Point] = (b"", self.best)

    def inside(self, x: Array) -> Array:
        return self.box.clip(x) if self.box else x

    def free_gradient(self, point: Point) -> Array:
        """The gradient, with 0 for each entry that a bound holds."""
        box = self.box
        return np.where(box.blocks(point.x, -point.grad), 0, point.grad) if box else point.grad

    @property
    def low_precision(self) -> bool:
        """Whether J is float32, or as noisy."""
        return self.eps > 1e-10

    @property
    def grad_eps(self) -> float:
        """The relative precision of the gradient."""
        return float(self.eps ** (2 / 3)) if self.differences else self.eps

    def noise(self, J: float) -> float:
        """How far two costs near J can differ by rounding or measured noise alone."""
        size = abs(J)
        measured = (
            self._noise if size >= self._noise_cost else self._noise * size / self._noise_cost
        )
        return max(4 * self.eps * size, measured)

    def set_noise(self, noise: float, J: float) -> None:
        self._noise, self._noise_cost = noise, abs(J)
        self._forget()

    def use_central_differences(self) -> bool:
        """Switch to the accurate differences. True if that changes the gradient."""
        if not self.differences or self.differences.central:
            return False
        self.differences.central = True
        self._forget()
        return True

    def rescale_gradient(self, factor: float) -> None:
        self.grad_factor = factor
        self.best = self.best._replace(grad=factor * self.best.grad)
        self._forget()

    def remember(self, point: Point) -> None:
        """Spare the call that a solver makes at its starting point."""
        self._cached = (point.x.tobytes(), point)

    def _forget(self) -> None:
        """Drop the cached point, after a change to how gradients are made."""
        self._cached = (b"", self.best)

    def value(self, x: Array) -> float:
        """J at x, or inf. This never pays for finite differences."""
        return self.evaluate(x).J

    def at(self, x: Array) -> Point:
        """J and the gradient at x."""
        point = self.evaluate(x)
        if self.differences and point.grad is self.unknown_grad and point.J < math.inf:
            key, best_before = self._cached[0], self.best
            fall = self.first_cost - point.J
            scale = min(abs(point.J), fall) if fall > 0 else abs(point.J)
            grad = self.differences.gradient(point.x, point.J, self.noise(point.J), scale, self.eps)
            if self.best is not best_before or self.best.J == point.J:
                self.best = self.best._replace(grad=grad)
            point = Point(point.x, point.J if np.isfinite(grad).all() else math.inf, grad)
            self._cached = (key, point)
        return point

    def evaluate(self, x: Array) -> Point:
        """What one call gives: the gradient is `unknown_grad` if the function returns none."""
        x = self.inside(x)
        key = x.tobytes()
        if key == self._cached[0]:
            return self._cached[1]
        x = np.frombuffer(key)  # Our own frozen copy: solvers reuse their buffers.
        J, grad = self.call(x, self.args) if _all_finite(x) else (math.nan, None)
        if self.nfev == 1:
            self.first_cost = J
        if not (math.isfinite(J) and (grad is None or _all_finite(grad))):
            self.last_non_finite_call = self.nfev
            self.saw_minus_inf |= J == -math.inf
            J = math.inf
        point = Point(x, J, self.unknown_grad if grad is None else grad)
        if J < self.best.J:
            self.best = point
            self.records.append((self.nfev, time.perf_counter() - self.started, J))
        self._cached = (key, point)
        return point

    def call(self, x: Array, args: tuple[Any, ...]) -> tuple[float, Array | None]:
        """One real, counted call, with J as the function gave it."""
        self._spend()
        theta = x.reshape(self.shape).copy()
        try:
            output = self.function(theta, *args)
        except (OverflowError, ValueError) as error:
            if self.nfev == 1 or not _outside_domain(error):
                raise
            return math.nan, None
        J, grad = self._unpack(output)
        if WROTE_INTO_THETA not in self.notes and theta.tobytes() != x.tobytes():
            self._judge_write(theta, J, args)
        return J, grad

    def _spend(self) -> None:
        if self.nfev >= self.max_evals:
            raise Stop(
                Status.max_evals,
                f"Reached max_evals={self.max_evals} before a minimum was verified. "
                "Raise the limit, or continue from result.x.",
                requested=True,
            )
        if self.nfev and time.perf_counter() - self.started >= self.max_time:
            raise Stop(
                Status.max_time,
                f"Reached max_time={self.max_time:g} s before a minimum was verified. "
                "Raise the limit, or continue from result.x.",
                requested=True,
            )
        self.nfev += 1
        if self.on_call:
            self.on_call()

    def _judge_write(self, written: Array, J: float, args: tuple[Any, ...]) -> None:
        """A write is fatal if J came from the overwritten theta. Otherwise our copy absorbs it."""
        self.notes.append(WROTE_INTO_THETA)
        x = written.ravel()
        if _all_finite(x) and np.array_equal(self.inside(x), x) and self.call(x, args)[0] == J:
            raise ValueError(WROTE_INTO_THETA)

    def _unpack(self, output: Any) -> tuple[float, Array | None]:
        cost, grad = output, None
        if isinstance(output, tuple | list):
            if len(output) != 2:
                raise ValueError(
                    f"cost_function returned {len(output)} values. Expected (J, grad), or J alone."
                )
            cost, grad = output
        J = float(cost) if isinstance(cost, float) else self._scalar(cost)
        if self.nfev == 1:
            if grad is None:
                self.differences = Differences(self.value, self.box)
            if _is_single(cost, J) or getattr(grad, "dtype", None) == np.float32:
                self.eps = EPS32
        if self.differences or (grad is None and not math.isfinite(J)):
            return J, None
        if type(grad) is not np.ndarray or grad.dtype != np.float64:
            if math.isnan(J) and np.asarray(grad).dtype.kind == "c":
                return J, None
            grad = real_array(grad, "The gradient from cost_function")
        if grad.shape != self.shape:
            self._check_shape(grad)
        # The product is also the copy that a reused buffer needs.
        return J, grad.ravel() * self.grad_factor

    def _scalar(self, cost: Any) -> float:
        if self.nfev > 1 and np.iscomplexobj(cost):
            return math.nan  # A root of a negative number: outside the domain.
        array = real_array(cost, "J from cost_function")
        if array.size != 1:
            raise ValueError(
                f"cost_function returned J of shape {array.shape}. Expected (J, grad) with J a "
                f"single number: sum it over the rows. {BROADCAST_HINT}"
            )
        return float(array.item())

    def _check_shape(self, grad: Array) -> None:
        n = self.x0.size
        if grad.size != n or (grad.squeeze().ndim > 1 and grad.shape != self.shape):
            raise ValueError(
                f"cost_function returned a gradient of shape {grad.shape} ({grad.size} entries), "
                f"but theta has shape {self.shape} ({n} entries). Return one entry per "
                f"parameter. {BROADCAST_HINT}"
            )


def _all_finite(vector: Array) -> bool:
    # A dot product is the fastest scan; the slow one only settles an overflow.
    return math.isfinite(vector.dot(vector)) or bool(np.isfinite(vector).all())


def _is_single(cost: Any, J: float) -> bool:
    """Whether J was computed in float32, even if it was then widened."""
    if getattr(cost, "dtype", None) == np.float32:
        return True
    mantissa = math.frexp(J)[0]
    # Whole numbers and short fractions fit float32 by coincidence.
    fits = (mantissa * 2**24).is_integer() and not (mantissa * 2**18).is_integer()
    return fits and not (J * 256).is_integer()


def _outside_domain(error: Exception) -> bool:
    """Whether `error` is how `math` or a Cholesky factorization says NaN."""
    said_by_math = ("math domain error", "expected a positive input", "expected a nonnegative")
    return isinstance(error, OverflowError | np.linalg.LinAlgError) or str(error).startswith(
        said_by_math
    )
