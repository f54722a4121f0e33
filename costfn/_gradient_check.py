"""Compares a gradient with J's own slopes, and finds the entries that differ."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from costfn._gradient_patterns import Evidence, explain
from costfn._inputs import Array, CostFunction
from costfn._krylov import equilibrate
from costfn._objective import Objective, Point
from costfn._probes import measure_noise, random_signs
from costfn._run import Run

EVERY_ENTRY_UP_TO = 120
SAMPLED_ENTRIES = 16
SEARCH_CALLS = 300


@dataclass(frozen=True, eq=False, repr=False)
class GradientCheck:
    """The result of `check_gradient`; true if the gradient is right.

    `suspects` are flat indices into theta. `pattern` is None, "sign", "factor", "intercept",
    "penalty", "order" or "entries". For "sign" and "factor", grad is `factor` times the truth.
    """

    ok: bool
    message: str
    suspects: list[int]
    pattern: str | None = None
    factor: float = 1.0

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.message


def check_gradient(cost_function: CostFunction, theta: Any, args: Any = ()) -> GradientCheck:
    """Check grad against central differences of J, at theta and at two seeded points nearby.

    Errors above about 1e-6 of the gradient's own scale (3e-3 in float32) fail, in any units,
    unless rounding, noise or a kink explains them. A right gradient takes about 30 calls.
    """
    objective = Objective(cost_function, theta, args)
    with np.errstate(all="ignore"):
        objective.value(objective.x0)
        if objective.differences:
            raise ValueError(
                "cost_function returned J alone, so there is no gradient to check. "
                "Expected (J, grad)."
            )
        run = Run(objective)
        run.log(objective.at(objective.x0))
        if run.point.J == math.inf:
            return GradientCheck(
                False,
                "J or its gradient is not finite at theta. Check the data, or try another theta.",
                np.flatnonzero(~np.isfinite(run.point.grad)).tolist(),
            )
        return inspect_gradient(run)


class _Slope(NamedTuple):
    measured: float
    allowed: float
    wrong: bool


class _Site:
    """A point at which slopes are compared, with a natural length for each parameter."""

    def __init__(self, objective: Objective, point: Point, lengths: Array, cost_size: float):
        self.objective, self.point, self.lengths = objective, point, lengths
        self.cost_size = cost_size
        self.noise = objective.noise(point.J)
        self.noise_measured = False
        self.tolerance = max(1e-6, 10 * math.sqrt(objective.eps))

    def slope(self, direction: Array) -> _Slope:
        """J's slope along `direction`. It is `wrong` only if two step sizes tell the same error."""
        claimed = float(self.point.grad.dot(direction))
        h = min(max((self.noise / self.cost_size) ** (1 / 3), 1e-5), 0.03)
        h /= max(1.0, np.count_nonzero(direction) ** 0.25)
        measured, allowed = self._difference(direction, h)
        # A long step blurs the comparison through truncation, or leaves the domain.
        for _ in range(3):
            size = abs(claimed) + self.cost_size
            if allowed < 1e-4 * size + 100 * self.noise / h:
                break
            h /= 30
            measured, allowed = self._difference(direction, h)
        error = measured - claimed
        if not abs(error) > allowed:
            return _Slope(measured, allowed, False)
        if not self.noise_measured:
            self.noise_measured = True
            noise = measure_noise(self.objective, self.point, self.lengths * np.sign(direction))[0]
            if noise > 3 * self.noise:
                self.noise = noise
                return self.slope(direction)
        again, _ = self._difference(direction, h / 3)
        return _Slope(measured, allowed, abs(again - measured) < 0.3 * abs(error))

    def _difference(self, direction: Array, h: float) -> tuple[float, float]:
        point, step = self.point, h * direction
        ahead, behind = self.objective.at(point.x + step), self.objective.at(point.x - step)
        if math.inf in (ahead.J, behind.J):
            return math.nan, math.inf
        # Rounding and bounds change the step that was really taken.
        missed = float(point.grad.dot(2 * step - (ahead.x - behind.x)))
        # The gradient's second difference bounds truncation, and also the effect of a kink.
        bend = float(abs(ahead.grad + behind.grad - 2 * point.grad).dot(abs(direction)))
        size = float(np.linalg.norm(point.grad * direction)) + self.cost_size / 10
        allowed = 4 * self.noise / h + bend + self.tolerance * size
        return (ahead.J - behind.J + missed) / (2 * h), allowed

    def along(self, entries: Any, signs: Array | None = None) -> _Slope:
        direction = np.zeros(self.point.x.size)
        direction[entries] = self.lengths[entries] * (1 if signs is None else signs[entries])
        return self.slope(direction)


