"""Exercise 3: one-vs-all on handwritten digits. Optional argument: the course folder."""

import numpy as np
from common import course_data, save
from sklearn.datasets import load_digits

from costfn import plot
from costfn.models import one_vs_all

data = course_data("ex3data1.mat")
if data is None:
    pixels, digits = load_digits(return_X_y=True)
    data = {"X": pixels / 16, "y": np.where(digits == 0, 10, digits)}  # The course calls 0 "10".
X, y = data["X"], data["y"].ravel()

fit = one_vs_all.fit(X, y, lam=0.1)
print(fit)
print(f"Training accuracy: {np.mean(fit.predict(X) == y):.1%}")

plot.history(fit, label="sum over the ten classifiers")
save("ex3_one_vs_all")
