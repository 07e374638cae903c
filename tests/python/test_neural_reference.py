"""Outputs, gradients and steps are those of a PyTorch model that starts from the same weights."""

import collections
import math
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import xxhash

import headrace as hr
from tests.python.networks import CATEGORY, LIST, NUMBER, fit_network, make_events, read_network
from tests.python.support import run

RATES = {"learning_rate": 0.01, "weight_decay": 0.1, "embedding_learning_rate": 0.2}
STEP = RATES | {"initial_accumulator": 0.3, "validation_ratio": 0, "batch_size": 8192}
STEP |= {"weights": "w", "embedding_dropout": 0, "epochs": 1}
MASK = 2**64 - 1


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def key_of(column, value):
    own = 0 if value is None else xxhash.xxh3_64_intdigest(str(value).encode()) or 1
    return own ^ xxhash.xxh3_64_intdigest(column.encode())


def step_key(column, scaled):
    bits = int(np.float64(np.floor(4 * scaled) + 0.0).view(np.uint64))
    own = 0 if math.isnan(scaled) else ~bits & MASK if bits >> 63 else bits | 1 << 63
    return own ^ xxhash.xxh3_64_intdigest(column.encode())


class Reference:
    """The model for the ids of `data`, in float64. Wide weights are held as what they add."""

    def __init__(self, stored, data):
        self.stored, self.data = stored, data
        self.numbers, self.bags, parts = [torch.zeros(len(data), 0)], [], []
        for name, kind, center, scale, has_flag in stored.features:
            values = data[name].to_pylist()
            if kind == NUMBER:
                distance = (np.array(values, float) - center) / scale
                scaled = np.sign(distance) * np.minimum(np.log1p(np.abs(distance)), 10)
                both = np.stack([np.nan_to_num(scaled), np.isnan(scaled)], 1)
                self.numbers.append(torch.tensor(both[:, : 1 + has_flag]))
                parts.append([step_key(name, x) for x in scaled])
                continue
            lists = [[x] if kind == CATEGORY else x or [] for x in values]
            self.bags.append([[key_of(name, x) for x in each] for each in lists])
            parts.append(kind != LIST and [bag[0] for bag in self.bags[-1]])
        self.crossed = []
        for cross in stored.crosses:
            keys = [0] * len(data)
            for own in (parts[f] for f in cross):
                keys = [
                    mix(mix(a) + b + 0x9E3779B97F4A7C15 & MASK)
                    for a, b in zip(keys, own, strict=True)
                ]
            self.crossed.append([[key] for key in keys])
        self.scale = 16 / min(max(len(self.bags) + len(self.crossed), 2), 32)
        self.layers = [torch.tensor(x, dtype=float, requires_grad=True) for x in stored.weights]
        self.ids, rows, sums = self.gather("embeddings", self.bags, stored.dim + stored.outputs)
        self.pairs, pair_rows, pair_sums = self.gather("crosses", self.crossed, stored.outputs)
        dim = stored.dim
        self.rows = [rows[:, :dim] * 1, rows[:, dim:] * self.scale, pair_rows * self.scale]
        self.rows = [x.requires_grad_() for x in self.rows]

        self.adam = torch.optim.AdamW(
            self.layers, RATES["learning_rate"], weight_decay=RATES["weight_decay"]
        )
        for layer, mean, square in zip(self.layers, stored.means, stored.squares, strict=True):
            self.adam.state[layer] = {
                "step": torch.tensor(float(stored.steps)),
                "exp_avg": torch.tensor(mean, dtype=float),
                "exp_avg_sq": torch.tensor(square, dtype=float),
            }
        rates = RATES["embedding_learning_rate"] * np.array([1, self.scale, self.scale])
        groups = [{"params": [x], "lr": rate} for x, rate in zip(self.rows, rates, strict=True)]
        self.adagrad = torch.optim.Adagrad(groups)
        for x, own in zip(self.rows, [sums[:, :dim], sums[:, dim:], pair_sums], strict=True):
            self.adagrad.state[x]["sum"] = own.clone()

    def gather(self, name, columns, width):
        keys = sorted({key for bags in columns for bag in bags for key in bag})
        unseen = (np.zeros(width), np.full(width, STEP["initial_accumulator"]))
        found = np.array([self.stored.tables.get(name, {}).get(x, unseen)[:2] for x in keys], float)
        rows, sums = torch.tensor(found.reshape(-1, 2, width)).unbind(1)
        return {key: i for i, key in enumerate(keys)}, rows, sums

    def pool(self, rows, places, bags):
        flat = torch.tensor([places[key] for bag in bags for key in bag], dtype=int)
        starts = torch.tensor(np.cumsum([0, *map(len, bags)])[:-1])
        return torch.nn.functional.embedding_bag(flat, rows, starts, mode="mean")

    def scores(self, factors=None):
        def dense(x, layer):
            return x @ layer[:-1] + layer[-1]

        layers, numbers = iter(self.layers), torch.cat(self.numbers, 1).double()
        embedded = [self.pool(self.rows[0], self.ids, bags) for bags in self.bags]
        x = first = torch.cat(
            [numbers, *(each * (factors if factors is not None else 1) for each in embedded)], 1
        )
        for _ in range(self.stored.cross_layers):
            x = first * dense(x, next(layers)) + x
        for _ in range(self.stored.hidden_layers):
            x = dense(x, next(layers)).relu()
        return (
            dense(x, next(layers))
            + sum(dense(numbers, layer) for layer in layers)
            + sum(self.pool(self.rows[1], self.ids, bags) for bags in self.bags)
            + sum(self.pool(self.rows[2], self.pairs, bags) for bags in self.crossed)
        )

    def predictions(self):
        scores, stored = self.scores().detach(), self.stored
        if not stored.classes:
            return (stored.offset + stored.unit * scores[:, 0]).numpy()
        return (torch.cat([0 * scores, scores], 1) if stored.outputs == 1 else scores).softmax(1)

    def step(self, factors=None):
        stored, scores, y = self.stored, self.scores(factors), self.data["y"].to_pylist()
        if stored.classes:
            logits = torch.cat([0 * scores.detach(), scores], 1) if stored.outputs == 1 else scores
            targets = torch.tensor([stored.classes.index(str(each)) for each in y])
            losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        else:
            targets = (torch.tensor(y, dtype=float) - stored.offset) / stored.unit
            losses = (scores[:, 0] - targets) ** 2 / 2
        weights = torch.tensor(self.data["w"].to_numpy().copy())
        self.adam.zero_grad()
        self.adagrad.zero_grad()
        (losses * weights / weights.mean()).sum().backward()
        for layer in self.layers:
            layer.grad /= len(y)
        self.adam.step()
        self.adagrad.step()

    def check_gradients(self, after, tolerance=1e-4):
        for layer, old, new in zip(self.layers, self.stored.means, after.means, strict=True):
            assert_close((new - 0.9 * old.astype(float)) / 0.1, layer.grad, tolerance)

    def check_rows(self, after):
        dim = after.dim
        for name, places, columns, parameter, scale in [
            ("embeddings", self.ids, slice(dim), self.rows[0], 1),
            ("embeddings", self.ids, slice(dim, None), self.rows[1], self.scale),
            ("crosses", self.pairs, slice(None), self.rows[2], self.scale),
        ]:
            if places:
                found = np.array([after.tables[name][key][:2] for key in places])[:, :, columns]
                assert_close(found[:, 0] * scale, parameter)
                assert_close(found[:, 1], self.adagrad.state[parameter]["sum"])


