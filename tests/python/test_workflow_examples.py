"""The workflows for Criteo and Outbrain run as a user would run them."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.python.support import MIB, PIPES, ROOT, run_script

# Each step has a process of its own, without Keras, whose memory is not in the budget.
GROWTH = """
import runpy, sys
from pathlib import Path
import headrace as hr

def status(key):
    return next(int(l.split()[1]) * 1024 for l in open("/proc/self/status") if l.startswith(key))

example, folder, step, budget = runpy.run_path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]
workflow = None if step == "fit" else hr.Workflow.load(folder / "workflow")
before = status("VmRSS")
if step == "fit":
    example["make_workflow"](folder).fit(folder / "train.parquet", memory=budget)
elif step == "transform":
    workflow.transform(folder / "train.parquet").to_parquet(folder / "ready", memory=budget)
else:
    options = dict(batch_size=8192, shuffle=True, memory=budget)
    for batch in example["make_loader"](workflow, folder / "ready", **options):
        pass
print(status("VmHWM") - before)
"""


def run_example(name, folder, *flags):
    line = [sys.executable, ROOT / f"examples/{name}.py", f"--folder={folder}", *flags]
    result = subprocess.run(line, env=os.environ | {"KERAS_HOME": str(folder)}, **PIPES)
    assert result.returncode == 0, result.stderr
    return result.stdout


def auc_in(output):
    return float(re.search(r"^Test AUC: (.*)$", output, re.M)[1])


def test_criteo_writes_the_rows_that_pandas_makes_in_another_order(tmp_path):
    assert "20,000 shuffled rows" in run_example("criteo", tmp_path, "--rows=20000")
    expected, found = pd.read_parquet(tmp_path / "raw.parquet"), pd.read_parquet(tmp_path / "ready")
    ids, numbers = list(expected.filter(regex="^C")), list(expected.filter(regex="^I"))
    for name in ids:
        values = (
            expected[name].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        known = pd.Series(np.arange(3, 3 + len(values)), values.index)
        expected[name] = expected[name].map(known).fillna(1).astype("int64")
    clipped = expected[numbers].fillna(0).clip(lower=0)
    expected[numbers] = ((clipped - clipped.mean()) / clipped.std()).astype("float32")

    assert (len(ids), len(numbers)) == (26, 13)
    assert (found["C7"] != expected["C7"]).mean() > 0.9
    assert found["I1"].corr(found["label"]) > 0.05
    in_order = [each.sort_values(ids, ignore_index=True) for each in (found, expected)]
    pd.testing.assert_frame_equal(*in_order, check_like=True, atol=1e-6)


def test_outbrain_makes_its_features_and_learns_from_them(tmp_path):
    flags = ["--rows=40000", "--memory=128MiB", "--batch-size=512"]
    assert auc_in(run_example("outbrain", tmp_path, *flags)) > 0.7
    raw, ready = pd.read_parquet(tmp_path / "train.parquet"), pd.read_parquet(tmp_path / "ready")
    assert ready.shape == (40_000, 13 + 10 + 2 + 3 + 1)
    assert not ready.isna().any(axis=None)

    for name, width in (("country", 2), ("state", 5)):
        places = raw["geo_location"].str[:width].factorize()[0]
        assert np.array_equal(ready[f"geo_location_{name}"].factorize()[0], pd.factorize(places)[0])
    days = (raw["timestamp"] - raw["publish_time"]) / pd.Timedelta(days=1)
    assert (days < 0).any()
    assert (days > 3650).any()
    days = days.mask((days < 0) | (days > 3650), 0)
    expected = np.log1p(days.fillna(days.median()))
    np.testing.assert_allclose(ready["publish_time_days_since"], expected, rtol=1e-6)
    for name in ("TE_ad_id_clicked", "categories_similarity", "topics_similarity"):
        assert ready[name].corr(ready["clicked"]) > 0.1


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_outbrain_keeps_to_a_tenth_of_its_data(tmp_path):
    output = run_example("outbrain", tmp_path)
    assert auc_in(output) > 0.73
    budget = int(re.search(r"^Budget: (\d+)MiB", output, re.M)[1]) * MIB
    batches = pq.ParquetFile(tmp_path / "train.parquet").iter_batches()
    assert 10 * budget <= sum(batch.nbytes for batch in batches)
    for step in ("fit", "transform", "load"):
        example = ROOT / "examples/outbrain.py"
        growth = int(run_script(GROWTH, example, tmp_path, step, budget).stdout)
        assert growth < budget, step
    shutil.rmtree(tmp_path)
