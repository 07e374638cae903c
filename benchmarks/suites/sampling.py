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
    "xgboost": ["gradient_based"],
}
NOTE = (
    f"As for training speed. Each way of sampling tries the rates {RATES} in turn, until its AUC "
    f"is within {AUC_MARGIN} of the best without sampling. Only such runs count for the target."
)


def run(bench: Bench) -> Iterator[Section]:
    if "dense" not in bench.kinds:
        return
    race = Race(bench, bench.train_table("dense"), bench.test_table("dense"))
    entrants = [tool for tool in bench.tools if tool.name in METHODS]
    for tool in entrants:
        race.enter(tool)
    best = max(race.scores.values(), default=1.0)
    for tool in entrants:
        for method in METHODS[tool.name]:
            for rate in RATES:
                race.enter(sampled := replace(tool, sampling=method, rate=rate))
                if race.scores.get(sampled, 0) >= best - AUC_MARGIN:
                    break

    def fastest(is_ours: bool, least_auc: float) -> float | None:
        times = (
            time
            for tool, time in race.seconds.items()
            if (tool.library == HEADRACE) == is_ours and race.scores[tool] >= least_auc
        )
        return min(times, default=None)

    speedup = ratio(fastest(False, best - AUC_MARGIN), fastest(True, best - AUC_MARGIN))
    target = Target("Fastest peer's time over Headrace's", speedup, "at least", 5)
    yield race.section(f"Training speed with sampling: {race.table.title}", NOTE, [target])
