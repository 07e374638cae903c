"""Sends work to the executors' Python, which must have the same Headrace."""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from .. import _errors, _native, _packing

Work: TypeAlias = Callable[[Iterator[Any]], Iterator[Any]]

_MARK = "Headrace's error: "
# Spark Connect limits a plan to 128 MiB, and sends it again with each query that builds on it.
_MOST_BYTES_IN_PLAN = 8 << 20


def dumps(value: object) -> bytes:
    """Pickle with Spark's own cloudpickle, which every executor has."""
    from pyspark import cloudpickle

    return bytes(cloudpickle.dumps(value))


def is_remote(session: Any) -> bool:
    return ".connect." in type(session).__module__


def map_in_arrow(frame: Any, work: Work, schema: Any, barrier: bool = False) -> Any:
    """Like the frame's own method, behind a check that needs no Headrace to run."""
    release, packed, mark, artifact = _native.version, dumps(work), _MARK, ""
    if is_remote(frame.sparkSession) and len(packed) > _MOST_BYTES_IN_PLAN:
        artifact, packed = _add_artifact(frame.sparkSession, packed), b""

    def check_then_work(batches: Iterator[Any]) -> Iterator[Any]:
        import pathlib
        import socket
        import sys

        from pyspark import SparkFiles

        try:
            import headrace
        except ImportError as error:
            found = f"no Headrace ({error})"
        else:
            found = "" if headrace.__version__ == release else f"Headrace {headrace.__version__}"
        if found:
            raise RuntimeError(
                f"{mark}OptionError: {sys.executable} on {socket.gethostname()} has {found}, but "
                f"the driver has {release}. Install that release on every executor."
            )
        try:
            yield from pickle.loads(packed or pathlib.Path(SparkFiles.get(artifact)).read_bytes())(
                batches
            )
        except headrace.Error as error:
            raise RuntimeError(f"{mark}{type(error).__name__}: {error}") from None

    return frame.mapInArrow(check_then_work, schema, barrier)


def _add_artifact(session: Any, content: bytes) -> str:
    name = f"headrace-{hashlib.sha256(content).hexdigest()}"
    with _packing.unpacked({name: content}) as folder:
        session.addArtifacts(os.path.join(folder, name), file=True)
    return name


def own_error(kind: str, message: str) -> _errors.Error:
    error: _errors.Error = getattr(_errors, kind, _errors.Error)(message)
    return error


@contextlib.contextmanager
def own_errors_restored() -> Iterator[None]:
    """Within it, an error of ours in shipped work has its type, and no Java stack."""
    try:
        yield
    except Exception as error:
        _, mark, rest = str(error).partition(f"RuntimeError: {_MARK}")
        if not mark:
            raise
        kind, _, message = rest.partition("\n")[0].partition(": ")
        raise own_error(kind, message) from None