def assert_close(found, wanted, tolerance=1e-4):
    wanted = torch.as_tensor(wanted).detach().numpy()
    assert np.abs(wanted).max() > 0
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def start(folder, label="binary", **options):
    options = {"crosses": ["city:site", "a:b:user_id"], "ignore": "w"} | options
    data = make_events(2000, label=label)
    fit_network(data, epochs=2, validation_ratio=0, **options).save(folder / "0")
    return folder / "0"


def step(before, data, resources=None, **options):
    learner = hr.WideAndDeep(label="y", init_model=before, **STEP | options)
    after = before.with_name(before.name + "+")
    learner.train(data, **{"quiet": True} | (resources or {})).save(after)
    return after


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("binary", {"hidden_units": [256, 128, 64], "embedding_dim": 16}),
        ("multiclass", {"cross_layers": 2}),
        ("regression", {"cross_layers": 1, "hidden_units": []}),
        ("binary", {"features": ["a", "b"], "crosses": []}),
        ("regression", {"features": ["user_id", "tags"], "crosses": []}),
    ],
)
def test_outputs_gradients_and_steps(tmp_path, label, options):
    folder = start(tmp_path, label, **options)
    # One slice, several, and several tiles in each.
    for seed, rows in enumerate([7, 601, 5000], 1):
        data = make_events(rows, seed, label)
        reference, model = Reference(read_network(folder), data), hr.Model.load(folder)
        predict = model.predict if label == "regression" else model.predict_proba
        assert_close(predict(data), reference.predictions(), 1e-5)
        reference.step()
        folder = step(folder, data)
        after = read_network(folder)
        reference.check_gradients(after)
        reference.check_rows(after)
        for found, wanted in zip(after.weights, reference.layers, strict=True):
            assert_close(found, wanted)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_model_has_the_average_of_its_steps(tmp_path, workers):
    folder, data = start(tmp_path, cross_layers=1), make_events(900, 1)
    reference = Reference(read_network(folder), data)
    average = [0] * len(reference.layers)
    for done in range(5):
        reference.step()
        average = [
            old + (new.detach() - old) * 8 / (8 + done)
            for old, new in zip(average, reference.layers, strict=True)
        ]
    after = read_network(step(folder, data, {"workers": workers}, epochs=5))
    reference.check_rows(after)
    for found, wanted in zip(after.weights, average, strict=True):
        assert_close(found, wanted)


