"""The time of single calls: python -m benchmarks.latencies TOOL MODEL DATA.

A request is a dict of lists of raw values, as a server has it after parsing JSON. Prints, for each
number of rows, the 99th percentile in microseconds: from that, and from a peer's ready numbers.
"""

import gc
import json
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow.parquet as pq

from benchmarks.tables import LABEL
from benchmarks.tools import THREADS, TOP_VALUES

CALLS = {1: 20_000, 500: 600}

Request: TypeAlias = dict[str, list[Any]]
# What turns a request into the model's input, and the model on each number of threads.
Server: TypeAlias = tuple[Callable[[Request], Any], list[Callable[[Any], Any]]]


def headrace(path: Path, names: list[str]) -> Server:
    import headrace as hr

    return (lambda request: request), [hr.Model.load(path).predict_proba]


def pytorch(path: Path, names: list[str]) -> Server:
    import torch

    from benchmarks.tools.pytorch_peer import UNSEEN

    peer = torch.load(path, weights_only=False)
    codes = {
        name: {value: start + i for i, value in enumerate([None, *values.to_pylist()])}
        for (name, values), start in zip(
            peer.encoder.vocabularies.items(), peer.starts, strict=True
        )
    }
    network = peer.network.eval()

    def prepare(request: Request) -> Any:
        numbers = np.array([request[name] for name in peer.numbers], np.float32).T
        ids = [[known.get(x, UNSEEN) for x in request[name]] for name, known in codes.items()]
        return peer.scaled(numbers), torch.from_numpy(np.array(ids).T)

    def on(threads: int) -> Callable[[Any], Any]:
        def predict(tensors: Any) -> Any:
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            with torch.inference_mode():
                return network(*tensors).sigmoid().numpy()

        return predict

    return prepare, [on(1), on(THREADS)]


def lightgbm(path: Path, names: list[str]) -> Server:
    peer = pickle.loads(path.read_bytes())
    codes = {
        name: {None: None} | {value: i for i, value in enumerate(values.to_pylist())}
        for name, values in peer.encoder.vocabularies.items()
    }

    def prepare(request: Request) -> Any:
        values = [
            [codes[name].get(x, TOP_VALUES) for x in request[name]]
            if name in codes
            else request[name]
            for name in names
        ]
        return np.ascontiguousarray(np.array(values, np.float32).T)

    def on(threads: int) -> Callable[[Any], Any]:
        return lambda matrix: peer.booster.predict(matrix, num_threads=threads)

    return prepare, [on(1), on(THREADS)]


def percentile(call: Callable[[Any], Any], requests: list[Any]) -> float:
    times = []
    for request in requests:
        start = time.perf_counter_ns()
        call(request)
        times.append(time.perf_counter_ns() - start)
    return float(np.percentile(times[len(times) // 20 :], 99)) / 1000


def main() -> None:
    tool, path, data = sys.argv[1:]
    table = pq.read_table(data).drop_columns(LABEL)
    servers = {"headrace": headrace, "pytorch": pytorch, "lightgbm": lightgbm}
    prepare, models = servers[tool](Path(path), table.column_names)
    gc.disable()
    results = {}
    for rows, calls in CALLS.items():
        starts = range(0, min(rows * calls, len(table) - rows), rows)
        requests = [table.slice(start, rows).to_pydict() for start in starts]
        raw = [percentile(lambda x, f=model: f(prepare(x)), requests) for model in models]  # type: ignore[misc]
        ready = [percentile(model, list(map(prepare, requests))) for model in models]
        results[rows] = [min(raw), None if tool == "headrace" else min(ready)]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
