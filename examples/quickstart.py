"""Minimize a hand-written logistic cost on the raw Wisconsin breast-cancer data."""

import numpy as np
import scipy.optimize
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

import costfn


def cost_function(theta, X, y, lam):
    m, z, w = len(y), X @ theta, np.r_[0, theta[1:]]
    J = np.logaddexp(0, (1 - 2 * y) * z).mean() + lam / (2 * m) * w @ w
    return J, (X.T @ (expit(z) - y) + lam * w) / m


features, y = load_breast_cancer(return_X_y=True)
X = np.c_[np.ones(len(y)), features]
theta0 = np.zeros(X.shape[1])

result = costfn.minimize(cost_function, theta0, args=(X, y, 1.0))
print(result)
print(f"Training accuracy: {np.mean((X @ result.x >= 0) == y):.1%}")

plain = scipy.optimize.minimize(cost_function, theta0, (X, y, 1.0), "L-BFGS-B", jac=True)
print(f"Plain SciPy L-BFGS-B: success={plain.success} at J = {plain.fun:.4f}")
