"""Ways to run jobs of several workers, and to see what is left of them."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from tests.python.support import COMMAND, PIPES, ROOT, script

ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(ROOT),
    "PATH": f"{COMMAND.parent}:{os.environ['PATH']}",
}


def launcher(workers, *words):
    return [str(COMMAND), "run", "-np", str(workers), *map(str, words)]


def launch(workers, *words, status=0, env=None, **options):
    line = launcher(workers, *words)
    result = subprocess.run(line, **PIPES, env=ENVIRONMENT | (env or {}), timeout=280, **options)
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def launch_script(workers, code, *arguments, flags=(), **options):
    return launch(workers, *flags, *script(code, *arguments), **options)


def launch_program(workers, name, *arguments, flags=(), **options):
    program = ROOT / f"tests/python/{name}_program.py"
    return launch(workers, *flags, sys.executable, program, *arguments, **options)


def said_by(rank, text):
    return "\n".join(re.findall(rf"^\[{rank}\]<std...>:(.*)", text, re.MULTILINE))


def processes_with(entry):
    """Return the living processes that have `entry`, such as NAME=value, in their environment."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if entry.encode() in (folder / "environ").read_bytes().split(b"\0"):
                found.append(int(folder.name))
    return found


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
