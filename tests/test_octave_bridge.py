"""These run real GNU Octave."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costfn import compare, minimize
from costfn.octave import OctaveError, check_port, function, load, stop
from tests.costs import logistic_cost, logistic_data, logistic_optimum

pytestmark = pytest.mark.skipif(
    not shutil.which("octave") and not os.environ.get("COSTFN_REQUIRE_OCTAVE"),
    reason="GNU Octave is not installed",
)

SOURCES = {
    "squash": "function g = squash(z)\n g = 1 ./ (1 + exp(-z));\nend",
    "cost": """function [J, grad] = cost(theta, X, y, lambda)
        m = rows(y); h = squash(X * theta); w = [0; theta(2:end)];
        J = (-y' * log(h) - (1 - y)' * log(1 - h) + lambda / 2 * w' * w) / m;
        grad = (X' * (h - y) + lambda * w) / m;
    end""",
    "layer": """function [J, grad] = layer(theta, X, y)
        E = X * reshape(theta, 3, 2) - (y == 1:2);
        J = sumsq(E(:)) / 2; grad = X' * E; grad = grad(:);
    end""",
    "describe": "function [a, b] = describe(x)\n a = class(x); b = size(x);\nend",
    "broken": "function J = broken(x)\n J = ones(2) * ones(3);\nend",
}
X, Y = logistic_data()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    # Quotes and semicolons in a path must stay text.
    path = tmp_path_factory.mktemp("m") / 'it\'s; error(1) "x"'
    path.mkdir()
    for name, source in SOURCES.items():
        (path / f"{name}.m").write_text(source)
    yield path
    stop()


def test_minimize_and_compare_take_an_m_file(folder):
    cost = function(folder / "cost.m")
    result = minimize(cost, np.zeros(3), (X, Y.astype("u1"), 1))
    assert result.success
    assert_allclose(result.x, logistic_optimum(X, Y, 1)[0], rtol=1e-6)
    assert compare(cost, np.zeros(3), (X, Y, 1), methods=["L-BFGS"]).rows[0].result.success


def test_arguments_errors_and_edits(folder, tmp_path):
    kind, size = function(folder / "describe.m")(np.arange(4))
    assert (kind, size.tolist()) == ("double", [4, 1])
    with pytest.raises(OctaveError, match="nonconformant"):
        function(folder / "broken.m")(1)
    for factor in (2, 3):
        (tmp_path / "squash.m").write_text(f"function g = squash(z)\n g = {factor} * z;\nend")
        assert function(tmp_path / "squash.m")(1) == factor
    assert function(folder / "squash.m")(0) == 0.5


def test_without_octave(folder, monkeypatch):
    stop()
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("OCTAVE_EXECUTABLE", raising=False)
    with pytest.raises(OctaveError, match="apt install octave"):
        function(folder / "cost.m")


def with_penalty(extra):
    def port(theta, X, y, lam):
        J, grad = logistic_cost(theta, X, y)
        w = extra(theta)
        return J + lam / 200 * w @ theta, grad + lam / 100 * w

    return port


def broadcasting(theta, X, y, lam):
    z = X @ theta
    J = np.mean(np.logaddexp(0, z) - y * z) + lam / 200 * theta[1:] @ theta[1:]
    return J, logistic_cost(theta, X, y.ravel(), lam)[1]


@pytest.mark.parametrize(
    ("port", "y", "words"),
    [
        (logistic_cost, Y, "matches"),
        (with_penalty(lambda theta: theta), Y, "off by one"),
        (with_penalty(lambda theta: theta * [0, 0, 1]), Y, "off by one"),
        (with_penalty(lambda theta: theta * [0, 2, 2]), Y, "missing factor in the term"),
        (lambda *a: (logistic_cost(*a)[0], 100 * logistic_cost(*a)[1]), Y, "100 times"),
        (broadcasting, Y[:, None], "broadcasting"),
    ],
)
def test_check_port(folder, port, y, words):
    report = check_port(port, folder / "cost.m", np.zeros(3), X, y, 3)
    assert report.ok == (words == "matches") and words in report.message


@pytest.mark.parametrize(
    ("read", "write", "first", "words"),
    [
        ("F", "F", 1, "matches"),
        ("F", "C", 1, "row-major"),
        ("C", "C", 1, "row-major"),
        ("F", "F", 0, "off by one"),
    ],
)
def test_check_port_on_matrices(folder, read, write, first, words):
    def port(theta, X, y):
        E = X @ theta.reshape(3, 2, order=read) - (y[:, None] == [first, first + 1])
        return np.sum(E**2) / 2, (X.T @ E).ravel(write)

    assert words in check_port(port, folder / "layer.m", np.zeros(6), X, Y + 1).message


@pytest.mark.parametrize("option", ["-text", "-v6", "-v7", "-zip"])
def test_load_reads_what_octave_saves(tmp_path, option):
    script = f"""
        z = [1+2i, 3]; f = single(2i); e = struct(); s = struct('a', {{1, 'x'}}); t = 'a # b';
        p = eye(3)(:, [2 3 1]); sz = sparse([0 2i; 1 0]); r = 1:-0.1:0.7; c = {{[], {{int8(-3)}}}};
        d = diag([1 2]); k = find([0 1 1]); n = zeros(3, 0); w = ['ab'; 'cd'];
        save {option} saved.mat"""
    subprocess.run(
        ["octave", "-qf", "--eval", script], cwd=tmp_path, check=True, capture_output=True
    )
    found = load(tmp_path / "saved.mat")
    assert_array_equal(found["z"], [[1 + 2j, 3]])
    assert (found["f"].dtype, found["e"], found["t"]) == (np.complex64, {}, "a # b")
    assert found["s"][0, 1] == {"a": "x"} and found["w"] == ["ab", "cd"]
    assert_array_equal(found["p"], np.eye(3)[:, [1, 2, 0]])
    assert_array_equal(found["sz"].toarray(), [[0, 2j], [1, 0]])
    assert_allclose(found["r"], [[1, 0.9, 0.8, 0.7]])
    assert found["c"][0, 1][0, 0].dtype == np.int8 and found["n"].shape == (3, 0)
    assert_array_equal(found["d"], [[1, 0], [0, 2]])
    assert_array_equal(found["k"], [[2, 3]])
