"""Rows on Dask: each task runs the in-memory block code on one chunk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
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
    Converter,
    LocalRows,
    check_numeric_columns,
    check_sizes,
    differs_from_one,
    distinct,
    is_dask,
    matrix,
    sample_indices,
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
            whole = last == first + 1 and size == y_sizes[first]
            cut = y_parts[first] if whole else dask.delayed(_cut)(y_parts[first:last], skip, size)
            kept.append((part, cut, size))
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


def _targets(converters: tuple[Converter, ...], y: Any) -> Array:
    return reduce(lambda y, convert: convert(y), converters, vector(y))


def _on_chunk(
    action: Callable[[LocalRows], Any],
    converters: tuple[Converter, ...],
    X: Any,
    y: Any,
    first_row: int,
) -> Any:
    # Dask already gives each core a task.
    rows = LocalRows(
        matrix(X), None if y is None else _targets(converters, y), first_row, threads=1
    )
    check_sizes(rows.m, None if y is None else len(y), need_rows=False)
    return action(rows)


def _chunk_labels(converters: tuple[Converter, ...], y: Any, first_row: int) -> Array:
    return distinct(_targets(converters, y), first_row)


def _chunk_sample(stride: int, rows: LocalRows) -> LocalRows:
    # A row that does not start with 1 joins in, so the sample shows whether X has the ones.
    others = np.flatnonzero(rows.map(differs_from_one))[:1] if rows.n else np.zeros(0, int)
    return rows.take(np.union1d(sample_indices(rows.m, stride), others))


def _on_stack(action: Callable[[LocalRows], Any], parts: list[Any]) -> Any:
    stack = scipy.sparse.vstack if parts[0].sparse else np.vstack
    X, y = stack([part.X for part in parts]), np.concatenate([part.y for part in parts])
    return action(LocalRows(matrix(X), y))


class _Opaque:
    """Keeps Dask from walking through, and hashing, the arrays inside a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _task(function: Callable[..., Any]) -> Any:
    return dask.delayed(_Opaque(function), pure=False)


@dataclass(frozen=True, eq=False)
class DaskRows:
    """`X` and `y` list delayed chunks. Each task converts its own y, which spares it a second."""

    X: list[Any]
    y: list[Any]
    sizes: list[Any]
    n: int
    sparse: bool
    name: str  # Dask's token for y, or "" if it has none.
    converters: tuple[Converter, ...] = ()
    remote = True

    @property
    def m(self) -> int:
        return int(sum(self.sizes))

    @property
    def starts(self) -> list[int]:
        return [int(start) for start in np.nan_to_num(np.cumsum([0, *self.sizes[:-1]]))]

    def _tasks(self, action: Callable[[LocalRows], Any]) -> list[Any]:
        task = _task(partial(_on_chunk, action, self.converters))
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

    def on_sample(self, stride: int, action: Callable[[LocalRows], Any]) -> Any:
        parts = self._tasks(partial(_chunk_sample, stride))
        return dask.compute(_task(partial(_on_stack, action))(parts), optimize_graph=False)[0]

    def with_y(self, convert: Converter) -> "DaskRows":
        return replace(self, name="", converters=(*self.converters, convert))

    def take(self, rows: Any) -> "DaskRows":
        """The rows of a slice that starts at 0."""
        sizes = [min(size, rows.stop - start) for size, start in zip(self.sizes, self.starts)]
        sizes = [size for size in sizes if size > 0]
        X, y = ([part[:size] for part, size in zip(parts, sizes)] for parts in (self.X, self.y))
        return replace(self, X=X, y=y, sizes=sizes, name="")

    def labels(self) -> Array:
        def compute() -> Array:
            task = _task(partial(_chunk_labels, self.converters))
            found = dask.compute(*map(task, self.y, self.starts), optimize_graph=False)
            return np.unique(np.concatenate(found))

        labels: Array = _remember("labels", self.name, compute) if self.name else compute()
        return labels

    def require_finite(self) -> None:
        dask.compute(*self._tasks(LocalRows.require_finite))
