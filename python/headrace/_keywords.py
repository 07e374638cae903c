"""Turns keyword arguments into the plain values that the engine checks."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._errors import OptionError

Path: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = dict[str, dict[str, Any]]

CATALOG: dict[str, Any] = json.loads(_native.describe_catalog())


def _by_name(entries: list[dict[str, Any]]) -> Table:
    return {entry["name"]: entry for entry in entries}


LEARNERS = {learner["name"]: _by_name(learner["options"]) for learner in CATALOG["learners"]}
RESOURCES = _by_name(CATALOG["resources"])
TRAIN_RESOURCES = _by_name(CATALOG["train_resources"])
EVALUATE = _by_name(CATALOG["evaluate"])


def convert(keywords: Mapping[str, object], table: Table) -> dict[str, object]:
    """Convert each value to the type that ``table`` declares, where that is only spelling."""
    # An unknown name goes on without its value, for the engine to suggest the nearest.
    return {
        name: _convert(name, value, table[name]["type"]) if name in table else None
        for name, value in keywords.items()
    }


def to_names(option: str, value: object) -> list[str]:
    """Return column names as text. A lone name is a list of one."""
    if isinstance(value, str | int | np.integer) and not isinstance(value, bool):
        return [str(value)]
    if isinstance(value, bytes) or not isinstance(value, Iterable):
        raise OptionError(f"{option} is {value!r}, but must be a list of names.")
    names = [str(name) for name in value]
    # A set's order changes between runs, and a checkpoint would take that for a changed option.
    return sorted(names) if isinstance(value, set | frozenset) else names


def to_path(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise OptionError(f"A path must be text or a PathLike, but this is {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise OptionError(f"{text!r} is not a path. Name a file or a folder.")
    return text


def _convert(name: str, value: object, declared: str) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if declared == "list[str]":
        return to_names(name, value)
    if isinstance(value, os.PathLike):
        return to_path(value)
    if isinstance(value, int | float) and declared == "str":
        return str(value)  # A number of bytes, or a column that a number names.
    if isinstance(value, str) and "\0" in value:
        raise OptionError(f"{name} is {value!r}, but must hold no NUL character.")
    if isinstance(value, str | int | float):
        return value
    raise OptionError(f"{name} is of type {type(value).__name__}, but must be {declared}.")
