"""Operators that give ids give those that pandas counts and xxhash hashes."""

import datetime
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import headrace as hr
from headrace import ops
from tests.python.operators import (
    KEYS,
    NUMBERS,
    Fitted,
    check,
    each,
    every_case,
    expect,
    hashed,
    items,
    make_tables,
    spell,
    values,
)

LISTS = ["int16_list", "text_list", "float32_list"]


def order_of(value):
    if isinstance(value, tuple):
        return tuple((part is None, order_of(part)) for part in value)
    return value if type(value) is int else spell(value).encode()


class Vocabulary:
    def __init__(self, seen, freq_threshold=0, max_size=0, num_buckets=1):
        counts = pd.Series(seen, dtype=object).value_counts()
        kept = [(value, n) for value, n in counts.items() if n >= freq_threshold]
        kept.sort(key=lambda pair: (-pair[1], order_of(pair[0])))
        self.counts = dict(kept[: max_size - 2 - num_buckets] if max_size else kept)
        self.ids = {spell(value): i for i, value in enumerate(self.counts, 2 + num_buckets)}
        self.buckets = num_buckets
        self.size = 2 + num_buckets + len(self.ids)

    def find(self, value):
        parts = value if isinstance(value, tuple) else [value]
        return self.ids.get(spell(value), 2 + hashed(*parts) % self.buckets)

    def encode(self, column, shift=0, dtype="int64"):
        return each(column, lambda v: shift + self.find(v), pa.type_for_alias(dtype), shift + 1)


def check_vocabularies(graph, tables, vocabularies):
    fitted = check(graph, tables, lambda t: {c: v.encode(t[c]) for c, v in vocabularies.items()})
    for name, vocabulary in vocabularies.items():
        fitted.expect_ids(name, vocabulary.size)
    return fitted


def tuples(table, names):
    rows = zip(*(values(table[name]) for name in names), strict=True)
    return [None if all(part is None for part in row) else row for row in rows]


@every_case
def test_categorify_numbers_values_by_falling_count(case):
    names = [*KEYS, *LISTS, "null"]
    tables = make_tables(case, names)
    wanted = {name: Vocabulary(items(tables[0][name])) for name in names}
    check_vocabularies(names >> ops.Categorify(), tables, wanted)


@pytest.mark.parametrize(
    "options",
    [
        {"freq_threshold": 6},
        {"freq_threshold": 10_000},
        {"max_size": 4},
        {"max_size": 20},
        {"max_size": 10_000},
        {"num_buckets": 7},
        {"num_buckets": 5, "freq_threshold": 5},
        {"num_buckets": 3, "max_size": 17},
    ],
    ids=str,
)
def test_categorify_hashes_what_is_rare_or_over_the_cap(options):
    names = [*KEYS, *LISTS]
    tables = make_tables("plain", names)
    wanted = {name: Vocabulary(items(tables[0][name]), **options) for name in names}
    check_vocabularies(names >> ops.Categorify(**options), tables, wanted)


@pytest.mark.parametrize("option", ["freq_threshold", "max_size", "num_buckets"])
def test_categorify_takes_options_by_column(option):
    tables = make_tables("plain", a="int16", b="text", c="text")
    limits = {"a": 5, "b": 9}
    wanted = {c: Vocabulary(items(tables[0][c]), **{option: n}) for c, n in limits.items()}
    wanted["c"] = Vocabulary(items(tables[0]["c"]))
    check_vocabularies(["a", "b", "c"] >> ops.Categorify(**{option: limits}), tables, wanted)


@every_case
def test_a_group_shares_a_vocabulary(case):
    tables = make_tables(case, a="int8", b="uint8", c="int16_list", d="text")
    seen = [value for name in "abc" for value in items(tables[0][name])]
    wanted = dict.fromkeys("abc", Vocabulary(seen, freq_threshold=2))
    wanted["d"] = Vocabulary(items(tables[0]["d"]))
    graph = [["a", "b", "c"], "d"] >> ops.Categorify(freq_threshold={"a_b_c": 2})
    check_vocabularies(graph, tables, wanted)


@every_case
@pytest.mark.parametrize("options", [{}, {"freq_threshold": 2, "num_buckets": 5}], ids=str)
def test_a_combination_is_missing_only_if_all_its_parts_are(case, options):
    tables = make_tables(case, a="int16", b="text", distinct=8)
    vocabulary = Vocabulary([row for row in tuples(tables[0], "ab") if row], **options)
    by_group = {option: {"a_b": value} for option, value in options.items()}

    def reference(table):
        ids = [vocabulary.find(row) if row else 1 for row in tuples(table, "ab")]
        return {"a_b": pa.array(ids, pa.int64())}

    graph = [["a", "b"]] >> ops.Categorify(encode_type="combo", **by_group)
    check(graph, tables, reference).expect_ids("a_b", vocabulary.size)


