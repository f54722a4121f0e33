"""The quadratic model of J at a point: the one place where a Hessian is differenced."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from costfn._inputs import EPS, Array
from costfn._measure.metric import MEMORY, Metric, leaning, random_vector, unit
from costfn._measure.surface import Probe, Surface
from costfn._problem.bounds import Box
from costfn._problem.evaluator import Point
from costfn._thresholds import CROWDED_RESIDUAL, MOST_PRODUCTS, RESIDUAL


class Effort(NamedTuple):
    """How far a random solve goes."""

    hasty: bool = True
    most: int = MOST_PRODUCTS
    residual: float = RESIDUAL


@dataclass(frozen=True, eq=False)
class Model:
    """In `metric`'s coordinates, J's curvature is 1 but along the orthonormal rows of `weak`.

    Those are flat or curve downwards, the most negative first. `measured` has a row for each
    direction that was probed, or is None if all were. In the others the curvature is at least
    1 / `caution`, provided that the model is `finished`. A step along a measured row changes
    the gradient in the others by that row of `spill`.
    """

    metric: Metric
    weak: Array
    concave: bool = False
    measured: Array | None = None
    spill: Array | None = None
    caution: float = 1.0
    finished: bool = True
    seed: int = 0
    bent: int = 0  # How many of the weak directions a check has added.

    @property
    def count(self) -> int:
        """How many directions were probed."""
        return int(self.metric.live.sum()) if self.measured is None else len(self.measured)

    @property
    def faint(self) -> bool:
        """Whether the probes themselves left a direction weak, before any check."""
        return len(self.weak) > self.bent

    @property
    def has_one_weak(self) -> bool:
        """Whether a single direction is weak, and stands for no others."""
        return len(self.weak) == 1 and self.measured is None

    def measured_firm(self) -> Metric:
        """The metric of the firm directions that were probed."""
        return self.firm() if self.measured is None else Metric(self.firm().step(self.measured).T)

    def firm(self) -> Metric:
        """The metric without its weak directions."""
        return self.metric.stretched(self.weak, 0.0) if len(self.weak) else self.metric

    def newton(self, point: Point, box: Box | None) -> tuple[Array, float]:
        """The Newton step in the firm directions, and how far J can fall in them."""
        slopes, step = self.firm().downhill(point, box)
        gap = float(slopes.dot(slopes))
        if self.measured is not None:
            gap += (self.caution - 1) * np.sum(
                (slopes - self.measured @ slopes @ self.measured) ** 2
            )
        return step, gap / 2

    def lengthened(self, z: Array, factor: float) -> Metric:
        """The metric, longer along the weak direction z and along those that it stands for."""
        if self.measured is None:
            return self.metric.stretched(self.weak, factor)
        # The solve's random vector has about as much weight on z as there are such directions.
        if np.sum((self.weak @ _random(self.metric, self.seed)) ** 2) < 10 * len(self.weak):
            return self.metric.stretched(z[None], factor)
        return (
            self.metric.times(factor)
            .stretched(self.measured, 1 / factor)
            .stretched(self.weak, factor)
        )

    def change(self, z: Array) -> Array:
        """The change in the whitened gradient that is expected over a step z in measured rows."""
        if self.measured is None or self.spill is None:
            return z
        spilt = self.measured @ z @ self.spill
        return np.asarray(z + spilt - self.weak @ spilt @ self.weak)

    def witness(self, grad: Array, sizes: Array) -> Array:
        """A whitened step of about 1 along each firm direction. A tail is sloped, or else long."""
        z = _random(self.metric, self.seed)
        rows = np.array([z, self.metric.whiten(grad), self.firm().longest(z, sizes)])
        if self.measured is not None:
            rows = rows @ self.measured.T @ self.measured
        z, *ways = rows - rows @ self.weak.T @ self.weak
        return leaning(z, *ways) if z.dot(z) > 1e-6 else 0 * z


@dataclass(frozen=True, eq=False)
class Survey:
    """The `model` of J at `point`, over the parameters that no bound has `held`.

    J was seen to follow it, weak directions apart, until it had risen by `rise`. That is 0 if J
    can plainly fall. J and its gradient are not `consistent` if they told different stories.
    """

    surface: Surface
    point: Point
    model: Model
    held: Array
    rounding: float  # How much theta's last digits can change J.
    jitter: float = 0.0  # The most that J strayed from its gradient over a probe.
    bend: float = 0.0  # The most that a probe bent J.
    rise: float = 0.0
    consistent: bool = True

    def noise(self, J: float) -> float:
        return max(self.surface.noise.at(J), self.rounding)

    @property
    def clean(self) -> bool:
        return self.model.finished and self.consistent and not len(self.model.weak)


def _random(metric: Metric, seed: int) -> Array:
    return np.asarray(random_vector(len(metric.live), seed) * metric.live)


def _spectrum(A: Array, blur: float = 0.0) -> tuple[Array, Array, Array]:
    """Eigenvalues, eigenvectors, and the error in each value that A's asymmetry shows."""
    A = np.where(np.isfinite(A), A, 0)
    values, vectors = np.linalg.eigh((A + A.T) / 2)
    error = 2 * np.vecdot(abs(vectors), abs(A - A.T) @ abs(vectors), axis=0)
    return values, vectors, error + (20 * EPS * len(A)) * abs(values).max(initial=1.0) + blur


