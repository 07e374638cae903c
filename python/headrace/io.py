"""NVTabular's names for reading and writing."""

import enum

from ._dataset import Dataset

__all__ = ["Dataset", "Shuffle"]


class Shuffle(enum.Enum):
    """For ``to_parquet(shuffle=...)``, where each of them shuffles all rows."""

    PER_PARTITION = 0
    PER_WORKER = 1
    FULL = 2
