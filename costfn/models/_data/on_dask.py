"""Rows on Dask: each task runs the in-memory block code on one chunk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse

from costfn._inputs import Array
from costfn.models._data.arrays import (
    Names,
    check_numeric_columns,
    column_names,
    is_dask,
    matrix,
    vector,
)
from costfn.models._data.dask_chunks import facts_of, paired_parts, parts_of, span
from costfn.models._data.deadline import current_deadline
from costfn.models._data.extras import Extras, read_extra
from costfn.models._data.parallel import Combine, add
from costfn.models._data.rows import (
    BlockFunction,
    Change,
    Converter,
    LocalRows,
    first_column,
    labels_of,
    local_rows,
)

FAN_IN = 16


def dask_rows(X: Any, y: Any, extras: Extras, afresh: bool) -> DaskRows:
    names = column_names(X)
    if is_dask(X) and names is not None:
        check_numeric_columns(X)
    shape = X.shape if is_dask(X) else matrix(X).shape
    if len(shape) > 2 or (len(shape) == 2 and math.isnan(shape[1])):
        raise ValueError(f"X has shape {shape}. Expected (m, n) with a known number of columns.")
    n = int(shape[1]) if len(shape) == 2 else 1
    sparse = len(shape) == 2 and scipy.sparse.issparse(X._meta if is_dask(X) else X)
    if y is None and not extras:
        parts = parts_of(X)
        sizes = X.chunks[0] if isinstance(X, da.Array) else (math.nan,) * len(parts)
        return DaskRows(parts, [None] * len(parts), list(sizes), n, sparse, names)
    data = {"X": X} | ({} if y is None else {"y": y}) | extras
    facts = {name: facts_of(values, afresh) for name, values in data.items()}
    chunks, sizes = paired_parts(data)
    X_chunks, y_chunks = chunks.pop("X"), chunks.pop("y", [None] * len(sizes))
    y_facts, weight_facts = facts.get("y", {}), facts.get("weights", {})
    if "weights" in extras and not is_dask(extras["weights"]):
        weight_facts["mass"] = _chunk_mass(extras["weights"], 0)
    return DaskRows(X_chunks, y_chunks, sizes, n, sparse, names, chunks, y_facts, weight_facts)


def _on_chunk(
    action: Callable[[LocalRows], Any],
    changes: tuple[Change, ...],
    names: tuple[str, ...],
    X: Any,
    y: Any,
    start: float,
    size: float,
    *extras: Any,
) -> Any:
    try:
        if X.shape[0] != size and not math.isnan(size):
            raise ValueError(
                f"A chunk of X has {X.shape[0]} rows where {size} were expected. If its source "
                "has changed, read it into a new Dask collection; if it is random, persist() it."
            )
        # Dask already gives each core a task.
        first_row = 0 if math.isnan(start) else int(start)
        named = dict(zip(names, extras))
        rows = local_rows(X, y, named, need_rows=False, first_row=first_row, threads=1)
        return action(reduce(lambda rows, change: change(rows), changes, rows))
    except ValueError as error:
        if math.isnan(start):
            raise ValueError(f"In one chunk of the data, {error}") from error
        raise


def _chunk_labels(converters: tuple[Converter, ...], y: Any, first_row: int, weights: Any) -> Array:
    y = reduce(lambda y, convert: convert(y), converters, vector(y, first_row))
    weights = None if weights is None else read_extra("weights", weights, first_row)
    return labels_of(y, weights, first_row)


def _chunk_mass(weights: Any, first_row: int) -> float:
    return float(read_extra("weights", weights, first_row).sum())


def _chunk_sample(stride: int, mean_weight: float, rows: LocalRows) -> LocalRows:
    # A row that does not start with 1 joins in, so the sample shows whether X has the ones.
    others = np.flatnonzero(rows.map(first_column) != 1)[:1] if rows.n else np.zeros(0, int)
    drawn = rows.draw(stride, mean_weight)
    return rows.take(np.sort(np.r_[drawn, np.setdiff1d(others, drawn)])).unweighted()


def _on_stack(action: Callable[[LocalRows], Any], parts: list[Any]) -> Any:
    stack = scipy.sparse.vstack if parts[0].sparse else np.vstack
    X, y = stack([part.X for part in parts]), np.concatenate([part.y for part in parts])
    extras = {name: np.concatenate([p.extras[name] for p in parts]) for name in parts[0].extras}
    return action(LocalRows(matrix(X), y, extras=extras))


def _heads(size: int, *chunks: Any) -> tuple[Any, ...]:
    return tuple(span(chunk, 0, size) for chunk in chunks)


class _Opaque:
    """Keeps Dask from walking through, and hashing, the arrays inside a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _task(function: Callable[..., Any]) -> Any:
    return dask.delayed(_Opaque(function), pure=False)


