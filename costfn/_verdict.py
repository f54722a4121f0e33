"""Decides whether the current point is a local minimum. docs/verdict.md states the promise.

The quadratic model says how much further J can fall. A model is believed only after J has
behaved as it predicts, and directions that it cannot speak for are walked along.
"""

import math
from typing import NamedTuple

import numpy as np

from costfn._asymptotes import fades_away, has_run_off
from costfn._curvature import newton
from costfn._inputs import Array
from costfn._objective import Point
from costfn._probes import Model, is_candidate
from costfn._result import Status
from costfn._run import Run

FLAT_DIRECTIONS_WALKED = 8


class Verdict(NamedTuple):
    """A status of None means: not a minimum yet, go on from `point`."""

    status: Status | None
    point: Point


def judge(run: Run, model: Model) -> Verdict:
    point = run.point
    if not is_candidate(run, model):
        return Verdict(None, point)
    doubtful = model.negative is not None or bool(model.flat)
    near = model.T is not None and _is_short(run, model.step)
    if near and run.hints.verify:
        near = bool(run.relative_size(model.step) <= math.sqrt(run.tol))
    if (doubtful or not near) and fades_away(run, point, run.objective.x0):
        return Verdict(Status.no_minimum, point)
    if not run.hints.polish and _small_enough(run, point, model.gap) and _is_short(run, model.step):
        verdict = Verdict(Status.converged, point)
    else:
        verdict = _confirm(run, model)
    if doubtful and verdict.status is not Status.no_minimum:
        verdict = _walk_doubtful(run, model, verdict.point) or verdict
    if verdict.status is Status.converged and model.T is None and verdict.point.grad.any():
        # The scales behind a large model are only estimates, so ask J itself as well.
        downhill = verdict.point.grad / abs(verdict.point.grad).max()
        if lower := _walk(run, verdict.point, downhill / run.relative_size(downhill))[0]:
            return Verdict(None, lower)
    if verdict.status is Status.converged:
        unsure = doubtful or model.T is None or not _is_short(run, model.step)
        if unsure and has_run_off(run, model, verdict.point):
            return Verdict(Status.no_minimum, verdict.point)
    return verdict


def _small_enough(run: Run, point: Point, gap: float) -> bool:
    return gap <= max(run.target(point.J, gap), run.objective.noise(point.J))


def _is_short(run: Run, step: Array) -> bool:
    """Along an asymptote each Newton step changes theta by more than this."""
    return bool(run.relative_size(step) <= max(1e-3, run.tol ** (1 / 3)))


def _confirm(run: Run, model: Model) -> Verdict:
    """Take Newton steps. At a regular minimum each one makes the gradient collapse."""
    objective = run.objective
    point, step, gap = run.point, model.step, model.gap
    for _ in range(8):
        size = run.relative_size(step)
        at_rounding = gap <= model.rounding_gap and _is_short(run, step)
        negligible = size <= 1e-2 * model.resolution and _small_enough(run, point, gap)
        if not gap or at_rounding or (negligible and gap < 0.05 * abs(point.J)):
            break
        if negligible and gap <= run.tol**2.5 * run.fall(point.J):
            break
        trial = objective.at(point.x + step)
        if model.T is None:
            ratio = float(trial.grad.dot(step) / (point.grad.dot(step) or -math.inf))
            new_step, new_gap = ratio * step, ratio**2 * gap
        else:
            new_step, new_gap = newton(run, model.T, trial)
        # The lowest of many noisy costs lies well below its neighbours, so a small rise is normal.
        slack = max(
            10 * objective.noise(point.J), run.target(point.J, gap), 100 * model.rounding_gap
        )
        if not (trial.J <= point.J + slack and new_gap < gap / 2):
            # Only noise excuses this. At a kink the gradient stays large however close we get.
            excused = negligible or gap <= 100 * model.rounding_gap
            return Verdict(Status.converged if excused else None, point)
        if new_gap > gap / 100 and new_gap > 100 * model.rounding_gap:
            return _follow_slow_fall(run, point, trial, gap)
        point, step, gap = trial, new_step, new_gap
        if model.T is None:
            return Verdict(
                Status.converged if _small_enough(run, point, model.gap) else None, point
            )
        far_below = _small_enough(run, point, 1e3 * gap) and gap < 0.05 * abs(point.J)
        sharp = not run.hints.verify or run.relative_size(step) <= 1e-2 * math.sqrt(run.tol)
        if far_below and sharp and not model.flat:
            break
    else:
        return Verdict(None, point)
    return Verdict(Status.converged, point)


