"""`memory` bounds the command's peak resident size, and the growth of a Python call."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import headrace as hr
from tests.python.support import (
    MIB,
    PIPES,
    command_line,
    error_of,
    fingerprint,
    inspect,
    needed_memory,
    resumed_step,
    run,
    run_script,
    train,
)

OPTIONS = {"label": "y", "num_trees": 2, "max_depth": 4}

# A child starts with its parent's peak, so the parent has to be small.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""

GROWTH = f"""
import sys, headrace as hr
def status(key):
    return next(int(l.split()[1]) * 1024 for l in open("/proc/self/status") if l.startswith(key))
data, budget, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
resources = dict(memory=budget, threads=2)
before = status("VmRSS")
model = hr.GradientBoostedTrees(**{OPTIONS}).train(data, **resources)
print(status("VmHWM") - before)
before = status("VmRSS")
model.predict_to_file(data, folder + "/out.parquet", **resources)
print(status("VmHWM") - before)
model.save(folder + "/python")
"""


def peak(*words, **flags):
    line = [sys.executable, "-S", "-c", LAUNCHER, *command_line(*words, threads=2, **flags)]
    result = subprocess.run(line, **PIPES)
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1])


def written_bytes():
    with open("/proc/self/io") as file:
        return int(dict(map(str.split, file))["wchar:"])


def numbers(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    table = {f"x{i}": random.random(rows, np.float32) for i in range(columns)}
    y = table["x0"] + table["x1"] + random.random(rows, np.float32) > 1.5
    return pa.table(table | {"y": y})


def one_row_group(table, path):
    pq.write_table(table, path, row_group_size=len(table), use_dictionary=False, compression="none")
    assert pq.read_metadata(path).num_row_groups == 1
    return path


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def assert_stays_within(budget, data, folder, unlimited=None):
    assert peak("train", data, output=folder / "m", memory=budget, **OPTIONS) < budget
    output = folder / "out.parquet"
    assert peak("predict", folder / "m", data, output=output, memory=budget) < budget
    assert peak("evaluate", folder / "m", data, memory=budget) < budget
    free = peak("train", unlimited or data, output=folder / "free", **OPTIONS)
    assert fingerprint(folder / "m") == fingerprint(folder / "free")
    return free


def test_one_giant_row_group_in_the_command_and_in_python(folder):
    budget = 96 * MIB
    data = one_row_group(numbers(1_500_000, 40), folder / "t.parquet")
    assert data.stat().st_size > 2 * budget
    assert assert_stays_within(budget, data, folder) > budget
    growths = run_script(GROWTH, data, budget, folder).stdout.split()
    assert [int(growth) < budget for growth in growths] == [True, True], growths
    assert fingerprint(folder / "python") == fingerprint(folder / "m")


def test_the_least_budget_that_is_accepted_is_kept(long_path, folder):
    refused = train(long_path, folder / "m", memory="1MiB", threads=2, status=1, **OPTIONS)
    budget = needed_memory(error_of(refused)) * MIB
    assert peak("train", long_path, output=folder / "m", memory=budget, **OPTIONS) < budget


def test_a_csv_file_with_a_million_distinct_strings(folder):
    table = numbers(1_000_000, 2)
    ids = pa.array(np.random.default_rng(1).integers(0, 2**62, len(table))).cast(pa.string())
    users = pc.binary_join_element_wise("user with a long name", ids, ids, " ")
    pyarrow.csv.write_csv(table.append_column("user", users), folder / "t.csv")
    assert_stays_within(96 * MIB, folder / "t.csv", folder)


def test_a_wide_table(folder):
    data = one_row_group(numbers(50_000, 1000), folder / "t.parquet")
    assert assert_stays_within(96 * MIB, data, folder) > 96 * MIB


@pytest.mark.parametrize("rows", [8_000_000, pytest.param(40_000_000, marks=pytest.mark.slow)])
def test_three_columns_and_more_row_state_than_fits(folder, rows):
    budget = 96 * MIB
    table = numbers(rows, 2)
    (folder / "parts").mkdir()
    for index in range(50):
        part = table.slice(index * rows // 50, rows // 50)
        one_row_group(part, folder / f"parts/{index:02}.parquet")
    data = one_row_group(table, folder / "t.parquet")
    assert assert_stays_within(budget, data, folder, unlimited=folder / "parts") > budget


@pytest.mark.slow
def test_data_ten_times_the_budget(folder):
    budget = 128 * MIB
    data = one_row_group(numbers(8_500_000, 40), folder / "t.parquet")
    assert data.stat().st_size > 10 * budget
    assert assert_stays_within(budget, data, folder) > 2 * budget


def test_numeric_columns_are_not_copied():
    code = """
        import numpy as np, pandas as pd, resource, headrace as hr
        hr.Dataset({"x": [1]})
        table = {"x": np.ones(16 << 20), "y": np.ones(16 << 20, np.int64)}
        frame = pd.DataFrame(table, copy=False)
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        before = resident()
        kept = [hr.Dataset(table), hr.Dataset(frame)]
        print(resident() - before)
    """
    assert int(run_script(code).stdout) < 16 * MIB


def test_scratch_is_left_empty(folder):
    data = one_row_group(numbers(1_000_000, 30), folder / "t.parquet")
    (folder / "scratch").mkdir()
    learner = hr.GradientBoostedTrees(**OPTIONS)
    before = written_bytes()
    learner.train(data, memory="56MiB", threads=2, scratch=folder / "scratch", quiet=True)
    assert written_bytes() - before > MIB
    assert not list((folder / "scratch").iterdir())


def test_a_model_that_outgrows_the_budget_is_saved_and_the_figure_does(folder):
    random = np.random.default_rng(0)
    table = pa.table({name: random.random(20_000) for name in ("a", "b", "c", "y")})
    data = one_row_group(table, folder / "t.parquet")
    flags = {"label": "y", "num_trees": 250, "max_depth": 13, "min_examples": 1, "l2": 0}
    flags |= {"validation_ratio": 0, "learning_rate": 0.2, "checkpoint": folder / "c"}
    refused = train(data, folder / "m", memory="72MiB", threads=2, status=1, **flags)
    assert "hold the trees" in error_of(refused)
    assert 0 < inspect(folder / "c")["step"] < 250
    budget = needed_memory(error_of(refused)) * MIB
    assert peak("train", data, output=folder / "m", memory=budget, **flags) < budget
    # Resuming takes no more memory than the run did.
    again = train(data, folder / "again", memory=budget, threads=2, **flags)
    assert resumed_step(again.stderr) == 250
    train(data, folder / "free", **flags | {"checkpoint": folder / "c2"})
    assert fingerprint(folder / "m") == fingerprint(folder / "free")

    message = error_of(run("evaluate", folder / "m", data, memory="56MiB", status=1))
    assert "load the model" in message
    budget = needed_memory(message) * MIB
    assert peak("evaluate", folder / "m", data, memory=budget) < budget


def test_long_categories_stay_apart_and_within_the_budget(folder):
    kinds = np.arange(1000) % 250
    values = pa.array(["x" * 30_000 + str(kind) for kind in range(250)]).take(kinds)
    table = pa.table({f"c{i}": values for i in range(12)} | {"y": kinds % 2 == 0})
    pq.write_table(table, folder / "t.parquet")
    budget = 128 * MIB
    flags = {"label": "y", "num_trees": 20, "min_examples": 1, "validation_ratio": 0}
    assert peak("train", folder / "t.parquet", output=folder / "m", memory=budget, **flags) < budget
    assert hr.Model.load(folder / "m").evaluate(folder / "t.parquet")["auc"] > 0.99


def test_many_classes_go_to_csv_in_a_small_budget(folder):
    kinds = np.arange(2700) % 900
    data = one_row_group(pa.table({"x": kinds, "y": kinds}), folder / "t.parquet")
    train(data, folder / "m", task="classification", num_trees=1, validation_ratio=0)
    budget = 128 * MIB
    assert peak("predict", folder / "m", data, output=folder / "p.csv", memory=budget) < budget


def test_how_the_libraries_are_cached_does_not_change_the_peak(folder):
    """Newer kernels cache a file in blocks as large as its writes, and map whole blocks."""
    data = one_row_group(numbers(400_000, 20), folder / "t.parquet")
    command = Path(command_line()[0]).resolve()
    built = command.parents[1]
    peaks = []
    for block in (4096, 64 * MIB):
        copy = folder / str(block)
        for path in [command, built / "lib/libheadrace.so", *built.glob("lib/headrace/*")]:
            target = copy / path.relative_to(built)
            target.parent.mkdir(parents=True, exist_ok=True)
            with path.open("rb") as source, target.open("wb", buffering=0) as file:
                shutil.copyfileobj(source, file, block)
            target.chmod(0o755)
        words = command_line("train", data, output=copy / "m", threads=1, **OPTIONS)[1:]
        line = [sys.executable, "-S", "-c", LAUNCHER, copy / "bin/headrace", *words]
        peaks.append(int(subprocess.run(line, check=True, **PIPES).stdout))
    assert abs(peaks[1] - peaks[0]) < 6 * MIB
