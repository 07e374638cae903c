"""Saving tables: whole and by changes, together, through kills and damage, and into shards."""

import json
import random
import signal
import struct
import time

import numpy as np
import pytest
import xxhash

import headrace as hr
from tests.python.support import ROOT, inspect, script, started
from tests.python.tables import SMALL, contents, train

ADAM = hr.optimizers.Adam(0.01)
POLICIES = {"optimizer": ADAM, "min_count": 2, "max_size": 900, "max_age": 12}


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("part-*"))


@pytest.mark.parametrize("key_dtype", ["int64", "string"])
@pytest.mark.parametrize("value_dtype", ["float32", "bfloat16"])
def test_a_run_that_is_saved_and_loaded_at_every_step_is_unbroken(tmp_path, key_dtype, value_dtype):
    options = POLICIES | {"key_dtype": key_dtype, "value_dtype": value_dtype}
    unbroken, table = (train(hr.EmbeddingTable(5, **options), range(8)) for _ in "ab")
    chained = 0
    for step in range(8, 40):
        for each in (unbroken, table):
            train(each, [step], count=120)
            each.learning_rate = 0.1 / step
        table.save(tmp_path)
        chained += len(list(tmp_path.glob("part-*"))) > 1
        if step % 3:
            table = hr.EmbeddingTable.load(tmp_path)
    assert (contents(table), table.options) == (contents(unbroken), unbroken.options)
    assert chained > 15


def test_only_changes_are_written_until_compacting_pays(tmp_path):
    table = hr.EmbeddingTable(16, **SMALL)
    table.upsert(np.arange(100_000), np.ones((100_000, 16)))
    table.save(tmp_path)
    whole = stored_bytes(tmp_path)
    table.accum(np.arange(1000), np.ones((1000, 16)))
    table.remove([5, 99_999])
    table.save(tmp_path)
    assert 1000 * 64 < stored_bytes(tmp_path) - whole < 1100 * 72
    for _ in range(12):
        table.accum(np.arange(6, 20_000), np.ones((19_994, 16)))
        table.save(tmp_path)
        assert stored_bytes(tmp_path) < 2 * whole
    assert contents(hr.EmbeddingTable.load(tmp_path, **SMALL)) == contents(table)
    table.save(tmp_path, incremental=False)
    assert stored_bytes(tmp_path) < whole


def test_changes_never_build_on_what_is_not_the_tables_own(tmp_path):
    table, other = (train(hr.EmbeddingTable(4, optimizer=ADAM), [seed]) for seed in (0, 1))
    for disturb in (
        lambda: other.save(tmp_path / "t"),
        lambda: train(table, [2], 20).save(tmp_path / "elsewhere"),
        lambda: next((tmp_path / "t").glob("part-*")).unlink(),
        table.clear,
    ):
        table.save(tmp_path / "t")
        disturb()
        train(table, [3], 20).save(tmp_path / "t")
        assert contents(hr.EmbeddingTable.load(tmp_path / "t")) == contents(table)


@pytest.mark.parametrize("num_shards", [1, 3, 7])
def test_a_snapshot_loads_into_any_number_of_shards(tmp_path, num_shards):
    table = train(hr.EmbeddingTable(4, optimizer=ADAM, min_count=2), range(9), 2000, 4091)
    table.save(tmp_path)
    table.remove(np.arange(50))
    train(table, [9], 100).save(tmp_path)
    keys, gradients, merged = np.arange(4091), np.ones((4091, 4)), {}
    owners = table.shard_of(keys, num_shards)
    assert np.bincount(owners).min() > 0.85 * 4091 / num_shards
    for shard in range(num_shards):
        part = hr.EmbeddingTable.load(tmp_path, shard=shard, num_shards=num_shards)
        part.apply_gradients(keys[owners == shard], gradients[owners == shard])
        assert not merged.keys() & contents(part).keys()
        merged |= contents(part)
    table.apply_gradients(keys, gradients)
    assert merged == contents(table)


def make_tables(**changes):
    return {
        "users": hr.EmbeddingTable(4, **POLICIES | changes),
        "film titles/é": hr.EmbeddingTable(3, key_dtype="string", optimizer=ADAM),
    }


