"""Chooses how to model J at the current point: by size, and by what the user supplied."""

import math
from typing import Any

import numpy as np

from costfn._curvature import full_basis, given_model, measured_model
from costfn._hessian import call_hess
from costfn._inputs import Array
from costfn._krylov import equilibrate, krylov_model
from costfn._probes import Model, is_candidate, probe, probe_disagrees, random_signs
from costfn._run import Run
from costfn._verdict import FLAT_DIRECTIONS_WALKED

ALWAYS_DENSE = 100
# Up to here a dense Hessian is measured once the run has already spent about as much.
SOMETIMES_DENSE = 1000
GIVEN_DENSE = 3000


def affords_dense(run: Run) -> bool:
    return run.n <= ALWAYS_DENSE or (run.n <= SOMETIMES_DENSE and 2 * run.nit >= run.n)


def examine(run: Run, basis: Array | None = None, scale: Array | None = None) -> Model:
    """The model at run.point. `basis` and `scale` are what the solver has learnt so far."""
    if run.hess:
        model = _from_hess(run, call_hess(run, run.hess, run.point.x))
        if model and (not (run.hints.verify and is_candidate(run, model)) or _holds(run, model)):
            return model
        run.hess = None  # Good enough to steer by, perhaps, but not to judge by.
    if not affords_dense(run):
        return krylov_model(run, equilibrate(run, run.point, scale))
    if run.objective.box:
        basis = None
    model = measured_model(run, basis)
    nearly_done = is_candidate(run, model) or model.gap < 1e-4 * run.cost_size(run.point.J)
    # Where Hessians are dear, it is cheaper to let the verdict walk a few doubtful directions.
    walked = FLAT_DIRECTIONS_WALKED if run.n > ALWAYS_DENSE else 0
    if len(model.flat) > walked and nearly_done and not model.mismatch:
        # The doubt may be the basis's fault. Start afresh, then refine in the eigenvectors.
        if basis is not None:
            model = measured_model(run, None)
        if model.flat and model.T is not None and model.T.size:
            model = measured_model(run, full_basis(run, model))
    return model


def _from_hess(run: Run, H: Any) -> Model | None:
    if run.n <= (GIVEN_DENSE if isinstance(H, np.ndarray) else ALWAYS_DENSE):
        H = H if isinstance(H, np.ndarray) else np.asarray(H @ np.eye(run.n))
        return given_model(run, H) if np.isfinite(H).all() else None
    diagonal = abs(H.diagonal()) if hasattr(H, "diagonal") else np.zeros(1)
    usable = np.isfinite(diagonal).all() and diagonal.all()
    scale = 1 / np.sqrt(diagonal) if usable else equilibrate(run, run.point)
    model = krylov_model(run, scale, H)
    # Products with the user's matrix steer; the verdict needs the function's own.
    return krylov_model(run, scale) if run.hints.verify and is_candidate(run, model) else model


def _holds(run: Run, model: Model) -> bool:
    """One call in a random direction, to see whether the gradient changes as `hess` says."""
    if model.T is None or not model.T.size:
        return model.T is None
    point, objective = run.point, run.objective
    mix = random_signs(model.T.shape[1])()
    direction = model.T @ mix
    length = objective.grad_eps ** (2 / 5) / run.relative_size(direction)
    length = min(length, 1e3 * math.sqrt(objective.grad_eps * run.cost_size(point.J)) or length)
    trial = probe(objective, point, length * direction)
    model.mismatch = probe_disagrees(run, point, trial)
    error = np.linalg.norm((trial.grad - point.grad) @ model.T / length - mix)
    return bool(error < 0.1) and not model.flat
