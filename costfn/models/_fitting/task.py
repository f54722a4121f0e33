"""What a fit of linear scores is given, and what it first learns from the data."""

import math
from dataclasses import dataclass, replace

import numpy as np

from costfn._inputs import Array
from costfn.models._data.rows import LocalRows, Rows, check_finite
from costfn.models._fitting.box import Box
from costfn.models._fitting.moments import Moments, moments
from costfn.models._loss.families import LEAST_SQUARES, Family
from costfn.models._loss.one_pass import cost
from costfn.models._loss.penalty import with_l1

SMALL_DATA = 300_000  # Entries of X. Below this, polishing theta costs next to nothing.


def is_small(rows: Rows) -> bool:
    return rows.m * rows.n < SMALL_DATA and not rows.remote


@dataclass(frozen=True)
class Task:
    """`classes` is 1 for a flat theta. `box` is None unless some bound is finite.

    `cost` is the smooth part of J, without `l1`.
    """

    family: Family
    rows: Rows
    lam: float
    classes: int = 1
    box: Box | None = None
    l1: float = 0.0

    @property
    def quadratic(self) -> bool:
        """Whether the Hessian is the same at every theta."""
        return self.family == LEAST_SQUARES

    @property
    def small(self) -> bool:
        return is_small(self.rows)

    def inside(self, theta: Array) -> Array:
        return self.box.clip(theta) if self.box else theta

    @property
    def size(self) -> int:
        """The number of parameters, if X has no column of ones."""
        return self.classes * (self.rows.n + 1)

    def on(self, sample: Rows) -> Task:
        """The same task on some of the rows, with the same penalty per row."""
        share = sample.mass / self.rows.mass
        return replace(self, rows=sample, lam=self.lam * share, l1=self.l1 * share)

    def zeros(self, features: int) -> Array:
        return np.zeros(features + 1 if self.classes == 1 else (self.classes, features + 1))

    def cost(self, theta: Array) -> tuple[float, Array]:
        J, grad = cost(self.family.loss, theta, self.rows, self.lam)
        if not theta[..., 1:].any() or math.isnan(J):
            check_finite(self.rows, J, grad)
        return J, grad

    def scale_from(self, cold: Array, warm: Array | None) -> float | None:
        """The hint `cost_scale` for a warm start. |J| will not do, since it may hold a constant."""
        J = self.cost(cold)[0]
        if self.family.convex:
            # Our losses are squares, or log-likelihoods, whose unit is 1 a row.
            scale = abs(J) if self.quadratic else min(abs(J), 1.0)
        else:
            scale = 0.0 if warm is None else J - self.cost(warm)[0]
        return scale if 0 < scale < math.inf else None

    def whole_cost(self, theta: Array) -> tuple[float, Array]:
        J, grad = self.cost(theta)
        return with_l1(theta, J, grad, self.l1 / self.rows.mass) if self.l1 else (J, grad)


def feature_moments(
    rows: Rows, features: int | None, *, full: bool, dtype: type = float
) -> Moments:
    stats = moments(rows, full=full, dtype=dtype)
    ones = stats.starts_with_ones if features is None else features < rows.n
    return stats.without_first() if ones else stats


def cold_start(task: Task, stats: Moments) -> Array:
    theta = task.zeros(len(stats.mean) - 1)
    if task.family.intercept:
        # A sample can miss a rare class altogether.
        rows = task.rows
        y = rows.y if isinstance(rows, LocalRows) and stats.m < rows.m else None
        with np.errstate(all="ignore"):
            mean = (
                stats.mean[-1] if y is None else np.average(y, weights=rows.extras.get("weights"))
            )
            best = task.family.intercept(mean)
        theta[0] = best - stats.offset if math.isfinite(best) else 0.0
    return theta
