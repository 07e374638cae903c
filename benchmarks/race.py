"""Several tools trained on one table, and scored on another."""

import math
from dataclasses import dataclass, field

from benchmarks.bench import Bench
from benchmarks.report import Cell, Section, Target, ratio
from benchmarks.tables import Table
from benchmarks.tools import HEADRACE, Tool

AUC_MARGIN = 0.001
LOSS_MARGIN = 0.005
SHORTEST_LIMIT = 10.0


@dataclass
class Race:
    bench: Bench
    table: Table
    test: Table
    rows: list[list[Cell]] = field(default_factory=list)
    # Of those that finished.
    seconds: dict[Tool, float] = field(default_factory=dict)
    scores: dict[Tool, float] = field(default_factory=dict)

    def enter(self, tool: Tool) -> None:
        # YDF takes many times as long as the others, and has lost once another peer has finished.
        peers = [time for other, time in self.seconds.items() if other.library != HEADRACE]
        limit = max(SHORTEST_LIMIT, min(peers)) if peers and tool.library == "ydf" else math.inf
        trained = self.bench.train(tool, self.table, limit)
        run = trained.run
        score = self.bench.score(tool, trained.model, self.test) if run.finished else None
        if score is not None:
            self.seconds[tool], self.scores[tool] = run.seconds, score
        self.rows.append([tool.name, run.seconds, run.peak_mib, score, run.note])

    def section(self, title: str, note: str, targets: list[Target]) -> Section:
        columns = {"Tool": "{}", "Seconds": "{:.2f}", "Peak MiB": "{:,.0f}"}
        columns |= {self.table.metric: "{:.5f}", "Note": "{}"}
        return Section(title, columns, self.rows, targets, note)

    def against_fastest(self, title: str, note: str, needed: float) -> Section:
        """Set Headrace beside the fastest peer for time, and beside the best for accuracy."""
        seconds = {_key(tool): time for tool, time in self.seconds.items()}
        ours = seconds.pop(HEADRACE, None)
        speedup = ratio(min(seconds.values(), default=None), ours)
        scores = {_key(tool): score for tool, score in self.scores.items()}
        targets = [
            Target("Fastest peer's time over Headrace's", speedup, "at least", needed),
            accuracy_target(scores, self.table.metric),
        ]
        return self.section(title, note, targets)


def _key(tool: Tool) -> str:
    return HEADRACE if tool.library == HEADRACE else tool.name


def accuracy_target(scores: dict[str, float], metric: str) -> Target:
    ours = scores.get(HEADRACE)
    peers = [score for name, score in scores.items() if name != HEADRACE]
    name = f"{metric} against the best peer's"
    if metric != "AUC":
        excess = ours / min(peers) - 1 if ours is not None and peers else None
        return Target(name, excess, "at most", LOSS_MARGIN, "{:+.2%}")
    lead = ours - max(peers) if ours is not None and peers else None
    return Target(name, lead, "at least", -AUC_MARGIN, "{:+.5f}")
