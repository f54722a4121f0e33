"""Starts given as dicts and Series, with bounds and fixed parameters by name."""

import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.optimize import Bounds

import costfn
from costfn import minimize, plot
from costfn._problem.bounds import read_box
from costfn._problem.parameters import Parameters
from costfn._solvers.scipy_methods import METHODS

Y = np.array([1.0, 2.5, 3.0, 4.5, 6.0, 2.0])
START = {"sigma": 1, "mu": 0}
BEST = {"sigma": Y.std(), "mu": Y.mean()}
CURVATURE = np.diag([2, 1]) * len(Y) / Y.var()
POSITIVE = {"sigma": (1e-3, None)}
Layer = namedtuple("Layer", "W b")
NESTED = {
    "a": 0,
    "net": {"layers": [Layer(np.arange(1, 7).reshape(2, 3), np.array([7, 8]))]},
    "w": [9, 10],
    "s": pd.Series({"p": 11, "q": 12}),
}


def normal(theta):
    """The gradient's names are in another order than the start's, as JAX's are."""
    sigma, z = theta["sigma"], (Y - theta["mu"]) / theta["sigma"]
    grad = {"mu": -z.sum() / sigma, "sigma": (len(Y) - z @ z) / sigma}
    return len(Y) * np.log(sigma) + z @ z / 2, grad


def assert_close(found, expected, rtol=1e-6):
    assert list(found.keys()) == list(expected)
    assert_allclose([found[name] for name in expected], list(expected.values()), rtol=rtol)


@pytest.mark.parametrize("form", [dict, pd.Series])
@pytest.mark.parametrize("gradient", [dict, pd.Series, lambda g: [g["sigma"], g["mu"]], None])
def test_the_function_and_the_result_have_the_form_of_the_start(form, gradient):
    def cost(theta):
        assert type(theta) is form
        J, grad = normal(theta)
        return (J, gradient(grad)) if gradient else J

    seen = []
    result = minimize(cost, form(START), bounds=POSITIVE, callback=seen.append)
    assert result.success and type(result.x) is type(result.jac) is type(seen[0]) is form
    assert_close(pickle.loads(pickle.dumps(result)).x, BEST)
    assert_allclose(result.hess_inv.todense(), np.linalg.inv(CURVATURE), atol=1e-6)
    assert "{sigma: 1.649" in repr(result) and result.history.x.shape == (result.nit + 1, 2)


def test_nested_parameters_are_laid_out_in_the_order_of_the_start():
    parameters = Parameters(NESTED)
    assert_array_equal(parameters.x0, np.arange(13))
    theta = parameters.theta(-parameters.x0)
    assert_array_equal(theta["net"]["layers"][0].W, -np.arange(1, 7).reshape(2, 3))
    assert theta["s"]["q"] == -12 and isinstance(theta["a"], float)
    assert_array_equal(parameters.flatten(dict(reversed(theta.items()))), -parameters.x0)
    assert parameters.describe([0, 6, 10, 11]) == "a, net.layers[0][0][1, 2], w[1], s.p"
    for i, name in enumerate(parameters.names):
        assert parameters.locate(name, "fixed") == i and parameters.name(i) == name


INF = np.inf


@pytest.mark.parametrize(
    ("bounds", "lower", "upper"),
    [
        ({"w": (0, None)}, [-INF, 0, 0, -INF], [INF] * 4),
        ({"w": [0, 1], "a": None}, [-INF, 0, 0, -INF], [INF, 1, 1, INF]),
        ({"w[1]": (2, 3), "w": (0, 1)}, [-INF, 0, 2, -INF], [INF, 1, 3, INF]),
        ({"w": [(0, 1), (2, None)]}, [-INF, 0, 2, -INF], [INF, 1, INF, INF]),
        ({"w": (np.array([0, 1]), np.array([2, 3]))}, [-INF, 0, 1, -INF], [INF, 2, 3, INF]),
        ({"w": ([0, 1], None)}, [-INF, 0, 1, -INF], [INF] * 4),
        ({"w": Bounds([0, 1], 5)}, [-INF, 0, 1, -INF], [INF, 5, 5, INF]),
        ({"g": {"b": (None, 4)}}, [-INF] * 4, [INF, INF, INF, 4]),
        ({"g.b": (None, 4)}, [-INF] * 4, [INF, INF, INF, 4]),
        ({"g": (None, 4), 0: (1, 2)}, [1, -INF, -INF, -INF], [2, INF, INF, 4]),
        (pd.Series({"a": (1, 2)}), [1, -INF, -INF, -INF], [2, INF, INF, INF]),
        (pd.DataFrame([(0, 4), (1, 2)], ["g", "a"]), [1, -INF, -INF, 0], [2, INF, INF, 4]),
        ([(0, 1)] * 4, [0] * 4, [1] * 4),
    ],
)
def test_bounds_by_name(bounds, lower, upper):
    parameters = Parameters({"a": 1, "w": np.zeros(2), "g": {"b": 0}})
    assert_array_equal(read_box(bounds, None, parameters), [lower, upper])


