"""Learning and validation curves, for any model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from costfn._inputs import Array, whole_number
from costfn._result import ConvergenceWarning, Status, quietly, warn
from costfn.models._fit import Fit, check_lam
from costfn.models._rows import is_dask

COURSE_LAMS = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


@dataclass(frozen=True, eq=False, repr=False)
class Curve:
    """The cost at lam = 0 on training and validation rows, for each of `values`.

    `parameter` says what was varied, "rows" or "lam". `fits` holds each `Fit`.
    """

    parameter: str
    values: Array
    error_train: Array
    error_val: Array
    fits: list[Fit]

    @property
    def best(self) -> float:
        """The value with the lowest validation error."""
        return float(self.values[np.argmin(self.error_val)])

    def __repr__(self) -> str:
        rows = zip(self.values, self.error_train, self.error_val)
        lines = [f"{value:>8g}  {train:>12.6g}  {val:>12.6g}" for value, train, val in rows]
        return "\n".join([f"{self.parameter:>8}  {'error_train':>12}  {'error_val':>12}", *lines])


def learning_curve(
    model: Any,
    X: Any,
    y: Any,
    X_val: Any,
    y_val: Any,
    lam: float = 0.0,
    *,
    sizes: Iterable[int] | None = None,
    **keywords: Any,
) -> Curve:
    """Fit on the first k rows for each k in `sizes`: every k up to 30 rows, else 20 spread out.

    Shuffle sorted data first. The keywords go to `model.fit`.
    """
    if is_dask(X) and not hasattr(X, "chunks"):
        X, y = X.to_dask_array(lengths=True), y.to_dask_array(lengths=True)
    m = X.shape[0] if hasattr(X, "shape") else len(X)
    if sizes is None:
        sizes = range(1, m + 1) if m <= 30 else np.linspace(m / 20, m, 20).round()
    counts = [whole_number(size, "Each size", 1) for size in sizes]
    if not counts or max(counts) > m:
        raise ValueError(f"sizes is {counts}. Expected numbers of rows from 1 to {m}.")
    X = X.tocsr() if hasattr(X, "tocsr") else X
    y = y if is_dask(y) or len(y) != 1 else np.ravel(y)
    cases = [(X if k == m else X[:k], y if k == m else y[:k], lam) for k in counts]
    # All the rows go first: they settle the classes and the layout of theta for every subset.
    whole = None if counts == [m] else _fit_quietly(model, X, y, lam, keywords | {"max_evals": 1})
    return _trace(model, "rows", counts, cases, (X_val, y_val), keywords, whole)


def validation_curve(
    model: Any,
    X: Any,
    y: Any,
    X_val: Any,
    y_val: Any,
    lams: Iterable[float] = COURSE_LAMS,
    **keywords: Any,
) -> Curve:
    """Fit on all training rows for each lam. The keywords go to `model.fit`."""
    values = [check_lam(lam) for lam in lams]
    if not values:
        raise ValueError("lams is empty. Expected the values of lam to try.")
    cases = [(X, y, lam) for lam in values]
    return _trace(model, "lam", values, cases, (X_val, y_val), keywords, None)


def _fit_quietly(model: Any, X: Any, y: Any, lam: float, keywords: dict[str, Any]) -> Fit:
    with quietly():
        fit: Fit = model.fit(X, y, lam, **keywords)
    if fit.result.interrupted:
        raise KeyboardInterrupt
    return fit


def _trace(
    model: Any,
    parameter: str,
    values: list[Any],
    cases: list[tuple[Any, Any, float]],
    validation: tuple[Any, Any],
    keywords: dict[str, Any],
    previous: Fit | None,
) -> Curve:
    fits, errors = [], []
    for X, y, lam in cases:
        warm = {} if previous is None else {"theta0": previous.theta, **_classes(previous)}
        fit = _fit_quietly(model, X, y, lam, keywords | warm)
        fits.append(fit)
        errors.append([_error(model, fit, *data) for data in ((X, y), validation)])
        # A theta that ran off to infinity would be a poor start.
        if fit.result.status is not Status.no_minimum:
            previous = fit
    failed = [
        (value, fit.result)
        for value, fit in zip(values, fits)
        if not fit.result.success and keywords.get(fit.result.status) is None
    ]
    if failed:
        where = ", ".join(f"{value:g}" for value, _ in failed)
        warn(f"No convergence at {parameter} = {where}. {failed[0][1].message}", ConvergenceWarning)
    error_train, error_val = np.array(errors).T
    return Curve(parameter, np.array(values), error_train, error_val, fits)


def _classes(fit: Fit) -> dict[str, Array]:
    return {} if fit.classes is None else {"classes": fit.classes}


def _error(model: Any, fit: Fit, X: Any, y: Any) -> float:
    if (means := getattr(fit, "means", None)) is not None:
        y = np.ravel(y) - means[np.asarray(X)[:, 0].astype(int)]
    return float(model.cost_function(fit.theta, X, y, 0.0, **_classes(fit))[0])
