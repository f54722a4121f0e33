"""Finds out why a run cannot go on, and says what to do."""

import math
from dataclasses import replace

import numpy as np

from costfn._diagnose.gradient import inspect_gradient
from costfn._measure.metric import Metric
from costfn._measure.model import Survey
from costfn._measure.noise import measure_noise
from costfn._measure.probes import probe
from costfn._measure.surface import Surface
from costfn._problem.evaluator import NOT_FINITE_AHEAD, Point
from costfn._problem.goal import Goal
from costfn._problem.trace import UNBOUNDED, Trace
from costfn._result import CostFunctionWarning, Status, Stop, Verdict, warn
from costfn._thresholds import DROWNED, RUNAWAY, RUNAWAY_IN_A_VALLEY

BADLY_SCALED = (
    "The method's steps no longer lower J, though this is not a minimum: the problem is too badly "
    "scaled for it. Normalize the features, or use method='auto'."
)
LOST = (
    "J no longer falls in floating point, yet the curvature here does not show a minimum. J may "
    "have a kink or be noisy, or some parameters may be running off to infinity: fix random "
    "seeds, add a penalty or bounds, or start elsewhere."
)
POLE = (
    "J keeps falling as a parameter shrinks to nothing, as a variance can, so there is no minimum. "
    "Give it a lower bound above 0, or add a penalty."
)
FADES = (
    "J turns NaN just ahead, but its gradient fades as theta runs off, so there is no minimum. In "
    "classification, the classes may be separable: use lam > 0. To keep J finite, write "
    "np.logaddexp(0, -z) in place of -log(sigmoid(z))."
)
SWAMPED = (
    "J fell as theta ran off, until its own rounding swamped it, so there is probably no minimum. "
    "This is the last point where J was sound. Give bounds, or rewrite terms that cancel."
)


def retreat_from_noise(trace: Trace, surface: Surface, end: Point, loud: float) -> Verdict | None:
    """A descent follows ever louder rounding down. Go back to where J meant something."""
    if not loud > DROWNED * abs(end.J):
        return None
    for x in (trace.iterates or [])[::-1][:30]:
        point = surface.evaluator.evaluate(x)
        noise = measure_noise(surface.evaluator, point).level
        if noise < DROWNED * min(abs(point.J), loud):
            trace.accept(surface.differenced(point)._replace(J=point.J))
            return Verdict(Status.no_minimum, SWAMPED, noise=noise)
    return None


def explain_stall(verdict: Verdict, found: Survey, met_failure: bool, rescued: bool) -> Verdict:
    """Why J would not fall, though the `verdict` is not that of a minimum."""
    surface, point = found.surface, found.point
    status, message = verdict.status, verdict.message
    if met_failure:
        J, raised = surface.evaluator.last_failure
        quoted = f" There, cost_function raised {raised}" if raised else ""
        status, message = Status.not_finite, NOT_FINITE_AHEAD + quoted
        if J == -math.inf or _fades_past_nan(surface, point, found.model.metric):
            status, message = Status.no_minimum, UNBOUNDED if J == -math.inf else FADES
    elif status is Status.can_fall:
        step = found.model.newton(point, surface.box)[0]
        works = not rescued and surface.value(point.x + step) < point.J - verdict.allowed
        status, message = Status.stalled, BADLY_SCALED if works else LOST
    return replace(verdict, status=status, message=message)


def _fades_past_nan(surface: Surface, point: Point, metric: Metric) -> bool:
    """A literal log(1 - h) turns NaN before the classes are separated, but its gradient does not.

    So follow the gradient alone by Newton's method. Down a tail, the steps stay as long.
    """
    if not surface.evaluator.has_gradient or surface.box or not metric.dense:
        return False
    h, first = 1e-6 * math.sqrt(abs(point.J)), np.linalg.norm(metric.whiten(point.grad))
    for _ in range(40):
        changes = np.array([surface.at(point.x + h * step).grad for step in metric.base.T])
        slopes = metric.whiten(point.grad)
        if not np.isfinite(changes).all():
            return False
        step = metric.step(
            np.linalg.lstsq(metric.whiten(changes - point.grad) / h, slopes, rcond=None)[0]
        )
        if np.linalg.norm(slopes) < 1e-7 * first:
            return bool(np.linalg.norm(step) > 1e-3 * np.linalg.norm(point.x))
        point = surface.at(point.x - step)
    return False


def stop_if_run_off(found: Survey, goal: Goal) -> None:
    """Down an endless valley rounding would soon pass for a bottom, and a pole has none."""
    assert goal.start
    point, noise = found.point, found.noise(found.point.J)
    if point.J >= 0:
        return
    far = abs(point.x).max() > RUNAWAY_IN_A_VALLEY * goal.sizes(goal.start.x).max()
    unsure = len(found.model.weak) or noise > goal.tol * abs(point.J)
    if far and unsure and point.J < -abs(goal.start.J):
        raise Stop(Status.no_minimum, UNBOUNDED)
    shrunk = abs(point.x) < abs(goal.start.x) / RUNAWAY**2
    felt = abs(point.x * point.grad) > max(DROWNED * abs(point.J), noise)
    if (shrunk & felt).any():
        raise Stop(Status.no_minimum, POLE)


def sound_gradient(surface: Surface, point: Point) -> Point:
    """Stop on a wrong gradient. One that is only scaled is corrected, and its point returned."""
    evaluator = surface.evaluator
    if not evaluator.has_gradient:
        return point
    check = inspect_gradient(surface, point)
    if check.ok or (check.pattern == "factor" and abs(check.factor - 1) < 1e-3):
        return point
    if check.pattern != "factor" or evaluator.grad_factor != 1:
        raise Stop(Status.bad_gradient, check.message)
    note = f"{check.message} The run went on with the gradient rescaled."
    warn(note, CostFunctionWarning)
    evaluator.notes.append(note)
    evaluator.rescale_gradient(1 / check.factor)
    return point._replace(grad=point.grad / check.factor)


def glance(surface: Surface, point: Point, goal: Goal) -> tuple[float, bool]:
    """From one call uphill: the least that J can fall, and whether the gradient looks wrong."""
    box, sizes = surface.box, goal.sizes(point.x)
    grad = box.free(point.x, point.grad) if box else point.grad
    if not grad.any():
        return 0.0, False
    direction = grad / abs(grad).max() * sizes**2
    taken = probe(surface, point, direction, 1e-5 / np.max(abs(direction) / sizes))
    if not taken:
        return 0.0, False
    slack = 4 * abs(taken.bend) + 0.05 * abs(taken.slope) + 10 * surface.noise.at(point.J)
    fall = taken.slope * taken.slope / (2 * abs(taken.bend)) if taken.bend else math.inf
    return fall, goal.hints.verify and abs(taken.misfit) > slack
