"""Any row-wise model as a scikit-learn estimator, for pipelines, searches and cross-validation."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from costfn._inputs import Array, import_extra
from costfn.models import LinearModel, linear, logistic, poisson, softmax
from costfn.models._data.arrays import check_indexes
from costfn.models._data.entry import as_rows
from costfn.models._model import RowModel
from costfn.models._predictor import pick_label

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import accuracy_score, r2_score  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["Classifier", "Regressor"]

_SPARSE = ("csr", "csc")


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        model: Any = None,
        *,
        lam: float = 1.0,
        l1: float = 0.0,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.model, self.lam, self.l1, self.tol, self.max_iter = model, lam, l1, tol, max_iter

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_data(self, X: Any, y: Any, **extras: Any) -> tuple[Any, Array]:
        if self.model is not None and not isinstance(self.model, RowModel):
            raise TypeError(
                f"model is {self.model!r}. Expected a row-wise model from costfn.models, such as "
                "poisson, softmax, LinearModel(loss) or NeuralNetwork(layers)."
            )
        # Validation drops the indexes, which would show that the rows are in different orders.
        for name, values in {"y": y, **extras}.items():
            check_indexes(X, values, ("X", name))
        X, y = validate_data(self, X, y, accept_sparse=_SPARSE)
        return X, y

    def _fit(self, model: RowModel, X: Any, y: Array, sample_weight: Any, offset: Any) -> Self:
        settings: dict[str, Any] = {"l1": self.l1, "tol": self.tol, "max_iter": self.max_iter}
        self.fit_ = model.fit(X, y, self.lam, weights=sample_weight, offset=offset, **settings)
        if self.fit_.result.interrupted:  # Or a search would go on with half a fit.
            raise KeyboardInterrupt
        if hasattr(self, "feature_names_in_") and self.fit_.columns:  # Validation took them off X.
            columns = replace(self.fit_.columns, names=tuple(self.feature_names_in_))
            self.fit_ = replace(self.fit_, columns=columns)
        self.n_iter_ = max(self.fit_.result.nit, 1)  # A direct solution counts as one.
        return self

    def _score(self, metric: Any, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        check_is_fitted(self)
        if offset is None and self.fit_.has_offset:
            raise ValueError(
                "The fit had an offset, but score got none. Pass offset=, with zeros if you mean "
                "none. In cross-validation, enable metadata routing and call "
                "set_fit_request(offset=True).set_score_request(offset=True)."
            )
        return float(metric(y, self.predict(X, offset), sample_weight=sample_weight))

    def _new_data(self, X: Any, offset: Any) -> Any:
        check_is_fitted(self)
        check_indexes(X, offset, ("X", "offset"))
        return validate_data(self, X, accept_sparse=_SPARSE, reset=False)

    def _theta(self) -> Array:
        """With a weight for every column of X. A leading column of ones has weight 0."""
        check_is_fitted(self)
        if self.fit_._predictor.kind == "network":
            raise AttributeError("A network has no coef_ or intercept_. See fit_.theta.")
        ones = self.fit_.columns is not None and self.fit_.columns.ones
        return np.insert(self.fit_.theta, 1, 0.0, axis=-1) if ones else self.fit_.theta


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`model` is `linear` if None, or `poisson`, or your own `LinearModel`.

    `lam` and `l1` weigh against the sum of the losses, as `Ridge`'s alpha does. After `fit` there
    are `coef_`, `intercept_`, `n_iter_`, and costfn's own `Fit` as `fit_`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.model is poisson
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Minimize the model's J, with a weight and an offset for each row if given."""
        X, y = self._training_data(X, y, sample_weight=sample_weight, offset=offset)
        model = linear if self.model is None else self.model
        if model._predictor.classifies:
            raise TypeError(f"{model} predicts classes. Use Classifier({model}).")
        return self._fit(model, X, y, sample_weight, offset)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The (m,) predicted values."""
        X = self._new_data(X, offset)
        return self.fit_.predict(X, offset=offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R² of the predictions. A fit that had an offset needs one here."""
        return self._score(r2_score, X, y, sample_weight, offset)

    @property
    def coef_(self) -> Array:
        return self._theta()[1:]

    @property
    def intercept_(self) -> float:
        return float(self._theta()[0])


