"""What every optimizer shares: its options, Display, OutputFcn, the flag and `output`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from costfn._inputs import Array, finite_array
from costfn._problem.parameters import LoneNumber
from costfn._result import ConvergenceWarning, Status, warn
from costfn._thresholds import DEFAULT_TOL
from costfn.octave._arguments import given_options
from costfn.octave._options import DEFAULTS
from costfn.octave._wording import Wording

STOPPED = "OutputFcn stopped the run."
FLAGS = {
    Status.converged: 1,
    Status.max_iter: 0,
    Status.max_evals: 0,
    Status.stopped: -1,
    Status.infeasible: -2,
}
FAILED = -3


class Scalar(LoneNumber):
    """A lone unknown, which answers to x[0] and to `round`, as Octave's scalars do."""

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self), digits)


class Call:
    """One call of `solver`. `halt` is the status and message with which a watcher ended it."""

    def __init__(
        self, solver: str, fun: Any, x0: Any, options: Any, args: tuple[Any, ...], **forced: Any
    ) -> None:
        if not callable(fun):
            raise TypeError(
                f"fun is {fun!r}. Expected a Python function; for an .m file, pass "
                "costfn.octave.function('name.m')."
            )
        self.solver, self.fun, self.args = solver, fun, args
        self.x0 = finite_array(x0, "x0")
        self.wording = Wording()
        self.given = given_options(options) | forced
        self.settings = DEFAULTS[solver] | self.given
        self.display = self.settings["Display"].removesuffix("-detailed")
        self.watchers = [*self._functions("OutputFcn"), *self._functions("PlotFcns")]
        if self.display == "iter":
            self.watchers.append(_print_iteration)
        self.watched = bool(self.watchers) or "ObjectiveLimit" in self.settings
        self.halt: tuple[Status, str] | None = None
        self._previous, self._step = self.x0, 0.0

    def is_on(self, option: str) -> bool:
        return self.settings.get(option) == "on"

    def shaped(self, x: Any) -> Any:
        """x as the user's functions see it."""
        shaped = np.asarray(x).reshape(self.x0.shape)
        return shaped if shaped.ndim else shaped.view(Scalar)

    def start_inside(self, bounds: Bounds | None) -> Array:
        inside = np.clip(self.x0.ravel(), bounds.lb, bounds.ub) if bounds else self.x0.copy()
        return inside.reshape(self.x0.shape)

    def check_value(self, value: Any) -> None:
        if self.is_on("FunValCheck") and (np.iscomplexobj(value) or not np.isfinite(value).all()):
            raise FloatingPointError(
                f"fun returned {value}, and FunValCheck is on. Turn it off to step back instead."
            )

    def cost(self, x: Any, *args: Any) -> Any:
        """(J, grad) if GradObj is on, and else J alone. `args` stand in for the call's own."""
        output = self.fun(self.shaped(x), *(args or self.args))
        paired = isinstance(output, (tuple, list))
        J = output[0] if paired else output
        self.check_value(J)
        if not self.is_on("GradObj"):
            return J
        if not paired:
            raise ValueError(
                "fun returned J alone, but a gradient is expected. Return (J, grad), or set "
                "GradObj to 'off' (fmincg always needs one, and minFunc's option is numDiff)."
            )
        return output[:2]

    def limits(self) -> dict[str, Any]:
        """The keywords that `minimize` and `least_squares` share."""
        settings = self.settings
        # J's error goes with the square of x's, but not at a kink, where fminsearch is at home.
        # fminbnd's search meets TolX by itself.
        power = {"fminsearch": 1, "fminbnd": 0}.get(self.solver, 2)
        tol = min(settings.get("TolFun", DEFAULT_TOL), settings.get("TolX", 1.0) ** power)
        return {
            "tol": max(tol, 1e-15),
            "max_iter": settings.get("MaxIter"),
            "max_evals": 1 if self.halt else settings.get("MaxFunEvals"),
            "progress": False if self.display == "iter" else None,
        }

    def scales(self) -> Array | None:
        typical = self.settings.get("TypicalX")
        return None if typical is None else abs(typical)

    def tell(self, state: str, x: Any, nit: int, nfev: int, fval: Any, **more: Any) -> bool:
        """Show the watchers an iterate. True if the run must end."""
        x = np.array(x).reshape(self.x0.shape)
        step = x - (x if state == "init" else self._previous)
        self._previous = x
        self._step = self._step if state == "done" else float(np.linalg.norm(step))
        values = OptimizeResult(
            iter=nit + 1,
            iteration=nit,
            funccount=nfev,
            fval=fval,
            searchdirection=step,
            stepsize=self._step,
            procedure="",
            **more,
        )
        answers = [watcher(self.shaped(x.copy()), values, state) for watcher in self.watchers]
        if any(answers):
            self.halt = Status.stopped, STOPPED
        return bool(self.halt)

    def finish(
        self, status: Status, message: str, x: Any, nit: int, nfev: int, fval: Any, **more: Any
    ) -> tuple[int, OptimizeResult]:
        """Tell of the end, and return the flag and `output`."""
        status, message = self.halt or (status, self.wording(message))
        by_default = "MaxIter" in self.settings.keys() - self.given and self.solver != "fmincg"
        if status is Status.max_iter and by_default:
            warn(message, ConvergenceWarning)
        self.tell("done", x, nit, nfev, fval, **more)
        failed = status is not Status.converged
        if self.display in ("iter", "final", "on") or (self.display == "notify" and failed):
            print(f"{message} f(x) = {more.get('resnorm', fval):.8g} after {nit} iterations.")
        output = OptimizeResult(
            iterations=nit, successful=nit, funcCount=nfev, message=message, status=status
        )
        output.cgiterations = 0
        output.update({name: more[name] for name in more.keys() & _REPORTED})
        return FLAGS.get(status, FAILED), output

    def refuse_crossed(self, bounds: Bounds) -> list[Any] | None:
        """MATLAB's flag and `output` for bounds that no point meets, if they are such."""
        if not (crossed := np.flatnonzero(bounds.lb > bounds.ub).tolist()):
            return None
        message = (
            f"A lower bound is {bounds.lb[crossed[0]]:g} and its upper one "
            f"{bounds.ub[crossed[0]]:g}, so no point is feasible. Expected lb <= ub."
        )
        warn(message, ConvergenceWarning)
        return [*self.finish(Status.infeasible, message, self.x0, 0, 0, math.nan)]

    def _functions(self, option: str) -> list[Callable[..., Any]]:
        given = self.settings.get(option, [])
        return [*filter(callable, given if isinstance(given, list | tuple) else [given])]


_REPORTED = {"firstorderopt", "constrviolation"}


def _print_iteration(x: Array, values: OptimizeResult, state: str) -> None:
    if state == "init":
        print(f"{'Iteration':>9}  {'Func-count':>10}  {'f(x)':>16}  {'Step':>10}")
    if state != "done":
        f, step = values.get("resnorm", values.fval), values.stepsize
        print(f"{values.iteration:>9}  {values.funccount:>10}  {f:>16.9g}  {step:>10.3g}")
