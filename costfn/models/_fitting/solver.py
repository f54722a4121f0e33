"""Fits a model of linear scores: picks a start, coordinates and hints for `minimize`."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from costfn._derivatives import check_gradient
from costfn._inputs import Array
from costfn._result import Result, quietly
from costfn._threads import one_blas_thread
from costfn.models._data.deadline import OutOfTime, passes_end_by
from costfn.models._data.rows import LocalRows, Rows, check_finite, has_ones
from costfn.models._fitting.box import Box, read_box
from costfn.models._fitting.collinear import redundancies, untangled
from costfn.models._fitting.l1.run import solve_with_l1
from costfn.models._fitting.least_squares import solve_normal
from costfn.models._fitting.moments import Moments
from costfn.models._fitting.newton import (
    NewtonProblem,
    correlation,
    is_singular,
    looks_uncorrelated,
    unit_coordinates,
)
from costfn.models._fitting.plan import Plan, follow, follow_for_a_start
from costfn.models._fitting.request import Cost, Request
from costfn.models._fitting.samples import informs, sample_optimum, sample_stride, survey
from costfn.models._fitting.task import Task, cold_start, feature_moments
from costfn.models._fitting.wide import by_scaling
from costfn.models._loss.families import Family
from costfn.models._loss.one_pass import cost

NEWTON_UP_TO = 1000  # Parameters, for dense X.
SPARSE_NEWTON_UP_TO = 100


def solve(task: Task, theta0: Array | None, request: Request) -> Result:
    """Minimize the task's cost. theta0, if given, is already checked against X."""
    try:
        return _attempt(task, theta0, request)
    except (OutOfTime, KeyboardInterrupt) as ending:
        interrupted = isinstance(ending, KeyboardInterrupt)
    return request.halt(_checked_cost(task), given_or_zeros(task, theta0), interrupted=interrupted)


def given_or_zeros(task: Task, theta0: Array | None) -> Array:
    return task.zeros(task.rows.n - has_ones(task.rows)) if theta0 is None else theta0


def _checked_cost(task: Task) -> Cost:
    """For a run in theta itself, whose first call is the first look at the data."""
    unread = True

    def checked(theta: Array) -> tuple[float, Array]:
        nonlocal unread
        J, grad = task.whole_cost(theta)
        if unread:
            unread = False
            check_finite(task.rows, J, grad)
        return J, grad

    return checked


def _attempt(task: Task, theta0: Array | None, request: Request) -> Result:
    if task.l1:
        return solve_with_l1(task, given_or_zeros(task, theta0), request, cold=theta0 is None)
    features = None  # On Dask, the first pass tells whether X has the ones.
    if (
        theta0 is not None
        or not task.rows.remote
        or request.theta_keywords
        or request.depends_on_shape
    ):
        start = given_or_zeros(task, theta0)
        features, bounds = start.shape[-1] - 1, request.keywords.get("bounds")
        box = None if bounds is None else read_box(bounds, start.shape)
        if request.theta_keywords or (bounds is not None and box is None):
            return request.run(_checked_cost(task), start)
        request = request.without_vector_hints(start.size)
        task = replace(task, box=box if box and box.bounded.any() else None)
    task = _dense_if_tiny(task)
    with passes_end_by(request.deadline):
        plan = (_by_newton if _suits_newton(task) else by_scaling)(task, features, theta0)
    return follow(plan, request)


def _dense_if_tiny(task: Task) -> Task:
    """Softmax has a Hessian only for a dense X, and only with that does it sharpen theta."""
    rows = task.rows
    tiny = task.size <= 200 and task.small
    if isinstance(rows, LocalRows) and rows.sparse and task.classes > 1 and tiny:
        return replace(task, rows=replace(rows, X=rows.X.toarray()))
    return task


def _suits_newton(task: Task) -> bool:
    rows, size = task.rows, task.size
    if rows.sparse:
        return size <= SPARSE_NEWTON_UP_TO and task.classes == 1
    return size <= NEWTON_UP_TO and (size <= 200 or size <= 2 * rows.m * task.classes)


