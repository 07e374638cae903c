"""Times one loader and prints a line of JSON: loaders.py NAME FOLDER EPOCHS [MORE_PACKAGES]

It also runs in the environments of the older peers, so it imports nothing of the benchmarks.
Each function does its imports, and returns one that gives the batches of some epochs.
"""

import json
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 8192
THREADS = 2
WINDOW_ROWS = 1 << 20
CHECKED = "c2"

Batches = Callable[[Path, int], Iterable[dict[str, Any]]]


def headrace(shuffle: bool, memory: str | None = None) -> Batches:
    import headrace as hr

    def batches(folder: Path, epochs: int) -> Iterator[dict[str, Any]]:
        loader = hr.Loader(
            folder, BATCH_SIZE, shuffle=shuffle, threads=THREADS, memory=memory, quiet=True
        )
        return (features for _ in range(epochs) for features, _ in loader)

    return batches


def _row_groups(folder: Path) -> list[Callable[[], Any]]:
    import pyarrow.parquet as pq

    def read(path: Path, footer: Any, index: int) -> Any:
        return pq.ParquetFile(path, metadata=footer).read_row_group(index, use_threads=False)

    footers = {path: pq.read_metadata(path) for path in sorted(folder.iterdir())}
    return [
        partial(read, path, footer, i)
        for path, footer in footers.items()
        for i in range(footer.num_row_groups)
    ]


def decoding() -> Batches:
    """No loader: pyarrow decodes a row group on each thread, and makes no batches of it."""
    import pyarrow.parquet  # noqa: F401

    def batches(folder: Path, epochs: int) -> Iterator[dict[str, Any]]:
        with ThreadPoolExecutor(THREADS) as pool:
            yield from pool.map(
                lambda read: {CHECKED: read()[CHECKED].to_numpy()}, _row_groups(folder) * epochs
            )

    return batches


def by_hand() -> Batches:
    """Row groups in random order, mixed a million rows at a time, on all threads and ahead."""
    import pyarrow.parquet  # noqa: F401

    def windows(folder: Path, epochs: int, out: "queue.Queue[dict[str, Any] | None]") -> None:
        random, groups = np.random.default_rng(0), _row_groups(folder)
        count = max(WINDOW_ROWS // len(groups[0]()), 1)
        with ThreadPoolExecutor(THREADS) as pool:
            for _ in range(epochs):
                order = random.permutation(len(groups))
                for first in range(0, len(order), count):
                    tables = list(pool.map(lambda i: groups[i](), order[first : first + count]))
                    rows = random.permutation(sum(map(len, tables)))
                    names = tables[0].column_names
                    out.put(
                        dict(zip(names, pool.map(partial(_mix, tables, rows), names), strict=True))
                    )
        out.put(None)

    def batches(folder: Path, epochs: int) -> Iterator[dict[str, Any]]:
        ready: queue.Queue[dict[str, Any] | None] = queue.Queue(1)
        threading.Thread(target=windows, args=(folder, epochs, ready), daemon=True).start()
        return _sliced(iter(ready.get, None))

    return batches


def _mix(tables: list[Any], rows: Any, name: str) -> Any:
    return np.concatenate([table[name].to_numpy() for table in tables]).take(rows)


def _sliced(windows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for window in windows:
        for first in range(0, len(window[CHECKED]), BATCH_SIZE):
            yield {name: values[first : first + BATCH_SIZE] for name, values in window.items()}


def petastorm(mixes_row_groups: bool) -> Batches:
    from petastorm import make_batch_reader
    from petastorm.pytorch import BatchedDataLoader

    def batches(folder: Path, epochs: int) -> Iterator[dict[str, Any]]:
        options = {"workers_count": THREADS, "num_epochs": epochs, "results_queue_size": 4}
        with make_batch_reader(
            folder.as_uri(), shuffle_rows=not mixes_row_groups, **options
        ) as reader:
            if mixes_row_groups:
                yield from BatchedDataLoader(
                    reader, BATCH_SIZE, shuffling_queue_capacity=WINDOW_ROWS // 4
                )
            else:
                yield from _sliced(group._asdict() for group in reader)

    return batches


def merlin() -> Batches:
    # It imports every framework that it finds, and those borrowed need a newer NumPy.
    sys.modules |= dict.fromkeys(["tensorflow", "jax"])  # type: ignore[arg-type]
    from merlin.dataloader.torch import Loader
    from merlin.io import Dataset

    def batches(folder: Path, epochs: int) -> Iterator[dict[str, Any]]:
        data = Dataset(str(folder), engine="parquet", cpu=True, part_size="256MB")
        loader = Loader(data, BATCH_SIZE, shuffle=True, device="cpu")
        return (features for _ in range(epochs) for features, _ in loader)

    return batches


LOADERS: dict[str, Callable[[], Batches]] = {
    "headrace": partial(headrace, True),
    "headrace in 512 MiB": partial(headrace, True, "512MiB"),
    "headrace, unshuffled": partial(headrace, False),
    "pyarrow and NumPy": by_hand,
    "pyarrow, decoding only": decoding,
    "petastorm": partial(petastorm, True),
    "petastorm, within row groups": partial(petastorm, False),
    "merlin": merlin,
}


def _mib(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(key))


def main() -> None:
    name, folder, epochs, *more_packages = sys.argv[1:]
    sys.path += more_packages
    batches = LOADERS[name]()
    idle = _mib("VmRSS")
    rows = checksum = 0
    start = time.perf_counter()
    for batch in batches(Path(folder), int(epochs)):
        rows += len(batch[CHECKED])
        checksum += int(np.asarray(batch[CHECKED]).sum())
    seconds = time.perf_counter() - start
    print(
        json.dumps(
            {"seconds": seconds, "rows": rows, "checksum": checksum, "mib": _mib("VmHWM") - idle}
        )
    )


if __name__ == "__main__":
    main()
