"""What a fit does with bounds, hints, the clock, Ctrl-C and the BLAS limit."""

import os
import threading
import time

import dask.array as da
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from costfn import ConvergenceWarning, minimize
from costfn.models import LinearModel, linear, logistic, one_vs_all, poisson, softmax
from costfn.models._data.rows import LocalRows
from tests.costs import logistic_cost, logistic_optimum
from tests.test_models import huber, ones, sample

X, Z, Y = sample(400, 4)
X = X * [1, 300, 0.01, 7] + [0, 1000, 0.1, -3]
CLASSES = np.digitize(Z + np.random.default_rng(1).logistic(size=400), [-1, 0, 1])


@pytest.fixture
def passes(monkeypatch):
    """Records each pass's number of rows, and runs `passes.before(count)` ahead of it."""

    class Log(list):
        before = staticmethod(lambda count: None)

    log, reduce = Log(), LocalRows.reduce

    def watched(rows, *args, **keywords):
        log.append(rows.m)
        log.before(len(log))
        return reduce(rows, *args, **keywords)

    monkeypatch.setattr(LocalRows, "reduce", watched)
    return log


# Bounds and hints.


@pytest.mark.parametrize("intercept", [(None, None), (-0.3, 0.1)])
@pytest.mark.parametrize(
    ("m", "n", "form"),
    [
        (300, 6, np.asarray),
        (40_000, 6, np.asarray),
        (40_000, 6, da.asarray),
        (600, 110, scipy.sparse.csr_array),
    ],
)
def test_bounded_least_squares(m, n, form, intercept):
    X, z, y = sample(m, n)
    X, y = (X + 0.3 * X[:, :1] + 1) * np.geomspace(0.03, 30, n), z + y + 2
    bounds = [intercept, *[(0.001, 0.3), (None, 0), (-0.1, None)] * n][: n + 1]
    low, high = np.where(np.equal(bounds, None), [-np.inf, np.inf], bounds).astype(float).T
    A, b = np.r_[ones(X), np.sqrt(20) * np.eye(n + 1)[1:]], np.r_[y, np.zeros(n)]
    best = scipy.optimize.lsq_linear(A, b, (low, high), "bvls", tol=1e-14)
    fit = linear.fit(form(X), y, 20, bounds=bounds)
    assert fit.result.success and (low <= fit.theta).all() and (fit.theta <= high).all()
    assert_allclose(fit.result.fun, best.cost / m, rtol=1e-8)
    assert_array_equal((fit.theta == low) | (fit.theta == high), best.active_mask != 0)


@pytest.mark.parametrize("lam", [0, 1])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "model", [logistic, poisson, softmax, one_vs_all, LinearModel(huber)], ids=repr
)
def test_bounds_that_bind(model, first, lam):
    X, z, y = sample(300, 3)
    X, shape = np.c_[X + 0.5, X[:, 0] + 0.5], (5,)
    if model in (softmax, one_vs_all):
        y, shape = np.digitize(z + y, [0, 1]), (3, 5)
    low, high = np.full(shape, -np.inf), np.full(shape, np.inf)
    low[..., first:4], high[..., first:4] = -0.05, 0.1
    bounds = scipy.optimize.Bounds(low.ravel(), high.ravel())

    def cost(theta):
        J, grad = model.cost_function(theta.reshape(shape), X, y, lam)
        return J, grad.ravel()

    best = scipy.optimize.minimize(
        cost, np.zeros(low.size), jac=True, bounds=bounds, options={"ftol": 0, "gtol": 1e-11}
    )
    fit = model.fit(X, y, lam, bounds=bounds)
    assert fit.result.success and (low <= fit.theta).all() and (fit.theta <= high).all()
    assert_allclose(fit.result.fun, best.fun, rtol=1e-8)


