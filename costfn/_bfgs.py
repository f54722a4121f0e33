"""BFGS at O(n^2) per iteration, from any starting metric.

The inverse Hessian is kept as T @ T.T, so an update is one rank-one change of T. It stays
positive definite however ill-conditioned the cost is, and the columns of T are the directions
along which the verdict then measures curvature.
"""

import math

import numpy as np
from scipy.linalg.blas import dgemv, dger

from costfn._bounds import Box
from costfn._inputs import Array
from costfn._line_search import line_search
from costfn._objective import Point
from costfn._run import Run
from costfn._signs import SignGuard


def respect_bounds(T: Array, point: Point, box: Box | None) -> Array:
    """T, restricted so that the step -T @ T.T @ grad does not push through a bound."""
    while box:
        blocked = box.blocks(point.x, -T @ (point.grad @ T)) & T.any(axis=1)
        if not blocked.any():
            break
        i = int(np.argmax(blocked))
        normal = T[i] / np.linalg.norm(T[i])
        T = np.asfortranarray(T - np.outer(T @ normal, normal))
        T[i] = 0
    return T


def bfgs(
    run: Run,
    T: Array,
    *,
    preconditioned: bool,
    patience: float = math.inf,
    tighten: float = 1.0,
    c2: float = 0.9,
    guard: SignGuard | None = None,
) -> Array:
    """Iterate until the predicted fall meets the target, and return the final T.

    The run also pauses after `patience` slow iterations, for a fresh Hessian. Unless T is
    `preconditioned`, steps are sized as SciPy's BFGS sizes them.
    """
    objective, point = run.objective, run.point
    T = np.array(T, order="F")
    whitened = point.grad @ T
    t = 1.0 if preconditioned else 1.01 / max(float(np.linalg.norm(whitened)), 1.01)
    last_gap, unresolved, short_steps = math.inf, 0, 0
    while True:
        if objective.box:
            T = respect_bounds(T, point, objective.box)
            whitened = point.grad @ T
        gap = float(whitened.dot(whitened)) / 2
        if last_gap < math.inf:
            patience -= gap > last_gap / 8
            if gap <= tighten * run.target(point.J, gap) or patience <= 0 or unresolved > 3:
                return T
        if not gap:
            return T
        # One BLAS for all three products keeps T in one core's cache.
        direction = dgemv(-1.0, T, whitened)
        reach = guard.reach(point.x, direction) if guard else math.inf
        found = line_search(objective, point, direction, t, c2, reach)
        if found is None:
            return T
        new, t = found
        run.accept(new)
        if guard:
            guard.moved(point.x, new.x)
        fall = point.J - new.J
        unresolved = unresolved + 1 if fall <= objective.noise(point.J) else 0
        new_whitened = dgemv(1.0, T, new.grad, trans=1)
        s, y = -t * whitened, new_whitened - whitened
        sy, ss = float(s.dot(y)), float(s.dot(s))
        if sy > 1e-12 * ss:
            w = s / math.sqrt(ss * sy) - y / sy
            T = dger(t, direction, w, a=T, overwrite_a=True)
            new_whitened += (t * direction.dot(new.grad)) * w
        if preconditioned:
            # Where curvature keeps fading (exp, high powers), every full step falls short.
            short_steps = short_steps + 1 if t >= 1 and t * sy < 0.7 * ss else 0
            t = 2.0 if short_steps >= 2 else 1.0
        else:
            slope = float(new_whitened.dot(new_whitened))
            t = 2.02 * fall / slope if 0 < 2.02 * fall < slope else 1.0
        point, whitened, last_gap = new, new_whitened, gap
