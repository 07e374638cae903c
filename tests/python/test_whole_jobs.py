"""The examples that take raw data all the way to a judged model."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd

import headrace as hr
from tests.python.support import PIPES, ROOT, inspect, run, script

EXAMPLES = ROOT / "examples"

# The worker counts its own steps, so the kill lands at the same one on any machine.
KILLED_AT_STEP_30 = """
import itertools, os, runpy, signal, sys
from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)

def kill(*_):
    if next(steps) == 30 and os.environ["HOROVOD_RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)

register_optimizer_step_post_hook(kill)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def number_after(words, output):
    return float(re.search(f"{words}: (.*)", output)[1])


def test_a_messy_file_becomes_a_model_that_onnx_runtime_agrees_with(tmp_path):
    line = [sys.executable, EXAMPLES / "messy_csv.py", "--rows=20000", f"--folder={tmp_path}"]
    result = subprocess.run(line, **PIPES)
    assert result.returncode == 0, result.stderr
    assert "Rows: 20,000, without 2 broken lines" in result.stdout
    types = "order (text), shop (text), town (text), date (date), amount (float), discount (float)"
    assert types in result.stdout
    assert number_after("Test AUC", result.stdout) > 0.79
    assert number_after("ONNX Runtime", result.stdout) < 1e-5
    assert "discount" in (tmp_path / "report.html").read_text()

    # The model knows each column by what the file meant, and not by how it was written.
    model = hr.Model.load(tmp_path / "model")
    usual = {"shop": "0000", "town": "Besançon", "date": pd.Timestamp("2024-06-15")}
    usual |= {"amount": 400.0, "discount": 15.0}
    riskier = {"shop": "0006", "town": "Köln", "date": pd.Timestamp("2024-12-05")}
    riskier |= {"amount": 1500.0, "discount": 28.5}
    rows = pd.DataFrame([usual] + [usual | {name: value} for name, value in riskier.items()])
    base, *others = model.predict_proba(rows)[:, 1]
    assert min(others) > base + 0.05


def test_clicks_that_lose_a_worker_end_as_an_unbroken_run(tmp_path):
    def launch(folder, python=(sys.executable,), status=0):
        example = [EXAMPLES / "clicks_on_workers.py", "--rows=20000", f"--folder={folder}"]
        return run("run", "-np", 2, *python, *example, status=status)

    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    output = launch(unbroken).stdout
    assert "Starting at step 0 of 64" in output
    assert number_after("Test AUC", output) > 0.72

    killed = launch(broken, script(KILLED_AT_STEP_30), status=1)
    assert "Rank 1 was ended by signal 9" in killed.stderr
    resumed = launch(broken)
    assert "Resuming from the last commit" in resumed.stderr
    assert "Starting at step 20 of 64" in resumed.stdout

    scores = [pd.read_parquet(each / "scores.parquet") for each in (unbroken, broken)]
    assert len(scores[0]) == 4000
    pd.testing.assert_frame_equal(*scores, check_exact=True)
    assert inspect(broken / "checkpoint")["tables"]["model.users"]["shards"] == 2
    users = pd.read_parquet(unbroken / "ready")["user"].to_numpy()
    tables = [
        hr.EmbeddingTable.load(each / "checkpoint", name="model.users")
        for each in (unbroken, broken)
    ]
    assert len(tables[0]) == len(tables[1]) > 1000
    assert np.array_equal(tables[0].lookup(users), tables[1].lookup(users))
