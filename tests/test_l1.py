"""L1 fits: against scikit-learn, and against the conditions that define the minimum."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, QuantileRegressor

from costfn import ConvergenceWarning
from costfn._result import quietly
from costfn.models import (
    LinearModel,
    NeuralNetwork,
    linear,
    logistic,
    one_vs_all,
    poisson,
    softmax,
    validation_curve,
)


def huber_loss(z, y):
    slope = np.clip(z - y, -1, 1)
    return slope * (z - y - slope / 2), slope


huber = LinearModel(huber_loss)
cauchy = LinearModel(lambda z, y: (np.log1p((z - y) ** 2), 2 * (z - y) / (1 + (z - y) ** 2)))


def data(model, m, n, seed=0, raw=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, n)) + rng.normal(size=(m, 1)) / 2
    z = X[:, :4] @ [1, -1, 0.5, 0.2]
    if raw:
        X = (X + rng.uniform(0, 50, n)) * 10 ** rng.uniform(-1, 1, n)
    if model in (softmax, one_vs_all):
        return X, np.digitize(z + rng.logistic(size=m), [-1, 1])
    if model is logistic:
        return X, (rng.random(m) < expit(z)) * 1.0
    return X, rng.poisson(np.exp(z / 2)) * 1.0 if model is poisson else z + rng.normal(size=m)


def assert_optimal(model, fit, X, y, **extras):
    """The smooth part's slope balances l1 on the support, and is no steeper anywhere else."""
    assert fit.result.success and fit.result.verdict.success
    mass = np.sum(extras["weights"]) if "weights" in extras else len(y)
    grad = model.cost_function(fit.theta, X, y, fit.lam, **extras)[1] * mass / fit.l1
    means = np.ravel(X.mean(axis=0))
    w, slopes = fit.theta[..., 1:], grad[..., 1:] - grad[..., :1] * means
    assert_allclose(grad[..., 0], 0, atol=2e-3)
    assert_allclose(slopes[w != 0], -np.sign(w[w != 0]), atol=2e-3)
    assert (abs(slopes[w == 0]) <= 1 + 2e-3).all()
    J = model.cost_function(fit.theta, X, y, fit.lam, l1=fit.l1, **extras)[0]
    assert_allclose([fit.result.fun, fit.result.history.fun[-1]], J, rtol=1e-10)


def assert_agrees(model, fit, peer, X, y):
    theta = np.c_[np.ravel(peer.intercept_), np.atleast_2d(peer.coef_)].squeeze()
    assert_array_equal(fit.theta[..., 1:] != 0, theta[..., 1:] != 0)
    assert (fit.theta == 0).any()
    J = model.cost_function(theta, X, y, fit.lam, l1=fit.l1)[0]
    assert_allclose(fit.result.fun, J, rtol=1e-9)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(("m", "n"), [(300, 12), (60, 400), (30_000, 45)])
@pytest.mark.parametrize("lam", [0, 20])
def test_linear_agrees_with_scikit_learn(m, n, raw, lam):
    X, y = data(linear, m, n, raw=raw)
    l1 = m / 15
    peer = ElasticNet((l1 + lam) / m, l1_ratio=l1 / (l1 + lam), tol=1e-13, max_iter=10**6)
    assert_agrees(linear, linear.fit(X, y, lam, l1=l1), peer.fit(X, y), X, y)


@pytest.mark.parametrize("model", [logistic, softmax])
@pytest.mark.parametrize(("m", "n", "lam"), [(300, 12, 0), (300, 12, 5), (50, 170, 0)])
def test_classifiers_agree_with_scikit_learn(model, m, n, lam):
    X, y = data(model, m, n)
    peer = LogisticRegression(
        alpha=4 + lam, l1_ratio=4 / (4 + lam), solver="saga", tol=1e-10, max_iter=10**5
    )
    assert_agrees(model, model.fit(X, y, lam, l1=4), peer.fit(X, y), X, y)


@pytest.mark.parametrize("model", [linear, logistic, poisson, huber, cauchy, softmax, one_vs_all])
@pytest.mark.parametrize(("m", "n"), [(200, 8), (70, 300), (12_000, 6)])
def test_every_model_with_weights_and_an_offset(model, m, n):
    X, y = data(model, m, n, seed=1, raw=True)
    rng = np.random.default_rng(2)
    extras = {"weights": rng.integers(0, 4, m)}
    if isinstance(model, LinearModel):
        extras["offset"] = rng.normal(size=m) / 2
    assert_optimal(model, model.fit(X, y, l1=m / 10, **extras), X, y, **extras)


