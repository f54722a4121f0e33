"""The layers and the public names."""

import ast
import inspect
from graphlib import TopologicalSorter
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import costfn

PACKAGE = Path(costfn.__file__).parent
# From the bottom up. Names in one tuple may import each other, and the tuples of one row may not.
LAYERS = [
    [("_inputs", "_result", "_thresholds", "_threads", "_progress", "_tables")],
    [("_problem",)],
    [("_measure",)],
    [("_descent",)],
    [("_solvers",), ("_verdict",), ("_diagnose",)],
    [("_driver",)],
    [("_constraints",)],
    [("_constrained",)],
    [("_run",)],
    [("_minimize", "_verify", "_derivatives", "_hess_inv")],
    [("_uncertainty",), ("_multistart", "_starts")],
    [("_squares", "_least_squares", "_curve_fit")],
    [("models", "features")],
    [
        (
            "__init__",
            "octave",
            "plot",
            "testing",
            "problems",
            "estimators",
            "_compare",
            "_benchmark",
            "_contenders",
            "_drawing",
        )
    ],
]
PLACES = {name: (k, group) for k, row in enumerate(LAYERS) for group in row for name in group}


def imports():
    """For each module, the modules of costfn that it imports, in functions too."""
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        name = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        graph[name.removesuffix(".__init__")] = {
            node.module.removeprefix("costfn.")
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module.startswith("costfn.")
        }
    return graph


def test_imports_point_down():
    for module, imported in imports().items():
        own = PLACES[module.split(".")[0]]
        for other in imported:
            place = PLACES[other.split(".")[0]]
            assert place == own or place[0] < own[0], (module, other)


def test_no_imports_run_in_a_circle():
    TopologicalSorter(imports()).prepare()


@pytest.mark.parametrize(
    "part", ["", "estimators", "features", "models", "octave", "plot", "problems", "testing"]
)
def test_public_names_have_docstrings(part):
    module = getattr(costfn, part) if part else costfn
    for name in module.__all__:
        thing = getattr(module, name)
        assert inspect.getdoc(thing), name
        owner = thing if inspect.isclass(thing) else type(thing)
        for label, method in inspect.getmembers(owner, inspect.isfunction):
            assert label.startswith("_") or inspect.getdoc(method), f"{name}.{label}"


def test_version():
    assert costfn.__version__ == version("costfn")


def test_annotations_may_name_what_only_a_type_checker_imports():
    def cost(theta: Vector, X: Matrix, y: Vector):  # noqa: F821
        return np.mean((X @ theta - y) ** 2)

    def line(x: Vector, slope: Scalar):  # noqa: F821
        return slope * x

    def callback(x: Vector):  # noqa: F821
        seen.append(x)

    x, seen = np.arange(1.0, 9), []
    args = x[:, None], 2 * x
    result = costfn.minimize(costfn.models.blockwise(cost), [0.0], args, callback=callback)
    assert seen and result.x == pytest.approx([2])
    assert costfn.curve_fit(line, x, 2 * x + (-1) ** x * 1e-9)[0] == pytest.approx([2])
