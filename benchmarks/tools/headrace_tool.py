"""Headrace's predictions from Python. Its training is timed as a command, in `bench.py`."""

from pathlib import Path

import pyarrow.parquet as pq

import headrace as hr
from benchmarks import tools
from benchmarks.tables import LABEL


def predictors(model_path: Path, data: Path, regression: bool) -> tools.Predictors:
    model = hr.Model.load(model_path)
    table = pq.read_table(data).drop_columns(LABEL)
    if regression:
        return {"Arrow table": lambda: model.predict(table, threads=tools.THREADS)}
    return {"Arrow table": lambda: model.predict_proba(table, threads=tools.THREADS)[:, 1]}
