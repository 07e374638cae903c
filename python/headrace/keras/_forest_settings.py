"""Translates the arguments of TF-DF's models into the engine's options and resources."""

from __future__ import annotations

import dataclasses
import difflib
import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

from .._errors import OptionError
from .._keywords import LEARNERS, RESOURCES, drop_without_effect, to_path
from .._learners import Learner
from ._forest_rows import LABEL
from .core import AdvancedArguments, FeatureUsage, Task, YggdrasilDeploymentConfig, _member

# TF-DF's defaults, which are not the engine's.
_SHARED: dict[str, Any] = {
    "task": "CLASSIFICATION",
    "features": (),
    "exclude_non_specified_features": False,
    "predict_single_probability_for_binary_classification": True,
    "hyperparameter_template": None,
    "num_trees": 300,
    "min_examples": 5,
    "num_candidate_attributes_ratio": -1.0,
    "random_seed": 123456,
    "verbose": 1,
    "temp_directory": None,
    **dict.fromkeys(YggdrasilDeploymentConfig.__dataclass_fields__),
    **dict.fromkeys(("memory", "scratch", "discard_checkpoint")),
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gbt": _SHARED
    | {
        "max_depth": 6,
        "num_candidate_attributes": -1,
        "shrinkage": 0.1,
        "subsample": 1.0,
        "sampling_method": "RANDOM",
        "l1_regularization": 0.0,
        "l2_regularization": 0.0,
        "loss": "DEFAULT",
        "growing_strategy": "LOCAL",
        "max_num_nodes": None,
        "validation_ratio": 0.1,
        "early_stopping": "LOSS_INCREASE",
        "early_stopping_num_trees_look_ahead": 30,
        "ranking_group": None,
        "ndcg_truncation": 5,
    },
    "random-forest": _SHARED
    | {
        "max_depth": 16,
        "num_candidate_attributes": 0,
        "bootstrap_size_ratio": 1.0,
        "bootstrap_training_dataset": True,
        "sampling_with_replacement": True,
    },
}
_RENAMED = {
    "num_trees": "num_trees",
    "min_examples": "min_examples",
    "random_seed": "seed",
    "shrinkage": "learning_rate",
    "subsample": "subsample",
    "bootstrap_size_ratio": "subsample",
    "l1_regularization": "l1",
    "l2_regularization": "l2",
    "validation_ratio": "validation_ratio",
}
_LOSSES = {
    "DEFAULT": (None, None),
    "BINOMIAL_LOG_LIKELIHOOD": (Task.CLASSIFICATION, None),
    "MULTINOMIAL_LOG_LIKELIHOOD": (Task.CLASSIFICATION, None),
    "SQUARED_ERROR": (Task.REGRESSION, None),
    "MEAN_AVERAGE_ERROR": (Task.REGRESSION, "absolute"),
    "POISSON": (Task.REGRESSION, "poisson"),
    "LAMBDA_MART_NDCG": (Task.RANKING, None),
    "LAMBDA_MART_NDCG5": (Task.RANKING, None),
}
# These would change the result. Each may have TF-DF's default, or say what the engine does anyway.
_FIXED: dict[str, tuple[Any, ...]] = {
    "allow_na_conditions": (False, True),
    "apply_link_function": (True,),
    "categorical_algorithm": ("CART",),
    "categorical_set_split_greedy_maximum_mask_size": (-1,),
    "categorical_set_split_greedy_sampling": (0.1,),
    "categorical_set_split_max_num_items": (-1,),
    "categorical_set_split_min_item_frequency": (1,),
    "discretize_numerical_features": (False, True),
    "early_stopping_initial_iteration": (10,),
    "forest_extraction": ("MART",),
    "goss_alpha": (0.2,),
    "goss_beta": (0.1,),
    "growing_strategy": ("LOCAL",),
    "honest": (False,),
    "in_split_min_examples_check": (True,),
    "l2_categorical_regularization": (1,),
    "lambda_loss": (1,),
    "max_num_nodes": (-1,),
    "max_vocab_count": (2000,),
    "maximum_model_size_in_memory_in_bytes": (-1,),
    "maximum_training_duration_seconds": (-1,),
    "missing_value_policy": ("GLOBAL_IMPUTATION",),
    "num_discretized_numerical_bins": (255,),
    "selective_gradient_boosting_ratio": (0.01,),
    "split_axis": ("AXIS_ALIGNED",),
    "total_max_num_nodes": (-1,),
    "use_hessian_gain": (False, True),
    "validation_interval_in_trees": (1,),
    "winner_take_all": (True, False),
    **dict.fromkeys(
        ("dart_dropout", "multitask", "training_preprocessing", "tuner", "uplift_treatment"), ()
    ),
}
_WITHOUT_EFFECT = (
    "check_dataset",
    "compute_oob_performances",
    "compute_oob_variable_importances",
    "compute_permutation_variable_importance",
    "keep_non_leaf_label_distribution",
    "num_oob_variable_importances_permutations",
    "pure_serving_model",
    "sorting_strategy",
)
# Details of methods that are refused above.
_OF_ABSENT_METHODS = (
    "adapt_",
    "cross_entropy_ndcg_",
    "focal_loss_",
    "honest_",
    "mhld_oblique_",
    "numerical_vector_sequence_",
    "sparse_oblique_",
    "uplift_",
)
_FEWEST_ROWS_TO_SPLIT = 100
_DEFAULT_LEAVES = 31


