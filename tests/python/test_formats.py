"""docs/formats.md is enough to write a reader from. This one follows only that page."""

import bisect
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from tests.python.forest_tables import baskets, vectors, visits
from tests.python.support import fit, make_table


class Part(io.BytesIO):
    def get(self, code):
        return struct.unpack("<" + code, self.read(struct.calcsize(code)))[0]

    def array(self, item):
        return [item() if callable(item) else self.get(item) for _ in range(self.get("Q"))]

    def string(self):
        return self.read(self.get("Q"))

    def feature(self):
        name, role, edges = self.string().decode(), self.get("B"), self.array("d")
        keys, _ = self.array("Q"), self.array(self.string)
        bins = item = None
        if role > 1:
            bins, item, _, _ = self.array("B"), self.get("Q"), self.get("Q"), self.string()
        return name, role, edges, keys, bins, item

    def tree(self):
        nodes, owed = [], 1
        while len(nodes) < owed:
            value, _, is_split = self.get("f"), self.get("Q"), self.get("B")
            split = (self.get("I"), self.read(32), self.get("d"), owed) if is_split else None
            nodes.append((np.float32(value), split))
            owed += 2 * is_split
        return nodes


def read_parts(folder):
    manifest = max(folder.glob("manifest-*.hr"))
    first, rest = manifest.read_bytes().split(b"\n", 1)
    assert first.decode() == "headrace-snapshot " + xxhash.xxh3_64_hexdigest(rest)
    parts = {}
    for part in json.loads(rest)["parts"]:
        generation = part.get("generation", int(manifest.stem[9:]))
        content = (folder / f"part-{generation:08}-{part['name']}.hr").read_bytes()
        assert (len(content), xxhash.xxh3_64_hexdigest(content)) == (part["size"], part["xxh3"])
        parts[part["name"]] = Part(content)
    return parts


def key_of(text):
    return xxhash.xxh3_64_intdigest(text.encode()) or 1


def bin_of(value, role, edges, keys, bins, item):
    if role == 3:
        return 1 + (item in map(key_of, value or []))
    if role == 4:
        value = dict(zip(value["indices"], value["values"], strict=True)).get(item - 1, 0)
    if role in (0, 4):
        return 0 if np.isnan(value) else 1 + bisect.bisect_left(edges, value)
    place = keys.index(key_of(value)) if key_of(value) in keys else None
    if role == 1:
        return 1 if place is None else 2 + place
    return 0 if place is None else bins[place]


def predict(folder, table):
    parts = read_parts(folder)
    label = parts["label"]
    _, _, classes, offset = (
        label.string(),
        label.string(),
        label.array(label.string),
        label.get("d"),
    )
    objective = label.get("B")
    features = parts["features"].array(parts["features"].feature)
    initial, trees = parts["trees"].array("f"), parts["trees"].array(parts["trees"].tree)
    scores = np.tile(np.float32(initial), (len(table["y"]), 1))
    for row, score in enumerate(scores):
        bins = [bin_of(table[name][row], *rest) for name, *rest in features]
        for index, nodes in enumerate(trees):
            value, split = nodes[0]
            while split:
                feature, right, _, left = split
                value, split = nodes[left + (right[bins[feature] // 8] >> bins[feature] % 8 & 1)]
            score[index % len(initial)] += value
    scores = scores.astype(float)
    if not classes:
        return np.exp(scores[:, 0]) if objective in (4, 5) else scores[:, 0] + offset
    odds = np.exp(np.c_[np.zeros(len(scores)), scores] if len(classes) == 2 else scores)
    return odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("label", ["binary", "multiclass", "regression"])
def test_a_reader_written_from_the_page_predicts_the_same(label, tmp_path):
    model = fit(make_table(3000, label=label), num_trees=8)
    model.save(tmp_path / "m")
    rows = make_table(200, seed=5, label=label)
    rows["city"][:5] = "unseen"
    ours = model.predict(rows) if label == "regression" else model.predict_proba(rows)
    np.testing.assert_allclose(predict(tmp_path / "m", rows), ours, rtol=1e-12, atol=1e-14)


def test_it_reads_statistics_sets_vectors_and_logarithms_too(tmp_path):
    table = visits(5000) | {"tags": baskets(5000)["tags"], "vector": vectors(5000, 20, 2)}
    table = pa.table(table | {"y": table["y"] + 2.0 * baskets(5000)["y"]})
    model = fit(table, loss="poisson", num_trees=30)
    model.save(tmp_path / "m")
    features = read_parts(tmp_path / "m")["features"]
    assert {role for _, role, *_ in features.array(features.feature)} == {0, 1, 2, 3, 4}
    found = predict(tmp_path / "m", table[:100].to_pydict())
    np.testing.assert_allclose(found, model.predict(table[:100]), rtol=1e-12)
