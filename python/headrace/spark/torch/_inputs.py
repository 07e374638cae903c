"""From a batch's columns to what a module is called with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..._errors import DataError, OptionError
from .._columns import Sparse, reshaped


class Inputs:
    def __init__(
        self,
        model: torch.nn.Module,
        names: Sequence[str],
        shapes: Sequence[Sequence[int]] | None,
        continuous: Sequence[str] | None,
    ) -> None:
        self._model, self._names, self._continuous = model, names, continuous or ()
        self._shapes: Sequence[Sequence[int] | None] = shapes or [None] * len(names)
        floats = (each.dtype for each in model.parameters() if each.is_floating_point())
        self.float_type = next(floats, torch.get_default_dtype())
        self.place = next((each.device for each in model.parameters()), torch.device("cpu"))

    def __call__(self, columns: Mapping[str, Any]) -> list[Any]:
        if missing := [name for name in self._names if name not in columns]:
            raise DataError(f"A batch has {list(columns)}, but lacks the feature {missing[0]!r}.")
        pairs = zip(self._names, self._shapes, strict=True)
        return [self._convert(name, columns[name], shape) for name, shape in pairs]

    def _convert(self, name: str, column: Any, shape: Sequence[int] | None) -> Any:
        if isinstance(column, Sparse):
            if shape is None or len(shape) != 2 or shape[1] < 1:
                raise OptionError(f"{name!r} is sparse, so input_shapes must give it [-1, width].")
            if column.indices.max(initial=0) >= shape[1]:
                raise DataError(f"Column {name!r} is wider than its input shape, {list(shape)}.")
            size = (len(column.offsets) - 1, shape[1])
            places, values = torch.from_numpy(column.places()), torch.from_numpy(column.values)
            return torch.sparse_coo_tensor(
                places, values.to(self.float_type), size, check_invariants=True
            ).to(self.place)
        if isinstance(column, np.ndarray) and column.dtype == object:
            return column
        tensor = torch.as_tensor(column, device=self.place)
        # A float would not tell large ids apart.
        is_id = not tensor.is_floating_point() and tensor.dtype != torch.bool
        tensor = tensor.to(
            torch.int64 if is_id and name not in self._continuous else self.float_type
        )
        return tensor if shape is None else reshaped(name, tensor, shape, torch.reshape)

    def explain(self, error: RuntimeError, inputs: Sequence[Any]) -> None:
        """Raise in its place, if the error may come from integers that Horovod gave as floats."""
        pairs = zip(self._names, inputs, strict=True)
        ids = [name for name, each in pairs if getattr(each, "dtype", None) == torch.int64]
        if ids and "Long" in str(error):
            raise DataError(
                f"The model has failed: {error}. The columns {ids} come as int64, so that large "
                "ids stay distinct. To have floats, name them in continuous_cols."
            ) from error

    def forward(self, columns: Mapping[str, Any]) -> list[Any]:
        """Return the outputs as arrays."""
        self._model.eval()
        with torch.no_grad():
            outputs = [each.detach().cpu() for each in as_list(self._model(*self(columns)))]
        return [
            (each.float() if each.dtype == torch.bfloat16 else each).numpy() for each in outputs
        ]


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def make_forward(*arguments: Any) -> Any:
    return Inputs(*arguments).forward
