"""Calls written for `scipy.optimize.minimize` work with only the import changed."""

import copy
import inspect
import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import BFGS, SR1, Bounds, rosen, rosen_der, rosen_hess, rosen_hess_prod
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import costfn
from costfn import Status, minimize
from costfn._solvers.scipy_methods import METHODS

X0 = [1.3, 0.7, 0.8, 1.9, 1.2]
A = np.array([[4.0, 1, 0], [1, 3, -1], [0, -1, 2]])
B = np.array([1.0, -2, 3])
BOTTOM, START = np.linalg.solve(A, B), [2.0, 2.0, -1.0]
SECOND_ORDER = ["Newton-CG", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr"]


def bowl(x):
    return x @ A @ x / 2 - B @ x


def slope(x):
    return A @ x - B


def both(x):
    return rosen(x), rosen_der(x)


def counted(function):
    def wrapper(*args):
        wrapper.calls += 1
        return function(*args)

    wrapper.calls = 0
    return wrapper


def coordinate_search(fun, x0, args=(), stepsize=0.1, maxiter=100, callback=None, **unused):
    x = np.array(x0)
    for _ in range(maxiter):
        before = x
        for step in stepsize * np.eye(len(x)):
            x = min(x, x - step, x + step, key=lambda point: fun(point, *args))
        callback(x)
        if x is before:
            break
    return scipy.optimize.OptimizeResult(x=x)


def scaled_rosen(x, a, b):
    return sum(a * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + b


def operator_hess(x):
    return LinearOperator((5, 5), matvec=lambda p: rosen_hess_prod(x, p.ravel()))


NEWTON = {"fun": rosen, "jac": rosen_der}
TUTORIAL = [
    {"fun": rosen, "method": "Nelder-Mead", "tol": 1e-6},
    {"fun": rosen, "method": "nelder-mead", "options": {"xatol": 1e-8, "disp": True}},
    {"fun": scaled_rosen, "method": "nelder-mead", "args": (0.5, 1.0), "options": {"xatol": 1e-8}},
    {"fun": rosen, "method": "powell"},
    NEWTON | {"method": "BFGS", "options": {"gtol": 1e-6, "disp": True}},
    {"fun": both, "method": "BFGS", "jac": True, "options": {"disp": True}},
    NEWTON | {"method": "Newton-CG", "hess": rosen_hess, "options": {"xtol": 1e-8}},
    NEWTON | {"method": "Newton-CG", "hessp": rosen_hess_prod, "options": {"xtol": 1e-8}},
    *(
        NEWTON | {"method": method, "options": {"gtol": 1e-8}} | hess
        for method in ("trust-ncg", "trust-krylov")
        for hess in ({"hess": rosen_hess}, {"hessp": rosen_hess_prod})
    ),
    NEWTON | {"method": "trust-exact", "hess": rosen_hess, "options": {"gtol": 1e-8}},
    *(
        NEWTON
        | {"method": "trust-constr", "options": {"verbose": 1}, "bounds": Bounds(0, 2)}
        | hess
        for hess in ({"hess": operator_hess}, {"hessp": rosen_hess_prod})
    ),
    {"fun": rosen, "method": "trust-constr", "jac": "2-point", "hess": SR1()},
    {"fun": rosen, "method": "L-BFGS-B", "options": {"workers": map}},
]


@pytest.mark.parametrize("call", TUTORIAL, ids=lambda call: call["method"])
def test_the_calls_of_scipys_tutorial(call):
    result = minimize(x0=X0, **call)
    assert result.status == 0
    assert_allclose(result.x, 1, atol=1e-4)


@pytest.mark.parametrize("method", ["trust-exact", "trust-ncg", "trust-krylov"])
@pytest.mark.parametrize("jac", [rosen_der, None])
def test_a_trust_region_may_shrink(method, jac):
    result = minimize(rosen, [1.3, 0.9, 0.8, 1.1], method=method, jac=jac, hess=rosen_hess)
    assert result.success and "stuck" not in result.message
    assert_allclose(result.x, 1, atol=1e-5)


def test_a_custom_method_gets_its_options():
    start, options = [1.35, 0.9, 0.8, 1.1, 1.2], {"stepsize": 0.05}
    result = minimize(rosen, start, (), coordinate_search, options=options)
    assert_allclose(result.x, 1, atol=1e-9)


def test_arguments_come_in_scipys_order():
    theirs = [*inspect.signature(scipy.optimize.minimize).parameters]
    assert [*inspect.signature(minimize).parameters][2 : len(theirs)] == theirs[2:]


@pytest.mark.parametrize("jac", [None, False, "2-point", "3-point", "cs", slope])
def test_every_form_of_jac(jac):
    assert_allclose(minimize(fun=bowl, x0=START, method=None, jac=jac).x, BOTTOM, atol=1e-6)


def test_calls_are_counted():
    fun, jac, hess = counted(rosen), counted(rosen_der), counted(rosen_hess)
    result = minimize(fun, X0, method="trust-exact", jac=jac, hess=hess)
    assert (result.nfev, result.njev, result.nhev) == (fun.calls, jac.calls, hess.calls)
    hessp = counted(rosen_hess_prod)
    assert minimize(both, X0, method="trust-ncg", hessp=hessp).nhev == hessp.calls > 0


def test_jac_is_not_asked_outside_the_domain():
    def jac(x):
        assert x[0] > 0
        return 10 - 1 / x

    result = minimize(lambda x: 10 * x[0] - np.log(x[0]), [0.9], method="L-BFGS-B", jac=jac)
    assert_allclose(result.x, 0.1)


@pytest.mark.parametrize("method", ["auto", *SECOND_ORDER])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array, aslinearoperator, "hessp"])
@pytest.mark.parametrize("fixed", [None, [1]])
def test_every_form_of_hessian_steers_every_method(method, form, fixed):
    given = {"hessp": lambda x, p: A @ p} if form == "hessp" else {"hess": lambda x: form(A)}
    result = minimize(bowl, START, method=method, jac=slope, fixed=fixed, max_iter=1, **given)
    assert result.nhev
    result = minimize(bowl, START, method=method, jac=slope, fixed=fixed, **given)
    assert result.success and "stuck" not in result.message
    assert_allclose(result.x, [-0.25, 2, 2.5] if fixed else BOTTOM, atol=1e-6)


