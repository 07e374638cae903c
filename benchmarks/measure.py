"""The time and peak memory of one command."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks import launcher
from benchmarks.tools import THREADS


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    stopped: str | None  # Why it was ended early, if it was.
    code: int
    stdout: str
    stderr: str

    @property
    def finished(self) -> bool:
        return self.code == 0 and not self.stopped

    @property
    def answer(self) -> dict[str, Any]:
        """The JSON on its last line, if it finished."""
        return json.loads(self.stdout.splitlines()[-1]) if self.finished else {}

    @property
    def note(self) -> str | None:
        return self.stopped or (f"failed with exit code {self.code}" if self.code else None)


def measure(command: Sequence[object], limit: float = math.inf) -> Run:
    """Run `command`, whose program is a full path, for at most `limit` seconds."""
    process = subprocess.run(
        [sys.executable, "-I", "-S", launcher.__file__, str(limit), *map(str, command)],
        env=os.environ | {"OMP_NUM_THREADS": str(THREADS)},
        capture_output=True,
        text=True,
        check=False,
    )
    if process.returncode:
        raise RuntimeError(f"Could not run {command[0]}:\n{process.stderr}")
    stdout, _, figures = process.stdout.rstrip().rpartition("\n")
    return Run(**json.loads(figures), stdout=stdout, stderr=process.stderr)