def test_a_checkpoint_keeps_its_last_saves_whole(tmp_path):
    tables, states = make_tables(), {}
    with hr.TableCheckpoint(tmp_path, tables, keep=3) as checkpoint:
        assert checkpoint.restore() is None
        for step in range(6):
            state = [
                contents(train(table, [step], 500 if step == 0 else 50))
                for table in tables.values()
            ]
            states[checkpoint.save({"step": b"%d" % step})] = state
        with pytest.raises(hr.SnapshotError, match="Another run"):
            hr.TableCheckpoint(tmp_path, tables).save()
        assert checkpoint.generations == [4, 5, 6]
        for generation in (4, 6, 5):
            assert checkpoint.restore(generation) == {"step": b"%d" % (generation - 1)}
            assert [contents(table) for table in tables.values()] == states[generation]
        with pytest.raises(hr.SnapshotError, match=r"no generation 3.*4,5,6"):
            checkpoint.restore(3)
    hr.TableCheckpoint(tmp_path, tables).save()
    assert contents(hr.EmbeddingTable.load(tmp_path, name="users")) == states[5][0]
    described = inspect(tmp_path)
    assert (described["kind"], described["generations"]) == ("table", [6, 7])
    assert described["tables"]["users"]["size"] == len(tables["users"])


def test_a_timer_tells_when_to_save(tmp_path):
    assert hr.TableCheckpoint(tmp_path, make_tables(), interval=0).is_due
    assert not hr.TableCheckpoint(tmp_path, make_tables()).is_due


def test_other_tables_options_and_folders_are_refused(tmp_path, model_path):
    hr.TableCheckpoint(tmp_path, make_tables()).save()
    table = hr.EmbeddingTable(4)
    for call, message in (
        (hr.TableCheckpoint(tmp_path, make_tables(seed=1)).restore, "seed is 0 there and 1 here"),
        (hr.TableCheckpoint(tmp_path, {"users": table}).restore, "holds the tables"),
        (lambda: hr.TableCheckpoint(tmp_path, {"a": table, "b": table}), "the same table"),
        (lambda: hr.EmbeddingTable.load(tmp_path), "Set name"),
        (lambda: hr.EmbeddingTable.load(tmp_path, name="user"), "Did you mean 'users'"),
        (
            lambda: hr.EmbeddingTable.load(tmp_path, name="users", shard=2, num_shards=2),
            "shard is 2",
        ),
        (lambda: hr.EmbeddingTable.load(tmp_path / "absent"), "no such folder"),
        (lambda: hr.EmbeddingTable.load(model_path), "holds a model"),
        (lambda: table.save(model_path), "holds a model"),
        (lambda: table.save(tmp_path), "holds the tables"),
    ):
        with pytest.raises(hr.Error, match=message):
            call()


def test_a_save_does_not_replace_what_it_could_not_give_back(tmp_path):
    table, lone, run = hr.EmbeddingTable(4), tmp_path / "lone", tmp_path / "run"
    table.upsert(range(100), np.ones((100, 4)))
    table.save(lone)
    with hr.TableCheckpoint(run, {"table": table}) as checkpoint:
        checkpoint.save()
    shard = hr.EmbeddingTable.load(lone, shard=0, num_shards=2)
    for other, folder, message in (
        (hr.EmbeddingTable(9), lone, "dim is 4 there and 9 here"),
        (shard, lone, "one shard"),
        (shard, f"{lone}/../lone", "one shard"),
        (table, run, "holds a TableCheckpoint"),
    ):
        with pytest.raises(hr.SnapshotError, match=message):
            other.save(folder)
        assert contents(hr.EmbeddingTable.load(folder)) == contents(table)
    for _ in range(2):
        shard.save(tmp_path / "shard")
    assert contents(hr.EmbeddingTable.load(tmp_path / "shard")) == contents(shard)


