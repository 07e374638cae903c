"""Asking for a GPU that cannot be had is an error, and never the CPU."""

import os
import subprocess
import sys

import pytest

from tests.python.gpus import LIBRARIES
from tests.python.support import PIPES

PLUGIN = LIBRARIES / "libheadrace_cuda.so"
ASKS = """
import headrace as hr
for ask in (hr.EmbeddingTable, lambda _, **where: hr.Loader({"x": [1]}, **where)):
    for device in ("cuda", "cuda:0"):
        try:
            ask(4, device=device)
        except hr.Error as error:
            print(type(error).__name__, error)
"""
built_with_cuda = pytest.mark.skipif(
    "HEADRACE_CUDA:BOOL=ON" not in (LIBRARIES.parent / "CMakeCache.txt").read_text(),
    reason="This build has no CUDA. CI's has.",
)


def answers(plugin):
    env = os.environ | {"HEADRACE_CUDA_PLUGIN": str(plugin), "CUDA_VISIBLE_DEVICES": "-1"}
    return subprocess.run([sys.executable, "-c", ASKS], **PIPES, env=env).stdout.splitlines()


def test_without_the_build_option(tmp_path):
    lines = answers(tmp_path / "absent.so")
    assert len(lines) == 4
    assert all(x.startswith("OptionError") and "built without CUDA" in x for x in lines)


@built_with_cuda
def test_without_a_gpu():
    lines = answers(PLUGIN)
    assert len(lines) == 4
    assert all(x.startswith("ResourceError") and "CUDA finds no GPU" in x for x in lines)


@built_with_cuda
def test_the_plugin_has_code_for_both_architectures_and_needs_no_library_of_cudas():
    code = PLUGIN.read_bytes()
    assert b"-arch sm_80" in code
    assert b"-arch sm_90" in code
    for library in (PLUGIN, LIBRARIES / "libheadrace.so"):
        needed = subprocess.check_output(["ldd", library], text=True)
        assert not any(name in needed for name in ("libcuda", "libnccl", "not found"))
