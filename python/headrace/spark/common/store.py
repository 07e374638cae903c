"""Where estimators keep staged rows, checkpoints and logs."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from ... import _native
from ..._dataset import Dataset
from ..._errors import DataError, IoError, OptionError
from ..._keywords import Path, drop_without_effect, to_path
from .. import _files

__all__ = ["DBFSLocalStore", "FilesystemStore", "HDFSStore", "LocalStore", "Store"]

_DBFS = re.compile(r"(?:dbfs:/+|(?:file:/*)?/dbfs/)(.*)", re.DOTALL)


class Store:
    """A folder that the driver and every executor can read and write. Make one with ``create``.

    Args:
        prefix_path: A path, or a URI of S3, GCS or HDFS.
        train_path: In place of ``intermediate_train_data`` within it.
        val_path: In place of ``intermediate_val_data``.
        test_path: In place of ``intermediate_test_data``.
        runs_path: In place of ``runs``.
        save_runs: Whether a run's checkpoint and logs stay once it has finished.
        storage_options: Must be empty. Stores are set up by variables.
        checkpoint_filename: The name of the checkpoint's folder within a run.
    """

    def __init__(
        self,
        prefix_path: Path,
        train_path: Path | None = None,
        val_path: Path | None = None,
        test_path: Path | None = None,
        runs_path: Path | None = None,
        save_runs: bool = True,
        storage_options: Mapping[str, Any] | None = None,
        checkpoint_filename: str | None = None,
    ) -> None:
        if storage_options:
            raise OptionError(
                "storage_options is not supported. Set the store's variables, such as "
                "AWS_ENDPOINT_URL, on the driver, and as spark.executorEnv.NAME."
            )
        self.prefix_path = self.get_full_path(prefix_path)

        def place(given: Path | None, name: str) -> str:
            return (
                _files.join(self.prefix_path, name) if given is None else self.get_full_path(given)
            )

        self._train_path = place(train_path, "intermediate_train_data")
        self._val_path = place(val_path, "intermediate_val_data")
        self._test_path = place(test_path, "intermediate_test_data")
        self._runs_path = place(runs_path, "runs")
        self._save_runs = bool(save_runs)
        self.storage_options: dict[str, Any] | None = None
        self.checkpoint_filename = _plain_name(
            "checkpoint_filename", checkpoint_filename or "checkpoint"
        )

    @staticmethod
    def create(prefix_path: Path, *args: Any, **kwargs: Any) -> Store:
        """Return the kind of store that the path calls for."""
        path = to_path(prefix_path)
        if path.startswith("hdfs://"):
            return HDFSStore(path, *args, **kwargs)
        is_databricks = "DATABRICKS_RUNTIME_VERSION" in os.environ
        if path.startswith("dbfs:") or (is_databricks and _DBFS.fullmatch(path)):
            return DBFSLocalStore(path, *args, **kwargs)
        return FilesystemStore(path, *args, **kwargs)

    @staticmethod
    def _of(store: object) -> Store:
        if isinstance(store, Store):
            return store
        if isinstance(store, str | os.PathLike):
            return Store.create(store)
        raise OptionError(
            f"store is {store!r}, but must be a Store or a path that every executor can write to."
        )

    def get_full_path(self, path: Path) -> str:
        """Return a URI, which means the same to Spark whatever its default file system is."""
        text = to_path(path)
        if re.match(r"\w+://", text) and not text.startswith("file:"):
            return text.rstrip("/")
        local = re.sub("^file:(//)?", "", text)
        return "file://" + os.path.abspath(os.path.expanduser(local))

    def get_localized_path(self, path: Path) -> str:
        """Return the path without its scheme."""
        return self.get_full_path(path).partition("://")[2]

    def get_train_data_path(self, idx: object = None) -> str:
        return _numbered(self._train_path, idx)

    def get_val_data_path(self, idx: object = None) -> str:
        return _numbered(self._val_path, idx)

    def get_test_data_path(self, idx: object = None) -> str:
        return _numbered(self._test_path, idx)

    def saving_runs(self) -> bool:
        return self._save_runs

    def get_runs_path(self) -> str:
        return self._runs_path

    def get_run_path(self, run_id: str) -> str:
        return _files.join(self._runs_path, _plain_name("run_id", run_id))

    def get_checkpoint_path(self, run_id: str) -> str | None:
        """Return the run's folder, which holds the checkpoint."""
        return self.get_run_path(run_id) if self._save_runs else None

    def get_checkpoints(self, run_id: str, suffix: str = ".ckpt") -> list[str]:
        """Return the entries of the run's folder whose names end so."""
        folder = self.get_run_path(run_id)
        names = _files.names_in(folder)
        return [_files.join(folder, name) for name in names if name.endswith(suffix)]

    def get_logs_path(self, run_id: str) -> str | None:
        logs = _files.join(self.get_run_path(run_id), self.get_logs_subdir())
        return logs if self._save_runs else None

    def get_checkpoint_filename(self) -> str:
        return self.checkpoint_filename

    def get_logs_subdir(self) -> str:
        return "logs"

    def exists(self, path: Path) -> bool:
        return _files.exists(self.get_full_path(path))

    def read(self, path: Path) -> bytes:
        return _native.read_file(self.get_full_path(path))

    def write_text(self, path: Path, text: str) -> None:
        _files.write(self.get_full_path(path), text.encode())

    def is_parquet_dataset(self, path: Path) -> bool:
        try:
            return bool(self.get_parquet_dataset(path).describe().get("format") == "parquet")
        except (DataError, IoError):
            return False

    def get_parquet_dataset(self, path: Path) -> Dataset:
        return Dataset(self.get_full_path(path))

    def get_local_output_dir_fn(self, run_id: str) -> Callable[[], AbstractContextManager[str]]:
        """Return a function that gives a temporary folder, for ``sync_fn``."""
        return tempfile.TemporaryDirectory

    def sync_fn(self, run_id: str) -> Callable[[str], None]:
        """Return a function that copies a local folder's files into the run's folder."""
        return functools.partial(_files.upload, folder=self.get_run_path(run_id))

    def to_remote(self, run_id: str, dataset_idx: object = None) -> SimpleNamespace:
        """Return the paths and functions of one run, as attributes."""
        return SimpleNamespace(
            train_data_path=self.get_train_data_path(dataset_idx),
            val_data_path=self.get_val_data_path(dataset_idx),
            test_data_path=self.get_test_data_path(dataset_idx),
            saving_runs=self.saving_runs(),
            runs_path=self.get_runs_path(),
            run_path=self.get_run_path(run_id),
            checkpoint_path=self.get_checkpoint_path(run_id),
            logs_path=self.get_logs_path(run_id),
            checkpoint_filename=self.get_checkpoint_filename(),
            logs_subdir=self.get_logs_subdir(),
            get_local_output_dir=self.get_local_output_dir_fn(run_id),
            sync=self.sync_fn(run_id),
        )

    def _arguments(self) -> dict[str, Any]:
        """Those with which ``create`` makes it again."""
        return {
            "prefix_path": self.prefix_path,
            "train_path": self._train_path,
            "val_path": self._val_path,
            "test_path": self._test_path,
            "runs_path": self._runs_path,
            "save_runs": self._save_runs,
            "checkpoint_filename": self.checkpoint_filename,
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.prefix_path!r})"


