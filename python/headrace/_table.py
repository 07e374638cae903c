"""Embedding tables that grow without a vocabulary."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native, optimizers
from ._errors import OptionError
from ._keywords import TABLE, TABLE_RESOURCES, Path, convert, to_count, to_path
from ._options import TableOptions, TableResources
from ._table_arrays import Combiner, Keys, as_bags, as_floats, as_key_array, flatten
from ._table_device import DeviceCall

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_SHARDS = 2**31 - 1
# Anything with ``__dlpack__`` that is on the table's GPU.
OnDevice: TypeAlias = Any


class EmbeddingTable:
    """Maps ids to trainable rows, with no vocabulary fixed in advance.

    Keys may have any shape, and rows are float32 with one more axis. Every call is thread-safe.
    If it is ``sharded``, every worker of the job makes each call that takes keys or a path.
    With ``device="cuda"`` it also takes arrays that are on its GPU, and then gives its results
    there: tensors for PyTorch's, and otherwise a ``DeviceArray``.

    Args:
        dim: Values in each row.
        optimizer: One of ``headrace.optimizers``. Without one, the table takes no gradients.
        **options: The types, the initial rows and the policies, and resources such as ``memory``.

    Example:
        >>> table = EmbeddingTable(dim=8, optimizer=optimizers.Adagrad(0.05))
        >>> table.lookup([[3, 10**15]]).shape
        (1, 2, 8)
    """

    __module__ = "headrace"

    def __init__(
        self,
        dim: int | None = None,
        *,
        optimizer: optimizers.Optimizer | None = None,
        **options: Unpack[TableOptions],
    ) -> None:
        if optimizer is not None and not isinstance(optimizer, optimizers.Optimizer):
            raise OptionError(
                f"optimizer is {optimizer!r}, but must be one of headrace.optimizers, such as "
                "Adagrad(0.05)."
            )
        given = convert({"dim": dim, **options}, TABLE | TABLE_RESOURCES)
        resources = {name: given.pop(name) for name in TABLE_RESOURCES if name in given}
        given["optimizer"] = optimizer and optimizer._to_json()
        self._adopt(_native.Table.create(given, resources), resources)

    __init__.__doc__ = TableOptions.__doc__

    def _adopt(self, native: _native.Table, resources: dict[str, Any]) -> None:
        self._native = native
        self._resources = resources
        options = self._options()
        self._dim: int = options["dim"]
        self._key_dtype: str = options["key_dtype"]
        self._gpu = None if native.gpu() < 0 else native.gpu()
        # The first layer that has used it, as errors name that.
        self._layer: str | None = None

    @classmethod
    def _of(cls, native: _native.Table, resources: dict[str, Any]) -> EmbeddingTable:
        table = cls.__new__(cls)
        table._adopt(native, resources)
        return table

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        name: str | None = None,
        generation: int | None = None,
        shard: int = 0,
        num_shards: int = 1,
        **resources: Unpack[TableResources],
    ) -> EmbeddingTable:
        """Read what ``save`` or a ``TableCheckpoint`` wrote, or join a table at a redis:// URI.

        Args:
            path: A folder or a URI.
            name: Which table, if the folder has several.
            generation: Which save. By default, the newest that is intact.
            shard: Load only the keys for which ``shard_of`` gives this.
            num_shards: Any number, whatever it was when the table was saved.
            **resources: Such as ``memory``.
        """
        choice = (
            "" if name is None else str(name),
            None if generation is None else to_count("generation", generation),
            min(to_count("shard", shard), _MOST_SHARDS),
            min(to_count("num_shards", num_shards), _MOST_SHARDS),
        )
        place, given = to_path(path), convert(resources, TABLE_RESOURCES)
        native = _native.Table.load(place, given, choice)
        return cls._of(native, given | ({"backend": place} if place.startswith("redis://") else {}))

    def __len__(self) -> int:
        return self._native.size()

    def __contains__(self, key: int | str | bytes) -> bool:
        return bool(self.contains([key])[0])

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def device(self) -> str:
        """``"cpu"``, or such as ``"cuda:0"``."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that make an empty table like this one."""
        return to_keywords(self._options())

    @property
    def step(self) -> int:
        """The steps that the optimizer has taken."""
        return self._native.step()

    @step.setter
    def step(self, step: int) -> None:
        self._native.set_step(to_count("step", step))

    @property
    def learning_rate(self) -> float | None:
        """Set it to follow a schedule. It is saved with the table."""
        stored = self._options()["optimizer"]
        return None if stored is None else float(stored["learning_rate"])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._native.set_learning_rate(float(rate))

    def lookup(self, keys: ArrayLike | OnDevice) -> NDArray[np.float32] | OnDevice:
        """Return the row of each key, shaped ``(*keys.shape, dim)``, without growing the table.

        Raises:
            DataError: If ``keys`` holds floats, which cannot tell large ids apart.
        """
        if call := self._on_device(keys):
            return call.lookup(keys)
        array = self._keys(keys)
        rows = np.empty((*array.shape, self._dim), np.float32)
        self._native.lookup(flatten(array), rows)
        return rows

    def lookup_pooled(
        self,
        keys: ArrayLike | OnDevice,
        offsets: ArrayLike | OnDevice | None = None,
        *,
        weights: ArrayLike | OnDevice | None = None,
        combiner: Combiner = "sum",
    ) -> NDArray[np.float32] | OnDevice:
        """Return one row for each bag of keys. An empty bag gives zeros.

        Args:
            keys: All bags' keys in one run or, without ``offsets``, a row of them for each bag.
            offsets: Bag ``i`` is ``keys[offsets[i]:offsets[i + 1]]``, as the loader gives lists.
            weights: One for each key.
            combiner: ``mean`` divides the sum by that of the weights, and ``sqrtn`` by the root of
                the sum of their squares.
        """
        if call := self._on_device(keys, offsets, weights):
            return call.lookup(keys, (offsets, weights, combiner))
        array = self._keys(keys)
        bags, shape = as_bags(array, offsets, weights, combiner)
        rows = np.empty((*shape, self._dim), np.float32)
        self._native.lookup_pooled(flatten(array), bags, rows)
        return rows

    def contains(self, keys: ArrayLike | OnDevice) -> NDArray[np.bool_] | OnDevice:
        """Return whether each key has a row of its own."""
        if call := self._on_device(keys):
            return call.contains(keys)
        array = self._keys(keys)
        found = np.empty(array.shape, np.bool_)
        self._native.contains(flatten(array), found)
        return found

    def upsert(self, keys: ArrayLike | OnDevice, rows: ArrayLike | OnDevice) -> None:
        """Set the rows. Of a repeated key the last counts, and the optimizer's state stays."""
        if call := self._on_device(keys, rows):
            return call.upsert(keys, rows)
        self._native.upsert(*self._with_rows(keys, "rows", rows))

    def accum(self, keys: ArrayLike | OnDevice, deltas: ArrayLike | OnDevice) -> None:
        """Add to the rows. An unseen key starts from what ``lookup`` gives for it."""
        if call := self._on_device(keys, deltas):
            return call.accum(keys, deltas)
        self._native.accum(*self._with_rows(keys, "deltas", deltas))

    def apply_gradients(self, keys: ArrayLike | OnDevice, gradients: ArrayLike | OnDevice) -> None:
        """Take one step of the optimizer for each distinct key, with its gradients summed."""
        if call := self._on_device(keys, gradients):
            return call.apply_gradients([(keys, gradients, None)])
        self._native.apply_gradients([(*self._with_rows(keys, "gradients", gradients), None)])

    def apply_pooled_gradients(
        self,
        keys: ArrayLike | OnDevice,
        offsets: ArrayLike | OnDevice | None,
        gradients: ArrayLike | OnDevice,
        *,
        weights: ArrayLike | OnDevice | None = None,
        combiner: Combiner = "sum",
    ) -> None:
        """Take a step for the gradients of what ``lookup_pooled`` gave for these arguments."""
        if call := self._on_device(keys, offsets, gradients, weights):
            return call.apply_gradients([(keys, gradients, (offsets, weights, combiner))])
        array = self._keys(keys)
        bags, shape = as_bags(array, offsets, weights, combiner)
        values = as_floats("gradients", gradients, (*shape, self._dim))
        self._native.apply_gradients([(flatten(array), values, bags)])

    def remove(self, keys: ArrayLike | OnDevice) -> None:
        """Forget the keys, with their optimizer's state. Those that are absent are passed over."""
        if call := self._on_device(keys):
            return call.remove(keys)
        self._native.remove(flatten(self._keys(keys)))

    def clear(self) -> None:
        """Forget all keys, and give their memory back."""
        self._native.clear()

    def export(self, batch_size: int = 65536) -> Iterator[tuple[NDArray[Any], NDArray[np.float32]]]:
        """Yield ``(keys, rows)`` in batches of about that size, in no particular order.

        The table may change meanwhile. A key that is there throughout comes once. A sharded table
        gives this worker's keys.
        """
        cursor, most = _native.ExportCursor(), to_count("batch_size", batch_size)
        dtype = object if self._key_dtype == "string" else self._key_dtype
        while (batch := self._native.export_next(most, cursor)) is not None:
            yield np.asarray(batch[0], dtype), batch[1].reshape(-1, self._dim)

    def save(self, path: Path, *, incremental: bool = True) -> None:
        """Save to a folder or a URI. A crash leaves the last save there, or this one.

        Args:
            path: A new folder, or one that holds a table with the same options.
            incremental: Write only what has changed, if the folder has this table's last save.
        """
        self._native.save(to_path(path), bool(incremental))

    def copy_to(self, uri: str) -> None:
        """Publish the table at ``redis://host:port/name``. Readers switch at once and whole."""
        self._native.copy_to(to_path(uri))

    def save_to_file(self, path: Path, buffer_size: int = 4194304) -> None:
        """Write TFRA's ``path.keys`` and ``path.values``, up to ``buffer_size`` keys at a time."""
        self._native.save_to_file(to_path(path), to_count("buffer_size", buffer_size))

    def load_from_file(self, path: Path, buffer_size: int = 4194304) -> None:
        """Add the rows of such a pair. They must have this table's types and ``dim``."""
        self._native.load_from_file(to_path(path), to_count("buffer_size", buffer_size))

    def export_tfra(
        self, folder: Path, name: str, *, slots: Mapping[str, str] | None = None
    ) -> None:
        """Write the files of TFRA's ``FileSystemSaver``, with the optimizer's slots.

        Args:
            folder: Such as ``model/variables/TFRADynamicEmbedding``.
            name: That of TFRA's variable.
            slots: The variable of each slot. By default, ``name/slot``.
        """
        self._native.export_tfra(to_path(folder), str(name), _texts(slots))

    def import_tfra(
        self, folder: Path, name: str | None = None, *, slots: Mapping[str, str] | None = None
    ) -> None:
        """Add the rows and slots of a ``FileSystemSaver``'s variable, from all of its shards.

        Args:
            folder: Such as ``model/variables/TFRADynamicEmbedding``.
            name: That of TFRA's variable, if the folder has several.
            slots: The variable of each slot, where its usual names do not find it.
        """
        self._native.import_tfra(to_path(folder), str(name or ""), _texts(slots))

    def shard_of(self, keys: ArrayLike, num_shards: int) -> NDArray[np.int32]:
        """Return the shard that ``load`` gives each key to."""
        array = self._keys(keys)
        shards = np.empty(array.shape, np.int32)
        count = min(to_count("num_shards", num_shards), _MOST_SHARDS)
        _native.shard_of(flatten(array), count, shards)
        return shards

    @property
    def _is_shared(self) -> bool:
        return bool(self._resources.get("backend"))

    @property
    def _is_sharded(self) -> bool:
        return bool(self._resources.get("sharded"))

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = json.loads(self._native.options())
        return options

    def _on_device(self, *arrays: object) -> DeviceCall | None:
        if self._gpu is None:
            return None
        return DeviceCall.for_arrays(self._native, self._gpu, self._dim, arrays)

    def _keys(self, keys: ArrayLike) -> NDArray[Any]:
        return as_key_array(keys, self._key_dtype == "string")

    def _with_rows(
        self, keys: ArrayLike, name: str, rows: ArrayLike
    ) -> tuple[Keys, NDArray[np.float32]]:
        array = self._keys(keys)
        return flatten(array), as_floats(name, rows, (*array.shape, self._dim))

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._is_shared:
            raise OptionError(
                "A table cannot be pickled or copied, since it may fill the machine. Save it and "
                "pass the path. For a model, use the Checkpoint of headrace.torch or .keras."
            )
        return _join, (self._resources, self.learning_rate)

    def __repr__(self) -> str:
        return f"EmbeddingTable(dim={self._dim}, key_dtype={self._key_dtype!r})"


def to_keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a table's keywords for its options as they are stored."""
    if options["optimizer"] is None:
        return dict(options)
    stored = dict(options["optimizer"])
    _native.check_optimizer(stored)
    return {**options, "optimizer": getattr(optimizers, stored.pop("name"))(**stored)}


def _texts(names: Mapping[str, str] | None) -> dict[str, str]:
    return {str(key): str(value) for key, value in (names or {}).items()}


def _join(resources: dict[str, Any], learning_rate: float | None) -> EmbeddingTable:
    rest = dict(resources)
    table = EmbeddingTable.load(rest.pop("backend"), **rest)
    if learning_rate is not None and table.learning_rate is not None:
        table.learning_rate = learning_rate
    return table
