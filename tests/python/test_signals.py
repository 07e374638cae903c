"""Ctrl-C and SIGTERM checkpoint and stop promptly. Threads and forks are safe."""

import select
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.python.support import (
    command_line,
    error_of,
    fingerprint,
    fit,
    inspect,
    resumed_step,
    run_script,
    script,
    started,
    train,
    wait_until,
    write,
)

ENDLESS = {"label": "y", "num_trees": 1_000_000, "early_stopping_rounds": 0, "subsample": 0.7}

PRELUDE = f"""
import os, signal, sys, threading, time
import headrace as hr

signal.signal(signal.SIGINT, signal.default_int_handler)

def train(suffix=""):
    learner = hr.GradientBoostedTrees(**{ENDLESS})
    learner.train(sys.argv[1], checkpoint=sys.argv[2] + suffix, checkpoint_interval=1e6)
"""


def cpu_seconds(process):
    with open(f"/proc/{process.pid}/stat") as file:
        fields = file.read().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def wait_for_trees(process, *checkpoints):
    """Wait until the data is binned and some time has gone into trees."""
    assert wait_until(lambda: all(any(c.glob("cache/*")) for c in checkpoints), process)
    start = cpu_seconds(process)
    assert wait_until(lambda: cpu_seconds(process) > start + 0.4 * len(checkpoints), process)


def stop(process, number):
    """Signal `process`, which must end within a second of its own time, whatever the load."""
    start = cpu_seconds(process)
    process.send_signal(number)
    assert not wait_until(lambda: cpu_seconds(process) > start + 1, process)
    return subprocess.CompletedProcess(process.args, process.returncode, *process.communicate())


def assert_resumes(data, checkpoint, folder):
    step = inspect(checkpoint)["step"]
    assert step > 0
    options = ENDLESS | {"num_trees": step + 3}
    assert resumed_step(train(data, folder / "m", checkpoint=checkpoint, **options).stderr) == step
    assert fingerprint(folder / "m") == fingerprint(fit(data, **options))


@pytest.fixture(scope="module")
def large_path(long_path, tmp_path_factory):
    header, _, rows = long_path.read_text().partition("\n")
    path = tmp_path_factory.mktemp("large") / "large.csv"
    path.write_text(header + "\n" + rows * 60)
    yield path
    path.unlink()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_checkpoints_and_exits_130(long_path, tmp_path, number):
    checkpoint = tmp_path / "m.checkpoint"
    line = command_line(
        "train", long_path, output=tmp_path / "m", checkpoint_interval=1e6, **ENDLESS
    )
    with started(line) as process:
        wait_for_trees(process, checkpoint)
        result = stop(process, number)
    assert result.returncode == 130
    assert "Interrupted" in error_of(result)
    assert not (tmp_path / "m").exists()
    assert_resumes(long_path, checkpoint, tmp_path)


def test_the_command_stops_while_it_loads(large_path, tmp_path):
    flags = {"output": tmp_path / "m", "threads": 1}
    for seconds in (0.1, 0.4):
        with started(command_line("train", large_path, **flags, **ENDLESS)) as process:
            assert wait_until(lambda seconds=seconds: cpu_seconds(process) >= seconds, process)
            assert stop(process, signal.SIGINT).returncode == 130
    options = ENDLESS | {"num_trees": 1}
    assert resumed_step(train(large_path, tmp_path / "m", **options).stderr) == 0
    assert fingerprint(tmp_path / "m") == fingerprint(fit(large_path, **options))


def test_a_second_signal_ends_a_command_that_cannot_stop(model_path, long_path):
    with started(command_line("predict", model_path, long_path)) as process:
        select.select([process.stdout], [], [])  # Nobody reads it, so its writer gets stuck.
        time.sleep(0.3)
        for _ in range(2):
            process.send_signal(signal.SIGINT)
            time.sleep(0.3)
        assert process.wait(20) == 130


def test_ctrl_c_in_python_checkpoints_and_raises(long_path, tmp_path):
    code = PRELUDE + "try: train()\nexcept KeyboardInterrupt: print('caught')"
    with started(script(code, long_path, tmp_path / "c")) as process:
        wait_for_trees(process, tmp_path / "c")
        result = stop(process, signal.SIGINT)
    assert (result.returncode, result.stdout) == (0, "caught\n")
    assert_resumes(long_path, tmp_path / "c", tmp_path)


