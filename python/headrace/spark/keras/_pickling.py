"""Keras's objects by their own formats, together with the classes and functions that they name."""

from __future__ import annotations

import contextlib
import os
import threading
import types
from collections.abc import Iterator
from typing import Any

import keras

from ... import _packing
from ... import keras as _layers  # noqa: F401  It registers DynamicEmbedding.

_FILE = "model.keras"
_CONFIGURED = (keras.optimizers.Optimizer, keras.metrics.Metric, keras.losses.Loss)
_renaming = threading.Lock()


def reduce(value: Any, custom_objects: dict[str, Any]) -> tuple[Any, ...] | None:
    if not isinstance(value, (keras.Model, *_CONFIGURED)):
        return None
    known = known_objects(value) | custom_objects
    if isinstance(value, keras.Model):
        with lambdas_named(value) as lambdas:
            files = _packing.files_of(lambda folder: value.save(os.path.join(folder, _FILE)))
        return load_model, (files, known | lambdas)
    with lambdas_named(value) as lambdas:
        return load_object, (type(value), value.get_config(), known | lambdas)


@contextlib.contextmanager
def lambdas_named(value: Any) -> Iterator[dict[str, Any]]:
    """Within it, Keras saves them by the names given, and not as code without its globals."""
    with _renaming:
        found = [each for each in _foreign_objects(value, set()) if each.__name__ == "<lambda>"]
        named = {f"lambda_{index}": each for index, each in enumerate(found)}
        for name, each in named.items():
            each.__name__ = name
        try:
            yield named
        finally:
            for each in found:
                each.__name__ = "<lambda>"


def known_objects(value: Any) -> dict[str, Any]:
    known: dict[str, Any] = {}
    for each in _foreign_objects(value, set()):
        known |= {each.__name__: each, keras.saving.get_registered_name(each): each}
    return known


def load_model(files: dict[str, bytes], known: dict[str, Any]) -> Any:
    """Saved stages name this function. Their code is trusted already, as that of any pickle."""
    with _packing.unpacked(files) as folder:
        return keras.saving.load_model(os.path.join(folder, _FILE), known, safe_mode=False)


def load_object(kind: Any, config: dict[str, Any], known: dict[str, Any]) -> Any:
    """Likewise."""
    with keras.saving.custom_object_scope(known):
        return kind.from_config(config)


def _is_keras(value: Any) -> bool:
    return any(_package_of(base) == "keras" for base in type(value).__mro__)


def _package_of(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _foreign_objects(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the users' own layers, losses, activations and so on, wherever Keras holds them."""
    if id(value) in seen or isinstance(value, keras.Variable | keras.KerasTensor):
        return
    seen.add(id(value))
    if isinstance(value, types.FunctionType):
        # Keras's own wrappers take the names of what they wrap, but keep their globals.
        home = str(value.__globals__.get("__name__")).partition(".")[0]
        if {home, _package_of(value)}.isdisjoint({"keras", "headrace", "tensorflow", "jax"}):
            yield value
        return
    if isinstance(value, dict | list | tuple):
        members = list(value.values() if isinstance(value, dict) else value)
    elif _is_keras(value) and hasattr(value, "get_config"):
        if _package_of(type(value)) not in ("keras", "headrace"):
            yield type(value)
        members = list(vars(value).values())
    else:
        return
    for member in members:
        yield from _foreign_objects(member, seen)
