"""Initial rows, narrow types, optimizers and policies of an EmbeddingTable."""

import copy

import numpy as np
import pytest
import torch

import headrace as hr
from tests.python.support import run_script
from tests.python.tables import SMALL, contents, train

ones = np.ones


def test_initial_rows_have_their_distribution():
    keys = np.arange(20_000)
    uniform = hr.EmbeddingTable(9, init_scale=2).lookup(keys)
    normal = hr.EmbeddingTable(9, initializer="normal", init_scale=2).lookup(keys)
    assert 1.99 < np.abs(uniform).max() < 2
    np.testing.assert_allclose([uniform.std(), normal.std()], [2 / 3**0.5, 2], rtol=0.01)
    assert 0.66 < np.mean(np.abs(normal) < 2) < 0.69
    for rows in (uniform, normal):
        assert abs(rows.mean()) < 0.02
        neighbours = np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T)
        assert np.abs(neighbours - np.eye(18)).max() < 0.04


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrow_rows_round_as_pytorch_does(dtype):
    exact = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).float().numpy().view("u4")
    half = 1 << (12 if dtype == torch.float16 else 15)
    bits = [exact + np.uint32(extra) for extra in (0, half - 1, half, half + 1)]
    bits.append(np.random.default_rng(0).integers(0, 2**32, 2**16 * 17, np.uint32))
    values = np.concatenate(bits).view("f4").reshape(-1, 21)
    table = hr.EmbeddingTable(21, value_dtype=dtype)
    table.upsert(np.arange(len(values)), values)
    expected = torch.from_numpy(values).to(dtype).float().numpy()
    np.testing.assert_array_equal(table.lookup(np.arange(len(values))), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_steps_below_a_narrow_rows_precision_add_up(dtype):
    table, keys = (
        hr.EmbeddingTable(8, value_dtype=dtype, optimizer=hr.optimizers.SGD(1)),
        range(500),
    )
    unseen = table.lookup(keys)
    table.accum(keys, np.zeros((500, 8)))
    np.testing.assert_array_equal(table.lookup(keys), unseen)
    table.upsert(keys, ones((500, 8)))
    for _ in range(100):
        table.apply_gradients(keys, np.full((500, 8), -1e-4))
    assert table.lookup(keys).mean() == pytest.approx(1.01, abs=5e-4)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (hr.optimizers.SGD(0.1), torch.optim.SGD),
        (hr.optimizers.Adagrad(0.1), torch.optim.Adagrad),
        (hr.optimizers.Adam(0.1), torch.optim.SparseAdam),
    ],
    ids=["SGD", "Adagrad", "Adam"],
)
def test_steps_match_pytorchs_sparse_ones(ours, theirs):
    table, random = hr.EmbeddingTable(19, optimizer=ours), np.random.default_rng(0)
    dense = torch.nn.Embedding.from_pretrained(
        torch.from_numpy(table.lookup(range(300))), freeze=False, sparse=True
    )
    optimizer = theirs(dense.parameters(), lr=0.1)
    for step in range(30):
        keys, gradients = random.integers(0, 300, 100), random.random((100, 19), np.float32) + 0.1
        table.learning_rate = optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        table.apply_gradients(keys, gradients)
        optimizer.zero_grad()
        dense(torch.from_numpy(keys)).backward(torch.from_numpy(gradients))
        optimizer.step()
    np.testing.assert_allclose(table.lookup(range(300)), dense.weight.detach(), atol=1e-6)


def test_a_list_of_unsigned_ids_is_exact_and_an_idle_policy_is_refused():
    table, ids = hr.EmbeddingTable(2), [2**63 + 5, 1]
    np.testing.assert_array_equal(table.lookup(ids), table.lookup(np.array(ids, np.uint64)))
    with pytest.raises(hr.OptionError, match="without max_size"):
        hr.EmbeddingTable(2, eviction="lfu")


