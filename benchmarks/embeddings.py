"""Times a use of an embedding table and prints a line of JSON: NAME KEYS FOLDER"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr
from benchmarks.launcher import status_mib
from benchmarks.tools import THREADS

DIM = 32
BATCH = 65536
BAG = 16
STEPS = 40
TRIES = 3
BLOCK = 4 << 20
BUDGET_MIB = 5120  # The index of 100M keys needs most of it.

Results = dict[str, Any]


def _mib(key: str) -> float:
    return status_mib("/proc/self/status", key)


def _measured(work: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds, and the MiB by which the process grew at most."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _mib("VmRSS"), time.perf_counter()
    kept = work()
    measures = time.perf_counter() - start, _mib("VmHWM") - before
    del kept
    return measures


def _fill(
    table: hr.EmbeddingTable, keys: int, after_each: Callable[[], None] = lambda: None
) -> None:
    rows = np.random.default_rng(0).standard_normal((BATCH, DIM), np.float32) / 100
    for first in range(0, keys, BATCH):
        count = min(BATCH, keys - first)
        table.upsert(np.arange(first, first + count), rows[:count])
        after_each()


def storage(keys: int, folder: Path) -> Results:
    before, ratios = _mib("VmRSS") + BATCH * DIM * 4 / 2**20, []
    table = hr.EmbeddingTable(DIM, threads=THREADS)

    def note_ratio() -> None:
        if len(table) >= min(1_000_000, keys):
            ratios.append((_mib("VmHWM") - before) / (len(table) * DIM * 4 / 2**20))

    _fill(table, keys, note_ratio)
    own, saved, plain = _mib("VmRSS") - before, folder / "table", folder / "plain"
    block = memoryview(np.random.default_rng(0).bytes(BLOCK))

    def write_plainly(size: int) -> None:
        with plain.open("wb", buffering=0) as file:
            for first in range(0, size, BLOCK):
                file.write(block[: size - first])
            os.fsync(file.fileno())

    def read_plainly() -> object:
        return np.fromfile(plain, np.uint8)

    def from_disk(work: Callable[[], object]) -> tuple[float, float]:
        for path in [plain, *saved.iterdir()]:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return _measured(work)

    load = partial(hr.EmbeddingTable.load, saved, threads=THREADS)
    runs: dict[str, list[tuple[float, float]]] = {}
    for _ in range(TRIES):
        shutil.rmtree(folder, ignore_errors=True)
        runs.setdefault("save", []).append(_measured(partial(table.save, saved)))
        size = sum(path.stat().st_size for path in saved.iterdir())
        runs.setdefault("write", []).append(_measured(partial(write_plainly, size)))
        # Twice, since on a virtual machine the first to use some memory pays for faulting it in.
        for name, work in (("load", load), ("read", read_plainly)) * 2:
            runs.setdefault(name, []).append(_measured(work))
        for name, work in (("cold load", load), ("cold read", read_plainly)):
            runs.setdefault(name, []).append(from_disk(work))
    shutil.rmtree(folder)
    return {
        "ratio": max(ratios),
        "seconds": {name: min(seconds for seconds, _ in each) for name, each in runs.items()},
        "saving_mib": max(mib for _, mib in runs["save"]),
        "loading_mib": max(mib for _, mib in runs["load"]) - own,
    }


def spilling(keys: int, folder: Path) -> Results:
    def fill() -> None:
        options: dict[str, Any] = {"memory": BUDGET_MIB << 20, "scratch": folder}
        _fill(hr.EmbeddingTable(DIM, threads=THREADS, **options), keys)

    return dict(zip(("seconds", "mib"), _measured(fill), strict=True))


def training(is_ours: bool, keys: int, folder: Path) -> Results:
    import torch

    import headrace.torch

    torch.set_num_threads(THREADS)
    bags: Any
    if is_ours:
        bags = headrace.torch.DynamicEmbeddingBag(DIM, mode="sum", threads=THREADS)
        _fill(bags.table, keys)
    else:
        bags = torch.nn.EmbeddingBag(keys, DIM, mode="sum", sparse=True)
    model = torch.nn.Sequential(bags, torch.nn.Linear(DIM, 1))
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
    seconds = []
    for _ in range(STEPS):
        ids, start = torch.randint(keys, (BATCH // BAG, BAG)), time.perf_counter()
        optimizer.zero_grad()
        model(ids).square().mean().backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return {"seconds": float(np.median(seconds))}


USES: dict[str, Callable[[int, Path], Results]] = {
    "storage": storage,
    "spilling": spilling,
    "DynamicEmbeddingBag": partial(training, True),
    "nn.EmbeddingBag": partial(training, False),
}

if __name__ == "__main__":
    print(json.dumps(USES[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))))
