"""Accuracy where ids matter: clicks beside CatBoost, and ranking beside LightGBM."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from numpy.typing import NDArray
from sklearn.metrics import ndcg_score, roc_auc_score

from benchmarks import public_data, tools
from benchmarks.bench import Bench
from benchmarks.report import Section, Target
from benchmarks.tables import LABEL, Table

PLACES = 10
# CatBoost's trees are weaker one by one, so it is also measured at a high rate and its own depth.
HIGH_RATE = 0.5


def run(bench: Bench) -> Iterator[Section]:
    if "clicks" in bench.kinds:
        yield clicks(bench.train_table("clicks"), bench.test_table("clicks"))
    if public_data.root() is not None:
        yield ranking()


def clicks(table: Table, test: Table) -> Section:
    section = Section(
        f"Accuracy on {table.title}",
        {"Rate": "{}", "Depth": "{}", "headrace": "{:.5f}", "catboost": "{:.5f}"},
        note=f"Test AUC after {tools.NUM_TREES} trees. All other options are at their defaults.",
    )
    for rate, depth in ((tools.LEARNING_RATE, tools.MAX_DEPTH), (HIGH_RATE, 6)):
        ours, theirs = (
            headrace_auc(table, test, rate, depth),
            catboost_auc(table, test, rate, depth),
        )
        section.rows.append([rate, depth, ours, theirs])
        name = f"AUC against CatBoost's, at rate {rate}"
        section.targets.append(Target(name, ours - theirs, "at least", 0, "{:+.5f}"))
    return section


def headrace_auc(table: Table, test: Table, rate: float, depth: int, **options: Any) -> float:
    import headrace as hr

    learner = hr.GradientBoostedTrees(
        label=LABEL, num_trees=tools.NUM_TREES, learning_rate=rate, max_depth=depth, **options
    )
    model = learner.train(table.folder(), threads=tools.THREADS, quiet=True)
    labels = pq.read_table(test.folder(), columns=[LABEL])[LABEL]
    return float(roc_auc_score(labels, model.predict_proba(test.folder())[:, 1]))


def catboost_auc(table: Table, test: Table, rate: float, depth: int) -> float:
    known, new = (pd.read_parquet(each.folder()) for each in (table, test))
    labels = known.pop(LABEL), new.pop(LABEL)
    model = catboost(False, iterations=tools.NUM_TREES, learning_rate=rate, depth=depth)
    known, new, text = for_catboost(known, new)
    model.fit(known, labels[0], cat_features=text)
    return float(roc_auc_score(labels[1], model.predict_proba(new)[:, 1]))


def catboost(regression: bool, **options: Any) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator = CatBoostRegressor if regression else CatBoostClassifier
    return estimator(thread_count=tools.THREADS, verbose=0, allow_writing_files=False, **options)


def for_catboost(
    known: pd.DataFrame, new: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """It takes text as it is, but no missing text."""
    text = [name for name in known if not pd.api.types.is_numeric_dtype(known[name])]
    fill, kinds = dict.fromkeys(text, ""), dict.fromkeys(text, "category")
    return known.fillna(fill).astype(kinds), new.fillna(fill).astype(kinds), text


@cache
def ratings() -> pd.DataFrame:
    """MovieTweetings by Simon Dooms, with each film's year and genres."""
    folder = Path(os.environ["HEADRACE_TEST_DATA"]) / "movietweetings-100k"

    def read(name: str, *columns: str) -> pd.DataFrame:
        return pd.read_csv(folder / name, sep="::", engine="python", names=list(columns))

    films = read("movies.dat", "film", "title", "genres").drop_duplicates("film")
    films["year"] = films.pop("title").str.extract(r"\((\d{4})\)$")[0].astype(float)
    films = films.join(films.pop("genres").str.get_dummies().rename(columns=str.lower))
    return read("ratings.dat", "user", "film", LABEL, "time").merge(films, on="film")


def split_users(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = ratings().sort_values("user", kind="stable", ignore_index=True)
    draws = np.random.default_rng(seed).random(table["user"].max() + 1)
    is_new = draws[table["user"]] < public_data.TEST_SHARE
    return table[~is_new].reset_index(drop=True), table[is_new].reset_index(drop=True)


def ndcg(test: pd.DataFrame, scores: NDArray[Any]) -> float:
    """Over the users whose order matters."""
    gains = 2.0 ** test[LABEL].to_numpy() - 1
    return fmean(
        ndcg_score([gains[rows]], [scores[rows]], k=PLACES)
        for rows in test.groupby("user").indices.values()
        if np.ptp(gains[rows]) > 0
    )


def ranking(**options: Any) -> Section:
    import lightgbm

    import headrace as hr

    section = Section(
        "Ranking on MovieTweetings",
        {"Split": "{}", "headrace": "{:.4f}", "lightgbm": "{:.4f}"},
        note=f"NDCG@{PLACES} by scikit-learn, on a quarter of the users, of those with unequal "
        "ratings. Both tools have their defaults, and the film as a category.",
    )
    leads = []
    for seed in range(public_data.REPEATS):
        known, test = split_users(seed)
        learner = hr.GradientBoostedTrees(label=LABEL, group="user", categorical="film", **options)
        ours = ndcg(test, learner.train(known, threads=tools.THREADS, quiet=True).predict(test))
        films = pd.CategoricalDtype(ratings()["film"].unique())
        rows, new = (x.drop(columns=["user", LABEL]).astype({"film": films}) for x in (known, test))
        peer = lightgbm.LGBMRanker(n_jobs=tools.THREADS, verbosity=-1)
        peer.fit(rows, known[LABEL], group=known.groupby("user").size())
        theirs = ndcg(test, np.asarray(peer.predict(new)))
        section.rows.append([seed, ours, theirs])
        leads.append(ours - theirs)
    section.targets = [
        Target("NDCG against LightGBM's", fmean(leads), "at least", -0.005, "{:+.4f}")
    ]
    return section
