"""Inputs on which plain SciPy misleads, each with the right result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import costfn
from costfn import ConvergenceWarning, CostFunctionWarning, minimize
from tests.costs import Counted, lecture_cost, logistic_cost, logistic_data, logistic_optimum

ZEROS = np.zeros(3)
every_method = pytest.mark.parametrize("method", ["auto", "BFGS", "L-BFGS", "CG"])


def fails(status, match, *args, **keywords):
    with pytest.warns(ConvergenceWarning, match=match):
        result = minimize(*args, **keywords)
    assert result.status == status and not result.success
    return result


@every_method
@pytest.mark.parametrize(("mean", "spread"), [(6e4, 2e4), (1.7e9, 1e6), (1e-7, 1e-8)])
def test_raw_feature(method, mean, spread):
    for seed in range(6):
        X, y = logistic_data(seed)
        X[:, 1] = mean + spread * X[:, 1]
        result = minimize(logistic_cost, ZEROS, (X, y), method=method)
        assert result.success
        assert_allclose(result.fun, logistic_optimum(X, y)[1], rtol=1e-9)


@every_method
@pytest.mark.parametrize(
    ("factor", "offset"), [(1e-6, 0), (1e-30, 0), (1e12, 0), (1, 1e9), (1, -0.4), (1e-3, -1e4)]
)
def test_units_and_offset_of_J(method, factor, offset):
    X, y = logistic_data()

    def cost(theta):
        J, grad = logistic_cost(theta, X, y)
        return factor * J + offset, factor * grad

    result = minimize(cost, ZEROS, method=method)
    assert result.success
    assert_allclose(result.x, logistic_optimum(X, y)[0], rtol=1e-5)


@every_method
@pytest.mark.parametrize("outside", [np.inf, np.nan])
def test_non_finite_trial_points_shorten_the_step(method, outside):
    def cost(t):
        return (np.sum(10 * t - np.log(t)) if (t > 0).all() else outside), 10 - 1 / t

    for start in [np.ones(1), *np.random.default_rng(0).uniform(0.01, 20, (8, 3))]:
        result = minimize(cost, start, method=method)
        assert result.success
        assert_allclose(result.x, 0.1, rtol=1e-6)


@every_method
def test_literal_lecture_cost(method):
    for seed in range(6):
        X, y = logistic_data(seed)
        X[:, 1:] = 65 + 20 * X[:, 1:]
        result = minimize(lecture_cost, ZEROS, (X, y), method=method)
        assert result.success
        assert_allclose(result.fun, logistic_optimum(X, y)[1], rtol=1e-9)


@every_method
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda grad, theta: grad + 0.1 * theta * [1, 0, 0], "entry 0, the intercept"),
        (lambda grad, theta: -grad, "wrong sign"),
        (lambda grad, theta: grad - 0.1 * theta * [0, 1, 1], "missing a penalty"),
        (lambda grad, theta: grad * [1, 1, 0], "entry 2"),
        (lambda grad, theta: 0 * grad, "entries 0, 1, 2"),
    ],
)
def test_wrong_gradient_is_named(method, spoil, words):
    for seed in range(5):
        X, y = logistic_data(seed)

        def cost(theta, X, y):
            J, grad = logistic_cost(theta, X, y, 10)
            return J, spoil(grad, theta)

        fails("bad_gradient", words, cost, ZEROS, (X, y), method=method)


@every_method
@pytest.mark.parametrize("m", [100, 100_000])
def test_gradient_without_one_over_m(method, m):
    X, y = logistic_data(m=m)

    def cost(theta):
        J, grad = logistic_cost(theta, X, y)
        return J, m * grad

    with pytest.warns(CostFunctionWarning, match=r"(100|1e\+05) times"):
        result = minimize(cost, ZEROS, method=method)
    assert result.success
    assert_allclose(result.x, logistic_optimum(X, y)[0], rtol=1e-6)


@every_method
def test_writing_into_theta(method):
    def cost(theta, X, y):
        w = theta
        w[0] = 0
        return logistic_cost(theta, X, y)

    with pytest.raises(ValueError, match=r"wrote into theta.*\.copy\(\)"):
        minimize(cost, ZEROS, logistic_data(), method=method)


def test_harmless_write_is_only_noted():
    def cost(theta, X, y):
        output = logistic_cost(theta, X, y)
        theta[0] = 0
        return output

    result = minimize(cost, ZEROS, logistic_data())
    assert result.success and ".copy()" in result.message
    assert_allclose(result.x, logistic_optimum(*logistic_data())[0], rtol=1e-6)


def test_broadcast_column_is_named_and_a_handled_one_is_not():
    X, y = logistic_data()
    column = y[:, None]
    with pytest.raises(ValueError, match=r"y \(args\[1\]\) has shape \(100, 1\)"):
        minimize(lambda theta, X, y: np.mean((X @ theta - y) ** 2), ZEROS, (X, column))
    with pytest.raises(ValueError, match="as a column"):
        minimize(lambda theta, X, y: np.mean((X @ theta - y) ** 2), ZEROS[:, None], (X, y))
    for cost in (
        lambda theta, X, y: np.mean((X @ theta - y.ravel()) ** 2),
        lambda theta, X, y: np.mean((X @ theta[:, None] - y) ** 2),
        lambda theta, X, y: np.mean((X @ theta - y[:, 0]) ** 2),
    ):
        result = minimize(cost, ZEROS, (X, column))
        assert_allclose(result.x, np.linalg.lstsq(X, y, rcond=None)[0], rtol=1e-6)


def test_unsigned_labels_are_named():
    X, y = logistic_data()
    with pytest.warns(UserWarning, match="uint8"):
        result = minimize(lecture_cost, ZEROS, (X, y.astype(np.uint8)))
    assert not result.success and "y (args[1])" in result.message
    squares = minimize(lambda t, X, y: np.mean((X @ t - y) ** 2), ZEROS, (X, y.astype(np.uint8)))
    assert squares.success


@every_method
def test_reused_gradient_buffer(method):
    data, buffer = logistic_data(), np.empty(3)

    def cost(theta):
        J, buffer[:] = logistic_cost(theta, *data)
        return J, buffer

    fresh = minimize(logistic_cost, ZEROS, data, method=method)
    assert_array_equal(minimize(cost, ZEROS, method=method).history.fun, fresh.history.fun)


@every_method
@pytest.mark.parametrize("theta0", [[0, 0, 0], np.zeros((3, 1), int), np.zeros((1, 3), "f4")])
@pytest.mark.parametrize("shape", [(3,), (3, 1), (1, 3)])
def test_shapes(method, theta0, shape):
    data = logistic_data()

    def cost(theta):
        assert theta.shape == np.shape(theta0) and theta.dtype == np.float64
        J, grad = logistic_cost(theta.ravel(), *data)
        grad = grad.reshape(shape)
        return np.array([[J]]), grad.view(np.matrix) if shape == (1, 3) else grad

    result = minimize(cost, theta0, method=method)
    assert result.x.shape == result.jac.shape == np.shape(theta0)
    assert_allclose(result.x.ravel(), logistic_optimum(*data)[0], rtol=1e-6)


def test_gradient_of_the_wrong_size():
    with pytest.raises(ValueError, match=r"4 entries.*3 entries"):
        minimize(lambda theta: (1.0, np.ones(4)), ZEROS, method="L-BFGS")


@every_method
@pytest.mark.parametrize("form", ["J alone", "widened", "with gradient", "plus a penalty"])
def test_float32(method, form):
    for seed in (0, 1, 2, 3, 57, 70):  # The last two first meet a single stair of J.
        X, y = logistic_data(seed)
        X32, y32 = X.astype("f4"), y.astype("f4")

        def cost(theta, X=X32, y=y32):
            z = X @ theta.astype("f4")
            J = np.logaddexp(np.float32(0), (1 - 2 * y) * z).mean()
            if form == "with gradient":
                return J, X.T @ (expit(z) - y) / len(y)
            return {"J alone": J, "widened": float(J)}.get(form, float(J) + 1e-9 * theta @ theta)

        result = minimize(cost, ZEROS + (form == "plus a penalty"), method=method)
        assert result.success
        assert logistic_cost(result.x, X, y)[0] - logistic_optimum(X, y)[1] < 1e-6


@every_method
@pytest.mark.parametrize("cost", [logistic_cost, lecture_cost])
def test_separable_classes(method, cost):
    for seed in range(5):
        X, _ = logistic_data(seed)
        y = (X @ [1, 2, -1.5] > 0).astype(float)
        fails("no_minimum", "lam > 0", cost, ZEROS, (X, y), method=method)


@every_method
def test_one_separating_indicator(method):
    X, y = logistic_data()
    X = np.c_[X, np.arange(100) == 7]
    fails("no_minimum", "lam > 0", logistic_cost, np.zeros(4), (X, y), method=method)


@every_method
@pytest.mark.parametrize(("rows", "rank"), [(6, 2), (40, 3)])
def test_factorization_leaves_the_saddle_at_zero(method, rows, rank):
    M = np.random.default_rng(0).standard_normal((rows, rows))

    def cost(theta):
        U, V = theta
        error = U @ V.T - M
        return np.sum(error**2) / 2, np.array([error @ V, error.T @ U])

    result = minimize(cost, np.zeros((2, rows, rank)), method=method)
    assert result.success
    assert_allclose(result.fun, np.sum(np.linalg.svd(M)[1][rank:] ** 2) / 2, rtol=1e-8)


@every_method
def test_unrolling_order(method):
    target = np.arange(12.0).reshape(3, 4)

    def cost(theta):
        error = theta.reshape(3, 4, order="F") - target
        return np.sum(error**2) / 2, error.ravel()

    fails("bad_gradient", "column-major", cost, np.zeros(12), method=method)


@every_method
def test_a_failed_run_returns_the_best_point_seen(method):
    cost = Counted(lambda t: (np.sum((t - 1) ** 2), 2 * (t - 1) + [0, 3]))
    result = fails("bad_gradient", "entry 1", cost, [4.0, 4.0], method=method)
    assert result.fun == min(cost.costs) and result.nfev == len(cost.costs)
    assert_array_equal(result.x, cost.thetas[np.argmin(cost.costs)])


@pytest.mark.parametrize("units", [[1, 1, 1], [1, 6e4, 1e-5]])
@pytest.mark.parametrize("at_optimum", [True, False])
def test_hessian(units, at_optimum):
    X, y = logistic_data()
    X = X * units
    theta = logistic_optimum(X, y)[0] * at_optimum
    h = expit(X @ theta)
    exact = X.T * (h * (1 - h)) @ X / len(y)
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert_allclose(costfn.hessian(logistic_cost, theta, (X, y)) / scale, exact / scale, atol=1e-8)
    J_alone = costfn.hessian(lambda t: logistic_cost(t, X, y)[0], theta)
    assert_allclose(J_alone / scale, exact / scale, atol=1e-4)
