"""Tables for ranking, large categories, sets and vectors. The label is `y`."""

import numpy as np
import pyarrow as pa


def queries(rows, seed=0):
    """Groups of uneven size, in no order. The label rises with `c`, but within a group it falls."""
    random = np.random.default_rng(seed)
    query = (random.random(rows) ** 2 * (rows // 15)).astype(int)
    a, b, c = random.normal(size=(3, rows))
    level = random.normal(size=rows)[query]
    score = a * np.sign(b) + 2 * level - c / 2 + 0.3 * random.normal(size=rows)
    grade = np.digitize(score, [-3, -1.5, 0, 1.5, 3])
    return {"query": query, "a": a, "b": b, "c": level + c, "y": grade}


def visits(rows, seed=0, label="binary"):
    """Each of 1,500 users has an effect of its own."""
    random = np.random.default_rng(seed)
    user, x = random.integers(0, 1500, rows), random.normal(size=rows)
    score = 2 * np.random.default_rng(99).normal(size=1500)[user] + x + random.normal(size=rows)
    y = {
        "binary": score > 0,
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(score, [-1, 1])],
        "regression": score,
    }[label]
    return {"user": np.char.add("u", user.astype(str)), "x": x, "y": y}


def baskets(rows, seed=0):
    """Lists of a few frequent and many rare tags. Some are empty, and some null."""
    random = np.random.default_rng(seed)
    sizes = random.integers(0, 8, rows)
    items = (random.random(sizes.sum()) ** 3 * 200).astype(int)
    owner = np.repeat(np.arange(rows), sizes)
    score = np.bincount(owner, 3 * np.cos(items * 2.4) * (items < 25), rows)
    tags = pa.ListArray.from_arrays(
        np.r_[0, np.cumsum(sizes)].astype(np.int32),
        pa.array(np.char.add("tag ", items.astype(str))),
        mask=pa.array((sizes == 0) & (np.arange(rows) % 2 == 0)),
    )
    return {"tags": tags, "y": score + random.normal(size=rows) > 1}


def vectors(rows, size, each, seed=0):
    """Spark's sparse vectors, with `each` values a row."""
    random = np.random.default_rng(seed)
    step = size // each
    places = random.integers(0, step, (rows, each)) + np.arange(each) * step
    offsets = np.arange(rows + 1, dtype=np.int32) * each
    fields = {
        "type": pa.array(np.zeros(rows, np.int8)),
        "size": pa.array(np.full(rows, size, np.int32)),
        "indices": pa.ListArray.from_arrays(offsets, places.ravel().astype(np.int32)),
        "values": pa.ListArray.from_arrays(offsets, random.normal(size=rows * each)),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
