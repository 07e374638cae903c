"""What any process does to some files, in order, as Linux's inotify tells it."""

import ctypes
import os
import struct
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from io import RawIOBase
from pathlib import Path

READ, CREATED, OVERFLOW = 0x1, 0x100, 0x4000
HEAD = struct.Struct("iIII")


@dataclass
class Reads:
    """Reads that follow each other may count as one, so only 0 is exact."""

    before: int = 0
    after: int = 0


@contextmanager
def counting_reads(source: Path, folder: Path) -> Iterator[Reads]:
    """Count reads of `source`, a file or a folder, around the first manifest in `folder`.

    The counts are complete once the block has ended.
    """
    libc = ctypes.CDLL(None)
    reads, done = Reads(), threading.Event()
    descriptor = libc.inotify_init1(os.O_NONBLOCK)
    with open(descriptor, "rb", buffering=0) as events, ThreadPoolExecutor(1) as pool:
        for path, mask in ((source, READ), (folder, CREATED)):
            if libc.inotify_add_watch(descriptor, bytes(path), mask) < 0:
                raise OSError(f"Could not watch {path}.")
        counting = pool.submit(_count, events, reads, done)  # The kernel's queue is short.
        try:
            yield reads
        finally:
            done.set()
        counting.result()


def _count(events: RawIOBase, reads: Reads, done: threading.Event) -> None:
    is_after = is_last = False
    while not is_last:
        is_last = done.wait(0.05)
        while chunk := events.read(1 << 14):
            while chunk:
                _, mask, _, size = HEAD.unpack_from(chunk)
                name, chunk = chunk[HEAD.size :][:size], chunk[HEAD.size + size :]
                if mask & OVERFLOW:
                    raise OSError("The kernel has dropped events, so reads cannot be counted.")
                is_after |= mask == CREATED and name.startswith(b"manifest-")
                reads.before += mask == READ and not is_after
                reads.after += mask == READ and is_after
