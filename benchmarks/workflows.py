"""Times Criteo's workflow in one tool and prints a line of JSON: workflows.py NAME FOLDER OUTPUT

It also runs in NVTabular's environment, so it imports nothing of the benchmarks. Each function
does its imports, and returns one that fits, transforms and writes.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

THREADS = 2
CATEGORIES = [f"c{j}" for j in range(26)]
NUMBERS = [f"i{j}" for j in range(13)]
LABEL = "label"
MAX_SIZE = 10_000_000
MISSING_ID, RARE_ID, FIRST_ID = 1, 2, 3

# Takes the table's folder and the output's. It returns the peak MiB of any other processes.
Job = Callable[[Path, Path], float | None]


def _graph(ops: Any, **categorify: Any) -> Any:
    ids = CATEGORIES >> ops.Categorify(max_size=MAX_SIZE, **categorify)
    clipped = NUMBERS >> ops.FillMissing() >> ops.Clip(min_value=0)
    return ids + (clipped >> ops.Normalize(out_dtype="float32")) + [LABEL]


def headrace(memory: str) -> Job:
    import headrace as hr

    def job(folder: Path, output: Path) -> None:
        resources: dict[str, Any] = {"memory": memory, "threads": THREADS, "quiet": True}
        workflow = hr.Workflow(_graph(hr.ops)).fit(folder, **resources)
        workflow.transform(folder).to_parquet(output, **resources)

    return job


def _ids_of_codes(codes: NDArray[np.intp], order: Callable[[Any], Any], values: int) -> Any:
    """Codes count a column's values from 0, and `values` itself stands for a missing one.

    `order` takes the counts, and gives the codes in the order of the vocabulary.
    """
    kept = order(np.bincount(codes, minlength=values + 1)[:values])[: MAX_SIZE - FIRST_ID]
    ids = np.full(values + 1, RARE_ID, np.int32)
    ids[kept], ids[values] = np.arange(FIRST_ID, FIRST_ID + len(kept)), MISSING_ID
    return ids.take(codes)


def _polars_vocabulary(rows: Any, name: str) -> Any:
    import polars as pl

    counts = rows.select(name).drop_nulls().group_by(name).len()
    kept = counts.sort("len", name, descending=[True, False]).head(MAX_SIZE - FIRST_ID)
    ids = pl.int_range(FIRST_ID, FIRST_ID + pl.len(), dtype=pl.Int32)
    return kept.select(name, id=ids).collect(engine="streaming")


def _polars_write(rows: Any, ids: list[Any], output: Path) -> None:
    import polars as pl

    clipped = pl.col(NUMBERS).fill_null(0).clip(lower_bound=0)
    moments = rows.select(clipped.mean().name.suffix("_mean"), clipped.std().name.suffix("_std"))
    fitted = moments.collect(engine="streaming").row(0, named=True)
    numbers = [
        (pl.col(name).fill_null(0).clip(lower_bound=0) - fitted[f"{name}_mean"])
        / fitted[f"{name}_std"]
        for name in NUMBERS
    ]
    ready = rows.select(*ids, *(each.cast(pl.Float32) for each in numbers), LABEL)
    output.mkdir()
    ready.sink_parquet(output / "part-0.parquet", compression="snappy", statistics=False)


def polars_by_column(encode: Callable[[Any, str], Any]) -> Job:
    """Reads each column once, and keeps its ids in memory until all are written.

    That is faster than joining the table to 26 vocabularies, and than `replace_strict`.
    """
    import polars as pl

    def job(folder: Path, output: Path) -> None:
        rows = pl.scan_parquet(folder / "*.parquet")
        with ThreadPoolExecutor(THREADS) as pool:
            ids = list(pool.map(partial(encode, rows), CATEGORIES))
        table = rows.select(*NUMBERS, LABEL).collect().hstack(ids)
        _polars_write(table.lazy(), [pl.col(CATEGORIES).cast(pl.Int64)], output)

    return job


def _through_categorical(rows: Any, name: str) -> Any:
    """Hashes each value once, in the cast, and works on the codes from there on."""
    import polars as pl

    categories = pl.Categories.random()
    cast = pl.col(name).cast(pl.Categorical(categories))
    column = rows.select(cast).collect(engine="streaming")[name]
    values = categories.to_series()

    def order(counts: Any) -> Any:
        ranked = pl.arg_sort_by("count", "value", descending=[True, False])
        return pl.DataFrame({"count": counts, "value": values}).select(ranked)[:, 0].to_numpy()

    codes = column.to_physical().fill_null(len(values)).to_numpy().astype(np.intp)
    return pl.Series(name, _ids_of_codes(codes, order, len(values)))


def _through_integers(rows: Any, name: str) -> Any:
    """Knows that Criteo's values are 8 hex digits, which sort as their numbers do."""
    import polars as pl

    parsed = pl.col(name).str.to_integer(base=16, dtype=pl.UInt32)
    keys = rows.select(parsed).collect(engine="streaming").lazy()
    vocabulary = _polars_vocabulary(keys, name).lazy()
    joined = keys.join(vocabulary, on=name, how="left", maintain_order="left")
    ids = pl.when(pl.col(name).is_null()).then(MISSING_ID).otherwise(pl.col("id"))
    return joined.select(ids.fill_null(RARE_ID).alias(name)).collect(engine="streaming")[name]


