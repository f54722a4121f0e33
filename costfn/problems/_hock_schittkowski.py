"""Problems of Hock and Schittkowski, "Test examples for nonlinear programming codes" (1981).

They keep their numbers and starts. Derivatives come from complex steps, which are exact to
rounding, so each formula is written once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy import cos, exp, inf, log, pi, sin, sqrt
from scipy.optimize import Bounds

from costfn._inputs import Array
from costfn.problems._problem import Problem

CONSTRAINED: dict[str, Problem] = {}
Formula = Callable[[Array], Any]


def _problem(
    start: Any, *minima: float, lower: Any = -inf, upper: Any = inf
) -> Callable[[Formula], None]:
    """Register a formula that returns J, a list of what is 0, and a list of what is at least 0."""

    def register(formula: Formula) -> None:
        def values(part: int, theta: Array) -> Array:
            return np.array(formula(theta)[part])

        def slopes(part: int, theta: Array) -> Array:
            points = theta[:, None] + 1e-100j * np.eye(len(theta))
            return np.asarray(values(part, points).imag * 1e100)

        name, theta0 = formula.__name__.lstrip("_"), np.array(start, dtype=float)
        sides = np.broadcast_arrays(lower, upper, theta0)[:2]
        CONSTRAINED[name] = Problem(
            name,
            lambda theta: (float(values(0, theta)), slopes(0, theta)),
            theta0,
            minima=tuple(map(float, minima)),
            bounds=Bounds(*sides) if np.isfinite(np.array(sides)).any() else None,
            constraints=tuple(
                {"type": kind, "fun": partial(values, part), "jac": partial(slopes, part)}
                for part, kind in ((1, "eq"), (2, "ineq"))
                if formula(theta0)[part]
            ),
        )

    return register


@_problem([-1.2, 1], 0)
def _hs6(x: Array) -> Any:
    a, b = x
    return (1 - a) ** 2, [10 * (b - a**2)], []


@_problem([2, 2], -sqrt(3))
def _hs7(x: Array) -> Any:
    a, b = x
    return log(1 + a**2) - b, [(1 + a**2) ** 2 + b**2 - 4], []


@_problem([0, 0], -0.5)
def _hs9(x: Array) -> Any:
    a, b = x
    return sin(pi * a / 12) * cos(pi * b / 16), [4 * a - 3 * b], []


@_problem([-10, 10], -1)
def _hs10(x: Array) -> Any:
    a, b = x
    return a - b, [], [1 - 3 * a**2 + 2 * a * b - b**2]


@_problem([4.9, 0.1], -8.498464223)
def _hs11(x: Array) -> Any:
    a, b = x
    return (a - 5) ** 2 + b**2 - 25, [], [b - a**2]


@_problem([0, 0], -30)
def _hs12(x: Array) -> Any:
    a, b = x
    return a**2 / 2 + b**2 - a * b - 7 * a - 7 * b, [], [25 - 4 * a**2 - b**2]


@_problem([2, 2], 9 - 2.875 * sqrt(7))
def _hs14(x: Array) -> Any:
    a, b = x
    return (a - 2) ** 2 + (b - 1) ** 2, [a - 2 * b + 1], [1 - a**2 / 4 - b**2]


@_problem([-2, 1], 306.5, 360.3797672, upper=[0.5, inf])
def _hs15(x: Array) -> Any:
    a, b = x
    return 100 * (b - a**2) ** 2 + (1 - a) ** 2, [], [a * b - 1, a + b**2]


@_problem([2, 2], 5, lower=[2, 0], upper=50)
def _hs18(x: Array) -> Any:
    a, b = x
    return a**2 / 100 + b**2, [], [a * b - 25, a**2 + b**2 - 25]


@_problem([20.1, 5.84], -6961.81388, lower=[13, 0], upper=100)
def _hs19(x: Array) -> Any:
    a, b = x
    J = (a - 10) ** 3 + (b - 20) ** 3
    return J, [], [(a - 5) ** 2 + (b - 5) ** 2 - 100, 82.81 - (b - 5) ** 2 - (a - 6) ** 2]


@_problem([-1, -1], -99.96, lower=[2, -50], upper=50)
def _hs21(x: Array) -> Any:
    a, b = x
    return a**2 / 100 + b**2 - 100, [], [10 * a - b - 10]


@_problem([2, 2], 1)
def _hs22(x: Array) -> Any:
    a, b = x
    return (a - 2) ** 2 + (b - 1) ** 2, [], [2 - a - b, b - a**2]


@_problem([3, 1], 2, lower=-50, upper=50)
def _hs23(x: Array) -> Any:
    a, b = x
    return a**2 + b**2, [], [a + b - 1, a**2 + b**2 - 1, 9 * a**2 + b**2 - 9, a**2 - b, b**2 - a]


@_problem([1, 0.5], -1, lower=0)
def _hs24(x: Array) -> Any:
    a, b = x
    J = ((a - 3) ** 2 - 9) * b**3 / (27 * sqrt(3))
    return J, [], [a / sqrt(3) - b, a + sqrt(3) * b, 6 - a - sqrt(3) * b]


@_problem([-2.6, 2, 2], 0)
def _hs26(x: Array) -> Any:
    a, b, c = x
    return (a - b) ** 2 + (b - c) ** 4, [(1 + b**2) * a + c**4 - 3], []


@_problem([2, 2, 2], 0.04)
def _hs27(x: Array) -> Any:
    a, b, c = x
    return (a - 1) ** 2 / 100 + (b - a**2) ** 2, [a + c**2 + 1], []


@_problem([-4, 1, 1], 0)
def _hs28(x: Array) -> Any:
    a, b, c = x
    return (a + b) ** 2 + (b + c) ** 2, [a + 2 * b + 3 * c - 1], []


@_problem([1, 1, 1], -16 * sqrt(2))
def _hs29(x: Array) -> Any:
    a, b, c = x
    return -a * b * c, [], [48 - a**2 - 2 * b**2 - 4 * c**2]


@_problem([1, 1, 1], 1, lower=[1, -10, -10], upper=10)
def _hs30(x: Array) -> Any:
    a, b, c = x
    return a**2 + b**2 + c**2, [], [a**2 + b**2 - 1]


@_problem([1, 1, 1], 6, lower=[-10, 1, -10], upper=[10, 10, 1])
def _hs31(x: Array) -> Any:
    a, b, c = x
    return 9 * a**2 + b**2 + 9 * c**2, [], [a * b - 1]


@_problem([0.1, 0.7, 0.2], 1, lower=0)
def _hs32(x: Array) -> Any:
    a, b, c = x
    return (a + 3 * b + c) ** 2 + 4 * (a - b) ** 2, [1 - a - b - c], [6 * b + 4 * c - a**3 - 3]


@_problem([0, 0, 3], sqrt(2) - 6, lower=0, upper=[inf, inf, 5])
def _hs33(x: Array) -> Any:
    a, b, c = x
    return (a - 1) * (a - 2) * (a - 3) + c, [], [c**2 - a**2 - b**2, a**2 + b**2 + c**2 - 4]


@_problem([0, 1.05, 2.9], -log(log(10)), lower=0, upper=[100, 100, 10])
def _hs34(x: Array) -> Any:
    a, b, c = x
    return -a, [], [b - exp(a), c - exp(b)]


@_problem([0.5] * 3, 1 / 9, lower=0)
def _hs35(x: Array) -> Any:
    a, b, c = x
    J = 9 - 8 * a - 6 * b - 4 * c + 2 * a**2 + 2 * b**2 + c**2 + 2 * a * (b + c)
    return J, [], [3 - a - b - 2 * c]


@_problem([10] * 3, -3300, lower=0, upper=[20, 11, 42])
def _hs36(x: Array) -> Any:
    a, b, c = x
    return -a * b * c, [], [72 - a - 2 * b - 2 * c]


@_problem([10] * 3, -3456, lower=0, upper=42)
def _hs37(x: Array) -> Any:
    a, b, c = x
    return -a * b * c, [], [72 - a - 2 * b - 2 * c, a + 2 * b + 2 * c]


@_problem([2] * 4, -1)
def _hs39(x: Array) -> Any:
    a, b, c, d = x
    return -a, [b - a**3 - c**2, a**2 - b - d**2], []


@_problem([0.8] * 4, -0.25)
def _hs40(x: Array) -> Any:
    a, b, c, d = x
    return -a * b * c * d, [a**3 + b**2 - 1, a**2 * d - c, d**2 - b], []


@_problem([2] * 4, 52 / 27, lower=0, upper=[1, 1, 1, 2])
def _hs41(x: Array) -> Any:
    a, b, c, d = x
    return 2 - a * b * c, [a + 2 * b + 2 * c - d], []


@_problem([1] * 4, 28 - 10 * sqrt(2))
def _hs42(x: Array) -> Any:
    a, b, c, d = x
    return (a - 1) ** 2 + (b - 2) ** 2 + (c - 3) ** 2 + (d - 4) ** 2, [a - 2, c**2 + d**2 - 2], []


@_problem([0] * 4, -44)
def _hs43(x: Array) -> Any:
    a, b, c, d = x
    J = a**2 + b**2 + 2 * c**2 + d**2 - 5 * a - 5 * b - 21 * c + 7 * d
    inequalities = [
        8 - a**2 - b**2 - c**2 - d**2 - a + b - c + d,
        10 - a**2 - 2 * b**2 - c**2 - 2 * d**2 + a + d,
        5 - 2 * a**2 - b**2 - c**2 - 2 * a + b + d,
    ]
    return J, [], inequalities


@_problem([0] * 4, -15, -13, lower=0)
def _hs44(x: Array) -> Any:
    a, b, c, d = x
    J = a - b - c + (a - b) * (d - c)
    inequalities = [
        8 - a - 2 * b,
        12 - 4 * a - b,
        12 - 3 * a - 4 * b,
        8 - 2 * c - d,
        8 - c - 2 * d,
        5 - c - d,
    ]
    return J, [], inequalities


@_problem([sqrt(0.5), 1.75, 0.5, 2, 2], 0)
def _hs46(x: Array) -> Any:
    a, b, c, d, e = x
    J = (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return J, [a**2 * d + sin(d - e) - 1, b + c**4 * d**2 - 2], []


@_problem([3, 5, -3, 2, -2], 0)
def _hs48(x: Array) -> Any:
    a, b, c, d, e = x
    J = (a - 1) ** 2 + (b - c) ** 2 + (d - e) ** 2
    return J, [a + b + c + d + e - 5, c - 2 * (d + e) + 3], []


@_problem([2] * 5, 1859 / 349)
def _hs52(x: Array) -> Any:
    a, b, c, d, e = x
    J = (4 * a - b) ** 2 + (b + c - 2) ** 2 + (d - 1) ** 2 + (e - 1) ** 2
    return J, [a + 3 * b, c + d - 2 * e, b - e], []


@_problem([1, 2, 0, 0, 0, 2], 19 / 3, 20 / 3, lower=0, upper=[1, inf, inf, 1, inf, inf])
def _hs55(x: Array) -> Any:
    a, b, c, d, e, f = x
    J = a + 2 * b + 4 * e + exp(a * d)
    equalities = [
        a + 2 * b + 5 * e - 6,
        a + b + c - 3,
        d + e + f - 2,
        a + d - 1,
        b + e - 2,
        c + f - 2,
    ]
    return J, equalities, []


@_problem([2] * 3, 0.03256820025, lower=-10, upper=10)
def _hs60(x: Array) -> Any:
    a, b, c = x
    return (a - 1) ** 2 + (a - b) ** 2 + (b - c) ** 4, [a * (1 + b**2) + c**4 - 4 - 3 * sqrt(2)], []


@_problem([0] * 3, -143.6461422, -81.9190961)
def _hs61(x: Array) -> Any:
    a, b, c = x
    J = 4 * a**2 + 2 * b**2 + 2 * c**2 - 33 * a + 16 * b - 24 * c
    return J, [3 * a - 2 * b**2 - 7, 4 * a - c**2 - 11], []


@_problem([0.7, 0.2, 0.1], -26272.51448, lower=0, upper=1)
def _hs62(x: Array) -> Any:
    a, b, c = x
    J = -32.174 * (
        255 * log((a + b + c + 0.03) / (0.09 * a + b + c + 0.03))
        + 280 * log((b + c + 0.03) / (0.07 * b + c + 0.03))
        + 290 * log((c + 0.03) / (0.13 * c + 0.03))
    )
    return J, [a + b + c - 1], []


@_problem([2] * 3, 961.7151721, lower=0)
def _hs63(x: Array) -> Any:
    a, b, c = x
    J = 1000 - a**2 - 2 * b**2 - c**2 - a * b - a * c
    return J, [8 * a + 14 * b + 7 * c - 56, a**2 + b**2 + c**2 - 25], []


@_problem([1] * 3, 6299.842428, lower=1e-5)
def _hs64(x: Array) -> Any:
    a, b, c = x
    J = 5 * a + 50000 / a + 20 * b + 72000 / b + 10 * c + 144000 / c
    return J, [], [1 - 4 / a - 32 / b - 120 / c]


@_problem([-5, 5, 0], 0.9535288567, lower=[-4.5, -4.5, -5], upper=[4.5, 4.5, 5])
def _hs65(x: Array) -> Any:
    a, b, c = x
    return (a - b) ** 2 + (a + b - 10) ** 2 / 9 + (c - 5) ** 2, [], [48 - a**2 - b**2 - c**2]


@_problem([0, 1.05, 2.9], 0.5181632741, lower=0, upper=[100, 100, 10])
def _hs66(x: Array) -> Any:
    a, b, c = x
    return 0.2 * c - 0.8 * a, [], [b - exp(a), c - exp(b)]


@_problem([1, 5, 5, 1], 17.0140173, lower=1, upper=5)
def _hs71(x: Array) -> Any:
    a, b, c, d = x
    return a * d * (a + b + c) + c, [a**2 + b**2 + c**2 + d**2 - 40], [a * b * c * d - 25]


@_problem([1] * 4, 727.67936, lower=0.001, upper=[4e5, 3e5, 2e5, 1e5])
def _hs72(x: Array) -> Any:
    a, b, c, d = x
    J = 1 + a + b + c + d
    inequalities = [
        0.0401 - 4 / a - 2.25 / b - 1 / c - 0.25 / d,
        0.010085 - 0.16 / a - 0.36 / b - 0.64 / c - 0.64 / d,
    ]
    return J, [], inequalities


@_problem([1] * 4, 29.894378, lower=0)
def _hs73(x: Array) -> Any:
    a, b, c, d = x
    J = 24.55 * a + 26.75 * b + 39 * c + 40.5 * d
    equalities = [a + b + c + d - 1]
    inequalities = [
        2.3 * a + 5.6 * b + 11.1 * c + 1.3 * d - 5,
        12 * a
        + 11.9 * b
        + 41.8 * c
        + 52.1 * d
        - 21
        - 1.645 * sqrt(0.28 * a**2 + 0.19 * b**2 + 20.5 * c**2 + 0.62 * d**2),
    ]
    return J, equalities, inequalities


@_problem([0] * 4, 5126.4981, lower=[0, 0, -0.55, -0.55], upper=[1200, 1200, 0.55, 0.55])
def _hs74(x: Array) -> Any:
    a, b, c, d = x
    J = 3 * a + 1e-6 * a**3 + 2 * b + 2e-6 / 3 * b**3
    equalities = [
        894.8 - a - 1000 * (sin(c + 0.25) + sin(d + 0.25)),
        894.8 - b + 1000 * (sin(c - 0.25) + sin(c - d - 0.25)),
        1294.8 + 1000 * (sin(d - 0.25) + sin(d - c - 0.25)),
    ]
    return J, equalities, [d - c + 0.55, c - d + 0.55]


@_problem([0.5] * 4, -103 / 22, lower=0)
def _hs76(x: Array) -> Any:
    a, b, c, d = x
    J = a**2 + b**2 / 2 + c**2 + d**2 / 2 - a * c + c * d - a - 3 * b + c - d
    return J, [], [5 - a - 2 * b - c - d, 4 - 3 * a - b - 2 * c + d, b + 4 * c - 1.5]


@_problem([2] * 5, 0.24150513)
def _hs77(x: Array) -> Any:
    a, b, c, d, e = x
    J = (a - 1) ** 2 + (a - b) ** 2 + (c - 1) ** 2 + (d - 1) ** 4 + (e - 1) ** 6
    return J, [a**2 * d + sin(d - e) - 2 * sqrt(2), b + c**4 * d**2 - 8 - sqrt(2)], []


@_problem([-2, 1.5, 2, -1, -1], -2.91970041)
def _hs78(x: Array) -> Any:
    a, b, c, d, e = x
    J = a * b * c * d * e
    return J, [a**2 + b**2 + c**2 + d**2 + e**2 - 10, b * c - 5 * d * e, a**3 + b**3 + 1], []


@_problem([2] * 5, 0.0787768209)
def _hs79(x: Array) -> Any:
    a, b, c, d, e = x
    J = (a - 1) ** 2 + (a - b) ** 2 + (b - c) ** 2 + (c - d) ** 4 + (d - e) ** 4
    return J, [a + b**2 + c**3 - 2 - 3 * sqrt(2), b - c**2 + d + 2 - 2 * sqrt(2), a * e - 2], []


@_problem([1, 2, 0, 4, 0, 1, 1], 680.6300573)
def _hs100(x: Array) -> Any:
    a, b, c, d, e, f, g = x
    J = (
        (a - 10) ** 2
        + 5 * (b - 12) ** 2
        + c**4
        + 3 * (d - 11) ** 2
        + 10 * e**6
        + 7 * f**2
        + g**4
        - 4 * f * g
        - 10 * f
        - 8 * g
    )
    inequalities = [
        127 - 2 * a**2 - 3 * b**4 - c - 4 * d**2 - 5 * e,
        282 - 7 * a - 3 * b - 10 * c**2 - d + e,
        196 - 23 * a - b**2 - 6 * f**2 + 8 * g,
        3 * a * b - 4 * a**2 - b**2 - 2 * c**2 - 5 * f + 11 * g,
    ]
    return J, [], inequalities


@_problem(
    [5000, 5000, 5000, 200, 350, 150, 225, 425],
    7049.248021,
    lower=[100, 1000, 1000] + [10] * 5,
    upper=[1e4] * 3 + [1e3] * 5,
)
def _hs106(x: Array) -> Any:
    a, b, c, d, e, f, g, h = x
    J = a + b + c
    inequalities = [
        1 - (d + f) / 400,
        1 - (e + g - d) / 400,
        1 - (h - e) / 100,
        a * f - 833.33252 * d - 100 * a + 83333.333,
        b * g - 1250 * e - b * d + 1250 * d,
        c * h - 1250000 - c * e + 2500 * e,
    ]
    return J, [], inequalities
