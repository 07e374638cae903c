"""Wide&Deep beside PyTorch, and the latency of both kinds of model."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import latencies, networks, tools
from benchmarks.bench import HEADRACE_COMMAND, Bench
from benchmarks.report import Section, Target, ratio

# 26 embeddings, 13 numbers and 10 flags for gaps, padded to a multiple of 16.
INPUTS = 448
ROUNDS = 3
LIGHTGBM = "lightgbm-top254"


def run(bench: Bench) -> Iterator[Section]:
    folder = bench.data / "models" / bench.train_table("clicks").name / "networks"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    yield _training(bench, folder)
    yield _latency(bench, folder)


def _training(bench: Bench, folder: Path) -> Section:
    train, test = bench.train_table("clicks"), bench.test_table("clicks")
    section = Section(
        f"Wide&Deep: one epoch of {train.title}",
        {"Tool": "{}", "Rows/s": "{:,.0f}", "Of the products' limit": "{:.0%}", "AUC": "{:.4f}"},
        note=f"Best of {ROUNDS}, in turn. Headrace is timed from raw Parquet to the model, and "
        "PyTorch over batches that are coded, scaled and in memory. The limit is the rate of "
        "LIBXSMM's products alone.",
    )
    program = HEADRACE_COMMAND.resolve().with_name("headrace_product_bench")
    rates: dict[str, float] = {}
    limits, aucs = {"float32": 0.0, "bfloat16": 0.0}, {}
    for tool in ["pytorch", "float32", "bfloat16"] * ROUNDS:
        if tool in limits:
            shape = [tools.THREADS, tool, INPUTS, *networks.HIDDEN_UNITS]
            products = bench.run(f"products in {tool}", [program, *shape])
            limit = float(products.stdout) if products.finished else 0
            if not limit:
                continue
            limits[tool] = max(limits[tool], limit)
        arguments = [tool, train.warm(), test.warm(), folder / tool]
        command = [sys.executable, "-m", "benchmarks.networks", *arguments]
        if result := bench.run(f"Wide&Deep {tool}", command).answer:
            rates[tool] = max(rates.get(tool, 0), train.rows / result["seconds"])
            aucs[tool] = result["auc"]
    for tool, rate in rates.items():
        name = f"headrace, {tool}" if tool in limits else tool
        share = ratio(rate, limits.get(tool, limits["float32"]) or None)
        section.rows.append([name, rate, share, aucs[tool]])
    speedup = ratio(rates.get("float32"), rates.get("pytorch"))
    behind = None if speedup is None else aucs["pytorch"] - aucs["float32"]
    section.targets += [
        Target("Rate in float32 over PyTorch's", speedup, "at least", 3),
        Target("AUC below PyTorch's", behind, "at most", 0.002, "{:.4f}"),
    ]
    return section


def _latency(bench: Bench, folder: Path) -> Section:
    section = Section(
        "Latency of a call from Python, 99th percentile",
        {"Model": "{}", "Tool": "{}", "Rows": "{}", "Raw, µs": "{:,.0f}", "Ready, µs": "{:,.0f}"},
        note="Raw requests are dicts of lists, whose text the peers code with dicts. For the last "
        "column that is done beforehand. The peers get the better of one and two threads.",
    )
    table = bench.train_table("clicks")
    forests = {tools.HEADRACE: bench.train_headrace(table).model}
    if bench.has("lightgbm"):
        forests["lightgbm"] = bench.train(tools.TOOLS[LIGHTGBM], table).model
    models = {
        "Wide&Deep": {tools.HEADRACE: folder / "float32", "pytorch": folder / "pytorch"},
        "forest": forests,
    }
    for kind, paths in models.items():
        found = {}
        for tool, path in paths.items():
            arguments = [tool, path, bench.test_table("clicks").warm()]
            command = [sys.executable, "-m", "benchmarks.latencies", *arguments]
            found[tool] = bench.run(f"latency of {tool}, {kind}", command).answer
        ours = found.pop(tools.HEADRACE)
        for rows in map(str, latencies.CALLS):
            own = ours.get(rows, [None, None])
            section.rows.append([kind, tools.HEADRACE, rows, *own])
            for peer, times in found.items():
                other = times.get(rows, [None, None])
                section.rows.append([kind, peer, rows, *other])
                name = f"{kind}, calls of {rows}: latency over that of {peer}"
                section.targets.append(Target(name, ratio(own[0], other[0]), "under", 1))
    return section
