"""A search reads its source once, keeps its budget, and gives one result whatever happens to it."""

import json
import random
import re
import signal
import time

import pytest

import headrace as hr
from benchmarks.file_events import counting_reads
from tests.python.forest_tables import visits
from tests.python.support import (
    MIB,
    command_line,
    error_of,
    fingerprint,
    inspect,
    needed_memory,
    resumed_step,
    run,
    started,
    wait_for_checkpoints,
    write,
)
from tests.python.test_memory import numbers, one_row_group, peak

SHALLOW = {"num_trees": 2, "max_depth": 5}
SEARCHES = {
    "boosting": {"num_trees": 60, "learning_rate": 0.2},
    "forest": {"learner": "random-forest", "num_trees": 36},
    "folds": {"num_trees": 15, "folds": 3, "validation_group": "count"},
}


def tune(data, output, **flags):
    return run("tune", data, **{"label": "y", "output": output, "json": True, **flags})


def result_of(data, output, **flags):
    return json.loads(tune(data, output, **flags).stdout), fingerprint(output)


def trials_in(stderr):
    return [int(number) for number in re.findall(r"^Trial (\d+):", stderr, re.MULTILINE)]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("t.parquet", SEARCHES["boosting"]),
        ("t.csv", SEARCHES["folds"]),
        ("t.parquet", SEARCHES["forest"] | {"workers": 2}),
    ],
)
def test_the_second_trial_reads_no_source_bytes(table, tmp_path, name, flags):
    source, checkpoint = write(table, tmp_path / name), tmp_path / "checkpoint"
    checkpoint.mkdir()
    with counting_reads(source, checkpoint) as reads:
        result = tune(source, tmp_path / "m", checkpoint=checkpoint, trials=3, **flags)
    assert trials_in(result.stderr) == [0, 1, 2]
    assert (reads.before > 0, reads.after) == (True, 0)


def test_a_search_and_train_share_a_cache(csv_path, tmp_path):
    flags = {"cache": tmp_path / "cache", "num_trees": 3}
    run("train", csv_path, label="y", output=tmp_path / "m", **flags)
    with counting_reads(csv_path, tmp_path) as reads:
        tune(csv_path, tmp_path / "m", trials=2, folds=2, **flags)
    assert (reads.before, reads.after) == (0, 0)


@pytest.mark.parametrize("search", SEARCHES)
def test_kills_and_other_resources_give_the_table_and_model_of_an_unbroken_search(
    csv_path, tmp_path, search
):
    flags = SEARCHES[search] | {"trials": 13}
    unbroken = result_of(csv_path, tmp_path / "unbroken", **flags)
    assert any(trial["stopped"] for trial in unbroken[0]["trials"])
    output, checkpoint, scratch = tmp_path / "m", tmp_path / "checkpoint", tmp_path / "scratch"
    scratch.mkdir()
    flags |= {"label": "y", "output": output, "checkpoint": checkpoint, "scratch": scratch}
    moments, saved, kills = random.Random(0), 0, 0
    for attempt in range(6):
        with started(command_line("tune", csv_path, threads=1 + attempt % 3, **flags)) as process:
            # Some kills fall in starting, reading and resuming, and the rest in trials and saves.
            if attempt % 2:
                wait_for_checkpoints(checkpoint, process)
            time.sleep(moments.uniform(0, 0.04))
            process.kill()
            stderr = process.communicate()[1]
        kills += process.returncode == -signal.SIGKILL
        assert min(trials_in(stderr), default=saved) >= saved
        saved = inspect(checkpoint)["step"] if attempt else 0
    assert kills >= 2
    assert not list(scratch.iterdir())
    last = tune(csv_path, **flags | {"workers": 2, "memory": "160MiB"})
    assert resumed_step(last.stderr) == saved > 0
    assert trials_in(last.stderr) == list(range(saved, 13))
    assert (json.loads(last.stdout), fingerprint(output)) == unbroken


def test_a_large_best_forest_reaches_every_worker_from_the_checkpoint(long_path, tmp_path):
    flags = {"learner": "random-forest", "num_trees": 4, "min_examples": 1, "max_depth": 20}
    flags |= {"trials": 2, "checkpoint": tmp_path / "c"}
    alone = result_of(long_path, tmp_path / "m", **flags)
    assert max(part.stat().st_size for part in (tmp_path / "m").iterdir()) > 256 << 10
    assert result_of(long_path, tmp_path / "m", workers=2, **flags) == alone


