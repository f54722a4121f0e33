"""Box constraints, and fixed parameters as bounds that meet."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds

from costfn._inputs import Array
from costfn._problem.parameters import Parameters
from costfn._problem.structure import child_name, has_names, is_series


class Box(NamedTuple):
    """lower <= x <= upper, both flat."""

    lower: Array
    upper: Array

    @property
    def fixed(self) -> Array:
        return np.asarray(self.lower == self.upper)

    @property
    def only_fixes(self) -> bool:
        """Whether every parameter is either fixed or without any bound."""
        return not (np.isfinite(np.array(self)) & ~self.fixed).any()

    def clip(self, x: Array) -> Array:
        clipped: Array = np.minimum(np.maximum(x, self.lower), self.upper)
        return clipped

    def holds(self, x: Array) -> bool:
        return bool(((self.lower <= x) & (x <= self.upper)).all())

    def touches(self, x: Array) -> Array:
        return np.asarray((x <= self.lower) | (x >= self.upper))

    def free(self, x: Array, grad: Array) -> Array:
        """The gradient, with 0 for each entry that presses against a bound."""
        return np.where(self.blocks(x, -grad), 0, grad)

    def blocks(self, x: Array, direction: Array) -> Array:
        """Which entries sit on a bound that `direction` would cross."""
        below, above = (x <= self.lower) & (direction < 0), (x >= self.upper) & (direction > 0)
        blocked: Array = below | above
        return blocked

    def reach(self, x: Array, direction: Array) -> float:
        """The largest t for which x + t * direction is inside."""
        moving = direction != 0
        walls = np.where(direction > 0, self.upper, self.lower)
        return float(np.min((walls - x)[moving] / direction[moving], initial=np.inf))

    def inward(self, x: Array, step: Array) -> Array:
        """`step`, with each entry that would leave turned towards the roomier side."""
        above, below = self.upper - x, x - self.lower
        turned = np.where(
            above >= below, np.minimum(abs(step), above), -np.minimum(abs(step), below)
        )
        return np.where((step > above) | (-step > below), turned, step)


def parse_bounds(bounds: Any, shape: tuple[int, ...]) -> Box | None:
    """Read SciPy's forms: a `Bounds`, or (low, high) pairs, one per parameter or one for all."""
    if bounds is None:
        return None
    return _checked(Box(*_sides(bounds, shape, "bounds")), lambda i: f"bounds[{i}]")


def read_box(bounds: Any, fixed: Any, parameters: Parameters) -> Box | None:
    """The `bounds`, also by name, with low == high == its start for each `fixed` parameter."""
    x0 = parameters.x0
    if parameters.named and hasattr(bounds, "itertuples"):  # A DataFrame, with a row per name.
        bounds = {row[0]: row[1:] for row in bounds.itertuples()}
    if isinstance(bounds, Mapping) or (parameters.named and is_series(bounds)):
        box = _by_name(bounds, parameters)
    else:
        box = parse_bounds(bounds, parameters.shape)
    if fixed is None or not (held := _fixed_entries(fixed, parameters)).any():
        return box
    if box and (outside := np.flatnonzero(held & (box.clip(x0) != x0)).tolist()):
        raise ValueError(
            f"fixed holds {parameters.describe(outside[:1])} at {x0[outside[0]]:g}, outside its "
            "bounds. Change its start or its bounds."
        )
    lower, upper = box or (-np.inf, np.inf)
    return Box(np.where(held, x0, lower), np.where(held, x0, upper))


def _checked(box: Box, label: Callable[[int], str]) -> Box | None:
    lower, upper = box
    crossed = ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)
    if crossed.any():
        i = int(np.argmax(crossed))
        raise ValueError(
            f"{label(i)} is ({lower[i]}, {upper[i]}), which no number satisfies. "
            "Expected (low, high) with low <= high; use None for no bound."
        )
    return box if np.isfinite(np.array(box)).any() else None