def polars_streaming() -> Job:
    """Holds only the vocabularies, and streams the rows through casts to them."""
    import polars as pl

    def encode(rows: Any, name: str) -> Any:
        known = pl.Enum(_polars_vocabulary(rows, name)[name])
        ids = pl.col(name).cast(known, strict=False).to_physical().cast(pl.Int64) + FIRST_ID
        missing = pl.col(name).is_null()
        return pl.when(missing).then(MISSING_ID).otherwise(ids.fill_null(RARE_ID)).alias(name)

    def job(folder: Path, output: Path) -> None:
        rows = pl.scan_parquet(folder / "*.parquet")
        _polars_write(rows, [encode(rows, name) for name in CATEGORIES], output)

    return job


def pandas() -> Job:
    """A column on each thread, with text in Arrow's arrays, and then a file on each."""
    import pandas as pd
    import pyarrow.dataset
    import pyarrow.parquet  # noqa: F401

    def prepare(folder: Path, name: str) -> Any:
        column = pd.read_parquet(folder, columns=[name])[name]
        if name in NUMBERS:
            clipped = column.fillna(0).clip(lower=0)
            return ((clipped - clipped.mean()) / clipped.std()).astype("float32")
        if name == LABEL:
            return column
        codes, values = column.factorize()
        codes[codes < 0] = len(values)

        def order(counts: Any) -> Any:
            by_value = values.argsort()
            return by_value[np.argsort(-counts[by_value], kind="stable")]

        return _ids_of_codes(codes, order, len(values))

    def job(folder: Path, output: Path) -> None:
        names = [*CATEGORIES, *NUMBERS, LABEL]
        output.mkdir()
        with ThreadPoolExecutor(THREADS) as pool:
            columns = dict(zip(names, pool.map(partial(prepare, folder), names), strict=True))
            table = pd.DataFrame(columns, copy=False)
            step = -(-len(table) // 10)

            def write(part: int) -> None:
                rows = table[part * step : (part + 1) * step]
                rows = rows.astype(dict.fromkeys(CATEGORIES, "int64"))
                # Dictionaries take long to build, and do little for such columns.
                options = {"index": False, "use_dictionary": False, "write_statistics": False}
                rows.to_parquet(output / f"part-{part}.parquet", compression="snappy", **options)

            list(pool.map(write, range(10)))

    return job


def nvtabular() -> Job:
    """On a Dask worker for each core, since without a cluster it uses one."""
    import nvtabular as nvt
    from distributed import Client

    client = Client(
        n_workers=THREADS,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        dashboard_address=None,
    )
    client.run(exec, "import nvtabular", {})

    def job(folder: Path, output: Path) -> float:
        data = nvt.Dataset(str(folder), engine="parquet", cpu=True, part_size="1GB")
        workflow = nvt.Workflow(_graph(nvt.ops, out_path=str(output / "_fitted"))).fit(data)
        workflow.transform(data).to_parquet(str(output), shuffle=None)
        return sum(_mib("VmHWM", pid) for pid in client.run(os.getpid).values())

    return job


TOOLS: dict[str, Callable[[], Job]] = {
    "headrace in 1 GiB": partial(headrace, "1GiB"),
    "headrace in 256 MiB": partial(headrace, "256MiB"),
    "polars, Categorical": partial(polars_by_column, _through_categorical),
    "polars, hex as integers": partial(polars_by_column, _through_integers),
    "polars, streaming": polars_streaming,
    "pandas": pandas,
    "nvtabular": nvtabular,
}


def _mib(key: str, process: int | str = "self") -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(key))


def main() -> None:
    name, folder, output = sys.argv[1:]
    os.environ["POLARS_MAX_THREADS"] = str(THREADS)
    job = TOOLS[name]()
    idle = _mib("VmRSS")
    start = time.perf_counter()
    others = job(Path(folder), Path(output)) or 0
    seconds = time.perf_counter() - start
    peak = _mib("VmHWM") + others
    print(json.dumps({"seconds": seconds, "peak_mib": peak, "growth_mib": peak - idle}))


if __name__ == "__main__":
    main()