@pytest.mark.parametrize("model", [linear, logistic, softmax, one_vs_all], ids=repr)
@pytest.mark.parametrize("case", ["no bounds", "far bounds", "one pair", "switches", "scales"])
def test_bounds_and_hints_keep_the_fast_path(model, case, passes):
    y = Y if model in (linear, logistic) else CLASSES
    plain = model.fit(X, y, 1)
    usual, size = len(passes), plain.theta.size
    keywords = {
        "no bounds": {"bounds": [(None, None)] * size},
        "far bounds": {"bounds": [(-1e6, 1e6)] * size},
        "one pair": {"bounds": (-1e6, 1e6)},
        "switches": {"options": {"verify": None, "polish": True, "hess_cost": 1}},
        "scales": {"options": {"x_scale": np.ones(size), "min_curvature": 1e-12}},
    }[case]
    passes.clear()
    fit = model.fit(X, y, 1, **keywords)
    assert fit.result.success
    assert_allclose(fit.result.fun, plain.result.fun, rtol=1e-8)
    assert len(passes) <= 2 * usual + 2


@pytest.mark.parametrize("model", [logistic, one_vs_all], ids=repr)
def test_bad_keywords(model):
    size = model.fit(X, Y, 1).theta.size
    for keywords, match in [
        ({"bounds": [(0, 1)] * 3}, f"{size} .low, high. pairs"),
        ({"bounds": [(1, 0)] * size}, r"bounds\[0\]"),
        ({"options": {"x_scale": [1, 2]}}, "x_scale"),
        ({"options": {"x_scal": 1}}, "x_scale"),
        ({"max_time": -1}, "max_time"),
    ]:
        with pytest.raises(ValueError, match=match):
            model.fit(X, Y, 1, **keywords)


@pytest.mark.parametrize("bounds", [False, True])
@pytest.mark.parametrize("model", [logistic, softmax, one_vs_all], ids=repr)
def test_history_is_in_the_users_coordinates(model, bounds):
    y, size = (Y, 5) if model is logistic else (CLASSES, 20)
    history = model.fit(X, y, 1, bounds=[(-900, 900)] * size if bounds else None).result.history
    for theta, J, length in zip(history.x, history.fun, history.grad_norm, strict=True):
        expected, grad = model.cost_function(theta, X, y, 1)
        assert_allclose([J, length], [expected, np.linalg.norm(grad)], rtol=1e-6, atol=1e-10)


# The clock and Ctrl-C.


@pytest.mark.parametrize("slow_pass", [1, 2, 5])
@pytest.mark.parametrize("model", [logistic, softmax, one_vs_all], ids=repr)
def test_max_time_covers_the_work_before_the_run(model, slow_pass, passes, monkeypatch):
    X, _, y = sample(30_000, 3)
    clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 1000 * (len(passes) >= slow_pass))
    fit = model.fit(X, y, 1, max_time=60)
    assert fit.result.status == "max_time" and "max_time=60 " in fit.result.message
    assert len(passes) <= slow_pass + 2
    assert_allclose(fit.result.fun, model.cost_function(fit.theta, X, y, 1)[0])


def test_ctrl_c_at_any_pass_keeps_the_classes_that_are_done(passes):
    expected = [logistic_optimum(ones(X), 1.0 * (CLASSES == k), 1)[1] for k in range(4)]
    one_vs_all.fit(X, CLASSES, 1)
    total, done = len(passes), []
    for moment in range(1, total + 1):

        def interrupt(count, moment=moment):
            if count == moment:
                raise KeyboardInterrupt

        passes.clear()
        passes.before = interrupt
        with pytest.warns(ConvergenceWarning, match="Ctrl-C") as caught:
            fit = one_vs_all.fit(X, CLASSES, 1)
        assert fit.result.interrupted and fit.result.status == "stopped" and len(caught) == 1
        assert len(passes) <= moment + 2
        costs = [logistic_cost(fit.theta[k], ones(X), 1.0 * (CLASSES == k), 1) for k in range(4)]
        assert_allclose(fit.result.fun, sum(J for J, _ in costs))
        assert_allclose(fit.result.jac, [grad for _, grad in costs], atol=1e-8)
        done.append(np.isclose([J for J, _ in costs], expected, rtol=1e-8).sum())
    assert done == sorted(done) and done[0] == 0 and done[-1] >= 3


