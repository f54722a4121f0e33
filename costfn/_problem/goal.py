"""The promise in numbers, and the hints that make it cheaper to keep."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from costfn._inputs import Array
from costfn._problem.bounds import Box
from costfn._problem.evaluator import Point
from costfn._thresholds import DEFAULT_TOL, FLUNG, NEGLIGIBLE_POWER, VANISHING


@dataclass(frozen=True)
class Hints:
    """The options that every method takes; docs/minimize.md describes them."""

    x_scale: Array | None = None
    cost_scale: float = 0.0
    min_curvature: Array | None = None
    hess_cost: float = 1.0
    verify: bool = True
    polish: bool = True
    keep_iterates: bool = False


@dataclass(frozen=True)
class Goal:
    """`start` is theta0 in a run and None for a lone point. It can only tighten the promise."""

    tol: float = DEFAULT_TOL
    hints: Hints = Hints()
    hess: Callable[..., Any] | None = None
    start: Point | None = None

    def fall(self, J: float) -> float:
        """How far J has fallen. Unlike |J|, it ignores a constant in J."""
        return max(self.start.J - J, self.hints.cost_scale) if self.start else math.inf

    def allowed(self, J: float) -> float:
        """How far J may still be able to fall at a success, noise apart."""
        return self.tol * min(abs(J), self.fall(J))

    def gap_bound(self, point: Point, box: Box | None) -> float:
        """An upper bound on the remaining fall, from the hint `min_curvature`."""
        if self.hints.min_curvature is None:
            return math.inf
        grad = box.free(point.x, point.grad) if box else point.grad
        return float(grad.dot(grad / self.hints.min_curvature)) / 2

    def sizes(self, x: Array) -> Array:
        """The parameters' sizes. These limit how far to look; J's own response sizes each step."""
        return np.asarray(np.maximum(abs(x), self._unit))

    def flung(self, x: Array, times: float = FLUNG) -> Array:
        """Which parameters have grown out of all proportion to the start."""
        return np.asarray(abs(x) > times * self.sizes(self.start.x if self.start else x))

    def vanishes(self, point: Point, step: Array, fall: float) -> bool:
        """Whether J seems to head for 0, and `step`, which lowers it by `fall`, is negligible."""
        much = (
            VANISHING * abs(point.J) <= fall <= min(2 * abs(point.J), self.tol * self.fall(point.J))
        )
        return much and self.negligible(point, step)

    def negligible(self, point: Point, step: Array) -> bool:
        lent = np.maximum(self.lent_sizes, abs(point.x))
        sizes = np.where(abs(point.x) < 1e3 * abs(step), lent, abs(point.x))
        return bool((abs(step) <= self.tol**NEGLIGIBLE_POWER * sizes).all())

    @property
    def lent_sizes(self) -> Array | float:
        """For parameters that head for 0, and so have no size of their own."""
        if not self.start or self.hints.x_scale is not None:
            return self._unit
        return np.where(self.start.x == 0, 1.0, np.minimum(abs(self.start.x), 1.0))

    @property
    def _unit(self) -> Array | float:
        return 1.0 if self.hints.x_scale is None else self.hints.x_scale
