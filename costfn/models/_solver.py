"""Fits a model of linear scores: picks a start, coordinates and hints for `minimize`."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from costfn._gradient_check import check_gradient
from costfn._inputs import Array
from costfn._minimize import check_keywords, minimize
from costfn._result import Result, quietly
from costfn._threads import one_blas_thread
from costfn.models._coordinates import Coordinates, minimize_in
from costfn.models._fit import check_finite
from costfn.models._least_squares import solve_normal
from costfn.models._moments import Moments, moments
from costfn.models._newton import (
    NewtonProblem,
    correlation,
    is_singular,
    looks_uncorrelated,
    redundancies,
    unit_coordinates,
)
from costfn.models._pass import Family, cost
from costfn.models._rows import LocalRows, Rows, differs_from_one, sample_indices

NEWTON_UP_TO = 1000  # Parameters, for dense X.
SPARSE_NEWTON_UP_TO = 100
DIRECT_BELOW = 250  # Columns. From here X.T @ X costs more than the passes of an iterative fit.
SMALL_DATA = 300_000  # Entries of X. Below this, polishing theta costs next to nothing.
SAMPLE_SHARE = 14
REMOTE_SAMPLE = 2**21  # Entries of X that may travel to one worker.
LATE_CURVATURE = 0.01  # A classifier that fits well has about this much left in each row.


@dataclass(frozen=True)
class Task:
    """`classes` is 1 for a flat theta. `quadratic` marks least squares."""

    family: Family
    rows: Rows
    lam: float
    classes: int = 1
    quadratic: bool = False

    @property
    def size(self) -> int:
        """The number of parameters, if X has no column of ones."""
        return self.classes * (self.rows.n + 1)

    def zeros(self, features: int) -> Array:
        return np.zeros(features + 1 if self.classes == 1 else (self.classes, features + 1))

    def cost(self, theta: Array) -> tuple[float, Array]:
        J, grad = cost(self.family.loss, theta, self.rows, self.lam)
        if not theta[..., 1:].any() or math.isnan(J):
            check_finite(self.rows, J, grad)
        return J, grad


def _block_has_ones(X: Any, y: Any) -> tuple[int]:
    return (int(np.count_nonzero(differs_from_one(X))),)


def has_ones(rows: Rows) -> bool:
    """Whether X's first column is the intercept's."""
    if not rows.n:
        return False
    if isinstance(rows, LocalRows):
        if isinstance(rows.X, np.ndarray):
            return bool(rows.X[0, 0] == 1 and (rows.X[:, 0] == 1).all())
        if rows.take(slice(1)).reduce(_block_has_ones)[0]:
            return False
    return not rows.reduce(_block_has_ones)[0]


def solve(task: Task, theta0: Array | None, keywords: dict[str, Any]) -> Result:
    """Minimize the task's cost. theta0, if given, is already checked against X."""
    rows = task.rows
    check_keywords(keywords)
    hints = set(keywords.get("options") or ()) - {"keep_iterates"}
    method = keywords.get("method", "auto")
    automatic = isinstance(method, str) and method.lower() == "auto"
    plain = not automatic or hints or any(keywords.get(k) is not None for k in ("bounds", "hess"))
    features = None if theta0 is None else theta0.shape[-1] - 1
    if features is None and (plain or not rows.remote):
        features = rows.n - has_ones(rows)
    with one_blas_thread():
        if plain:
            start = task.zeros(features or 0) if theta0 is None else theta0
            check_finite(rows, *task.cost(start))
            return minimize(task.cost, start, **keywords)
        size = task.size
        if rows.sparse:
            newton = size <= SPARSE_NEWTON_UP_TO and task.classes == 1
        else:
            newton = size <= NEWTON_UP_TO and (size <= 200 or size <= 2 * rows.m * task.classes)
        route = _by_newton if newton else _by_scaling
        return route(task, features, theta0, keywords)


def _feature_moments(rows: Rows, features: int | None, *, full: bool) -> Moments:
    stats = moments(rows, full=full)
    ones = stats.starts_with_ones if features is None else features < rows.n
    return stats.without_first() if ones else stats


def _cold_start(task: Task, stats: Moments) -> Array:
    theta = task.zeros(len(stats.mean) - 1)
    if task.family.intercept:
        # A sample can miss a rare class altogether.
        rows = task.rows
        y = rows.y if isinstance(rows, LocalRows) and stats.m < rows.m else None
        with np.errstate(all="ignore"):
            best = task.family.intercept(stats.mean[-1] if y is None else y.mean())
        theta[0] = best if math.isfinite(best) else 0.0
    return theta


