"""Embedding tables beside hash maps, PyTorch's own layer and plain files."""

import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.bench import HEADRACE_COMMAND, Bench
from benchmarks.report import Section, Target, ratio

KEYS = 10_000_000
STORED_KEYS = 1 << 24  # 2 GiB of rows.
TRIES = 3
TABLES = ("headrace", "libcuckoo", "absl", "gather")
RATES = ("insert", "uniform", "zipf")


def run(bench: Bench) -> Iterator[Section]:
    keys = round(KEYS * bench.scale)
    yield _speed(bench, keys)
    yield _training(bench, keys)
    yield _storage(bench, round(STORED_KEYS * bench.scale))


def _speed(bench: Bench, keys: int) -> Section:
    section = Section(
        f"Tables: {keys:,} keys",
        {"Table": "{}", **dict.fromkeys(map(str.title, RATES), "{:.1f}"), "Peak MiB": "{:,.0f}"},
        note="Millions of keys a second, for rows of 32 floats in batches of 65,536. The best of "
        f"{TRIES} runs.",
    )
    program = HEADRACE_COMMAND.resolve().with_name("headrace_table_bench")
    rates: dict[tuple[str, str], float] = {}
    for name in TABLES:
        runs = [bench.run(f"{name} table", [str(program), name, str(keys)]) for _ in range(TRIES)]
        if all(each.finished for each in runs):
            for rate in RATES:
                rates[name, rate] = max(each.answer[rate] for each in runs) / 1e6
            section.rows.append([name, *(rates[name, rate] for rate in RATES), runs[0].peak_mib])

    def target(rate: str, peer: str, bound: float) -> Target:
        lead = ratio(rates.get(("headrace", rate)), rates.get((peer, rate)))
        return Target(f"{rate.title()} rate over {peer}", lead, "at least", bound)

    bounds = {"libcuckoo": 6, "absl": 1, "gather": 0.5}
    section.targets = [target(rate, *each) for each in bounds.items() for rate in RATES[1:]]
    section.targets.append(target("insert", "libcuckoo", 10))
    return section


def _use(bench: Bench, name: str, keys: int) -> Any:
    arguments = [name, str(keys), str(bench.data / "embedding")]
    return bench.run(name, [sys.executable, "-m", "benchmarks.embeddings", *arguments]).answer


def _training(bench: Bench, keys: int) -> Section:
    section = Section(
        "Tables: a step in PyTorch",
        {"Layer": "{}", "Milliseconds": "{:.1f}"},
        note="The median step of Adagrad on 4,096 bags of 16 uniform keys, under a linear layer.",
    )
    for name in ("DynamicEmbeddingBag", "nn.EmbeddingBag"):
        if result := _use(bench, name, keys):
            section.rows.append([name, 1000 * result["seconds"]])
    return section


def _storage(bench: Bench, keys: int) -> Section:
    section = Section(
        f"Tables: saving {keys:,} keys",
        {"What": "{}", "Seconds": "{:.2f}"},
        note="Beside writing and syncing as many bytes, and reading them into one array. A cold "
        "read is from the disk, and the others are from the page cache. The best of 3.",
    )
    if result := _use(bench, "storage", keys):
        seconds = result["seconds"]
        quarter = (_use(bench, "storage", keys // 4) or {"seconds": {}})["seconds"]
        section.rows = [[name, value] for name, value in seconds.items()]
        pairs = (("save", "write"), ("load", "read"), ("cold load", "cold read"))
        section.targets = [
            Target("Peak over the rows' bytes, while growing", result["ratio"], "at most", 1.4),
            Target("Saving adds", result["saving_mib"], "under", 64, "{:.0f} MiB"),
            Target("Loading adds", result["loading_mib"], "under", 64, "{:.0f} MiB"),
            *(
                Target(
                    f"Rate of {ours} over {plain}", seconds[plain] / seconds[ours], "at least", 0.7
                )
                for ours, plain in pairs
            ),
            *(
                Target(
                    f"Time to {name} over that for a quarter",
                    ratio(seconds[name], quarter.get(name)),
                    "under",
                    5,
                )
                for name in ("save", "load")
            ),
        ]
    return section