@pytest.mark.parametrize("method", ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"])
def test_an_update_strategy_is_used(method):
    strategy = BFGS()
    strategy.update = counted(strategy.update)
    assert minimize(bowl, START, method=method, jac=slope, hess=strategy).success
    assert strategy.update.calls


@pytest.mark.parametrize("method", ["Newton-CG", "trust-ncg"])
@pytest.mark.parametrize("hess", [None, "2-point", "cs"])
def test_products_are_differenced_where_a_matrix_would_not_fit(method, hess):
    d = np.linspace(1, 3, 30_000)
    result = minimize(lambda x: (d @ x**2 / 2 - x.sum(), d * x - 1), 0 * d, (), method, hess=hess)
    assert result.success and result.nfev < 1000
    assert_allclose(result.fun, -np.sum(1 / d) / 2, rtol=1e-9)


@pytest.mark.parametrize(
    "bounds",
    [
        [(0.5, None)],
        zip([0.5] * 3, [np.inf] * 3),
        ((np.array([0.5]), None) for _ in range(3)),
        [(np.array([0.5]), np.array([9]))] * 3,
        np.tile([0.5, 9], (3, 1)),
        Bounds(0.5),
        Bounds([0.5] * 3, 9, keep_feasible=True),
    ],
)
def test_every_form_of_bounds(bounds):
    assert_array_equal(minimize(lambda x: x @ x, [1, 2, 3], bounds=bounds).x, 0.5)


def test_a_callback_may_take_x_and_the_state():
    seen = []

    def callback(x, state):
        seen.append((rosen(x), state.fun))
        return state.nit == 3

    result = minimize(both, X0, method="trust-constr", callback=callback)
    assert result.status == "stopped" and len(seen) == 3
    assert_allclose(*np.transpose(seen))


def scipys_defaults(method):
    """Read from SciPy's source, so that a new option does not go unnoticed."""
    name = method.lower().replace("-", "").replace("trust", "trust_")
    name = name.replace("_constr", "region_constr").replace("_exact", "region_exact")
    functions = [getattr(scipy.optimize._minimize, f"_minimize_{name}")]
    if "trust_region_options" in inspect.signature(functions[0]).parameters:
        functions.append(scipy.optimize._trustregion._minimize_trust_region)
    skipped = {"args", "jac", "hess", "hessp", "bounds", "constraints", "callback", "subproblem"}
    if method != "trust-krylov":
        skipped.add("inexact")
    if method != "trust-exact":
        skipped.add("subproblem_maxiter")
    return {
        key: None if type(p.default) is object else p.default
        for function in functions
        for key, p in inspect.signature(function).parameters.items()
        if p.default is not p.empty and key not in skipped
    }


@pytest.mark.parametrize("method", METHODS)
def test_every_option_of_every_method_is_taken(method):
    result = minimize(bowl, START, method=method, jac=slope, options=scipys_defaults(method))
    assert result.success
    assert_allclose(result.x, BOTTOM, atol=1e-4)


def test_without_a_method_the_options_are_those_of_scipys_choice():
    assert minimize(rosen, X0, options={"gtol": 1e-3, "eps": 1e-6}).method == "auto"
    assert minimize(both, X0, options={"c2": 0.5}).method == "BFGS"
    assert minimize(both, X0, bounds=[(0, 2)], options={"ftol": 1e-3}).method == "auto"
    assert minimize(both, X0, bounds=[(0, 2)], options={"maxcor": 3}).method == "L-BFGS-B"
    with pytest.raises(ValueError, match="Unknown auto option 'maxcor'"):
        minimize(both, X0, options={"maxcor": 3})


@pytest.mark.parametrize("n", [3, 12])
def test_bfgs_keeps_to_c1(n):
    def cost(x):
        return 5 * x @ x, 10 * x

    start = np.full(n, 0.6 / np.sqrt(n))  # The first trial step overshoots, but J falls.
    for c1, kept in ((1e-4, False), (0.45, True)):
        path = minimize(cost, start, method="BFGS", options={"c1": c1}).history
        assert (path.fun[1] <= path.fun[0] + 0.45 * 10 * start @ (path.x[1] - start)) == kept


def test_disp_return_all_and_f_target(capsys):
    result = minimize(both, np.tile(X0, 8), options={"return_all": True, "disp": False})
    assert not capsys.readouterr().out and len(result.allvecs) == result.nit + 1
    assert_array_equal([result.allvecs[0], result.allvecs[-1]], [np.tile(X0, 8), result.x])
    result = minimize(both, X0, options={"disp": True})
    assert capsys.readouterr().out == f"{result}\n"
    result = minimize(bowl, START, method="COBYLA", options={"f_target": 0.0})
    assert result.status == "stopped" and result.fun <= 0


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        ({"jac": True}, ValueError, "returned J alone"),
        ({"fun": both, "jac": rosen_der}, ValueError, "drop jac"),
        ({"jac": "4-point"}, TypeError, "jac is '4-point'"),
        ({"jac": rosen_der(X0)}, TypeError, "function jac"),
        ({"hess": np.eye(5)}, TypeError, "hess must be"),
        ({"hessp": lambda x, p: p[:2]}, ValueError, "hessp returned 2"),
        ({"theta0": X0}, TypeError, "theta0 and x0.*both"),
        ({"fun": None}, TypeError, "neither"),
        ({"bound": [(0, 1)]}, TypeError, "Did you mean 'bounds'"),
    ],
)
def test_mistaken_calls(call, error, match):
    with pytest.raises(error, match=match):
        minimize(**{"fun": rosen, "x0": X0} | call)