def test_combinations_whose_texts_run_together_stay_apart():
    table = pa.table(
        {"a": ["xy", "x", "xy_", "xy", None, "z"], "b": ["z", "yz", "z", "_z", "z", ""]}
    )
    graph = [["a", "b"]] >> ops.Categorify(encode_type="combo", name_sep="+")
    assert sorted(Fitted(graph, table).transform(table)["a+b"].to_pylist()) == [3, 4, 5, 6, 7, 8]


@every_case
def test_a_single_table_shifts_ids_past_earlier_vocabularies(case):
    tables = make_tables(case, a="text", b="int8", c="int32", d="text_list")
    seen = {name: items(tables[0][name]) for name in "abcd"}
    first, shared, last = map(Vocabulary, [seen["a"], seen["b"] + seen["c"], seen["d"]])

    def reference(table):
        return {
            "a": first.encode(table["a"]),
            "b": shared.encode(table["b"], first.size),
            "c": shared.encode(table["c"], first.size),
            "d": last.encode(table["d"], first.size + shared.size),
        }

    check(["a", ["b", "c"], "d"] >> ops.Categorify(single_table=True), tables, reference)


def test_categorify_gives_the_type_asked_for():
    names = ["text", "int16_list"]
    tables = make_tables("plain", names)
    wanted = {name: Vocabulary(items(tables[0][name])) for name in names}
    check(
        names >> ops.Categorify(dtype=np.int32),
        tables,
        lambda table: {c: v.encode(table[c], dtype="int32") for c, v in wanted.items()},
    )


def forms_of(column):
    """Return whole numbers in each type in which they may arrive."""
    text = column.cast(pa.string())
    padded = pa.array([None if v is None else f" {v}.0\t" for v in values(column)], pa.string())
    casts = [column.cast(t) for t in ["int8", "uint64", "float32", "float64", "large_string"]]
    return [*casts, text, padded, text.dictionary_encode()]


@pytest.mark.parametrize("form", range(8))
def test_an_id_may_arrive_in_another_type_than_in_fit(form):
    train, later = (table["int32"] for table in make_tables("plain", ["int32"]))
    is_integer = pa.types.is_integer(forms_of(train)[form].type)
    seen = items(train) if is_integer else list(map(str, items(train)))
    vocabulary = Vocabulary(seen, freq_threshold=4, num_buckets=3)
    graph = ["id"] >> ops.Categorify(freq_threshold=4, num_buckets=3)
    fitted = Fitted(graph, pa.table({"id": forms_of(train)[form]}))
    for column in forms_of(later):
        expect(fitted.transform(pa.table({"id": column})), {"id": vocabulary.encode(later)})


@pytest.mark.parametrize(
    ("typed", "texts"),
    [
        ([True, False, True], ["TRUE", "false", "True"]),
        ([datetime.date(2024, 2, 29)] * 2, ["2024/02/29", "2024-02-29T00:00:00Z"]),
        ([datetime.datetime(2024, 2, 29)], ["2024-02-29"]),
        ([2**63 - 1, 2**63 - 2, -(2**63)], [str(2**63 - 1), str(2**63 - 2), str(-(2**63))]),
        ([0.0, -0.0, 7.0, 2.5], ["0", "0", "7e+00", "2.5"]),
    ],
)
def test_a_value_and_its_text_are_one_key(typed, texts):
    typed, texts = pa.table({"id": typed}), pa.table({"id": texts})
    for train in typed, texts:
        fitted = Fitted(["id"] >> ops.Categorify(), train)
        found = fitted.transform(typed)
        assert min(found["id"].to_pylist()) == 3
        expect(fitted.transform(texts), found)


def test_keys_that_only_look_alike_stay_apart():
    fitted = Fitted(["id"] >> ops.Categorify(), pa.table({"id": [7, -1, 2**53 + 1]}))
    for column in [["007", "7.5"], [2**53, 2**32 + 7], [7.5, 2.0**53], np.uint64([2**64 - 1] * 2)]:
        assert fitted.transform(pa.table({"id": column}))["id"].to_pylist() == [2, 2]


