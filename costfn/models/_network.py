"""The coursework's neural network, at any depth."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit

from costfn._inputs import Array, whole_number
from costfn._minimize import check_keywords, minimize
from costfn._threads import one_blas_thread
from costfn.models._fit import Fit, apply_to_rows, check_block, check_finite, check_lam, sized_theta
from costfn.models._labels import encode, encode_binary, given_classes
from costfn.models._linear import pick_label
from costfn.models._multiclass import one_hot_log_loss
from costfn.models._pass import pull_back, scores
from costfn.models._rows import BLOCK_ENTRIES, LocalRows, Rows, as_rows


class NeuralNetwork:
    """Sigmoid layers with sizes such as [400, 25, 10]. One output unit means two classes.

    J is the log loss summed over the outputs and averaged over the rows, plus lam / (2m) times
    the sum of the squared weights other than biases. Layer l has a (units_out, units_in + 1)
    matrix with the biases in column 0; theta is those matrices unrolled column by column.
    `classes` gives the label of each output, and `seed` fixes `initial_theta`.
    """

    def __init__(self, layers: Iterable[int], classes: Any = None, *, seed: int = 0) -> None:
        self.layers = [whole_number(units, "Each layer size", 1) for units in layers]
        if len(self.layers) < 2:
            raise ValueError(f"layers is {self.layers}. Expected [inputs, *hidden, outputs].")
        self.shapes = [(after, before + 1) for before, after in pairwise(self.layers)]
        self.size = sum(rows * columns for rows, columns in self.shapes)
        self._count = max(self.layers[-1], 2)
        self.classes = None if classes is None else given_classes(classes, self._count)
        self.seed = seed

    def __repr__(self) -> str:
        return f"NeuralNetwork({self.layers})"

    def initial_theta(self, seed: int | None = None) -> Array:
        """Uniform in +-sqrt(6 / (units_in + units_out)) for each layer."""
        rng = np.random.default_rng(self.seed if seed is None else seed)
        limits = [np.sqrt(6 / (rows + columns - 1)) for rows, columns in self.shapes]
        return np.concatenate(
            [
                rng.uniform(-limit, limit, np.prod(shape))
                for limit, shape in zip(limits, self.shapes)
            ]
        )

    def weights(self, theta: Any) -> list[Array]:
        """The matrices Theta1, Theta2, ... of a flat theta."""
        return _matrices(self.shapes, sized_theta(theta, self.size, self))

    def _rows(self, X: Any, y: Any, classes: Any) -> tuple[Rows, Array]:
        rows = as_rows(X, y)
        if rows.n not in self._widths:
            raise ValueError(
                f"X has {rows.n} columns, but {self} has {self.layers[0]} inputs. "
                "Pass one row per example and one column per input."
            )
        classes = self.classes if classes is None else classes
        binary = self.layers[-1] == 1
        rows, labels = (
            encode_binary(rows, classes) if binary else encode(rows, classes, self._count)
        )
        if isinstance(rows, LocalRows):
            rows.block_entries = 2 * BLOCK_ENTRIES  # Here arithmetic is the limit, not the cache.
        return rows, labels

    @property
    def _widths(self) -> tuple[int, int]:
        return self.layers[0], self.layers[0] + 1

    def cost_function(
        self, theta: Any, X: Any, y: Any, lam: float = 0.0, *, classes: Any = None
    ) -> tuple[float, Array]:
        """J, and its gradient by backpropagation, shaped like theta."""
        flat = sized_theta(theta, self.size, self)
        J, grad = self._cost(flat, self._rows(X, y, classes)[0], check_lam(lam))
        return J, grad.reshape(np.shape(theta))

    def _cost(self, theta: Array, rows: Rows, lam: float) -> tuple[float, Array]:
        total, grad = rows.reduce(partial(_block_cost, self.shapes, theta))
        check_finite(rows, total, grad)
        weights = theta.copy()
        for matrix in _matrices(self.shapes, weights):
            matrix[:, 0] = 0
        J = float(total + lam / 2 * np.square(weights).sum()) / rows.m
        return J, (grad + lam * weights) / rows.m

    def fit(
        self,
        X: Any,
        y: Any,
        lam: float = 0.0,
        *,
        theta0: Any = None,
        classes: Any = None,
        **keywords: Any,
    ) -> Fit:
        """Minimize J from `initial_theta()`. The keywords are `minimize`'s.

        A true minimum can take thousands of iterations; `max_iter` stops sooner.
        """
        lam, (rows, labels) = check_lam(lam), self._rows(X, y, classes)
        check_keywords(keywords)
        start = self.initial_theta() if theta0 is None else sized_theta(theta0, self.size, self)
        with one_blas_thread():
            result = minimize(partial(self._cost, rows=rows, lam=lam), start, **keywords)
        predict = partial(self.predict, classes=labels)
        return Fit(repr(self), result.x, result, lam, labels, predict, self.predict_proba)

    def _apply(self, link: Callable[[Array], Array], theta: Any, X: Any) -> Any:
        flat = sized_theta(theta, self.size, self)
        return apply_to_rows(partial(_output, self.shapes, link), flat, X, self._widths)

    def predict(self, theta: Any, X: Any, *, classes: Any = None) -> Any:
        """The (m,) label of the strongest output: from `classes`, or else 0..K-1."""
        labels = given_classes(self.classes if classes is None else classes, self._count)
        return self._apply(partial(pick_label, labels), theta, X)

    def predict_proba(self, theta: Any, X: Any) -> Any:
        """The (m, K) output activations, each a probability of its own; (m,) for one output."""
        outputs = self._apply(expit, theta, X)
        return outputs[:, 0] if self.layers[-1] == 1 else outputs


def _matrices(shapes: list[tuple[int, int]], theta: Array) -> list[Array]:
    """Views into theta."""
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    return [part.reshape(shape, order="F") for part, shape in zip(np.split(theta, ends), shapes)]


def _forward(matrices: list[Array], X: Any) -> list[Any]:
    """The input of each layer, and then the last layer's scores."""
    values = [X]
    for matrix in matrices[:-1]:
        z = scores(-matrix, values[-1])
        np.exp(z, out=z)
        z += 1
        values.append(np.reciprocal(z, out=z))
    return [*values, scores(matrices[-1], values[-1])]


def _output(
    shapes: list[tuple[int, int]], link: Callable[[Array], Array], theta: Array, X: Any
) -> Array:
    check_block(X, X @ np.ones(X.shape[1]))
    return link(_forward(_matrices(shapes, theta), X)[-1])


def _block_cost(
    shapes: list[tuple[int, int]], theta: Array, X: Any, y: Array
) -> tuple[float, Array]:
    matrices = _matrices(shapes, theta)
    *inputs, z = _forward(matrices, X)
    total, delta = one_hot_log_loss(z, y)
    grad = np.empty(theta.size)
    for layer, target in reversed(list(enumerate(_matrices(shapes, grad)))):
        target[...] = pull_back(delta, inputs[layer], target.shape[1])
        if layer:
            delta = (matrices[layer][:, 1:].T @ delta.T).T
            delta *= inputs[layer]
            delta *= 1 - inputs[layer]
    return total, grad