def whitened_hessian(
    surface: Surface, point: Point, metric: Metric, probes: list[Probe], hasty: bool = False
) -> Array:
    """T.T @ H @ T over the live columns, from `probe_columns`. Its asymmetry shows its error.

    From J alone, a mixed term is measured twice, or if `hasty` once, with the noise as its error.
    """
    live = np.flatnonzero(metric.live)
    A = np.zeros((len(live), len(live)))
    taken = [i for i, found in enumerate(probes) if found.t]
    if surface.evaluator.has_gradient:
        for i in taken:
            A[i] = metric.whiten(np.asarray(probes[i].change))[live] / probes[i].t
        return A
    steps = metric.step(np.eye(len(metric.live))[live])

    def corners(i: int, j: int) -> Iterator[float]:
        u, v = probes[i], probes[j]
        for a, b in ((1, 1), (-1, -1), (1, -1), (-1, 1)):
            rise = surface.change(point, a * u.t * steps[i] + b * v.t * steps[j])
            if rise < math.inf:
                yield (rise - a * u.slope - b * v.slope - (u.bend + v.bend) / 2) / a / b / u.t / v.t

    for i, j in combinations(taken, 2):
        error = hasty * surface.noise.feared(point.J) / probes[i].t / probes[j].t
        A[[i, j], [j, i]] = np.add(list(islice(corners(i, j), 2 - hasty)) or 0, [error, -error])
    A[taken, taken] = [probes[i].bend / probes[i].t / probes[i].t for i in taken]
    return A


def balanced(metric: Metric, A: Array, sizes: Array) -> tuple[Metric, Array]:
    """A diagonal metric and its A, with lengths cut back to what the mixed terms allow.

    A factor of a product has no curvature of its own while the other is 0, yet is far from flat.
    """
    paces, excess = (metric.base / sizes)[metric.live], abs(A + A.T) / 20
    # Of each pair the longer gives way, until the two are equal for their sizes.
    cuts = np.fmax(np.sqrt(paces / paces[:, None] / excess), 1 / excess).min(axis=1, initial=1)
    # Nor may the errors of a flat parameter drown the others' curvature.
    flat = abs(A.diagonal()) < 0.5
    cuts[flat] = np.fmin(cuts, 1e-3 / abs(A - A.T).max(axis=1, initial=0))[flat]
    lengths = metric.base.copy()
    lengths[metric.live] *= cuts
    return Metric(lengths), A * cuts * cuts[:, None]


def full_model(metric: Metric, A: Array) -> Model:
    """The model from A = T.T @ H @ T over the live columns of a metric with no low-rank part."""

    def rotated(columns: Array) -> Metric:
        if metric.dense:
            return Metric(metric.base @ columns)
        columns *= metric.base[metric.live, None]
        if len(A) == len(metric.base):
            return Metric(columns)
        T = np.zeros((len(metric.base), len(A)), order="F")
        T[metric.live] = columns
        return Metric(T)

    if not len(A):
        return Model(rotated(A), A)
    # Cholesky is ten times quicker than eigenvalues, and settles the usual case.
    work = np.subtract(A, A.T, order="C")  # Reused: fresh memory costs as much as the arithmetic.
    error = 2 * np.abs(work, out=work).sum(axis=1).max() + 20 * EPS * len(A)
    np.add(A, A.T, out=work)
    work /= 2
    factor, failed = lapack.dpotrf(work.T, overwrite_a=True)
    if not failed:
        inverse = lapack.dtrtri(factor, overwrite_c=True)[0]
        if np.einsum("ij,ij", inverse, inverse) * error < 1:
            return Model(rotated(inverse), A[:0])
    values, vectors, error = _spectrum(A)
    # Which of several flat directions seems the flattest is chance.
    flat = abs(values) <= error
    T = rotated(vectors / np.sqrt(np.where(flat, error.max(where=flat, initial=0), abs(values))))
    return Model(T, np.eye(len(A))[values <= error], bool((values < -error).any()))


