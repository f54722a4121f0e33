"""`verify` on points whose nature is known, and the faults that a verdict from the path had."""

import math
import signal

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks import kinks
from benchmarks.generators.kinked import KINKED
from costfn import ConvergenceWarning, minimize, verify
from tests.costs import logistic_cost, logistic_data, logistic_optimum, quadratic, rosenbrock


def padded(cost, n):
    """The same cost, with a plain bowl in further parameters up to n."""

    def longer(theta):
        J, grad = cost(theta[:2])
        return J + theta[2:] @ theta[2:], np.r_[grad, 2 * theta[2:]]

    return longer if n > 2 else cost


POINTS = {
    "bowl": (lambda t: (1 + t @ t, 2 * t), [0, 0], "converged"),
    "slope": (lambda t: (1 + t @ t, 2 * t), [1e-3, 0], "can_fall"),
    "quartic": (lambda t: (1 + np.sum(t**4), 4 * t**3), [0, 0], "converged"),
    "saddle": (lambda t: (1 + t[0] ** 2 - t[1] ** 2, 2 * t * [1, -1]), [0, 0], "saddle"),
    "inflection": (
        lambda t: (1 + t[0] ** 2 + t[1] ** 3, [2 * t[0], 3 * t[1] ** 2]),
        [0, 1e-5],
        "can_fall",
    ),
    "bent inflection": (
        lambda t: (
            1 + 50 * (t[1] - t[0] ** 2) ** 2 + t[0] ** 3,
            [3 * t[0] ** 2 - 200 * t[0] * (t[1] - t[0] ** 2), 100 * (t[1] - t[0] ** 2)],
        ),
        [0, 0],
        "can_fall",
    ),
    "tail": (
        lambda t: (1 + t[0] ** 2 + np.exp(-t[1]), [2 * t[0], -np.exp(-t[1])]),
        [0, 24],
        "no_minimum",
    ),
    "hidden tail": (
        lambda t: (1 + t[0] ** 2 + np.exp(-t[1]), [2 * t[0], -np.exp(-t[1])]),
        [0, 90],
        "no_minimum",
    ),
    "floor": (
        lambda t: (1 + t[0] ** 2 + min(t[1], 0) ** 2, [2 * t[0], 2 * min(t[1], 0)]),
        [0, 3],
        "converged",
    ),
    "kink": (
        lambda t: (1 + abs(t).sum() + t[0] / 2, np.sign(t) + np.array([0.5, 0])),
        [0, 0],
        "converged",
    ),
    "wrong gradient": (lambda t: (1 + t @ t + t[0], 2 * t), [0, 0], "bad_gradient"),
}


@pytest.mark.parametrize("n", [2, 40, 101, 2000])
@pytest.mark.parametrize("name", POINTS)
def test_points(name, n):
    cost, point, status = POINTS[name]
    cost, theta = padded(cost, n), np.r_[point, np.zeros(n - 2)]
    verdict = verify(cost, theta)
    assert verdict.status == ("stalled" if name == "kink" and n > 100 else status)
    if verdict.success:
        assert verdict.gap <= verdict.allowed and verdict.lower is None
        assert verdict.undetermined == ([1] if name == "floor" else [])
    if status in ("can_fall", "saddle"):
        assert cost(verdict.lower)[0] < cost(theta)[0]


def test_the_gap_is_what_remains():
    X, y = logistic_data()
    best, least = logistic_optimum(X, y)
    verdict = verify(logistic_cost, best + 1e-3, (X, y))
    assert verdict.gap == pytest.approx(logistic_cost(best + 1e-3, X, y)[0] - least, rel=0.02)
    assert verify(logistic_cost, best + 1e-3, (X, y), tol=1e-4).success
    assert verify(lambda t: logistic_cost(t, X, y)[0], best).success


