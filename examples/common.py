"""What the examples share: the optional folder of course files, and saving figures."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

from costfn.octave import load


def course_data(name):
    """The file `name` from anywhere under the folder on the command line, or None without one."""
    if len(sys.argv) < 2:
        print(f"Using stand-in data. For the exercise's own, pass the folder that holds {name}.")
        return None
    path = next(Path(sys.argv[1]).rglob(name), None)
    if path is None:
        sys.exit(f"There is no {name} under {sys.argv[1]}. Pass the exercise's folder, or none.")
    return load(path)


def panels(count):
    return plt.subplots(1, count, figsize=(5.2 * count, 4), layout="constrained")[1]


def save(name):
    path = Path("figures", f"{name}.png")
    path.parent.mkdir(exist_ok=True)
    plt.savefig(path, dpi=100)
    print(f"Saved {path}")
