"""`fit` at its defaults against the fastest of scikit-learn's solvers and glum.

A peer must come within 1e-6 (relative) of the optimal J. It gets its loosest sufficient
tolerance, and the better of one thread and all.
"""

import multiprocessing
import os
import sys
import time
import warnings

import numpy as np
import scipy.io
import scipy.sparse
from scipy.special import expit
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from threadpoolctl import threadpool_limits

from benchmarks.timing import best_time, geometric_mean, reference_data, row, show, table
from costfn.models import linear, logistic, poisson, softmax

LAM = 1.0
TOLERANCES = [10.0**-k for k in range(1, 13)]


def dense(model, m, n, raw, seed=0):
    """Independent unit columns, or correlated ones with scales from 0.01 to 100 and offsets."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((m, n))
    if raw:
        X += rng.standard_normal((m, 5)) @ rng.standard_normal((5, n))
    z = X @ rng.standard_normal(n)
    z /= z.std()
    if raw:
        X += rng.uniform(0, 5, n)
        X *= 10 ** rng.uniform(-2, 2, n)
    if model is logistic:
        return X, (rng.random(m) < expit(2 * z + 0.5)).astype(float)
    if model is poisson:
        return X, rng.poisson(np.exp(z / 2)).astype(float)
    return X, z + rng.normal(size=m)


def text_like(m=100_000, n=50_000, words=60, seed=0):
    """Word counts with Zipf frequencies."""
    rng = np.random.default_rng(seed)
    frequency = 1 / np.arange(10, n + 10)
    columns = rng.choice(n, m * words, p=frequency / frequency.sum()).astype(np.int32)
    starts = np.arange(0, m * words + 1, words, dtype=np.int32)
    X = scipy.sparse.csr_matrix((np.ones(m * words), columns, starts), (m, n))
    X.sum_duplicates()
    z = X @ rng.standard_normal(n)
    return X, (rng.random(m) < expit(3 * (z - z.mean()) / z.std())).astype(float)


def cases():
    for shape, m, n in (("tall", 1_000_000, 50), ("wide", 100_000, 400)):
        for raw in (False, True):
            name = f"logistic, {shape}, {'raw' if raw else 'scaled'}"
            yield name, logistic, lambda m=m, n=n, raw=raw: dense(logistic, m, n, raw)
    yield "logistic, sparse text", logistic, text_like
    yield "ridge, tall, raw", linear, lambda: dense(linear, 1_000_000, 50, True)
    yield "ridge, wide, scaled", linear, lambda: dense(linear, 100_000, 400, False)
    yield "Poisson, tall, scaled", poisson, lambda: dense(poisson, 1_000_000, 50, False)
    yield "Poisson, tall, raw", poisson, lambda: dense(poisson, 1_000_000, 50, True)
    yield "breast cancer", logistic, lambda: datasets.load_breast_cancer(return_X_y=True)
    yield "digits, softmax", softmax, lambda: datasets.load_digits(return_X_y=True)
    if folder := reference_data():
        spam = scipy.io.loadmat(folder / "coursework/spamTrain.mat")
        yield "spam", logistic, lambda: (spam["X"].astype(float), spam["y"].ravel().astype(float))


def peers(model, X):
    """Name and constructor of each solver that can take the case."""
    from glum import GeneralizedLinearRegressor

    m, n = X.shape
    many = {"max_iter": 100_000}
    newton = ["newton-cholesky"] if n < 5000 else []
    if model is linear:
        for solver in ("cholesky", "lsqr", "sparse_cg"):
            yield solver, lambda tol, solver=solver: Ridge(LAM, solver=solver, tol=tol, **many)
    elif model is poisson:
        for solver in (*newton, "lbfgs"):
            yield (
                solver,
                lambda tol, s=solver: PoissonRegressor(alpha=LAM / m, solver=s, tol=tol, **many),
            )
    else:
        for solver in (*newton, "lbfgs", "newton-cg", "saga", *["liblinear"] * (model is logistic)):
            # liblinear penalizes the intercept; a large scaling makes that negligible.
            yield (
                solver,
                lambda tol, s=solver: LogisticRegression(
                    alpha=LAM, solver=s, tol=tol, intercept_scaling=100, **many
                ),
            )
    if model is not softmax and n < 5000:
        family = {linear: "normal", logistic: "binomial", poisson: "poisson"}[model]
        yield (
            "glum",
            lambda tol: GeneralizedLinearRegressor(
                family=family, alpha=LAM / m, l1_ratio=0, gradient_tol=tol
            ),
        )


def _try_peer(make, data, model, optimum, pipe):
    """Report before each try, so that the parent can cut a hopeless peer short."""
    warnings.simplefilter("ignore")
    for tol in TOLERANCES:
        pipe.send("trying")
        with threadpool_limits(1):
            fitted = make(tol).fit(*data)
        theta = np.c_[np.ravel(fitted.intercept_), np.atleast_2d(fitted.coef_)].squeeze()
        if model.cost_function(theta, *data, LAM)[0] - optimum <= 1e-6 * abs(optimum):
            pipe.send("timing")
            times = []
            for threads in (1, None):
                with threadpool_limits(threads):
                    times.append(best_time(lambda tol=tol: make(tol).fit(*data)))
            pipe.send(min(times))
            return
    pipe.send(np.inf)


def peer_time(make, data, model, optimum, to_beat):
    """Seconds, or inf if it never gets there or is so slow that all cores could not catch up."""
    context = multiprocessing.get_context("fork")  # The data is shared, not copied.
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_try_peer, args=(make, data, model, optimum, sender))
    process.start()
    sender.close()
    said = receiver.recv()
    while isinstance(said, str):
        patience = os.cpu_count() * to_beat + 0.5 if said == "trying" else None
        said = receiver.recv() if receiver.poll(patience) else np.inf
    process.kill()
    process.join()
    return said


def main(*only):
    table("Case", "costfn", "Passes", "Fastest peer", "Peer's time", "Speed-up")
    ratios = []
    for name, model, make_data in cases():
        if only and not any(word in name for word in only):
            continue
        X, y = data = make_data()
        optimum = model.fit(X, y, LAM, tol=1e-14).result.fun
        result = model.fit(X, y, LAM).result
        assert result.success and result.fun - optimum <= 1e-7 * abs(optimum)
        ours = best_time(lambda model=model, data=data: model.fit(*data, LAM), budget=2)
        fastest, seconds = "none", 30 * ours
        for peer, make in peers(model, X):
            taken = peer_time(make, data, model, optimum, seconds)
            fastest, seconds = (peer, taken) if taken < seconds else (fastest, seconds)
        time.sleep(0.5)
        ratios.append(seconds / ours)
        row(name, show(ours), result.nfev, fastest, show(seconds), f"{ratios[-1]:.1f}x")
    print(f"\nGeometric mean {geometric_mean(ratios):.1f}x, worst case {min(ratios):.1f}x.")


if __name__ == "__main__":
    main(*sys.argv[1:])
