"""Exercise 2, part 2: what lam does to a boundary. Optional argument: the course folder."""

import numpy as np
from common import course_data, panels, save

from costfn import plot
from costfn.features import map_feature
from costfn.models import logistic

data = course_data("ex2data2.txt")
if data is None:
    rng = np.random.default_rng(0)
    tests = rng.uniform(-1, 1, (118, 2))
    data = np.c_[tests, np.hypot(*tests.T) + rng.normal(0, 0.15, 118) < 0.82]
X, y = data[:, :2], data[:, 2]
mapped = map_feature(*X.T)

for lam, ax in zip((0.0001, 1, 100), panels(3)):
    fit = logistic.fit(mapped, y, lam)
    print(
        f"lam = {lam}: J = {fit.result.fun:.6f}, accuracy {np.mean(fit.predict(mapped) == y):.1%}"
    )
    plot.decision_boundary(fit, X, y, features=map_feature, ax=ax).set_title(f"lam = {lam}")
save("ex2_regularized")
