"""Tests the quadratic model against J itself, at the scale of the promise."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from costfn._inputs import Array
from costfn._measure.metric import random_vector, unit
from costfn._measure.model import Model, Survey
from costfn._measure.probes import probe
from costfn._measure.surface import Probe
from costfn._problem.goal import Goal
from costfn._thresholds import CHECKED_FALLS, CLEAR_FALLS, CLEAR_NOISES, MOST_WALKS, QUICK, SURPRISE


def check(found: Survey, fall: float, goal: Goal, most: int = MOST_WALKS) -> Survey:
    """Step out along all firm directions at once, and call weak those where J leaves the model."""
    point, model, noise = found.point, found.model, found.noise(found.point.J)
    rise = max(CHECKED_FALLS * max(fall, noise), 10 * found.bend)
    found, taken, surprise, cubic = replace(found, rise=rise), None, 0.0, 0.0
    if vouched_for(found, goal):
        return found
    for _ in range(most if model.finished else 0):
        if not (z := model.witness(point.grad, goal.sizes(point.x))).any():
            break
        miss, taken = z, _step_out(found, model, z)
        if taken and taken.change is not None:
            miss = model.firm().whiten(taken.change) / taken.t - model.change(z)
        cubic = min(abs(z.dot(miss)), SURPRISE)
        if (surprise := float(np.linalg.norm(miss))) <= SURPRISE / 4:
            break
        # Many slight bends add up as well. Only one that shows by itself counts.
        bent = (way for way in _suspects(found, model, miss, goal) if _bends(found, model, way))
        if (way := next(bent, None)) is None:
            break
        model = replace(model, weak=np.vstack([model.weak, way]), bent=model.bent + 1)
    found = replace(found, model=model)
    # J's cubic term shows in the gradient's miss, and explains part of its own.
    if not taken or abs(taken.misfit) <= 4 * noise + rise * (1 / CHECKED_FALLS + cubic / 2):
        return found
    scaled = surprise <= SURPRISE / 4 and abs(taken.misfit) > SURPRISE / 4 * abs(taken.bend)
    return replace(found, consistent=not scaled and _slopes_agree(found, goal))


def vouched_for(found: Survey, goal: Goal) -> bool:
    """With `verify=False`, J is convex, and only a tail could leave the model.

    On a tail, either Newton's steps are slow or the curvature is gone.
    """
    if goal.hints.verify:
        return False
    point, model, records = found.point, found.model, found.surface.evaluator.records
    last_fall = records[-2][2] - records[-1][2] if len(records) > 1 else math.inf
    short = math.sqrt(2 * found.rise) * model.metric.lengths <= goal.sizes(0 * point.x)
    return bool(short.all()) and model.newton(point, found.surface.box)[1] < last_fall / QUICK


def _step_out(found: Survey, model: Model, z: Array, share: float = 1.0) -> Probe | None:
    step, t = model.metric.step(z), math.sqrt(2 * found.rise * share)
    if box := found.surface.box:
        t = np.min((box.upper - box.lower) / abs(2 * step), where=step != 0, initial=t)
    return probe(found.surface, found.point, step, t)


def _suspects(found: Survey, model: Model, miss: Array, goal: Goal) -> Iterator[Array]:
    """The direction that is longest for the parameters' sizes, and the one that was missed."""
    for way in (model.firm().longest(unit(miss), goal.sizes(found.point.x)), unit(miss)):
        yield unit(way - model.weak @ way @ model.weak)


def _bends(found: Survey, model: Model, z: Array) -> bool:
    least = max(CLEAR_NOISES * found.noise(found.point.J), 10 * found.bend) / found.rise
    alone = _step_out(found, model, z, max(CLEAR_FALLS / CHECKED_FALLS, least))
    if not alone or not 6 * abs(alone.misfit) < SURPRISE * alone.bend:
        return bool(z.any())
    return not 0.5 / model.caution < alone.bend / alone.t**2 < 10 * model.caution


def _slopes_agree(found: Survey, goal: Goal) -> bool:
    """Whether any error in the gradient is too slight to hide a fall that matters."""
    point, firm, noise = found.point, found.model.firm(), found.noise(found.point.J)
    # Far enough to clear the noise, and near enough for J to be a parabola.
    t = math.sqrt(max(math.sqrt(found.rise) * math.sqrt(noise), found.bend))
    steps = [firm.step(random_vector(len(firm.live), seed)) for seed in (1, 2, 3)]
    slopes = [p.misfit / t for step in steps if (p := probe(found.surface, point, step, t))]
    hidden = sum(slope * slope for slope in slopes) / (2 * len(steps))
    return hidden <= max(found.rise / CHECKED_FALLS, goal.tol * abs(point.J)) / 10
