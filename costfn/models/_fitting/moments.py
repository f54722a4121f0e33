"""Column means and covariances in one pass, accurate for columns far from zero."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from costfn._inputs import Array
from costfn.models._data.rows import Rows, column_sums


class Moments(NamedTuple):
    """Of the columns of [X, y]. `scatter` sums centred products: a matrix, or its diagonal.

    `mass` is the sum of the weights of the `m` rows, and `offset` is their mean offset.
    """

    m: int
    mass: float
    mean: Array
    scatter: Array
    offset: float = 0.0

    @property
    def variance(self) -> Array:
        return (self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()) / self.mass

    @property
    def starts_with_ones(self) -> bool:
        return len(self.mean) > 1 and abs(self.mean[0] - 1) < 1e-13 and not self.variance[0]

    def without_first(self) -> Moments:
        return self._replace(
            mean=self.mean[1:], scatter=self.scatter[(slice(1, None),) * self.scatter.ndim]
        )


def moments(rows: Rows, *, full: bool, dtype: type = float) -> Moments:
    """`dtype` is that in which the columns of a dense X are multiplied with each other."""
    found: Moments = rows.reduce(partial(_block_moments, full, dtype), _merge)
    if not np.isfinite(found.variance).all():
        rows.require_finite()
        raise ValueError("The squares of X or y overflow. Rescale values beyond 1e150.")
    varies = found.variance > (1e-15 * found.mean) ** 2
    if varies.all():
        return found
    return found._replace(scatter=found.scatter * (np.outer(varies, varies) if full else varies))


def _block_moments(
    full: bool,
    dtype: type,
    X: Any,
    y: Array,
    weights: Array | None = None,
    offset: Array | None = None,
) -> Moments:
    (m, n), level = X.shape, 0.0
    mass = m if weights is None else float(weights.sum())
    if not mass:
        return Moments(m, 0.0, np.zeros(n + 1), np.zeros((n + 1,) * (1 + full)))
    if offset is not None:
        level = float(np.average(offset, weights=weights))
    sparse, shift = scipy.sparse.issparse(X), np.zeros(n + 1)
    # The shift must come from rows that count, or a constant column would seem to vary.
    every = m // 8 + 1
    head: Any = slice(0, m, every) if weights is None else _heaviest(weights, every)
    shift[n] = y[head][0]
    y = y - shift[n]
    if sparse:
        X = unscaled = _summed_floats(X)
    else:
        few = X[head]
        # Ones add up exactly unless weighted, so they need no shift, and no copy.
        far = (abs(few[0]) > 8 * np.ptp(few, axis=0)) & ((few[0] != 1) | (weights is not None))
        if far.any() or dtype is not float:
            shift[:n] = few[0]
            X = X - shift[:n]
    roots = np.ones(m) if weights is None else np.sqrt(weights)
    if weights is not None:
        X, y = _scaled_rows(X, roots, spare=not shift[:n].any()), y * roots
    sums = np.append(column_sums(roots, X), roots @ y)
    if full:
        scatter = np.empty((n + 1, n + 1))
        A = X if sparse else X.astype(dtype, copy=False)
        scatter[:n, :n] = (A.T @ A).toarray() if sparse else A.T @ A
        scatter[n] = scatter[:, n] = np.append(column_sums(y, X), y @ y)
        scatter -= np.outer(sums, sums / mass)
    else:
        squares = _squared(X) @ np.ones(m) if sparse else np.einsum("ij,ij->j", X, X)
        scatter = np.append(squares, y @ y) - sums * (sums / mass)
    if sparse and weights is not None:  # With no shift, a constant column leaves rounding behind.
        own = scatter.diagonal() if full else scatter
        varies = ~(own <= 1e-13 * sums * (sums / mass))
        scatter *= np.outer(varies, varies) if full else varies
        shift[:n] = unscaled[head[:1]].toarray().ravel() * ~varies[:n]
        sums *= varies | (np.arange(n + 1) == n)
    return Moments(m, mass, shift + sums / mass, scatter, level)


def _heaviest(weights: Array, every: int) -> list[Any]:
    """The heaviest row, and a few others that have weight."""
    return [weights.argmax(), *(k for k in range(0, len(weights), every) if weights[k])]


def _scaled_rows(X: Any, factors: Array, *, spare: bool) -> Any:
    """Each row times its factor. A dense X is overwritten, unless we must `spare` it."""
    if not scipy.sparse.issparse(X):
        return np.einsum("ij,i->ij", X, factors) if spare else np.multiply(X, factors[:, None], X)
    each = np.repeat(factors, np.diff(X.indptr)) if X.format == "csr" else factors[X.indices]
    return type(X)((X.data * each, X.indices, X.indptr), shape=X.shape)


def _summed_floats(X: Any) -> Any:
    """A sparse block with one float for each entry. SciPy would add up repeats in place."""
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X.astype(float, copy=False)


def _squared(X: Any) -> Any:
    """The transpose of X with each entry squared."""
    kind = scipy.sparse.csc_array if X.format == "csr" else scipy.sparse.csr_array
    return kind((X.data**2, X.indices, X.indptr), shape=X.shape[::-1])


def _merge(a: Moments, b: Moments) -> Moments:
    """The pairwise update of Chan, Golub and LeVeque."""
    mass, apart = a.mass + b.mass, b.mean - a.mean
    share = b.mass / mass if mass else 0.0
    weighted = apart * (a.mass * share)
    between = np.outer(apart, weighted) if a.scatter.ndim == 2 else apart * weighted
    between += a.scatter
    between += b.scatter
    offset = a.offset + (b.offset - a.offset) * share
    return Moments(a.m + b.m, mass, a.mean + apart * share, between, offset)
