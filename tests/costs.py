"""Hand-written costs and data, as users write them."""

import numpy as np
from scipy.optimize import rosen, rosen_der
from scipy.special import expit


def rosenbrock(theta):
    return rosen(theta), rosen_der(theta)


def logistic_cost(theta, X, y, lam=0.0):
    m, z = len(y), X @ theta
    w = np.r_[0, theta[1:]]
    J = np.logaddexp(0, (1 - 2 * y) * z).mean() + lam / (2 * m) * w @ w
    return J, X.T @ (expit(z) - y) / m + lam / m * w


def lecture_cost(theta, X, y, lam=0.0):
    """The literal form, which is NaN once h rounds to 0 or 1."""
    m, h = len(y), 1 / (1 + np.exp(-X @ theta))
    J = np.sum(-y * np.log(h) - (1 - y) * np.log(1 - h)) / m
    grad = X.T @ (h - y) / m
    grad[1:] += lam / m * theta[1:]
    return J + lam / (2 * m) * np.sum(theta[1:] ** 2), grad


def logistic_data(seed=0, m=100):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(m), rng.standard_normal((m, 2))]
    return X, (rng.random(m) < expit(X @ [1, 2, -1.5])).astype(float)


def logistic_optimum(X, y, lam=0.0):
    """theta and J from scikit-learn's Newton solver, on standardized columns if lam is 0."""
    from sklearn.linear_model import LogisticRegression

    features = X[:, 1:]
    mean, scale = features.mean(0), features.std(0) if not lam else 1.0
    model = LogisticRegression(alpha=lam, solver="newton-cholesky", tol=1e-12)
    w = model.fit((features - mean) / scale, y).coef_[0] / scale
    theta = np.r_[model.intercept_[0] - mean @ w, w]
    return theta, logistic_cost(theta, X, y, lam)[0]


def quadratic(n, condition=10.0):
    """A separable bowl with its minimum 0 at ones."""
    weights = np.geomspace(1, condition, n)
    return lambda theta: (weights @ (theta - 1) ** 2 / 2, weights * (theta - 1))


class Counted:
    """Records every theta and J."""

    def __init__(self, function):
        self.function, self.thetas, self.costs = function, [], []

    def __call__(self, theta, *args):
        output = self.function(theta, *args)
        self.thetas.append(theta.copy())
        self.costs.append(output[0] if isinstance(output, tuple) else output)
        return output
