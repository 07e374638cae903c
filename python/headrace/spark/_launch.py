"""The driver's side of a job: one stage whose tasks each start a worker, and carry no data."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import re
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any

from .._errors import OptionError, ResourceError
from .._worker import Outcome
from . import _shipping, _task
from ._board import OPEN, DriverBoard, StoreBoard
from ._cluster import Cluster

_SECONDS_TO_END = 15
_SECONDS_BETWEEN_REMINDERS = 15


@dataclass
class Launch:
    cluster: Cluster
    workers: int
    task: bytes
    options: dict[str, object]
    # How long Spark may take to give every worker a slot.
    start_timeout: float
    is_barrier: bool
    variables: dict[str, str] = field(default_factory=dict)
    executable: str | None = None
    streams: tuple[IO[str] | None, IO[str] | None] = (None, None)
    # For the board. Without it, that is in the driver.
    folder: str | None = None
    max_restarts: int = 0
    # Changes with each checkpoint. A job that gets somewhere has its restarts anew.
    progress: Callable[[], object] = lambda: None

    def run(self) -> list[Any]:
        restarts = in_a_row = 0
        seen = self.progress()
        while True:
            outcome = _Attempt(self, restarts).finish()
            if not _is_worth_another_try(outcome):
                return outcome.values()
            before, seen = seen, self.progress()
            restarts, in_a_row = restarts + 1, 1 if seen != before else in_a_row + 1
            if in_a_row > self.max_restarts:
                return outcome.values()
            self.say(
                f"Warning: {outcome.failure} Starting all workers again ({in_a_row} of "
                f"{self.max_restarts})."
            )

    def say(self, line: str, stream: int = 1) -> None:
        file = self.streams[stream] or (sys.stdout, sys.stderr)[stream]
        print(line.encode(errors="backslashreplace").decode(), file=file, flush=True)


def _is_worth_another_try(outcome: Outcome) -> bool:
    """Errors in a user's code or data would only come again."""
    if not outcome.failure or outcome.first_error() is not None:
        return False
    return " exited with status " not in outcome.failure


