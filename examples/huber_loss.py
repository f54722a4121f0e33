"""Your own loss on the fast path: robust regression in three lines, timed beside a built-in."""

import time

import numpy as np

from costfn.models import LinearModel, linear, logistic


def huber_loss(z, y):
    residual = z - y
    slope = np.clip(residual, -1, 1)
    return slope * (residual - slope / 2), slope


huber = LinearModel(huber_loss)

rng = np.random.default_rng(0)
X, truth = rng.standard_normal((300_000, 50)), rng.standard_normal(50) / 5
y = X @ truth + rng.standard_normal(len(X))
y[::50] += 300 * X[::50, 0]  # One row in 50 is garbage.

for model, target in ((huber, y), (linear, y), (logistic, y > 0)):
    began = time.perf_counter()
    fit = model.fit(X, target, lam=1)
    report = f"{model}: {fit.result.status} in {time.perf_counter() - began:.2f} s"
    if model is not logistic:
        report += f", largest error in a weight {abs(fit.theta[1:] - truth).max():.2f}"
    print(report)
