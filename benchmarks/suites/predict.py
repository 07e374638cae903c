"""Prediction rate from a table in memory to an array, with the speed suite's models."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.report import Section, Target, ratio
from benchmarks.tools import HEADRACE, Tool

YDF_ROWS = 50_000
NOTE = (
    "Best of 3. Headrace starts from the table as it was read. XGBoost's `inplace_predict` starts "
    "from ready numbers: coding its text and building its matrix are not timed. YDF's trees are "
    f"from {YDF_ROWS:,} rows, since it trains so slowly. They have fewer leaves, which favours it."
)
TARGETS = {"xgboost": ("XGBoost's best", 4), "ydf": ("YDF's", 1)}


def run(bench: Bench) -> Iterator[Section]:
    section = Section(
        "Prediction speed",
        {"Table": "{}", "Tool": "{}", "Input": "{}", "Rows/s": "{:,.0f}"},
        note=NOTE,
    )
    for kind in bench.kinds:
        test = bench.test_table(kind)
        rates: dict[str, list[float]] = {library: [] for library in (HEADRACE, *TARGETS)}
        for tool in bench.tools_for(kind):
            if tool.library in rates and (model := _model(bench, tool, kind)):
                for form, rate in bench.prediction_rates(tool, model, test).items():
                    rates[tool.library].append(rate)
                    section.rows.append([test.title, tool.name, form, rate])
        best = {library: max(own, default=None) for library, own in rates.items()}
        for library, (peer, needed) in TARGETS.items():
            speedup = ratio(best[HEADRACE], best[library])
            section.targets.append(Target(f"{kind}: rate over {peer}", speedup, "at least", needed))
    yield section


def _model(bench: Bench, tool: Tool, kind: str) -> Path | None:
    """A peer's model from an earlier run will do. Headrace's may be from other code."""
    table = bench.train_table(kind)
    if tool.library == "ydf":
        table = replace(table, rows=min(table.rows, YDF_ROWS))
    if tool.library != HEADRACE:
        if (saved := bench.peer_model(tool, table)).exists():
            return saved
        if kind == "clicks" and tool.name == "xgboost":
            return None  # It takes too long with all categories to be worth another try.
    trained = bench.train(tool, table)
    return trained.model if trained.run.finished else None
