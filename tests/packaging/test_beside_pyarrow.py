"""Headrace's Arrow and pyarrow's share a process without ever calling into each other."""

import functools
import re
import sys
from pathlib import Path

import pytest
from installing import run

pytestmark = pytest.mark.timeout(1800)  # The first of these may have to build the wheel.

BINDING = re.compile(r"binding file (\S+) \[\d+\] to (\S+) \[\d+\]: \w+ symbol `([^']+)'")
OURS = re.compile(r"/libheadrace\.so|-headrace_\w+\.so|/_native\.[^/]*\.so")


@pytest.fixture(scope="module")
def pyarrow_folder(installed, tmp_path_factory):
    """A function from a major version to a folder that holds that pyarrow."""

    @functools.cache
    def install(major):
        folder = tmp_path_factory.mktemp(f"pyarrow{major}")
        requirement = f"pyarrow=={major}.*"
        installed.install("--no-deps", "--only-binary=:all:", "--target", folder, requirement)
        return folder

    return install


def bundled_major(package):
    (library,) = package.glob("lib/headrace/libarrow-*")
    return int(library.suffix[1:]) // 100


def crossings(folder):
    """Return the symbols that the loader bound from one side to the other, as it logged them."""
    runtime = run("c++", "-print-file-name=libstdc++.so").strip()
    # What the C++ runtime defines is the same thing in any library that repeats it.
    shared = set(re.findall(r"^[^@ ]+", run("nm", "-DP", "--defined-only", runtime), re.MULTILINE))
    sides, crossed = set(), set()
    for log in folder.glob("bindings.*"):
        for *files, symbol in BINDING.findall(log.read_text()):
            pair = {
                "ours" if OURS.search(f) else "pyarrow" if "/pyarrow/" in f else "" for f in files
            }
            sides |= pair
            if pair == {"ours", "pyarrow"} and symbol not in shared:
                crossed.add(symbol)
    assert {"ours", "pyarrow"} <= sides, "the loader did not log both sides"
    return sorted(crossed)


def use_both(python, first, scope, folder, **env):
    """Return pyarrow's version, after checking the results and that no symbol crossed."""
    env |= {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(folder / "bindings")}
    script = Path(__file__).with_name("beside_pyarrow.py")
    version = run(python, script, first, scope, cwd=folder, env=env)
    assert crossings(folder) == []
    return version


@pytest.mark.parametrize("scope", ["local", "global"])
@pytest.mark.parametrize("first", ["headrace", "pyarrow"])
@pytest.mark.parametrize(
    "major", ["bundled", 22, *(pytest.param(major, marks=pytest.mark.slow) for major in (18, 24))]
)
def test_the_wheel_works_beside_pyarrow(installed, pyarrow_folder, major, first, scope, tmp_path):
    if major == "bundled":
        major = bundled_major(installed.package)
    path = str(pyarrow_folder(major))
    version = use_both(installed.python, first, scope, tmp_path, PYTHONPATH=path)
    assert version.startswith(f"{major}.")


@pytest.mark.parametrize("first", ["headrace", "pyarrow"])
def test_the_developer_build_works_beside_pyarrow(first, tmp_path):
    assert use_both(sys.executable, first, "global", tmp_path)


def test_the_library_exports_only_its_own_namespace(installed):
    library = installed.package / "lib" / "libheadrace.so"
    symbols = re.findall(r"^\S+", run("nm", "-DP", "--defined-only", library), re.MULTILINE)
    assert symbols
    assert [s for s in symbols if not re.match(r"_Z[A-Z]*([hv][n\d_]+)?N[KRO]*8headrace", s)] == []
