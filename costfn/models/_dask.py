"""Rows on Dask: each task runs the in-memory block code on one chunk."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse

from costfn._inputs import Array
from costfn.models._parallel import Combine, add
from costfn.models._rows import (
    BlockFunction,
    LocalRows,
    check_numeric_columns,
    check_sizes,
    distinct,
    is_dask,
    matrix,
    vector,
)

FAN_IN = 16
# Chunk sizes and labels by Dask's name for the data, so that repeated calls make one pass each.
_remembered: dict[tuple[str, str], Any] = {}


def _remember(what: str, name: str, compute: Callable[[], Any]) -> Any:
    if (what, name) not in _remembered:
        if len(_remembered) >= 64:
            _remembered.clear()
        _remembered[what, name] = compute()
    return _remembered[what, name]


def dask_rows(X: Any, y: Any) -> "DaskRows":
    if not is_dask(X):
        X = da.from_array(matrix(X)[:], chunks=("auto", -1))
    if hasattr(X, "dtypes") and X.ndim == 2:
        check_numeric_columns(X)
    if X.ndim > 2 or (X.ndim == 2 and math.isnan(X.shape[1])):
        raise ValueError(f"X has shape {X.shape}. Expected (m, n) with a known number of columns.")
    n = int(X.shape[1]) if X.ndim == 2 else 1
    sparse = scipy.sparse.issparse(getattr(X, "_meta", None))
    X_parts = _parts(X)
    if y is None:
        sizes = X.chunks[0] if isinstance(X, da.Array) else (math.nan,) * len(X_parts)
        return DaskRows(X_parts, [None] * len(X_parts), list(sizes), n, sparse, "")
    if not is_dask(y):
        y = da.from_array(vector(y), chunks=2**18)
    y_parts = _parts(y)
    name = dask.base.tokenize(X.__dask_keys__(), y.__dask_keys__())
    X_sizes, y_sizes = _remember(
        "sizes", name, lambda: dask.compute(_sizes(X, X_parts), _sizes(y, y_parts))
    )
    check_sizes(sum(X_sizes), sum(y_sizes))
    # Cut y where X is cut, and leave out empty chunks.
    y_edges, start, kept = np.cumsum([0, *y_sizes]), 0, []
    for part, size in zip(X_parts, X_sizes):
        if size:
            first = int(np.searchsorted(y_edges, start, "right")) - 1
            last = int(np.searchsorted(y_edges, start + size))
            skip = start - int(y_edges[first])
            kept.append((part, dask.delayed(_cut)(y_parts[first:last], skip, size), size))
        start += size
    X_kept, y_kept, sizes = map(list, zip(*kept))
    return DaskRows(X_kept, y_kept, sizes, n, sparse, name)


def _parts(data: Any) -> list[Any]:
    """One delayed object per run of rows, with column chunks joined."""
    if not isinstance(data, da.Array):
        return list(data.to_delayed())
    grid = data.to_delayed().reshape(data.numblocks[0], -1)
    return [row[0] if len(row) == 1 else dask.delayed(_join)(list(row)) for row in grid]


def _join(blocks: list[Any]) -> Any:
    sparse = scipy.sparse.issparse(blocks[0])
    return scipy.sparse.hstack(blocks, format="csr") if sparse else np.hstack(blocks)


def _sizes(data: Any, parts: list[Any]) -> list[Any]:
    if isinstance(data, da.Array) and not math.isnan(data.shape[0]):
        return list(data.chunks[0])
    return [part.shape[0] for part in parts]


def _cut(parts: list[Any], skip: int, size: int) -> Array:
    return np.concatenate([vector(part) for part in parts if len(part)])[skip : skip + size]


def _on_chunk(action: Callable[[LocalRows], Any], X: Any, y: Any, first_row: int) -> Any:
    # Dask already gives each core a task.
    rows = LocalRows(matrix(X), y, first_row, threads=1)
    check_sizes(rows.m, None if y is None else len(y), need_rows=False)
    return action(rows)


class _Opaque:
    """Keeps Dask from walking through, and hashing, the arrays inside a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _task(function: Callable[..., Any]) -> Any:
    return dask.delayed(_Opaque(function), pure=False)


class DaskRows:
    remote = True

    def __init__(
        self, X: list[Any], y: list[Any], sizes: list[Any], n: int, sparse: bool, name: str
    ) -> None:
        self.X, self.y, self.sizes, self.n, self.sparse, self.name = X, y, sizes, n, sparse, name
        self.m: int = sum(sizes)
        self.starts = [int(start) for start in np.nan_to_num(np.cumsum([0, *sizes[:-1]]))]

    def _tasks(self, action: Callable[[LocalRows], Any]) -> list[Any]:
        task = _task(partial(_on_chunk, action))
        return [task(*chunk) for chunk in zip(self.X, self.y, self.starts)]

    def reduce(self, function: BlockFunction, combine: Combine = add) -> Any:
        parts = self._tasks(partial(LocalRows.reduce, function=function, combine=combine))
        merge = _task(partial(reduce, combine))
        while len(parts) > FAN_IN:
            parts = [merge(parts[k : k + FAN_IN]) for k in range(0, len(parts), FAN_IN)]
        return reduce(combine, dask.compute(*parts, optimize_graph=False))

    def map(self, function: Callable[[Any], Array]) -> Any:
        meta = function(np.zeros((0, self.n)))
        parts = self._tasks(partial(LocalRows.map, function=function))
        shapes = [(size, *meta.shape[1:]) for size in self.sizes]
        chunks = [da.from_delayed(part, shape, meta=meta) for part, shape in zip(parts, shapes)]
        return da.concatenate(chunks)

    def with_y(self, convert: Callable[[Array], Array]) -> "DaskRows":
        y = list(map(_task(convert), self.y))
        return DaskRows(self.X, y, self.sizes, self.n, self.sparse, y[0].key)

    def take(self, rows: Any) -> "DaskRows":
        """The rows of a slice that starts at 0."""
        sizes = [min(size, rows.stop - start) for size, start in zip(self.sizes, self.starts)]
        sizes = [size for size in sizes if size > 0]
        X, y = ([part[:size] for part, size in zip(parts, sizes)] for parts in (self.X, self.y))
        return DaskRows(X, y, sizes, self.n, self.sparse, y[-1].key)

    def labels(self) -> Array:
        def compute() -> Array:
            found = dask.compute(*map(dask.delayed(distinct), self.y, self.starts))
            return np.unique(np.concatenate(found))

        labels: Array = _remember("labels", self.name, compute)
        return labels

    def require_finite(self) -> None:
        dask.compute(*self._tasks(LocalRows.require_finite))
