"""The forests as scikit-learn estimators. Only this subpackage needs scikit-learn."""

from ._estimators import (
    GradientBoostedTreesClassifier,
    GradientBoostedTreesRanker,
    GradientBoostedTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__all__ = [
    "GradientBoostedTreesClassifier",
    "GradientBoostedTreesRanker",
    "GradientBoostedTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
