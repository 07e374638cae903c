"""Batches for a training loop, beside other loaders, and inside a small budget."""

import sysconfig
from collections.abc import Iterator
from typing import Any

from benchmarks import loaders
from benchmarks.bench import Bench
from benchmarks.environments import python_for
from benchmarks.report import Section, Target, ratio
from benchmarks.tables import TRAIN_SEED, Table

ROWS = 8_000_000
EPOCHS = 3
TRIES = 5
ENOUGH_SECONDS = 25
BUDGET_MIB = 512
BOUNDED = "headrace in 512 MiB"
COLUMNS = {"Loader": "{}", "Seconds": "{:.1f}", "M rows/s": "{:.2f}", "Growth MiB": "{:,.0f}"}


def run(bench: Bench) -> Iterator[Section]:
    table = Table(bench.data, "ids", round(ROWS * bench.scale), TRAIN_SEED)
    yield _speed(bench, table)
    yield _mixed(bench, Table(bench.data, "mixed", table.rows // 4, TRAIN_SEED))


def _speed(bench: Bench, table: Table) -> Section:
    section = Section(
        f"Loading: {table.title}",
        COLUMNS,
        note=f"{EPOCHS} epochs in batches of {loaders.BATCH_SIZE:,}, shuffled unless it says "
        "otherwise, from the path to the last batch. Imports are left out, and the page cache is "
        f"warm. The best of {TRIES} runs, or of as many as take {ENOUGH_SECONDS} seconds.",
    )
    results = {name: _measure(bench, name, table, EPOCHS, section) for name in loaders.LOADERS}
    done = {name: result for name, result in results.items() if result}
    if len({(result["rows"], result["checksum"]) for result in done.values()}) > 1:
        bench.failures.append(f"the loaders gave different rows: {done}")

    def lead(ours: str, peer: str) -> float | None:
        return ratio(*(done[name]["seconds"] if name in done else None for name in (peer, ours)))

    section.targets = [
        Target(
            "Rate over that of pyarrow and NumPy",
            lead("headrace", "pyarrow and NumPy"),
            "at least",
            2.5,
        ),
        Target("Rate over Petastorm's", lead("headrace", "petastorm"), "at least", 10),
        Target(
            "Unshuffled rate over that of decoding",
            lead("headrace, unshuffled", "pyarrow, decoding only"),
            "at least",
            0.8,
        ),
    ]
    return section


def _mixed(bench: Bench, table: Table) -> Section:
    section = Section(f"Loading: {table.title}", COLUMNS, note="100 columns of six types.")
    names = ("pyarrow, decoding only", "headrace, unshuffled", "headrace")
    results = [_measure(bench, name, table, EPOCHS, section) for name in names]
    scan, _, shuffled = (result["seconds"] if result else None for result in results)
    name = "Shuffled rate over that of decoding"
    section.targets = [Target(name, ratio(scan, shuffled), "at least", 0.5)]
    return section


def _measure(
    bench: Bench, name: str, table: Table, epochs: int, section: Section
) -> dict[str, Any] | None:
    python = python_for(bench, name.partition(",")[0])
    if python is None:
        return None
    # The environments apart borrow PyTorch from this one.
    arguments = [name, str(table.warm()), str(epochs), sysconfig.get_path("purelib")]
    results: list[dict[str, Any]] = []
    # On a virtual machine, memory that nobody has used lately can take seconds to fault in.
    while len(results) < TRIES and sum(each["seconds"] for each in results) < ENOUGH_SECONDS:
        run = bench.run(f"{name} {table.name}", [str(python), "-I", loaders.__file__, *arguments])
        if not run.finished:
            return None
        results.append(run.answer)
    result = min(results, key=lambda each: each["seconds"])
    result["mib"] = max(each["mib"] for each in results)
    section.rows.append(
        [name, result["seconds"], result["rows"] / result["seconds"] / 1e6, result["mib"]]
    )
    return result
