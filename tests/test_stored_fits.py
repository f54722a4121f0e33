"""Fits pickled by each release still open and predict the same.

At a release that changes the format, run `python -m tests.test_stored_fits` to add its file.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costfn
from costfn import models

STORED = Path(__file__).parent / "stored"
X = np.c_[np.cos(np.arange(12)), np.arange(12) / 6]
PAIRS = np.c_[np.arange(12) % 5, np.arange(12) % 4]


def store():
    numbers = np.arange(12) % 3
    words = np.array(["a", "b", "c"])[numbers]
    fits = [
        (models.linear.fit(X, numbers, 1), X),
        (models.poisson.fit(X, numbers, 1), X),
        (models.logistic.fit(X, numbers > 0, 1), X),
        (models.softmax.fit(X, words, 1), X),
        (models.one_vs_all.fit(X, words, 1), X),
        (models.NeuralNetwork([2, 2, 3]).fit(X, words, 1, max_iter=5), X),
        (models.CollaborativeFilter(5, 4, 1).fit(PAIRS, numbers, 1, normalize=True), PAIRS),
    ]
    records = [(fit, rows, fit.predict(rows), fit.result.fun) for fit, rows in fits]
    (STORED / f"fits-{costfn.__version__}.pickle").write_bytes(pickle.dumps(records, 4))


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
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


if __name__ == "__main__":
    store()
