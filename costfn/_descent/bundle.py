"""Descent where J has kinks: the level bundle method of Lemaréchal, Nemirovskii and Nesterov.

Each gradient gives a tangent plane. The next trial is the nearest point at which all the planes
lie a chosen depth below J, which is non-negative least squares. If there is none, then a mean of
the gradients is 0, and J can fall by less than that depth wherever it is convex.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from costfn._inputs import EPS, Array
from costfn._measure.corners import doubt, steepness, tangent_beside
from costfn._measure.metric import Metric, nonnegative_fit, unit
from costfn._measure.surface import Surface
from costfn._problem.bounds import Box
from costfn._problem.evaluator import Point
from costfn._problem.goal import Goal
from costfn._thresholds import CANCELLED, ROOM

# A plane that does not rule out its own trial leads to the same trial again. Differences that are
# too blurred give nothing else.
MOST_FUTILE = 10


class Progress(NamedTuple):
    """The lowest `point` so far, from which J can fall by at most `gap` within theta's size."""

    point: Point
    gap: float
    metric: Metric


def bundle(
    surface: Surface, point: Point, goal: Goal, depth: float, least: Callable[[Point], float]
) -> Iterator[Progress]:
    """Progress after each trial, until J can fall by no more than `least(point)`.

    It draws on the evaluator's recent planes, and first aims `depth` below J. A depth of 0 asks
    for a proof, which takes no differences that are cramped for room.
    """
    evaluator, n, proving = surface.evaluator, len(point.x), not depth
    cuts, depth = [*evaluator.recent, *[point] * evaluator.has_gradient], max(depth, least(point))
    # Near the noise, a descent's last differences are too short to show a narrow valley's slope.
    sharp = evaluator.has_gradient or least(point) > ROOM * n * surface.noise.at(point.J)
    if cuts and sharp:
        slopes = np.mean([abs(cut.grad) for cut in cuts], axis=0)
    else:
        # Differences are the less exact the nearer the kink, so begin some way up.
        sizes = goal.sizes(point.x)
        depth = max(depth, 1e-3 * abs(point.J))
        slopes = steepness(surface, point, sizes, depth)
        metric = _whitening(np.diag(slopes), sizes, depth, surface)
        cuts = [*filter(None, [_tangent(surface, point, point, metric, depth, slopes)])]
    futile = 0
    for _ in range((100 + 60 * n) * bool(cuts)):
        sizes, floor, depth = goal.sizes(point.x), least(point), max(depth, least(point))
        grads = np.array([cut.grad for cut in cuts])
        errors = _errors(point, cuts)
        # Until differences have filled the bundle, each parameter's own slope stands in.
        few = len(cuts) <= 2 * n and not evaluator.has_gradient
        metric = _whitening(np.r_[np.diag(slopes), grads] if few else grads, sizes, floor, surface)
        while True:
            step, weights = _nearest(point, grads, errors, depth, metric, surface.box)
            gap = _gap(point, grads, errors, weights, sizes, surface.box)
            if depth <= floor or not gap <= 1.01 * depth:
                break
            depth = max(min(depth, gap) / 2, floor)
        if gap <= 1.01 * floor:
            slacks = errors + floor / weights.clip(EPS)
            if strays := [
                k for k in np.flatnonzero(weights) if _is_stray(surface, point, cuts[k], slacks[k])
            ]:
                cuts = [cut for k, cut in enumerate(cuts) if k not in strays]
                if not cuts:
                    return
                continue
            yield Progress(point, gap, metric)
            return
        trial = evaluator.evaluate(point.x + step / max(np.max(abs(step) / sizes), 1))
        if trial.J == math.inf:
            if depth <= floor:
                return
            depth /= 4
            continue
        # A plane from too far out may belong to a piece of J beyond the trial's.
        room = ROOM if proving else ROOM / 2**futile
        if not (cut := _tangent(surface, point, trial, metric, depth, slopes, room)):
            return
        if len(cuts) > 20 + 10 * n:
            cuts.pop(int(np.argmin(weights)))  # The oldest that plays no part.
        cuts.append(cut)
        plane = cut.grad.dot(trial.x - point.x) - _errors(point, [cut])[0]
        futile = futile + 1 if trial.J >= point.J and plane < -depth else 0
        if futile > MOST_FUTILE:
            return
        depth *= 2 if point.J - trial.J > 0.7 * depth else 1
        point = trial._replace(grad=cut.grad) if trial.J < point.J else point
        yield Progress(point, math.inf, metric)


