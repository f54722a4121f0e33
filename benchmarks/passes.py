"""One evaluation of each model, and how time and memory grow."""

import tracemalloc
import warnings

import numpy as np
import scipy.io
from sklearn.neural_network import MLPClassifier

from benchmarks import plain
from benchmarks.fits import dense
from benchmarks.timing import best_time, race, race_table, reference_data
from costfn.models import CollaborativeFilter, NeuralNetwork, logistic


def network():
    X, y = plain.network_data(5000)
    net = NeuralNetwork([400, 25, 10])
    theta, args = net.initial_theta(), (25, plain.ones(X), np.eye(10)[y], 1)

    def ours():
        return net.cost_function(theta, X, y, 1)

    np.testing.assert_allclose(ours()[1], plain.network_cost(theta, *args)[1], atol=1e-12)
    work = "Network 400-25-10, 5,000 rows"

    def as_in_the_course():
        return plain.network_cost(theta, 25, plain.ones(X), np.eye(10)[y], 1)

    race(work, ours, "NumPy, from the same X and y", as_in_the_course)
    race(work, ours, "NumPy, ones and one-hot y prepared", lambda: plain.network_cost(theta, *args))
    peer = MLPClassifier([25], "logistic", solver="lbfgs", max_iter=30, tol=0, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        fit = lambda: net.fit(X, y, 1, max_iter=30)  # noqa: E731
        race("The same, 30 iterations of `fit`", fit, "MLPClassifier", lambda: peer.fit(X, y))


def ratings(folder):
    data = scipy.io.loadmat(folder / "coursework/ex8_movies.mat")
    Y, R = (data[name].astype(float) for name in "YR")
    model, observed = CollaborativeFilter(*Y.shape, 10), CollaborativeFilter.observed(Y, R)
    theta = model.initial_theta()

    def ours():
        return model.cost_function(theta, *observed, 10)

    np.testing.assert_allclose(ours()[1], plain.ratings_cost(theta, Y, R, 10)[1], atol=1e-9)
    race(
        "Exercise 8 ratings", ours, "Dense, as loaded", lambda: plain.ratings_cost(theta, Y, R, 10)
    )
    Y, R = Y.copy("C"), R.copy("C")
    race(
        "Exercise 8 ratings", ours, "Dense, row-major", lambda: plain.ratings_cost(theta, Y, R, 10)
    )


def main():
    race_table()
    for m, n in ((1_000_000, 50), (100_000, 400)):
        X, y = dense(logistic, m, n, False)
        theta = np.full(n, 0.05)

        def ours(theta=theta, X=X, y=y):
            return logistic.cost_function(theta, X, y, 1)

        race(f"Logistic cost, {m:,} x {n}", ours, "`X @ theta` alone", lambda X=X, t=theta: X @ t)
    network()
    if folder := reference_data():
        ratings(folder)
    X, y = dense(logistic, 3_000_000, 50, True)
    tracemalloc.start()
    logistic.fit(X[:1_000_000], y[:1_000_000], 1)
    share = tracemalloc.get_traced_memory()[1] / X[:1_000_000].nbytes
    tracemalloc.stop()
    few, many = (best_time(lambda m=m: logistic.fit(X[:m], y[:m], 1)) for m in (300_000, 3_000_000))
    print(f"\nExtra memory of a 1,000,000 x 50 fit: {share:.1%} of X.")
    print(f"From 300,000 to 3,000,000 rows, a fit takes {many / few:.1f} times as long.")
