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
from costfn.models._fitting.coordinates import Coordinates, Mixture
from costfn.models._fitting.least_squares import triangle
from costfn.models._fitting.moments import Moments
from costfn.models._fitting.newton import correlation, is_singular, unit_coordinates
from costfn.models._fitting.task import Task
from costfn.models._loss.one_pass import scores

FAINT = 1e-10  # An eigenvalue of the columns' correlations that has few digits left.


def redundancies(rows: Rows, stats: Moments, lam: float) -> tuple[Array | None, bool]:
    """A projector onto the directions of u that change no score, and whether more are faint."""
    gram = correlation(stats, lam / rows.mass)
    if not gram.size or not is_singular(gram - FAINT * np.eye(len(gram))):
        return None, False
    values, vectors = np.linalg.eigh(gram)
    weak = vectors[:, values < FAINT]
    weak = np.c_[np.zeros(weak.shape[1]), weak.T]
    directions = unit_coordinates(stats, lam / rows.mass).theta(weak)
    # The Gram matrix cannot tell 1e-8 from 0, but the scores can.
    (squares,) = rows.reduce(partial(_score_squares, directions))
    null = weak[np.sqrt(squares / rows.mass) <= _rounding(directions[:, 1:], stats)]
    return null.T @ null, len(null) < len(weak)


def _score_squares(directions: Array, X: Any, y: Any, **extras: Array) -> tuple[Array]:
    return (weigh(scores(directions, X) ** 2, extras.get("weights")).sum(axis=0),)


def _rounding(weights: Array, stats: Moments) -> Array:
    """For each row of weights, the spread of scores that counts as none."""
    mean, units = unit_coordinates(stats, 0.0)
    return np.asarray(1e-13 * abs(weights) @ (5 / units + abs(mean)))


def untangled(task: Task, stats: Moments) -> tuple[Rows, Mixture]:
    """A copy of X whose columns are well apart, or 0, and the way back to X's own theta.

    A column with a bound stays as it is. The intercept must have none.
    """
    mean, units = unit_coordinates(stats, 0.0)
    n = len(units)
    free = task.box.free_columns[1:] if task.box else np.ones(n, bool)
    R = triangle(task.rows, stats)[:, :n] / np.sqrt(stats.mass)
    R, T = np.pad(R, ((0, max(n - len(R), 0)), (0, 0))), np.eye(n)
    if task.lam:
        # A rotation keeps the penalty. Jacobi's method holds for columns of any scales.
        T[np.ix_(free, free)] = scipy.linalg.lapack.dgejsv(R[:, free], joba=0, jobu=3)[2]
    else:
        T[np.ix_(free, free)] = units[free, None] * _stand_ins((R * units)[:, free])
    felt = ~free | (np.linalg.norm(R @ T, axis=0) > _rounding(T.T, stats))
    return task.rows.with_X(partial(_mixed, mean, T * felt), n), Mixture(Coordinates(mean, T), felt)


def _stand_ins(R: Array) -> Array:
    """Each faint direction replaces a column that has much part in it, so messages still hold."""
    _, spreads, directions = np.linalg.svd(R)
    faint = directions[spreads**2 < FAINT]
    mix = np.eye(R.shape[1]) - faint.T @ faint
    mix[:, scipy.linalg.qr(faint, mode="r", pivoting=True)[1][: len(faint)]] = faint.T
    return np.asarray(mix)


def _mixed(mean: Array, T: Array, rows: LocalRows) -> LocalRows:
    def mix(X: Any) -> Array:
        X = X.toarray() if scipy.sparse.issparse(X) else X
        return np.asarray((X[:, -len(mean) :] - mean) @ T)

    return replace(rows, X=rows.map(mix), names=None)