class FilesystemStore(Store):
    """A store on a shared disk, in S3 or in GCS."""


class LocalStore(FilesystemStore):
    """The same as ``FilesystemStore``."""


class DBFSLocalStore(FilesystemStore):
    """A store in Databricks' file system, through its mount at ``/dbfs``."""

    def get_full_path(self, path: Path) -> str:
        found = _DBFS.fullmatch(to_path(path))
        return super().get_full_path(f"/dbfs/{found[1]}" if found else path)


class HDFSStore(Store):
    """A store in HDFS, also for a path without a scheme.

    Args:
        prefix_path: ``hdfs://host:port/path``, ``hdfs:///path`` or ``/path``.
        host: The name node, if the path names none. By default, Hadoop's own setting.
        port: Its port.
        user: Must be unset. Use ``HADOOP_USER_NAME``.
        kerb_ticket: Must be unset. Use ``KRB5CCNAME``.
        driver: Has no effect.
        extra_conf: Must be unset. Use Hadoop's configuration files.
    """

    def __init__(
        self,
        prefix_path: Path,
        host: str | None = None,
        port: int | None = None,
        user: str | None = None,
        kerb_ticket: str | None = None,
        driver: str = "libhdfs",
        extra_conf: Mapping[str, str] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        for name, value, advice in (
            ("user", user, "HADOOP_USER_NAME"),
            ("kerb_ticket", kerb_ticket, "KRB5CCNAME"),
            ("extra_conf", extra_conf, "those in hdfs-site.xml"),
        ):
            if value:
                raise OptionError(f"{name} is not supported. Set {advice} on every node.")
        drop_without_effect({"driver": None if driver == "libhdfs" else driver}, ["driver"])
        named = re.match("hdfs://([^/:]*)(?::([0-9]+))?", to_path(prefix_path))
        host, port = host or (named and named[1]), port or int((named and named[2]) or 0)
        self._authority = f"{host}:{port}" if host and port else host or ""
        super().__init__(re.sub("^hdfs://[^/]*", "", to_path(prefix_path)) or "/", *args, **kwargs)

    def get_full_path(self, path: Path) -> str:
        text = to_path(path)
        if text.startswith("hdfs://"):
            return text.rstrip("/")
        if not text.startswith("/"):
            raise OptionError(f"{text!r} is no path in HDFS. Begin it with / or hdfs://.")
        return f"hdfs://{self._authority}{text.rstrip('/')}"

    def get_localized_path(self, path: Path) -> str:
        return re.sub("^hdfs://[^/]*", "", self.get_full_path(path))


def _numbered(path: str, idx: object) -> str:
    return path if idx is None else f"{path}.{idx}"


def _plain_name(option: str, name: object) -> str:
    if isinstance(name, str) and name[:1] not in ("", ".") and not set(name) & set("/\0"):
        return name
    raise OptionError(f"{option} is {name!r}, but must be a folder's name: no slash or first dot.")
