"""Spreads a user's own cost function over blocks of rows."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from costfn._inputs import Array, CostFunction, real_array, signature
from costfn._problem.evaluator import Evaluator
from costfn._problem.parameters import Parameters
from costfn._problem.structure import has_names
from costfn._solvers.stage import Solver
from costfn.models._block_sums import block_sums, check_on_all_rows, check_on_sample, penalty, split
from costfn.models._data.arrays import all_finite, is_missing
from costfn.models._data.entry import as_rows
from costfn.models._data.rows import LocalRows, Rows, check_finite
from costfn.models._fitting.head_start import with_head_start
from costfn.models._loss.penalty import check_lam

# Shares of J. Two calls in a row are this close where a solver ends and a verdict probes.
SETTLED = 1e-6
SAME_LEVEL = 1e-4  # One check covers this range, so a crawling solver is rarely checked.


def blockwise(cost_function: CostFunction) -> CostFunction:
    """The same `cost_function(theta, X, y, lam)`, run on blocks: Dask chunks, or threads.

    `minimize` then takes its start and its scales from a sample of the rows, and its steps and its
    verdict from all of them. The function may do without lam, and may return J alone.

    It assumes the coursework's form, J = (sum of a loss per row + penalty(theta, lam)) / m, with
    no penalty at lam = 0, and raises if it is not so. The first call checks that on a sample, and
    one at which J has settled checks all the rows. Each block gets X as float64 and y flat.
    """
    return _Blockwise(cost_function)


class _Blockwise:
    def __init__(self, function: CostFunction) -> None:
        self._function, self._needs_lam = function, _needs_lam(function)
        self._begun, self._last_J, self._checked_J = False, math.nan, math.nan

    def __call__(self, theta: Any, X: Any, y: Any, lam: float | None = None) -> Any:
        function, rows, lam = self._read(X, y, lam)
        if not has_names(theta):
            return self._mean(function, real_array(theta, "theta"), rows, lam)
        parameters = Parameters(theta, "theta")
        J, grad = split(self._mean(partial(_flat, function, parameters), parameters.x0, rows, lam))
        return J if grad is None else (J, parameters.view(grad))

    def _read(self, X: Any, y: Any, lam: float | None = None) -> tuple[CostFunction, Rows, float]:
        as_given = lam is not None or self._needs_lam
        function = self._function if as_given else partial(_without_lam, self._function)
        return function, as_rows(X, y), 0.0 if lam is None else check_lam(lam)

    def _mean(self, function: CostFunction, theta: Array, rows: Rows, lam: float) -> Any:
        sums, sizes = rows.reduce(partial(_sums_and_sizes, function, theta, self._begun))
        check_finite(rows, sums[0], sums)
        if not self._begun:
            check_on_sample(function, theta, rows)
            self._begun = True
        extra = np.zeros(len(sums))
        if lam:
            (extra,) = rows.first(1).reduce(partial(penalty, function, theta, lam))
        J = float(sums[0] + extra[0]) / rows.m
        if _near(J, self._last_J, SETTLED) and not _near(J, self._checked_J, SAME_LEVEL):
            check_on_all_rows(function, theta, rows, lam, sums, sizes, extra)
            self._checked_J = J
        self._last_J = J
        return _output((sums + extra) / rows.m, theta)

    def _confirm(self, theta: Any, J: float, args: tuple[Any, ...]) -> None:
        """`minimize` calls this on a success, which may have come without two calls alike."""
        if not _near(J, self._checked_J, SAME_LEVEL):
            self._last_J = J
            self(theta, *args)

    def _with_head_start(self, solver: Solver, evaluator: Evaluator) -> Solver | None:
        """`minimize` calls this if a function has it. None if the rows are too few to sample."""
        if len(evaluator.args) not in (2, 3):
            raise TypeError(
                f"args has {len(evaluator.args)} entries. A function from blockwise expects "
                "args=(X, y, lam) or args=(X, y)."
            )
        if callable(evaluator.jac):  # It is not wrapped, so it must not be sampled.
            return None
        function, rows, lam = self._read(*evaluator.args)
        flat = partial(_flat, function, evaluator.parameters)
        return with_head_start(solver, evaluator.n, rows, partial(_sample_cost, flat, lam / rows.m))


def _needs_lam(function: CostFunction) -> bool:
    with suppress(ValueError):  # Some built-ins have no signature.
        try:
            signature(function).bind("theta", "X", "y")
        except TypeError:
            return True
    return False


def _without_lam(function: CostFunction, theta: Any, X: Any, y: Array, lam: float) -> Any:
    return function(theta, X, y)


def _near(a: float, b: float, share: float) -> bool:
    return abs(a - b) <= share * abs(a) < math.inf


def _output(means: Array, theta: Array) -> Any:
    J = float(means[0])
    return (J, means[1:].reshape(theta.shape)) if len(means) > 1 else J


def _flat(function: CostFunction, parameters: Parameters, x: Array, *args: Any) -> Any:
    J, grad = split(function(parameters.view(x), *args))
    return J, None if grad is None else parameters.flatten(grad, "The gradient from cost_function")


def _sample_cost(function: CostFunction, lam_per_row: float, sample: LocalRows, x: Array) -> Any:
    (sums,) = sample.reduce(lambda X, y: (block_sums(function, x, lam_per_row * len(y), X, y),))
    return _output(sums / sample.m, x)


def _sums_and_sizes(function: CostFunction, theta: Array, read: bool, X: Any, y: Array) -> Any:
    """NaN for an unread block with a gap, which the user's function might turn into a number."""
    sums = block_sums(function, theta, 0.0, X, y) if read or _complete(X, y) else np.full(1, np.nan)
    return sums, abs(sums)


def _complete(X: Any, y: Array) -> bool:
    labelled = np.isfinite(y).all() if y.dtype.kind in "biufmM" else not any(map(is_missing, y))
    return bool(labelled and all_finite(X if isinstance(X, np.ndarray) else X.data))
