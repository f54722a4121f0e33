"""`Result.hess_inv`: the true inverse Hessian, measured when it is first read."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import Bounds
from scipy.sparse.linalg import LinearOperator

from costfn._derivatives import hessian
from costfn._inputs import EPS, Array
from costfn._problem.evaluator import Evaluator
from costfn._result import Deferred, Result


class InverseHessian(LinearOperator):  # type: ignore[misc]
    """An operator, as SciPy's L-BFGS-B gives. It can also be indexed, and read by NumPy."""

    def __init__(self, matrix: Array) -> None:
        super().__init__(float, matrix.shape)
        self._matrix = matrix

    def _matmat(self, vectors: Array) -> Array:
        return np.asarray(self._matrix @ vectors)

    def _adjoint(self) -> InverseHessian:
        return self

    def todense(self) -> Array:
        """The (n, n) array."""
        return self._matrix.copy()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self._matrix.astype(dtype)

    def __getitem__(self, key: Any) -> Any:
        return self._matrix[key]


def with_hess_inv(result: Result, evaluator: Evaluator, *, as_operator: bool) -> Result:
    x, J = evaluator.parameters.flatten(result.x).copy(), result.fun
    undetermined = result.verdict.undetermined if result.verdict else []

    def compute() -> Any:
        # The run's budgets and progress bar are over, but any correction of the gradient holds.
        again = copy.copy(evaluator)
        again.max_evals, again.max_time, again.on_call = math.inf, math.inf, None
        for at, cost in ((x, J), (again.x0, again.first_cost)):
            _require_unchanged(again, at, cost)
        box = again.box
        H = hessian(lambda x: again.call(x, again.args), x, bounds=box and Bounds(*box))
        inverse = _inverted(H, ~box.fixed if box else np.ones(len(x), bool), undetermined)
        return InverseHessian(inverse) if as_operator else inverse

    deferred = Deferred(result.x, compute) if math.isfinite(J) else None
    return replace(result, inverse_hessian=deferred)


def _require_unchanged(evaluator: Evaluator, x: Array, J: float) -> None:
    with np.errstate(all="ignore"):
        now = [evaluator.call(x, evaluator.args)[0]]
        if not math.isclose(now[0], J, rel_tol=1e-12):  # Is the function only noisy?
            now += [evaluator.call(x, evaluator.args)[0] for _ in range(7)]
            if not abs(np.mean(now) - J) <= 5 * np.ptp(now):
                raise RuntimeError(
                    f"hess_inv is measured on first use, but the function now gives {now[0]:.12g} "
                    f"where it gave {J:.12g} during the run: its data or a variable that it uses "
                    "has changed. Read result.hess_inv straight after minimize."
                )


def _inverted(H: Array, free: Array, undetermined: list[int]) -> Array:
    """Fixed parameters get zeros. Those that J does not pin down get inf, with NaN beside it."""
    sizes = np.sqrt(abs(H).diagonal())
    sizes[sizes == 0] = 1
    scales, block = np.outer(sizes[free], sizes[free]), np.ix_(free, free)
    values, vectors = np.linalg.eigh(H[block] / scales)
    inverse = np.zeros_like(H)
    inverse[block] = vectors / np.where(abs(values) > EPS, values, np.inf) @ vectors.T / scales
    lost = np.union1d(undetermined, np.flatnonzero(free & ~H.any(axis=0))).astype(int)
    inverse[lost] = inverse[:, lost] = np.nan
    inverse[lost, lost] = np.inf
    return inverse