def test_a_lone_number_may_be_indexed():
    result = minimize(lambda x: (x[0] - 2) ** 2 + len(x), 0)
    assert result.x.shape == () and result.x[0] == pytest.approx(2) == float(result.x)
    assert type(result.x + 1) is np.float64 and [*result.x] == [result.x]
    assert minimize(lambda x: x @ x, x0=1).x.shape == (1,)


@pytest.mark.parametrize("status", Status)
def test_a_status_is_a_name_and_a_number(status):
    failed = status is not Status.converged
    assert bool(status) == (status != 0) == (status > 0) == bool(int(status)) == failed
    assert (status == 0) is not failed and (status == np.int64(0)) is not failed
    assert status == status.name == f"{status}" and {status.name: 1}[status]
    assert [other for other in Status if other == status] == [status]
    assert pickle.loads(pickle.dumps(status)) is status


def test_a_result_is_an_optimize_result_and_a_dataclass():
    result = minimize(lambda x: bowl(x), START)
    assert isinstance(result, scipy.optimize.OptimizeResult)
    assert result["x"] is result.x and result["success"] and result.njev > 0
    assert result != copy.copy(result) and result in {result}
    changed = replace(result, status=Status.stopped, interrupted=True)
    assert changed.interrupted and not changed.success and changed.verdict is result.verdict
    for twin in (changed, copy.copy(result), copy.deepcopy(result)):
        assert_allclose(twin.hess_inv, np.linalg.inv(A), atol=1e-6)
    assert "hess_inv" not in replace(result, x=2 * result.x)
    with pytest.raises(AttributeError, match="before you pickle"):
        _ = pickle.loads(pickle.dumps(result)).hess_inv
    assert "hess_inv" in result and result.get("hess_inv") is result["hess_inv"]
    twin = pickle.loads(pickle.dumps(result))
    assert twin.keys() == result.keys() and twin.status is Status.converged
    assert_array_equal(twin.hess_inv, result.hess_inv)


