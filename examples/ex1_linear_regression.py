"""Exercise 1: gradient descent and the normal equation. Optional argument: the course folder."""

import numpy as np
from common import course_data, panels, save

import costfn
from costfn import plot
from costfn.models import linear

data = course_data("ex1data1.txt")
if data is None:
    rng = np.random.default_rng(0)
    population = 5 + rng.exponential(3, 97)
    data = np.c_[population, 1.2 * population - 4 + rng.normal(0, 3, 97)]
x, y = data.T

descent = costfn.gradient_descent(
    linear.cost_function, np.zeros(2), (x, y), alpha=0.01, iterations=1500
)
exact = linear.normal_equation(x, y)
print(f"Gradient descent: theta = {descent.x}, J = {descent.fun:.6f}")
print(f"Normal equation:  theta = {exact}, J = {linear.cost_function(exact, x, y)[0]:.6f}")

left, right = panels(2)
plot.regression(exact, x, y, ax=left).set(xlabel="population", ylabel="profit")
plot.history(descent, label="alpha = 0.01", ax=right)
save("ex1_linear_regression")
