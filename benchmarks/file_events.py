"""What any process does to some files, in order, as Linux's inotify tells it."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

READ, CREATED, OVERFLOW = 0x1, 0x100, 0x4000
HEAD = struct.Struct("iIII")


@contextmanager
def counting_reads(source: Path, folder: Path) -> Iterator[Callable[[], tuple[int, int]]]:
    """Yield a function that counts reads of `source`, a file or a folder of files.

    It gives those before the first manifest appeared in `folder`, and those after. Reads that
    follow each other may count as one, so only 0 is exact.
    """
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        for path, mask in ((source, READ), (folder, CREATED)):
            if libc.inotify_add_watch(events.fileno(), bytes(path), mask) < 0:
                raise OSError(f"Could not watch {path}.")
        reads = [0, 0]
        is_after = False

        def count() -> tuple[int, int]:
            nonlocal is_after
            while chunk := events.read(1 << 16):
                while chunk:
                    _, mask, _, size = HEAD.unpack_from(chunk)
                    name, chunk = chunk[HEAD.size :][:size], chunk[HEAD.size + size :]
                    if mask & OVERFLOW:
                        raise OSError("Events were lost. Count more often.")
                    is_after |= mask == CREATED and name.startswith(b"manifest-")
                    reads[is_after] += mask == READ
            return reads[0], reads[1]

        yield count
