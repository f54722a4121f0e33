"""`LinearModel`, and linear, logistic and Poisson regression as instances of it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import expit, logit

from costfn._inputs import Array, finite_array, real_array
from costfn._threads import one_blas_thread
from costfn.models._fit import Fit, apply_to_rows, check_block, check_finite, check_lam
from costfn.models._labels import encode_binary, given_classes
from costfn.models._least_squares import solve_normal, solve_wide
from costfn.models._moments import moments
from costfn.models._pass import Curvature, Family, Loss, cost, scores
from costfn.models._rows import LocalRows, Rows, as_rows
from costfn.models._solver import solve
from costfn.models._task import Task, has_ones

NORMAL_EQUATION_LIMIT = 20_000


def flat_theta(theta: Any, columns: int | None = None, name: str = "theta") -> Array:
    array = finite_array(theta, name)
    if array.squeeze().ndim > 1 or not array.size:
        raise ValueError(f"{name} has shape {array.shape}. Expected a flat vector or a column.")
    check_width(array.size, columns, name)
    return array.ravel()


def check_width(width: int, columns: int | None, name: str = "theta") -> None:
    if columns is not None and width not in (columns, columns + 1):
        raise ValueError(
            f"{name} has {width} entries per score but X has {columns} columns. Expected "
            f"{columns + 1} (the intercept first), or {columns} if X starts with the ones."
        )


def predict_scores(link: Callable[[Array], Array] | None, theta: Array, X: Any) -> Any:
    """link(X @ theta), for X with or without the ones."""
    width = theta.shape[-1]
    return apply_to_rows(partial(_linked, link), theta, X, (width - 1, width))


def _linked(link: Callable[[Array], Array] | None, theta: Array, X: Any) -> Array:
    z = scores(theta, X)
    check_block(X, z)
    return z if link is None else link(z)


class LinearModel:
    """J = mean(value) + lam / (2m) * w @ w, where value, slope = loss(X @ theta, y).

    `loss(z, y)` gets flat float64 arrays for a block of rows, perhaps on several threads at once,
    and returns each row's loss and its derivative in z. `curvature(z, y)`, the second derivative,
    is differenced from the slope if omitted. `predict` returns `inverse_link(z)`, or z.

    theta[0] is the intercept and w is the rest. X may have the leading ones or leave them out.
    """

    _quadratic = False

    def __init__(
        self,
        loss: Loss,
        *,
        curvature: Curvature | None = None,
        inverse_link: Callable[[Array], Array] | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(loss):
            raise TypeError(f"loss is {loss!r}. Expected a function loss(z, y) -> (value, slope).")
        self.name = name or f"LinearModel({getattr(loss, '__name__', 'loss')})"
        self._link = inverse_link
        checked = partial(_checked_loss, loss)
        self._family = Family(checked, curvature or partial(_differenced_curvature, checked))

    def __repr__(self) -> str:
        return self.name

    def _targets(self, rows: Rows, classes: Any) -> tuple[Rows, Array | None]:
        if classes is not None:
            raise TypeError(f"{self.name} has no classes. Leave out classes=.")
        return rows.with_y(partial(real_array, name="y")), None

    def cost_function(
        self, theta: Any, X: Any, y: Any, lam: float = 0.0, *, classes: Any = None
    ) -> tuple[float, Array]:
        """J and its gradient, which is shaped like theta."""
        lam, rows = check_lam(lam), as_rows(X, y)
        flat = flat_theta(theta, rows.n)
        rows = self._targets(rows, classes)[0]
        J, grad = cost(self._family.loss, flat, rows, lam)
        check_finite(rows, J, grad)
        return J, grad.reshape(np.shape(theta))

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
        """Minimize J. `theta` comes back flat, intercept first. The keywords are `minimize`'s."""
        lam, rows = check_lam(lam), as_rows(X, y)
        start = None if theta0 is None else flat_theta(theta0, rows.n, "theta0")
        rows, labels = self._targets(rows, classes)
        result = solve(Task(self._family, rows, lam, 1, self._quadratic), start, keywords)
        return Fit(self.name, result.x, result, lam, labels, *self._predictors(labels))

    def _predictors(self, classes: Array | None) -> tuple[Any, Any]:
        return partial(predict_scores, self._link), None

    def predict(self, theta: Any, X: Any) -> Any:
        """The (m,) predictions for a theta from anywhere."""
        return predict_scores(self._link, flat_theta(theta), X)


def _checked_loss(loss: Loss, z: Array, y: Array) -> tuple[Array, Array]:
    y = y.view()
    y.flags.writeable = False  # It is a view of the user's own array.
    output = loss(z, y)
    shapes = [np.shape(part) for part in output] if isinstance(output, tuple | list) else None
    if shapes != [z.shape, z.shape]:
        raise ValueError(
            f"loss returned {f'shapes {shapes}' if shapes else 'one value'} for z of shape "
            f"{z.shape}. Expected (value, slope), each with one entry per row: do not sum them."
        )
    return real_array(output[0], "The loss's value"), real_array(output[1], "The loss's slope")


def _differenced_curvature(loss: Loss, z: Array, y: Array) -> Array:
    h = 1e-6 * (float(abs(z).mean()) or float(abs(y).mean()) or 1.0)
    return np.asarray((loss(z + h, y)[1] - loss(z - h, y)[1]) / (2 * h))


class _BuiltIn(LinearModel):
    def __init__(self, name: str, family: Family, link: Any = None) -> None:
        self.name, self._family, self._link = name, replace(family, convex=True), link


def _squared_loss(z: Array, y: Array) -> tuple[float, Array]:
    z -= y
    return z.dot(z) / 2, z