# The BLAS limit.


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


class PausedFit:
    """A fit on another thread, held in its callback until `finish`."""

    def __init__(self):
        inside, self.go = threading.Event(), threading.Event()

        def pause(theta):
            inside.set()
            self.go.wait(30)

        self.thread = threading.Thread(target=lambda: logistic.fit(X, Y, 1, callback=pause))
        self.thread.start()
        assert inside.wait(30)

    def finish(self):
        self.go.set()
        self.thread.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_does_not_inherit_the_limit():
    with threadpool_limits(3):
        paused = PausedFit()
        if not (child := os.fork()):
            try:
                os._exit(int(blas_threads() != {3}))
            finally:
                os._exit(2)
        paused.finish()
        assert os.waitpid(child, 0)[1] == 0 and blas_threads() == {3}


def test_a_limit_that_changes_during_a_fit_stands():
    with threadpool_limits(3):
        with threadpool_limits(2):
            paused = PausedFit()
        paused.finish()
        assert blas_threads() == {3}
        paused = PausedFit()
        threadpool_limits(4)
        paused.finish()
        assert blas_threads() == {4}


@pytest.mark.parametrize("n", [1, 2, 3])
@pytest.mark.parametrize("pair", [(0, 1), [None, 1], np.array([0.0, 1.0])], ids=str)
def test_minimize_takes_one_pair_for_all(pair, n):
    centre = np.array([3, -2, 0.5])[:n]
    result = minimize(lambda x: np.sum((x - centre) ** 2), np.full(n, 0.2), bounds=pair)
    assert_allclose(result.x, np.clip(centre, *pair), atol=1e-6)


@pytest.mark.parametrize("bounds", [((0, 1), None), ([0, 0], 1), (1, 0)], ids=str)
def test_what_is_not_one_pair_is_refused(bounds):
    with pytest.raises(ValueError, match="bounds"):
        minimize(lambda x: x @ x, np.ones(2), bounds=bounds)


@pytest.mark.parametrize(
    ("model", "n", "apart", "unit"),
    [
        *((logistic, 20, apart, 1) for apart in (1e-4, 1e-5, 1e-7, 1e-9)),
        *((linear, 260, apart, 1) for apart in (1e-4, 1e-8)),
        *((logistic, 20, 1, unit) for unit in (1e25, 1e-25)),
        (linear, 260, 1, 1e25),
    ],
)
def test_columns_that_float32_cannot_hold_or_tell_apart(model, n, apart, unit):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(16_000, n))
    y = Z[:, 2] + rng.logistic(size=len(Z))
    y = y if model is linear else 1.0 * (y > 0)
    X = Z.copy()
    X[:, 1] = unit * (Z[:, 0] + apart * Z[:, 1])  # The same scores can be had from X as from Z.
    if model is linear:
        least = np.linalg.lstsq(ones(Z), y)[1][0] / (2 * len(y))
    else:
        least = logistic_optimum(ones(Z), y)[1]
    result = model.fit(X, y).result
    assert result.success and result.nfev < 30
    assert result.fun == pytest.approx(least, rel=2e-9)


def test_mostly_zeros_give_one_fit_in_either_order():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1100)) * (rng.random((600, 1100)) < 0.02)
    y = 1.0 * (X.sum(axis=1) > 0)
    least = logistic_optimum(ones(X), y, 1)[1]
    for stored in (X, np.asfortranarray(X)):
        assert logistic.fit(stored, y, 1).result.fun == pytest.approx(least, rel=2e-9)