class Settings:
    """A model's arguments, checked. ``given`` holds those that were stated, as plain values."""

    def __init__(self, learner: str, arguments: Mapping[str, Any]) -> None:
        self.learner = learner
        self.given = _supported(_plain(arguments), _DEFAULTS[learner])
        values: dict[str, Any] = _DEFAULTS[learner] | self._template() | self.given
        self.values = values
        self.task: Task = Task[values["task"]]
        self.usages = {each["name"]: FeatureUsage(**each) for each in values["features"]}
        self.group: str | None = values.get("ranking_group")
        if self.task == Task.RANKING and learner != "gbt":
            raise OptionError("A random forest cannot rank. Use GradientBoostedTreesModel.")
        if (self.task == Task.RANKING) != (self.group is not None):
            raise OptionError(
                "ranking_group and task=Task.RANKING go together. Set both, or neither."
            )
        if values["exclude_non_specified_features"] and not self.usages:
            raise OptionError("exclude_non_specified_features leaves no feature. Set features too.")
        if learner != "gbt" and any(usage.monotonic for usage in self.usages.values()):
            raise OptionError("A random forest cannot be monotonic. Use GradientBoostedTreesModel.")
        Learner(learner, self.options(features=2**31, rows=2**31))

    def options(self, features: int, rows: int) -> dict[str, Any]:
        """Return the learner's options, but for those that name columns of the inputs."""
        values = self.values
        options = {new: values[old] for old, new in _RENAMED.items() if old in values}
        options |= {"label": LABEL, "task": self.task.name.lower(), "max_depth": self._splits()}
        options["colsample_bynode"] = self._share_of(features)
        if self.learner == "gbt":
            options |= self._boosting()
            if rows < _FEWEST_ROWS_TO_SPLIT and "validation_ratio" not in self.given:
                options["validation_ratio"] = 0
        elif not values["bootstrap_training_dataset"]:
            options |= {"without_replacement": True, "subsample": 1.0}
        else:
            options["without_replacement"] = not values["sampling_with_replacement"]
        return options

    def resources(self) -> dict[str, Any]:
        """Return what any call may use."""
        values = self.values | {"threads": self.values["num_threads"]}
        return {name: values[name] for name in RESOURCES if values.get(name) is not None}

    def checkpointing(self) -> dict[str, Any]:
        """Return the resources that make training resumable. Empty if it is not to be."""
        values = self.values
        interval = values["resume_training_snapshot_interval_seconds"]
        folder = values["cache_path"] or values["temp_directory"]
        if values["try_resume_training"] is False:
            return {}
        if folder is None:
            if values["try_resume_training"] or interval is not None:
                warnings.warn(
                    "Training cannot resume without a folder. Set temp_directory or cache_path.",
                    stacklevel=4,
                )
            return {}
        # A folder of its own, since people keep other files in theirs.
        return {
            "checkpoint": f"{folder.removesuffix('/')}/working_cache",
            "checkpoint_interval": interval,
            "discard_checkpoint": values["discard_checkpoint"],
        }

    def _template(self) -> dict[str, Any]:
        if "hyperparameter_template" not in self.given:
            return {}
        _choose(self.given, "hyperparameter_template", ("better_default", "better_default@v1"))
        return {"growing_strategy": "BEST_FIRST_GLOBAL"} if self.learner == "gbt" else {}

    def _splits(self) -> int:
        """TF-DF counts the root as depth 1."""
        depth, most = self.values["max_depth"], int(LEARNERS[self.learner]["max_depth"]["high"])
        if depth == -1:
            return most
        if not isinstance(depth, int) or not 2 <= depth <= most + 1:
            raise OptionError(
                f"max_depth is {depth!r}, but must be from 2 to {most + 1}, or -1 for the most. "
                "The root counts as depth 1."
            )
        return depth - 1

    def _share_of(self, features: int) -> float | None:
        count = _number(self.values, "num_candidate_attributes")
        if (ratio := _number(self.values, "num_candidate_attributes_ratio")) > 0:
            return ratio
        if count != 0:
            return 1.0 if count < 0 else min(1.0, count / features)
        if self.learner != "gbt":
            return None
        return 1 / math.sqrt(features) if self.task == Task.CLASSIFICATION else 1 / 3

    def _boosting(self) -> dict[str, Any]:
        values = self.values
        task, loss = _LOSSES[_choose(values, "loss", _LOSSES)]
        if task not in (None, self.task):
            raise OptionError(f"loss {values['loss']} needs task=Task.{task.name}. Change one.")
        patience = {
            "LOSS_INCREASE": values["early_stopping_num_trees_look_ahead"],
            "MIN_LOSS_FINAL": int(LEARNERS["gbt"]["num_trees"]["high"]),
            "NONE": 0,
        }
        options = {"loss": loss, "colsample_bytree": 1.0}
        options["early_stopping_rounds"] = patience[_choose(values, "early_stopping", patience)]
        if _choose(values, "sampling_method", ("RANDOM", "NONE")) == "NONE":
            options["subsample"] = 1.0
        if self.group is not None:
            options |= {"group": self.group, "ndcg_truncation": values["ndcg_truncation"]}
        leaves = values["max_num_nodes"]
        if _choose(values, "growing_strategy", ("LOCAL", "BEST_FIRST_GLOBAL")) != "LOCAL":
            options["max_leaves"] = {None: _DEFAULT_LEAVES, -1: None}.get(leaves, leaves)
        elif leaves not in (None, -1):
            raise OptionError('max_num_nodes needs growing_strategy="BEST_FIRST_GLOBAL". Set it.')
        return options


