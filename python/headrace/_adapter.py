"""What the loaders for PyTorch and Keras share, with the names that Merlin's loaders had."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from ._dataset import Data
from ._errors import OptionError
from ._keywords import drop_without_effect, to_names
from ._loader import Loader, Transform

if TYPE_CHECKING:
    from typing_extensions import Self

_RENAMED = {"global_rank": "rank", "global_size": "workers"}
# These only tuned the old tool.
_WITHOUT_EFFECT = ("parts_per_chunk", "buffer_size", "engine")
_ABSENT = {
    "transforms": "Use pad and transform.",
    "feature_columns": "Name the columns in cat_names and cont_names.",
    "schema": "Name the columns in label and features.",
    "reader_kwargs": "Pass an hr.Dataset made with options for reading.",
}


def translate(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords of ``Loader`` for keywords that may be Merlin's."""
    options = dict(keywords)
    for old, new in _RENAMED.items():
        if (value := options.pop(old, None)) is not None:
            if options.get(new) is not None:
                raise OptionError(f"{old} and {new} mean the same. Set one.")
            options[new] = value
    if (seed_fn := options.pop("seed_fn", None)) is not None:
        options["seed"] = int(seed_fn())
    drop_without_effect(options, _WITHOUT_EFFECT)
    for name, advice in _ABSENT.items():
        if options.pop(name, None):
            raise OptionError(f"{name} is not supported. {advice}")
    return options


def name_columns(
    categories: Iterable[str] | None,
    numbers: Iterable[str] | None,
    labels: Iterable[str] | None,
    keywords: Mapping[str, Any],
) -> dict[str, Any]:
    """Translate the arguments of NVTabular's older loaders."""
    options = dict(keywords)
    features = [*to_names("cats", categories or ()), *to_names("conts", numbers or ())]
    if features:
        options["features"] = features
    if labels:
        options["label"] = labels
    lists = to_names("sparse_names", options.pop("sparse_names", None) or ())
    lengths = options.pop("sparse_max", None) or {}
    as_dense = options.pop("sparse_as_dense", False)
    if lists and not (as_dense and set(lists) <= lengths.keys()):
        raise OptionError(
            "sparse_names needs sparse_as_dense=True and a length for each in sparse_max. "
            "Without sparse_names, a list comes as its __values and __offsets."
        )
    if lists:
        options["pad"] = {name: lengths[name] for name in lists}
    return options


class Adapter:
    """Base of the frameworks' loaders."""

    def __init__(self, dataset: Data, batch_size: int | None, keywords: Mapping[str, Any]) -> None:
        self._loader = Loader(dataset, batch_size, **translate(keywords))
        self._own_iterator: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    @property
    def batch_size(self) -> int:
        return self._loader.batch_size

    @property
    def rank(self) -> int:
        return self._loader.rank

    @property
    def global_rows(self) -> int:
        """The rows that all ranks together had in the latest step, for weighting a loss."""
        return self._loader.global_rows

    def map(self, function: Transform) -> Self:
        """Apply ``function(features, labels)`` to each batch, after any earlier transform."""
        first = self._loader._transform
        self._loader._transform = function if first is None else _Chain(first, function)
        return self

    def stop(self) -> None:
        """End the current iteration and its threads."""
        self._loader.close()

    def close(self) -> None:
        """The same as ``stop``, which is Merlin's name."""
        self.stop()

    def __next__(self) -> Any:
        """Take a batch without an iterator, as Merlin's loaders allow."""
        if self._own_iterator is None:
            self._own_iterator = iter(cast("Iterable[Any]", self))
        try:
            return next(self._own_iterator)
        except (StopIteration, OptionError):
            self._own_iterator = None
            raise

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_own_iterator": None}

    def _peek(self, adapt: Transform | None) -> Any:
        position, restored = self._loader._position(), self._loader._restored_epoch
        self._loader._seek(*position)
        try:
            return next(self._loader._iterate(adapt=adapt))
        finally:
            self._loader._seek(*position)
            self._loader._restored_epoch = restored

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


class _Chain:
    """Unlike a closure, it can be sent to a worker."""

    def __init__(self, first: Transform, second: Transform) -> None:
        self._first, self._second = first, second

    def __call__(self, features: dict[str, Any], labels: Any) -> Any:
        return self._second(*self._first(features, labels))
