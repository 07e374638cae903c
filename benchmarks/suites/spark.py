"""`fit` on Spark beside xgboost.spark and MLlib, and the workers' memory on ten times the rows."""

import json
import shutil
import sys
from collections.abc import Iterator

from benchmarks import tools
from benchmarks.bench import Bench
from benchmarks.report import Section, Target, ratio
from benchmarks.suites.memory import BUDGET_MIB
from benchmarks.tables import Table

FEW_TREES = 20


def run(bench: Bench) -> Iterator[Section]:
    table = bench.train_table("dense")
    columns = {"Tool": "{}", "Input": "{}", "Rows": "{:,}", "Trees": "{}", "Seconds": "{:.1f}"}
    section = Section(
        "Fitting on Spark",
        columns | {"AUC": "{:.5f}", "Worker, MiB": "{:,.0f}", "Spark's Python, MiB": "{:,.0f}"},
        note=f"{tools.THREADS} executors of one core, after a small fit. The time is that of fit, "
        "from Parquet files. The last two columns are the largest peaks of one process.",
    )
    ours = _fit(bench, section, tools.HEADRACE, table, tools.NUM_TREES)
    # MLlib's first tree has no learning rate, so an equal count would not be an equal accuracy.
    for peer, trees, needed in (("xgboost", tools.NUM_TREES, 1.5), ("mllib", FEW_TREES, 5)):
        is_wanted = peer == "mllib" or bench.has(peer)
        theirs = _fit(bench, section, peer, table, trees) if is_wanted else {}
        speedup = ratio(theirs.get("seconds"), ours.get("seconds"))
        lead = ours["auc"] - theirs["auc"] if ours and theirs else None
        section.targets += [
            Target(f"Time of {peer} over Headrace's", speedup, "at least", needed),
            Target(f"AUC against that of {peer}", lead, "at least", -0.001, "{:+.5f}"),
        ]
    _fit(bench, section, tools.HEADRACE, table, tools.NUM_TREES, as_vector=False)
    long = _fit(
        bench, section, tools.HEADRACE, table.tenfold(), FEW_TREES, memory=f"{BUDGET_MIB}MiB"
    )
    name = f"A worker's peak on ten times the rows, in {BUDGET_MIB} MiB"
    section.targets.append(Target(name, long.get("worker"), "under", BUDGET_MIB, "{:.1f} MiB"))
    yield section


def _fit(
    bench: Bench,
    section: Section,
    tool: str,
    table: Table,
    trees: int,
    as_vector: bool = True,
    memory: str | None = None,
) -> dict[str, float]:
    store = bench.data / "spark-store"
    job = {"tool": tool, "trees": trees, "as_vector": as_vector, "memory": memory}
    job |= {"data": str(table.warm()), "test": str(bench.test_table("dense").warm())}
    command = [
        sys.executable,
        "-m",
        "benchmarks.spark_fits",
        json.dumps(job | {"store": str(store)}),
    ]
    run = bench.run(f"{tool} on Spark, {table.name}, {trees} trees", command)
    shutil.rmtree(store, ignore_errors=True)
    found = run.answer
    figures = [found.get(name) for name in ("seconds", "auc", "worker", "task")]
    section.rows.append([tool, "vector" if as_vector else "columns", table.rows, trees, *figures])
    return found
