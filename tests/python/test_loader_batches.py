"""What a batch holds, by way of each path through the loader."""

import datetime
import decimal
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import headrace as hr

VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), False),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.field("element", pa.int32(), False))),
        ("values", pa.list_(pa.field("element", pa.float64(), False))),
    ]
)


def only_batch(data, **options):
    ((features, labels),) = hr.Loader(data, 10**6, **options)
    return features, labels


def lists(data, **options):
    return {name: values.tolist() for name, values in only_batch(data, **options)[0].items()}


def rows_of(features, name):
    offsets = features[f"{name}__offsets"]
    assert offsets[0] == 0
    assert offsets[-1] == len(features[f"{name}__values"])
    return [part.tolist() for part in np.split(features[f"{name}__values"], offsets[1:-1])]


def hashed(text):
    return xxhash.xxh3_64_intdigest(text.encode()) >> 1 if text else 0


@pytest.mark.parametrize("seed", range(16))
def test_every_value_stays_with_its_row(tmp_path, seed):
    draw = random.Random(seed)
    count = draw.choice([700, 20_000, 45_000])
    numbers = [None if i % 11 == 0 else 2**62 + i for i in range(count)]
    words = [None if i % 13 == 0 else f"w{i}" for i in range(count)]
    bags = [None if i % 17 == 0 else list(range(i, i + i % 5)) for i in range(count)]
    table = pa.table(
        {
            "n": numbers,
            "w": words,
            "bag": bags,
            "padded": bags,
            "flag": [i % 3 == 0 for i in range(count)],
            **{f"f{k}": np.arange(count, dtype="f4") + k for k in range(9)},
            "small": np.arange(count).astype("i2"),
        }
    )
    cuts = sorted(draw.sample(range(count), draw.choice([0, 1, 30])))
    for i, (begin, end) in enumerate(zip([0, *cuts], [*cuts, count], strict=True)):
        pq.write_table(
            table[begin:end], tmp_path / f"{i:02}", row_group_size=draw.choice([999, 10**6])
        )
    loader = hr.Loader(
        table if seed % 8 < 2 else tmp_path,
        draw.choice([100, 777, 4096]),
        shuffle=seed % 2 == 0,
        shuffle_buffer=draw.choice([5000, 10**6]),
        shuffle_pool=draw.choice([10_000, 10**6]),
        shuffle_lanes=2,
        memory=draw.choice(["64MiB", "1GiB"]),
        threads=draw.choice([1, 3]),
        pad={"padded": 3},
        pad_value=-1,
        stack={"dense": "f?"},
        row_number="row",
    )
    seen = []
    for features, _ in loader:
        rows = features["row"].tolist()
        seen += rows
        assert features["n"].tolist() == [numbers[i] or 0 for i in rows]
        assert features["n__mask"].tolist() == [numbers[i] is not None for i in rows]
        assert features["w"].tolist() == [hashed(words[i]) for i in rows]
        assert rows_of(features, "bag") == [bags[i] or [] for i in rows]
        assert features["bag__mask"].tolist() == [bags[i] is not None for i in rows]
        assert features["padded"].tolist() == [[*(bags[i] or []), -1, -1, -1][:3] for i in rows]
        np.testing.assert_array_equal(features["flag"], features["row"] % 3 == 0)
        np.testing.assert_array_equal(features["small"], features["row"].astype("i2"))
        np.testing.assert_array_equal(features["dense"], features["row"][:, None] + np.arange(9))
    assert sorted(seen) == list(range(count))
    assert (seen == sorted(seen)) == (seed % 2 == 1)


@pytest.mark.parametrize("form", ["parquet", "csv", "pandas"])
def test_a_null_changes_no_id(tmp_path, form):
    ids = [2**53, 2**53 + 1, 2**63 - 1, None]
    pq.write_table(pa.table({"id": ids}), tmp_path / "parquet")
    (tmp_path / "csv").write_text("id\n" + "".join(f"{value or 'NA'}\n" for value in ids))
    data = pd.DataFrame({"id": pd.array(ids, "Int64")}) if form == "pandas" else tmp_path / form
    assert lists(data) == {"id": [*ids[:3], 0], "id__mask": [True, True, True, False]}


def test_masks_and_fills_on_request():
    data = {"i": [1, None], "f": [np.nan, 2.0], "whole": [1, 2], "s": ["a", None]}
    assert lists(data, masks="whole", fill_value=-1) == {
        "i": [1, -1],
        "f": [-1, 2],
        "whole": [1, 2],
        "whole__mask": [True, True],
        "s": [hashed("a"), 0],
    }
    features, _ = only_batch(data, masks="*")
    assert np.isnan(features["f"][0])
    assert (features["f__mask"].tolist(), features["s__mask"].tolist()) == (
        [False, True],
        [True, False],
    )
    assert lists(data, features="i", stack={"m": ["i", "whole"]})["m__mask"] == [
        [True, True],
        [False, True],
    ]


