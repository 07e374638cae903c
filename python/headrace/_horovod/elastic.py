"""State that outlives a job."""

from __future__ import annotations

import functools
import itertools
import pickle
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from .. import _job
from .._errors import OptionError, SnapshotError
from .._keywords import Path
from .._table import EmbeddingTable
from .._table_checkpoint import TableCheckpoint
from . import basics, calls

T = TypeVar("T")

_LABEL = "pickle"
_NUMBERS = itertools.count()


class State:
    """Base of the states. Only an ``ObjectState`` can be stored."""

    def __init__(self, bcast_object: object = None, get_rank: object = None) -> None:
        self._reset_callbacks: list[Callable[[], object]] = []

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """They are called after a commit from another number of workers has been loaded."""
        self._reset_callbacks += callbacks

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def commit(self) -> None:
        if basics.option("checkpoint"):
            warnings.warn(
                f"The commits of {type(self).__name__} stay in memory, so a restart would not find "
                "them. Derive it from ObjectState, and give that its values as keywords.",
                stacklevel=2,
            )
        self.save()

    def check_host_updates(self) -> None:
        """Does nothing, since a job keeps its workers."""

    def save(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        raise NotImplementedError

    def reset(self) -> None:
        """For subclasses, as the reset callbacks."""


class ObjectState(State):
    """Values that are committed together, each as an attribute.

    Args:
        checkpoint: A folder or a URI for the commits. By default, one within the job's
            ``--checkpoint``. Without either, they stay in memory.
        **values: Anything that can be pickled, or that has ``state_dict`` and ``load_state_dict``.
    """

    def __init__(
        self,
        bcast_object: object = None,
        get_rank: object = None,
        *,
        checkpoint: Path | None = None,
        **values: Any,
    ) -> None:
        super().__init__()
        if taken := [name for name in values if hasattr(type(self), name)]:
            raise OptionError(f"A state has a method called {taken[0]}. Name the value otherwise.")
        self.__dict__.update(values)
        self._names = list(values)
        self._number = next(_NUMBERS)
        self._path = checkpoint
        self._store: TableCheckpoint | None = None
        self._has_synced = False
        self._saved = self._dump()

    def save(self) -> None:
        """Keep a copy in memory."""
        self._saved = self._dump()

    def commit(self) -> None:
        """Keep a copy, and store it in the checkpoint. Every rank must call it."""
        self.save()
        if (store := self._open()) is None:
            return
        if not self._has_synced and calls.broadcast_object(
            basics.rank() == 0 and store.generations
        ):
            raise SnapshotError(
                "The checkpoint has a commit that this one would bury. Call state.sync() first, as "
                "elastic.run does, or name another folder."
            )
        self._has_synced = True
        own = _job.by_rank(self._dump_own())
        if basics.rank() == 0 or store._is_sharded:
            store.save({_LABEL: self._saved, **own})

    def restore(self) -> None:
        """Go back to the last copy or, with embedding tables, to the last commit."""
        if not self._tables():
            self._load(self._saved)
        elif self._resume() is None:
            raise OptionError("Tables can only go back to a commit in a checkpoint. There is none.")

    def sync(self) -> None:
        """Give every rank the values of rank 0. The first call loads the last commit, if any."""
        resumed = None if self._has_synced else self._resume()
        self._has_synced = True
        is_first = basics.rank() == 0
        if is_first and resumed is not None:
            print(f"Resuming from the last commit in {str(self._path)!r}.", file=sys.stderr)
        self._saved = calls.broadcast_bytes(self._dump() if is_first else b"", 0, "state")
        if not is_first:
            self._load(self._saved)
        if resumed is not None and _job.own_part(resumed) is None:
            self.on_reset()

    def _open(self) -> TableCheckpoint | None:
        if self._path is None and (folder := basics.option("checkpoint")):
            self._path = f"{folder.rstrip('/')}/state_{self._number}"
        if self._store is None and self._path is not None:
            self._store = TableCheckpoint(self._path, self._tables())
        return self._store

    def _resume(self) -> Mapping[str, bytes] | None:
        if (store := self._open()) is None:
            return None
        # Without tables, only rank 0 needs to see the folder.
        extras = store.restore() if basics.rank() == 0 or self._tables() else None
        stored: Mapping[str, bytes] | None = calls.broadcast_object(extras, 0, "commit")
        if stored is None:
            return None
        if _LABEL not in stored:
            raise SnapshotError(f"{str(self._path)!r} holds no elastic State. Name another folder.")
        self._load(stored[_LABEL])
        if (own := _job.own_part(stored)) is not None:
            self._load_own(own)
        return stored

    def _dump(self) -> bytes:
        values = {name: getattr(self, name) for name in self._names}
        return pickle.dumps({name: self._state_of(value) for name, value in values.items()})

    def _load(self, saved: bytes) -> None:
        values = pickle.loads(saved)
        if values.keys() != set(self._names):
            raise SnapshotError(
                f"The commit has {sorted(values)}, but this state has {sorted(self._names)}. Give "
                "it the same values, or name another folder."
            )
        for name in self._names:
            self._set(name, values[name])

    def _state_of(self, value: Any) -> Any:
        return value.state_dict() if _has_state(value) else value

    def _set(self, name: str, state: Any) -> None:
        if _has_state(value := getattr(self, name)):
            value.load_state_dict(state)
        else:
            setattr(self, name, state)

    def _tables(self) -> dict[str, EmbeddingTable]:
        return {}

    def _dump_own(self) -> bytes:
        """What differs between the ranks: the state of their random numbers."""
        return b""

    def _load_own(self, own: bytes) -> None:
        pass


def _has_state(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def run(func: Callable[..., T]) -> Callable[..., T]:
    """Make ``func(state, ...)`` begin from the last commit, with the same state on every rank."""

    @functools.wraps(func)
    def resumed(state: State, *args: Any, **kwargs: Any) -> T:
        state.sync()
        return func(state, *args, **kwargs)

    return resumed
