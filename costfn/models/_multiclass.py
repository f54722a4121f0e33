"""Softmax and one-vs-all. theta is (K, n + 1): one row per class, in sorted label order."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from costfn._inputs import Array, finite_array
from costfn._result import ConvergenceWarning, History, Result, Status, quietly, warn
from costfn.models._fit import Fit, check_finite, check_lam
from costfn.models._labels import encode, given_classes
from costfn.models._linear import LOGISTIC, check_width, log_loss, pick_label, predict_scores
from costfn.models._pass import Family, Loss, cost
from costfn.models._rows import Rows, as_rows
from costfn.models._solver import solve
from costfn.models._task import Task


def _class_theta(theta: Any, columns: int | None = None, name: str = "theta") -> Array:
    array = finite_array(theta, name)
    if array.ndim != 2 or len(array) < 2:
        raise ValueError(
            f"{name} has shape {array.shape}. Expected (K, n + 1), one row per class: "
            f"try {name}.reshape(K, -1)."
        )
    check_width(array.shape[1], columns, name)
    return array


class _Multiclass:
    name: str
    _loss: Loss
    _probabilities: Callable[[Array], Array]

    def __repr__(self) -> str:
        return self.name

    def cost_function(
        self, theta: Any, X: Any, y: Any, lam: float = 0.0, *, classes: Any = None
    ) -> tuple[float, Array]:
        """J and its (K, n + 1) gradient. `classes` is needed if y leaves the rows ambiguous."""
        lam, rows = check_lam(lam), as_rows(X, y)
        theta = _class_theta(theta, rows.n)
        rows = encode(rows, classes, len(theta))[0]
        J, grad = cost(self._loss, theta, rows, lam)
        check_finite(rows, J, grad)
        return J, grad

    def fit(
        self,
        X: Any,
        y: Any,
        lam: float = 0.0,
        *,
        theta0: Any = None,
        classes: Any = None,
        **keywords: Any,
    ) -> Fit:
        """Minimize J. The keywords are `minimize`'s."""
        lam, rows = check_lam(lam), as_rows(X, y)
        start = None if theta0 is None else _class_theta(theta0, rows.n, "theta0")
        rows, labels = encode(rows, classes, None if start is None else len(start))
        result = self._solve(rows, lam, labels, start, keywords)
        links = (partial(pick_label, labels), self._probabilities)
        predict, predict_proba = (partial(predict_scores, link) for link in links)
        return Fit(self.name, result.x, result, lam, labels, predict, predict_proba)

    def _solve(
        self, rows: Rows, lam: float, labels: Array, start: Array | None, keywords: dict[str, Any]
    ) -> Result:
        raise NotImplementedError

    def predict(self, theta: Any, X: Any, *, classes: Any = None) -> Any:
        """The (m,) most likely labels: from `classes`, or else 0..K-1."""
        theta = _class_theta(theta)
        return predict_scores(partial(pick_label, given_classes(classes, len(theta))), theta, X)

    def predict_proba(self, theta: Any, X: Any) -> Any:
        """(m, K) probabilities. Each row sums to 1."""
        return predict_scores(self._probabilities, _class_theta(theta), X)


def _softmax(z: Array, y: Any = None) -> Array:
    # With classes as rows, each reduction runs over long contiguous vectors.
    odds = np.array(z.T, order="C")
    odds -= odds.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds.T


def _cross_entropy(z: Array, y: Array) -> tuple[float, Array]:
    own = (y, np.arange(len(y)))
    odds = np.array(z.T, order="C")
    odds -= odds.max(axis=0)
    own_score = odds[own]
    np.exp(odds, out=odds)
    # Summing the rivals apart keeps the digits of a nearly certain row.
    own_odds, odds[own] = odds[own], 0
    rivals = odds.sum(axis=0)
    odds[own] = -rivals
    odds /= rivals + own_odds
    return np.log1p(rivals + (own_odds - 1)).sum() - own_score.sum(), odds.T


