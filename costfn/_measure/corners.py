"""Measures J at kinks: whether there is one, and the tangent planes beside it.

At a kink, unlike at a smooth bend, the change in slope stays as the step shrinks.
"""

import math

import numpy as np

from costfn._inputs import EPS, Array
from costfn._measure.metric import Metric, random_vector, unit
from costfn._measure.surface import Surface
from costfn._problem.evaluator import Point
from costfn._problem.goal import Goal
from costfn._thresholds import CLEAR_FALLS, CLEAR_NOISES, FINEST, KINK, ROOM


class Tangent(Point):
    """A plane from differences. At a step from x, it may be off by |step @ blur|."""

    blur: Array


def doubt(plane: Point, x: Array) -> float:
    """How far off the plane may be at x. The function's own gradients are exact."""
    return float(np.linalg.norm((x - plane.x) @ plane.blur)) if isinstance(plane, Tangent) else 0.0


def allowed_at_a_kink(surface: Surface, point: Point, goal: Goal) -> float:
    """The fall that a success may leave. J changes with theta's rounding at first order here."""
    slopes = abs(point.grad)
    # Where J heads for 0, its slope tells how short a step would take it there.
    short = min(goal.fall(point.J), float(np.mean(slopes * goal.lent_sizes)))
    zero = 2 * point.J * (0 < point.J <= goal.tol * short)
    rounding = CLEAR_NOISES * EPS * float(slopes.dot(abs(point.x)))
    noise = surface.noise.at(point.J)
    # A start near the minimum tightens the promise, but only as far as differences can follow.
    blurred = min(ROOM * len(slopes) * noise, goal.tol * abs(point.J))
    blurred *= not surface.evaluator.has_gradient
    return max(goal.allowed(point.J), CLEAR_FALLS * noise, rounding, zero, blurred)


def is_at_a_kink(surface: Surface, point: Point, goal: Goal) -> bool:
    """Whether J has a corner within the reach of the promise."""
    noise, sizes = surface.noise.at(point.J), goal.sizes(point.x)
    wanted = 3 * CLEAR_FALLS * max(allowed_at_a_kink(surface, point, goal), goal.tol * abs(point.J))
    step = random_vector(len(sizes)) * sizes * wanted / (abs(point.grad).dot(sizes) + wanted * 1e3)
    box = surface.box
    margins = np.minimum(point.x - box.lower, box.upper - point.x) if box else math.inf

    def second_difference(step: Array) -> float:
        ends = [surface.evaluator.evaluate(point.x + side * step) for side in (1, -1)]
        bend = ends[0].J + ends[1].J - 2 * point.J
        # Rounding puts steps in J that the gradients do not account for. From J alone they are NaN.
        turn = (ends[0].grad - ends[1].grad).dot(step)
        return float(np.fmin(bend, turn)) if bend < math.inf else bend

    def lies_within(step: Array) -> bool:
        # Differences would straddle a corner a little way off, and take it for a bottom.
        differenced = not surface.evaluator.has_gradient
        return differenced and any(has_a_kink_along(surface, point, s * step) for s in (1.3, -1.3))

    smooth = math.inf  # The most that a parabola would bend, going by the last step.
    for _ in range(6):
        step = step * (8 * abs(step) < margins)
        bend, room = second_difference(step), 1e-3 / np.max(abs(step) / sizes, initial=1e-300)
        if KINK * smooth < bend < math.inf and lies_within(step):
            return True
        if wanted / 10 < bend < 30 * wanted:
            growth = second_difference(4 * step) / bend  # A parabola's is 16.
            return growth < KINK or (abs(growth - 16) > 0.5 and lies_within(4 * step))
        if bend == math.inf or (bend < wanted and room < 2):
            break
        growth = min((wanted / max(bend, noise)) ** 0.7, 100, room)
        step, smooth = step * growth, max(bend, noise) * max(growth, 1) ** 2
    return False


