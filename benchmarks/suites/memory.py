"""Training and prediction inside a small budget, and what the budget and more rows cost."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Trained
from benchmarks.measure import Run
from benchmarks.report import Section, Target, ratio
from benchmarks.tables import Table

BUDGET_MIB = 256
BUDGET = f"--memory={BUDGET_MIB}MiB"


def run(bench: Bench) -> Iterator[Section]:
    section = Section(
        "Memory",
        {
            "Command": "{}",
            "Table": "{}",
            "Budget": "{}",
            "Seconds": "{:.1f}",
            "Peak MiB": "{:,.1f}",
            "Note": "{}",
        },
        note="Unlimited is the default budget, 70% of the free memory. The page cache is warm.",
    )
    for kind in bench.kinds:
        check = _scaling if kind == "dense" else _train_and_predict
        check(bench, bench.train_table(kind), section)
    yield section


def _scaling(bench: Bench, short: Table, section: Section) -> None:
    long = short.tenfold()
    short_free, long_free = (_train(bench, table, section, False) for table in (short, long))
    short_bound, long_bound = (_train(bench, table, section, True) for table in (short, long))
    differing = None
    if long_free.run.finished and long_bound.run.finished:
        free, bound = _files(long_free.model), _files(long_bound.model)
        differing = sum(free.get(name) != bound.get(name) for name in free | bound)
    slowdown = _time_ratio(long_bound, long_free)
    growth_free = _time_ratio(long_free, short_free)
    growth_bound = _time_ratio(long_bound, short_bound)
    section.targets += [
        Target(f"{long.title}: time in {BUDGET_MIB} MiB over unlimited", slowdown, "at most", 1.5),
        Target(f"{long.title}: model files that differ", differing, "at most", 0, "{}"),
        Target("Time for ten times the rows, unlimited", growth_free, "at most", 12),
        Target(f"Time for ten times the rows, in {BUDGET_MIB} MiB", growth_bound, "at most", 12),
    ]


def _train_and_predict(bench: Bench, table: Table, section: Section) -> None:
    trained = _train(bench, table, section, True)
    if trained.run.finished:
        output = trained.model.with_name("predictions.parquet")
        arguments = ["predict", str(trained.model), str(table.warm()), f"--output={output}", BUDGET]
        run = bench.headrace(f"predict {table.name} {BUDGET}", arguments)
        _record(section, "predict", table, True, run)


def _train(bench: Bench, table: Table, section: Section, bounded: bool) -> Trained:
    trained = bench.train_headrace(table, BUDGET) if bounded else bench.train_headrace(table)
    _record(section, "train", table, bounded, trained.run)
    return trained


def _record(section: Section, command: str, table: Table, bounded: bool, run: Run) -> None:
    budget = f"{BUDGET_MIB} MiB" if bounded else "unlimited"
    section.rows.append([command, table.title, budget, run.seconds, run.peak_mib, run.note])
    if bounded:
        peak = run.peak_mib if run.finished else None
        name = f"{table.title}: peak of {command}"
        section.targets.append(Target(name, peak, "under", BUDGET_MIB, "{:.1f} MiB"))


def _time_ratio(slow: Trained, fast: Trained) -> float | None:
    return ratio(*(each.run.seconds if each.run.finished else None for each in (slow, fast)))


def _files(folder: Path) -> dict[Path, bytes]:
    files = {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
    if not files:
        raise RuntimeError(f"`headrace train` succeeded, but left no files in {folder}.")
    return files
