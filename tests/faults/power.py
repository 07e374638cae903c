"""What a disk may hold after a power cut, from the shim's journal of a run.

It promises no more than POSIX does. A file's writes last once it is synced, and a folder's names
once that is. Of the rest any may be lost, in any order, and a write may be torn.
"""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    call: str
    path: Path
    argument: str
    data: bytes


def read_journal(path):
    stream, entries = io.BytesIO(path.read_bytes()), []
    while (line := stream.readline()).endswith(b"\n"):
        call, name, argument, size = line.decode().split("\t")
        entries.append(Entry(call, Path(name), argument, stream.read(int(size))))
    return entries


@dataclass
class File:
    synced: bytearray = field(default_factory=bytearray)
    unsynced: list = field(default_factory=list)

    def left(self, draws=None):
        data = bytearray(self.synced)
        for offset, written in self.unsynced:
            data.extend(bytes(max(0, offset + len(written) - len(data))))
            if draws:
                written = written[: draws.choice([0, len(written) // 2, len(written)])]
            data[offset : offset + len(written)] = written
        if draws and draws.random() < 0.5:
            del data[draws.choice([len(self.synced), draws.randint(len(self.synced), len(data))]) :]
        return data


@dataclass
class Folder:
    """A change maps some names to what they become, all at once. None is no entry."""

    synced: dict = field(default_factory=dict)
    unsynced: list = field(default_factory=list)

    def left(self, draws=None):
        names = dict(self.synced)
        for change in self.unsynced:
            if not draws or draws.random() < 0.5:
                names |= change
        return {name: node for name, node in names.items() if node}


def scan(path):
    if path.is_dir():
        return Folder({each.name: scan(each) for each in path.iterdir()})
    return File(bytearray(path.read_bytes()))


def replay(root, path, entries):
    """Apply the entries to `root`, which stands for the folder `path`."""

    def find(wanted):
        node = root
        for name in wanted.relative_to(path).parts:
            node = node.left()[name]
        return node

    for call, place, argument, data in entries:
        if not place.is_relative_to(path):
            continue
        if call == "write":
            find(place).unsynced.append((int(argument), data))
        elif call == "allocate":
            find(place).unsynced.append((int(argument), b""))
        elif call == "sync":
            node = find(place)
            node.synced, node.unsynced = node.left(), []
        elif call in ("rename", "exchange"):
            other = Path(argument)
            assert other.parent == place.parent, "A move between folders is not modelled."
            back = find(other) if call == "exchange" else None
            find(place.parent).unsynced.append({other.name: find(place), place.name: back})
        else:
            made = {"create": File(), "mkdir": Folder(), "remove": None}[call]
            find(place.parent).unsynced.append({place.name: made})
    return root


def lay_out(node, path, draws=None):
    """Write what is left of `node`. Without `draws` nothing is lost."""
    if isinstance(node, File):
        path.write_bytes(node.left(draws))
        return
    path.mkdir()
    for name, child in sorted(node.left(draws).items()):
        lay_out(child, path / name, draws)