@pytest.mark.parametrize("case", ["plain", "empty fit"])
@pytest.mark.parametrize("buckets", [1, 4])
def test_pandas_reads_a_vocabulary_and_categorify_takes_it_back(case, buckets, tmp_path):
    names = ["int8", "uint64", "text", "int16_list"]
    tables = make_tables(case, names)
    options = {"freq_threshold": 3, "num_buckets": buckets}
    wanted = {name: Vocabulary(items(tables[0][name]), **options) for name in names}
    check_vocabularies(names >> ops.Categorify(out_path=tmp_path, **options), tables, wanted)

    paths = {name: tmp_path / "categories" / f"unique.{name}.parquet" for name in names}
    for name, vocabulary in wanted.items():
        frame = pd.read_parquet(paths[name])
        assert list(frame.columns) == [name, f"{name}_size"]
        assert frame.index.tolist() == list(vocabulary.ids.values())
        assert frame[name].tolist() == list(vocabulary.counts)
        assert frame[f"{name}_size"].tolist() == list(vocabulary.counts.values())
    graph = names >> ops.Categorify(vocabs=paths, num_buckets=buckets)
    check_vocabularies(graph, tables[::-1], wanted)


def test_the_vocabulary_of_a_combination_has_a_column_for_each_part(tmp_path):
    tables = make_tables("plain", a="int16", b="text", distinct=6)
    counted = Fitted(
        [["a", "b"]] >> ops.Categorify(encode_type="combo", out_path=tmp_path), tables[0]
    )
    path = tmp_path / "categories" / "unique.a_b.parquet"
    frame = pd.read_parquet(path)
    assert list(frame.columns) == ["a", "b", "a_b_size"]
    ids = dict(zip(tuples(pa.table(frame), "ab"), frame.index, strict=True))
    wanted = [ids[row] if row else 1 for row in tuples(tables[0], "ab")]
    assert counted.transform(tables[0])["a_b"].to_pylist() == wanted
    graph = [["a", "b"]] >> ops.Categorify(encode_type="combo", vocabs={"a_b": path})
    check(graph, tables[::-1], counted.transform)


@pytest.mark.parametrize(
    "form", ["range index", "stored index", "frame", "table", "series", "list"]
)
def test_a_given_vocabulary_keeps_its_order(form, tmp_path):
    tables = make_tables("plain", a="int32", b="text")
    given = np.random.default_rng(0).permutation(50)[:30].tolist()
    frame = pd.DataFrame({"a": given, "a_size": range(30)}, index=pd.RangeIndex(3, 33))
    frame.to_parquet(tmp_path / "unique.a.parquet", index=form == "stored index" or None)
    forms = {"frame": frame, "table": pa.table({"a": given}), "series": frame["a"], "list": given}
    ids = dict(zip(given, frame.index, strict=True))
    counted = Vocabulary(items(tables[0]["b"]))

    def reference(table):
        a = each(table["a"], lambda value: ids.get(value, 2), pa.int64(), missing=1)
        return {"a": a, "b": counted.encode(table["b"])}

    vocabs = {"a": forms.get(form, str(tmp_path / "unique.a.parquet"))}
    check(["a", "b"] >> ops.Categorify(vocabs=vocabs), tables, reference).expect_ids("a", 33)


@pytest.mark.parametrize("buckets", [1, 64, 1000, 2**31 - 1, "by column"])
def test_hash_bucket_is_xxh3_of_the_text(buckets):
    names = [*KEYS, *LISTS, "null"]
    by_column = buckets == "by column"
    sizes = {name: 3 + i if by_column else buckets for i, name in enumerate(names)}

    def hashes(column, size):
        return each(column, lambda v: hashed(v) % size, pa.int32(), missing=hashed("") % size)

    fitted = check(
        names >> ops.HashBucket(sizes if by_column else buckets),
        make_tables("plain", names),
        lambda table: {name: hashes(table[name], size) for name, size in sizes.items()},
    )
    for name, size in sizes.items():
        fitted.expect_ids(name, size)


def test_hashes_do_not_depend_on_the_type_of_an_id():
    (table, _) = make_tables("plain", id="int32", other="text")
    graph = (["id"] >> ops.HashBucket(1009)) + (["other", "id"] >> ops.HashedCross(1009))
    fitted = Fitted(graph, table)
    wanted = fitted.transform(table)
    for column in forms_of(table["id"]):
        expect(fitted.transform(table.set_column(0, "id", column)), wanted)


