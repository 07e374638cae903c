"""A random forest's time from a file path to a model, beside scikit-learn's and YDF's."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import tools
from benchmarks.bench import Bench
from benchmarks.race import accuracy_target
from benchmarks.report import Cell, Section, Target, ratio
from benchmarks.tables import LABEL, Table
from benchmarks.tools.forest_peers import MAX_DEPTH, MIN_EXAMPLES, NUM_TREES

# With all the rows, scikit-learn alone would take a quarter of an hour.
ROW_DIVISOR = 4
FLAGS = (
    "--learner=random-forest",
    f"--num-trees={NUM_TREES}",
    f"--max-depth={MAX_DEPTH}",
    f"--min-examples={MIN_EXAMPLES}",
)
SPEEDUPS = {"scikit-learn": 3, "ydf": 2}
NOTE = (
    f"{NUM_TREES} trees of depth {MAX_DEPTH} with at least {MIN_EXAMPLES} rows in a leaf, the same "
    "number of features for each split, a warm page cache. Headrace is the whole command, with "
    "out-of-bag evaluation, checkpoints and saving. The peers' times leave out those and imports. "
    "YDF discretizes its numbers, and counts a row as often as a tree draws it."
)
CLICKS_NOTE = (
    f" All keep each column's {tools.TOP_VALUES} most frequent values, which scikit-learn takes "
    "as numbers."
)


def run(bench: Bench) -> Iterator[Section]:
    for kind in bench.kinds:
        table, test = bench.train_table(kind), bench.test_table(kind)
        yield _compare(bench, *(replace(t, rows=t.rows // ROW_DIVISOR) for t in (table, test)))


def _compare(bench: Bench, table: Table, test: Table) -> Section:
    metric = table.metric
    section = Section(
        f"Random forest: {table.title}",
        {"Tool": "{}", "Seconds": "{:.1f}", "Peak MiB": "{:,.0f}", metric: "{:.5f}", "Note": "{}"},
        note=NOTE + CLICKS_NOTE * (table.kind == "clicks"),
    )
    section.rows.append(_ours(bench, table, test))
    # scikit-learn is no choice of --tools, and runs whenever some peer does.
    if len(bench.tools) > 1:
        section.rows.append(_peer(bench, "scikit-learn", table, test))
    if bench.has("ydf"):
        section.rows.append(_peer(bench, "ydf", table, test))
    seconds, scores = (
        {str(row[0]): float(row[column] or 0) for row in section.rows if row[3] is not None}
        for column in (1, 3)
    )
    for name, bound in SPEEDUPS.items():
        speedup = ratio(seconds.get(name), seconds.get(tools.HEADRACE))
        section.targets.append(Target(f"{name}'s time over Headrace's", speedup, "at least", bound))
    section.targets.append(accuracy_target(scores, table.metric))
    return section


def _ours(bench: Bench, table: Table, test: Table) -> list[Cell]:
    with bench.folder("random-forest") as folder:
        words = ["train", table.warm(), f"--label={LABEL}", f"--output={folder}/model", *FLAGS]
        done = bench.headrace(f"random forest {table.name}", words)
        ours = tools.TOOLS[tools.HEADRACE]
        score = bench.score(ours, folder / "model", test) if done.finished else None
    return [tools.HEADRACE, done.seconds, done.peak_mib, score, done.note]


def _peer(bench: Bench, library: str, table: Table, test: Table) -> list[Cell]:
    job = {
        "library": library,
        "data": str(table.warm()),
        "test": str(test.warm()),
        "regression": table.is_regression,
    }
    command = [sys.executable, "-m", "benchmarks.tools.forest_peers", json.dumps(job)]
    done = bench.run(f"{library} random forest {table.name}", command, bench.peer_limit)
    if not done.finished:
        return [library, done.seconds, done.peak_mib, None, done.note]
    answer = done.answer
    return [library, answer["seconds"], answer["peak_mib"], answer["score"], None]