def _choose(values: Mapping[str, Any], name: str, choices: Any) -> str:
    if not isinstance(values[name], str) or values[name] not in choices:
        raise OptionError(
            f"{name} is {values[name]!r}, but Headrace has only {', '.join(choices)}."
        )
    return str(values[name])


def _number(values: Mapping[str, Any], name: str) -> float:
    if not isinstance(values[name], numbers.Real):
        raise OptionError(f"{name} is {values[name]!r}, but must be a number.")
    return float(values[name])


def _plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return what JSON can hold, with ``advanced_arguments`` taken apart."""
    given = {
        name: value.item() if hasattr(value, "item") else value
        for name, value in arguments.items()
        if value is not None
    }
    if (advanced := given.pop("advanced_arguments", None)) is not None:
        if not isinstance(advanced, AdvancedArguments):
            raise OptionError(f"advanced_arguments is {advanced!r}, but must be AdvancedArguments.")
        members = dataclasses.asdict(advanced)
        members |= members.pop("yggdrasil_deployment_config")
        resumes = given.get("try_resume_training") or members["try_resume_training"]
        given = {name: value for name, value in members.items() if value is not None} | given
        if resumes:  # As in TF-DF, either can turn it on.
            given["try_resume_training"] = True
    for name in given.keys() & {"temp_directory", "cache_path", "scratch"}:
        given[name] = to_path(given[name])
    if "task" in given:
        given["task"] = _member(Task, "task", given["task"]).name
    if "features" in given:
        given["features"] = [_usage(each)._to_json() for each in given["features"]]
    return given


def _usage(given: object) -> FeatureUsage:
    if isinstance(given, Mapping):
        return FeatureUsage(**given)
    if not isinstance(given, FeatureUsage):
        raise OptionError(f"features holds {given!r}, but must hold FeatureUsage objects.")
    return given


def _supported(given: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    for name in given.keys() & _FIXED.keys() - defaults.keys():
        if (value := given.pop(name)) not in _FIXED[name]:
            allowed = f", or set it to {_FIXED[name][0]!r}" if _FIXED[name] else ""
            raise OptionError(f"{name}={value!r} is not supported. Remove it{allowed}.")
    details = [name for name in given if name.startswith(_OF_ABSENT_METHODS)]
    drop_without_effect(given, [*_WITHOUT_EFFECT, *details], stacklevel=6)
    for name in given.keys() - defaults.keys():
        borrowed = {new: old for old, new in _RENAMED.items() if old in defaults}
        nearest = difflib.get_close_matches(borrowed.get(name, name), list(defaults), n=1)
        advice = f"Did you mean {nearest[0]}?" if nearest else "Remove it."
        raise OptionError(f"This model has no argument {name}. {advice}")
    return given
