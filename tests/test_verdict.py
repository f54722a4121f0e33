"""What success promises, on costs whose answer is known in closed form."""

import math
import warnings
from itertools import combinations

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import nnls, rosen_hess

from costfn import minimize, problems
from tests.costs import Counted, logistic_cost, logistic_data, quadratic, rosenbrock
from tests.test_pitfalls import every_method, fails


@pytest.mark.parametrize("problem", problems.classical(), ids=lambda problem: problem.name)
@pytest.mark.parametrize("seed", [None, 11, 12])
def test_classical_problems(problem, seed):
    problem = problem if seed is None else problems.rescaled(problem, seed)
    result = minimize(problem.cost_function, problem.theta0)
    assert result.success
    start = result.history.fun[0]
    assert any(abs(result.fun - J) <= 1e-5 * abs(J) + 1e-15 * start for J in problem.minima)


def test_the_classical_set_takes_no_more_calls_than_scipys_bfgs():
    ours = theirs = 0
    for problem in problems.classical():
        ours += minimize(problem.cost_function, problem.theta0).nfev
        with warnings.catch_warnings(action="ignore"):
            theirs += scipy.optimize.minimize(problem.cost_function, problem.theta0, jac=True).nfev
    assert ours <= theirs


def test_nist(reference):
    from benchmarks import nist

    def calls_to_target(problem, costs):
        return next((k for k, J in enumerate(costs, 1) if nist.solved(problem, J)), None)

    verified, ratios = 0, []
    for problem in nist.problems(reference / "nist"):
        ours, theirs = Counted(problem.cost_function), Counted(problem.cost_function)
        with warnings.catch_warnings(action="ignore"):
            result = minimize(ours, problem.theta0, problem.args)
            tight = {"gtol": 1e-14}
            scipy.optimize.minimize(theirs, problem.theta0, problem.args, jac=True, options=tight)
        assert result.success == nist.solved(problem, result.fun), problem.name
        verified += result.success
        calls = [calls_to_target(problem, cost.costs) for cost in (theirs, ours)]
        ratios += [calls[0] / calls[1]] if all(calls) else []
    assert verified >= 53 and np.exp(np.mean(np.log(ratios))) >= 1.4


@pytest.mark.parametrize("n", [30, 90])
def test_a_well_scaled_cost_takes_at_most_twice_scipys_calls(n):
    rng = np.random.default_rng(n)
    X = np.c_[np.ones(10_000), rng.normal(size=(10_000, n - 1))]
    y = 1.0 * (X @ rng.normal(size=n) / np.sqrt(n) + rng.logistic(size=len(X)) > 0)
    result = minimize(logistic_cost, np.zeros(n), (X, y, 1))
    plain = scipy.optimize.minimize(logistic_cost, np.zeros(n), (X, y, 1), "L-BFGS-B", True)
    assert result.success and result.nfev <= 2 * plain.nfev


@every_method
@pytest.mark.parametrize(
    ("cost", "start", "least"),
    [
        (lambda t: (np.sum(t**4), 4 * t**3), [1.0, -2.0], 0),
        (lambda t: (1 + np.sum(t**4), 4 * t**3), [1e6], 1),
        (lambda t: (np.sum(t**4), 4 * t**3), [0.0, 0.0], 0),
        (lambda t: (t @ t, 2 * t), [0.0, 0.0], 0),
        (lambda t: ((t.sum() - 1) ** 2, np.full(3, 2 * (t.sum() - 1))), [3.0, 1.0, 2.0], 0),
        (lambda t: ((t[0] - 1) ** 2 + 5, [2 * (t[0] - 1), 0]), [3.0, 1.0], 5),
        (lambda t: ((t @ t - 1) ** 2, 4 * (t @ t - 1) * t), [3.0, 1.0], 0),
        (lambda t: ((t @ t - 1) ** 2, 4 * (t @ t - 1) * t), [0.0, 0.0], 0),
        (lambda t: (np.sum(np.maximum(1 - t, 0) ** 2), -2 * np.maximum(1 - t, 0)), [-3.0, 0], 0),
        (lambda t: (np.sum(np.cosh(t)), np.sinh(t)), [200.0, -30.0], 2),
        (lambda t: (np.sum(np.hypot(1, t)), t / np.hypot(1, t)), [1e6, -3.0], 2),
        (lambda t: (np.sum(t**4 / 4 + t**3 / 3), t**3 + t**2), [0.0], -1 / 12),
        (lambda t: (np.sum(t**4 / 4 + t**3 / 3), t**3 + t**2), [0.7], -1 / 12),
        (lambda t: (-np.exp(-t @ t), 2 * t * np.exp(-t @ t)), [5.0, 4.0], -1),
    ],
)
def test_degenerate_minima(method, cost, start, least):
    result = minimize(cost, start, method=method)
    assert result.success
    assert result.fun == pytest.approx(least, rel=1e-8, abs=1e-14)


