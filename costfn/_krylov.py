"""The quadratic model at large n: O(n) memory and a bounded number of Hessian products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from costfn._inputs import Array
from costfn._objective import Point
from costfn._probes import Model, probe, probe_disagrees, random_signs
from costfn._run import Run

SOLVE_PRODUCTS = 100
SADDLE_PRODUCTS = 25
# The weakest curvature, relative to the diagonal, in which an unsolved residual might hide.
HIDDEN_CURVATURE = 1e-6


def equilibrate(run: Run, point: Point, scale: Array | None = None) -> Array:
    """Per-parameter lengths that give the Hessian rows of about unit size, in 3 to 24 calls.

    Row sizes are estimated from products with random signs (Bradley and Murray).
    """
    objective = run.objective
    root_eps = math.sqrt(objective.grad_eps)
    signs = random_signs(run.n)
    ratios_before = np.zeros(1) if scale is None else np.ones(1)
    if scale is None:
        known = run.sizes[run.sizes > 0]
        typical = float(np.median(known)) if known.size else 1.0
        scale, h = np.where(run.sizes > 0, np.sqrt(run.sizes * typical), typical), root_eps
    else:
        h = _probe_length(run, point, scale) / math.sqrt(run.n)
    for _ in range(8):
        squares = np.zeros(run.n)
        for _ in range(3):
            squares += (probe(objective, point, h * scale * signs()).grad - point.grad) ** 2
        change, rounding = np.sqrt(squares / 3), objective.grad_eps * abs(point.grad)
        if np.max(change * scale) <= 100 * np.max(rounding * scale):
            break  # J is straight here, as far out on a Huber loss. There is nothing to scale by.
        change = np.maximum(change, rounding)
        rows = change * scale / h
        alive = rows > 0
        rows[~alive] = np.median(rows[alive])
        middle = np.median(rows)
        ratios = rows / middle
        # A row can look small by chance, when its terms cancel. Believe it the second time.
        believed = np.maximum(ratios, np.minimum(ratios_before, 1))
        scale, ratios_before = scale / np.sqrt(believed * middle), ratios
        h = _probe_length(run, point, scale) / math.sqrt(run.n)
        even = ratios.max() < min(30, 90 * np.quantile(ratios, 0.1)) and believed.min() > 1 / 30
        if even and ratios.min() > 1e-4 and np.mean(ratios < 1 / 300) < 1e-4:
            break
    middle = float(np.median(scale))
    spread = np.log(scale / middle)
    if np.quantile(abs(spread), 0.75) > 1.5:
        return scale
    # Among parameters that are mostly alike, small differences are only estimation noise.
    smoothed: Array = middle * np.exp(spread * np.clip(abs(spread) - 0.5, 0, 1))
    return smoothed


def _probe_length(run: Run, point: Point, scale: Array) -> float:
    """The Euclidean length, in units of `scale`, for a difference of the gradient."""
    size = max(float(np.linalg.norm(point.x / scale)), math.sqrt(run.cost_size(point.J)))
    return math.sqrt(run.objective.grad_eps) * (size or 1.0)


def bounded_gap(run: Run, point: Point) -> float:
    """An upper bound on the remaining fall, from the option `min_curvature`."""
    least = run.hints.min_curvature
    if least is None:
        return math.inf
    grad = run.objective.free_gradient(point)
    return float(grad.dot(grad / least)) / 2


def krylov_model(run: Run, scale: Array, H: Any = None) -> Model:
    """Solve for the Newton step by conjugate gradients, then look for downward curvature."""
    objective, point = run.objective, run.point
    h = _probe_length(run, point, scale)
    model = Model(np.zeros(run.n), 0.0, scale=scale)
    if box := objective.box:
        # Entries too near a bound to probe are judged one by one.
        near = np.minimum(point.x - box.lower, box.upper - point.x) <= h * scale
        model.step = np.where(near, box.clip(point.x - scale**2 * point.grad) - point.x, 0)
        model.gap = -float(point.grad.dot(model.step)) / 2
        scale = np.where(near, 0, scale)

    def product(u: Array) -> Array:
        if H is not None:
            return np.asarray(scale * (H @ (scale * u)))
        length = h / math.sqrt(u.dot(u))
        trial = probe(objective, point, length * scale * u)
        model.mismatch = model.mismatch or probe_disagrees(run, point, trial)
        turned = (trial.x - point.x).dot(scale * u) < 0
        return np.asarray(scale * (trial.grad - point.grad) / (-length if turned else length))

    noise = objective.noise(point.J)
    enough = max(run.tol * run.fall(point.J), noise)

    def decided(gap: float, residual: float) -> bool:
        aim = max(run.target(point.J, gap), noise)
        return gap > 1e3 * enough or residual / HIDDEN_CURVATURE < max(aim - gap, gap)

    u, gap, residual, odd = conjugate_gradients(
        product, -scale * point.grad, SOLVE_PRODUCTS, decided
    )
    model.step = model.step + scale * u
    model.gap += gap if gap <= noise else gap + residual / HIDDEN_CURVATURE
    model.resolution = float(run.relative_size(h * scale)) / math.sqrt(run.n)
    model.rounding_gap = (objective.grad_eps * h) ** 2 / objective.grad_eps
    if odd is None and model.gap <= enough and run.hints.verify:
        start = np.random.default_rng(0).standard_normal(run.n) * (scale > 0)
        odd = conjugate_gradients(
            product, start, SADDLE_PRODUCTS, lambda _, residual: residual < 1e-3
        )[3]
    if odd is not None:
        model.negative = scale * odd / np.linalg.norm(odd)
    return model


def conjugate_gradients(
    product: Callable[[Array], Array], b: Array, limit: int, decided: Callable[[float, float], bool]
) -> tuple[Array, float, float, Array | None]:
    """Conjugate gradients for H u = b.

    Returns u, the model's fall so far, half the least squared residual, and the direction that
    ended the solve by not curving upwards, if one did.
    """
    u, residual, direction = np.zeros(b.size), b.copy(), b.copy()
    squared = least = float(b.dot(b))
    gap = 0.0
    for done in range(limit):
        if not squared or (done and decided(gap, least / 2)):
            break
        image = product(direction)
        curvature = float(direction.dot(image))
        if not curvature > 1e-13 * direction.dot(direction):
            return (u if done else b), gap or squared / 2, least / 2, direction
        alpha = squared / curvature
        u += alpha * direction
        residual -= alpha * image
        gap += alpha * squared / 2
        squared, previous = float(residual.dot(residual)), squared
        least = min(least, squared)
        direction = residual + (squared / previous) * direction
    return u, gap, least / 2, None
