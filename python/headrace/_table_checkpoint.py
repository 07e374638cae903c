"""All of a model's tables in one commit."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from . import _job, _native
from ._errors import OptionError
from ._keywords import Path, to_count, to_path
from ._table import EmbeddingTable

if TYPE_CHECKING:
    from typing_extensions import Self


class TableCheckpoint:
    """Saves tables, and whatever belongs with them, so that a crash leaves one whole save.

    From its first save until it is closed or dropped, it is the folder's one writer. With a
    sharded table, every worker makes each call, and the extras are those of rank 0.

    Args:
        path: A folder or a URI.
        tables: Each table by its name.
        keep: How many of the newest saves stay.
        interval: The seconds after which ``is_due`` becomes true.

    Example:
        >>> checkpoint = TableCheckpoint("run", {"users": users, "items": items})
        >>> extras = checkpoint.restore()
        >>> checkpoint.save({"position": b"120"})
    """

    __module__ = "headrace"

    def __init__(
        self,
        path: Path,
        tables: Mapping[str, EmbeddingTable],
        *,
        keep: int = 2,
        interval: float = 600,
    ) -> None:
        if not isinstance(tables, Mapping) or not all(
            isinstance(table, EmbeddingTable) for table in tables.values()
        ):
            raise OptionError("tables must be a dict from names to EmbeddingTables.")
        if not isinstance(interval, int | float | np.integer | np.floating) or not interval >= 0:
            raise OptionError(f"interval is {interval!r}, but must be seconds, from 0 up.")
        self._arguments = (
            to_path(path),
            {str(name): table._native for name, table in tables.items()},
            min(to_count("keep", keep), 2**31 - 1),
        )
        self._native = _native.TableCheckpoint(*self._arguments)
        self._lock = threading.Lock()
        self._is_sharded = any(table._is_sharded for table in tables.values())
        self._interval = float(interval)
        self._last = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether ``interval`` has passed since this was made, or last saved or restored."""
        is_due = time.monotonic() - self._last >= self._interval
        if self._is_sharded:
            return any(_job.allgather(b"due" * is_due, "for is_due"))
        return is_due

    @property
    def generations(self) -> list[int]:
        """The saves that are kept, oldest first."""
        with self._lock:
            return list(json.loads(self._native.generations()))

    def save(self, extras: Mapping[str, bytes] | None = None, *, incremental: bool = True) -> int:
        """Commit the tables together with ``extras``, and return the new generation.

        Args:
            extras: Bytes by any labels, such as the dense weights and the loader's state.
            incremental: Write only what has changed, where that is worth it.
        """
        labelled = {str(label): value for label, value in (extras or {}).items()}
        for label, value in labelled.items():
            if not isinstance(value, bytes):
                raise OptionError(
                    f"Extra {label!r} is a {type(value).__name__}, but must be bytes."
                )
        with self._lock:
            generation = self._native.save(labelled, bool(incremental))
            self._last = time.monotonic()
        return generation

    def restore(self, generation: int | None = None) -> dict[str, bytes] | None:
        """Make the tables what they were, and return the extras. None if there has been no save.

        Args:
            generation: By default, the newest that is intact.

        Raises:
            SnapshotError: If the folder has other tables or options, or no save is intact.
        """
        chosen = None if generation is None else to_count("generation", generation)
        with self._lock:
            extras = self._native.restore(chosen)
            self._last = time.monotonic()
        return extras

    def close(self) -> None:
        """Let another writer have the folder. A later ``save`` claims it again."""
        with self._lock:
            self._native = _native.TableCheckpoint(*self._arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
