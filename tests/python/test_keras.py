import os
import subprocess
import sys

import pytest

from tests.python.support import PIPES, ROOT


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_the_loader_serves_keras(backend, tmp_path):
    environment = os.environ | {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)}
    program = ROOT / "tests/python/keras_program.py"
    result = subprocess.run([sys.executable, program], env=environment, **PIPES, timeout=280)
    assert (result.returncode, result.stdout.split()[-1:]) == (0, [backend]), result.stderr
