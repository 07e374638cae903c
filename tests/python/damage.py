"""Damages the stored samples in seeded ways, and mends their checksums so that the parsers see it.

Each must then work or raise a headrace.Error, without a crash, a hang or memory without bound:

    build/venv/bin/python -m tests.python.damage FIRST_SEED COUNT
"""

import collections
import json
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import xxhash

import headrace as hr
from tests.python.stored import SAMPLES, USES, use

ORIGINAL = max(SAMPLES.iterdir(), key=lambda folder: int(folder.name))
NUMBERS = [0, 1, 2, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
VALUES = [*NUMBERS, -1, 0.5, 1e300, None, True, "", "x", [], [0], [[]], {}, {"x": 1}]
MOST_BYTES = 1 << 30
MOST_SECONDS = 60


def damaged_bytes(data, draws):
    data, place = bytearray(data), draws.randrange(len(data) or 1)
    # Counts and kinds stand mostly at the start.
    place = draws.choice([place, place % 64])
    match draws.choice(["bit", "number", "number", "cut", "repeat"]):
        case "bit" if data:
            data[place] ^= 1 << draws.randrange(8)
        case "number":
            size = draws.choice([1, 4, 8])
            data[place : place + size] = draws.choice(NUMBERS).to_bytes(8, "little")[:size]
        case "cut":
            del data[place:]
        case _:
            data[place:place] = data[place : place + draws.randrange(1, 64)]
    return bytes(data)


def damaged_json(text, draws):
    def places(value):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    owner, key = draws.choice(list(places(whole := json.loads(text))))
    if draws.random() < 0.2:
        del owner[key]
    else:
        owner[key] = draws.choice(VALUES)
    return json.dumps(whole).encode()


def damage(path, draws):
    """Return the name of the file that it has changed."""
    if path.is_file():
        path.write_bytes(damaged_json(path.read_bytes(), draws))
        return path.name
    manifest = max(path.glob("manifest-*"))
    text = manifest.read_bytes().partition(b"\n")[2]
    listing = json.loads(text)
    if draws.random() < 0.3:
        chosen, text = manifest, damaged_json(text, draws)
    else:
        part = draws.choice(listing["parts"])
        chosen = max(path.glob(f"part-*-{part['name']}.hr"))
        data = chosen.read_bytes()
        data = (damaged_json if data.startswith(b'{"') else damaged_bytes)(data, draws)
        chosen.write_bytes(data)
        part |= {"size": len(data), "xxh3": xxhash.xxh3_64_hexdigest(data)}
        text = json.dumps(listing).encode()
    manifest.write_bytes(b"headrace-snapshot %s\n" % xxhash.xxh3_64_hexdigest(text).encode() + text)
    return chosen.name


def try_seed(seed, folder):
    """Print what it is about to try, and then how that has ended."""
    sample = list(USES)[seed % len(USES)]
    name = sample.split()[0]
    shutil.copy(ORIGINAL / "rows.csv", folder)
    (shutil.copytree if (ORIGINAL / name).is_dir() else shutil.copy)(ORIGINAL / name, folder / name)
    print(f"{sample}, {damage(folder / name, random.Random(seed))}: ", end="", flush=True)
    signal.alarm(MOST_SECONDS)
    try:
        use(folder, sample)
        ending = "worked"
    except hr.Error:
        ending = "refused"
    except Exception as error:
        ending = repr(error)[:200]
    # getrusage would count the peak of the process that has started this one.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]
    if int(peak) << 10 > MOST_BYTES:
        sys.exit("too much memory")
    print(ending, flush=True)


def try_seeds(first, last, folder):
    for seed in range(int(first), int(last)):
        try_seed(seed, Path(tempfile.mkdtemp(dir=folder)))


def campaign(first, count):
    """Return how many worked and were refused, and a line for each other."""
    counts, faults, seed = collections.Counter(), [], first
    while seed < first + count:
        with tempfile.TemporaryDirectory() as folder:
            code = "import sys, tests.python.damage as own; own.try_seeds(*sys.argv[1:])"
            last = min(first + count, seed + 500)
            line = [sys.executable, "-c", code, str(seed), str(last), folder]
            result = subprocess.run(line, capture_output=True, cwd=SAMPLES.parents[1])
        assert result.stdout, result.stderr
        for said in result.stdout.decode().splitlines():
            ending = said.partition(": ")[2] or f"{result.returncode} {result.stderr[-200:]}"
            if ending in ("worked", "refused"):
                counts[ending] += 1
            else:
                faults.append(f"Seed {seed}, {said.partition(': ')[0]}: {ending}")
            seed += 1
    return counts, faults


if __name__ == "__main__":
    counts, faults = campaign(*map(int, sys.argv[1:]))
    print(
        *faults,
        f"{counts['worked']} worked, {counts['refused']} refused, {len(faults)} faults",
        sep="\n",
    )
    sys.exit(bool(faults))
