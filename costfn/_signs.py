"""Keeps a long step from carrying a positive parameter past zero unexamined.

Rates, shapes and variances start positive and often have no bounds given. Beyond zero their
cost may be finite nonsense, as past a pole of gammaln, or an ODE that never finishes.
"""

import numpy as np

from costfn._inputs import Array
from costfn._objective import Objective

WATCHED_UP_TO = 30  # Among more parameters, sign changes are too common to pause for each.


class SignGuard:
    """A parameter may change sign only on the step after one that stopped it near zero."""

    def __init__(self, objective: Objective) -> None:
        self.watched = (objective.x0 > 0) & (objective.x0.size <= WATCHED_UP_TO)
        if objective.box:
            self.watched &= objective.box.lower == -np.inf
        self.active = bool(self.watched.any())
        self.excused = np.zeros_like(self.watched)

    def reach(self, x: Array, direction: Array) -> float:
        """How far along `direction` every guarded parameter keeps a tenth of its value."""
        if not self.active:
            return np.inf
        fastest = np.max(-direction / x, where=self.watched & ~self.excused, initial=0.0)
        return float(0.9 / fastest) if fastest else np.inf

    def moved(self, old: Array, new: Array) -> None:
        if self.active:
            self.watched &= new > 0
            self.excused = new < 0.11 * old
