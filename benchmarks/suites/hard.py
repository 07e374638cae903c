"""Training time where passes over rows of bins are at their weakest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks import tables, tools
from benchmarks.bench import Bench
from benchmarks.race import Race
from benchmarks.report import Section
from benchmarks.tables import Table

TEST_ROWS = 500_000


@dataclass(frozen=True)
class Case:
    title: str
    kind: str
    rows: int
    max_leaves: int = 0
    is_cold: bool = False
    note: str = ""


CASES = (
    Case("40 columns that are mostly 0", "skewed", 2_000_000),
    Case(
        "10 classes",
        "classes",
        500_000,
        note="A round has a tree for each class. XGBoost takes shorter steps at the same rate.",
    ),
    Case("2,000 sparse columns", "sparse", 1_000_000, note="They are a column of sparse vectors."),
    Case(
        "255 leaves, best first",
        "dense",
        4_000_000,
        max_leaves=255,
        note="Only Headrace has a limit to the depth: 15.",
    ),
    Case("few rows", "dense", 20_000),
    Case(
        "a cold disk",
        "dense",
        4_000_000,
        is_cold=True,
        note="No file starts in the page cache. Headrace and LightGBM start from bins that they "
        "stored before. The others cannot, and read the table. All have room to read it only once.",
    ),
)


def run(bench: Bench) -> Iterator[Section]:
    for case in CASES:
        rows, test_rows = round(case.rows * bench.scale), round(TEST_ROWS * bench.scale)
        table = Table(bench.data, case.kind, rows, tables.TRAIN_SEED, case.is_cold)
        race = Race(bench, table, Table(bench.data, case.kind, test_rows, tables.TEST_SEED))
        for usual in bench.tools_for(case.kind):
            tool = replace(usual, max_leaves=case.max_leaves)
            race.enter(bench.store_bins(tool, table) if case.is_cold else tool)
        shape = "" if case.max_leaves else f" of depth {tools.MAX_DEPTH}"
        note = f"{tools.NUM_TREES} rounds{shape}, timed as for training speed. {case.note}"
        yield race.against_fastest(f"Training with {case.title}: {table.title}", note.strip(), 1)
