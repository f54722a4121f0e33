"""Exercise 5: learning and validation curves. Optional argument: the course folder."""

import numpy as np
from common import course_data, panels, save

from costfn import plot
from costfn.features import normalize, poly_features
from costfn.models import learning_curve, linear, validation_curve

data = course_data("ex5data1.mat")
if data is None:
    rng = np.random.default_rng(0)
    level = rng.uniform(-50, 40, 33)
    flow = 5 * np.exp(level / 20) + rng.normal(0, 2, 33)
    data = {"X": level[:12], "y": flow[:12], "Xval": level[12:], "yval": flow[12:]}
x, y, x_val, y_val = (data[name] for name in ("X", "y", "Xval", "yval"))
scaling = normalize(poly_features(x, 8))


def features(x):
    return scaling.apply(poly_features(x, 8))


straight = learning_curve(linear, x, y, x_val, y_val)
by_lam = validation_curve(linear, scaling.X, y, features(x_val), y_val)
print(by_lam)
print(f"Best lam: {by_lam.best:g}")

left, middle, right = panels(3)
plot.curve(straight, ax=left).set_title("A straight line has high bias")
plot.curve(by_lam, ax=middle).set_title("Degree 8")
best = linear.fit(scaling.X, y, by_lam.best)
plot.regression(best, x, y, features=features, ax=right).set_title(f"lam = {by_lam.best:g}")
save("ex5_bias_variance")
