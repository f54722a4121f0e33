"""The regularized normal equation, by Cholesky where that is accurate and by QR where not."""

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg import lapack

from costfn._inputs import EPS, Array
from costfn.models._data.rows import Rows
from costfn.models._fitting.moments import Moments
from costfn.models._loss.families import squared_loss
from costfn.models._loss.one_pass import cost


def solve_normal(rows: Rows, stats: Moments, lam: float, *, spare_constants: bool = False) -> Array:
    """theta from the full moments of the features and y.

    Of several solutions it is the shortest, as pinv(X) @ y is. That hands a part of the intercept
    to any constant column; with `spare_constants`, such a column gets no weight.
    """
    mean, n = stats.mean[:-1], len(stats.mean) - 1
    if not n:
        return stats.mean.copy()
    length = np.sqrt(stats.variance[:-1] * rows.mass + lam)
    length[length == 0] = 1
    gram = stats.scatter[:-1, :-1] / length / length[:, None]
    gram[np.diag_indices(n)] += lam / length**2
    factor, failed = lapack.dpotrf(gram)
    rcond = 0.0 if failed else lapack.dpocon(factor, abs(gram).sum(axis=0).max())[0]
    # Columns a little off zero are not shifted before squaring, which costs digits too.
    rcond /= 1 + min(float(np.max(rows.mass * (mean / length) ** 2)), 1e3)
    if rcond < 1e-11:
        return _solve_by_qr(rows, stats, lam, length, spare_constants)

    def solve(right_side: Array) -> Array:
        return np.asarray(lapack.dpotrs(factor, right_side / length)[0] / length)

    weights = solve(stats.scatter[:-1, -1])
    theta: Array = np.r_[stats.mean[-1] - mean @ weights, weights]
    if rcond < 1e-5:  # One step of refinement wins back the digits that squaring lost.
        grad = cost(squared_loss, theta, rows, lam)[1]
        correction = solve(rows.mass * (grad[1:] - mean * grad[0]))
        theta -= np.r_[grad[0] - mean @ correction, correction]
    return theta


def triangle(rows: Rows, stats: Moments) -> Array:
    """R of the QR factorization of [X, y], centred and weighted."""
    return np.asarray(rows.reduce(partial(_block_triangle, stats), _stack))


def _block_triangle(stats: Moments, X: Any, y: Array, **extras: Array) -> Array:
    X = X.toarray() if scipy.sparse.issparse(X) else X
    A = np.c_[X[:, X.shape[1] - len(stats.mean) + 1 :], y] - stats.mean
    A[:, stats.variance == 0] = 0
    if "weights" in extras:
        A *= np.sqrt(extras["weights"])[:, None]
    return np.asarray(np.linalg.qr(A, "r"))


def _stack(top: Array, bottom: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack([top, bottom]), "r"))


def _solve_by_qr(
    rows: Rows, stats: Moments, lam: float, length: Array, spare_constants: bool
) -> Array:
    mean, n = stats.mean[:-1], len(length)
    R = triangle(rows, stats)
    if lam:
        R = np.vstack([R, np.sqrt(lam) * np.eye(n, n + 1)])
    U, spread, Vt = np.linalg.svd(R[:, :n] / length, full_matrices=len(R) < n)
    # Centring a column far from zero leaves rounding that must not count as signal.
    rounding = np.linalg.norm(Vt[: len(spread)] * (mean * np.sqrt(rows.mass) / length), axis=1)
    kept = spread > EPS * (max(n, 30) * spread[0] + 2 * rounding * (not lam))
    basis = Vt[: len(spread)][kept]
    weights = (R[:, n] @ U[:, : len(spread)][:, kept] / spread[kept]) @ basis / length
    theta: Array = np.r_[stats.mean[-1] - mean @ weights, weights]
    if len(basis) < n and not lam:
        null = np.vstack([Vt[: len(spread)][~kept], Vt[len(spread) :]])
        null = np.where(abs(null) < 1e3 * EPS, 0, null) / length
        mean = np.where(spare_constants & (stats.variance[:-1] == 0), 0, mean)
        offset = null @ mean
        offset[abs(offset) < 1e3 * EPS * (abs(null) @ abs(mean))] = 0
        Q = np.linalg.qr(np.c_[-offset, null].T)[0]
        theta -= Q @ (theta @ Q)
    return theta


def solve_wide(X: Array, y: Array, lam: float) -> Array:
    """theta for far more features than rows, in O(m^2 n) and without an n x n matrix."""
    if not lam:
        return np.asarray(
            scipy.linalg.lstsq(np.c_[np.ones(len(X)), X], y, cond=EPS * X.shape[1])[0]
        )
    mean = X.mean(axis=0)
    A = X - mean
    kernel = A @ A.T
    if np.trace(kernel) < 1e7 * lam:
        kernel[np.diag_indices(len(X))] += lam
        weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(kernel), y - y.mean()) @ A
    else:
        U, spread, Vt = np.linalg.svd(A, full_matrices=False)
        weights = (spread / (spread**2 + lam) * ((y - y.mean()) @ U)) @ Vt
    return np.asarray(np.r_[y.mean() - mean @ weights, weights])
