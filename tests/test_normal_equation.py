import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures

from costfn.features import map_feature, normalize, poly_features
from costfn.models import linear


def exact(X, y, lam):
    with mpmath.workdps(80):
        A = mpmath.matrix(np.c_[np.ones(len(X)), X].tolist())
        penalty = lam * mpmath.diag([0] + [1] * X.shape[1])
        return np.array(mpmath.lu_solve(A.T * A + penalty, A.T * mpmath.matrix(y)), float).ravel()


@pytest.mark.parametrize("lam", [0, 0.5])
@pytest.mark.parametrize(("noise", "rtol"), [(1e-2, 1e-10), (1e-4, 1e-9), (1e-6, 1e-8)])
def test_collinear_series_like_longleys(lam, noise, rtol):
    rng = np.random.default_rng(0)
    trend = np.linspace(0, 1, 16)[:, None]
    X = (5 + trend + noise * rng.normal(size=(16, 6))) * [1e2, 4e5, 3e3, 2e3, 1e5, 2e3]
    y = 6e4 + 1e4 * trend[:, 0] + 300 * rng.normal(size=16)
    assert_allclose(linear.normal_equation(X, y, lam), exact(X, y, lam), rtol=rtol)


def test_raw_polynomial():
    x = np.linspace(-9, -3, 80)
    X, y = poly_features(x, 10), np.sin(x) + 0.01 * np.random.default_rng(0).normal(size=80)
    assert_allclose(linear.normal_equation(X, y), exact(X, y, 0), rtol=1e-5)
    fit = linear.fit(X, y)
    assert fit.result.success
    assert_allclose(fit.theta, exact(X, y, 0), rtol=1e-4)


@pytest.mark.parametrize(("m", "n"), [(30, 4), (5, 9), (1, 1), (20, 400)])
def test_the_shortest_of_several_solutions(m, n):
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 2, (m, n)), rng.normal(size=m)
    X = np.c_[X, X[:, 0], np.full(m, 0.3)]
    A = np.c_[np.ones(m), X]
    assert_allclose(linear.normal_equation(X, y), np.linalg.pinv(A, 1e-12) @ y, atol=1e-10)
    ridge = np.linalg.solve(A.T @ A + 2 * np.diag([0] + [1] * (n + 2)), A.T @ y)
    assert_allclose(linear.normal_equation(A, y, 2), ridge, atol=1e-10)
    assert linear.fit(X, y).result.success


def test_features():
    X = np.random.default_rng(0).normal(size=(9, 2))
    assert_allclose(map_feature(X[:, :1], X[:, 1], 5), PolynomialFeatures(5).fit_transform(X))
    assert_array_equal(map_feature(2, 3, 2), [[1, 2, 3, 4, 6, 9]])
    assert_array_equal(poly_features(np.array([200], "u1"), 3), [[200, 4e4, 8e6]])
    with pytest.raises(ValueError, match="Lower the degree"):
        map_feature(1, 2, 10**6)


def test_normalize():
    X = np.c_[np.ones(7), np.arange(7), np.full(7, 0.1)]
    scaled = normalize(X)
    assert_allclose(scaled.X, np.c_[np.ones(7), (np.arange(7) - 3) / np.sqrt(14 / 3), X[:, 2]])
    assert_allclose(scaled.apply([1, 3, 0.1]), [1, 0, 0.1])
    assert_array_equal(normalize([[4, 5]]).X, [[4, 5]])
    assert_allclose(normalize([1, 2, 3]).apply([2, 4]), [0, 2])
    with pytest.raises(ValueError, match=r"X\[1, 0\] is nan"):
        normalize([[1], [np.nan]])
