"""Stores: their paths, and fits on an object store."""

import os
import signal
import threading

import pyarrow.fs
import pytest

import headrace as hr
from headrace.spark import GradientBoostedTreesEstimator
from headrace.spark._record import Run
from headrace.spark.common.store import (
    DBFSLocalStore,
    FilesystemStore,
    HDFSStore,
    LocalStore,
    Store,
)
from tests.python.jobs import eventually
from tests.python.support import fingerprint, fit, make_table, write
from tests.spark.clusters import frame_of, workers


@pytest.mark.parametrize(
    ("store", "kind", "prefix"),
    [
        (Store.create("/a/b/"), FilesystemStore, "file:///a/b"),
        (Store.create("file:/a b"), FilesystemStore, "file:///a b"),
        (LocalStore("a"), LocalStore, f"file://{os.getcwd()}/a"),
        (Store.create("gs://bucket/a/"), FilesystemStore, "gs://bucket/a"),
        (Store.create("hdfs://node:8020/user/a"), HDFSStore, "hdfs://node:8020/user/a"),
        (Store.create("hdfs:///user/a"), HDFSStore, "hdfs:///user/a"),
        (HDFSStore("/user/a"), HDFSStore, "hdfs:///user/a"),
        (HDFSStore("/user/a", "node", 9), HDFSStore, "hdfs://node:9/user/a"),
        (Store.create("dbfs:/a"), DBFSLocalStore, "file:///dbfs/a"),
        (DBFSLocalStore("file:/dbfs/a"), DBFSLocalStore, "file:///dbfs/a"),
        (DBFSLocalStore("file:///dbfs/a"), DBFSLocalStore, "file:///dbfs/a"),
        (DBFSLocalStore("/dbfs/a"), DBFSLocalStore, "file:///dbfs/a"),
    ],
    ids=str,
)
def test_paths(store, kind, prefix):
    assert (type(store), store.prefix_path) == (kind, prefix)
    assert store.get_train_data_path() == f"{prefix}/intermediate_train_data"
    assert store.get_val_data_path(0) == f"{prefix}/intermediate_val_data.0"
    assert store.get_logs_path("r") == f"{prefix}/runs/r/logs"
    assert Store.create(**store._arguments()).get_run_path("r") == f"{prefix}/runs/r"


def test_files(tmp_path):
    store = Store.create(tmp_path / "store", runs_path=tmp_path / "elsewhere")
    remote = store.to_remote("r", None)
    with remote.get_local_output_dir() as folder:
        write({"a": [1, 2]}, tmp_path.joinpath(folder, "rows/0.parquet"))
        remote.sync(folder)
    store.write_text(f"{remote.run_path}/a.ckpt", "Å")
    assert (tmp_path / "elsewhere/r/a.ckpt").read_text() == "Å"
    assert [store.read(path) for path in store.get_checkpoints("r")] == ["Å".encode()]
    assert len(store.get_parquet_dataset(f"{remote.run_path}/rows")) == 2
    found = [
        store.is_parquet_dataset(f"{remote.run_path}/{name}") for name in ("rows", "a.ckpt", "no")
    ]
    assert found == [True, False, False]
    assert (store.exists(remote.run_path), store.exists(remote.logs_path)) == (True, False)


def test_settings_that_would_be_ignored_are_refused():
    with pytest.raises(hr.OptionError, match="AWS_ENDPOINT_URL"):
        Store.create("s3://bucket", storage_options={"key": "k"})
    with pytest.raises(hr.OptionError, match="HADOOP_USER_NAME"):
        HDFSStore("/user/a", user="b")


def test_a_runs_folder_is_one_fits_and_holds_nothing_else(tmp_path):
    store = Store.create(tmp_path)
    with Run(store, "r", "gbt", True), pytest.raises(hr.SnapshotError, match="Another fit"):
        Run(store, "r", "gbt", True).__enter__()
    with pytest.raises(hr.SnapshotError, match="is one of gbt, and not of keras"):
        Run(store, "r", "keras", True).__enter__()
    store.write_text(tmp_path / "runs/mine/notes", "text")
    with pytest.raises(hr.SnapshotError, match="files that are of no run"):
        Run(store, "mine", "gbt", True).__enter__()
    assert os.listdir(tmp_path / "runs/mine") == ["notes"]


def test_a_fit_on_s3_outlives_a_kill_between_checkpoints(spark, s3, tmp_path, capsys):
    table = make_table(10_000)

    def objects():
        found = s3.get_file_info(pyarrow.fs.FileSelector("bucket/st", True, True))
        return [each.path for each in found if each.is_file]

    def strike():
        # It does little else than write checkpoints.
        if eventually(lambda: any("checkpoint/manifest" in name for name in objects()), 100):
            os.kill(workers()[0], signal.SIGKILL)

    threading.Thread(target=strike, daemon=True).start()
    options = {"label": "y", "num_trees": 150, "validation_ratio": 0}
    estimator = GradientBoostedTreesEstimator(store="s3://bucket/st", run_id="r", **options)
    model = estimator.setNumProc(2).setCheckpointInterval(0).fit(frame_of(spark, table))
    assert "Resuming from 's3://bucket/st" in capsys.readouterr().err
    expected = fingerprint(fit(table, **options))
    assert fingerprint(model.getModel()) == fingerprint("s3://bucket/st/runs/r/model") == expected
    assert {name.rpartition("/")[0] for name in objects()} == {
        "bucket/st/runs/r/model",
        "bucket/st/runs/r/record",
    }


@pytest.mark.parametrize(
    "path", ["s3://absent/st", "/proc/st", "ftp://127.0.0.1/st", "hdfs://127.0.0.1:1/st"]
)
def test_a_bad_store_is_named_before_any_row_is_read(spark, s3, path):
    frame = spark.range(5).selectExpr("id", "cast(raise_error('read') as int) as y")
    with pytest.raises(hr.Error, match=path.removesuffix("127.0.0.1/st").removesuffix("/st")):
        GradientBoostedTreesEstimator(label="y", num_proc=1, store=path).fit(frame)
