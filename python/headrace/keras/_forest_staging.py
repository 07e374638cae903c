"""Keeps a stream of batches on scratch, since the engine reads its rows more than once."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import pathlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _native
from .._dataset import Dataset
from .._errors import DataError, IoError
from ._forest_rows import Columns, joined, size_of, to_data

_PIECE_BYTES = 8 << 20
_PREFIX = "headrace-batches-"
# Made once its folder is locked.
_MARK = "in-use"
_REMOVE_AT_END_OF_INPUT = 'read -r _; rm -rf -- "$0"'


class Stage(contextlib.ExitStack):
    """A scratch folder for one call, made when it is first needed.

    The engine's scratch files have no names, but these must. So a shell that waits for this process
    removes them after a kill and, if that dies too, the next stage in the same place does.
    """

    def __init__(self, resources: Mapping[str, Any]) -> None:
        super().__init__()
        self._resources = resources
        self._pieces = 0

    def keep(self, stream: Iterable[Columns], role: str) -> Dataset:
        """Return all its rows. They stay in memory if they are less than one piece."""
        paths: list[str] = []
        held: list[Columns] = []
        size = 0
        for columns in stream:
            if size >= _PIECE_BYTES:
                paths.append(self._write(held))
                size = 0
            held.append(columns)
            size += size_of(columns)
        if not held:
            raise DataError(f"The {role} data has no rows. An iterator can be read only once.")
        return Dataset([*paths, self._write(held)] if paths else to_data(joined(held)))

    def _write(self, held: list[Columns]) -> str:
        piece = Dataset(to_data(joined(held)))
        held.clear()
        self._pieces += 1
        path = os.path.join(self.folder, f"{self._pieces:09}")
        piece.to_parquet(path, **{**self._resources, "quiet": True})
        return path

    @functools.cached_property
    def folder(self) -> str:
        parent = self._resources.get("scratch") or os.fsdecode(_native.default_scratch())
        Dataset({"nothing": [0]}).describe(scratch=parent)  # Refuses one that is in memory.
        try:
            os.makedirs(parent, exist_ok=True)
            _remove_abandoned(parent)
            folder = tempfile.mkdtemp(prefix=_PREFIX, dir=os.path.abspath(parent))
        except OSError as error:
            raise IoError(f"Cannot write in {parent!r}: {error.strerror}. Set scratch.") from error
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        lock = os.open(folder, os.O_RDONLY)
        self.callback(os.close, lock)
        with contextlib.suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
            pathlib.Path(folder, _MARK).touch()
        line = ["/bin/sh", "-c", _REMOVE_AT_END_OF_INPUT, folder]
        with contextlib.suppress(OSError):  # Nor has every container a shell.
            shell = subprocess.Popen(line, stdin=subprocess.PIPE, start_new_session=True)
            # A line, since a forked child may still hold the pipe open.
            self.callback(shell.communicate, b"\n")
        return folder


def _remove_abandoned(parent: str) -> None:
    for mark in pathlib.Path(parent).glob(f"{_PREFIX}*/{_MARK}"):
        with contextlib.suppress(OSError):
            lock = os.open(mark.parent, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(mark.parent)
            finally:
                os.close(lock)