def _sides(bounds: Any, shape: tuple[int, ...], what: str) -> tuple[Array, Array]:
    n = math.prod(shape)
    try:
        if isinstance(bounds, Bounds):
            low, high = (np.ravel(side) for side in (bounds.lb, bounds.ub))
        else:
            pairs = np.array(list(bounds) if isinstance(bounds, Iterator) else bounds, dtype=object)
            if pairs.shape not in ((n, 2), (*shape, 2), (1, 2), (2,), (n, 2, 1)):
                raise ValueError(f"they have shape {pairs.shape}")
            # SciPy lets a limit be an array of one number.
            limits = [v.item() if isinstance(v, np.ndarray) else v for v in pairs.flat]
            low, high = np.array(limits, dtype=object).reshape(-1, 2).T
        return _side(low, -np.inf, (n,)), _side(high, np.inf, (n,))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{what} must be {n} (low, high) pairs, one per parameter, or one pair for all, with "
            f"None for no bound, or a scipy.optimize.Bounds, but {error}."
        ) from error


def _side(limits: Any, no_limit: float, shape: tuple[int, ...]) -> Array:
    limits = np.asarray(limits)
    if limits.dtype == object:
        limits = np.where(np.equal(limits, np.array(None)), no_limit, limits)
    return np.broadcast_to(limits.astype(float), shape)


def _by_name(bounds: Any, parameters: Parameters) -> Box | None:
    lower, upper = np.full((2, parameters.x0.size), [[-np.inf], [np.inf]])
    # The bounds of one entry override those of its array, in whichever order they come.
    for name, place, value in sorted(_named(bounds, parameters), key=lambda one: -one[1].size):
        what = f"The bounds of {name}"
        if _is_one_pair(value, place, what):
            try:
                lower[place] = _side(value[0], -np.inf, place.shape)
                upper[place] = _side(value[1], np.inf, place.shape)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"{what} must be (low, high), each a number, None or an array of shape "
                    f"{place.shape}, but {error}."
                ) from error
        elif value is not None:
            lower[place.ravel()], upper[place.ravel()] = _sides(value, place.shape, what)
    return _checked(Box(lower, upper), lambda i: f"The bound of {parameters.name(i)}")


def _named(
    bounds: Any, parameters: Parameters, parent: str = ""
) -> Iterator[tuple[str, Array, Any]]:
    for key, value in bounds.items():
        name, place = child_name(parent, key), parameters.locate(key, "bounds", parent)
        if isinstance(value, Mapping):
            yield from _named(value, parameters, name)
        else:
            yield name, place, value


def _is_one_pair(value: Any, place: Array, what: str) -> bool:
    """Whether `value` is (low, high), and not a pair for each entry."""
    listed = isinstance(value, list | tuple) or np.ndim(value) > 0
    if not listed or len(value) != 2 or any(isinstance(side, tuple) for side in value):
        return False
    rows = place.size == 2 and all(np.size(side) == 2 for side in value)
    if rows and not (isinstance(value, tuple) and isinstance(value[0], np.ndarray)):
        raise ValueError(
            f"{what} are {value!r}, which could be two pairs, or the lows and the highs. "
            "Write [(low, high), (low, high)], or scipy.optimize.Bounds(lows, highs)."
        )
    return True


def _fixed_entries(fixed: Any, parameters: Parameters) -> Array:
    held = np.zeros(parameters.x0.size, dtype=bool)
    if has_names(fixed):
        raise TypeError(
            f"fixed is a {type(fixed).__name__}. Expected a list of names or flat indices: each "
            "stays at the value that it has in the start."
        )
    if isinstance(fixed, str) or not isinstance(fixed, Iterable):
        fixed = [fixed]
    keys = list(fixed.flat if isinstance(fixed, np.ndarray) else fixed)
    if any(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != held.size:
            raise ValueError(f"fixed is a mask of {len(keys)}, but theta has {held.size} entries.")
        return np.array(keys, dtype=bool)
    for key in keys:
        held[parameters.locate(key, "fixed")] = True
    return held
