"""The other public functions, small and large, beside what a user would otherwise call."""

import subprocess
import sys

import numpy as np
import scipy.optimize
from scipy.special import expit
from scipy.special import softmax as plain_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import costfn
from benchmarks import plain
from benchmarks.fits import dense
from benchmarks.timing import race, race_table
from costfn import features
from costfn.models import (
    blockwise,
    learning_curve,
    linear,
    logistic,
    one_vs_all,
    softmax,
    validation_curve,
)

IMPORT = """
import time
began = time.perf_counter()
import scipy.optimize
middle = time.perf_counter()
import costfn
print((time.perf_counter() - middle) / (middle - began))
"""


def contests(m, n):
    """Name, our call, the peer's name and its call."""
    raw, y = dense(logistic, m, n, True, seed=21)
    X, (x1, x2) = plain.ones(features.normalize(raw).X), raw[:, :2].T.copy()
    theta, args, cost = logistic.fit(X, y, 1).theta, (X, y, 1.0), plain.logistic_cost
    Theta, penalty = np.outer([1, -1, 0.5, 0], theta), np.diag([0] + [1] * n)
    labels = np.digitize(X @ theta + np.random.default_rng(0).logistic(size=m), [-1, 1])
    halves = X[: m // 2], y[: m // 2], X[m // 2 :], y[m // 2 :]
    spread, lams, sizes = blockwise(cost), (0.01, 0.1, 1, 10), (m // 8, m // 4, m // 3, m // 2)

    def descend():
        current, history = np.zeros(n + 1), []
        for _ in range(50):
            J, grad = cost(current, *args)
            history.append(J)
            current = current - 0.1 * grad

    def peer(lam=1):
        return LogisticRegression(alpha=lam, solver="newton-cholesky")

    def refit(rows, lam):
        fitted = peer(lam).fit(X[:rows, 1:], y[:rows])
        found = np.r_[fitted.intercept_, fitted.coef_[0]]
        return cost(found, X[:rows], y[:rows], 0), cost(found, *halves[2:], 0)

    def gradient(t):
        return cost(t, *args)[1]

    return [
        (
            "cost_function",
            lambda: logistic.cost_function(theta, *args),
            "NumPy",
            lambda: cost(theta, *args),
        ),
        ("blockwise", lambda: spread(theta, *args), "NumPy", lambda: cost(theta, *args)),
        (
            "predict",
            lambda: logistic.predict(theta, X),
            "NumPy",
            lambda: (expit(X @ theta) >= 0.5) * 1,
        ),
        (
            "softmax.predict_proba",
            lambda: softmax.predict_proba(Theta, X),
            "SciPy",
            lambda: plain_softmax(X @ Theta.T, 1),
        ),
        (
            "normal_equation",
            lambda: linear.normal_equation(*args),
            "`solve` on `X.T @ X`",
            lambda: np.linalg.solve(X.T @ X + penalty, X.T @ y),
        ),
        (
            "normal_equation",
            lambda: linear.normal_equation(X, y),
            "`lstsq`",
            lambda: np.linalg.lstsq(X, y, rcond=None),
        ),
        (
            "gradient_descent",
            lambda: costfn.gradient_descent(cost, 0 * theta, args, alpha=0.1, iterations=50),
            "A loop",
            descend,
        ),
        (
            "check_gradient",
            lambda: costfn.check_gradient(cost, theta, args),
            "`check_grad`",
            lambda: scipy.optimize.check_grad(lambda t: cost(t, *args)[0], gradient, theta),
        ),
        (
            "hessian",
            lambda: costfn.hessian(cost, theta, args),
            "`approx_fprime`",
            lambda: scipy.optimize.approx_fprime(theta, gradient),
        ),
        (
            "map_feature",
            lambda: features.map_feature(x1, x2),
            "NumPy",
            lambda: np.column_stack(
                [x1 ** (i - j) * x2**j for i in range(7) for j in range(i + 1)]
            ),
        ),
        (
            "poly_features",
            lambda: features.poly_features(x1, 8),
            "`vander`",
            lambda: np.vander(x1, 9, True)[:, 1:],
        ),
        (
            "normalize",
            lambda: features.normalize(raw),
            "NumPy",
            lambda: (raw - raw.mean(0)) / raw.std(0, ddof=1),
        ),
        (
            "one_vs_all.fit",
            lambda: one_vs_all.fit(X, labels, 1),
            "scikit-learn",
            lambda: OneVsRestClassifier(peer()).fit(X[:, 1:], labels),
        ),
        (
            "learning_curve",
            lambda: learning_curve(logistic, *halves, 1, sizes=sizes),
            "scikit-learn",
            lambda: [refit(rows, 1) for rows in sizes],
        ),
        (
            "validation_curve",
            lambda: validation_curve(logistic, *halves, lams),
            "scikit-learn",
            lambda: [refit(m // 2, lam) for lam in lams],
        ),
    ]


def main():
    race_table()
    for small, large in zip(contests(300, 8), contests(200_000, 40)):
        for size, (name, *sides) in (("300 x 8", small), ("200,000 x 40", large)):
            race(f"`{name}`, {size}", *sides, budget=0.5)
    command = [sys.executable, "-c", IMPORT]
    share = np.median([float(subprocess.check_output(command)) for _ in range(9)])
    print(f"\n`import costfn` adds {share:.1%} to `import scipy.optimize`.")
