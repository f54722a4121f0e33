"""What a run returns."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum, auto
from types import FrameType

import numpy as np

from costfn._inputs import Array


class ConvergenceWarning(UserWarning):
    """A run ended away from a minimum, and not at a limit or callback of the user's."""


class CostFunctionWarning(UserWarning):
    """The cost function has a fault that did not end the run."""


class Status(StrEnum):
    """Why a run ended. Only `converged` is a success; docs/verdict.md has the remedies."""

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


@dataclass(frozen=True, eq=False)
class History:
    """One entry for the start, then one per iteration.

    `fun`, `grad_norm` (Euclidean), `nfev` and `seconds` have shape (nit + 1,). `x` is
    (nit + 1, *theta0.shape), or None above 32 parameters without the option `keep_iterates`.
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


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The end of a run, with SciPy's field names.

    `x` and `jac` are shaped like theta0, and `nfev` counts every real call. `interrupted` is
    true after Ctrl-C, so that a loop over many runs can stop too.
    """

    x: Array
    fun: float
    jac: Array
    status: Status
    message: str
    nit: int
    nfev: int
    method: str
    history: History
    interrupted: bool = False

    @property
    def success(self) -> bool:
        """Whether costfn verified that `x` is a local minimum."""
        return self.status is Status.converged

    def __repr__(self) -> str:
        x = np.array2string(self.x.ravel(), precision=6, threshold=8, max_line_width=200)
        return (
            f"{self.status}: {self.message}\n"
            f"  J      = {self.fun:.7g}\n"
            f"  x      = {x}\n"
            f"  method = {self.method}, {self.nit} iterations, {self.nfev} calls"
        )


class Stop(Exception):
    """Ends a run from any depth, SciPy's loops included."""

    def __init__(self, status: Status, message: str, *, requested: bool = False) -> None:
        super().__init__(message)
        self.status, self.message, self.requested = status, message, requested


_quiet = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """No warnings from runs whose caller reports on them. Unlike a filter, it is thread-safe."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning at the user's own line, however deep in costfn we are."""
    if _quiet.get():
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "costfn":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
