"""`headrace run`, `hr.run`, and jobs that other launchers start."""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest

import headrace as hr
from tests.python import servers
from tests.python.jobs import (
    ENVIRONMENT,
    eventually,
    launch,
    launch_script,
    launcher,
    processes_with,
    said_by,
)
from tests.python.support import PIPES, run, run_script, script, started

# Horovod's API without a framework, which would take seconds to import.
JOIN = """
import os, sys, time
import numpy as np
from headrace._horovod import basics as hvd, calls
hvd.init()
"""
GATHER = f"""{JOIN}
total = calls.allreduce([np.full(300_000, hvd.rank() + 1)], "x", hvd.Sum)[0]
print("got", calls.allgather_object(hvd.rank()), set(total.tolist()), hvd.mpi_enabled(), flush=True)
"""
LINGER = "sleep 300 & echo ready; wait"


def test_output_is_tagged_by_rank_and_also_written_to_files(tmp_path):
    code = 'echo "$HOROVOD_RANK of $HOROVOD_SIZE $1"; printf unfinished >&2'
    flags = ["--output-filename", tmp_path]
    result = launch(3, *flags, "sh", "-c", code, "sh", "-np $(it's) text")
    assert sorted(result.stdout.splitlines()) == [
        f"[{rank}]<stdout>:{rank} of 3 -np $(it's) text" for rank in range(3)
    ]
    assert said_by(2, result.stderr) == "unfinished"
    assert (tmp_path / "rank.1/stdout").read_text() == "1 of 3 -np $(it's) text\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-np", "3", "-H", "localhost:2", "true"], "num_proc is 3, but the hosts have only 2"),
        (["-np", "2", "no-such-program"], "Cannot run 'no-such-program'"),
        (["true"], "Say how many workers"),
        (["-np", "2", "--min-np", "1", "true"], "--min-np is not supported"),
        (["-H", "a:x", "true"], "a host is a name"),
    ],
)
def test_a_wrong_call_is_refused(words, message):
    assert message in run("run", *words, status=2).stderr


def test_a_failing_worker_ends_the_others_and_is_named():
    result = launch(3, "sh", "-c", '[ "$HOROVOD_RANK" = 1 ] && exit 7; sleep 300', status=1)
    assert result.stderr.splitlines()[-1] == "Error: Rank 1 exited with status 7."


def test_restarts_are_limited():
    code = 'echo "try $HEADRACE_RESTARTS"; [ "$HEADRACE_RESTARTS" = 2 ]'
    assert "Starting all workers again (2 of 2)" in (
        launch(2, "--max-restarts", 2, "sh", "-c", code).stderr
    )
    assert "try 2" not in launch(2, "--max-restarts", 1, "sh", "-c", code, status=1).stdout


def test_the_folder_for_restarts_goes_even_with_a_killed_launcher(tmp_path):
    fill = 'touch "$HEADRACE_CHECKPOINT/commit"; echo ready; sleep "$0"'
    launch(1, "--max-restarts", 1, "sh", "-ec", fill, 0, env={"TMPDIR": str(tmp_path)})
    assert list(tmp_path.iterdir()) == []
    line = launcher(1, "--max-restarts", 1, "sh", "-ec", fill, 300)
    with started(line, env=ENVIRONMENT | {"TMPDIR": str(tmp_path)}) as process:
        assert process.stdout.readline().endswith("ready\n")
        assert len(list(tmp_path.glob("*/commit"))) == 1
    assert eventually(lambda: not list(tmp_path.iterdir()))


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    with servers.ssh(tmp_path_factory.mktemp("ssh")) as reached:
        yield reached


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_nothing_outlives_the_launcher_here_or_on_another_host(number, ssh):
    flags, variables = ssh
    mark = uuid.uuid4().hex
    line = launcher(2, *flags, "-H", "localhost:1,127.0.0.2:1", "sh", "-c", LINGER)
    with started(line, env=ENVIRONMENT | variables | {"MARK": mark}) as process:
        assert [process.stdout.readline()[-6:] for _ in range(2)] == ["ready\n"] * 2
        assert len(processes_with(f"MARK={mark}")) >= 6
        process.send_signal(number)
        assert eventually(lambda: not processes_with(f"MARK={mark}"))


def test_a_job_spans_hosts_through_ssh(ssh, tmp_path):
    flags, variables = ssh
    (tmp_path / "hosts").write_text("localhost slots=1\n# far away\n127.0.0.2 slots=2\n")
    code = f"""{GATHER}
print(hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size(), hvd.is_homogeneous())
print("SSH_CONNECTION" in os.environ, os.getcwd(), repr(os.environ["ODD"]), sys.argv[1:])
"""
    odd, flags = 'it\'s $(a) "b"\nc', [*flags, "--hostfile", "hosts"]
    result = launch_script(3, code, odd, flags=flags, env=variables | {"ODD": odd}, cwd=tmp_path)
    assert said_by(1, result.stdout).splitlines() == [
        "got [0, 1, 2] {6} False",
        "0 2 1 2 False",
        f"True {tmp_path} {odd!r} {[odd]}",
    ]


def test_a_host_out_of_reach_is_named(ssh):
    (port,) = servers.free_ports(1)
    flags = ["--network-interface", "lo", "-p", port, "-H", "localhost:1,127.0.0.2:1"]
    result = launch_script(2, JOIN, flags=flags, env=ssh[1], status=1)
    assert "Rank 1 on 127.0.0.2 is out of ssh's reach" in result.stderr.splitlines()[-1]


