"""What the tests' workers run. It imports little, since each of them does."""

import os
import signal
import sys
import time
import uuid

from headrace import _job, _native

LONG = 100


def report(seen, large):
    rank, size = _job.place()
    print(f"{rank} has begun")
    deadline = time.monotonic() + 60
    while not seen.exists():
        assert time.monotonic() < deadline, "The driver has shown no output."
        time.sleep(0.05)
    print("last words", file=sys.stderr, end="")
    local_rank = _native.current_job().topology()[2]
    ranks = _job.allgather(os.environ["HOROVOD_LOCAL_RANK"].encode(), "")
    return rank, local_rank, size, ranks, os.environ["GREETING"], large


def fail_on_one(folder):
    """Before any has joined."""
    if os.environ["HOROVOD_RANK"] == "1":
        (folder / str(uuid.uuid4())).touch()
        raise KeyError("no such thing")
    time.sleep(LONG)


def die_once():
    if (_job.place()[0], os.environ["HEADRACE_RESTARTS"]) == (1, "0"):
        os.kill(os.getpid(), signal.SIGKILL)
    _job.allgather(b"", "")
    return os.environ["HEADRACE_RESTARTS"]


def lose_first_executor_once():
    _job.allgather(b"", "")
    if (_job.place()[0], os.environ["HEADRACE_RESTARTS"]) == (0, "0"):
        from tests.spark.clusters import kill_executor_of

        kill_executor_of(os.getpid())
        signal.pause()  # The worker ends with its executor.
    _job.allgather(b"", "")


class HalfSeen:
    def __init__(self, board):
        self.board, self.interval, self.advice = board, board.interval, board.advice

    def get(self, name):
        from pyspark import TaskContext

        return None if TaskContext.get().partitionId() == 1 else self.board.get(name)

    def put(self, name, content):
        self.board.put(name, content)


def blind_on_rank_1(board):
    return HalfSeen(board)