def test_ctrl_c_in_python_stops_the_scan_of_a_file(large_path):
    code = """
        import signal, sys, headrace as hr
        def bytes_read():
            return int(open("/proc/self/io").readline().split()[1])
        data, before = hr.Dataset(sys.argv[1]), bytes_read()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            print(len(data))
        except KeyboardInterrupt:
            print(bytes_read() - before, len(data))
    """
    read, rows = map(int, run_script(code, large_path).stdout.split())
    assert read < large_path.stat().st_size
    assert rows == 3_600_000


@pytest.mark.parametrize("threads", [False, True], ids=["main thread", "two other threads"])
def test_sigterm_in_python_checkpoints_and_then_ends_the_process(long_path, tmp_path, threads):
    calls = "for n in '12': threading.Thread(target=train, args=n).start()"
    code = PRELUDE + (calls if threads else "try: train('1')\nfinally: print('went on')")
    checkpoints = [tmp_path / name for name in (["c1", "c2"] if threads else ["c1"])]
    with started(script(code, long_path, tmp_path / "c")) as process:
        wait_for_trees(process, *checkpoints)
        result = stop(process, signal.SIGTERM)
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, "")
    for checkpoint in checkpoints:
        assert_resumes(long_path, checkpoint, tmp_path)


def test_users_handlers_decide(long_path, tmp_path):
    code = PRELUDE + (
        "signal.signal(signal.SIGINT, lambda *_: print('noted', flush=True))\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n"
        "train()"
    )
    with started(script(code, long_path, tmp_path / "c")) as process:
        wait_for_trees(process, tmp_path / "c")
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "noted\n"
        wait_for_trees(process, tmp_path / "c")
        assert stop(process, signal.SIGTERM).returncode == 7
    assert inspect(tmp_path / "c")["step"] > 0


def test_sigterm_acts_as_before_once_the_call_is_over(csv_path):
    code = """
        import signal, sys, headrace as hr
        hr.GradientBoostedTrees(label="y", num_trees=1).train(sys.argv[1])
        signal.raise_signal(signal.SIGTERM)
    """
    with started(script(code, csv_path)) as process:
        process.communicate()
    assert process.returncode == -signal.SIGTERM


def test_a_child_forked_during_a_call_can_be_terminated(long_path, tmp_path):
    code = PRELUDE + (
        "threading.Thread(target=train, daemon=True).start()\n"
        "input()\n"
        "if os.fork() == 0:\n"
        "    signal.raise_signal(signal.SIGTERM)\n"
        "    os._exit(0)\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]))"
    )
    with started(script(code, long_path, tmp_path / "c"), stdin=subprocess.PIPE) as process:
        wait_for_trees(process, tmp_path / "c")
        stdout, stderr = process.communicate("\n")
    # The daemon thread was still training when the interpreter ended.
    assert (stdout, process.returncode) == (f"{-signal.SIGTERM}\n", 0), stderr


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_no_thread_outlives_a_call_so_a_forked_child_can_train(table, tmp_path, kind):
    code = """
        import os, signal, sys, time, headrace as hr
        def work():
            data = sys.argv[1]
            model = hr.GradientBoostedTrees(label="y", num_trees=5).train(data, threads=3)
            model.predict_to_file(data, f"{data}.out.parquet", threads=3)
            return model.predict_proba(data, threads=3).tolist()
        threads = len(os.listdir("/proc/self/task"))
        expected = work()
        time.sleep(0.2)  # A joined thread stays listed for a moment.
        assert len(os.listdir("/proc/self/task")) == threads
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if work() == expected else 1)
        print(os.wait()[1])
    """
    assert run_script(code, write(table, tmp_path / f"t.{kind}")).stdout == "0\n"


def test_threads_may_train_and_predict_at_once(table, model):
    with ThreadPoolExecutor(4) as pool:
        models = [pool.submit(fit, table) for _ in range(3)]
        predictions = [pool.submit(model.predict_proba, table) for _ in range(8)]
    assert {fingerprint(future.result()) for future in models} == {fingerprint(fit(table))}
    for future in predictions:
        np.testing.assert_array_equal(future.result(), model.predict_proba(table))
