"""Exercise 2, ported line by line, columns and all. Optional argument: the course folder."""

import numpy as np
from common import course_data, save

from costfn import plot
from costfn.octave import fminunc, optimset


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def costFunction(theta, X, y):
    m = len(y)
    h = sigmoid(X @ theta)
    J = (-y.T @ np.log(h) - (1 - y).T @ np.log(1 - h)) / m
    grad = X.T @ (h - y) / m
    return J, grad


data = course_data("ex2data1.txt")
if data is None:
    rng = np.random.default_rng(0)
    scores = rng.uniform(30, 100, (100, 2))
    data = np.c_[scores, scores.sum(axis=1) + rng.logistic(0, 5, 100) > 125]
X, y = np.c_[np.ones(len(data)), data[:, :2]], data[:, 2:]

options = optimset("GradObj", "on", "MaxIter", 400)
theta, cost, flag = fminunc(lambda t: costFunction(t, X, y), np.zeros((3, 1)), options, nargout=3)
print(f"Cost {cost:.6f} at theta = {theta.ravel()}, exit flag {flag}")
print(f"Chance of admission with scores 45 and 85: {sigmoid([1, 45, 85] @ theta).item():.3f}")

plot.decision_boundary(theta, X, y).set(xlabel="exam 1", ylabel="exam 2")
save("ex2_logistic_regression")
