"""The scikit-learn estimators."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from costfn.estimators import Classifier, Regressor
from costfn.models import LinearModel, NeuralNetwork, linear, logistic, one_vs_all, poisson, softmax


def smooth_absolute(z, y):
    return np.hypot(1, z - y), (z - y) / np.hypot(1, z - y)


def log_loss(z, y):
    return np.logaddexp(0, (1 - 2 * y) * z), expit(z) - y


@pytest.mark.parametrize(
    "estimator",
    [
        Regressor(),
        Classifier(),
        Regressor(l1=0.5),
        Classifier(l1=0.5),
        Regressor(poisson),
        Regressor(LinearModel(smooth_absolute)),
        Classifier(one_vs_all),
        Classifier(LinearModel(log_loss, inverse_link=expit)),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    # That one runs only if SciPy was imported with SCIPY_ARRAY_API set.
    unpassed = [
        r for r in results if r["status"] != "passed" and "array_api" not in r["check_name"]
    ]
    assert len(results) > 50 and not [(r["check_name"], r["exception"]) for r in unpassed]


@pytest.mark.parametrize("ones", [False, True])
def test_regressors_agree_with_scikit_learn(ones):
    X, y = load_diabetes(return_X_y=True)
    X, weights = np.c_[np.ones(len(y)), X] if ones else X, 1 + np.arange(len(y)) % 3
    rate = PoissonRegressor(alpha=1 / weights.sum(), solver="newton-cholesky", tol=1e-12)
    for ours, peer in ((Regressor(), Ridge()), (Regressor(poisson), rate)):
        ours, peer = ours.fit(X, y, weights), peer.fit(X, y, weights)
        assert_allclose(ours.coef_, peer.coef_, rtol=1e-6, atol=1e-7)
        assert_allclose(ours.intercept_, peer.intercept_, rtol=1e-6)
        assert_allclose(ours.predict(X), peer.predict(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "first"), [(None, 0), (None, 50), (LinearModel(log_loss, inverse_link=expit), 50)]
)
def test_classifiers_agree_with_scikit_learn(model, first):
    iris = load_iris(as_frame=True)
    X, y = iris.data[first:], iris.target_names[iris.target][first:]
    ours = Classifier(model).fit(X, y)
    peer = LogisticRegression(solver="newton-cg", tol=1e-12).fit(X, y)
    for name in ("classes_", "feature_names_in_"):
        assert_array_equal(getattr(ours, name), getattr(peer, name))
    assert ours.coef_.shape == peer.coef_.shape
    assert_allclose(ours.coef_, peer.coef_, atol=1e-5)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-6)
    assert_array_equal(ours.predict(X), peer.predict(X))


def test_softmax_on_two_classes_has_one_score():
    X, y = load_iris(return_X_y=True)
    ours = Classifier(softmax).fit(X[50:], y[50:])
    assert_allclose(ours.decision_function(X), X @ ours.coef_[0] + ours.intercept_)


def test_a_network_with_its_own_order_of_classes():
    X, y = load_iris(return_X_y=True)
    network = Classifier(NeuralNetwork([4, 5, 3], classes=[2, 0, 1]), max_iter=60)
    pipeline = make_pipeline(StandardScaler(), network)
    assert cross_val_score(pipeline, X, y, cv=3).min() > 0.85
    assert_array_equal(pipeline.fit(X, y).predict_proba(X).argmax(axis=1), pipeline.predict(X))
    assert not hasattr(network, "coef_")


def test_an_offset_is_routed_through_a_pipeline():
    X, y = load_diabetes(return_X_y=True)
    offset = np.linspace(-1, 1, len(y))
    with config_context(enable_metadata_routing=True):
        model = Regressor(poisson).set_fit_request(offset=True).set_predict_request(offset=True)
        predicted = make_pipeline(model).fit(X, y, offset=offset).predict(X, offset=offset)
    assert_allclose(predicted, poisson.fit(X, y, 1, offset=offset).predict(X, offset=offset))


def test_refusals():
    X, y = load_iris(return_X_y=True)
    for estimator, message in [
        (Regressor(logistic), "Use Classifier"),
        (Classifier(linear), "Use Regressor"),
        (Regressor("poisson"), "Expected a row-wise model"),
    ]:
        with pytest.raises(TypeError, match=message):
            estimator.fit(X, y)
    with pytest.raises(ValueError, match="different indexes"):
        Regressor().fit(pd.DataFrame(X), y, pd.Series(y + 1)[::-1])
    assert not hasattr(Classifier(LinearModel(log_loss)), "predict_proba")
    assert clone(Regressor(poisson)).model is poisson


def test_the_extra_is_loaded_only_when_asked_for():
    code = (
        "import sys, costfn, costfn.models; assert 'sklearn' not in sys.modules; "
        "sys.modules['sklearn'] = None; costfn.estimators"
    )
    assert (
        b"costfn[sklearn]"
        in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
    )


@pytest.mark.parametrize("estimator", [Regressor(), Classifier()])
def test_the_inner_fit_knows_the_columns(estimator):
    frame, y = load_iris(return_X_y=True, as_frame=True)
    fitted = clone(estimator).fit(frame, y)
    assert_allclose(fitted.fit_.predict(frame.iloc[:, ::-1]), fitted.predict(frame))
    assert fitted.fit(frame.values, y).fit_.columns.names is None


@pytest.mark.parametrize("estimator", [Regressor(), Classifier()])
def test_score_takes_a_routed_offset(estimator):
    rng = np.random.default_rng(3)
    X, offset = rng.normal(size=(80, 2)), rng.choice([-9.0, 9.0], 80)
    y = offset > 0 if isinstance(estimator, Classifier) else offset + 1
    with config_context(enable_metadata_routing=True):
        routed = clone(estimator).set_fit_request(offset=True).set_score_request(offset=True)
        assert_allclose(cross_val_score(routed, X, y, params={"offset": offset}, cv=2), 1)
    with pytest.raises(ValueError, match="score got none"):
        clone(estimator).fit(X, y, offset=offset).score(X, y)
