"""Where a search from several starts begins."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy from scipy.stats import qmc  # It would double the time that `import costfn` takes.

from costfn._inputs import Array, whole_number
from costfn._problem.evaluator import Evaluator

AROUND = 2.0  # Times a parameter's size, to either side. That reaches the opposite sign.
DECADES = 1e3  # Positive bounds that are this far apart ask for every order of magnitude.


def starting_points(
    problem: Evaluator, starts: Any, spread: Any, seed: Any
) -> tuple[int, Iterator[Array]]:
    """How many there are, and the flat points, inside the bounds."""
    if isinstance(starts, numbers.Real):
        count = whole_number(starts, "starts", 1)
        return count, _spread_out(problem, count, _half_widths(problem, spread), seed)
    if hasattr(starts, "iterrows"):
        starts = [row for _, row in starts.iterrows()]
    if isinstance(starts, Mapping | str) or not np.iterable(starts) or not (given := list(starts)):
        raise ValueError(
            f"starts is {starts!r}. Expected how many to draw, or a list of points like theta0."
        )
    points = [problem.parameters.flatten(start, f"starts[{k}]") for k, start in enumerate(given)]
    for k, x in enumerate(points):
        if x.size != problem.n or not np.isfinite(x).all():
            raise ValueError(
                f"starts[{k}] is {given[k]!r}. Expected {problem.n} finite numbers, like theta0."
            )
    return len(points), map(problem.inside, points)


def _half_widths(problem: Evaluator, spread: Any) -> Array | None:
    if spread is None:
        return None
    widths: Array = problem.parameters.flatten(spread, "spread")
    if widths.size not in (1, problem.n) or not ((widths >= 0) & (widths < np.inf)).all():
        raise ValueError(
            f"spread is {spread!r}. Expected how far to go to either side of theta0: one finite "
            "number, 0 or more, or one per parameter."
        )
    return widths


def _spread_out(problem: Evaluator, count: int, widths: Array | None, seed: Any) -> Iterator[Array]:
    x0, n = problem.x0, problem.n
    lower, upper = problem.box or (np.full(n, -np.inf), np.full(n, np.inf))
    sampler = (qmc.Sobol if n <= qmc.Sobol.MAXDIM else qmc.LatinHypercube)(n, seed=seed)
    boxed = np.isfinite(lower) & np.isfinite(upper) & (widths is None)
    logarithmic = boxed & (lower > 0) & (upper / DECADES >= lower)
    yield x0
    for k in range(1, count):
        # A small entry may be in small units, or merely near 0. The starts take turns.
        sizes = np.where(x0 == 0, 1.0, np.maximum(abs(x0), k % 2))
        half = AROUND * sizes if widths is None else widths
        low = np.where(boxed, lower, np.maximum(x0 - half, lower))
        high = np.where(boxed, upper, np.minimum(x0 + half, upper))
        u = sampler.random(1)[0]
        x = (1 - u) * low + u * high
        x[logarithmic] = (abs(low) ** (1 - u) * abs(high) ** u)[logarithmic]
        yield problem.inside(x)