def _by_newton(
    task: Task, features: int | None, theta0: Array | None, may_mix: bool = True
) -> Plan:
    rows, lam = task.rows, task.lam
    options: dict[str, Any] = {"x_scale": 1.0}
    found, sample, cold_run = None, None, theta0 is None
    if rows.remote and theta0 is None and (stride := sample_stride(task)):
        found = rows.on_sample(
            stride, partial(_fit_on_worker, task.family, lam / rows.mass, task.classes, task.box)
        )
    if found:
        stats, theta0, options["cost_scale"] = found
    else:
        stats, sample = survey(task, features)
    redundant, faint = (None, False) if stats.m < rows.m else redundancies(rows, stats, lam)
    if faint and may_mix and _can_mix(task):
        return _on_untangled(task, stats, theta0)
    if faint and task.box and theta0 is None and task.family.convex:
        theta0 = _optimum_if_inside(task, stats)
    coordinates = unit_coordinates(stats, lam / rows.mass)
    # Only the exact Hessian sharpens theta in a step or two.
    problem = NewtonProblem(task, coordinates, None if task.small else sample, redundant)
    problem.levelled = task.classes > 1 and cold_run and not task.box
    uncorrelated = (
        bool(sample) and task.family.convex and task.classes == 1 and looks_uncorrelated(stats)
    )
    problem.uncorrelated_turns = uncorrelated
    cold = cold_start(task, stats)
    if task.quadratic or (task.family.convex and "offset" not in rows.extras):
        problem.know_hessian(cold, stats)
    cold = task.inside(cold)
    if task.quadratic:
        # In a single row every column is constant, and the course's answer is the shortest.
        share = lam * stats.mass / rows.mass
        theta0 = solve_normal(sample or rows, stats, share, spare_constants=rows.m > 1)
        spread = math.sqrt(stats.variance[-1]) or abs(stats.mean[-1]) or 1.0
        options = {"x_scale": spread, "cost_scale": spread**2 / 2}
    elif not found and (theta0 is not None or sample):
        few = task.on(sample or rows)
        if sample and theta0 is None:
            theta0 = sample_optimum(few, coordinates, cold, uncorrelated)
        options["cost_scale"] = few.scale_from(cold, theta0)
    start = cold if theta0 is None else theta0
    options["hess_cost"] = problem.hess_cost
    options["verify"] = not task.family.convex and not _slope_is_right(task, sample, start)
    options["polish"] = options["verify"] or task.small
    return problem.plan(start, options)


def _can_mix(task: Task) -> bool:
    """Whether the intercept and several weights are free of bounds."""
    if not task.box:
        return True
    free = task.box.free_columns
    return bool(free[0] and free.sum() > 2)


def _on_untangled(task: Task, stats: Moments, theta0: Array | None) -> Plan:
    rows, back = untangled(task, stats)
    start = None if theta0 is None else back.coordinates.u(theta0)
    return _by_newton(replace(task, rows=rows), rows.n, start, may_mix=False)._replace(back=back)


def _optimum_if_inside(task: Task, stats: Moments) -> Array | None:
    """Among tangled columns, a run from elsewhere could not tell how far off that point is."""
    result = follow_for_a_start(_on_untangled(replace(task, box=None), stats, None), max_evals=100)
    return result.x if result.success and (task.inside(result.x) == result.x).all() else None


def _fit_on_worker(
    family: Family, lam_per_row: float, classes: int, box: Box | None, sample: LocalRows
) -> Any:
    """For a fit on Dask: the sample's moments, its optimum and the size of J. None if unfit."""
    task = Task(family, sample, lam_per_row * sample.m, classes)
    keywords = {"tol": 1e-6, "max_evals": 30, "progress": False, "bounds": box and box.as_bounds()}
    # The pass over all rows will name a bad entry.
    with suppress(ValueError), quietly(), one_blas_thread():
        stats = feature_moments(sample, None, full=True)
        if informs(task, sample) and not is_singular(correlation(stats, lam_per_row)):
            result = _attempt(task, None, Request(keywords))
            if result.success:
                return stats, result.x, task.scale_from(0 * result.x, result.x)
    return None


def _slope_is_right(task: Task, sample: Rows | None, theta: Array) -> bool:
    """Check a user's loss on a few rows, which spares the checks on all of them."""
    if task.rows.remote or task.box:  # The check's own points would ignore the bounds.
        return False
    few = (sample or task.rows).first(200)
    return (
        bool(few.mass)
        and check_gradient(partial(cost, task.family.loss), theta, (few, task.lam)).ok
    )
