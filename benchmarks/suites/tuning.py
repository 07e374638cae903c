"""A search: what it reads, how long its trials take, and whether kills change its result."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks import tables, tools
from benchmarks.bench import HEADRACE_COMMAND, Bench
from benchmarks.file_events import counting_reads
from benchmarks.report import Section, Target

TRIALS = 10
NUM_TREES = 100
# Each run but the last is killed after it has finished this many more trials.
KILLS = (1, 3, 3)


@dataclass(frozen=True)
class Searched:
    ends: list[float]  # Of each trial, in seconds from the start.
    later_reads: int
    table: dict[str, Any] | None  # None unless it ran to its end.


def search(source: Path, folder: Path, kill_after: int | None = None) -> Searched:
    checkpoint = folder / "checkpoint"
    checkpoint.mkdir(parents=True, exist_ok=True)
    command = [
        *(str(HEADRACE_COMMAND), "tune", str(source), f"--label={tables.LABEL}", "--json"),
        *(f"--output={folder / 'model'}", f"--checkpoint={checkpoint}", f"--trials={TRIALS}"),
        *(f"--num-trees={NUM_TREES}", f"--threads={tools.THREADS}"),
    ]
    ends, start = [], time.perf_counter()
    with (
        counting_reads(source, checkpoint) as reads,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job,
    ):
        for line in job.stderr or []:
            if line.startswith("Error"):
                print(line, end="", file=sys.stderr)
            if line.startswith("Trial "):
                ends.append(time.perf_counter() - start)
            if len(ends) == kill_after:
                time.sleep(0.1 * ends[0])  # Into the next trial.
                job.kill()
                break
        output = job.communicate()[0]
    return Searched(ends, reads.after, None if job.returncode else json.loads(output))


def fingerprint(folder: Path) -> str:
    command = [str(HEADRACE_COMMAND), "inspect", str(folder / "model"), "--json"]
    return str(json.loads(subprocess.check_output(command))["fingerprint"])


def run(bench: Bench) -> Iterator[Section]:
    if "dense" not in bench.kinds:
        return
    table = bench.train_table("dense")
    folder = bench.data / "models" / table.name / "tuning"
    shutil.rmtree(folder, ignore_errors=True)
    print(f"headrace tune {table.name}, unbroken and killed", file=sys.stderr)
    whole = search(table.warm(), folder / "unbroken")
    for trials in KILLS:
        search(table.warm(), folder / "killed", trials)
    resumed = search(table.warm(), folder / "killed")
    if whole.table is None or resumed.table is None:
        bench.failures.append(f"headrace tune {table.name}")
        return
    rows = whole.table["trials"]
    later = statistics.median(b - a for a, b in pairwise(whole.ends))
    scores = [rows[0]["score"], rows[whole.table["best_trial"]]["score"]]
    differences = (resumed.table != whole.table) + (
        fingerprint(folder / "killed") != fingerprint(folder / "unbroken")
    )
    yield Section(
        f"Tuning: {table.title}",
        {
            "First trial, seconds": "{:.1f}",
            "Median later trial, seconds": "{:.1f}",
            "All, seconds": "{:.1f}",
            "Stopped early": "{}",
            "Log loss of the defaults": "{:.4f}",
            "Of the best": "{:.4f}",
        },
        [[whole.ends[0], later, whole.ends[-1], sum(row["stopped"] for row in rows), *scores]],
        [
            Target(
                "Reads of the source after the first trial", whole.later_reads, "at most", 0, "{}"
            ),
            Target("Of table and model, those that kills change", differences, "at most", 0, "{}"),
        ],
        note=(
            f"{TRIALS} trials of up to {NUM_TREES} trees in the default space. The first includes "
            f"reading and binning. A second search is killed {len(KILLS)} times and resumed."
        ),
    )
