"""What can take part in a comparison, and how one contender is run."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from costfn._inputs import Array
from costfn._methods import method_label, resolve_method, split_options
from costfn._minimize import minimize
from costfn._objective import Objective
from costfn._result import Result, Status, Stop
from costfn._run import Run
from costfn.problems import Problem

DEFAULT_METHODS = ("gd", "CG", "BFGS", "L-BFGS", "auto")
PLAIN = "scipy:"
_OWN_KEYWORDS = ("method", "hess", "tol")


class Contender(NamedTuple):
    """A label and `minimize`'s keywords. A `plain` one is SciPy without costfn's help."""

    label: str
    keywords: dict[str, Any]
    plain: bool


def parse_contenders(methods: Any, n: int) -> list[Contender]:
    """From names, callables, dicts of settings, (label, one of those) pairs, or a dict by label."""
    if isinstance(methods, str) or callable(methods):
        methods = [methods]
    contenders = []
    for entry in methods.items() if isinstance(methods, Mapping) else methods:
        label, spec = entry if isinstance(entry, tuple) else (None, entry)
        settings = dict(spec) if isinstance(spec, Mapping) else {"method": spec}
        options = dict(settings.pop("options", None) or {})
        options |= {name: settings.pop(name) for name in [*settings] if name not in _OWN_KEYWORDS}
        method = settings.setdefault("method", "auto")
        if label is None:
            label = " ".join([method_label(method), *(f"{k}={v}" for k, v in options.items())])
        plain = isinstance(method, str) and method.lower().startswith(PLAIN)
        resolved = resolve_method(method[len(PLAIN) :] if plain else method)
        if split_options(resolved, options, n)[2]:
            raise ValueError(
                f"{label!r} has its own budget. Give the one budget to compare itself."
            )
        settings |= {"options": options, "method": resolved if plain else method}
        contenders.append(Contender(str(label), settings, plain))
    labels = [contender.label for contender in contenders]
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(
            f"The contenders are {labels}. Expected at least one, each with its own label: "
            "pass a dict such as {'slow': {'method': 'gd', 'alpha': 0.01}}."
        )
    return contenders


def run_contender(
    contender: Contender, problem: Problem, shared: dict[str, Any]
) -> tuple[Result, float]:
    """The result, and the seconds that the optimizer took."""
    keywords = shared | contender.keywords
    if contender.plain:
        return _run_plain(problem, keywords)
    began = time.perf_counter()
    result = minimize(
        problem.cost_function, problem.theta0, problem.args, bounds=problem.bounds, **keywords
    )
    return result, time.perf_counter() - began


def _run_plain(problem: Problem, keywords: dict[str, Any]) -> tuple[Result, float]:
    """SciPy as it comes: its own stopping rule and no guard. We count, and judge afterwards."""
    budgets = (keywords.get(name) or math.inf for name in ("max_evals", "max_time"))
    objective = Objective(
        problem.cost_function, problem.theta0, problem.args, problem.bounds, *budgets
    )
    run = Run(objective, max_iter=keywords.get("max_iter"))

    def fun(x: Array) -> Any:
        point = objective.evaluate(x)
        return point.J if objective.differences else (point.J, point.grad.copy())

    def callback(*_: Any) -> None:
        run.accept(objective.best)

    status = Status.stalled
    with np.errstate(all="ignore"):
        try:
            run.log(objective.evaluate(objective.x0))
            found = scipy.optimize.minimize(
                fun,
                objective.x0,
                method=keywords["method"],
                jac=None if objective.differences else True,
                bounds=objective.box and scipy.optimize.Bounds(*objective.box),
                callback=callback,
                options=keywords["options"],
            )
            claim = f"SciPy reported {'success' if found.success else 'failure'}"
        except Stop as stop:
            status, claim = stop.status, stop.message.rstrip(".")
    seconds, best = time.perf_counter() - objective.started, objective.best
    fall = objective.first_cost - best.J
    verdict = minimize(
        problem.cost_function,
        best.x.reshape(objective.shape),
        problem.args,
        bounds=problem.bounds,
        tol=keywords.get("tol"),
        max_iter=0,
        options={"cost_scale": fall if fall > 0 else None},
    )
    if verdict.status is not Status.max_iter:
        status = verdict.status
    result = replace(
        verdict,
        x=best.x.reshape(objective.shape).copy(),
        fun=best.J,
        status=status,
        message=f"{claim}, and this is {'a' if verdict.success else 'not a verified'} minimum.",
        nit=run.nit,
        nfev=objective.nfev,
        method=PLAIN + keywords["method"],
        history=run.history(),
    )
    return result, seconds
