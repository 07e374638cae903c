"""Through Spark Connect, from clients in processes of their own."""

import os
import subprocess
import sys

from tests.python.jobs import eventually
from tests.python.support import PIPES, ROOT, fingerprint, fit, make_table, started, write
from tests.spark.clusters import checkpoints_made, entries, workers


def client(*words):
    return [sys.executable, "-m", "tests.spark.connect_program", *map(str, words)]


def test_jobs_estimators_and_pipelines(connect_url, tmp_path):
    write(make_table(2000), tmp_path / "rows.parquet")
    result = subprocess.run(client(connect_url, "tour", tmp_path), **PIPES, cwd=ROOT)
    assert result.returncode == 0, result.stderr


def test_after_the_driver_is_killed_the_same_id_goes_on(connect_url, tmp_path, store):
    rows = write(make_table(30_000), tmp_path / "rows.parquet")
    line = client(connect_url, "train", tmp_path, store)
    with started(line, cwd=ROOT):
        assert checkpoints_made(store / "runs/r/checkpoint", 5)
        # They outlive their client, and hold the checkpoint.
        left = workers()
        for process in left.values():
            os.setpriority(os.PRIO_PROCESS, process, 19)
    expected = fingerprint(fit(rows, num_trees=300, validation_ratio=0))
    write(make_table(100, 1), rows)
    result = subprocess.run(line, **PIPES, cwd=ROOT)
    assert result.stdout.strip() == expected, result.stderr
    assert "with the 30,000 rows that it began with" in result.stderr
    assert "Resuming from" in result.stderr
    assert entries(store) == ["runs"]
    assert eventually(lambda: not workers())
