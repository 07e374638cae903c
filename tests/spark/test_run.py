"""headrace.spark.run, in barrier tasks and in ordinary ones."""

import io
import os
import time
import types
import uuid
from pathlib import Path

import pytest
from pyspark import BarrierTaskContext

import headrace as hr
from headrace import _job
from headrace.spark import _shipping, run
from headrace.spark._cluster import Cluster
from headrace.spark.task import get_available_devices
from tests.python.jobs import eventually, processes_with
from tests.spark import work
from tests.spark.clusters import check_one_line_for_the_loss, entries


class Watcher(io.StringIO):
    """Lets the workers end only once their output has reached the driver."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def write(self, text):
        written = super().write(text)
        if self.getvalue().count("has begun") == 3:
            self.path.touch()
        return written


def check_a_job(tmp_path, **options):
    out, errors = Watcher(tmp_path / "seen"), io.StringIO()
    large = os.urandom(3_000_000)
    results = run(
        work.report,
        (out.path,),
        {"large": large},
        num_proc=3,
        env={"GREETING": "a b"},
        stdout=out,
        stderr=errors,
        **options,
    )
    assert results == [(rank, rank, 3, [b"0", b"1", b"2"], "a b", large) for rank in range(3)]
    assert sorted(out.getvalue().splitlines()) == [f"[{i}]<stdout>:{i} has begun" for i in range(3)]
    assert "[2]<stderr>:last words" in errors.getvalue()


def test_results_come_by_rank_and_output_while_the_job_runs(spark, tmp_path):
    check_a_job(tmp_path)


def test_under_dynamic_allocation(dynamic_spark, tmp_path):
    with pytest.raises(Exception, match="dynamic resource allocation"):
        run(print, num_proc=2, barrier=True)
    check_a_job(tmp_path)


def test_ordinary_tasks_meet_in_a_store(spark, tmp_path, store):
    check_a_job(tmp_path, store=store, barrier=False)
    assert entries(store) == []


def test_by_default_each_slot_gets_a_worker(spark):
    class Local:
        devices = staticmethod(get_available_devices)

    results = run(lambda: (Local(), Local.devices()))
    assert [(type(each), devices) for each, devices in results] == [(Local, [])] * 4


def test_an_error_comes_with_its_traceback_and_ends_all_workers(spark, tmp_path):
    mark, began = str(uuid.uuid4()), time.monotonic()
    with pytest.raises(hr.WorkerError, match=r"(?s)Rank 1 .*in fail_on_one.*KeyError") as caught:
        run(work.fail_on_one, (tmp_path,), num_proc=2, env={"MARK": mark}, max_restarts=2)
    assert isinstance(caught.value.__cause__, KeyError)
    assert time.monotonic() - began < work.LONG
    assert len(entries(tmp_path)) == 1, "It was tried again."
    assert eventually(lambda: not processes_with(f"MARK={mark}"))


def test_a_worker_that_is_killed_is_named_or_started_again(spark, capsys):
    with pytest.raises(hr.WorkerError, match="Rank 1 was ended by signal 9"):
        run(work.die_once, num_proc=2)
    assert run(work.die_once, num_proc=2, max_restarts=1) == ["1", "1"]
    assert "Starting all workers again (1 of 1)" in capsys.readouterr().err


@pytest.mark.slow
def test_a_worker_that_outlives_the_hub_leaves_the_word_to_the_driver(spark, capsys):
    # Of three workers, at least one is on the other executor, and ordinary tasks are left to run.
    run(work.lose_first_executor_once, num_proc=3, max_restarts=3, barrier=False)
    check_one_line_for_the_loss(capsys.readouterr().err)


def test_workers_that_make_other_calls_end_by_a_deadline(spark):
    with pytest.raises(hr.WorkerError, match=r"(?s)[Rr]ank 1.*"):
        run(lambda: _job.place()[0] or _job.allgather(b"", "alone"), num_proc=2, timeout=2)


def test_too_few_slots_are_refused_before_any_task(spark, monkeypatch):
    monkeypatch.setattr(type(spark), "range", None)
    with pytest.raises(hr.ResourceError, match="num_proc is 5, but Spark has 4 task slots"):
        run(print, num_proc=5)


def test_slots_that_no_setting_tells_are_counted(spark, monkeypatch):
    run(int, num_proc=4)  # So both executors are there.
    monkeypatch.setattr(Cluster, "_most_slots", lambda self: None)
    monkeypatch.setattr("headrace.spark._cluster._SECONDS_TO_REGISTER", 0)
    with pytest.raises(hr.ResourceError, match="num_proc is 5, but Spark has 4 task slots"):
        run(print, num_proc=5)


def test_slots_that_never_come_are_an_error_and_are_given_back(dynamic_spark, monkeypatch):
    assert run(int, num_proc=4) == [0] * 4
    monkeypatch.setattr(Cluster, "_most_slots", lambda self: None)
    with pytest.raises(hr.ResourceError, match="num_proc is 5, but Spark has started 4 of the"):
        run(print, num_proc=5, start_timeout=5)
    assert run(int, num_proc=4) == [0] * 4


@pytest.mark.parametrize("barrier", [True, False])
def test_a_store_that_an_executor_cannot_see_is_named(spark, store, monkeypatch, barrier):
    monkeypatch.setattr("headrace.spark._board.StoreBoard.for_tasks", work.blind_on_rank_1)
    with pytest.raises(hr.IoError, match=f"cannot see 'file://{store}/jobs"):
        run(int, num_proc=2, store=store, barrier=barrier)


def test_executors_with_another_release_are_named(spark, monkeypatch):
    monkeypatch.setattr(_shipping, "_native", types.SimpleNamespace(version="0.0.1"))
    with pytest.raises(hr.OptionError, match=f"has Headrace {hr.__version__}, but the driver has"):
        run(int, num_proc=1)


def test_barrier_mode_is_used_where_spark_allows_it(spark, tmp_path, monkeypatch):
    def note(order, batches):
        (tmp_path / "kind").write_text(type(BarrierTaskContext.get()).__name__)
        from headrace.spark._launch import _serve

        return _serve(order, batches)

    monkeypatch.setattr("headrace.spark._launch._serve", note)
    run(int, num_proc=1)
    assert Path(tmp_path / "kind").read_text() == "BarrierTaskContext"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_proc": 0}, "num_proc is 0"),
        ({"nics": ["a", "b"]}, "one interface"),
        ({"nics": "nothing0", "num_proc": 2}, "nothing0"),
        ({"timeot": 3}, "timeot is no argument"),
        ({"executable": "/no/python", "num_proc": 2}, "Cannot run '/no/python'"),
    ],
)
def test_wrong_calls(spark, options, words):
    with pytest.raises(hr.OptionError, match=words):
        run(int, **options)


@pytest.mark.slow
def test_sixteen_ranks_start_twenty_times(sessions):
    sessions.of_kind("wide")
    for _ in range(20):
        assert run(_job.place, num_proc=16) == [(rank, 16) for rank in range(16)]
