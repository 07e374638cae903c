"""TF-DF's models. Each process takes seconds to import a framework, so there are few."""

import os
import signal
import subprocess
import sys

import pytest

from tests.python.pages import write_clicks
from tests.python.support import PIPES, ROOT, resumed_step


def run(part, backend, folder, status=0):
    names = {"KERAS_BACKEND": backend, "KERAS_HOME": str(folder), "PYTHONPATH": str(ROOT)}
    line = [sys.executable, "-m", "tests.python.keras_forests_program", part]
    result = subprocess.run(line, env=os.environ | names, cwd=folder, **PIPES, timeout=280)
    assert result.returncode == status, result.stderr
    assert status or result.stdout.split()[-1] == backend
    return result


@pytest.mark.parametrize(
    "backend", ["tensorflow", "torch", pytest.param("jax", marks=pytest.mark.slow)]
)
def test_forests_are_keras_models_on(backend, tmp_path):
    write_clicks(tmp_path)
    run("checks", backend, tmp_path)


@pytest.mark.slow
def test_100000_trees_survive_a_kill(tmp_path):
    # This returns only when the shell that cleans up has closed its output too.
    run("killed", "tensorflow", tmp_path, status=-signal.SIGKILL)
    assert list((tmp_path / "scratch").iterdir()) == []
    step = resumed_step(run("resumed", "tensorflow", tmp_path).stderr)
    assert step > 32_000
    assert step not in (64_000, 100_000), "Only the ends of epochs have made checkpoints."
