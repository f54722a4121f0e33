"""Tells a minimum from a fall that only levels off towards infinity."""

import math

import numpy as np

from costfn._inputs import Array
from costfn._krylov import conjugate_gradients
from costfn._objective import Point
from costfn._probes import Model, random_signs
from costfn._run import Run


def fades_away(run: Run, point: Point, origin: Array) -> bool:
    """Whether J, on the ray from `origin` through the point, falls for ever towards a limit.

    Only the slope is used beyond the point, because a literal log(1 - h) turns NaN out there.
    """
    objective = run.objective
    ray = point.x - origin
    if not ray.any() or (objective.box and objective.box.reach(point.x, ray) < math.inf):
        return False

    def slope(t: float) -> float:
        return float(objective.at(origin + t * ray).grad.dot(ray))

    if point.J + objective.noise(point.J) < objective.value(origin + 2 * ray) < math.inf:
        return False
    faint = 1e-9 * run.fall(run.point.J)
    if not ((first := slope(2)) <= 0 and slope(8) <= 0 and slope(64) <= 0):
        return False
    if not -faint <= (last := slope(1024)) <= 0:
        return False
    if last < 0:
        return last > first / 2  # A steady slope is no tail, however faint.
    # Find where the slope becomes 0. A hinge gets there steadily; a tail only by underflow.
    sloped, level = 0.0, 1024.0
    for _ in range(45):
        middle = (sloped + level) / 2 if sloped else level / 32
        if found := slope(middle):
            sloped, last = middle, found
        else:
            level = middle
    return 0 < abs(last) < faint and abs(slope(sloped * (1 - 1e-4))) < 10 * abs(last)


def has_run_off(run: Run, model: Model, point: Point) -> bool:
    """Whether a point that passes for a minimum is only far along a fall to infinity."""
    return _kept_growing(run) or _some_fade_away(run, point) or _ends_a_tail(run, model, point)


def _some_fade_away(run: Run, point: Point) -> bool:
    """Whether a few parameters head for infinity while the rest have settled.

    Their share of J may be too small to see. But around a minimum every slope takes both signs,
    and theirs keep pointing outwards.
    """
    objective, signs = run.objective, random_signs(run.n)
    travel = point.x - objective.x0
    outward = (point.grad * travel <= 0) & (travel != 0)
    for _ in range(3):
        shake = 0.03 * travel * signs()
        for side in (1, -1):
            if outward.any():
                outward &= objective.at(point.x + side * shake).grad * travel <= 0
    return fades_away(run, point, np.where(outward, objective.x0, point.x))


def _kept_growing(run: Run) -> bool:
    """Whether the flatness here is that of a curved valley to infinity, which no ray follows.

    The sign is a parameter that kept growing after J had all but stopped falling.
    """
    if run.iterates is None:
        return False
    x, J = abs(run.point.x), run.point.J
    growth = x / np.where(run.first_sizes > 0, run.first_sizes, np.inf)
    settled = int(np.argmax(np.array(run.costs) <= J + 1e-4 * run.cost_size(J)))
    # A jump may be what settled J, and a leap beyond all proportion needs no long record.
    leapt = (x > 10 * abs(run.iterates[max(settled - 1, 0)])) & (growth > 1e8)
    crept = (x > 10 * abs(run.iterates[settled])) & (growth > 1e3)
    return bool(leapt.any() or (crept.any() and run.nit - settled >= 30))


def _flat_part(run: Run, model: Model, point: Point) -> Array:
    """The part of the way from theta0 along which J has no curvature here."""
    objective, lengths = run.objective, run.lengths()
    travel = (point.x - objective.x0) / lengths

    def product(u: Array) -> Array:
        t = objective.grad_eps ** (2 / 5) / abs(u).max()
        return np.asarray(lengths * (objective.at(point.x + t * lengths * u).grad - point.grad) / t)

    def straightened(u: Array) -> Array:
        bend = product(u) if u.any() else u
        small, limit = 1e-10 * bend.dot(bend), min(2 * run.n, 50)
        curved = conjugate_gradients(product, bend, limit, lambda _, left: left < small)[0]
        u = u - curved
        # Rounding makes the solve drift along flat directions, even backwards: restore the length.
        return np.asarray(u * u.dot(travel) / (u.dot(u) or 1.0))

    way = straightened(straightened(straightened(travel)))
    # If the model found curvature there, however faint, a penalty has stopped the fall.
    flat = np.linalg.qr((np.array(model.flat) / lengths).T)[0]
    is_flat = np.linalg.norm(way @ flat) >= 0.95 * np.linalg.norm(way)
    return np.asarray(lengths * way) if is_flat else np.zeros(run.n)


def _ends_a_tail(run: Run, model: Model, point: Point) -> bool:
    """Whether the flat part of the way here was an exponential tail, as when one class separates.

    Going back along a tail, J rises by equal factors over equal distances. Off a true floor, as
    of a hinge, it rises by a power of the distance.
    """
    if model.T is None or not model.flat:
        return False
    objective = run.objective
    least = max(100 * objective.noise(point.J), run.target(point.J, math.inf))
    way = 2 * _flat_part(run, model, point)
    if not way.any() or (objective.box and objective.box.reach(point.x, way) < math.inf):
        return False

    def rise(t: float) -> float:
        return objective.value(point.x - t * way) - point.J

    if not (rise(-0.05) < least and rise(1) > 1e5 * least):
        return False
    crossings = []
    for level in (10 * least, 1e3 * least, 1e5 * least):
        below, above = 0.0, 1.0
        for _ in range(13):
            middle = (below + above) / 2
            below, above = (middle, above) if rise(middle) < level else (below, middle)
        crossings.append(above)
    first, second = np.diff(crossings)
    return bool(first > 5e-4 and second < 1.5 * first)
