"""The cost and Hessian that `minimize` gets for a linear model of moderate width."""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from costfn._inputs import Array
from costfn.models._data.extras import weigh
from costfn.models._data.rows import Rows, check_finite
from costfn.models._fitting.coordinates import Coordinates
from costfn.models._fitting.moments import Moments
from costfn.models._fitting.plan import Plan
from costfn.models._fitting.task import Task
from costfn.models._loss.families import Family
from costfn.models._loss.one_pass import block_cost, block_hessian, scores
from costfn.models._loss.penalty import penalized


def unit_coordinates(stats: Moments, lam: float) -> Coordinates:
    spread = np.sqrt(stats.variance[:-1] + lam)
    return Coordinates(stats.mean[:-1], 1 / np.where(spread > 0, spread, 1.0))


def correlation(stats: Moments, lam: float) -> Array:
    """The least-squares Hessian of the weights in unit coordinates. `lam` is per row."""
    T = unit_coordinates(stats, lam).T
    gram: Array = stats.scatter[:-1, :-1] * (T / stats.mass) * T[:, None]
    gram[np.diag_indices(len(T))] += lam * T**2
    return gram


def is_singular(H: Array, dtype: type = float) -> bool:
    """Whether the rounding of sums in `dtype` could be all the curvature in some direction."""
    factor, failed = lapack.dpotrf(H.T)
    least = (1e-11 if dtype is float else 1e-3) * H.diagonal()
    return bool(failed or not (factor.diagonal() ** 2 >= least).all())


def looks_uncorrelated(stats: Moments) -> bool:
    """Whether many columns' correlations are only sampling noise, which would mislead a step."""
    n = len(stats.mean) - 1
    return n >= 100 and np.sum(correlation(stats, 0.0) ** 2) - n < 1.2 * n * n / stats.m


def _block_curvature(
    family: Family, theta: Array, middle: float, X: Any, y: Array, **extras: Array
) -> Any:
    z = scores(theta, X)
    weights = weigh(family.curvature(z + extras.get("offset", 0.0), y), extras.get("weights"))
    z -= middle
    return weights.sum(), weights @ z, weights @ z**2


def _block_both(
    family: Family, theta: Array, mean: Array, stride: int, X: Any, y: Array, **extras: Array
) -> Any:
    few: dict[str, Any] = {name: values[::stride] for name, values in extras.items()}
    hessian = block_hessian(family.curvature, theta, mean, X[::stride], y[::stride], **few)
    mass = few["weights"].sum() if "weights" in few else len(y[::stride])
    return *block_cost(family.loss, theta, X, y, **extras), *hessian, mass


