"""The coursework's models, and `LinearModel` for your own loss, on one fast pass over the rows."""

from costfn.models._blockwise import blockwise
from costfn.models._collaborative import CollaborativeFilter, RatingsFit
from costfn.models._curves import Curve, learning_curve, validation_curve
from costfn.models._fit import Fit
from costfn.models._linear import LinearModel, linear, logistic, poisson
from costfn.models._multiclass import one_vs_all, softmax
from costfn.models._network import NeuralNetwork

__all__ = [
    "CollaborativeFilter",
    "Curve",
    "Fit",
    "LinearModel",
    "NeuralNetwork",
    "RatingsFit",
    "blockwise",
    "learning_curve",
    "linear",
    "logistic",
    "one_vs_all",
    "poisson",
    "softmax",
    "validation_curve",
]
