"""Train on a table in memory, evaluate, save, load and predict.

Usage: python examples/train.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import headrace as hr


def make_trips(rows: int, seed: int) -> dict[str, NDArray[Any]]:
    """Invent trips that tend to be late when they are long, at rush hour or by bus."""
    random = np.random.default_rng(seed)
    distance = random.exponential(10, rows)
    hour = random.integers(0, 24, rows)
    vehicle = random.choice(["bus", "tram", "train"], rows)
    delay = distance / 5 + 3 * np.isin(hour, [8, 17]) + 2 * (vehicle == "bus")
    late = delay + random.normal(size=rows) > 4
    distance[random.random(rows) < 0.05] = np.nan  # Gaps and text need no preparation.
    return {"distance": distance, "hour": hour, "vehicle": vehicle, "late": late}


def main(folder: Path) -> None:
    # Options go to the learner, and resources to the call. A path would do in place of the table.
    learner = hr.GradientBoostedTrees(label="late", num_trees=200)
    model = learner.train(make_trips(20_000, 1), memory="256MiB", checkpoint=folder / "checkpoint")
    print(f"auc {model.evaluate(make_trips(5_000, 2))['auc']:.3f}")

    model.save(folder / "model")
    trips = {"distance": [2.0, 30.0], "hour": [11, 17], "vehicle": ["tram", "ferry"]}
    print("late", hr.Model.load(folder / "model").predict(trips).tolist())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
