"""A worker that dies, stops, stalls or makes another call ends the job, and every rank says why."""

import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.python.jobs import ENVIRONMENT, launch_script, said_by
from tests.python.support import (
    command_line,
    fingerprint,
    fit,
    resumed_step,
    started,
    wait_for_checkpoints,
)

JOB = """
import os, signal, sys, time
import numpy as np
import headrace as hr
from headrace._horovod import basics as hvd, calls
hvd.init()
def reduce(name="loss", count=1000, op=hvd.Sum):
    calls.allreduce([np.zeros(count, np.float32)], name, op)
reduce()
exec(sys.argv[1] if hvd.rank() == 1 else "reduce()")
"""
TIMEOUT = 3


@pytest.mark.parametrize(
    ("deed", "reason"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "Rank 1 was ended by signal 9"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "has been silent for 3 s"),
        ("time.sleep(300)", "ranks 0, 2 waited in allreduce 'loss'; rank 1 made no call"),
        ("pass", "Rank 1 has left the job"),
        ("1 / 0", "Rank 1 has failed: ZeroDivisionError"),
        ("reduce(count=990)", "rank 1 called allreduce 'loss' on float32[990]"),
        ("reduce(op=hvd.Max)", "rank 1 called allreduce 'loss' on float32[1000] for their max"),
        ("reduce('other')", "rank 1 waited in allreduce 'other'"),
        ("hr.EmbeddingTable(2, sharded=True)", "rank 1 waited in allgather for making a sharded"),
    ],
)
def test_every_other_rank_names_the_rank_and_the_call(deed, reason):
    flags = ["--timeout", TIMEOUT, "--stall-timeout", 4]
    result = launch_script(3, JOB, deed, flags=flags, status=1)
    for rank in (0, 2):
        error = said_by(rank, result.stderr).splitlines()[-1]
        assert error.startswith("headrace.WorkerError")
        assert reason in error
        assert "allreduce 'loss'" in error


def test_a_slow_rank_is_not_taken_for_a_dead_one():
    launch_script(3, JOB, "time.sleep(5); reduce()", flags=["--timeout", 2])


def test_a_slow_rank_that_leaves_is_not_taken_for_a_deadlock():
    # It leaves before the others' next heartbeat can say that they have stopped waiting.
    job = JOB + "time.sleep(0.5)\nif hvd.is_initialized(): reduce()"
    deed = "time.sleep(3.1); reduce(); hvd.shutdown()"
    result = launch_script(3, job, deed, flags=["--timeout", 2], status=1)
    assert "Rank 1 has left the job" in result.stderr.splitlines()[-1]


class Network:
    """Hosts that are network namespaces, each with a wire to one switch in yet another."""

    def __init__(self, stack, hosts):
        self._stack = stack
        self._switch = self._hold(["unshare", "--map-root-user"])
        self._ip(self._switch, "link add switch type bridge", "link set switch up")
        self._hosts = [self._hold([*self._within(self._switch), "unshare"]) for _ in range(hosts)]
        for i, host in enumerate(self._hosts):
            self._ip(self._switch, f"link add wire{i} type veth peer name eth0 netns {host}")
            self._ip(self._switch, f"link set wire{i} master switch up")
            self._ip(host, f"addr add 10.9.0.{i + 1}/24 dev eth0", "link set eth0 up")
            self._ip(host, "link set lo up")

    def _hold(self, unshare):
        line = [*unshare, "--net", "sh", "-c", "echo ready; exec cat"]
        holder = self._stack.enter_context(started(line, stdin=subprocess.PIPE))
        assert holder.stdout.readline() == "ready\n", holder.stderr.read()
        return holder.pid

    def _within(self, holder):
        return ["nsenter", "--target", str(holder), "--user", "--net", "--preserve-credentials"]

    def _ip(self, holder, *commands):
        for command in commands:
            subprocess.run([*self._within(holder), "ip", *command.split()], check=True)

    def set_wire(self, host, state):
        self._ip(self._switch, f"link set wire{host} {state}")
        for each in self._hosts if state == "up" else ():
            self._ip(each, "neighbour flush all")

    def start(self, line):
        job = {"HEADRACE_RENDEZVOUS": "10.9.0.1:7700", "HEADRACE_SECRET": "s" * 32}
        job |= {"WORLD_SIZE": str(len(self._hosts)), "HEADRACE_TIMEOUT": str(TIMEOUT)}
        return [
            self._stack.enter_context(
                started([*self._within(host), *line], env=ENVIRONMENT | job | {"RANK": str(rank)})
            )
            for rank, host in enumerate(self._hosts)
        ]


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("fault", ["cut", "stop", "kill"])
def test_across_namespaces_a_fault_ends_the_job_and_the_rerun_resumes(
    fault, victim, long_path, tmp_path
):
    options = {"num_trees": 250, "learning_rate": 0.02, "max_depth": 4, "subsample": 0.8}
    line = command_line(
        "train", long_path, label="y", output=tmp_path / "m", checkpoint_interval=0.01, **options
    )
    with ExitStack() as stack:
        network = Network(stack, 3)
        workers = network.start(line)
        assert wait_for_checkpoints(tmp_path / "m.checkpoint", workers[0], 3)
        if fault == "cut":
            network.set_wire(victim, "down")
        else:
            workers[victim].send_signal(signal.SIGSTOP if fault == "stop" else signal.SIGKILL)
        for rank, worker in enumerate(workers):
            if rank != victim or fault == "cut":
                # Far below any timeout of TCP, with room for a busy machine.
                error = worker.communicate(timeout=TIMEOUT + 12)[1].splitlines()[-1]
                assert worker.returncode == 1
                assert rank == victim or f"Rank {victim} " in error
        workers[victim].kill()
        workers[victim].wait()
        network.set_wire(victim, "up")
        errors = [worker.communicate()[1] for worker in network.start(line)]
    assert resumed_step(errors[0]) > 0, errors
    assert fingerprint(tmp_path / "m") == fingerprint(fit(long_path, **options))
