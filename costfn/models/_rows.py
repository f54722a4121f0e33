"""X and y as blocks of rows: the one way in which a model reads its data."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from operator import iadd
from typing import Any, Protocol

import numpy as np
import scipy.sparse

from costfn._inputs import Array, first_non_finite, real_array
from costfn._threads import one_blas_thread
from costfn.models._parallel import Combine, add, fold

BLOCK_ENTRIES = 2**18  # 2 MB stays in cache between X @ theta and X.T @ slope.
BLOCK_ROWS = 2**14
UNTHREADED_ENTRIES = 2**13  # BLAS uses one thread anyway, and limiting it would double the time.
BlockFunction = Callable[[Any, Any], Any]
Converter = Callable[[Array], Array]


class Rows(Protocol):
    """Data in memory or on Dask. A block of X is float64, dense or sparse, and never empty."""

    @property
    def m(self) -> int: ...

    @property
    def n(self) -> int: ...

    @property
    def remote(self) -> bool: ...

    @property
    def sparse(self) -> bool: ...

    def reduce(self, function: BlockFunction, combine: Combine = add) -> Any:
        """Combine function(X_block, y_block) over all blocks: one pass."""

    def map(self, function: Callable[[Any], Array]) -> Any:
        """Stack function(X_block) over all blocks."""

    def on_sample(self, stride: int, action: Callable[["LocalRows"], Any]) -> Any:
        """action(one row in `stride`), computed where the data is."""

    def with_y(self, convert: Converter) -> "Rows": ...

    def take(self, rows: Any) -> "Rows": ...

    def labels(self) -> Array:
        """The sorted distinct values of y."""

    def require_finite(self) -> None:
        """Scan the data, and raise at the first NaN or inf."""


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def as_rows(X: Any, y: Any, *, need_y: bool = True) -> Rows:
    """Check the shapes of X and y, without copying X or reading through it."""
    if y is None and need_y:
        raise TypeError("y is None. Expected one target or label per row of X.")
    if isinstance(X, LocalRows) or getattr(X, "remote", None) is True:
        rows: Rows = X
        return rows
    if is_dask(X) or is_dask(y):
        from costfn.models._dask import dask_rows

        return dask_rows(X, y)
    rows = LocalRows(matrix(X), None if y is None else vector(y))
    check_sizes(rows.m, None if rows.y is None else len(rows.y), need_rows=need_y)
    return rows


def check_sizes(m: int, labels: int | None, *, need_rows: bool = True) -> None:
    if labels is not None and labels != m:
        raise ValueError(
            f"X has {m} rows but y has {labels} entries. Expected one entry of y per row; "
            "if X has one column per example, pass X.T."
        )
    if need_rows and not m:
        raise ValueError("X has no rows. Expected at least one example; check how it was filtered.")


def vector(y: Any) -> Array:
    array = np.atleast_1d(np.asarray(y))
    if array.squeeze().ndim > 1:
        raise ValueError(
            f"y has shape {array.shape}. Expected a flat vector or a column, with one value per "
            "row of X. For one-hot labels, pass y.argmax(axis=1)."
        )
    return array.reshape(-1)


def matrix(X: Any) -> Any:
    """Something with .shape whose row slices are cheap."""
    if scipy.sparse.issparse(X):
        real_array(np.zeros(0, X.dtype), "X")
        return X if X.format in ("csr", "csc") else X.tocsr()
    if hasattr(X, "columns") and hasattr(X, "iloc"):
        return _frame(X)
    array = np.asarray(X) if isinstance(X, np.ndarray) else real_array(X, "X")
    if array.dtype.kind not in "biuf":
        array = real_array(array, "X")
    if array.ndim > 2:
        raise ValueError(
            f"X has shape {array.shape}. Expected (m, n), one row per example: "
            "try X.reshape(len(X), -1)."
        )
    return array if array.ndim == 2 else array.reshape(-1, 1)


def _frame(frame: Any) -> Any:
    check_numeric_columns(frame)
    if frame.shape[1] and all(isinstance(dtype, np.dtype) for dtype in frame.dtypes):
        head = frame.iloc[:2].to_numpy()
        if not len(head) or np.may_share_memory(head, frame.iloc[:2, 0].to_numpy()):
            return frame.to_numpy()  # One block of memory, so this is a view.
    return _Columns(frame)


def check_numeric_columns(frame: Any) -> None:
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise TypeError(
                f"Column {name!r} of X has dtype {dtype}. Expected numbers: convert it with "
                "astype, encode it with pandas.get_dummies, or drop it."
            )


class _Columns:
    """A DataFrame whose columns lie apart in memory. Only one block at a time is assembled."""

    def __init__(self, frame: Any) -> None:
        self.shape = frame.shape
        self.columns = [
            column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
            for _, column in frame.items()
        ]

    def __getitem__(self, rows: Any) -> Array:
        count = len(range(self.shape[0])[rows]) if isinstance(rows, slice) else len(rows)
        block = np.empty((count, self.shape[1]), order="F")
        for j, column in enumerate(self.columns):
            part = column[rows]
            block[:, j] = (
                part if isinstance(part, np.ndarray) else part.to_numpy(float, na_value=np.nan)
            )
        return block


def _compressed(
    kind: Any, shape: tuple[int, int], data: Array, indices: Array, starts: Array
) -> Any:
    """A sparse view. SciPy's constructor, which .T also calls, would copy these slices."""
    view = kind(shape)
    view.data, view.indices, view.indptr = data, indices, starts
    return view


def column_sums(weights: Array, X: Any) -> Any:
    """weights.T @ X, for a block."""
    if not isinstance(X, np.ndarray):
        return (X.transposed_view if hasattr(X, "transposed_view") else X.T).dot(weights).T
    # For a short result @ keeps the GIL. np.dot frees it, but would copy a strided X.
    return np.dot(weights.T, X) if X.flags.forc else weights.T @ X


