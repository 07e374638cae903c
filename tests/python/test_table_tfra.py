"""TFRA's files, as NumPy reads and writes their layout and, in the slow tier, as TFRA does."""

import subprocess
import sys
import venv

import numpy as np
import pytest

import headrace as hr
from tests.python.support import PIPES, ROOT
from tests.python.tables import contents, train

ADAM = hr.optimizers.Adam(0.1)


def write_pair(stem, keys, rows, mark="-"):
    np.asarray(keys).tofile(f"{stem}{mark}keys")
    np.asarray(rows, np.float32).tofile(f"{stem}{mark}values")


@pytest.mark.parametrize("buffer_size", [1, 7, 4194304])
@pytest.mark.parametrize(("key_dtype", "value_dtype"), [("int64", "float32"), ("int32", "float16")])
def test_a_pair_is_raw_keys_and_raw_rows(tmp_path, key_dtype, value_dtype, buffer_size):
    table = train(
        hr.EmbeddingTable(3, key_dtype=key_dtype, value_dtype=value_dtype, optimizer=ADAM), [0]
    )
    table.upsert([-1], [[1, 2, 3]])
    table.save_to_file(tmp_path / "t", buffer_size)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.keys", "t.values"]
    keys = np.fromfile(tmp_path / "t.keys", key_dtype)
    rows = np.fromfile(tmp_path / "t.values", value_dtype).reshape(-1, 3)
    assert sorted(keys) == sorted(contents(table))
    np.testing.assert_array_equal(rows, table.lookup(keys))
    loaded = hr.EmbeddingTable(**table.options)
    loaded.load_from_file(tmp_path / "t", buffer_size=buffer_size)
    assert contents(loaded) == contents(table)


def test_strings_are_written_only_if_tfra_can_hold_them(tmp_path):
    table, loaded = (hr.EmbeddingTable(1, key_dtype="string") for _ in "ab")
    table.upsert(["", "é\0", "k" * 22], [[1], [2], [3]])
    table.save_to_file(tmp_path / "t")
    assert b"\x0c\xc3\xa9" + bytes(21) in (tmp_path / "t.keys").read_bytes()
    before = contents(table)
    table.upsert(["k" * 23], [[4]])
    with pytest.raises(hr.DataError, match="has 23 bytes, and TFRA's files hold at most 22"):
        table.save_to_file(tmp_path / "t")
    loaded.load_from_file(tmp_path / "t")
    assert contents(loaded) == before
    write_pair(tmp_path / "heap", np.int64([4, 0, 0, 30 * 4 + 1, 30, 0x7F001234]), [1, 2], ".")
    with pytest.raises(hr.DataError, match="key 2: its text is not in the file"):
        loaded.load_from_file(tmp_path / "heap", buffer_size=1)
    assert contents(loaded) == before


def test_slots_survive_a_round_trip(tmp_path):
    for optimizer in (ADAM, hr.optimizers.Adagrad(), hr.optimizers.FTRL()):
        table, folder = (
            train(hr.EmbeddingTable(4, optimizer=optimizer), range(3)),
            tmp_path / str(optimizer),
        )
        table.export_tfra(folder, "model/users")
        assert (folder / "model_users_mht_1of1_rank0_size1-values").exists()
        loaded = hr.EmbeddingTable(**table.options)
        loaded.import_tfra(folder)
        loaded.step = 3
        assert contents(train(loaded, [3])) == contents(train(table, [3]))


def test_slots_that_lose_their_small_values_are_warned_of(tmp_path, capfd):
    hr.EmbeddingTable(2, value_dtype="float16", optimizer=hr.optimizers.Adam()).export_tfra(
        tmp_path, "users"
    )
    assert "state in float16" in capfd.readouterr().err


