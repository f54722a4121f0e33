"""One pass over the rows for any model of the scores z = X @ theta.

theta is (n + 1,), or (K, n + 1) for K scores per row. X has n columns, or n + 1 with the ones.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from costfn._inputs import Array
from costfn.models._data.extras import weigh
from costfn.models._data.rows import Rows, column_sums
from costfn.models._loss.families import Curvature, Loss
from costfn.models._loss.penalty import penalized


def scores(theta: Array, X: Any, offset: Array | None = None) -> Array:
    implied = X.shape[1] < theta.shape[-1]
    weights = theta[..., 1:] if implied else theta
    z: Array
    if not isinstance(X, np.ndarray):
        z = X @ weights.T
    elif theta.ndim == 1 and X.flags.forc:
        z = X.dot(weights)  # Quicker to call than @, but it would copy a strided X.
    else:
        z = (weights @ X.T).T  # Column-major scores make each later step run over long vectors.
    if implied:
        z += theta[..., 0]
    if offset is not None:
        z += offset
    return np.asarray(z)


def counted_scores(theta: Array, X: Any, weights: Array | None, offset: Array | None) -> Array:
    """With 0 for the rows of weight 0, whose own scores may be wild."""
    z = scores(theta, X, offset)
    if weights is not None and not weights.all():
        z[weights == 0] = 0
    return z


def pull_back(slope: Array, X: Any, width: int) -> Array:
    """The gradient, `width` wide, of a sum whose slopes with respect to the scores are given."""
    if X.shape[1] == width:
        return np.ascontiguousarray(column_sums(slope, X))
    grad = np.empty((*slope.shape[1:], width))
    grad[..., 0], grad[..., 1:] = slope.sum(axis=0), column_sums(slope, X)
    return grad


def block_cost(
    loss: Loss,
    theta: Array,
    X: Any,
    y: Array,
    weights: Array | None = None,
    offset: Array | None = None,
) -> tuple[float, Array]:
    value, slope = loss(scores(theta, X, offset), y, weights)
    total = value if isinstance(value, float) else value.sum()
    if weights is not None:
        if not math.isfinite(total) and np.isfinite(y).all():
            # A row of weight 0 may have overflowed, and 0 * inf is NaN.
            total = np.sum(loss(counted_scores(theta, X, weights, offset), y, weights)[0])
        slope = weigh(slope, weights)
    return total, pull_back(slope, X, theta.shape[-1])


def cost(loss: Loss, theta: Array, rows: Rows, lam: float) -> tuple[float, Array]:
    total, grad = rows.reduce(partial(block_cost, loss, theta))
    return penalized(theta, total, grad, lam, rows.mass)


def block_hessian(
    curvature: Curvature,
    theta: Array,
    mean: Array,
    X: Any,
    y: Array,
    weights: Array | None = None,
    offset: Array | None = None,
    dtype: type = float,
    lam: float = 0.0,
) -> tuple[Array]:
    """The summed Hessian for columns centred on `mean`, indexed like theta.ravel().

    Centring comes first, since a timestamp's square has no digits left for its variance.
    """
    bends = curvature(counted_scores(theta, X, weights, offset), y)
    X = X if X.shape[1] == mean.size else X[:, 1:]
    if theta.ndim == 2:
        return (_softmax_hessian(bends, centred(X, mean), weights, min(lam, 1e-3)),)
    weights = weigh(bends, weights)
    if scipy.sparse.issparse(X):
        H = np.empty((mean.size + 1,) * 2)
        H[1:, 1:] = (X.T @ X.multiply(weights[:, None])).toarray()
        H[0] = H[:, 0] = np.r_[weights.sum(), X.T @ weights]
        H[1:] -= np.outer(mean, H[0])
        H[:, 1:] -= np.outer(H[:, 0], mean)
        return (H,)
    A = centred(X, mean, dtype)
    if weights.min() < 0:
        return (A.T @ (A * weights[:, None]),)
    A *= np.sqrt(weights).astype(dtype, copy=False)[:, None]
    return ((A.T @ A).astype(float, copy=False),)


def centred(X: Any, mean: Array, dtype: type = float) -> Array:
    """[1, X - mean] for one block."""
    A = np.empty((X.shape[0], mean.size + 1), dtype, order="F" if X.strides[0] == 8 else "C")
    A[:, 0] = 1
    np.subtract(X, mean, out=A[:, 1:])
    return A


def _softmax_hessian(P: Array, A: Array, row_weights: Array | None, least: float) -> Array:
    """The block for classes j and k is A.T @ diag(P_j * ((j == k) - P_k)) @ A.

    That is a sum over pairs of classes, and a row is left out of those in which it weighs under
    `least` of the mean. Unless a penalty outweighs it, it could be all a rare column's curvature.
    """
    K, width = P.shape[1], A.shape[1]
    H = np.zeros((K, width, K, width))
    P, A = np.ascontiguousarray(P.T), np.ascontiguousarray(A)
    for j in range(K):
        own = weigh(P[j], row_weights)
        for k in range(j):
            weights = own * P[k]
            used = np.flatnonzero(weights > least * weights.mean())
            part = A.take(used, axis=0)
            part *= np.sqrt(weights[used])[:, None]
            gram = part.T @ part
            H[j, :, j] += gram
            H[k, :, k] += gram
            H[j, :, k] = H[k, :, j] = -gram
    return H.reshape(K * width, K * width)