def _is_stray(surface: Surface, point: Point, cut: Point, slack: float) -> bool:
    """Where J is not convex, a plane from afar can pass through `point` by chance, or be led to."""
    half = (point.x - cut.x) / 2
    return bool(half.any()) and abs(surface.change(cut, half) - cut.grad.dot(half)) > slack


def _tangent(
    surface: Surface,
    centre: Point,
    trial: Point,
    metric: Metric,
    depth: float,
    slopes: Array,
    room: float = ROOM,
) -> Point | None:
    """The plane at `trial`. From J alone it is differenced a little aside, and kept for later."""
    evaluator = surface.evaluator
    if evaluator.has_gradient:
        return trial
    noise = max(surface.noise.at(trial.J), EPS * float(slopes.dot(abs(trial.x))))
    for _ in range(6):
        # Near the noise, differences have no room. But the same planes reach further out.
        far = max(room * len(slopes) * noise / depth, 1)
        x = centre.x + far * (trial.x - centre.x)
        if found := tangent_beside(surface, centre, x, metric, far * depth, noise):
            evaluator.recent.append(found)
            return found
        noise *= 2  # J may be rougher here than where its noise was measured.
    return None


def _errors(point: Point, cuts: list[Point]) -> Array:
    """How far from J each plane may pass at `point`."""
    x, J, grad = (np.array(column) for column in zip(*cuts))
    errors = abs(point.J - J - np.einsum("ij,ij->i", grad, point.x - x))
    # From far away, rounding could make any plane seem to touch.
    return np.asarray(errors + 8 * EPS * abs(J - point.J) + [doubt(cut, point.x) for cut in cuts])


def _whitening(grads: Array, sizes: Array, floor: float, surface: Surface) -> Metric:
    """Coordinates in which recent gradients are of size 1 in every direction, as far as is safe."""
    box = surface.box
    free = box.lower < box.upper if box else np.ones(len(sizes), bool)
    recent = grads[-4 * len(sizes) - 5 :, free]
    typical = np.sqrt(np.mean(grads[:, free] ** 2, axis=0))
    typical = np.maximum(typical, floor / sizes[free])
    values, vectors = np.linalg.eigh((recent / typical).T @ (recent / typical) / len(recent))
    # A narrow valley's slope shows only in differences that are long along it.
    damping = 1e-4 if surface.evaluator.has_gradient else 1e-8
    T = np.zeros((len(sizes), free.sum()))
    T[free] = vectors / np.sqrt(abs(values) + damping * (values.max() or 1)) / typical[:, None]
    return Metric(T)


def _nearest(
    point: Point, grads: Array, errors: Array, depth: float, metric: Metric, box: Box | None
) -> tuple[Array, Array]:
    """The shortest step to the level and each plane's share in it."""
    rows = np.c_[-metric.whiten(grads), 1 - errors / depth]
    if box:
        rooms = np.r_[point.x - box.lower, box.upper - point.x]
        walls = np.c_[np.r_[metric.base, -metric.base], -rooms / depth]
        rows = np.r_[rows, walls[np.isfinite(rooms)]]
    target = np.append(np.zeros(rows.shape[1] - 1), 1)
    norms = np.linalg.norm(rows, axis=1).clip(1e-300)
    multipliers = nonnegative_fit(unit(rows).T, target) / norms
    residual = multipliers @ rows - target
    z = residual[:-1] * (depth / (residual.dot(residual) or 1e-300))
    weights = multipliers[: len(grads)]
    return metric.step(z), weights / (weights.sum() or 1)


def _gap(
    point: Point, grads: Array, errors: Array, weights: Array, sizes: Array, box: Box | None
) -> float:
    mean = weights @ grads
    slopes = abs(mean) * (abs(mean) > CANCELLED * EPS * (weights @ abs(grads)))
    if box:
        sizes = np.minimum(sizes, np.where(mean > 0, point.x - box.lower, box.upper - point.x))
    return float(weights.dot(errors) + slopes.dot(sizes)) if weights.any() else math.inf
