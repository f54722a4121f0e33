"""What happens along the directions that the quadratic model cannot speak for."""

import math
from dataclasses import replace

import numpy as np

from costfn._inputs import Array
from costfn._measure.metric import Metric, leaning, random_vector, unit
from costfn._measure.model import Model
from costfn._measure.probes import probe
from costfn._problem.evaluator import Point
from costfn._problem.goal import Goal
from costfn._thresholds import (
    CLEAR_FALLS,
    CLEAR_NOISES,
    LEVEL_SHARE,
    MOST_WALKS,
    NEAR,
    PARABOLA,
    VANISHING,
    ZERO_NOISES,
)
from costfn._verdict.finding import Finding, Outcome
from costfn._verdict.tails import is_tail
from costfn._verdict.valley import End, Side, Valley


def valley_at(finding: Finding, others: Metric, goal: Goal) -> Valley:
    found, point = finding.survey, finding.point
    sizes, least_fall = goal.sizes(point.x), min(finding.allowed, goal.tol * abs(point.J))
    rise = max(CLEAR_FALLS * finding.allowed, CLEAR_NOISES * finding.noise)
    if finding.is_zero:
        # No share of J makes a yardstick here, so a step of far less than a negligible one does.
        rise = max(rise, goal.tol**2 * finding.height(goal) / 100)
        least_fall = max(finding.noise, VANISHING * abs(point.J))
    # A parameter that J does not feel is as long as it is large.
    lengths = np.minimum(finding.lengths, NEAR * sizes / math.sqrt(rise))
    return Valley(
        found.surface, point, others, rise, least_fall, sizes, lengths, goal.flung(point.x)
    )


def judge_weak_directions(
    finding: Finding, goal: Goal, early: bool
) -> tuple[Finding, Metric | None]:
    """The finding after the walks, or else a better metric in which to measure again.

    A direction that stays faint when measured again is no longer `early`, and is taken as it is.
    """
    model = finding.survey.model
    valley = valley_at(finding, model.measured_firm(), goal)
    t, weak = math.sqrt(2 * valley.rise), model.weak
    if model.concave:
        downwards = _walk(valley, t * model.metric.step(weak[0]), finding, goal)[0]
        if downwards.lower:
            return downwards._replace(outcome=Outcome.saddle), None
    # No direction may be so long that it leaves the others no part in the walk.
    strides = t * model.metric.step(weak)
    paces = np.max(abs(strides) / valley.sizes, axis=1).clip(1)
    model = replace(model, metric=model.metric.stretched(weak, 1 / paces))
    # A random way has a part along each weak direction, and the walk sheds the parts that rise.
    mix = unit(
        leaning(unit(random_vector(len(weak))), weak @ model.metric.whiten(finding.point.grad))
    )
    z, stride = mix @ weak, mix / paces @ strides
    free = replace(valley, others=model.firm(), wider=model.metric if len(weak) > 1 else None)
    finding, sides = _walk(free, stride, finding, goal)
    if finding.lower:
        model = replace(model, metric=model.metric.learnt(z, finding.point, finding.lower))
        return finding._replace(survey=replace(finding.survey, model=model)), None
    if finding.outcome is not Outcome.minimum:
        return finding, None
    x, box = finding.point.x, valley.surface.box
    if box and (box.touches(x) & (stride != 0)).sum() > 1:
        # In a corner, the bounds would keep a random way to the faces.
        lowest = free.follow(box.inward(x, stride)).lowest
        if lower := _lower(finding, valley, lowest, goal):
            return finding.falls_to(lower), None
    if any(side.end is not End.rose for side in sides):
        finding = _by_turns(free, model, mix, finding, goal)
        found_more = finding.outcome is not Outcome.minimum
        return finding if found_more else _way_out(valley, model, finding, goal), None
    # Where J heads for 0, the length of the Newton step decides, so that must be known too.
    exact = abs(finding.point.J) <= ZERO_NOISES * finding.noise
    few = model.faint and len(weak) <= MOST_WALKS
    spurious = few and all(_rose_in_firm_directions(valley, model, side) for side in sides)
    if model.has_one_weak and (exact or not finding.is_zero) and not spurious:
        return finding, None
    if min(valley.shape(side) for side in sides) > PARABOLA:
        factor = _shortfall(valley, stride, sides)
        # A parabola that was too faint for the probes hides no other at its true length.
        if model.faint and (model.measured is not None or not exact):
            factor = 10 * max(factor, 1)
        again = factor > 3 and (early or spurious or model.measured is not None)
        return finding, model.lengthened(z, factor) if again else None
    narrow = max(valley.distance(side.edge) for side in sides) < LEVEL_SHARE / 100
    return finding if narrow or model.has_one_weak else _way_out(valley, model, finding, goal), None


def _rose_in_firm_directions(valley: Valley, model: Model, side: Side) -> bool:
    """Then the walk's way was mostly error, and the true weak direction is still unexplored."""
    edge = valley.surface.differenced(side.edge)
    return model.newton(edge, valley.surface.box)[1] > (edge.J - side.lowest.J) / 2


def _shortfall(valley: Valley, stride: Array, sides: list[Side]) -> float:
    """How many times the `stride` it took for J's parabola to show a clear rise."""
    across = np.mean([abs(side.edge.x - side.lowest.x) for side in sides], axis=0)
    climb = np.mean([side.edge.J - side.lowest.J for side in sides])
    spans = np.linalg.norm([across / valley.lengths, stride / valley.lengths], axis=1)
    return float(spans[0] / spans[1] * math.sqrt(valley.rise / climb))


