"""After a kill, a full disk or damage, the same command gives the model of an unbroken run."""

import ctypes
import os
import random
import resource
import shutil
import signal
import time
from contextlib import contextmanager

import pytest

import headrace as hr
from tests.python.support import (
    command_line,
    error_of,
    fingerprint,
    fit,
    inspect,
    make_table,
    resumed_step,
    run,
    started,
    train,
    wait_for_checkpoints,
    write,
)

SAMPLING = {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bynode": 0.8}
REUSED = "Using the binned data"


@contextmanager
def noting_opens(path):
    """Yield a list that ends up non-empty if any process opened `path`."""
    in_open = 0x20
    libc = ctypes.CDLL(None)
    opens = []
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(path), in_open) >= 0
        yield opens
        opens.extend(events.read(4096) or [])


def limited_to(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def damage(path, how):
    content = bytearray(path.read_bytes())
    if how == "flip":
        content[len(content) // 2] ^= 0x10
    path.write_bytes(content if how == "flip" else content[: len(content) // 2])


def test_twenty_kills_give_the_model_of_an_unbroken_run(long_path, tmp_path):
    options = SAMPLING | {"num_trees": 5000, "learning_rate": 0.02, "early_stopping_rounds": 20}
    unbroken = fit(long_path, **options)
    assert len(unbroken.history["log_loss"]) < 5000
    output, checkpoint = tmp_path / "m", tmp_path / "m.checkpoint"
    moments = random.Random(0)
    kills, steps = 0, set()
    for attempt in range(200):
        flags = options | {"checkpoint_interval": 0.02, "threads": moments.choice([1, 2, 3])}
        with started(
            command_line("train", long_path, label="y", output=output, **flags)
        ) as process:
            # Some kills fall in starting, reading and resuming, and the rest among the trees.
            if attempt >= 4 and attempt % 4:
                wait_for_checkpoints(checkpoint, process, count=1)
            time.sleep(moments.uniform(0, 0.08))
            if kills < 20:
                process.kill()
            stderr = process.communicate()[1]
        steps.add(resumed_step(stderr))
        if process.returncode == -signal.SIGKILL:
            kills += 1
            continue
        assert process.returncode == 0, stderr
        assert fingerprint(output) == fingerprint(unbroken)
        assert hr.Model.load(output).history == unbroken.history
        assert list(tmp_path.iterdir()) == [output]
        shutil.rmtree(output)
        if kills == 20:
            break
    assert kills == 20
    assert len(steps - {0}) >= 5


def test_a_rerun_after_a_kill_does_not_open_the_source(long_path, tmp_path):
    flags = {"label": "y", "output": tmp_path / "m", "checkpoint_interval": 0}
    flags |= {"num_trees": 100_000, "early_stopping_rounds": 0}
    said = []
    for first in (True, False):
        line = command_line("train", long_path, **flags)
        with noting_opens(long_path) as opens, started(line) as process:
            assert wait_for_checkpoints(tmp_path / "m.checkpoint", process, count=3)
            process.kill()
            said.append(process.communicate()[1])
        assert bool(opens) == first
    assert [REUSED in text for text in said] == [False, True]
    assert [resumed_step(text) > 0 for text in said] == [False, True]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_cache_serves_other_tree_options_unopened(table, tmp_path, suffix):
    data, cache = write(table, tmp_path / f"t.{suffix}"), tmp_path / "cache"
    assert REUSED not in train(data, tmp_path / "m", num_trees=3, cache=cache).stderr
    options = {"num_trees": 9, "max_depth": 3, "learning_rate": 0.3, "subsample": 0.5, "l1": 1}
    with noting_opens(data) as opens:
        assert REUSED in train(data, tmp_path / "m", cache=cache, **options).stderr
    assert not opens
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table, **options))


@pytest.mark.parametrize(
    "change",
    [
        {"ignore": "a"},
        {"categorical": "count"},
        {"weights": "count"},
        {"seed": 3},
        {"label": "flag"},
    ],
    ids=str,
)
def test_a_cache_never_changes_the_model(table, csv_path, tmp_path, change):
    train(csv_path, tmp_path / "m", num_trees=20, cache=tmp_path / "cache")
    train(csv_path, tmp_path / "m", num_trees=20, cache=tmp_path / "cache", **change)
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table, **change))


def test_changed_data_is_refused_by_a_checkpoint_and_read_by_a_cache(table, tmp_path):
    data = write(table, tmp_path / "t.csv")
    flags = {"num_trees": 20, "checkpoint": tmp_path / "c", "cache": tmp_path / "cache"}
    train(data, tmp_path / "m", **flags)
    other = make_table(4000, seed=9)
    write(other, data)
    message = error_of(train(data, tmp_path / "m", status=1, **flags))
    assert "data" in message.replace(str(tmp_path), "")
    assert "discard" in message
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table))
    train(data, tmp_path / "m", discard_checkpoint=True, **flags)
    assert fingerprint(tmp_path / "m") == fingerprint(fit(other))


@pytest.mark.parametrize("change", [{"max_depth": 2}, {"seed": 1}, {"ignore": "a"}], ids=str)
def test_a_changed_option_is_refused_by_name(csv_path, tmp_path, change):
    flags = {"num_trees": 3, "checkpoint": tmp_path / "c"}
    train(csv_path, tmp_path / "m", **flags)
    message = error_of(train(csv_path, tmp_path / "other", status=1, **flags, **change))
    assert all(name in message for name in change)
    assert not (tmp_path / "other").exists()
    assert inspect(tmp_path / "c")["step"] == 3


