"""Runs each job against each fault, at seeded moments.

    build/venv/bin/python -m tests.faults.campaign FIRST_SEED COUNT

A seed chooses the job, the fault and the call that it meets. Threads may make their calls in
another order each time.
"""

import collections
import contextlib
import random
import sys
import tempfile
from pathlib import Path

from tests.faults.jobs import JOBS, prepare
from tests.faults.places import Disk, Store
from tests.faults.trial import Baseline, Trial
from tests.python import servers

FAULTS = {
    "disk": [
        *("kill", "power_cut", "full_disk", "failed_call", "broken_disk", "short_calls"),
        *("damage", "two_runs"),
    ],
    "store": ["flaky_store", "refusing_store", "kill_amid_request", "two_runs"],
}
CASES = [
    (name, place, fault)
    for place, faults in FAULTS.items()
    for fault in faults
    for name, job in JOBS.items()
    if fault != "damage" or job.is_snapshot
]


@contextlib.contextmanager
def campaign(root):
    """Yield a function that tries a case with a seed, and raises AssertionError at a loss."""
    disk, baselines = Disk(root), {}
    prepare(disk.data)
    (root / "server").mkdir()
    with servers.s3(root / "server") as (_, variables, files):
        places = {"disk": disk, "store": Store(disk, variables, files)}

        def attempt(name, place, fault, seed):
            if (name, place) not in baselines:
                kept = Path(tempfile.mkdtemp(dir=root)) / "before"
                baselines[name, place] = Baseline(JOBS[name], places[place], kept)
            trial = Trial(baselines[name, place], random.Random(seed))
            try:
                getattr(trial, fault)()
                trial.recover()
            finally:
                disk.forget_runs()

        yield attempt


def main(first, count, only=""):
    counts, failures = collections.Counter(), 0
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root, campaign(Path(root)) as attempt:
        for seed in range(int(first), int(first) + int(count)):
            case = CASES[seed % len(CASES)]
            if only not in (name := ", ".join(case)):
                continue
            counts[case[1:]] += 1
            try:
                attempt(*case, seed)
            except AssertionError as error:
                failures += 1
                print(f"Seed {seed}, {name}: {str(error)[-600:]}", flush=True)
    for (place, fault), tried in counts.items():
        print(f"{place}, {fault}: {tried}")
    print(f"{counts.total()} faults, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
