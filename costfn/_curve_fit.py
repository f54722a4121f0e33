"""`curve_fit`: a model and data, as residuals for `least_squares`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.optimize import OptimizeWarning

from costfn._inputs import Array, finite_array, real_array, signature, unknown_name
from costfn._least_squares import least_squares, read_bounds, read_start
from costfn._problem.bounds import read_box
from costfn._problem.parameters import Parameters
from costfn._result import quietly, warn
from costfn._squares.jacobian import in_columns
from costfn._squares.matrices import dense, rows_times


class _Positional(Parameters):
    """A plain vector, whose entries have the names of f's arguments."""

    def view(self, x: Array) -> Array:
        return x


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-math.inf, math.inf),
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Fit `ydata = f(xdata, *params)`, and return the parameters and their covariance.

    The call is `scipy.optimize.curve_fit`'s, and other keywords go to `least_squares`. A fit that
    is no verified minimum raises RuntimeError with the cause. With `full_output`, the third value
    also has the keys "verdict" and "uncertainty". `bounds` and `fixed` may name f's arguments, and
    a p0 with names reaches f as keywords.
    """
    xdata, ydata, sigma = _data(xdata, ydata, sigma, check_finite, nan_policy)
    weigh = _weighing(sigma, ydata.size)
    parameters = _read_start(p0, _parameter_names(f), bounds)
    transposed = kwargs.pop("col_deriv", False)

    def call(function: Callable[..., Any], p: Any) -> Any:
        return function(xdata, **p) if hasattr(p, "keys") else function(xdata, *p)

    def residuals(p: Any) -> Any:
        predicted = np.asarray(call(f, p))
        if predicted.size != 1 and predicted.squeeze().shape != ydata.squeeze().shape:
            raise ValueError(
                f"f returned shape {predicted.shape}, but ydata has shape {ydata.shape}. "
                "Expected one prediction for each entry of ydata."
            )
        return weigh(predicted.ravel() - ydata.ravel())

    def jacobian(p: Any) -> Any:
        matrix = in_columns(call(jac, p), parameters, ydata.size)
        matrix = matrix if scipy.sparse.issparse(matrix) else np.asarray(matrix)
        matrix = matrix.T if transposed else matrix
        return weigh(matrix) if matrix.shape[:1] == (ydata.size,) else matrix

    with quietly():
        result = least_squares(
            residuals,
            parameters,
            jacobian if callable(jac) else jac,
            bounds,
            method or "trf",
            **_translated(kwargs),
        )
    if result.interrupted:
        raise KeyboardInterrupt
    advice = "Try a p0 nearer the solution."
    if p0 is None:
        first = np.array2string(parameters.x0, separator=", ", threshold=8)
        advice = f"No p0 was given, so the fit began at {first}: pass rough values as p0."
    if not result.success:
        hint = f" {advice}" if p0 is None else ""
        raise RuntimeError(f"Optimal parameters not found: {result.message}{hint}")
    errors, verdict = result._estimate(absolute=absolute_sigma), result.verdict
    if errors.undetermined:
        loose = parameters.describe(errors.undetermined)
        warn(
            f"The fit does not determine {loose}, so their variance is infinite. It may have ended "
            f"on a plateau, where f ignores them. {advice} If the curve fits well, the model is "
            "redundant for these data: fix a parameter, simplify it, or add data.",
            OptimizeWarning,
        )
        # The covariance may find more such parameters than the verdict did.
        named = f" J does not determine {parameters.describe(verdict.undetermined)}."
        message = f"{verdict.message.replace(named, '')} J does not determine {loose}."
        verdict = replace(verdict, message=message, undetermined=errors.undetermined)
    if not full_output:
        return result.x, errors.covariance
    info = {"nfev": result.nfev, "fvec": result.fun, "verdict": verdict}
    return (
        result.x,
        errors.covariance,
        info | {"uncertainty": errors},
        verdict.message if errors.undetermined else result.message,
        result.status,
    )


def _data(
    xdata: Any, ydata: Any, sigma: Any, check_finite: bool | None, nan_policy: str | None
) -> tuple[Any, Array, Any]:
    """As in SciPy, an xdata that is no list, tuple or array reaches f as it is."""
    if nan_policy not in (None, "raise", "omit"):
        raise unknown_name("nan_policy", nan_policy, ["raise", "omit"])
    ydata = real_array(ydata, "ydata")
    if numeric := isinstance(xdata, list | tuple | np.ndarray) or nan_policy == "omit":
        xdata = real_array(xdata, "xdata")
    if nan_policy == "omit" and not check_finite:
        if xdata.shape[-1:] != ydata.shape:
            raise ValueError(
                f"xdata has shape {xdata.shape} and ydata {ydata.shape}. To omit NaN, ydata must "
                "be a vector that is as long as xdata's last axis."
            )
        kept = ~np.isnan(np.vstack([xdata.reshape(-1, len(ydata)), ydata])).any(axis=0)
        if np.shape(sigma) in (kept.shape, 2 * kept.shape):
            sigma = np.asarray(sigma)[np.ix_(*[kept] * np.ndim(sigma))]
        xdata, ydata = xdata[..., kept], ydata[kept]
    if not ydata.size:
        raise ValueError("ydata is empty. Expected at least one observation.")
    if numeric and (check_finite is None or check_finite or nan_policy):
        finite_array(xdata, "xdata")
    return xdata, finite_array(ydata, "ydata"), sigma


def _weighing(sigma: Any, m: int) -> Callable[[Any], Any]:
    """What makes the residuals, or the rows of their Jacobian, independent and of variance 1."""
    if sigma is None:
        return lambda rows: rows
    sigma = finite_array(sigma, "sigma")
    if sigma.shape == (m, m) and m > 1:
        try:
            root = np.linalg.cholesky(sigma)
        except np.linalg.LinAlgError:
            root = None
        if root is None or (abs(sigma - sigma.T) > 1e-6 * abs(sigma).max()).any():
            raise ValueError(
                "sigma is a matrix that is not symmetric and positive definite. Expected the "
                "covariance of ydata; for independent errors, pass their standard deviations."
            )
        return lambda rows: scipy.linalg.solve_triangular(
            root, dense(rows), lower=True, check_finite=False
        )
    if sigma.size not in (1, m):
        raise ValueError(
            f"sigma has shape {sigma.shape}. Expected one standard deviation, {m} of them, or "
            f"the ({m}, {m}) covariance of ydata."
        )
    weights = np.broadcast_to(sigma.ravel(), m)
    if not weights.all():
        raise ValueError(
            f"sigma[{np.argmin(abs(weights))}] is 0, which would be an infinite weight. Expected "
            "standard deviations above 0: give that point a realistic error, or drop it."
        )
    return lambda rows: rows_times(rows, 1 / weights)


def _parameter_names(f: Any) -> list[str]:
    try:
        given = signature(f).parameters.values()
    except ValueError:  # Some built-ins have no signature.
        return []
    return [p.name for p in given if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][1:]


def _read_start(p0: Any, names: list[str], bounds: Any) -> Parameters:
    if p0 is None:
        if not names:
            raise ValueError("f's signature does not show how many parameters it has. Pass p0.")
        p0 = _default_start(Parameters(dict.fromkeys(names, 1.0)), bounds)
    start = read_start(p0, "p0")
    if start.named or len(start.shape) > 1 or len(start.x0) > len(names):
        return start
    return _Positional(dict(zip(names, start.x0)), "p0")


def _default_start(ones: Parameters, bounds: Any) -> Array:
    """SciPy's: 1, or 1 inside a single bound, or halfway between two."""
    if not (box := read_box(read_bounds(bounds, ones), None, ones)):
        return ones.x0
    low, high = np.isfinite(np.array(box))
    middle = (np.where(low, box.lower, 0) + np.where(high, box.upper, 0)) / 2
    starts = [middle, box.lower + 1, box.upper - 1]
    return np.asarray(np.select([low & high, low, high], starts, 1.0))


def _translated(keywords: dict[str, Any]) -> dict[str, Any]:
    """SciPy passes keywords on to `leastsq` or to `least_squares`; either's are taken."""
    passed = {}
    known = signature(least_squares).parameters.keys() - {"fun", "x0", "args", "kwargs"}
    for name, value in keywords.items():
        if name == "maxfev":
            passed["max_nfev"] = value or None
        elif name == "epsfcn":
            passed["diff_step"] = math.sqrt(value) if value else None
        elif name == "diag":
            passed["x_scale"] = None if value is None else 1 / real_array(value, "diag")
        elif name in known:
            passed[name] = value
        elif name != "factor":  # The first trust radius, which `least_squares` chooses itself.
            raise TypeError(*unknown_name("keyword", name, sorted(known)).args)
    return passed
