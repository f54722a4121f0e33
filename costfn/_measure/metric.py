"""Coordinates in which J's curvature is about 1 in every direction."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear, nnls

from costfn._inputs import EPS, Array
from costfn._problem.bounds import Box
from costfn._problem.evaluator import Point
from costfn._thresholds import TINY

MEMORY = 2**24  # The most entries in one array of directions: 128 MB.
_FEW = 128
_NO_ROWS = np.zeros((0, 0))


class Metric(NamedTuple):
    """A matrix T for which T @ T.T is about the inverse Hessian.

    T is `base` if that is a matrix. Otherwise it is diag(base) + left.T @ right, in O(n) memory.
    A parameter whose row of T is zero does not move. Vectors may be stacked as rows.
    """

    base: Array
    left: Array = _NO_ROWS
    right: Array = _NO_ROWS

    @property
    def dense(self) -> bool:
        return self.base.ndim == 2

    @property
    def live(self) -> Array:
        """Which whitened coordinates move theta."""
        return np.ones(self.base.shape[1], bool) if self.dense else self.base != 0

    @property
    def lengths(self) -> Array:
        """How far each parameter goes in a unit step, at most."""
        return np.sqrt(np.einsum("ij,ij->i", self.base, self.base)) if self.dense else self.base

    def step(self, z: Array) -> Array:
        """T @ z: a whitened step in theta's own units."""
        if self.dense:
            return np.asarray(z.dot(self.base.T))
        return z * self.base + (z @ self.right.T) @ self.left if len(self.left) else z * self.base

    def whiten(self, g: Array) -> Array:
        """T.T @ g: a gradient in whitened coordinates."""
        if self.dense:
            return np.asarray(g.dot(self.base))
        return g * self.base + (g @ self.left.T) @ self.right if len(self.left) else g * self.base

    def plus(self, left: Array, right: Array) -> Metric:
        """T + left.T @ right."""
        if self.dense:
            return Metric(self.base + left.T @ right)
        if len(self.left):
            left, right = np.vstack([self.left, left]), np.vstack([self.right, right])
        return Metric(self.base, left, right)

    def times(self, factor: float) -> Metric:
        return Metric(factor * self.base, factor * self.left, self.right)

    def stretched(self, rows: Array, factors: Array | float) -> Metric:
        """Longer by `factors` along the orthonormal `rows`. A factor of 0 rules a direction out."""
        steps, factors = self.step(rows), np.reshape(factors, (-1, 1))
        if self.dense and 0 < factors.min() < 1e-3:
            return self.plus(-steps, rows).plus(factors * steps, rows)  # factors - 1 would round.
        return self.plus((factors - 1) * steps, rows)

    def longest(self, z: Array, sizes: Array) -> Array:
        """From z, towards the direction that moves theta most for the parameters' `sizes`."""
        for _ in range(4):
            z = unit(self.whiten(unit(self.step(z) / sizes) / sizes))
        return z

    def learnt(self, z: Array, start: Point, end: Point) -> Metric:
        """With the direction z replaced by the way from `start` down to `end`, as BFGS would."""
        step, change = end.x - start.x, end.grad - start.grad
        others, bend = self.stretched(z[None], 0.0), float(step.dot(change))
        if not bend > 0:
            return others.plus(step[None] / np.sqrt(start.J - end.J), z[None])
        return others.plus(step[None], (z / np.sqrt(bend) - others.whiten(change) / bend)[None])

    def downhill(self, point: Point, box: Box | None) -> tuple[Array, Array]:
        """The whitened gradient that the bounds leave, and the Newton step that goes with it.

        Zero must lie in the gradient plus the cone of the bounds, which is least squares with
        non-negative multipliers. Only bounds that the step would cross take part.
        """
        gradient = left = self.whiten(point.grad)
        step = -self.step(left)
        if not box:
            return left, step
        walls = np.zeros(0, int)
        while (crossed := np.setdiff1d(np.flatnonzero(box.blocks(point.x, step)), walls)).size:
            if (len(walls) + len(crossed)) ** 2 * len(step) > 8 * MEMORY:
                break  # Too dear. Cutting the step short at the bounds overstates the gap.
            walls = np.r_[walls, crossed]
            normals = np.zeros((len(walls), len(step)))
            normals[np.arange(len(walls)), walls] = np.where(point.x <= box.lower, 1, -1)[walls]
            normals = unit(self.whiten(normals))
            size = np.linalg.norm(gradient)
            multipliers = nonnegative_fit(normals.T, gradient / size)
            left = gradient - size * multipliers @ normals
            step = -self.step(left)
            step[walls[multipliers > 0]] = 0
        return left, np.where(box.blocks(point.x, step), 0, step)


def nonnegative_fit(matrix: Array, target: Array) -> Array:
    """The weights >= 0 that bring matrix @ weights nearest to `target`. NaN after an overflow."""
    if not np.isfinite(matrix.sum() + target.sum()):
        return np.full(matrix.shape[1], np.nan)
    try:
        return np.asarray(nnls(matrix, target, maxiter=30 * sum(matrix.shape))[0])
    except RuntimeError, np.linalg.LinAlgError:  # It can cycle on dependent columns.
        fit = lsq_linear(matrix, target, (0, np.inf), method="bvls", tol=EPS)
        return np.asarray(fit.x.clip(0))


def unit(rows: Array) -> Array:
    """Each row, or the one vector, at length 1. Zeros stay zeros."""
    if rows.ndim == 1 and TINY < (squares := float(rows.dot(rows))) < 1 / TINY:
        return rows / math.sqrt(squares)
    largest = abs(rows).max(axis=-1, keepdims=True, initial=0)
    rows = rows / np.where(largest > 0, largest, 1)  # The squares might overflow.
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1))


def leaning(z: Array, *ways: Array) -> Array:
    """z with a unit more along each of the `ways`, so that none is missed by chance."""
    for way in map(unit, ways):
        z = z - way if z.dot(way) < 0 else z + way
    return z


def random_vector(n: int, seed: int = 0) -> Array:
    """Entries of either sign and of size about 1, so that no coordinate is left out by chance."""
    return _few_draws(seed)[:n].copy() if n <= _FEW else _draws(n, seed)


def _draws(n: int, seed: int) -> Array:
    draws = np.random.default_rng(seed).uniform(-1, 1, n)
    return draws + np.copysign(0.5, draws)


# Seeding a generator takes as long as a cheap cost does.
_few_draws = lru_cache(1024)(partial(_draws, _FEW))
