"""Each optimizer's path down the Rosenbrock valley, then profiles over 32 such problems."""

import numpy as np
from common import panels, save

import costfn
from costfn import plot


def rosenbrock(theta):
    a, b = theta
    J = 100 * (b - a**2) ** 2 + (1 - a) ** 2
    return J, np.array([-400 * a * (b - a**2) - 2 * (1 - a), 200 * (b - a**2)])


comparison = costfn.compare(rosenbrock, [-1.2, 1], methods=["gd", "CG", "BFGS", "auto"])
print(comparison)
profiles = costfn.benchmark(costfn.problems.classical(), ["BFGS", "L-BFGS", "auto"])
print(profiles)

left, middle, right = panels(3)
plot.contours(comparison, ax=left)
comparison.plot(ax=middle)
profiles.plot(ax=right)
save("rosenbrock")
