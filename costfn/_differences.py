"""Finite-difference gradients whose steps find each parameter's own scale."""

import math
from collections.abc import Callable

import numpy as np

from costfn._bounds import Box
from costfn._inputs import Array


class Differences:
    """Forward differences while the run is far out, central ones once `central` is set.

    A central difference also gives the second difference. Each step is adapted until that is a
    set multiple of the noise in J, which balances rounding against truncation in any units.
    """

    def __init__(self, value: Callable[[Array], float], box: Box | None) -> None:
        self.value, self.box = value, box
        self.central = False
        self.steps: Array | None = None

    def gradient(self, x: Array, J: float, noise: float, scale: float, eps: float) -> Array:
        """`noise` is the error of one J, `scale` a typical change in J, `eps` the precision."""
        margin = min(max((scale / noise) ** (1 / 3), 1e2), 1e6) if noise else 1e6
        calibrated = self.steps is not None
        if self.steps is None:
            self.steps = eps ** (1 / 3) * np.where(x == 0, 1.0, abs(x))
        if calibrated and not self.central:
            steps = np.maximum(self.steps / math.sqrt(margin), eps**0.6 * abs(x))
            if self.box:
                steps = self.box.inward(x, steps)
            forward = np.array([self._slope(x, J, i, h) for i, h in enumerate(steps.tolist())])
            if np.isfinite(forward).all():
                return forward
        grad = np.empty(x.size)
        for i in range(x.size):
            grad[i], self.steps[i] = self._adapt(x, J, i, self.steps[i], noise, margin, eps)
        return grad

    def _slope(self, x: Array, J: float, i: int, h: float) -> float:
        moved = x.copy()
        moved[i] += h
        h = moved[i] - x[i]
        return (self.value(moved) - J) / h if h else 0.0

    def _adapt(
        self, x: Array, J: float, i: int, h: float, noise: float, margin: float, eps: float
    ) -> tuple[float, float]:
        """The derivative along entry i, and the step for next time."""
        wanted, above, below = noise * margin, math.inf, math.inf
        if self.box:
            above, below = self.box.upper[i] - x[i], x[i] - self.box.lower[i]
        least, most = eps**0.7 * abs(x[i]) + 1e-150, max(above, below) / 2
        if not most:
            return 0.0, h
        derivative, last_move = math.nan, 0
        for _ in range(6):
            h = min(max(h, least), most)
            inward = h if above >= below else -h
            a, b = (h, -h) if min(above, below) >= h else (inward, 2 * inward)
            slope_a, slope_b = self._slope(x, J, i, a), self._slope(x, J, i, b)
            if not math.isfinite(slope_a + slope_b):
                if last_move > 0:
                    return derivative, h / 100
                if h <= least:  # On the edge of the domain only one side exists.
                    return (slope_a if math.isfinite(slope_a) else slope_b), h
                h, last_move = h / 1e3, -1
                continue
            derivative = (slope_a * b - slope_b * a) / (b - a)
            bend = abs(2 * (slope_a - slope_b) / (a - b)) * h * h
            signal = max(abs(slope_a), abs(slope_b)) * h
            faint = bend < wanted / 30 and signal < wanted * margin / 30
            if bend > 1e3 * wanted > 0 and h > least and last_move <= 0:
                h, last_move = h * max(math.sqrt(wanted / bend), 1e-4), -1
            elif faint and h < most and last_move >= 0 and h < 1e6 * (abs(x[i]) + 1):
                h, last_move = h * math.sqrt(wanted / max(bend, wanted * 1e-4)), 1
            else:
                # With no bend in sight, growth stops at the usual step for this parameter.
                ceiling = max(h, eps ** (1 / 3) * abs(x[i]))
                return derivative, min(h * math.sqrt(wanted / bend), ceiling) if bend else ceiling
        return derivative, min(h, eps ** (1 / 3) * (abs(x[i]) + 1))
