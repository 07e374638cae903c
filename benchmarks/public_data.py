"""The public tables under HEADRACE_TEST_DATA/tabular, split for training and testing."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.tables import LABEL

REPEATS = 3
TEST_SHARE = 0.25


@dataclass(frozen=True)
class Source:
    files: tuple[str, ...]  # One to be split at random, or a given training and test file.
    label: str
    regression: bool = False
    separator: str = ","
    header: bool = True
    drop: tuple[str, ...] = ()
    pooled: bool = False  # The files are parts of one table, and a column tells them apart.


SOURCES = {
    "abalone": Source(("abalone.csv",), "Rings", regression=True),
    "adult": Source(("adult_train.csv", "adult_test.csv"), "income"),
    "bank_marketing": Source(("bank-original.csv",), "y", separator=";"),
    "california_housing": Source(("housing.csv",), "median_house_value", regression=True),
    "credit_default": Source(("UCI_Credit_Card.csv",), "default_payment_next_month", drop=("ID",)),
    "dna": Source(("dna.csv",), "LABEL"),
    "higgs_small": Source(("binary.train", "binary.test"), "0", separator="\t", header=False),
    "iris": Source(("iris.csv",), "class"),
    "penguins": Source(("penguins_raw.csv",), "Species"),
    "wine_quality": Source(
        ("winequality-red.csv", "winequality-white.csv"),
        "quality",
        regression=True,
        separator=";",
        pooled=True,
    ),
}


@dataclass(frozen=True)
class Split:
    """Both frames have a column `label`: a number, or a class from 0 up. Text is left as text."""

    train: pd.DataFrame
    test: pd.DataFrame
    regression: bool


def root() -> Path | None:
    folder = os.environ.get("HEADRACE_TEST_DATA")
    return Path(folder) / "tabular" if folder else None


@cache
def load(name: str) -> list[Split]:
    """Return the set's own split, or else seeded ones that keep the classes' shares."""
    source = SOURCES[name]
    frames = [_read(name, file) for file in source.files]
    if source.pooled:
        frames = [pd.concat(frame.assign(file=i) for i, frame in enumerate(frames))]
    table = pd.concat(frames, ignore_index=True).rename(columns={source.label: LABEL})
    if not source.regression:
        table[LABEL] = pd.factorize(table[LABEL], sort=True)[0]
    if len(frames) == 2:
        pairs = [(table[: len(frames[0])], table[len(frames[0]) :])]
    else:
        strata = None if source.regression else table[LABEL]
        pairs = [
            train_test_split(table, test_size=TEST_SHARE, random_state=seed, stratify=strata)
            for seed in range(REPEATS)
        ]
    # Arrow would carry a shuffled index along as one more column.
    return [
        Split(train.reset_index(drop=True), test.reset_index(drop=True), source.regression)
        for train, test in pairs
    ]


def _read(name: str, file: str) -> pd.DataFrame:
    folder, source = root(), SOURCES[name]
    if folder is None:
        raise RuntimeError("Set HEADRACE_TEST_DATA to the folder that holds tabular/.")
    frame = pd.read_csv(
        folder / name / file, sep=source.separator, header=0 if source.header else None
    )
    return frame.rename(columns=str).drop(columns=list(source.drop))