@pytest.mark.parametrize(
    ("fixed", "entries"),
    [
        ("w", [9, 10]),
        (["net"], range(1, 9)),
        ({"a", "s.q", "w[-1]"}, [0, 10, 12]),
        (["net.layers[0][0][1]"], [4, 5, 6]),
        (np.array([2, -1]), [2, 12]),
        (np.arange(13) < 2, [0, 1]),
        (0, [0]),
    ],
)
def test_fixed_takes_names_indices_or_a_mask(fixed, entries):
    box = read_box(None, fixed, Parameters(NESTED))
    assert_array_equal(np.flatnonzero(box.fixed), entries)
    assert_array_equal(box.lower[entries], entries)


@pytest.mark.parametrize("method", ["auto", "gd", *METHODS])
@pytest.mark.parametrize("gradient", [True, False])
def test_every_method_takes_fixed_parameters(method, gradient):
    A = np.array([[3.0, 1, 1], [1, 2, 0], [1, 0, 4]])

    def cost(theta):
        assert theta["held"] == 2
        x = np.r_[theta["held"], theta["w"]]
        return (x @ A @ x / 2, A @ x) if gradient else x @ A @ x / 2

    start = {"held": 2, "w": [1, 1]}
    result = minimize(cost, start, method=method, fixed=["held"])
    assert result.success and "stuck" not in result.message
    assert_allclose(result.x["w"], [-1, -0.5], atol=1e-4)
    result = minimize(cost, start, method=method, fixed=[*start])
    assert result.success and result.fun == 13


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("Nelder-Mead", {"initial_simplex": np.r_[np.zeros((1, 3)), np.eye(3)] + 1}),
        ("Powell", {"direc": np.eye(3)}),
        ("TNC", {"scale": np.ones(3), "offset": np.zeros(3)}),
        ("BFGS", {"hess_inv0": np.eye(3) + 0.5}),
    ],
)
def test_options_with_a_value_per_parameter_allow_for_fixed_ones(method, options):
    result = minimize(lambda x: 1 + x @ x, [1, 1, 1], method=method, options=options, fixed=[1])
    assert_allclose(result.x, [0, 1, 0], atol=1e-4)


def test_a_parameter_may_be_fixed_where_its_slope_is_infinite():
    def cost(p):
        grad = {"a": 2 * (p["a"] - 1), "v": 0.5 / np.sqrt(p["v"])}
        return (p["a"] - 1) ** 2 + np.sqrt(p["v"]), grad

    assert_close(minimize(cost, {"a": 5, "v": 0}, fixed="v").x, {"a": 1, "v": 0})


def test_every_entry_point_takes_names():
    assert costfn.verify(normal, BEST).success
    assert list(costfn.verify(normal, BEST | {"mu": 3}).lower) == list(START)
    at_zero = {"sigma": np.sqrt(np.mean(Y**2)), "mu": 0}
    assert costfn.verify(normal, at_zero, fixed=["mu"]).success
    assert "A bound holds mu" in costfn.verify(normal, at_zero, bounds={"mu": (-1, 0)}).message
    assert_allclose(costfn.hessian(normal, BEST), CURVATURE, atol=1e-6)
    assert_allclose(costfn.hessian(normal, BEST, fixed="mu"), CURVATURE * [1, 0], atol=1e-6)
    assert costfn.check_gradient(normal, START, bounds=POSITIVE)
    descent = costfn.gradient_descent(
        normal, BEST | {"mu": 0}, alpha=0.5, iterations=99, fixed="mu"
    )
    assert_close(descent.x, at_zero)
    methods = ["CG", "auto", "scipy:CG"]
    comparison = costfn.compare(normal, START, methods=methods, fixed=["mu"])
    for row in comparison.rows:
        assert_close(row.result.x, at_zero, rtol=1e-4)
    assert plot.contours(comparison, points=5).get_xlabel() == "sigma"
    assert len(costfn.benchmark([(normal, START)], ["auto"]).data_profile().x) == 1


