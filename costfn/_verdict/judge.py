"""Decides whether a point is a local minimum. docs/design.md explains how.

The survey's model says how far J can fall in the firm directions. The weak ones are walked.
"""

import math
from dataclasses import replace
from itertools import islice

import numpy as np

from costfn._descent.bfgs import bfgs
from costfn._inputs import EPS
from costfn._measure.check import check
from costfn._measure.corners import is_at_a_kink
from costfn._measure.metric import Metric
from costfn._measure.model import Survey
from costfn._measure.surface import Surface
from costfn._measure.survey import resurvey
from costfn._problem.evaluator import Point
from costfn._problem.goal import Goal
from costfn._result import Verdict
from costfn._thresholds import (
    AT_A_WALL,
    CANCELLATION,
    DROWNED,
    FLUNG,
    LEVEL_SHARE,
    MOST_WALKS,
    NEAR,
    SLOPED,
    TINY,
    VANISHING,
    ZERO_NOISES,
)
from costfn._verdict.finding import Finding, Outcome
from costfn._verdict.floors import judge_floor
from costfn._verdict.kinks import judge_kink
from costfn._verdict.tails import is_tail
from costfn._verdict.weak import judge_weak_directions, valley_at


def judge(found: Survey, point: Point, goal: Goal) -> Finding:
    """`point` is the surveyed one, or one that the survey's own Newton steps reached from it."""
    for walks in range(MOST_WALKS):
        firm = _judge_firm_directions(found, point, goal)
        settled = firm.outcome is Outcome.minimum and firm.survey.clean
        if not settled and 0 <= point.J <= goal.tol * goal.fall(point.J):
            firm = _follow_ray(firm, goal)
        found = firm.survey
        if firm.outcome is Outcome.minimum and (lower := _off_the_corner(firm, goal)):
            return firm.falls_to(lower)
        if firm.outcome is Outcome.tail or not (found.rise and len(found.model.weak)):
            return _unless_drowned(firm, goal)
        if _is_at_a_wall(firm):
            return firm._replace(outcome=Outcome.not_finite)
        sloped = abs(point.grad * ~found.held).dot(goal.sizes(point.x)) > SLOPED * abs(point.J)
        if sloped and not firm.is_zero and is_at_a_kink(found.surface, point, goal):
            return judge_kink(found.surface, point, goal)
        finding, better = judge_weak_directions(
            firm._replace(outcome=Outcome.minimum), goal, walks < 2
        )
        if not better:
            # `no_minimum` is the last conclusion, drawn when no other direction falls.
            finding = _with_unfelt(finding, goal)
            if finding.outcome is Outcome.saddle and firm.outcome is Outcome.can_fall:
                finding = finding._replace(outcome=Outcome.can_fall)  # A saddle has no slope.
            passes = firm.outcome is Outcome.minimum or finding.lower
            return _unless_drowned(finding, goal) if passes else firm
        found = resurvey(found.surface, point, goal, better)
        point = found.point
    return finding._replace(outcome=Outcome.unresolved)


def judge_if_kinked(surface: Surface, point: Point, goal: Goal) -> Finding | None:
    """The finding at a kink or on a floor, or None if J is smooth here."""
    if finding := judge_floor(surface, point, goal):
        return finding
    surface = surface.with_noise(point)
    point = surface.differenced(point) if np.isnan(point.grad).any() else point
    kinked = point.J < math.inf and is_at_a_kink(surface, point, goal)
    return judge_kink(surface, point, goal) if kinked else None


def judge_by_least_curvature(surface: Surface, point: Point, goal: Goal) -> Verdict | None:
    """A success from the gradient alone, if the hint `min_curvature` allows one."""
    gap, noise = goal.gap_bound(point, surface.box), surface.noise.at(point.J)
    if not gap <= (allowed := max(goal.allowed(point.J), noise)):
        return None
    on_bounds = np.flatnonzero(surface.box.touches(point.x)).tolist() if surface.box else []
    status, text = Outcome.minimum.value
    return Verdict(status, text.format(tol=goal.tol), gap, allowed, noise, on_bounds=on_bounds)


def _judge_firm_directions(found: Survey, point: Point, goal: Goal) -> Finding:
    at_zero = _heads_for_zero(found, point, goal)
    if at_zero and found.rise < abs(point.J):
        found = check(found, abs(point.J), goal)
    box, noise = found.surface.box, found.noise(point.J)
    gap = found.model.newton(point, box)[1]
    if box:
        # A held parameter can still close in on its bound, or leave it if its slope has turned.
        room = np.where(point.grad > 0, point.x - box.lower, box.upper - point.x)
        gap += float((abs(point.grad) * np.minimum(room, goal.sizes(point.x)))[found.held].sum())
    nothing = ZERO_NOISES * noise if abs(point.J) <= noise else noise
    allowed = max(goal.allowed(point.J), nothing, 2 * abs(point.J) * at_zero)
    outcome = Outcome.minimum
    if not found.rise or not gap <= allowed < math.inf:
        outcome = Outcome.can_fall
    elif not found.model.finished:
        outcome = Outcome.unresolved
    elif not found.consistent:
        outcome = Outcome.inconsistent
    return Finding(outcome, point, gap, allowed, noise, found)


