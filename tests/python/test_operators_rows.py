"""Operators that drop, merge or compare rows give what Polars and pandas compute."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import headrace as hr
from headrace import ops
from tests.python.operators import (
    KEYS,
    KINDS,
    NUMBERS,
    check,
    every_case,
    from_numbers,
    keys,
    make_tables,
    numbers,
    to_polars,
)

EVERYTHING = [*KINDS, "int8_list", "text_list"]
CONDITIONS = {
    "number": lambda col: col("float64") > 0.5,
    "negation": lambda col: ~(col("int8") < 0),
    "text": lambda col: (col("text") >= "a") & col("bool"),
    "either": lambda col: col("float32").is_null() | (col("int16") % 3 == 1),
    "set": lambda col: col("int32").is_in([0, 3, 50]),
    "nothing": lambda col: col("uint8") > 255,
}


def rows_where(table, condition):
    frame = to_polars(table.drop_columns("null")).with_row_index()
    return table.take(frame.filter(condition)["index"].to_arrow())


@pytest.mark.parametrize("case", ["plain", "missing later"])
@pytest.mark.parametrize("name", CONDITIONS)
def test_filter_keeps_the_rows_where_the_condition_is_true(case, name):
    condition = CONDITIONS[name]
    graph = EVERYTHING >> ops.Filter(condition(hr.col))
    check(graph, make_tables(case, EVERYTHING), lambda table: rows_where(table, condition(pl.col)))


def positive_mask(frame):
    return frame["float64"] > 0


def positive_rows(frame):
    return frame[frame["float64"] > 0]


@pytest.mark.parametrize("function", [positive_mask, positive_rows])
def test_filter_takes_a_function_that_gives_a_mask_or_rows(function):
    names = ["float64", "int64", "text"]
    check(
        names >> ops.Filter(function),
        make_tables("plain", [*names, "null"]),
        lambda table: rows_where(table, pl.col("float64") > 0).select(names),
        functions={function.__name__: function},
    )


@every_case
@pytest.mark.parametrize("names", [["text"], ["float32", "uint64", "bool", "date"]], ids=str)
def test_dropna_looks_at_its_own_columns_and_the_others_follow(case, names):
    others = [name for name in EVERYTHING if name not in names]
    present = pl.all_horizontal(pl.col(names).is_not_null())
    check(
        (names >> ops.Dropna()) + others,
        make_tables(case, EVERYTHING),
        lambda table: rows_where(table, present).select(names + others),
    )


def test_statistics_behind_a_filter_are_those_of_the_rows_it_keeps():
    tables = make_tables("plain", ["int16", "float64", "null"])
    seen = numbers(rows_where(tables[0], pl.col("int16") > 0)["float64"])

    def reference(table):
        x = numbers(rows_where(table, pl.col("int16") > 0)["float64"])
        return {"float64": from_numbers((x - seen.mean()) / seen.std(), pa.float64())}

    graph = ["float64"] >> ops.Filter(hr.col("int16") > 0) >> ops.Normalize()
    check(graph, tables, reference, rounded=True)


def aggregate(name, agg, ascending):
    column = pl.col(name)
    if agg == "list":
        return column
    if agg in ("first", "last"):
        return column.first() if (agg == "first") == ascending else column.last()
    if agg in ("count", "nunique"):
        present = column.drop_nulls()
        return (present.len() if agg == "count" else present.n_unique()).cast(pl.Int32)
    if agg in ("min", "max"):
        return getattr(column, agg)()
    return getattr(column.cast(pl.Float64), agg)().cast(pl.Float32)


def grouped(table, by, aggs, sort_cols=(), ascending=True, name_sep="_"):
    frame = to_polars(table)
    if sort_cols:
        frame = frame.sort(
            sort_cols, descending=not ascending, nulls_last=ascending, maintain_order=True
        )
    columns = [
        aggregate(name, agg, ascending).alias(f"{name}{name_sep}{agg}")
        for name in aggs
        for agg in aggs[name]
    ]
    return frame.group_by(by).agg(columns).sort(by, nulls_last=True).to_arrow()


ANY_TYPE = ["list", "first", "last", "count", "nunique"]
ARITHMETIC = ["min", "max", "sum", "mean", "std", "var", "median"]


@every_case
def test_groupby_gives_every_aggregate_of_every_type(case):
    aggs = dict.fromkeys(["int8", "uint64", "float32", "float64", "bool"], ANY_TYPE + ARITHMETIC)
    aggs |= {name: [*ANY_TYPE, "min", "max"] for name in ["text", "date", "timestamp"]}
    check(
        ["key", *aggs] >> ops.Groupby("key", aggs=aggs),
        make_tables(case, aggs, key="int16"),
        lambda table: grouped(table, ["key"], aggs),
        rounded=True,
        ordered=False,
    )


@pytest.mark.parametrize(
    "by",
    [*([name] for name in [*KEYS, "timestamp"]), ["text", "int8"], ["bool", "float32"]],
    ids=str,
)
def test_groupby_gives_the_keys_in_order_and_a_missing_one_last(by):
    check(
        [*by, "x"] >> ops.Groupby(by),
        make_tables("plain", by, x="int32"),
        lambda table: grouped(table, by, {"x": ["list"]}),
    )


@pytest.mark.parametrize("case", ["plain", "full"])
@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(
    "sort_cols", [["timestamp"], ["uint64"], ["float32"], ["text", "int8"]], ids=str
)
def test_groupby_sorts_lists_and_keeps_the_order_of_ties(case, ascending, sort_cols):
    aggs = {"x": ["list", "first", "last"]}
    options = {"sort_cols": sort_cols, "ascending": ascending}
    check(
        ["key", "x", *sort_cols] >> ops.Groupby(["key"], aggs=aggs, **options),
        make_tables(case, sort_cols, key="text", x="float64", distinct=12),
        lambda table: grouped(table, ["key"], aggs, **options),
    )


@pytest.mark.parametrize("aggs", ["sum", ["max", "count"], {"a": "mean", "b": ["min"]}], ids=str)
def test_groupby_takes_a_name_a_list_or_a_dict(aggs):
    by_column = aggs if isinstance(aggs, dict) else dict.fromkeys("ab", aggs)
    wanted = {name: np.atleast_1d(agg).tolist() for name, agg in by_column.items()}
    check(
        ["a", "key", "b"] >> ops.Groupby("key", aggs=aggs, name_sep="-"),
        make_tables("plain", key="text", a="int16", b="float32"),
        lambda table: grouped(table, ["key"], wanted, name_sep="-"),
        rounded=True,
    )


def lags(table, names, by, shifts):
    columns, key = {}, keys(table, by)
    for name in names:
        x = numbers(table[name])
        for shift in shifts:
            difference = x - x.groupby(key).shift(shift)
            columns[f"{name}_difference_lag_{shift}"] = from_numbers(difference, pa.float32())
    return columns


@every_case
def test_difference_lag_looks_along_the_rows_of_a_key(case):
    names, shifts = [*NUMBERS, "date", "timestamp"], [1, -1, 3, -2, 1000]
    check(
        names >> ops.DifferenceLag("key", shift=shifts),
        make_tables(case, names, key="text", distinct=15),
        lambda table: lags(table, names, ["key"], shifts),
        rounded=True,
        ordered=False,
    ).expect_measures()


@pytest.mark.parametrize("by", [["float32"], ["uint64"], ["bool", "date"]], ids=str)
def test_difference_lag_leaves_the_rows_in_their_order(by):
    check(
        (["x"] >> ops.DifferenceLag(by)) + by,
        make_tables("plain", by, x="int16"),
        lambda table: lags(table, ["x"], by, [1]) | {name: table[name] for name in by},
    )
