"""Straightforward NumPy costs, as a user would write them."""

import numpy as np
from scipy.special import expit


def logistic_cost(theta, X, y, lam):
    m, z, w = len(y), X @ theta, np.r_[0, theta[1:]]
    J = np.logaddexp(0, (1 - 2 * y) * z).mean() + lam / (2 * m) * w @ w
    return J, (X.T @ (expit(z) - y) + lam * w) / m


def network_cost(theta, hidden, X, Y, lam):
    """One hidden layer. X has the ones, and Y is one-hot."""
    m, cut = len(X), hidden * X.shape[1]
    W1, W2 = (
        part.reshape(-1, k).T for part, k in zip(np.split(theta, [cut]), (hidden, Y.shape[1]))
    )
    a = np.c_[np.ones(m), expit(X @ W1.T)]
    h = expit(a @ W2.T)
    squares = np.sum(W1[:, 1:] ** 2) + np.sum(W2[:, 1:] ** 2)
    J = -np.sum(Y * np.log(h) + (1 - Y) * np.log(1 - h)) + lam / 2 * squares
    grads = [(((h - Y) @ W2) * a * (1 - a))[:, 1:].T @ X, (h - Y).T @ a]
    for grad, W in zip(grads, (W1, W2)):
        grad[:, 1:] += lam * W[:, 1:]
    return J / m, np.concatenate([grad.ravel("F") for grad in grads]) / m


def ratings_cost(theta, Y, R, lam):
    features = len(theta) // sum(Y.shape)
    items, users = (part.reshape(features, -1).T for part in np.split(theta, [len(Y) * features]))
    errors = (items @ users.T - Y) * R
    grad = np.r_[(errors @ users).ravel("F"), (errors.T @ items).ravel("F")]
    return (np.sum(errors**2) + lam * theta @ theta) / 2, grad + lam * theta


def network_data(m, inputs=400, classes=10, seed=0):
    """Noisy copies of one pattern per class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=m)
    return 0.3 * rng.random((classes, inputs))[y] + 0.5 * rng.standard_normal((m, inputs)), y


def ones(X):
    return np.c_[np.ones(len(X)), X]
