"""A sharded table does what one process would with all workers' arguments, in rank order."""

import os

import numpy as np
import pytest

import headrace as hr
from tests.python.jobs import peak_bytes
from tests.python.support import inspect
from tests.python.tables import OPTIMIZERS, SMALL, contents


def share(values):
    rank, workers = (int(os.environ.get(f"HOROVOD_{name}", 1)) for name in ("RANK", "SIZE"))
    return np.array_split(values, workers)[rank] if workers > 1 else values


def own_contents(table):
    batches = list(table.export())
    return {
        key: row.tobytes() for keys, rows in batches for key, row in zip(keys, rows, strict=True)
    }


def joined(parts):
    whole = {key: row for part in parts for key, row in part.items()}
    assert sum(map(len, parts)) == len(whole)
    return whole


def step(table, number, keys=None):
    random = np.random.default_rng(number)
    keys = random.integers(0, 4091, 3000) if keys is None else keys
    gradients = random.standard_normal((len(keys), table.dim), np.float32)
    table.apply_gradients(share(keys) * 10**12, share(gradients))


def make_and_save(path, sharded):
    table = hr.EmbeddingTable(5, optimizer=hr.optimizers.Adam(0.1), sharded=sharded)
    step(table, 0, np.arange(4091))
    table.save(path)
    step(table, 1)
    table.save(path)
    return len(table)


def load_and_step(path, sharded, save_to=None):
    table = hr.EmbeddingTable.load(path, sharded=sharded)
    before = own_contents(table)
    step(table, 2)
    if save_to:
        table.save(save_to)
    return before, own_contents(table), len(table), table.step


def test_saved_on_four_workers_it_loads_on_one_three_and_seven(tmp_path):
    make_and_save(tmp_path / "one", False)
    before, after, *counts = load_and_step(tmp_path / "one", False)
    assert counts == [4091, 3]
    assert hr.run(make_and_save, (tmp_path / "four", True), num_proc=4) == [4091] * 4
    assert inspect(tmp_path / "four")["tables"]["table"]["size"] == 4091
    assert load_and_step(tmp_path / "four", False) == (before, after, *counts)
    for workers in (1, 3, 7):
        again = tmp_path / f"again {workers}"
        results = hr.run(load_and_step, (tmp_path / "four", True, again), num_proc=workers)
        assert joined([each[0] for each in results]) == before
        assert joined([each[1] for each in results]) == after
        assert [list(each[2:]) for each in results] == [counts] * workers
        assert min(len(each[0]) for each in results) > 0.8 * 4091 / workers
        assert contents(hr.EmbeddingTable.load(again)) == after


def test_a_key_from_two_workers_keeps_both_gradients():
    def work():
        table = hr.EmbeddingTable(2, optimizer=hr.optimizers.SGD(1), sharded=True)
        before = table.lookup(range(4))
        table.apply_gradients(share(np.array([0, 1, 1, 3, 3, 0, 1, 2, 2, 3])), np.ones((5, 2)))
        return (before - table.lookup(range(4)))[:, 0]

    np.testing.assert_allclose(hr.run(work, num_proc=2), [[2, 3, 2, 3]] * 2, rtol=1e-6)


def every_call_on(table, seed):
    """Return what this worker has seen, and what it holds in the end."""
    has_text = table.options["key_dtype"] == "string"
    random, seen = np.random.default_rng(seed), []
    for _ in range(40):
        # With few keys, some workers have none.
        count = int(random.choice([0, 1, 2, 50, 900]))
        keys = random.integers(0, 300, (count, 3))
        keys = share(np.char.add("k", keys.astype(str)) if has_text else keys)
        rows = share(random.standard_normal((count, 3, 4), np.float32))
        weights = share(random.random((count, 3), np.float32))
        action = random.choice(["step", "step", "pooled", "upsert", "accum", "remove"])
        if action == "pooled":
            table.apply_pooled_gradients(keys, None, rows[:, 0], weights=weights, combiner="mean")
        elif action == "remove":
            table.remove(keys[:, 0])
        else:
            getattr(table, action.replace("step", "apply_gradients"))(keys, rows)
        pooled = table.lookup_pooled(keys, weights=weights, combiner="sqrtn")
        seen.append((table.lookup(keys), pooled, table.contains(keys), len(table)))
    return seen, own_contents(table)


CASES = [
    *(({"optimizer": optimizer}, {}) for optimizer in OPTIMIZERS),
    ({"optimizer": OPTIMIZERS[3], "key_dtype": "string", "value_dtype": "bfloat16"}, SMALL),
    ({"optimizer": OPTIMIZERS[1], "min_count": 3, "max_age": 4}, {}),
]


