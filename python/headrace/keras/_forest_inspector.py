"""The much used part of TF-DF's inspector."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._model import Model

# Those of the engine's metrics that are not the loss of training.
_NOT_LOSSES = ("accuracy", "auc", "pr_auc", "rows")


class Evaluation(NamedTuple):
    """What training measured on held-out or out-of-bag rows. What it did not is None."""

    loss: float | None = None
    accuracy: float | None = None
    rmse: float | None = None
    ndcg: float | None = None

    def to_dict(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class TrainLog(NamedTuple):
    num_trees: int
    evaluation: Evaluation


class Feature(NamedTuple):
    name: str


def _evaluation(metrics: dict[str, float]) -> Evaluation | None:
    """The loss is as ``evaluate`` gives it: lower is better."""
    metrics = {name: value for name, value in metrics.items() if value is not None}
    known = {name: metrics[name] for name in Evaluation._fields if name in metrics}
    if "ndcg" in metrics:
        known["loss"] = -metrics["ndcg"]
    elif "rmse" in metrics:
        known["loss"] = metrics["rmse"] ** 2
    elif losses := [value for name, value in metrics.items() if name not in _NOT_LOSSES]:
        known["loss"] = metrics.get("log_loss", losses[0])
    return Evaluation(**known) if known else None


class Inspector:
    """Facts about a trained forest, from ``make_inspector``."""

    def __init__(self, forest: Model) -> None:
        self._forest = forest
        self._facts: dict[str, Any] = forest.describe()

    def model_type(self) -> str:
        return "GRADIENT_BOOSTED_TREES" if self._facts["learner"] == "gbt" else "RANDOM_FOREST"

    def num_trees(self) -> int:
        return int(self._facts["num_trees"])

    def features(self) -> list[Feature]:
        return [Feature(name) for name in self._forest.features]

    def evaluation(self) -> Evaluation | None:
        """Return the measures of the trees that were kept, if training took any."""
        facts = self._facts
        if facts.get("out_of_bag"):
            return _evaluation(facts["out_of_bag"])
        curve = self._forest.history.get(facts.get("metric", ""))
        if not curve:
            return None
        keeps_best = facts["options"].get("early_stopping_rounds")
        return _evaluation({facts["metric"]: facts["best_value"] if keeps_best else curve[-1]})

    def training_logs(self) -> list[TrainLog]:
        """Return the loss after each tree or round of boosting."""
        return [
            TrainLog(index + 1, _evaluation({name: value}) or Evaluation())
            for name, curve in self._forest.history.items()
            for index, value in enumerate(curve)
        ]

    def variable_importances(self) -> dict[str, list[tuple[Feature, float]]]:
        """Return ``SUM_SCORE``: each feature's share of the gain, the largest first."""
        gains = sorted(self._forest.importances().items(), key=lambda pair: -pair[1])
        return {"SUM_SCORE": [(Feature(name), gain) for name, gain in gains]}
