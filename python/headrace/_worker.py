"""What ``run`` starts: it fetches its task from the launcher, and hands the outcome back."""

from __future__ import annotations

import contextlib
import io
import multiprocessing.spawn
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from . import _native
from ._errors import Error, OptionError, WorkerError
from ._job import summarize

PROGRAM = "from headrace._worker import main; main()"
# A variable that a worker has if a task of Spark has started it, with that task's resources.
SPARK_TASK = "HEADRACE_SPARK_TASK"

_RAISED = b"raised"

is_importing_main = False


@dataclass
class Raised:
    traceback: str
    pickled: bytes
    is_echo: bool

    @staticmethod
    def from_result(result: bytes) -> Raised | None:
        # A worker may have been killed while it handed that in.
        if not (result.startswith(_RAISED) and result.endswith(_RAISED)):
            return None
        return cast(Raised, pickle.loads(result.removeprefix(_RAISED)))

    def error(self) -> BaseException | None:
        try:
            return cast(BaseException, pickle.loads(self.pickled))
        except Exception:  # Many errors cannot be made again from their arguments.
            return None


@dataclass
class Outcome:
    """How a job has ended: why it failed, if it did, and what each rank handed in."""

    failure: str
    culprit: int
    results: list[bytes]

    def first_error(self) -> tuple[int, Raised] | None:
        """Return a rank and what it raised. The others' errors only follow from that."""
        raised = enumerate(map(Raised.from_result, self.results))
        causes = [(rank, each) for rank, each in raised if each and not each.is_echo]
        return min(causes, key=lambda each: each[0] != self.culprit, default=None)

    def values(self) -> list[Any]:
        if not self.failure and b"" in self.results:
            rank = self.results.index(b"")
            raise WorkerError(f"Rank {rank} exited before its function had returned.")
        if not self.failure:
            return [pickle.loads(self.results.pop(0)) for _ in range(len(self.results))]
        if (first := self.first_error()) is None:
            raise WorkerError(self.failure)
        rank, raised = first
        raise WorkerError(f"Rank {rank} has failed:\n\n{raised.traceback}") from raised.error()


@contextlib.contextmanager
def own_errors_unwrapped() -> Iterator[None]:
    """Within it, a worker's ``DataError`` and the like keep their types."""
    try:
        yield
    except WorkerError as error:
        if isinstance(error.__cause__, Error):
            raise error.__cause__ from None
        raise


def _dumps() -> Callable[[object], bytes]:
    # On Spark, the driver may have only the copy that has brought the function here.
    if "pyspark.cloudpickle" in sys.modules and SPARK_TASK in os.environ:
        return cast("Callable[[object], bytes]", sys.modules["pyspark.cloudpickle"].dumps)
    try:
        import cloudpickle
    except ImportError:
        return pickle.dumps
    return cast("Callable[[object], bytes]", cloudpickle.dumps)


def _pack_call(dumps: Callable[[object], bytes], fn: object, *arguments: object) -> bytes:
    if not callable(fn):
        raise OptionError(f"fn is {fn!r}, but must be a function.")
    try:
        return dumps((fn, *arguments))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        advice = " Install cloudpickle, which takes more." if dumps is pickle.dumps else ""
        raise OptionError(
            f"The function or its arguments cannot be sent to the workers: {error}.{advice}"
        ) from error


def pack_with(dumps: Callable[[object], bytes], fn: object, *arguments: object) -> bytes:
    """Return the task for workers that have module paths of their own."""
    return pickle.dumps(({}, False)) + _pack_call(dumps, fn, *arguments)


def pack(fn: object, args: tuple[Any, ...], kwargs: dict[str, Any], is_own: bool = False) -> bytes:
    """Return the task. A function that ``is_own`` needs nothing from the user's script."""
    dumps = pickle.dumps if is_own else _dumps()
    call = _pack_call(dumps, fn, args, kwargs)
    setting: dict[str, Any] = {"sys_path": sys.path, "sys_argv": sys.argv}
    main = sys.modules["__main__"]
    if dumps is pickle.dumps and not is_own and b"__main__" in call:
        if name := getattr(getattr(main, "__spec__", None), "name", None):
            setting["init_main_from_name"] = name
        elif path := getattr(main, "__file__", None):
            setting["init_main_from_path"] = os.path.abspath(path)
        else:
            raise OptionError(
                "Workers cannot import a function that is in no file. Install cloudpickle."
            )
    return pickle.dumps((setting, is_own)) + call


def main() -> None:
    global is_importing_main
    task = io.BytesIO(_native.fetch_task())
    setting, is_own = pickle.load(task)
    try:
        is_importing_main = True
        multiprocessing.spawn.prepare(setting)
        is_importing_main = False
        fn, args, kwargs = pickle.load(task)
        task.close()
        outcome = _dumps()(fn(*args, **kwargs))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        with contextlib.suppress(WorkerError):  # The hub may be what was lost.
            _report(error)
        # On Spark, the driver says once why the job has failed.
        if not is_own and isinstance(error, WorkerError) and SPARK_TASK not in os.environ:
            print(summarize(error), file=sys.stderr)
        sys.exit(1)
    _native.hand_in(outcome)


def _report(error: Exception) -> None:
    try:
        pickled = _dumps()(error)
    except Exception:
        pickled = b""
    job = _native.current_job()
    is_echo = isinstance(error, WorkerError) or (job is not None and job.has_failed())
    raised = Raised(traceback.format_exc().rstrip(), pickled, is_echo)
    _native.hand_in(_RAISED + pickle.dumps(raised) + _RAISED)
    _native.leave_job(summarize(error))