def test_more_trials_go_on_and_other_changes_are_refused_by_name(table, csv_path, tmp_path):
    space = {"l2": {"low": 0, "high": 9}, "max_depth": [2, 3]}
    flags = {"num_trees": 5, "space": json.dumps(space), "trials": 5}
    unbroken = result_of(csv_path, tmp_path / "unbroken", **flags)
    output = tmp_path / "m"
    flags["checkpoint"] = tmp_path / "checkpoint"
    tune(csv_path, output, **flags | {"trials": 2})
    for trials in ([2, 3, 4], []):
        result = tune(csv_path, output, **flags)
        assert trials_in(result.stderr) == trials
        assert (json.loads(result.stdout), fingerprint(output)) == unbroken
    for change, message in [
        ({"trials": 4}, "already has 5 trials"),
        ({"num_trees": 6}, "num_trees was 5 and is now 6"),
        ({"folds": 3}, "folds was unset and is now 3"),
        ({"finish_trials": True}, "finish_trials was false"),
        ({"space": json.dumps(space | {"max_depth": [2]})}, "the space of max_depth was [2,3]"),
        ({"space": json.dumps({"l2": space["l2"]})}, 'space was ["max_depth","l2"]'),
    ]:
        assert message in error_of(tune(csv_path, output, status=1, **flags | change))
    other = write(table | {"a": table["a"][::-1]}, tmp_path / "other.csv")
    assert "column 'a' has changed" in error_of(tune(other, output, status=1, **flags))
    again = tune(other, output, discard_checkpoint=True, **flags)
    assert trials_in(again.stderr) == [0, 1, 2, 3, 4]


def test_an_interrupt_says_how_many_trials_are_saved(csv_path, tmp_path):
    line = command_line("tune", csv_path, label="y", output=tmp_path / "m", trials=10_000)
    with started(line) as process:
        assert wait_for_checkpoints(tmp_path / "m.checkpoint", process, count=1)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]
    assert process.returncode == 130
    assert f"after {inspect(tmp_path / 'm.checkpoint')['step']} trials, which are saved" in stderr


def test_workers_from_python_give_the_same_result(tmp_path):
    for part, rows in enumerate([visits(3000), visits(2000, seed=1)]):
        write(rows, tmp_path / f"{part}.parquet")
    learner = hr.GradientBoostedTrees(label="y", num_trees=5)
    alone, shared = (learner.tune(tmp_path, trials=3, quiet=True, workers=n) for n in (1, 2))
    assert (shared.trials, fingerprint(shared.model)) == (alone.trials, fingerprint(alone.model))
    alone, shared = (learner.cross_validate(tmp_path, 3, quiet=True, workers=n) for n in (1, 2))
    assert shared == alone


def test_a_budget_too_small_for_a_later_trial_is_refused_before_the_first(tmp_path):
    data = tmp_path / "t.parquet"
    one_row_group(numbers(2000, 200), data)
    space = {"max_depth": [15], "max_leaves": [1024], "sampling": ["minimal_variance"]}
    flags = {"space": json.dumps(space), "num_trees": 1, "threads": 1, "status": None}
    budget = 1
    while (result := tune(data, tmp_path / "m", memory=f"{budget}MiB", **flags)).returncode:
        assert not trials_in(result.stderr)
        assert needed_memory(error_of(result)) > budget
        budget = needed_memory(error_of(result))
    assert trials_in(result.stderr) == [0, 1]


@pytest.mark.parametrize(
    "flags",
    [
        SHALLOW,
        SHALLOW | {"folds": 2},
        SHALLOW | {"folds": 2, "learner": "random-forest"},
        {"learner": "wide-deep", "epochs": 1, "hidden_units": 16},
    ],
)
def test_the_budget_holds_over_a_whole_search(tmp_path, flags):
    data = tmp_path / "t.parquet"
    one_row_group(numbers(300_000, 30), data)
    flags = flags | {"label": "y", "trials": 4}
    budget = 1
    while (
        result := run(
            "tune",
            data,
            status=None,
            output=tmp_path / "m",
            memory=f"{budget}MiB",
            threads=2,
            **flags,
        )
    ).returncode:
        assert needed_memory(error_of(result)) > budget
        budget = needed_memory(error_of(result))
    assert budget < 200
    budget += 2
    assert peak("tune", data, output=tmp_path / "m", memory=f"{budget}MiB", **flags) <= budget * MIB
