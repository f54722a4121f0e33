"""Short steps that show J's curvature, each sized by what it does to J."""

import math
from statistics import median

import numpy as np

from costfn._inputs import EPS, Array
from costfn._measure.metric import Metric, random_vector
from costfn._measure.surface import ROUNDINGS, Columns, Probe, Surface
from costfn._problem.evaluator import Point
from costfn._problem.goal import Goal

LONGEST = 1e-3  # Along a flat direction, a probe stops at this share of a parameter's size.


def probe(surface: Surface, point: Point, direction: Array, t: float) -> Probe | None:
    """The change in the gradient, taken on whichever side of `point` J is defined."""
    step, box = t * direction, surface.box
    sides = [(point.x, point.x + step), (point.x - step, point.x)]
    if box:  # Between bounds on both hands, the step starts a little way inside.
        sides.append((point.x + (box.clip(sides[0][1]) - sides[0][1]), box.clip(sides[0][1])))
    for side in sides:
        if box and not box.holds(np.array(side)):
            continue
        first, last = [point if x is point.x else surface.at(x) for x in side]
        if max(first.J, last.J) < math.inf:
            change, taken = last.grad - first.grad, last.x - first.x
            misfit = last.J - first.J - (first.grad + change / 2).dot(taken)
            return Probe(t, float(point.grad.dot(step)), float(change.dot(step)), change, misfit)
    return None


def _bend(surface: Surface, point: Point, direction: Array, t: float) -> Probe | None:
    if surface.evaluator.has_gradient:
        return probe(surface, point, direction, t)
    slope, bend = surface.parabola(point, t * direction, surface.change(point, t * direction))
    return Probe(t, slope, bend) if math.isfinite(slope + bend) else None


def ideal_bend(surface: Surface, point: Point) -> float:
    """The bend that balances noise against truncation."""
    if surface.evaluator.has_gradient:
        return 2 * surface.noise.at(point.J)
    return surface.margin * surface.noise.feared(point.J)


def _wanted_bend(
    surface: Surface, point: Point, direction: Array, found: Probe, goal: Goal
) -> float:
    """The ideal bend, or more where rounding in theta or in the gradient would drown that."""
    step, bend, least = found.t * direction, abs(found.bend), ideal_bend(surface, point)
    if found.change is None:
        share = abs(step).dot(abs(point.x)) / step.dot(step)  # theta's size, counted in steps.
        return max(least, bend * (ROUNDINGS**2 / 30 * EPS * share) ** 2)
    least = max(least, ROUNDINGS**2 * EPS * abs(point.grad).dot(abs(step)))
    if surface.noise.grad is not None:
        loudness = np.linalg.norm(surface.noise.grad * step) * surface.noise.share(point.J)
        least = max(least, ROUNDINGS * loudness)
    # Rounding in theta blurs a bend by `blur`. Where that is much, J's own curving limits it too.
    blur = EPS * abs(point.x).dot(abs(found.change))
    digits = (max(abs(point.J), goal.fall(point.J)) * bend / (blur * blur or math.inf)) ** 0.25
    return float(max(least, blur * min(max(ROUNDINGS, digits), ROUNDINGS**2)))


def sized(
    surface: Surface, point: Point, direction: Array, t: float, goal: Goal
) -> tuple[Probe, float]:
    """A probe along `direction` that bends J by about the right amount, and its curvature.

    The search starts at t. A flat direction gets the most curvature that it could be hiding.
    """
    noise = surface.noise.at(point.J)
    allowed = goal.allowed(point.J) or goal.tol * abs(point.J)
    depth = allowed / ideal_bend(surface, point)
    slack = min(max(math.sqrt(depth), 5), 300)
    longest = LONGEST / float((abs(direction) / goal.sizes(point.x)).max())
    kept, too_short, too_long = None, 0.0, math.inf
    if not surface.evaluator.has_gradient:
        t = min(t, 1e9 * longest)  # A length from a plateau can be absurd on the slope beyond it.
    for _ in range(12):
        found, factor = _bend(surface, point, direction, t), 1e-3
        if found:
            wanted = _wanted_bend(surface, point, direction, found, goal)
            factor = min(math.sqrt(wanted / abs(found.bend)), 1e5) if found.bend else 1e5
            if abs(found.bend) > 1e3 * noise and abs(found.bend) / 10 < abs(found.misfit) < abs(
                found.bend
            ):
                factor = min(factor, 1 / slack)  # J is no parabola over this length.
            elif (
                too_short
                and t > 300 * longest
                and abs(found.slope) < math.sqrt(abs(found.bend) * allowed)
            ):
                break  # A bend so far out, with so little to gain, says nothing of the point.
            elif 1 / slack < factor < slack:
                return found, abs(found.bend) / t / t
            if (factor > 1 and (t <= 300 * longest or found.slope)) or not too_short:
                kept = found, max(abs(found.bend), wanted) / t / t
        if found and factor > 1:
            # A slope with next to no bend may belong to a parameter in tiny units.
            faint = abs(found.bend) <= 1e-6 * abs(found.slope) <= 1e3 * noise
            unseen = abs(found.bend) <= noise and found.change is None
            if not (faint and found.slope) and not (unseen and t < 1e9 * longest):
                factor = min(factor, longest / t)
            too_short = t
        else:
            too_long = t
        t *= factor
        if not too_short < t < too_long:
            t = math.sqrt(too_short * too_long)
        if not 2 * too_short < t < math.inf or too_long < slack * too_short:
            break
    return kept or (Probe(0.0, 0.0, 0.0, np.zeros(len(direction))), math.inf)


