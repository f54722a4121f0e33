"""`costfn.octave` against GNU Octave itself, and against NumPy's and SciPy's readers."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.io
import scipy.optimize

from benchmarks import plain
from benchmarks.solvers import chained
from benchmarks.timing import best_time, race, race_row, race_table, reference_data
from costfn.features import map_feature
from costfn.models import NeuralNetwork
from costfn.octave import fmincg, fminsearch, fminunc, load, optimset

SCRIPT = """
function [J, grad] = costFunction(theta, X, y, lam)
  m = length(y); h = 1 ./ (1 + exp(-X * theta)); w = [0; theta(2:end)];
  J = (-y' * log(h) - (1 - y)' * log(1 - h) + lam / 2 * w' * w) / m;
  grad = (X' * (h - y) + lam * w) / m;
end
load data.mat; options = optimset('GradObj', 'on', 'MaxIter', 400); best = Inf;
for k = 1:25
  tic; [theta, J] = fminunc(@(t) costFunction(t, X, y, lam), zeros(columns(X), 1), options);
  best = min(best, toc);
end
printf('%.17g %.17g', best, J);
"""


def costFunction(theta, X, y, lam):
    m, h, w = len(y), 1 / (1 + np.exp(-X @ theta)), theta.copy()
    w[0] = 0
    J = (-y.T @ np.log(h) - (1 - y).T @ np.log(1 - h) + lam / 2 * w.T @ w) / m
    return J, (X.T @ (h - y) + lam * w) / m


def exercise(work, X, y, lam, scratch):
    def ours():
        options = optimset("GradObj", "on", "MaxIter", 400)
        return fminunc(lambda t: costFunction(t, X, y, lam), np.zeros((X.shape[1], 1)), options)

    scipy.io.savemat(scratch / "data.mat", {"X": X, "y": y, "lam": float(lam)})
    command = ["octave-cli", "--norc", "--eval", SCRIPT]
    turns = []
    for _ in range(4):
        output = subprocess.run(command, cwd=scratch, capture_output=True, check=True).stdout
        turns.append([*map(float, output.split()), best_time(ours)])
    theirs, J, seconds = np.min(turns, axis=0)
    assert ours()[1] <= J + 1e-15
    race_row(work, seconds, "Octave's fminunc", theirs)


def optimizers():
    X, y = plain.network_data(1000)
    start, args = (
        NeuralNetwork([400, 25, 10]).initial_theta(),
        (25, plain.ones(X), np.eye(10)[y], 1),
    )
    race(
        "`fmincg`, a network, 50 iterations",
        lambda: fmincg(plain.network_cost, start, optimset(MaxIter=50), *args),
        "SciPy CG",
        lambda: scipy.optimize.minimize(
            plain.network_cost, start, args, "CG", True, options={"maxiter": 50}
        ),
    )
    race(
        "`fminsearch`, Rosenbrock, n = 4",
        lambda: fminsearch(lambda t: chained(t)[0], np.zeros(4)),
        "SciPy Nelder-Mead",
        lambda: scipy.optimize.fmin(
            lambda t: chained(t)[0], np.zeros(4), (), 1e-9, 1e-18, 10**5, disp=0
        ),
    )


def readers(scratch):
    text, mat = scratch / "table.txt", scratch / "table.mat"
    for m in (100, 1_000_000):
        data = np.random.default_rng(0).normal(size=(m, 3))
        np.savetxt(text, data, "%.10g", ",")
        scipy.io.savemat(mat, {"X": data}, do_compression=True)
        race(
            f"`load`, {m:,} rows of text",
            lambda: load(text),
            "`loadtxt`",
            lambda: np.loadtxt(text, delimiter=","),
            3,
        )
        race(
            f"`load`, {m:,} rows of MAT",
            lambda: load(mat),
            "`loadmat`",
            lambda: scipy.io.loadmat(mat),
        )


def main():
    folder = reference_data()
    race_table()
    with tempfile.TemporaryDirectory() as name:
        if folder and shutil.which("octave-cli"):
            first, second = (load(folder / f"coursework/ex2data{k}.txt") for k in (1, 2))
            exercise("Exercise 2", plain.ones(first[:, :2]), first[:, 2:], 0, Path(name))
            mapped = map_feature(second[:, 0], second[:, 1])
            exercise("Exercise 2, regularized", mapped, second[:, 2:], 1, Path(name))
        optimizers()
        readers(Path(name))
