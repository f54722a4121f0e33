"""Mistakes in the data that a cost is given: NaN, unsigned integers, a column for a flat vector."""

import functools
import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse

from costfn._inputs import Array, first_non_finite
from costfn._measure.metric import random_vector
from costfn._problem.evaluator import Evaluator, Point
from costfn._result import CostFunctionWarning, Status, Stop, warn


def _named_args(evaluator: Evaluator) -> Iterator[tuple[str, Any]]:
    code = getattr(evaluator.function, "__code__", None)
    skip = 2 if hasattr(evaluator.function, "__self__") else 1
    names = code.co_varnames[skip : code.co_argcount] if code else ()
    for i, arg in enumerate(evaluator.args):
        yield f"{names[i]} (args[{i}])" if i < len(names) else f"args[{i}]", arg


def _captured(function: Any, depth: int = 2) -> Iterator[tuple[str, Any]]:
    """The values that a function can see by name, through a wrapper or two."""
    found = dict(getattr(getattr(function, "__self__", None), "__dict__", {}))
    if isinstance(function, functools.partial):
        found |= {"func": function.func, **function.keywords}
    elif inspect.isfunction(function):
        code, seen = function.__code__, function.__globals__
        found |= {name: seen[name] for name in code.co_names if name in seen}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # A variable that is not yet assigned.
                found[name] = cell.cell_contents
    for name, value in found.items():
        yield name, value
        if depth and (inspect.isfunction(value) or isinstance(value, functools.partial)):
            yield from _captured(value, depth - 1)


def not_finite_at_start(evaluator: Evaluator, name: str = "theta0") -> Stop:
    what = "The gradient is not finite"
    if not math.isfinite(evaluator.first_cost):
        what = f"J is {evaluator.first_cost}"
    cause = "Start inside the function's domain, and look for log(0), 0/0 or an overflow."
    for label, arg in _named_args(evaluator):
        if scipy.sparse.issparse(arg):
            label, arg = f"{label}, stored entry ", arg.tocoo().data
        elif hasattr(arg, "iloc") or isinstance(arg, float):
            arg = np.asarray(arg)
        if (
            isinstance(arg, np.ndarray)
            and arg.dtype.kind == "f"
            and (where := first_non_finite(arg))
        ):
            cause = f"In {label}, {where.strip()}: fill in or drop that value."
            break
    return Stop(Status.not_finite, f"{what} at {name}. {cause}")


def inspect_arguments(evaluator: Evaluator, start: Point) -> None:
    """Catch two silent mistakes by experiment. Data that looks harmless costs no call."""
    _refuse_broadcast(evaluator)
    for i, (name, arg) in enumerate(_named_args(evaluator)):
        unsigned = isinstance(arg, np.ndarray) and arg.dtype.kind == "u" and arg.size <= 10**7
        if unsigned and _sign_matters(evaluator, start, i):
            note = (
                f"{name} has the unsigned dtype {arg.dtype}, in which negative results wrap round "
                f"(-1 becomes {np.iinfo(arg.dtype).max}), and that changes J. Pass it as "
                ".astype(float)."
            )
            evaluator.notes.append(note)
            warn(note, CostFunctionWarning)


def _sign_matters(evaluator: Evaluator, start: Point, i: int) -> bool:
    # At zeros, the mistake may not change J.
    sizes = np.where(start.x == 0, 1 / np.fmax(abs(start.grad), 1), abs(start.x))
    x, args = evaluator.inside(start.x + 1e-2 * sizes * random_vector(len(sizes))), evaluator.args
    try:
        J = evaluator.call(x, args)[0]
        signed = evaluator.call(x, (*args[:i], args[i].astype(int), *args[i + 1 :]))[0]
    except Stop:
        raise
    except Exception:  # The function needs the argument as it is.
        return False
    return abs(signed - J) > 1e-4 * abs(J)


class _Clash(BaseException):
    """Passes through any `except Exception` in the user's function."""


def _refuse_broadcast(evaluator: Evaluator) -> None:
    """Raise if a vector made from theta meets stored data of its length in the other shape."""
    shape = evaluator.parameters.shape
    if shape[1:] not in ((), (1,)) or not shape or evaluator.parameters.named:
        return
    stored = {
        len(value): (name, value.shape)
        for name, value in (*_captured(evaluator.function), *_named_args(evaluator))
        if isinstance(value, np.ndarray)
        and value.ndim == 3 - len(shape)
        and value.size == len(value) not in (1, evaluator.n)
    }
    if not stored:
        return

    class Traced(np.ndarray[Any, Any]):
        """theta, and whatever is computed from it."""

        def __array_ufunc__(self, ufunc: Any, method: Any, /, *inputs: Any, **keywords: Any) -> Any:
            if method == "__call__" and not ufunc.signature and self.ndim == len(shape):
                others = [a.shape for a in inputs if type(a) is np.ndarray]
                m = len(self)
                if self.size == m and m in stored and stored[m][1] in others:
                    raise _Clash(m)
            if "out" in keywords:
                keywords["out"] = tuple(map(_plain, keywords["out"]))
            result = getattr(ufunc, method)(*map(_plain, inputs), **keywords)
            return result.view(Traced) if type(result) is np.ndarray else result

    def _plain(value: Any) -> Any:
        return value.view(np.ndarray) if isinstance(value, Traced) else value

    evaluator.spend()
    theta: Array = evaluator.parameters.theta(evaluator.x0)
    try:
        with suppress(Exception):  # The function needs a plain array.
            evaluator.function(theta.view(Traced), *evaluator.args)
    except _Clash as clash:
        m, fix = clash.args[0], "flat, with .ravel()" if len(shape) == 1 else "as a column"
        raise ValueError(
            f"{stored[m][0]} has shape {stored[m][1]} but theta has shape {shape}, and "
            f"cost_function broadcasts a column against a flat vector into ({m}, {m}), "
            f"so J is wrong. Pass it {fix}."
        ) from None