def probe_columns(surface: Surface, point: Point, metric: Metric, goal: Goal) -> Columns:
    """The metric with each column at its natural length, and the probe along each live one."""
    live, sizings = np.flatnonzero(metric.live), []
    t = math.sqrt(ideal_bend(surface, point))
    for j in live.tolist():
        if metric.dense:
            column = metric.base[:, j]
        else:
            column = np.zeros(len(metric.base))
            column[j] = metric.base[j]
        sizings.append(sized(surface, point, column, first_try(point, column, t), goal))
    # What would have passed unseen beside the other columns' bends could hide in a flat one.
    unseen = median([abs(found.bend) for found, _ in sizings if found.bend] or [0])
    base, probes = metric.base.copy(), []
    for j, (found, curvature) in zip(live.tolist(), sizings):
        if found.t and not found.bend:
            curvature = max(curvature, unseen / found.t / found.t)
        factor = curvature**-0.5 if 0 < curvature < math.inf else 1.0
        base[..., j] *= factor
        probes.append(Probe(found.t / factor, *found[1:]))
    return Metric(base), probes


def first_try(point: Point, direction: Array, t: float) -> float:
    """t, or more if theta would hardly register such a step."""
    shape = direction / abs(direction).max()
    own = abs(point.x).dot(abs(shape)) / shape.dot(direction)
    return max(t, ROUNDINGS**2 * EPS * float(own))


def guess_lengths(point: Point, noise: float, goal: Goal) -> Array:
    """Where to begin: as if J changed by its own size over each parameter's."""
    sizes = np.where(point.x == 0, goal.sizes(point.x), abs(point.x))
    if goal.hints.x_scale is not None:
        sizes = goal.sizes(point.x)
    return np.asarray(sizes / math.sqrt(max(abs(point.J), noise / (4 * EPS))))


def within_reach(lengths: Array, point: Point, goal: Goal) -> Array:
    """Cut so that a probe that clears the rounding of most parameters flings none of the others."""
    clear = ROUNDINGS * np.sqrt(np.mean(np.square(EPS * point.x / lengths)))
    return np.asarray(np.fmin(lengths, LONGEST * goal.sizes(point.x) / clear))


def equilibrate(surface: Surface, point: Point, lengths: Array, goal: Goal) -> Array:
    """Lengths that give the Hessian rows of about unit size, in 3 to 24 calls at any n.

    Products with random signs show the rows' sizes (Bradley and Murray).
    """
    live, t = lengths > 0, math.sqrt(ideal_bend(surface, point))
    small_before = np.zeros(1)
    for turn in range(8):
        signs = [lengths * np.sign(random_vector(len(lengths), 3 * turn + k)) for k in range(3)]
        first = sized(surface, point, signs[0], first_try(point, signs[0], t), goal)[0]
        others = [probe(surface, point, direction, first.t) for direction in signs[1:]]
        changes = [p.change for p in (first, *others) if p and p.change is not None]
        change, rounding = np.sqrt(np.mean(np.square(changes), axis=0)), EPS * abs(point.grad)
        if np.max(change * lengths) <= 100 * np.max(rounding * lengths):
            break  # J is straight here, as far out on a Huber loss. There is nothing to scale by.
        rows = (np.maximum(change, rounding) * lengths / first.t)[live]
        if not np.isfinite(rows).all() or not rows.any():
            break
        middle = np.median(rows[rows > 0])
        ratios = np.where(rows > 0, rows / middle, 1)
        # A row can look small by chance, when its terms cancel. Believe it the second time.
        believed = np.maximum(ratios, np.minimum(small_before, 1))
        lengths, small_before = lengths.copy(), ratios
        lengths[live] /= np.sqrt(believed * middle)
        if ratios.max() < 30 and ratios.min() > 1e-4 and np.mean(ratios < 1 / 100) < 1e-3:
            break
    # Among parameters that are mostly alike, small differences are only chance.
    typical = float(np.median(lengths[live]))
    spread = np.log(np.where(live, lengths, typical) / typical)
    if np.quantile(abs(spread), 0.75) < 1.5:
        spread *= np.clip(abs(spread) - 0.5, 0, 1)
    return np.asarray(live * typical * np.exp(spread))