def test_messages_use_the_names():
    def wrong(theta):
        J, grad = normal(theta)
        return J, grad | {"mu": grad["mu"] + 3}

    check = costfn.check_gradient(wrong, START)
    assert check.suspects == [1] and "wrong at mu: near theta, grad for mu is" in check.message
    assert costfn.check_gradient(wrong, START, fixed=["mu"])
    result = minimize(lambda p: 1 + p["a"] ** 2 + p["w"][0] ** 2, {"a": 1, "w": [1, 1]})
    assert "does not determine w[1]" in result.message


def test_second_derivatives_and_hints_by_name():
    def cost(p):
        return p["b"] ** 2 + p["b"] * p["a"] + 5 * p["a"] ** 2 - 19 * p["b"]

    blocks = {"a": {"a": 10, "b": 1}, "b": {"a": 1, "b": 2}}
    for form, keywords in [
        (dict, {"hess": lambda p: blocks}),
        (pd.Series, {"hess": lambda p: pd.DataFrame(blocks)}),
        (dict, {"hessp": lambda p, v: {"a": 10 * v["a"] + v["b"], "b": v["a"] + 2 * v["b"]}}),
    ]:
        options = {"initial_trust_radius": 99, "x_scale": {"a": 1, "b": 10}}
        result = minimize(cost, form({"b": 0, "a": 0}), (), "dogleg", options=options, **keywords)
        assert_allclose(result.history.x[1], [10, -1], rtol=1e-5)


def test_the_gradient_of_jax():
    jax = pytest.importorskip("jax")

    def cost(p):
        ((W, b),) = p["net"]
        return ((W - np.arange(4).reshape(2, 2)) ** 2).sum() + (b - 3) @ (b - 3) + (p["c"] - 1) ** 2

    start = {"net": [(np.zeros((2, 2)), np.zeros(2))], "c": 0.0}
    hess = jax.jit(jax.hessian(cost))
    result = minimize(jax.jit(jax.value_and_grad(cost)), start, hess=hess, fixed=["c"])
    assert result.success and result.x["c"] == 0
    assert_allclose(np.vstack(result.x["net"][0]), [[0, 1], [2, 3], [3, 3]], atol=1e-3)


def test_the_start_is_never_changed():
    def cost(theta):
        J = theta["w"] @ theta["w"] + theta.pop("a") ** 2
        theta["w"] *= 2
        return J

    start = {"a": 1.0, "w": np.ones(2)}
    assert "wrote into theta" in minimize(cost, start).message
    assert_equal(start, {"a": 1.0, "w": np.ones(2)})


@pytest.mark.parametrize(
    ("keywords", "match"),
    [
        ({"bounds": {"sgima": (0, 1)}}, "Did you mean 'sigma'"),
        ({"bounds": {"sigma": (2, 1)}}, r"bound of sigma is \(2.0, 1.0\)"),
        ({"bounds": {"sigma": 3}}, "bounds of sigma must be"),
        ({"bounds": {"w": ([0, 0, 0], 1)}}, r"bounds of w must be.*shape \(2,\)"),
        ({"bounds": {"w": [[0, 1], [2, 3]]}}, "could be two pairs"),
        ({"fixed": ["w[2]"]}, r"w has shape \(2,\)"),
        ({"fixed": [3]}, "3 entries"),
        ({"fixed": [True, False]}, "mask of 2"),
        ({"fixed": {"sigma": 3}}, "list of names"),
        ({"fixed": "sigma", "bounds": {"sigma": (2, 3)}}, "holds sigma at 1, outside"),
        ({"theta0": [1, 2], "fixed": "sigma"}, "theta has no names"),
        ({"theta0": {"w": [1, np.nan]}}, r"nan at w\[1\]"),
        ({"theta0": {"a": {"b": "one"}}}, "at a.b, must be"),
        ({"theta0": {}}, "empty"),
        ({"theta0": pd.Series([1, 2], ["a", "a"])}, "repeats the label 'a'"),
        ({"args": {"sigma": 0, "v": [0, 0]}}, "lacks w and has the unknown v"),
        ({"args": {"sigma": 0, "w": [0, 0, 0]}}, r"shape \(3,\) at w"),
        ({"theta0": [1, 2], "args": {"a": 0, "b": 0}}, "gradient"),
    ],
)
def test_mistakes_are_named(keywords, match):
    with pytest.raises((ValueError, TypeError), match=match):
        minimize(
            lambda theta, grad: (0.0, grad), **{"theta0": {"sigma": 1, "w": [0, 0]}} | keywords
        )
