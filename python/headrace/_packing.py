"""A saved folder as bytes, for another process."""

from __future__ import annotations

import contextlib
import pathlib
import tempfile
from collections.abc import Callable, Iterator, Mapping

from ._errors import SnapshotError


def files_of(save: Callable[[str], object]) -> dict[str, bytes]:
    """Return the files that ``save`` writes into the folder that it is given."""
    with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
        save(folder)
        return {path.name: path.read_bytes() for path in pathlib.Path(folder).iterdir()}


@contextlib.contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
        for name, content in files.items():
            if "/" in name:
                raise SnapshotError(f"A saved model names the file {name!r}, so it is damaged.")
            pathlib.Path(folder, name).write_bytes(content)
        yield folder
