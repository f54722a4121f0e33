"""Gradient descent, with a fixed step or with backtracking."""

import math
from collections.abc import Callable

import numpy as np

from costfn._result import Status, Stop
from costfn._run import Run


def fixed_steps(run: Run, alpha: float, settled: Callable[[], bool]) -> None:
    """theta -= alpha * grad, until `settled()`. Raises Stop when alpha is too large."""
    objective = run.objective
    while True:
        # The step is the user's own formula, even if we corrected the gradient's scale.
        point = objective.at(run.point.x - (alpha / objective.grad_factor) * run.point.grad)
        if point.J == math.inf:
            raise _too_large(Status.not_finite, alpha, f"J is not finite at step {run.nit + 1}")
        try:
            run.accept(point)
        except Stop as stop:
            if stop.status is Status.no_minimum or stop.status is Status.max_iter:
                _check_divergence(run, alpha, final=True)
            raise
        if point.J > run.costs[-2]:
            _check_divergence(run, alpha, final=False)
        elif settled():
            return


def _check_divergence(run: Run, alpha: float, *, final: bool) -> None:
    """A cost may overshoot and recover, so mid-run only runaway growth counts."""
    costs = run.costs
    if final:
        recent = np.diff(costs[-4:])
        slack = max(run.objective.noise(costs[-1]), run.tol * run.fall(costs[-1]))
        diverged = recent.max() > slack
    else:
        diverged = costs[-1] - costs[0] > 1e6 * max(abs(costs[1] - costs[0]), abs(costs[0]))
    if diverged:
        how = f"J went from {costs[0]:.6g} to {costs[-1]:.6g} and still rises at step {run.nit}"
        raise _too_large(Status.stalled, alpha, how)


def _too_large(status: Status, alpha: float, evidence: str) -> Stop:
    return Stop(
        status,
        f"Gradient descent diverges because alpha={alpha:g} is too large: {evidence}. "
        f"Try alpha={alpha / 10:g}, normalize the features, or use method='gd' without alpha.",
    )


def backtracking(run: Run, settled: Callable[[], bool]) -> None:
    """Halve each step until J falls enough (Armijo), then try a longer one next time."""
    objective = run.objective
    alpha = 1 / (math.sqrt(run.point.grad.dot(run.point.grad)) or 1.0)
    while True:
        point = run.point
        for _ in range(200):
            x = objective.inside(point.x - alpha * point.grad)
            promised = float(point.grad.dot(point.x - x))
            if promised <= objective.noise(point.J) / 4:
                return
            if objective.value(x) < point.J - 0.1 * promised:
                break
            alpha /= 2
        else:
            return
        run.accept(objective.at(x))
        alpha *= 1.5
        if settled():
            return
