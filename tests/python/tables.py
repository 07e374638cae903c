"""A plain embedding table to check the engine's against, and ways to compare two."""

import numpy as np

import headrace as hr

OPTIMIZERS = [
    hr.optimizers.SGD(0.3),
    hr.optimizers.Adagrad(0.1, initial_accumulator=0.01),
    hr.optimizers.RowwiseAdagrad(0.1),
    hr.optimizers.Adam(0.05),
    hr.optimizers.FTRL(0.2, beta=0.1, l1=0.4, l2=0.01),
]
# A table then keeps only a few MiB of rows in memory.
SMALL = {"memory": "32MiB", "threads": 2}


def contents(table, batch_size=65536):
    pairs = [
        (key, row.tobytes())
        for keys, rows in table.export(batch_size)
        for key, row in zip(keys.tolist(), rows, strict=True)
    ]
    assert len(pairs) == len(dict(pairs)) == len(table)
    return dict(pairs)


def train(table, steps, count=500, keys=2000):
    """Each step's keys and gradients depend only on its number."""
    for step in steps:
        random = np.random.default_rng(step)
        ids = (keys * random.random(count) ** 2).astype(np.int64)
        named = [f"key {i}" for i in ids] if table.options["key_dtype"] == "string" else ids
        table.apply_gradients(named, random.standard_normal((count, table.dim), np.float32))
    return table


class PlainTable:
    """A dict of float64 rows, written from the formulas in the manual."""

    def __init__(self, optimizer, initial_row):
        self.optimizer, self.initial_row = optimizer, initial_row
        self.rows, self.slots, self.step = {}, {}, 0

    def row(self, key):
        return self.rows[key] if key in self.rows else self.initial_row(key).astype(np.float64)

    def remove(self, key):
        self.rows.pop(key, None)
        self.slots.pop(key, None)

    def apply_gradients(self, keys, gradients):
        self.step += 1
        sums = {}
        for key, gradient in zip(keys, gradients, strict=True):
            sums[key] = sums.get(key, 0.0) + gradient.astype(np.float64)
        for key, gradient in sums.items():
            start = getattr(self.optimizer, "initial_accumulator", 0.0)
            self.rows[key], self.slots[key] = self.update(
                self.row(key), gradient, *self.slots.get(key, (start, 0.0))
            )

    def update(self, w, g, a, b):
        o, kind = self.optimizer, type(self.optimizer).__name__
        if kind == "SGD":
            return w - o.learning_rate * g, (a, b)
        if kind in ("Adagrad", "RowwiseAdagrad"):
            a = a + (g**2 if kind == "Adagrad" else np.mean(g**2))
            return w - o.learning_rate * g / (np.sqrt(a) + o.epsilon), (a, b)
        if kind == "Adam":
            a, b = o.beta1 * a + (1 - o.beta1) * g, o.beta2 * b + (1 - o.beta2) * g**2
            rate = o.learning_rate * np.sqrt(1 - o.beta2**self.step) / (1 - o.beta1**self.step)
            return w - rate * a / (np.sqrt(b) + o.epsilon), (a, b)
        b = b + g - (np.sqrt(a + g**2) - np.sqrt(a)) / o.learning_rate * w
        a = a + g**2
        shrunk = np.sign(b) * np.maximum(np.abs(b) - o.l1, 0)
        return -shrunk / ((o.beta + np.sqrt(a)) / o.learning_rate + 2 * o.l2), (a, b)