class Softmax(_Multiclass):
    """J = -mean(log softmax(X @ theta.T)[y]) + lam / (2m) * sum(theta[:, 1:]**2)."""

    name = "softmax"
    _loss = staticmethod(_cross_entropy)
    _probabilities = staticmethod(_softmax)

    def _solve(
        self, rows: Rows, lam: float, labels: Array, start: Array | None, keywords: dict[str, Any]
    ) -> Result:
        family = Family(_cross_entropy, _softmax, convex=True)
        return solve(Task(family, rows, lam, len(labels)), start, keywords)


def one_hot_log_loss(z: Array, y: Array) -> tuple[float, Array]:
    """The log loss of each column of z against "y is this column". A lone column is class 1."""
    return log_loss(z, (y == np.arange(z.shape[1])[:, None] + (z.shape[1] == 1)).T)


def _shares(z: Array) -> Array:
    return _softmax(scipy.special.log_expit(z))


class OneVsAll(_Multiclass):
    """J is the sum of K logistic costs, each for one class against the rest.

    The classes are fitted one by one, and `result` reports them as if they ran side by side:
    `max_iter` and `max_evals` apply to each, and a callback sees one class's row at a time.
    """

    name = "one_vs_all"
    _loss = staticmethod(one_hot_log_loss)
    _probabilities = staticmethod(_shares)

    def _solve(
        self, rows: Rows, lam: float, labels: Array, start: Array | None, keywords: dict[str, Any]
    ) -> Result:
        if any(keywords.get(name) is not None for name in ("bounds", "hess")):
            joint = Family(one_hot_log_loss, LOGISTIC.curvature)
            return solve(Task(joint, rows, lam, len(labels)), start, keywords)
        results: list[Result] = []
        began = time.perf_counter()
        for k in range(len(labels)):
            own = dict(keywords)
            if own.get("max_time") is not None:
                left = own["max_time"] - (time.perf_counter() - began)
                own["max_time"] = max(left / (len(labels) - k), 1e-9)
            if any(result.interrupted for result in results):
                own["max_evals"] = 1
            task = Task(LOGISTIC, rows.with_y(partial(np.equal, k)), lam)
            with quietly():
                results.append(solve(task, None if start is None else start[k], own))
        return _side_by_side(results, labels, keywords)


def _side_by_side(results: list[Result], labels: Array, keywords: dict[str, Any]) -> Result:
    nit = max(result.nit for result in results)

    def column(name: str) -> Array:
        series = [getattr(result.history, name) for result in results]
        return np.array([np.pad(values, (0, nit + 1 - len(values)), "edge") for values in series])

    fun, nfev, seconds = column("fun").sum(0), column("nfev").max(0), column("seconds").sum(0)
    grad_norm = np.linalg.norm(column("grad_norm"), axis=0)
    failed = [k for k, result in enumerate(results) if not result.success]
    asked = {Status.stopped} | {Status(name) for name in Status if keywords.get(name) is not None}
    unasked = [k for k in failed if results[k].status not in asked or results[k].interrupted]
    telling = (unasked or failed or [0])[0]
    message = results[telling].message
    if failed:
        share = f"{len(failed)} of {len(labels)} did not converge"
        message = f"Class {labels.tolist()[telling]!r} ({share}): {message}"
    if unasked:
        warn(message, ConvergenceWarning)
    return replace(
        results[telling],
        x=np.array([result.x for result in results]),
        fun=sum(result.fun for result in results),
        jac=np.array([result.jac for result in results]),
        message=message,
        nit=nit,
        nfev=max(result.nfev for result in results),
        history=History(fun, grad_norm, nfev, seconds, None, np.c_[nfev, seconds, fun]),
        interrupted=any(result.interrupted for result in results),
    )


softmax = Softmax()
one_vs_all = OneVsAll()
