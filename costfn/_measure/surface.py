"""J with its gradient and its noise. A function that returns J alone is differenced here."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from costfn._inputs import EPS, Array
from costfn._measure.metric import Metric
from costfn._measure.noise import Noise, measure_noise
from costfn._problem.bounds import Box
from costfn._problem.evaluator import Evaluator, Point

# A difference must move theta by this many times its rounding.
ROUNDINGS = 1e3


class Probe(NamedTuple):
    """Over t * direction, J's slope along the step grew by `bend` and the gradient by `change`.

    `misfit` is the part of J's own change that the gradients do not explain.
    """

    t: float
    slope: float
    bend: float
    change: Array | None = None
    misfit: float = 0.0


Columns = tuple[Metric, list[Probe]]


@dataclass(frozen=True, eq=False)
class Surface:
    """The function, with what has been measured of it so far.

    Differences run along the columns of `metric`, which serves narrow valleys best. They fall back
    on the parameters' own `lengths` where a bound is in the way. `central` ones cost twice as much.
    """

    evaluator: Evaluator
    noise: Noise = field(default_factory=Noise)
    lengths: Array | None = None
    metric: Metric | None = None
    central: bool = True
    margin: float = 1e5  # A central difference bends J by this many times its noise.
    prepared: tuple[Array, Columns] | None = None  # The start, and the probes taken there.

    @property
    def box(self) -> Box | None:
        return self.evaluator.box

    def value(self, x: Array) -> float:
        """J at x, or inf. This never pays for differences."""
        return self.evaluator.evaluate(x).J

    def at(self, x: Array) -> Point:
        """J and the gradient at x."""
        point = self.evaluator.evaluate(x)
        return point if self.evaluator.has_gradient else self.differenced(point)

    def along(self, metric: Metric) -> Surface:
        return self if self.evaluator.has_gradient else replace(self, metric=metric)

    def with_noise(self, point: Point) -> Surface:
        """With the noise as it is at `point`."""
        last = self.noise
        if last.x is point.x:
            return self
        # At a minimum, all samples could land on one step of float32. Earlier ones did not.
        expected = last.level * last.share(point.J) / 6
        return replace(self, noise=measure_noise(self.evaluator, point, None, expected))

    def differenced(self, point: Point) -> Point:
        """`point` with a fresh gradient, if the function gives none."""
        if self.evaluator.has_gradient or point.J == math.inf:
            return point
        grad = self._oblique(point) if self.metric and self.metric.dense else None
        if grad is None:
            grad = self._by_entry(point, np.arange(self.evaluator.n))
        return Point(point.x, point.J if np.isfinite(grad).all() else math.inf, grad)

    def with_slopes(self, point: Point, spans: Array, slopes: Array) -> Point:
        """`differenced`, free of charge if J's `slopes` are known over about the right `spans`."""
        x, ratios = point.x, spans / self._stride(point.J, np.zeros(1))
        if len(spans) == len(x) and ratios.min() > 1 / 5 and ratios.max() < 5:
            with suppress(np.linalg.LinAlgError):
                steps = (x + (spans * (self.metric.base if self.metric else self.lengths)).T) - x
                grad = np.linalg.solve(steps, slopes) if self.metric else slopes / steps
                if np.isfinite(grad).all():
                    return point._replace(grad=grad)
        return self.differenced(point)

    def _stride(self, J: float, rounding: Array) -> float:
        rise = self.margin * self.noise.feared(J) if self.central else 10 * self.noise.at(J)
        return max(math.sqrt(rise), ROUNDINGS * float(np.linalg.norm(rounding)))

    def _by_entry(self, point: Point, entries: Array) -> Array:
        assert self.lengths is not None
        x, slopes = point.x, np.zeros(len(entries))
        moves = ~self.box.fixed if self.box else True  # A fixed entry's length is only a guess.
        h = self._stride(point.J, EPS * x * moves / self.lengths)
        steps = h * self.lengths
        if self.box:
            # Two steps must fit, however they are rounded.
            steps = np.minimum(steps, np.maximum(self.box.upper - x, x - self.box.lower) / 3)
        for k, i in enumerate(entries.tolist()):
            step = np.zeros(len(x))
            if taken := (x[i] + steps[i]) - x[i]:
                step[i] = taken
                slopes[k] = self._slope(point, step) / taken
        return slopes

    def _oblique(self, point: Point) -> Array | None:
        assert self.metric
        x, moves = point.x, self.metric.base.any(axis=1)
        try:
            inverse = np.linalg.inv(self.metric.base[moves])
            h = self._stride(point.J, inverse * EPS * x[moves])
            steps = (x + h * self.metric.base.T) - x
            if self.box and not self.box.holds(x + np.array([steps, -steps])):
                return None
            grad = np.empty(len(x))
            slopes = [self._slope(point, step) for step in steps]
            grad[moves] = np.linalg.solve(steps[:, moves], slopes)
        except np.linalg.LinAlgError:  # The metric leaves out a direction.
            return None
        grad[~moves] = self._by_entry(point, np.flatnonzero(~moves))
        return grad

    def _slope(self, point: Point, step: Array) -> float:
        """grad @ step."""
        ahead = self.change(point, step)
        if ahead < math.inf and not self.central:
            return ahead
        return self.parabola(point, step, ahead)[0]

    def change(self, point: Point, step: Array) -> float:
        """How much J rises over `step`; inf outside the bounds."""
        x = point.x + step
        return math.inf if self.box and not self.box.holds(x) else self.value(x) - point.J

    def parabola(self, point: Point, step: Array, ahead: float) -> tuple[float, float]:
        """J's first and second differences along `step`, from one side if the other is closed."""
        behind = self.change(point, -step)
        if max(ahead, behind) < math.inf:
            return (ahead - behind) / 2, ahead + behind
        side, near = (1, ahead) if ahead < math.inf else (-1, behind)
        far = self.change(point, 2 * side * step)
        return side * (2 * near - far / 2), far - 2 * near
