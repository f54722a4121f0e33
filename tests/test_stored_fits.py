"""Fits pickled by each release still open whole, and today's pickles are plain data.

At a release that changes the format, run `python -m tests.test_stored_fits` to add its files.
"""

import copy
import io
import pickle
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import costfn
from costfn import models

STORED = Path(__file__).parent / "stored"
X = np.c_[np.cos(np.arange(12)), np.arange(12) / 6]
PAIRS = np.c_[np.arange(12) % 5, np.arange(12) % 4]
NUMBERS = np.arange(12) % 3
WORDS = np.array(["a", "b", "c"])[NUMBERS]


def built_in_fits():
    return [
        (models.linear.fit(X, NUMBERS, 1), X),
        (models.poisson.fit(X, NUMBERS, 1), X),
        (models.logistic.fit(X, NUMBERS > 0, 1), X),
        (models.softmax.fit(X, WORDS, 1), X),
        (models.one_vs_all.fit(X, WORDS, 1), X),
        (models.NeuralNetwork([2, 2, 3]).fit(X, WORDS, 1, max_iter=5), X),
        (models.CollaborativeFilter(5, 4, 1).fit(PAIRS, NUMBERS, 1, normalize=True), PAIRS),
    ]


def other_fits():
    def loss(z, y):
        return (z - y) ** 2, 2 * (z - y)

    with_ones = np.c_[np.ones(12), X]
    return [
        (models.LinearModel(loss).fit(X, NUMBERS, 1), X),
        (models.LinearModel(loss, inverse_link=np.tanh, name="poisson").fit(X, NUMBERS, 1), X),
        (models.logistic.fit(with_ones, np.minimum(NUMBERS, 1) + 7, 1), with_ones),
        (models.NeuralNetwork([2, 2, 1]).fit(X, NUMBERS > 0, 1, max_iter=5), X),
    ]


def contents(fit, rows):
    """All that a user can read from a fit."""
    result = fit.result
    return {
        **{name: getattr(fit, name, None) for name in ("name", "theta", "lam", "classes", "means")},
        **{name: getattr(result, name) for name in ("x", "fun", "jac", "message", "nit", "nfev")},
        "ending": [result.status.value, result.success, result.method, result.interrupted],
        "history": dict(vars(result.history)),
        "outputs": fit.predict(rows) if fit.classes is None else fit.predict_proba(rows),
    }


def store():
    fits, version = built_in_fits(), costfn.__version__
    records = [(fit, rows, fit.predict(rows), fit.result.fun) for fit, rows in fits]
    (STORED / f"fits-{version}.pickle").write_bytes(pickle.dumps(records, 4))
    store_whole()


def store_whole():
    records = [(fit, rows, contents(fit, rows)) for fit, rows in built_in_fits() + other_fits()]
    curve = models.validation_curve(models.linear, X, NUMBERS, X, NUMBERS, [1, 2])
    (STORED / f"whole-{costfn.__version__}.pickle").write_bytes(pickle.dumps((records, curve), 4))


def assert_whole(fit, rows, expected):
    found, expected = contents(fit, rows), dict(expected)
    assert_allclose(found.pop("outputs"), expected.pop("outputs"), rtol=1e-12, atol=1e-14)
    assert_equal(found, expected)
    assert type(fit) is (models.Fit if expected["means"] is None else models.RatingsFit)
    assert set(vars(fit)) == {field.name for field in fields(fit)}


@pytest.mark.parametrize("path", sorted(STORED.glob("fits-*")), ids=lambda path: path.stem)
def test_stored_fits_open(path):
    for fit, rows, predictions, J in pickle.loads(path.read_bytes()):
        if fit.classes is None:
            assert_allclose(fit.predict(rows), predictions, rtol=1e-12, atol=1e-14)
        else:
            assert_array_equal(fit.predict(rows), predictions)
            assert len(fit.predict_proba(rows)) == len(rows)
        assert fit.result.fun == J and len(fit.result.history) == fit.result.nit + 1
        assert fit.name in str(fit)
    assert sorted(fit.recommend(0)[0]) == [1, 2]


@pytest.mark.parametrize("path", sorted(STORED.glob("whole-*")), ids=lambda path: path.stem)
def test_stored_fits_lose_nothing_and_can_be_stored_again(path):
    records, curve = pickle.loads(path.read_bytes())
    for fit, rows, expected in records:
        assert_whole(fit, rows, expected)
        assert_whole(pickle.loads(pickle.dumps(fit)), rows, expected)
    assert [fit.lam for fit in curve.fits] == [1, 2] and curve.best == 1


def test_a_stored_fit_needs_no_import_first():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0][0].name)"
    old = (STORED / "fits-0.1.0.pickle").read_bytes()
    ran = subprocess.run([sys.executable, "-c", code], input=old, capture_output=True, check=True)
    assert ran.stdout.strip() == b"linear"


def test_no_file_takes_the_name_of_a_stand_in():
    for path in Path(models.__file__).parent.glob("_[a-z]*.py"):
        assert sys.modules[f"costfn.models.{path.stem}"].__file__ == str(path)


def is_plain(value):
    if isinstance(value, dict):
        return all(type(key) is str for key in value) and all(map(is_plain, value.values()))
    if isinstance(value, np.ndarray):
        return value.dtype != object
    if type(value) is tuple:
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str, np.float64)


def test_a_pickle_is_plain_data_under_a_public_name():
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            if not module.startswith("numpy"):
                named.add(f"{module}.{name}")
            return super().find_class(module, name)

    for fit, rows in built_in_fits() + other_fits():
        expected = contents(fit, rows)
        for twin in (Watching(io.BytesIO(pickle.dumps(fit))).load(), copy.deepcopy(fit)):
            assert_whole(twin, rows, expected)
            assert twin.columns == fit.columns
        state = fit.__getstate__()
        assert state["model"].pop("link") in (None, np.tanh) and is_plain(state)
    assert named == {"costfn.models.Fit", "costfn.models.RatingsFit"}


def test_a_newer_format_is_refused():
    fit = models.linear.fit(X, NUMBERS)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        copy.copy(fit).__setstate__(fit.__getstate__() | {"version": 99})


if __name__ == "__main__":
    store()