def test_scipys_success_at_a_wrong_point_is_refused():
    def faint(theta):
        return tuple(1e-9 * part for part in rosenbrock(theta))

    found = scipy.optimize.minimize(faint, [-1.2, 1], jac=True)
    assert found.success and verify(faint, found.x).status == "can_fall"


def test_a_likelihood_that_first_falls_along_the_ray_has_a_minimum():
    x = np.random.default_rng(0).normal(50, 4, 200)
    assert verify(lambda t: -stats.norm.logpdf(x, *t).sum(), [0, 1]).status == "can_fall"


def test_bounds_and_idle_parameters_are_named():
    def cost(t):
        return 1 + (t[0] + 1) ** 2 + t[2] ** 2, [2 * (t[0] + 1), 0, 2 * t[2]]

    bounds = [(0, None), (None, None), (None, None)]
    verdict = minimize(cost, [2, 2, 2], bounds=bounds).verdict
    assert (verdict.on_bounds, verdict.undetermined) == ([0], [1])
    assert "holds entry 0" in verdict.message and "determine entry 1" in verdict.message
    with pytest.raises(ValueError, match="outside the bounds at entry 0"):
        verify(cost, [-1, 0, 0], bounds=bounds)


def test_a_run_cut_short_has_no_verdict():
    assert minimize(rosenbrock, [-1.2, 1], max_evals=5).verdict is None


@pytest.mark.parametrize("span", [25, 60])
def test_growth_fitted_from_ones(span):
    t = np.linspace(0, span, 200)
    y = 40 + 9 * np.exp(2 * t / span) + np.cos(7 * t)

    def residuals(p):
        return p[0] + p[1] * np.exp(p[2] * t) - y

    best = scipy.optimize.least_squares(residuals, [40, 9, 2 / span], xtol=1e-14).cost

    def cost(p):
        r, growth = residuals(p), np.exp(p[2] * t)
        return r @ r / 2, [r.sum(), r @ growth, p[1] * r @ (t * growth)]

    result = minimize(cost, [1, 1, 1])
    assert result.success and result.fun == pytest.approx(best, rel=1e-8)


@pytest.mark.parametrize("n", [6, 130])
def test_two_timestamps_a_minute_apart(n):
    rng = np.random.default_rng(n)
    X = np.c_[np.ones(500), rng.normal(size=(500, n - 1))]
    y = X[:, 2] + rng.normal(size=500)
    least = np.linalg.lstsq(X, y, rcond=None)[1][0]
    X[:, 1] = 1.6e9 + 2e7 * X[:, 1]
    X[:, 2] = X[:, 1] + 90 + 20 * X[:, 2]
    result = minimize(lambda t: (np.sum((X @ t - y) ** 2), 2 * (X @ t - y) @ X), np.zeros(n))
    assert result.success and result.fun == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("family", KINKED)
def test_fits_with_kinks(family):
    for success, right, calls in kinks.runs(family, range(100, 104)):
        assert success and right and calls < 1500


@pytest.mark.parametrize("method", ["auto", "Nelder-Mead"])
def test_a_kink_from_J_alone(method):
    data = np.random.default_rng(3).normal(size=(2, 21))
    result = minimize(lambda t: abs(data - t[:, None]).sum(), [2.0, -1.0], method=method)
    assert result.success and "kink" in result.message
    assert_allclose(result.x, np.median(data, axis=1), atol=1e-7)


def test_a_saddle_along_a_kink_is_left():
    def cost(t):
        return abs(t[0]) + np.cos(t[1]) + 2, [np.sign(t[0]), -np.sin(t[1])]

    assert minimize(cost, [1.0, 0.0]).fun == pytest.approx(1)


def test_noise_is_measured_and_reported():
    def cost(t):
        return np.float32(1 + np.sum((t - 1) ** 2))

    verdict = minimize(cost, [0.3, 2.0]).verdict
    assert verdict.success and 3e-8 < verdict.noise < 3e-6


