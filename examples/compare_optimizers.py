"""Five optimizers on logistic regression of the raw Wisconsin breast-cancer data."""

import numpy as np
from common import save
from sklearn.datasets import load_breast_cancer

import costfn
from costfn.models import logistic

X, y = load_breast_cancer(return_X_y=True)
comparison = costfn.compare(logistic.cost_function, np.zeros(31), (X, y, 1.0))
print(comparison)

comparison.plot()
save("compare_optimizers")
