"""Readers of models that follow only docs/formats.md. A row is a dict of Python values."""

import bisect
import collections
import functools
import json
import math
from dataclasses import dataclass

import numpy as np
import xxhash

from tests.python.readers import read_blocks, read_snapshot, with_prefix

Label = collections.namedtuple("Label", "name type classes offset objective parameter group")
Info = collections.namedtuple("Info", "learner options rows label history")
NUMBER, CATEGORY = 0, 1
MASK = 2**64 - 1


def read_label(part):
    head = part.text(), part.text(), part.array(part.text)
    return Label(*head, *map(part.get, "dBd"), part.text())


def read_info(part):
    head = part.text(), json.loads(part.text()), part.get("Q"), read_label(part)
    return Info(*head, dict(part.array(lambda: (part.text(), part.array("d")))))


def is_missing(value):
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def key_of(value):
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return xxhash.xxh3_64_intdigest(text.encode()) or 1


def from_scores(scores, label):
    scores = scores.astype(float)
    if not label.classes:
        return np.exp(scores[:, 0]) if label.objective in (4, 5) else scores[:, 0] + label.offset
    odds = np.exp(np.c_[np.zeros(len(scores)), scores] if len(label.classes) == 2 else scores)
    return odds / odds.sum(axis=1, keepdims=True)


def rounded(predictions, label):
    """As a forest or an ensemble gives its means: by way of an f32 score."""
    if label.classes:
        scores = np.log(np.maximum(predictions, 1e-15))
        scores = scores[:, 1:] - scores[:, :1] if len(label.classes) == 2 else scores
    else:
        scores = np.log(predictions) if label.objective in (4, 5) else predictions - label.offset
    return from_scores(np.float32(scores).reshape(len(scores), -1), label)


def read_features(part):
    def feature():
        name, role, edges = part.text(), part.get("B"), part.array("d")
        keys, _ = part.array("Q"), part.array(part.string)
        bins = item = None
        if role > 1:
            bins, item, _, _ = part.array("B"), part.get("Q"), part.get("Q"), part.string()
        return name, role, edges, keys, bins, item

    return part.array(feature)


def bin_of(value, role, edges, keys, bins, item):
    if role == 3:
        return 1 + (item in map(key_of, value or []))
    if role == 4:
        places = zip(value["indices"], value["values"], strict=True) if value else ()
        value = dict(places).get(item - 1, 0)
    if is_missing(value):
        return 0
    if role in (0, 4):
        return 1 + bisect.bisect_left(edges, value)
    place = keys.index(key_of(value)) if key_of(value) in keys else None
    if role == 1:
        return 1 if place is None else 2 + place
    return 0 if place is None else bins[place]


def read_bins(part, rows):
    features = read_features(part)
    return [[bin_of(row[name], *rest) for name, *rest in features] for row in rows]


# A tree is a list of nodes, each of its values and, for a split, the feature, the left child and
# a number whose bit b is set if bin b goes right.


def read_boosted_tree(part):
    nodes, owed = [], 1
    while len(nodes) < owed:
        value, _, split = np.float32(part.get("f")), part.get("Q"), None
        if part.get("B"):
            split = part.get("I"), owed, int.from_bytes(part.read(32), "little")
            part.get("d")
            owed += 2
        nodes.append((value, split))
    return nodes


