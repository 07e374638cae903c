"""The tools and the settings that they share. Each library is imported only by its own module."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

THREADS = 2
NUM_TREES = 100
MAX_DEPTH = 8
LEARNING_RATE = 0.1
BINS = 255
MIN_EXAMPLES = 20
L2 = 1.0
TOP_VALUES = 254

HEADRACE = "headrace"

# Ways to predict one table that is already in memory, by the form of the input. Each returns
# the value, the probability of class 1 or, past two classes, that of each.
Predictors = dict[str, Callable[[], NDArray[Any]]]


class Peer(Protocol):
    """Another library's model, with its encoding of the columns. It can be pickled."""

    def fit(self, data: Path, classes: int, limit: float) -> None: ...

    def predictors(self, data: Path) -> Predictors: ...


class TooSlowError(Exception):
    """The trees built so far show that the run would end far beyond its time limit."""


@dataclass(frozen=True)
class Tool:
    library: str
    quantized: bool = False
    top_values: bool = False
    sampling: str = ""  # The library's own name for the method.
    rate: float = 1.0  # The share of the rows that it takes.
    max_leaves: int = 0  # Unless it is 0, trees grow best first, as deep as the library allows.
    stored_bins: str = ""  # A folder where an earlier run has left the binned table.

    @property
    def name(self) -> str:
        parts = (
            self.library,
            "quantized" * self.quantized,
            f"top{TOP_VALUES}" * self.top_values,
            f"{self.sampling}-{self.rate:g}" * bool(self.sampling),
            f"{self.max_leaves}-leaves" * bool(self.max_leaves),
            "stored-bins" * bool(self.stored_bins),
        )
        return "-".join(filter(None, parts))


TOOLS = {
    tool.name: tool
    for tool in (
        Tool(HEADRACE),
        Tool("lightgbm"),
        Tool("lightgbm", quantized=True),
        Tool("lightgbm", top_values=True),
        Tool("lightgbm", quantized=True, top_values=True),
        Tool("xgboost"),
        Tool("xgboost", top_values=True),
        Tool("ydf"),
    )
}


def installed_version(library: str) -> str | None:
    if library == HEADRACE:  # A developer's build has no package metadata.
        import headrace

        return headrace.__version__
    # XGBoost is also published without its GPU code, under another name.
    for name in (library, f"{library}-cpu"):
        try:
            return version(name)
        except PackageNotFoundError:
            continue
    return None
