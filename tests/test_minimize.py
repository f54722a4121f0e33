"""The interface of minimize: methods, budgets, callbacks, history, threads and errors."""

import io
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from costfn import ConvergenceWarning, _progress, gradient_descent, minimize
from costfn._solvers.scipy_methods import METHODS
from tests.costs import (
    Counted,
    logistic_cost,
    logistic_data,
    logistic_optimum,
    quadratic,
    rosenbrock,
)

START = np.array([-1.2, 1.0])
NAMES = ["auto", "gd", "l-bfgs", *METHODS]
all_methods = pytest.mark.parametrize("method", NAMES)


@all_methods
@pytest.mark.parametrize("gradient", [True, False])
def test_every_method_finds_the_optimum(method, gradient):
    X, y = logistic_data()
    cost = Counted(logistic_cost if gradient else lambda *args: logistic_cost(*args)[0])
    result = minimize(cost, np.zeros(3), (X, y, 1.0), method=method)
    theta, J = logistic_optimum(X, y, 1.0)
    assert result.success and result.status == "converged" and result.method == method
    assert_allclose(result.x, theta, rtol=1e-5)
    assert_allclose(result.fun, J, rtol=1e-9)
    assert result.nfev == len(cost.costs)
    history = result.history
    assert len(history) == len(history.seconds) == len(history.grad_norm) == result.nit + 1
    assert history.fun[0] == pytest.approx(np.log(2)) and history.fun[-1] == result.fun
    assert_array_equal(history.x[-1], result.x)


@all_methods
def test_budgets_are_exact_and_silent(method):
    for limit in (1, 2, 5, 17):
        cost = Counted(rosenbrock)
        result = minimize(cost, START, method=method, max_evals=limit)
        assert (result.status, result.nfev, len(cost.costs)) == ("max_evals", limit, limit)
        assert result.fun == min(cost.costs)
    for limit in (0, 1, 4):
        result = minimize(rosenbrock, START, method=method, max_iter=limit)
        assert (result.status, result.nit, len(result.history)) == ("max_iter", limit, limit + 1)
    assert_array_equal(minimize(rosenbrock, START, method=method, max_iter=0).x, START)


def test_scipy_budget_names():
    assert minimize(rosenbrock, START, method="L-BFGS", options={"maxfun": 5}).nfev == 5
    assert minimize(rosenbrock, START, method="CG", options={"maxiter": 3}).nit == 3


def test_max_time():
    def slow(theta):
        time.sleep(0.02)
        return rosenbrock(theta)

    result = minimize(slow, START, max_time=0.05)
    assert result.status == "max_time" and result.nfev <= 3


def test_converging_on_the_last_iteration_is_a_success():
    result = minimize(quadratic(3, 1), np.zeros(3), method="gd", max_iter=1, options={"alpha": 1})
    assert result.success and result.nit == 1


def test_a_loose_scipy_tolerance_cannot_fake_success():
    result = minimize(rosenbrock, START, method="L-BFGS", options={"ftol": 0.1})
    assert_allclose(result.x, 1, atol=1e-7)


@pytest.mark.parametrize("method", ["BFGS", "CG", "L-BFGS-B"])
def test_a_named_method_takes_scipys_steps(method):
    theirs = []
    scipy.optimize.minimize(rosenbrock, START, jac=True, method=method, callback=theirs.append)
    assert_allclose(minimize(rosenbrock, START, method=method).history.x[1:11], theirs[:10])


@all_methods
def test_callbacks_get_copies_and_can_stop(method):
    seen = []

    def callback(intermediate_result):
        seen.append(intermediate_result.x)
        assert intermediate_result.fun == rosenbrock(seen[-1])[0]
        if len(seen) == 3:
            raise StopIteration

    result = minimize(rosenbrock, START, method=method, callback=callback)
    assert (result.status, result.nit) == ("stopped", 3)
    assert_array_equal(seen[:2], result.history.x[1:3])
    assert minimize(rosenbrock, START, method=method, callback=lambda x: x.size == 2).nit == 1


def test_custom_method():
    def newton(fun, x0, jac, callback, steps, **unused):
        for _ in range(steps):
            x0 -= np.linalg.solve(scipy.optimize.rosen_hess(x0), jac(x0))
            callback(x0)
        return scipy.optimize.OptimizeResult(x=x0, success=False)

    result = minimize(rosenbrock, START, method=newton, options={"steps": 9})
    assert result.success and result.method == "newton" and START[0] == -1.2
    with pytest.raises(TypeError, match="OptimizeResult"):
        minimize(rosenbrock, START, method=lambda fun, x0, **unused: None)


def test_a_custom_method_cannot_claim_success():
    def idle(fun, x0, **unused):
        return scipy.optimize.OptimizeResult(x=x0, success=True)

    with pytest.warns(ConvergenceWarning):
        assert minimize(rosenbrock, START, method=idle).status == "stalled"


