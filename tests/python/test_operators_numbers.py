"""Operators on numbers give what pandas and NumPy compute."""

import math
import statistics

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import headrace as hr
from headrace import ops
from tests.python.operators import (
    NUMBERS,
    Fitted,
    check,
    each,
    every_case,
    expect,
    item_type,
    items,
    make_tables,
    values,
)

LISTS = ["int8_list", "uint64_list", "float32_list", "float64_list"]


def type_that_holds(dtype, *constants):
    if not pa.types.is_integer(dtype):
        return dtype
    limits = np.iinfo(dtype.to_pandas_dtype())
    fits = all(c == int(c) and limits.min <= c <= limits.max for c in constants)
    return dtype if fits else pa.float64()


def converter(dtype):
    return int if pa.types.is_integer(dtype) else float


def flags(table, names):
    return {
        f"{name}_filled": pa.array([value is None for value in values(table[name])], pa.bool_())
        for name in names
    }


def series(column):
    return pd.Series([float(value) for value in items(column)], dtype="float64")


@pytest.mark.parametrize("case", ["plain", "missing later"])
@pytest.mark.parametrize("fill", [None, -1, 200, 3.0, 0.1, 2**40 + 1])
def test_fill_missing_keeps_the_type_that_holds_the_value(case, fill):
    operator = ops.FillMissing() if fill is None else ops.FillMissing(fill_val=fill)

    def filled(column):
        dtype = type_that_holds(column.type, fill or 0)
        return each(column, converter(dtype), dtype, missing=converter(dtype)(fill or 0))

    tables = make_tables(case, NUMBERS)
    check(NUMBERS >> operator, tables, lambda t: {name: filled(t[name]) for name in NUMBERS})


@pytest.mark.parametrize(
    ("names", "fill"), [(["text", "large_text"], "nö"), (["bool"], True), (["int8", "float32"], 5)]
)
def test_fill_missing_flags_what_it_filled(names, fill):
    def reference(table):
        filled = {c: each(table[c], lambda v: v, table[c].type, missing=fill) for c in names}
        return filled | flags(table, names)

    graph = names >> ops.FillMissing(fill, add_binary_cols=True)
    check(graph, make_tables("plain", names), reference, ordered=False)


@every_case
@pytest.mark.parametrize("flagged", [False, True])
def test_fill_median_fills_with_the_exact_median(case, flagged):
    tables = make_tables(case, NUMBERS)

    def filled(table, name):
        seen = series(tables[0][name])
        dtype = pa.float32() if name == "float32" else pa.float64()
        return each(table[name], float, dtype, missing=seen.median() if len(seen) else None)

    def reference(table):
        return {name: filled(table, name) for name in NUMBERS} | flags(table, NUMBERS * flagged)

    check(NUMBERS >> ops.FillMedian(add_binary_cols=flagged), tables, reference, ordered=False)


@pytest.mark.parametrize("rows", [2, 100_000, 100_001])
def test_the_median_of_many_distinct_values_is_exact(rows):
    random = np.random.default_rng(rows)
    frame = pd.DataFrame(
        {
            "wide": random.standard_cauchy(rows) ** 5,
            "narrow": 1 + random.random(rows) * 1e-9,
            "split": (-1.0) ** np.arange(rows) * (1 + random.random(rows)),
        }
    )
    fitted = Fitted(list(frame) >> ops.FillMedian(), pa.table(frame))
    found = fitted.transform(pa.table({name: [math.nan] for name in frame}))
    assert found.to_pylist() == [frame.median().to_dict()]


@pytest.mark.parametrize(
    ("low", "high"),
    [(0, None), (None, 9), (-3, 100), (2, 2), (-0.1, 7.5), (1.0, 300), (None, 2**53 + 1)],
)
def test_clip_keeps_the_type_that_holds_the_bounds(low, high):
    names = [*NUMBERS, *LISTS]

    def clipped(column):
        dtype = type_that_holds(item_type(column.type), *{low, high} - {None})
        floor, ceiling = -math.inf if low is None else low, math.inf if high is None else high
        return each(column, lambda v: converter(dtype)(min(max(v, floor), ceiling)), dtype)

    graph = names >> ops.Clip(min_value=low, max_value=high)
    check(graph, make_tables("plain", names), lambda t: {c: clipped(t[c]) for c in names})


def logarithm(value):
    return None if value < -1 else -math.inf if value == -1 else np.log1p(float(value))


@pytest.mark.parametrize("case", ["plain", "missing later"])
def test_log_is_of_one_more_than_the_value(case):
    names = [*NUMBERS, *LISTS, "bool", "null"]
    check(
        names >> ops.LogOp(),
        make_tables(case, names),
        lambda table: {name: each(table[name], logarithm, pa.float32()) for name in names},
        rounded=True,
    ).expect_measures()


def test_log_keeps_its_digits_at_the_extremes():
    table = pa.table({"x": [-1, -1 + 1e-15, -1e-20, 0, 1e-30, 1e-9, 1e300, math.inf, -1 - 1e-15]})
    found = Fitted(["x"] >> ops.LogOp(), table).transform(table)["x"].to_pylist()
    assert found.pop() is None
    wanted = [logarithm(x) for x in values(table["x"])[:-1]]
    assert found == pytest.approx(wanted, rel=2e-7, abs=0)


def standard_score(seen):
    mean, std = seen.mean(), seen.std()
    return lambda value: (float(value) - mean) / (std if std > 0 else 1)


def share_of_range(seen):
    low, high = seen.min(), seen.max()
    return lambda value: (float(value) - low) / (high - low) if high > low else 0.5


