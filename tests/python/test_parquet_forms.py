"""Folders of Parquet as their writers leave them."""

import datetime
import json
import os
import resource
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from tests.python.support import fingerprint, fit, make_table, run, take, write


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def loaded(data, **options):
    features, _ = next(iter(hr.Loader(data, 10**6, **options)))
    return {name: values.tolist() for name, values in features.items()}


def test_partitions_that_pyarrow_writes_give_the_model_of_the_whole_table(tmp_path):
    table = make_table(3000)
    table["city"] = np.char.replace(table["city"], " ", " /%=")
    pq.write_to_dataset(pa.table(table), tmp_path / "t", partition_cols=["city", "flag"])
    data = hr.Dataset(tmp_path / "t")
    assert data.describe()["partition_keys"] == ["city", "flag"]
    expected = pq.read_table(
        tmp_path / "t",
        partitioning=pa.dataset.partitioning(
            pa.schema({"city": pa.string(), "flag": pa.bool_()}), flavor="hive"
        ),
    )
    assert (
        pa.table(data)
        .sort_by([("a", "ascending"), ("noise", "ascending")])["city"]
        .equals(expected.sort_by([("a", "ascending"), ("noise", "ascending")])["city"])
    )
    assert fingerprint(fit(data)) == fingerprint(fit(pa.table(data)))
    assert {"city", "flag"} < set(fit(data).features)


def test_partition_values_keep_their_spelling(tmp_path):
    null = "__HIVE_DEFAULT_PARTITION__"
    for i, folder in enumerate(
        [
            "_year=2020/zip=007/day=2024-01-02",
            "_year=2021/zip=7/day=2024-03-04",
            f"_year={null}/zip={null}/day={null}",
        ]
    ):
        put(tmp_path / folder / "part", x=[i])
    assert pa.table(hr.Dataset(tmp_path)).to_pydict() == {
        "x": [0, 1, 2],
        "_year": [2020, 2021, None],
        "zip": ["007", "7", None],
        "day": [datetime.date(2024, 1, 2), datetime.date(2024, 3, 4), None],
    }
    assert loaded(hr.Dataset(tmp_path, column_types={"zip": int}), features="zip") == {
        "zip": [7, 7, 0],
        "zip__mask": [True, True, False],
    }


def test_keys_count_from_the_folder_that_the_paths_share(tmp_path):
    for year in (1, 2):
        put(tmp_path / f"run=5/year={year}/part", x=[year])
    folder = tmp_path / "run=5"
    assert list(hr.Dataset(folder / "year=1").schema) == ["x"]
    for paths in (folder, folder / "year=1*", [folder / "year=1", folder / "year=2/part"]):
        assert list(hr.Dataset(paths).schema) == ["x", "year"]


def test_a_key_may_be_in_the_files_too(tmp_path):
    put(tmp_path / "k=01/part", k=pa.array([1], pa.int32()), x=[1])
    put(tmp_path / "k=02/part", x=[2])
    assert loaded(tmp_path) == {"k": [1, 2], "x": [1, 2]}


def test_a_filter_on_a_key_reads_no_other_partition(tmp_path):
    for k in (1, 2):
        put(tmp_path / f"k={k}/part", x=np.arange(1000))
    damaged = bytearray((tmp_path / "k=1/part").read_bytes())
    damaged[4:200] = bytes(196)
    (tmp_path / "k=1/part").write_bytes(damaged)
    assert loaded(hr.Dataset(tmp_path).filter(hr.col("k") == 2))["x"] == list(range(1000))
    with pytest.raises(hr.DataError, match="k=1/part"):
        loaded(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_some_files_lack_is_null_only_on_request(tmp_path, suffix):
    write({"a": [1], "b": [2]}, tmp_path / f"0.{suffix}")
    write({"b": [3], "c": ["x"], "a": [4]}, tmp_path / f"1.{suffix}")
    assert loaded(tmp_path, ignore="c") == {"a": [1, 4], "b": [2, 3]}
    with pytest.raises(hr.DataError, match=f"'c' is in .*1.{suffix}' but not in .*missing_columns"):
        loaded(tmp_path)
    assert pa.table(hr.Dataset(tmp_path, missing_columns="null"))["c"].to_pylist() == [None, "x"]


@pytest.mark.parametrize("shuffle", [False, True])
def test_what_writers_leave_and_how_their_files_differ_changes_no_row(tmp_path, shuffle):
    required = pa.schema(
        [pa.field("n", pa.int32(), False), ("s", pa.null()), ("l", pa.list_(pa.int8()))]
    )
    pq.write_table(pa.table({"n": [1], "s": [None], "l": [[1]]}, required), tmp_path / "1")
    put(tmp_path / "3", l=pa.array([[2**40, 3]], pa.large_list(pa.int64())), s=["x"], n=[2**40])
    for name in ("0", "2", "4"):
        pq.write_table(required.empty_table(), tmp_path / name)
    pq.ParquetWriter(tmp_path / "25", required).close()
    put(tmp_path / "_temporary/0/part", n=[9])
    for name in ("_SUCCESS", ".1.crc", "_metadata", "schema.pbtxt"):
        (tmp_path / name).write_text("not data")
    assert pa.table(hr.Dataset(tmp_path)).to_pydict() == {
        "n": [1, 2**40],
        "s": [None, "x"],
        "l": [[1], [2**40, 3]],
    }
    batch = loaded(tmp_path, shuffle=shuffle)
    assert (sorted(batch["n"]), sorted(batch["l__values"])) == ([1, 2**40], [1, 3, 2**40])


def test_a_number_against_text_names_both_files(tmp_path):
    put(tmp_path / "0", n=[1])
    put(tmp_path / "1", n=["x"])
    with pytest.raises(hr.DataError, match=r"'n' has type int64 in .*/0', but string in .*/1'"):
        hr.Loader(tmp_path)


def test_an_option_for_csv_does_not_pass_in_silence(tmp_path, capfd):
    put(tmp_path / "0", n=[1])
    assert len(hr.Dataset(tmp_path, null_values="1")) == 1
    assert "null_values is for CSV" in capfd.readouterr().err


@pytest.mark.parametrize("count", [5000, pytest.param(50_000, marks=pytest.mark.slow)])
def test_many_small_files_need_few_descriptors_and_little_memory(tmp_path, count):
    first = write(take(make_table(100), slice(20)), tmp_path / "t/00000.parquet")
    for i in range(1, count):
        (tmp_path / f"t/{i:05}.parquet").write_bytes(first.read_bytes())
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))}
    flags = {"label": "y", "output": tmp_path / "model", "num_trees": 2, "memory": "256MiB"}
    run("train", tmp_path / "t", process=limit, **flags)
    loader = hr.Loader(tmp_path / "t", 4096, shuffle=True, row_number="row", memory="256MiB")
    rows = np.concatenate([features["row"] for features, _ in loader])
    np.testing.assert_array_equal(np.sort(rows), np.arange(20 * count))


