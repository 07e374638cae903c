"""Rows for Wide&Deep models, and a reader of those models that follows only docs/formats.md."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import headrace as hr
from tests.python.support import make_table
from tests.python.test_formats import read_parts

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


@dataclass
class Stored:
    dim: int
    outputs: int
    features: list  # Of name, kind, center, scale and whether it has a flag.
    crosses: list
    unit: float
    offset: float
    classes: list
    cross_layers: int
    hidden_layers: int
    steps: int
    # Each is a matrix for each layer, with the bias as its last row.
    weights: list
    means: list
    squares: list
    # By name, and then by key: the row, its accumulators and its count.
    tables: dict


def read_table(part, dim):
    found = {}
    while part.tell() < len(part.getbuffer()):
        kind, count = part.get("I"), part.get("I")
        keys = np.frombuffer(part.read(8 * count), "<u8").tolist()
        counts = np.frombuffer(part.read(8 * count), "<u4")[::2].tolist()
        if kind == 0:
            records = np.frombuffer(part.read(8 * dim * count), "<f4").reshape(count, 2, dim)
            found |= {key: (*both, n) for key, both, n in zip(keys, records, counts, strict=True)}
    return found


def read_network(folder):
    parts = read_parts(folder)
    label, inputs, network = parts["label"], parts["features"], parts["network"]
    label.string(), label.string()
    classes, offset = label.array(lambda: label.string().decode()), label.get("d")
    dim, outputs = inputs.get("Q"), inputs.get("Q")
    features = inputs.array(lambda: (inputs.string().decode(), *map(inputs.get, "BddB")))
    crosses, unit = inputs.array(lambda: inputs.array("I")), inputs.get("d")
    numbers, width, cross_layers, _ = map(network.get, "QQQQ")
    units, steps = network.array("Q"), network.get("Q")
    shapes = [(width, width)] * cross_layers
    shapes += zip([width, *units], [*units, outputs], strict=True)
    shapes += [(numbers, outputs)] * (numbers > 0)
    arrays = [
        [np.frombuffer(network.read(4 * (m + 1) * n), "<f4").reshape(m + 1, n) for m, n in shapes]
        for _ in range(3)
    ]
    assert network.read() == b""
    dims = {"embeddings": dim + outputs, "crosses": outputs}
    tables = {name: read_table(parts[name], size) for name, size in dims.items() if name in parts}
    head = (dim, outputs, features, crosses, unit, offset, classes, cross_layers, len(units), steps)
    return Stored(*head, *arrays, tables)
