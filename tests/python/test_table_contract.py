"""What every back end of an EmbeddingTable promises: in memory, on disk, in Redis and on a GPU."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import headrace as hr
from tests.python.gpus import DeviceCaller
from tests.python.support import PIPES
from tests.python.tables import OPTIMIZERS, SMALL, PlainTable, contents

ODD_KEYS = {
    "int64": [0, -1, -2, -3, -(2**63), 2**63 - 1, 2**53, 2**53 + 1],
    "int32": [0, -1, -2, -3, -(2**31), 2**31 - 1],
    "string": ["", "\0", "a\0", "a", "é", "\udcff", "7", "7.0", " a", "k" * 1024, "k" * 65535],
}
# The second gets the host's arrays. A GPU has only int64 keys.
ON_GPU = ["gpu_arrays", "gpu"]
ON_HOST = ["memory", "disk", "redis"]
every_key_type = pytest.mark.parametrize(
    ("make", "key_dtype"),
    [*itertools.product(ON_HOST, ODD_KEYS), *itertools.product(ON_GPU, ["int64"])],
    indirect=["make"],
)


def scratch_files():
    paths = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    return sum(os.stat(path).st_nlink == 0 for path in paths if os.path.isfile(path))


@pytest.fixture(params=ON_HOST + ON_GPU)
def make(request):
    """Makes a table on that back end, and one that stays empty to give the unseen rows."""

    def make_table(dim, **options):
        if request.param == "redis":
            return hr.EmbeddingTable(dim, **options, backend=request.getfixturevalue("redis_uri"))
        if request.param in ON_GPU:
            table = hr.EmbeddingTable(dim, **options, device="cuda")
            return DeviceCaller(table) if request.param == "gpu_arrays" else table
        if request.param == "memory":
            return hr.EmbeddingTable(dim, **options)
        before, table = scratch_files(), hr.EmbeddingTable(dim, **options, **SMALL)
        ballast = np.arange(10**6, 10**6 + 20_000_000 // (4 * dim + 60))
        ballast = ballast.astype(str) if options.get("key_dtype") == "string" else ballast
        if dim >= 100:
            table.upsert(ballast, np.zeros((len(ballast), dim), np.float32))
            table.remove(ballast)
            assert scratch_files() > before
        return table

    return make_table


@every_key_type
@pytest.mark.parametrize("seed", range(5))
def test_random_operations_match_a_plain_map(make, key_dtype, seed):
    random, dim, optimizer = np.random.default_rng(seed), 1001, OPTIMIZERS[seed]
    table = make(dim, key_dtype=key_dtype, optimizer=optimizer)
    empty = hr.EmbeddingTable(dim, key_dtype=key_dtype)
    plain = PlainTable(optimizer, lambda key: empty.lookup([key])[0])
    pool = ODD_KEYS[key_dtype] + [f"k{i}" if key_dtype == "string" else i for i in range(5, 1500)]

    def check(found, expected):
        expected = np.reshape(expected, found.shape)
        # Where a sum of gradients is nearly 0, an adaptive step magnifies its rounding.
        assert np.mean(np.abs(found - expected) > 1e-4) < 1e-4 if found.size else True

    for _ in range(40):
        count = random.choice([0, 1, 30, 900])
        keys = [pool[int(len(pool) * share**3)] for share in random.random(count)]
        values = random.standard_normal((count, dim), np.float32)
        offsets = np.sort([0, *random.integers(0, count + 1, 5), count])
        weights = random.random(count) + 0.5
        combiner = random.choice(["sum", "mean", "sqrtn"])
        shares = np.zeros((6, count))
        for bag, share in enumerate(shares):
            own = share[offsets[bag] : offsets[bag + 1]]
            own[:] = weights[offsets[bag] : offsets[bag + 1]]
            own /= {"sum": 1, "mean": own.sum(), "sqrtn": np.hypot.reduce([0, *own])}[combiner]
        pooling = {"weights": weights, "combiner": combiner}

        match random.choice(["upsert", "accum", "step", "pooled step", "remove"]):
            case "upsert":
                table.upsert(keys, values)
                plain.rows |= zip(keys, values, strict=True)
            case "accum":
                table.accum(keys, values)
                for key, delta in zip(keys, values, strict=True):
                    plain.rows[key] = plain.row(key) + delta
            case "step":
                table.apply_gradients(keys, values)
                plain.apply_gradients(keys, values)
            case "pooled step":
                gradients = random.standard_normal((6, dim), np.float32)
                table.apply_pooled_gradients(keys, offsets, gradients, **pooling)
                plain.apply_gradients(keys, shares.T @ gradients)
            case "remove":
                table.remove(keys[::2])
                for key in keys[::2]:
                    plain.remove(key)

        keys = [pool[i] for i in random.integers(0, len(pool), count // 2)] + keys[count // 2 :]
        rows = table.lookup(keys)
        check(rows, [plain.row(key) for key in keys])
        np.testing.assert_allclose(
            table.lookup_pooled(keys, offsets, **pooling), shares @ rows, atol=2e-3
        )
        assert table.contains(keys).tolist() == [key in plain.rows for key in keys]
        assert (len(table), table.step) == (len(plain.rows), plain.step)

    exported = contents(table, 100)
    assert exported.keys() == plain.rows.keys()
    check(np.frombuffer(b"".join(exported.values()), "f4"), [plain.rows[key] for key in exported])
    table.clear()
    assert (len(table), contents(table)) == (0, {})
    np.testing.assert_array_equal(table.lookup(pool), empty.lookup(pool))


@every_key_type
@pytest.mark.parametrize("dim", [1, 100, 101, 128])
def test_no_key_is_reserved_and_every_value_survives_a_save(make, key_dtype, dim, tmp_path):
    keys = ODD_KEYS[key_dtype]
    table = make(dim, key_dtype=key_dtype, optimizer=hr.optimizers.SGD(1))
    rows = np.arange(len(keys) * dim, dtype=np.float32).reshape(-1, dim)
    table.upsert(keys, rows)
    table.apply_gradients(keys, np.ones_like(rows))
    table.save(tmp_path)
    for each in (table, hr.EmbeddingTable.load(tmp_path)):
        np.testing.assert_array_equal(each.lookup(keys), rows - 1)
        assert contents(each).keys() == set(keys)
        each.remove(keys)
        assert len(each) == 0


def test_repeated_keys_keep_every_gradient(make):
    table = make(100, initializer="zeros", optimizer=hr.optimizers.SGD(1))
    table.apply_gradients([[0, 1, 1, 3, 3], [0, 1, 2, 2, 3]], np.ones((2, 5, 100)))
    assert table.lookup([0, 1, 2, 3])[:, 0].tolist() == [-2, -3, -2, -3]


def test_an_empty_table_and_empty_calls(make, tmp_path):
    table = make(100, optimizer=hr.optimizers.Adam())
    for write in (table.upsert, table.accum, table.apply_gradients):
        write([], [])
    table.remove([])
    table.apply_pooled_gradients([], [0, 0], np.ones((1, 100)))
    assert table.lookup([]).shape == table.lookup_pooled([], [0]).shape == (0, 100)
    assert not table.lookup_pooled([], [0, 0], combiner="mean").any()
    table.save(tmp_path / "t")
    table.save_to_file(tmp_path / "pair")
    loaded = hr.EmbeddingTable.load(tmp_path / "t")
    loaded.load_from_file(tmp_path / "pair")
    assert (len(loaded), loaded.step, list(loaded.export())) == (0, 2, [])


def test_an_unseen_row_depends_only_on_the_seed_and_the_key(make):
    table, keys = make(100, seed=3), np.arange(20_000) * 10**14
    rows = table.lookup(keys)
    assert len(table) == 0
    np.testing.assert_array_equal(table.lookup(keys[::-1]), rows[::-1])
    assert len(np.unique(rows, axis=0)) == len(keys)
    assert not np.array_equal(hr.EmbeddingTable(100).lookup(keys), rows)
    code = (
        "import sys, numpy, headrace; table = headrace.EmbeddingTable(100, seed=3, threads=7);"
        "print(table.lookup(numpy.arange(20_000) * 10**14)[::1999].tobytes().hex())"
    )
    other = subprocess.run([sys.executable, "-c", code], **PIPES)
    assert other.stdout.strip() == rows[::1999].tobytes().hex()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.lookup([1.0]), "Floats cannot tell"),
        (lambda t: t.lookup(["a"]), "key_dtype to 'string'"),
        (lambda t: t.lookup([1, None]), "Each must be an integer"),
        (lambda t: t.lookup([[1], [2, 3]]), "lookup_pooled"),
        (
            lambda t: t.upsert([1, 2], np.ones((4, 2))),
            r"shape \(4, 2\), but must have shape \(2, 4\)",
        ),
        (lambda t: t.accum([1], [["a"] * 4]), "must be numbers"),
        (lambda t: t.apply_gradients([1], np.ones((1, 4))), "no optimizer"),
        (lambda t: t.lookup_pooled([1, 2], [0, 1]), "end with the number of keys, which is 2"),
        (lambda t: t.lookup_pooled([1, 2], [0, 5, 2]), "fall from 5 to 2"),
        (lambda t: t.lookup_pooled([1, 2]), "need offsets"),
        (lambda t: t.lookup_pooled([1, 2], [0, 2], weights=[1]), "weights have shape"),
        (lambda t: t.lookup_pooled([[1]], combiner="max"), "combiner is 'max'"),
        (lambda t: next(t.export(0)), "batch_size is 0"),
    ],
)
def test_a_wrong_call_is_explained_and_changes_nothing(make, call, message):
    table = make(4)
    with pytest.raises(hr.Error, match=message):
        call(table)
    assert len(table) == 0


@pytest.mark.parametrize("make", ON_HOST, indirect=True)
def test_a_key_that_is_too_large_changes_nothing(make):
    table = make(4, key_dtype="int32")
    with pytest.raises(hr.DataError, match="index 1 is 2147483648"):
        table.upsert([1, 2**31], np.ones((2, 4)))
    assert len(table) == 0
