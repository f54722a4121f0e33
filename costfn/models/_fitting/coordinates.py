"""Centred, scaled weights, in which a cost is far better conditioned than in theta."""

from typing import NamedTuple

import numpy as np

from costfn._inputs import Array
from costfn.models._fitting.box import Box


class Coordinates(NamedTuple):
    """w = T @ u[1:] and theta[0] = u[0] - mean @ w, for each row of u.

    T is a matrix, or a vector that stands for a diagonal one.
    """

    mean: Array
    T: Array

    def theta(self, u: Array) -> Array:
        theta = u.copy()
        weights = theta[..., 1:]
        if self.T.ndim == 1:
            weights *= self.T
        else:
            weights[...] = weights @ self.T.T
        theta[..., 0] -= weights.dot(self.mean)
        return theta

    def u(self, theta: Array) -> Array:
        weights, u = theta[..., 1:], theta.copy()
        u[..., 0] += weights @ self.mean
        u[..., 1:] = weights / self.T if self.T.ndim == 1 else np.linalg.solve(self.T, weights.T).T
        return u

    def u_gradient(self, grad: Array) -> Array:
        """Converts in place."""
        centred = grad[..., 1:] - grad[..., :1] * self.mean
        grad[..., 1:] = centred * self.T if self.T.ndim == 1 else centred @ self.T
        return grad

    def theta_gradient(self, grad: Array) -> Array:
        tail, grad = grad[..., 1:], grad.copy()
        centred = tail / self.T if self.T.ndim == 1 else np.linalg.solve(self.T.T, tail.T).T
        grad[..., 1:] = centred + grad[..., :1] * self.mean
        return grad

    def keeping(self, box: Box | None) -> Coordinates:
        """The nearest coordinates in which the box is still one. T must be a vector.

        Powers of two map each bound exactly. A bounded intercept rules out centring.
        """
        if box is None:
            return self
        mean = np.zeros_like(self.mean) if box.bounded[..., 0].any() else self.mean
        return Coordinates(mean, np.ldexp(1.0, np.round(np.log2(self.T)).astype(int)))

    def u_box(self, box: Box) -> Box:
        """For coordinates that keep it."""
        units = np.r_[1.0, self.T]
        return Box(box.lower / units, box.upper / units)

    def hessian_from(self, other: Coordinates, H: Array) -> Array:
        """A Hessian in the `other` coordinates, in these. Both have a vector T."""
        width = len(self.T) + 1
        ratio, shift = np.r_[1.0, self.T / other.T], np.r_[0.0, (other.mean - self.mean) * self.T]
        for _ in range(2):
            rows = H.reshape(len(H), -1, width)
            H = (rows * ratio + rows[..., :1] * shift).reshape(H.shape).T
        return H


class Mixture(NamedTuple):
    """Columns mixed from X's, so that their theta is a u of `coordinates`. Some are not `felt`."""

    coordinates: Coordinates
    felt: Array

    def theta(self, mixed: Array) -> Array:
        # A column of zeros lets its weight drift, and that would drown the digits of the others.
        return self.coordinates.theta(mixed * np.r_[True, self.felt])
