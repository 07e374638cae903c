"""What each task of a job runs. It starts one worker, as a process that cannot outlive it."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import os
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .. import _native, _worker
from .._errors import Error, IoError, OptionError, WorkerError
from ._board import OPEN, Board

SCHEMA = "rank int, is_result boolean, content binary"
TASK = "task"

_HUB = "hub"
_ROW_BYTES = 1 << 20
_MOST_LINES = 20_000
_SECONDS_FOR_ORIGINAL = 10


@dataclass
class Order:
    """The same for each task."""

    options: dict[str, object]
    variables: dict[str, str]
    executable: str | None
    secret: str
    is_barrier: bool
    driver_host: str
    board: Board | None
    # What the workers run or, if that is on the board, its digest.
    task: bytes
    is_task_on_board: bool


def serve(order: Order) -> Iterator[Any]:
    """Yield this task's report and, from rank 0's, every worker's result."""
    import pyarrow as pa

    def row(rank: int, is_result: bool, content: bytes) -> Any:
        columns = [pa.array([rank], pa.int32()), pa.array([is_result]), pa.array([content])]
        return pa.record_batch(columns, ["rank", "is_result", "content"])

    task = _Task(order)
    report, results = task.run()
    yield row(task.rank, False, json.dumps(report).encode())
    for rank, result in enumerate(results):
        for start in range(0, len(result), _ROW_BYTES):
            yield row(rank, True, result[start : start + _ROW_BYTES])


class _Task:
    def __init__(self, order: Order) -> None:
        from pyspark import BarrierTaskContext, TaskContext

        self._order = order
        self._context: Any = (BarrierTaskContext if order.is_barrier else TaskContext).get()
        self.rank: int = self._context.partitionId()
        self._relay = _Relay(order.board, f"{self.rank}.{self._context.attemptNumber()}")
        self._hub: _native.Hub | None = None

    def run(self) -> tuple[dict[str, Any], list[bytes]]:
        report: dict[str, Any] = {}
        results: list[bytes] = []
        if not self._order.is_barrier:
            # Without the board, only a failure of the task reaches the others.
            self._check_in()
        try:
            endpoint = self._meet()
            with self._relay, _scratch_folder() as scratch:
                report["failure"], report["culprit"], is_duplicate = self._launch(endpoint, scratch)
            if self.rank == 0 and self._hub is None and report["culprit"] == 0:
                # This is a second attempt, and the hub has gone with the first.
                report["failure"] = "The task of rank 0 is lost."
            if is_duplicate and not report["failure"]:
                # Spark takes the rows of whichever attempt ends first.
                time.sleep(_SECONDS_FOR_ORIGINAL)
                report["failure"] = f"Spark has run the task of rank {self.rank} twice."
        except _Dismissed:
            report["failure"] = "The job was stopped."
        except Error as error:
            report["problem"] = type(error).__name__, str(error)
        finally:
            if self._hub is not None:
                results = self._hub.close()
        return report | {"lines": self._relay.take_lines()}, results

    def _meet(self) -> str:
        """Return the address of the job's hub."""
        if not self._order.is_barrier:
            return self._meet_on_board()
        # Also after an error, since the others would wait here for a year.
        try:
            self._check_in()
            own = {"endpoint": self._open_hub() if self.rank == 0 else ""}
        except Error as error:
            self._context.allGather(json.dumps({}))
            raise error
        everyone = [json.loads(each) for each in self._context.allGather(json.dumps(own))]
        if not all(everyone):
            raise _Dismissed
        return str(everyone[0]["endpoint"])

    def _meet_on_board(self) -> str:
        board = self._order.board
        assert board is not None
        try:
            # Rank 0's task may be a second attempt.
            if self.rank == 0 and board.get(_HUB) is None:
                board.put(_HUB, self._open_hub().encode())
        except Error:
            with contextlib.suppress(OSError):
                if board.get(OPEN) is not None:
                    board.put(_HUB, b"")
            raise
        while (endpoint := board.get(_HUB)) is None and board.get(OPEN) is not None:
            time.sleep(board.interval)
        if not endpoint:
            raise _Dismissed
        return endpoint.decode()

    def _check_in(self) -> None:
        if (board := self._order.board) is None:
            return
        try:
            if board.get(OPEN) is not None:
                return board.put(f"here.{self.rank}", b"")
            reason = ""
        except OSError as error:
            reason = f" {error}"
        raise IoError(f"The task on {socket.gethostname()} {board.advice}{reason}")

    def _open_hub(self) -> str:
        order = self._order
        task = order.task
        if order.is_task_on_board:
            assert order.board is not None
            task = order.board.get(TASK) or b""
            if hashlib.sha256(task).digest() != order.task:
                raise WorkerError("The job's function has changed in the store. Run it again.")
        self._hub = _native.Hub(order.options, self._own_address(), order.secret, task)
        return self._hub.endpoint()

    def _own_address(self) -> str:
        stated = os.environ.get("SPARK_LOCAL_IP", "")
        if stated not in ("", "0.0.0.0", "::"):
            return stated
        try:
            host = self._order.driver_host.strip("[]") or socket.gethostname()
            family, *_, address = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.connect(address)  # Finds the route, and sends nothing.
                return str(probe.getsockname()[0])
        except OSError as error:
            if self._order.options.get("network_interface"):
                return ""
            raise OptionError(
                f"No interface of {socket.gethostname()} leads to the driver: {error}. Name one "
                "in nics."
            ) from error

    def _launch(self, endpoint: str, scratch: str) -> tuple[str, int, bool]:
        order, context = self._order, self._context
        gpus = context.resources().get("gpu")
        variables = {
            _worker.SPARK_TASK: json.dumps({"gpus": list(gpus.addresses) if gpus else []}),
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(context.cpus()),
            # Not TMPDIR, since YARN's folders have names too long for a socket's.
            "HEADRACE_SCRATCH": scratch,
        }
        if order.executable is None:  # With what addPyFile has brought.
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        return _native.deputize(
            order.options,
            [order.executable or sys.executable, "-c", _worker.PROGRAM],
            variables | order.variables,
            f"{endpoint} {order.secret}",
            self.rank,
            self._relay,
        )


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Spark removes it with the application's files, should the task be killed."""
    within = os.getenv("HEADRACE_SCRATCH") or os.getenv("SPARK_LOCAL_DIRS", "").split(",")[0]
    return tempfile.TemporaryDirectory(None, "headrace-", within or None, True)


