"""Runs one of SciPy's methods as a stage of a run, under costfn's guard and stopping rule."""

import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from costfn._inputs import Array
from costfn._objective import Point
from costfn._run import Run

_MANY = 2**31 - 1


class Method(NamedTuple):
    """`defaults` switch off SciPy's own absolute tolerances and limits."""

    defaults: dict[str, Any]
    other_options: str = ""
    gradient: bool = True
    hessian: bool = False
    bounds: bool = False


_TRUST = Method(
    {"gtol": 1e-150, "maxiter": _MANY, "max_trust_radius": 1e150},
    "initial_trust_radius eta",
    hessian=True,
)
METHODS = {
    "BFGS": Method({"gtol": 0, "maxiter": _MANY}, "norm xrtol c1 c2 hess_inv0"),
    "CG": Method({"gtol": 0, "maxiter": _MANY}, "norm c1 c2"),
    "L-BFGS-B": Method(
        {"gtol": 0, "ftol": 0, "maxls": 50, "maxiter": _MANY, "maxfun": _MANY},
        "maxcor",
        bounds=True,
    ),
    "Newton-CG": Method({"xtol": 0, "maxiter": _MANY}, "c1 c2", hessian=True),
    "TNC": Method(
        {"gtol": 0, "ftol": 0, "xtol": 0, "maxfun": _MANY},
        "scale offset maxCGit eta stepmx accuracy minfev rescale",
        bounds=True,
    ),
    "SLSQP": Method({"ftol": 1e-150, "maxiter": 100_000}, bounds=True),
    "dogleg": _TRUST,
    "trust-ncg": _TRUST,
    "trust-exact": _TRUST,
    "trust-krylov": _TRUST._replace(other_options="initial_trust_radius eta inexact"),
    "trust-constr": Method(
        {"gtol": 0, "xtol": 1e-14, "maxiter": _MANY},
        "barrier_tol initial_tr_radius initial_constr_penalty initial_barrier_parameter "
        "initial_barrier_tolerance factorization_method sparse_jacobian verbose",
        bounds=True,
    ),
    "Nelder-Mead": Method(
        {"xatol": 0, "fatol": 0, "maxiter": _MANY, "maxfev": _MANY},
        "adaptive initial_simplex",
        gradient=False,
        bounds=True,
    ),
    "Powell": Method(
        {"ftol": 0, "maxiter": _MANY, "maxfev": _MANY}, "xtol direc", gradient=False, bounds=True
    ),
    "COBYLA": Method({"tol": 1e-8, "maxiter": 20_000}, "rhobeg catol", gradient=False, bounds=True),
    "COBYQA": Method(
        {"final_tr_radius": 1e-8, "maxiter": 20_000, "maxfev": 20_000},
        "initial_tr_radius feasibility_tol scale",
        gradient=False,
        bounds=True,
    ),
}
CUSTOM = Method({}, bounds=True)


class _Pause(Exception):
    """Leaves SciPy's loop. TNC and custom methods do not catch StopIteration."""


def scipy_stage(
    run: Run,
    method: str | Callable[..., Any],
    options: dict[str, Any],
    settled: Callable[[], bool],
    *,
    hess: Callable[[Array], Any] | None = None,
    scale: Array | None = None,
    cost_unit: float = 1.0,
) -> None:
    """Run `method` from the current point until it ends or `settled()`.

    With `scale`, the method sees u, where theta = start + scale * u, and J / cost_unit.
    """
    objective, start = run.objective, run.point
    traits = METHODS[method] if isinstance(method, str) else CUSTOM
    # SciPy's line searches mishandle NaN, inf and huge values, but back off from a modest rise.
    wall = start.J + max(abs(start.J), run.fall(start.J), math.sqrt(start.grad.dot(start.grad)))
    latest = [start]

    def theta(u: Array) -> Array:
        u = np.asarray(u, dtype=float)
        return u if scale is None else start.x + scale * u

    def fun(u: Array) -> float:
        J = objective.value(theta(u))
        return (J if J < math.inf else wall) / cost_unit

    def jac(u: Array) -> Array:
        point = objective.at(theta(u))
        if point.J == math.inf:
            return np.zeros(run.n)
        latest[0] = point
        return point.grad.copy() if scale is None else point.grad * (scale / cost_unit)

    def callback(u: Any, *_: Any) -> None:
        x = objective.inside(theta(getattr(u, "x", u)))
        point = _recall(x, latest[0], objective.best, run.point)
        if point is None:
            point = objective.at(x) if traits.gradient else objective.best
        if point.J < math.inf:
            run.accept(point)
        if settled():
            raise _Pause

    bounds = None
    if box := objective.box:
        sides = box if scale is None else [(side - start.x) / scale for side in box]
        bounds = scipy.optimize.Bounds(*sides)
    objective.remember(start)
    with ExitStack() as stack:
        # SciPy's remarks on its progress would contradict the verdict. The main three make none,
        # which spares them a filter that is not thread-safe.
        if method not in ("BFGS", "CG", "L-BFGS-B"):
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module=r"scipy\.|costfn\._scipy_methods")
        try:
            found = scipy.optimize.minimize(
                fun,
                start.x.copy() if scale is None else np.zeros(run.n),
                method=method,
                jac=jac if traits.gradient else None,
                hess=hess,
                bounds=bounds,
                callback=callback,
                options=traits.defaults | options,
            )
        except _Pause:
            return
    if traits is CUSTOM:
        objective.value(_returned_x(found, run.n))


def _recall(x: Array, *known: Point) -> Point | None:
    key = x.tobytes()
    return next((point for point in known if point.x.tobytes() == key), None)


def _returned_x(found: Any, n: int) -> Array:
    x = found.get("x") if isinstance(found, dict) else getattr(found, "x", None)
    if x is None or np.size(x) != n:
        raise TypeError(
            f"The custom method returned {found!r}. Expected a scipy.optimize.OptimizeResult "
            f"whose x has {n} entries."
        )
    return np.asarray(x, dtype=float).ravel()
