"""The feasible set, as one list of conditions: slack(x) = 0 or slack(x) >= 0."""

import math
from typing import Any, NamedTuple

import numpy as np

from costfn._constraints.differences import differenced, fitted_steps
from costfn._constraints.given import Given, listed, read_constraints
from costfn._inputs import EPS, Array
from costfn._measure.metric import random_vector
from costfn._measure.noise import OFFSET, PLACES, SAMPLES, roughness
from costfn._problem.bounds import Box
from costfn._problem.evaluator import Evaluator, Point
from costfn._solvers.free import Free
from costfn._thresholds import DROWNED, FEASIBLE_ROUNDINGS, NO_OWN_SIZE


class Frame(NamedTuple):
    """The conditions at x. A slack changes by `scales` as the parameters move by their `sizes`."""

    x: Array
    slacks: Array
    normals: Array
    sizes: Array
    scales: Array

    @property
    def unit_normals(self) -> Array:
        """The normals, with parameters and slacks both of unit size."""
        return np.asarray(self.normals * self.sizes / self.scales[:, None])


class Region:
    """Each finite limit of each of the user's rows is one condition; equal limits are one."""

    def __init__(self, given: list[Given], evaluator: Evaluator, tol: float) -> None:
        self.given, self.evaluator, self.tol = given, evaluator, tol
        self.box = evaluator.box or Box(*np.outer([-np.inf, np.inf], np.ones(evaluator.n)))
        lower = np.concatenate([each.lower for each in given])
        upper = np.concatenate([each.upper for each in given])
        below = np.flatnonzero(lower > -np.inf)
        above = np.flatnonzero((upper < np.inf) & (lower < upper))
        self.rows = np.r_[below, above]
        self.signs = np.r_[np.ones(len(below)), -np.ones(len(above))]
        self.limits = np.r_[lower[below], upper[above]]
        self.equal = (lower == upper)[self.rows]
        self.origins = [(each, row) for each in given for row in range(len(each.lower))]
        self._units = np.where(evaluator.x0 == 0, 1.0, abs(evaluator.x0))
        self._steps: Array | None = None
        self._noise = np.zeros(len(self.rows))
        self._slacks: tuple[bytes, Array] = (b"", lower)
        self._normals: tuple[bytes, Array] | None = None
        self._unaided = [each for each in given if each.jacobian is None]

    def slacks(self, x: Array) -> Array:
        if (key := x.tobytes()) != self._slacks[0]:
            values = np.concatenate([each.values(x) for each in self.given])
            self._slacks = key, self.signs * (values[self.rows] - self.limits)
        return self._slacks[1]

    def normals(self, x: Array) -> Array:
        """The slacks' Jacobian, with 0 where it is not finite."""
        if not self._normals or x.tobytes() != self._normals[0]:
            whole = np.vstack([self._jacobian(each, x) for each in self.given])[self.rows]
            self._normals = x.tobytes(), self.signs[:, None] * np.nan_to_num(whole, False, 0, 0, 0)
        return self._normals[1]

    def frame(self, x: Array) -> Frame:
        normals, sizes = self.normals(x), self.sizes(x)
        scales = np.linalg.norm(normals * sizes, axis=1)
        return Frame(x, self.slacks(x), normals, sizes, np.where(scales > 0, scales, 1.0))

    def sizes(self, x: Array) -> Array:
        return np.asarray(np.maximum(abs(x), self._units))

    def step_clear_of_bounds(self, x: Array, share: float) -> Array:
        """A random step, of this `share` of the sizes, in the entries with room on both sides."""
        step = share * self.sizes(x) * random_vector(len(x))
        room = np.minimum(x - self.box.lower, self.box.upper - x)
        return np.asarray(np.where(room > 2 * abs(step), step, 0))

    def shortfalls(self, x: Array) -> Array:
        """By how much each condition fails: 0 if it holds, and inf if it is not finite."""
        slacks = self.slacks(x)
        failing = np.where(self.equal, abs(slacks), np.maximum(-slacks, 0))
        return np.where(np.isnan(slacks), np.inf, failing)

    def rounding(self, x: Array) -> Array:
        """What noise, and the last digits of x and of the limits, do to each slack."""
        return np.asarray(EPS * (self._terms(x, abs(x)) + abs(self.limits)) + self._noise)

    def leeway(self, x: Array) -> Array:
        """The shortfall that counts as none: what a change of x by the share `tol` would mend."""
        floor = FEASIBLE_ROUNDINGS * EPS
        moves = self.tol * abs(x) + floor * self.sizes(x)
        return np.asarray(self._terms(x, moves) + floor * abs(self.limits) + 10 * self._noise)

    def holds(self, x: Array) -> bool:
        if not (self.box.holds(x) and np.isfinite(shortfalls := self.shortfalls(x)).all()):
            return False
        return not shortfalls.any() or bool((shortfalls <= self.leeway(x)).all())

    def rescale(self, point: Point, x_scale: Array | None) -> None:
        """Size the parameters anew at `point`, fit the differences, and measure the noise."""
        for _ in range(1 + bool(self._unaided)):  # Sizes and differences depend on each other.
            self._units = self._own_sizes(point) if x_scale is None else x_scale
            if self._unaided:
                self._steps = self._normals = None
        self._noise = np.fmin(*(self.roughness(point.x, side) for side in (1e-6, -1e-6)))
        self._noise = np.fmin(np.nan_to_num(self._noise), DROWNED * self.frame(point.x).scales)

    def for_scipy(self, free: Free) -> list[dict[str, Any]]:
        """The conditions as they are, over the entries that are not fixed."""

        def conditions(kind: str, rows: Array) -> dict[str, Any]:
            def jac(part: Array) -> Array:
                return free.part(self.normals(free.whole(part))[rows])

            form = {"type": kind, "fun": lambda part: self.slacks(free.whole(part))[rows]}
            return form if self._unaided else form | {"jac": jac}

        kinds = {"eq": self.equal, "ineq": ~self.equal}
        return [conditions(kind, rows) for kind, rows in kinds.items() if rows.any()]

    def describe(self, conditions: Array) -> str:
        """The user's rows that these conditions come from, as text."""
        rows = np.unique(self.rows[conditions])
        names = [each.describe(row) for each, row in (self.origins[i] for i in rows[:8])]
        return ", ".join(names) + (f" and {len(rows) - 8} more" if len(rows) > 8 else "")

    def roughness(self, x: Array, spacing: float) -> Array:
        """Noise shows on both sides of x, and a kink on one at most."""
        count = OFFSET + SAMPLES
        span = self.box.inward(x, count * spacing * abs(x) * random_vector(len(x)))
        samples = [self.slacks(x + span * k / count) for k in OFFSET + PLACES]
        return roughness(np.array(samples), 4)

    def _terms(self, x: Array, moves: Array) -> Array:
        # Normals from nearby will do for a tolerance, and fresh ones may take 2n calls.
        at = np.frombuffer(self._normals[0]) if self._normals else x
        near = (abs(at - x) <= 0.01 * self.sizes(x)).all()
        return np.asarray(abs(self.normals(at if near else self.box.clip(x))) @ moves)

    def _jacobian(self, given: Given, x: Array) -> Array:
        if given.jacobian:
            return given.jacobian(x)
        if self._steps is None:
            self._steps = fitted_steps(
                lambda x: np.concatenate([each.values(x) for each in self._unaided]),
                x,
                self.sizes(x),
                self.box,
            )
        return differenced(given.values, x, self._steps, self.box)

    def _own_sizes(self, point: Point) -> Array:
        """|x|, or for an entry near 0, the size at which it would rival the other terms."""
        x = point.x
        slopes = np.vstack([self.normals(x), np.nan_to_num(point.grad)])
        constants = np.r_[self.slacks(x), point.J if point.J < math.inf else 0] - slopes @ x
        terms = abs(slopes * x)
        rivals = ((terms.sum(axis=1) + abs(constants))[:, None] - terms) / abs(slopes)
        rivals = np.vstack([rivals, self.box.upper - self.box.lower, abs(self.evaluator.x0)])
        telling = (NO_OWN_SIZE**2 < rivals) & (rivals < NO_OWN_SIZE**-2)
        lent = np.exp(
            [np.median(np.log(r[t])) if t.any() else 0 for r, t in zip(rivals.T, telling.T)]
        )
        lent = np.where(self.box.lower < self.box.upper, np.fmin(lent, rivals[-2]), lent)
        # An entry that has gone to 0 may have taken its slopes along, which then say nothing.
        lent = np.where((x == 0) & (rivals[-1] == 0), lent, np.fmin(lent, np.fmax(rivals[-1], 1)))
        return np.where(abs(x) > NO_OWN_SIZE * np.minimum(lent, 1), abs(x), lent)


def constrain(evaluator: Evaluator, constraints: Any, tol: float) -> Region | None:
    """The feasible set, or None without constraints. Only its points count as the best seen."""
    if not (constraints := listed(constraints)):
        return None
    with np.errstate(all="ignore"):
        region = Region(read_constraints(constraints, evaluator), evaluator, tol)
    evaluator.admits = np.errstate(all="ignore")(region.holds)
    return region
