"""Training time from a file path to a model, beside the peers and at their accuracy."""

from collections.abc import Iterator

from benchmarks import tools
from benchmarks.bench import Bench
from benchmarks.report import Section, Target, ratio

NOTE = (
    f"{tools.NUM_TREES} trees of depth {tools.MAX_DEPTH}, no sampling, a warm page cache. Headrace "
    "is the whole command, with checkpoints. The peers' times leave out imports and saving."
)
CLICKS_NOTE = (
    f" YDF and the top{tools.TOP_VALUES} runs keep each column's {tools.TOP_VALUES} most frequent "
    "values."
)


def run(bench: Bench) -> Iterator[Section]:
    for kind in bench.kinds:
        yield _compare(bench, kind)


def _compare(bench: Bench, kind: str) -> Section:
    table, test = bench.train_table(kind), bench.test_table(kind)
    metric = "RMSE" if table.is_regression else "AUC"
    section = Section(
        f"Training speed: {table.title}",
        {"Tool": "{}", "Seconds": "{:.1f}", "Peak MiB": "{:,.0f}", metric: "{:.5f}", "Note": "{}"},
        note=NOTE + CLICKS_NOTE * (kind == "clicks"),
    )
    seconds: dict[str, float] = {}
    scores: dict[str, float] = {}
    for tool in bench.tools_for(kind):
        trained = bench.train(tool, table)
        run = trained.run
        score = bench.score(tool, trained.model, test) if run.finished else None
        if run.finished:
            seconds[tool.name] = run.seconds
        if score is not None:
            scores[tool.name] = score
        section.rows.append([tool.name, run.seconds, run.peak_mib, score, run.note])

    ours = seconds.pop(tools.HEADRACE, None)
    speedup = ratio(min(seconds.values(), default=None), ours)
    section.targets = [
        Target("Fastest peer's time over Headrace's", speedup, "at least", 2),
        accuracy_target(scores, table.is_regression),
    ]
    return section


def accuracy_target(scores: dict[str, float], regression: bool) -> Target:
    ours = scores.get(tools.HEADRACE)
    peers = [score for name, score in scores.items() if name != tools.HEADRACE]
    if regression:
        excess = ours / min(peers) - 1 if ours is not None and peers else None
        return Target("RMSE against the best peer's", excess, "at most", 0.005, "{:+.2%}")
    lead = ours - max(peers) if ours is not None and peers else None
    return Target("AUC against the best peer's", lead, "at least", -0.001, "{:+.5f}")