def has_a_kink_along(surface: Surface, point: Point, step: Array) -> bool:
    """Close in on the sharpest bend of the step, and see whether its change in slope stays."""
    places = np.linspace(0, 1, 3)
    costs, jumps = np.array([point.J, *(surface.value(point.x + t * step) for t in places[1:])]), []
    for _ in range(6):
        between = (places[1:] + places[:-1]) / 2
        costs = np.insert(costs, [1, 2], [surface.value(point.x + t * step) for t in between])
        places, bends = np.insert(places, [1, 2], between), np.diff(costs, 2)
        sharpest = int(bends.argmax())
        jumps.append(bends[sharpest] / (places[1] - places[0]))
        places, costs = places[sharpest : sharpest + 3], costs[sharpest : sharpest + 3]
    clear = CLEAR_NOISES * surface.noise.feared(point.J) < bends[sharpest] < math.inf
    return bool(clear and jumps[-1] > jumps[-4] / 3)


def steepness(surface: Surface, point: Point, sizes: Array, rise: float) -> Array:
    """Each parameter's slope on its steeper side, over a step that changes J by about `rise`."""
    slopes = np.zeros(len(sizes))
    for i, axis in enumerate(np.eye(len(sizes))):
        length = 1e-4 * sizes[i]
        for _ in range(5):
            changes = [abs(surface.change(point, side * length * axis)) for side in (1, -1)]
            change = min(changes) if max(changes) == math.inf else max(changes)
            slopes[i] = change / length if change < math.inf else 0
            if rise / 30 < change < 30 * rise or (change < rise and length == sizes[i]):
                break
            length *= np.clip(rise / change, 1e-3, 1e3) if change else 1e3
            length = np.clip(length, FINEST * sizes[i], sizes[i])
    return slopes


def tangent_beside(
    surface: Surface, centre: Point, x: Array, metric: Metric, reach: float, noise: float
) -> Tangent | None:
    """The tangent a little aside from x, by the longest differences over which J is flat.

    Differences that straddle a kink give no tangent, and steps to a level end right on kinks.
    `reach` is the whitened length of the neighbourhood. The plane is to be used at `centre`.
    """
    evaluator, box, count = surface.evaluator, surface.box, len(metric.live)
    x = x + metric.step(unit(random_vector(count, evaluator.nfev))) * reach / 10
    if box:
        margin = np.minimum(metric.lengths * reach / (30 * count), (box.upper - box.lower) / 4)
        x = x.clip(box.lower + margin, box.upper - margin)
    here = evaluator.evaluate(x)

    def probe(steps: Array) -> tuple[Array, Array]:
        ends = [evaluator.evaluate(here.x + step) for step in steps]
        return np.array([end.x - here.x for end in ends]), np.array([e.J - here.J for e in ends])

    back = -metric.step(abs(random_vector(count, evaluator.nfev)))
    h, slack = reach / (10 * count), (2 + count / 2) * noise
    while h > 10 * noise and here.J < math.inf:
        tests, rises = probe(h * np.array([back, -back]))
        if not (bend := abs(rises.sum())) <= slack:
            h *= np.clip(math.sqrt(slack / bend) / 2, 1 / 30, 1 / 3)
            continue
        steps, changes = probe(h * metric.base.T)
        if np.isfinite(changes).all():
            grad = _inverse(steps) @ changes
            if abs(rises[0] - grad.dot(tests[0])) <= slack:
                break
        h /= 8
    else:
        return None

    def fit(steps: Array, changes: Array) -> Tangent:
        inverse = _inverse(steps)
        tangent = Tangent(here.x, here.J, inverse @ changes)
        tangent.blur = inverse * noise / 3
        return tangent

    steps, changes = np.r_[steps, tests], np.r_[changes, rises]
    short = fit(steps, changes)
    # If the plane holds half the way to the centre, that one long difference pins it down there.
    way, rise = probe((centre.x - here.x)[None] / 2)
    holds = abs(rise[0] - short.grad.dot(way[0])) <= noise + 2 * doubt(short, here.x + way[0])
    return fit(np.r_[steps, way], np.r_[changes, rise]) if holds else short


def _inverse(steps: Array) -> Array:
    """The pseudo-inverse, whatever the parameters' units."""
    units = abs(steps[: steps.shape[1]]).max(axis=0)
    units = np.where(units > 0, units, 1)
    return np.asarray(np.linalg.pinv(steps / units) / units[:, None])
