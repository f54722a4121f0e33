"""A sample of the rows, which supplies a start and a Hessian for a fraction of a pass."""

import math
from contextlib import suppress

import numpy as np

from costfn._inputs import Array
from costfn.models._data.rows import LocalRows, Rows
from costfn.models._fitting.coordinates import Coordinates
from costfn.models._fitting.moments import Moments
from costfn.models._fitting.newton import (
    NewtonProblem,
    correlation,
    is_singular,
)
from costfn.models._fitting.plan import follow_for_a_start
from costfn.models._fitting.task import Task, feature_moments

DIRECT_BELOW = 250  # Columns. From here X.T @ X costs more than the passes of an iterative fit.
L1_DIRECT_BELOW = 120  # With l1, the direct way needs passes of its own.
SINGLE_FROM = 100  # Columns. From here, float32 saves more than its copy of the sample costs.
SAMPLE_SHARE = 14
REMOTE_SAMPLE = 2**21  # Entries of X that may travel to one worker.


def stride_for(rows: Rows, size: int, share: int = SAMPLE_SHARE) -> int:
    """One row in how many makes a useful sample for `size` parameters. 0 if there are too few."""
    count = rows.m // share
    if rows.remote:
        count = min(count, REMOTE_SAMPLE // (rows.n + 1))
    stride = rows.m // max(count, 16 * size, 2000)
    return stride if stride >= 3 else 0


def sample_tol(size: int, m: int) -> float:
    """A sample's optimum is about this far from the data's, so more accuracy would be wasted."""
    return size / m / 30


def sample_stride(task: Task) -> int:
    """0 if the task is better solved without a sample."""
    rows = task.rows
    direct = task.quadratic and (
        rows.remote or rows.n < (L1_DIRECT_BELOW if task.l1 else DIRECT_BELOW)
    )
    return 0 if direct else stride_for(rows, task.size)


def informs(task: Task, sample: LocalRows) -> bool:
    """With rare events it is their number that counts, and a sample may hold too few."""
    if task.quadratic or not task.family.intercept:
        return True
    return bool(np.asarray(sample.y).var() * sample.m >= 2 * task.size)


def draw_sample(task: Task) -> Rows | None:
    if task.rows.remote or not (stride := sample_stride(task)):
        return None
    sample: LocalRows = task.rows.on_sample(stride, lambda sample: sample)
    return sample if informs(task, sample) else None


def survey(task: Task, features: int | None) -> tuple[Moments, Rows | None]:
    """The columns' moments, and the sample that they come from if one is good enough."""
    rows = task.rows
    if sample := draw_sample(task):
        for dtype in (np.float32, float) if rows.n >= SINGLE_FROM else (float,):
            with suppress(ValueError):  # The pass over all rows will name a bad entry.
                stats = feature_moments(sample, features, full=True, dtype=dtype)
                if not is_singular(correlation(stats, task.lam / rows.mass), dtype):
                    return stats, sample
    return feature_moments(rows, features, full=True), None


def sample_optimum(task: Task, coordinates: Coordinates, start: Array, uncorrelated: bool) -> Array:
    """A rough fit of the sample, itself started from a smaller one. `start` if there is none."""
    if sample := draw_sample(task):
        start = sample_optimum(task.on(sample), coordinates, start, uncorrelated)
    problem = NewtonProblem(task, coordinates, sample)
    problem.dtype = np.float32 if task.classes == 1 else float
    problem.uncorrelated_turns = math.inf if uncorrelated else 0
    J = abs(task.cost(start)[0])
    options = {
        "verify": False,
        "polish": False,
        "x_scale": 1.0,
        "hess_cost": problem.exact_cost,
        "cost_scale": (min(J, 1.0) if task.family.convex and not task.quadratic else J) or None,
    }
    # On uncorrelated columns two steps get near, and more would only fit the sample's noise.
    budget = 3 if uncorrelated else 15
    tol = sample_tol(start.size, task.rows.m)
    result = follow_for_a_start(problem.plan(start, options), tol=tol, max_evals=budget)
    return result.x if result.success or uncorrelated else start
