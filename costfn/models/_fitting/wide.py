"""Fits with too many parameters for a Hessian."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from costfn._inputs import Array
from costfn.models._data.rows import LocalRows, Rows
from costfn.models._fitting.coordinates import Coordinates
from costfn.models._fitting.moments import Moments
from costfn.models._fitting.newton import (
    correlation,
    unit_coordinates,
)
from costfn.models._fitting.plan import Plan
from costfn.models._fitting.task import Task, cold_start, feature_moments

WHITEN_UP_TO = 1000  # Columns.
LATE_CURVATURE = 0.01  # A classifier that fits well has about this much left in each row.


def by_scaling(task: Task, features: int | None, theta0: Array | None) -> Plan:
    """L-BFGS, on features whitened or at least scaled."""
    rows, penalty = task.rows, task.lam / task.rows.mass
    # Whitening would turn bounds on the weights into slanted ones.
    whiten = not (rows.sparse or task.box) and rows.n <= min(WHITEN_UP_TO, rows.m / 2)
    if not whiten and (packed := _packed(rows)):
        task = replace(task, rows=packed)
        rows = packed
    stats = feature_moments(rows, features, full=whiten)
    cold = cold_start(task, stats)
    bend = 1.0 if task.quadratic or not task.family.convex else LATE_CURVATURE
    coordinates = unit_coordinates(stats, penalty / bend).keeping(task.box)
    centred = not (task.box and task.box.bounded[..., 0].any())
    options: dict[str, Any] = {"x_scale": 1.0, "verify": not task.family.convex}
    if whiten:
        values, vectors = np.linalg.eigh(correlation(stats, penalty / bend))
        T = coordinates.T[:, None] * vectors / np.sqrt(np.where(values > 1e-12, values, 1.0))
        coordinates = Coordinates(coordinates.mean, T)
    elif not penalty:
        # A rare column may separate its rows. Centring would hide that from the verdict.
        rare = abs(coordinates.mean * coordinates.T) < 0.1
        coordinates = coordinates._replace(mean=np.where(rare, 0, coordinates.mean))
    elif task.family.convex and centred and _intercept_is_bounded(task, stats):
        # No penalty curves the intercept. A rare class leaves it about one row's curvature.
        least = np.r_[min(penalty, 1 / rows.mass), penalty * coordinates.T**2]
        # The penalty alone bounds the remaining fall. Use it unless it is far too cautious.
        if bend * np.mean(1 / least[1:]) < 1e3:
            options["min_curvature"] = np.broadcast_to(least, cold.shape)
    if theta0 is not None:
        options["cost_scale"] = task.scale_from(task.inside(cold), theta0)
    return Plan(coordinates, task.cost, cold if theta0 is None else theta0, task.box, options)


def _intercept_is_bounded(task: Task, stats: Moments) -> bool:
    if task.family.intercept is None:
        return len(task.rows.labels(counted=True)) == task.classes
    with np.errstate(all="ignore"):
        return bool(np.isfinite(task.family.intercept(stats.mean[-1])))


def _packed(rows: Rows) -> Rows | None:
    """A dense X that is nearly all zeros, as a sparse one that is at most 15% of its size."""
    if not isinstance(rows, LocalRows) or not isinstance(rows.X, np.ndarray):
        return None
    few = rows.X[:: rows.m // 50 + 1]
    if np.count_nonzero(few) > 0.08 * few.size:
        return None
    by_columns = np.isfortran(rows.X)  # As Octave's files and pandas have it.
    lines = LocalRows(rows.X.T, None, threads=rows.threads) if by_columns else rows
    parts = lines.reduce(lambda X, _, **extras: [_pack(X)], list.__add__)
    packed = scipy.sparse.vstack(parts, format="csr")
    return replace(rows, X=packed.T.tocsr() if by_columns else packed)


def _pack(X: Array) -> Any:
    """Several times quicker than SciPy's own conversion."""
    flat = np.flatnonzero(X != 0)
    row, column = np.divmod(flat.astype(np.int32), np.int32(X.shape[1]))
    starts = np.searchsorted(row, np.arange(len(X) + 1)).astype(np.int32)
    return scipy.sparse.csr_array((X[row, column], column, starts), shape=X.shape)
