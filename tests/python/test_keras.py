import os
import subprocess
import sys

import pytest

from tests.python.support import PIPES, ROOT


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
@pytest.mark.parametrize("subject", ["loader", "embedding"])
def test_keras_works_with(subject, backend, tmp_path):
    environment = os.environ | {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)}
    program = ROOT / f"tests/python/keras_{subject}_program.py"
    result = subprocess.run(
        [sys.executable, program], env=environment, cwd=tmp_path, **PIPES, timeout=280
    )
    assert (result.returncode, result.stdout.split()[-1:]) == (0, [backend]), result.stderr
