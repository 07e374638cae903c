"""Files on a disk or in a store, through the engine's storage layer."""

from __future__ import annotations

import contextlib
import os

from .. import _native
from .._errors import IoError

_PIECE_BYTES = 4 << 20


def join(folder: str, *names: str) -> str:
    return "/".join([folder.removesuffix("/"), *names])


def is_local(path: str) -> bool:
    return path.startswith("file://") or "://" not in path


def exists(path: str) -> bool:
    return bool(_native.kind_of(path))


def names_in(folder: str) -> list[str]:
    """Return them sorted, without the files that are still being written."""
    return [name for name in _native.list_folder(folder) if not name.startswith(".")]


def write(path: str, content: bytes) -> None:
    """The file appears whole, or not at all."""
    file = _native.OutputFile(path)
    file.write(content)
    file.commit()


def upload(local_folder: str, folder: str) -> None:
    for entry in os.scandir(local_folder):
        if entry.is_dir():
            upload(entry.path, join(folder, entry.name))
            continue
        file = _native.OutputFile(join(folder, entry.name))
        with open(entry.path, "rb") as source:
            while piece := source.read(_PIECE_BYTES):
                file.write(piece)
        file.commit()


def remove_folder(folder: str) -> None:
    """With all that it holds. A task that is still ending may add to it meanwhile."""
    for _ in range(3):
        with contextlib.suppress(IoError):
            return _remove_tree(folder)
    _remove_tree(folder)


def remove_if_empty(folder: str) -> None:
    with contextlib.suppress(IoError):
        _native.remove_path(folder)


def _remove_tree(folder: str) -> None:
    for name, kind in _native.list_folder(folder).items():
        path = join(folder, name)
        is_link = is_local(path) and os.path.islink(path.removeprefix("file://"))
        if kind == "folder" and not is_link:
            _remove_tree(path)
        else:
            _native.remove_path(path)
    _native.remove_path(folder)
