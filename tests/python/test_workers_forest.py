"""A forest is the same bits on any number of workers."""

import os
import signal
import uuid

import numpy as np
import pytest

import headrace as hr
from tests.python.jobs import launch, peak_bytes, processes_with
from tests.python.support import (
    MIB,
    command_line,
    error_of,
    fingerprint,
    fit,
    make_table,
    needed_memory,
    resumed_step,
    run,
    started,
    take,
    train,
    wait_for_checkpoints,
    write,
)

SAMPLING = {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bynode": 0.8, "num_trees": 12}


@pytest.mark.parametrize(
    ("label", "name"),
    [("binary", "t.csv"), ("multiclass", "t.parquet"), ("regression", "t.parquet")],
)
def test_any_number_of_workers_gives_the_same_bits(label, name, tmp_path):
    table = make_table(70_000, label=label)
    table["user"] = np.char.add("u", (np.arange(70_000) ** 2 % 5003).astype(str))
    path = write(table, tmp_path / name)
    expected = fingerprint(fit(table, **SAMPLING))
    for workers in (1, 2, 3, 5):
        train(path, tmp_path / str(workers), workers=workers, **SAMPLING)
        assert fingerprint(tmp_path / str(workers)) == expected, workers


def files_of(sizes, folder):
    """The last file with rows has only one class."""
    table = make_table(sum(sizes))
    table = take(table, np.argsort(table["y"], kind="stable"))
    for index, end in enumerate(np.cumsum(sizes)):
        write(take(table, slice(end - sizes[index], end)), folder / f"{index}.parquet")
    return table


@pytest.mark.parametrize("sizes", [(1000, 10, 0), (0, 600, 0, 50), (500,), (3,)])
def test_workers_without_rows_or_with_one_class_change_nothing(sizes, tmp_path):
    table = files_of(sizes, tmp_path / "data")
    for workers in (2, 3, 4, 5):
        words = command_line("train", tmp_path / "data", label="y", output=tmp_path / "m")
        launch(workers, *words, "--num-trees", 20)
        assert fingerprint(tmp_path / "m") == fingerprint(fit(table))


def test_each_worker_reads_only_its_share(tmp_path):
    def train_and_count(path):
        def bytes_read():
            with open("/proc/self/io") as counters:
                return int(counters.readline().split()[1])

        before = bytes_read()
        hr.GradientBoostedTrees(label="y", num_trees=1).train(path, quiet=True)
        return bytes_read() - before

    table = make_table(600_000)
    for path in [
        write(table, tmp_path / "t.parquet", row_group_size=20_000),
        write(table, tmp_path / "t.csv"),
    ]:
        (alone,) = hr.run(train_and_count, [path])
        assert alone >= path.stat().st_size
        assert max(hr.run(train_and_count, [path], num_proc=4)) < 0.45 * alone


def test_each_worker_stays_inside_the_least_budget_that_it_accepts(tmp_path):
    def grow(memory):
        before = peak_bytes()
        hr.GradientBoostedTrees(label="y", num_trees=2).train(path, memory=memory, quiet=True)
        return peak_bytes() - before

    random = np.random.default_rng(0)
    table = {f"x{i}": random.random(300_000, np.float32) for i in range(120)}
    path = write(table | {"y": sum(table.values())}, tmp_path / "t.parquet", row_group_size=50_000)
    with pytest.raises(hr.WorkerError, match="ResourceError") as refusal:
        hr.run(grow, ["1MiB"], num_proc=3)
    least = needed_memory(str(refusal.value.__cause__)) * MIB
    assert max(hr.run(grow, [least], num_proc=3)) < least


def test_after_losing_a_worker_training_resumes_on_another_number(long_path, tmp_path):
    options = SAMPLING | {"num_trees": 600, "learning_rate": 0.01, "max_depth": 4}
    mark, steps = uuid.uuid4().hex, []
    for workers, victim in [(3, 1), (5, 0), (2, 1)]:
        line = command_line("train", long_path, label="y", output=tmp_path / "m", **options)
        line += ["--workers", str(workers), "--checkpoint-interval", "0.01"]
        with started(line, env=os.environ | {"MARK": mark}) as process:
            assert wait_for_checkpoints(tmp_path / "m.checkpoint", process, 3)
            ours = set(processes_with(f"MARK={mark}"))
            (worker,) = ours & set(processes_with(f"HEADRACE_RANK={victim}"))
            os.kill(worker, signal.SIGKILL)
            said = process.communicate()[1]
        assert process.returncode == 1
        assert f"Error: Rank {victim} was ended by signal 9" in said.splitlines()[-1]
        assert processes_with(f"MARK={mark}") == []
        steps.append(resumed_step(said))
    steps.append(resumed_step(train(long_path, tmp_path / "m", **options).stderr))
    assert steps == sorted(set(steps))
    assert fingerprint(tmp_path / "m") == fingerprint(fit(long_path, **options))


def test_an_interrupt_saves_and_early_stopping_ends_all_ranks_together(long_path, tmp_path):
    options = {"num_trees": 5000, "learning_rate": 0.05, "early_stopping_rounds": 10}
    flags = options | {"workers": 3, "checkpoint_interval": 0.01}
    with started(
        command_line("train", long_path, label="y", output=tmp_path / "m", **flags)
    ) as job:
        assert wait_for_checkpoints(tmp_path / "m.checkpoint", job)
        job.send_signal(signal.SIGINT)
        assert job.wait() == 130
    assert resumed_step(train(long_path, tmp_path / "m", **flags).stderr) > 0
    unbroken = fit(long_path, **options)
    assert len(unbroken.history["log_loss"]) < 5000
    assert fingerprint(tmp_path / "m") == fingerprint(unbroken)


def test_a_bad_row_of_one_worker_is_the_job_s_one_error(long_path, tmp_path):
    lines = long_path.read_text().splitlines()
    lines[55_000] = "1,2"
    (tmp_path / "t.csv").write_text("\n".join(lines))
    errors = [
        error_of(
            run("train", tmp_path / "t.csv", label="y", output=tmp_path / "m", status=1, **more)
        )
        for more in ({}, {"workers": 3})
    ]
    assert "55,001" in errors[0] or "55001" in errors[0]
    assert errors[0].removeprefix("Error: ") in errors[1]


def test_python_starts_workers_for_files_and_frames(table, csv_path, capfd):
    learner = hr.GradientBoostedTrees(label="y", num_trees=20)
    expected = fit(table)
    for data in (table, csv_path):
        model = learner.train(data, workers=3)
        assert (fingerprint(model), model.history) == (fingerprint(expected), expected.history)
        assert capfd.readouterr().err.count("Rows: 4,000") == 1
    with pytest.raises(hr.DataError, match="'z'"):
        hr.GradientBoostedTrees(label="z").train(table, workers=2)


def test_workers_that_disagree_are_refused_and_can_train_apart(table):
    def work():
        rank = int(os.environ["HOROVOD_RANK"])
        learner = hr.GradientBoostedTrees(label="y", num_trees=3 + rank)
        with pytest.raises(hr.OptionError, match="num_trees is 3 on rank 0 and 4 on rank 1"):
            learner.train(table, quiet=True)
        with pytest.raises(hr.OptionError, match="rows is 4000 on rank 0 and 3999 on rank 1"):
            fit(take(table, slice(rank, None)))
        with pytest.raises(hr.OptionError, match=r"first rows .* the whole table"):
            fit(take(table, slice(rank, None, 2)))
        return len(learner.train(table, workers=1, quiet=True).history["log_loss"])

    assert hr.run(work, num_proc=2) == [3, 4]
