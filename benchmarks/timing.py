"""Timing and reporting that the benchmarks share."""

import os
import time
from pathlib import Path
from timeit import timeit

import numpy as np


def best_time(function, budget=1.0, most=25):
    """The shortest of several runs, in seconds, after a warm-up. A long run stands alone."""
    time.sleep(0.15)  # Lets the previous contender's BLAS threads stop spinning.
    times = []
    while len(times) < 2 or (sum(times) < budget and len(times) <= most):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
        if times[0] > 5:
            return times[0]
    return min(times[1:])


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def show(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def table(*headings):
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def race(work, ours, peer, theirs, budget=1.0):
    """Time both sides and print a row of work, costfn, peer, its time and the ratio."""
    turns = []
    # A machine's speed drifts, so quick work takes turns.
    while not turns or (len(turns) < 4 and sum(turns[0]) < 0.2):
        turns.append([best_time(side, budget / 2) for side in (ours, theirs)])
    for _ in range(200 if sum(turns[0]) < 1e-3 else 0):
        turns.append([timeit(side, number=10) / 10 for side in (ours, theirs)])
    our_time, their_time = np.min(turns, axis=0)
    race_row(work, our_time, peer, their_time)


def race_row(work, our_time, peer, their_time):
    row(work, show(our_time), peer, show(their_time), f"{their_time / our_time:.2f}x")


def race_table():
    table("Work", "costfn", "Peer", "Peer's time", "Speed-up")


def reference_data():
    """The folder of course and NIST files, or None."""
    folder = os.environ.get("COSTFN_REFERENCE_DATA")
    if not folder:
        print("\nCOSTFN_REFERENCE_DATA is not set, so the cases that need it are skipped.\n")
    return Path(folder) if folder else None
