"""optimset, optimget and optimoptions."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from costfn._inputs import finite_array, unknown_name


class Options(dict[str, Any]):
    """Checked options under Octave's names. `options.MaxIter` reads and sets one."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self.get(_canonical(name))
        except ValueError as error:
            raise AttributeError(*error.args) from None

    def __setattr__(self, name: str, value: Any) -> None:
        self.update(_checked({name: value}))


def _number(name: str, value: Any) -> float:
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        number = math.nan
    if math.isnan(number):
        raise ValueError(f"{name} is {value!r}. Expected a number.")
    return number


def _limit(name: str, value: Any) -> float:
    # fmincg also takes [limit, first step]. SciPy's line search picks its own first step.
    number = _number(name, np.ravel(value)[0] if np.size(value) == 2 else value)
    if math.isfinite(number) and not number.is_integer():
        raise ValueError(f"{name} is {value!r}. Expected a whole number, or inf.")
    return int(number) if math.isfinite(number) else number


def _tolerance(name: str, value: Any) -> float:
    if not 0 <= (number := _number(name, value)) < math.inf:
        raise ValueError(f"{name} is {value!r}. Expected a finite number, 0 or more.")
    return number


def _choice(*choices: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if "on" in choices and not isinstance(value, str) and value in (0, 1):
            return "on" if value else "off"
        if str(value).lower() not in choices:
            raise unknown_name(f"value of {name}", value, choices)
        return str(value).lower()

    return check


def _functions(name: str, value: Any) -> Any:
    if not all(map(callable, value if isinstance(value, list | tuple) else [value])):
        raise TypeError(f"{name} is {value!r}. Expected stop = f(x, values, state), or a list.")
    return value


_SWITCH = _choice("on", "off")
_LEVELS = ("iter", "final", "notify")
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "Algorithm": _choice("quasi-newton", "trust-region"),
    "AutoScaling": _SWITCH,
    "ComplexEqn": _SWITCH,
    "DerivativeCheck": _SWITCH,
    "Display": _choice("off", "none", *_LEVELS, *(f"{level}-detailed" for level in _LEVELS)),
    "FinDiffRelStep": lambda name, value: finite_array(value, name),
    "FinDiffType": _choice("forward", "central"),
    "FunValCheck": _SWITCH,
    "GradObj": _SWITCH,
    "Jacobian": _SWITCH,
    "LargeScale": _SWITCH,
    "MaxFunEvals": _limit,
    "MaxIter": _limit,
    "OutputFcn": _functions,
    "TolFun": _tolerance,
    "TolX": _tolerance,
    "TypicalX": lambda name, value: finite_array(value, name),
    "Updating": _SWITCH,
}
_NAMES = {name: name for name in _CHECKS} | {
    "CheckGradients": "DerivativeCheck",
    "FiniteDifferenceStepSize": "FinDiffRelStep",
    "FiniteDifferenceType": "FinDiffType",
    "FunctionTolerance": "TolFun",
    "MaxFunctionEvaluations": "MaxFunEvals",
    "MaxIterations": "MaxIter",
    "OptimalityTolerance": "TolFun",
    "SpecifyObjectiveGradient": "GradObj",
    "StepTolerance": "TolX",
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "fminunc": {"Display": "off", "FunValCheck": "off", "GradObj": "off", "MaxIter": 400},
    "fmincg": {"Display": "off", "FunValCheck": "off", "GradObj": "on", "MaxIter": 100},
    "fminsearch": {"Display": "off", "FunValCheck": "off"},
}


def _canonical(name: Any) -> str:
    """Octave's name for an old or new name, in any case, or for a unique prefix of one."""
    if isinstance(name, str) and name:
        for known in (_CHECKS, _NAMES):
            matches = {_NAMES[full] for full in known if full.lower().startswith(name.lower())}
            if len(matches) == 1:
                return matches.pop()
            if matches:
                raise ValueError(f"Option {name!r} is ambiguous: {' or '.join(sorted(matches))}?")
    raise unknown_name("option", name, _NAMES)


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value) or np.size(value) == 0


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    named = ((_canonical(name), value) for name, value in given.items())
    return {name: None if _is_empty(value) else _CHECKS[name](name, value) for name, value in named}


def _solver_name(solver: Any) -> str:
    name = str(getattr(solver, "__name__", solver))
    if name not in DEFAULTS:
        problem = unknown_name("solver", name, DEFAULTS)
        raise ValueError(f"{problem} An option's name needs a value after it.")
    return name


def optimset(*pairs: Any, **keywords: Any) -> Options:
    """Options from name-value pairs or keywords: `optimset("GradObj", "on", MaxIter=400)`.

    `optimset(old, ...)` changes a copy, `optimset(old, new)` merges, `optimset("fminunc")` gives
    that solver's defaults, and `optimset()` every name, unset. Misspelt names raise.
    """
    if not pairs and not keywords:
        return Options(dict.fromkeys(_CHECKS))
    options, rest = Options(), list(pairs)
    if len(rest) == 1 and not isinstance(rest[0], Mapping):
        options.update(DEFAULTS[_solver_name(rest.pop())])
    while rest and isinstance(rest[0], Mapping):
        given = _checked(rest.pop(0))
        options.update({k: v for k, v in given.items() if v is not None or k not in options})
    if len(rest) % 2:
        raise ValueError(
            f"Option {rest[-1]!r} has no value. Expected name, value, name, value, ..."
        )
    for name, value in (*zip(rest[::2], rest[1::2]), *keywords.items()):
        options.update(_checked({_canonical(name): value}))
    return options


def optimget(options: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """The value of one option, or `default` if it is unset."""
    if not isinstance(options, Mapping):
        raise TypeError(f"options is {options!r}. Expected the result of optimset, or a dict.")
    value = _checked(options).get(_canonical(name))
    return default if value is None else value


def optimoptions(solver: Any, *pairs: Any, **keywords: Any) -> Options:
    """MATLAB's form: `optimoptions("fminunc", "MaxIterations", 400)`, or from older options."""
    if not isinstance(solver, Mapping):
        _solver_name(solver)
        solver = {}
    return optimset(solver, *pairs, **keywords)