def inspect_gradient(run: Run) -> GradientCheck:
    """`check_gradient` at the current point of a run."""
    objective, point = run.objective, run.point
    first_call = objective.nfev
    lengths, cost_size = _natural_lengths(run)
    signs, everything = random_signs(run.n), slice(None)
    rng = np.random.default_rng(1)
    nearby = [_nearby(objective, point, lengths, rng) for _ in range(2)]
    sites = [_Site(objective, p, lengths, cost_size) for p in (*nearby, point)]
    for site in sites:
        for _ in range(2):
            pattern = signs() * rng.uniform(0.5, 1.5, run.n)
            if site.along(everything, pattern).wrong:
                second = sites[site is sites[0]]
                return _describe(site, second, pattern, first_call + SEARCH_CALLS)
    message = "The gradient matches finite differences of J, at theta and at two points nearby."
    return GradientCheck(True, message, [])


def _natural_lengths(run: Run) -> tuple[Array, float]:
    """For each parameter, a distance over which J changes by about the returned amount."""
    point = run.point
    scale = equilibrate(run, point)
    promised = float(np.sum((scale * point.grad) ** 2))
    held = float(np.median((point.x / scale) ** 2))
    cost_size = min(abs(point.J), max(promised, held))
    if cost_size <= 1e-6 * max(promised, held) or not cost_size:
        cost_size = min(promised, held) or max(promised, held, abs(point.J)) or 1.0
        cost_size = max(cost_size, 1e-6 * held)
    lengths = scale * math.sqrt(cost_size)
    # Where J is nearly straight, its slope sets the length, and theta's own size caps it.
    lengths = np.minimum(lengths, cost_size / np.maximum(abs(point.grad), 1e-300) * 10)
    lengths = np.minimum(lengths, 1e3 * np.maximum(abs(point.x), 1.0))
    if box := run.objective.box:
        lengths = np.minimum(lengths, box.upper - box.lower)
    return lengths, cost_size


def _nearby(objective: Objective, point: Point, lengths: Array, rng: np.random.Generator) -> Point:
    step = lengths * rng.uniform(0.1, 0.4, lengths.size) * rng.choice([-1, 1], lengths.size)
    for shrink in (1.0, 0.1, 0.01, 1e-4):
        moved = shrink * step
        trial = objective.at(
            point.x + (objective.box.inward(point.x, moved) if objective.box else moved)
        )
        if trial.J < math.inf:
            return trial
    return point


def _describe(site: _Site, second: _Site, signs: Array, last_call: int) -> GradientCheck:
    """Measure single entries: all of them, or a sample and those that bisection finds."""
    n = site.point.x.size
    slopes: dict[int, _Slope] = {}
    if n <= EVERY_ENTRY_UP_TO:
        slopes = {i: site.along(i) for i in range(n)}
    else:
        sample = np.random.default_rng(0).choice(n, SAMPLED_ENTRIES, replace=False)
        slopes = {i: site.along(i) for i in sorted({0, *sample.tolist()})}
        widespread = sum(slope.wrong for slope in slopes.values()) >= 4
        pending = [] if widespread else [(0, n)]
        while pending and site.objective.nfev < last_call:
            start, stop = pending.pop()
            if stop - start == 1:
                slopes[start] = site.along(start)
                continue
            middle = (start + stop) // 2
            halves = ((middle, stop), (start, middle))
            pending += [half for half in halves if site.along(slice(*half), signs).wrong]
    evidence = _evidence(site, slopes)
    wrong = evidence.entries[evidence.wrong][:3].tolist()
    elsewhere = _evidence(second, {i: second.along(i) for i in wrong})
    return GradientCheck(False, *explain(evidence, elsewhere, site.objective.shape))


def _evidence(site: _Site, slopes: dict[int, _Slope]) -> Evidence:
    entries = np.array(sorted(slopes), dtype=int)
    measured, allowed, wrong = np.array([slopes[i] for i in entries]).reshape(-1, 3).T
    lengths = np.where(site.lengths[entries] > 0, site.lengths[entries], np.inf)
    return Evidence(site.point, entries, measured / lengths, allowed / lengths, wrong > 0)