def test_a_pole_ends_within_a_few_thousand_calls():
    x = np.random.default_rng(0).normal(size=30)

    def mixture(t):
        spike = stats.norm.pdf(x, t[0], t[1])
        return -np.log(spike / 2 + stats.norm.pdf(x) / 2).sum()

    with pytest.warns(ConvergenceWarning):
        result = minimize(mixture, [x[3], 1e-4])
    assert result.status in ("no_minimum", "not_finite") and result.nfev < 5000


@pytest.mark.parametrize(
    ("cost", "least_at"),
    [
        (lambda t: (math.asin(t[0]) - 1.5) ** 2 + 1, math.sin(1.5)),
        (lambda t: (math.acosh(2 - t[0]) - 0.1) ** 2 + 1, 2 - math.cosh(0.1)),
        (lambda t: -50 * t[0] - math.log1p(-t[0]), 0.98),
    ],
)
def test_domain_errors_of_math_shorten_the_step(cost, least_at):
    assert minimize(cost, [0.1], method="L-BFGS").x == pytest.approx(least_at, rel=1e-5)


def test_a_swallowed_exception_is_quoted():
    def cost(t):
        return -t[0] + np.linalg.cholesky([[2 - t[0]]]).size, [-1]

    with pytest.warns(ConvergenceWarning, match="LinAlgError: Matrix is not positive definite"):
        assert minimize(cost, [0.0]).status == "not_finite"


def test_a_column_in_a_closure_is_refused():
    X, y = logistic_data()
    labels = y[:, None]
    with pytest.raises(ValueError, match=r"labels has shape \(100, 1\)"):
        minimize(lambda t: np.mean((np.tanh(X @ t) - labels) ** 2), np.zeros(3))


def test_ctrl_c_in_an_inner_run_ends_the_outer_one():
    calls = []

    def inner(theta):
        calls.append(theta)
        if len(calls) == 40:
            signal.default_int_handler(signal.SIGINT, None)
        return quadratic(2)(theta)

    with pytest.warns(ConvergenceWarning, match="Ctrl-C"):
        outer = minimize(lambda a: a @ a + minimize(inner, [0, 0]).fun, [1.0, 2.0])
    assert outer.interrupted and len(calls) == 40 and outer.fun <= 5 + 1e-9


@pytest.mark.parametrize(("short", "status"), [(1e-7, "converged"), (1e-5, "can_fall")])
def test_just_short_of_a_bound_only_the_fall_counts(short, status):
    def cost(t):
        return 1e3 + np.sum((t - [1, 3, -2]) ** 2)

    verdict = verify(cost, [1, 2 - short, short], bounds=(0, 2))
    assert verdict.status == status
    assert verdict.gap == pytest.approx(6 * short, rel=0.01)


@pytest.mark.parametrize("seed", [1, 7])
def test_a_slope_in_a_bent_valley_is_no_saddle(seed):
    t, best = np.linspace(10, 1e4, 60), np.array([1e-8, 2.5])
    near = best * (1 + 1e-3 * np.random.default_rng(seed).normal(size=2))
    verdict = verify(lambda p: np.sum((p[0] * t ** p[1] - 1e-8 * t**2.5) ** 2), near)
    assert verdict.status == "can_fall"


@pytest.mark.parametrize("energy", [7e4, 8e4, 9e4])
def test_an_exact_fit_whose_model_magnifies_rounding(energy):
    def rate(p):
        return p[0] * np.exp(-p[1] / 8.314 / np.linspace(300, 400, 60))

    best = [1e12, energy]
    assert verify(lambda p: np.sum((rate(p) - rate(best)) ** 2), best).success


@pytest.mark.parametrize("seed", [1, 5, 6])
def test_an_exact_factorization(seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 20))

    def cost(theta):
        U, V = np.split(theta.reshape(50, 2), [30])
        R = U @ V.T - A
        return np.sum(R * R) / 2, np.r_[R @ V, R.T @ U].ravel()

    assert verify(cost, minimize(cost, rng.normal(size=100)).x).success
