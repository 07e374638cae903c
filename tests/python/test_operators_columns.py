"""Operators on lists, text, dates, expressions, names and tags give what their page says."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import headrace as hr
from headrace import ops
from tests.python.operators import (
    Fitted,
    check,
    each,
    expect,
    from_numbers,
    items,
    make_tables,
    numbers,
    to_polars,
    values,
)

LISTS = ["int8_list", "uint64_list", "float32_list", "bool_list", "text_list", "date_list"]
PARTS = ["year", "month", "day", "weekday", "day_of_year", "hour", "minute", "second"]
EPOCH_UNITS = {"seconds": "s", "milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


def sliced(column, bounds, width=0, pad_value=None):
    if len(bounds) == 1:
        bounds = (0, *bounds) if bounds[0] > 0 else (*bounds, None)
    rows = [row and row[slice(*bounds)] for row in column.to_pylist()]
    if width:
        rows = [[*(row or []), *[pad_value] * width][:width] for row in rows]
    return pa.array(rows, pa.list_(column.type.value_type))


@pytest.mark.parametrize(
    "bounds", [(2,), (-2,), (9,), (-9,), (1, 3), (0, -1), (-3, -1), (2, -2), (-4, 2)], ids=str
)
def test_list_slice_slices_as_python_does(bounds):
    graph = LISTS >> ops.ListSlice(*bounds)
    check(graph, make_tables("plain", LISTS), lambda t: {c: sliced(t[c], bounds) for c in LISTS})


@pytest.mark.parametrize(("bounds", "width"), [((3,), 3), ((-7,), 7), ((1, 3), 2), ((-4, -1), 3)])
@pytest.mark.parametrize(
    ("names", "pad_value"),
    [(["uint64_list", "float32_list"], None), (["int8_list"], -1), (["text_list"], "none")],
)
def test_list_slice_pads_on_the_right(bounds, width, names, pad_value):
    options = {} if pad_value is None else {"pad_value": pad_value}
    check(
        names >> ops.ListSlice(*bounds, pad=True, **options),
        make_tables("sparse", names),
        lambda table: {c: sliced(table[c], bounds, width, pad_value or 0) for c in names},
    )


@pytest.mark.parametrize("dtype", [pa.large_list(pa.int16()), pa.list_(pa.int16(), 3)], ids=str)
def test_lists_may_have_any_layout(dtype):
    column = pa.array([[1, 2, None], None, [4, 5, 6], [-7, 8, 9]] * 5, dtype)
    graph = ["x"] >> ops.ListSlice(-2) >> ops.Clip(max_value=5)
    wanted = {"x": each(sliced(column, (-2,)), lambda value: min(value, 5), pa.int16())}
    check(graph, [pa.table({"x": column})], lambda _: wanted)


@pytest.mark.parametrize("case", ["plain", "sparse", "one row"])
def test_value_count_records_the_lengths_in_fit(case):
    tables = make_tables(case, LISTS)
    fitted = check(LISTS >> ops.ValueCount(), tables, lambda table: table)
    for name in LISTS:
        lengths = to_polars(tables[0])[name].list.len()
        wanted = {"min": lengths.min(), "max": lengths.max()}
        assert fitted.schema[name].properties["value_count"] == wanted


@pytest.mark.parametrize(
    "bounds", [(0, 2), (1, 3), (2,), (-3,), (0, -1), (-5, -2), (4, 99), (-99, 1), (5, -5)], ids=str
)
def test_substring_counts_characters(bounds):
    names = ["text", "large_text"]

    def cut(column):
        texts = pd.Series(column.to_pylist(), dtype=object).fillna("")
        return pa.array(texts.str.slice(*bounds), pa.string())

    graph = names >> ops.Substring(*bounds)
    check(graph, make_tables("plain", names), lambda t: {name: cut(t[name]) for name in names})


def make_times(unit, seed):
    """Moments from 1700 to 2250, with the last tick before each of some awkward midnights."""
    random = np.random.default_rng(seed)
    ticks = int(np.timedelta64(1, "s") / np.timedelta64(1, unit))
    days = ["1900-03-01", "1970-01-01", "2000-02-29", "2000-03-01", "2025-01-01", "2100-03-01"]
    edges = np.array(days, f"datetime64[{unit}]").astype("int64")
    drawn = random.integers(-270 * 365 * 86400 * ticks, 280 * 365 * 86400 * ticks, 100)
    counts = np.concatenate([edges, edges - 1, drawn])
    gaps = np.concatenate([np.zeros(12, bool), random.random(100) < 0.15])
    return pa.array(counts, mask=gaps)


def parts_of(name, column, parts=PARTS):
    moments = column.to_pandas().dt
    found = {part: getattr(moments, part.replace("weekday", "day_of_week")) for part in parts}
    return {f"{name}_{part}": from_numbers(found[part], pa.int32()) for part in parts}


@pytest.mark.parametrize("epoch_unit", EPOCH_UNITS)
def test_date_parts_are_those_of_utc(epoch_unit):
    unit = EPOCH_UNITS[epoch_unit]
    counts = make_times(unit, seed=0)
    naive = counts.cast(pa.timestamp(unit))
    zoned = counts.cast(pa.timestamp(unit, "Asia/Kolkata"))
    table = pa.table({"count": counts, "naive": naive, "zoned": zoned})
    wanted = parts_of("count", naive) | parts_of("naive", naive) | parts_of("zoned", naive)
    graph = table.column_names >> ops.DatePart(PARTS, epoch_unit=epoch_unit)
    check(graph, [table], lambda _: wanted, ordered=False)


@pytest.mark.parametrize("case", ["plain", "missing later"])
@pytest.mark.parametrize("parts", [PARTS, ["weekday"]], ids=["all", "one"])
def test_date_parts_come_from_dates_and_from_seconds_of_any_type(case, parts):
    names = ["date", "int8", "int16", "float32", "float64"]

    def reference(table):
        moments = {c: pa.array(pd.to_datetime(numbers(table[c]), unit="s")) for c in names}
        return {k: v for c in names for k, v in parts_of(c, moments[c], parts).items()}

    check(names >> ops.DatePart(parts), make_tables(case, names), reference, ordered=False)


def test_date_parts_reach_the_ends_of_the_calendar():
    days = [datetime.date.min, datetime.date(1582, 10, 10), datetime.date.max]
    table = pa.table({"a": pa.array(days, pa.date32()), "b": pa.array(days, pa.date64())})
    found = Fitted(["a", "b"] >> ops.DatePart(PARTS[:4]), table).transform(table)
    for name in "ab":
        rows = zip(*(values(found[f"{name}_{part}"]) for part in PARTS[:4]), strict=True)
        assert list(rows) == [(day.year, day.month, day.day, day.weekday()) for day in days]


@pytest.mark.parametrize(
    ("unit", "epoch_unit"),
    list(zip(["days", "hours", "minutes", "seconds"], EPOCH_UNITS, strict=True)),
)
@pytest.mark.parametrize("until", ["date", "stamp", "count"])
def test_date_difference_is_the_time_until_the_other_column(unit, epoch_unit, until):
    tick = EPOCH_UNITS[epoch_unit]
    table = pa.table(
        {
            "date": make_times("s", seed=1)[::-1].cast(pa.timestamp("s")).cast(pa.date32()),
            "stamp": make_times("us", seed=2).cast(pa.timestamp("us", "America/Lima")),
            "count": pa.concat_arrays([make_times(tick, seed=3)[50:], make_times(tick, 3)[:50]]),
        }
    )
    seconds = {name: numbers(table[name]) for name in table.column_names}
    seconds["count"] /= np.timedelta64(1, "s") / np.timedelta64(1, tick)
    names = [name for name in table.column_names if name != until]
    length = pd.Timedelta(**{unit: 1}).total_seconds()
    wanted = {
        f"{name}_{unit}_since": from_numbers(
            (seconds[until] - seconds[name]) / length, pa.float64()
        )
        for name in names
    }
    graph = names >> ops.DateDifference(until, unit=unit, epoch_unit=epoch_unit)
    check(graph, [table], lambda _: wanted, rounded=True).expect_measures()


EXPRESSIONS = {
    "total": (lambda col: col("int8") * col("uint8") + col("int64"), pl.Int64),
    "rest": (lambda col: col("int16") % 7 - col("int8") % -3, pl.Int64),
    "ratio": (lambda col: col("int16") / (col("int32") + 1), pl.Float64),
    "mixed": (lambda col: col("float32") * col("float64") - col("int8"), pl.Float64),
    "larger": (lambda col: col("float64") > col("int16"), pl.Boolean),
    "both": (lambda col: (col("text") < "o") & ~col("bool"), pl.Boolean),
    "either": (lambda col: (col("int32") == 0) | col("bool"), pl.Boolean),
    "absent": (lambda col: col("text").is_null() | col("float32").is_null(), pl.Boolean),
}


@pytest.mark.parametrize("case", ["plain", "missing later"])
def test_compute_gives_a_column_for_each_expression(case):
    integers = ["int8", "uint8", "int16", "int32", "int64"]
    names = [*integers, "float32", "float64", "text", "bool"]

    def reference(table):
        frame = to_polars(table).cast(dict.fromkeys(integers, pl.Int64))
        columns = {name: build(pl.col).cast(dtype) for name, (build, dtype) in EXPRESSIONS.items()}
        return frame.select(**columns).to_arrow()

    operator = ops.Compute(**{name: build(hr.col) for name, (build, _) in EXPRESSIONS.items()})
    check(names >> operator, make_tables(case, names), reference, rounded=True)


def test_a_name_is_looked_for_in_the_input_and_then_in_the_data():
    def reference(table):
        return {
            "sum": from_numbers(numbers(table["a"]).fillna(9) + numbers(table["b"]), pa.int64())
        }

    graph = ["a"] >> ops.FillMissing(9) >> ops.Compute(sum=hr.col("a") + hr.col("b"))
    check(graph, make_tables("plain", a="int8", b="int16"), reference)


def halve(column):
    return column / 2


def shout(column):
    return column.str.upper()


def scale(column, frame):
    return column * frame["weight"]


def test_a_function_is_applied_to_each_column():
    def reference(table):
        halves = {c: from_numbers(numbers(table[c]) / 2, pa.float64()) for c in "ab"}
        texts = [(text or "").upper() for text in values(table["c"])]
        return halves | {"c": pa.array(texts, pa.string())}

    graph = (["a", "b"] >> ops.LambdaOp(halve)) + (["c"] >> ops.LambdaOp(shout))
    tables = make_tables("plain", a="int16", b="float64", c="text")
    check(graph, tables, reference, functions={"halve": halve, "shout": shout})


@pytest.mark.parametrize("case", ["plain", "empty fit", "missing in fit"])
def test_a_function_gets_its_dependency_and_gives_the_declared_type(case):
    def reference(table):
        return {"a": from_numbers(numbers(table["a"]) * numbers(table["weight"]), pa.float32())}

    operator = ops.LambdaOp(
        scale, dependency=["weight"], dtype=np.float32, tags=["scaled"], properties={"unit": "kg"}
    )
    tables = make_tables(case, a="int16", weight="float64")
    column = check(["a"] >> operator, tables, reference, functions={"scale": scale}).schema["a"]
    assert (set(column.tags), column.properties) == ({"scaled"}, {"unit": "kg"})


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"postfix": "_raw"}, {"a": "a_raw", "b": "b_raw"}),
        ({"f": str.upper}, {"a": "A", "b": "B"}),
        ({"f": {"a": "b", "b": "a"}.get}, {"a": "b", "b": "a"}),
        ({"name": "größe"}, {"b": "größe"}),
    ],
)
def test_rename_keeps_values_tags_and_properties(options, names):
    fitted = check(
        list(names) >> ops.AddMetadata(tags=["kept"], properties={"n": 1}) >> ops.Rename(**options),
        make_tables("sparse", a="uint64", b="text_list"),
        lambda table: {new: table[old] for old, new in names.items()},
    )
    for name in names.values():
        assert (set(fitted.schema[name].tags), fitted.schema[name].properties) == (
            {"kept"},
            {"n": 1},
        )


@pytest.mark.parametrize("least", [None, 5, 6, 1000])
def test_drop_low_cardinality_counts_ids_and_keeps_other_columns(least):
    names = ["null", "bool", "text"]
    train, later = make_tables("plain", [*names, "float64"])
    ids = (names >> ops.Categorify()) + ["float64"]
    operator = ops.DropLowCardinality() if least is None else ops.DropLowCardinality(least)
    kept = [name for name in names if 3 + len(set(items(train[name]))) >= (least or 4)]
    wanted = Fitted(ids, train).transform(later).select([*kept, "float64"])
    expect(Fitted(ids >> operator, train).transform(later), wanted)


@pytest.mark.parametrize(
    ("operator", "options", "tags"),
    [
        ("AddMetadata", {"tags": ["a", "b"], "properties": {"x": [1, 2.5, None]}}, {"a", "b"}),
        ("AddTags", {"tags": [hr.Tags.TARGET, "first"]}, {"target"}),
        ("AddProperties", {"properties": {"x": {"größe": True}, "n": 2}}, set()),
        ("TagAsUserID", {}, {"user", "id"}),
        ("TagAsItemID", {}, {"item", "id"}),
        ("TagAsUserFeatures", {}, {"user"}),
        ("TagAsItemFeatures", {}, {"item"}),
    ],
)
def test_metadata_adds_to_the_schema_and_changes_no_value(operator, options, tags):
    names = ["uint64", "float32", "text", "timestamp", "int8_list"]
    marked = names >> ops.AddMetadata(tags=["first"], properties={"n": 1})
    graph = marked >> getattr(ops, operator)(**options)
    fitted = check(graph, make_tables("sparse", names), lambda table: table)
    for name in names:
        assert set(fitted.schema[name].tags) - {"list"} == {"first", *tags}
        assert fitted.schema[name].properties == {"n": 1} | options.get("properties", {})
