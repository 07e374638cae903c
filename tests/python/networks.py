"""Rows for Wide&Deep models, and what such a model has stored."""

import numpy as np
import pyarrow as pa

import headrace as hr
from tests.python.model_readers import read_label, read_wide_deep
from tests.python.readers import read_parts
from tests.python.support import make_table

SMALL = {"label": "y", "hidden_units": [24, 10], "embedding_dim": 5}
NUMBER, CATEGORY, LIST = range(3)


def make_events(rows, seed=0, label="binary"):
    """The columns of `make_table`, with huge ids, text with gaps, lists and weights."""
    random = np.random.default_rng([seed, 1])
    tags = [random.choice(30, random.integers(4)).tolist() for _ in range(rows)]
    return pa.table(
        {name: pa.array(x, from_pandas=True) for name, x in make_table(rows, seed, label).items()}
        | {
            "user_id": random.integers(300, size=rows) * 2**54 - 2**62,
            "site": pa.array(random.choice(["x", "y", "é"], rows), mask=random.random(rows) < 0.2),
            "tags": [None if i % 11 == 0 else each for i, each in enumerate(tags)],
            "w": random.random(rows) * 5,
        }
    )


def fit_network(data, validation_data=None, resources=None, **options):
    learner = hr.WideAndDeep(**SMALL | options)
    return learner.train(data, validation_data, **{"quiet": True} | (resources or {}))


def read_network(folder):
    parts = read_parts(folder)
    return read_wide_deep(parts, read_label(parts["label"]))