@pytest.mark.parametrize("ratio", [0, 0.2])
def test_more_trees_go_on_to_the_model_of_a_straight_run(table, csv_path, tmp_path, ratio):
    options = SAMPLING | {"validation_ratio": ratio}
    train(csv_path, tmp_path / "m", num_trees=8, checkpoint=tmp_path / "c", **options)
    result = train(csv_path, tmp_path / "m", num_trees=20, checkpoint=tmp_path / "c", **options)
    assert resumed_step(result.stderr) == 8
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table, **options))


def test_python_resumes_from_a_table_in_memory(table, tmp_path, capsys):
    def train_in_python(rows, trees):
        learner = hr.GradientBoostedTrees(label="y", num_trees=trees)
        return learner.train(rows, checkpoint=tmp_path / "c")

    train_in_python(table, 8)
    copy = {name: values.copy() for name, values in table.items()}
    assert fingerprint(train_in_python(copy, 20)) == fingerprint(fit(table))
    assert resumed_step(capsys.readouterr().err) == 8
    copy["a"][1234] += 1
    with pytest.raises(hr.SnapshotError, match="data"):
        train_in_python(copy, 30)


@pytest.mark.parametrize("how", ["flip", "truncate"])
def test_damage_to_any_file_of_a_checkpoint_is_noticed(table, csv_path, tmp_path, how):
    intact, checkpoint = tmp_path / "intact", tmp_path / "c"
    for trees in (4, 8):
        train(csv_path, tmp_path / "m", num_trees=trees, checkpoint=intact, **SAMPLING)
    expected = fingerprint(fit(table, **SAMPLING))
    files = [p.relative_to(intact) for p in intact.rglob("*") if p.is_file() and p.stat().st_size]
    outcomes = {}
    for file in files:
        shutil.rmtree(checkpoint, ignore_errors=True)
        shutil.copytree(intact, checkpoint)
        damage(checkpoint / file, how)
        output = tmp_path / f"m{len(outcomes)}"
        result = train(
            csv_path, output, num_trees=20, checkpoint=checkpoint, status=None, **SAMPLING
        )
        if result.returncode == 0:
            assert fingerprint(output) == expected, file
        else:
            assert result.returncode == 1
            assert file.name in result.stderr
            assert error_of(result)
            assert not output.exists()
        outcomes[str(file)] = (resumed_step(result.stderr), file.name in result.stderr)
    # The newest generation's own files are named, and the one before takes over.
    for prefix in ("manifest-", "part-"):
        assert (4, True) in [found for name, found in outcomes.items() if name.startswith(prefix)]
    cached = [found for name, found in outcomes.items() if name.startswith("cache/")]
    assert cached
    assert all(named for _, named in cached), outcomes


@pytest.mark.parametrize("how", ["flip", "truncate"])
def test_damage_to_any_file_of_a_model_is_named(model_path, tmp_path, how):
    files = [path.name for path in model_path.iterdir() if path.stat().st_size]
    assert len(files) >= 2
    for index, name in enumerate(files):
        copy = shutil.copytree(model_path, tmp_path / str(index))
        damage(copy / name, how)
        with pytest.raises(hr.SnapshotError, match=name):
            hr.Model.load(copy)


@pytest.mark.parametrize("limit", [0, 300, 4096])
def test_a_full_disk_costs_neither_the_checkpoint_nor_the_model(table, csv_path, tmp_path, limit):
    output, flags = tmp_path / "m", {"checkpoint": tmp_path / "c"}
    train(csv_path, output, num_trees=8, **flags)
    before = fingerprint(output)
    result = train(csv_path, output, num_trees=20, status=1, process=limited_to(limit), **flags)
    assert str(tmp_path) in error_of(result)
    assert fingerprint(output) == before
    assert resumed_step(train(csv_path, output, num_trees=20, **flags).stderr) >= 8
    assert fingerprint(output) == fingerprint(fit(table))


def test_a_full_disk_while_binning_leaves_no_model_and_no_harm(table, csv_path, tmp_path):
    assert error_of(
        train(csv_path, tmp_path / "m", num_trees=20, status=1, process=limited_to(999))
    )
    assert not (tmp_path / "m").exists()
    train(csv_path, tmp_path / "m", num_trees=20)
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_leaves_no_predictions(model_path, csv_path, tmp_path, name):
    flags = {"output": tmp_path / name, "status": 1, "process": limited_to(4096)}
    assert name in error_of(run("predict", model_path, csv_path, **flags))
    assert not list(tmp_path.iterdir())


def test_a_second_writer_is_refused(long_path, tmp_path):
    flags = {"checkpoint": tmp_path / "c", "checkpoint_interval": 0, "threads": 1}
    flags |= {"label": "y", "num_trees": 100_000, "early_stopping_rounds": 0}
    with started(command_line("train", long_path, output=tmp_path / "m", **flags)) as first:
        assert wait_for_checkpoints(tmp_path / "c", first)
        for extra in ({}, {"discard_checkpoint": True}):
            message = error_of(train(long_path, tmp_path / "m2", status=1, **flags, **extra))
            assert "Another run is writing" in message
        assert wait_for_checkpoints(tmp_path / "c", first)
    assert not (tmp_path / "m2").exists()


def test_defaults_that_are_spelled_out_resume(csv_path, tmp_path):
    flags = {"checkpoint": tmp_path / "c", "early_stopping_rounds": 0}
    train(csv_path, tmp_path / "m", num_trees=3, **flags)
    spelled = {"task": "classification", "metric": "log_loss", "validation_ratio": 0.1}
    result = train(csv_path, tmp_path / "m", num_trees=5, **flags, **spelled)
    assert resumed_step(result.stderr) == 3
    assert resumed_step(train(csv_path, tmp_path / "m", num_trees=6, **flags).stderr) == 5
    result = train(csv_path, tmp_path / "m", num_trees=7, metric="auc", status=1, **flags)
    assert "metric was" in error_of(result)
