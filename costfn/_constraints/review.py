"""Puts a constrained point before the one judge, and reads its finding back in terms of theta."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from costfn._constraints.chart import Chart
from costfn._constraints.fall import within_reach
from costfn._constraints.fence import is_beside_a_kink, judge_fenced
from costfn._descent.line_search import line_search
from costfn._inputs import EPS, Array
from costfn._measure.noise import Noise
from costfn._measure.surface import Surface
from costfn._measure.survey import UNSCALED_PRODUCTS, prepare, survey
from costfn._problem.evaluator import Point
from costfn._problem.goal import Goal, Hints
from costfn._result import Verdict
from costfn._solvers.quasi_newton import sharpen
from costfn._thresholds import FEASIBLE_ROUNDINGS, LEVEL_SHARE, SLOPED
from costfn._verdict.finding import Finding, Outcome
from costfn._verdict.judge import judge, judge_if_kinked


class Review(NamedTuple):
    """The `finding` over the `chart`'s variables, under their own `goal`."""

    chart: Chart
    finding: Finding
    goal: Goal

    def lift(self, point: Point | None) -> Point | None:
        """The point over x, if it is feasible."""
        lifted = point and self.chart.point(point.x)
        return lifted if lifted and self.chart.region.holds(lifted.x) else None

    def with_lower(self) -> Review:
        """With the gap that the constraints leave, and a lower point if Newton's step finds one."""
        finding = self.finding
        if finding.outcome is not Outcome.can_fall or finding.lower:
            return self
        walled = self.chart.evaluator(walled=True)
        walled.evaluate(walled.x0)
        surface = replace(finding.survey.surface, evaluator=walled)
        step = finding.survey.model.newton(finding.point, surface.box)[0]
        lower = line_search(surface, finding.point, step)
        found = lower and lower[0].J < finding.point.J
        finding = within_reach(finding, self.chart.walls())
        return self._replace(finding=finding._replace(lower=lower[0] if lower and found else None))

    def verdict(self, surface: Surface, point: Point) -> Verdict:
        """At `point`, which is the finding's own, over x and with its gradient."""
        chart, finding, region = self.chart, self.finding, self.chart.region
        box = finding.survey.surface.box
        held = np.zeros(len(point.x), bool)
        held[chart.places] = finding.survey.held | (box.touches(finding.point.x) if box else False)
        on_bounds = chart.in_place(held, 0).astype(bool) | region.box.touches(point.x)
        verdict = finding._replace(
            point=point,
            lower=self.lift(finding.lower),
            undetermined=self._undetermined(point.x),
            survey=replace(finding.survey, surface=surface, held=on_bounds),
        ).verdict(self.goal.tol)
        loads, rest = chart.loads(point.x, point.grad)
        equal = region.equal[chart.conditions]
        loads = np.where(equal, loads, np.maximum(loads, 0) * held[chart.basic])
        multipliers = np.zeros(len(region.origins))
        np.add.at(
            multipliers, region.rows[chart.conditions], loads * region.signs[chart.conditions]
        )
        message, holding = verdict.message, chart.conditions[held[chart.basic] & ~equal]
        if verdict.success and len(holding):
            message += f" It is held by {region.describe(holding)}."
        return replace(
            verdict,
            message=message,
            multipliers=multipliers,
            bound_multipliers=region.evaluator.parameters.theta(np.where(on_bounds, rest, 0.0)),
        )

    def _undetermined(self, x: Array) -> Array:
        """The judge's own, and the basic entries that move with them."""
        chart, model, level = self.chart, self.finding.survey.model, self.finding.undetermined
        if not len(level):
            return level
        moves = abs(model.metric.step(model.weak)[:, level] @ chart.tangents(x)[:, level].T)
        moves /= chart.region.sizes(x)
        carried = (moves > LEVEL_SHARE**2 * moves.max(axis=1, keepdims=True)).any(axis=0)
        return np.union1d(
            np.setdiff1d(chart.places[level], chart.basic), chart.basic[carried[chart.basic]]
        )