@pytest.mark.parametrize("call", [{"fun": rosen}, {"fun": both}, NEWTON | {"max_evals": 300}])
def test_hess_inv_is_the_true_inverse(call):
    expected = np.linalg.inv(rosen_hess(np.ones(5)))
    assert_allclose(minimize(x0=X0, **call).hess_inv, expected, rtol=1e-4)


@pytest.mark.parametrize("call", [{"method": "L-BFGS-B"}, {"bounds": [(-9, 9)]}])
def test_hess_inv_is_an_operator_where_scipys_is(call):
    inverse = minimize(bowl, START, jac=slope, **call).hess_inv
    for product in (inverse * B, inverse(B), inverse.todense() @ B, np.asarray(inverse) @ B):
        assert_allclose(product, BOTTOM, atol=1e-7)


def test_hess_inv_of_fixed_and_undetermined_parameters():
    result = minimize(lambda x: 1 + 2 * (x[0] - x[1]) ** 2 + (x[2] + x[3]) ** 2, X0[:4], fixed=[0])
    assert_allclose(result.hess_inv.diagonal(), [0, 0.25, np.inf, np.inf], rtol=1e-5)


@pytest.mark.parametrize("constant", [0, 1])
def test_hess_inv_notices_a_changed_closure(constant):
    results, weight = [], [1.0]
    for weight[0] in (1.0, 2.0):
        results.append(minimize(lambda x: weight[0] * (x @ x + constant), [3.0]))
    assert_allclose(results[1].hess_inv, 0.25)
    with pytest.raises(RuntimeError, match="has changed"):
        _ = results[0].hess_inv


