"""Pickles models with what plain pickling refuses or loses: tables, and Keras's custom objects."""

from __future__ import annotations

import importlib
import io
import pickle
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .. import _packing
from .._errors import OptionError
from .._table import EmbeddingTable


def dumps(value: object, custom_objects: Mapping[str, Any] | None = None) -> bytes:
    from pyspark import cloudpickle

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, each: Any) -> Any:
            if isinstance(each, EmbeddingTable) and not each._is_shared:
                return _reduce_table(each)
            # cloudpickle takes an attribute such as `classes` for a use of `torch.classes`.
            if isinstance(each, ModuleType) and type(each) is not ModuleType:
                return importlib.import_module, (each.__name__,)
            if "keras" in sys.modules:
                from .keras._pickling import reduce

                if reduced := reduce(each, dict(custom_objects or {})):
                    return reduced
            return super().reducer_override(each)

    try:
        Pickler(file := io.BytesIO()).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise OptionError(
            f"The model, or a function that goes with it, cannot be pickled: {error}. It must not "
            "refer to Spark, open files or locks."
        ) from error
    return file.getvalue()


def _reduce_table(table: EmbeddingTable) -> tuple[Any, ...]:
    files = _packing.files_of(table.save)
    resources = {"memory": table._resources.get("memory"), "sharded": table._is_sharded}
    return load_table, (files, resources)


def load_table(files: dict[str, bytes], resources: dict[str, Any]) -> EmbeddingTable:
    """Saved stages name this function."""
    with _packing.unpacked(files) as folder:
        return EmbeddingTable.load(folder, **resources)
