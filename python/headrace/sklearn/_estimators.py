"""The estimators."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import sklearn.exceptions
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from .._errors import DataError, OptionError
from .._keywords import RESOURCES, TRAIN_RESOURCES, to_names
from .._learners import Learner
from .._model import Model
from ._inputs import Layout, check_features, numbered_categories, own_errors
from ._parameters import constructor, options_of, unknown, values_of

if TYPE_CHECKING:
    from typing_extensions import Self


class NotFittedError(OptionError, sklearn.exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator was used before ``fit``."""


class _Forest(BaseEstimator):  # type: ignore[misc]
    _LEARNER: ClassVar[str]
    _TASK: ClassVar[str]
    model_: Model

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train ``model_``, the ``hr.Model`` behind the estimator.

        Args:
            X: A matrix, a SciPy sparse matrix, or a pandas, Polars or Arrow table, which may hold
                text, categories and missing values.
            y: A label for each row.
            sample_weight: A weight of 0 or more for each row.
            X_val: Rows to validate on, in place of a share of ``X``.
            y_val: Their labels.
            sample_weight_val: Their weights.
        """
        return self._fit((X, y, sample_weight, None), (X_val, y_val, sample_weight_val, None))

    def _fit(self, training: tuple[Any, ...], validation: tuple[Any, ...]) -> Self:
        """Each is X, y, the weights and the groups."""
        if hasattr(self, "model_"):
            del self.model_  # It would not match the columns below, if this fit fails.
        X = check_features(self, training[0], reset=True)
        self._layout = layout = Layout.of(self, X)
        first = Model.load(self.init_model) if getattr(self, "init_model", None) else None
        name = first.label if first else getattr(training[1], "name", None)
        label = layout.unused_name(name, "label")
        self._roles = {"label": label}
        weights = [training[2], validation[2], getattr(self, "class_weight", None)]
        if any(each is not None for each in weights):
            self._roles["weights"] = layout.unused_name(None, "weight", label)
        if self._TASK == "ranking":
            self._roles["group"] = layout.unused_name(None, "group", label)

        rows = self._table(X, training[1], training[2], training[3], is_training=True)
        held_out = None
        if validation[0] is not None:
            held_out = self._table(
                check_features(self, validation[0], reset=False), *validation[1:]
            )
        elif any(each is not None for each in validation):
            raise OptionError("The labels or weights for validation need X_val. Pass it too.")

        options = options_of(self, self._LEARNER, layout.names) | self._roles
        if categories := numbered_categories(rows):
            stated = to_names("categorical", options.get("categorical", ()))
            options["categorical"] = stated + categories
        learner = Learner(self._LEARNER, options | {"task": self._TASK})
        self.model_ = learner.train(rows, held_out, **values_of(self, TRAIN_RESOURCES))
        if first and len(first.classes) > len(getattr(self, "classes_", ())):
            self.classes_ = np.array(first.classes)  # These rows lack some.
        return self

    def _table(
        self, X: Any, y: Any, weights: Any, groups: Any, is_training: bool = False
    ) -> dict[str, Any]:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        with own_errors():
            y = column_or_1d(y, warn=True)
            y = check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self)
            check_consistent_length(X, y)
            roles = {"label": self._labels(y, is_training)}
            if "weights" in self._roles:
                roles["weights"] = self._weights(y, weights, is_training)
            if "group" in self._roles:
                roles["group"] = np.zeros(len(y), int) if groups is None else column_or_1d(groups)
                if len(roles["group"]) != len(y):
                    raise DataError(
                        f"group has {len(roles['group'])} values, but needs one for each of the "
                        f"{len(y)} rows. From the groups' sizes, make them with numpy.repeat."
                    )
        return self._layout.columns(X) | {self._roles[role]: roles[role] for role in roles}

    def _labels(self, y: NDArray[Any], is_training: bool) -> NDArray[Any]:
        return y if y.dtype.kind in "iuf" else y.astype(np.float64)

    def _weights(self, y: NDArray[Any], given: Any, is_training: bool) -> NDArray[np.float64]:
        weights = np.asarray(1 if given is None else given, np.float64)
        if weights.shape not in ((), y.shape):
            raise DataError(
                f"sample_weight has shape {weights.shape}, but needs {y.shape}: one for each row."
            )
        if not weights.any():
            raise DataError("Every sample weight is zero. Give at least one row a positive weight.")
        return np.broadcast_to(weights, y.shape)

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _apply(self, method: Callable[..., NDArray[Any]], X: Any) -> NDArray[Any]:
        model = self._fitted()
        pieces = self._layout.pieces(check_features(self, X, reset=False))
        resources = values_of(self, RESOURCES)
        return np.concatenate([method(model, piece, **resources) for piece in pieces])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's value."""
        return self._apply(Model.predict, X)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each column's share of the gain of all splits, in the order of the columns of ``X``."""
        gains = self._fitted().importances()
        of_column = dict.fromkeys(self._layout.names, 0.0)
        for name, gain in gains.items():
            # An item of a list comes as "tags[red]".
            while name not in of_column and "[" in name:
                name = name.rpartition("[")[0]
            of_column[name] += gain
        return np.array(list(of_column.values()), np.float64)

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters by name, as the constructor does."""
        known = self.get_params()
        for name in parameters.keys() - known.keys():
            raise unknown(type(self).__name__, name, known)
        super().set_params(**parameters)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags


class _Classifier(ClassifierMixin, _Forest):  # type: ignore[misc]
    _TASK = "classification"

    def _labels(self, y: NDArray[Any], is_training: bool) -> NDArray[Any]:
        if is_training:
            check_classification_targets(y)
            self.classes_ = np.unique(y)
        if not (known := np.isin(y, self.classes_)).all():
            raise DataError(f"y_val holds {y[~known][0]!r}, which y lacks. Leave those rows out.")
        # `model_` knows the classes by their values, unless the engine cannot take those as such.
        kind = self.classes_.dtype.kind
        is_plain = kind in "biuf" or (kind in "OU" and "" not in self.classes_)
        return y if is_plain else np.searchsorted(self.classes_, y)

    def _weights(self, y: NDArray[Any], given: Any, is_training: bool) -> NDArray[np.float64]:
        weights = super()._weights(y, given, is_training)
        if self.class_weight is None:
            return weights
        if is_training:
            first_rows = np.unique(y, return_index=True)[1]
            self._class_weights = compute_sample_weight(self.class_weight, y)[first_rows]
        return np.asarray(weights * self._class_weights[np.searchsorted(self.classes_, y)])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return probabilities shaped ``(rows, classes)``, in the order of ``classes_``."""
        return self._apply(Model.predict_proba, X)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the logarithm of ``predict_proba``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class _Regressor(RegressorMixin, _Forest):  # type: ignore[misc]
    _TASK = "regression"


