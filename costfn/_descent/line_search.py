"""A Wolfe line search that survives NaN, bounds, and a J too coarse to show progress.

SciPy's public `line_search` gives up on all three.
"""

import math

import numpy as np

from costfn._inputs import Array
from costfn._measure.surface import Surface
from costfn._problem.evaluator import Point
from costfn._thresholds import CLEAR_NOISES


def line_search(
    surface: Surface,
    start: Point,
    direction: Array,
    t: float = 1.0,
    reach: float = math.inf,
    c1: float = 1e-4,
    c2: float = 0.9,
) -> tuple[Point, float] | None:
    """A better point start.x + t * direction, with its t <= reach, or None if there is none.

    t is NaN if the bounds bent the step.
    """
    slope0 = float(start.grad.dot(direction))
    if not -math.inf < slope0 < 0:
        return None
    if surface.box:
        t, wall = min(t, reach), surface.box.reach(start.x, direction)
        # Bending along the bounds can meet many of them in one step.
        if 2 * wall < t and surface.value(start.x + t * direction) < start.J + wall * slope0:
            return surface.at(start.x + t * direction), math.nan
        reach = min(reach, wall)
    noise = surface.noise.at(start.J)
    found = None
    low, J_low, slope_low = 0.0, start.J, slope0
    high = J_high = slope_high = math.inf
    for _ in range(40):
        t = min(t, reach)
        # The nudge lands exactly on the bound, since the evaluator clips.
        x = start.x + (t * (1 + 1e-12) if t == reach else t) * direction
        point = surface.evaluator.evaluate(x)
        fell = point.J <= start.J + c1 * t * slope0 and point.J < J_low
        if fell and not low and not surface.evaluator.has_gradient:
            point, t = _further(surface, start, direction, point, t, min(reach, 0.9 * high))
        J = point.J
        # Where the fall is below the noise, only the slope can tell (Hager and Zhang).
        unresolved = abs(J - start.J) <= noise and -t * slope0 <= 4 * noise
        slope = math.nan
        if fell or unresolved or surface.evaluator.has_gradient:
            point = surface.differenced(point)
            J, slope = point.J, float(point.grad.dot(direction))
        if J < math.inf and (fell or (unresolved and slope < -slope0)):
            if fell or slope >= c2 * slope0:
                found = (point, t)
            if slope >= c2 * slope0 or t == reach:
                break
            grown = t + (t - low) * slope / (slope_low - slope) if slope > slope_low else math.inf
            low, J_low, slope_low = t, J, slope
            if high == math.inf:
                t = min(max(grown, 2 * t), 20 * t)
                continue
        else:
            high, J_high, slope_high = t, J, slope
        width = high - low
        if (found and width < 0.1 * high) or np.array_equal(x, start.x):
            break
        if -slope0 * width < 1e-3 * noise and J_high - J_low <= noise:
            break
        t = low + width * _fraction(J_high - J_low, slope_low * width, slope_high * width)
    return found


def _further(
    surface: Surface, start: Point, direction: Array, point: Point, t: float, reach: float
) -> tuple[Point, float]:
    """On along a line that is still nearly straight, before differences are paid for."""
    slope = float(start.grad.dot(direction))
    for _ in range(2):
        fall, straight = start.J - point.J, -t * slope or math.inf
        bottom = min(t / max(2 * (1 - fall / straight), 1 / 4), reach)  # Of the parabola.
        if bottom < 2 * t or fall < CLEAR_NOISES * surface.noise.at(start.J):
            break
        trial = surface.evaluator.evaluate(start.x + bottom * direction)
        if not trial.J < point.J:
            break
        point, t = trial, bottom
    return point, t


def _fraction(rise: float, slope_low: float, slope_high: float) -> float:
    """Where in (0, 1) the minimum lies, from the rise over the interval and the end slopes."""
    if not math.isfinite(rise):
        return 0.2
    excess = rise - slope_low
    if not excess > 0:
        return 0.5
    quadratic = -slope_low / (2 * excess)
    power = (slope_high - slope_low) / excess
    if power > 3:
        # J grows faster than a cubic: fit slope * t + c * t**power instead.
        return min(max(float((-slope_low / (power * excess)) ** (1 / (power - 1))), 0.01), 0.5)
    cubic, square = (power - 2) * excess, (3 - power) * excess
    radicand = square * square - 3 * cubic * slope_low
    if not 0 < radicand < math.inf:
        return min(max(quadratic, 0.05), 0.5)
    return min(max(-slope_low / (square + math.sqrt(radicand)), 0.02), 0.7)
