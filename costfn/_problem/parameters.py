"""theta as the user's function sees it, and as the flat vector that costfn works on."""

import numbers
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from costfn._inputs import Array, finite_array, real_array, unknown_name
from costfn._problem.structure import child_name, has_names, lay_out


class LoneNumber(np.ndarray[Any, Any]):
    """A theta of shape () that also answers to x[0], since SciPy makes it a vector of one."""

    def __getitem__(self, key: Any) -> Any:
        plain = np.asarray(self)
        return (plain.reshape(1) if isinstance(key, int | slice) and not self.ndim else plain)[key]

    def __len__(self) -> int:
        return len(np.atleast_1d(np.asarray(self)))

    def __iter__(self) -> Iterator[Any]:
        return iter(np.atleast_1d(np.asarray(self)))

    def __array_wrap__(self, array: Any, *_: Any, **__: Any) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class Parameters:
    """`x0` is the flat start. Named parameters lie in it in the start's order, with shape (n,)."""

    def __init__(self, theta0: Any, name: str = "theta0") -> None:
        self._root = lay_out(theta0, name) if has_names(theta0) else None
        self.named = self._root is not None
        theta = self._root.flatten(theta0, name) if self._root else finite_array(theta0, name)
        if not theta.size:
            raise ValueError(f"{name} is empty. Expected one value per parameter.")
        self.shape: tuple[int, ...] = theta.shape
        self.x0: Array = theta.flatten()
        if self.named and (bad := np.flatnonzero(~np.isfinite(theta)).tolist()):
            raise ValueError(
                f"{name} is {theta[bad[0]]} at {self.name(bad[0])}, but every entry must be finite."
            )

    def view(self, x: Array) -> Any:
        """x in the user's form, sharing its memory."""
        if self._root:
            return self._root.view(x)
        return x.reshape(self.shape) if self.shape else x.reshape(()).view(LoneNumber)

    def theta(self, x: Array) -> Any:
        """A private copy of x in the user's form."""
        return self.view(x.copy())

    def flatten(self, value: Any, what: str = "theta") -> Array:
        """A point or a gradient as a vector: by name if it has names, and else as it is ordered."""
        if self._root and has_names(value):
            return self._root.flatten(value, what)
        return real_array(value, what).ravel()

    def matrix(self, value: Any, what: str) -> Array:
        """Second derivatives as a matrix, also from a DataFrame or from JAX's dict of dicts."""
        if not (self._root and hasattr(value, "keys")):
            return np.atleast_2d(real_array(value, what))
        H = np.empty((self.x0.size,) * 2)
        for rows, part in self._root.match(value, what):
            if rows is self._root:
                return real_array(part, what)
            for columns, block in self._root.match(part, what):
                place = H[rows.start : rows.stop, columns.start : columns.stop]
                place[:] = real_array(block, what).reshape(place.shape)
        return H

    def name(self, i: int) -> str:
        """What messages and tables call x[i]: 'sigma', 'layer.w[0, 2]', or else 'theta[3]'."""
        if not self._root:
            return f"theta{[int(k) for k in np.unravel_index(i, self.shape)] or ''}"
        leaves = (node for node in self._root.walk() if node.children is None)
        return next(leaf for leaf in leaves if i < leaf.stop).entry_name(i)

    @cached_property
    def names(self) -> list[str]:
        if not self._root:
            return [self.name(i) for i in range(self.x0.size)]
        leaves = (node for node in self._root.walk() if node.children is None)
        return [leaf.entry_name(i) for leaf in leaves for i in range(leaf.start, leaf.stop)]

    def describe(self, entries: Sequence[int]) -> str:
        """Flat indices as text, such as 'entries 0, 3 and 12 more' or 'mu, w[2]'."""
        more = f" and {len(entries) - 8} more" if len(entries) > 8 else ""
        if self.named:
            return ", ".join(map(self.name, entries[:8])) + more
        shown = ", ".join(map(str, entries[:8]))
        return f"{'entry' if len(entries) == 1 else 'entries'} {shown}{more}"

    def locate(self, key: Any, what: str, parent: str = "") -> Array:
        """The flat indices, in their own shape, of a group, an array, an entry or a flat index."""
        name, n = child_name(parent, key), self.x0.size
        if name in self._places:
            return self._places[name]
        if isinstance(key, numbers.Integral) and not parent:
            if not -n <= int(key) < n:
                raise ValueError(f"{what} has the index {key}, but theta has {n} entries.")
            return np.array(int(key) % n)
        indexed = re.fullmatch(r"(.+)\[(-?\d+(?:, *-?\d+)*)\]", name)
        if indexed and indexed[1] in self._places:
            array = self._places[indexed[1]]
            try:
                return np.asarray(array[tuple(map(int, indexed[2].split(",")))])
            except IndexError:
                raise ValueError(
                    f"{what} names {name}, but {indexed[1]} has shape {array.shape}."
                ) from None
        if not self.named:
            raise ValueError(
                f"{what} names {key!r}, but theta has no names. Give a flat index, or start from "
                "a dict or a pandas Series."
            )
        raise unknown_name(f"parameter in {what}:", name, islice(self._places, 50))

    @cached_property
    def _places(self) -> dict[str, Array]:
        indices, places = np.arange(self.x0.size), {}
        if not self._root:
            return {"theta": indices.reshape(self.shape)}
        for node in self._root.walk():
            own = indices[node.start : node.stop]
            if node.name:
                places[node.name] = own.reshape(node.shape) if node.children is None else own
            if node.labels is not None:
                places |= {node.entry_name(int(i)): np.array(i) for i in own}
        return places
