"""Views give what pyarrow and NumPy compute from the whole table."""

import datetime
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import headrace as hr
from tests.python.support import fingerprint, fit, make_table, take, write

ROWS = 40_000


@pytest.fixture(scope="module")
def columns():
    return make_table(ROWS) | {"id": np.arange(ROWS)}


@pytest.fixture(scope="module", params=["memory", "parquet", "csv"])
def data(request, columns, tmp_path_factory):
    if request.param == "memory":
        return hr.Dataset(columns)
    folder = tmp_path_factory.mktemp("views")
    for i, part in enumerate(np.split(np.arange(ROWS), [1, 5000, 30_001])):
        write(take(columns, part), folder / f"{i}.{request.param}", row_group_size=7001)
    return hr.Dataset(folder)


def ids(view):
    found = pa.table(view)["id"].to_pylist()
    assert len(view) == len(found)
    return found


def random_condition(draw, depth):
    """Return a function of `col`, so that both libraries build the same condition."""
    if depth == 0:
        x, n = draw.uniform(-1, 1), draw.randrange(20, 40)
        return draw.choice(
            [
                lambda col: col("a") < x,
                lambda col: col("b") * 2 >= col("a") - x,
                lambda col: col("count") != n,
                lambda col: col("a") / col("count") > x / 30,
                lambda col: col("city") <= f"city {n}",
                lambda col: col("b").is_null(),
                lambda col: col("flag"),
            ]
        )
    a, b = random_condition(draw, depth - 1), random_condition(draw, draw.randrange(depth))
    return draw.choice(
        [lambda col: a(col) & b(col), lambda col: a(col) | b(col), lambda col: ~a(col)]
    )


def test_filters_keep_the_rows_that_pyarrow_keeps(data, columns):
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
    for seed in range(25):
        condition = random_condition(random.Random(seed), seed % 4)
        assert (
            ids(data.filter(condition(hr.col)))
            == table.filter(condition(pc.field))["id"].to_pylist()
        ), condition(hr.col)


def test_conditions_on_exact_ids_dates_and_sets():
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)]
    data = hr.Dataset(
        {
            "id": [2**53, 2**53 + 1, -7, None],
            "day": days,
            "zip": ["007", "7", "x", None],
            "f": np.float32([0.1, 0.2, 0.3, 0.4]),
        }
    )
    assert ids(data.filter(hr.col("id") == 2**53 + 1)) == [2**53 + 1]
    assert ids(data.filter(hr.col("id") % 2 == 1)) == [2**53 + 1, -7]
    assert (
        ids(data.filter(np.int64(0) > hr.col("id"))) == ids(data.filter(-hr.col("id") == 7)) == [-7]
    )
    assert ids(data.filter(~hr.col("id").is_in([2**53, 5]))) == [2**53 + 1, -7]
    assert ids(data.filter(hr.col("zip").is_in({"7", "x"}))) == [2**53 + 1, -7]
    assert ids(data.filter(hr.col("f") <= 0.1)) == [2**53]
    for day in (
        "2024-01-03",
        days[2],
        np.datetime64("2024-01-03"),
        datetime.datetime(2024, 1, 2, 12),
    ):
        assert ids(data.filter(hr.col("day") >= day)) == [-7, None]
    assert ids(data.filter(hr.col("id") > 2**64)) == []
    with pytest.raises(hr.DataError, match="date with a number"):
        len(data.filter(hr.col("day") >= 20240101))
    with pytest.raises(hr.DataError, match="more than 64 bits"):
        len(data.filter(hr.col("id") * 2654435761 % 10 == 1))