def test_limits_on_columns_and_nesting(tmp_path):
    deep = pa.int8()
    for _ in range(33):
        deep = pa.struct([("a", deep)])
    put(tmp_path / "deep", n=[1], d=pa.nulls(1, deep))
    for data in (tmp_path / "deep", pq.read_table(tmp_path / "deep")):
        with pytest.raises(hr.DataError, match=r"'d' of .* more than 32 levels"):
            len(hr.Dataset(data))
    wide = pa.schema([(f"c{i}", pa.int8()) for i in range(100_001)])
    pq.ParquetWriter(tmp_path / "wide", wide, store_schema=False).close()
    with pytest.raises(hr.DataError, match="100,001 columns, and the limit is 100,000"):
        len(hr.Dataset(tmp_path / "wide"))


def public_files():
    if "HEADRACE_TEST_DATA" not in os.environ:
        return []
    folder = Path(os.environ["HEADRACE_TEST_DATA"]) / "parquet-testing"
    files = json.loads((folder / "expected.json").read_text())["files"]
    return [pytest.param(folder / name, file, id=name) for name, file in files.items()]


@pytest.mark.parametrize(("path", "expected"), public_files())
def test_public_files_load_with_their_rows_and_nulls(path, expected, capfd):
    data = hr.Dataset(path)
    if "pyarrow_error" in expected:
        with pytest.raises(hr.DataError, match=f"{path.name}.*Map keys"):
            len(data)
        return
    assert len(data) == expected["rows"]
    unusable = [name for name, kind in data.schema.items() if kind == "unsupported"]
    if not expected["rows"] or len(unusable) == len(data.schema):
        with pytest.raises(hr.DataError, match=r"no rows|left to load"):
            hr.Loader(data)
        return
    text = {name: "bytes" for name, kind in data.schema.items() if kind == "text"}
    options = {"masks": "*", "dtypes": text, "float_dtype": "float64", "row_number": "#"}
    batch = loaded(data, shuffle=True, fill_value=0, **options)
    said = capfd.readouterr().err
    reference = pq.read_table(path).take(batch["#"])
    for column in expected["columns"]:
        name = column["name"]
        if name in unusable:
            assert f"Column '{name}' is left out" in said
            continue
        values = reference[name]
        is_float = pa.types.is_floating(values.type)
        nans = sum(value != value for value in values.cast("f8").to_pylist()) if is_float else 0
        assert batch[f"{name}__mask"].count(False) == column["null_count"] + nans
        if is_float or pa.types.is_integer(values.type):
            present = np.array(batch[f"{name}__mask"])
            assert (
                np.array(batch[name], object)[present].tolist()
                == values.filter(present).cast("f8" if is_float else values.type).to_pylist()
            )


@pytest.mark.parametrize("below", ["day=1", "day=1/*.parquet", "day=1/hour=2/"])
def test_a_part_of_a_delta_table_is_refused_too(tmp_path, below):
    for folder in ("_delta_log", "day=1/hour=2"):
        (tmp_path / folder).mkdir(parents=True)
    with pytest.raises(hr.DataError, match="Delta"):
        hr.Dataset(f"{tmp_path}/{below}")


def test_a_stray_file_and_a_repeated_one_are_named(tmp_path):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "part.parquet")
    (tmp_path / "README.md").write_text("About\n")
    with pytest.raises(hr.DataError, match=r"README\.md' is not Parquet"):
        len(hr.Dataset(tmp_path))
    with pytest.raises(hr.OptionError, match="twice"):
        hr.Dataset([f"{tmp_path}/./part.parquet", tmp_path / "part.parquet"])