@pytest.mark.parametrize("model", [linear, logistic, softmax])
@pytest.mark.parametrize("n", [7, 200])
def test_every_form_of_X_gives_the_same_fit(model, n):
    X, y = data(model, 150, n)
    X[abs(X) < 0.7] = 0
    expected = model.fit(X, y, l1=8).theta
    forms = [scipy.sparse.csr_array, scipy.sparse.csc_matrix, np.asfortranarray]
    forms += [lambda X: da.from_array(X, (80, 120)), lambda X: np.c_[np.ones(len(X)), X]]
    for form in forms:
        theta = model.fit(form(X), y, l1=8).theta
        assert_array_equal(theta == 0, expected == 0)
        assert_allclose(theta, expected, atol=1e-4)


@pytest.mark.parametrize("model", [linear, logistic, softmax])
def test_a_sparse_support_too_large_for_a_hessian(model):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((12_000, 800), density=0.01, format="csr", random_state=rng)
    z = X @ rng.normal(size=800) + rng.logistic(size=12_000) / 2
    y = z if model is linear else np.digitize(z, [0] if model is logistic else [-1, 1])
    fit = model.fit(X, y, l1=3)
    assert 200 < np.count_nonzero(fit.theta) < fit.theta.size - 30
    assert_optimal(model, fit, X, y)


def test_all_weights_vanish_from_the_largest_useful_l1():
    X, y = data(linear, 100, 5)
    largest = abs((y - y.mean()) @ X).max()
    assert_allclose(linear.fit(X, y, l1=1.001 * largest).theta, [y.mean(), 0, 0, 0, 0, 0])
    assert np.count_nonzero(linear.fit(X, y, l1=0.999 * largest).theta) == 2


def test_a_tiny_l1_leaves_least_squares():
    X, y = data(linear, 100, 5)
    assert_allclose(linear.fit(X, y, l1=1e-14).theta, linear.normal_equation(X, y), atol=1e-9)


@pytest.mark.parametrize("copies", [2, 150])
def test_repeated_and_constant_columns(copies):
    X, y = data(linear, 100, 4)
    expected = linear.fit(X, y, l1=10)
    fit = linear.fit(np.c_[np.tile(X, copies), np.full(100, 7.0)], y, l1=10)
    assert fit.result.success and fit.theta[-1] == 0
    assert np.count_nonzero(fit.theta) == np.count_nonzero(expected.theta)
    assert_allclose(fit.theta[1:-1].reshape(copies, 4).sum(axis=0), expected.theta[1:], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", [linear, logistic, poisson])
def test_indicators_of_every_level_leave_an_independent_support(model, seed):
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(4)[rng.integers(4, size=150)] for _ in range(60)])
    y = data(model, 150, 4)[1]
    fit = model.fit(X, y, l1=0.05)
    assert_optimal(model, fit, X, y)
    support = np.c_[np.ones(150), X][:, fit.theta != 0]
    assert np.linalg.matrix_rank(support) == support.shape[1]


def test_sparse_softmax_with_rows_enough_for_a_sample():
    X, y = data(softmax, 9000, 5)
    X[abs(X) < 1] = 0
    assert_optimal(softmax, softmax.fit(scipy.sparse.csr_array(X), y, l1=200), X, y)


def test_softmax_on_powers_that_nearly_repeat():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 2, (40, 1))
    X = x ** (1 + np.arange(24) % 8) + 1e-6 * rng.normal(size=(40, 24))
    y = np.digitize(x[:, 0] + rng.logistic(size=40) / 2, [0.5, 1, 1.5])
    fit = softmax.fit(X, y, l1=0.2)
    assert_optimal(softmax, fit, X, y)
    assert fit.result.nfev < 25


def test_columns_far_from_zero_hide_nothing():
    X, y = data(logistic, 400, 300)
    expected, fit = (logistic.fit(X + shift, y, l1=12) for shift in (0, 1e6))
    assert fit.result.success
    assert_array_equal(fit.theta[1:] == 0, expected.theta[1:] == 0)
    assert_allclose(fit.result.fun, expected.result.fun, rtol=1e-8)


def test_a_support_nearly_as_large_as_the_rows():
    X, y = data(linear, 80, 500)
    fit = linear.fit(X, y, l1=0.05)
    assert 70 < np.count_nonzero(fit.theta) <= 80
    assert_optimal(linear, fit, X, y)


def test_separable_classes_have_a_minimum_but_one_class_has_none():
    X = data(logistic, 50, 4)[0]
    assert_optimal(logistic, logistic.fit(X, X[:, 0] > 0, l1=0.01), X, X[:, 0] > 0)
    with pytest.warns(ConvergenceWarning):
        assert logistic.fit(X, np.zeros(50), l1=1).result.status == "no_minimum"


def median_fit_and_peer(m, n, seed):
    X, y = data(linear, m, n, seed)
    median = LinearModel(lambda z, y: (abs(z - y) / 2, np.sign(z - y) / 2))
    peer = QuantileRegressor(alpha=6 / m).fit(X, y)
    theta = np.r_[peer.intercept_, peer.coef_]
    with quietly():
        result = median.fit(X, y, l1=6, max_evals=2000).result
    return result, theta, median.cost_function(theta, X, y, l1=6)[0]