@every_method
@pytest.mark.parametrize(
    ("cost", "start"),
    [
        (lambda t: (t.sum(), np.ones(2)), [0.0, 1.0]),
        (lambda t: (-t @ t, -2 * t), [0.0, 0.0]),
        (lambda t: (t[0] ** 2 - t[1], [2 * t[0], -1]), [1.0, 1.0]),
        (lambda t: (t[0] * t[1], t[::-1]), [0.0, 0.0]),
        (lambda t: (np.sum(t**3), 3 * t**2), [1.0]),
        (lambda t: (np.exp(-t[0]), -np.exp(-t)), [0.0]),
        (lambda t: (3 + np.exp(-t[0]) + t[1] ** 2, [-np.exp(-t[0]), 2 * t[1]]), [0.0, 1.0]),
        (lambda t: (-np.log(t[0]), -1 / t), [1.0]),
        (lambda t: (1 / (1 + t @ t), -2 * t / (1 + t @ t) ** 2), [1.0]),
    ],
)
def test_no_minimum(method, cost, start):
    fails("no_minimum", "no minimum", cost, start, method=method)


@pytest.mark.parametrize(
    ("method", "n"),
    [("CG", 5), ("CG", 150), ("L-BFGS", 786), ("L-BFGS", 1104)]
    + [(method, n) for method in ("auto", "L-BFGS") for n in (5, 2000, 30_000)],
)
@pytest.mark.parametrize("constant", [0, 3])
def test_one_parameter_among_many_runs_off(method, n, constant):
    weights = np.geomspace(1, 100, n - 1)

    def cost(theta):
        tail, rest = np.exp(-theta[0]), theta[1:] - 1
        return constant + tail + weights @ rest**2 / 2, np.r_[-tail, weights * rest]

    fails("no_minimum", "no minimum", cost, np.zeros(n), method=method)


def test_a_valley_to_infinity_is_not_a_minimum():
    with warnings.catch_warnings(action="ignore"):
        result = minimize(problems.get("beale").cost_function, [10.0, 10.0])
    assert result.success == (result.fun < 1e-15)


def test_a_plateau_is_not_a_minimum():
    def well(theta):
        away = theta - [500, 700]
        return -np.exp(-away @ away), 2 * away * np.exp(-away @ away)

    fails("stalled", "flat", well, [1e4, -3e3])


def test_a_tiny_penalty_has_a_minimum():
    X, _ = logistic_data()
    assert minimize(logistic_cost, np.zeros(3), (X, 1.0 * (X[:, 1] > 0), 1e-9)).success


def test_non_finite_start_names_the_data():
    X, y = logistic_data()
    X[17, 2] = np.nan
    fails("not_finite", r"X \(args\[0\]\), \[17, 2\] is nan", logistic_cost, np.zeros(3), (X, y))


def test_a_wall_of_nan():
    result = fails("not_finite", "bounds=", lambda t: (t[0] if t[0] > 0 else np.nan, [1]), [1.0])
    assert 0 < result.fun < 1e-6


def test_math_domain_errors_shorten_the_step():
    result = minimize(lambda t: 10 * t[0] - math.log(t[0]), [1.0], method="L-BFGS")
    assert_allclose(result.x, 0.1, rtol=1e-6)


@every_method
def test_kinks_and_noise_are_not_blamed_on_the_gradient(method):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((41, 3)), rng.standard_normal(41)

    def absolute(theta):
        return np.abs(X @ theta - y).mean(), X.T @ np.sign(X @ theta - y) / 41

    def noisy(theta):
        J, grad = quadratic(3)(theta)
        return J + 1e-4 * rng.standard_normal(), grad

    with warnings.catch_warnings(action="ignore"):
        kinked = minimize(absolute, np.zeros(3), method=method)
        shaky = minimize(noisy, np.zeros(3), method=method)
    # The least absolute deviation passes through three rows, so all triples can be tried.
    fits = (np.linalg.solve(X[[*rows]], y[[*rows]]) for rows in combinations(range(41), 3))
    least = min(absolute(theta)[0] for theta in fits)
    assert kinked.success and kinked.fun == pytest.approx(least, rel=1e-8)
    assert shaky.status != "bad_gradient"
    assert_allclose(shaky.x, 1, atol=0.05)


