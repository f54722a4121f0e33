"""method="auto": BFGS preconditioned by the measured Hessian, or rescaled L-BFGS-B at large n."""

import math
from typing import NoReturn

import numpy as np

from costfn._bfgs import bfgs
from costfn._curvature import full_basis
from costfn._driver import drive, settled_test
from costfn._examine import ALWAYS_DENSE, SOMETIMES_DENSE
from costfn._inputs import Array
from costfn._krylov import equilibrate
from costfn._probes import Model
from costfn._run import Run
from costfn._scipy_methods import scipy_stage
from costfn._signs import SignGuard


def auto(run: Run) -> NoReturn:
    guard = SignGuard(run.objective) if run.hints.verify else None

    def stage(model: Model | None, tighten: float) -> dict[str, Array]:
        if model is not None and model.T is not None:
            return {"basis": _dense_stage(run, model, tighten, guard)}
        scale = run.hints.x_scale if model is None else model.scale
        scale = equilibrate(run, run.point) if scale is None else scale
        _limited_memory_stage(run, scale, tighten)
        return {"scale": scale}

    drive(run, stage, examine_first=run.n <= ALWAYS_DENSE or run.hess is not None)


def _dense_stage(run: Run, model: Model, tighten: float, guard: SignGuard | None) -> Array:
    T = full_basis(run, model)
    # Updates serve a curved valley better than fresh Hessians do, so measured ones are rare.
    patience = run.hints.hess_cost if run.hess else 60 + 4 * run.n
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


def _limited_memory_stage(run: Run, scale: Array, tighten: float) -> None:
    grad = run.point.grad
    if box := run.objective.box:
        grad = np.where(box.blocks(run.point.x, -grad), 0, grad)
    length = float(np.linalg.norm(scale * grad))
    if not 1e-150 < length < 1e150:
        return
    # Each stage ends in time to rescale, or to switch to a dense Hessian where one is affordable.
    pause = run.nit + (max(200, run.nit) if run.n > SOMETIMES_DENSE else math.ceil(run.n / 2))
    settled = settled_test(run, tighten)
    # L-BFGS-B's first step has length 1. In these units that is the diagonal Newton step.
    scipy_stage(
        run,
        "L-BFGS-B",
        {},
        lambda: settled() or run.nit >= pause,
        scale=scale * length,
        cost_unit=length**2,
    )
