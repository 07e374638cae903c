"""Each main job on ten times its rows in one budget, and boosting on a CSV larger than memory."""

import math
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import embeddings, loaders, networks, workflows
from benchmarks.bench import Bench
from benchmarks.launcher import status_mib
from benchmarks.measure import Run
from benchmarks.report import Section, Target
from benchmarks.suites import embedding, loader, random_forest, workflow
from benchmarks.tables import LABEL, TRAIN_SEED, Table, evict

BUDGET_MIB = 256
BUDGET = f"--memory={BUDGET_MIB}MiB"
# The index of its embeddings stays in memory.
NETWORK_MIB = 1024
CSV_TREES = 20
CSV_OVER_MEMORY = 1.1
MOST_GROWTH = 12

Measured = tuple[float, float] | None  # Seconds and MiB.


def run(bench: Bench) -> Iterator[Section]:
    section = Section(
        "Ten times the rows",
        {
            "Job": "{}",
            "Rows": "{:,}",
            "Budget, MiB": "{:,}",
            "Seconds": "{:.1f}",
            "MiB": "{:,.0f}",
            "Tenfold: seconds": "{:.1f}",
            "Tenfold: MiB": "{:,.0f}",
        },
        note="MiB is the peak of a command, and the growth of a Python process.",
    )
    dense, clicks = bench.train_table("dense"), bench.train_table("clicks")
    quarter = replace(dense, rows=dense.rows // random_forest.ROW_DIVISOR)
    logs = replace(clicks, rows=round(workflow.ROWS * bench.scale))
    ids = Table(bench.data, "ids", round(loader.ROWS * bench.scale), TRAIN_SEED)
    jobs: list[tuple[str, Table, int, Callable[[Bench, Table], Measured]]] = [
        ("Boosting", dense, BUDGET_MIB, _boost),
        ("Prediction", dense, BUDGET_MIB, _predict),
        ("Random forest", quarter, BUDGET_MIB, _grow_forest),
        ("Wide&Deep", clicks, NETWORK_MIB, _train_network),
        ("Workflow", logs, BUDGET_MIB, _transform),
        ("Loader", ids, loader.BUDGET_MIB, _load),
    ]
    for name, table, budget, job in jobs:
        short, long = job(bench, table), job(bench, longer := table.tenfold())
        _record(section, name, table.rows, budget, short, long)
        if table is not dense:
            shutil.rmtree(longer.folder())
    keys = round(embedding.KEYS * bench.scale)
    short, long = _fill(bench, keys), _fill(bench, 10 * keys)
    _record(section, "Embedding table", keys, embeddings.BUDGET_MIB, short, long)
    _boost_csv(bench, dense, section)
    yield section


def _record(
    section: Section, name: str, rows: int, budget: int, short: Measured, long: Measured
) -> None:
    section.rows.append([name, rows, budget, *(short or [None] * 2), *(long or [None] * 2)])
    growth = long[0] / short[0] if short and long else None
    section.targets += [
        Target(f"{name}: time for ten times the rows", growth, "at most", MOST_GROWTH),
        Target(f"{name}: memory", long[1] if long else None, "under", budget, "{:,.0f} MiB"),
    ]


def _of_command(run: Run) -> Measured:
    return (run.seconds, run.peak_mib) if run.finished else None


def _of_script(bench: Bench, title: str, memory_key: str, *words: object) -> Measured:
    answer = bench.run(title, [sys.executable, *words]).answer
    return (answer["seconds"], answer[memory_key]) if answer else None


def _boost(bench: Bench, table: Table) -> Measured:
    return _of_command(bench.train_headrace(table, BUDGET).run)


def _predict(bench: Bench, table: Table) -> Measured:
    model = bench.train_headrace(table, BUDGET).model
    with bench.folder("scale") as folder:
        words = ["predict", model, table.warm(), f"--output={folder}/out.parquet", BUDGET]
        return _of_command(bench.headrace(f"predict {table.name}", words))


def _train(bench: Bench, data: Path, *flags: str) -> Measured:
    with bench.folder("scale") as folder:
        words = ["train", data, f"--label={LABEL}", f"--output={folder}/model", *flags]
        return _of_command(bench.headrace(f"train {data.name} {flags[0]}", words))


def _grow_forest(bench: Bench, table: Table) -> Measured:
    return _train(bench, table.warm(), *random_forest.FLAGS, BUDGET)


def _train_network(bench: Bench, table: Table) -> Measured:
    return _train(
        bench,
        table.warm(),
        "--learner=wide-deep",
        f"--embedding-dim={networks.DIM}",
        f"--hidden-units={','.join(map(str, networks.HIDDEN_UNITS))}",
        f"--batch-size={networks.BATCH_SIZE}",
        "--epochs=1",
        "--validation-ratio=0",
        f"--memory={NETWORK_MIB}MiB",
    )


def _transform(bench: Bench, table: Table) -> Measured:
    with bench.folder("scale") as folder:
        words = workflows.__file__, workflow.BOUNDED, table.warm(), folder / "out"
        return _of_script(bench, f"workflow {table.name}", "growth_mib", "-I", *words)


def _load(bench: Bench, table: Table) -> Measured:
    words = loaders.__file__, loader.BOUNDED, table.warm(), 1
    answer = bench.run(f"loader {table.name}", [sys.executable, "-I", *words]).answer
    if answer and answer["rows"] != table.rows:
        bench.failures.append(f"the loader gave {answer['rows']} of {table.rows} rows")
    return (answer["seconds"], answer["mib"]) if answer else None


def _fill(bench: Bench, keys: int) -> Measured:
    words = "-m", "benchmarks.embeddings", "spilling", keys, bench.data
    return _of_script(bench, f"table of {keys} keys", "mib", *words)


def _boost_csv(bench: Bench, dense: Table, section: Section) -> None:
    """The files repeat a tenth of the rows of dense, which changes neither time nor memory."""
    rows = pq.read_table(dense.folder()).slice(0, dense.rows // 10)
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(rows, sink, pyarrow.csv.WriteOptions(include_header=False))
    text = sink.getvalue()
    memory = status_mib("/proc/meminfo", "MemTotal") * 2**20 * bench.scale
    copies = math.ceil(CSV_OVER_MEMORY * memory / len(text) / 10)
    if (needed := 12 * copies * len(text)) > shutil.disk_usage(bench.data).free:
        bench.failures.append(f"a CSV file, which needs {needed / 2**30:.0f} GiB in {bench.data}")
        return
    flags = f"--num-trees={CSV_TREES}", "--max-depth=8", "--validation-ratio=0", BUDGET
    results = []
    with bench.folder("csv") as folder, (folder / "dense.csv").open("wb") as file:
        file.write(f"{','.join(rows.column_names)}\n".encode())
        for more in (copies, 9 * copies):
            file.writelines([text] * more)
            file.flush()
            evict(folder)  # The page cache could hold only the smaller one.
            results.append(_train(bench, Path(file.name), *flags))
        name = f"{CSV_TREES} trees from a cold CSV file of up to {file.tell() / 2**30:.1f} GiB"
    _record(section, name, copies * len(rows), BUDGET_MIB, *results)
