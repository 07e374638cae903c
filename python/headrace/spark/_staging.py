"""Writes a DataFrame to a store as Parquet, in one pass and with no shuffle.

The tasks write through the engine's storage layer, so Spark needs no connector for the store, and
nothing is renamed on one. Each attempt has its own file names, and the driver keeps those of the
attempts whose rows Spark has accepted.
"""

from __future__ import annotations

import functools
import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _native
from .._dataset import Dataset
from .._errors import DataError, IoError, OptionError
from . import _files

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 32 << 20
# A file for a store waits on the executor's disk until it is whole.
_FILE_BYTES = 1 << 30
_FLAG = "validation flag"
_MARKER = "_STAGING"


@dataclass
class Request:
    """What to stage."""

    columns: list[str]
    # A share of the rows, or the column that marks them.
    validation: float | str | None = None
    seed: int = 0
    # Vectors and arrays that get a column for each item.
    spread: list[str] = field(default_factory=list)
    # Vectors that stay whole but for these items.
    taken_out: dict[str, list[int]] = field(default_factory=dict)


@dataclass
class Rows:
    folder: str
    count: int
    # None stands for all in the folder.
    files: list[str] | None = None

    def open(self) -> Dataset:
        if self.files is None:
            return Dataset(self.folder)
        paths = [_files.join(self.folder, name) for name in self.files]
        # A task that saw only null vectors has no columns for their items.
        return Dataset(paths, missing_columns="null")


@dataclass
class Staged:
    train: Rows
    validation: Rows | None
    widths: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Staged:
        held_out = plain["validation"]
        return Staged(Rows(**plain["train"]), held_out and Rows(**held_out), plain["widths"])


def select(frame: Any, request: Request) -> Any:
    """Check the request against the schema, and return the frame that ``stage`` takes."""
    from pyspark.sql import types

    from . import _frames

    columns = [_frames.column_named(name) for name in request.columns]
    if isinstance(request.validation, str):
        kind = _frames.find_field(frame, request.validation, "validation").dataType
        if not isinstance(kind, types.BooleanType | types.NumericType):
            raise DataError(
                f"Column {request.validation!r} has type {kind.simpleString()}, but validation "
                "needs booleans or numbers."
            )
        columns.append(_frames.column_named(request.validation).cast("double").alias(_FLAG))
    elif (
        not isinstance(request.validation or 0, int | float)
        or not 0 <= (request.validation or 0) < 1
    ):
        raise OptionError(
            f"validation is {request.validation!r}, but must be a column's name or a share from 0 "
            "to below 1."
        )
    return frame.select(columns)


def stage(selected: Any, request: Request, folders: tuple[str, str]) -> Staged:
    from . import _frames, _shipping, _vectors

    _files.write(_files.join(folders[0], _MARKER), b"")
    sent, vectors = _frames.for_arrow(selected)
    work = functools.partial(_write_partition, request, vectors, folders)
    with _shipping.own_errors_restored():
        reports = [
            json.loads(row[0])
            for row in _shipping.map_in_arrow(sent, work, "report string").collect()
        ]
    widths = {}
    for name in request.spread:
        found = {report["widths"][name] for report in reports} - {None}
        _vectors.check_one_width(name, found)
        if found <= {0} and any(sum(report["rows"]) for report in reports):
            raise DataError(f"Column {name!r} has no item in any row. Leave it out of features.")
        widths[name] = max(found, default=0)
    parts = []
    for index, folder in enumerate(folders):
        files = sorted(name for report in reports for name in report["files"][index])
        for name in _native.list_folder(folder).keys() - set(files):
            _native.remove_path(_files.join(folder, name))
        parts.append(Rows(folder, sum(report["rows"][index] for report in reports), files))
    train, held_out = parts
    if not train.count:
        rest = " that is not for validation" if held_out.count else ""
        raise DataError(f"The DataFrame has no row{rest}.")
    if request.validation and not held_out.count:
        raise DataError(
            f"validation is {request.validation!r}, but picks none of the {train.count:,} rows. "
            "Change it, or leave it out."
        )
    return Staged(train, held_out if request.validation else None, widths)


def _write_partition(
    request: Request, vectors: list[int], folders: tuple[str, str], batches: Iterable[Any]
) -> Iterator[Any]:
    import pyarrow as pa
    from pyspark import TaskContext

    from . import _vectors

    partition = TaskContext.get().partitionId()
    if _MARKER not in _files.names_in(folders[0]):
        raise IoError(
            f"An executor cannot see {folders[0]!r}, which the driver has written. The store must "
            "be a place that all executors share."
        )
    writers = [_Writer(folder, f"part-{partition:07}") for folder in folders]
    random = np.random.default_rng([request.seed, partition])
    widths: dict[str, int | None] = dict.fromkeys(request.spread)
    for batch in batches:
        columns = _vectors.restore_vectors(batch, vectors)
        table = pa.Table.from_arrays(columns, [*request.columns, _FLAG][: batch.num_columns])
        for piece in _vectors.spread(_vectors.take_out(table, request.taken_out), widths):
            if not request.validation:
                writers[0].add(piece)
                continue
            if isinstance(request.validation, str):
                is_held_out = piece[_FLAG].to_numpy() > 0
                piece = piece.drop_columns([_FLAG])
            else:
                is_held_out = random.random(piece.num_rows) < request.validation
            writers[0].add(piece.filter(~is_held_out))
            writers[1].add(piece.filter(is_held_out))
    for writer in writers:
        writer.close()
    files, rows = [each.files for each in writers], [each.rows for each in writers]
    report = json.dumps({"files": files, "rows": rows, "widths": widths})
    yield pa.record_batch([pa.array([report])], ["report"])


class _Sink:
    """What pyarrow needs of a file."""

    closed = False

    def __init__(self, path: str) -> None:
        self.file = _native.OutputFile(path)
        self.size = 0

    def write(self, content: bytes) -> None:
        self.file.write(bytes(content))
        self.size += len(content)


class _Writer:
    def __init__(self, folder: str, prefix: str) -> None:
        self.files: list[str] = []
        self.rows = 0
        self._folder, self._prefix = folder, prefix
        self._waiting: list[Any] = []
        self._rows_waiting = self._bytes_waiting = 0
        self._open: tuple[_Sink, Any] | None = None
        self._names: list[str] = []

    def add(self, table: Any) -> None:
        if not table.num_rows:
            return
        if table.column_names != self._names:
            self.close()
            self._names = table.column_names
        self._waiting.append(table)
        self.rows += table.num_rows
        self._rows_waiting += table.num_rows
        self._bytes_waiting += table.nbytes
        if self._rows_waiting >= _GROUP_ROWS or self._bytes_waiting >= _GROUP_BYTES:
            self._write_group()
        if self._open is not None and self._open[0].size >= _FILE_BYTES:
            self.close()

    def _write_group(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pa.concat_tables(self._waiting)
        self._waiting, self._rows_waiting, self._bytes_waiting = [], 0, 0
        if self._open is None:
            self.files.append(f"{self._prefix}-{len(self.files):05}-{secrets.token_hex(4)}.parquet")
            sink = _Sink(_files.join(self._folder, self.files[-1]))
            texts = [each.name for each in table.schema if pa.types.is_string(each.type)]
            self._open = sink, pq.ParquetWriter(sink, table.schema, use_dictionary=texts)
        self._open[1].write_table(table, table.num_rows)

    def close(self) -> None:
        if self._waiting:
            self._write_group()
        if self._open is not None:
            sink, writer = self._open
            writer.close()
            sink.file.commit()
            self._open = None
