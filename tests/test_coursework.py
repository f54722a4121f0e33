"""Every case of the coursework's expected.json, which was computed in GNU Octave."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costfn import gradient_descent
from costfn.features import map_feature, normalize, poly_features
from costfn.models import (
    CollaborativeFilter,
    NeuralNetwork,
    learning_curve,
    linear,
    logistic,
    validation_curve,
)
from costfn.octave import fminunc, load, optimset, unroll


@pytest.fixture(scope="module")
def folder(reference):
    return reference / "coursework"


@pytest.fixture(scope="module")
def cases(folder):
    return json.loads((folder / "expected.json").read_text())["cases"]


def select(cases, count, model, kind=None):
    chosen = [c for c in cases.values() if c["model"] in model and kind in (None, c["kind"])]
    assert len(chosen) == count
    return [(case["inputs"], case["value"]) for case in chosen]


def close(found, expected, tolerance=1e-10):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.max(np.abs(expected)) + 1e-20)


def design(folder, inputs):
    """X with its ones, y, and the function that prepares new rows."""
    if "file" not in inputs:
        return np.array(inputs["X"]), np.array(inputs["y"]), None
    data = load(folder / inputs["file"])
    raw, y = (data["X"], data["y"]) if isinstance(data, dict) else (data[:, :-1], data[:, -1])

    def expand(rows):
        return (
            poly_features(rows, 8) if "X^8" in inputs["X"] else np.reshape(rows, (-1, raw.shape[1]))
        )

    def prepare(rows):
        rows = expand(rows)
        if "map_feature" in inputs["X"]:
            return map_feature(*rows.T)
        rows = normalize(expand(raw)).apply(rows) if "normalize" in inputs["X"] else rows
        return np.c_[np.ones(len(rows)), rows]

    return prepare(raw), y, prepare


MODELS = {"linear": linear, "logistic": logistic}


@pytest.mark.parametrize(("name", "count"), [("linear", 6), ("logistic", 12)])
def test_exact_cases(folder, cases, name, count):
    model = MODELS[name]
    for inputs, value in select(cases, count, [name], "exact"):
        X, y, prepare = design(folder, inputs)
        if "theta" in inputs:
            for rows in (X, X[:, 1:]):
                J, grad = model.cost_function(inputs["theta"], rows, y, inputs["lam"])
                close(J, value["cost"])
                close(grad, value["grad"])
            continue
        steps = {"alpha": inputs["alpha"], "iterations": inputs["steps"]}
        result = gradient_descent(model.cost_function, np.zeros(X.shape[1]), (X, y), **steps)
        close(result.x, value["theta"])
        close(result.fun, value["cost"])
        close(result.history.fun[1:6], value["history_first_5"])
        predicted = model.predict(result.x, prepare(inputs["predict_at"]))
        close(predicted, value.get("predictions", value.get("prediction")))


@pytest.mark.parametrize(("name", "count"), [("linear", 4), ("logistic", 5)])
def test_optima(folder, cases, name, count):
    for inputs, value in select(cases, count, [name], "optimum"):
        X, y, prepare = design(folder, inputs)
        fit = MODELS[name].fit(X, y, inputs["lam"])
        assert fit.result.success
        close(fit.result.fun, value["cost"])
        close(fit.theta, value["theta"], 1e-6)
        if name == "linear":
            close(linear.normal_equation(X, y, inputs["lam"]), value["theta"])
        else:
            assert (fit.predict(X) == y).sum() == value["n_correct"]
        if "probability" in value:
            close(fit.predict_proba(prepare(inputs["probability_at"])), value["probability"], 1e-7)


def test_features(folder, cases):
    data, value = load(folder / "ex2data2.txt"), cases["ex2_map_feature"]["value"]
    mapped = map_feature(data[:, 0], data[:, 1])
    close(mapped[0], value["first_row"])
    close(mapped.sum(axis=0), value["column_sums"])
    for name, raw in (
        ("ex1_multi_normalize", load(folder / "ex1data2.txt")[:, :2]),
        ("ex5_poly_features", poly_features(load(folder / "ex5data1.mat")["X"], 8)),
    ):
        X, mu, sigma = normalize(raw)
        value = cases[name]["value"]
        assert_allclose([mu, sigma], [value["mu"], value["sigma"]], rtol=1e-10)
        close(X[0], value["first_row"][-len(mu) :])


def costFunctionReg(theta, X, y, lam):
    """The lecture's cost, line by line, with column vectors."""
    m = len(y)
    h = 1 / (1 + np.exp(-(X @ theta)))
    J = (-y.T @ np.log(h) - (1 - y).T @ np.log(1 - h)) / m + lam / (2 * m) * np.sum(theta[1:] ** 2)
    grad = X.T @ (h - y) / m
    grad[1:] += lam / m * theta[1:]
    return J, grad


def test_fminunc_meets_or_beats_octave(folder, cases):
    for inputs, value in select(cases, 6, ["logistic"], "optimizer_run"):
        X, y, _ = design(folder, inputs)
        _, cost, flag = fminunc(
            lambda t, X=X, y=y, lam=inputs["lam"]: costFunctionReg(t, X, y[:, None], lam),
            np.zeros((X.shape[1], 1)),
            optimset(**inputs["options"]),
            nargout=3,
        )
        assert cost <= value["cost"] and flag > 0


def test_network(folder, cases):
    for inputs, value in select(cases, 3, ["neural_network"]):
        net = NeuralNetwork(inputs["layer_sizes"], classes=range(1, inputs["layer_sizes"][-1] + 1))
        if "params" in inputs:
            J, grad = net.cost_function(inputs["params"], inputs["X"], inputs["y"], inputs["lam"])
            close(grad, value["grad"])
        else:
            weights = load(folder / inputs["file"])
            theta = unroll(weights["Theta1"], weights["Theta2"])
            X = np.sin(np.arange(1, 4001)).reshape(10, 400, order="F")
            J, grad = net.cost_function(theta, X, inputs["y"], inputs["lam"])
            close(np.linalg.norm(grad), value["grad_norm"])
            close([grad[:5], grad[-5:]], [value["grad_first_5"], value["grad_last_5"]])
            assert_array_equal(net.predict(theta, X), value["predicted_labels"])
        close(J, value["cost"])


def test_curves(folder, cases):
    data = load(folder / "ex5data1.mat")
    for inputs, value in select(cases, 3, ["learning_curve", "validation_curve"]):
        X, y, prepare = design(folder, inputs)
        trace = learning_curve if "n_train" in inputs else validation_curve
        curve = trace(linear, X, y, prepare(data["Xval"]), data["yval"], inputs["lam"])
        close(curve.error_train, value["error_train"], 1e-9)
        close(curve.error_val, value["error_val"], 1e-8)
        close([fit.theta for fit in curve.fits], value["theta"], 1e-8)


def test_collaborative_filter(folder, cases):
    for inputs, value in select(cases, 4, ["collaborative_filtering"]):
        for name in inputs.get("files", ()):
            inputs = inputs | load(folder / name)
        model = CollaborativeFilter(*np.shape(inputs["Y"]), np.shape(inputs["X"])[1])
        observed = model.observed(inputs["Y"], inputs["R"])
        J, grad = model.cost_function(
            unroll(inputs["X"], inputs["Theta"]), *observed, inputs["lam"]
        )
        close(J, value["cost"])
        close(
            grad if "grad" in value else np.linalg.norm(grad),
            value.get("grad", value.get("grad_norm")),
        )