def test_text_sorts_as_it_is_written_and_times_to_the_nanosecond():
    times = np.datetime64("2024-01-01", "ns") + np.arange(3)
    data = hr.Dataset({"id": [0, 1, 2], "s": ["2024/01/05", "2024/02/05", "True"], "t": times})
    assert ids(data.filter((hr.col("s") >= "2024/02") & (hr.col("s") < "U"))) == [1, 2]
    assert ids(data.filter(hr.col("s").is_in(["2024-01-05", "true"]))) == [0, 2]
    assert ids(data.filter(hr.col("t") > "2024-01-01")) == [1, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: data.filter(hr.col("cty") == "x"), "Did you mean 'city'"),
        (lambda data: len(data.filter(hr.col("city") == 7)), "compares text with a number"),
        (lambda data: len(data.filter(hr.col("a") + 1)), "not true or false"),
        (lambda data: len(data.filter(hr.col("city") * 2 > 1)), "computes with text"),
        (lambda data: data.filter(0 < hr.col("a") < 1), "Use &"),
        (lambda data: data.filter(hr.col("a") == None), "is_null"),  # noqa: E711
        (lambda data: len(data.filter(hr.col("city") != "")), "is_null"),
        (lambda data: data.filter("a > 1"), "hr.col"),
        (lambda data: data.select("z*"), "no column"),
        (lambda data: data.head(-1), "rows is -1"),
        (lambda data: data.sample(100), "from 0 to 1"),
        (lambda data: data.split([0.8, 0.3]), "add up"),
    ],
)
def test_a_wrong_view_is_explained(columns, make, message):
    with pytest.raises(hr.Error, match=message):
        make(hr.Dataset(columns))


def test_select_and_head(data):
    assert list(data.select("y", "c*").select(["city", "y"]).schema) == ["city", "y"]
    for rows in (0, 1, 5000, 20_000, 10**9):
        assert ids(data.head(rows)) == list(range(min(rows, ROWS)))
    assert ids(
        data.filter(hr.col("id") % 3 == 0).select("id").head(3000).filter(hr.col("id") > 8990)
    ) == [8991, 8994, 8997]


def test_parts_are_exact_disjoint_and_independent_of_the_files(data, columns):
    parts = [ids(part) for part in data.split([0.7, 0.0001, 0.1], seed=3)]
    assert [len(part) for part in parts] == [28_000, 4, 4000, 7996]
    assert sorted(row for part in parts for row in part) == list(range(ROWS))
    assert parts == [ids(part) for part in hr.Dataset(columns).split([0.7, 0.0001, 0.1], seed=3)]
    sample = ids(data.sample(0.1, seed=3))
    assert sample == sorted(sample) != ids(data.sample(0.1))
    assert 0.65 < len(set(sample) & set(parts[0])) / len(sample) < 0.75
    assert [len(part) for part in data.split([1 / 3] * 3)] == [13_333, 13_334, 13_333]


def test_every_row_is_as_likely_to_be_sampled():
    data = hr.Dataset({"id": np.arange(10_000)})
    rows = np.concatenate([ids(data.sample(0.0002, seed)) for seed in range(1000)])
    assert np.abs(np.bincount(rows // 1000) - 200).max() < 60


def test_a_view_trains_like_its_rows_and_survives_pickling(data):
    view = (
        data.filter(hr.col("count") > 25)
        .split(0.5)[1]
        .select("a", "b", "city", "y", "id")
        .head(9000)
    )
    assert fingerprint(fit(view)) == fingerprint(fit(pa.table(view)))
    assert ids(pickle.loads(pickle.dumps(view))) == ids(view)
    assert repr(view).endswith(
        '.filter(col("count") > 25).split([0.5], 0)[1]'
        ".select(['a', 'b', 'city', 'y', 'id']).head(9000)"
    )


def test_the_cache_tells_views_apart(data, tmp_path):
    learner = hr.GradientBoostedTrees(label="y", num_trees=2)
    views = [
        *data.split(0.5),
        data.head(20_000),
        data.filter(hr.col("a") > 0),
        data.filter(hr.col("a") > 1),
    ]
    assert (
        len({fingerprint(learner.train(view, cache=tmp_path, quiet=True)) for view in views}) == 5
    )


def test_an_error_names_the_line_of_the_file(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,0\n2,1\n3,\n4,1\n5,0\n")
    with pytest.raises(hr.DataError, match="line 4"):
        fit(hr.Dataset(tmp_path / "t.csv").filter(hr.col("x") > 1))
