"""Fit a folder of Parquet files on a Dask cluster.

Optional arguments: your folder, and the name of its label column.
"""

import sys
import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client

from costfn.models import logistic


def write_files(folder):
    rng = np.random.default_rng(0)
    for k in range(6):
        rows = 50_000
        frame = pd.DataFrame({"age": rng.uniform(18, 90, rows), "visits": rng.poisson(4, rows)})
        frame["label"] = 0.03 * frame.age - 0.5 * frame.visits + rng.logistic(size=rows) > 0
        frame.to_parquet(f"{folder}/part-{k}.parquet")


def fit_files(folder, label="label"):
    data = dd.read_parquet(folder)
    X, y = data.drop(columns=label), data[label]
    fit = logistic.fit(X, y, lam=1)
    print(fit)
    print(f"Mean predicted probability: {fit.predict_proba(X).mean().compute():.4f}")


if __name__ == "__main__":
    # For a real cluster, pass its scheduler's address instead.
    with tempfile.TemporaryDirectory() as scratch, Client(n_workers=2, dashboard_address=None):
        if len(sys.argv) < 2:
            write_files(scratch)
        fit_files(*sys.argv[1:] or [scratch])
