"""Headrace's predictions from Python. Its training is timed as a command, in `bench.py`."""

from pathlib import Path

import pyarrow.parquet as pq

import headrace as hr
from benchmarks import tools
from benchmarks.tables import LABEL


def predictors(model_path: Path, data: Path, classes: int) -> tools.Predictors:
    model = hr.Model.load(model_path)
    table = pq.read_table(data).drop_columns(LABEL)
    if classes == 0:
        return {"Arrow table": lambda: model.predict(table, threads=tools.THREADS)}
    wanted = 1 if classes == 2 else slice(None)
    return {"Arrow table": lambda: model.predict_proba(table, threads=tools.THREADS)[:, wanted]}
