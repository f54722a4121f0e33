"""The keywords of a `fit`, and the one call to `minimize`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from costfn._inputs import Array, finite_array, positive_number
from costfn._minimize import check_keywords, minimize
from costfn._result import Result
from costfn.models._data.deadline import NEVER, Deadline

Cost = Callable[[Array], tuple[float, Array]]

VECTOR_HINTS = ("x_scale", "min_curvature")
# What a fit can honour in coordinates of its own. Any other keyword speaks of theta itself.
_PORTABLE = {
    "tol",
    "max_iter",
    "max_evals",
    "max_time",
    "callback",
    "progress",
    "options",
    "bounds",
}
_ONE_CALL = 1e-9  # Seconds. `minimize` always makes its first call.


@dataclass(frozen=True)
class Request:
    """`minimize`'s keywords. The `deadline` counts `max_time` from the start of the fit."""

    keywords: dict[str, Any]
    deadline: Deadline = NEVER

    @classmethod
    def begin(cls, keywords: dict[str, Any]) -> Request:
        check_keywords(keywords)
        seconds = keywords.get("max_time")
        if seconds in (None, math.inf):
            return cls(keywords)
        return cls(keywords, Deadline.after(positive_number(seconds, "max_time")))

    @property
    def options(self) -> dict[str, Any]:
        given = dict(self.keywords.get("options") or {})
        return {name: value for name, value in given.items() if value is not None}

    @property
    def depends_on_shape(self) -> bool:
        """Whether it gives a value for each parameter."""
        return self.keywords.get("bounds") is not None or bool(self.options.keys() & VECTOR_HINTS)

    @property
    def theta_keywords(self) -> set[str]:
        """The keywords, such as `hess` or a named `method`, that tie the run to theta itself."""
        given = {name for name, value in self.keywords.items() if value is not None}
        method = self.keywords.get("method")
        automatic = {"method"} if isinstance(method, str) and method.lower() == "auto" else set()
        return given - _PORTABLE - automatic

    def updated(self, **keywords: Any) -> Request:
        return replace(self, keywords=self.keywords | keywords)

    def without_vector_hints(self, size: int) -> Request:
        """A fit measures the scales and the curvature itself, in coordinates where they differ."""
        options = self.options
        for name in options.keys() & VECTOR_HINTS:
            vector = finite_array(options.pop(name), name).ravel()
            if vector.size not in (1, size) or not (vector > 0).all():
                raise ValueError(
                    f"{name} must be 1 or {size} positive numbers, but it is {vector}."
                )
        return self.updated(options=options)

    def run(self, cost: Cost, start: Array) -> Result:
        """`minimize`, for the time that is left."""
        if self.deadline == NEVER:
            # A pending `hess_inv` would keep the data alive for as long as the fit.
            return replace(minimize(cost, start, **self.keywords), inverse_hessian=None)
        left, asked = max(self.deadline.left(), _ONE_CALL), self.keywords["max_time"]
        result = Request(self.keywords | {"max_time": left}).run(cost, start)
        message = result.message.replace(f"max_time={left:g}", f"max_time={asked:g}")
        return replace(result, message=message)

    def halt(self, cost: Cost, start: Array, *, interrupted: bool) -> Result:
        """The result at `start`, for a fit that Ctrl-C or the clock ended before its run began."""
        kept = {name: self.keywords[name] for name in self.keywords.keys() & {"bounds", "max_time"}}
        if not interrupted:
            return Request(kept, Deadline.after(0)).run(cost, start)
        answers: list[Cost] = [cost]

        def once(theta: Array) -> tuple[float, Array]:
            # Ctrl-C is handed on, so that `minimize` ends as it always does, nested or not.
            if not answers:
                raise KeyboardInterrupt
            return answers.pop()(theta)

        result = Request({"bounds": kept.get("bounds")}).run(once, start)
        return replace(result, interrupted=True)