def test_a_loss_with_kinks():
    result, theta, J = median_fit_and_peer(40, 5, 32)
    assert result.success
    assert_allclose(result.fun, J, rtol=1e-8)
    assert_allclose(result.x, theta, atol=1e-6)


@pytest.mark.parametrize(("m", "n", "seed"), [(60, 12, 5), (30, 20, 26)])
def test_at_a_kink_of_the_loss_one_gradient_holds_no_zero(m, n, seed):
    result, _, J = median_fit_and_peer(m, n, seed)
    assert not result.success or result.fun <= J * (1 + 1e-8)


def test_bounds():
    X, y = data(linear, 200, 8)
    fit = linear.fit(X, y, l1=5, bounds=[(None, None)] + [(0, None)] * 8)
    assert_agrees(linear, fit, Lasso(5 / 200, positive=True, tol=1e-13).fit(X, y), X, y)
    assert 2 in fit.result.verdict.on_bounds

    bounds = [(1, 1), (-1, 0.25), *[(None, None)] * 6, (0.5, 2)]
    fit = linear.fit(X, y, l1=5, bounds=bounds)
    rest = y - 1 - 0.25 * X[:, 0] - 0.5 * X[:, 7]
    peer = Lasso(5 / 200, fit_intercept=False, tol=1e-13).fit(X[:, 1:7], rest)
    assert_allclose(fit.theta, [1, 0.25, *peer.coef_, 0.5], atol=1e-8)
    assert fit.result.message.endswith("A bound holds entries 0, 1, 8.")


def test_budgets_and_the_callback():
    X, y = data(logistic, 200, 8)
    seen = []
    whole = logistic.fit(X, y, l1=3, callback=seen.append).result
    assert len(seen) == whole.nit > 2 and whole.nfev > whole.nit
    assert_array_equal(seen[-1], whole.x)
    assert abs(whole.jac).max() < 1e-7
    for keywords, status, nit in [
        ({"max_iter": 0}, "max_iter", 0),
        ({"max_iter": 2}, "max_iter", 2),
        ({"max_iter": whole.nit}, "converged", whole.nit),
        ({"max_evals": 2}, "max_evals", 1),
        ({"max_time": 1e-9}, "max_time", 0),
        ({"callback": lambda x: True}, "stopped", 1),
    ]:
        result = logistic.fit(X, y, l1=3, **keywords).result
        assert (result.status, result.nit) == (status, nit)
        assert_allclose(result.fun, logistic.cost_function(result.x, X, y, l1=3)[0])


def test_ctrl_c_returns_the_best_point():
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.warns(ConvergenceWarning, match="Ctrl-C"):
        result = logistic.fit(*data(logistic, 200, 8), l1=3, callback=interrupt).result
    assert result.interrupted and not result.success and result.x[1:].any()


def test_a_wrong_slope_is_no_success():
    wrong = LinearModel(lambda z, y: ((z - y) ** 2, z - y + 0.3))
    with pytest.warns(ConvergenceWarning):
        assert not wrong.fit(*data(linear, 100, 4), l1=3).result.success


def test_validation_curve_sweeps_l1_from_warm_starts():
    X, y = data(logistic, 400, 20)
    l1s = [3, 3.1, 30, 1]
    curve = validation_curve(logistic, X[:200], y[:200], X[200:], y[200:], l1s=l1s, lam=2)
    assert curve.parameter == "l1" and curve.values.tolist() == l1s
    for l1, fit, error in zip(l1s, curve.fits, curve.error_val):
        cold = logistic.fit(X[:200], y[:200], 2, l1=l1)
        assert (fit.l1, fit.lam) == (l1, 2)
        assert_allclose(error, logistic.cost_function(cold.theta, X[200:], y[200:])[0], rtol=1e-6)
    assert_array_equal(curve.fits[0].result.history.x[0], curve.fits[1].theta)
    with pytest.raises(TypeError, match="varies one penalty"):
        validation_curve(logistic, X, y, X, y, [1, 2], l1s=l1s)


def test_refusals():
    X, y = data(logistic, 30, 4)
    for l1 in (-1, np.nan, "1", None):
        with pytest.raises(ValueError, match="l1 is"):
            logistic.fit(X, y, l1=l1)
    with pytest.raises(ValueError, match="takes no method="):
        logistic.fit(X, y, l1=1, method="BFGS")
    with pytest.raises(TypeError, match="no L1 penalty"):
        NeuralNetwork([4, 2, 1]).fit(X, y, l1=1)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 2\] is nan"):
        logistic.fit(X, y, l1=1)