def test_a_local_job_listens_on_loopback_alone_and_hides_its_secret():
    code = f"""{JOIN}
from pathlib import Path
secret = os.environ["HEADRACE_LAUNCHER"].split()[1]
for process in (os.getpid(), os.getppid()):
    assert secret not in Path(f"/proc/{{process}}/cmdline").read_text()
    links = [os.path.realpath(each) for each in Path(f"/proc/{{process}}/fd").iterdir()]
    for table in ("tcp", "tcp6"):
        for row in map(str.split, Path("/proc/net", table).read_text().splitlines()[1:]):
            if any(link.endswith(f"socket:[{{row[9]}}]") for link in links):
                print(row[1].split(":")[0])
calls.barrier()
"""
    addresses = said_by(0, launch_script(3, code).stdout).split()
    assert len(addresses) >= 7
    assert set(addresses) == {"0100007F"}


@pytest.mark.parametrize("times", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_sixteen_ranks_start_many_times_in_a_row(tmp_path, times):
    (tmp_path / "t.csv").write_text("x,y\n" + "1,a\n2,b\n" * 20)
    for attempt in range(times):
        words = ["train", tmp_path / "t.csv", "--label=y", "--num-trees=1", "--threads=1"]
        result = launch(16, "headrace", *words, "--output", tmp_path / str(attempt))
        assert "Saved the model" in said_by(0, result.stderr)


MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", "3"]
# Open MPI's own channels stay on loopback and in shared memory.
OPEN_MPI = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl": "self,vader"}
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", "--no-python"]


@pytest.mark.parametrize("how", ["mpirun", "mpirun on MPI", "--mpi", "torchrun"])
def test_workers_start_under(how):
    (port,) = servers.free_ports(1)
    line = {
        "mpirun": MPIRUN,
        "mpirun on MPI": [*MPIRUN, "-x", "HEADRACE_TRANSPORT=mpi"],
        "--mpi": launcher(3, "--mpi"),
        "torchrun": [*TORCHRUN, "--master-addr=127.0.0.1", f"--master-port={port}"],
    }[how]
    result = subprocess.run([*line, *script(GATHER)], **PIPES, env=ENVIRONMENT | OPEN_MPI)
    assert result.returncode == 0, result.stderr
    # These launchers mix the ranks' words.
    assert result.stdout.count("[0, 1, 2]") == result.stdout.count("{6}") == 3
    assert result.stdout.count(str(how in ("mpirun on MPI", "--mpi"))) == 3


def start_by_hand(stack, variables_by_rank):
    return [
        stack.enter_context(started(script(GATHER), env=ENVIRONMENT | variables))
        for variables in variables_by_rank
    ]


def test_workers_start_from_the_variables_of_srun(tmp_path):
    step = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
    step |= {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "HOME": str(tmp_path)}
    step |= {"HEADRACE_NETWORK_INTERFACE": "lo"}
    with ExitStack() as stack:
        workers = start_by_hand(stack, [step | {"SLURM_PROCID": rank} for rank in "01"])
        assert [each.communicate() for each in workers] == [("got [0, 1] {3} False\n", "")] * 2
    assert list((tmp_path / ".headrace").iterdir()) == []


def test_a_worker_with_another_secret_is_kept_out():
    job = {"HEADRACE_RENDEZVOUS": f"127.0.0.1:{servers.free_ports(1)[0]}", "WORLD_SIZE": "2"}
    job |= {"HEADRACE_START_TIMEOUT": "4"}
    with ExitStack() as stack:
        ranks = [job | {"RANK": rank, "HEADRACE_SECRET": rank * 32} for rank in "01"]
        first, second = (each.communicate()[1] for each in start_by_hand(stack, ranks))
    assert "rank 1 did not join within 4 s" in first
    assert "The job did not start" in second


def test_run_returns_results_in_rank_order():
    def work(base, step):
        return base + step * int(os.environ["HOROVOD_RANK"]), os.environ["WORD"], bytes(5 << 20)

    results = hr.run(work, (10,), {"step": 2}, num_proc=3, env={"WORD": "w"})
    assert results == [(number, "w", bytes(5 << 20)) for number in (10, 12, 14)]
    assert hr.run(lambda: None, np=2, use_gloo=True, hosts="localhost:2") == [None, None]


def test_run_raises_the_error_of_the_worker_that_began_it():
    def work():
        from headrace._horovod import basics, calls

        basics.init()
        if basics.rank() == 2:
            raise KeyError("the cause")
        calls.barrier()

    with pytest.raises(hr.WorkerError, match=r"(?s)Rank 2 has failed.*in work.*the cause") as info:
        hr.run(work, num_proc=3)
    assert isinstance(info.value.__cause__, KeyError)
    with pytest.raises(hr.WorkerError, match=r"Rank \d was ended by signal 9"):
        hr.run(lambda: os.kill(os.getpid(), 9), num_proc=2)
    with pytest.raises(hr.WorkerError, match="exited before its function had returned"):
        hr.run(sys.exit, num_proc=2)


def test_run_needs_no_cloudpickle_for_a_function_in_a_file(tmp_path):
    head = "import sys; sys.modules['cloudpickle'] = None\nimport headrace as hr\n"
    work = "def work(): return 7\n"
    call = "print(hr.run(work, num_proc=2))\n"
    for guard, expected in [("if __name__ == '__main__': ", r"\[7, 7\]"), ("", "Put the call")]:
        (tmp_path / "main.py").write_text(head + work + guard + call)
        result = subprocess.run([sys.executable, tmp_path / "main.py"], **PIPES)
        assert re.search(expected, result.stdout + result.stderr)
    refusal = f"{head}{work}try: hr.run(work)\nexcept hr.OptionError as error: print(error)"
    assert "Install cloudpickle" in run_script(refusal).stdout