def test_dropout_leaves_out_whole_embeddings_and_enlarges_the_rest(tmp_path):
    data = make_events(1000).set_column(7, "user_id", pa.array(range(1000)))
    options = {"features": ["a", "user_id"], "embedding_dropout": 0, "epochs": 2}
    fit_network(data, validation_ratio=0, **options).save(tmp_path / "0")
    before = read_network(tmp_path / "0")
    after = read_network(step(tmp_path / "0", data, embedding_dropout=0.25))
    rows = [
        [x.tables["embeddings"][key_of("user_id", i)][0] for i in range(1000)]
        for x in (before, after)
    ]
    kept = (np.array(rows[0]) != rows[1])[:, :-1].any(1)
    assert 200 < collections.Counter(kept)[False] < 300
    reference = Reference(before, data)
    reference.step(torch.tensor(kept / 0.75)[:, None])
    reference.check_gradients(after, 1e-3)


@pytest.mark.parametrize("simd", ["scalar", "avx2"])
def test_other_instruction_sets(tmp_path, simd):
    folder, data = start(tmp_path, "multiclass", cross_layers=1), make_events(601, 1, "multiclass")
    pq.write_table(data, tmp_path / "t.parquet")
    flags = STEP | {
        "label": "y",
        "learner": "wide-deep",
        "init_model": folder,
        "output": tmp_path / "1",
    }
    run(
        "train",
        tmp_path / "t.parquet",
        process={"env": os.environ | {"HEADRACE_SIMD": simd}},
        **flags,
    )
    reference = Reference(read_network(folder), data)
    reference.step()
    reference.check_gradients(read_network(tmp_path / "1"))
    reference.check_rows(read_network(tmp_path / "1"))


def test_bfloat16_gives_the_gradients_to_its_precision_or_is_refused(tmp_path):
    folder, data = start(tmp_path, cross_layers=1), make_events(5000, 1)
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        with pytest.raises(hr.OptionError, match="needs a CPU with AVX512-BF16"):
            step(folder, data, precision="bfloat16")
        return
    reference = Reference(read_network(folder), data)
    reference.step()
    after = read_network(step(folder, data, precision="bfloat16"))
    reference.check_gradients(after, 0.05)
    with pytest.raises(AssertionError):
        reference.check_gradients(after, 1e-5)
