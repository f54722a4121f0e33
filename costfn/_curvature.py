"""The dense quadratic model: a whole Hessian, with an error bar on each eigenvalue."""

import math

import numpy as np
from scipy.linalg import lapack

from costfn._bfgs import respect_bounds
from costfn._inputs import EPS, Array
from costfn._objective import Point
from costfn._probes import Model, disagree, is_candidate, probe
from costfn._run import Run


def newton(run: Run, T: Array, point: Point) -> tuple[Array, float]:
    """The Newton step from `point` within the bounds, and the fall in J that it predicts."""
    box = run.objective.box
    T = respect_bounds(T, point, box)
    whitened = point.grad @ T
    return -(T @ whitened), float(whitened.dot(whitened)) / 2


def free_entries(run: Run) -> Array:
    """Indices of the parameters that no bound holds."""
    box = run.objective.box
    return np.flatnonzero(~box.blocks(run.point.x, -run.point.grad)) if box else np.arange(run.n)


def measured_model(run: Run, basis: Array | None) -> Model:
    """Difference the gradient along each column of `basis`, or along each free coordinate.

    In a basis that already whitens the Hessian, the small eigenvalues are measured as accurately
    as the large ones.
    """
    objective, point = run.objective, run.point
    if basis is None:
        trials = coordinate_probes(run, free_entries(run))
    else:
        eps = objective.grad_eps
        local = np.maximum(abs(point.x), 1e-3 * run.sizes)
        shortest = math.sqrt(eps) / np.max(abs(basis.T) / np.where(local > 0, local, 1), axis=1)
        longest = eps ** (1 / 3) / run.relative_size(basis)
        wanted = 10 * math.sqrt(eps * _noisy_size(run))
        steps = basis * np.minimum(np.maximum(wanted, shortest), longest)
        trials = [probe(objective, point, step) for step in steps.T]
    if not trials:
        return Model(np.zeros(run.n), 0.0, T=np.zeros((run.n, 0)))
    S = np.array([trial.x for trial in trials]) - point.x
    Y = np.array([trial.grad for trial in trials]) - point.grad
    A = S @ Y.T

    # Rounding in the gradient: from its sums, and from theta itself.
    strength = _strengths(A)
    steepness = np.max(abs(Y) / np.sqrt(np.where(strength > 0, strength, np.inf))[:, None], axis=0)
    from_theta = objective.eps * float(np.linalg.norm(steepness * point.x))
    grad_noise = objective.grad_eps * (steepness * math.sqrt(_noisy_size(run)) + abs(point.grad))
    noise = np.sqrt(S**2 @ grad_noise**2) + np.sqrt(strength) * from_theta
    error = abs(A - A.T) / 2 + np.minimum.outer(noise, noise)
    strength = np.maximum(strength, 1e3 * noise)

    moved = S.any(axis=1)
    block = np.ix_(moved, moved)
    changes = np.array([trial.J for trial in trials]) - point.J

    def analysed() -> Model:
        model = _analyse(run, S[moved].T, A[block], error[block], strength[moved])
        assert model.T is not None
        model.resolution = float(run.relative_size(S.T).min())
        loudest = np.maximum(grad_noise, objective.grad_noise)
        model.rounding_gap = float(np.sum((loudest[:, None] * model.T) ** 2)) + from_theta**2
        model.mismatch = disagree(run, point, changes, S @ point.grad, A.diagonal())
        return model

    model = analysed()
    if not is_candidate(run, model):
        return model
    # Curvature that is only the probe's own truncation, as at an inflection, changes with the
    # probe's length. One longer probe tests every direction at once.
    x = point.x + 3 * S.sum(axis=0)
    longer = objective.at(x)
    surprise = abs(S @ (longer.grad - point.grad) / 3 - A.sum(axis=1)) - 4 * error.sum(axis=1)
    unsteady = surprise > 0.5 * abs(A.diagonal()) + 1e-3 * abs(A).sum(axis=1)
    if not (unsteady.any() and np.array_equal(longer.x, x)):
        return model
    error += np.diag(np.where(unsteady, abs(A.diagonal()), 0))
    return analysed()


def given_model(run: Run, H: Array) -> Model:
    """The model from the user's own Hessian."""
    free = free_entries(run)
    diagonal = abs(H.diagonal())
    _learn_sizes(run, run.sizes == 0, diagonal, np.full(run.n, np.inf))
    A = H if free.size == run.n else H[np.ix_(free, free)]
    model = _analyse(run, free, A, None, diagonal[free])
    model.resolution = math.sqrt(run.objective.eps)
    model.rounding_gap = run.objective.eps**2 * float(diagonal @ run.point.x**2)
    return model


def _noisy_size(run: Run) -> float:
    """The size of J that rounding in the gradient follows."""
    J, objective = run.point.J, run.objective
    return objective.noise(J) / objective.eps / 4 if objective.differences else run.cost_size(J)


