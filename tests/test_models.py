"""Fits against scikit-learn and closed forms, on ordinary and on hard data."""

import pickle
import threading
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from threadpoolctl import threadpool_limits

from costfn import ConvergenceWarning, minimize
from costfn.models import (
    CollaborativeFilter,
    LinearModel,
    NeuralNetwork,
    learning_curve,
    linear,
    logistic,
    one_vs_all,
    poisson,
    softmax,
    validation_curve,
)
from tests.costs import logistic_cost, logistic_optimum


def sample(m, n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((m, n))
    z = X @ rng.standard_normal(n) / np.sqrt(n)
    return X, z, (rng.random(m) < expit(2 * z + 0.3)).astype(float)


def ones(X):
    return np.c_[np.ones(len(X)), X]


def huber(z, y):
    slope = np.clip(z - y, -1, 1)
    return slope * (z - y - slope / 2), slope


@pytest.mark.parametrize(("m", "n"), [(200, 3), (60_000, 12), (40, 90), (300, 1200)])
@pytest.mark.parametrize("model", [linear, logistic, poisson], ids=repr)
def test_against_scikit_learn(model, m, n):
    X, z, y = sample(m, n)
    X = X * np.geomspace(0.1, 10, n) + 2
    y = {linear: z + y, logistic: y, poisson: np.round(np.exp(z) + y)}[model]
    peer = {
        linear: Ridge(3),
        logistic: LogisticRegression(alpha=3, solver="newton-cholesky", tol=1e-11),
        poisson: PoissonRegressor(alpha=3 / m, solver="newton-cholesky", tol=1e-11),
    }[model].fit(X, y)
    theta = np.r_[peer.intercept_, peer.coef_.ravel()]
    for rows in (X, ones(X)):
        fit = model.fit(rows, y, 3)
        assert fit.result.success
        assert_allclose(fit.result.fun, model.cost_function(theta, X, y, 3)[0], rtol=1e-8)
        assert_allclose(fit.result.fun, model.cost_function(fit.theta, X, y, 3)[0], rtol=1e-10)
    assert_allclose(model.predict(theta, X), peer.predict(X), rtol=1e-9, atol=1e-9)


def test_raw_breast_cancer():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert logistic.fit(X, y, 1).result.fun == pytest.approx(0.09454237, abs=5e-9)


def test_logistic_cost_is_accurate_at_any_z():
    with mpmath.workdps(400):
        for z in (-1e300, -800, -700, -40, -1e-20, 0, 3, 40, 700, 800, 1e300):
            J, grad = logistic.cost_function([z], [[1]], [0])
            odds = mpmath.exp(z if abs(z) < 1e3 else np.sign(z) * 1e3)
            assert_allclose(J, float(mpmath.log1p(odds)) if z < 1e3 else z, rtol=1e-15)
            assert_allclose(grad, float(odds / (1 + odds)), rtol=1e-15)


def memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


FORMS = {
    "list": lambda X, _: X.tolist(),
    "Fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda X, _: X.astype("f4"),
    "uint8": lambda X, _: X.astype("u1"),
    "frame": lambda X, _: pd.DataFrame(X),
    "mixed frame": lambda X, _: pd.DataFrame(X).astype({1: "int8", 2: "Int64", 3: "f4"}),
    "memmap": memmap,
    "csr": lambda X, _: scipy.sparse.csr_matrix(X),
    "csc": lambda X, _: scipy.sparse.csc_array(X.astype(int)),
    "coo": lambda X, _: scipy.sparse.coo_array(X),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("with_ones", [False, True])
def test_every_form_of_X(form, with_ones, tmp_path):
    X, _, y = sample(50_000, 8)
    X = np.round(np.maximum(3 * X, 0))
    theta, J = logistic_optimum(ones(X), y, 2)
    given = FORMS[form](ones(X) if with_ones else X, tmp_path)
    found = logistic.cost_function(theta[:, None] + 0.1, given, y.astype("u1")[:, None], 2)
    expected = logistic_cost(theta + 0.1, ones(X), y, 2)
    assert_allclose(found[0], expected[0], rtol=1e-12)
    assert_allclose(found[1], expected[1][:, None], rtol=1e-10)
    fit = logistic.fit(given, pd.Series(y > 0), 2)
    assert_allclose(fit.result.fun, J, rtol=1e-8)
    assert_allclose(fit.predict_proba(given), expit(ones(X) @ theta), atol=1e-3)
    assert_allclose(linear.normal_equation(given, y), np.linalg.lstsq(ones(X), y, rcond=None)[0])


@pytest.mark.parametrize("form", ["Fortran", "float32", "frame", "mixed frame", "memmap"])
def test_X_is_never_copied_whole(form, tmp_path):
    X, _, y = sample(400_000, 40)
    given = FORMS[form](np.round(X * 9), tmp_path)
    tracemalloc.start()
    with threadpool_limits(2):
        logistic.fit(given, y, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * X.nbytes


def hard_data(kind, m):
    X, _, y = sample(m, 6)
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "rare class":
        y = 1.0 * (np.arange(m) % 10_000 == 1234)
    elif kind == "rare column":
        X[:, 0] = 1e3 * (np.arange(m) % 10_000 == 1234)
        y[1234::20_000], y[11_234::20_000] = 0, 1
    elif kind == "timestamps":
        X[:, 0] = 1.7e9 + 3e3 * X[:, 0]
    elif kind == "outliers":
        X[:, 0] = np.exp(3 * X[:, 0])
    elif kind == "duplicates":
        return np.c_[X, X[:, 0], np.full(m, 0.1), X[:, 1] - X[:, 2], np.zeros(m)], y, X
    return X, y, X


@pytest.mark.parametrize("m", [20_000, 200_000])
@pytest.mark.parametrize(
    "kind", ["sorted", "rare class", "rare column", "timestamps", "outliers", "duplicates"]
)
def test_hard_data(kind, m):
    X, y, plain = hard_data(kind, m)
    standard = ones((plain - plain.mean(0)) / plain.std(0))
    best = logistic_optimum(standard, y)[1]
    for lam in (0, 1e-9):
        fit = logistic.fit(X, y, lam)
        assert fit.result.success and fit.result.nfev < 60
        assert_allclose(logistic_cost(fit.theta, ones(X), y)[0], best, rtol=1e-8)
    fitted = standard @ np.linalg.lstsq(standard, y, rcond=None)[0]
    assert_allclose(linear.fit(X, y).predict(X), fitted, atol=1e-8)


@pytest.mark.parametrize(("m", "n"), [(50, 2), (100_000, 5), (30, 80), (50, 1500)])
def test_separable_classes(m, n):
    X, z, _ = sample(m, n)
    with pytest.warns(ConvergenceWarning, match="lam > 0"):
        assert logistic.fit(X, z > 0).result.status == "no_minimum"
    assert logistic.fit(X, z > 0, 0.01).result.success


@pytest.mark.parametrize("row", [3, 77_777])
def test_one_separating_row(row):
    X, _, y = sample(100_000, 5)
    with pytest.warns(ConvergenceWarning):
        assert logistic.fit(np.c_[X, np.arange(len(y)) == row], y).result.status == "no_minimum"


@pytest.mark.parametrize("n", [3, 1500])
def test_an_intercept_without_a_minimum(n):
    X = sample(40, n)[0]
    for model in (logistic, poisson):
        with pytest.warns(ConvergenceWarning):
            assert model.fit(X, np.zeros(40), 1).result.status == "no_minimum"


@pytest.mark.parametrize("n", [20, 300, 3000])
def test_one_separating_word(n):
    rng = np.random.default_rng(n)
    m = 100 * n
    words = rng.integers(1, n, (m, 3))
    words[0, 0] = 0
    X = scipy.sparse.csr_array((np.ones(3 * m), words.ravel(), np.arange(m + 1) * 3))
    y = rng.random(m) < 0.5
    with pytest.warns(ConvergenceWarning, match="lam > 0"):
        assert logistic.fit(X, y).result.status == "no_minimum"


def test_thread_count_changes_nothing_and_limits_hold():
    X, _, y = sample(100_000, 20)
    seen = set()

    def loss(z, y):
        seen.add(threading.get_ident())
        return huber(z, y)

    several = LinearModel(loss).fit(X, 5 * y, 1)
    seen.clear()
    with threadpool_limits(1):
        assert_array_equal(LinearModel(loss).fit(X, 5 * y, 1).theta, several.theta)
    assert seen == {threading.get_ident()}


@pytest.mark.parametrize("m", [300, 100_000])
@pytest.mark.parametrize("units", [1, 1e4])
def test_own_loss(m, units):
    X, z, y = sample(m, 5)
    y = units * (3 * z + 9 * y)
    fit = LinearModel(huber).fit(X, y, 1)
    slope = huber(ones(X) @ fit.theta, y)[1]
    assert fit.result.success
    assert_allclose(ones(X).T @ slope / m + np.r_[0, fit.theta[1:]] / m, 0, atol=1e-4)
    with pytest.warns(ConvergenceWarning, match="gradient"):
        wrong = LinearModel(lambda z, y: ((z - y) ** 2, 2 * (z - y) + units)).fit(X, y, 1)
    assert wrong.result.status == "bad_gradient"


@pytest.mark.parametrize("sparse", [False, True])
def test_multiclass(sparse):
    X, y = datasets.load_iris(return_X_y=True)
    names = np.array(["c", "a", "b"], dtype=object)[y]
    peer = LogisticRegression(solver="newton-cg", tol=1e-11).fit(X, names)
    rows = scipy.sparse.csr_array(X) if sparse else X
    fit = softmax.fit(rows, names, 1)
    assert fit.result.success and fit.theta.shape == (3, 5)
    assert_allclose(fit.predict_proba(rows), peer.predict_proba(X), atol=1e-4)
    assert_array_equal(fit.predict(rows), peer.predict(X))
    each = one_vs_all.fit(rows, y + 1, 1)
    expected = [logistic_optimum(ones(X), 1.0 * (y == k), 1) for k in range(3)]
    assert_allclose(each.theta, [theta for theta, _ in expected], atol=1e-6)
    assert_allclose(each.result.fun, sum(J for _, J in expected))
    assert set(each.predict(X)) == {1, 2, 3} and len(each.result.history) == each.result.nit + 1
    assert_allclose(each.predict_proba(X).sum(axis=1), 1)
    for model in (softmax, one_vs_all):
        with pytest.warns(ConvergenceWarning, match="lam > 0"):
            assert model.fit(rows, y).result.status == "no_minimum"
        assert model.fit(rows, y, 1, max_iter=2).result.nit == 2


@pytest.mark.parametrize(("m", "n", "lam"), [(90_000, 4, 0), (2000, 300, 1)])
def test_large_softmax(m, n, lam):
    X, z, _ = sample(m, n)
    y = np.digitize(z + np.random.default_rng(1).logistic(size=m), [-1, 0, 1])
    X = X + X[:, :1] + 3
    peer = LogisticRegression(alpha=lam or 1e-12, solver="newton-cg", tol=1e-9).fit(X, y)
    J = softmax.cost_function(np.c_[peer.intercept_, peer.coef_], X, y, lam)[0]
    fit = softmax.fit(X, y, lam)
    assert fit.result.success
    assert_allclose(fit.result.fun, J, rtol=1e-8)


def test_labels():
    X, theta = np.arange(6.0).reshape(3, 2), np.arange(9.0).reshape(3, 3) / 9
    zero_based = softmax.cost_function(theta, X, [1, 2, 2], classes=range(3))[0]
    assert softmax.cost_function(theta, X, [2, 3, 3])[0] == zero_based
    assert softmax.cost_function(theta, X, list("bcc"), classes="abc")[0] == zero_based
    with pytest.raises(ValueError, match=r"ambiguous.*classes="):
        softmax.cost_function(theta, X, [1, 2, 2])
    for labels in (["no", "no", "yes"], [1, 1, 2], [-1, -1, 1]):
        assert logistic.fit(X, labels, 0.1).predict(X).tolist() == labels


@pytest.mark.parametrize("outputs", [1, 2])
def test_network_learns_xor(outputs):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (10, 1))
    y = np.where(X[:, 0] != X[:, 1], "odd", "even")
    fit = NeuralNetwork([2, 5, outputs], seed=1).fit(X, y, 0.01)
    assert fit.result.success
    assert_array_equal(fit.predict(X), y)
    assert_array_equal(NeuralNetwork([2, 5, outputs], seed=1).fit(X, y, 0.01).theta, fit.theta)


def test_ratings_match_the_thresholded_svd():
    Y = np.random.default_rng(0).normal(size=(30, 25))
    model = CollaborativeFilter(30, 25, 4)
    X, y = model.observed(Y, np.ones(Y.shape))
    fit = model.fit(X, y, 2)
    U, s, Vt = np.linalg.svd(Y)
    assert fit.result.success
    assert_allclose(fit.predict(X).reshape(Y.shape), U[:, :4] * (s[:4] - 2) @ Vt[:4], atol=1e-3)


def test_recommendations():
    Y = np.array([[5, 4, 0, 0], [1, 2, 1, 0], [3, 0, 0, 0]])
    model = CollaborativeFilter(3, 4, 2)
    fit = model.fit(*model.observed(Y, Y > 0), 0.5, normalize=True)
    items, ratings = fit.recommend(3, 2)
    assert items.tolist() == [0, 2]
    assert_allclose(ratings, [4.5, 3], atol=1e-4)
    assert fit.recommend(1)[0].tolist() == [2]
    with pytest.raises(ValueError, match="subtract 1"):
        fit.predict([[3, 1]])


def test_fits_pickle_and_print():
    X, _, y = sample(60, 2)
    own = LinearModel(lambda z, y: huber(z, y))
    for model in (linear, logistic, poisson, softmax, one_vs_all, NeuralNetwork([2, 2, 2]), own):
        fit = pickle.loads(pickle.dumps(original := model.fit(X, y, 1)))
        assert_array_equal(fit.predict(X), original.predict(X))
        assert fit.predict(X[0]).shape == (1,) and fit.predict(X[:0]).shape == (0,)
        assert "converged" in str(fit) and "lam=1" in str(fit) and len(str(fit)) < 500


def test_fit_takes_minimizes_keywords():
    X, _, y = sample(200, 3)
    X = X * 50 + 7
    theta, _ = logistic_optimum(ones(X), y, 1)
    seen = []
    assert_allclose(logistic.fit(X, y, 1, callback=seen.append).theta, seen[-1])
    assert_allclose(logistic.fit(X, y, 1, method="BFGS").theta, theta, rtol=1e-6)
    assert_allclose(logistic.fit(X, y, 1, theta0=np.ones(4)).theta, theta, rtol=1e-6)
    assert_allclose(minimize(logistic.cost_function, np.zeros(4), (X, y, 1)).x, theta, rtol=1e-6)
    assert logistic.fit(X, y, 1, bounds=[(0, None)] * 4).theta.min() == 0
    early = logistic.fit(X, y, 1, max_iter=1)
    assert_allclose(early.result.jac, logistic_cost(early.theta, ones(X), y, 1)[1])
    with pytest.raises(TypeError, match="Did you mean 'max_iter'"):
        logistic.fit(X, y, maxiter=3)


def test_curves_for_a_classifier():
    X, y = datasets.load_iris(return_X_y=True)
    order = np.random.default_rng(0).permutation(150)
    data = X[order[:100]], y[order[:100]] + 1, X[order[100:]], y[order[100:]] + 1
    learning = learning_curve(softmax, *data, 1, sizes=[20, 100])
    by_lam = validation_curve(softmax, *data, [100, 1])
    cold = softmax.fit(*data[:2], 1)
    expected = softmax.cost_function(cold.theta, *data[2:])[0]
    assert_allclose([learning.error_val[1], by_lam.error_val[1]], expected, rtol=1e-6)
    assert by_lam.best == 1
    with pytest.warns(ConvergenceWarning, match="rows = 1"):
        learning_curve(softmax, *data, 1, sizes=[1, 100])


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("m", [50, 60_000])
@pytest.mark.parametrize(
    "model", [linear, logistic, poisson, softmax, one_vs_all, NeuralNetwork([3, 2, 2])], ids=repr
)
def test_bad_input(model, m):
    X, _, y = sample(m, 3)
    theta = model.fit(X, y, 1, max_iter=1).theta
    for data, match in [
        ((X, y[1:]), f"{m} rows but y has {m - 1}"),
        ((X[:0], y[:0]), "no rows"),
        ((X, y, -1), "lam is -1"),
        ((spoiled(X, (m - 7, 2), np.nan), y), rf"X\[{m - 7}, 2\] is nan"),
        ((spoiled(X, (9, 0), -np.inf), y), r"X\[9, 0\] is -inf"),
        ((scipy.sparse.csr_array(spoiled(X, (9, 1), np.nan)), y), r"X\[9, 1\] is nan"),
        ((X, spoiled(y, m - 4, np.nan)), rf"y\[{m - 4}\] is nan"),
        ((X, np.c_[y, y]), "argmax"),
    ]:
        with pytest.raises(ValueError, match=match):
            model.fit(*data)
        with pytest.raises(ValueError, match=match):
            model.cost_function(theta, *data)
    with pytest.raises(ValueError, match="columns"):
        model.cost_function(theta, X[:, :1], y)
    with pytest.raises(ValueError, match=r"X\[9, 2\] is nan"):
        model.predict(theta, spoiled(X, (9, 2), np.nan))
    with pytest.raises(TypeError, match="'town'"):
        model.fit(pd.DataFrame(X).assign(town="a"), y)


def test_labels_that_a_model_cannot_take():
    X = np.eye(3)
    for model, y, match in [
        (logistic, [0, 1, 2], "softmax"),
        (logistic, [0, 0.5, 0.5], "fractional"),
        (poisson, [1, -2, 0], "holds -2"),
        (softmax, np.array(["a", None, "b"], object), r"y\[1\] is None"),
        (NeuralNetwork([3, 2], classes=[1, 2]), [0, 1, 2], r"holds \[0\]"),
    ]:
        with pytest.raises(ValueError, match=match):
            model.fit(X, y)
