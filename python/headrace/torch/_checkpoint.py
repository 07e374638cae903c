"""A model, its tables and the rest of a run in one commit."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np
import torch

from .._errors import OptionError, SnapshotError
from .._keywords import Path
from .._table import EmbeddingTable
from .._table_checkpoint import TableCheckpoint
from ._embedding import _Layer

_LABEL = "pytorch"
# What rebuilds NumPy's numbers and arrays, which schedules often leave in a state.
_NUMPY: list[Any] = [
    np.float64(0).__reduce__()[0],
    np.zeros(0).__reduce__()[0],
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
]


def _load(saved: bytes, device: str) -> Any:
    known = torch.serialization.get_safe_globals()
    with torch.serialization.safe_globals([each for each in _NUMPY if each not in known]):
        return torch.load(io.BytesIO(saved), map_location=device, weights_only=True)


class Checkpoint:
    """Saves a model with its tables, which are streamed and never pass through a tensor.

    Args:
        path: A folder or a URI.
        model: A module with at least one ``DynamicEmbedding`` or ``DynamicEmbeddingBag``.
        keep: How many of the newest saves stay.
        interval: The seconds after which ``is_due`` becomes true.
        **others: Whatever else has ``state_dict`` and ``load_state_dict``, such as the optimizer,
            a scheduler and the loader.
    """

    __module__ = "headrace.torch"

    def __init__(
        self,
        path: Path,
        model: torch.nn.Module,
        *,
        keep: int = 2,
        interval: float = 600,
        **others: Any,
    ) -> None:
        self._parts = {"model": model, **others}
        for name, part in self._parts.items():
            if not hasattr(part, "state_dict") or not hasattr(part, "load_state_dict"):
                raise OptionError(f"{name} has no state_dict and load_state_dict to be saved by.")
        tables: dict[int, tuple[str, EmbeddingTable]] = {}
        for name, module in model.named_modules():
            if isinstance(module, _Layer) and not module.table._is_shared:
                tables.setdefault(id(module.table), (name or "table", module.table))
        self._tables = TableCheckpoint(path, dict(tables.values()), keep=keep, interval=interval)

    @property
    def is_due(self) -> bool:
        """Whether ``interval`` has passed since this was made, or last saved or restored."""
        return self._tables.is_due

    @property
    def generations(self) -> list[int]:
        """The saves that are kept, oldest first."""
        return self._tables.generations

    def save(self) -> int:
        """Commit it all, with PyTorch's random state, and return the new generation."""
        states = {name: part.state_dict() for name, part in self._parts.items()}
        torch.save({"states": states, "random": torch.get_rng_state()}, file := io.BytesIO())
        try:
            _load(file.getvalue(), "meta")
        except pickle.UnpicklingError as error:
            raise OptionError(
                "A state_dict holds an object that restore could not load safely, so nothing was "
                "saved. Use plain values, or allow its type with "
                "torch.serialization.add_safe_globals."
            ) from error
        return self._tables.save({_LABEL: file.getvalue()})

    def restore(self, generation: int | None = None) -> bool:
        """Go back to a save, by default the newest that is intact. Return whether there is one."""
        extras = self._tables.restore(generation)
        if extras is None:
            return False
        if _LABEL not in extras:
            raise SnapshotError("The save has tables but no PyTorch model. Use TableCheckpoint.")
        saved = _load(extras[_LABEL], "cpu")
        if missing := self._parts.keys() - saved["states"].keys():
            raise SnapshotError(f"The save has no {min(missing)}, only {list(saved['states'])}.")
        for name, part in self._parts.items():
            part.load_state_dict(saved["states"][name])
        torch.set_rng_state(saved["random"])
        return True

    def close(self) -> None:
        """Let another writer have the folder."""
        self._tables.close()