def review(
    chart: Chart, goal: Goal, fall: float, *, thorough: bool, moves: bool, kinked: bool = False
) -> Review:
    """Judge the chart's origin, or if it `moves`, the point that Newton steps sharpen it to.

    J has changed by `fall` on the way here. It may be known to be `kinked` there.
    """
    if (scale := goal.hints.x_scale) is not None:
        scale = chart.in_place(scale, 1.0)[chart.places]
    start = goal.start and Point(
        chart.in_place(goal.start.x, 0.0)[chart.places], chart.origin.J + fall, goal.start.grad
    )
    goal = Goal(goal.tol, Hints(scale, polish=goal.hints.polish), None, start)
    if kinked:
        return Review(chart, judge_fenced(chart, goal), goal)
    failures = chart.region.evaluator.failures

    def ended_early(finding: Finding) -> bool:
        """Whether it was the chart that ended, and not J."""
        return finding.outcome is Outcome.not_finite and chart.region.evaluator.failures == failures

    relaxed = _judged(chart, goal, thorough, moves, walled=False)
    if ended_early(relaxed.finding) and scale is None:
        # Parameters are taken to be of size 1 at least, but the constraints leave less room.
        scale = chart.in_place(chart.region.sizes(chart.origin.x), 1.0)[chart.places].clip(0, 1)
        goal = replace(goal, hints=replace(goal.hints, x_scale=scale))
        relaxed = _judged(chart, goal, thorough, moves, walled=False)
    finding = relaxed.finding
    strayed = any(p and not relaxed.lift(p) for p in (finding.point, finding.lower))
    unsettled = finding.kinked and (strayed or finding.outcome is Outcome.kink)
    if unsettled or (
        _ends_on_a_slope(finding, goal) and is_beside_a_kink(chart.region, chart.origin)
    ):
        finding = judge_fenced(chart, goal)
    elif strayed or finding.outcome is Outcome.tail:
        finding = _judged(chart, goal, thorough, moves, walled=True).finding
    if ended_early(finding):
        finding = finding._replace(outcome=Outcome.unresolved)
    x, _, grad = chart.origin
    rounding = FEASIBLE_ROUNDINGS * EPS * abs(grad).dot(abs(x))
    if finding.outcome is Outcome.noisy and finding.is_zero and finding.noise <= rounding:
        # The terms that cancel to 0 are in entries which the chart hides from the judge.
        finding = finding._replace(outcome=Outcome.minimum)
    if finding.outcome is Outcome.plateau and len(chart.conditions):
        finding = finding._replace(outcome=Outcome.minimum)  # As when a bound holds a flat J.
    return Review(chart, finding, goal)


def _ends_on_a_slope(finding: Finding, goal: Goal) -> bool:
    """Whether only walks vouch for a minimum where J has a slope. They can leap over a kink."""
    point, found = finding.point, finding.survey
    sloped = abs(point.grad * ~found.held).dot(goal.sizes(point.x)) > SLOPED * abs(point.J)
    return bool(finding.outcome is Outcome.minimum and len(found.model.weak) and sloped)


def _judged(chart: Chart, goal: Goal, thorough: bool, moves: bool, *, walled: bool) -> Review:
    evaluator = chart.evaluator(walled=walled)
    surface, point = prepare(evaluator, evaluator.evaluate(chart.z0), goal)
    if point.J == math.inf:
        point = evaluator.evaluate(chart.z0)
    if not evaluator.has_gradient and surface.noise.at(point.J) < (rounding := chart.rounding()):
        # Where J's terms cancel to 0, its noise can hide from a measurement.
        surface = replace(surface, noise=Noise(rounding, x=point.x))
    if thorough and (finding := judge_if_kinked(surface, point, goal)):
        return Review(chart, finding, goal)
    free = int(np.sum((chart.bounds.lb < chart.z0) & (chart.z0 < chart.bounds.ub)))
    found = survey(surface, point, goal, whole=free <= UNSCALED_PRODUCTS, thorough=thorough)
    found = replace(found, rounding=max(found.rounding, chart.rounding()))
    return Review(chart, judge(found, sharpen(found, goal) if moves else found.point, goal), goal)
