"""One fault that meets one job, and what has to hold afterwards."""

import json
import re
import shutil
import signal

import headrace as hr
from tests.faults import power
from tests.python.support import run

NEW = 1


def names_in(folder):
    """Without the numbers of generations, which depend on the faults."""
    names = (str(path.relative_to(folder)) for path in folder.rglob("*"))
    return {re.sub(r"\d+", "N", name) for name in names}


def committed(entries, checkpoint):
    """Return the step or, of tables, the generation of the last save that is sure to last."""
    texts, synced, last = {}, None, 0
    for call, path, _, data in entries:
        is_manifest = path.parent == checkpoint and path.name.startswith("manifest-")
        if is_manifest and call == "write":
            texts[path] = texts.get(path, b"") + data
        elif is_manifest and call == "create":
            texts[path] = b""
        elif is_manifest and call == "sync":
            synced = path
        elif call == "sync" and path == checkpoint and synced:
            meta = json.loads(texts[synced].partition(b"\n")[2])["meta"]
            last, synced = meta.get("step", int(re.sub(r"\D", "", synced.name))), None
        elif is_manifest and call == "remove" and path == synced:
            synced = None
    return last


class Baseline:
    """A job's earlier output, and its unbroken run over that."""

    def __init__(self, job, place, kept):
        self.job, self.place, self.before = job, place, kept
        place.reset()
        with place.start(job, 0) as earlier:
            assert earlier.wait().status == 0, earlier.said
        shutil.copytree(place.look(), kept, ignore=shutil.ignore_patterns("run"))
        self.old = job.read(kept)
        place.reset(kept)
        with place.start(job, NEW) as unbroken:
            assert unbroken.wait().status == 0, unbroken.said
        self.new, self.names = job.read(after := place.look()), names_in(after)
        self.calls = unbroken.calls()
        assert self.new != self.old
        if place.name == "disk":
            self.entries = unbroken.entries()
            # Or the shim has missed a call.
            replayed = power.replay(power.scan(kept), place.folder, self.entries)
            power.lay_out(replayed, whole := kept.with_suffix(".replayed"))
            assert power.scan(whole) == power.scan(after)


