"""Everything that is measured at a point before it is judged."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from costfn._inputs import EPS, Array
from costfn._measure.check import check, vouched_for
from costfn._measure.metric import Metric, random_vector, unit
from costfn._measure.model import (
    Effort,
    Model,
    Survey,
    balanced,
    full_model,
    random_solve,
    whitened_hessian,
)
from costfn._measure.noise import Noise
from costfn._measure.probes import (
    equilibrate,
    first_try,
    guess_lengths,
    ideal_bend,
    probe,
    probe_columns,
    sized,
    within_reach,
)
from costfn._measure.surface import Columns, Probe, Surface
from costfn._problem.evaluator import Evaluator, Point
from costfn._problem.goal import Goal
from costfn._thresholds import (
    CLEAR_FALLS,
    CLEAR_NOISES,
    EASY_RESIDUAL,
    NEAR,
)

# These decide only what a survey costs.
ONE_BY_ONE = 100  # Up to here, probing each parameter is no dearer than equilibrating and solving.
AFFORDABLE = 1500  # Up to here, a thorough look may measure every direction.
GIVEN_DENSE = 3000  # Up to here, a Hessian from `hess` is factored.
UNSCALED_PRODUCTS = 12  # What a solve may spend on the hope that the parameters are well scaled.


def prepare(evaluator: Evaluator, start: Point, goal: Goal) -> tuple[Surface, Point]:
    """The surface, and the start with its gradient. Differences need the noise and the lengths."""
    if evaluator.has_gradient:
        return Surface(evaluator), start
    surface, point, known = _calibrate(Surface(evaluator).with_noise(start), start, goal, None)
    return replace(surface, prepared=(start.x, known)), point


def survey(
    surface: Surface,
    point: Point,
    goal: Goal,
    metric: Metric | None = None,
    *,
    whole: bool = False,
    thorough: bool = False,
) -> Survey:
    """A quick look through the solver's `metric`, then a thorough one unless that settles it.

    `whole` asks for the curvature in every direction, to steer by. A `thorough` survey trusts
    nothing that the solver has learnt.
    """
    if thorough or surface.noise.at(point.J) > max(goal.allowed(point.J), Noise().at(point.J)):
        surface = surface.with_noise(point)
    if thorough:
        return resurvey(surface, point, goal, None)
    quick = _quick_look(surface, point, goal, metric, whole)
    if not (fall := _near(quick, quick.model.metric, goal)):
        return quick
    if _steps_on_unchecked(quick, point, fall, goal):
        return quick
    # Along a fitted metric, and well above the noise, forward differences are enough for a check.
    forward = quick.surface.metric and quick.surface.margin > 1e3 * len(point.x)
    brisk = replace(quick, surface=replace(quick.surface, central=not forward))
    quick = replace(check(brisk, fall, goal, 1 if quick.clean else 0), surface=quick.surface)
    return quick if quick.clean else _second_look(quick, point, fall, goal, metric)


def _steps_on_unchecked(quick: Survey, point: Point, fall: float, goal: Goal) -> bool:
    """For a convex J, one more step that is needed anyway may spare the check."""
    if goal.hints.verify or not quick.clean:
        return False
    gap = quick.model.newton(point, quick.surface.box)[1]
    short_of_it = gap > goal.allowed(point.J) + quick.noise(point.J)
    return short_of_it and not vouched_for(check(quick, fall, goal, 0), goal)


def _second_look(
    quick: Survey, point: Point, fall: float, goal: Goal, learnt: Metric | None
) -> Survey:
    """After a quick look that was not clean: a thorough one, unless the quick one can stand."""
    surface, used = quick.surface, quick.model.metric
    plain = not used.dense and not (learnt and len(learnt.left))
    reusable = plain and len(point.x) > ONE_BY_ONE and quick.model.finished and quick.model.faint
    quiet = surface.evaluator.has_gradient and quick.jitter < fall and quick.consistent
    if reusable or not quiet:
        surface = surface.with_noise(point)
    # Faint directions can be walked as they are, unless noise or stale lengths made a crowd.
    if reusable and surface.noise.at(point.J) < 100 * quick.noise(point.J):
        surface = with_lengths(surface, point, goal)
        ratios = _known_lengths(surface, point, goal)[used.live] / used.base[used.live]
        if np.sum(ratios > 100 * ratios.min()) <= len(quick.model.weak):
            return check(replace(quick, surface=surface), fall, goal)
    return resurvey(surface, point, goal, None)


def resurvey(surface: Surface, point: Point, goal: Goal, metric: Metric | None) -> Survey:
    """A thorough look, from the parameters' own lengths if there is no `metric`."""
    n = surface.evaluator.n
    # Measuring every direction is worth as many calls as have been spent already.
    spent = min(surface.evaluator.nfev, AFFORDABLE) if surface.evaluator.has_gradient else 0
    whole = n <= max(ONE_BY_ONE, spent)
    if metric and not metric.dense and n <= AFFORDABLE:
        metric = Metric(metric.step(np.eye(n)[metric.live]).T)  # Many faint directions are likely.
    whole = metric.dense if metric else whole
    found = _look(surface, point, goal, metric, whole, Effort(hasty=False))
    fall = _near(found, found.model.metric, goal) or _near(found, found.model.firm(), goal)
    return check(found, fall, goal) if fall else found


