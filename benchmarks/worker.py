"""Trains or scores one tool in a process of its own: JSON job in, one line of JSON out."""

import json
import pickle
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset  # Imported here, or `read_table` would import it while being timed.
import pyarrow.parquet as pq

from benchmarks import tools
from benchmarks.launcher import status_mib
from benchmarks.tables import LABEL


def new_peer(tool: tools.Tool) -> tools.Peer:
    """Import only this tool's library, so that the others do not count towards its memory."""
    if tool.library == "lightgbm":
        from benchmarks.tools.lightgbm_peer import LightGbm

        return LightGbm(tool)
    if tool.library == "xgboost":
        from benchmarks.tools.xgboost_peer import XgBoost

        return XgBoost(tool)
    from benchmarks.tools.ydf_peer import Ydf

    return Ydf(tool)


def store_bins(tool: tools.Tool, model: str, data: str, classes: int) -> dict[str, Any]:
    from benchmarks.tools.lightgbm_peer import LightGbm

    LightGbm(tool).store_bins(Path(data), classes)
    return {}


def train(tool: tools.Tool, model: str, data: str, classes: int, limit: float) -> dict[str, Any]:
    peer = new_peer(tool)
    start = time.perf_counter()
    stopped = None
    try:
        peer.fit(Path(data), classes, limit)
    except tools.TooSlowError as error:
        stopped = str(error)
    except MemoryError:
        stopped = "out of memory"
    seconds = time.perf_counter() - start
    peak_mib = status_mib("/proc/self/status", "VmHWM")
    if not stopped:
        partial = Path(f"{model}.partial")
        partial.write_bytes(pickle.dumps(peer))
        partial.rename(model)
    return {"seconds": seconds, "peak_mib": peak_mib, "stopped": stopped}


def load_predictors(tool: tools.Tool, model: str, data: str, classes: int) -> tools.Predictors:
    if tool.library == tools.HEADRACE:
        from benchmarks.tools import headrace_tool

        return headrace_tool.predictors(Path(model), Path(data), classes)
    peer: tools.Peer = pickle.loads(Path(model).read_bytes())
    return peer.predictors(Path(data))


def score(tool: tools.Tool, model: str, data: str, classes: int) -> dict[str, Any]:
    from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

    predict = next(iter(load_predictors(tool, model, data, classes).values()))
    labels = pq.read_table(data, columns=[LABEL])[LABEL].to_numpy()
    metric = {0: root_mean_squared_error, 2: roc_auc_score}.get(classes, log_loss)
    return {"score": float(metric(labels, predict()))}


def time_predictions(tool: tools.Tool, model: str, data: str, classes: int) -> dict[str, Any]:
    predictors = load_predictors(tool, model, data, classes)
    best = {form: min(timeit.repeat(run, number=1, repeat=3)) for form, run in predictors.items()}
    return {"seconds_by_form": best}


def main() -> None:
    pa.set_cpu_count(tools.THREADS)
    actions: dict[str, Any] = {
        "store": store_bins,
        "train": train,
        "score": score,
        "time": time_predictions,
    }
    job = json.loads(sys.argv[2])
    print(json.dumps(actions[sys.argv[1]](tools.Tool(**job.pop("tool")), **job)))


if __name__ == "__main__":
    main()
