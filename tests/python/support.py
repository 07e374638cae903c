"""Tables to learn from, and ways to run the command and Python as a user would."""

import json
import re
import subprocess
import sys
import sysconfig
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import headrace as hr

ROOT = Path(__file__).resolve().parents[2]
COMMAND = Path(sysconfig.get_path("scripts")) / "headrace"
MIB = 1 << 20
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def make_table(rows, seed=0, label="binary"):
    """Numbers, gaps, text and booleans, with a label `y` that depends on all but `noise`."""
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows)).round(4)
    count = random.poisson(30, rows)
    city = random.integers(0, 40, rows)
    flag = random.random(rows) < 0.3
    score = 2 * a + np.sin(3 * b) + (count - 30) / 6 + 2 * np.cos(city * 2.4) + flag
    score += random.normal(size=rows)
    b[random.random(rows) < 0.1] = np.nan
    y = {
        "binary": (score > 0).astype(np.int64),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(score, [-1.5, 1.5])],
        "regression": score.round(4),
    }[label]
    cities = np.array([f"city {i}" for i in range(40)])[city]
    return {"a": a, "b": b, "noise": noise, "count": count, "city": cities, "flag": flag, "y": y}


def take(table, rows):
    return {name: values[rows] for name, values in table.items()}


def write(table, path, **options):
    arrow = pa.table({name: pa.array(values, from_pandas=True) for name, values in table.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(arrow, path)
    else:
        pyarrow.parquet.write_table(arrow, path, **options)
    return path


def fit(data, validation_data=None, **options):
    learner = hr.GradientBoostedTrees(**{"label": "y", "num_trees": 20, **options})
    return learner.train(data, validation_data, quiet=True)


def fingerprint(model):
    return (model if isinstance(model, hr.Model) else hr.Model.load(model)).describe()[
        "fingerprint"
    ]


def command_line(*words, **flags):
    """`num_trees=3` becomes `--num-trees 3`, and `quiet=True` becomes `--quiet`."""
    line = [str(COMMAND), *map(str, words)]
    for name, value in flags.items():
        line += ["--" + name.replace("_", "-")] + ([] if value is True else [str(value)])
    return line


def run(*words, status=0, process=None, **flags):
    result = subprocess.run(command_line(*words, **flags), **PIPES | (process or {}))
    assert status is None or result.returncode == status, result.stderr
    return result


def train(data, output, **flags):
    return run("train", data, **{"label": "y", "output": output, **flags})


def inspect(path):
    return json.loads(run("inspect", path, json=True).stdout)


def error_of(result):
    """Return the one error line, which must be the last thing said."""
    lines = result.stderr.splitlines()
    assert [line for line in lines if line.startswith("Error: ")] == lines[-1:] != [], lines
    assert not result.stdout
    return lines[-1]


def needed_memory(message):
    """Return the largest size that a refusal names."""
    return max(int(size) for size in re.findall(r"(\d+)MiB", message))


@contextmanager
def started(line, **options):
    """Run a process in the background, and leave none behind."""
    with subprocess.Popen(line, **PIPES | options) as process:
        try:
            yield process
        finally:
            process.kill()


def script(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run_script(code, *arguments):
    result = subprocess.run(script(code, *arguments), **PIPES, timeout=200)
    assert result.returncode == 0, result.stderr
    return result


def wait_until(condition, process):
    """Return whether `condition` came true while `process` ran."""
    while process.poll() is None:
        if condition():
            return True
        time.sleep(0.002)
    return False


def manifests(checkpoint):
    try:
        return {path.name for path in checkpoint.iterdir() if path.name.startswith("manifest-")}
    except FileNotFoundError:
        return set()


def wait_for_checkpoints(checkpoint, process, count=2):
    """Return whether `count` new manifests appeared. All but the last are then complete."""
    old, seen = manifests(checkpoint), set()

    def enough():
        seen.update(manifests(checkpoint) - old)
        return len(seen) >= count

    return wait_until(enough, process)


def resumed_step(stderr):
    found = re.search(r"Resuming from\D*?([\d,]+)", re.sub(r"'[^']*'", "", stderr))
    return int(found[1].replace(",", "")) if found else 0
