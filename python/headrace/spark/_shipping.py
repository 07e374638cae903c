"""Sends work to the executors' Python, which must have the same Headrace."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from .. import _errors, _native

_MARK = "Headrace's error: "
_END = " (end of Headrace's error)"


def dumps(value: object) -> bytes:
    """Pickle with Spark's own cloudpickle, which every executor has."""
    from pyspark import cloudpickle

    return bytes(cloudpickle.dumps(value))


def shipped(work: Callable[[Iterator[Any]], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    """Return ``work`` for ``mapInArrow``, behind a check that needs no Headrace to run."""
    release, packed, mark, end = _native.version, dumps(work), _MARK, _END

    def check_then_work(batches: Iterator[Any]) -> Iterator[Any]:
        import socket
        import sys

        try:
            import headrace
        except ImportError as error:
            found = f"no Headrace ({error})"
        else:
            found = "" if headrace.__version__ == release else f"Headrace {headrace.__version__}"
        if found:
            raise RuntimeError(
                f"{mark}OptionError: {sys.executable} on {socket.gethostname()} has {found}, but "
                f"the driver has {release}. Install that release on every executor.{end}"
            )
        try:
            yield from pickle.loads(packed)(batches)
        except headrace.Error as error:
            raise RuntimeError(f"{mark}{type(error).__name__}: {error}{end}") from None

    return check_then_work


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
        kind, _, message = rest.partition(_END)[0].partition(": ")
        raise own_error(kind, message) from None