def held_by_bounds(surface: Surface, point: Point, goal: Goal) -> Array:
    """Parameters on a bound whose slope is too steep for any curvature to turn it round."""
    if not (box := surface.box):
        return np.zeros(len(point.x), bool)
    sizes, slopes = goal.sizes(point.x), abs(point.grad)
    room = np.where(point.grad > 0, point.x - box.lower, box.upper - point.x)
    noise = surface.noise.at(point.J)
    pressed = (room <= goal.tol * sizes) & (room * slopes <= max(goal.allowed(point.J), noise))
    steep = slopes * sizes > NEAR * max(goal.tol * abs(point.J), noise)
    return np.asarray((pressed & steep) | (box.lower == box.upper))


def with_lengths(surface: Surface, point: Point, goal: Goal) -> Surface:
    """The surface with each parameter's natural length measured afresh."""
    if surface.evaluator.has_gradient:
        lengths = goal.sizes(point.x) / math.sqrt(surface.noise.at(point.J) / (4 * EPS))
        return replace(surface, lengths=equilibrate(surface, point, lengths, goal))
    lengths = probe_columns(surface, point, Metric(_known_lengths(surface, point, goal)), goal)[
        0
    ].base
    return replace(surface, lengths=lengths, metric=None)


def _known_lengths(surface: Surface, point: Point, goal: Goal) -> Array:
    if surface.lengths is not None:
        return surface.lengths
    return guess_lengths(point, surface.noise.at(point.J), goal)


def _quick_look(
    surface: Surface, point: Point, goal: Goal, metric: Metric | None, whole: bool
) -> Survey:
    if goal.hess:
        given = _from_hess(surface, point, goal, surface.evaluator.hessian(goal.hess, point.x))
        if given and not (goal.hints.verify and _near(given, given.model.metric, goal)):
            return given
        metric = given.model.metric if given and not len(given.model.weak) else None
        whole = False
    # From J alone, the whole Hessian costs as much as n / 2 products.
    whole |= surface.evaluator.n <= UNSCALED_PRODUCTS and not surface.evaluator.has_gradient
    if metric or whole or surface.lengths is not None:
        return _look(surface, point, goal, metric, whole)
    if surface.evaluator.n <= UNSCALED_PRODUCTS:
        return _look(surface, point, goal, None, True)
    uniform = np.full(len(point.x), np.median(_known_lengths(surface, point, goal)))
    return _look(
        surface, point, goal, Metric(uniform), False, Effort(True, UNSCALED_PRODUCTS, EASY_RESIDUAL)
    )


