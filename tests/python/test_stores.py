"""Data, models, checkpoints and predictions by URI. pyarrow's client checks what is stored."""

import contextlib
import gzip
import random
import signal
import time
import uuid
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import headrace as hr
from tests.python import servers
from tests.python.networks import SMALL, fit_network, make_events
from tests.python.support import (
    command_line,
    error_of,
    fingerprint,
    fit,
    inspect,
    make_table,
    resumed_step,
    run,
    run_script,
    started,
    train,
    wait_until,
)

ONLY_S3 = pytest.mark.parametrize("server", [servers.s3], indirect=True, ids=["s3"])
LONG_RUN = {"num_trees": 400, "subsample": 0.7, "validation_ratio": 0, "threads": 1}


@dataclass
class Folder:
    scheme: str
    path: str
    files: pyarrow.fs.FileSystem

    def __truediv__(self, name):
        return f"{self.scheme}://{self.path}/{name}"

    def put(self, name, data):
        with self.files.open_output_stream(f"{self.path}/{name}", compression=None) as out:
            out.write(data)

    def put_table(self, name, table, **options):
        pq.write_table(pa.table(table), f"{self.path}/{name}", filesystem=self.files, **options)

    def names(self, folder):
        selector = pyarrow.fs.FileSelector(
            f"{self.path}/{folder}".rstrip("/"), allow_not_found=True, recursive=True
        )
        return sorted(info.base_name for info in self.files.get_file_info(selector) if info.is_file)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """Starts each server once, whichever tests ask for it."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        found = {}
        for start in (servers.s3, servers.gcs):
            found[start] = stack.enter_context(start(tmp_path_factory.mktemp(start.__name__)))
            for name, value in found[start][1].items():
                patch.setenv(name, value)
        yield found


@pytest.fixture(params=[servers.s3, servers.gcs], ids=["s3", "gcs"])
def server(request, running):
    return running[request.param]


@pytest.fixture
def store(server):
    scheme, _, files = server
    return Folder(scheme, f"bucket/{uuid.uuid4().hex}", files)


def test_folders_globs_and_partitions(store):
    for year in (2023, 2024):
        store.put_table(f"t/year={year}/a b+c.parquet", {"x": [year, 0]})
    store.put("t/_SUCCESS", b"")
    store.put("c/0.csv", b"x\n1\n")
    store.put("c/1.csv.gz", gzip.compress(b"x\n2\n"))
    store.put("delta/_delta_log/0.json", b"{}")
    assert pa.table(hr.Dataset(store / "t/")).to_pydict() == {
        "x": [2023, 0, 2024, 0],
        "year": [2023, 2023, 2024, 2024],
    }
    assert pa.table(hr.Dataset(store / "t/*4/*.parquet")).to_pydict() == {
        "x": [2024, 0],
        "year": [2024, 2024],
    }
    assert pa.table(hr.Dataset(store / "c")).to_pydict() == {"x": [1, 2]}
    assert inspect(store / "c/0.csv")["rows"] == 1
    assert "Delta" in error_of(run("inspect", store / "delta", status=1))
    assert "does not exist" in error_of(run("inspect", store / "absent", status=1))


def test_a_whole_job_on_a_store_gives_the_local_result(store, table):
    store.put_table("data/0", table, row_group_size=1500)
    local = fit(table)
    for _ in range(2):
        train(store / "data", store / "model/", num_trees=20)
    assert (
        fingerprint(store / "model")
        == inspect(store / "model")["fingerprint"]
        == fingerprint(local)
    )
    assert [name.split("-")[0] for name in store.names("model")] == ["manifest", *["part"] * 4]
    assert store.names("model.checkpoint") == []
    run("predict", store / "model", store / "data", output=store / "out/p.parquet")
    assert store.names("out") == ["p.parquet"]
    written = pq.read_table(f"{store.path}/out/p.parquet", filesystem=store.files)
    np.testing.assert_array_equal(written["probability_1"], local.predict_proba(table)[:, 1])
    assert "not part of a model" in error_of(train(store / "data", store / "data", status=1))
    assert store.names("data") == ["0"]


def test_a_workflow_and_its_output_on_a_store(store, table):
    store.put_table("data/0", table)
    graph = (["city"] >> hr.ops.Categorify()) + (["a"] >> hr.ops.LogOp())
    workflow = hr.Workflow(graph).fit(store / "data", checkpoint=store / "checkpoint")
    workflow.save(store / "workflow")
    for count in (3, 2):
        run(
            "transform",
            store / "workflow",
            store / "data",
            output=store / "out",
            output_files=count,
        )
    assert store.names("out") == ["_headrace.json", "part-00000.parquet", "part-00001.parquet"]
    written = pq.read_table(f"{store.path}/out", filesystem=store.files)
    assert written == pa.table(workflow.transform(table))
    store.put("out/_INCOMPLETE", b"")
    assert "_INCOMPLETE" in error_of(run("inspect", store / "out", status=1))


@ONLY_S3
def test_a_large_output_appears_whole_or_not_at_all(store, model):
    rows = make_table(600_000)
    model.predict_to_file(rows, store / "p.csv", keep=["a", "city"], quiet=True)
    assert store.files.get_file_info(f"{store.path}/p.csv").size > 25 << 20
    rows["a"] = np.append(rows["a"][1:].astype(str), "oops")
    with pytest.raises(hr.DataError, match="oops"):
        model.predict_to_file(rows, store / "p.csv", quiet=True)
    assert store.names("") == ["p.csv"]
    assert pa.table(hr.Dataset(store / "p.csv"))["city"].to_pylist() == rows["city"].tolist()


def test_a_loader_reads_a_store_in_a_forked_child_too(store):
    for i in range(20):
        store.put_table(f"t/{i:02}", {"id": np.arange(i * 100, i * 100 + 100)})
    code = """
        import os, sys, headrace as hr
        def check():
            loader = hr.Loader(sys.argv[1], 64, shuffle=True)
            assert sorted(i for features, _ in loader for i in features["id"]) == list(range(2000))
        check()
        child = os.fork()
        check()
        if child == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        """
    assert run_script(code, store / "t").stderr == ""


def newest_manifest(store, folder):
    return max((name for name in store.names(folder) if name.startswith("manifest")), default="")


def wait_for_commit(store, folder, process):
    before = newest_manifest(store, folder)
    return wait_until(lambda: newest_manifest(store, folder) > before, process)


@ONLY_S3
def test_kills_with_data_and_checkpoints_on_s3_give_the_model_of_an_unbroken_run(store):
    rows = make_table(30_000)
    store.put_table("data/0", rows)
    line = command_line(
        "train",
        store / "data",
        label="y",
        output=store / "model",
        checkpoint_interval=0.02,
        **LONG_RUN,
    )
    draw, steps = random.Random(0), []
    for _ in range(6):
        with started(line) as process:
            assert wait_for_commit(store, "model.checkpoint", process), process.stderr.read()
            time.sleep(draw.uniform(0, 0.03))
            process.send_signal(signal.SIGKILL)
            steps.append(resumed_step(process.communicate()[1]))
    steps.append(resumed_step(run(*line[1:]).stderr))
    assert steps == sorted(set(steps))
    options = {name: value for name, value in LONG_RUN.items() if name != "threads"}
    assert fingerprint(store / "model") == fingerprint(fit(rows, **options))
    assert store.names("model.checkpoint") == []


@ONLY_S3
def test_a_network_resumes_goes_on_and_predicts_on_s3(store, tmp_path):
    rows, options = make_events(20_000), {"epochs": 8, "batch_size": 32}
    store.put_table("data/0", rows)
    flags = SMALL | options | {"learner": "wide-deep", "hidden_units": "24,10"}
    line = command_line(
        "train", store / "data", output=store / "model", checkpoint_interval=0.02, **flags
    )
    for _ in range(2):
        with started(line) as process:
            assert wait_for_commit(store, "model.checkpoint", process), process.stderr.read()
            process.kill()
    assert resumed_step(run(*line[1:]).stderr) > 0
    fit_network(rows, **options).save(tmp_path / "local")
    assert fingerprint(store / "model") == fingerprint(tmp_path / "local")
    run("train", store / "data", output=store / "model", init_model=store / "model", **flags)
    run("predict", store / "model", store / "data", output=tmp_path / "p.parquet")
    wanted = fit_network(rows, init_model=tmp_path / "local", **options).predict_proba(rows)
    assert (pq.read_table(tmp_path / "p.parquet")["probability_1"].to_numpy() == wanted[:, 1]).all()


@ONLY_S3
def test_a_newer_run_takes_over_and_the_older_stops(store, long_path, tmp_path):
    flags = LONG_RUN | {"checkpoint": store / "run", "checkpoint_interval": 0.02}
    with started(
        command_line("train", long_path, label="y", output=tmp_path / "old", **flags)
    ) as older:
        assert wait_for_commit(store, "run", older)
        older.send_signal(signal.SIGSTOP)
        assert resumed_step(train(long_path, tmp_path / "new", **flags).stderr) > 0
        older.send_signal(signal.SIGCONT)
        assert "A newer run has taken over" in older.communicate(timeout=100)[1]
    assert (older.returncode, (tmp_path / "old").exists()) == (1, False)
    assert inspect(store / "run")["step"] == 400


@ONLY_S3
def test_what_goes_wrong_names_the_place_and_the_way_out(store, csv_path, tmp_path, monkeypatch):
    store.put("t.csv", b"x\n1\n")
    data = hr.Dataset(store / "t.csv")
    store.put("t.csv", b"x\n1\n2\n")
    with pytest.raises(hr.IoError, match="has changed"):
        len(data)
    assert "no bucket 'absent'" in error_of(train(csv_path, "s3://absent/model", status=1))
    assert "whole bucket" in error_of(train(csv_path, "s3://bucket", status=2))
    for option in ("cache", "scratch"):
        assert "local disk" in error_of(
            train(csv_path, tmp_path / "m", status=2, **{option: store / "x"})
        )
    assert "hunter2" not in error_of(run("inspect", "s3://me:hunter2@bucket/t", status=2))
    assert "s3://, gs:// or hdfs://" in error_of(run("inspect", "ftp://127.0.0.1/t", status=2))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    message = error_of(run("inspect", store / "t.csv", status=1))
    assert "t.csv" in message
    assert "credentials" in message


def test_hdfs_without_hadoop_says_what_it_needs(monkeypatch, tmp_path):
    for name in ("HADOOP_HOME", "ARROW_LIBHDFS_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    assert "HADOOP_HOME" in error_of(run("inspect", "hdfs://127.0.0.1:9/t", status=1))


def test_tables_and_their_changes_and_tfras_files(store):
    table = hr.EmbeddingTable(3, optimizer=hr.optimizers.Adam())
    for count in (5000, 10):
        table.apply_gradients(np.arange(count), np.ones((count, 3)))
        table.save(store / "t")
    assert len(store.names("t")) == 3
    table.save_to_file(store / "pair")
    table.export_tfra(store / "tfra", "users")
    copies = [hr.EmbeddingTable(**table.options) for _ in range(2)]
    copies[0].load_from_file(store / "pair")
    copies[1].import_tfra(store / "tfra")
    for copy in (hr.EmbeddingTable.load(store / "t"), *copies):
        np.testing.assert_array_equal(copy.lookup(np.arange(5000)), table.lookup(np.arange(5000)))

    older, newer = (hr.TableCheckpoint(store / "run", {"t": table}) for _ in range(2))
    older.save()
    newer.save()
    for _ in range(2):
        with pytest.raises(hr.SnapshotError, match="taken over"):
            older.save()
