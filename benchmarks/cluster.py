"""A logistic fit on two worker processes, against each solver of dask-glm.

The peer gets the fewest iterations that bring it within 1e-6 (relative) of the optimal J.
"""

import time
import warnings

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster, wait
from dask_glm import algorithms
from scipy.optimize import fmin_l_bfgs_b

from benchmarks import plain
from benchmarks.fits import dense
from benchmarks.timing import best_time, row, show, table
from costfn.models import logistic

SOLVERS = {
    "newton": {"tol": 0},
    "lbfgs": {"tol": 0, "regularizer": None},
    "admm": {"regularizer": "l2", "lamduh": 0},
    "gradient_descent": {},
    "proximal_grad": {"regularizer": "l2", "lamduh": 0},
}


# dask-glm 0.4 passes an argument that SciPy no longer takes.
algorithms.fmin_l_bfgs_b = lambda *args, iprint, **keywords: fmin_l_bfgs_b(*args, **keywords)


def peer_time(solver, X, y, is_close, to_beat):
    for iterations in (1, 2, 3, 4, 5, 6, 7, 8, 10, 13, 17, 25, 40, 70, 120, 250):

        def run(iterations=iterations):
            return getattr(algorithms, solver)(X, y, max_iter=iterations, **SOLVERS[solver])

        began = time.perf_counter()
        theta = run()
        if time.perf_counter() - began > 1.5 * to_beat:
            break
        if is_close(theta):
            return best_time(run, 5)
    return float("inf")


def contest(client, raw):
    features, y = dense(logistic, 2_000_000, 30, raw, seed=31)
    X = plain.ones(features)
    best = logistic.fit(X, y, tol=1e-14).result.fun

    def is_close(theta):
        return plain.logistic_cost(theta, X, y, 0)[0] <= best * (1 + 1e-6)

    # The copy aligns each chunk in memory, which the peer needs to run at full speed.
    data = client.persist(
        [da.from_array(a, (250_000, *a.shape[1:])).map_blocks(np.copy) for a in (X, y)]
    )
    wait(data)
    fit = logistic.fit(*data)
    assert is_close(fit.theta)
    ours = best_time(lambda: logistic.fit(*data), 5)
    fastest, seconds = "none", 20 * ours
    for solver in SOLVERS:
        taken = peer_time(solver, *data, is_close, seconds)
        fastest, seconds = (solver, taken) if taken < seconds else (fastest, seconds)
    passes = fit.result.nfev + 1  # One more draws a sample.
    name = f"2,000,000 x 30, {'raw' if raw else 'scaled'}"
    row(name, show(ours), passes, fastest, show(seconds), f"{seconds / ours:.1f}x")


def main():
    table("Case", "costfn", "Passes over X", "Fastest of dask-glm", "Its time", "Speed-up")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        warnings.catch_warnings(action="ignore"),
        LocalCluster(2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        for raw in (False, True):
            contest(client, raw)