@pytest.mark.parametrize(
    ("eviction", "limits"),
    [
        ("lru", {"max_size": 100}),
        ("lfu", {"max_size": 100}),
        ("lru", {"max_age": 5}),
        ("lru", {"max_age": 20}),
    ],
    ids=str,
)
def test_admission_and_eviction_keep_the_keys_that_the_manual_says(eviction, limits):
    table = hr.EmbeddingTable(
        2, optimizer=hr.optimizers.SGD(), min_count=3, eviction=eviction, **limits
    )
    random, rows, waiting = np.random.default_rng(0), {}, {}
    for clock in range(1, 80):
        keys = (400 * random.random(60) ** 2).astype(int)
        is_step = clock % 10 != 0
        (table.apply_gradients if is_step else table.upsert)(keys, ones((60, 2)))
        for key, count in zip(*np.unique(keys, return_counts=True), strict=True):
            total = count + (rows.get(key) or waiting.pop(key, (0, 0)))[0]
            (rows if key in rows or total >= 3 or not is_step else waiting)[key] = (total, clock)
        for kept in (rows, waiting):
            age = limits.get("max_age")
            if age and clock % -(-age // 8) == 0:
                for key in [key for key, (_, last) in kept.items() if clock - last >= age]:
                    del kept[key]
            if len(kept) > limits.get("max_size", np.inf):
                for key in sorted(
                    kept, key=lambda k: (*kept[k][:: 1 if eviction == "lfu" else -1], code_of(k))
                )[:-90]:
                    del kept[key]
        assert contents(table).keys() == rows.keys()
    assert 20 < len(table) < 350


def code_of(key):
    """As docs/formats.md gives it."""
    x = int(key)
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_an_evicted_key_returns_with_fresh_state():
    table, fresh = (
        hr.EmbeddingTable(8, optimizer=hr.optimizers.Adagrad(), max_age=2) for _ in "ab"
    )
    for key in (1, 2, 2):
        table.apply_gradients([key], ones((1, 8)))
    assert 1 not in table
    for each in (table, fresh):
        each.apply_gradients([1], ones((1, 8)))
    np.testing.assert_array_equal(table.lookup(1), fresh.lookup(1))


@pytest.mark.parametrize(("dim", "key_dtype"), [(8, "int64"), (128, "int64"), (128, "string")])
def test_spilling_changes_no_bit(dim, key_dtype):
    keys = 2_000_000 // dim
    options = {"key_dtype": key_dtype, "optimizer": hr.optimizers.Adam(), "max_size": keys // 2}
    tables = [
        train(hr.EmbeddingTable(dim, **options, **resources), range(12), keys // 5, keys)
        for resources in ({"threads": 1}, SMALL | {"memory": "40MiB"})
    ]
    assert contents(tables[0]) == contents(tables[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "dim is not set"),
        ({"dim": 0}, "dim is 0"),
        ({"dim": 4, "key_dtype": "float32"}, "key_dtype"),
        ({"dim": 4, "min_cuont": 2}, "Did you mean 'min_count'"),
        ({"dim": 4, "optimizer": "adam"}, "headrace.optimizers"),
        ({"dim": 4, "memory": "8MiB"}, "Set memory to"),
        ({"dim": 4, "backend": "somewhere"}, "redis://"),
    ],
)
def test_wrong_options_are_explained(options, message):
    with pytest.raises(hr.Error, match=message):
        hr.EmbeddingTable(**options)


def test_what_else_cannot_be_done_is_explained():
    with pytest.raises(hr.OptionError, match="beta1 is 1"):
        hr.optimizers.Adam(beta1=1)
    table = hr.EmbeddingTable(2, key_dtype=str, optimizer=hr.optimizers.SGD())
    with pytest.raises(hr.OptionError, match="learning_rate is -1"):
        table.learning_rate = -1
    with pytest.raises(hr.DataError, match="index 1 is of type NoneType"):
        table.lookup(["a", None])
    with pytest.raises(hr.DataError, match="limit is 65,535"):
        table.lookup(["k" * 65536])
    with pytest.raises(hr.OptionError, match="Save it"):
        copy.deepcopy(table)


def test_training_needs_only_numpy():
    run_script(
        """
        import sys, headrace as hr
        table = hr.EmbeddingTable(1, optimizer=hr.optimizers.Adam(0.1))
        for _ in range(300):
            table.apply_gradients([7], table.lookup([7]) - 3)
        assert abs(table.lookup(7)[0] - 3) < 0.01
        assert not {"torch", "keras", "tensorflow", "jax", "pyarrow", "pandas"} & sys.modules.keys()
        """
    )
