"""Training time on dense when every tool may sample its rows, at nearly the full accuracy."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.race import AUC_MARGIN, Race
from benchmarks.report import Section, Target, ratio
from benchmarks.tools import HEADRACE

RATES = (0.1, 0.2, 0.3, 0.5)
METHODS = {
    HEADRACE: ["minimal_variance"],
    "lightgbm": ["goss", "bagging"],
    "lightgbm-quantized": ["goss", "bagging"],
    "xgboost": ["gradient_based", "uniform"],
}
NOTE = (
    f"As for training speed. Each way of sampling tries the rates {RATES} in turn, until its AUC "
    f"is within {AUC_MARGIN} of that tool's without sampling. Only such runs count for the target, "
    "and Headrace's must also be that near to the best peer's."
)


def run(bench: Bench) -> Iterator[Section]:
    if "dense" not in bench.kinds:
        return
    race = Race(bench, bench.train_table("dense"), bench.test_table("dense"))
    entrants = [tool for tool in bench.tools if tool.name in METHODS]
    for tool in entrants:
        race.enter(tool)
    least = {tool: race.scores.get(tool, 1.0) - AUC_MARGIN for tool in entrants}
    best = max(least.values(), default=1.0)
    ours: list[float] = []
    peers = [time for tool, time in race.seconds.items() if tool.library != HEADRACE]
    for tool in entrants:
        is_ours = tool.library == HEADRACE
        for method in METHODS[tool.name]:
            for rate in RATES:
                race.enter(sampled := replace(tool, sampling=method, rate=rate))
                if race.scores.get(sampled, 0) >= (best if is_ours else least[tool]):
                    (ours if is_ours else peers).append(race.seconds[sampled])
                    break
    speedup = ratio(min(peers, default=None), min(ours, default=None))
    target = Target("Fastest peer's time over Headrace's", speedup, "at least", 5)
    yield race.section(f"Training speed with sampling: {race.table.title}", NOTE, [target])
