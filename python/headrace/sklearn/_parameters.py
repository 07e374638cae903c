"""The estimators' parameters, made from the engine's option tables."""

from __future__ import annotations

import difflib
import inspect
import numbers
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._errors import OptionError
from .._keywords import LEARNERS, TRAIN_RESOURCES, Table

# The class of the estimator and the arguments of `fit` decide these.
_DECIDED = {"label", "task", "weights", "group", "seed", "class_weights"}
_ONLY_FOR = {
    "regression": {"loss", "quantile", "huber_delta", "tweedie_power"},
    "ranking": {"ndcg_truncation"},
}
_OF_COLUMNS = ("features", "ignore", "categorical", "monotone")
_OF_ONE_COLUMN = ("validation_time", "validation_group")
_RANDOM_STATE = "A whole number is the seed, and a RandomState gives one. By default, seed 0."
_CLASS_WEIGHT = 'A weight for each class, or "balanced". It multiplies sample_weight.'
# What people will try first.
_KNOWN_AS = {
    "class_weights": "class_weight",
    "max_features": "colsample_bynode",
    "max_iter": "num_trees",
    "min_samples_leaf": "min_examples",
    "n_estimators": "num_trees",
    "n_jobs": "threads",
    "seed": "random_state",
}


def constructor(learner: str, task: str) -> Callable[..., None]:
    """Return an ``__init__`` with a keyword for each parameter, where scikit-learn looks."""
    table = _table(learner, task)
    defaults = {
        name: None if entry["default"] in ("", []) else entry["default"]
        for name, entry in table.items()
    }

    def __init__(self: Any, **parameters: Any) -> None:
        for name in parameters.keys() - defaults.keys():
            raise unknown(type(self).__name__, name, defaults)
        for name, value in (defaults | parameters).items():
            setattr(self, name, value)

    kind = inspect.Parameter
    keywords = [kind(name, kind.KEYWORD_ONLY, default=value) for name, value in defaults.items()]
    signature = inspect.Signature([kind("self", kind.POSITIONAL_OR_KEYWORD), *keywords])
    __init__.__signature__ = signature  # type: ignore[attr-defined]
    __init__.__doc__ = "Args:\n" + "\n".join(
        textwrap.fill(
            f"{name}: {entry['help']}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name, entry in table.items()
    )
    return __init__


def _table(learner: str, task: str) -> Table:
    left_out = _DECIDED.union(*(names for only, names in _ONLY_FOR.items() if only != task))
    table = {name: entry for name, entry in LEARNERS[learner].items() if name not in left_out}
    table["random_state"] = {"default": None, "help": _RANDOM_STATE}
    if task == "classification":
        table["class_weight"] = {"default": None, "help": _CLASS_WEIGHT}
    return table | TRAIN_RESOURCES | {"quiet": TRAIN_RESOURCES["quiet"] | {"default": True}}


def unknown(estimator: str, name: str, known: Iterable[str]) -> OptionError:
    known = list(known)
    nearest = difflib.get_close_matches(_KNOWN_AS.get(name, name), known, n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else f"It takes {', '.join(known)}."
    return OptionError(f"{estimator} has no parameter {name}. {advice}")


def values_of(estimator: Any, table: Table) -> dict[str, Any]:
    """Return the estimator's parameters that ``table`` declares."""
    given = vars(estimator)
    return {name: given[name] for name in table if given.get(name) is not None}


def options_of(estimator: Any, learner: str, columns: Sequence[str]) -> dict[str, Any]:
    """Return the learner's options, with names in place of the positions of columns."""
    options = values_of(estimator, LEARNERS[learner])
    for option in options.keys() & {*_OF_COLUMNS, *_OF_ONE_COLUMN}:
        value = options[option]
        if option == "monotone" and np.asarray(value).dtype.kind in "iu":
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            options[option] = {_name(option, key, columns): each for key, each in value.items()}
        elif isinstance(value, Iterable) and not isinstance(value, str):
            names = [_name(option, each, columns) for each in value]
            options[option] = sorted(names) if isinstance(value, set | frozenset) else names
        else:
            options[option] = _name(option, value, columns)
    return options | {"seed": _seed(estimator.random_state)}


def _name(option: str, column: Any, columns: Sequence[str]) -> str:
    if isinstance(column, str):
        return column
    is_position = isinstance(column, numbers.Integral) and not isinstance(column, bool)
    if not is_position or not 0 <= int(column) < len(columns):
        raise OptionError(
            f"{option} holds {column!r}, but must hold names of columns or positions from 0 to "
            f"{len(columns) - 1}."
        )
    return columns[int(column)]


def _seed(random_state: Any) -> int:
    if random_state is None:
        return 0
    try:
        generator = check_random_state(random_state)
    except ValueError as error:
        raise OptionError(
            f"random_state is {random_state!r}, but must be None, a RandomState or a whole number "
            "from 0 to 2**32 - 1."
        ) from error
    is_seed = isinstance(random_state, numbers.Integral)
    return int(random_state if is_seed else generator.randint(2**31 - 1))
