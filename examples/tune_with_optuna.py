"""Tune boosted trees with Optuna. With `cache`, only the first trial reads and bins the data.

`learner.tune` does this in one call. Optuna is for its other samplers, or an objective of your own.

Usage: python examples/tune_with_optuna.py DATA LABEL OUTPUT [--trials N]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import optuna

import headrace as hr


def main(data: hr.Dataset, label: str, output: Path, trials: int, cache: Path) -> None:
    def train(options: dict[str, Any]) -> hr.Model:
        # Every trial has the same seed, and so is judged on the same rows.
        learner = hr.GradientBoostedTrees(label=label, validation_ratio=0.1, **options)
        return learner.train(data, cache=cache, quiet=True)

    def objective(trial: optuna.Trial) -> float:
        options = {
            "max_depth": trial.suggest_int("max_depth", 3, 10),
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
            "min_examples": trial.suggest_int("min_examples", 2, 100, log=True),
        }
        return float(train(options).describe()["best_value"])  # The loss on the validation rows.

    study = optuna.create_study(direction="minimize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials)
    train(study.best_params).save(output)  # The same options give the same model again.
    print(f"loss {study.best_value} with {study.best_params}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("label")
    parser.add_argument("output", type=Path)
    parser.add_argument("--trials", type=int, default=30)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.output.parent) as folder:
        main(hr.Dataset(args.data), args.label, args.output, args.trials, Path(folder))
