"""Measure Headrace beside its peers: Markdown on stdout, progress on stderr, and a JSON file.

A missed target is a result. The exit code is 1 only if a run failed.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks import tables, tools
from benchmarks.bench import HEADRACE_COMMAND, Bench
from benchmarks.results import Results, describe, machine
from benchmarks.suites import (
    accuracy,
    checkpoint,
    embedding,
    hard,
    loader,
    memory,
    neural,
    predict,
    random_forest,
    sampling,
    scale,
    spark,
    speed,
    tuning,
    workers,
    workflow,
)

SUITES = {
    "speed": speed.run,
    "sampling": sampling.run,
    "hard": hard.run,
    "predict": predict.run,
    "memory": memory.run,
    "checkpoint": checkpoint.run,
    "accuracy": accuracy.run,
    "random-forest": random_forest.run,
    "tuning": tuning.run,
    "loader": loader.run,
    "workflow": workflow.run,
    "embedding": embedding.run,
    "neural": neural.run,
    "workers": workers.run,
    "spark": spark.run,
    "scale": scale.run,
}
HEADRACE_ONLY = SUITES.keys() - {"speed", "sampling", "hard", "predict", "accuracy"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    for flag, names in (("--tools", tools.TOOLS), ("--tables", tables.TRAIN_ROWS)):
        add(flag, type=_names, default=list(names), metavar="A,B", help=f"of {', '.join(names)}")
    add("--scale", type=float, default=1.0, help="multiplies the synthetic tables' rows")
    add("--peer-limit", type=float, default=480.0, metavar="SECONDS", help="default: 480")
    add("--data", type=Path, default=Path("build/bench"), help="keeps tables and models")
    add("--json", type=Path, metavar="FILE", help="by default in the data folder")
    add("--resume", action="store_true", help="skip the suites that this file has for this code")
    args = parser.parse_args()

    for what, known in (("suites", SUITES), ("tools", tools.TOOLS), ("tables", tables.TRAIN_ROWS)):
        if unknown := [name for name in getattr(args, what) if name not in known]:
            parser.error(f"unknown {what}: {', '.join(unknown)}. Choose from {', '.join(known)}.")
    if not 0.001 <= args.scale < float("inf"):
        parser.error(f"--scale is {args.scale}, but must be a number from 0.001 up.")
    if not args.peer_limit > 0:
        parser.error(f"--peer-limit is {args.peer_limit}, but must be above 0.")
    way_out = "Run `make bench`, or leave it out with --tools."
    if tools.HEADRACE in args.tools and not HEADRACE_COMMAND.exists():
        parser.error(f"{HEADRACE_COMMAND} does not exist. {way_out}")
    for name in args.tools:
        if tools.installed_version(tools.TOOLS[name].library) is None:
            parser.error(f"{tools.TOOLS[name].library} is not installed. {way_out}")
    return args


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(text.split(",")))


def heading(setup: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in setup["versions"].items())
    lines = [
        "# Benchmarks\n",
        f"- {machine()}, {setup['threads']} threads.",
        f"- {versions}.",
        f"- A peer is stopped after {setup['peer_limit_seconds']:g} seconds.",
    ]
    if setup["scale"] != 1:
        lines.append(f"- **Rows were scaled by {setup['scale']:g}. Targets are for full size.**")
    if setup["tools_left_out"]:
        lines.append(f"- **Left out: {', '.join(setup['tools_left_out'])}.**")
    return "\n".join(lines) + "\n"


def run_suite(bench: Bench, suite: str) -> dict[str, Any]:
    start, earlier_failures, sections = time.monotonic(), len(bench.failures), []
    for section in SUITES[suite](bench):
        print(section.markdown(), flush=True)
        sections.append(section.json())
    seconds = time.monotonic() - start
    return {"seconds": seconds, "sections": sections, "failures": bench.failures[earlier_failures:]}


def main() -> int:
    args = parse_arguments()
    # Every tool gets the same CPUs, however many threads it starts for reading.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: tools.THREADS])
    chosen = [tools.TOOLS[name] for name in args.tools]
    bench = Bench(args.data.resolve(), chosen, args.tables, args.scale, args.peer_limit)
    name = "some-results.json" if args.suites else "results.json"  # So as to keep a whole run's.
    try:
        results = Results(args.json or bench.data / name, describe(bench), args.resume)
    except ValueError as error:
        print(f"Cannot resume: {error}", file=sys.stderr)
        return 2
    print(heading(results.setup), flush=True)
    for suite in args.suites or SUITES:
        if suite in results.suites:
            print(*(each["markdown"] for each in results.suites[suite]["sections"]), sep="\n")
        elif suite in HEADRACE_ONLY and not bench.has(tools.HEADRACE):
            print(f"Skipped {suite}, which measures only Headrace.\n")
        else:
            results.add(suite, run_suite(bench, suite))
    print(f"The results are in {results.path}", file=sys.stderr)
    if bench.failures:
        print(f"Failed: {'; '.join(bench.failures)}", file=sys.stderr)
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
