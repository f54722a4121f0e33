"""A fit's bounds, which it must read itself to carry them into its own coordinates."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds

from costfn._inputs import Array


class Box(NamedTuple):
    """lower <= theta <= upper, each shaped like theta."""

    lower: Array
    upper: Array

    @property
    def bounded(self) -> Array:
        return np.asarray(np.isfinite(self.lower) | np.isfinite(self.upper))

    @property
    def free_columns(self) -> Array:
        """Those of theta in which no class has a bound, the intercept first."""
        return np.asarray(~np.atleast_2d(self.bounded).any(axis=0))

    def touched(self, theta: Array) -> Array:
        return np.asarray((theta <= self.lower) | (theta >= self.upper))

    def clip(self, theta: Array) -> Array:
        return np.asarray(np.clip(theta, self.lower, self.upper))

    def as_bounds(self) -> Any:
        return Bounds(self.lower.ravel(), self.upper.ravel())


def read_box(bounds: Any, shape: tuple[int, ...]) -> Box | None:
    """None if they are in no form known here, or hold no point. `minimize` then deals with them."""
    size = int(np.prod(shape))
    try:
        if isinstance(bounds, Bounds):
            sides = [np.broadcast_to(np.ravel(side), size) for side in (bounds.lb, bounds.ub)]
            bounds = np.transpose(sides)
        pairs = np.array(bounds, dtype=object)
        if pairs.shape in ((2,), (1, 2)):
            pairs = np.broadcast_to(pairs, (size, 2))
        if pairs.shape not in ((size, 2), (*shape, 2)):
            return None
        pairs = np.where(np.equal(pairs, np.array(None)), [-np.inf, np.inf], pairs).astype(float)
    except TypeError, ValueError:
        return None
    box = Box(pairs[..., 0].reshape(shape), pairs[..., 1].reshape(shape))
    holds = (box.lower <= box.upper) & (box.lower < np.inf) & (box.upper > -np.inf)
    return box if holds.all() else None