@functools.cache
def bins_from(test):
    return sum(((b - test % 2) % 256 >= test // 2) << b for b in range(256))


def read_forest_tree(part, outputs):
    leaves, set_count = part.get("I"), part.get("I")
    nodes, _ = part.numbers("<u4", 2 * leaves - 1, 3), part.numbers("<f4", 2 * leaves - 1, 2)
    sets = [int.from_bytes(part.read(32), "little") for _ in range(set_count)]
    values = part.numbers("<f4", leaves, outputs).astype(float)

    def node(feature, left, test):
        if test >= 2**31:
            return values[test - 2**31], None
        if test >= 1024:
            return None, (feature, left, sets[test - 1024])
        return None, (feature, left, bins_from(test))

    return [node(*each) for each in nodes.tolist()]


def leaf_of(tree, bins):
    value, split = tree[0]
    while split:
        feature, left, right = split
        value, split = tree[left + (right >> bins[feature] & 1)]
    return value


def predict_boosted(parts, label, rows):
    part = parts["trees"]
    initial, trees = part.array("f"), part.array(lambda: read_boosted_tree(part))
    scores = np.tile(np.float32(initial), (len(rows), 1))
    for score, bins in zip(scores, read_bins(parts["features"], rows), strict=True):
        for index, tree in enumerate(trees):
            score[index % len(initial)] += leaf_of(tree, bins)
    return from_scores(scores, label)


def predict_forest(parts, label, rows):
    head, outputs = parts["forest"], len(label.classes) if len(label.classes) > 2 else 1
    _, count, _ = head.get("Q"), head.get("Q"), head.rest(lambda: (head.text(), head.get("d")))
    trees = [read_forest_tree(parts["trees"], outputs) for _ in range(count)]
    sums = [sum(leaf_of(x, bins) for x in trees) for bins in read_bins(parts["features"], rows)]
    means = np.array(sums) / count
    if not label.classes:
        return rounded(means[:, 0] + label.offset, label)
    return rounded(np.c_[1 - means, means] if outputs == 1 else means, label)


@dataclass
class Network:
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


def read_layers(part):
    numbers, width, cross_layers, outputs = map(part.get, "QQQQ")
    units, steps = part.array("Q"), part.get("Q")
    shapes = [(width, width)] * cross_layers
    shapes += zip([width, *units], [*units, outputs], strict=True)
    shapes += [(numbers, outputs)] * (numbers > 0)
    arrays = [[part.numbers("<f4", m + 1, n) for m, n in shapes] for _ in range(3)]
    assert part.is_done()
    return cross_layers, len(units), steps, *arrays


def read_wide_deep(parts, label):
    inputs, tables = parts["features"], {}
    dim, outputs = inputs.get("Q"), inputs.get("Q")
    features = inputs.array(lambda: (inputs.text(), *map(inputs.get, "BddB")))
    crosses, unit = inputs.array(lambda: inputs.array("I")), inputs.get("d")
    options = {"key_dtype": "int64", "value_dtype": "float32", "optimizer": {"name": "Adagrad"}}
    for name, size in {"embeddings": dim + outputs, "crosses": outputs}.items():
        if name in parts:
            rows, _ = read_blocks([parts[name]], options | {"dim": size, "min_count": 2})
            tables[name] = {key & MASK: entry[:3] for key, entry in rows.items()}
    head = dim, outputs, features, crosses, unit, label.offset, label.classes
    return Network(*head, *read_layers(parts["network"]), tables)


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def network_score(network, row):
    def look_up(table, key, size):
        return network.tables[table].get(key, [np.zeros(size)])[0]

    def dense(x, layer):
        return x @ layer[:-1] + layer[-1]

    dim, numbers, keys, embedded, wide = network.dim, [], [], [], []
    for name, kind, center, scale, has_flag in network.features:
        value, column = row[name], xxhash.xxh3_64_intdigest(name.encode())
        if kind == NUMBER:
            z = 0.0 if is_missing(value) else (value - center) / scale
            scaled = math.copysign(min(math.log1p(abs(z)), 10), z)
            numbers += [scaled, is_missing(value)][: 1 + has_flag]
            bits = int(np.float64(math.floor(4 * scaled)).view(np.uint64))
            step = bits ^ MASK if bits >> 63 else bits | 1 << 63
            keys.append(column ^ (0 if is_missing(value) else step))
            continue
        items = [value] if kind == CATEGORY else value or []
        own = [column ^ (0 if is_missing(item) else key_of(item)) for item in items]
        keys.append(own[0] if kind == CATEGORY else None)
        found = [look_up("embeddings", key, dim + network.outputs) for key in own]
        mean = np.mean(found or [np.zeros(dim + network.outputs)], axis=0)
        embedded.append(mean[:dim])
        wide.append(mean[dim:])
    for cross in network.crosses:
        key = 0
        for feature in cross:
            key = mix(mix(key) + keys[feature] + 0x9E3779B97F4A7C15 & MASK)
        wide.append(look_up("crosses", key, network.outputs))
    layers, numbers = iter(network.weights), np.array(numbers, float)
    x = first = np.concatenate([numbers, *embedded])
    for _ in range(network.cross_layers):
        x = first * dense(x, next(layers)) + x
    for _ in range(network.hidden_layers):
        x = np.maximum(dense(x, next(layers)), 0)
    score = dense(x, next(layers)) + sum(dense(numbers, layer) for layer in layers)
    return score + sum(wide) * 16 / min(max(len(wide), 2), 32)


def predict_network(parts, label, rows):
    network = read_wide_deep(parts, label)
    return from_scores(network.unit * np.array([network_score(network, x) for x in rows]), label)


def predict_ensemble(parts, label, rows):
    part, total = parts["members"], 0
    assert part.get("I") == 1
    members = part.array(lambda: (part.get("d"), read_info(part)))
    for number, (weight, info) in enumerate(members, 1):
        own = PREDICTORS[info.learner](with_prefix(parts, f"m{number}_"), info.label, rows)
        if label.classes:
            places = [label.classes.index(name) for name in info.label.classes]
            own = own @ np.eye(len(label.classes))[places]
        total = total + weight * own
    return rounded(total, label)


PREDICTORS = {
    "gbt": predict_boosted,
    "random-forest": predict_forest,
    "wide-deep": predict_network,
    "ensemble": predict_ensemble,
}


def predict(folder, rows):
    """Gives the values, or the probabilities of the classes."""
    _, kind, meta, parts = read_snapshot(folder)
    assert kind == "model"
    found = PREDICTORS[meta["learner"]](parts, read_label(parts["label"]), rows)
    assert [name for name, part in parts.items() if part.tell() and not part.is_done()] == []
    return found