class NewtonProblem:
    """J over all rows, with a Hessian from as few rows as will do.

    In memory, `sample` supplies it. On Dask, where passes are what costs, every `stride`-th row
    does, during the same pass as J. Both give way to all rows if they turn out singular, or once
    the run has wasted as many passes as the exact Hessian costs.
    """

    def __init__(
        self,
        task: Task,
        coordinates: Coordinates,
        sample: Rows | None = None,
        redundant: Array | None = None,
    ) -> None:
        rows, classes, quadratic = task.rows, task.classes, task.quadratic
        self.family, self.rows, self.lam, self.box = task.family, rows, task.lam, task.box
        self.coordinates, self.classes = coordinates, classes
        self.sample, self.redundant = sample, redundant
        size = classes * (len(coordinates.mean) + 1)
        # In passes over the rows; the second term is the factorization.
        self.exact_cost = 1 + size / 25 + size**2 / (rows.m * classes * 8)
        self.stride = 1
        # Every so-manyth row could miss the few that carry the weight.
        if rows.remote and redundant is None and not quadratic and "weights" not in rows.extras:
            self.stride = min(max(rows.m // (2000 * size), 1), 13)
        # Beside a sample's own error float32's is nothing, and it halves the time.
        self.dtype: type = np.float32 if sample and classes == 1 else float
        self.passes = 0
        self.levelled = False  # Whether the mean of softmax's classes is held at 0.
        self.quadratic = quadratic
        self.uncorrelated_turns = 0.0  # How many more requests ignore correlations, to steer by.
        self._latest: tuple[Array, Array] | None = None

    @property
    def hess_cost(self) -> float:
        if self.rows.remote:
            return 1.0
        return 2.0 + self.exact_cost / 8 if self.sample else self.exact_cost / 2

    def plan(self, start: Array, hints: dict[str, Any]) -> Plan:
        own, outer = self.coordinates, self.coordinates.keeping(self.box)

        def hess(u: Array) -> Array:
            return outer.hessian_from(own, self.hess(own.u(outer.theta(u)), outer.theta(u)))

        if self.box:
            # Uncentred, the intercept makes up for every weight, and so has a larger scale.
            scales = np.ones(start.shape)
            scales[..., 0] += abs(own.mean - outer.mean) @ outer.T
            hints = hints | {"x_scale": hints["x_scale"] * scales}
        cost = self._level_classes if self.levelled else self.cost
        return Plan(outer, cost, start, self.box, hints, hess if self.box else self.hess)

    def know_hessian(self, cold: Array, stats: Moments) -> None:
        """At a cold start with no offset, every row of a built-in model has the same curvature."""
        H, K = np.zeros((len(stats.mean),) * 2), self.classes
        H[0, 0], H[1:, 1:] = 1, stats.scatter[:-1, :-1] / stats.mass
        if K == 1:
            self._latest = (cold, H * self.family.curvature(cold[:1], cold[:1]))
        else:
            self._latest = (cold, np.kron((np.eye(K) - 1 / K) / K, H))

    def _use_all_rows(self) -> None:
        if self.sample or self.stride > 1:
            self.sample, self.stride, self.dtype, self._latest = None, 1, float, None

    def cost(self, theta: Array) -> tuple[float, Array]:
        self.passes += 1
        if self.passes > 8 + self.exact_cost:
            self._use_all_rows()
        if self.rows.remote and not self.quadratic:
            both = partial(_block_both, self.family, theta, self.coordinates.mean, self.stride)
            total, grad, H, count = self.rows.reduce(both)
            self._latest = (theta, H / count)
        else:
            total, grad = self.rows.reduce(partial(block_cost, self.family.loss, theta))
        if self.passes == 1:
            check_finite(self.rows, total, grad)
        return penalized(theta, total, grad, self.lam, self.rows.mass)

    def _level_classes(self, theta: Array) -> tuple[float, Array]:
        """J plus a term that is 0 while the classes' mean is, so that no walk goes that way."""
        J, grad = self.cost(theta)
        shared = self.coordinates.u(theta.mean(axis=0))
        shared[1:] *= not self.lam
        pull = self.coordinates.theta_gradient(shared / self.classes)
        return J + shared.dot(shared) / 2, grad + pull

    def hess(self, u: Array, theta: Array | None = None) -> Array:
        theta = self.coordinates.theta(u) if theta is None else theta
        if self.uncorrelated_turns > 0:
            self.uncorrelated_turns -= 1
            return self._uncorrelated_hessian(u, theta)
        H = self._in_u(self._mean_hessian(theta), theta)
        rough = self.sample or self.stride > 1 or self.dtype is not float
        if not (rough and is_singular(H, self.dtype)):
            return H
        if self.dtype is float:
            self._use_all_rows()
        self.dtype, self._latest = float, None
        return self.hess(u, theta)

    def _uncorrelated_hessian(self, u: Array, theta: Array) -> Array:
        """Only the intercept and the direction of the weights differ in curvature."""
        rows, length = self.sample or self.rows, np.linalg.norm(u[1:]) or 1.0
        sums = rows.reduce(partial(_block_curvature, self.family, theta, u[0]))
        mean, cross, along = np.array(sums) / rows.mass / [1, length, length**2]
        direction = np.r_[0, u[1:] / length]
        H = np.outer(direction, (along - mean) * direction)
        H[0] = H[:, 0] = cross * direction
        H.flat[:: len(H) + 1] += mean
        return H

    def _mean_hessian(self, theta: Array) -> Array:
        if self._latest and (self.quadratic or np.array_equal(self._latest[0], theta)):
            return self._latest[1]
        rows = self.sample or self.rows
        curvature, mean = self.family.curvature, self.coordinates.mean
        hessian = partial(block_hessian, curvature, theta, mean, dtype=self.dtype, lam=self.lam)
        (H,) = rows.reduce(hessian)
        self._latest = (theta, H / rows.mass)
        return self._latest[1]

    def _in_u(self, H: Array, theta: Array) -> Array:
        T, K = self.coordinates.T, self.classes
        width = len(T) + 1
        units, penalty = np.ones((K, width)), np.zeros((K, width))
        units[:, 1:], penalty[:, 1:] = T, self.lam / self.rows.mass * T**2
        H = H * units.ravel()
        H *= units.reshape(-1, 1)
        H.flat[:: len(H) + 1] += penalty.ravel()
        # J is level along these directions. Curvature there keeps the matrix invertible, but
        # where a bound holds a part of one, it would hide a real fall.
        blocks = H.reshape(K, width, K, width)
        held = self.box.touched(theta).reshape(K, width) if self.box else np.zeros((K, width), bool)
        if self.redundant is not None:
            moved = self.redundant.diagonal() > 1e-12
            moved[0] = True
            for k in np.flatnonzero(~held[:, moved].any(axis=1)):
                blocks[k, :, k] += H[0, 0] * self.redundant
        if K > 1 and not held[:, 0].any():  # Softmax ignores what is added to every class alike.
            shared = np.flatnonzero(~held[:, : 1 if self.lam else width].any(axis=0))
            own = blocks[0, shared, 0, shared][:, None, None].copy()
            blocks[:, shared, :, shared] += (1 / K if self.levelled else own) / K
        return H
