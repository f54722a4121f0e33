"""Exercise 4: check backpropagation, then train. Optional argument: the course folder."""

import numpy as np
from common import course_data, save
from sklearn.datasets import load_digits

import costfn
from costfn import plot
from costfn.models import NeuralNetwork
from costfn.octave import fmincg, optimset

data = course_data("ex4data1.mat")
if data is None:
    pixels, digits = load_digits(return_X_y=True)
    data = {"X": pixels / 16, "y": np.where(digits == 0, 10, digits)}  # The course calls 0 "10".
X, y, lam = data["X"], data["y"].ravel(), 1

net = NeuralNetwork([X.shape[1], 25, 10], classes=range(1, 11))
print(
    costfn.check_gradient(net.cost_function, net.initial_theta(), (X[::50], y[::50], lam)).message
)

params, costs = fmincg(
    lambda p: net.cost_function(p, X, y, lam), net.initial_theta(), optimset("MaxIter", 50)
)
print(
    f"fmincg, 50 iterations: J = {costs[-1]:.4f}, {np.mean(net.predict(params, X) == y):.1%} right"
)

fit = net.fit(X, y, lam, max_iter=200)
print(f"fit, 200 iterations:   J = {fit.result.fun:.4f}, {np.mean(fit.predict(X) == y):.1%} right")

plot.history(fit, label="fit")
save("ex4_neural_network")
