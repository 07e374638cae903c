"""A model, its tables and the rest of a run in one commit."""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .. import _job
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


def tables_in(models: Mapping[str, torch.nn.Module]) -> dict[str, EmbeddingTable]:
    """Return those that are not in Redis, each by the name of its first layer."""
    tables: dict[int, tuple[str, EmbeddingTable]] = {}
    for prefix, model in models.items():
        for name, module in model.named_modules(prefix=prefix):
            if isinstance(module, _Layer) and not module.table._is_shared:
                tables.setdefault(id(module.table), (name or "table", module.table))
    return dict(tables.values())


def random_state() -> bytes:
    """Return the CPU's, and after it that of the current GPU, if one is in use."""
    on_gpu = bytes(torch.cuda.get_rng_state().numpy()) if torch.cuda.is_initialized() else b""
    return bytes(torch.get_rng_state().numpy()) + on_gpu


def set_random_state(state: bytes) -> None:
    both, size = _to_tensor(state), len(torch.get_rng_state())
    torch.set_rng_state(both[:size])
    if len(both) > size and torch.cuda.is_available():
        torch.cuda.set_rng_state(both[size:].clone())


def _to_tensor(state: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)


class Checkpoint:
    """Saves a model with its tables, which are streamed and never pass through a tensor.

    With sharded tables, every worker makes each call. Without, one of them saves.

    Args:
        path: A folder or a URI.
        model: Any module.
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
        self._tables = TableCheckpoint(path, tables_in({"": model}), keep=keep, interval=interval)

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
        torch.save({"states": states, "random": _to_tensor(random_state())}, file := io.BytesIO())
        try:
            _load(file.getvalue(), "meta")
        except pickle.UnpicklingError as error:
            raise OptionError(
                "A state_dict holds an object that restore could not load safely, so nothing was "
                "saved. Use plain values, or allow its type with "
                "torch.serialization.add_safe_globals."
            ) from error
        own = _job.by_rank(random_state()) if self._tables._is_sharded else {}
        return self._tables.save({_LABEL: file.getvalue(), **own})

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
        if not self._tables._is_sharded:
            set_random_state(bytes(saved["random"].numpy()))
        elif (own := _job.own_part(extras)) is not None:
            set_random_state(own)
        return True

    def close(self) -> None:
        """Let another writer have the folder."""
        self._tables.close()