def _look(
    surface: Surface,
    point: Point,
    goal: Goal,
    metric: Metric | None,
    whole: bool,
    effort: Effort = Effort(),  # noqa: B008
) -> Survey:
    known = None
    if not surface.evaluator.has_gradient:
        if effort.hasty and not metric and surface.prepared and surface.prepared[0] is point.x:
            known = surface.prepared[1]
        surface, sharper, known = _calibrate(surface, point, goal, metric, known)
        point, metric = sharper if sharper.J < math.inf else point, surface.metric or metric
    held = held_by_bounds(surface, point, goal)
    if metric and not np.array_equal(metric.lengths == 0, held):
        metric = None
    if held.all():
        return Survey(surface, point, full_model(Metric(0 * point.x), np.zeros((0, 0))), held, 0)
    if whole:
        return _probe_each(surface, point, goal, metric, held, known, effort.hasty)
    if not metric:
        if surface.evaluator.has_gradient:
            surface = with_lengths(surface, point, goal)
        metric = Metric(within_reach(_known_lengths(surface, point, goal), point, goal) * ~held)
    seed = surface.evaluator.nfev
    product, rounding, first = _differenced_product(surface, point, goal, metric, seed)
    model = _solve(
        product, metric, point, goal, max(surface.noise.at(point.J), rounding), effort, seed
    )
    return Survey(surface, point, model, held, rounding, *_extremes([first]))


def _calibrate(
    surface: Surface, point: Point, goal: Goal, metric: Metric | None, known: Columns | None = None
) -> tuple[Surface, Point, Columns]:
    """For J alone: fit the differences to this point, and take an accurate gradient."""
    depth = (goal.allowed(point.J) / goal.tol or abs(point.J)) / surface.noise.at(point.J)
    surface = replace(surface, central=True, margin=min(max(depth ** (1 / 3), 1e2), 1e5))
    if not (metric and metric.dense) or surface.box:
        metric = Metric(_known_lengths(surface, point, goal))
    metric, probes = known = known or probe_columns(surface, point, metric, goal)
    surface = (
        replace(surface, metric=metric)
        if metric.dense
        else replace(surface, lengths=metric.base, metric=None)
    )
    return surface, surface.with_slopes(point, *np.array([found[:2] for found in probes]).T), known


def _probe_each(
    surface: Surface,
    point: Point,
    goal: Goal,
    metric: Metric | None,
    held: Array,
    known: Columns | None,
    hasty: bool,
) -> Survey:
    lengths = _known_lengths(surface, point, goal)
    metric = metric if metric and metric.dense else Metric(lengths * ~held)
    if not (known and np.array_equal(known[0].base, metric.base)):
        known = probe_columns(surface, point, metric, goal)
    metric, probes = known
    A = whitened_hessian(surface, point, metric, probes, hasty)
    if not metric.dense:
        surface = replace(surface, lengths=np.where(held, lengths, metric.base))
        stiffness = ~held / np.where(held, 1, metric.base)
        metric, A = balanced(metric, A, goal.sizes(point.x))
    elif surface.evaluator.has_gradient:
        stiffness = np.sqrt(
            sum((p.change / p.t) ** 2 for p in probes if p.t and p.change is not None)
        )
    else:
        stiffness = ~held / lengths
    rounding, model = _rounding(point.x * stiffness), full_model(metric, A)
    return Survey(surface, point, model, held, rounding, *_extremes(probes))


def _extremes(probes: list[Probe]) -> tuple[float, float]:
    return max(abs(p.misfit) for p in probes), max(abs(p.bend) for p in probes)


def _rounding(whitened_x: Array) -> float:
    lost = EPS * whitened_x
    return 2 * float(lost.dot(lost))