@pytest.mark.parametrize("seed", range(12))
def test_damage_is_named_and_the_save_before_is_used(tmp_path, seed, capfd):
    tables, draw = make_tables(), random.Random(seed)
    checkpoint = hr.TableCheckpoint(tmp_path, tables)
    older = [contents(train(table, [0])) for table in tables.values()]
    checkpoint.save()
    newer = [contents(train(table, [1], 50)) for table in tables.values()]
    checkpoint.save()

    def damage(pattern):
        path = draw.choice(sorted(tmp_path.glob(pattern)))
        data = bytearray(path.read_bytes())
        data[draw.choice([draw.randrange(12), draw.randrange(len(data))])] ^= 1 << draw.randrange(8)
        path.write_bytes(data[: len(data) - (seed % 4 == 1)])
        if seed % 4 == 0 and "part" in path.name:
            path.unlink()
        return path.name

    name, fresh = damage("*-00000002*"), make_tables()
    hr.TableCheckpoint(tmp_path, fresh).restore()
    assert [contents(table) for table in fresh.values()] == older
    assert name in capfd.readouterr().err
    damage("part-00000001*")
    with pytest.raises(hr.SnapshotError, match=r"\.hr' is (damaged|missing)"):
        checkpoint.restore()
    assert [contents(table) for table in tables.values()] == newer


RUN = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
import numpy as np
import headrace as hr

options = dict(optimizer=hr.optimizers.Adam(0.01), min_count=2, max_size=6000, max_age=30)
tables = {{name: hr.EmbeddingTable(dim, **options) for name, dim in (("a", 8), ("b", 128))}}
checkpoint = hr.TableCheckpoint(sys.argv[1], tables)
done = int((checkpoint.restore() or {{"step": b"0"}})["step"])
print(done, flush=True)
for step in range(done, int(sys.argv[2])):
    for table in tables.values():
        random = np.random.default_rng(step)
        keys = (20_000 * random.random(1000) ** 2).astype(int)
        table.apply_gradients(keys, table.lookup(keys) - random.random())
    checkpoint.save({{"step": b"%d" % (step + 1)}})
"""


def test_kills_amid_saves_give_the_tables_of_an_unbroken_run(tmp_path):
    draw, starts = random.Random(0), []
    for _ in range(20):
        with started(script(RUN, tmp_path / "killed", 10**6)) as process:
            starts.append(int(process.stdout.readline()))
            time.sleep(draw.uniform(0, 0.08))
            process.kill()
            assert process.wait() == -signal.SIGKILL, process.stderr.read()
    assert starts == sorted(starts)
    assert len(set(starts)) > 3
    steps = inspect(tmp_path / "killed")["tables"]["a"]["step"] + 10
    for folder in ("killed", "unbroken"):
        with started(script(RUN, tmp_path / folder, steps)) as process:
            assert process.wait() == 0, process.stderr.read()
    for name in "ab":
        killed, unbroken = (
            hr.EmbeddingTable.load(tmp_path / each, name=name) for each in ("killed", "unbroken")
        )
        assert contents(killed) == contents(unbroken)


def test_the_format_is_as_documented(tmp_path):
    table = hr.EmbeddingTable(
        3,
        key_dtype="string",
        value_dtype="float16",
        optimizer=hr.optimizers.RowwiseAdagrad(),
        min_count=2,
    )
    table.apply_gradients(["ab", "c", "ab"], np.ones((3, 3)))
    table.save(tmp_path)
    manifest = json.loads((tmp_path / "manifest-00000001.hr").read_text().partition("\n")[2])
    (name,) = manifest["meta"]["tables"][0]["shards"][0]["parts"]
    data = (tmp_path / f"part-00000001-{name}.hr").read_bytes()
    assert manifest["parts"] == [
        {"name": name, "size": len(data), "xxh3": xxhash.xxh3_64_hexdigest(data)}
    ]
    row = struct.pack("<IIH2sII3e2xf", 0, 1, 2, b"ab", 2, 1, *table.lookup("ab"), 4)
    assert data == row + struct.pack("<IIH1sII", 1, 1, 1, b"c", 1, 1)


def test_a_checkpoints_interval_may_be_a_number_of_numpys(tmp_path):
    assert hr.TableCheckpoint(tmp_path, {}, interval=np.int64(0)).is_due is True
    assert hr.TableCheckpoint(tmp_path, {}, interval=np.float32(600)).is_due is False
