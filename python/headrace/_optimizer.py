"""What the sparse optimizers share."""

from __future__ import annotations

import dataclasses
from typing import Any

from . import _native
from ._keywords import OPTIMIZERS, convert


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The rule by which an ``EmbeddingTable`` takes gradients. The table keeps all of its state."""

    def __post_init__(self) -> None:
        _native.check_optimizer(self._to_json())

    def _to_json(self) -> dict[str, Any]:
        name = type(self).__name__
        return {"name": name} | convert(dataclasses.asdict(self), OPTIMIZERS.get(name, {}))
