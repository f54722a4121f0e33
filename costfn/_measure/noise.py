"""How much J and its gradient vary for no reason, after Moré and Wild."""

import math
from typing import NamedTuple

import numpy as np

from costfn._inputs import EPS, Array
from costfn._measure.metric import random_vector
from costfn._problem.evaluator import Evaluator, Point
from costfn._thresholds import CANCELLATION, TINY

# Evenly spaced samples of a straight slope could all be rounded alike, and seem smooth.
PLACES = np.arange(8) + 0.5 * np.sin(np.arange(8) ** 2)
SAMPLES = len(PLACES)
_POWERS = np.linalg.qr(np.vander(PLACES - PLACES.mean(), increasing=True))[0].T
OFFSET = 50  # Samples begin this many spacings off, since a minimum may lie on a kink.


class Noise(NamedTuple):
    """J's noise was `level`, and the gradient's `grad`, at `x`, where J was of size `cost`."""

    level: float = 0.0
    cost: float = 0.0
    grad: Array | None = None
    x: Array | None = None

    def at(self, J: float) -> float:
        """How far two costs near J can differ by noise alone."""
        return max(4 * EPS * abs(J), self.level * self.share(J), TINY)

    def feared(self, J: float) -> float:
        """What differences must clear: a sum of squares' noise falls only with the root of J."""
        return max(self.at(J), min(self.level * math.sqrt(self.share(J)), CANCELLATION * abs(J)))

    def share(self, J: float) -> float:
        """Noise is taken to fall with J. If that is too hopeful, it gets measured again."""
        return abs(J) / self.cost if abs(J) < self.cost else 1.0


def measure_noise(
    evaluator: Evaluator, point: Point, direction: Array | None = None, expected: float = 0.0
) -> Noise:
    """The noise along `direction`, which should be about as long as theta, or along a random one.

    Noise is on all sides and a wall or a kink is not, so the quieter of two sides counts. Samples
    go far enough to change J by the noise that is `expected`.
    """
    if direction is None:
        direction = random_vector(evaluator.n) * (abs(point.x) if point.x.any() else 1.0)
    noise = _along(evaluator, point, direction, expected)
    if noise.level > 16 * Noise().at(point.J):
        other = _along(evaluator, point, -direction, expected)
        noise = other if 4 * other.level < noise.level else noise
    return noise._replace(x=point.x)


def exceeds_noise(evaluator: Evaluator, start: Point, end: Point) -> bool:
    """Whether J changes by more than its noise at `end`, measured along the way there."""
    way = end.x - start.x
    way = way / np.max(abs(way) / abs(end.x).clip(TINY))
    if end.J > start.J:  # A wall makes a minimum, and samples on one side can all round alike.
        noise = max(_along(evaluator, end, side * way).at(end.J) for side in (1, -1))
    else:
        noise = measure_noise(evaluator, end, way if way.any() else None).at(end.J)
    return abs(end.J - start.J) > 2 * noise


def is_real_fall(evaluator: Evaluator, start: Point, end: Point, noise: float) -> bool:
    """Far out, rounding can make J drop. A fall that the slope did not foretell is checked."""
    fall, foretold = start.J - end.J, abs(start.grad.dot(end.x - start.x))
    return not fall > 10 * (foretold + noise) or exceeds_noise(evaluator, start, end)


def _along(evaluator: Evaluator, point: Point, direction: Array, expected: float = 0.0) -> Noise:
    def sample(spacing: float, k: float = 0) -> Point:
        span = (OFFSET + SAMPLES) * spacing * direction
        span = evaluator.box.inward(point.x, span) if evaluator.box else span
        return evaluator.evaluate(point.x + span * (OFFSET + k) / (OFFSET + SAMPLES))

    # Wide enough to cross the steps of float32, unless J's real features are finer than that.
    spacing, size = 1e-6, abs(point.J)
    while spacing > 1e-13 and not abs(sample(spacing).J - point.J) <= 1e-3 * size:
        spacing /= 100
    widest = 1e-3 * max(abs(point.x).max(), 1) / abs(direction).max()
    while spacing < widest and abs(sample(spacing).J - point.J) <= expected:
        spacing *= 10
    for _ in range(3 if spacing < widest else 0):
        samples = [sample(spacing, k) for k in PLACES]
        costs = np.array([sample.J for sample in samples])
        level = float(roughness(costs, 4))
        # A smooth function soon fits a polynomial. What two orders share is noise.
        stepped = len(set(costs)) <= SAMPLES / 2
        # A stair may slope a little, as under a small penalty.
        stair = abs(costs[0] - point.J) * (100 * np.ptp(costs) < abs(costs[0] - point.J))
        if level < math.inf and (stepped or stair or roughness(costs, 3) <= 4 * level):
            level = max(6 * level, stair)
            if stepped:  # A staircase, whose step is noise too.
                level = max(level, min(np.diff(np.unique([*costs, point.J])), default=0.0))
            # Where J is near 0, it is louder out at the samples than at the point.
            level *= math.sqrt(min(max(size, level) / max(abs(costs).max(), TINY), 1))
            grad = roughness(np.array([sample.grad for sample in samples]), 4)
            return Noise(level, size, 3 * grad if evaluator.has_gradient else None)
        spacing /= 100
    return Noise()


def roughness(samples: Array, order: int) -> Array:
    """The scatter of samples at `PLACES` about a polynomial with `order` terms."""
    spread: Array = np.sqrt(np.mean((_POWERS[order:] @ (samples - samples[0])) ** 2, axis=0))
    return spread
