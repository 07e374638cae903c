"""One Wide&Deep model trained by one tool: python -m benchmarks.networks TOOL TRAIN TEST MODEL.

Prints the seconds and the test AUC as JSON. TOOL is pytorch, or a precision of Headrace's.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from benchmarks.tables import LABEL
from benchmarks.tools import THREADS

DIM = 16
HIDDEN_UNITS = (256, 128, 64)
BATCH_SIZE = 4096


def train_headrace(
    precision: str, train: Path, test: Path, path: Path
) -> tuple[float, NDArray[Any]]:
    import headrace as hr

    learner = hr.WideAndDeep(
        label=LABEL,
        embedding_dim=DIM,
        hidden_units=HIDDEN_UNITS,
        batch_size=BATCH_SIZE,
        epochs=1,
        embedding_dropout=0,
        validation_ratio=0,
        precision="bfloat16" if precision == "bfloat16" else "float32",
    )
    start = time.perf_counter()
    model = learner.train(train, threads=THREADS, quiet=True)
    seconds = time.perf_counter() - start
    model.save(path)
    return seconds, model.predict_proba(test, quiet=True)[:, 1]


def train_pytorch(train: Path, test: Path, path: Path) -> tuple[float, NDArray[Any]]:
    import torch

    from benchmarks.tools import pytorch_peer

    torch.set_num_threads(THREADS)
    peer = pytorch_peer.Peer(train, DIM, HIDDEN_UNITS)
    batches = peer.batches(train, BATCH_SIZE)
    start = time.perf_counter()
    peer.fit(batches)
    seconds = time.perf_counter() - start
    torch.save(peer, path)
    return seconds, peer.predict(test)


def main() -> None:
    tool, train, test, path = sys.argv[1], *map(Path, sys.argv[2:])
    seconds, predicted = (
        train_pytorch(train, test, path)
        if tool == "pytorch"
        else train_headrace(tool, train, test, path)
    )
    import pyarrow.parquet as pq
    from sklearn.metrics import roc_auc_score

    labels = pq.read_table(test, columns=[LABEL])[LABEL].to_numpy()
    print(json.dumps({"seconds": seconds, "auc": roc_auc_score(labels, predicted)}))


if __name__ == "__main__":
    main()