def _by_turns(valley: Valley, model: Model, mix: Array, finding: Finding, goal: Goal) -> Finding:
    """The longest directions led the walk. Freeze them, so that the next longest get a turn."""
    turn, spread, _ = np.linalg.svd(model.metric.step(model.weak) / valley.sizes, False)
    ways, led = turn.T @ model.weak, 0
    while finding.outcome is Outcome.minimum:
        if (led := int(np.sum(spread >= spread[led] / 10))) == len(ways):
            break
        rest = model.metric.stretched(ways[:led], 0.0)
        stride = math.sqrt(2 * valley.rise) * rest.step(mix @ ways)
        finding = _walk(replace(valley, wider=rest), stride, finding, goal)[0]
    return finding


def _way_out(valley: Valley, model: Model, finding: Finding, goal: Goal) -> Finding:
    """A tail can hide behind walls in most directions, but not downhill or along the ray."""
    found, point = finding.survey, finding.point
    # Separable classes escape along the weak part of the ray through the origin.
    ray = whole = np.where(found.held, 0, point.x)
    if ray.any() and (taken := probe(found.surface, point, ray, 1e-7)) and taken.change is not None:
        ray = ray - valley.others.step(valley.others.whiten(taken.change)) / taken.t
        ray *= valley.pace(ray) > 1e-4
    weak, metric = found.model.weak, model.metric
    downhill = math.sqrt(2 * valley.rise) * metric.step(
        -unit(weak @ metric.whiten(point.grad)) @ weak
    )
    # Among several tails, the firm directions are too impure to be taken out. So project, too.
    axes = np.linalg.qr((metric.step(weak) / valley.sizes).T)[0]
    shadow = whole / valley.sizes @ axes @ axes.T * valley.sizes
    for stride in () if model.has_one_weak else (downhill, ray, shadow):
        if stride.any() and (ways := valley.is_open(stride) + valley.is_open(-stride)) < 2:
            finding = finding._replace(walled=True)
            other = _walk(valley, stride, finding, goal)[0] if ways else finding
            if other.outcome in (Outcome.tail, Outcome.not_finite) or other.lower:
                return other
    for way in (whole, ray):
        inward = valley.shrink(way)
        if lower := _lower(finding, valley, inward.lowest, goal):
            return finding.falls_to(lower)
        walled = inward.end is End.rose and inward.inner is not point
        if walled and is_tail(valley, valley.follow(way), inward, found.model.firm()):
            return finding._replace(outcome=Outcome.tail)
    # Where nothing at all changes J, there is no telling a minimum from a lost start.
    blank = len(found.model.weak) >= found.model.count and not (finding.walled or found.held.any())
    return finding._replace(outcome=Outcome.plateau) if blank else finding


def _walk(
    valley: Valley, stride: Array, finding: Finding, goal: Goal
) -> tuple[Finding, list[Side]]:
    """Go both ways, downhill first, unless that is enough to show that J can fall."""
    point = valley.start
    stride = -stride if point.grad.dot(stride) > 0 else stride
    # A constant in J must not make a long way down look like the end of a tail.
    near = point.J - NEAR * goal.tol * min(abs(point.J), max(finding.height(goal), 1))
    floor = min(near, point.J - CLEAR_FALLS * valley.rise)
    sides = [valley.follow(stride, floor)]
    lower = _lower(finding, valley, sides[0].lowest, goal)
    if not lower or (sides[0].end is End.level and lower.J >= near):
        sides.append(valley.follow(-stride, floor))
        back = _lower(finding, valley, sides[1].lowest, goal)
        firm, (one, other) = finding.survey.model.firm(), sides
        if not back and (is_tail(valley, one, other, firm) or is_tail(valley, other, one, firm)):
            moved = _moved(finding, valley, [side for side in sides if side.end is End.level])
            return finding._replace(outcome=Outcome.tail, undetermined=moved), sides
        lower = lower or back
    if lower:
        return finding.falls_to(lower), sides
    level = [side for side in sides if valley.distance(side.inner) > LEVEL_SHARE]
    return finding._replace(
        outcome=_obstacle(valley, sides) or Outcome.minimum,
        undetermined=np.union1d(finding.undetermined, _moved(finding, valley, level)),
        walled=finding.walled or any(side.end is not End.level for side in sides),
    ), sides


def _obstacle(valley: Valley, sides: list[Side]) -> Outcome | None:
    """What kept the walk from showing a minimum, though it found no lower point."""
    for side in sides:
        near = valley.distance(side.inner) < LEVEL_SHARE
        if near and side.end in (End.not_finite, End.lost):
            return Outcome.not_finite if side.end is End.not_finite else Outcome.unresolved
    return None


def _lower(finding: Finding, valley: Valley, lowest: Point, goal: Goal) -> Point | None:
    """`lowest`, if the fall to it breaks the promise."""
    point = finding.point
    fall = point.J - lowest.J
    # Where the bottom is flat, a walk covers several Newton steps. It takes the firm one, too.
    near = goal.negligible(point, (lowest.x - point.x) / 10)
    kept = fall <= finding.allowed and (near or fall <= finding.gap + valley.least_fall)
    return None if fall <= valley.least_fall or kept else valley.surface.differenced(lowest)


def _moved(finding: Finding, valley: Valley, sides: list[Side]) -> Array:
    """The parameters that went further along level sides than the firm directions let them."""
    slack = 10 * math.sqrt(2 * valley.rise) * finding.survey.model.firm().lengths
    moved = np.zeros(len(slack), bool)
    for side in sides:
        change = abs(side.inner.x - valley.start.x)
        moved |= (change > slack) | (change > 0.01 * valley.distance(side.inner) * valley.sizes)
    return np.flatnonzero(moved)
