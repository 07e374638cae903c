"""Every kind of table in memory becomes the same rows."""

import datetime as dt
import decimal
import gc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import headrace as hr
from tests.python.support import fingerprint, fit, run_script, take, write

NOON = dt.datetime(2024, 5, 1, 12)
UTC = dt.timezone.utc


class OnlyAnArray:
    def __init__(self, batch):
        self.__arrow_c_array__ = batch.__arrow_c_array__


KINDS = {
    "lists": lambda t: {name: values.tolist() for name, values in t.items()},
    "strided": lambda t: {name: np.repeat(values, 2)[::2] for name, values in t.items()},
    "objects": lambda t: {name: values.astype(object) for name, values in t.items()},
    "records": lambda t: np.rec.fromarrays(list(t.values()), names=list(t)),
    "pandas": pd.DataFrame,
    "pandas index": lambda t: pd.DataFrame(t, index=pd.Index(t["noise"], name="key")),
    "pandas nullable": lambda t: pd.DataFrame(t).convert_dtypes(),
    "pandas arrow": lambda t: pd.DataFrame(t).convert_dtypes(dtype_backend="pyarrow"),
    "pandas category": lambda t: pd.DataFrame(t).astype({"city": "category", "y": "category"}),
    "pandas series": lambda t: dict(pd.DataFrame(t).items()),
    "polars": pl.DataFrame,
    "polars category": lambda t: pl.DataFrame(t).cast({"city": pl.Categorical}),
    "polars series": lambda t: pl.DataFrame(t).fill_nan(None).to_dict(),
    "arrow": pa.table,
    "arrow batch": lambda t: OnlyAnArray(pa.record_batch(t)),
    "arrow reader": lambda t: pa.table(t).to_reader(max_chunksize=333),
    "arrow chunks": lambda t: {n: pa.chunked_array([v[:9], v[9:]]) for n, v in t.items()},
    "dataset": hr.Dataset,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_gives_the_same_model(table, model, kind):
    assert fingerprint(fit(KINDS[kind](table), num_trees=3)) == fingerprint(fit(table, num_trees=3))
    np.testing.assert_array_equal(
        model.predict_proba(KINDS[kind](table)), model.predict_proba(table)
    )


COLUMNS = [
    *[(np.array([1, 2], t), "integer", [1, 2]) for t in ["i1", "u2", ">i4", "u8"]],
    *[(np.array([1.5, 2], t), "float", [1.5, 2]) for t in ["f2", "f4", ">f8", np.longdouble]],
    (np.frombuffer(b"\0" + np.int64(5).tobytes(), np.int64, offset=1), "integer", [5]),
    (np.arange(3)[::-1], "integer", [2, 1, 0]),
    (range(2), "integer", [0, 1]),
    (np.arange(11) % 3 == 0, "boolean", [i % 3 == 0 for i in range(11)]),
    (np.array(["é", ""]), "text", ["é", ""]),
    (np.array([b"ab", b"c"]), "text", ["ab", "c"]),
    (np.ma.array([1, 2], mask=[True, False]), "integer", [None, 2]),
    (np.ma.array([True, True], mask=[False, True]), "boolean", [True, None]),
    (np.ma.array(["a", "b"], mask=[True, False]), "text", [None, "b"]),
    (np.array(["2024-05-01", "NaT"], "M8[D]"), "date", [NOON.date(), None]),
    (np.array(["2024-05"], "M8[M]"), "date", [NOON.date()]),
    *[(np.array([NOON, "NaT"], f"M8[{u}]"), "timestamp", [NOON, None]) for u in ["h", "s", "ns"]],
    (["a", None, np.nan, pd.NA], "text", ["a", None, None, None]),
    ([True, None, np.nan], "boolean", [True, None, None]),
    ([2**62 + 1, None, np.nan], "integer", [2**62 + 1, None, None]),
    ([2**64 - 1, 0], "integer", [2**64 - 1, 0]),
    ([2**64, None], "text", [str(2**64), None]),
    ([1, 2.5, None, decimal.Decimal("0.5")], "float", [1, 2.5, None, 0.5]),
    (["a", 7, 7.0, 2.5, True, np.nan], "text", ["a", "7", "7", "2.5", "true", None]),
    ([NOON.date(), None], "date", [NOON.date(), None]),
    ([NOON.replace(hour=14, tzinfo=dt.timezone(dt.timedelta(hours=2)))], "timestamp", [NOON]),
    ([None, None], "null", [None, None]),
    (pd.array([2**62 + 1, None], "Int64"), "integer", [2**62 + 1, None]),
    (pd.array([True, None], "boolean"), "boolean", [True, None]),
    (pd.array(["a", None], "string[python]"), "text", ["a", None]),
    (pd.arrays.SparseArray([0, 3]), "integer", [0, 3]),
    (pd.Categorical(["b", None, "a"]), "text", ["b", None, "a"]),
    (pd.Categorical([None, None]), "null", [None, None]),
    (pd.cut([1, 9], [0, 5, 10]), "text", ["(0, 5]", "(5, 10]"]),
    (
        pd.Series([NOON, None]).dt.tz_localize(UTC).dt.tz_convert("Asia/Tokyo"),
        "timestamp",
        [NOON.replace(tzinfo=UTC), None],
    ),
    (pl.Series([2**62 + 1, None]), "integer", [2**62 + 1, None]),
    (pa.array(["a", None, "c"])[1:], "text", [None, "c"]),
]


@pytest.mark.parametrize(("values", "kind", "expected"), COLUMNS)
def test_a_column_keeps_its_values(values, kind, expected):
    data = hr.Dataset({"x": values})
    assert (data.schema, len(data)) == ({"x": kind}, len(expected))
    assert pa.table(data)["x"].to_pylist() == expected


def test_numpy_and_pandas_need_no_pyarrow():
    code = """
        import sys
        class Absent:  # pandas 2 takes a None in sys.modules for the module.
            def find_spec(name, path, target=None):
                if name == "pyarrow":
                    raise ModuleNotFoundError(name, name=name)
        sys.meta_path.insert(0, Absent)
        import numpy as np, pandas as pd, headrace as hr
        y = np.arange(400) % 2
        words = np.array(["a", "b"])[y]
        table = {"x": y * 1.0, "word": words, "day": np.datetime64("2024-01-01") + y, "y": y}
        frame = pd.DataFrame(table).assign(
            level=pd.Categorical(words), count=pd.array(y, "Int64"), text=pd.array(words, "string")
        )
        for data in (table, frame):
            model = hr.GradientBoostedTrees(label="y", num_trees=5).train(data)
            print(len(model.features), model.evaluate(data)["accuracy"])
        assert "pyarrow" not in sys.modules
    """
    assert run_script(code).stdout == "3 1.0\n6 1.0\n"


def test_names_become_text_and_an_index_is_no_column():
    frame = pd.DataFrame(np.arange(300.0).reshape(100, 3)).set_index(0)
    assert list(hr.Dataset(frame).schema) == ["1", "2"]
    model = fit(frame, label=2, features=[1])
    assert (model.label, model.features) == ("2", ["1"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'b' has 1 rows, but column 'a' has 2"),
        ({"a": np.ones((2, 2, 2))}, r"'a' has shape \(2, 2, 2\)"),
        ({"a": 1.5}, "'a' is of type float"),
        ({"a": np.float64(1)}, "'a' has shape"),
        ({"a": "word"}, "'a' is of type str"),
        ({"a": ["ok", "\ud800"]}, "'a', row 2"),
        ({1: [1], "1": [2]}, "'1'"),
        (np.ones((2, 2)), "ndarray, which is no table"),
        ([{"a": 1}], "list, which is no table"),
        (None, "NoneType, which is no table"),
        (pl.LazyFrame({"a": [1]}), r"collect\(\)"),
        (pa.chunked_array([[1]]), "struct|table"),
    ],
)
def test_what_is_no_table_is_named(data, message):
    with pytest.raises(hr.DataError, match=message):
        len(hr.Dataset(data))


@pytest.mark.parametrize("value", [[[1, 2]], {"k": 1}, 1j], ids=str)
def test_an_unsupported_column_matters_only_if_it_is_needed(table, model, value):
    rows = table | {"odd": [value] * 4000}
    assert hr.Dataset(rows).schema["odd"] == "unsupported"
    np.testing.assert_array_equal(model.predict(rows), model.predict(table))
    with pytest.raises(hr.DataError, match="'odd'"):
        fit(rows, features=["a", "odd"])


def test_a_producers_failure_is_reported():
    def batches():
        yield pa.record_batch({"x": [1]})
        raise RuntimeError("the cursor broke")

    with pytest.raises(hr.Error, match="the cursor broke"):
        hr.Dataset(pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches()))


def test_arrays_live_as_long_as_they_are_needed_and_no_longer():
    values = np.arange(1000.0)
    alive = weakref.ref(values)
    reader = pa.RecordBatchReader.from_stream(hr.Dataset({"x": values}))
    del values
    gc.collect()
    assert alive() is not None
    assert reader.read_all()["x"].to_pylist() == list(range(1000))
    del reader
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_by_any_kind_of_path_stream_to_any_consumer(table, tmp_path, suffix):
    paths = [write(take(table, slice(i, i + 2000)), tmp_path / f"{i}.{suffix}") for i in (0, 2000)]
    for source in (paths, tuple(map(str, paths)), tmp_path, str(tmp_path / f"*.{suffix}")):
        data = hr.Dataset(source)
        assert len(data) == 4000
        assert pa.schema(data).names == list(data.schema) == list(table)
        assert pa.table(data)["city"].to_pylist() == table["city"].tolist()
        assert pl.DataFrame(data)["a"].to_list() == table["a"].tolist()
    assert repr(hr.Dataset(paths[0])) == f"Dataset({str(paths[0])!r})"