@pytest.mark.parametrize(
    "selection",
    [
        ["text", "int8"],
        KEYS,
        [["text", "uint64"], ["uint64", "text"], ["float32", "bool", "date"]],
    ],
    ids=["pair", "all", "groups"],
)
def test_hashed_cross_seeds_each_hash_with_the_one_before(selection):
    groups = selection if isinstance(selection[0], list) else [selection]

    def cross(table, group):
        rows = zip(*(values(table[name]) for name in group), strict=True)
        return pa.array([hashed(*row) % 100_003 for row in rows], pa.int32())

    fitted = check(
        selection >> ops.HashedCross(100_003),
        make_tables("plain", KEYS),
        lambda table: {"_X_".join(group): cross(table, group) for group in groups},
    )
    for group in groups:
        fitted.expect_ids("_X_".join(group), 100_003)


@pytest.mark.parametrize("form", ["list", "dict", "function"])
def test_bucketize_counts_the_boundaries_up_to_the_value(form):
    names = [*NUMBERS, "bool"]
    tables = make_tables("plain", names)
    # Boundaries that are values of the column show which side is closed.
    edges = {name: sorted(set(map(float, items(tables[0][name]))))[1::4] for name in names}
    if form == "list":
        edges = {name: [-128, -1.75, 0, 0.25, 1, 4, 255, 1e19] for name in names}
    boundaries = {"list": edges["int8"], "dict": edges, "function": lambda name: edges[name]}[form]

    def buckets(column, edges):
        return each(column, lambda v: np.searchsorted(edges, float(v), "right"), pa.int32())

    fitted = check(
        names >> ops.Bucketize(boundaries),
        tables,
        lambda table: {name: buckets(table[name], edges[name]) for name in names},
    )
    for name in names:
        fitted.expect_ids(name, len(edges[name]) + 1)


def test_bucketize_puts_infinities_at_the_ends():
    table = pa.table({"x": [-math.inf, math.inf, math.nan, -0.0, -5e-324]})
    wanted = {"x": pa.array([0, 2, None, 1, 0], pa.int32())}
    check(["x"] >> ops.Bucketize([0, 1]), [table], lambda _: wanted)


@pytest.mark.parametrize("buckets", [2, 10, 300])
def test_bucketize_learns_buckets_of_equal_rows(buckets):
    x = np.random.default_rng(buckets).lognormal(size=buckets * 40)
    table = pa.table({"x": x})
    wanted = {"x": pa.array(x.argsort().argsort() // 40, pa.int32())}
    fitted = check(["x"] >> ops.Bucketize(num_buckets=buckets), [table], lambda _: wanted)
    fitted.expect_ids("x", buckets)


def test_bucketize_gives_few_values_a_bucket_each():
    table = pa.table({"x": [7.0] * 90 + [1.0, math.nextafter(1, 2), None, 9.0]})
    wanted = {"x": pa.array([2] * 90 + [0, 1, None, 3], pa.int32())}
    check(["x"] >> ops.Bucketize(num_buckets=5), [table], lambda _: wanted).expect_ids("x", 4)


def test_bucketize_does_not_spend_all_its_buckets_on_frequent_values():
    x = np.concatenate([np.linspace(0, 1, 10), [2] * 300, np.linspace(3, 4, 10), [5] * 300])
    table = pa.table({"x": np.concatenate([x, np.linspace(6, 7, 380)])})
    wanted = {"x": pa.array(np.repeat(range(4), [310, 310, 190, 190]), pa.int32())}
    check(["x"] >> ops.Bucketize(num_buckets=4), [table], lambda _: wanted)


@pytest.mark.parametrize("options", [{}, {"boundaries": [1], "num_buckets": 2}])
def test_bucketize_takes_boundaries_or_a_number_of_buckets(options):
    with pytest.raises(hr.OptionError, match="boundaries or num_buckets"):
        ["x"] >> ops.Bucketize(**options)


def test_embedding_sizes_follow_the_cardinality():
    table = make_tables("plain", a="text", b="int32", c="int32", d="text_list")[0]
    plain = ["a", "b", "c"] >> ops.HashBucket({"a": 10, "b": 1000, "c": 10**6})
    wanted = {"a": (10, 16), "b": (1000, 77), "c": (10**6, 512)}
    assert ops.get_embedding_sizes(Fitted(plain, table).workflow) == wanted
    with_lists = Fitted(plain + (["d"] >> ops.HashBucket(100)), table)
    assert ops.get_embedding_sizes(with_lists.workflow) == (wanted, {"d": (100, 21)})