def _has_probabilities(estimator: Classifier) -> bool:
    model = estimator.model
    return (
        not isinstance(model, RowModel)
        or model._predictor.classifies
        or bool(model._predictor.link)
    )


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`model` is `logistic` or `softmax` if None, as y has two classes or more.

    It may be `one_vs_all`, a `NeuralNetwork`, or your own `LinearModel` for two classes. Your loss
    gets y as 0 and 1, z >= 0 predicts the second class, and an `inverse_link` gives its
    probability. `lam` is `LogisticRegression`'s alpha. After `fit` there are `classes_`, `coef_`,
    `intercept_`, `n_iter_`, and costfn's own `Fit` as `fit_`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not isinstance(self.model, LinearModel)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Minimize the model's J, with a weight and an offset for each row if given."""
        X, y = self._training_data(X, y, sample_weight=sample_weight, offset=offset)
        check_classification_targets(y)
        if self.model is linear or self.model is poisson:
            raise TypeError(f"{self.model} predicts numbers. Use Regressor({self.model}).")
        classes = as_rows(X, y, weights=sample_weight).labels(counted=True)
        if len(classes) < 2:
            raise ValueError(
                f"y holds one class, {classes[0]}, among the rows that have weight. Expected at "
                "least two classes; check how the rows were selected."
            )
        model = self.model or (logistic if len(classes) == 2 else softmax)
        if isinstance(model, LinearModel):
            if len(classes) > 2:
                raise ValueError(
                    f"Only binary classification is supported by {model}, but y holds "
                    f"{len(classes)} classes. Use softmax, or OneVsRestClassifier."
                )
            y = y == classes[1]
        self._fit(model, X, y, sample_weight, offset)
        known = self.fit_.classes  # A network may have outputs for classes that y lacks.
        self.classes_ = (
            classes if known is None or isinstance(model, LinearModel) else np.sort(known)
        )
        return self

    def _sorted(self, outputs: Array) -> Array:
        """A network may have been given its classes in another order."""
        classes = self.fit_.classes
        return outputs if classes is None else outputs[:, np.argsort(classes)]

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The scores: (m,) for two classes, where 0 or more means the second, or else (m, K)."""
        X, fit = self._new_data(X, offset), self.fit_
        z = fit._predictor.scores(fit.theta, X, fit.columns, offset).reshape(X.shape[0], -1)
        z = self._sorted(np.c_[np.zeros(len(z)), z] if z.shape[1] == 1 else z)
        return z[:, 1] - z[:, 0] if z.shape[1] == 2 else z

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The (m,) most likely labels."""
        z = self.decision_function(X, offset)
        return pick_label(self.classes_, z)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of the predictions. A fit that had an offset needs one here."""
        return self._score(accuracy_score, X, y, sample_weight, offset)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """(m, K) probabilities, in the order of `classes_`. Each row sums to 1."""
        X = self._new_data(X, offset)
        predict = self.fit_.predict if self.fit_.classes is None else self.fit_.predict_proba
        p = predict(X, offset=offset)
        return self._sorted(np.c_[1 - p, p] if p.ndim == 1 else p / p.sum(axis=1, keepdims=True))

    @property
    def coef_(self) -> Array:
        return self._rows_of_theta()[:, 1:]

    @property
    def intercept_(self) -> Array:
        return self._rows_of_theta()[:, 0]

    def _rows_of_theta(self) -> Array:
        """One row for two classes, as scikit-learn has it."""
        theta = np.atleast_2d(self._theta())
        return np.diff(theta, axis=0) if len(theta) == 2 else theta