def random_solve(
    product: Callable[[Array], Array],
    metric: Metric,
    gradient: Array,
    enough: float,
    too_much: Callable[[Array, float], bool],
    effort: Effort,
    seed: int,
    blur: float,
) -> Model:
    """The model from a few products of the whitened Hessian, by Lanczos's method.

    It solves H u = b for a random b. A solve that converges shows that no weak direction hides,
    since b has a part along each. The metric must not have learnt from this `seed`'s b.
    The same directions, and more if needed, solve for the Newton
    step, until its gap is known to within `enough`. A step and gap that are `too_much` end the
    work early: once they are known, or if hasty, at once.
    """
    sides = np.array([_random(metric, seed), metric.whiten(gradient)])
    size = int(metric.live.sum())
    room = min(size, max(MEMORY // sides.shape[1], 30))
    Q, Z = np.empty((2, room, sides.shape[1]))
    count = products = 0
    heading, finished = sides[0], False
    while True:
        # Eigenvalues cost O(count**3), so they are taken ever more rarely. Three products are few.
        for _ in range(size if size <= 3 else min(1 + count // 8, room - count)):
            Q[count] = _orthogonal(heading, Q[:count], metric.live, seed + products)
            heading = Z[count] = product(Q[count])
            count, products = count + 1, products + 1
        A = Q[:count] @ Z[:count].T
        values, vectors, error = _spectrum(A, blur)
        weak = values <= error
        parts = sides @ Q[:count].T @ vectors
        # A weak direction must come out nearly pure, or a walk along it would climb the others.
        divisors = np.where(weak, np.maximum(abs(values), 1e3 * error), values)
        solutions = (parts / divisors) @ vectors.T
        residuals = sides - solutions @ Z[:count]
        residuals -= residuals @ Q[:count].T @ Q[:count]
        gap = float(np.sum((parts[1] ** 2 / divisors)[~weak])) / 2
        unsure = np.sum(residuals[1] ** 2) / (2 * divisors.min()) > max(gap / 10, enough / 2)
        # A crowd of flat directions splits up under a closer solve, one slow member at a time.
        residual = CROWDED_RESIDUAL if weak.any() and size > room else effort.residual
        finished = count == size or not (unsure or np.linalg.norm(residuals[0]) > residual)
        finished &= not 0 < size - count <= (count + 1) // 2 <= 2  # The last few cost little.
        doubtful = metric.dense and weak.any()  # It will be measured afresh.
        if finished or doubtful or products >= effort.most:
            break
        if (effort.hasty or not unsure) and too_much(-metric.step(solutions[1] @ Q[:count]), gap):
            break
        heading = residuals[int(unsure)]
        if count == room:
            # Out of memory: keep the weakest directions, and all that the two solves have found.
            kept = np.c_[vectors[:, : room // 3], solutions.T, vectors @ parts.T]
            kept = np.linalg.qr(kept)[0].T
            Q[: len(kept)], Z[: len(kept)], count = kept @ Q, kept @ Z, len(kept)
    rows, curvatures = vectors.T @ Q[:count], np.maximum(abs(values), error)
    concave = bool((values < -error).any())
    if count == size:
        T = metric.step(rows).T / np.sqrt(curvatures)
        return Model(Metric(T), np.eye(size)[weak], concave, seed=seed)
    firm = curvatures[~weak] if not weak.all() else curvatures
    typical = math.exp(np.log(firm).mean())
    scaled = metric.times(typical**-0.5).stretched(rows, np.sqrt(typical / curvatures))
    spill = vectors.T @ (Z[:count] - A.T @ Q[:count]) / np.sqrt(typical * curvatures)[:, None]
    return Model(scaled, rows[weak], concave, rows, spill, typical / firm.min(), finished, seed)


def _orthogonal(vector: Array, rows: Array, live: Array, seed: int) -> Array:
    """`vector` made orthonormal to `rows`; a random one, if it lies among them."""
    # Lanczos's vector lies mostly along the last two rows. A sweep that removes little is exact.
    vector = unit(vector - rows[-2:] @ vector @ rows[-2:])
    for _ in range(3):
        left = vector - rows @ vector @ rows
        if left.dot(left) > 0.5:
            return unit(left)
        vector = unit(left)
    return _orthogonal(random_vector(len(live), seed + 1) * live, rows, live, seed + 1)
