"""The verdict at a kink, where zero must lie among the gradients nearby."""

import math
from collections import deque
from itertools import chain

import numpy as np

from costfn._descent.bundle import Progress, bundle
from costfn._measure.corners import allowed_at_a_kink, steepness
from costfn._measure.metric import Metric
from costfn._measure.model import Model, Survey
from costfn._measure.probes import LONGEST
from costfn._measure.surface import Surface
from costfn._problem.evaluator import Point
from costfn._problem.goal import Goal
from costfn._thresholds import KINKS_UP_TO
from costfn._verdict.finding import Finding, Outcome


def judge_kink(surface: Surface, point: Point, goal: Goal) -> Finding:
    allowed, n = _allowed(surface, point, goal), len(point.x)
    # A gradient that vanishes by itself, as in a sharp but smooth bottom, needs no others.
    grad = surface.box.free(point.x, point.grad) if surface.box else point.grad
    last = Progress(point, float(abs(grad).dot(goal.sizes(point.x))), Metric(np.zeros((n, 0))))
    if n <= KINKS_UP_TO:
        if not surface.evaluator.has_gradient:
            last = last._replace(gap=math.inf)  # Differences across a kink prove nothing.
            surface.evaluator.recent.clear()  # A false plane may be what ended the descent.
        for last in bundle(surface, point, goal, 0, lambda _: allowed / 2):
            if last.point.J < point.J - allowed / 2:
                break
        if last.gap <= allowed and (
            beside := _beside_a_saddle(surface, point, last, allowed, goal)
        ):
            again = bundle(surface, beside, goal, abs(beside.J - point.J), lambda _: allowed)
            lowest = deque(chain([last], again), maxlen=1).pop()
            last = lowest if lowest.point.J < point.J - allowed else last
    fall = point.J - last.point.J
    outcome = Outcome.minimum if fall + last.gap <= 1.01 * allowed else Outcome.kink
    model = Model(last.metric, np.zeros((0, len(last.metric.live))))
    found = Survey(surface, point, model, np.zeros(n, bool), 0.0)
    noise, gap = surface.noise.at(point.J), min(fall + last.gap, abs(point.J) + allowed)
    unfelt = ~np.any([seen.grad for seen in (point, *surface.evaluator.recent)], axis=0)
    idle = np.flatnonzero(unfelt & bool(surface.evaluator.recent))
    finding = Finding(outcome, point, gap, allowed, noise, found, None, idle, kinked=True)
    return finding.falls_to(last.point) if fall > allowed / 2 else finding


def _allowed(surface: Surface, point: Point, goal: Goal) -> float:
    """Differences across a kink can come to anything, so they must not set the promise."""
    evaluator = surface.evaluator
    if not (evaluator.has_gradient or any(point.grad is cut.grad for cut in evaluator.recent)):
        steepest = steepness(surface, point, goal.sizes(point.x), 1e-3 * abs(point.J))
        # In a sum of many kinks, the slopes nearest the point are well below the steepest.
        point = point._replace(grad=steepest / 10)
    return allowed_at_a_kink(surface, point, goal)


def _beside_a_saddle(
    surface: Surface, point: Point, last: Progress, allowed: float, goal: Goal
) -> Point | None:
    """The point nearby towards which J curves downwards most, if it does so anywhere."""
    columns, sizes = last.metric.base.T, goal.sizes(point.x)
    steps = [LONGEST * column / np.max(abs(column) / sizes) for column in columns]
    # On one side only, so that the kink itself adds nothing.
    bends = [surface.change(point, step) - 2 * surface.change(point, step / 2) for step in steps]
    bend, k = min(((b, k) for k, b in enumerate(bends) if math.isfinite(b)), default=(0, 0))
    return surface.evaluator.evaluate(point.x + steps[k]) if bend < -allowed / 2 else None
