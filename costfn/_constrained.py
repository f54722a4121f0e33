"""The loop of a constrained run, and the verdict at a lone constrained point."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice
from typing import Any

import numpy as np

from costfn._constraints.active import active_sets
from costfn._constraints.chart import Chart
from costfn._constraints.feasible import failing, land, land_inside, restore
from costfn._constraints.fence import descend_fenced, is_beside_a_kink
from costfn._constraints.jacobians import check_jacobians
from costfn._constraints.kinks import kinked, kinked_nearby
from costfn._constraints.region import Region, constrain
from costfn._constraints.review import Review, review
from costfn._constraints.stage import STOPS, constrained_stage
from costfn._descent.bfgs import bfgs
from costfn._diagnose.stall import explain_stall, glance, sound_gradient, stop_if_run_off
from costfn._inputs import EPS, Array
from costfn._measure.corners import has_a_kink_along
from costfn._measure.surface import Surface
from costfn._measure.survey import with_lengths
from costfn._problem.evaluator import Evaluator, Point
from costfn._problem.goal import Goal
from costfn._problem.trace import Trace
from costfn._result import Status, Stop, Verdict
from costfn._solvers.methods import MethodSpec
from costfn._solvers.setbacks import Setbacks
from costfn._thresholds import FEASIBLE_ROUNDINGS, IDLE_STAGES, KINKS_UP_TO, WALLED_IN
from costfn._verdict.finding import Outcome

INFEASIBLE = (
    "No point nearby meets the constraints. The closest that was found breaks {failing}{bounds}. "
    "Check their signs ('ineq' means fun(theta) >= 0) and limits, or start elsewhere."
)
NOT_FINITE = (
    "J is not finite where the constraints hold. Start at a feasible point at which J is defined, "
    "or give theta's limits as bounds=."
)
NOT_FINITE_ON_A_BOUND = (
    "J or its gradient is NaN or inf with {names} on a bound, and the run is driven there. "
    "0 * log(0) is NaN: write scipy.special.xlogy(x, x) for x * log(x), or move the bound inwards."
)
STALLED = (
    "J no longer falls within the constraints, yet this is not shown to be a minimum. The active "
    "constraints may meet in a cusp or have no slope here, or they or J may have a kink or be "
    "noisy. Write them in another form, or start elsewhere."
)
KINKED_COST = (
    "J has a kink here (as from abs or max), and its slopes nearby do not show a minimum within "
    "the constraints, though it may be one. Move the kink into smooth constraints: minimize a new "
    "parameter t in place of max(u), with u <= t."
)
KINKED = (
    "There is a kink here (as from abs, max or a norm) in {names}, so this point cannot be shown "
    "to be a minimum. Write it with smooth constraints: abs(u) <= c as u <= c and -u <= c, a max "
    "as one row per term, and sum(abs(u)) <= c with new parameters t, as -t <= u <= t and "
    "sum(t) <= c."
)


class Ended(Enum):
    """How a descent along the active constraints ended."""

    arrived = auto()
    blocked = auto()
    at_a_kink = auto()


def constrained_driver(
    evaluator: Evaluator, constraints: Any, method: MethodSpec, options: dict[str, Any], tol: float
) -> ConstrainedDriver | None:
    """None without constraints."""
    if not (region := constrain(evaluator, constraints, tol)):
        return None
    if isinstance(method, str) and method not in ("auto", *STOPS):
        raise ValueError(
            f"method={method!r} cannot take constraints. Leave method out, or use one of: "
            f"{', '.join(STOPS)}."
        )
    return ConstrainedDriver(region, "SLSQP" if method == "auto" else method, options)


@dataclass(frozen=True)
class ConstrainedDriver:
    """SciPy finds the active constraints; the judge, and BFGS along them, do the rest."""

    region: Region
    method: MethodSpec
    options: dict[str, Any]

    def drive(self, trace: Trace, goal: Goal, surface: Surface) -> Verdict:
        region, setbacks, by_scipy = self.region, Setbacks(trace.evaluator), True
        region.rescale(trace.point, goal.hints.x_scale)
        check_jacobians(region, trace.point.x)
        before, at_a_kink, zigzags = math.inf, False, 0
        while True:
            if by_scipy:
                constrained_stage(region, self.method, self.options, trace, goal, surface)
            surface = _become_feasible(region, trace, goal, surface, snap=by_scipy)
            seen = _review(region, trace, goal, thorough=setbacks.idle > 0, kinked=at_a_kink)
            finding = seen.finding
            stop_if_run_off(finding.survey, seen.goal)
            if finding.is_final:
                if verdict := _conclude(seen, trace, goal, surface):
                    return verdict
                continue
            creased = kinked_nearby(region, trace.point.x)
            if (zigzags := zigzags + 1 if len(creased) else 0) >= IDLE_STAGES:
                return _blame(seen.verdict(surface, trace.point), region, creased)
            ended = _descend(seen, trace, stuck=setbacks.idle > 0)
            if at_a_kink := ended is Ended.at_a_kink:
                descend_fenced(seen.chart, trace, seen.goal, finding.lower)
                at_a_kink = is_beside_a_kink(region, trace.point)
            setbacks.note(before - trace.point.J, trace.point.J, finding.gap, finding.allowed)
            by_scipy = ended is Ended.blocked or setbacks.failure_share >= WALLED_IN
            before = min(before, trace.point.J)
            trace.amend(_with_gradient(surface, trace.point))
            if setbacks.idle == 1 or (by_scipy and _looks_wrong(surface, trace.point, goal)):
                check_jacobians(region, trace.point.x)
                trace.amend(sound_gradient(surface, trace.point))
            if setbacks.idle >= IDLE_STAGES:
                verdict = _explain(seen, surface, trace.point, setbacks.failure_share > 0)
                return _unless_kinked(verdict, seen, trace.point)

    def judge_at_limit(self, trace: Trace, goal: Goal, surface: Surface) -> Verdict | None:
        if not self.region.holds(trace.point.x):
            return None
        return verify_constrained(self.region, surface, trace.point, replace(goal, start=None))


def verify_constrained(region: Region, surface: Surface, point: Point, goal: Goal) -> Verdict:
    """The verdict at `point` itself, which may miss the constraints by their leeway."""
    point = _with_gradient(surface, point)
    region.rescale(point, goal.hints.x_scale)
    check_jacobians(region, point.x)
    if not region.holds(point.x):
        text = f"theta breaks {failing(region, point.x)}. Continue with costfn.minimize from it."
        return Verdict(Status.infeasible, text)
    if _looks_wrong(surface, point, goal):
        point = sound_gradient(surface, point)
    # Within its leeway, theta counts as lying on a constraint, and is judged there.
    x = land(region, point.x, region.slacks(point.x) <= region.leeway(point.x))
    landed = point if x is point.x or not region.holds(x) else surface.at(x)
    landed = landed if landed.J < math.inf else point
    seen = review(Chart(region, landed), goal, math.inf, thorough=True, moves=False)
    if seen.finding.outcome in (Outcome.inconsistent, Outcome.kink):
        sound_gradient(surface, point)
    seen = seen.with_lower()
    verdict = seen.verdict(surface, landed)
    rounding = FEASIBLE_ROUNDINGS * EPS * abs(point.grad).dot(abs(point.x))
    if verdict.success and (gap := point.J - landed.J) > verdict.allowed + rounding:
        fallen = seen.finding._replace(outcome=Outcome.can_fall, gap=gap, lower=seen.finding.point)
        return seen._replace(finding=fallen).verdict(surface, landed)
    return _unless_kinked(_reworded(verdict, seen), seen, landed)


def _looks_wrong(surface: Surface, point: Point, goal: Goal) -> bool:
    return surface.evaluator.has_gradient and glance(surface, point, goal)[1]


def _with_gradient(surface: Surface, point: Point) -> Point:
    return surface.differenced(point) if np.isnan(point.grad).any() else point


def _become_feasible(
    region: Region, trace: Trace, goal: Goal, surface: Surface, *, snap: bool
) -> Surface:
    """Move to a feasible point. To `snap` is to land on what the solver stopped just short of."""
    evaluator, point = trace.evaluator, _with_gradient(surface, trace.point)
    region.rescale(point, goal.hints.x_scale)
    x = point.x
    if snap:
        pressed, (lower, upper) = active_sets(region, region.frame(x), point.grad)[1], region.box
        x = np.where(pressed.entries, np.where(x - lower <= upper - x, lower, upper), x)
        x = land(region, x, pressed.conditions)
    if not (snap and region.holds(x)):
        x = restore(region, point.x)
    if not region.holds(x) and evaluator.best.J == math.inf:
        x = restore(region, evaluator.x0)
    met = region.holds(x)
    if not np.array_equal(x, point.x):
        point = evaluator.evaluate(x)
    # What a best point gains within its leeway is no reason to go back to it.
    gained = 1e3 * goal.tol * (abs(point.J) + abs(np.nan_to_num(trace.point.grad)).dot(abs(x)))
    beaten = evaluator.best.J < (point.J - gained if met and point.J < math.inf else math.inf)
    if beaten and region.holds(best := land(region, evaluator.best.x)):
        point, met = evaluator.evaluate(best), True
    if met and point.J == math.inf and region.holds(inner := land_inside(region, evaluator.x0)):
        point = evaluator.evaluate(inner)
    if point.J < math.inf:
        if not evaluator.has_gradient:
            # Where J was 0 and flat, as at some starts, its lengths were no guide to any point.
            surface = with_lengths(replace(surface, lengths=None), point, goal)
        moved = (abs(point.x - trace.point.x) > 1e-3 * region.sizes(point.x)).any()
        (trace.accept if moved or not trace.nit else trace.amend)(_with_gradient(surface, point))
    if not met:
        held = np.flatnonzero(region.box.touches(x)).tolist()
        bounds = f", with {evaluator.parameters.describe(held)} on a bound" if held else ""
        raise Stop(Status.infeasible, INFEASIBLE.format(failing=failing(region, x), bounds=bounds))
    if point.J == math.inf:
        raise Stop(Status.not_finite, _not_finite_on_a_bound(region, x) or NOT_FINITE)
    region.rescale(trace.point, goal.hints.x_scale)
    return surface


def _not_finite_on_a_bound(region: Region, x: Array) -> str | None:
    """The message, if J is not finite on the bounds nearest to x."""
    (lower, upper), evaluator = region.box, region.evaluator
    room = np.where(lower < upper, np.minimum(x - lower, upper - x), np.inf)
    nearest = (room == room.min()) & (room <= region.sizes(x))
    edge = np.where(nearest, np.where(x - lower <= upper - x, lower, upper), x)
    if not nearest.any() or evaluator.evaluate(edge).J < math.inf:
        return None
    names = evaluator.parameters.describe(np.flatnonzero(nearest).tolist())
    return NOT_FINITE_ON_A_BOUND.format(names=names)


def _review(region: Region, trace: Trace, goal: Goal, *, thorough: bool, kinked: bool) -> Review:
    # From an infeasible start J may rise, and that change counts as its fall.
    J = trace.point.J
    fall = max(abs(trace.costs[0] - J), goal.hints.cost_scale)
    chart = Chart(region, trace.point)
    return review(chart, goal, fall, thorough=thorough, moves=True, kinked=kinked)


def _descend(seen: Review, trace: Trace, *, stuck: bool) -> Ended:
    """BFGS along the active constraints."""
    finding, goal, first = seen.finding, seen.goal, trace.point
    found, metric = finding.survey, finding.survey.model.metric
    evaluator = found.surface.evaluator
    failures, few = evaluator.failures, evaluator.n <= KINKS_UP_TO
    if finding.kinked and few:
        return Ended.at_a_kink
    steps = bfgs(found.surface.along(metric), finding.lower or finding.point, metric)
    for count, (point, _, step, gap, rough) in enumerate(islice(steps, 60 + 4 * len(first.x))):
        if not (lifted := seen.lift(point)):
            if stuck:  # SciPy has failed to find the constraint that is in the way.
                _approach(seen, trace, point.x)
            break
        if not np.array_equal(lifted.x, trace.point.x):
            trace.accept(lifted)
            if evaluator.failures > failures:  # The chart may end here, and a new one go on.
                return Ended.arrived
            vanishes = point.J >= 0 and goal.vanishes(point, step, gap)
            if vanishes or gap <= goal.allowed(point.J) / 100:
                return Ended.arrived
        # The line search begins with this same call.
        misled = not count and found.surface.value(point.x + step) > point.J - gap / 2
        if (rough or misled) and few and has_a_kink_along(found.surface, point, step):
            return Ended.at_a_kink
    # Between kinks J is often straight, and a Newton step says little.
    if few and len(found.model.weak) and is_beside_a_kink(seen.chart.region, trace.point):
        return Ended.at_a_kink
    return Ended.blocked


def _approach(seen: Review, trace: Trace, beyond: Array) -> None:
    """Go as far towards a point of the chart as the inactive constraints allow, by bisection."""
    inside, surface, best = seen.finding.point.x, seen.finding.survey.surface, trace.point
    for _ in range(20):
        middle = surface.evaluator.evaluate((inside + beyond) / 2)
        if middle.J < math.inf and (lifted := seen.lift(middle)):
            inside, best = middle.x, lifted if lifted.J < best.J else best
        else:
            beyond = middle.x
    if best is not trace.point:
        trace.accept(best)


def _conclude(seen: Review, trace: Trace, goal: Goal, surface: Surface) -> Verdict | None:
    """None if the gradient had to be corrected."""
    point = _with_gradient(surface, seen.chart.point(seen.finding.point.x))
    check_jacobians(seen.chart.region, point.x)
    # The judge never steps across a constraint that holds, so it has not tested that slope.
    if (
        _looks_wrong(surface, point, goal)
        and (mended := sound_gradient(surface, point)) is not point
    ):
        trace.amend(mended)
        return None
    with suppress(Stop):  # No limit or callback can undo a verdict.
        (trace.amend if np.array_equal(point.x, trace.point.x) else trace.accept)(point)
    return _unless_kinked(seen.verdict(surface, point), seen, point)


def _explain(seen: Review, surface: Surface, point: Point, met_failure: bool) -> Verdict:
    verdict = seen.verdict(surface, point)
    if met_failure:
        verdict = explain_stall(verdict, replace(seen.finding.survey, surface=surface), True, True)
        if verdict.status is Status.not_finite:
            advice = _not_finite_on_a_bound(seen.chart.region, point.x)
            return replace(verdict, message=advice or verdict.message)
        return verdict
    if verdict.status is Status.can_fall:
        return replace(verdict, status=Status.stalled, message=STALLED)
    return _reworded(verdict, seen)


def _unless_kinked(verdict: Verdict, seen: Review, point: Point) -> Verdict:
    """At a constraint's kink, a smooth judge or a folded chart misses some ways down."""
    chart, region, entries = seen.chart, seen.chart.region, np.arange(len(point.x))
    if verdict.status is Status.can_fall and verdict.lower is not None:
        return verdict
    # Differenced normals would blur the slopes by which a kink is judged.
    sharp = not region.evaluator.has_gradient or all(each.jacobian for each in region.given)
    if verdict.success and seen.finding.kinked and sharp:
        entries = chart.basic  # The chart folds only at a kink in what it solves for.
    conditions = chart.conditions
    if seen.finding.kinked and not sharp:  # The fence, too, gets its slopes from normals.
        conditions = np.union1d(conditions, kinked_nearby(region, point.x))
    found = kinked(region, point.x, conditions, entries)
    if not (len(found) or verdict.success):
        found = kinked_nearby(region, point.x)
    return _blame(verdict, region, found) if len(found) else verdict


def _blame(verdict: Verdict, region: Region, conditions: Array) -> Verdict:
    message = KINKED.format(names=region.describe(conditions))
    return replace(verdict, status=Status.stalled, message=message, gap=math.nan)


def _reworded(verdict: Verdict, seen: Review) -> Verdict:
    outcome, few = seen.finding.outcome, len(seen.finding.point.x) <= KINKS_UP_TO
    if outcome is Outcome.kink and few:
        return replace(verdict, message=KINKED_COST)
    return replace(verdict, message=STALLED) if outcome is Outcome.unresolved else verdict
