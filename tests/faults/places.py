"""Where a job writes, and how to start it so that a fault meets it there."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pyarrow.fs

import headrace as hr
from tests.faults import power
from tests.faults.relay import Plan, relay
from tests.python.support import started, wait_until

SHIM = Path(hr._native.__file__).parent / "lib/libheadrace_faults.so"
MOST_SECONDS = 120


class Run:
    def __init__(self, process):
        self.process = process

    def wait(self):
        try:
            self.said = self.process.communicate(timeout=MOST_SECONDS)[1]
        except subprocess.TimeoutExpired:
            raise AssertionError("It hangs.") from None
        self.status = self.process.returncode
        return self


class DiskRun(Run):
    def __init__(self, process, journal):
        super().__init__(process)
        self._journal, self._sign = journal, journal.with_suffix(".paused")

    def is_held(self):
        return wait_until(self._sign.exists, self.process)

    def release(self):
        self._sign.unlink(missing_ok=True)

    def calls(self):
        return int.from_bytes(self._journal.with_suffix(".count").read_bytes(), "little")

    def entries(self):
        return power.read_journal(self._journal)


class StoreRun(Run):
    def __init__(self, process, plan):
        super().__init__(process)
        self._plan = plan

    def is_held(self):
        return wait_until(self._plan.is_holding.is_set, self.process)

    def release(self):
        self._plan.is_released.set()

    def calls(self):
        return len(self._plan.requests)

    def changes(self, pattern="PUT|POST|DELETE"):
        """Return the numbers of the requests that write or remove."""
        return [i for i, line in enumerate(self._plan.requests) if re.match(pattern, line)]

    def hold_again(self, pattern):
        """Let it go on until the next request whose first line matches that pattern."""
        self._plan.hold_again(pattern)


class Disk:
    name = "disk"

    def __init__(self, root):
        self.root, self.folder = root, root / "files/work"
        self.data, self.scratch = root / "files/data", root / "files/scratch"
        self.scratch.mkdir(parents=True, exist_ok=True)
        self._numbers = itertools.count()

    def reset(self, source=None):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(source, self.folder) if source else self.folder.mkdir()

    def look(self):
        return self.folder

    @contextlib.contextmanager
    def start(self, job, seed, kind="none", call=0):
        journal = self.root / f"journal{next(self._numbers)}"
        variables = {
            "LD_PRELOAD": str(SHIM),
            "HEADRACE_FAULT": f"{kind} {call} {self.root}/files {journal}",
            "HEADRACE_SCRATCH": str(self.scratch),
        }
        with started(job.line(self.data, self.folder, seed), env=os.environ | variables) as process:
            yield DiskRun(process, journal)

    def forget_runs(self):
        for path in self.root.glob("journal*"):
            path.unlink()


class Store:
    name = "store"

    def __init__(self, disk, variables, files):
        self.root, self.data, self.scratch = disk.root, disk.data, disk.scratch
        self._variables, self._files, self._numbers = variables, files, itertools.count()
        self._port = int(variables["AWS_ENDPOINT_URL"].rpartition(":")[2])

    def reset(self, source=None):
        self._prefix = f"bucket/work{next(self._numbers)}"
        for path in source.rglob("*") if source else []:
            if path.is_file():
                name = f"{self._prefix}/{path.relative_to(source)}"
                with self._files.open_output_stream(name) as out:
                    out.write(path.read_bytes())

    def look(self):
        """Return a copy, made by another client than the one under test."""
        shutil.rmtree(copy := self.root / "copy", ignore_errors=True)
        copy.mkdir()
        everything = pyarrow.fs.FileSelector(self._prefix, recursive=True, allow_not_found=True)
        for info in self._files.get_file_info(everything):
            if info.is_file:
                (path := copy / Path(info.path).relative_to(self._prefix)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                with self._files.open_input_stream(info.path, compression=None) as stream:
                    path.write_bytes(stream.read())
        return copy

    @contextlib.contextmanager
    def start(self, job, seed, kind="none", call=0, count=1):
        plan = Plan("hold" if kind == "pause" else kind, call, count)
        with relay(self._port, plan) as address:
            variables = {"AWS_ENDPOINT_URL": address, "HEADRACE_SCRATCH": str(self.scratch)}
            line = job.line(self.data, f"s3://{self._prefix}", seed)
            with started(line, env=os.environ | self._variables | variables) as process:
                yield StoreRun(process, plan)
