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
    except TypeError, ValueError:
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


def _plots(name: str, value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    _functions(name, [one for one in listed if not str(one).startswith("optimplot")])
    return value


def _algorithm(name: str, value: Any) -> str:
    # Levenberg-Marquardt's name may come in a cell with its first damping.
    return _ALGORITHM(name, value[0] if isinstance(value, list | tuple) else value)


_SWITCH = _choice("on", "off")
_LEVELS = ("iter", "final", "notify")
_ALGORITHM = _choice(
    *("quasi-newton", "trust-region", "interior-point", "sqp", "sqp-legacy", "active-set"),
    *("trust-region-reflective", "trust-region-dogleg", "levenberg-marquardt"),
)
# A prefix is first matched against the names that Octave itself knows.
_OCTAVES: dict[str, Callable[[str, Any], Any]] = {
    "AutoScaling": _SWITCH,
    "ComplexEqn": _SWITCH,
    "Display": _choice("off", "none", "on", *_LEVELS, *(f"{level}-detailed" for level in _LEVELS)),
    "FinDiffType": _choice("forward", "central"),
    "FunValCheck": _SWITCH,
    "GradObj": _SWITCH,
    "Jacobian": _SWITCH,
    "MaxFunEvals": _limit,
    "MaxIter": _limit,
    "OutputFcn": _functions,
    "TolFun": _tolerance,
    "TolX": _tolerance,
    "TypicalX": lambda name, value: finite_array(value, name),
    "Updating": _SWITCH,
}
# They tune MATLAB's own algorithms, so their values are kept and never read.
_NEEDLESS = """
    AlwaysHonorConstraints BarrierParamUpdate DiffMaxChange DiffMinChange EnableFeasibilityMode
    HessFcn HessMult HessPattern HessUpdate Hessian InitBarrierParam InitDamping
    InitTrustRegionRadius InitialHessMatrix InitialHessType JacobMult JacobPattern
    LevenbergMarquardt LineSearchType MaxPCGIter MaxProjCGIter MaxSQPIter NonlEqnAlgorithm
    PrecondBandWidth RelLineSrchBnd RelLineSrchBndDuration ScaleProblem SubproblemAlgorithm
    TolConSQP TolGradCon TolPCG TolProjCG TolProjCGAbs UseCodegenSolver UseParallel
    NoStopIfFlatInfeas PhaseOneTotalScaling
"""
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **_OCTAVES,
    "Algorithm": _algorithm,
    "DerivativeCheck": _SWITCH,
    "Diagnostics": _SWITCH,
    "FinDiffRelStep": lambda name, value: finite_array(value, name),
    "GradConstr": _SWITCH,
    "LargeScale": _SWITCH,
    "ObjectiveLimit": _number,
    "PlotFcns": _plots,
    "TolCon": _tolerance,
    **dict.fromkeys(_NEEDLESS.split(), lambda name, value: value),
}
_NAMES = {name: name for name in _CHECKS} | {
    "CheckGradients": "DerivativeCheck",
    "ConstraintTolerance": "TolCon",
    "FiniteDifferenceStepSize": "FinDiffRelStep",
    "FiniteDifferenceType": "FinDiffType",
    "FunctionTolerance": "TolFun",
    "HessianApproximation": "Hessian",
    "HessianFcn": "HessFcn",
    "HessianMultiplyFcn": "HessMult",
    "HonorBounds": "AlwaysHonorConstraints",
    "JacobianMultiplyFcn": "JacobMult",
    "MaxFunctionEvaluations": "MaxFunEvals",
    "MaxIterations": "MaxIter",
    "OptimalityTolerance": "TolFun",
    "PlotFcn": "PlotFcns",
    "SpecifyConstraintGradient": "GradConstr",
    "SpecifyObjectiveGradient": "GradObj",
    "StepTolerance": "TolX",
    "TolFunValue": "TolFun",
}
_USUAL = {"Display": "off", "FunValCheck": "off"}
DEFAULTS: dict[str, dict[str, Any]] = {
    "fminunc": _USUAL | {"GradObj": "off", "MaxIter": 400},
    "fmincg": _USUAL | {"GradObj": "on", "MaxIter": 100},
    "minFunc": _USUAL | {"GradObj": "on", "MaxIter": 500},
    "fmincon": _USUAL | {"GradObj": "off", "GradConstr": "off"},
    # At a kink each further digit costs many calls. This is still a thousandth of Octave's.
    **dict.fromkeys(("fminsearch", "fminbnd"), _USUAL | {"TolFun": 1e-7}),
    "fzero": _USUAL,
    **dict.fromkeys(("fsolve", "lsqnonlin", "lsqcurvefit"), _USUAL | {"Jacobian": "off"}),
}


def _canonical(name: Any) -> str:
    """Octave's name for an old or new name, in any case, or for a unique prefix of one."""
    if isinstance(name, str) and name in _NAMES:
        return _NAMES[name]
    if isinstance(name, str) and name:
        exact = [full for full in _NAMES if full.lower() == name.lower()]
        for known in (exact, _OCTAVES, _NAMES):
            matches = {_NAMES[full] for full in known if full.lower().startswith(name.lower())}
            if len(matches) == 1:
                return matches.pop()
            if matches:
                raise ValueError(f"Option {name!r} is ambiguous: {' or '.join(sorted(matches))}?")
    raise unknown_name("option", name, _NAMES)


def is_empty(value: Any) -> bool:
    """Whether `value` stands for Octave's []."""
    if isinstance(value, list | tuple):
        return all(map(is_empty, value))
    if isinstance(value, str):
        return not value
    return value is None or 0 in getattr(value, "shape", ())


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    named = ((_canonical(name), value) for name, value in given.items())
    return {name: None if is_empty(value) else _CHECKS[name](name, value) for name, value in named}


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
