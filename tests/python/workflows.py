"""A table of clicks, and a workflow with each kind of operator that learns from it."""

import hashlib

import numpy as np
import pyarrow as pa

import headrace as hr
from headrace import ops


def make_clicks(rows, users=2000, seed=0):
    random = np.random.default_rng(seed)
    user = (random.random(rows) ** 2 * users).astype(np.int64) * 7919
    item = random.zipf(1.3, rows) % 5000
    price = random.lognormal(0, 4, rows) * random.choice([-1, 1], rows)
    offsets = np.cumsum([0, *random.integers(0, 4, rows)], dtype=np.int32)
    chance = 0.15 + 0.4 * (item % 2) + 0.3 * (price > 0)
    return pa.table(
        {
            "row": np.arange(rows),
            "user": pa.array(user, mask=random.random(rows) < 0.02),
            "item": np.char.add("item number ", item.astype(str)),
            "price": pa.array(price, mask=random.random(rows) < 0.1),
            "seen": pa.ListArray.from_arrays(offsets, random.integers(0, 300, offsets[-1])),
            "y": (random.random(rows) < chance).astype(np.int8),
        }
    )


def make_graph():
    shops = {"user": np.arange(0, 1500) * 7919, "shop": [f"shop {i % 37}" for i in range(1500)]}
    ids = ["user", "item", "seen"] >> ops.Categorify(freq_threshold=2, num_buckets=3)
    pairs = [["user", "item"]] >> ops.Categorify(encode_type="combo")
    numbers = ["price"] >> ops.FillMedian() >> ops.Normalize()
    rates = ["item", ["user", "item"]] >> ops.TargetEncoding("y")
    groups = ["user"] >> ops.JoinGroupby("price", ["count", "mean", "std", "sum"])
    shop = (["user"] >> ops.JoinExternal(shops, on="user"))["shop"] >> ops.Categorify()
    return ids + pairs + numbers + rates + groups + shop + ["y"]


def fitted(data, graph=None, **resources):
    return hr.Workflow(graph or make_graph()).fit(data, quiet=True, **resources)


def fingerprint_of(workflow):
    return workflow.describe()["fingerprint"]


def files_in(folder):
    """Return a digest of each file, by its path within the folder."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).hexdigest() for p in paths}
