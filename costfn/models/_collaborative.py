"""Collaborative filtering, with work proportional to the observed ratings."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from costfn._inputs import Array, finite_array, real_array, whole_number
from costfn._minimize import check_keywords, minimize
from costfn._threads import one_blas_thread
from costfn.models._fit import Fit, check_lam, sized_theta
from costfn.models._parallel import add, fold
from costfn.models._rows import check_sizes, vector


class CollaborativeFilter:
    """J = sum((items[i] @ users[j] - y)**2) / 2 + lam / 2 * theta @ theta, with no 1/m.

    X is an (m, 2) array of 0-based (item, user) pairs, and y their ratings. theta is the
    (n_items, n_features) matrix and then the (n_users, n_features) one, column by column.
    """

    def __init__(self, n_items: int, n_users: int, n_features: int, *, seed: int = 0) -> None:
        self.n_items = whole_number(n_items, "n_items", 1)
        self.n_users = whole_number(n_users, "n_users", 1)
        self.n_features = whole_number(n_features, "n_features", 1)
        self.size = (self.n_items + self.n_users) * self.n_features
        self.seed = seed

    def __repr__(self) -> str:
        return f"CollaborativeFilter({self.n_items}, {self.n_users}, {self.n_features})"

    @staticmethod
    def observed(Y: Any, R: Any) -> tuple[Array, Array]:
        """X and y from the coursework's (items, users) ratings Y and its mask R."""
        Y, R = np.asarray(Y), finite_array(R, "R")
        if Y.ndim != 2 or Y.shape != R.shape:
            raise ValueError(f"Y is {Y.shape} and R is {R.shape}. Expected both (items, users).")
        return np.argwhere(R), real_array(Y[R != 0], "Y")

    def initial_theta(self, seed: int | None = None) -> Array:
        """Small normal values."""
        rng = np.random.default_rng(self.seed if seed is None else seed)
        return 0.1 * rng.normal(size=self.size)

    def factors(self, theta: Any) -> tuple[Array, Array]:
        """The items' and the users' features: the coursework's X and Theta."""
        parts = np.split(sized_theta(theta, self.size, self), [self.n_items * self.n_features])
        items, users = (part.reshape(self.n_features, -1).T.copy() for part in parts)
        return items, users

    def _pairs(self, X: Any) -> Array:
        """X as a (2, m) integer array."""
        pairs = np.atleast_2d(np.asarray(X))
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError(
                f"X has shape {pairs.shape}. Expected (m, 2) pairs of (item, user). "
                "CollaborativeFilter.observed(Y, R) makes them from a matrix of ratings."
            )
        if pairs.dtype.kind not in "iu":
            pairs = finite_array(pairs, "X")
            if (pairs % 1).any():
                raise ValueError("X holds fractions. Expected whole item and user numbers.")
        indices = np.array(pairs.T, dtype=np.intp, order="C")
        for column, (kind, count) in enumerate([("item", self.n_items), ("user", self.n_users)]):
            # As unsigned numbers, negative ones are out of range too.
            outside = indices[column].view(np.uintp) >= count
            if outside.any():
                row = int(outside.argmax())
                raise ValueError(
                    f"X[{row}, {column}] is {kind} {indices[column, row]}. Expected 0 to "
                    f"{count - 1}; if your numbers start at 1, subtract 1."
                )
        return indices

    def _data(self, X: Any, y: Any) -> tuple[Array, Array]:
        pairs, ratings = self._pairs(X), real_array(vector(y), "y")
        check_sizes(pairs.shape[1], len(ratings))
        return pairs, ratings

    def cost_function(self, theta: Any, X: Any, y: Any, lam: float = 0.0) -> tuple[float, Array]:
        """J and its gradient, which is shaped like theta."""
        flat = sized_theta(theta, self.size, self)
        J, grad = self._cost(flat, *self._data(X, y), check_lam(lam))
        return J, grad.reshape(np.shape(theta))

    def _cost(self, theta: Array, pairs: Array, y: Array, lam: float) -> tuple[float, Array]:
        items, users = self.factors(theta)

        def work(part: slice) -> tuple[float, Array, Array]:
            i, j = pairs[:, part]
            errors = _products(items, users, i, j)
            errors -= y[part]
            by_item = scipy.sparse.coo_array((errors, (i, j)), (self.n_items, self.n_users))
            return errors.dot(errors), by_item @ users, by_item.T @ items

        # Each piece pays for a whole gradient, so it must hold many more ratings than that.
        count = max(len(y) // max(40_000, 8 * (self.n_items + self.n_users)), 1)
        pieces = [slice(k * len(y) // count, (k + 1) * len(y) // count) for k in range(count)]
        squares, *grads = fold(work, pieces, add)
        if not math.isfinite(squares):
            finite_array(y, "y")
        grad = np.concatenate([part.ravel("F") for part in grads]) + lam * theta
        return float(squares + lam * np.square(theta).sum()) / 2, grad

    def fit(
        self,
        X: Any,
        y: Any,
        lam: float = 0.0,
        *,
        theta0: Any = None,
        normalize: bool = False,
        **keywords: Any,
    ) -> "RatingsFit":
        """Minimize J from `initial_theta()`. The keywords are `minimize`'s.

        `normalize=True` fits each rating's distance from its item's mean, so that a user with no
        ratings is predicted the means.
        """
        lam, (pairs, ratings) = check_lam(lam), self._data(X, y)
        check_keywords(keywords)
        finite_array(ratings, "y")
        means = np.zeros(self.n_items)
        if normalize:
            counts = np.bincount(pairs[0], minlength=self.n_items)
            totals = np.bincount(pairs[0], ratings, self.n_items)
            means = np.where(counts > 0, totals / np.maximum(counts, 1), ratings.mean())
        start = self.initial_theta() if theta0 is None else sized_theta(theta0, self.size, self)
        cost = partial(self._cost, pairs=pairs, y=ratings - means[pairs[0]], lam=lam)
        with one_blas_thread():
            result = minimize(cost, start, **keywords)
        rated = np.sort(pairs[1] * self.n_items + pairs[0])
        predict = partial(self.predict, means=means)
        return RatingsFit(
            repr(self), result.x, result, lam, None, predict, means=means, _rated=rated
        )

    def predict(self, theta: Any, X: Any, *, means: Array | None = None) -> Array:
        """The (m,) ratings for (item, user) pairs, plus the items' `means` if given."""
        i, j = self._pairs(X)
        ratings = _products(*self.factors(theta), i, j)
        return ratings if means is None else ratings + np.ravel(means)[i]


def _products(items: Array, users: Array, i: Array, j: Array) -> Array:
    products, ones = np.empty(len(i)), np.ones(items.shape[1])
    size = max(2**15 // items.shape[1], 64)  # The gathered rows stay in cache.
    for start in range(0, len(i), size):
        part = slice(start, start + size)
        terms = items.take(i[part], 0)
        terms *= users.take(j[part], 0)
        np.dot(terms, ones, out=products[part])
    return products


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RatingsFit(Fit):
    """A fitted filter. `means` is what normalization took from each item, or zeros."""

    means: Array
    _rated: Array  # Sorted values of user * n_items + item.

    def recommend(self, user: int, count: int = 10) -> tuple[Array, Array]:
        """The best `count` items that the user has not rated, and their predicted ratings."""
        user, items = whole_number(user, "user"), np.arange(len(self.means))
        ratings = self.predict(np.c_[items, np.full(len(items), user)])
        first, last = np.searchsorted(self._rated, [user * len(items), (user + 1) * len(items)])
        unrated = np.setdiff1d(items, self._rated[first:last] % len(items))
        best = unrated[np.argsort(-ratings[unrated], kind="stable")[: whole_number(count, "count")]]
        return best, ratings[best]