def _unit_curvature(z: Array, y: Array) -> Array:
    return np.ones(len(z))


class LinearRegression(_BuiltIn):
    """J = sum((X @ theta - y)**2) / (2m) + lam / (2m) * w @ w."""

    _quadratic = True

    def normal_equation(self, X: Any, y: Any, lam: float = 0.0) -> Array:
        """The flat theta that solves (X.T @ X + lam * diag(0, 1, ..., 1)) theta = X.T @ y.

        Of several solutions, as with duplicate columns or too few rows, it is the shortest.
        """
        lam, rows = check_lam(lam), self._targets(as_rows(X, y), None)[0]
        wide = isinstance(rows, LocalRows) and rows.n > max(rows.m, 200)
        if (rows.m if wide else rows.n) > NORMAL_EQUATION_LIMIT or (
            wide and rows.m * rows.n > 2**30
        ):
            raise ValueError(
                f"X is {rows.m} x {rows.n}, too large for a direct solution (the limit is "
                f"{NORMAL_EQUATION_LIMIT} on the shorter side). Use linear.fit."
            )
        if wide and isinstance(rows, LocalRows) and rows.y is not None:
            rows.require_finite()
            dense = rows.X.toarray() if scipy.sparse.issparse(rows.X) else rows.X[:]
            return solve_wide(real_array(dense, "X")[:, int(has_ones(rows)) :], rows.y, lam)
        with one_blas_thread():
            stats = moments(rows, full=True)
            stats = stats.without_first() if stats.starts_with_ones else stats
            return solve_normal(_squared_loss, rows, stats, lam)


def log_loss(z: Array, y: Array) -> tuple[float, Array]:
    """-y log h - (1 - y) log(1 - h) summed, and h - y, each to full precision at any z."""
    sign = 1.0 - 2.0 * y
    z *= sign  # Now the loss is log(1 + exp(z)) and the slope is sign * sigmoid(z).
    odds = np.exp(z)
    denominator = odds + 1
    total = _sum_of_logs(denominator) if z.size >= 2048 else 0.0
    if not 0.01 * z.size < total < np.inf:
        total = np.log1p(odds).sum()
    if total == np.inf:
        return np.logaddexp(0, z).sum(), sign * expit(z)
    sign *= odds
    sign /= denominator
    return total, sign


def _sum_of_logs(values: Array) -> float:
    """One log per 16 values, since logs are the dearest step. It is exact to 1e-16 per value."""
    flat = values.ravel("K")
    whole = len(flat) - len(flat) % 16
    products = flat[:whole].reshape(16, -1).prod(axis=0)
    return float(np.log(products).sum()) + math.log(math.prod(flat[whole:].tolist()))


def _logistic_curvature(z: Array, y: Array) -> Array:
    odds = np.exp(-abs(z))
    curvature: Array = odds / (1 + odds) ** 2
    return curvature


def _sigmoid(z: Array) -> Array:
    # Fits pickle their links, and pickle would find a bare ufunc in any module that imported it.
    return np.asarray(expit(z))


def _rate(z: Array, y: Any = None) -> Array:
    """Poisson's mean, which is also its curvature."""
    return np.asarray(np.exp(z))


def pick_label(classes: Array, z: Array) -> Array:
    """The label with the highest score. One score per row means classes[1] from 0 up."""
    single = z.ndim == 1 or z.shape[1] == 1
    return classes.take((z.ravel() >= 0).view(np.uint8) if single else z.argmax(axis=1))


class LogisticRegression(_BuiltIn):
    """J = -mean(y log h + (1 - y) log(1 - h)) + lam / (2m) * w @ w, for h = sigmoid(X @ theta).

    y holds 0 and 1, or any two labels, of which the later in sorted order counts as 1.
    """

    def _targets(self, rows: Rows, classes: Any) -> tuple[Rows, Array | None]:
        return encode_binary(rows, classes)

    def _predictors(self, classes: Array | None) -> tuple[Any, Any]:
        assert classes is not None
        return partial(predict_scores, partial(pick_label, classes)), partial(
            predict_scores, _sigmoid
        )

    def predict(self, theta: Any, X: Any, *, classes: Any = None) -> Any:
        """(m,) labels: 1, or classes[1], where h >= 0.5."""
        return predict_scores(partial(pick_label, given_classes(classes, 2)), flat_theta(theta), X)

    def predict_proba(self, theta: Any, X: Any) -> Any:
        """h, the (m,) probabilities of class 1."""
        return predict_scores(expit, flat_theta(theta), X)


def _poisson_loss(z: Array, y: Array) -> tuple[float, Array]:
    rate = np.exp(z)
    total = rate.sum() - y.dot(z)
    rate -= y
    return total, rate


def _counts(y: Array) -> Array:
    y = real_array(y, "y")
    if y.min() < 0:
        raise ValueError(
            f"y holds {y.min():g}. Poisson regression expects counts or rates, 0 or more; "
            "for signed targets use `linear`."
        )
    return y


class PoissonRegression(_BuiltIn):
    """J = mean(exp(z) - y * z) + lam / (2m) * w @ w, for z = X @ theta. It predicts exp(z)."""

    def _targets(self, rows: Rows, classes: Any) -> tuple[Rows, Array | None]:
        return super()._targets(rows.with_y(_counts), classes)


LOGISTIC = Family(log_loss, _logistic_curvature, convex=True, intercept=logit)
linear = LinearRegression("linear", Family(_squared_loss, _unit_curvature, intercept=float))
logistic = LogisticRegression("logistic", LOGISTIC)
poisson = PoissonRegression("poisson", Family(_poisson_loss, _rate, intercept=np.log), _rate)
