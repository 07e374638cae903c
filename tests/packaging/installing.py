"""Builds and installs Headrace as its users do, away from the checkout and the developer build.

This folder must have no __init__.py, or it would hide the `packaging` library from pytest.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd=None, env=None):
    """Return the command's standard output, or fail with all that it printed."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    # pip would call the compiler by another name than CMake does, and so miss in ccache.
    environment = {"CXX": "c++", **inherited, **(env or {})}
    result = subprocess.run(
        [str(word) for word in command], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}\n{result.stderr}"
    return result.stdout


def copy_checkout(folder):
    """Copy the working tree, with its uncommitted changes and without what git ignores."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    return folder


class Environment:
    """A fresh virtual environment."""

    def __init__(self, folder, python=sys.executable):
        run(python, "-m", "venv", folder)
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.command = folder / "bin" / "headrace"

    def pip(self, *arguments):
        return run(self.python, "-m", "pip", *arguments, cwd=self.folder)

    def install(self, *arguments):
        return self.pip("install", "--no-compile", *arguments)

    def evaluate(self, code):
        return run(self.python, "-c", code, cwd=self.folder).strip()

    @property
    def package(self):
        return Path(self.evaluate("import headrace; print(headrace.__path__[0])"))