class _Attempt:
    def __init__(self, launch: Launch, restarts: int) -> None:
        self._launch = launch
        self._restarts = restarts
        self._session = launch.cluster.session
        self._tag = f"headrace-{secrets.token_hex(8)}"
        self._rows: list[Any] = []
        self._error: Exception | None = None
        self._is_over = threading.Event()
        self._board = self._open_board()

    def finish(self) -> Outcome:
        try:
            self._start()
            try:
                self._watch()
            except BaseException:
                self._dismiss()
                raise
            self._read_board()
        finally:
            if self._board is not None:
                self._board.close()
        return self._outcome()

    def _open_board(self) -> StoreBoard | DriverBoard | None:
        launch, cluster = self._launch, self._launch.cluster
        if launch.folder is not None:
            return StoreBoard(launch.folder)
        if not cluster.is_remote:
            host = cluster.setting("driver.host") or "127.0.0.1"
            return DriverBoard(host, cluster.setting("driver.bindAddress") or host)
        if launch.is_barrier:
            return None
        raise OptionError(
            "On Spark Connect without barrier mode, as under dynamic allocation, the workers need "
            "a place to meet. Pass store= a folder that all executors share."
        )

    def _start(self) -> None:
        from pyspark import InheritableThread

        launch, board = self._launch, self._board
        # Spark Connect limits the size of a plan.
        is_on_board = isinstance(board, StoreBoard)
        if isinstance(board, StoreBoard):
            board.put(_task.TASK, launch.task)
        order = _task.Order(
            launch.options,
            launch.variables | {"HEADRACE_RESTARTS": str(self._restarts)},
            launch.executable,
            secrets.token_hex(32),
            launch.is_barrier,
            launch.cluster.setting("driver.host") or "",
            None if board is None else board.for_tasks(),
            hashlib.sha256(launch.task).digest() if is_on_board else launch.task,
            is_on_board,
        )
        tasks = self._session.range(launch.workers, numPartitions=launch.workers)
        work = functools.partial(_serve, order)
        frame = _shipping.map_in_arrow(tasks, work, _task.SCHEMA, launch.is_barrier)
        # It takes along the caller's job group, pool and tags.
        try:
            thread = InheritableThread(self._collect, args=(frame,), session=self._session)
        except (TypeError, AttributeError):  # Spark 3.5 takes no session.
            kind: Any = threading.Thread if launch.cluster.is_remote else InheritableThread
            thread = kind(target=self._collect, args=(frame,))
        thread.daemon = True
        thread.start()

    def _collect(self, frame: Any) -> None:
        try:
            with contextlib.suppress(Exception):  # Classic Spark has tags from 4.0 on.
                self._session.addTag(self._tag)
            with _shipping.own_errors_restored():
                self._rows = frame.collect()
        except Exception as error:
            self._error = error
        finally:
            self._is_over.set()

    def _watch(self) -> None:
        launch, began = self._launch, time.monotonic()
        reminder = _SECONDS_BETWEEN_REMINDERS
        while not self._is_over.wait(0.1 if self._board is None else self._board.interval):
            started = self._read_board()
            if started is None or started == launch.workers:
                continue
            waited = time.monotonic() - began
            if waited > launch.start_timeout:
                raise ResourceError(
                    f"num_proc is {launch.workers}, but {self._describe_slots(started)} within "
                    f"{launch.start_timeout:g} s. Lower num_proc, add executors, or raise "
                    "start_timeout if they are on their way."
                )
            if waited > reminder:
                launch.say(f"Waiting for {launch.workers} slots: {self._describe_slots(started)}.")
                reminder *= 2

    def _describe_slots(self, started: int) -> str:
        present = self._launch.cluster.present_slots() if self._launch.is_barrier else None
        beside = "" if present is None else f" (it has at most {present} slots)"
        return f"Spark has started {started} of the tasks{beside}"

    def _read_board(self) -> int | None:
        """Show the workers' new output, and return how many tasks have started."""
        if self._board is None:
            return None
        try:
            names = self._board.names()
            for name in names:
                if name.startswith("lines."):
                    self._show(json.loads(self._board.take(name)))
        except OSError:  # The job itself will say so, if the store stays away.
            return None
        return sum(name.startswith("here.") for name in names)

    def _show(self, lines: Iterable[tuple[int, str]]) -> None:
        for stream, line in lines:
            self._launch.say(line, stream)

    def _dismiss(self) -> None:
        """Let the workers save, and then take back the tasks that have yet to start."""
        started = self._read_board()
        if self._board is not None:
            with contextlib.suppress(OSError):
                self._board.take(OPEN)
            if started:
                self._is_over.wait(_SECONDS_TO_END)
        with contextlib.suppress(Exception):
            self._session.interruptTag(self._tag)

    def _outcome(self) -> Outcome:
        if self._error is not None:
            return Outcome(_describe_loss(self._error), -1, [])
        pieces: list[list[bytes]] = [[] for _ in range(self._launch.workers)]
        reports: dict[int, dict[str, Any]] = {}
        for rank, is_result, content in self._rows:
            if is_result:
                pieces[rank].append(content)
            else:
                reports[rank] = json.loads(content)
        ordered = [reports[rank] for rank in sorted(reports)]
        for report in ordered:
            self._show(report["lines"])
        for report in ordered:
            if "problem" in report:
                raise _shipping.own_error(*report["problem"])
        failed = next((report for report in ordered if report["failure"]), {})
        results = [b"".join(each) for each in pieces]
        return Outcome(failed.get("failure", ""), failed.get("culprit", -1), results)


def _serve(order: _task.Order, batches: Iterable[Any]) -> Any:
    for _ in batches:
        pass
    return _task.serve(order)


def _describe_loss(error: Exception) -> str:
    """Return the words for a task that Spark has lost. Any other error is raised."""
    text = str(error)
    if lost := re.search(r"ExecutorLostFailure(?: \((executor \S+))?", text):
        return f"Spark has lost {lost[1] or 'an executor'}."
    if "Python worker exited unexpectedly" in text or "Connection reset" in text:
        return "The Python of one of Spark's tasks was killed."
    raise error
