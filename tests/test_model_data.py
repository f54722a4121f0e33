"""However the same data is passed, a model gives the same answer, or a clear error."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge

from costfn.features import map_feature, normalize, poly_features
from costfn.models import (
    CollaborativeFilter,
    NeuralNetwork,
    blockwise,
    learning_curve,
    linear,
    logistic,
    one_vs_all,
    poisson,
    softmax,
    validation_curve,
)
from costfn.testing import assert_gradient, problems
from tests.costs import logistic_cost
from tests.test_models import ones, sample, spoiled

X, Z, Y = sample(80, 3)
X = X * [1, 5, 0.2] + 2
FRAME = pd.DataFrame(X, columns=["age", "dose", "mass"])
MODELS = [linear, logistic, poisson, softmax, one_vs_all, NeuralNetwork([3, 2, 2])]
every_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def outputs(fit, rows):
    return np.asarray(fit.predict(rows) if fit.classes is None else fit.predict_proba(rows))


def quick_fit(model, X, y=Y):
    return model.fit(X, y, 1, max_iter=8)


# Every way of passing the data.


def named(X, order):
    return pd.DataFrame(X).add_prefix("c").iloc[:, order]


def shuffled(how):
    def form(X, y, order):
        table = named(X, order).assign(key=np.random.default_rng(0).permutation(len(y)))
        frame, labels = (dd.from_pandas(part, 3) for part in (table, table[["key"]].assign(y=y)))
        whole = dd.from_pandas(table.assign(y=y), 3)
        moved = frame.merge(labels, on="key") if how == "merge" else getattr(whole, how)("key")
        return moved[list(table.columns[:-1])], moved["y"]

    return form


def repeated_entries(X):
    """Each entry as two halves, with the columns in reverse."""
    m, n = X.shape
    columns = np.tile(np.arange(n)[::-1], 2 * m)
    halves = np.tile(X[:, ::-1] / 2, 2).ravel()
    return scipy.sparse.csr_array((halves, columns, np.arange(m + 1) * 2 * n), shape=X.shape)


WAYS = {
    "list": lambda X, y, order: (X.tolist(), y.tolist()),
    "ones": lambda X, y, order: (ones(X), y[:, None]),
    "unmasked": lambda X, y, order: (np.ma.masked_invalid(X), np.ma.masked_invalid(y)),
    "frame": lambda X, y, order: (named(X, order), pd.Series(y)),
    "sorted frame": lambda X, y, order: (named(X, order)[::-1], pd.Series(y)[::-1]),
    "sparse": lambda X, y, order: (scipy.sparse.coo_array(X), y),
    "repeated entries": lambda X, y, order: (repeated_entries(X), y),
    "dask": lambda X, y, order: (da.from_array(X, (4, 2)), da.from_array(y, 5)),
    "dask y": lambda X, y, order: (named(X, order), dd.from_pandas(pd.Series(y), 2)),
    **{how: shuffled(how) for how in ("merge", "sort_values", "set_index", "shuffle")},
}


@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=5)
@given(st.data())
def test_every_way_gives_the_same_fit(way, data):
    m, n = data.draw(st.integers(12, 30)), data.draw(st.integers(2, 4))
    X, z, y = sample(m, n, seed=data.draw(st.integers(0, 1000)))
    y[:2] = 0, 1
    model, y, peer = data.draw(
        st.sampled_from(
            [
                (linear, z + y, Ridge(1)),
                (logistic, y, LogisticRegression(solver="newton-cholesky", tol=1e-10)),
                (poisson, y, PoissonRegressor(alpha=1 / m, solver="newton-cholesky", tol=1e-10)),
            ]
        )
    )
    peer.fit(X, y)
    expected = peer.predict_proba(X)[:, 1] if model is logistic else peer.predict(X)
    fit = model.fit(*WAYS[way](X, y, data.draw(st.permutations(range(n)))), 1)
    order = data.draw(st.permutations(range(n)))
    forms = [X, ones(X), X.tolist(), repeated_entries(X), da.from_array(X, 7), pd.DataFrame(X)]
    if fit.columns.names:
        forms = [named(X, order), dd.from_pandas(named(X, order), 2)]
    assert fit.result.success
    for form in forms:
        assert_allclose(outputs(fit, form), expected, atol=1e-4)


@given(problems("classes"))
def test_drawn_classes_suit_softmax(problem):
    theta, X, y, lam = problem
    assert set(y) == {0, 1, 2}
    assert_gradient(softmax.cost_function, theta, (X, y, lam))


# Columns.


@every_model
def test_columns_are_matched_by_name(model):
    fit = pickle.loads(pickle.dumps(quick_fit(model, FRAME)))
    assert (fit.columns.count, fit.columns.ones, fit.columns.names) == (3, False, tuple(FRAME))
    expected, turned = outputs(fit, X), FRAME[["mass", "age", "dose"]]
    with_ones = turned.assign(one=1)[["one", *turned]]
    for rows in (turned, with_ones, dd.from_pandas(with_ones, 2), pd.DataFrame(X)):
        assert_allclose(outputs(fit, rows), expected, rtol=1e-12)
    assert_allclose(outputs(fit, turned.iloc[5]), expected[5:6], rtol=1e-12)
    for rows, match in [
        (turned.rename(columns={"age": "year"}), "missing: 'age'; not seen in training: 'year'"),
        (FRAME[["age", "dose"]], "missing: 'mass'"),
        (FRAME.assign(one=1), "not seen in training: 'one'"),
        (FRAME.reset_index(), r"all ones, but X\[0, 0\] is 0"),
        (spoiled(ones(X), (70, 0), 2), r"all ones, but X\[70, 0\] is 2"),
        (scipy.sparse.csr_array(np.c_[X, X[:, 0]]), "all ones"),
        (da.from_array(spoiled(ones(X), (70, 0), 2), 30), r"X\[70, 0\] is 2"),
        (turned.assign(age=spoiled(X[:, 0], 7, np.nan)), r"X\[7, 1\] is nan"),
    ]:
        with pytest.raises(ValueError, match=match):
            outputs(fit, rows)


def test_numbered_and_repeated_names():
    fit = linear.fit(pd.DataFrame(X), Z)
    assert_allclose(fit.predict(pd.DataFrame(X)[[2, 0, 1]]), Z)
    assert_allclose(fit.predict(pd.DataFrame(ones(X))), Z)
    assert_allclose(fit.predict(FRAME), Z)
    twice = FRAME.set_axis(["a", "a", "b"], axis=1)
    fit = linear.fit(twice, Z)
    assert_allclose(fit.predict(twice), Z)
    with pytest.raises(ValueError, match="names repeat"):
        fit.predict(twice.iloc[:, ::-1])


def test_a_fit_with_the_ones_takes_them_anywhere_by_name():
    fit = linear.fit(FRAME.assign(const=1.0)[["const", *FRAME]], Z)
    assert fit.columns.ones
    for rows in (FRAME.assign(const=1.0), FRAME.iloc[:, ::-1]):
        assert_allclose(fit.predict(rows), Z)


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, da.asarray])
@pytest.mark.parametrize(
    ("model", "lam", "peer"),
    [
        (linear, 0, LinearRegression()),
        (linear, 2, Ridge(2)),
        (logistic, 1, LogisticRegression(solver="newton-cholesky", tol=1e-10)),
    ],
)
def test_a_flag_that_never_varied_in_training(model, lam, peer, form, place):
    train, new = (np.insert(X, place, flag, axis=1) for flag in (1, np.arange(80) % 2))
    peer.fit(train, Y)
    expected = peer.predict_proba(new)[:, 1] if model is logistic else peer.predict(new)
    assert_allclose(outputs(model.fit(form(train), Y, lam), form(new)), expected, atol=1e-4)


def test_the_plain_formulas_take_any_first_column():
    theta = np.array([1.0, -2, 3])
    assert_allclose(linear.predict(theta, X), X @ theta)
    assert_allclose(linear.cost_function(theta, X, Z)[0], np.mean((X @ theta - Z) ** 2) / 2)


def test_a_fit_takes_no_other_column_for_the_ones():
    for attempt in (
        lambda: linear.fit(X, Z, theta0=np.zeros(3)),
        lambda: softmax.fit(X, Y, theta0=np.zeros((2, 3))),
        lambda: NeuralNetwork([2, 2, 2]).fit(X, Y),
    ):
        with pytest.raises(ValueError, match="first column is not all ones"):
            attempt()


def test_ratings_are_matched_by_name():
    table = pd.DataFrame({"item": np.arange(12) % 4, "user": np.arange(12) // 4})
    model, ratings, turned = CollaborativeFilter(4, 3, 1), Z[:12], table[["user", "item"]]
    fit = model.fit(table, ratings, 0.1, normalize=True)
    assert_array_equal(fit.predict(turned), fit.predict(table.to_numpy()))
    assert fit.predict([3, 1]) == fit.predict(table)[7]
    curve = validation_curve(model, table, ratings, turned, ratings, [0.1], normalize=True)
    assert_allclose(curve.error_val, np.sum((fit.predict(table) - ratings) ** 2) / 2)
    with pytest.raises(TypeError, match="in memory"):
        model.fit(dd.from_pandas(table, 2), ratings)


def test_features_and_curves_match_by_name():
    turned, scaling = FRAME[["dose", "mass", "age"]], pickle.loads(pickle.dumps(normalize(FRAME)))
    standard = (X - X.mean(0)) / X.std(0, ddof=1)
    assert_allclose(scaling.apply(turned), standard)
    assert_allclose(scaling.apply(turned.iloc[3]), standard[3])
    with pytest.raises(ValueError, match="missing: 'age'"):
        scaling.apply(turned.rename(columns={"age": "year"}))
    for curve in (
        validation_curve(logistic, FRAME, Y, turned, Y, [1]),
        learning_curve(logistic, FRAME, Y, dd.from_pandas(turned, 2), Y, 1, sizes=[80]),
    ):
        assert_allclose(curve.error_val, curve.error_train)
    curve = validation_curve(linear, ones(X), Z, np.c_[np.zeros(80), X], Z, [0])
    assert_allclose(curve.error_val, 0, atol=1e-20)


# Rows.


def entries(model):
    theta = quick_fit(model, X).theta
    return [
        lambda X, y: quick_fit(model, X, y),
        lambda X, y: model.cost_function(theta, X, y),
        lambda X, y: learning_curve(model, X, y, FRAME, Y, 1, sizes=[60], max_iter=2),
        lambda X, y: validation_curve(model, FRAME, Y, X, y, [1], max_iter=2),
    ]


def spread(X, y):
    return blockwise(logistic_cost)(np.zeros(3), X, y)


@every_model
def test_rows_that_cannot_be_trusted(model):
    gap = np.arange(80) == 66
    hidden_X, hidden_y = np.ma.array(X, mask=np.outer(gap, [0, 1, 0])), np.ma.array(Y, mask=gap)
    turned, objects = pd.Series(Y)[::-1], Y.astype(object)
    for data, match in [
        ((FRAME, turned), "row 0 is 0 in X but 79 in y"),
        ((dd.from_pandas(FRAME, 2), turned), "different indexes"),
        ((dd.from_pandas(FRAME, 2), dd.from_pandas(turned, 3, sort=False)), "different indexes"),
        ((hidden_X, Y), r"X\[66, 1\] is masked"),
        ((list(hidden_X), Y), r"X\[66, 1\] is masked"),
        ((da.from_array(hidden_X, (50, 2)), Y), r"X\[66, 1\] is masked"),
        ((X, hidden_y), r"y\[66\] is masked"),
        ((da.from_array(X, 50), da.from_array(hidden_y, 30)), r"y\[66\] is masked"),
        ((spoiled(X.astype(object), (66, 2), pd.NA), Y), r"X\[66, 2\] is nan"),
        ((X, spoiled(objects, 66, None).tolist()), r"y\[66\]"),
        ((X, spoiled(objects, 66, pd.NA)), r"y\[66\]"),
        ((X, pd.Series(Y).astype("Int8").mask(gap)), r"y\[66\]"),
        ((X, pd.Series(Y > 0, dtype="boolean").mask(gap)), r"y\[66\]"),
    ]:
        for entry in [*entries(model), spread] if model is logistic else entries(model)[:2]:
            with pytest.raises(ValueError, match=match):
                entry(*data)


@pytest.mark.parametrize(
    "y",
    [
        ["x", float("nan"), "y", "x"],
        pd.Series(["x", None, "y", "x"], dtype="string"),
        pd.Series(["x", None, "y", "x"], dtype="category"),
        np.array(["2020-01", "NaT", "2020-02", "2020-01"], "datetime64[M]"),
    ],
)
def test_missing_labels_of_other_kinds(y):
    for model in (logistic, one_vs_all):
        with pytest.raises(ValueError, match=r"y\[1\] is .*missing"):
            model.fit(X[:4], y, 1)


def test_equal_indexes_of_other_dtypes_pass():
    assert linear.fit(FRAME, pd.Series(Z, pd.Index(range(80), "Int64"))).result.success


def test_features_refuse_rows_that_cannot_be_trusted():
    hidden = np.ma.array(Z, mask=np.arange(80) == 9)
    for attempt in (
        lambda: normalize(hidden),
        lambda: normalize(Z).apply(hidden),
        lambda: poly_features(hidden, 2),
        lambda: map_feature(Z, hidden),
        lambda: CollaborativeFilter.observed(hidden[:, None], np.ones((80, 1))),
    ):
        with pytest.raises(ValueError, match=r"\[9.* is masked"):
            attempt()
    with pytest.raises(ValueError, match="x1 and x2 have different indexes"):
        map_feature(FRAME.age, FRAME.dose.sort_values())
    moved = dd.from_pandas(FRAME.assign(twice=2 * FRAME.age, key=np.arange(80) % 7), 8).shuffle(
        "key"
    )
    mapped = map_feature(moved.age, moved.twice, 1)
    assert_array_equal(2 * mapped[:, 1], mapped[:, 2])


# Sparse matrices.


@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_a_sparse_matrix_is_never_rearranged(kind, dtype):
    dense = 2 * np.round(X * 3)
    rows = repeated_entries(dense if kind is scipy.sparse.csr_array else dense.T)
    given = kind((rows.data.astype(dtype), rows.indices, rows.indptr), shape=dense.shape)
    before = [part.copy() for part in (given.data, given.indices, given.indptr)]

    def meddling(theta, X, y, lam):
        X.sum_duplicates()
        return logistic_cost(theta, X.toarray(), y, lam)

    for model in MODELS:
        fit = quick_fit(model, given)
        assert_allclose(outputs(fit, given), outputs(fit, dense), rtol=1e-9)
    assert_allclose(
        linear.normal_equation(given, Z), np.linalg.lstsq(ones(dense), Z, rcond=None)[0]
    )
    theta = np.full(3, 0.01)
    assert_allclose(
        blockwise(meddling)(theta, given, Y, 1)[1], logistic_cost(theta, dense, Y, 1)[1]
    )
    for part, expected in zip((given.data, given.indices, given.indptr), before):
        assert_array_equal(part, expected)


def test_flat_sparse_arrays():
    flat = scipy.sparse.coo_array
    assert_allclose(linear.fit(X, Z).predict(flat(X[4])), Z[4:5])
    fit = linear.fit(flat(Z), flat(3 * Z + 1))
    assert_allclose(fit.theta, [1, 3])
    assert_allclose(fit.predict(flat(Z[:2])), 3 * Z[:2] + 1)
