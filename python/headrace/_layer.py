"""What the embedding layers for PyTorch and Keras share."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _job
from ._errors import DataError, Error, OptionError, SnapshotError
from ._table import EmbeddingTable
from ._table_arrays import as_bags, as_floats, flatten
from .optimizers import Adagrad


def table_for(
    dim: int | None, table: EmbeddingTable | None, options: Mapping[str, Any]
) -> EmbeddingTable:
    if "padding_idx" in options or "mask_zero" in options:
        raise OptionError("The layer has no padding_idx or mask_zero. Set padding_key.")
    if table is None and not isinstance(dim, EmbeddingTable):
        return EmbeddingTable(dim, **{"optimizer": Adagrad(), **options})
    if not isinstance(table, EmbeddingTable) or options or dim not in (None, table.dim):
        raise OptionError("Give either dim and a table's options, or table= an EmbeddingTable.")
    return table


def name_after(table: EmbeddingTable, layer: str) -> None:
    """Have errors call the table that of ``layer``, unless an earlier layer shares it."""
    table._layer = table._layer or layer


def name_of(table: EmbeddingTable) -> str:
    """For the start of a sentence."""
    return repr(table) if table._layer is None else f"The table of {table._layer}"


@contextlib.contextmanager
def naming(table: EmbeddingTable) -> Iterator[None]:
    """Add the layer to the errors of the engine, which knows nothing of layers."""
    try:
        yield
    except Error as error:
        if table._layer is not None:
            error.args = (f"{error} This call was for the table of {table._layer}.",)
        raise


def checked_padding(table: EmbeddingTable, key: object) -> int | str | None:
    """Return the key as ``Lookup`` compares it. One of another type would match nothing."""
    if key is None:
        return None
    if table._key_dtype == "string":
        if isinstance(key, str | bytes):
            return key if isinstance(key, str) else key.decode(errors="surrogateescape")
    elif isinstance(key, int | np.integer) and -(2**63) <= key < 2**64:
        return (int(key) + 2**63) % 2**64 - 2**63
    raise OptionError(f"padding_key is {key!r}, but must be a key of type {table._key_dtype}.")


def warn_if_idle(table: EmbeddingTable) -> None:
    if not table._is_shared and not len(table) and table.learning_rate is None:
        warnings.warn(
            f"{name_of(table)} has no rows and no optimizer, so it will never learn. Make it with "
            "an optimizer.",
            stacklevel=3,
        )


def share_of_step(table: EmbeddingTable, scale: float, divisor: int | None) -> float:
    """A sharded table sums the ranks' gradients, and divides by ``divisor`` or their number."""
    return scale / (divisor or _job.place()[1]) if table._is_sharded else scale


class Lookup:
    """One use of a table in a forward pass, kept until its gradient has been applied."""

    def __init__(
        self,
        table: EmbeddingTable,
        keys: ArrayLike,
        padding_key: int | str | None = None,
        combiner: str | None = None,
        offsets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        warn_if_idle(table)
        # Copies, since a framework may use its buffers again.
        array = table._keys(keys).copy()
        bags, shape = None, array.shape
        if combiner is not None:
            (starts, factors, code), shape = as_bags(array, offsets, weights, combiner)
            bags = (starts.copy(), None if factors is None else factors.ravel().copy(), code)
        array = array.ravel()
        if padding_key is not None:
            kept = array != padding_key
            if isinstance(padding_key, str):
                kept &= array != padding_key.encode(errors="surrogateescape")
            # Without pooling, each key is a bag, and an empty bag gives zeros.
            starts, factors, code = bags or (np.arange(array.size + 1), None, 0)
            if starts.min() < 0 or starts.max() > array.size:
                raise DataError(f"offsets must lie from 0 to the number of keys, {array.size}.")
            counts = np.concatenate([[0], np.cumsum(kept)])
            bags = (counts[starts], None if factors is None else factors[kept], code)
            array = array[kept]
        self._table, self._keys, self._bags = table, flatten(array), bags
        self._shape = (*shape, table.dim)

    def rows(self) -> NDArray[np.float32]:
        rows = np.empty(self._shape, np.float32)
        if self._bags is None:
            self._table._native.lookup(self._keys, rows)
        else:
            self._table._native.lookup_pooled(self._keys, self._bags, rows)
        return rows


def take_step(
    table: EmbeddingTable,
    gradients: Iterable[tuple[Lookup, ArrayLike]],
    scale: float = 1,
    divisor: int | None = None,
) -> None:
    """However many features use the table, each row takes one step.

    Every rank calls this for a sharded table, with gradients or without.
    """
    scale = share_of_step(table, scale, divisor)
    lookups = []
    for lookup, given in gradients:
        values = as_floats("gradients", given, lookup._shape)
        lookups.append((lookup._keys, values if scale == 1 else values * scale, lookup._bags))
    if lookups or (table._is_sharded and table.learning_rate is not None):
        table._native.apply_gradients(lookups)


def check_is_common(table: EmbeddingTable, learns: bool) -> None:
    """For a model that several workers train."""
    if learns and not table._is_sharded and not table._is_shared:
        raise OptionError(
            f"{name_of(table)} belongs to one process, so each worker would train other rows. "
            "Make it with sharded=True."
        )


def mark_of(table: EmbeddingTable) -> list[int]:
    """Stands for a table among a model's weights, so that loading those alone is noticed."""
    return [-1, -1] if table._is_shared else [table.step, len(table)]


def check_mark(table: EmbeddingTable, mark: list[int], way_out: str) -> None:
    own = mark_of(table)
    if -1 not in (*mark, *own) and mark != own:
        raise SnapshotError(
            f"{name_of(table)} has {own[1]:,} rows after {own[0]:,} steps, but these weights "
            f"belong with {mark[1]:,} rows after {mark[0]:,} steps. They do not hold the table. "
            f"{way_out}"
        )
