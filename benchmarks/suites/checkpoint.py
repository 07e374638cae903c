"""The share of a run that goes to checkpoints, when one is written every second."""

import re
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.report import Section, Target

SUMMARY = re.compile(r"Wrote (\d+) checkpoints? in ([\d.]+) s \(([\d.]+)% of the time\)")


def run(bench: Bench) -> Iterator[Section]:
    if "dense" not in bench.kinds:
        return
    table = bench.train_table("dense")
    run = bench.train_headrace(table, "--checkpoint-interval=1").run
    section = Section(
        f"Checkpoints: {table.title}",
        {"Run, seconds": "{:.1f}", "Checkpoints": "{}", "Writing them, seconds": "{:.3f}"},
        note="A checkpoint every second, as counted and timed by `headrace train`.",
    )
    share = None
    if summary := SUMMARY.search(run.stderr):
        count = int(summary[1])
        section.rows.append([run.seconds, count, float(summary[2])])
        share = float(summary[3]) if count else None
    else:
        section.note += f" It printed no such summary ({run.note or 'the run finished'})."
    section.targets.append(Target("Share of the time", share, "under", 3, "{:.1f}%"))
    yield section
