"""What ``Learner.tune`` and ``Learner.cross_validate`` pass to the engine, and what comes back."""

from __future__ import annotations

import difflib
import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._dataset import Dataset
from ._errors import OptionError
from ._keywords import PAIRED, TRAIN_RESOURCES, TUNE, convert, to_plain
from ._model import Model
from ._workflow import Workflow


@dataclass(frozen=True)
class Tuning:
    """The result of ``Learner.tune``.

    Attributes:
        model: What ``train`` gives with ``best_options``.
        metric: The name of the trials' scores.
        folds: Over how many a score is the mean, or None if it is of validation rows.
        best_trial: Its place in ``trials``.
        best_options: The learner's own options with those of the best trial, for a new learner.
        trials: A dict for each, with ``trial``, ``score``, ``stopped``, ``steps`` and its value
            for each option of the space. ``pandas.DataFrame(trials)`` makes a table of them.
    """

    __module__ = "headrace"

    model: Model = field(repr=False)
    metric: str
    folds: int | None
    best_trial: int
    best_options: dict[str, Any]
    trials: list[dict[str, Any]] = field(repr=False)


def refuse_unknown(names: Iterable[str]) -> None:
    """Suggest among both kinds of keyword, which the engine only sees apart."""
    known = [*TUNE, *TRAIN_RESOURCES]
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            advice = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known)}."
            raise OptionError(f"tune has no option {name!r}. {advice}")


def convert_search(keywords: Mapping[str, object]) -> dict[str, object]:
    space = keywords.get("space")
    if not isinstance(space, Mapping | str | os.PathLike | None):
        raise OptionError(
            f"space is a {type(space).__name__}, but must be a dict such as "
            "{'max_depth': [4, 6, 8]}, or the path of a JSON file."
        )
    if isinstance(space, Mapping):
        space = json.dumps({str(name): _plain_values(name, each) for name, each in space.items()})
    return convert({**keywords, "space": space}, TUNE)


def _plain_values(name: str, values: Any) -> Any:
    # Other tuners read a pair as a range, or as two choices.
    if isinstance(values, tuple) and len(values) == 2:
        low, high = values
        raise OptionError(
            f"The space of {name} is {values!r}, which could mean two things. Write "
            f"{[low, high]!r} for choices, or {{'low': {low!r}, 'high': {high!r}}} for a range."
        )
    if name in PAIRED and isinstance(values, list | tuple):
        return [convert({name: each}, {name: {"type": "list[str]"}})[name] for each in values]
    # A set's order changes between runs, and would change the trials.
    if isinstance(values, set | frozenset):
        values = sorted(values, key=repr)
    return to_plain(f"The space of {name}", values)


def tune(
    name: str,
    options: dict[str, object],
    search: dict[str, object],
    workflow: Workflow | None,
    rows: Dataset,
    held_out: Dataset | None,
    resources: dict[str, object],
) -> Tuning:
    validation = None if held_out is None else held_out._native
    steps = None if workflow is None else workflow._native
    native, table = _native.tune(name, options, search, steps, rows._native, validation, resources)
    model = Model(native, None if workflow is None else workflow._functions)
    return Tuning(model, **json.loads(table))


def cross_validate(
    name: str,
    options: dict[str, object],
    folds: object,
    rows: Dataset,
    resources: dict[str, object],
) -> dict[str, Any]:
    text = _native.cross_validate(name, options, folds, rows._native, resources)
    scores: dict[str, Any] = json.loads(text, object_hook=_with_nans)
    return scores


def _with_nans(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: math.nan if value is None else value for name, value in metrics.items()}
