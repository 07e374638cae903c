"""The synthetic tables, each generated on first use and then kept."""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import make_table

LABEL = "label"
TRAIN_SEED = 1
TEST_SEED = 2
TRAIN_ROWS = {"dense": 4_000_000, "wide": 500_000, "clicks": 2_000_000}
TEST_ROWS = {"dense": 1_000_000, "wide": 200_000, "clicks": 500_000}


@dataclass(frozen=True)
class Table:
    root: Path
    kind: str
    rows: int
    seed: int
    is_cold: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.rows}-seed{self.seed}"

    @property
    def title(self) -> str:
        return f"{self.kind}, {self.rows:,} rows"

    @property
    def is_regression(self) -> bool:
        return self.classes == 0

    @property
    def classes(self) -> int:
        """0 for regression."""
        return {"wide": 0, "classes": make_table.CLASSES}.get(self.kind, 2)

    @property
    def metric(self) -> str:
        return {0: "RMSE", 2: "AUC"}.get(self.classes, "Log loss")

    def folder(self, head: "Table | None" = None) -> Path:
        """Return the folder of Parquet files, generating it if needed.

        A table gets its name only when it is whole, so a half-written one is never used.
        The full files of `head`, a shorter table of the same kind and seed, are linked.
        """
        final = self.root / self.name
        if final.exists():
            return final
        print(f"Generating {final}", file=sys.stderr)
        partial = self.root / f"{self.name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        shared = (
            sorted(head.folder().iterdir())[: head.rows // make_table.FILE_ROWS] if head else []
        )
        for file in shared:
            (partial / file.name).hardlink_to(file)
        make_table.write(self.kind, partial, self.rows, self.seed, first_part=len(shared))
        return partial.rename(final)

    def warm(self) -> Path:
        """Return the folder, with its files in the page cache."""
        folder = self.folder()
        buffer = bytearray(1 << 22)
        for path in folder.iterdir():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
        return folder

    def ready(self) -> Path:
        """Return the folder, with the page cache as a timed run should find it."""
        return evict(self.folder()) if self.is_cold else self.warm()

    def tenfold(self) -> "Table":
        """Generate the table that starts with these rows and has ten times as many."""
        longer = replace(self, rows=10 * self.rows)
        longer.folder(head=self)
        return longer


def evict(folder: Path) -> Path:
    """Return `folder`, with none of its files in the page cache."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # Pages that are not written yet would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return folder
