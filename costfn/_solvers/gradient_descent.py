"""Gradient descent, with a fixed step or with backtracking."""

import math
from collections.abc import Callable

import numpy as np

from costfn._result import Status, Stop
from costfn._solvers.stage import Handover, Solver, Stage


def textbook_descent(alpha: float) -> Solver:
    """Fixed steps until the iterations are spent, however small they become."""

    def advance(stage: Stage) -> Handover:
        fixed_steps(stage, alpha, lambda: False)
        return Handover()

    return Solver(advance, rescued=False)


def fixed_steps(stage: Stage, alpha: float, settled: Callable[[], bool]) -> None:
    """theta -= alpha * grad, until `settled()`. Raises Stop when alpha is too large."""
    trace, surface = stage.trace, stage.surface
    while True:
        # The step is the user's own formula, even if we corrected the gradient's scale.
        point = surface.at(trace.point.x - (alpha / trace.evaluator.grad_factor) * trace.point.grad)
        if point.J == math.inf:
            raise _too_large(Status.not_finite, alpha, f"J is not finite at step {trace.nit + 1}")
        try:
            trace.accept(point)
        except Stop as stop:
            if stop.status is Status.no_minimum or stop.status is Status.max_iter:
                _check_divergence(stage, alpha, final=True)
            raise
        if point.J > trace.costs[-2]:
            _check_divergence(stage, alpha, final=False)
        elif settled():
            return


def _check_divergence(stage: Stage, alpha: float, *, final: bool) -> None:
    """A cost may overshoot and recover, so mid-run only runaway growth counts."""
    trace, costs = stage.trace, stage.trace.costs
    if final:
        recent = np.diff(costs[-4:])
        slack = max(stage.surface.noise.at(costs[-1]), stage.goal.tol * stage.goal.fall(costs[-1]))
        diverged = float(recent.max()) > slack
    else:
        diverged = costs[-1] - costs[0] > 1e6 * max(abs(costs[1] - costs[0]), abs(costs[0]))
    if diverged:
        how = f"J went from {costs[0]:.6g} to {costs[-1]:.6g} and still rises at step {trace.nit}"
        raise _too_large(Status.stalled, alpha, how)


def _too_large(status: Status, alpha: float, evidence: str) -> Stop:
    return Stop(
        status,
        f"Gradient descent diverges because alpha={alpha:g} is too large: {evidence}. "
        f"Try alpha={alpha / 10:g}, normalize the features, or use method='gd' without alpha.",
    )


def backtracking(stage: Stage, settled: Callable[[], bool]) -> None:
    """Halve each step until J falls enough (Armijo), then try a longer one next time."""
    trace, surface = stage.trace, stage.surface
    alpha = 1 / (math.sqrt(trace.point.grad.dot(trace.point.grad)) or 1.0)
    while True:
        point = trace.point
        for _ in range(200):
            x = trace.evaluator.inside(point.x - alpha * point.grad)
            promised = float(point.grad.dot(point.x - x))
            if promised <= surface.noise.at(point.J) / 4:
                return
            if surface.value(x) < point.J - 0.1 * promised:
                break
            alpha /= 2
        else:
            return
        trace.accept(surface.at(x))
        alpha *= 1.5
        if settled():
            return
