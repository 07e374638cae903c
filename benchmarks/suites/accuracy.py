"""Test loss on public tables, with every tool at its defaults.

To try other options, in one process so that the peers are trained only once:

    from benchmarks.suites.accuracy import compare
    print(compare(max_depth=4, learning_rate=0.05).markdown())
"""

from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean, geometric_mean
from typing import Any

import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import public_data
from benchmarks.bench import Bench
from benchmarks.public_data import Split
from benchmarks.report import Section, Target, ratio
from benchmarks.suites import recommending
from benchmarks.tables import LABEL
from benchmarks.tools import HEADRACE, THREADS

PEERS = ("lightgbm", "xgboost", "catboost")
TITLE = "Accuracy on public tables"
NOTE = (
    f"A set's own split, or the mean of {public_data.REPEATS} seeded splits. A ratio is Headrace's "
    "loss over the peer's, so under 1 is better."
)


def run(bench: Bench) -> Iterator[Section]:
    if public_data.root() is None:
        yield Section(TITLE, note="Skipped, because HEADRACE_TEST_DATA is not set.")
    else:
        chosen = [library for library in (HEADRACE, *PEERS) if bench.has(library)]
        # It is no tool of the other suites, so it comes along with LightGBM.
        yield compare(chosen + ["catboost"] * bench.has("lightgbm"))
    if bench.has(HEADRACE) and bench.has("lightgbm"):
        yield from recommending.run(bench)


def compare(
    libraries: Sequence[str] = (HEADRACE, *PEERS),
    sets: Sequence[str] = tuple(public_data.SOURCES),
    **options: Any,
) -> Section:
    """Compare Headrace, given `options`, with the peers at their defaults."""
    peers = [peer for peer in PEERS if peer in libraries]
    columns = {"Set": "{}", "Loss": "{}"} | dict.fromkeys((HEADRACE, *peers), "{:.5g}")
    section = Section(TITLE, columns | {f"Ratio to {peer}": "{:.3f}" for peer in peers}, note=NOTE)
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    for name in sets:
        ours = headrace_loss(name, **options) if HEADRACE in libraries else None
        theirs = [peer_loss(peer, name) for peer in peers]
        row = [ratio(ours, loss) for loss in theirs]
        metric = "RMSE" if public_data.SOURCES[name].regression else "log loss"
        section.rows.append([name, metric, ours, *theirs, *row])
        for peer, value in zip(peers, row, strict=True):
            if value is not None:
                ratios[peer].append(value)
    for peer, values in ratios.items():
        # One easy set, with losses near zero, can sway a mean of ratios: so count the wins too.
        wins = f" (better on {sum(v < 1 for v in values)} of {len(values)})" if values else ""
        mean = geometric_mean(values) if values else None
        name = f"Geometric mean of the ratios to {peer}{wins}"
        section.targets.append(
            Target(name, mean, "under", 1.01 if peer == "catboost" else 1, "{:.3f}")
        )
    return section


def headrace_loss(name: str, **options: Any) -> float:
    import headrace as hr

    losses = []
    for split in public_data.load(name):
        task: Any = "regression" if split.regression else "classification"
        learner = hr.GradientBoostedTrees(label=LABEL, task=task, **options)
        model = learner.train(split.train, threads=THREADS, quiet=True)
        predict = model.predict if split.regression else model.predict_proba
        losses.append(_loss(split, predict(split.test.drop(columns=LABEL))))
    return fmean(losses)


@cache
def peer_loss(peer: str, name: str) -> float:
    losses = []
    for split in public_data.load(name):
        if peer == "catboost":
            frames = split.train.drop(columns=LABEL), split.test.drop(columns=LABEL)
            train, test, text = recommending.for_catboost(*frames)
            model = recommending.catboost(split.regression, cat_features=text)
        else:
            train, test = _with_categories(split)
            model = _estimator(peer, split.regression)
        model.fit(train, split.train[LABEL])
        predict = model.predict if split.regression else model.predict_proba
        losses.append(_loss(split, predict(test)))
    return fmean(losses)


def _estimator(peer: str, regression: bool) -> Any:
    if peer == "lightgbm":
        from lightgbm import LGBMClassifier, LGBMRegressor

        return (LGBMRegressor if regression else LGBMClassifier)(n_jobs=THREADS, verbosity=-1)
    from xgboost import XGBClassifier, XGBRegressor

    return (XGBRegressor if regression else XGBClassifier)(n_jobs=THREADS, enable_categorical=True)


def _with_categories(split: Split) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Text as categories, with unseen values missing, under names that both peers accept."""
    train, test = {}, {}
    for i, name in enumerate(split.train.columns.drop(LABEL)):
        known, new = split.train[name], split.test[name]
        if not pd.api.types.is_numeric_dtype(known):
            known = known.astype("category")
            new = new.where(new.isin(known.cat.categories)).astype(known.dtype)
        train[f"f{i}"], test[f"f{i}"] = known, new
    return pd.DataFrame(train), pd.DataFrame(test)


def _loss(split: Split, predictions: NDArray[Any]) -> float:
    metric = root_mean_squared_error if split.regression else log_loss
    # The clipping of probabilities depends on their type, so every tool gets the same.
    return float(metric(split.test[LABEL], predictions.astype("float32")))