def _differenced_product(
    surface: Surface, point: Point, goal: Goal, metric: Metric, seed: int
) -> tuple[Callable[[Array], Array], float, Probe]:
    """z -> T.T @ H @ T @ z, with one probe length for all z, J's rounding, and the first probe."""
    first = unit(random_vector(len(metric.live), seed) * metric.live)
    direction = metric.step(first)
    t = first_try(point, direction, math.sqrt(ideal_bend(surface, point)))
    known, curvature = sized(surface, point, direction, t, goal)
    if known.change is None:
        known = probe(surface, point, direction, known.t) or known

    def product(z: Array) -> Array:
        taken = (
            known if z.dot(first) > 1 - 1e-12 else probe(surface, point, metric.step(z), known.t)
        )
        if not (taken and taken.t) or taken.change is None:
            return 0 * z
        return metric.whiten(taken.change) / taken.t

    if known.change is None or not known.t:
        return product, 0.0, known
    stiffness = known.change / known.t * math.sqrt(metric.live.sum() / curvature)
    return product, _rounding(point.x * stiffness), known


def _solve(
    product: Callable[[Array], Array],
    metric: Metric,
    point: Point,
    goal: Goal,
    noise: float,
    effort: Effort,
    seed: int,
) -> Model:
    def too_much(step: Array, gap: float) -> bool:
        return not _fall_to_check(point, step, gap, noise, goal)

    enough = max(goal.allowed(point.J), noise)
    # Off its very bottom, a bent valley shows a curvature of about the slope over theta's size.
    pace = metric.step(unit(random_vector(len(metric.live)))) / goal.sizes(point.x)
    slope = min(np.linalg.norm(metric.whiten(point.grad)), math.sqrt(goal.tol * abs(point.J)))
    blur = float(slope * np.sqrt(np.mean(pace**2)))
    return random_solve(product, metric, point.grad, enough, too_much, effort, seed, blur)


def _from_hess(surface: Surface, point: Point, goal: Goal, H: Any) -> Survey | None:
    """The model that the user's Hessian claims. None if it is not finite."""
    held, n = held_by_bounds(surface, point, goal), len(point.x)
    if not isinstance(H, np.ndarray) and n <= ONE_BY_ONE:
        H = np.asarray(H @ np.eye(n))
    diagonal = abs(H.diagonal()) if hasattr(H, "diagonal") else np.ones(n)
    if not np.isfinite(diagonal.sum()) or not diagonal.any():
        return None
    rounding = _rounding(point.x * np.sqrt(diagonal))
    lengths = np.where(diagonal > 0, diagonal, diagonal.max()) ** -0.5
    metric = Metric(lengths * ~held)
    if (isinstance(H, np.ndarray) and n <= GIVEN_DENSE) or held.all():
        A = H * lengths
        A *= lengths[:, None]
        model = full_model(metric, A[np.ix_(~held, ~held)] if held.any() else A)
    else:
        noise = max(surface.noise.at(point.J), rounding)

        def product(z: Array) -> Array:
            return metric.whiten(np.ravel(H @ metric.step(z)))

        model = _solve(
            product, metric, point, goal, noise, Effort(hasty=False), surface.evaluator.nfev
        )
    return Survey(surface, point, model, held, rounding)


def _near(found: Survey, metric: Metric, goal: Goal) -> float:
    point = found.point
    slopes, step = metric.downhill(point, found.surface.box)
    return _fall_to_check(point, step, float(slopes.dot(slopes)) / 2, found.noise(point.J), goal)


def _fall_to_check(point: Point, step: Array, gap: float, noise: float, goal: Goal) -> float:
    """The fall that a check must cover, or 0 if J can plainly fall further than is allowed."""
    if gap <= max(NEAR * goal.tol * abs(point.J), CLEAR_NOISES * noise):
        return max(gap / CLEAR_FALLS, goal.allowed(point.J), noise)
    return abs(point.J) if goal.vanishes(point, step, gap) else 0.0
