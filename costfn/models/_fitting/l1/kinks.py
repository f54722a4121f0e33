"""The part of J that is not smooth: the L1 term, and any bounds."""

from typing import NamedTuple

import numpy as np

from costfn._inputs import Array
from costfn.models._fitting.box import Box

# Slopes that differ by this share are equal but for rounding. Ignoring such a pull can cost no
# more than that share of the L1 term.
TIE = 1e-10


class Kinks(NamedTuple):
    """slopes @ abs(x), for a flat x with lower <= x <= upper. An intercept's slope is 0."""

    slopes: Array
    lower: Array
    upper: Array

    @property
    def free_intercepts(self) -> bool:
        """A bound on one rules out centring the columns."""
        return bool((np.isinf(self.lower) & np.isinf(self.upper))[self.slopes == 0].all())

    def value(self, x: Array) -> float:
        return float(self.slopes.dot(abs(x)))

    def change(self, x: Array, after: Array) -> float:
        """Entry by entry, which keeps the digits of a small one."""
        return float(self.slopes.dot(abs(after) - abs(x)))

    def take(self, entries: Array, units: Array | float = 1.0) -> Kinks:
        """For x[entries] / units."""
        slopes, lower, upper = (values[entries] for values in self)
        return Kinks(slopes * units, lower / units, upper / units)

    def _one_sided(self, x: Array, grad: Array) -> tuple[Array, Array]:
        """How fast J rises as each entry goes up, and as it goes down."""
        up = grad + np.where(x >= 0, self.slopes, -self.slopes)
        down = np.where(x <= 0, self.slopes, -self.slopes) - grad
        up[x >= self.upper] = down[x <= self.lower] = np.inf
        return up, down

    def pull(self, x: Array, grad: Array) -> Array:
        """How fast J falls as each entry moves the better way. Below 0, a kink holds it."""
        return np.asarray(-np.minimum(*self._one_sided(x, grad)) - TIE * self.slopes)

    def steepest(self, x: Array, grad: Array) -> Array:
        """The shortest subgradient of J, from the smooth part's `grad`. It is 0 at a minimum."""
        up, down = self._one_sided(x, grad)
        return np.asarray(np.minimum(up, 0) - np.minimum(down, 0))

    def orthant(self, x: Array, grad: Array) -> tuple[Array, Box]:
        """The L1 term's gradient, and the box in which it holds. A zero takes the downhill side."""
        signs = np.sign(np.where(x == 0, -grad, x)) * (self.slopes > 0)
        signs[(signs == 0) & (self.slopes > 0)] = 1
        lower = np.where(signs > 0, np.maximum(self.lower, 0), self.lower)
        upper = np.where(signs < 0, np.minimum(self.upper, 0), self.upper)
        return signs * self.slopes, Box(lower, upper)