def _compute(*tasks: Any) -> Any:
    current_deadline().check()
    return dask.compute(*tasks, optimize_graph=False)


@dataclass(frozen=True, eq=False)
class DaskRows:
    """`X`, `y` and each of the `extras` list delayed chunks. Each task converts its own y."""

    X: list[Any]
    y: list[Any]
    sizes: list[Any]  # NaN where unknown, which happens only without a y.
    n: int
    sparse: bool
    names: Names
    extras: Extras = field(default_factory=dict)
    facts: dict[Any, Any] = field(default_factory=dict)  # About this very y.
    weight_facts: dict[Any, Any] = field(default_factory=dict)
    converters: tuple[Converter, ...] = ()
    changes: tuple[Change, ...] = ()
    remote = True

    @property
    def m(self) -> int:
        return int(sum(self.sizes))

    @property
    def mass(self) -> float:
        if "weights" not in self.extras:
            return self.m
        if "mass" not in self.weight_facts:
            sums = map(_task(_chunk_mass), self.extras["weights"], self.starts)
            self.weight_facts["mass"] = sum(_compute(*sums))
        return float(self.weight_facts["mass"])

    @property
    def starts(self) -> list[Any]:
        return list(np.cumsum([0, *self.sizes[:-1]]).tolist())

    def _tasks(self, action: Callable[[LocalRows], Any]) -> list[Any]:
        changes: list[Change] = [partial(LocalRows.with_y, convert=c) for c in self.converters]
        task = _task(partial(_on_chunk, action, (*self.changes, *changes), tuple(self.extras)))
        return list(map(task, self.X, self.y, self.starts, self.sizes, *self.extras.values()))

    def reduce(self, function: BlockFunction, combine: Combine = add) -> Any:
        parts = self._tasks(partial(LocalRows.reduce, function=function, combine=combine))
        merge = _task(partial(reduce, combine))
        while len(parts) > FAN_IN:
            parts = [merge(parts[k : k + FAN_IN]) for k in range(0, len(parts), FAN_IN)]
        return reduce(combine, _compute(*parts))

    def stack(self, action: Callable[[LocalRows], Array]) -> Any:
        meta = action(LocalRows(np.zeros((0, self.n)), None))
        shapes = [(size, *meta.shape[1:]) for size in self.sizes]
        parts = zip(self._tasks(action), shapes)
        return da.concatenate([da.from_delayed(part, shape, meta=meta) for part, shape in parts])

    def on_sample(self, stride: int, action: Callable[[LocalRows], Any]) -> Any:
        parts = self._tasks(partial(_chunk_sample, stride, self.mass / self.m))
        return _compute(_task(partial(_on_stack, action))(parts))[0]

    def with_y(self, convert: Converter) -> DaskRows:
        return replace(self, facts={}, converters=(*self.converters, convert))

    def with_X(self, change: Change, n: int) -> DaskRows:
        return replace(self, n=n, names=None, changes=(*self.changes, change))

    def first(self, count: int, *, steady: bool = False) -> DaskRows:
        if count >= self.m:
            return self
        sizes = [min(size, count - start) for size, start in zip(self.sizes, self.starts)]
        sizes = [size for size in sizes if size > 0]
        last = len(sizes) - 1
        columns = [self.X, self.y, *self.extras.values()]
        heads = _task(_heads)(sizes[last], *(chunks[last] for chunks in columns))
        if steady:  # A shuffle keeps each row in its chunk, but not in its place there.
            (heads,) = dask.persist(heads)
        X, y, *rest = ([*chunks[:last], heads[k]] for k, chunks in enumerate(columns))
        extras = dict(zip(self.extras, rest))
        return replace(self, X=X, y=y, sizes=sizes, extras=extras, facts={}, weight_facts={})

    def labels(self, *, counted: bool = False) -> Array:
        weights = self.extras.get("weights") if counted else None
        facts = {} if weights else self.facts
        if "labels" not in facts:
            task = _task(partial(_chunk_labels, self.converters))
            found = _compute(*map(task, self.y, self.starts, weights or [None] * len(self.y)))
            facts["labels"] = np.unique(np.concatenate(found))
        labels: Array = facts["labels"]
        return labels

    def require_finite(self) -> None:
        _compute(*self._tasks(LocalRows.require_finite))
