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
        if trial.J < math.inf and (not objective.box or (trial.x != point.x).any()):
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
    point = run.point
    grad = run.objective.free_gradient(point)
    if not grad.any():
        return point
    direction = grad / abs(grad).max() * run.lengths() ** 2
    length = run.objective.eps ** (1 / 3) / run.relative_size(direction)
    return probe(run.objective, point, length * direction)


def random_signs(n: int) -> Callable[[], Array]:
    """A seeded source of vectors of +1 and -1."""
    rng = np.random.default_rng(0)
    return lambda: np.where(rng.random(n) < 0.5, -1.0, 1.0)


def measure_noise(objective: Objective, point: Point, direction: Array) -> tuple[float, Array]:
    """Bounds on the noise in J and in each gradient entry (after Moré and Wild).

    `direction` should be about as long as theta's own size. Noise is everywhere and a kink is
    not, so we sample a little way off on both sides and believe the quieter one.
    """
    sides = [_noise_along(objective, point, side * direction) for side in (1, -1)]
    measured = [side for side in sides if side is not None]
    return min(measured, key=lambda side: side[0], default=(0.0, np.zeros(point.x.size)))


def _noise_along(
    objective: Objective, point: Point, direction: Array
) -> tuple[float, Array] | None:
    """High-order differences of a smooth function vanish. What remains at two orders is noise."""
    spacing, shrunk = max(1e-6, 10 * objective.eps), False
    for _ in range(4):
        step = 60 * spacing * direction
        step = (objective.box.inward(point.x, step) if objective.box else step) / 60
        xs = [point.x + k * step for k in range(50, 60)]
        if objective.differences:
            samples = [Point(x, objective.value(x), np.zeros(1)) for x in xs]
        else:
            samples = [objective.at(x) for x in xs]
        costs = np.array([sample.J for sample in samples])
        if len(set(costs)) <= 5 and costs.max() < math.inf and spacing < 1e-4 and not shrunk:
            spacing *= 30  # A staircase, with steps wider than ours.
        elif _roughness(costs, 3) <= 4 * (noise := float(_roughness(costs, 5))):
            return 6 * noise, 3 * _roughness(np.array([sample.grad for sample in samples]), 5)
        else:
            spacing, shrunk = spacing / 100, True
    return None


def _roughness(samples: Array, order: int) -> Array:
    differences = np.diff(samples - samples[0], order, axis=0)
    spread: Array = np.sqrt(np.mean(differences**2, axis=0) / math.comb(2 * order, order))
    return spread
