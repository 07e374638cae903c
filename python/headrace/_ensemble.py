"""Several models as one."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable

from . import _native
from ._errors import OptionError
from ._keywords import Path
from ._model import Model


def ensemble(models: Iterable[Model | Path], weights: Iterable[float] | None = None) -> Model:
    """Return a model that gives the mean of the values, or of the probabilities, of ``models``.

    It holds its members, and saves and predicts like any other.

    Args:
        models: Models of any learners, or the folders that hold them. They may differ in their
            features and classes.
        weights: A number for each, such as the rows that it has seen. By default all count alike.

    Raises:
        OptionError: If the models differ in their label, task or workflow.
    """
    if isinstance(models, str | bytes | os.PathLike) or not isinstance(models, Iterable):
        raise OptionError(f"models is {models!r}, but must be a list of models or of folders.")
    shares = [] if weights is None else _to_numbers(weights)
    members = [each if isinstance(each, Model) else Model.load(each) for each in models]
    functions = {name: call for each in members for name, call in each._functions.items()}
    return Model(_native.ensemble([each._native for each in members], shares), functions)


def _to_numbers(weights: object) -> list[float]:
    given = list(weights) if isinstance(weights, Iterable) else []
    if not given or not all(isinstance(each, numbers.Real) for each in given):
        raise OptionError(f"weights is {weights!r}, but must hold a number for each model.")
    return [float(each) for each in given]