def test_hess_inv_of_a_noisy_function():
    rng = np.random.default_rng(0)
    result = minimize(lambda x: (bowl(x) + 1e-9 * rng.normal(), slope(x)), START)
    assert_allclose(result.hess_inv, np.linalg.inv(A), atol=1e-5)


def wells(x):
    return (x[0] ** 2 - 1) ** 2 + (x[0] - 1) ** 2 / 10 + (x[1] - 0.5) ** 2


def test_as_a_method_of_scipys():
    optimize, box, local = scipy.optimize, [(-2, 2)] * 2, {"method": minimize}
    options = {"maxiter": 500, "method": "CG", "gtol": 1e-3}
    result = optimize.minimize(both, X0, jac=True, method=minimize, tol=1e-8, options=options)
    assert result.success and result.method == "CG" and "1e-08" in result.message
    np.random.seed(0)
    for result in (
        optimize.basinhopping(wells, [-1, 0], 8, stepsize=2, minimizer_kwargs=local),
        optimize.dual_annealing(wells, box, maxiter=20, minimizer_kwargs=local | {"bounds": box}),
        optimize.shgo(wells, box, n=16, sampling_method="halton", minimizer_kwargs=local),
    ):
        assert_allclose(result.x, [1, 0.5], atol=1e-6)


def test_as_a_method_of_statsmodels():
    discrete = pytest.importorskip("statsmodels.discrete.discrete_model")
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(80), rng.normal(size=(80, 2)) * [1, 300]]
    model = discrete.Poisson(rng.poisson(np.exp(X @ [1, 0.4, 0.001])), X)
    fit = model.fit(method="minimize", min_method=minimize, disp=False)
    assert fit.mle_retvals["converged"] and fit.mle_retvals["warnflag"] == 0
    assert_allclose(fit.params, model.fit(disp=False).params, rtol=1e-6)


class Tensor:
    """As PyTorch's, which NumPy cannot read while it is on a graph or on a device."""

    def __init__(self, value, obstacles=("graph", "device")):
        self.value, self.obstacles = value, set(obstacles)

    def detach(self):
        return Tensor(self.value, self.obstacles - {"graph"})

    def cpu(self):
        return Tensor(self.value, self.obstacles - {"device"})

    def __array__(self, dtype=None, copy=None):
        if self.obstacles:
            raise RuntimeError(f"The tensor is on a {self.obstacles}.")
        return np.asarray(self.value, dtype)


def test_tensors_are_read_as_they_come():
    def cost(x):
        return Tensor(bowl(x)), Tensor(slope(x))

    assert_allclose(minimize(cost, Tensor(START), hess=lambda x: Tensor(A)).x, BOTTOM, atol=1e-7)
    assert_allclose(minimize(lambda x: Tensor(bowl(x)), START).x, BOTTOM, atol=1e-6)


def test_jax_values_are_read_as_they_come():
    jax = pytest.importorskip("jax")
    cost = jax.jit(jax.value_and_grad(lambda x: x @ A @ x / 2 - x @ B))
    result = minimize(cost, jax.numpy.array(START), jac=True)
    assert result.success
    assert_allclose(result.x, BOTTOM, atol=1e-3)


def test_plain_contenders_get_hess_and_tol():
    hess = counted(lambda x: scipy.sparse.csr_array(rosen_hess(x)))
    methods = [f"scipy:{name}" for name in SECOND_ORDER]
    rows = costfn.compare(both, [1.1, 1.1], methods=methods, hess=hess).rows
    assert all(row.result.nhev and row.result.fun < 1e-6 for row in rows)
    for tol in (1e-1, 1e-10):
        (row,) = costfn.compare(both, X0, methods="scipy:BFGS", tol=tol).rows
        assert row.result.nit == scipy.optimize.minimize(both, X0, jac=True, tol=tol).nit
