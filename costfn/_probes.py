"""Small steps away from a point, and what they reveal about curvature, noise and the gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from costfn._inputs import Array
from costfn._objective import Objective, Point
from costfn._run import Run


@dataclass
class Model:
    """The quadratic model of J at a point: what the verdict is given to judge.

    The Newton `step` would lower J by `gap`. `T @ T.T` is the inverse of |Hessian| on the
    directions whose curvature was resolved; `flat` lists the others, and `negative` is one that
    curves downwards. At large n there is no T, only the per-parameter `scale`.
    """

    step: Array
    gap: float
    T: Array | None = None
    scale: Array | None = None
    flat: list[Array] = field(default_factory=list)
    negative: Array | None = None
    resolution: float = 0.0  # The relative size of the probes.
    rounding_gap: float = 0.0  # The gap that noise in the gradient alone would show.
    mismatch: bool = False  # J and the gradient told different stories.


def is_candidate(run: Run, model: Model) -> bool:
    """Whether the model leaves little enough to gain that the point deserves a closer look."""
    J = run.point.J
    return model.gap <= max(run.tol * run.fall(J), run.objective.noise(J), 100 * model.rounding_gap)


def probe(objective: Objective, point: Point, step: Array) -> Point:
    """The point at about `step`: turned round or shortened where J is not finite."""
    if objective.box:
        step = objective.box.inward(point.x, step)
    for factor in (1.0, -1.0, 1e-3, -1e-3):
        trial = objective.at(point.x + factor * step)
        if math.inf > trial.J and (not objective.box or (trial.x != point.x).any()):
            return trial
    return point


def disagree(run: Run, point: Point, change: Array, slope: Array, bend: Array) -> bool:
    """Whether J's `change` over some probes defies the gradient by enough to matter.

    `slope` is grad @ step and `bend` is (new grad - grad) @ step, one entry per probe.
    """
    if run.objective.differences or not run.hints.verify:
        return False
    matters = np.sqrt(2 * abs(bend) * run.target(point.J, math.inf) / run.n)
    allowed = matters + 4 * abs(bend) + 0.05 * abs(slope) + 10 * run.objective.noise(point.J)
    return bool((abs(change - slope - bend / 2) > allowed).any())


def probe_disagrees(run: Run, point: Point, trial: Point) -> bool:
    """`disagree`, for a single probe."""
    step = trial.x - point.x
    slope = point.grad @ step
    return disagree(run, point, np.array(trial.J - point.J), slope, trial.grad @ step - slope)


def uphill_probe(run: Run) -> Point:
    """One call a little uphill, so that it never becomes the best point."""
    point, box = run.point, run.objective.box
    grad = np.where(box.blocks(point.x, -point.grad), 0, point.grad) if box else point.grad
    if not grad.any():
        return point
    direction = grad / abs(grad).max() * np.where(run.sizes > 0, run.sizes, 1.0) ** 2
    length = run.objective.eps ** (1 / 3) / run.relative_size(direction)
    return probe(run.objective, point, length * direction)


def random_signs(n: int) -> Callable[[], Array]:
    """A seeded source of vectors of +1 and -1."""
    rng = np.random.default_rng(0)
    return lambda: np.where(rng.random(n) < 0.5, -1.0, 1.0)


def measure_noise(objective: Objective, point: Point, direction: Array) -> tuple[float, Array]:
    """Bounds on the noise in J and in each gradient entry (after Moré and Wild).

    `direction` should be about as long as theta's own size. High-order differences of a smooth
    function vanish, so what remains, equally at two orders, is noise. The samples lie to one
    side of the point, in case it sits on a kink.
    """
    spacing, shrunk = max(1e-6, 100 * objective.eps), False
    silence = np.zeros(point.x.size)
    evaluate = objective.at
    if objective.differences:

        def evaluate(x: Array) -> Point:
            return Point(x, objective.value(x), silence)

    for _ in range(4):
        step = 14 * spacing * direction
        step = (objective.box.inward(point.x, step) if objective.box else step) / 14
        samples = [evaluate(point.x + k * step) for k in range(3, 15)]
        costs = np.array([sample.J for sample in samples])
        if np.isfinite(costs).all():
            if len(set(costs)) <= 6 and spacing < 1e-3 and not shrunk:
                spacing *= 30  # A staircase, with steps wider than ours.
                continue
            lower_order, noise = _roughness(costs, 4), _roughness(costs, 6)
            if lower_order <= 4 * noise:
                grads = np.array([sample.grad for sample in samples])
                return 6 * float(noise), 3 * _roughness(grads, 6)
            spacing, shrunk = spacing / 100, True
        else:
            direction, spacing, shrunk = -direction, spacing / 10, True
    return 0.0, silence


def _roughness(samples: Array, order: int) -> Array:
    differences = np.diff(samples - samples[0], order, axis=0)
    spread: Array = np.sqrt(np.mean(differences**2, axis=0) / math.comb(2 * order, order))
    return spread
