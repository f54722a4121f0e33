"""The loop that every method shares: run a stage, judge the point, go on or say why not."""

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from costfn._asymptotes import fades_away
from costfn._diagnosis import (
    ASYMPTOTE,
    PLATEAU,
    SADDLE,
    explain_stall,
    learn_noise,
    require_sound_gradient,
)
from costfn._examine import examine
from costfn._inputs import Array
from costfn._krylov import bounded_gap
from costfn._line_search import line_search
from costfn._probes import Model, probe_disagrees, uphill_probe
from costfn._result import Status, Stop
from costfn._run import Run
from costfn._verdict import judge

# A stage gets the latest model and a factor on the target. It may return a basis or a scale
# that it has learnt, as the keywords of `examine`.
Stage = Callable[[Model | None, float], dict[str, Array] | None]

_MESSAGES = {Status.no_minimum: ASYMPTOTE, Status.stalled: PLATEAU, Status.saddle: SADDLE}
RESCUED = "The method got stuck on the way; Newton steps to free it"
IDLE_STAGES = 3


def settled_test(run: Run, tighten: float, window: int = 1) -> Callable[[], bool]:
    """A test for "time for a verdict": progress has become small, or has taken very long."""
    first = run.nit
    overdue = first + max(100 + 20 * run.n, 10 * window, first // 2)

    def settled() -> bool:
        J = run.point.J
        span = window + (run.nit - first) // 20
        if run.nit >= overdue or _bound_is_met(run):
            return True
        if run.nit - first < span:
            return False
        recent = abs(run.costs[-1 - span] - J)
        aim = 0.0 if run.hints.min_curvature is not None else tighten * run.target(J, recent)
        return recent <= max(aim, run.objective.noise(J) / 4)

    return settled


def _bound_is_met(run: Run) -> bool:
    if run.hints.min_curvature is None:
        return False
    gap = bounded_gap(run, run.point)
    # The bound is far above the true gap, so it need only keep the promise and near the aim.
    return gap <= min(run.tol * run.fall(run.point.J), 30 * run.target(run.point.J, gap))


def check_gradient_cheaply(run: Run) -> None:
    """One call, and a full check only if that one looks wrong."""
    checkable = run.hints.verify and not run.objective.differences
    if checkable and probe_disagrees(run, run.point, uphill_probe(run)):
        require_sound_gradient(run)


def drive(run: Run, stage: Stage, *, examine_first: bool = False, rescue: bool = True) -> NoReturn:
    """Alternate stages and verdicts. Every ending, success included, is a raised Stop.

    With `rescue`, a method that is stuck short of a minimum is moved on by one Newton step.
    """
    objective = run.objective
    model: Model | None = None
    tighten, idle, setbacks, least_gap = 1.0, 0, 0, math.inf
    if run.hess or not examine_first:
        check_gradient_cheaply(run)
    if examine_first:
        model = _pass_verdict(run, {})
    while True:
        J_before, calls_before = run.point.J, objective.nfev
        nit_before = run.nit
        learnt = stage(model, tighten) or {}
        moved = run.nit > nit_before
        _tidy_up(run)
        if _bound_is_met(run):
            check_gradient_cheaply(run)
            raise converged(run)
        model = _pass_verdict(run, learnt)
        point = run.point
        aim = max(run.target(point.J, model.gap), objective.noise(point.J))
        if run.nit >= 20 and model.gap > aim and fades_away(run, point, objective.x0):
            raise Stop(Status.no_minimum, ASYMPTOTE)
        stuck = J_before - point.J <= max(aim, 1e-3 * model.gap)
        if stuck and rescue and (found := line_search(objective, point, _tamed(run, model))):
            run.newton_steps += 1
            run.accept(found[0])
        if J_before - run.point.J < 100 * model.gap or model.gap < 1e3 * aim:
            tighten = max(tighten / 30, 1e-12)
        fall = J_before - run.point.J
        met_non_finite = objective.last_non_finite_call > calls_before
        walled_in = met_non_finite and fall < max(1e-2 * model.gap, run.tol * run.fall(point.J))
        progressed = fall > (aim if moved else max(aim, 1e-3 * model.gap)) and not walled_in
        idle = 0 if progressed or model.gap < least_gap / 10 else idle + 1
        least_gap = min(least_gap, model.gap)
        if idle:
            run.hess = None
        # Before giving up: is the gradient wrong, or is J noisier than was assumed?
        setback = fall <= 1e-4 * run.cost_size(point.J) and not run.hess
        setbacks += setback
        due = (setback and setbacks in (2, 20, 200)) or (idle == 2 and setbacks != 3)
        if due and not require_sound_gradient(run) and learn_noise(run):
            run.amend(objective.at(run.point.x))
        if idle > IDLE_STAGES:
            newton_works = not rescue and objective.value(point.x + model.step) < point.J - aim
            raise explain_stall(run, model, met_non_finite, newton_works)


def _tamed(run: Run, model: Model) -> Array:
    """The Newton step. At large n, an entry with next to no curvature would be flung far away."""
    if model.T is not None:
        return model.step
    limit = 10 * np.maximum(run.lengths(), np.median(abs(model.step)))
    return np.asarray(np.clip(model.step, -limit, limit))


def _tidy_up(run: Run) -> None:
    """Leave the run at the best point seen, on the bounds it touches, with a good gradient."""
    objective = run.objective
    if run.point.J - objective.best.J > objective.noise(run.point.J):
        run.accept(objective.at(objective.best.x))
    if objective.use_central_differences() or run.point.grad is objective.unknown_grad:
        run.amend(objective.at(run.point.x))
    if box := objective.box:
        point = run.point
        wall = np.where(point.grad > 0, box.lower, box.upper)
        for closeness in (1e-3, 1e-8, 1e-13):
            x = np.where(abs(point.x - wall) <= closeness * run.sizes, wall, point.x)
            if np.array_equal(x, point.x):
                break
            if objective.value(x) <= point.J + objective.noise(point.J):
                run.accept(objective.at(x))
                break


def _pass_verdict(run: Run, learnt: dict[str, Array]) -> Model:
    """Raise Stop if the verdict is final. Otherwise take any lower point that it found."""
    model = examine(run, **learnt)
    if model.mismatch and run.gradient_checks < 3:
        run.gradient_checks += 1
        if require_sound_gradient(run):
            model = examine(run)
    status, point = judge(run, model)
    # Unsuspected noise can pass for flatness.
    leans_on_flatness = status is Status.converged and model.flat and not run.noise_is_known
    if leans_on_flatness and learn_noise(run):
        run.amend(run.objective.at(run.point.x))
        return _pass_verdict(run, {})
    final = status is not None and status is not Status.saddle
    if point is not run.point:
        (run.finish_at if final else run.accept)(point)
    if status is not None and final:
        raise converged(run) if status is Status.converged else Stop(status, _MESSAGES[status])
    return model


def converged(run: Run) -> Stop:
    message = f"Found a local minimum (tol={run.tol:g})."
    if run.newton_steps:
        message += f" {RESCUED}: {run.newton_steps}."
    return Stop(Status.converged, message)


def judge_at_limit(run: Run, stop: Stop) -> Stop:
    """The iterations are spent. The point may be a minimum all the same, but it must not move."""
    objective, point = run.objective, run.point
    if point.grad is objective.unknown_grad:
        run.amend(point := objective.at(point.x))
    # One call usually proves that J can still fall.
    trial = uphill_probe(run)
    if probe_disagrees(run, point, trial):
        require_sound_gradient(run)
    step = trial.x - point.x
    slope, bend = float(point.grad.dot(step)), float((trial.grad - point.grad).dot(step))
    if slope**2 > 2 * abs(bend) * max(run.tol * run.fall(point.J), objective.noise(point.J)):
        return stop
    if objective.use_central_differences():
        run.amend(objective.at(point.x))
    model = examine(run)
    if model.mismatch:
        require_sound_gradient(run)
    status, better = judge(run, model)
    remaining = max(model.gap, point.J - better.J)
    aim = max(run.target(point.J, remaining), objective.noise(point.J), 100 * model.rounding_gap)
    if status is Status.converged:
        return converged(run) if remaining <= aim else stop
    return stop if status is None else Stop(status, _MESSAGES[status])
