"""The entry points: `minimize` and `gradient_descent`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from costfn._descent import fixed_steps
from costfn._diagnosis import inspect_arguments, not_finite_at_start
from costfn._driver import check_gradient_cheaply, judge_at_limit
from costfn._inputs import CostFunction, positive_number, unknown_name, whole_number
from costfn._methods import (
    MethodSpec,
    check_suitable,
    method_label,
    resolve_method,
    solve,
    split_options,
)
from costfn._objective import Objective
from costfn._progress import Progress
from costfn._result import ConvergenceWarning, Result, Status, Stop, warn
from costfn._run import DEFAULT_TOL, Run
from costfn._threads import one_blas_thread


def minimize(
    cost_function: CostFunction,
    theta0: Any,
    args: Any = (),
    *,
    method: MethodSpec = "auto",
    bounds: Any = None,
    hess: Callable[..., Any] | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    max_evals: int | None = None,
    max_time: float | None = None,
    callback: Callable[..., Any] | None = None,
    progress: bool | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Find a local minimum of `cost_function(theta, *args) -> (J, grad)`, or say why not.

    theta0 has any shape; the function sees that shape and `Result.x` has it. A function that
    returns J alone gets finite differences.

    method: "auto", "BFGS", "L-BFGS", "CG", "gd", any other `scipy.optimize.minimize` method, or
        a callable in SciPy's custom-method form.
    bounds: one (low, high) pair per entry of theta0.ravel(), or a `scipy.optimize.Bounds`.
    hess: `hess(theta, *args)`, an (n, n) array, sparse matrix or LinearOperator.
    tol: success means that J can fall by at most `tol` times as much as it has already fallen
        (default 1e-9), or by no more than its own noise.
    max_iter, max_evals, max_time: exact budgets. Verification counts against the last two.
    callback: called after each iteration with a copy of x, or with x, fun, jac, nit and nfev if
        its only parameter is named `intermediate_result`. True or StopIteration ends the run.
    progress: force the progress bar on or off.
    options: the method's own options, and the hints in docs/minimize.md.
    """
    resolved = resolve_method(method)
    objective = Objective(cost_function, theta0, args, bounds)
    n = objective.x0.size
    check_suitable(resolved, n, objective.box is not None)
    own, hints, budgets = split_options(resolved, dict(options or {}), n)
    if hess is not None and not callable(hess):
        raise TypeError(f"hess must be a function hess(theta, *args), but it is {hess!r}.")
    max_iter = budgets.get("max_iter") if max_iter is None else max_iter
    max_evals = budgets.get("max_evals") if max_evals is None else max_evals
    if max_iter is not None:
        max_iter = 2**62 if max_iter == math.inf else whole_number(max_iter, "max_iter")
    if max_evals not in (None, math.inf):
        objective.max_evals = whole_number(max_evals, "max_evals", 1)
    if max_time not in (None, math.inf):
        objective.max_time = positive_number(max_time, "max_time")
    tol = DEFAULT_TOL if tol is None else positive_number(tol, "tol")
    run = Run(objective, tol, hints, hess, max_iter, callback)
    return _conduct(run, lambda: solve(run, resolved, own), method_label(method), progress)


def check_keywords(keywords: Mapping[str, Any]) -> None:
    """For callers that pass keywords on to `minimize` only after work of their own."""
    known = minimize.__kwdefaults__ or {}
    for name in keywords.keys() - known:
        raise TypeError(*unknown_name("keyword", name, [*known, "theta0"]).args)
    resolve_method(keywords.get("method", "auto"))


def gradient_descent(
    cost_function: CostFunction, theta0: Any, args: Any = (), *, alpha: float, iterations: int
) -> Result:
    """Take exactly `iterations` steps of theta -= alpha * grad, as the coursework does.

    `history.fun` has iterations + 1 entries. The end point gets `minimize`'s verdict, so the
    status is `max_iter` unless it is a minimum. If J diverges, the message says that alpha is too
    large, and the result is the best point seen.
    """
    alpha = positive_number(alpha, "alpha")
    run = Run(
        Objective(cost_function, theta0, args), max_iter=whole_number(iterations, "iterations")
    )

    def descend() -> None:
        check_gradient_cheaply(run)
        fixed_steps(run, alpha, lambda: False)

    return _conduct(run, descend, "gd", None, keep_last=True)


def _conduct(
    run: Run, solver: Callable[[], None], label: str, show: bool | None, *, keep_last: bool = False
) -> Result:
    objective = run.objective
    bar = Progress(show, label, " calls", None)
    objective.on_call = lambda: bar.update(objective.nfev, objective.best.J)
    interrupted = False
    try:
        # Trial points overflow as a matter of course, and the guard handles that.
        with np.errstate(all="ignore"), one_blas_thread(scipy_only=True):
            stop = _until_stopped(run, solver)
    except KeyboardInterrupt:
        if objective.best.J == math.inf:
            raise
        interrupted = True
        stop = Stop(Status.stopped, "Interrupted by Ctrl-C. Continue from result.x.")
    finally:
        bar.close()

    point = run.point
    stays = stop.status is Status.converged or (keep_last and stop.status is Status.max_iter)
    if not stays and objective.best.J < point.J:
        point = objective.best
        if run.nit and stop.requested:
            run.amend(point)
    message = " ".join([stop.message, *objective.notes])
    if stop.status is not Status.converged and not stop.requested:
        warn(message, ConvergenceWarning)
    return Result(
        x=point.x.reshape(objective.shape).copy(),
        fun=point.J if point.J < math.inf else objective.first_cost,
        jac=point.grad.reshape(objective.shape).copy(),
        status=stop.status,
        message=message,
        nit=run.nit,
        nfev=objective.nfev,
        method=label,
        history=run.history(),
        interrupted=interrupted,
    )


def _until_stopped(run: Run, solver: Callable[[], None]) -> Stop:
    objective = run.objective
    try:
        J = objective.value(objective.x0)
        run.log(run.point._replace(J=J if J < math.inf else objective.first_cost))
        start = objective.at(objective.x0)
        if start.J == math.inf:
            run.point = start
            return not_finite_at_start(objective)
        run.amend(start)
        if run.hints.verify and run.max_iter:
            inspect_arguments(run)
        run.check_iterations()
        solver()
    except Stop as stop:
        if stop.status is not Status.max_iter:
            return stop
        try:
            return judge_at_limit(run, stop)
        except Stop as late:
            return stop if late.requested else late
    raise AssertionError("A solver ends only by raising Stop.")
