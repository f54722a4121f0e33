"""From `method=` and `options=` to a solver."""

import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NoReturn

import numpy as np

from costfn._auto import auto
from costfn._bfgs import bfgs
from costfn._descent import backtracking, fixed_steps
from costfn._driver import drive, settled_test
from costfn._hessian import call_hess, difference_hessian, require_dense
from costfn._inputs import Array, finite_array, positive_number, unknown_name
from costfn._probes import Model
from costfn._run import Hints, Run
from costfn._scipy_methods import METHODS, scipy_stage

MethodSpec = str | Callable[..., Any]

# From here SciPy's O(n^3) BFGS update costs more than the rest of an iteration.
OWN_BFGS_FROM = 10
_NAMES = {name.lower(): name for name in ("auto", "gd", *METHODS)} | {"l-bfgs": "L-BFGS-B"}
_HINTS = [field.name for field in fields(Hints)]
_BUDGETS = {"maxiter": "max_iter", "maxfun": "max_evals", "maxfev": "max_evals"}
_NEEDS_NO_MATRIX = {"auto", "gd", "CG", "L-BFGS-B", "TNC", "Newton-CG", "trust-ncg", "trust-krylov"}


def resolve_method(method: MethodSpec) -> MethodSpec:
    """SciPy's spelling of a method name. A callable stays as it is."""
    if callable(method):
        return method
    if not isinstance(method, str) or method.lower() not in _NAMES:
        raise unknown_name("method", method, ["L-BFGS", *_NAMES.values()])
    return _NAMES[method.lower()]


def method_label(method: MethodSpec) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", "custom")


def check_suitable(method: MethodSpec, n: int, bounded: bool) -> None:
    if not isinstance(method, str):
        return
    if method not in _NEEDS_NO_MATRIX:
        require_dense(n, f"method={method!r}")
    if bounded and method in METHODS and not (METHODS[method].bounds or method == "BFGS"):
        raise ValueError(
            f"method={method!r} cannot take bounds. Use 'auto', 'L-BFGS', 'BFGS', 'TNC' or 'SLSQP'."
        )


def split_options(
    method: MethodSpec, options: dict[str, Any], n: int
) -> tuple[dict[str, Any], Hints, dict[str, Any]]:
    """The method's own options, the hints, and budgets given under SciPy's names."""
    own = {name: value for name, value in options.items() if name not in _HINTS}
    budgets = {}
    if isinstance(method, str):
        budgets = {_BUDGETS[name]: own.pop(name) for name in _BUDGETS if name in own}
        known = ["alpha"] if method == "gd" else []
        if traits := METHODS.get(method):
            known = [*traits.defaults, *traits.other_options.split()]
        for name in own:
            if name not in known:
                moved = {"disp": "progress", **{key: key for key in ("tol", *_BUDGETS.values())}}
                if name in moved:
                    raise ValueError(f"Unknown option {name!r}. Pass {moved[name]}= to minimize.")
                raise unknown_name(f"{method} option", name, [*known, *_BUDGETS, *_HINTS])
        if own.get("alpha") is not None:
            own["alpha"] = positive_number(own["alpha"], "alpha")
    hints = {name: options[name] for name in _HINTS if options.get(name) is not None}
    for name in {"x_scale", "min_curvature"} & hints.keys():
        vector = finite_array(hints[name], name).ravel()
        if vector.size not in (1, n) or not (vector > 0).all():
            raise ValueError(f"{name} must be 1 or {n} positive numbers, but it is {vector}.")
        hints[name] = np.broadcast_to(vector, n)
    for name in {"cost_scale", "hess_cost"} & hints.keys():
        hints[name] = positive_number(hints[name], name)
    return own, Hints(**hints), budgets


def solve(run: Run, method: MethodSpec, options: dict[str, Any]) -> NoReturn:
    if method == "auto":
        auto(run)
    traits = METHODS.get(method) if isinstance(method, str) else None
    user_hess = run.hess  # The verdict may drop run.hess, but the method still steers by it.
    # A method without a gradient can go many iterations without finding a lower point.
    window = 1 if method == "gd" or (traits and traits.gradient) else 10 * (run.n + 1)
    window = 2 if method == "Powell" else 10 if method == "trust-constr" else window

    def hess(x: Array) -> Any:
        if user_hess:
            return call_hess(run, user_hess, x)
        point = run.objective.at(x)
        return difference_hessian(run, point) if point.J < math.inf else np.eye(run.n)

    def stage(model: Model | None, tighten: float) -> dict[str, Array] | None:
        nonlocal window
        first = model is None
        if method == "Nelder-Mead" and not first:
            window *= 2  # A fresh simplex must shrink before it gains, and the more so each time.
        settled = settled_test(run, tighten, window)
        if method == "gd":
            alpha = options.get("alpha")
            backtracking(run, settled) if alpha is None else fixed_steps(run, alpha, settled)
        elif method == "BFGS" and (run.n >= OWN_BFGS_FROM or run.objective.box):
            return _own_bfgs(run, options, tighten)
        else:
            # The user's tolerances and starting simplex apply once; then we continue.
            lasting = {
                k: v for k, v in options.items() if "tol" not in k and k != "initial_simplex"
            }
            wants_hess = traits.hessian if traits else user_hess is not None
            given = options if first or not traits else lasting
            scipy_stage(run, method, given, settled, hess=hess if wants_hess else None)
        return None

    drive(run, stage, rescue=traits is not None)


def _own_bfgs(run: Run, options: dict[str, Any], tighten: float) -> dict[str, Array]:
    start = options.get("hess_inv0")
    T = np.eye(run.n, order="F") if start is None else np.linalg.cholesky(start)
    c2 = options.get("c2", 0.9)
    return {"basis": bfgs(run, T, preconditioned=False, tighten=tighten, c2=c2)}
