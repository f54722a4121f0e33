"""What a run returns."""

import math
import numbers
import operator
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import InitVar, dataclass, field
from enum import StrEnum, auto
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from costfn._inputs import Array


class ConvergenceWarning(UserWarning):
    """A run ended away from a minimum, and not at a limit or callback of the user's."""


class CostFunctionWarning(UserWarning):
    """The cost function has a fault that did not end the run."""


# As SciPy's BFGS and L-BFGS-B number them, and SLSQP for `infeasible`. Any other failure is 2.
_CODES = {"converged": 0, "not_finite": 3, "infeasible": 4, "stopped": 99}
_CODES |= dict.fromkeys(("max_iter", "max_evals", "max_time"), 1)


def _as_text_or_code(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(status: Status, other: Any) -> Any:
        if isinstance(other, str):
            return compare(str(status), str(other))
        return compare(int(status), other) if isinstance(other, numbers.Real) else NotImplemented

    return method


class Status(StrEnum):
    """Why a run ended. Only `converged` is a success; docs/verdict.md has the remedies.

    A status is its name, and also compares as SciPy's number: 0, and false, exactly on success.
    """

    converged = auto()
    max_iter = auto()
    max_evals = auto()
    max_time = auto()
    stopped = auto()
    bad_gradient = auto()
    not_finite = auto()
    no_minimum = auto()
    saddle = auto()
    stalled = auto()
    can_fall = auto()
    infeasible = auto()

    __eq__, __ne__ = _as_text_or_code(operator.eq), _as_text_or_code(operator.ne)
    __lt__, __le__ = _as_text_or_code(operator.lt), _as_text_or_code(operator.le)
    __gt__, __ge__ = _as_text_or_code(operator.gt), _as_text_or_code(operator.ge)
    __hash__ = str.__hash__

    def __int__(self) -> int:
        return _CODES.get(str(self), 2)

    def __bool__(self) -> bool:
        return int(self) != 0


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """What costfn finds at one point, however it was reached.

    J can still fall by about `gap`, and a success needs that to be at most `allowed`, which is
    never less than J's `noise`. `lower` is a lower point, if the check found one that matters.
    `undetermined` lists the parameters that J does not pin down and `on_bounds` those that a bound
    holds, as flat indices. `multipliers` has one entry per row of the constraints, in the order
    given, and `bound_multipliers` is shaped like theta; a problem without constraints has neither.
    Each is the rate at which the minimum J changes with the limit that holds.
    `at_kink` says that J is not smooth at the point.
    """

    status: Status
    message: str
    gap: float = math.nan
    allowed: float = math.nan
    noise: float = math.nan
    lower: Any = None
    undetermined: list[int] = field(default_factory=list)
    on_bounds: list[int] = field(default_factory=list)
    multipliers: Array = field(default_factory=lambda: np.zeros(0))
    bound_multipliers: Any = field(default_factory=lambda: np.zeros(0))
    at_kink: bool = False

    @property
    def success(self) -> bool:
        """Whether the point is a local minimum."""
        return self.status is Status.converged

    def __repr__(self) -> str:
        return (
            f"{self.status}: {self.message}\n"
            f"  gap = {self.gap:.2g}, allowed = {self.allowed:.2g}, noise = {self.noise:.2g}"
        )


@dataclass(frozen=True, eq=False)
class History:
    """One entry for the start, then one per iteration.

    `fun`, `grad_norm` (Euclidean), `nfev` and `seconds` have shape (nit + 1,). `x` is
    (nit + 1, *theta0.shape), with flat rows for named parameters, or None above 32 parameters
    without the option `keep_iterates`.
    `records` is (k, 3): calls, seconds and J at each call that set a new lowest cost.
    """

    fun: Array
    grad_norm: Array
    nfev: Array
    seconds: Array
    x: Array | None
    records: Array

    def __len__(self) -> int:
        return len(self.fun)


class Deferred:
    """A value that belongs to the point `x` and is computed on demand. A pickle leaves it out."""

    def __init__(self, x: Any, compute: Callable[[], Any]) -> None:
        self.x, self.compute = x, compute

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (None, None)

    def __deepcopy__(self, memo: Any) -> Deferred:
        return self


@dataclass(eq=False, repr=False)
class Result(OptimizeResult):  # type: ignore[misc]
    """The end of a run: a `scipy.optimize.OptimizeResult`, read as `result.x` or `result["x"]`.

    `x` and `jac` are shaped like theta0, and `nfev` counts every real call. `success` says whether
    costfn verified that `x` is a local minimum. `interrupted` is true after Ctrl-C, so that a loop
    over many runs can stop too. `verdict` is the finding at `x`, or None if the run ended before
    `x` was judged. `hess_inv` is the inverse Hessian at `x`, measured on first use.
    """

    x: Any
    fun: float
    jac: Any
    status: Status
    message: str
    nit: int
    nfev: int
    method: str
    history: History
    # A plain default would be a class attribute, and hide the dict's entry.
    interrupted: bool = field(default_factory=bool)
    verdict: Verdict | None = field(default_factory=lambda: None)
    njev: int = field(default_factory=int)
    nhev: int = field(default_factory=int)
    inverse_hessian: InitVar[Deferred | None] = None

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def __post_init__(self, inverse_hessian: Deferred | None) -> None:
        self.success: bool = self.status is Status.converged
        if self.verdict and len(self.verdict.multipliers):
            self.multipliers = self.verdict.multipliers
        # `replace` hands it on, but it does not hold for another x.
        holds = inverse_hessian and inverse_hessian.x is self.x
        self.__dict__["inverse_hessian"] = inverse_hessian if holds else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "x" in state:  # Release 0.1.0 kept its fields as attributes.
            self.update(Result(**state))
        elif state["inverse_hessian"] and state["inverse_hessian"].compute:
            self.__dict__.update(state)

    def __contains__(self, key: object) -> bool:
        pending = key == "hess_inv" and vars(self).get("inverse_hessian")
        return bool(pending or super().__contains__(key))

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self.setdefault(key, vars(self)["inverse_hessian"].compute())

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        remedy = " Read it before you pickle a result, or use costfn.hessian."
        raise AttributeError(f"This result has no {name!r}.{remedy * (name == 'hess_inv')}")

    def get(self, key: str, default: Any = None) -> Any:
        """As for any dict, `hess_inv` included."""
        return self[key] if key in self else default

    def __repr__(self) -> str:
        return (
            f"{self.status}: {self.message}\n"
            f"  J      = {self.fun:.7g}\n"
            f"  x      = {_brief(self.x)}\n"
            f"  method = {self.method}, {self.nit} iterations, {self.nfev} calls"
        )


def _brief(x: Any) -> str:
    if isinstance(x, float):
        return f"{x:.7g}"
    if isinstance(x, list | tuple):
        return f"[{', '.join(map(_brief, x))}]"
    if hasattr(x, "items"):
        parts = [f"{name}: {_brief(part)}" for name, part in islice(x.items(), 12)]
        return f"{{{', '.join(parts)}{', ...' * (len(x) > 12)}}}"
    return np.array2string(np.asarray(x).ravel(), precision=6, threshold=8, max_line_width=200)


class Stop(Exception):
    """Ends a run from any depth, SciPy's loops included."""

    def __init__(self, status: Status, message: str, *, requested: bool = False) -> None:
        super().__init__(message)
        self.status, self.message, self.requested = status, message, requested


_quiet = ContextVar("quiet", default=False)
_wording: ContextVar[Callable[[str], str]] = ContextVar("wording", default=str)


@contextmanager
def quietly() -> Iterator[None]:
    """No warnings from runs whose caller reports on them. Unlike a filter, it is thread-safe."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def reworded_warnings(wording: Callable[[str], str]) -> Iterator[None]:
    """For callers whose users know the arguments by other names."""
    token = _wording.set(wording)
    try:
        yield
    finally:
        _wording.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning at the user's own line, however deep in costfn we are."""
    if _quiet.get():
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "costfn":
        level, frame = level + 1, frame.f_back
    warnings.warn(_wording.get()(message), category, stacklevel=level)
