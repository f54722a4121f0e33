"""Columns that are combinations of others, exactly or to more digits than X.T @ X can hold."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from costfn._inputs import Array
from costfn.models._data.extras import weigh
from costfn.models._data.rows import LocalRows, Rows
from costfn.models._fitting.coordinates import Coordinates
from costfn.models._fitting.least_squares import stack
from costfn.models._fitting.moments import Moments
from costfn.models._fitting.newton import correlation, is_singular, unit_coordinates
from costfn.models._loss.one_pass import scores


def weak_directions(rows: Rows, stats: Moments, lam: float) -> tuple[Array | None, Array]:
    """A projector onto the directions of u that change no score, and those that barely do."""
    gram = correlation(stats, lam / rows.mass)
    if not gram.size or not is_singular(gram):
        return None, gram[:0]
    values, vectors = np.linalg.eigh(gram)
    weak = vectors[:, values < 1e-11]
    weak = np.c_[np.zeros(weak.shape[1]), weak.T]
    directions = unit_coordinates(stats, lam / rows.mass).theta(weak)
    # The Gram matrix cannot tell 1e-8 from 0, but the scores can.
    _, spreads, turn = np.linalg.svd(rows.reduce(partial(_score_triangle, directions), stack))
    weak, directions = turn @ weak, turn @ directions
    rounding = 1e-13 * (10 + abs(directions[:, 1:]) @ abs(stats.mean[:-1]))
    faint = np.pad(spreads, (0, len(weak) - len(spreads))) / np.sqrt(rows.mass) > rounding
    return weak[~faint].T @ weak[~faint], weak[faint, 1:]


def _score_triangle(directions: Array, X: Any, y: Any, **extras: Array) -> Array:
    roots = np.sqrt(extras["weights"]) if "weights" in extras else None
    return np.asarray(np.linalg.qr(weigh(scores(directions, X), roots), "r"))


def untangled(rows: Rows, stats: Moments, faint: Array) -> tuple[Rows, Coordinates]:
    """A copy of X with a column for each `faint` direction, and the way back to X's own theta.

    Each stands in for the column that has most part in it, so messages still name the right one.
    """
    mean, T = unit_coordinates(stats, 0.0)
    mix = np.eye(len(T))
    mix[:, scipy.linalg.qr(faint, mode="r", pivoting=True)[1][: len(faint)]] = faint.T
    back = Coordinates(mean, T[:, None] * mix)
    return rows.with_X(partial(_mixed, back), len(T)), back


def _mixed(back: Coordinates, rows: LocalRows) -> LocalRows:
    def mix(X: Any) -> Array:
        X = X.toarray() if scipy.sparse.issparse(X) else X
        return np.asarray((X[:, -len(back.mean) :] - back.mean) @ back.T)

    return replace(rows, X=rows.map(mix), names=None)
