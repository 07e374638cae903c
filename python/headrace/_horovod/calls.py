"""Collective calls on NumPy's arrays, which the frameworks' tensors are views of, or on a GPU's."""

from __future__ import annotations

import enum
import pickle
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._device import DeviceArray
from .._errors import DataError, OptionError
from . import basics
from .basics import Op, check_others

Array: TypeAlias = NDArray[Any]


class Kind(enum.IntEnum):
    """As ``TensorCall::Kind``. The first two work in place."""

    ALLREDUCE = 0
    BROADCAST = 1
    ALLGATHER = 2
    ALLTOALL = 3
    REDUCESCATTER = 4
    BARRIER = 5
    JOIN = 6


class Buffer(NamedTuple):
    """Values in row-major order. NumPy has no bfloat16, so those come as integers."""

    array: Array | _native.DeviceView
    type_name: str


class Result(NamedTuple):
    array: Any
    splits: Array
    last_to_join: int


class Handle:
    """A call that is under way. With a ``stream``, its buffers are on a GPU."""

    def __init__(
        self,
        kind: Kind,
        name: object,
        buffers: Sequence[Buffer] = (),
        finish: Callable[[Result], Any] = lambda result: result,
        *,
        op: Op = Op.Sum,
        root: int = 0,
        splits: Iterable[int] = (),
        stream: int = 0,
    ) -> None:
        self._buffers = list(buffers)
        self._finish: Callable[[Result], Any] | None = finish
        self._value: Any = None
        label, counts = "" if name is None else str(name), [int(each) for each in splits]
        self._native = basics.job().submit(
            kind, label, self._buffers, op.value, int(root), counts, stream
        )
        _OPEN.add(self)

    def is_done(self) -> bool:
        return self._native.is_done()

    def wait(self) -> Any:
        if self._finish is None:
            return self._value
        try:
            data, shape, splits, last_to_join = self._native.wait()
        finally:
            if self.is_done():
                _OPEN.discard(self)
        array: Any = None
        if isinstance(data, _native.DeviceMemory):
            array = DeviceArray(data, tuple(shape.tolist()), self._buffers[0].type_name)
        elif data is not None:
            array = data.view(np.asarray(self._buffers[0].array).dtype).reshape(shape)
        self._value, self._finish = self._finish(Result(array, splits, last_to_join)), None
        return self._value


# The engine writes to a call's arrays until it is done, even if its handle is dropped.
_OPEN: set[Handle] = set()


class Handles:
    """Several calls that stand for one."""

    def __init__(self, parts: Iterable[Handle], finish: Callable[[list[Any]], Any] = list) -> None:
        self._parts, self._finish = list(parts), finish

    def is_done(self) -> bool:
        return all(part.is_done() for part in self._parts)

    def wait(self) -> Any:
        return self._finish([part.wait() for part in self._parts])

    __call__ = wait


def choose_op(op: Op | None, average: bool | None = None) -> Op:
    if op is not None and average is not None:
        raise OptionError("op and average both say how to combine the values. Give only op.")
    if op is None:
        return Op.Average if average is None or average else Op.Sum
    if op is Op.Adasum:
        raise OptionError("Adasum is not supported. Use Average, and scale the learning rate.")
    if not isinstance(op, Op):
        raise OptionError(f"op is {op!r}, but must be hvd.Average, Sum, Min, Max or Product.")
    return op


def check_differentiable(op: Op) -> None:
    if op not in (Op.Average, Op.Sum):
        raise OptionError(f"Only Average and Sum have gradients, and not {op.name}.")


def part_name(name: object, part: object) -> str | None:
    return None if name is None else f"{name}.{part}"


def to_buffer(array: Array) -> Buffer:
    name = array.dtype.name
    if array.dtype.kind not in "biuf" and name != "bfloat16":
        raise DataError(
            f"Collective calls take numbers and booleans, and not {array.dtype}. For anything "
            "else, use broadcast_object or allgather_object."
        )
    return Buffer(array.view(np.int16) if name == "bfloat16" else array, name)


def scale(array: Array, factor: float) -> Array:
    if factor != 1:
        np.multiply(array, factor, out=array, casting="unsafe")
    return array


def allreduce(
    arrays: Sequence[Array], name: object, op: Op, prescale: float = 1, postscale: float = 1
) -> list[Array]:
    copies = [scale(np.array(array, order="C"), prescale) for array in arrays]
    Handle(Kind.ALLREDUCE, name, [to_buffer(copy) for copy in copies], op=op).wait()
    return [scale(copy, postscale) for copy in copies]


def broadcast(arrays: Sequence[Array], root: int, name: object) -> list[Array]:
    copies = [np.array(array, order="C") for array in arrays]
    Handles(
        Handle(Kind.BROADCAST, part_name(name, index), [to_buffer(copy)], root=root)
        for index, copy in enumerate(copies)
    ).wait()
    return copies


def trade(kind: Kind, array: Array, name: object, **settings: Any) -> Handle:
    """Begin a call that gives a new array. Its handle gives that, and the rows from each rank."""

    def finish(result: Result) -> tuple[Array, Array]:
        return result.array.view(array.dtype), result.splits

    return Handle(kind, name, [to_buffer(np.asarray(array, order="C"))], finish, **settings)


def reducescatter(
    array: Array, name: object, op: Op, prescale: float = 1, postscale: float = 1
) -> Array:
    scaled = array if prescale == 1 else scale(np.array(array), prescale)
    return scale(trade(Kind.REDUCESCATTER, scaled, name, op=op).wait()[0], postscale)


def barrier(**others: Any) -> None:
    """Wait until every rank has called it."""
    check_others(others)
    Handle(Kind.BARRIER, None).wait()


class _Planner(Protocol):
    def start_anew(self) -> None: ...


AFTER_JOIN: weakref.WeakSet[_Planner] = weakref.WeakSet()


def join(device: int = -1) -> int:
    """Say that this rank has run out of data, and wait until all have. Return the last to do so.

    Until then it gives zeros to the others' sums and averages.
    """
    last = int(Handle(Kind.JOIN, None).wait().last_to_join)
    for planner in list(AFTER_JOIN):
        planner.start_anew()
    return last


def broadcast_bytes(own: bytes, root: int, name: object) -> bytes:
    size = np.array(len(own), np.int64)
    Handle(Kind.BROADCAST, part_name(name, "size"), [to_buffer(size)], root=root).wait()
    is_root = basics.rank() == root
    data = np.frombuffer(own, np.uint8) if is_root else np.empty(size, np.uint8)
    Handle(Kind.BROADCAST, name, [to_buffer(data)], root=root).wait()
    return own if is_root else data.tobytes()


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None, **others: Any) -> Any:
    """Return the root's object, which is pickled."""
    check_others(others)
    is_root = basics.rank() == root_rank
    sent = broadcast_bytes(pickle.dumps(obj) if is_root else b"", root_rank, name)
    return obj if is_root else pickle.loads(sent)


def allgather_object(obj: Any, name: str | None = None, **others: Any) -> list[Any]:
    """Return each rank's object, in rank order. They are pickled."""
    check_others(others)
    data, sizes = trade(Kind.ALLGATHER, np.frombuffer(pickle.dumps(obj), np.uint8), name).wait()
    return [pickle.loads(part.data) for part in np.split(data, np.cumsum(sizes)[:-1])]