class LocalRows:
    """Rows on this machine, in memory or in a memmap."""

    remote = False
    block_entries = BLOCK_ENTRIES

    def __init__(self, X: Any, y: Array | None, first_row: int = 0, threads: int = 0) -> None:
        self.X, self.y, self.first_row, self.threads = X, y, first_row, threads
        self.m: int = X.shape[0]
        self.n: int = X.shape[1]
        self.sparse: bool = scipy.sparse.issparse(X)

    @cached_property
    def _slices(self) -> list[slice]:
        if not self.sparse:
            size = min(max(self.block_entries // max(self.n, 1), 64), BLOCK_ROWS)
        elif self.X.format == "csr":
            # Each block pays O(n) for its share of the gradient.
            size = max(max(BLOCK_ENTRIES // 2, 8 * self.n) * self.m // max(self.X.nnz, 1), 1)
        else:
            size = self.m
        count = max(-(-self.m // max(size, 1)), 1)
        return [slice(k * self.m // count, (k + 1) * self.m // count) for k in range(count)]

    @cached_property
    def _sparse_blocks(self) -> dict[int, Any]:
        X, blocks = self.X, {}
        if X.format != "csr":
            return {0: scipy.sparse.csc_array(X)}
        for rows in self._slices:
            starts = X.indptr[rows.start : rows.stop + 1]
            span, count = slice(starts[0], starts[-1]), rows.stop - rows.start
            parts = (X.data[span], X.indices[span], starts - starts[0])
            block = _compressed(scipy.sparse.csr_array, (count, self.n), *parts)
            block.transposed_view = _compressed(scipy.sparse.csc_array, (self.n, count), *parts)
            blocks[rows.start] = block
        return blocks

    def _block(self, rows: slice) -> Any:
        if self.sparse:
            return self._sparse_blocks[rows.start]
        block = self.X[rows]
        # BLAS takes nothing else. Chunks that came over a network are often not aligned.
        regular = 8 in block.strides and min(block.strides) > 0 and block.flags.aligned
        if block.dtype != np.float64 or not regular:
            block = block.astype(np.float64, order="K")
        return block

    def reduce(self, function: BlockFunction, combine: Combine = add) -> Any:
        y = self.y

        def work(rows: slice) -> Any:
            return function(self._block(rows), None if y is None else y[rows])

        if len(self._slices) > 1:
            return fold(work, self._slices, combine, self.threads)
        tiny = self.m * self.n <= UNTHREADED_ENTRIES
        with nullcontext() if tiny else one_blas_thread(), np.errstate(all="ignore"):
            return work(self._slices[0])

    def map(self, function: Callable[[Any], Array]) -> Any:
        return np.concatenate(self.reduce(lambda X, _: [function(X)], iadd))

    def with_y(self, convert: Converter) -> "LocalRows":
        assert self.y is not None
        return LocalRows(self.X, convert(self.y), self.first_row, self.threads)

    def take(self, rows: Any) -> "LocalRows":
        assert self.y is not None
        return LocalRows(self.X[rows], self.y[rows])

    def on_sample(self, stride: int, action: Callable[["LocalRows"], Any]) -> Any:
        return action(self.take(sample_indices(self.m, stride)))

    def labels(self) -> Array:
        assert self.y is not None
        return distinct(self.y, self.first_row)

    def require_finite(self) -> None:
        for rows in self._slices:
            block, first = self._block(rows), self.first_row + rows.start
            if not self.sparse:
                _refuse("X", first_non_finite(block, first))
            elif not np.isfinite(block.data).all():
                entries = block.tocoo()
                k = np.argmin(np.isfinite(entries.data))
                _refuse("X", f"[{first + entries.row[k]}, {entries.col[k]}] is {entries.data[k]}")
        if self.y is not None and self.y.dtype.kind == "f":
            _refuse("y", first_non_finite(self.y, self.first_row))


def sample_indices(m: int, stride: int) -> Array:
    """One random row from each run of `stride`, so that no ordering biases them."""
    starts = np.arange(0, m, stride)
    offsets = np.random.default_rng(0).integers(stride, size=len(starts))
    return np.asarray(np.minimum(starts + offsets, m - 1))


def differs_from_one(X: Any) -> Array:
    """For each row of a block, whether its first entry rules out a column of ones."""
    first = X[:, [0]].toarray().ravel() if scipy.sparse.issparse(X) else X[:, 0]
    return np.asarray(first != 1)


def _refuse(name: str, where: str | None) -> None:
    if where:
        raise ValueError(
            f"{name}{where}, but every entry must be finite. Fill in or drop that row."
        )


def distinct(y: Array, first_row: int = 0) -> Array:
    """np.unique, without a sort when the labels are small whole numbers or repeated objects."""
    if y.dtype.kind in "biuf" and len(y):
        low, high = float(y.min()), float(y.max())
        if not np.isfinite(low + high):
            _refuse("y", first_non_finite(y, first_row))
        if low >= 0 and high < 2**16 and np.array_equal(whole := y.astype(np.intp), y):
            return np.flatnonzero(np.bincount(whole)).astype(y.dtype)
    if y.dtype != object:
        return np.unique(y)
    found = set(y.tolist())
    if len({isinstance(label, str) for label in found}) > 1 or None in found:
        row = next(i for i, label in enumerate(y) if not isinstance(label, str))
        raise ValueError(
            f"y[{first_row + row}] is {y[row]!r}. Expected labels that are all text or all "
            "numbers, with none missing. Fill in or drop that row."
        )
    return distinct(np.array(list(found))) if found else y
