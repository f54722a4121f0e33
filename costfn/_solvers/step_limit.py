"""The one limit on a step: no parameter changes by more than its own size on trust.

A long step can land on a plateau from which no slope leads back. Rates, shapes and variances start
positive and often have no bounds given; beyond zero their cost may be finite nonsense.
"""

import math

import numpy as np

from costfn._inputs import Array
from costfn._measure.metric import Metric
from costfn._problem.evaluator import Evaluator, Point

WATCHED_UP_TO = 30  # Among more parameters, sign changes are too common to pause for each.


class StepLimit:
    """A parameter that started positive changes sign only on the step after one stopped near 0."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.watched = (evaluator.x0 > 0) & (evaluator.n <= WATCHED_UP_TO)
        if evaluator.box:
            self.watched &= evaluator.box.lower == -np.inf
        self.sizes = abs(evaluator.x0)
        self.began_anywhere = bool(evaluator.x0.any())  # Zeros say nothing of size.
        self.placed = evaluator.x0 != 0
        self.previous = evaluator.x0

    def reach(self, x: Array, step: Array) -> float:
        """The multiple of `step` at which a watched parameter is down to a tenth."""
        self.sizes = np.maximum(self.sizes, abs(x))
        if not self.began_anywhere:
            return math.inf
        self.watched &= x > 0
        guarded = self.watched & (x >= 0.11 * self.previous)
        self.previous = x
        fastest = (-step / x).max(where=guarded, initial=0.0)
        growth = (abs(step) / np.maximum(self.sizes, 1)).max(where=self.placed, initial=0.0)
        return float(1 / max(fastest / 0.9, growth / 10, 1e-300))

    def capped(self, lengths: Array, point: Point) -> Array:
        """A saturated unit has next to no curvature, and would be flung beyond recall."""
        sizes = self.sizes = np.maximum(self.sizes, abs(point.x))
        if not (self.began_anywhere and point.J):
            return lengths
        cap = 100 * np.maximum(sizes, np.median(sizes)) / math.sqrt(abs(point.J))
        return np.asarray(np.minimum(lengths, np.maximum(cap, np.median(lengths))))

    def damped(self, metric: Metric, x: Array, grad: Array, natural: Array) -> Metric:
        """Levenberg's damping, just enough that the first step stays within the parameters' sizes.

        A parameter at 0 takes its `natural` size.
        """
        self.sizes = np.maximum(self.sizes, abs(x))
        sizes = np.where(self.sizes > 0, self.sizes, natural)
        if not abs(metric.step(metric.whiten(grad)) / sizes).max() > 1:
            return metric
        U, spread, _ = np.linalg.svd(metric.base / sizes[:, None], full_matrices=False)
        curvature, slopes = 1 / np.maximum(spread, 1e-100) ** 2, (grad * sizes) @ U
        damping = float(np.linalg.norm(slopes))
        for _ in range(200):
            if abs(U @ (slopes / (curvature + damping / 2))).max() > 1:
                break
            damping /= 2
        moves = metric.base.any(axis=1)
        return Metric((moves * sizes)[:, None] * U / np.sqrt(curvature + damping))
