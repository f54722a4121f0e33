"""Compares a Python port with its .m original, and guesses the cause by experiment."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from costfn._inputs import Array, CostFunction, finite_array, real_array
from costfn.octave._bridge import OctaveError, function

Outputs = list[Array]

_BROADCASTING = "broadcasting. (m,) against (m, 1) gives (m, m)"
_ROW_MAJOR = "a row-major reshape. Octave goes column by column: use order='F', or roll and unroll."
_SLICE = "off by one in a slice. Octave's theta(2:end) is theta[1:], and theta(1) is theta[0]."


@dataclass(frozen=True, eq=False, repr=False)
class PortCheck:
    """The result of `check_port`; true if the port agrees.

    `entries` maps each output that differs (0 is J, 1 is grad) to flat indices into it.
    """

    ok: bool
    message: str
    entries: dict[int, list[int]]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.message


def check_port(
    port: CostFunction, path: str | os.PathLike[str], theta: Any, *args: Any
) -> PortCheck:
    """Run `port(theta, *args)` and the .m file at theta and at two seeded points nearby.

    Each output must agree to 1e-9 of its largest entry. A row, a column and a flat vector count
    as the same.
    """
    theta = finite_array(theta, "theta")
    ours = _evaluator(port)
    theirs = _evaluator(function(path, nargout=len(ours(theta, args))))
    rng = np.random.default_rng(0)
    # Steps small enough that raw features do not saturate both sides into agreement.
    matrices = [a for a in map(np.asarray, args) if a.ndim == 2 and a.dtype.kind == "f"]
    largest = max((np.nan_to_num(abs(a).max(initial=0)) for a in matrices), default=0)
    size = 0.1 * abs(theta) + 0.3 / max(largest, 1.0)
    nearby = [theta + size * rng.uniform(-1, 1, theta.shape) for _ in range(2)]
    for point in (*nearby, theta):
        expected, found = theirs(point, args), ours(point, args)
        if entries := _differences(found, expected):
            where = "at theta" if point is theta else "near theta"
            facts = [_describe(k, found[k], expected[k], entries[k]) for k in entries]
            causes = _causes(ours, theirs, point, args, found, expected, entries)
            cause = next(causes, "not one of the usual ones; compare intermediate values.")
            return PortCheck(
                False, f"The port differs {where}. {' '.join(facts)} Likely cause: {cause}", entries
            )
    return PortCheck(True, "The port matches Octave at theta and at two points nearby.", {})


Evaluator = Callable[[Array, tuple[Any, ...]], Outputs]


def _evaluator(f: CostFunction) -> Evaluator:
    def evaluate(theta: Array, args: tuple[Any, ...]) -> Outputs:
        with np.errstate(all="ignore"):
            output = f(theta.copy(), *args)
        parts = output if isinstance(output, tuple | list) else [output]
        return [real_array(part, "Each output").squeeze().copy() for part in parts]

    return evaluate


def _unequal(a: Array, b: Array) -> list[int]:
    if a.shape != b.shape:
        return list(range(a.size))
    largest = abs(b[np.isfinite(b)]).max(initial=0)
    close = np.isclose(a, b, rtol=1e-9, atol=1e-9 * largest, equal_nan=True)
    wrong: list[int] = np.flatnonzero(~close).tolist()
    return wrong


def _differences(found: Outputs, expected: Outputs) -> dict[int, list[int]]:
    return {k: wrong for k, pair in enumerate(zip(found, expected)) if (wrong := _unequal(*pair))}


def _name(k: int, expected: Array) -> str:
    return f"Output {k + 1}" + (" (J)" if (k, expected.ndim) == (0, 0) else " (grad)" * (k == 1))


def _describe(k: int, found: Array, expected: Array, wrong: list[int]) -> str:
    name = _name(k, expected)
    if found.shape != expected.shape:
        return f"{name} has shape {found.shape} in Python and {expected.shape} in Octave."
    values = f"{found.flat[wrong[0]]:.10g} in Python and {expected.flat[wrong[0]]:.10g} in Octave"
    if not found.ndim:
        return f"{name} is {values}."
    listed = ", ".join(map(str, wrong[:8])) + (", ..." if len(wrong) > 8 else "")
    return (
        f"{name} differs at {len(wrong)} of {found.size} entries ({listed}); the first is {values}."
    )


def _factor(found: Array, expected: Array) -> float | None:
    weight = float(np.vdot(expected, expected))
    if found.shape != expected.shape or not 0 < weight < np.inf:
        return None
    factor = float(np.vdot(found, expected)) / weight
    return factor if abs(found - factor * expected).max() <= 1e-6 * abs(expected).max() else None


def _is_simple(factor: float, args: tuple[Any, ...]) -> bool:
    """A lone number is always some multiple of another, so only telling multiples count."""
    counts = {1, *(np.shape(arg)[0] for arg in args if np.ndim(arg))}
    simple = [c * k**p for c in (1, 2, 0.5) for k in counts for p in (1, -1) if k]
    return bool(np.isclose(abs(factor), simple, rtol=1e-7).any())


def _attempt(f: Evaluator, theta: Array, args: tuple[Any, ...]) -> Outputs | None:
    try:
        return f(theta, args)
    except (ValueError, IndexError, TypeError, ArithmeticError, OctaveError):
        return None  # The experiment does not apply to this function.


def _altered_arguments(args: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], str]]:
    for i, arg in enumerate(args):
        if not isinstance(arg, np.ndarray) or arg.dtype.kind not in "iuf":
            continue
        name, changes = f"argument {i + 2}", []
        if arg.dtype.kind == "u":
            changes.append(
                (arg.astype(float), f"{name} is {arg.dtype}, which wraps below 0. Use float.")
            )
        if arg.squeeze().ndim == 1:
            other, form = (arg[:, None], "a column") if arg.ndim == 1 else (arg.ravel(), "flat")
            changes.append((other, f"{_BROADCASTING}; the port agrees with {name} {form}."))
        if not (arg % 1).any():
            why = f"off by one. Octave counts from 1; the port agrees with {name} shifted by "
            changes += [(arg - 1, why + "-1."), (arg + 1, why + "+1.")]
        for changed, cause in changes:
            yield (*args[:i], changed, *args[i + 1 :]), cause


def _causes(
    ours: Evaluator,
    theirs: Evaluator,
    theta: Array,
    args: tuple[Any, ...],
    found: Outputs,
    expected: Outputs,
    entries: dict[int, list[int]],
) -> Iterator[str]:
    """Explanations that fit, the most specific first."""
    for altered, cause in _altered_arguments(args):
        if (output := _attempt(ours, theta, altered)) and not _differences(output, expected):
            yield cause
    for k in entries:
        yield from _layout_causes(found[k], expected[k])
    factors = [_factor(found[k], expected[k]) for k in entries]
    if all(f and (found[k].size > 1 or _is_simple(f, args)) for k, f in zip(entries, factors)):
        ratio = f"Python's is {factors[-1]:.6g} times Octave's"
        yield f"a missing factor. {ratio}: look for 1/m, 1/2 or a sign."
    last = max(entries)
    for i, arg in enumerate(args):
        if not (isinstance(arg, int | float | np.number) and arg):
            continue
        without = (*args[:i], 0 * arg, *args[i + 1 :])
        plain, original = _attempt(ours, theta, without), _attempt(theirs, theta, without)
        if not (plain and original and np.isfinite(original[0]).all()):
            continue
        if not _differences(plain, original):
            factor = _factor(found[last] - plain[last], expected[last] - original[last])
            term = f"the term with argument {i + 2} (the penalty)"
            telling = found[last].size > 1 or not factor or _is_simple(factor, args)
            if factor is not None and telling:
                yield f"a missing factor in {term}: Python's is {factor:.6g} times Octave's."
            yield f"{_SLICE} Only {term} differs."
    edges = {0, 1, found[last].size - 1}
    if found[last].size > 2 and len(entries[last]) <= 2 and set(entries[last]) <= edges:
        yield _SLICE
    # If all of theta is one value, the order in which it is read cannot matter.
    level = np.full(theta.shape, abs(theta).mean())
    plain, original = _attempt(ours, level, args), _attempt(theirs, level, args)
    if 0 in entries and plain and original and not _unequal(plain[0], original[0]):
        yield _ROW_MAJOR


def _layout_causes(found: Array, expected: Array) -> Iterator[str]:
    if abs(found.size - expected.size) == 1:
        yield "off by one: an entry too many or too few. Octave's a(2:end) is a[1:]."
    if found.size != expected.size:
        yield f"{_BROADCASTING}: keep all vectors flat, or all columns."
    if found.size > 2 and any(not _unequal(np.roll(found, by), expected) for by in (1, -1)):
        yield "off by one: the entries are shifted by one place."
    if found.size > 1 and not _unequal(np.sort(found, None), np.sort(expected, None)):
        yield _ROW_MAJOR
