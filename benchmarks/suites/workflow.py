"""Criteo's features from raw files to written ones, beside data frames and NVTabular."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import workflows
from benchmarks.bench import Bench
from benchmarks.environments import python_for
from benchmarks.report import Section, Target, ratio
from benchmarks.tables import TRAIN_SEED, Table
from benchmarks.tools import HEADRACE, installed_version
from benchmarks.workflows import CATEGORIES, FIRST_ID, LABEL, NUMBERS

ROWS = 10_000_000
TRIES = 3
ENOUGH_SECONDS = 60
OURS, BOUNDED = "headrace in 1 GiB", "headrace in 256 MiB"
# It leaves the order of values with the same count to an unstable sort.
ANY_ORDER_OF_TIES = "nvtabular"
COLUMNS = {
    "Tool": "{}",
    "Seconds": "{:.1f}",
    "M rows/s": "{:.2f}",
    "Peak MiB": "{:,.0f}",
    "Written MiB": "{:,.0f}",
    "Note": "{}",
}

Result = dict[str, float]


def run(bench: Bench) -> Iterator[Section]:
    table = Table(bench.data, "clicks", round(ROWS * bench.scale), TRAIN_SEED)
    section = Section(
        f"Criteo's workflow: {table.title}",
        COLUMNS,
        note="Fit, transform and write, in the order of the rows, with Polars "
        f"{installed_version('polars')} and pandas {installed_version('pandas')}. Imports are left "
        f"out, and the page cache is warm. The best of {TRIES} runs, or of as many as take "
        f"{ENOUGH_SECONDS} seconds. Only Headrace syncs its files. All write Snappy but NVTabular, "
        "which cannot compress, and whose peak is the sum over its processes.",
    )
    folder = bench.data / "workflow"
    first, other = folder / "first", folder / "other"
    results: dict[str, Result] = {}
    for name in workflows.TOOLS:
        output = other if results else first
        if result := _measure(bench, name, table, output, section):
            results[name] = result
            if wrong := _differing(first, output, table.rows, name != ANY_ORDER_OF_TIES):
                bench.failures.append(f"{name} wrote other values or types in {', '.join(wrong)}")
    shutil.rmtree(folder, ignore_errors=True)
    section.targets = _targets(results)
    yield section


def _targets(results: dict[str, Result]) -> list[Target]:
    ours, bounded = results.get(OURS, {}), results.get(BOUNDED, {})

    def lead(library: str) -> float | None:
        times = [each["seconds"] for name, each in results.items() if _library(name) == library]
        return ratio(min(times, default=None), ours.get("seconds"))

    size = "{:,.0f} MiB"
    return [
        Target("Rate over that of the fastest Polars", lead("polars"), "at least", 1),
        Target("Rate over that of pandas", lead("pandas"), "at least", 5),
        Target("Rate over NVTabular's", lead("nvtabular"), "at least", 5),
        Target("Peak of the process, in 1 GiB", ours.get("peak_mib"), "under", 1024, size),
        Target("Growth of the process, in 256 MiB", bounded.get("growth_mib"), "under", 256, size),
    ]


def _library(name: str) -> str:
    return name.split()[0].rstrip(",")


def _measure(bench: Bench, name: str, table: Table, output: Path, section: Section) -> Result:
    python = python_for(bench, _library(name))
    if python is None:
        return {}
    command = [str(python), "-I", workflows.__file__, name, str(table.warm()), str(output)]
    limit = math.inf if _library(name) == HEADRACE else bench.peer_limit
    results: list[Result] = []
    while len(results) < TRIES and sum(each["seconds"] for each in results) < ENOUGH_SECONDS:
        # Headrace would go on from what an interrupted run has left beside the output.
        for old in output.parent.glob(f"*{output.name}*"):
            shutil.rmtree(old)
        output.parent.mkdir(exist_ok=True)
        os.sync()  # No run pays for writing out the files of the one before.
        run = bench.run(f"{name} {table.name}", command, limit)
        if not run.finished:
            section.rows.append([name, None, None, None, None, run.note])
            return {}
        results.append(run.answer)
    best = {key: max(each[key] for each in results) for key in ("peak_mib", "growth_mib")}
    best["seconds"] = seconds = min(each["seconds"] for each in results)
    written = sum(path.stat().st_size for path in _files(output)) / 2**20
    section.rows.append(
        [name, seconds, table.rows / seconds / 1e6, best["peak_mib"], written, None]
    )
    return best


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"), key=lambda path: int(re.sub(r"\D", "", path.name)))


def _column(folder: Path, name: str) -> Any:
    return pa.concat_tables(pq.read_table(path, columns=[name]) for path in _files(folder))[name]


def _differing(reference: Path, output: Path, rows: int, same_ties: bool) -> list[str]:
    """Return the columns of `output` that have the wrong type, length or values."""
    types = dict.fromkeys(CATEGORIES, "int64") | dict.fromkeys(NUMBERS, "float32")

    def agrees(name: str) -> bool:
        expected, found = (_column(folder, name).to_numpy() for folder in (reference, output))
        if len(found) != rows or len(expected) != rows or found.dtype != types.get(name, "int32"):
            return False
        if name in NUMBERS:
            return bool(np.allclose(found, expected, rtol=1e-4, atol=1e-6))
        if name == LABEL or same_ties:
            return bool(np.array_equal(found, expected))
        return _same_but_for_ties(expected, found)

    return [name for name in (*types, LABEL) if not agrees(name)]


def _same_but_for_ties(expected: Any, found: Any) -> bool:
    """Whether the ids match one to one, and only those of the same count have changed places."""
    renamed = np.arange(max(expected.max() + 1, FIRST_ID))
    renamed[expected] = found
    return bool(
        np.array_equal(renamed[expected], found)
        and np.array_equal(renamed[:FIRST_ID], np.arange(FIRST_ID))
        and np.array_equal(np.bincount(expected), np.bincount(found))
    )