def _follow_slow_fall(run: Run, start: Point, best: Point, gap: float) -> Verdict:
    """Newton is slow at a flat-bottomed minimum, an inflection or an asymptote. Look further."""
    objective = run.objective
    step = best.x - start.x
    noise = objective.noise(start.J)
    first_slope = slope = float(start.grad.dot(step))
    still_falling = False
    for t in (2, 3, 5, 9, 17, 33, 65):
        x = start.x + t * step
        trial = objective.at(x)
        slope = float(trial.grad.dot(step))
        slack = objective.noise(best.J) + 1e-3 * min(gap, abs(best.J))
        if not np.array_equal(trial.x, x) or trial.J > best.J + slack:
            break
        if slope > -1e-3 * first_slope:
            break
        still_falling |= t == 17 and slope < 0
        best = trial if trial.J <= best.J else best
    else:
        if slope < first_slope or 0 < abs(best.J) < abs(start.J) / 2:
            return Verdict(None, best)
        if still_falling and not _is_short(run, 20 * step):
            return Verdict(Status.no_minimum, best)
    remaining = max(gap, start.J - best.J)
    aim = min(run.target(start.J, remaining), run.tol * run.recent_fall(start.J))
    close = remaining <= noise or (remaining <= aim and _is_short(run, step))
    return Verdict(Status.converged if close else None, best)


def _walk_doubtful(run: Run, model: Model, point: Point) -> Verdict | None:
    """A verdict that overrules the model, if a walk along a doubtful direction finds one."""
    if model.negative is not None:
        # Parameters resting near zero give no size to go by, but the curvature does.
        length = max(1 / run.relative_size(model.negative), math.sqrt(run.cost_size(point.J)))
        lower, _ = _walk(run, point, length * model.negative)
        if lower:
            return Verdict(Status.saddle, lower)
    directions = unit_flats = [direction / run.relative_size(direction) for direction in model.flat]
    if len(directions) > 1:
        flat = np.array(directions).T
        mixed = flat @ np.random.default_rng(0).standard_normal(len(directions))
        directions = [flat @ (point.grad @ flat), mixed, *directions[:FLAT_DIRECTIONS_WALKED]]
    level_everywhere, sharp = True, False
    for direction in directions:
        if direction.any():
            lower, rises = _walk(run, point, direction / run.relative_size(direction))
            if lower:
                return Verdict(None, lower)
            if len(rises) == 1 and fades_away(run, point, rises[0]):
                best = run.objective.best  # The search may have crossed a dip beside the plateau.
                if best.J < point.J - _clear_fall(run, point):
                    return Verdict(None, run.objective.at(best.x))
                return Verdict(Status.no_minimum, point)
            level_everywhere &= not rises
            if len(rises) == 2 and run.relative_size(across := rises[0] - rises[1]) < 1e-2:
                slope = abs(point.grad.dot(across)) / run.relative_size(across)
                sharp |= bool(slope > 30 * _clear_fall(run, point))
    # In low precision, a valley this narrow can run between the directions that were walked.
    if sharp and len(model.flat) > 1 and run.objective.low_precision:
        return Verdict(None, point)
    # A real slope with no measurable curvature is not flatness: it is a kink, or noise.
    if any(abs(point.grad.dot(v)) > 1e3 * _clear_fall(run, point) for v in unit_flats):
        return Verdict(None, point)
    blind = model.T is not None and not model.T.size
    if level_everywhere and blind and run.fall(point.J) <= run.objective.noise(point.J):
        # From a tiny start, a real slope may need a far longer step than the walks took.
        sloped = 1e9 * abs(point.grad) @ run.lengths() > run.objective.noise(point.J)
        return Verdict(None if sloped else Status.stalled, point)
    return None


def _clear_fall(run: Run, point: Point) -> float:
    return max(4 * run.objective.noise(point.J), run.target(point.J, math.inf))


def _walk(run: Run, point: Point, direction: Array) -> tuple[Point | None, list[Array]]:
    """Go both ways in growing strides. Returns a clearly lower point, and where J first rose."""
    objective = run.objective
    if point.grad.dot(direction) > 0:
        direction = -direction
    clear = _clear_fall(run, point)
    rises = []
    for side in (direction, -direction):
        best_x, best_J = point.x, point.J
        for t in (1e-5, 1e-3, 0.03, 0.2, 0.5, 0.8, 0.95, 0.99, 3.0, *30.0 ** np.arange(1, 24)):
            x = point.x + t * side
            J = objective.value(x)
            if J > best_J + clear:
                rises.append(x)
                break
            falling = J < best_J - clear
            if J < best_J:
                best_x, best_J = x, J
            if t >= 30 and not falling:
                break
        if best_J < point.J - clear and (lower := objective.at(best_x)).J < math.inf:
            return lower, rises
    return None, rises