def test_fills_for_each_column_and_lists_that_keep_their_end():
    data = {"i": [1, None], "b": [True, None], "seen": [[1, 2, 3], [4]]}
    options = {"masks": False, "fill_value": -1, "fill_values": {"b": 0}, "pad": {"seen": -2}}
    assert lists(data, **options) == {"i": [1, -1], "b": [True, False], "seen": [[2, 3], [4, 0]]}
    features, labels = only_batch(data, features="seen", label="i", masks="i")
    assert (labels.tolist(), features["i__mask"].tolist()) == ([1, 0], [True, False])


def test_an_id_does_not_change_for_a_file_of_floats(tmp_path):
    pq.write_table(pa.table({"id": [2**53 + 1]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"id": [1.0]}), tmp_path / "1.parquet")
    with pytest.raises(hr.Error, match=r"'id' as double from .*0\.parquet"):
        lists(tmp_path)


def test_types_are_those_stored_unless_stated():
    table = pa.table(
        {
            "f4": pa.array([1.5], "f4"),
            "f2": pa.array(np.float16([1.5])),
            "u4": pa.array([2**32 - 1], "u4"),
            "u8": pa.array([2**64 - 1], "u8"),
            "money": [decimal.Decimal("1.25")],
            "big": pa.array([2**63 - 1], pa.decimal128(20, 0)),
            "time": [datetime.datetime(1970, 1, 2, 0, 0, 0, 500_000)],
            "tags": [["a", "7.0"]],
        }
    )
    features, _ = only_batch(table)
    assert {name: (values.dtype.name, values.tolist()) for name, values in features.items()} == {
        "f4": ("float32", [1.5]),
        "f2": ("float32", [1.5]),
        "u4": ("int64", [2**32 - 1]),
        "u8": ("uint64", [2**64 - 1]),
        "money": ("float64", [1.25]),
        "big": ("int64", [2**63 - 1]),
        "time": ("float64", [86400.5]),
        "tags__values": ("int64", [hashed("a"), hashed("7")]),
        "tags__offsets": ("int64", [0, 2]),
    }
    features, _ = only_batch(
        table, float_dtype=np.float32, dtypes={"u?": "float64", "u4": np.uint64, "time": int}
    )
    assert [features[name].dtype.name for name in ("money", "u4", "u8", "time")] == [
        "float32",
        "uint64",
        "float64",
        "int64",
    ]
    assert rows_of(only_batch({"s": ["é", None, "ab"]}, dtypes={"s": "bytes"})[0], "s") == [
        [195, 169],
        [],
        [97, 98],
    ]


def test_labels_and_stacks():
    data = {
        "a": [1, 2],
        "b": np.float32([3, 4]),
        "y": [0, 1],
        "z": [5, 6],
        "m": np.eye(2, dtype="f4"),
    }
    assert only_batch(data)[1] is None
    features, labels = only_batch(data, label="y", stack={"x": "*"}, ignore="z")
    assert (list(features), features["x"].dtype, labels.tolist()) == (["x"], np.float64, [0, 1])
    assert features["x"].tolist() == [[1, 3, 1, 0], [2, 4, 0, 1]]
    assert list(only_batch(data, label=["z", "y"])[1]) == ["z", "y"]
    features, labels = only_batch(
        data, label="both", stack={"both": ["y", "z"]}, dtypes={"both": "float32"}
    )
    assert (list(features), labels.dtype, labels.tolist()) == (
        ["a", "b", "m"],
        np.float32,
        [[0, 5], [1, 6]],
    )


def test_lists_of_a_frame_are_lists():
    frame = pd.DataFrame(
        {"l": [[1, 2], None, []], "a": [np.float32([1]), np.float32([]), np.float32([2, 3])]}
    )
    features, _ = only_batch(frame)
    assert (rows_of(features, "l"), rows_of(features, "a")) == ([[1, 2], [], []], [[1], [], [2, 3]])
    assert features["a__values"].dtype == np.float32


@pytest.mark.parametrize("shuffle", [False, True])
def test_sparks_vectors_dense_sparse_and_null(tmp_path, shuffle):
    rows = [
        None,
        {"type": 1, "values": [1, 2, 3]},
        {"type": 0, "size": 3, "indices": [2], "values": [9]},
    ]
    pq.write_table(pa.table({"v": pa.array(rows * 400, VECTOR)}), tmp_path / "t")
    assert hr.Dataset(tmp_path).schema == {"v": "vector"}
    features, _ = only_batch(tmp_path, shuffle=shuffle, row_number="row", fill_value=0)
    kinds = features["row"] % 3
    np.testing.assert_array_equal(features["v"], np.array([[0, 0, 0], [1, 2, 3], [0, 0, 9]])[kinds])
    np.testing.assert_array_equal(features["v__mask"], kinds != 0)
    features, _ = only_batch(tmp_path, shuffle=shuffle, row_number="row", sparse="v")
    assert rows_of(features, "v") == [[[], [1, 2, 3], [9]][kind] for kind in kinds]
    assert features["v__indices"].tolist() == [
        i for kind in kinds for i in [[], [0, 1, 2], [2]][kind]
    ]