class GradientBoostedTreesClassifier(_Classifier):
    """``hr.GradientBoostedTrees`` for classes, with its options and resources as parameters.

    Example:
        >>> GradientBoostedTreesClassifier(max_depth=8).fit(X, y).predict_proba(X_test)
    """

    __module__ = "headrace.sklearn"
    _LEARNER = "gbt"
    __init__ = constructor(_LEARNER, "classification")


class GradientBoostedTreesRegressor(_Regressor):
    """``hr.GradientBoostedTrees`` for numbers, with its options and resources as parameters."""

    __module__ = "headrace.sklearn"
    _LEARNER = "gbt"
    __init__ = constructor(_LEARNER, "regression")


class RandomForestClassifier(_Classifier):
    """``hr.RandomForest`` for classes, with its options and resources as parameters."""

    __module__ = "headrace.sklearn"
    _LEARNER = "random-forest"
    __init__ = constructor(_LEARNER, "classification")


class RandomForestRegressor(_Regressor):
    """``hr.RandomForest`` for numbers, with its options and resources as parameters."""

    __module__ = "headrace.sklearn"
    _LEARNER = "random-forest"
    __init__ = constructor(_LEARNER, "regression")


class GradientBoostedTreesRanker(_Forest):
    """``hr.GradientBoostedTrees`` for ranking. ``predict`` gives scores, highest for the best."""

    __module__ = "headrace.sklearn"
    _LEARNER = "gbt"
    _TASK = "ranking"
    __init__ = constructor(_LEARNER, _TASK)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        group: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        group_val: Any = None,
    ) -> Self:
        """As the other estimators' ``fit``, with the relevance of each row in ``y``.

        ``group`` and ``group_val`` hold each row's query or user. Without them all rows share one.
        """
        if group is None:
            warnings.warn("group is not given, so all rows are ranked as one.", stacklevel=2)
        elif X_val is not None and group_val is None:
            raise OptionError("X_val needs its groups. Pass them as group_val.")
        self._has_groups = group is not None
        return self._fit((X, y, sample_weight, group), (X_val, y_val, sample_weight_val, group_val))

    def score(self, X: Any, y: Any, group: Any = None) -> float:
        """Return the mean NDCG of the groups."""
        model = self._fitted()
        if group is None and self._has_groups:
            raise OptionError(
                "score needs each row's group, as fit did. Pass it, or route it with "
                "set_score_request(group=True)."
            )
        rows = self._table(check_features(self, X, reset=False), y, None, group)
        return model.evaluate(rows, **values_of(self, RESOURCES))["ndcg"]
