"""What the judge finds, and how that reads to the user."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from costfn._inputs import Array
from costfn._measure.model import Survey
from costfn._problem.evaluator import NOT_FINITE_AHEAD, Point
from costfn._problem.goal import Goal
from costfn._result import Status, Verdict
from costfn._thresholds import KINKS_UP_TO, ZERO_NOISES


class Outcome(Enum):
    """Each has a status and a message."""

    minimum = Status.converged, "Found a local minimum (tol={tol:g})."
    can_fall = (
        Status.can_fall,
        "This is not a minimum: J can still fall by about {gap:.2g}, where {allowed:.2g} is "
        "allowed. Continue with costfn.minimize from this point.",
    )
    saddle = (
        Status.saddle,
        "The gradient is zero here, but J falls in some direction: a saddle point or a maximum. "
        "Start from small random values instead.",
    )
    tail = (
        Status.no_minimum,
        "J keeps falling towards a limit as theta runs off{where}, so there is no minimum in that "
        "direction. Add bounds or a penalty, or start elsewhere. In classification, the classes "
        "may be separable: use lam > 0.",
    )
    funnel = (
        Status.no_minimum,
        "J keeps falling into a funnel narrower than theta's last digits, as when a variance "
        "shrinks to nothing, so there is no minimum. Give bounds, or add a penalty.",
    )
    not_finite = Status.not_finite, NOT_FINITE_AHEAD
    plateau = (
        Status.stalled,
        "J is flat all around theta, so there is no slope to follow. Start nearer the solution, "
        "and check that J depends on theta.",
    )
    kink = (
        Status.stalled,
        "J has a kink or a jump here (as from abs, max, a ReLU or an if), and the gradients nearby "
        "do not show a minimum, though it may be one. Smooth a kink, as in sqrt(x**2 + 1e-8), and "
        "give a limit as bounds or constraints, not as a jump in J. Rounding in float32 makes "
        "jumps too: compute in float64.",
    )
    noisy = (
        Status.stalled,
        "J is too noisy here to show a minimum (about {allowed:.1g} between nearby points). Fix "
        "random seeds, tighten inner solvers' tolerances and compute in float64. If a parameter "
        "has grown very large or shrunk to almost nothing, there is no minimum: give bounds.",
    )
    inconsistent = (
        Status.stalled,
        "J does not change as its gradient says that it should. Check the gradient with "
        "costfn.check_gradient, or return J alone.",
    )
    unresolved = (
        Status.stalled,
        "J no longer falls, but it is too ill-conditioned to show that this is a minimum. "
        "Normalize the features, or add a penalty.",
    )


class Finding(NamedTuple):
    """The `outcome` at `point`. `walled` says that some walk met a rise."""

    outcome: Outcome
    point: Point
    gap: float
    allowed: float
    noise: float
    survey: Survey
    lower: Point | None = None
    undetermined: Array = np.zeros(0, int)
    walled: bool = False
    kinked: bool = False

    @property
    def is_zero(self) -> bool:
        return abs(self.point.J) <= max(self.allowed, ZERO_NOISES * self.noise)

    @property
    def is_final(self) -> bool:
        """Whether going on from here could change nothing."""
        return self.outcome in (Outcome.minimum, Outcome.tail, Outcome.funnel, Outcome.plateau)

    @property
    def lengths(self) -> Array:
        """How far each parameter goes by itself before J rises by about 1."""
        lengths = self.survey.surface.lengths
        lengths = self.survey.model.metric.lengths if lengths is None else lengths
        return np.where(lengths > 0, lengths, np.inf)

    def height(self, goal: Goal) -> float:
        """About how far J would rise if the parameters moved by their sizes."""
        sizes = goal.sizes(self.point.x)
        rises = np.where(
            self.survey.held, abs(self.point.grad) * sizes, (sizes / self.lengths) ** 2
        )
        return float(rises.sum())

    def falls_to(self, lower: Point) -> Finding:
        return self._replace(outcome=Outcome.can_fall, gap=self.point.J - lower.J, lower=lower)

    def verdict(self, tol: float) -> Verdict:
        evaluator = self.survey.surface.evaluator
        describe, box = evaluator.parameters.describe, evaluator.box
        status, text = self.outcome.value
        undetermined = self.undetermined.tolist()
        where = f" at {describe(undetermined)}" if undetermined else ""
        parts = [text.format(tol=tol, gap=self.gap, allowed=self.allowed, where=where)]
        on_bounds = []
        if box:
            on_bounds = np.flatnonzero(self.survey.held | box.touches(self.point.x)).tolist()
        if self.outcome is Outcome.minimum:
            if self.kinked:
                parts.append("It lies at a kink.")
            if held := [i for i in on_bounds if box and box.lower[i] < box.upper[i]]:
                parts.append(f"A bound holds {describe(held)}.")
            if undetermined:
                parts.append(f"J does not determine {describe(undetermined)}.")
            loud = self.noise > 1e3 * max(tol * abs(self.point.J), self.survey.rounding)
            if loud and not self.is_zero:
                parts.append(f"J is noisy, and a fall below {self.noise:.1g} would not show.")
        if self.outcome is Outcome.kink and evaluator.n > KINKS_UP_TO:
            parts.append(f"Kinks are verified up to {KINKS_UP_TO} parameters.")
        lower = self.lower and evaluator.parameters.theta(self.lower.x)
        figures = float(self.gap), float(self.allowed), float(self.noise)
        message = " ".join(parts)
        return Verdict(
            status, message, *figures, lower, undetermined, on_bounds, at_kink=self.kinked
        )
