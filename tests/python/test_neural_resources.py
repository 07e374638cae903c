"""Threads, memory and crashes change no bit of a Wide&Deep model, and workers lose no row."""

import collections
import random
import re
import signal
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from tests.python.networks import fit_network, make_events, read_network
from tests.python.support import (
    MIB,
    command_line,
    error_of,
    fingerprint,
    inspect,
    manifests,
    needed_memory,
    resumed_step,
    run,
    started,
    wait_for_checkpoints,
)
from tests.python.test_crashes import damage
from tests.python.test_formats import read_parts
from tests.python.test_memory import peak

ROWS = 30_000
SMALL = {"label": "y", "learner": "wide-deep", "hidden_units": "24,10", "embedding_dim": 5}
OPTIONS = {"crosses": "city:user_id", "cross_layers": 1, "min_count": 2, "weights": "w"}
OPTIONS |= {"embedding_learning_rate": 0.2, "learning_rate": 0.01, "batch_size": 300}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    path = tmp_path_factory.mktemp("events") / "events.parquet"
    table = make_events(ROWS).append_column("row_id", pa.array(range(ROWS)))
    pq.write_table(table, path, row_group_size=7000)
    return path


@pytest.fixture(scope="module")
def unbroken(events):
    model = fit_network(events, **OPTIONS)
    assert np.argmin(model.history["log_loss"]) == len(model.history["log_loss"]) - 4
    return model


def test_threads_and_the_cut_into_files_change_nothing(events, unbroken, tmp_path):
    table = pq.read_table(events)
    for i, (start, rows) in enumerate([(0, 1), (1, 12_345), (12_346, ROWS)]):
        pq.write_table(table.slice(start, rows), tmp_path / f"{i}.parquet")
    for data, threads in [(table, 1), (tmp_path, 3)]:
        model = fit_network(data, resources={"threads": threads}, **OPTIONS)
        assert fingerprint(model) == fingerprint(unbroken)
    assert fingerprint(fit_network(events, seed=1, **OPTIONS)) != fingerprint(unbroken)


@pytest.mark.parametrize("workers", [1, 2])
def test_kills_in_mid_epoch_give_the_model_of_an_unbroken_run(events, unbroken, tmp_path, workers):
    if workers > 1:
        unbroken = fit_network(events, resources={"workers": workers}, **OPTIONS)
    flags = SMALL | OPTIONS | {"output": tmp_path / "m", "checkpoint_interval": 0.005}
    moments, steps = random.Random(0), []
    for attempt in range(100):
        line = command_line("train", events, workers=workers, threads=1 + attempt % 2, **flags)
        with started(line) as process:
            if wait_for_checkpoints(tmp_path / "m.checkpoint", process, count=5 + attempt):
                time.sleep(moments.uniform(0, 0.01))
                process.send_signal(signal.SIGINT if attempt == 1 else signal.SIGKILL)
            said = process.communicate()[1]
        steps.append(resumed_step(said))
        if process.returncode == 0:
            break
        assert process.returncode in (130, -signal.SIGKILL) or "Another run" in said, said
    assert len({step for step in steps if step % 100}) >= 3
    assert max(steps) > 100 * (np.argmin(unbroken.history["log_loss"]) + 1)
    assert fingerprint(tmp_path / "m") == fingerprint(unbroken)
    assert (
        hr.Model.load(tmp_path / "m").predict_proba(events) == unbroken.predict_proba(events)
    ).all()
    assert list(tmp_path.iterdir()) == [tmp_path / "m"]


def test_a_checkpoint_resumes_on_other_workers_with_every_row_once(events, tmp_path):
    flags = SMALL | {"output": tmp_path / "m", "features": "a,row_id", "epochs": 2}
    flags |= {"validation_ratio": 0, "batch_size": 101, "checkpoint_interval": 0}
    steps = []
    for workers in (2, 3, 1):
        with started(command_line("train", events, workers=workers, **flags)) as process:
            assert wait_for_checkpoints(tmp_path / "m.checkpoint", process, count=20)
            process.terminate()
            steps.append(resumed_step(process.communicate()[1]))
    steps.append(
        resumed_step(run("train", events, workers=2, **flags | {"checkpoint_interval": 9}).stderr)
    )
    assert steps == sorted(set(steps))
    rows = read_network(tmp_path / "m").tables["embeddings"].values()
    assert collections.Counter(count for _, _, count in rows) == {2: ROWS}


def test_the_best_epoch_survives_a_change_of_workers(events, tmp_path):
    resources = {"checkpoint": tmp_path / "run", "workers": 3}
    first = fit_network(events, resources=resources, **OPTIONS)
    best = np.argmin(first.history["log_loss"])
    assert best < len(first.history["log_loss"]) - 1
    again = fit_network(events, resources=resources | {"workers": 2}, **OPTIONS)
    assert fingerprint(again) == fingerprint(first)
    assert (again.predict_proba(events) == first.predict_proba(events)).all()


