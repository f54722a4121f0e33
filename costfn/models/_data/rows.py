"""X and y as blocks of rows: the one way in which a model reads its data."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import call, iadd
from typing import Any, Protocol

import numpy as np
import scipy.sparse

from costfn._inputs import Array, first_non_finite
from costfn._threads import one_blas_thread
from costfn.models._data.arrays import (
    Names,
    all_finite,
    check_indexes,
    check_sizes,
    column_names,
    distinct,
    matrix,
    refuse_entry,
    vector,
)
from costfn.models._data.deadline import current_deadline
from costfn.models._data.extras import Extras, check_extra_size, read_extra
from costfn.models._data.parallel import Combine, add, fold

BLOCK_ENTRIES = 2**18  # 2 MB stays in cache between X @ theta and X.T @ slope.
BLOCK_ROWS = 2**14
LARGEST_BLOCK = 2**25  # Entries: 256 MB.
UNTHREADED_ENTRIES = 2**13  # BLAS uses one thread anyway, and limiting it would double the time.
FLOAT = np.dtype(np.float64)
_call_quietly = np.errstate(all="ignore")(call)  # Quicker than a `with`.
BlockFunction = Callable[..., Any]
Converter = Callable[[Array], Array]
Change = Callable[["LocalRows"], "LocalRows"]


class Rows(Protocol):
    """Data in memory or on Dask. A block of X is dense float64, or sparse, and never empty.

    Blocks share the user's memory. Many of SciPy's sparse operations sort their operand in place,
    so anything beyond products and slices needs a copy.
    """

    @property
    def m(self) -> int: ...

    @property
    def mass(self) -> float:
        """The sum of the weights, or m."""

    @property
    def extras(self) -> Extras:
        """It has the keys "weights" and "offset" if the rows have them."""

    @property
    def n(self) -> int: ...

    @property
    def remote(self) -> bool: ...

    @property
    def sparse(self) -> bool: ...

    @property
    def names(self) -> Names: ...

    def reduce(self, function: BlockFunction, combine: Combine = add) -> Any:
        """Combine function(X_block, y_block, **extras) over all blocks: one pass."""

    def stack(self, action: Callable[[LocalRows], Array]) -> Any:
        """Stack action(rows) over the places where the data is. On Dask the result is lazy."""

    def on_sample(self, stride: int, action: Callable[[LocalRows], Any]) -> Any:
        """action(one row in `stride`), computed where the data is.

        Rows are drawn in proportion to their weights, so the sample has none.
        """

    def with_y(self, convert: Converter) -> Rows: ...

    def with_X(self, change: Change, n: int) -> Rows:
        """The rows after a `change` that leaves the labels alone, and X with n columns."""

    def first(self, count: int, *, steady: bool = False) -> Rows:
        """The first rows. If `steady`, every pass meets the same ones, even after a shuffle."""

    def labels(self, *, counted: bool = False) -> Array:
        """The sorted distinct values of y. If `counted`, rows of weight 0 are left out."""

    def require_finite(self) -> None:
        """Scan the data, and raise at the first NaN or inf."""


def is_tiny_block(X: Any) -> bool:
    """Whether X is a block as it stands, and so small that any preparation would dwarf the work."""
    if not (type(X) is np.ndarray and X.ndim == 2 and 0 < X.size <= UNTHREADED_ENTRIES):
        return False
    return X.dtype is FLOAT and (flags := X.flags).forc and flags.aligned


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
    # For a short result @ keeps the GIL. dot frees it, but would copy a strided X.
    return weights.T.dot(X) if X.flags.forc else weights.T @ X


@dataclass(eq=False)  # Never changed, but freezing it would slow every call on small data.
class LocalRows:
    """Rows on this machine, in memory or in a memmap. Errors count rows from `first_row`."""

    X: Any
    y: Array | None
    names: Names = None
    first_row: int = 0
    threads: int = 0
    block_entries: int = BLOCK_ENTRIES
    extras: Extras = field(default_factory=dict)
    blocks: int = 0  # How many, if not those that suit the cache.
    remote = False

    @property
    def m(self) -> int:
        return int(self.X.shape[0])

    @property
    def n(self) -> int:
        return int(self.X.shape[1])

    @property
    def mass(self) -> float:
        return self._total_weight if "weights" in self.extras else self.X.shape[0]

    @cached_property
    def _total_weight(self) -> float:
        return float(self.extras["weights"].sum())

    @cached_property
    def sparse(self) -> bool:
        return bool(scipy.sparse.issparse(self.X))

    @cached_property
    def _slices(self) -> list[slice]:
        if not self.sparse:
            size = min(max(self.block_entries // max(self.n, 1), 64), BLOCK_ROWS)
        elif self.X.format == "csr":
            # Each block pays O(n) for its share of the gradient.
            size = max(max(BLOCK_ENTRIES, 8 * self.n) * self.m // max(self.X.nnz, 1), 1)
        else:
            size = self.m
        count = self.blocks or max(-(-self.m // max(size, 1)), 1)
        return [slice(k * self.m // count, (k + 1) * self.m // count) for k in range(count)]

    @cached_property
    def _sparse_blocks(self) -> dict[int, Any]:
        X, blocks = self.X, {}
        if X.format != "csr":
            X = scipy.sparse.csc_array(X)
            return {rows.start: X[rows] for rows in self._slices} if self.blocks else {0: X}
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

    def _extras(self, rows: Any) -> Extras:
        return {name: values[rows] for name, values in self.extras.items()} if self.extras else {}

    def reduce(self, function: BlockFunction, combine: Combine = add) -> Any:
        y, deadline = self.y, current_deadline()
        if is_tiny_block(self.X) and not self.blocks:
            deadline.check()
            return _call_quietly(function, self.X, y, **self.extras)

        def work(rows: slice) -> Any:
            deadline.check()
            return function(self._block(rows), None if y is None else y[rows], **self._extras(rows))

        if len(self._slices) > 1:
            return fold(work, self._slices, combine, self.threads)
        tiny = self.m * self.n <= UNTHREADED_ENTRIES
        with nullcontext() if tiny else one_blas_thread(), np.errstate(all="ignore"):
            return work(self._slices[0])

    def map(self, function: Callable[..., Array], extra: str = "") -> Any:
        """Stack function(X_block) over all blocks. It also gets that `extra`, if there is one."""

        def apply(X: Any, y: Any, **extras: Array) -> list[Array]:
            return [function(X, extras[extra]) if extra in extras else function(X)]

        return np.concatenate(self.reduce(apply, iadd))

    def stack(self, action: Callable[[LocalRows], Array]) -> Any:
        return action(self)

    def with_y(self, convert: Converter) -> LocalRows:
        assert self.y is not None
        y = convert(self.y)
        return self if y is self.y else replace(self, y=y)

    def with_X(self, change: Change, n: int) -> LocalRows:
        return change(self)

    def recut(self) -> LocalRows:
        """The same rows in another number of blocks, as few as memory allows."""
        count = max(-(-self.X.size // LARGEST_BLOCK), 1)
        return replace(self, blocks=min(count + (count == len(self._slices)), self.m))

    def take(self, rows: Any) -> LocalRows:
        assert self.y is not None
        # `take` is twice as quick as an index, but it would first copy any other kind of X.
        plain = type(self.X) is np.ndarray and self.X.flags.carray and np.ndim(rows) == 1
        X = self.X.take(rows, axis=0) if plain and rows.dtype.kind == "i" else self.X[rows]
        return LocalRows(X, self.y[rows], self.names, extras=self._extras(rows))

    def first(self, count: int, *, steady: bool = False) -> LocalRows:
        return self if count >= self.m else self.take(slice(count))

    def on_sample(self, stride: int, action: Callable[[LocalRows], Any]) -> Any:
        return action(self.take(self.draw(stride, self.mass / self.m)).unweighted())

    def draw(self, stride: int, mean_weight: float) -> Array:
        """One random row from each run of `stride`, so that no ordering biases them.

        With weights, the runs are of equal weight, and a heavy row is drawn several times.
        """
        rng = np.random.default_rng(0)
        if "weights" not in self.extras:
            starts = np.arange(0, self.m, stride)
            return np.asarray(
                np.minimum(starts + rng.integers(stride, size=len(starts)), self.m - 1)
            )
        ends, run = np.cumsum(self.extras["weights"]), stride * mean_weight
        count = math.ceil(ends[-1] / run)
        marks = (np.arange(count) + rng.random(count)) * run
        return np.asarray(np.searchsorted(ends, marks[marks < ends[-1]], "right"))

    def unweighted(self) -> LocalRows:
        return replace(self, extras={k: v for k, v in self.extras.items() if k != "weights"})

    def labels(self, *, counted: bool = False) -> Array:
        assert self.y is not None
        return labels_of(self.y, self.extras.get("weights") if counted else None, self.first_row)

    def require_finite(self) -> None:
        for rows in self._slices:
            block, first = self._block(rows), self.first_row + rows.start
            if not self.sparse:
                refuse_entry("X", first_non_finite(block, first))
            elif not np.isfinite(block.data).all():
                entries = block.tocoo()
                k = np.argmin(np.isfinite(entries.data))
                where = f"[{first + entries.row[k]}, {entries.col[k]}] is {entries.data[k]}"
                refuse_entry("X", where)
        if self.y is not None and self.y.dtype.kind == "f":
            refuse_entry("y", first_non_finite(self.y, self.first_row))
        elif self.y is not None and self.y.dtype.kind in "OTmM":
            self.labels()


def labels_of(y: Array, weights: Array | None, first_row: int) -> Array:
    found = distinct(y, first_row)  # Even a row of weight 0 needs a label.
    if weights is None or weights.all():
        return found
    return distinct(y[weights > 0]) if weights.any() else found[:0]


def local_rows(
    X: Any, y: Any, extras: Extras, *, need_rows: bool = True, first_row: int = 0, threads: int = 0
) -> LocalRows:
    """The user's own objects, or one Dask chunk of each, after their checks."""
    targets = None if y is None else vector(y, first_row)
    rows = LocalRows(matrix(X, first_row), targets, column_names(X), first_row, threads)
    check_sizes(rows.m, None if targets is None else len(targets), need_rows=need_rows)
    check_indexes(X, y, first_row=first_row)
    earlier = {"X": X, "y": y}
    for name, values in extras.items():
        rows.extras[name] = read_extra(name, values, first_row)
        check_extra_size(name, len(rows.extras[name]), rows.m)
        for other, data in earlier.items():
            check_indexes(data, values, (other, name), first_row)
        earlier[name] = values
    return rows


def check_finite(rows: Rows, J: float, grad: Array) -> None:
    """Scan the data only once a result shows that something is wrong."""
    if not (math.isfinite(J) and all_finite(grad)):
        rows.require_finite()


def first_column(X: Any) -> Array:
    """Of a block."""
    return np.asarray(X[:, [0]].toarray().ravel() if scipy.sparse.issparse(X) else X[:, 0])


def _count_other_than_one(X: Any, y: Any, **extras: Array) -> tuple[int]:
    return (int(np.count_nonzero(first_column(X) != 1)),)


def has_ones(rows: Rows) -> bool:
    """Whether X's first column is all ones."""
    if not rows.n:
        return False
    if isinstance(rows, LocalRows):
        if isinstance(rows.X, np.ndarray):
            return bool(rows.X[0, 0] == 1 and (rows.X[:, 0] == 1).all())
        if rows.first(100).reduce(_count_other_than_one)[0]:
            return False
    return not rows.reduce(_count_other_than_one)[0]
