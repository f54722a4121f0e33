"""L1 fits against the fastest of scikit-learn, glum and skglm, and weighted fits against plain.

`python -m benchmarks.penalties [word ...]` runs the cases with one of the words in their name.
costfn runs at its defaults. A peer is timed as in `fits`: it must come within 1e-6 of the optimal
J, at its loosest sufficient tolerance. skglm's compilation is not counted.
"""

import sys
import warnings
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression

from benchmarks.fits import dense, peer_time
from benchmarks.timing import best_time, geometric_mean, row, show, table
from costfn.models import linear, logistic, poisson

SHAPES = {"tall": (200_000, 100), "wide": (1000, 10_000)}


def few_causes(model, m, n, raw, seed=1):
    """The columns of `fits`, of which 50 bear on y."""
    X, rng = dense(linear, m, n, raw)[0], np.random.default_rng(seed)
    causes = X[:, rng.choice(n, 50, replace=False)]
    z = (causes - causes.mean(axis=0)) / causes.std(axis=0) @ rng.standard_normal(50)
    z /= z.std()
    if model is logistic:
        return X, (rng.random(m) < expit(3 * z + 0.5)).astype(float)
    return X, z + rng.normal(size=m) / 2


def peers(model, m, l1):
    import skglm
    from glum import GeneralizedLinearRegressor

    many, family = {"max_iter": 100_000}, "normal" if model is linear else "binomial"
    glm = {"family": family, "alpha": l1 / m, "l1_ratio": 1}
    glum = "glum", lambda tol: GeneralizedLinearRegressor(gradient_tol=tol, **glm)
    tall = m > 10_000
    if tall:  # A likely winner goes first, so that the slow ones are cut short.
        yield glum
    if model is linear:
        yield "skglm", lambda tol: skglm.Lasso(l1 / m, tol=tol, max_iter=1000)
        yield "scikit-learn", lambda tol: Lasso(l1 / m, tol=tol, **many)
        if tall:
            yield "scikit-learn, Gram", lambda tol: Lasso(l1 / m, tol=tol, precompute=True, **many)
    else:
        yield "skglm", lambda tol: skglm.SparseLogisticRegression(l1 / m, tol=tol, max_iter=1000)
        for solver in ("liblinear", "saga"):
            # liblinear penalizes the intercept; a large scaling makes that negligible.
            settings = {"alpha": l1, "l1_ratio": 1, "solver": solver, "intercept_scaling": 1e4}
            yield solver, lambda tol, s=settings: LogisticRegression(tol=tol, **s, **many)
    if not tall:
        yield glum


def compile_skglm(model):
    """Before the forks, each of which would do it again."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        next(peers(model, 100, 1.0))[1](1e-4).fit(*few_causes(model, 100, 60, False))


def race_l1(model, X, y, l1):
    """Our result and time, and the fastest peer with its time."""
    optimum = model.fit(X, y, l1=l1, tol=1e-13).result.fun
    result = model.fit(X, y, l1=l1).result
    assert result.success and result.fun - optimum <= 1e-8 * abs(optimum)
    ours = best_time(partial(model.fit, X, y, l1=l1), budget=2)
    scorer = SimpleNamespace(
        cost_function=lambda theta, X, y, _: model.cost_function(theta, X, y, l1=l1)
    )
    fastest, seconds = "none within 30x", 30 * ours
    for peer, make in peers(model, len(y), l1):
        taken = peer_time(make, (X, y), scorer, optimum, seconds)
        fastest, seconds = (peer, taken) if taken < seconds else (fastest, seconds)
    return result, ours, fastest, seconds


def l1_fits(wanted):
    table("Case", "Weights left", "costfn", "Passes", "Fastest peer", "Peer's time", "Speed-up")
    ratios = []
    for model, shape, raw, part in product((linear, logistic), SHAPES, (False, True), (10, 50)):
        name = f"{model}, {shape}, {'raw' if raw else 'scaled'}, l1 = max / {part}"
        if wanted(name):
            compile_skglm(model)
            X, y = few_causes(model, *SHAPES[shape], raw)
            largest = abs((y - y.mean()) @ X).max()  # From here up, every weight is 0.
            result, ours, fastest, seconds = race_l1(model, X, y, largest / part)
            ratios.append(seconds / ours)
            left = np.count_nonzero(result.x[1:])
            row(name, left, show(ours), result.nfev, fastest, show(seconds), f"{ratios[-1]:.1f}x")
    if ratios:
        print(f"\nGeometric mean {geometric_mean(ratios):.1f}x, worst case {min(ratios):.1f}x.")


def weighted_fits(wanted):
    table("Case", "Without weights", "With weights", "Ratio")
    ratios, shapes = [], {"tall": (1_000_000, 50), "wide": (100_000, 400)}
    for model, shape, raw in product((linear, logistic, poisson), shapes, (False, True)):
        name = f"weighted {model}, {shape}, {'raw' if raw else 'scaled'}"
        if wanted(name):
            X, y = dense(model, *shapes[shape], raw)
            weights = np.random.default_rng(1).exponential(size=len(y))
            fits = [partial(model.fit, X, y, 1.0, weights=w) for w in (None, weights)]
            assert all(fit().result.success for fit in fits)
            plain, weighted = (best_time(fit, budget=2) for fit in fits)
            ratios.append(weighted / plain)
            row(name, show(plain), show(weighted), f"{ratios[-1]:.2f}")
    if ratios:
        print(f"\nGeometric mean {geometric_mean(ratios):.2f}, worst case {max(ratios):.2f}.")


def main(*only):
    for section in (l1_fits, weighted_fits):
        section(lambda name: not only or any(word in name for word in only))


if __name__ == "__main__":
    main(*sys.argv[1:])
