"""A run's folder in its store: what the run was given, how far it is, and cleaning up after it."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import secrets
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .. import _native
from .._errors import DataError, Error, SnapshotError
from .._table_checkpoint import TableCheckpoint
from . import _files, _staging
from ._staging import Request, Rows, Staged
from .common.store import Store

if TYPE_CHECKING:
    from typing_extensions import Self

FORMAT_VERSION = 1

_LABEL = "spark run"
_WAY_OUT = "Undo the change, use another run_id, or set discard_checkpoint to start again."
_SECONDS_FOR_STRAGGLERS = 30


class Run:
    """One ``fit``. While it is open, no other can use the same id."""

    def __init__(self, store: Store, run_id: str | None, kind: str, is_quiet: bool) -> None:
        self.id = run_id or f"{kind}_{int(time.time())}_{secrets.token_hex(4)}"
        self.folder = store.get_run_path(self.id)
        self.checkpoint = _files.join(self.folder, store.get_checkpoint_filename())
        self.jobs = _files.join(self.folder, "jobs")
        self._store, self._kind, self._is_quiet = store, kind, is_quiet
        self._keeper = TableCheckpoint(_files.join(self.folder, "record"), {})
        self._record: dict[str, Any] = {}
        self._is_begun = False

    def __enter__(self) -> Self:
        if _native.is_locked(_files.join(self.folder, "record")):
            raise SnapshotError(f"Another fit is using run {self.id!r}. Give each its own run_id.")
        if found := self._keeper.restore():
            self._record = json.loads(found.get(_LABEL, b"{}"))
            if self._record.get("version", 0) > FORMAT_VERSION:
                raise SnapshotError(f"{self.folder!r} is from a later Headrace. Upgrade this one.")
        elif set(_files.names_in(self.folder)) - {"record"}:
            raise SnapshotError(
                f"{self.folder!r} holds files that are of no run of Headrace. Use another run_id."
            )
        if self._record.get("kind", self._kind) != self._kind:
            raise SnapshotError(
                f"Run {self.id!r} is one of {self._record['kind']}, and not of {self._kind}. Use "
                "another run_id."
            )
        self._save()
        # On Spark Connect a job outlives its client. Without their board, its workers stop.
        _files.remove_folder(self.jobs)
        return self

    @property
    def token(self) -> str:
        """Stands for the rows and the start that a checkpoint belongs to."""
        return str(self._record["token"])

    @property
    def earlier_workers(self) -> int | None:
        return self._record.get("workers") if self.has_progress() else None

    def commits(self) -> list[str]:
        return [name for name in _files.names_in(self.checkpoint) if name.startswith("manifest")]

    def engine_checkpoint(self) -> str:
        """Return the folder, emptied unless this fit goes on: the engine has no warm start."""
        if not self.has_progress():
            _files.remove_folder(self.checkpoint)
        return self.checkpoint

    def discard_checkpoint(self) -> None:
        wait_until_free(self.checkpoint)
        self._drop_rows()
        _files.remove_folder(self.checkpoint)

    def stage(
        self, frame: Any, request: Request, options: Mapping[str, Any], workers: int
    ) -> Staged:
        """Return the rows of an unfinished fit that was given the same, or stage the frame's."""
        selected = _staging.select(frame, request)
        types = [field.dataType.simpleString() for field in selected.schema.fields]
        given: dict[str, Any] = {"columns": list(zip(request.columns, types, strict=False))}
        given["the columns with a feature for each item"] = request.spread or None
        source = hashlib.sha256(json.dumps(sorted(frame.inputFiles())).encode()).hexdigest()
        if self._goes_on({**given, "validation": request.validation, **options}, source, workers):
            return Staged.from_plain(self._record["staged"])
        self._say(f"Staging the rows of run {self.id!r}.")
        staged = _staging.stage(selected, request, self._folders())
        self._save(staged=dataclasses.asdict(staged))
        return staged

    def use_parquet(
        self, index: object, validates: bool, options: Mapping[str, Any], workers: int
    ) -> Staged:
        """Like ``stage``, for the files that a user has put in the store."""
        paths = [self._store.get_train_data_path(index), self._store.get_val_data_path(index)]
        if not _files.exists(paths[0]):
            raise DataError(f"There are no rows at {paths[0]!r}. Write Parquet there first.")
        if validates and not _files.exists(paths[1]):
            raise DataError(f"validation is set, but there are no rows at {paths[1]!r}.")
        found = [Rows(path, len(Rows(path, 0).open())) for path in paths if _files.exists(path)]
        if not found[0].count:
            raise DataError(f"{paths[0]!r} has no rows.")
        staged = Staged(found[0], found[1] if found[1:] and found[1].count else None)
        files = [_native.list_folder(each.folder) for each in found if _is_folder(each.folder)]
        digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16]
        rows = [(each.folder, each.count) for each in found]
        if not self._goes_on({"rows": rows, "the files' names": digest, **options}, "", workers):
            self._save(staged=dataclasses.asdict(staged))
        return staged

    def use_data(self, count: int, options: Mapping[str, Any], workers: int) -> Staged:
        """Like ``stage``, for rows that the workers open by themselves."""
        staged = Staged(Rows("", count), None)
        if not self._goes_on({"rows": count, **options}, "", workers):
            self._save(staged=dataclasses.asdict(staged))
        return staged

    def _goes_on(self, options: Mapping[str, Any], source: str, workers: int) -> bool:
        before, now = self._record.get("options", {}), json.loads(json.dumps(options))
        changes = [
            f"{name} was {before.get(name)} and is now {now.get(name)}"
            for name in dict(before, **now)
            if before.get(name) != now.get(name)
        ]
        has_progress, is_same_source = self.has_progress(), source == self._record.get("source")
        if changes and has_progress:
            raise SnapshotError(
                f"Run {self.id!r} is unfinished, and was given something else: "
                f"{', '.join(changes[:5])}. {_WAY_OUT}"
            )
        self._is_begun = True
        if has_progress or ("staged" in self._record and is_same_source and not changes):
            rows = self._record["staged"]["train"]["count"]
            advice = "For other rows, set discard_checkpoint or another run_id."
            if not is_same_source:
                advice = f"The DataFrame reads other files now, which are not used. {advice}"
            # At any verbosity, since nothing tells whether the DataFrame's rows have changed.
            self._warn(
                f"Run {self.id!r} is unfinished, and goes on with the {rows:,} rows that it began "
                f"with. {advice}"
            )
            return True
        self._drop_rows()
        token, commits = secrets.token_hex(8), self.commits()
        self._save(token=token, commits=commits, options=now, source=source, workers=workers)
        return False

    def has_progress(self) -> bool:
        return "staged" in self._record and self.commits() not in ([], self._record["commits"])

    def _folders(self) -> tuple[str, str]:
        store, token = self._store, self.token
        return store.get_train_data_path(token), store.get_val_data_path(token)

    def _drop_rows(self) -> None:
        if "token" not in self._record:
            return
        # First, so that no crash leaves a run that would go on with some of them.
        self._record.pop("staged", None)
        self._save()
        for folder in self._folders():
            _files.remove_folder(folder)

    def _save(self, **changes: Any) -> None:
        self._record |= {"version": FORMAT_VERSION, "kind": self._kind, **changes}
        self._keeper.save({_LABEL: json.dumps(self._record).encode()})

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None and self.has_progress():
                if self._is_begun:
                    self._warn(
                        f"The rows and the checkpoint of the run stay in {self._store!r}. To go "
                        f"on, fit again with run_id={self.id!r}."
                    )
                return
            self._drop_rows()
            self._keeper.close()
            is_empty = error is not None and not self.commits() and not self._has_model()
            if is_empty or not self._store.saving_runs():
                _files.remove_folder(self.folder)
        except Error as problem:
            self._warn(f"Run {self.id!r} was not cleaned up. {problem}")
        finally:
            self._keeper.close()

    def _has_model(self) -> bool:
        return _files.exists(_files.join(self.folder, "model"))

    def _say(self, line: str) -> None:
        if not self._is_quiet:
            print(line, file=sys.stderr, flush=True)

    def _warn(self, line: str) -> None:
        print(f"Warning: {line}", file=sys.stderr, flush=True)


def _is_folder(path: str) -> bool:
    return _native.kind_of(path) == "folder"


def wait_until_free(checkpoint: str) -> None:
    """A worker of an attempt that has failed may still be saving."""
    deadline = time.monotonic() + _SECONDS_FOR_STRAGGLERS
    while _native.is_locked(checkpoint) and time.monotonic() < deadline:
        time.sleep(0.1)