def test_shards_are_merged_and_slots_joined_on_their_keys(tmp_path):
    for rank, keys in enumerate([[1, 2], [3]]):
        tail = f"_mht_1of1_rank{rank}_size2"
        write_pair(tmp_path / f"user{tail}", keys, keys)
        write_pair(tmp_path / f"user_bias{tail}", keys, [9] * len(keys))
        write_pair(tmp_path / f"user_bias_Adagrad{tail}", keys, [9] * len(keys))
    write_pair(tmp_path / "user_Adagrad_accumulator_mht_1of1", [3, 4, 1], [15, 1, 3])
    table = hr.EmbeddingTable(1, optimizer=hr.optimizers.Adagrad(1))
    with pytest.raises(hr.DataError, match=r"'user', 'user_bias'\. Set name"):
        table.import_tfra(tmp_path)
    table.import_tfra(tmp_path, "user")
    table.apply_gradients([1, 2, 3], np.ones((3, 1)))
    assert (len(table), table.lookup([1, 2, 3]).ravel().tolist()) == (3, [0.5, 1, 2.75])

    with pytest.raises(hr.DataError, match="other shards"):
        table.export_tfra(tmp_path, "user")
    with pytest.raises(hr.DataError, match="does not suit int64 keys with rows of 2"):
        hr.EmbeddingTable(2).import_tfra(tmp_path, "user")
    (tmp_path / "user_mht_1of1_rank1_size2-keys").unlink()
    with pytest.raises(hr.DataError, match="lacks 'user_mht_1of1_rank1_size2-keys'"):
        table.import_tfra(tmp_path, "user")
    write_pair(tmp_path / "user_mht_1of1_rank0_size1", [1], [1])
    with pytest.raises(hr.DataError, match="mixes two saves"):
        table.import_tfra(tmp_path, "user")


def test_a_slot_that_is_not_found_is_warned_of_and_can_be_named(tmp_path, capfd):
    write_pair(tmp_path / "t_mht_1of1", [1], [0])
    write_pair(tmp_path / "odd_mht_1of1", [1], [3])
    table = hr.EmbeddingTable(1, optimizer=hr.optimizers.Adagrad(1))
    table.import_tfra(tmp_path, "t")
    assert "no slot 'accumulator'" in capfd.readouterr().err
    table.import_tfra(tmp_path, "t", slots={"accumulator": "odd"})
    table.apply_gradients([1], [[1]])
    assert table.lookup(1).tolist() == [-0.5]


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="TFRA 0.8 needs Python 3.11 or older")
def test_real_tfra_reads_ours_and_we_read_its(tmp_path, monkeypatch):
    venv.create(tmp_path / "env", with_pip=True)
    python = tmp_path / "env/bin/python"
    packages = ["tensorflow-recommenders-addons==0.8.*", "tensorflow==2.16.2", "tf-keras==2.16.*"]
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", *packages], check=True)
    monkeypatch.chdir(tmp_path)

    def run_tfra(action):
        result = subprocess.run([python, ROOT / "tests/python/tfra_program.py", action], **PIPES)
        assert result.returncode == 0, result.stderr
        return np.load(f"{action}.npz")

    theirs = run_tfra("write")
    table = hr.EmbeddingTable(
        4, initializer="zeros", optimizer=hr.optimizers.Adam(0.1, epsilon=1e-7)
    )
    table.import_tfra("written", "users")
    np.testing.assert_array_equal(table.lookup(theirs["keys"]), theirs["saved"])
    table.step = 2
    table.apply_gradients(theirs["keys"], theirs["gradients"])
    np.testing.assert_allclose(table.lookup(theirs["keys"]), theirs["stepped"], atol=1e-5)
    words = hr.EmbeddingTable(4, key_dtype="string")
    words.import_tfra("written", "words")
    assert words.lookup(["", "short", "k" * 22])[:, 0].tolist() == [1, 2, 3]
    with pytest.raises(hr.DataError, match="not in the file"):
        words.import_tfra("written", "long")

    table.export_tfra("ours", "users")
    words.export_tfra("ours", "words")
    found = run_tfra("read")
    np.testing.assert_array_equal(found["rows"], table.lookup(theirs["keys"]))
    np.testing.assert_allclose(found["m"], theirs["m"], atol=1e-6)
    assert found["words"][:, 0].tolist() == [1, 2, 3]
