"""What one of SciPy's methods is shown: the parameters that are not fixed."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import Bounds
from scipy.sparse.linalg import LinearOperator

from costfn._inputs import Array
from costfn._problem.bounds import Box


class Free:
    """Most methods take no bounds, and some of the others fail where two bounds meet."""

    def __init__(self, box: Box | None, origin: Array) -> None:
        self._origin = origin
        self._entries = np.flatnonzero(~box.fixed) if box and box.fixed.any() else None
        self.n = len(origin if self._entries is None else self._entries)

    def part(self, vector: Array) -> Array:
        return vector if self._entries is None else vector[..., self._entries]

    def whole(self, part: Array, *, step: bool = False) -> Array:
        """A point, with the fixed values filled in, or else steps, with zeros."""
        if self._entries is None:
            return part
        vector = np.zeros((*part.shape[:-1], len(self._origin))) if step else self._origin.copy()
        vector[..., self._entries] = part
        return vector

    def bounds(self, lower: Array, upper: Array) -> Bounds | None:
        sides = self.part(lower), self.part(upper)
        return Bounds(*sides) if np.isfinite(np.array(sides)).any() else None

    def options(self, options: dict[str, Any]) -> dict[str, Any]:
        """The same options, with those that have a value per parameter cut down."""
        if self._entries is None:
            return options
        cut, entries = dict(options), self._entries
        rows = {"initial_simplex": np.r_[0, entries + 1], "direc": entries, "hess_inv0": entries}
        for name in (*rows, "scale", "offset"):
            if np.ndim(cut.get(name, 0)):
                cut[name] = self.part(np.asarray(cut[name])[rows.get(name, ...)])
        return cut

    def hessian_keywords(self, hess: Any, form: str) -> dict[str, Any]:
        """SciPy's `hess` and `hessp`, for a method that takes a Hessian in this `form`."""
        if not form:
            return {}
        if not callable(hess):
            return {"hess": hess}
        at = lru_cache(1)(lambda key: self._block(hess(self.whole(np.frombuffer(key)))))

        def operator(u: Array) -> Any:
            return at(np.asarray(u, dtype=float).tobytes())

        def matrix(u: Array) -> Array:
            H = operator(u)
            return H if isinstance(H, np.ndarray) else np.asarray(H @ np.eye(self.n))

        def product(u: Array, p: Array) -> Array:
            return np.ravel(operator(u) @ p)

        forms: dict[str, dict[str, Callable[..., Any]]] = {
            "matrix": {"hess": matrix},
            "products": {"hessp": product},
            "operator": {"hess": operator},
            "both": {"hess": operator, "hessp": product},
        }
        return forms[form]

    def _block(self, H: Any) -> Any:
        if self._entries is None:
            return H
        if not isinstance(H, LinearOperator):
            H = H.tocsr() if scipy.sparse.issparse(H) else H
            return H[self._entries][:, self._entries]

        def times(p: Array) -> Array:
            return self.part(H @ self.whole(p.ravel(), step=True))

        return LinearOperator((self.n, self.n), times, times, dtype=float)