def every_case(sharded):
    tables = (hr.EmbeddingTable(4, sharded=sharded, **own, **resources) for own, resources in CASES)
    return [every_call_on(table, seed) for seed, table in enumerate(tables)]


def test_every_call_gives_the_bits_of_one_process():
    by_rank = hr.run(every_case, [True], num_proc=3)
    for (expected, rows), *ranks in zip(every_case(False), *by_rank, strict=True):
        assert joined([own for _, own in ranks]) == rows
        for whole, *parts in zip(expected, *(seen for seen, _ in ranks), strict=True):
            for index in range(3):
                assert np.array_equal(np.concatenate([each[index] for each in parts]), whole[index])
            assert {each[3] for each in parts} == {whole[3]}


def test_an_empty_table_and_an_idle_worker(tmp_path):
    def work():
        table = hr.EmbeddingTable(3, optimizer=hr.optimizers.SGD(1), sharded=True)
        table.save(tmp_path)
        table = hr.EmbeddingTable.load(tmp_path, sharded=True)
        # More keys than go in one round, and all are misses.
        return table.lookup(np.arange(400_000 * int(os.environ["HOROVOD_RANK"]))), len(table)

    (none, size), (many, _) = hr.run(work, num_proc=2)
    assert (none.shape, size) == ((0, 3), 0)
    assert np.array_equal(many, hr.EmbeddingTable(3).lookup(np.arange(400_000)))


def test_a_repeated_key_travels_once():
    def work():
        from headrace._horovod import basics

        basics.init()
        table = hr.EmbeddingTable(64, sharded=True)
        before = basics.bytes_sent()
        table.lookup(np.arange(10_000) % 10)
        return basics.bytes_sent() - before

    assert 0 < max(hr.run(work, num_proc=2)) < 5000


def test_a_frequent_key_keeps_its_owner_inside_its_budget():
    def work():
        keys, gradients = np.zeros(110_000, np.int64), np.ones((110_000, 64), np.float32)
        before = peak_bytes()
        table = hr.EmbeddingTable(64, optimizer=hr.optimizers.SGD(1), memory="128MiB", sharded=True)
        with pytest.raises(hr.Error, match=r"send that many rows"):
            table.apply_gradients(keys, gradients)
        table.apply_gradients(keys[:50_000], gradients[:50_000])
        return peak_bytes() - before, round(table.lookup([0])[0, 0])

    results = hr.run(work, num_proc=4)
    assert max(grown for grown, _ in results) < 128 << 20
    assert [row for _, row in results] == [-200_000] * 4


def test_ranks_with_different_learning_rates_are_refused():
    def work():
        table = hr.EmbeddingTable(2, optimizer=hr.optimizers.SGD(1), sharded=True)
        table.learning_rate = 1 + int(os.environ["HOROVOD_RANK"])
        table.apply_gradients([1], [[1, 1]])

    with pytest.raises(hr.WorkerError, match=r"rank 1 called .* at the rate 2"):
        hr.run(work, num_proc=2)


def test_wrong_calls_are_refused_on_every_worker_and_lose_nothing(tmp_path):
    def work():
        rank = int(os.environ["HOROVOD_RANK"])
        with pytest.raises(hr.OptionError, match="other options on rank 1"):
            hr.EmbeddingTable(2 + rank, sharded=True)
        table = hr.EmbeddingTable(2, sharded=True)
        table.upsert([rank], [[rank, 1]])
        with pytest.raises(hr.OptionError, match="does not work on a sharded table"):
            table.save_to_file(tmp_path / "pair")
        with pytest.raises(hr.Error, match="share"):
            table.save(tmp_path / str(rank))
        table.save(tmp_path / "both")
        other = hr.EmbeddingTable(2, sharded=True)
        with pytest.raises(hr.WorkerError, match="The calls differ"):
            [table, other][rank].lookup([1])

    hr.run(work, num_proc=2)
    assert hr.EmbeddingTable.load(tmp_path / "both").lookup([0, 1]).tolist() == [[0, 1], [1, 1]]


def test_damage_to_one_shard_takes_every_worker_back_a_save(tmp_path):
    def work(saves):
        table = hr.EmbeddingTable(5, optimizer=hr.optimizers.SGD(1), sharded=True)
        checkpoint = hr.TableCheckpoint(tmp_path, {"t": table})
        extras = checkpoint.restore()
        for number in range(saves):
            step(table, number)
            checkpoint.save({"number": b"%d" % number})
        return extras, table.step

    hr.run(work, [2], num_proc=3)
    (part,) = tmp_path.glob("part-*-rows_2_0_2_*")
    part.write_bytes(part.read_bytes()[:-1] + b"?")
    assert hr.run(work, [0], num_proc=3) == [({"number": b"0"}, 1)] * 3
