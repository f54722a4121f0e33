"""Types and input checks that every layer shares."""

import difflib
import importlib
import inspect
import numbers
from annotationlib import Format
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type CostFunction = Callable[..., Any]

EPS = float(np.finfo(np.float64).eps)
DENSE_LIMIT = 20_000  # One float64 matrix of this order takes 3.2 GB.


def untracked(value: Any) -> Any:
    """A PyTorch tensor off its graph and its device, where NumPy can read it. Else `value`."""
    return value.detach().cpu() if hasattr(type(value), "detach") else value


def real_array(value: Any, name: str) -> Array:
    """`value` as a float64 array, not copied if it already is one."""
    try:
        array = np.asarray(untracked(value))
        if array.dtype.kind in "biufO" and value is not None:
            return array.astype(np.float64, copy=False)
        found = f"dtype {array.dtype}" if value is not None else "the value None"
    except (TypeError, ValueError) as error:
        found = f"other entries ({error})"
    raise TypeError(
        f"{name} must be a rectangular array of real numbers, but it has {found}. "
        "Convert or encode it first."
    )


def first_non_finite(array: Array, first_row: int = 0) -> str | None:
    """Text such as '[3, 1] is nan' for the first NaN or inf, or None if there is none."""
    bad = ~np.isfinite(array)
    if not bad.any():
        return None
    where = np.unravel_index(np.argmax(bad), bad.shape)
    shown = [int(index) + (first_row if axis == 0 else 0) for axis, index in enumerate(where)]
    return f"{shown or ''} is {array[where]}"


def finite_array(value: Any, name: str) -> Array:
    """`value` as a float64 array without NaN or inf."""
    array = real_array(value, name)
    if where := first_non_finite(array):
        raise ValueError(f"{name}{where}, but every entry must be finite. Fill in or drop it.")
    return array


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """`value` as an int of at least `least`. 400.0 passes, since Octave has only doubles."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and float(value).is_integer() and value >= least):
        raise ValueError(f"{name} must be a whole number, {least} or more, but it is {value!r}.")
    return int(value)


def positive_number(value: Any, name: str) -> float:
    """`value` as a finite float above zero."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a finite number above 0, but it is {value!r}.")
    return float(value)


def require_dense(n: int, who: str) -> None:
    if n > DENSE_LIMIT:
        raise ValueError(
            f"{who} needs a dense {n} x {n} matrix ({8e-9 * n * n:,.0f} GB), and the limit is "
            f"{DENSE_LIMIT} parameters. To minimize, use method='L-BFGS' or 'auto', which need "
            "O(n) memory."
        )


def unknown_name(kind: str, name: object, known: Iterable[str]) -> ValueError:
    """An error for a misspelt name, with the nearest known one."""
    spellings = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.5)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return ValueError(
        f"Unknown {kind} {name!r}.{hint} Expected one of: {', '.join(spellings.values())}."
    )


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Of a user's function, whose annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, from costfn's {extra!r} extra. In a clone of costfn, run "
            f'pip install ".[{extra}]" (the extra is costfn[{extra}]), or pip install {package}.'
        ) from error