class _Dismissed(Exception):
    pass


class _Relay:
    """Takes the worker's output to the board, on a thread, so that a slow store stalls nothing."""

    def __init__(self, board: Board | None, name: str) -> None:
        self.is_dismissed = False
        self._board, self._name = board, name
        self._lines: collections.deque[tuple[int, str]] = collections.deque(maxlen=_MOST_LINES)
        self._dropped = 0
        self._lock = threading.Lock()
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def hear(self, stream: int, line: str) -> None:
        with self._lock:
            self._dropped += len(self._lines) == _MOST_LINES
            self._lines.append((stream, line))

    def take_lines(self) -> list[tuple[int, str]]:
        with self._lock:
            lines = [(1, f"({self._dropped:,} lines left out.)")] if self._dropped else []
            lines += self._lines
            self._lines.clear()
            self._dropped = 0
        return lines

    def _serve(self) -> None:
        posts = 0
        lines: list[tuple[int, str]] = []
        while self._board is not None and not self._is_over.wait(max(self._board.interval, 0.25)):
            # The job goes on without the board, should that fail for a while.
            with contextlib.suppress(OSError, Error):
                if self._board.get(OPEN) is None:
                    self.is_dismissed = True
                    break
                if lines := lines or self.take_lines():
                    self._board.put(f"lines.{self._name}.{posts:012}", json.dumps(lines).encode())
                    posts, lines = posts + 1, []
        with self._lock:
            self._lines.extendleft(reversed(lines))

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        self._is_over.set()
        self._thread.join()
