"""Writing a Dataset as a folder. pyarrow and Polars read what is written."""

import resource
import signal
import subprocess

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import headrace as hr
from tests.python.operators import KINDS, expect, make_tables
from tests.python.support import PIPES, script, started, wait_until
from tests.python.workflows import files_in, make_clicks

CLICKS = make_clicks(10_000)
WRITE = """
import sys, headrace as hr
hr.Dataset(sys.argv[1]).to_parquet(sys.argv[2], output_files=60, shuffle=sys.argv[3] == "True")
"""


def written(table, path, **options):
    hr.Dataset(table).to_parquet(path, quiet=True, **options)
    return pq.read_table(path)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("case", ["plain", "one row", "empty fit", "missing in fit"])
def test_every_type_comes_back(tmp_path, case, shuffle):
    table = make_tables(case, [*KINDS, "text_list", "float32_list"])[0]
    table = table.append_column("row", pa.array(np.arange(len(table))))
    found = written(table, tmp_path / "out", shuffle=shuffle, output_files=3)
    expect(found.sort_by("row") if shuffle else found, table)
    assert len(list((tmp_path / "out").glob("part-*.parquet"))) == 3
    assert len(hr.Dataset(tmp_path / "out")) == len(table)


def test_files_and_row_groups_have_the_sizes_asked_for(tmp_path):
    written(CLICKS, tmp_path / "out", output_files=3, row_group_size=2000)
    footers = map(pq.read_metadata, sorted((tmp_path / "out").glob("*.parquet")))
    groups = [[each.row_group(i).num_rows for i in range(each.num_row_groups)] for each in footers]
    assert groups == [[2000, 1333], [2000, 1333], [2000, 1334]]
    assert pl.read_parquet(tmp_path / "out/*.parquet").equals(pl.from_arrow(CLICKS))


def test_a_shuffle_mixes_all_rows_and_follows_its_seed(tmp_path):
    orders = [
        written(CLICKS, tmp_path / "out", shuffle=shuffle, seed=seed)["row"].to_numpy()
        for shuffle, seed in [(True, 1), (hr.io.Shuffle.PER_PARTITION, 1), (True, 2)]
    ]
    assert np.array_equal(orders[0], orders[1])
    assert np.array_equal(np.sort(orders[0]), np.arange(len(CLICKS)))
    for other in (orders[2], np.arange(len(CLICKS)), np.roll(orders[0], 1)):
        assert abs(np.corrcoef(orders[0], other)[0, 1]) < 0.04


def test_partitions_keep_awkward_values_as_text(tmp_path):
    places = ["a/b", "..", "x=y%20", "東京", None, "007", "_hidden"]
    table = pa.table({"place": places * 30, "day": [1, 2, 3] * 70, "row": range(210)})
    hr.Dataset(table).to_parquet(tmp_path / "out", partition_on=["place", "day"], workers=2)
    keys = pyarrow.dataset.partitioning(table.select([0, 1]).schema, flavor="hive")
    theirs = pq.read_table(tmp_path / "out", partitioning=keys)
    for found in (theirs, pa.table(hr.Dataset(tmp_path / "out"))):
        assert found.sort_by("row").to_pylist() == table.to_pylist()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_only_an_earlier_output_is_replaced(tmp_path):
    written(CLICKS, tmp_path / "out", partition_on="y")
    assert len(written(CLICKS[:5], tmp_path / "out")) == 5
    with pytest.raises(hr.OptionError, match="holds the data"):
        written(tmp_path / "out", tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    (tmp_path / "theirs").mkdir()
    pq.write_table(CLICKS, tmp_path / "theirs/part-00000.parquet")
    before = files_in(tmp_path)
    for name in ("out", "theirs", "out/notes.txt"):
        with pytest.raises(hr.IoError, match=name):
            written(CLICKS, tmp_path / name)
    assert files_in(tmp_path) == before


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "clicks.parquet"
    pq.write_table(make_clicks(600_000), path, row_group_size=50_000)
    return path


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_killed_write_keeps_the_old_output_and_goes_on(long_file, tmp_path, shuffle):
    output, line = tmp_path / "out", script(WRITE, long_file, tmp_path / "out", shuffle)
    written(CLICKS, output)
    with started(line) as process:
        assert wait_until(lambda: any(tmp_path.glob(".out.partial/part-*3.parquet")), process)
        process.send_signal(signal.SIGKILL)
    assert pq.read_table(output) == CLICKS
    assert "Resuming" in subprocess.run(line, check=True, **PIPES).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    written(long_file, tmp_path / "unbroken", output_files=60, shuffle=shuffle)
    assert files_in(output) == files_in(tmp_path / "unbroken")


def test_a_full_disk_keeps_the_old_output_and_its_leavings_are_not_reused(long_file, tmp_path):
    written(CLICKS, tmp_path / "out")
    result = subprocess.run(
        script(WRITE, long_file, tmp_path / "out", False),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        **PIPES,
    )
    assert "Free some space" in result.stderr
    assert pq.read_table(tmp_path / "out") == CLICKS
    (tmp_path / ".out.partial/part-00000.parquet").write_text("of another job")
    assert written(CLICKS[:9], tmp_path / "out") == CLICKS[:9]