def test_more_epochs_go_on_and_other_changes_are_refused(events, unbroken, tmp_path, capfd):
    resources = {"checkpoint": tmp_path / "run", "quiet": False}
    fit_network(events, resources=resources, epochs=2, **OPTIONS)
    with pytest.raises(hr.SnapshotError, match="already has 200 batches"):
        fit_network(events, resources=resources, epochs=1, **OPTIONS)
    with pytest.raises(hr.SnapshotError, match="min_count was 2 and is now 3"):
        fit_network(events, resources=resources, **OPTIONS | {"min_count": 3})
    table = pq.read_table(events)
    for name in ("tags", "site", "b"):
        other = table.drop_columns(name).append_column(name, table[name][::-1])
        with pytest.raises(hr.SnapshotError, match=f"other data: column '{name}' has changed"):
            fit_network(other, resources=resources, **OPTIONS)
    assert fingerprint(fit_network(table, resources=resources, **OPTIONS)) == fingerprint(unbroken)
    assert resumed_step(capfd.readouterr().err) == 200


def test_checkpoints_hold_only_changes_and_outlive_damage(events, tmp_path):
    folder = tmp_path / "run"
    flags = SMALL | {
        "output": tmp_path / "m",
        "epochs": 3,
        "batch_size": 100,
        "validation_ratio": 0,
    }
    run("train", events, checkpoint=folder, **flags | {"epochs": 1})
    line = command_line("train", events, checkpoint=folder, checkpoint_interval=0, **flags)
    with started(line) as process:
        assert wait_for_checkpoints(folder, process, count=4)
        process.terminate()
        process.communicate()
    whole, *changes = sorted(folder.glob("part-*-rows_*"))
    assert len(changes) >= 2
    assert all(20 * part.stat().st_size < whole.stat().st_size for part in changes)
    assert len(manifests(folder)) == 2
    damage(changes[-1], "flip")
    said = run("train", events, checkpoint=folder, **flags).stderr
    assert changes[-1].name in said
    assert resumed_step(said) > 300
    plain = fit_network(events, epochs=3, batch_size=100, validation_ratio=0)
    assert fingerprint(tmp_path / "m") == fingerprint(plain)


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_a_good_checkpoint(events, tmp_path):
    flags = SMALL | {"output": tmp_path / "m", "checkpoint_interval": 0, "weight_decay": 300}
    error = error_of(run("train", events, status=1, learning_rate=0.01, **flags))
    assert "no longer finite" in error
    assert "Lower learning_rate" in error
    steps = int(re.search(r"at batch (\d+)", error)[1]) - 1
    assert inspect(tmp_path / "m.checkpoint")["step"] == steps - 1 > 2
    weights = read_parts(tmp_path / "m.checkpoint")["network"].read()[64:]
    assert np.isfinite(np.frombuffer(weights, "<f4")).all()
    assert not (tmp_path / "m").exists()


def test_a_budget_that_spills_most_rows_gives_the_same_bits(tmp_path):
    rows = 400_000
    ids = np.random.default_rng(0).integers(rows, size=(2, rows))
    data = tmp_path / "t.parquet"
    table = pa.table({"user_id": ids[0], "shop_id": ids[1] % 999, "y": ids[0] % 2})
    pq.write_table(table, data, row_group_size=50_000)
    flags = SMALL | {"embedding_dim": 128, "epochs": 1, "crosses": "user_id:shop_id"}
    flags |= {"checkpoint_interval": 0.5}
    assert (
        needed_memory(
            error_of(run("train", data, output=tmp_path / "m", memory="64MiB", status=1, **flags))
        )
        > 64
    )
    assert peak("train", data, output=tmp_path / "plain", **flags) > 300 * MIB
    assert peak("train", data, output=tmp_path / "m", memory="176MiB", **flags) <= 176 * MIB
    assert fingerprint(tmp_path / "m") == fingerprint(tmp_path / "plain")

    out = tmp_path / "p.parquet"
    budget = 64
    for _ in range(3):
        result = run(
            "predict",
            tmp_path / "m",
            data,
            output=out,
            memory=f"{budget}MiB",
            threads=2,
            status=None,
        )
        budget = budget if result.returncode == 0 else needed_memory(error_of(result))
    assert budget < 160
    assert peak("predict", tmp_path / "m", data, output=out, memory=f"{budget}MiB") <= budget * MIB
    wanted = hr.Model.load(tmp_path / "plain").predict_proba(table)[:, 1]
    assert (pq.read_table(out)["probability_1"].to_numpy() == wanted).all()
    spilled = hr.Model.load(tmp_path / "m", memory="72MiB")
    assert (spilled.predict_proba(table[:2000])[:, 1] == wanted[:2000]).all()


def test_ids_that_outgrow_the_budget_are_saved_and_the_figure_would_do(tmp_path):
    data, ids = tmp_path / "t.parquet", np.arange(800_000)
    table = pa.table({"user_id": ids, "item_id": -ids, "y": ids % 2})
    pq.write_table(table, data, row_group_size=50_000)
    flags = SMALL | {"output": tmp_path / "m", "epochs": 1, "validation_ratio": 0, "threads": 2}
    refused = error_of(run("train", data, memory="144MiB", status=1, **flags))
    assert "index the ids" in refused
    said = run("train", data, memory=f"{needed_memory(refused)}MiB", **flags).stderr
    assert resumed_step(said) > 0
    assert needed_memory(refused) < 512


def test_long_lists_are_predicted_within_the_budget(tmp_path):
    items = np.random.default_rng(0).integers(999, size=(3000, 500), dtype=np.int32)
    table = pa.table({"seen": list(items), "y": np.arange(3000) % 2})
    pq.write_table(table, tmp_path / "t.parquet")
    fit_network(table[:200], embedding_dim=256, epochs=1).save(tmp_path / "m")
    assert peak("evaluate", tmp_path / "m", tmp_path / "t.parquet", memory="160MiB") <= 160 * MIB
