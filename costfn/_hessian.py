"""The true Hessian, from differences of the gradient."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from costfn._curvature import coordinate_probes
from costfn._inputs import Array, CostFunction, real_array
from costfn._objective import Objective, Point
from costfn._run import Run

DENSE_LIMIT = 20_000  # One float64 matrix of this order takes 3.2 GB.


def require_dense(n: int, who: str) -> None:
    if n > DENSE_LIMIT:
        raise ValueError(
            f"{who} needs a dense {n} x {n} matrix ({8e-9 * n * n:,.0f} GB), and the limit is "
            f"{DENSE_LIMIT} parameters. To minimize, use method='L-BFGS' or 'auto', which need "
            "O(n) memory."
        )


def hessian(cost_function: CostFunction, theta: Any, args: Any = ()) -> Array:
    """The (n, n) matrix of second derivatives at theta, indexed like theta.ravel().

    Central differences of the gradient, with each step fitted to its parameter: about 3n calls.
    For a negative log-likelihood, standard errors are sqrt(diag(inv(H))).
    """
    objective = Objective(cost_function, theta, args)
    require_dense(objective.x0.size, "hessian")
    run = Run(objective)
    with np.errstate(all="ignore"):
        run.log(objective.at(objective.x0))
        if run.point.J == math.inf:
            raise ValueError("J or its gradient is not finite at theta. Choose another theta.")
        objective.use_central_differences()
        return difference_hessian(run, run.point)


def difference_hessian(run: Run, point: Point) -> Array:
    objective = run.objective
    current, run.point = run.point, point
    forward = coordinate_probes(run, np.arange(run.n), slack=10)
    run.point = current
    H = np.empty((run.n, run.n))
    # Central differences are at their best with a longer step than forward ones.
    stretch = objective.grad_eps ** (-1 / 6) / 10
    for i, near in enumerate(forward):
        step = (near.x - point.x) * max(stretch, 1.0)
        ahead, behind = objective.at(point.x + step), objective.at(point.x - step)
        if math.inf in (ahead.J, behind.J):
            ahead, behind = near, point
        H[i] = (ahead.grad - behind.grad) / (ahead.x[i] - behind.x[i] or 1.0)
    return (H + H.T) / 2


def call_hess(run: Run, hess: CostFunction, x: Array) -> Any:
    """The user's `hess` at x: an array, a sparse matrix or a LinearOperator, checked for shape."""
    H = hess(x.reshape(run.objective.shape).copy(), *run.objective.args)
    if not (scipy.sparse.issparse(H) or isinstance(H, LinearOperator)):
        H = np.atleast_2d(real_array(H, "The result of hess"))
    if H.shape != (run.n, run.n):
        raise ValueError(
            f"hess returned shape {H.shape}, but theta has {run.n} entries. "
            f"Expected ({run.n}, {run.n}), indexed like theta.ravel()."
        )
    return H
