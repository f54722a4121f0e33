"""What every model's `fit` returns, and the checks that they all make."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from costfn._inputs import Array, finite_array
from costfn._result import Result
from costfn.models._rows import LocalRows, Rows, as_rows, is_dask

# (theta, X_block) -> one output, or one row of outputs, per row of X.
Output = Callable[[Array, Any], Array]


def check_lam(lam: Any) -> float:
    if isinstance(lam, np.ndarray) and lam.size == 1:
        lam = lam.item()
    if not (isinstance(lam, numbers.Real) and 0 <= float(lam) < math.inf):
        raise ValueError(
            f"lam is {lam!r}. Expected a finite number, 0 or more; 0 means no penalty."
        )
    return float(lam)


def check_finite(rows: Rows, J: float, grad: Array) -> None:
    """Scan the data only once a result shows that something is wrong."""
    if not (math.isfinite(J) and np.isfinite(grad).all()):
        rows.require_finite()


def apply_to_rows(output: Output, theta: Array, X: Any, widths: tuple[int, ...]) -> Any:
    """output(theta, X) block by block. A flat X is one row if the model has several features."""
    if not is_dask(X) and np.ndim(X) == 1 and min(widths) > 1 and len(X) in widths:
        X = np.reshape(np.asarray(X), (1, -1))
    rows = as_rows(X, None, need_y=False)
    if rows.n not in widths:
        raise ValueError(
            f"X has {rows.n} columns, but theta is for {min(widths)} features. "
            "Pass the same columns as in training, with one row per example."
        )
    try:
        return rows.map(partial(output, theta))
    except _NotFinite:
        rows.require_finite()
        raise


class _NotFinite(ValueError):
    pass


def check_block(X: Any, sums: Array) -> None:
    """Labels and probabilities would hide a NaN or inf in X, but weighted `sums` of rows do not."""
    if not math.isfinite(sums.sum()):
        try:
            LocalRows(X, None).require_finite()
        except ValueError as error:
            raise _NotFinite(f"In one chunk of the data, {error}") from None


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model: `theta`, the optimizer's `result`, `lam`, and for classifiers `classes`.

    It keeps no data and can be pickled.
    """

    name: str
    theta: Array
    result: Result
    lam: float
    classes: Array | None
    _predict: Callable[[Array, Any], Any]
    _predict_proba: Callable[[Array, Any], Any] | None = None

    def predict(self, X: Any) -> Any:
        """The (m,) predicted values, or labels as they were given."""
        return self._predict(self.theta, X)

    def predict_proba(self, X: Any) -> Any:
        """(m,) probabilities of classes[1] for a binary model; otherwise (m, K), as `classes`."""
        if self._predict_proba is None:
            raise TypeError(f"{self.name} has no class probabilities. Use predict.")
        return self._predict_proba(self.theta, X)

    def __repr__(self) -> str:
        classes = "" if self.classes is None else f", {len(self.classes)} classes"
        summary = repr(self.result).replace("  x      =", "  theta  =")
        return f"{self.name}: {self.theta.size} parameters{classes}, lam={self.lam:g}\n{summary}"


def sized_theta(theta: Any, size: int, model: object) -> Array:
    """A theta, flattened, that must have `size` entries."""
    array = finite_array(theta, "theta")
    if array.size != size or array.squeeze().ndim > 1:
        raise ValueError(
            f"theta has shape {array.shape}, but {model} has {size} parameters. Expected one "
            "vector, with each matrix unrolled column by column (costfn.octave.unroll)."
        )
    return array.ravel()
