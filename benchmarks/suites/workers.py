"""Two workers beside one, and collective calls beside PyTorch's own."""

import json
import re
import sys
from collections.abc import Iterator

from benchmarks import tools
from benchmarks.bench import HEADRACE_COMMAND, Bench
from benchmarks.measure import Run
from benchmarks.report import Section, Target, ratio

MIB = 1 << 20
MANY = 64
LINK_BYTES = 10e9 / 8
ESTIMATE = (
    f"The last two columns are an estimate, not a measurement: what each of {MANY} workers would "
    "send, and how long that takes at 10 Gbit/s, without latency."
)
ESTIMATE_COLUMNS = {f"Estimate for {MANY}, MiB": "{:.2f}", f"Estimate for {MANY}, ms": "{:.1f}"}
SENT = re.compile(r"Rank 0 sent ([\d,]+) bytes")


def run(bench: Bench) -> Iterator[Section]:
    yield _boosting(bench)
    yield _collectives(bench)


def _bytes_per_tree(run: Run) -> float | None:
    found = SENT.search(run.stderr)
    return int(found[1].replace(",", "")) / tools.NUM_TREES if found else None


def _for_many(on_two: float, on_eight: float | None = None) -> list[float]:
    """Of n workers, each sends (n - 1) / n of the sums, and a little to each of the others."""
    to_each = 0 if on_eight is None else max(on_eight - on_two * 7 / 4, 0) / (7 - 7 / 4)
    sent = (on_two - to_each) * 2 * (MANY - 1) / MANY + to_each * (MANY - 1)
    return [sent / MIB, 1000 * sent / LINK_BYTES]


def _boosting(bench: Bench) -> Section:
    columns = {"Table": "{}", "1 worker, s": "{:.1f}", "2 workers, s": "{:.1f}", "Ratio": "{:.2f}x"}
    section = Section(
        "Boosting on workers of one thread",
        columns | {"MiB a tree": "{:.2f}"} | ESTIMATE_COLUMNS,
        note=f"The whole command. Bytes are those that rank 0 of 2 sends. {ESTIMATE} It is fitted "
        "to the bytes of 2 and 8 workers.",
    )
    for kind in bench.kinds:
        table = bench.train_table(kind)
        one, two, eight = (
            bench.train_headrace(table, f"--workers={count}", "--threads=1").run
            for count in (1, 2, 8)
        )
        speedup = one.seconds / two.seconds if one.finished and two.finished else None
        sent = _bytes_per_tree(two)
        estimate = [None, None] if sent is None else _for_many(sent, _bytes_per_tree(eight))
        section.rows.append([kind, one.seconds, two.seconds, speedup, ratio(sent, MIB), *estimate])
        section.targets.append(Target(f"2 workers over 1, {kind}", speedup, "at least", 1.7))
    return section


def _collectives(bench: Bench) -> Section:
    meeting = bench.data / "torch-ranks"
    meeting.unlink(missing_ok=True)
    worker = [sys.executable, "-m", "benchmarks.collectives", str(meeting)]
    run = bench.run("collectives", [str(HEADRACE_COMMAND), "run", "-np", "2", *worker])
    columns = {"Call": "{}", "Headrace, ms": "{:.2f}", "PyTorch, ms": "{:.2f}", "Ratio": "{:.2f}x"}
    section = Section(
        "Collective calls on 2 workers",
        columns | {"MiB sent": "{:.2f}"} | ESTIMATE_COLUMNS,
        note="Over loopback, beside torch.distributed and DDP on Gloo, in turn and in the same "
        f"processes. A step is forward, backward and SGD. {ESTIMATE}",
    )
    results = json.loads(run.stdout.partition(":")[2]) if run.finished else {}
    for name, each in results.items():
        is_step = "parameters" in each
        title = f"step, {each['parameters']:,} weights" if is_step else f"allreduce, {name}"
        speedup = each["torch"] / each["headrace"]
        times = [1000 * each["headrace"], 1000 * each["torch"], speedup]
        section.rows.append([title, *times, each["bytes"] / MIB, *_for_many(each["bytes"])])
        section.targets.append(Target(f"PyTorch's time over ours, {title}", speedup, "at least", 1))
    return section