def vectors(*rows):
    return pa.table({"v": pa.array(rows, VECTOR)})


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            {"x": [1, 300]},
            {"dtypes": {"x": "int8"}},
            "row 2: column 'x' holds '300', which int8 cannot",
        ),
        ({"x": [1.0, 1.5]}, {"dtypes": {"x": "int64"}}, "row 2: column 'x' holds '1.5'"),
        ({"x": [[1], [2, None]]}, {}, "row 2: column 'x' holds a null"),
        ({"x": [1, None]}, {"masks": False}, "row 2: column 'x' holds a null"),
        ({"x": [[1, None]]}, {"masks": True}, "pass for 0. Set fill_value"),
        ({"x": [1, 2], "y": [1, None]}, {"label": "y"}, "row 2: column 'y' holds a null"),
        ({"x": [1, 2], "y": np.float32([1, "nan"])}, {"label": "y"}, "null for a label"),
        ({"x": [1], "y": ["yes"]}, {"label": "y"}, "Recode it as numbers"),
        ({"x": [["a"]], "f": [1.5]}, {"stack": {"m": "*"}, "pad": {"x": 2}}, "apart from floats"),
        ({"x": [1]}, {"separator": ";"}, "hr.Dataset"),
        ({"x": [1, None]}, {"fill_value": 0.5}, "row 2: column 'x' needs fill_value"),
        ({"x": ["a"]}, {"dtypes": {"x": "float32"}}, "hashes"),
        ({"x": ["a"], "f": [1.5]}, {"stack": {"m": "*"}}, "apart from floats"),
        ({"x": [[1]]}, {"stack": {"m": "x"}}, "length in pad"),
        ({"x": [1]}, {"pad": {"x": 2}}, "pad is for lists"),
        ({"x": [[1]]}, {"pad": {"x": 0}}, "from 1"),
        ({"x": [1]}, {"dtypes": {"x": "complex"}}, "must name one of"),
        ({"age": [1]}, {"label": "aeg"}, "Did you mean 'age'"),
        ({"x": [1]}, {"row_number": "x"}, "Two features"),
        ({"x": [1]}, {"shufle": True}, "Did you mean 'shuffle'"),
        ({"x": [1]}, {"ignore": "x"}, "left to load"),
        ({"x": [1]}, {"rank": 2, "workers": 2}, "below workers"),
        ({"x": [1]}, {"workers": 2}, "rank is not set"),
        ({"x": [1]}, {"drop_last": True}, "too few"),
        ({"x": [1]}, {"memory": "2MiB"}, "Set memory to"),
        ({"x": []}, {}, "no rows"),
        ({"x": [{"k": 1}], "n": [1]}, {"features": "x"}, "which no array holds"),
        (
            vectors({"type": 1, "values": [1]}, {"type": 1, "values": [1, 2]}),
            {},
            "row 2.*its first has 1",
        ),
        (vectors({"type": 0, "size": 2, "indices": [2], "values": [1]}), {}, "indices do not suit"),
    ],
)
def test_what_cannot_be_loaded_is_explained(data, options, message):
    with pytest.raises(hr.Error, match=message):
        only_batch(data, **options)


def test_a_change_to_one_array_shows_in_no_other(tmp_path):
    (tmp_path / "k=1").mkdir()
    pq.write_table(pa.table({"x": np.ones(50_000, int)}), tmp_path / "k=1/t")
    for features, labels in hr.Loader(tmp_path, 8192, features=["x", "k"], label="x"):
        for array in (*features.values(), labels):
            assert array.all()
            array[:] = 0


@pytest.mark.parametrize("size", [5001, 8192])
@pytest.mark.parametrize("in_memory", [False, True])
def test_batches_are_the_callers_to_keep_and_change(tmp_path, in_memory, size):
    values = np.arange(50_000)
    pq.write_table(pa.table({"x": values}), tmp_path / "t")
    loader = hr.Loader(
        {"x": values} if in_memory else tmp_path, size, transform=lambda features, _: features["x"]
    )
    kept = list(loader)
    for batch in loader:
        batch[:] = -1
    del loader
    np.testing.assert_array_equal(np.concatenate(kept), np.arange(50_000))
    np.testing.assert_array_equal(values, np.arange(50_000))
    assert all(batch.ctypes.data % 64 == 0 for batch in kept)
