"""Turns keyword arguments into the plain values that the engine checks."""

from __future__ import annotations

import json
import math
import os
import warnings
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
SERVE_RESOURCES = _by_name(CATALOG["serve_resources"])
TUNE = _by_name(CATALOG["tune"])
EVALUATE = _by_name(CATALOG["evaluate"])
READ = _by_name(CATALOG["read"])
LOADER = _by_name(CATALOG["loader"])
LOADER_RESOURCES = _by_name(CATALOG["loader_resources"])
LAUNCH = _by_name(CATALOG["launch"])
TABLE = _by_name(CATALOG["table"])
TABLE_RESOURCES = _by_name(CATALOG["table_resources"])
OPTIMIZERS = {each["name"]: _by_name(each["options"]) for each in CATALOG["optimizers"]}
WRITE = _by_name(CATALOG["write"] + CATALOG["write_resources"])
OPS = {each["name"]: _by_name(each["options"]) for each in CATALOG["ops"]}

# The engine takes these as lists of "name:value", and Python also as dicts.
PAIRED = ("class_weights", "column_types", "dtypes", "fill_values", "monotone", "pad", "stack")
_SPELLINGS: dict[tuple[str, bool | str], object] = {
    **{
        (name, yes): "yes" if yes else "no"
        for name in ("header", "quotes")
        for yes in (True, False)
    },
    ("decimal", "."): "point",
    ("decimal", ","): "comma",
    ("masks", True): ["*"],
    ("masks", False): [],
}
_warned: set[str] = set()
_COLUMN_TYPES: dict[object, str] = {bool: "boolean", int: "integer", float: "float", str: "text"}


def convert(keywords: Mapping[str, object], table: Table) -> dict[str, object]:
    """Convert each value to the type that ``table`` declares, where that is only spelling."""
    # An unknown name goes on without its value, for the engine to suggest the nearest.
    return {
        name: _convert(name, value, table[name]["type"]) if name in table else None
        for name, value in keywords.items()
    }


def drop_without_effect(
    keywords: dict[str, Any], names: Iterable[str], stacklevel: int = 3
) -> None:
    """Remove the arguments that only tuned an older tool, and warn once of each."""
    for name in names:
        if keywords.pop(name, None) is not None and name not in _warned:
            _warned.add(name)
            warnings.warn(f"{name} has no effect in Headrace. Remove it.", stacklevel=stacklevel)


def to_names(option: str, value: object) -> list[str]:
    """Return column names as text. A lone name is a list of one."""
    if isinstance(value, str | int | np.integer) and not isinstance(value, bool):
        return [str(value)]
    if isinstance(value, bytes) or not isinstance(value, Iterable):
        raise OptionError(f"{option} is {value!r}, but must be a list of names.")
    names = [str(name) for name in value]
    # A set's order changes between runs, and a checkpoint would take that for a changed option.
    return sorted(names) if isinstance(value, set | frozenset) else names


def to_count(name: str, value: object) -> int:
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and 0 <= value < 2**63:
        return int(value)
    raise OptionError(f"{name} is {value!r}, but must be a whole number from 0 up.")


def to_path(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise OptionError(f"A path must be text or a PathLike, but this is {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise OptionError(f"{text!r} is not a path. Name a file or a folder.")
    return text


def to_plain(name: str, value: Any) -> Any:
    """Return what JSON can hold."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        raise OptionError(f"{name} holds {value}, but its numbers must be finite.")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_plain(name, each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [to_plain(name, each) for each in value]
    raise OptionError(f"{name} holds a {type(value).__name__}, but must hold numbers or text.")


def _paired(name: str, value: Any) -> list[str]:
    if name == "stack":
        return to_names(name, value)
    if name == "column_types" and isinstance(value, type):
        return [_COLUMN_TYPES.get(value, value.__name__)]
    # NumPy's types print as classes, and PyTorch's as torch.float32.
    return [np.dtype(value).name if isinstance(value, type) else str(value).removeprefix("torch.")]


def _convert(name: str, value: object, declared: str) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | str) and (name, value) in _SPELLINGS:
        return _SPELLINGS[name, value]
    if value is None or isinstance(value, bool):
        return value
    if name in PAIRED and isinstance(value, Mapping):
        return [f"{key}:{each}" for key, item in value.items() for each in _paired(name, item)]
    if name in ("class_weights", "monotone") and not all(
        ":" in x or x == "balanced" for x in to_names(name, value)
    ):
        raise OptionError(f"{name} is {value!r}, but must be a dict with a number for each name.")
    if name == "device":  # PyTorch has a class for it, and Merlin took a number.
        return f"cuda:{value}" if isinstance(value, int) else str(value)
    if name == "key_dtype" and value in (str, bytes, "str"):
        return "string"
    if name in ("float_dtype", "key_dtype", "value_dtype"):
        return _paired(name, value)[0]
    if name == "crosses" and isinstance(value, list | tuple):
        return [":".join(to_names(name, cross)) for cross in value]
    if name == "init_model" and not isinstance(value, str | os.PathLike):
        raise OptionError(f"init_model is {value!r}, but must be a path. Save the model first.")
    if declared == "list[str]":
        return to_names(name, value)
    if declared == "list[int]":
        return [value] if isinstance(value, int) else to_plain(name, value)
    if isinstance(value, os.PathLike):
        return to_path(value)
    if isinstance(value, int | float) and declared == "str":
        return str(value)  # A number of bytes, or a column that a number names.
    if isinstance(value, str) and "\0" in value:
        raise OptionError(f"{name} is {value!r}, but must hold no NUL character.")
    if isinstance(value, str | int | float):
        return value
    raise OptionError(f"{name} is of type {type(value).__name__}, but must be {declared}.")
