"""What a fit of linear scores is given, and what it first learns from the data."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from costfn._inputs import Array
from costfn.models._fit import check_finite
from costfn.models._moments import Moments, moments
from costfn.models._pass import Family, cost
from costfn.models._rows import LocalRows, Rows, differs_from_one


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

    def on(self, sample: Rows) -> "Task":
        """The same task on some of the rows, with the same penalty per row."""
        return replace(self, rows=sample, lam=self.lam * sample.m / self.rows.m)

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


def feature_moments(rows: Rows, features: int | None, *, full: bool) -> Moments:
    stats = moments(rows, full=full)
    ones = stats.starts_with_ones if features is None else features < rows.n
    return stats.without_first() if ones else stats


def cold_start(task: Task, stats: Moments) -> Array:
    theta = task.zeros(len(stats.mean) - 1)
    if task.family.intercept:
        # A sample can miss a rare class altogether.
        rows = task.rows
        y = rows.y if isinstance(rows, LocalRows) and stats.m < rows.m else None
        with np.errstate(all="ignore"):
            best = task.family.intercept(stats.mean[-1] if y is None else y.mean())
        theta[0] = best if math.isfinite(best) else 0.0
    return theta