def test_ctrl_c_keeps_the_best_point():
    cost = Counted(rosenbrock)

    def interrupted(theta):
        if len(cost.costs) == 20:
            raise KeyboardInterrupt
        return cost(theta)

    with pytest.warns(ConvergenceWarning, match="Ctrl-C") as caught:
        result = minimize(interrupted, START)
    assert caught[0].filename == __file__
    assert result.status == "stopped" and result.interrupted and result.fun == min(cost.costs)


def test_iterates_are_kept_only_when_small_or_asked_for():
    assert minimize(quadratic(500), np.zeros(500)).history.x is None
    kept = minimize(quadratic(500), np.zeros(500), options={"keep_iterates": True})
    assert kept.history.x.shape == (kept.nit + 1, 500)


def test_large_bfgs():
    assert_allclose(minimize(quadratic(400), np.zeros(400), method="BFGS").x, 1, atol=1e-6)


@pytest.mark.parametrize(
    ("keywords", "match"),
    [
        ({"method": "BFSG"}, "Did you mean 'BFGS'"),
        ({"method": "L-BFGS", "options": {"maxcorr": 3}}, "Did you mean 'maxcor'"),
        ({"method": "BFGS", "options": {"ftol": 3}}, "Unknown BFGS option 'ftol'"),
        ({"options": {"max_iter": 3}}, "Pass max_iter="),
        ({"method": "gd", "options": {"alpha": -1}}, "alpha must be"),
        ({"max_iter": -1}, "max_iter must be"),
        ({"max_evals": 2.5}, "max_evals must be"),
        ({"tol": 0}, "tol must be"),
        ({"bounds": [(0, 1)] * 3}, "2 .low, high. pairs"),
        ({"bounds": [(0, 1), (2, 1)]}, r"bounds\[1\]"),
        ({"bounds": [(0, 1)] * 2, "method": "CG"}, "cannot take bounds"),
        ({"theta0": [1, np.nan]}, r"theta0\[1\] is nan"),
        ({"theta0": []}, "empty"),
        ({"theta0": np.zeros(10**6), "method": "BFGS"}, "8,000 GB.*L-BFGS"),
    ],
)
def test_bad_input_is_refused_before_any_call(keywords, match):
    cost = Counted(rosenbrock)
    with pytest.raises(ValueError, match=match):
        minimize(cost, **{"theta0": START} | keywords)
    assert not cost.costs


def test_gradient_descent_is_the_textbook_loop():
    X, y = logistic_data()
    theta = np.zeros(3)
    for _ in range(50):
        theta = theta - 0.3 * logistic_cost(theta, X, y, 2)[1]
    result = gradient_descent(logistic_cost, np.zeros(3), (X, y, 2), alpha=0.3, iterations=50)
    assert_array_equal(result.x, theta)
    assert (result.status, len(result.history)) == ("max_iter", 51)
    long = gradient_descent(logistic_cost, np.zeros(3), (X, y, 2), alpha=1, iterations=2000)
    assert long.success and long.nit == 2000


@pytest.mark.parametrize("alpha", [0.21, 5, 1e200])
@pytest.mark.parametrize("iterations", [5, 5000])
def test_gradient_descent_says_when_alpha_is_too_large(alpha, iterations):
    with pytest.warns(ConvergenceWarning, match="alpha=.* is too large"):
        result = gradient_descent(quadratic(2), np.zeros(2), alpha=alpha, iterations=iterations)
    assert not result.success and result.fun <= 5.5


def test_gradient_descent_onto_a_saddle():
    with pytest.warns(ConvergenceWarning, match="saddle"):
        result = gradient_descent(
            lambda t: (t[0] ** 2 + np.cos(t[1]), [2 * t[0], -np.sin(t[1])]),
            [1.0, 0.0],
            alpha=0.3,
            iterations=100,
        )
    assert result.status == "saddle"


def blas_threads():
    return {p["filepath"]: p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"}


def test_thread_settings_are_held_and_restored():
    def nested(theta):
        minimize(quadratic(2), theta)
        for path, threads in blas_threads().items():
            assert threads == (1 if "scipy.libs" in path else before[path])
        return quadratic(2)(theta)

    with threadpool_limits(2):
        before = blas_threads()
        with ThreadPoolExecutor(3) as pool:
            assert all(r.success for r in pool.map(minimize, [nested] * 3, [START] * 3))
        with pytest.raises(ZeroDivisionError):
            minimize(lambda theta: 1 / 0, START)
        assert blas_threads() == before


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_bar_needs_a_terminal(terminal, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", io)  # Imported, but no notebook.
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0)
    minimize(rosenbrock, START)
    assert ("calls" in stream.getvalue()) == terminal


def test_progress_bar_in_a_notebook(monkeypatch):
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0)
    minimize(rosenbrock, START)
    assert "calls" in stream.getvalue()


def test_import_loads_no_extra():
    code = (
        "import sys, costfn, costfn.models, costfn.octave, costfn.plot, costfn.problems\n"
        "extras = {'matplotlib', 'hypothesis', 'dask', 'sklearn', 'pandas', 'tqdm'}\n"
        "assert not extras & set(sys.modules), extras & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
