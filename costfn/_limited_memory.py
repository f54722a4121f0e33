"""The stages of method="auto" at large n: SciPy's L-BFGS-B, rescaled if that proves better.

Scaling by the measured curvature can save orders of magnitude. It can also halve the pace, as in
a network, whose curvature changes as it learns. So the two take turns in a short race.
"""

import math
from collections.abc import Callable

import numpy as np

from costfn._driver import settled_test
from costfn._examine import SOMETIMES_DENSE
from costfn._inputs import Array
from costfn._krylov import equilibrate
from costfn._run import Run
from costfn._scipy_methods import scipy_stage


class LimitedMemory:
    def __init__(self, run: Run) -> None:
        self.run, self.rescales = run, not _looks_random(run.objective.x0)

    def stage(self, scale: Array | None, tighten: float) -> dict[str, Array]:
        """Returns the measured scale, if there is one, for the verdict to start from."""
        run, start = self.run, self.run.point
        # A stage ends in time to rescale, or to switch to a dense Hessian where one is affordable.
        pause = run.nit + (max(200, run.nit) if run.n > SOMETIMES_DENSE else math.ceil(run.n / 2))
        settled = settled_test(run, tighten)

        def over() -> bool:
            return settled() or run.nit >= pause

        if scale is None and not self.rescales:
            first_step = 0.1 * np.linalg.norm(start.x) / np.linalg.norm(start.grad)
            _descend(run, np.full(run.n, math.sqrt(first_step)), over)
            return {}
        measured = equilibrate(run, start) if scale is None else scale
        scale, calls_before = _capped(run, measured), run.objective.nfev
        race_at = run.nit + max(15, run.nit // 10)
        uniform = np.full(run.n, np.mean(scale**-2.0) ** -0.5)
        contested = np.mean(scale != np.median(scale)) > 0.01 or not self.rescales
        own, rivals = (scale, uniform) if self.rescales else (uniform, scale)
        lost = False

        def finished() -> bool:
            nonlocal lost
            if run.nit == race_at and contested and not _nearly_there(run, start.J):
                rival = Run(run.objective, run.tol)
                rival.log(start)
                deadline = 2 * run.objective.nfev - calls_before
                _descend(rival, rivals, lambda: run.objective.nfev >= deadline)
                lost = start.J - rival.point.J > 1.5 * (start.J - run.point.J)
                if lost:
                    run.accept(rival.point)
            return lost or over()

        _descend(run, own, finished)
        if lost:
            self.rescales = not self.rescales
            _descend(run, rivals, over)
        return {"scale": measured}


def _looks_random(x0: Array) -> bool:
    """Values of both signs and like size, which is how a user breaks a symmetry."""
    mixed = min(np.mean(x0 > 0), np.mean(x0 < 0)) > 0.3
    return bool(mixed and abs(x0).mean() < 3 * np.median(abs(x0)))


def _nearly_there(run: Run, J_start: float) -> bool:
    return run.costs[-4] - run.point.J < 1e-4 * (J_start - run.point.J)


def _capped(run: Run, scale: Array) -> Array:
    """A saturated unit has next to no curvature, and would be flung beyond recall."""
    known, cost_size = run.sizes > 0, run.cost_size(run.point.J)
    if not (known.any() and cost_size):
        return scale
    sizes = np.maximum(run.sizes, np.median(run.sizes[known]))
    cap = np.maximum(100 * sizes / math.sqrt(cost_size), np.median(scale))
    return np.where(known, np.minimum(scale, cap), scale)


def _descend(run: Run, scale: Array, finished: Callable[[], bool]) -> None:
    length = float(np.linalg.norm(scale * run.objective.free_gradient(run.point)))
    if 1e-150 < length < 1e150:
        # L-BFGS-B's first step has length 1. In these units that is the diagonal Newton step.
        scipy_stage(run, "L-BFGS-B", {}, finished, scale=scale * length, cost_unit=length**2)