def _sample_stride(task: Task) -> int:
    """One row in how many makes a useful sample, or 0 if there are too few rows for that."""
    rows = task.rows
    count = rows.m // SAMPLE_SHARE
    if rows.remote:
        count = min(count, REMOTE_SAMPLE // (rows.n + 1))
    stride = rows.m // max(count, 16 * task.size, 2000)
    direct = task.quadratic and (rows.remote or rows.n < DIRECT_BELOW)
    return stride if stride >= 3 and not direct else 0


def _informs(task: Task, sample: LocalRows) -> bool:
    """With rare events it is their number that counts, and a sample may hold too few."""
    if task.quadratic or not task.family.intercept:
        return True
    return bool(np.asarray(sample.y).var() * sample.m >= 2 * task.size)


def _draw_sample(task: Task) -> Rows | None:
    if not isinstance(task.rows, LocalRows) or not (stride := _sample_stride(task)):
        return None
    sample = task.rows.take(sample_indices(task.rows.m, stride))
    return sample if _informs(task, sample) else None


def _fit_on_worker(family: Family, lam_per_row: float, classes: int, sample: LocalRows) -> Any:
    """For a fit on Dask: the sample's moments, its optimum and the size of J. None if unfit."""
    task = Task(family, sample, lam_per_row * sample.m, classes)
    with suppress(ValueError), quietly():  # The pass over all rows will name a bad entry.
        stats = _feature_moments(sample, None, full=True)
        if _informs(task, sample) and not is_singular(correlation(stats, lam_per_row)):
            result = solve(task, None, {"tol": 1e-6, "max_evals": 30, "progress": False})
            if result.success:
                return stats, result.x, abs(task.cost(0 * result.x)[0]) or None
    return None


def _survey(task: Task, features: int | None) -> tuple[Moments, Rows | None]:
    """The columns' moments, and the sample that they come from if one is good enough."""
    rows = task.rows
    if sample := _draw_sample(task):
        with suppress(ValueError):  # The pass over all rows will name a bad entry.
            stats = _feature_moments(sample, features, full=True)
            if not is_singular(correlation(stats, task.lam / rows.m)):
                return stats, sample
    return _feature_moments(rows, features, full=True), None


def _by_newton(
    task: Task, features: int | None, theta0: Array | None, keywords: dict[str, Any]
) -> Result:
    rows, lam = task.rows, task.lam
    options: dict[str, Any] = {"x_scale": 1.0}
    found, sample = None, None
    if rows.remote and theta0 is None and (stride := _sample_stride(task)):
        found = rows.on_sample(
            stride, partial(_fit_on_worker, task.family, lam / rows.m, task.classes)
        )
    if found:
        stats, theta0, options["cost_scale"] = found
    else:
        stats, sample = _survey(task, features)
    redundant = None if stats.m < rows.m else redundancies(rows, stats, lam)
    coordinates = unit_coordinates(stats, lam / rows.m)
    problem = NewtonProblem(
        task.family, rows, lam, coordinates, task.classes, sample, redundant, task.quadratic
    )
    diagonal = (
        bool(sample) and task.family.convex and task.classes == 1 and looks_uncorrelated(stats)
    )
    problem.diagonal_turns = diagonal
    cold = _cold_start(task, stats)
    if task.family.intercept:
        problem.know_hessian(cold, stats)
    if task.quadratic:
        theta0 = solve_normal(task.family.loss, sample or rows, stats, lam * stats.m / rows.m)
        spread = math.sqrt(stats.variance[-1]) or abs(stats.mean[-1]) or 1.0
        options = {"x_scale": spread, "cost_scale": spread**2 / 2}
    elif not found and (theta0 is not None or sample):
        few = Task(task.family, sample or rows, lam * (sample or rows).m / rows.m, task.classes)
        if sample and theta0 is None:
            theta0 = _sample_optimum(few, coordinates, cold, diagonal)
        if 0 < (J := abs(few.cost(cold)[0])) < math.inf:
            options["cost_scale"] = J
    start = cold if theta0 is None else theta0
    options["hess_cost"] = problem.hess_cost
    options["verify"] = not task.family.convex and not _slope_is_right(task, sample, start)
    options["polish"] = options["verify"] or (rows.m * rows.n < SMALL_DATA and not rows.remote)
    return minimize_in(coordinates, problem.cost, start, options, keywords | {"hess": problem.hess})


def _sample_optimum(task: Task, coordinates: Coordinates, start: Array, diagonal: bool) -> Array:
    """A rough fit of the sample, itself started from a smaller one. `start` if there is none."""
    if sample := _draw_sample(task):
        lam = task.lam * sample.m / task.rows.m
        start = _sample_optimum(
            Task(task.family, sample, lam, task.classes), coordinates, start, diagonal
        )
    problem = NewtonProblem(task.family, task.rows, task.lam, coordinates, task.classes, sample)
    problem.diagonal_turns = math.inf if diagonal else 0
    # A sample's optimum is about this far from the data's, so more accuracy would be wasted.
    J = abs(task.cost(start)[0])
    options = {
        "verify": False,
        "polish": False,
        "x_scale": 1.0,
        "hess_cost": problem.exact_cost,
        "cost_scale": J or None,
    }
    keywords = {"hess": problem.hess, "tol": start.size / task.rows.m / 30, "max_evals": 15}
    with quietly():
        result = minimize_in(
            coordinates, problem.cost, start, options, keywords | {"progress": False}
        )
    if result.interrupted:
        raise KeyboardInterrupt
    return result.x if result.success else start


def _slope_is_right(task: Task, sample: Rows | None, theta: Array) -> bool:
    """Check a user's loss on a few rows, which spares the checks on all of them."""
    if task.rows.remote:
        return False
    few = (sample or task.rows).take(slice(200))
    return check_gradient(partial(cost, task.family.loss), theta, (few, task.lam)).ok


def _by_scaling(
    task: Task, features: int | None, theta0: Array | None, keywords: dict[str, Any]
) -> Result:
    """Too wide for a Hessian: L-BFGS, on features whitened or at least scaled."""
    rows, penalty = task.rows, task.lam / task.rows.m
    whiten = not rows.sparse and rows.n <= min(NEWTON_UP_TO, rows.m / 2)
    if not whiten and (packed := _packed(rows)):
        task = Task(task.family, packed, task.lam, task.classes, task.quadratic)
        rows = packed
    stats = _feature_moments(rows, features, full=whiten)
    cold = _cold_start(task, stats)
    bend = 1.0 if task.quadratic or not task.family.convex else LATE_CURVATURE
    coordinates = unit_coordinates(stats, penalty / bend)
    options: dict[str, Any] = {"x_scale": 1.0, "verify": not task.family.convex}
    if whiten:
        values, vectors = np.linalg.eigh(correlation(stats, penalty / bend))
        T = coordinates.T[:, None] * vectors / np.sqrt(np.where(values > 1e-12, values, 1.0))
        coordinates = Coordinates(coordinates.mean, T)
    elif not penalty:
        # A rare column may separate its rows. Centring would hide that from the verdict.
        rare = abs(coordinates.mean * coordinates.T) < 0.1
        coordinates = coordinates._replace(mean=np.where(rare, 0, coordinates.mean))
    elif task.family.convex and _intercept_is_bounded(task, stats):
        least = penalty * np.r_[1.0, coordinates.T**2]
        # The penalty alone bounds the remaining fall. Use it unless it is far too cautious.
        if bend * np.mean(1 / least) < 1e3:
            options["min_curvature"] = np.broadcast_to(least, cold.shape)
    if theta0 is not None:
        options["cost_scale"] = abs(task.cost(cold)[0]) or None
    return minimize_in(
        coordinates, task.cost, cold if theta0 is None else theta0, options, keywords
    )


def _intercept_is_bounded(task: Task, stats: Moments) -> bool:
    if task.family.intercept is None:
        return len(task.rows.labels()) == task.classes
    with np.errstate(all="ignore"):
        return bool(np.isfinite(task.family.intercept(stats.mean[-1])))


def _packed(rows: Rows) -> Rows | None:
    """A dense X that is nearly all zeros, as a sparse one that is at most 15% of its size."""
    if not isinstance(rows, LocalRows) or not isinstance(rows.X, np.ndarray):
        return None
    few = rows.X[:: rows.m // 50 + 1]
    if np.count_nonzero(few) > 0.08 * few.size:
        return None
    parts = rows.reduce(lambda X, _: [_pack(X)], list.__add__)
    return LocalRows(scipy.sparse.vstack(parts, format="csr"), rows.y)


def _pack(X: Array) -> Any:
    """Several times quicker than SciPy's own conversion."""
    flat = np.flatnonzero(X != 0)
    row, column = np.divmod(flat.astype(np.int32), np.int32(X.shape[1]))
    starts = np.searchsorted(row, np.arange(len(X) + 1)).astype(np.int32)
    return scipy.sparse.csr_array((X[row, column], column, starts), shape=X.shape)
