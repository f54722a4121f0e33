"""Fits whose columns are nearly combinations of others, and softmax's own flat directions."""

import dask.array as da
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose

from costfn import ConvergenceWarning
from costfn.models import linear, logistic, poisson, softmax
from tests.test_models import ones

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(2000, 6))
SCORES = 0.3 * Z.sum(axis=1)
LABELS = {
    linear: SCORES + RNG.normal(size=len(Z)),
    logistic: 1.0 * (SCORES > RNG.logistic(size=len(Z))),
    poisson: 1.0 * RNG.poisson(np.exp(SCORES)),
}
FAMILIES = {
    linear: sm.families.Gaussian(),
    logistic: sm.families.Binomial(),
    poisson: sm.families.Poisson(),
}
# The same scores can be had from X as from Z.
X = Z * [1, 1, 50, 1, 1, 1] + 3
X[:, 1] = X[:, 0] + 1e-9 * Z[:, 1]
X[:, 4] = X[:, 2] - X[:, 3] + 1e-6 * Z[:, 4]
FORMS = {
    "plain": X,
    "with the ones": ones(X),
    "and a duplicate": np.c_[X, X[:, 1]],
    "sparse": scipy.sparse.csr_array(X),
    "Dask": da.from_array(X, (700, 6)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", LABELS, ids=repr)
def test_nearly_collinear_columns(model, weighted, form):
    y, weights = LABELS[model], np.arange(len(Z)) % 3 if weighted else None
    expected = sm.GLM(y, ones(Z), FAMILIES[model], freq_weights=weights).fit(tol=1e-12).params
    fit = model.fit(FORMS[form], y, weights=weights)
    assert fit.result.success and fit.result.nfev < 15
    columns = np.c_[X, X[:, 1]][:, : len(fit.theta) - 1]
    assert_allclose(ones(columns) @ fit.theta, ones(Z) @ expected, atol=2e-4)


@pytest.mark.parametrize("digits", [2, 3, 4, 8])
@pytest.mark.parametrize("model", LABELS, ids=repr)
def test_a_rounded_conversion_beside_a_dummy_trap(model, digits):
    y, cm, dummies = LABELS[model], 170 + 10 * Z[:, 0], np.eye(3)[np.arange(len(Z)) % 3]
    inches = np.round(cm / 2.54, digits)
    basis = np.linalg.qr(np.c_[cm, inches - cm / 2.54, dummies])[0]
    expected = basis @ sm.GLM(y, basis, FAMILIES[model]).fit(tol=1e-12).params
    fit = model.fit(columns := np.c_[cm, inches, dummies], y)
    assert fit.result.success
    assert_allclose(ones(columns) @ fit.theta, expected, atol=2e-4)


@pytest.mark.parametrize("lam", [1e-10, 1e-14])
def test_a_tiny_penalty_on_nearly_collinear_columns(lam):
    centred, y = X - X.mean(axis=0), LABELS[logistic]
    U, spreads, turn = np.linalg.svd(centred, full_matrices=False)
    units = np.sqrt(spreads**2 + lam)

    def cost(u):
        z, w = u[0] + U @ (spreads / units * u[1:]), u[1:] / units
        return np.sum(np.logaddexp(0, z) - y * z) + lam * w @ w / 2

    best = scipy.optimize.minimize(cost, np.zeros(7), jac="3-point", tol=1e-7)
    fit = logistic.fit(X, y, lam)
    assert fit.result.success and fit.result.nfev < 15
    assert logistic.cost_function(fit.theta, X, y, lam)[0] == pytest.approx(best.fun / len(y), 1e-8)
    assert_allclose(fit.theta[1:], best.x[1:] / units @ turn, rtol=1e-3)


@pytest.mark.parametrize("bounds", [(-1e15, 1e15), [(None, None)] * 6 + [(-9, None)]])
def test_idle_bounds_on_nearly_collinear_columns(bounds):
    y = LABELS[poisson]
    expected = sm.GLM(y, ones(Z), FAMILIES[poisson]).fit(tol=1e-12).params
    theta = poisson.fit(X, y, bounds=bounds).theta
    assert_allclose(ones(X) @ theta, ones(Z) @ expected, atol=2e-4)


def test_a_run_on_nearly_collinear_columns_speaks_of_the_users_theta():
    y, seen, start = LABELS[logistic], [], np.full(7, 0.01)
    with_options = {"theta0": start, "callback": seen.append, "max_iter": 2}
    result = logistic.fit(X, y, **with_options).result
    assert_allclose(result.history.x[0], start, atol=1e-9)
    assert_allclose(seen, result.history.x[1:], rtol=1e-4)
    J, grad = logistic.cost_function(result.x, X, y, 0)
    assert result.fun == pytest.approx(J, rel=1e-7)
    assert_allclose(result.jac, grad, atol=1e-5)
    assert result.history.grad_norm[-1] == pytest.approx(np.linalg.norm(grad), rel=1e-3)


@pytest.mark.parametrize(("signal", "count"), [(0.3, 3), (3, 3), (3, 300)])
@pytest.mark.parametrize("lacks_one_class", [False, True])
def test_softmax_names_a_column_that_separates(signal, count, lacks_one_class):
    y = np.argmax(signal * Z[:, :4] + np.random.default_rng(0).gumbel(size=(len(Z), 4)), axis=1)
    rare = np.isin(np.arange(len(Z)), np.flatnonzero(y > 0 if lacks_one_class else y == 1)[:count])
    with pytest.warns(ConvergenceWarning, match="no minimum"):
        verdict = softmax.fit(np.c_[Z, rare], y).result.verdict
    assert {7} <= {entry % 8 for entry in verdict.undetermined} <= {0, 7}
