"""method="auto": BFGS preconditioned by the measured Hessian, or rescaled L-BFGS-B at large n."""

from typing import NoReturn

import numpy as np

from costfn._bfgs import bfgs
from costfn._curvature import full_basis
from costfn._driver import drive, settled_test
from costfn._examine import ALWAYS_DENSE
from costfn._inputs import Array
from costfn._limited_memory import LimitedMemory
from costfn._probes import Model
from costfn._run import Run
from costfn._scipy_methods import scipy_stage
from costfn._signs import SignGuard

TRY_UNSCALED_ABOVE = 12


def auto(run: Run) -> NoReturn:
    guard = SignGuard(run.objective) if run.hints.verify else None

    limited_memory = LimitedMemory(run)

    def stage(model: Model | None, tighten: float) -> dict[str, Array]:
        if model is not None and model.T is not None:
            return {"basis": _dense_stage(run, model, tighten, guard)}
        if run.n <= ALWAYS_DENSE:
            return _try_unscaled(run, tighten)
        return limited_memory.stage(run.hints.x_scale if model is None else model.scale, tighten)

    # From zeros, as in a regression, a few plain steps are safe, and may spare a Hessian.
    hopeful = run.n > TRY_UNSCALED_ABOVE and not run.objective.x0.any()
    drive(run, stage, examine_first=(run.n <= ALWAYS_DENSE and not hopeful) or run.hess is not None)


def _try_unscaled(run: Run, tighten: float) -> dict[str, Array]:
    """L-BFGS-B in the user's coordinates, for as long as it converges quickly."""
    settled = settled_test(run, tighten)

    def finished() -> bool:
        falls = -np.diff(run.costs)
        return settled() or int(np.sum(falls[1:] > falls[:-1] / 3)) >= 3

    scipy_stage(run, "L-BFGS-B", {}, finished)
    run.sizes = run.first_sizes.copy()  # Unscaled steps say little about the parameters' sizes.
    return {}


def _dense_stage(run: Run, model: Model, tighten: float, guard: SignGuard | None) -> Array:
    T = full_basis(run, model)
    # Updates serve a curved valley better than fresh Hessians do, so measured ones are rare.
    patience = run.hints.hess_cost if run.hess else 60 + 4 * run.n
    if len(model.flat) == run.n and not run.hess:
        patience *= 10  # With no curvature to measure, a fresh start would only lose the updates.
    if guard and not _newton_is_safe(run, model, guard):
        T = _damped(run, T)
    # Where a Hessian is soon renewed, it pays to follow each direction further.
    c2 = 0.4 if run.hess and patience < 3 else 0.9
    return bfgs(run, T, preconditioned=True, patience=patience, tighten=tighten, c2=c2, guard=guard)


def _newton_is_safe(run: Run, model: Model, guard: SignGuard) -> bool:
    """Whether the whole Newton step does about what the model says. BFGS reuses this call."""
    if model.negative is not None or guard.reach(run.point.x, model.step) < 1:
        return False
    fall = run.point.J - run.objective.value(run.point.x + model.step)
    return fall > 0.7 * model.gap


def _damped(run: Run, T: Array) -> Array:
    """Levenberg's damping, just enough that no step changes theta by more than its own size.

    A long first step can land on a plateau from which no slope leads back.
    """
    grad = run.point.grad
    if not run.relative_size(T @ (grad @ T)) > 1:
        return T
    sizes = run.lengths()
    U, spread, _ = np.linalg.svd(T / sizes[:, None], full_matrices=False)
    curvature, slopes = 1 / np.maximum(spread, 1e-100) ** 2, (grad * sizes) @ U
    damping = float(np.linalg.norm(slopes))
    for _ in range(200):
        if abs(U @ (slopes / (curvature + damping / 2))).max() > 1:
            break
        damping /= 2
    damped: Array = sizes[:, None] * U / np.sqrt(curvature + damping)
    return damped
