"""Training time from a file path to a model, beside the peers and at their accuracy."""

from collections.abc import Iterator

from benchmarks import tools
from benchmarks.bench import Bench
from benchmarks.race import Race
from benchmarks.report import Section

NOTE = (
    f"{tools.NUM_TREES} trees of depth {tools.MAX_DEPTH}, no sampling, a warm page cache. Headrace "
    "is the whole command, with checkpoints. The peers' times leave out imports and saving."
)
CLICKS_NOTE = (
    f" YDF and the top{tools.TOP_VALUES} runs keep each column's {tools.TOP_VALUES} most frequent "
    "values."
)
TARGETS = {"dense": 3, "wide": 2.5, "clicks": 2.5}


def run(bench: Bench) -> Iterator[Section]:
    for kind in bench.kinds:
        race = Race(bench, bench.train_table(kind), bench.test_table(kind))
        for tool in bench.tools_for(kind):
            race.enter(tool)
        note = NOTE + CLICKS_NOTE * (kind == "clicks")
        yield race.against_fastest(f"Training speed: {race.table.title}", note, TARGETS[kind])
