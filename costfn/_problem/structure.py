"""Named parameters: nested dicts, lists and Series, laid out along one flat vector."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from costfn._inputs import Array, real_array


def is_series(value: Any) -> bool:
    return hasattr(value, "iloc") and value.ndim == 1


def has_names(value: Any) -> bool:
    return isinstance(value, Mapping) or is_series(value)


def child_name(parent: str, key: Any) -> str:
    if isinstance(key, str):
        return f"{parent}.{key}" if parent else key
    return f"{parent or 'theta'}[{key}]"


class Node(NamedTuple):
    """The part of theta that fills x[start:stop].

    An array has a `shape`, a Series has `labels` as well, and a dict or a list has `children`.
    """

    name: str
    start: int
    stop: int
    kind: Any
    shape: tuple[int, ...] = ()
    labels: Any = None
    children: dict[Any, Node] | None = None

    def view(self, x: Array) -> Any:
        """This part of x in the user's form, sharing its memory."""
        if self.children is not None:
            parts = {key: child.view(x) for key, child in self.children.items()}
            make = getattr(self.kind, "_make", self.kind)  # A named tuple has its own.
            return parts if self.kind is dict else make(parts.values())
        if self.labels is not None:
            return self.kind(x[self.start : self.stop], index=self.labels, copy=False)
        return x[self.start : self.stop].reshape(self.shape) if self.shape else x[self.start]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in (self.children or {}).values():
            yield from child.walk()

    def match(self, value: Any, what: str) -> Iterator[tuple[Node, Any]]:
        """Each array of theta, with the part of `value` that has its name."""
        if self.children is None:
            labelled = self.labels is not None and hasattr(value, "keys")
            if labelled and not (is_series(value) and self.labels.equals(value.index)):
                self._require_keys(value.keys(), self.labels, what)
                value = _by_label(value, self.labels)
            yield self, value
            return
        if isinstance(value, list | tuple) and self.kind is not dict:
            value = dict(enumerate(value))
        self._require_keys(value.keys() if hasattr(value, "keys") else (), self.children, what)
        for key, child in self.children.items():
            yield from child.match(value[key], what)

    def flatten(self, value: Any, what: str) -> Array:
        """`value`, which has theta's structure with its names in any order, as a new vector."""
        flat = np.empty(self.stop)
        for leaf, part in self.match(value, what):
            array = real_array(part, f"{what}, at {leaf.name}," if leaf.name else what)
            if array.shape != leaf.shape and (
                array.size != leaf.stop - leaf.start or array.squeeze().ndim > 1
            ):
                raise ValueError(
                    f"{what} has shape {array.shape} at {leaf.name or 'theta'}, where theta has "
                    f"shape {leaf.shape}. Expected one entry per parameter."
                )
            flat[leaf.start : leaf.stop] = array.ravel()
        return flat

    def entry_name(self, i: int) -> str:
        """The name of x[i], which lies in this array."""
        if self.labels is not None:
            return child_name(self.name, self.labels[i - self.start])
        index = [int(k) for k in np.unravel_index(i - self.start, self.shape)]
        return f"{self.name}{index or ''}"

    def _require_keys(self, found: Any, expected: Any, what: str) -> None:
        if len(found) == len(expected) and all(key in expected for key in found):
            return
        missing = [child_name(self.name, key) for key in expected if key not in found]
        extra = [child_name(self.name, key) for key in found if key not in expected]
        faults = [
            f"{fault} {', '.join(names[:8])}"
            for fault, names in (("lacks", missing), ("has the unknown", extra))
            if names
        ]
        raise ValueError(
            f"{what} {' and '.join(faults) or 'repeats a name'}. Expected the names of theta, "
            "each once, in any order."
        )


def _by_label(value: Any, labels: Any) -> Any:
    if getattr(value, "ndim", 1) == 2:
        return value.loc[labels, labels]
    return [value[label] for label in labels]


def lay_out(value: Any, what: str, name: str = "", start: int = 0) -> Node:
    """The structure of a start. A list of numbers is an array, and any other list holds parts."""
    if isinstance(value, Mapping) or _holds_parts(value):
        keyed, children, stop = isinstance(value, Mapping), {}, start
        for key, part in value.items() if keyed else enumerate(value):
            children[key] = lay_out(part, what, child_name(name, key), stop)
            stop = children[key].stop
        return Node(name, start, stop, dict if keyed else type(value), children=children)
    shape = real_array(value, f"{what}, at {name}," if name else what).shape
    labels = value.index if is_series(value) else None
    if labels is not None and not labels.is_unique:
        raise ValueError(
            f"{what} repeats the label {labels[labels.duplicated()][0]!r}. Expected one label per "
            "parameter: rename them, or pass .to_numpy()."
        )
    return Node(name, start, start + math.prod(shape), type(value), shape, labels)


def _holds_parts(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(part, Mapping) or getattr(part, "ndim", 0) or _holds_parts(part)
        for part in value
    )
