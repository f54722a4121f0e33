"""Finds out why a run cannot start or go on, and says what to do."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from costfn._asymptotes import fades_away
from costfn._gradient_check import inspect_gradient
from costfn._inputs import first_non_finite
from costfn._objective import Objective
from costfn._probes import Model, measure_noise, probe, random_signs
from costfn._result import CostFunctionWarning, Status, Stop, warn
from costfn._run import UNBOUNDED, Run

ASYMPTOTE = (
    "J keeps falling towards a limit as theta grows, so there is no minimum in that direction. "
    "In classification this means that the classes are separable: use lam > 0. Otherwise add a "
    "penalty or bounds, or start elsewhere."
)
SADDLE = (
    "The gradient is zero here, but J falls in some direction: a saddle point or a maximum. "
    "Start from small random values instead."
)
PLATEAU = (
    "J is flat all around theta0, so there is no slope to follow. Start nearer the solution, "
    "and check that J depends on theta."
)


def _named_args(objective: Objective) -> Iterator[tuple[int, str, Any]]:
    code = getattr(objective.function, "__code__", None)
    skip = 2 if hasattr(objective.function, "__self__") else 1
    names = code.co_varnames[skip : code.co_argcount] if code else ()
    for i, arg in enumerate(objective.args):
        yield i, f"{names[i]} (args[{i}])" if i < len(names) else f"args[{i}]", arg


def not_finite_at_start(objective: Objective) -> Stop:
    what = "The gradient is not finite"
    if not math.isfinite(objective.first_cost):
        what = f"J is {objective.first_cost}"
    cause = "Start inside the function's domain, and look for log(0), 0/0 or an overflow."
    for _, name, arg in _named_args(objective):
        if scipy.sparse.issparse(arg):
            name, arg = f"{name}, stored entry ", arg.tocoo().data
        elif hasattr(arg, "iloc") or isinstance(arg, float):
            arg = np.asarray(arg)
        if (
            isinstance(arg, np.ndarray)
            and arg.dtype.kind == "f"
            and (where := first_non_finite(arg))
        ):
            cause = f"In {name}, {where.strip()}: fill in or drop that value."
            break
    return Stop(Status.not_finite, f"{what} at theta0. {cause}")


def inspect_arguments(run: Run) -> None:
    """Catch two silent mistakes by experiment. Arguments that look harmless cost no call."""
    objective = run.objective
    arrays = [entry for entry in _named_args(objective) if isinstance(entry[2], np.ndarray)]
    theta_is_flat = len(objective.shape) == 1
    theta_is_column = objective.shape[1:] == (1,)
    x, J = None, math.nan

    def cost_with(i: int, replacement: Any) -> float:
        nonlocal x, J
        if x is None:
            # At zeros, neither mistake changes J.
            sizes = np.where(run.sizes > 0, run.sizes, 1 / np.maximum(abs(run.point.grad), 1))
            x = objective.inside(run.point.x + 1e-2 * sizes * random_signs(run.n)())
            J = objective.call(x, objective.args)[0]
        args = (*objective.args[:i], replacement, *objective.args[i + 1 :])
        try:
            return objective.call(x, args)[0]
        except Stop:
            raise
        except Exception:  # The function needs the argument as it is.
            return math.nan

    def differs(other: float) -> bool:
        return abs(other - J) > 1e3 * objective.noise(J)

    for i, name, arg in arrays:
        if arg.dtype.kind == "u" and arg.size <= 10**7 and differs(cost_with(i, arg.astype(int))):
            note = (
                f"{name} has the unsigned dtype {arg.dtype}, in which negative results wrap round "
                f"(-1 becomes {np.iinfo(arg.dtype).max}), and that changes J. Pass it as "
                ".astype(float)."
            )
            objective.notes.append(note)
            warn(note, CostFunctionWarning)
        misfit = (theta_is_flat and arg.shape[1:] == (1,)) or (theta_is_column and arg.ndim == 1)
        paired = misfit and any(
            j != i and other.shape[:1] == arg.shape[:1] for j, _, other in arrays
        )
        if paired and len(arg) > 1:
            # Broadcasting pairs every row with every other, so the order of rows stops mattering.
            shuffled = np.roll(arg[np.random.default_rng(0).permutation(len(arg))], 1, axis=0)
            reshaped = arg.ravel() if theta_is_flat else arg[:, None]
            if np.array_equal(shuffled, arg) or not differs(cost_with(i, reshaped)):
                continue
            if abs(cost_with(i, shuffled) - J) <= 16 * objective.noise(J):
                m, fix = len(arg), "flat, with .ravel()" if theta_is_flat else "as a column"
                raise ValueError(
                    f"{name} has shape {arg.shape} but theta has shape {objective.shape}, and "
                    f"cost_function broadcasts a column against a flat vector into ({m}, {m}), "
                    f"so J is wrong. Pass it {fix}."
                )


def require_sound_gradient(run: Run) -> bool:
    """Stop on a wrong gradient. One that is only scaled is corrected, and True is returned."""
    objective = run.objective
    if objective.differences:
        return False
    check = inspect_gradient(run)
    if check.ok or (check.pattern == "factor" and abs(check.factor - 1) < 1e-3):
        return False
    if not check.suspects and objective.low_precision:
        return False  # In low precision, a slight error spread over all entries is rounding.
    # Far out on an asymptote, h - y has lost all its digits through no fault of the formula.
    if fades_away(run, run.point, objective.x0) and abs(run.point.J) < 1e-9 * run.fall(run.point.J):
        raise Stop(Status.no_minimum, ASYMPTOTE)
    if check.pattern != "factor" or objective.grad_factor != 1:
        raise Stop(Status.bad_gradient, check.message)
    note = f"{check.message} The run went on with the gradient rescaled."
    warn(note, CostFunctionWarning)
    objective.notes.append(note)
    objective.rescale_gradient(1 / check.factor)
    run.amend(run.point._replace(grad=run.point.grad / check.factor))
    return True


def learn_noise(run: Run) -> bool:
    """Measure the noise here. True if it is more than was assumed, so a retry may succeed."""
    objective, point = run.objective, run.point
    sizes = np.where(point.x != 0, abs(point.x), 1e-2 * run.lengths())
    noise, grad_noise = measure_noise(objective, point, sizes * random_signs(run.n)())
    louder = noise > 2 * objective.noise(point.J)
    objective.grad_noise = grad_noise
    if louder:
        objective.set_noise(noise, point.J)
        # Noise far above float64's means a lower precision, and probes must grow to match.
        relative = noise / 6 / (max(abs(point.J), run.fall(point.J)) or math.inf)
        if relative > (1e-13 if objective.differences else 1e-9):
            objective.eps = min(max(relative, objective.eps), 1e-5)
    run.noise_is_known = True
    return louder


def explain_stall(run: Run, model: Model, met_non_finite: bool, newton_works: bool) -> Stop:
    """Why J would not fall, though this is not a verified minimum."""
    objective, point = run.objective, run.point
    if fades_away(run, point, objective.x0) or (met_non_finite and _fades_past_nan(run, model)):
        return Stop(Status.no_minimum, ASYMPTOTE)
    if objective.saw_minus_inf and met_non_finite:
        return Stop(Status.no_minimum, UNBOUNDED)
    if met_non_finite:
        return Stop(
            Status.not_finite,
            "J is still falling, but it or its gradient turns NaN or inf just ahead. If theta has "
            "limits, give them as bounds=. If J overflows, rewrite it: for example "
            "np.logaddexp(0, -z) in place of -log(sigmoid(z)).",
        )
    noise = objective.noise(point.J)
    if newton_works:
        cause = (
            "The method's steps no longer lower J, though this is not a minimum: the problem is "
            "too badly scaled for it. Normalize the features, or use method='auto'."
        )
    elif noise > 1e-7 * max(abs(point.J), run.fall(point.J)):
        cause = (
            f"J is noisy (about {noise:.1g} between nearby points), which hides any further fall. "
            "Fix random seeds, tighten inner solvers' tolerances, and compute in float64."
        )
    elif _has_kink(run):
        cause = (
            "J has a kink here (as from abs, max or a ReLU), so the gradient cannot show whether "
            "this is a minimum, though it may be. Smooth the kink, as in sqrt(x**2 + 1e-8), or "
            "express it with bounds."
        )
    else:
        cause = (
            "J no longer falls in floating point, yet the curvature here does not show a minimum. "
            "Some parameters may be running off to infinity or be redundant: add a penalty or "
            "bounds, or start elsewhere."
        )
    return Stop(Status.stalled, cause)


def _fades_past_nan(run: Run, model: Model) -> bool:
    """A literal log(1 - h) turns NaN before the classes are separated, but its gradient does not.

    So follow the gradient alone with Newton's method, and look for the asymptote from there.
    """
    objective, point, T = run.objective, run.point, model.T
    if T is None or not T.size or objective.differences or objective.box:
        return False
    h = 1e-6 * math.sqrt(run.cost_size(point.J))
    for _ in range(12):
        changes = np.array([objective.at(point.x + h * step).grad for step in T.T]) - point.grad
        if not np.isfinite(changes).all():
            return False
        step = T @ np.linalg.lstsq(changes @ T / h, point.grad @ T, rcond=None)[0]
        point = objective.at(point.x - step)
        if fades_away(run, point, objective.x0):
            return True
    return False


def _has_kink(run: Run) -> bool:
    """A smooth gradient changes in proportion to the step. Across a kink it jumps regardless."""
    objective, point = run.objective, run.point
    direction = run.lengths() * random_signs(run.n)()

    def bend(h: float) -> float:
        ahead, behind = (probe(objective, point, side * h * direction) for side in (1, -1))
        return abs(ahead.J + behind.J - 2 * point.J) / h

    return bend(1e-6) > 0.1 * bend(1e-4) > 0
