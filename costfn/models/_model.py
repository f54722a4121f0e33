"""What the models share: the start of every `fit`, and the checks of theta."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from costfn._inputs import Array, finite_array
from costfn._result import Result
from costfn._threads import one_blas_thread
from costfn.models._data.columns import Columns
from costfn.models._data.entry import as_rows
from costfn.models._data.rows import Rows, check_finite, has_ones
from costfn.models._fitted import Fit
from costfn.models._fitting.request import Request
from costfn.models._loss.penalty import check_lam, with_l1
from costfn.models._predictor import Predictor, no_offset


def begin_fit[SomeRows: Rows](
    X: Any, y: Any, lam: Any, keywords: dict[str, Any], read: Callable[[Any, Any], SomeRows]
) -> tuple[Request, SomeRows, float]:
    """Start the clock, and check the keywords and lam before any work on the data."""
    request, lam = Request.begin(keywords), check_lam(lam)
    return request, read(X, y), lam


class RowModel(ABC):
    """A model whose J is a mean over the rows, plus the penalty.

    With M = sum(weights), J = (sum(weights * loss) + lam / 2 * w @ w + l1 * sum(abs(w))) / M.
    """

    _takes_l1 = _takes_offset = False

    @property
    @abstractmethod
    def _predictor(self) -> Predictor: ...

    @abstractmethod
    def _theta(self, theta: Any, columns: int | None = None, name: str = "theta") -> Array:
        """theta in the model's own shape, checked against X's number of columns."""

    @abstractmethod
    def _targets(self, rows: Rows, classes: Any, theta: Array | None) -> tuple[Rows, Array | None]:
        """The rows with y as the loss takes it, and the label of each class."""

    @abstractmethod
    def _cost(self, theta: Array, rows: Rows, lam: float) -> tuple[float, Array]: ...

    @abstractmethod
    def _solve(
        self, rows: Rows, lam: float, l1: float, labels: Any, start: Array | None, request: Request
    ) -> Result: ...

    def _start(self, theta0: Any, columns: int) -> Array | None:
        return None if theta0 is None else self._theta(theta0, columns, "theta0")

    def _checked_l1(self, l1: Any) -> float:
        if (checked := check_lam(l1, "l1")) and not self._takes_l1:
            raise TypeError(f"{self} takes no L1 penalty. Leave out l1=, and use lam.")
        return checked

    def _read(self, X: Any, y: Any, weights: Any, offset: Any, afresh: bool = False) -> Rows:
        rows = as_rows(X, y, weights=weights, offset=offset, afresh=afresh)
        if "offset" in rows.extras and not self._takes_offset:
            raise no_offset(self)
        return rows

    def cost_function(
        self,
        theta: Any,
        X: Any,
        y: Any,
        lam: float = 0.0,
        *,
        weights: Any = None,
        offset: Any = None,
        l1: float = 0.0,
        classes: Any = None,
    ) -> tuple[float, Array]:
        """J and its gradient, shaped like theta. `classes` is needed if y leaves them ambiguous.

        `weights` and `offset` have one entry per row. At a weight of 0, `l1` adds no slope.
        """
        lam, rows = check_lam(lam), self._read(X, y, weights, offset)
        checked = self._theta(theta, rows.n)
        rows = self._targets(rows, classes, checked)[0]
        J, grad = self._cost(checked, rows, lam)
        check_finite(rows, J, grad)
        if l1 != 0:
            J, grad = with_l1(checked, J, grad, self._checked_l1(l1) / rows.mass)
        return J, grad if checked is theta else grad.reshape(np.shape(theta))

    def fit(
        self,
        X: Any,
        y: Any,
        lam: float = 0.0,
        *,
        weights: Any = None,
        offset: Any = None,
        l1: float = 0.0,
        theta0: Any = None,
        classes: Any = None,
        **keywords: Any,
    ) -> Fit:
        """Minimize J. With `l1`, the zeros in theta are exact. The keywords are `minimize`'s."""
        l1, read = (
            self._checked_l1(l1),
            partial(self._read, weights=weights, offset=offset, afresh=True),
        )
        request, rows, lam = begin_fit(X, y, lam, keywords, read)
        start = self._start(theta0, rows.n)
        if start is not None and self._predictor.features(start) < rows.n and not has_ones(rows):
            rows.require_finite()
            raise ValueError(
                f"X has {rows.n} columns, but {self if theta0 is None else 'theta0'} is for "
                f"{rows.n - 1} features, and the first column is not all ones. Drop the extra "
                "column, or give every column a weight besides the intercept."
            )
        rows, labels = self._targets(rows, classes, start)
        with one_blas_thread():
            result = self._solve(rows, lam, l1, labels, start, request)
        columns = Columns(rows.n, self._predictor.features(result.x) < rows.n, rows.names)
        return Fit(
            repr(self),
            result.x,
            result,
            lam,
            labels,
            columns,
            self._predictor,
            l1=l1,
            weighted="weights" in rows.extras,
            has_offset="offset" in rows.extras,
            _model=self if self._predictor.kind == "own" else None,
        )


def built_in(name: str) -> RowModel:
    """A built-in model is pickled and copied as its name."""
    model: RowModel = getattr(importlib.import_module("costfn.models"), name)
    return model


def check_width(width: int, columns: int | None, name: str = "theta") -> None:
    if columns is not None and width not in (columns, columns + 1):
        raise ValueError(
            f"{name} has {width} entries per score but X has {columns} columns. Expected "
            f"{columns + 1} (the intercept first), or {columns} if X starts with the ones."
        )


def sized_theta(theta: Any, size: int, model: object) -> Array:
    """A theta, flattened, that must have `size` entries."""
    array = finite_array(theta, "theta")
    if array.size != size or array.squeeze().ndim > 1:
        raise ValueError(
            f"theta has shape {array.shape}, but {model} has {size} parameters. Expected one "
            "vector, with each matrix unrolled column by column (costfn.octave.unroll)."
        )
    return array.ravel()
