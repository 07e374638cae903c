"""Prepare click logs like Criteo's for a neural model: ids, scaled counts and a full shuffle.

The logs are invented here, with the 13 counts, 26 hashed categories and label of the real ones.
Needs pyarrow to write them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace as hr
from headrace import ops

CATEGORIES = [f"C{j}" for j in range(1, 27)]
COUNTS = [f"I{j}" for j in range(1, 14)]
GROUP_ROWS = 100_000


def make_workflow() -> hr.Workflow:
    ids = CATEGORIES >> ops.Categorify(max_size=10_000_000)
    counts = COUNTS >> ops.FillMissing() >> ops.Clip(min_value=0)
    numbers = counts >> ops.Normalize(out_dtype="float32")
    return hr.Workflow(ids + numbers + ["label"])


def make_clicks(rows: int, random: np.random.Generator) -> pa.Table:
    """Invent rows in which every column moves the odds of a click, the first ones the most."""
    columns = {}
    logit = np.full(rows, -1.5)
    for j, name in enumerate(COUNTS):
        level = random.normal(size=rows)
        counts = np.exp(1.5 * level + j % 4).astype(np.int64) - 1  # The real ones go below 0 too.
        columns[name] = pa.array(counts, mask=random.random(rows) < 0.1 * (j % 4))
        logit += 0.6 * level / (1 + j)
    for j, name in enumerate(CATEGORIES):
        # From ten values to ten million, of which a few are frequent and most are rare.
        ranks = (10.0 ** ((1 + j % 7) * random.random(rows))).astype(np.int64)
        hashes = ((ranks + (j << 24)) * 0x9E3779B1 % 2**32).astype(">u4")
        digits = np.frombuffer(hashes.tobytes().hex().encode(), "S8")
        missing = random.random(rows) < 0.1 * (j % 3)
        columns[name] = pa.array(digits, pa.binary(8), mask=missing).cast(pa.string())
        logit += np.sin(ranks * (j + 2.0)) / (1 + j)
    return pa.table({"label": (random.logistic(size=rows) < logit).astype(np.int32)} | columns)


def write_clicks(path: Path, rows: int) -> None:
    random = np.random.default_rng(1)
    with pq.ParquetWriter(path, make_clicks(1, random).schema) as writer:
        for done in range(0, rows, GROUP_ROWS):
            writer.write_table(make_clicks(min(GROUP_ROWS, rows - done), random))


def main(folder: Path, rows: int, memory: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    raw = folder / "raw.parquet"
    write_clicks(raw, rows)

    workflow = make_workflow().fit(raw, memory=memory)
    workflow.transform(raw).to_parquet(folder / "ready", shuffle=True, seed=1, memory=memory)
    workflow.save(folder / "workflow")  # For tomorrow's rows, and for serving.

    print(f"Wrote {len(hr.Dataset(folder / 'ready')):,} shuffled rows to {folder / 'ready'}")
    for name in CATEGORIES:
        print(f"{name}: {workflow.output_schema[name].properties['cardinality']:,} ids")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="default: 1,000,000")
    parser.add_argument("--memory", default="256MiB", help="default: 256MiB")
    parser.add_argument("--folder", type=Path, help="keeps the files (default: a temporary one)")
    args = parser.parse_args()
    if args.rows < 1:
        parser.error(f"--rows is {args.rows}, but must be at least 1.")
    with tempfile.TemporaryDirectory() as temporary:
        main(args.folder or Path(temporary), args.rows, args.memory)