@every_case
@pytest.mark.parametrize(
    ("operator", "scaler"), [("Normalize", standard_score), ("NormalizeMinMax", share_of_range)]
)
def test_normalizing_uses_the_statistics_of_fit(case, operator, scaler):
    names = [*NUMBERS, *LISTS, "bool", "null"]
    tables = make_tables(case, names)
    seen = {name: series(tables[0][name]) for name in names}
    scale = {name: scaler(seen[name]) if len(seen[name]) else lambda _: None for name in names}
    check(
        names >> getattr(ops, operator)(),
        tables,
        lambda table: {name: each(table[name], scale[name], pa.float64()) for name in names},
        rounded=True,
    ).expect_measures()


@pytest.mark.parametrize(
    ("operator", "scaler"), [("Normalize", standard_score), ("NormalizeMinMax", share_of_range)]
)
def test_normalizing_gives_the_type_asked_for(operator, scaler):
    names = ["int16", "float64_list"]
    tables = make_tables("plain", names)
    scale = {name: scaler(series(tables[0][name])) for name in names}
    check(
        names >> getattr(ops, operator)(out_dtype=np.float32),
        tables,
        lambda table: {name: each(table[name], scale[name], pa.float32()) for name in names},
        rounded=True,
    )


@pytest.mark.parametrize("constant", [0.0, 0.1, -1e9 / 3])
def test_a_constant_column_is_only_centred(constant):
    train, later = (
        pa.table({"x": [constant] * 1001}),
        pa.table({"x": [constant, constant + 2, None]}),
    )
    centred = Fitted(["x"] >> ops.Normalize(), train).transform(later)["x"].to_pylist()
    assert centred == pytest.approx([0, 2, None], abs=1e-6)
    halves = Fitted(["x"] >> ops.NormalizeMinMax(), train).transform(later)
    expect(halves, {"x": pa.array([0.5, 0.5, None])})


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (-1e12, 100), (0, 1e149), (0, 1e-100)])
def test_normalize_keeps_its_digits_far_from_one(offset, scale):
    x = offset + scale * np.random.default_rng(0).normal(size=500)
    table = pa.table({"x": x})
    found = Fitted(["x"] >> ops.Normalize(), table).transform(table)["x"]
    wanted = (x - statistics.mean(x.tolist())) / statistics.stdev(x.tolist())
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("operator", ["Normalize", "NormalizeMinMax", "FillMedian"])
@pytest.mark.parametrize("value", [math.inf, -1e151])
def test_statistics_refuse_huge_values(operator, value):
    with pytest.raises(hr.DataError):
        Fitted(["x"] >> getattr(ops, operator)(), pa.table({"x": [1.0, value]}))


def test_reduce_dtype_size_finds_the_narrowest_signed_integer():
    columns, wanted = {}, {}
    for bits in 8, 16, 32:
        top = 2 ** (bits - 1)
        for name, ends, width in [
            ("fits", [-top, top - 1], bits),
            ("low", [-top - 1, 0], 2 * bits),
            ("high", [0, top], 2 * bits),
        ]:
            dtype, rows = pa.type_for_alias(f"int{width}"), [ends, None, [None]]
            columns[f"{name}{bits}"] = pa.array([*ends, None], pa.int64())
            wanted[f"{name}{bits}"] = pa.array([*ends, None], dtype)
            columns[f"{name}{bits}_list"] = pa.array(rows, pa.list_(pa.int64()))
            wanted[f"{name}{bits}_list"] = pa.array(rows, pa.list_(dtype))
    for source, top, dtype in [("uint8", 255, "int16"), ("uint64", 2**63 - 1, "int64")]:
        columns[source], wanted[source] = (pa.array([0, top, None], t) for t in (source, dtype))
    check(list(columns) >> ops.ReduceDtypeSize(), [pa.table(columns)], lambda _: wanted)


@pytest.mark.parametrize("case", ["plain", "empty fit"])
@pytest.mark.parametrize("options", [{}, {"float_dtype": np.float64}], ids=["default", "float64"])
def test_reduce_dtype_size_gives_floats_one_type(case, options):
    names = ["float32", "float64", "float64_list"]
    dtype = pa.float64() if options else pa.float32()
    check(
        names >> ops.ReduceDtypeSize(**options),
        make_tables(case, names),
        lambda table: {name: each(table[name], float, dtype) for name in names},
    )


def test_reduce_dtype_size_refuses_a_later_value_that_does_not_fit():
    fitted = Fitted(["x"] >> ops.ReduceDtypeSize(), pa.table({"x": [0, 5]}))
    expect(fitted.transform(pa.table({"x": [-128, 127]})), {"x": pa.array([-128, 127], pa.int8())})
    with pytest.raises((hr.DataError, pa.ArrowException), match="128"):
        fitted.transform(pa.table({"x": [1, 128]}))


@every_case
def test_each_operator_of_a_chain_learns_from_the_one_before(case):
    names = ["int16", "float64"]
    tables = make_tables(case, names)

    def logged(column):
        filled = pd.Series(values(column), dtype="float64").fillna(1)
        return np.log1p(filled.clip(lower=0)).astype("float32").astype("float64")

    def scaled(table, name):
        seen = logged(tables[0][name])
        scale = standard_score(seen) if len(seen) else lambda _: None
        return each(pa.array(logged(table[name])), scale, pa.float64())

    graph = names >> ops.FillMissing(1) >> ops.Clip(min_value=0) >> ops.LogOp() >> ops.Normalize()
    check(graph, tables, lambda table: {c: scaled(table, c) for c in names}, rounded=True)
