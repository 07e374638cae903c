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
# the value, or the probability of class 1.
Predictors = dict[str, Callable[[], NDArray[Any]]]


class Peer(Protocol):
    """Another library's model, with its encoding of the columns. It can be pickled."""

    def fit(self, data: Path, regression: bool, limit: float) -> None: ...

    def predictors(self, data: Path) -> Predictors: ...


class TooSlowError(Exception):
    """The trees built so far show that the run would end far beyond its time limit."""


@dataclass(frozen=True)
class Tool:
    library: str
    quantized: bool = False
    top_values: bool = False

    @property
    def name(self) -> str:
        return self.library + "-quantized" * self.quantized + f"-top{TOP_VALUES}" * self.top_values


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
