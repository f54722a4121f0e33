"""`minimize` on a `blockwise` cost: a sample steers, and all the rows decide."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from costfn import ConvergenceWarning, minimize
from costfn.models import blockwise
from costfn.models._data.rows import LocalRows
from costfn.models._fitting.samples import stride_for

M, N = 40_000, 9


def logistic_cost(theta, X, y, lam):
    z, w = X @ theta, np.r_[0, theta[1:]]
    J = np.logaddexp(0, (1 - 2 * y) * z).sum() + lam / 2 * w @ w
    return J / len(y), (X.T @ (expit(z) - y) + lam * w) / len(y)


def raw_data():
    rng = np.random.default_rng(11)
    X = rng.standard_normal((M, N - 1)) + rng.standard_normal((M, 1))
    y = 1.0 * (rng.random(M) < expit(X @ rng.normal(0, 0.5, N - 1)))
    return np.c_[np.ones(M), (X + 3) * np.geomspace(0.03, 30, N - 1)], y


X, Y = raw_data()


def optimum(X, y, lam):
    peer = LogisticRegression(alpha=lam, solver="newton-cholesky", tol=1e-12)
    peer.fit(X[:, 1:], y)
    return logistic_cost(np.r_[peer.intercept_, peer.coef_[0]], X, y, lam)[0]


def counted(sizes):
    def cost(theta, X, y, lam):
        sizes.append(len(y))
        return logistic_cost(theta, X, y, lam)

    return cost


@pytest.mark.parametrize("layout", ["shuffled", "sorted", "sparse", "dask"])
def test_few_passes(layout):
    order, sizes = np.argsort(Y) if layout != "shuffled" else np.arange(M), []
    form = {"sparse": scipy.sparse.csr_array, "dask": lambda X: da.from_array(X, (M // 3, N))}
    data = form.get(layout, np.asarray)(X[order]), Y[order], 2.0
    result = minimize(blockwise(counted(sizes)), np.zeros(N), data)
    assert result.success and result.fun == pytest.approx(optimum(X, Y, 2.0), rel=2e-9)
    assert result.history.fun[0] == pytest.approx(np.log(2))
    assert result.nfev <= 15 and sum(sizes) <= 22 * M


@pytest.mark.parametrize("lam", [0, 1])
@pytest.mark.parametrize("rare", ["class", "column"])
def test_what_the_sample_misses(rare, lam):
    flag = np.zeros(M)
    flag[np.r_[np.flatnonzero(Y)[100:2000:200], np.flatnonzero(Y == 0)[[7, 900]]]] = 1
    data = (X, flag, lam) if rare == "class" else (np.c_[X, flag], Y, lam)
    result = minimize(blockwise(logistic_cost), np.zeros(data[0].shape[1]), data)
    assert result.success and not result.verdict.undetermined
    assert result.fun == pytest.approx(optimum(*data), rel=2e-9)


def test_a_cost_that_is_not_convex_with_named_parameters():
    def wave(theta, X, y, lam):
        angle = X @ theta["w"]
        error = theta["height"] * np.sin(angle) - y
        grad = {"height": error @ np.sin(angle), "w": theta["height"] * error * np.cos(angle) @ X}
        return error @ error / 2 / len(y), {name: part / len(y) for name, part in grad.items()}

    rng = np.random.default_rng(12)
    A, w = rng.standard_normal((M, 8)), rng.normal(0, 0.4, 8)
    y = 2 * np.sin(A @ w) + rng.normal(0, 0.3, M)
    peer = scipy.optimize.least_squares(lambda p: p[0] * np.sin(A @ p[1:]) - y, np.r_[2, w])
    result = minimize(blockwise(wave), {"height": 1.0, "w": w / 2}, (A, y))
    assert result.success and result.nfev <= 15
    assert_allclose(result.x["w"], peer.x[1:], atol=1e-4)


def test_bounds_hold_on_the_sample_too():
    def guarded(theta, *args):
        assert theta[1:4].min() >= 0
        return logistic_cost(theta, *args)

    bounds = [(None, None)] + [(0, None)] * 3 + [(None, None)] * (N - 4)
    result = minimize(blockwise(guarded), np.zeros(N), (X, Y, 1), bounds=bounds)
    free = result.x != 0
    assert result.success and (result.jac[~free] > 0).all() and not free.all()
    assert result.fun == pytest.approx(optimum(X[:, free], Y, 1), rel=2e-9)


def test_separable_classes_have_no_minimum():
    with pytest.warns(ConvergenceWarning):
        result = minimize(blockwise(logistic_cost), np.zeros(N), (X, 1.0 * (X[:, 4] > 2), 0))
    assert result.status == "no_minimum"


def test_a_gradient_that_is_wrong_on_rare_rows_is_no_success():
    def careless(theta, X, y, lam):
        J, grad = logistic_cost(theta, X, y, lam)
        return J, grad + np.eye(N + 1)[-1] * 0.2 * X[:, -1].mean()

    flagged = np.c_[X, np.arange(M) % 2000 == 5]
    with pytest.warns(ConvergenceWarning):
        assert not minimize(blockwise(careless), np.zeros(N + 1), (flagged, Y, 1)).success


def test_a_function_that_is_not_wrapped_gets_all_the_rows():
    sizes = []
    minimize(counted(sizes), np.zeros(N), (X, Y, 1), max_evals=20)
    assert set(sizes) == {M}


def test_polish_on_request():
    rough, sharp = (
        minimize(blockwise(logistic_cost), np.zeros(N), (X, Y, 1), options=options)
        for options in (None, {"polish": True})
    )
    assert rough.nfev < sharp.nfev and sharp.verdict.gap < rough.verdict.gap


def test_sorted_rows_do_not_hide_a_function_that_does_not_split():
    def balanced(theta, X, y, lam):
        weights = 1 / np.where(y == 1, y.mean(), 1 - y.mean())
        error = X @ theta - y
        return weights @ error**2 / 2 / len(y), (weights * error) @ X / len(y)

    order = np.argsort(Y)
    with pytest.raises(ValueError, match="does not split over rows"):
        minimize(blockwise(balanced), np.zeros(N), (X[order], Y[order]))


def test_args_are_checked():
    with pytest.raises(TypeError, match=r"args has 1 entries.*args=\(X, y, lam\)"):
        minimize(blockwise(logistic_cost), np.zeros(N), X)


def test_it_can_be_pickled():
    copy = pickle.loads(pickle.dumps(blockwise(logistic_cost)))
    assert copy(np.zeros(N), X, Y)[0] == pytest.approx(np.log(2))


def test_a_metric_that_misleads_along_a_rare_column_is_dropped():
    def squared_error(theta, X, y, lam):
        h = expit(X @ theta)
        return (h - y) @ (h - y) / 2 / len(y), ((h - y) * h * (1 - h)) @ X / len(y)

    # The sample holds one flagged row, of class 0. Most of the other flagged rows are of class 1.
    drawn = LocalRows(X, Y).draw(stride_for(LocalRows(X, Y), N + 1), 1.0)
    others = np.setdiff1d(np.arange(M), drawn)
    flag = np.zeros(M)
    flag[[drawn[Y[drawn] == 0][0], *others[Y[others] == 0][:8], *others[Y[others] == 1][:20]]] = 1
    result = minimize(blockwise(squared_error), np.zeros(N + 1), (np.c_[X, flag], Y))
    assert result.success and not result.verdict.undetermined and abs(result.x[N]) < 10
    assert result.nfev <= 40


def weighted_by_count(theta, X, y):
    """The class weight depends on the other rows, but only once theta has left its start."""
    z = X @ theta
    weights = 1 + y * (len(y) - y.sum()) / max(y.sum(), 1) * max(-theta[0] - 1, 0) ** 2 / 1e4
    return weights @ (z + 2 - y) ** 2 / len(y)


def scaled_by_its_peak(theta, X, y):
    X = X / np.maximum(abs(X).max(axis=0), 1)
    error = X @ theta - y
    return error @ error / len(y), 2 * error @ X / len(y)


@pytest.mark.parametrize("method", ["auto", "L-BFGS"])
@pytest.mark.parametrize("chunk", [None, 5000, 25_000])
@pytest.mark.parametrize("cost", [weighted_by_count, scaled_by_its_peak])
def test_rare_rows_do_not_hide_a_function_that_does_not_split(cost, chunk, method):
    rare = np.zeros(M)
    rare[[101, 102, 22_001]] = 2, 1, 1
    A = np.c_[np.ones(M), 3 * rare]
    data = da.from_array(A, (chunk, 2)) if chunk else A, 1.0 * (rare > 0)
    with pytest.raises(ValueError, match="does not split over rows"):
        minimize(blockwise(cost), np.zeros(2), data, method=method)


def test_a_class_in_a_chunk_of_its_own_is_checked_at_the_end():
    A, y = da.ones((M, 1), chunks=((M - 3, 3), 1)), 1.0 * (np.arange(M) >= M - 3)
    with pytest.raises(ValueError, match="does not split over rows"):
        minimize(blockwise(weighted_by_count), np.zeros(1), (A, y))


def test_one_call_gets_all_the_rows():
    sizes = []
    minimize(blockwise(counted(sizes)), np.zeros(N), (X, Y, 1))
    assert sizes.count(M) == 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_rounding_is_not_taken_for_another_form(noise, dtype):
    def squares(theta, X, y):
        X = X.astype(dtype)
        error = X @ theta.astype(dtype) - y.astype(dtype)
        return error @ error / len(y), 2 * error @ X / len(y)

    y = X @ np.linspace(-1, 1, N) + noise * Y
    best, cost = np.linalg.lstsq(X, y, rcond=None)[0], blockwise(squares)
    for _ in range(2):
        assert cost(best, X, y)[0] == pytest.approx(np.mean((X @ best - y) ** 2), 1e-4, 1e-9)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_sparse_rows_can_be_cut_anew(form):
    cost, theta = blockwise(logistic_cost), np.full(N, 1e-3)
    for _ in range(2):
        assert cost(theta, form(X[:900]), Y[:900], 3)[0] == pytest.approx(
            logistic_cost(theta, X[:900], Y[:900], 3)[0]
        )


@pytest.mark.parametrize(
    "cost",
    [
        lambda theta, X, y: logistic_cost(theta, X, y, 0),
        lambda theta, X, y, unit=1.0: logistic_cost(theta, X / unit, y, 0),
        lambda theta, X, y: logistic_cost(theta, X, y, 0)[0],
    ],
    ids=["no lam", "another default", "J alone"],
)
def test_other_signatures(cost):
    result = minimize(blockwise(cost), np.zeros(4), (X[:, :4], Y))
    assert result.success and result.fun == pytest.approx(optimum(X[:, :4], Y, 0), rel=2e-9)


def test_j_alone_with_names_and_a_penalty():
    cost = blockwise(lambda theta, *args: logistic_cost(theta["w"], *args)[0])
    result = minimize(cost, {"w": np.zeros(N)}, (X, Y, 2.0))
    assert result.success and result.fun == pytest.approx(optimum(X, Y, 2.0), rel=2e-9)


def test_a_bound_that_holds_on_the_sample_alone():
    # The sample's flagged rows are mostly of class 0, and the others mostly of class 1.
    drawn = LocalRows(X, Y).draw(stride_for(LocalRows(X, Y), N + 1), 1.0)
    others = np.setdiff1d(np.arange(M), drawn)
    flag = np.zeros(M)
    flag[[*drawn[Y[drawn] == 0][:5], *others[Y[others] == 1][:40]]] = 1
    data, bounds = (np.c_[X, flag], Y, 1), [(None, None)] * N + [(0, None)]
    result = minimize(blockwise(logistic_cost), np.zeros(N + 1), data, bounds=bounds)
    assert result.success and result.fun == pytest.approx(optimum(*data), rel=2e-9)
    assert result.nfev <= 35


def test_a_success_in_a_corner_is_checked_on_all_rows():
    X, y = np.ones((600_000, 1)), np.zeros(600_000)
    y[[7, 200_011, 200_012, 410_003]] = 1

    def balanced(theta, X, y):
        weights = np.where(y == 1, len(y) / max(y.sum(), 1), 1)
        return weights @ (X @ theta - y) ** 2 / len(y), 2 * weights * (X @ theta - y) @ X / len(y)

    with pytest.raises(ValueError, match="does not split over rows"):
        minimize(blockwise(balanced), [2.0], (X, y), bounds=(2, 3))
