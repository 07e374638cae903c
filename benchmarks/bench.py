"""One run of the benchmarks: its settings, and the models that its suites share."""

import json
import math
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from benchmarks import tables, tools
from benchmarks.measure import Run, measure
from benchmarks.tables import Table
from benchmarks.tools import HEADRACE, Tool

HEADRACE_COMMAND = Path(sys.executable).with_name("headrace")
DEEPEST = 15
HEADRACE_OPTIONS = {
    "label": tables.LABEL,
    "num-trees": tools.NUM_TREES,
    "max-depth": tools.MAX_DEPTH,
    "learning-rate": tools.LEARNING_RATE,
    "min-examples": tools.MIN_EXAMPLES,
    "l1": 0,
    "l2": tools.L2,
    "subsample": 1,
    "colsample-bytree": 1,
    "validation-ratio": 0,
    "target-statistics": 0,  # The peers of these suites have none.
}


def headrace_flags(tool: Tool) -> list[str]:
    flags = []
    if tool.sampling:
        flags += [f"--sampling={tool.sampling}", f"--subsample={tool.rate}"]
    if tool.max_leaves:
        flags += [f"--max-leaves={tool.max_leaves}", f"--max-depth={DEEPEST}"]
    if tool.stored_bins:
        flags += [f"--cache={tool.stored_bins}"]
    return flags


@dataclass(frozen=True)
class Trained:
    run: Run
    model: Path


@dataclass
class Bench:
    data: Path
    tools: list[Tool]
    kinds: list[str]
    scale: float
    peer_limit: float
    failures: list[str] = field(default_factory=list)
    _trained: dict[Path, Trained] = field(default_factory=dict)

    def has(self, library: str) -> bool:
        return any(tool.library == library for tool in self.tools)

    def tools_for(self, kind: str) -> list[Tool]:
        return [tool for tool in self.tools if kind == "clicks" or not tool.top_values]

    def train_table(self, kind: str) -> Table:
        rows = round(tables.TRAIN_ROWS[kind] * self.scale)
        return Table(self.data, kind, rows, tables.TRAIN_SEED)

    def test_table(self, kind: str) -> Table:
        rows = round(tables.TEST_ROWS[kind] * self.scale)
        return Table(self.data, kind, rows, tables.TEST_SEED)

    def train(self, tool: Tool, table: Table, limit: float = math.inf) -> Trained:
        """Train from the files, at most once in a run. `limit` may lower that for peers."""
        if tool.library == HEADRACE:
            return self.train_headrace(table, *headrace_flags(tool))
        model = self.peer_model(tool, table)
        if model not in self._trained:
            model.parent.mkdir(parents=True, exist_ok=True)
            model.unlink(missing_ok=True)
            run = self._work("train", tool, model, table, limit=min(limit, self.peer_limit))
            self._trained[model] = Trained(replace(run, **run.answer), model)
        return self._trained[model]

    def store_bins(self, tool: Tool, table: Table) -> Tool:
        """Return the tool that starts from stored bins, if its library can store them."""
        if tool.library not in (HEADRACE, "lightgbm"):
            return tool
        folder = self.data / "bins" / table.name / tool.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        tool = replace(tool, stored_bins=str(folder))
        if tool.library == HEADRACE:
            self.train_headrace(table, *headrace_flags(tool), "--num-trees=1")
        else:
            self._work("store", tool, folder, table)
        tables.evict(folder)
        return tool

    def peer_model(self, tool: Tool, table: Table) -> Path:
        """Where a peer's model is kept, for later runs too. The file exists only when whole."""
        version = tools.installed_version(tool.library)
        cold = "-cold" * table.is_cold
        return self.data / "models" / table.name / f"{tool.name}-{version}{cold}.pickle"

    def train_headrace(self, table: Table, *flags: str) -> Trained:
        """Time the whole `headrace train` command, at most once in a run."""
        name = "".join((HEADRACE, *(flag.partition("/")[0] for flag in flags))).replace("=", "-")
        folder = self.data / "models" / table.name / name
        model = folder / "model"
        if model not in self._trained:
            # A checkpoint left by an interrupted run would be resumed, and flatter the time.
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            options = {f"--{key}": value for key, value in HEADRACE_OPTIONS.items()}
            options |= {"--task": "classification" if table.classes else "regression"}
            options |= dict(flag.split("=", 1) for flag in flags)
            arguments = [f"{key}={value}" for key, value in options.items()]
            run = self.headrace(
                " ".join(("train", table.name, *flags)),
                ["train", str(table.ready()), f"--output={model}", *arguments],
            )
            self._trained[model] = Trained(run, model)
        return self._trained[model]

    def headrace(self, title: str, arguments: Sequence[object]) -> Run:
        command = [str(HEADRACE_COMMAND), *map(str, arguments)]
        if not any(word.startswith("--threads=") for word in command):
            command.append(f"--threads={tools.THREADS}")
        return self.run(f"headrace {title}", command)

    @contextmanager
    def folder(self, name: str) -> Iterator[Path]:
        """Give an empty folder, since a checkpoint left behind would flatter the time."""
        folder = self.data / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder)

    def score(self, tool: Tool, model: Path, test: Table) -> float | None:
        """Return the table's metric, as scikit-learn computes it from the tool's predictions."""
        return self._work("score", tool, model, test).answer.get("score")

    def prediction_rates(self, tool: Tool, model: Path, test: Table) -> dict[str, float]:
        """Return rows a second for each form of input that the tool takes."""
        seconds = self._work("time", tool, model, test).answer.get("seconds_by_form", {})
        return {form: test.rows / best for form, best in seconds.items()}

    def _work(self, action: str, tool: Tool, model: Path, table: Table, **extra: float) -> Run:
        job = {
            "tool": asdict(tool),
            "model": str(model),
            "data": str(table.ready()),
            "classes": table.classes,
        }
        command = [sys.executable, "-m", "benchmarks.worker", action, json.dumps(job | extra)]
        return self.run(f"{tool.name} {action} {table.name}", command, extra.get("limit", math.inf))

    def run(self, title: str, command: Sequence[object], limit: float = math.inf) -> Run:
        print(f"{title}: ", end="", file=sys.stderr, flush=True)
        run = measure(command, limit)
        print(run.note or f"{run.seconds:.1f} s", file=sys.stderr)
        # For a peer's training, running out of time or memory is a result like any other.
        if not run.finished and not (run.stopped and math.isfinite(limit)):
            self.failures.append(title)
            print(run.stderr[-2000:], file=sys.stderr)
        return run