@pytest.mark.parametrize("method", ["auto", "L-BFGS", "BFGS", "TNC", "SLSQP", "trust-constr"])
@pytest.mark.parametrize("n", [5, 30, 150])
def test_bounds(method, n):
    rng = np.random.default_rng(n)
    X, y = rng.standard_normal((3 * n, n)), rng.standard_normal(3 * n)
    cost = Counted(lambda t: (np.sum((X @ t - y) ** 2), 2 * X.T @ (X @ t - y)))
    result = minimize(cost, np.ones(n), method=method, bounds=[(0, None)] * n)
    assert result.success and np.min(cost.thetas) >= 0
    assert_allclose(result.fun, nnls(X, y)[1] ** 2, rtol=1e-8)


@pytest.mark.parametrize("gradient", [True, False])
@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ([(None, 0.5), (None, None)], [0.5, 0.25]),
        ([(2, 2), (0, 3)], [2, 3]),
        ([(1, 2)] * 2, [1, 1]),
    ],
)
def test_bounds_on_a_valley(gradient, bounds, expected):
    cost = rosenbrock if gradient else lambda theta: rosenbrock(theta)[0]
    result = minimize(cost, [-1.2, 1.5], bounds=bounds)
    assert result.success
    assert_allclose(result.x, expected, atol=1e-6)


@pytest.mark.parametrize("n", [150, 1500, 50_000])
@pytest.mark.parametrize("condition", [10, 1e12])
def test_large_and_badly_scaled(n, condition):
    result = minimize(quadratic(n, condition), np.zeros(n))
    assert result.success and result.nfev < 600
    assert_allclose(result.x, 1, atol=1e-5)


def test_large_with_one_hidden_parameter():
    units = np.ones(3000)
    units[1234] = 1e-8

    def cost(theta):
        return 1 + np.sum((units * theta - 1) ** 2), 2 * units * (units * theta - 1)

    for method in ("auto", "L-BFGS"):
        result = minimize(cost, np.zeros(3000), method=method)
        assert result.success and result.fun == pytest.approx(1, abs=1e-8)


def test_large_wrong_gradient():
    def cost(theta):
        J, grad = quadratic(5000)(theta)
        grad[77] += 0.5
        return J, grad

    fails("bad_gradient", "entry 77", cost, np.zeros(5000))


def test_large_separable():
    X = np.c_[np.ones(60), np.random.default_rng(0).standard_normal((60, 1500))]
    fails("no_minimum", "lam > 0", logistic_cost, np.zeros(1501), (X, np.arange(60) % 2))


def test_hess_saves_calls():
    given = minimize(rosenbrock, np.full(20, 2.0), hess=rosen_hess)
    assert given.success and given.nfev < minimize(rosenbrock, np.full(20, 2.0)).nfev
    assert_allclose(given.x, 1, atol=1e-8)
    weights = scipy.sparse.diags(np.geomspace(1, 1e6, 5000))
    assert minimize(quadratic(5000, 1e6), np.zeros(5000), hess=lambda _: weights).success


@pytest.mark.parametrize("factor", [1e-6, 1e14, -1, 0])
def test_a_wrong_hess_cannot_fake_success(factor):
    result = minimize(rosenbrock, [-1.2, 1], hess=lambda theta: factor * rosen_hess(theta))
    assert result.success
    assert_allclose(result.x, 1, atol=1e-6)


@every_method
def test_tol(method):
    loose, tight = (
        minimize(lambda t: (1 + t[0] ** 4, 4 * t**3), [1.3], method=method, tol=tol)
        for tol in (1e-3, 1e-14)
    )
    assert loose.success and loose.fun - 1 <= 1e-3 * 1.3**4
    assert tight.success and tight.fun - 1 <= 1e-14 * 1.3**4
    assert loose.nit <= tight.nit


@pytest.mark.parametrize("bounds", [None, [(0, 90)]])
@pytest.mark.parametrize("start", [17.0, 24.0])
def test_differences_shorten_on_leaving_a_plateau(start, bounds):
    result = minimize(lambda t: -np.exp(-((t[0] - 1.5) ** 2)), [start], bounds=bounds)
    assert result.success and result.x[0] == pytest.approx(1.5, abs=1e-4)


def test_a_method_that_is_only_slow_gets_no_newton_steps():
    weights = np.geomspace(1, 1e9, 20)

    def cost(theta):
        return 1e3 + weights @ theta**2 / 2, weights * theta

    result = minimize(cost, 1 / np.sqrt(weights), method="L-BFGS", max_evals=2000)
    assert result.status == "max_evals"
