"""method="auto": cheap steps while they work, then BFGS from a measured Hessian.

Measuring costs n calls, so it waits until the run has spent about as many. Where a dense matrix is
too large, L-BFGS-B goes on with rescaled parameters.
"""

import math
from itertools import pairwise

import numpy as np

from costfn._measure.metric import Metric
from costfn._measure.model import Survey
from costfn._measure.survey import ONE_BY_ONE, with_lengths
from costfn._problem.evaluator import Evaluator
from costfn._solvers.quasi_newton import bfgs_stage
from costfn._solvers.scipy_methods import scipy_stage
from costfn._solvers.stage import Handover, Solver, Stage
from costfn._solvers.step_limit import StepLimit

MEASURE_AT_ONCE = 12  # Parameters. A Hessian then costs no more than the easiest run.
DENSE_UP_TO = 5000


def auto(evaluator: Evaluator) -> Solver:
    limit, n = StepLimit(evaluator), evaluator.n

    def advance(stage: Stage) -> Handover:
        found = stage.survey
        if found and found.model.metric.dense:
            return _dense(stage, found, limit)
        if not found and (n <= MEASURE_AT_ONCE or stage.goal.hess):
            return Handover(whole=n <= MEASURE_AT_ONCE)
        if not found and _unscaled(stage):
            return Handover()
        if n <= ONE_BY_ONE or (n <= DENSE_UP_TO and 2 * stage.trace.nit >= n):
            return Handover(whole=True)
        return _rescaled(stage, limit)

    return Solver(advance)


def _unscaled(stage: Stage) -> bool:
    """L-BFGS-B in the user's coordinates, for as long as it is quick. True if it got there."""
    costs, settled = stage.trace.costs, stage.settled()

    def there() -> bool:
        # At a steady rate, the next fall is to the last as that was to the one before.
        falls = [a - b for a, b in pairwise(costs[-3:])]
        expected = falls[1] * falls[1] / falls[0] if len(falls) == 2 and falls[0] > 0 else math.inf
        return settled() or expected <= stage.aim(costs[-1], costs[0])

    def slow() -> bool:
        falls = [a - b for a, b in pairwise(costs)]
        return sum(last > before / 1.5 for before, last in pairwise(falls)) >= 3

    scipy_stage(stage, "L-BFGS-B", {}, lambda: there() or slow())
    return there()


def _rescaled(stage: Stage, limit: StepLimit) -> Handover:
    trace, found, n = stage.trace, stage.survey, stage.trace.evaluator.n
    if found and found.rise and not stage.surface.box:
        metric = found.model.metric
    else:
        lengths = with_lengths(stage.surface, trace.point, stage.goal).lengths
        assert lengths is not None
        metric = Metric(limit.capped(lengths, trace.point))
    pause = trace.nit + (max(200, trace.nit) if n > DENSE_UP_TO else n // 2)
    settled = stage.settled()
    scipy_stage(stage, "L-BFGS-B", {}, lambda: settled() or trace.nit >= pause, metric=metric)
    return Handover(metric) if trace.nit < pause else Handover(whole=n <= DENSE_UP_TO)


def _dense(stage: Stage, found: Survey, limit: StepLimit) -> Handover:
    goal, point, metric = stage.goal, stage.trace.point, found.model.metric
    # Updates serve a curved valley better than fresh Hessians do, so measured ones are rare.
    patience = goal.hints.hess_cost if goal.hess else 60 + 4 * len(point.x)
    if not goal.hints.verify or len(point.x) > ONE_BY_ONE:
        return bfgs_stage(stage, metric, patience)
    slopes, step = metric.downhill(point, stage.surface.box)
    gap = float(slopes.dot(slopes)) / 2
    # BFGS reuses this call if the whole Newton step does about what the model says.
    safe = not found.model.concave and (point.x + step > 0.1 * point.x)[limit.watched].all()
    if not (safe and point.J - stage.surface.value(point.x + step) > 0.7 * gap):
        lengths = metric.lengths if found.surface.lengths is None else found.surface.lengths
        change = abs(point.J) or 1.0
        natural = np.fmin(lengths * math.sqrt(change), 1e3 * change / abs(point.grad))
        metric = limit.damped(metric, point.x, point.grad, natural)
    return bfgs_stage(stage, metric, patience, reach=limit.reach)