def _heads_for_zero(found: Survey, point: Point, goal: Goal) -> bool:
    """Whether negligible steps take most of J, and J goes on towards 0 after them."""
    weak, metric = found.model.weak, found.model.metric
    step, gap = found.model.newton(point, found.surface.box)
    if abs(point.J) <= found.noise(point.J):
        return False
    if goal.vanishes(point, step, gap):
        if point is not found.point:
            return True  # One such step led here.
    elif not (len(weak) and goal.vanishes(point, step, abs(point.J))):
        return False
    # If J is to reach 0, the weak directions are as long as it takes to lose the rest of it.
    if slope := float(np.linalg.norm(weak @ metric.whiten(point.grad))):
        rest = max(abs(point.J) - gap - found.noise(point.J), 0)
        metric = metric.stretched(weak, max(math.sqrt(rest) / slope, 1.0))
    for after, _, _, gap, _ in islice(bfgs(found.surface, point, metric), 1, 12):
        if not goal.negligible(point, (after.x - point.x) / 10):
            return False
        if abs(after.J) < abs(point.J) / 2:
            left = max(gap / VANISHING, NEAR * found.noise(after.J))
            return abs(after.J) <= left
    return False


def _follow_ray(finding: Finding, goal: Goal) -> Finding:
    """J has all but gone, and still falls. Separable classes would take it to 0 along the ray."""
    point, surface = finding.point, finding.survey.surface
    if not (point.x.any() and 0 <= surface.value(2 * point.x) <= point.J / 2):
        return finding
    valley = valley_at(finding, Metric(np.zeros((len(point.x), 0))), goal)
    valley = replace(
        valley,
        rise=max(valley.rise, point.J, 1e3 * EPS * min(goal.fall(point.J), 1)),
        least_fall=math.inf,
    )
    outward = valley.follow(point.x)
    escapes = 0 <= outward.inner.J <= goal.tol * point.J and is_tail(
        valley, outward, valley.follow(-point.x), valley.others
    )
    return finding._replace(outcome=Outcome.tail) if escapes else finding


def _off_the_corner(finding: Finding, goal: Goal) -> Point | None:
    """A lower point away from several bounds at once. K**0.3 * L**0.6 is flat along each axis."""
    point, surface = finding.point, finding.survey.surface
    if not (surface.box and goal.hints.verify):
        return None
    slopes = np.where(finding.survey.held & ~surface.box.fixed, point.grad, 0)
    if (pressed := slopes != 0).sum() < 2:
        return None
    share = 1e-6 * np.min(abs(slopes * goal.sizes(point.x))[pressed])
    inside = surface.evaluator.evaluate(point.x + share * pressed / np.where(pressed, slopes, 1))
    return surface.differenced(inside) if inside.J < point.J - finding.allowed else None


def _with_unfelt(finding: Finding, goal: Goal) -> Finding:
    """Walls close by can cut every walk short, and hide that J ignores some parameter."""
    if finding.outcome is not Outcome.minimum or len(finding.undetermined):
        return finding
    point, surface = finding.point, finding.survey.surface
    moves = 2 * LEVEL_SHARE * goal.sizes(point.x)

    def is_level(i: int) -> bool:
        step = np.where(np.arange(len(moves)) == i, moves, 0)
        return any(abs(surface.change(point, side * step)) <= finding.noise for side in (1, -1))

    suspects = np.flatnonzero((point.grad == 0) & ~finding.survey.held)[:MOST_WALKS]
    return finding._replace(undetermined=suspects[[is_level(int(i)) for i in suspects]])


def _is_at_a_wall(finding: Finding) -> bool:
    """Whether J is not finite within theta's last few digits, as at a pole."""
    x, surface = finding.point.x, finding.survey.surface
    step = AT_A_WALL * abs(x) * np.sign(finding.point.grad)
    return surface.value(x - step) == math.inf


def _unless_drowned(finding: Finding, goal: Goal) -> Finding:
    """Loud noise excuses nothing unless J is a bowl at its scale."""
    if finding.outcome not in (Outcome.minimum, Outcome.plateau):
        return finding
    point, noise, found = finding.point, finding.noise, finding.survey
    J, weak = abs(point.J), len(found.model.weak)
    scale = max(J, goal.fall(point.J) if goal.start else 0, 1.0)
    if weak and found.rounding > goal.tol * scale:
        return finding._replace(outcome=Outcome.funnel)
    # Terms as large as J's rise over theta's size may cancel to 0, and leave their rounding.
    cancelled = finding.is_zero and noise <= CANCELLATION * max(
        finding.height(goal), CANCELLATION * min(goal.fall(point.J), 1)
    )
    drowned = noise > max(DROWNED * J, TINY) and not cancelled
    no_bowl = found.model.bent or weak >= found.model.count
    doubtful = (drowned and no_bowl) or _is_astray(finding, goal)
    return finding._replace(outcome=Outcome.noisy) if doubtful else finding


def _is_astray(finding: Finding, goal: Goal) -> bool:
    """Far out in the noise, differences lose a narrow valley's bend, and take it for a wall."""
    model, point = finding.survey.model, finding.point
    if finding.survey.surface.evaluator.has_gradient or not len(model.weak):
        return False
    loudness = finding.noise / (goal.tol * abs(point.J) or TINY)
    nothing_firm = len(model.weak) >= model.count and goal.flung(point.x, math.sqrt(FLUNG)).any()
    lost = loudness > 1 / NEAR if nothing_firm else loudness > 0.1 and goal.flung(point.x).sum() > 1
    explained = finding.is_zero or len(finding.undetermined)
    return bool(lost) and not explained
