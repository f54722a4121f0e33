"""Octave's column-major `[A(:); B(:)]`, and its inverse."""

import math
from typing import Any

import numpy as np

from costfn._inputs import Array, real_array, whole_number


def unroll(*matrices: Any) -> Array:
    """One flat vector of the matrices, each column by column. A list of arrays also works."""
    only = matrices[0] if len(matrices) == 1 else None
    if isinstance(only, list | tuple) and all(isinstance(entry, np.ndarray) for entry in only):
        matrices = tuple(only)
    if not matrices:
        raise TypeError("unroll got no matrices. Expected unroll(Theta1, Theta2, ...).")
    return np.concatenate([real_array(matrix, "Each matrix").ravel("F") for matrix in matrices])


def roll(vector: Any, *shapes: Any) -> Any:
    """Undo `unroll`: `Theta1, Theta2 = roll(params, (25, 401), (10, 26))`.

    One shape gives one matrix; several, or a list of shapes, give a list. Each is a copy.
    """
    only = shapes[0] if len(shapes) == 1 else None
    listed = isinstance(only, list | tuple) and any(np.ndim(entry) == 1 for entry in only)
    dims = [
        tuple(whole_number(size, "Each dimension") for size in np.ravel(shape).tolist())
        for shape in (shapes[0] if listed else shapes)
    ]
    flat, sizes = real_array(vector, "vector").ravel("F"), [math.prod(shape) for shape in dims]
    if flat.size != sum(sizes):
        raise ValueError(
            f"The vector has {flat.size} entries, but the shapes {dims} hold {sum(sizes)}. "
            "A layer's matrix is (units_out, units_in + 1)."
        )
    parts = np.split(flat, np.cumsum(sizes))
    matrices = [part.reshape(shape, order="F").copy() for part, shape in zip(parts, dims)]
    return matrices if listed or len(matrices) > 1 else matrices[0]