def _strengths(A: Array) -> Array:
    """|diagonal|, raised where an indefinite matrix has more weight off the diagonal."""
    size = np.minimum(abs(A), abs(A.T))
    largest = size.max(axis=1)
    strength: Array = np.max(size * (size / np.where(largest > 0, largest, np.inf)), axis=1)
    return np.asarray(np.maximum(strength, size.diagonal()))


def _analyse(run: Run, basis: Array, A: Array, error: Array | None, strength: Array) -> Model:
    """Split A, the Hessian in `basis` (columns, or coordinate indices), by its eigenvalues."""
    k = len(A)
    unit = 1 / np.sqrt(np.where(strength > 1e-290, strength, np.inf))
    A = (A + A.T) * (unit / 2)[:, None] * unit
    error = None if error is None else error * unit[:, None] * unit
    floor = 20 * EPS * k

    def directions(coefficients: Array) -> Array:
        coefficients = np.where(unit > 0, unit, 1.0)[:, None] * coefficients
        if basis.ndim == 2:
            return basis @ coefficients
        full = np.zeros((run.n, coefficients.shape[1]), order="F")
        full[basis] = coefficients
        return full

    if not k:
        return Model(np.zeros(run.n), 0.0, T=np.zeros((run.n, 0)))
    factor, failed = lapack.dpotrf(A)
    if not failed:
        inverse = lapack.dtrtri(factor, overwrite_c=True)[0]
        worst = floor if error is None else floor + 4 * error.sum(axis=1).max()
        if np.einsum("ij,ij", inverse, inverse) * worst < 1:
            T = directions(inverse)
            return Model(*newton(run, T, run.point), T=T)
    values, vectors = np.linalg.eigh(np.nan_to_num(A, posinf=0, neginf=0))
    doubt = floor + (0 if error is None else 4 * np.sum(abs(vectors) * (error @ abs(vectors)), 0))
    resolved = abs(values) > doubt
    T = directions(vectors[:, resolved] / np.sqrt(abs(values[resolved])))
    downward = np.flatnonzero(values[resolved] < 0)
    return Model(
        *newton(run, T, run.point),
        T=T,
        flat=list(directions(vectors[:, ~resolved]).T),
        negative=T[:, downward[0]] if downward.size else None,
    )


def full_basis(run: Run, model: Model) -> Array:
    """T, with the flat directions added at the length that the parameters' sizes suggest."""
    assert model.T is not None
    if not model.flat:
        return model.T
    flat = np.array(model.flat).T
    flat = flat / run.relative_size(flat)
    energy = np.maximum(abs(run.point.grad @ flat), run.cost_size(run.point.J))
    return np.hstack([model.T, flat / np.sqrt(np.where(energy > 0, energy, 1.0))])


def coordinate_probes(run: Run, entries: Array, slack: float | None = None) -> list[Point]:
    """One probe per entry, redone until its length is within `slack` times the ideal one."""
    objective, point = run.objective, run.point
    eps, cost_size = objective.grad_eps, _noisy_size(run)
    slack = slack or eps ** (-1 / 5)
    curvature, ceiling = np.zeros(run.n), np.zeros(run.n)
    trials = []
    for i in entries.tolist():
        known = run.sizes[i] > 0
        h = math.sqrt(eps) * (max(abs(point.x[i]), 1e-2 * run.sizes[i]) if known else 1.0)
        shortest = h if known else 0.0
        longest = eps ** (1 / 3) * (max(run.sizes[i], 1.0) if known else 1e6)
        for _ in range(5):
            step = np.zeros(run.n)
            step[i] = math.copysign(h, point.x[i])
            trial = probe(objective, point, step)
            curvature[i] = abs((trial.grad[i] - point.grad[i]) / (trial.x[i] - point.x[i] or h))
            if curvature[i]:
                change = max(cost_size, point.grad[i] ** 2 / curvature[i])
                ideal = math.sqrt(eps * change / curvature[i]) or h
            else:
                ideal = max(10 * slack * h, 1e-2 * math.sqrt(eps))
            better = min(max(ideal, shortest), longest)
            if 1 / slack < ideal / h < slack or 0.1 < better / h < 10:
                break
            h = better
        if not known:
            ceiling[i] = slack * h / math.sqrt(eps)
        elif h > shortest:
            ceiling[i] = 1.0
        trials.append(trial)
    _learn_sizes(run, ceiling > 0, curvature, ceiling)
    return trials


def _learn_sizes(run: Run, unknown: Array, curvature: Array, ceiling: Array) -> None:
    """Where theta gives no size, take the distance over which J changes by a typical amount."""
    curved = curvature > 0
    unknown = unknown & curved
    if unknown.any():
        point = run.point
        promised = float(np.max(point.grad[curved] ** 2 / curvature[curved]))
        changes = [abs(point.J), max(promised, run.fall(point.J))]
        change = min((value for value in changes if value > 1e-12 * max(changes)), default=0.0)
        length = np.minimum(np.sqrt(change / curvature[unknown]), ceiling[unknown])
        # Where J is nearly straight, its slope changes it long before its curvature does.
        length = np.fmin(length, 1e3 * change / abs(point.grad[unknown]))
        run.sizes[unknown] = np.maximum(run.sizes[unknown], length)
