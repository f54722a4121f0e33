"""Runs `minimize` in a fit's own coordinates, and reports in the user's theta."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from costfn._inputs import Array
from costfn._problem.trace import adapt_callback
from costfn._result import Result, quietly
from costfn.models._fitting.box import Box
from costfn.models._fitting.coordinates import Coordinates, Mixture
from costfn.models._fitting.request import Cost, Request


class Plan(NamedTuple):
    """`cost`, `start` and `box` refer to theta; `hints` and `hess` refer to u.

    If the cost is on other columns than the user's, `back` leads to theirs.
    """

    coordinates: Coordinates
    cost: Cost
    start: Array
    box: Box | None
    hints: dict[str, Any]
    hess: Callable[[Array], Array] | None = None
    back: Mixture | None = None

    def users_theta(self, u: Array) -> Array:
        theta = self.coordinates.theta(u)
        return self.back.theta(theta) if self.back else theta

    def users_gradient(self, grad: Array) -> Array:
        grad = self.coordinates.theta_gradient(grad)
        return self.back.coordinates.theta_gradient(grad) if self.back else grad


def _length(vector: Array) -> float:
    return math.sqrt(np.vdot(vector, vector))


def follow(plan: Plan, request: Request) -> Result:
    """Minimize as planned. The request's own hints come before the plan's."""
    coordinates = plan.coordinates
    # For each J, the gradient's length in u and in theta. The history knows only the former.
    lengths: defaultdict[float, list[tuple[float, float]]] = defaultdict(list)

    def cost_of_u(u: Array) -> tuple[float, Array]:
        J, grad = plan.cost(coordinates.theta(u))
        in_theta = _length(plan.back.coordinates.theta_gradient(grad) if plan.back else grad)
        grad = coordinates.u_gradient(grad)
        lengths[J].append((_length(grad), in_theta))
        return J, grad

    def length_in_theta(J: float, in_u: float) -> float:
        calls = lengths.get(J, [(in_u, math.nan)])
        return min(calls, key=lambda call: abs(call[0] - in_u))[1]

    start, box = coordinates.u(plan.start), plan.box and coordinates.u_box(plan.box)
    request = request.updated(
        options=plan.hints | request.options,
        hess=plan.hess,
        bounds=box and box.as_bounds(),
        callback=_relayed(request.keywords.get("callback"), plan),
    )
    result = request.run(cost_of_u, box.clip(start) if box else start)
    history, verdict = result.history, result.verdict
    if verdict and verdict.lower is not None:
        verdict = replace(verdict, lower=plan.users_theta(verdict.lower))
    return replace(
        result,
        x=plan.users_theta(result.x),
        jac=plan.users_gradient(result.jac),
        verdict=verdict,
        history=replace(
            history,
            x=None if history.x is None else plan.users_theta(history.x),
            grad_norm=np.array(list(map(length_in_theta, history.fun, history.grad_norm))),
        ),
    )


def follow_for_a_start(plan: Plan, **limits: Any) -> Result:
    """A run within a fit. It neither warns nor shows progress, and Ctrl-C ends the whole fit."""
    with quietly():
        result = follow(plan, Request({**limits, "progress": False}))
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def _relayed(callback: Any, plan: Plan) -> Any:
    if callback is None:
        return None
    adapted = adapt_callback(callback)

    def relay(intermediate_result: OptimizeResult) -> Any:
        state = intermediate_result
        state.x, state.jac = plan.users_theta(state.x), plan.users_gradient(state.jac)
        return adapted(state)

    return relay