class Trial:
    """Each public method injects a fault and checks how that ends. `recover` checks the rest."""

    def __init__(self, baseline, draws):
        self._base, self._job, self._place = baseline, baseline.job, baseline.place
        self._draws = draws
        self._saved, self._has_succeeded = 0, False
        self._place.reset(baseline.before)

    def _any_call(self):
        return self._draws.randrange(self._base.calls)

    def _start(self, *fault):
        return self._place.start(self._job, NEW, *fault)

    def _check_ending(self, ended, statuses=(0, 1)):
        assert ended.wait().status in statuses, f"Status {ended.status}: {ended.said}"
        if ended.status == 1:
            assert re.search(r"(?m)^(\[\d\]<stderr>: ?)?Error: ", ended.said), ended.said
            assert "Traceback" not in ended.said, ended.said
        self._has_succeeded |= ended.status == 0

    def _meet(self, kind, statuses=(0, 1)):
        with self._start(kind, self._any_call()) as faulty:
            self._check_ending(faulty, statuses)
        self._note_saves(faulty.entries())
        return faulty

    def _note_saves(self, entries):
        if self._job.checkpoint:
            self._saved = committed(entries, self._place.folder / self._job.checkpoint)

    def _read(self):
        try:
            return self._job.read(self._place.look())
        except hr.Error as error:
            return error

    def _check_output(self, is_in_use=False):
        if isinstance(found := self._read(), hr.Error):
            is_unfinished = is_in_use or not self._has_succeeded
            may_lack = is_unfinished and self._place.name in self._job.has_gap_on
            assert may_lack, f"The output is lost: {found}"
            return None
        assert found in (self._base.old, self._base.new), "The output is neither old nor new."
        assert found == self._base.new or not self._has_succeeded, "A success has not lasted."
        return found

    def kill(self):
        """SIGKILL at a call, or halfway through it. With workers, of the one that makes it."""
        self._meet("kill", (0, 1, -signal.SIGKILL))

    def full_disk(self):
        """From a call on, nothing gets any more space."""
        faulty = self._meet("full")
        assert faulty.status == 0 or "No space left" in faulty.said, faulty.said

    def failed_call(self):
        self._meet("error")

    def broken_disk(self):
        """From a call on, all fail."""
        self._meet("broken")

    def short_calls(self):
        """Most reads and writes do only a part, or are interrupted. That is no error."""
        self._meet("short", (0,))

    def power_cut(self):
        entries = self._base.entries
        done = entries[: min(len(entries), self._draws.randrange(len(entries) * 9 // 8 + 1))]
        disk = power.replay(power.scan(self._place.folder), self._place.folder, done)
        shutil.rmtree(self._place.folder)
        power.lay_out(disk, self._place.folder, self._draws)
        self._has_succeeded = len(done) == len(entries)
        self._note_saves(done)

    def damage(self):
        """After a kill, a stored file has a bit flipped, is cut short or is gone."""
        self.kill()
        self._saved, self._has_succeeded = 0, False
        files = sorted(path for path in self._place.folder.rglob("*.hr") if path.stat().st_size)
        path, how = self._draws.choice(files), self._draws.choice(["flip", "cut", "remove"])
        data = bytearray(path.read_bytes())
        place = self._draws.randrange(len(data))
        data[place] ^= 1 << self._draws.randrange(8)
        if how == "remove":
            path.unlink()
        else:
            path.write_bytes(data[:place] if how == "cut" else data)
        # What cannot be made up for has to be named, and is then thrown away.
        if path.parent.name == "out" and isinstance(found := self._read(), hr.SnapshotError):
            assert str(path.parent) in str(found), found
        else:
            self._check_output()
        with self._start() as again:
            self._check_ending(again)
        if again.status != 0:
            assert "table" in self._job.words, again.said
            assert str(path) in again.said, again.said
            shutil.rmtree(path.parent)
            with self._start() as anew:
                self._check_ending(anew, (0,))

    def two_runs(self):
        """Each is held at a call. The first goes on while the second is held, and then that."""
        with self._start("pause", self._any_call()) as first:
            first.is_held()
            with self._start("pause", self._draws.randrange(2 * self._base.calls)) as second:
                second.is_held()
                first.release()
                self._check_ending(first)
                self._check_output(is_in_use=True)
                second.release()
                self._check_ending(second)
        for each in (first, second):
            assert each.status == 0 or re.search("[Aa](nother| newer) run", each.said), each.said
        assert self._has_succeeded, f"Both have failed: {first.said} {second.said}"

    def flaky_store(self):
        """A few requests are throttled or reset, or lose their answers. That is no error."""
        kind = self._draws.choice(["busy", "reset", "cut"])
        with self._start(kind, self._any_call(), self._draws.randint(1, 3)) as faulty:
            self._check_ending(faulty, (0,))

    def refusing_store(self):
        """One request is denied, or all from then on."""
        with self._start("denied", self._any_call(), self._draws.choice([1, 10**9])) as faulty:
            self._check_ending(faulty)

    def kill_amid_request(self):
        """The store carries the request out all the same."""
        with self._start("pause", self._any_call()) as faulty:
            faulty.is_held()
            faulty.process.kill()
            faulty.release()
            self._check_ending(faulty, (0, -signal.SIGKILL))

    def recover(self):
        # A checkpoint that was not asked for goes once the model is saved.
        is_done = self._check_output() == self._base.new and self._job.checkpoint != "run"
        if saved := 0 if is_done else self._saved:
            found = run("inspect", self._place.folder / self._job.checkpoint, json=True)
            found = json.loads(found.stdout)
            assert found.get("step", found.get("generation")) >= saved, "A checkpoint is lost."
        with self._start() as again:
            self._check_ending(again, (0,))
        assert "Resuming" in again.said or not saved, again.said
        self._check_output()
        litter = names_in(self._place.look()) - self._base.names
        assert not {
            name for name in litter if not re.match(r"run/(part|manifest|writer)-", name)
        }, litter
        assert not list(self._place.scratch.iterdir())
