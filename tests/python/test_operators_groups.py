"""Statistics of groups and joins give what pandas and Polars compute, and leak no label."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from headrace import ops
from tests.python.operators import (
    KEYS,
    Fitted,
    check,
    every_case,
    expect,
    from_numbers,
    keys,
    make_tables,
    numbers,
    spell,
    values,
)

GROUPS = [["int8"], ["uint64"], ["float32"], ["bool"], ["text"], ["date"], ["int16", "text"]]
SELECTION = [group if len(group) > 1 else group[0] for group in GROUPS]
STATS = dict.fromkeys(["sum", "min", "max"], "float64")
STATS |= dict.fromkeys(["mean", "std", "var"], "float32")


def smoothed(key, target, asked, mean, smoothing):
    stats = target.groupby(key).agg(["sum", "count"]).reindex(asked, fill_value=0)
    result = (stats["sum"] + smoothing * mean) / (stats["count"] + smoothing)
    return result.where(stats["count"] > 0, mean).to_numpy()


def find_folds(rows, **options):
    """With one key and no smoothing, the rows of a fold are those that share an encoding."""
    table = pa.table({"key": np.zeros(rows, int), "y": np.random.default_rng(0).random(rows)})
    graph = ["key"] >> ops.TargetEncoding("y", p_smooth=0, target_mean=-1, **options)
    return pd.factorize(Fitted(graph, table).transform(table)["TE_key_y"].to_numpy())[0]


def check_target_encoding(tables, targets, **options):
    train, later = tables
    kfold, smoothing = options.get("kfold", 3), options.get("p_smooth", 20)
    folds = find_folds(len(train), kfold=kfold, fold_seed=options.get("fold_seed", 42))

    def encode(table, group, target, folded):
        key, y, asked = keys(train, group), numbers(train[target]), keys(table, group)
        mean = options.get("target_mean", y.mean())
        result = smoothed(key, y, asked, mean, smoothing).copy()
        for fold in set(folds) if folded and kfold > 1 else []:
            own = folds == fold
            result[own] = smoothed(key[~own], y[~own], asked[own], mean, smoothing)
        return from_numbers(result, pa.float32())

    def reference(table, folded):
        return {
            f"TE_{'_'.join(group)}_{target}": encode(table, group, target, folded)
            for group in GROUPS
            for target in targets
        }

    fitted = Fitted(SELECTION >> ops.TargetEncoding(targets, **options), train)
    fitted.expect_measures()
    for found, wanted in [
        (fitted.transform(train), reference(train, folded=True)),
        (fitted.transform(train, training=False), reference(train, folded=False)),
        (fitted.transform(later.drop_columns(targets)), reference(later, folded=False)),
    ]:
        expect(found, wanted, rounded=True, ordered=False)


@every_case
def test_target_encoding_is_the_smoothed_mean_of_the_other_folds(case):
    check_target_encoding(make_tables(case, KEYS, y="float64"), ["y"])


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["y"], {"kfold": 1}),
        (["clicked"], {"kfold": 2, "p_smooth": 0}),
        (["y", "clicked", "stars"], {"kfold": 1, "p_smooth": 0.5}),
        (["stars"], {"kfold": 5, "fold_seed": 7, "target_mean": 2.5}),
    ],
    ids=str,
)
def test_target_encoding_follows_its_options(targets, options):
    tables = make_tables("plain", KEYS, y="float32", clicked="bool", stars="uint8")
    check_target_encoding(tables, targets, **options)


def test_target_encoding_takes_a_name_a_type_and_a_target_from_the_graph():
    train, later = make_tables("plain", key="text", y="int16")
    target = ["y"] >> ops.Clip(min_value=0, max_value=1)
    graph = ["key"] >> ops.TargetEncoding(target, out_col="rate", out_dtype=np.float64)
    y = numbers(train["y"]).clip(0, 1)
    wanted = smoothed(keys(train, ["key"]), y, keys(later, ["key"]), y.mean(), 20)
    expect(Fitted(graph, train).transform(later), {"rate": pa.array(wanted)}, rounded=True)


def test_folds_are_even_and_follow_the_seed():
    first, second = (find_folds(3000, kfold=5, fold_seed=seed) for seed in (1, 2))
    assert np.bincount(first) == pytest.approx([600] * 5, abs=90)
    assert pd.crosstab(first, second).to_numpy() == pytest.approx(np.full((5, 5), 120), abs=50)
    assert np.mean(first[5:] == first[:-5]) == pytest.approx(0.2, abs=0.04)


def random_labels(rows):
    random = np.random.default_rng(3)
    return pa.table({"key": random.integers(0, rows // 2, rows), "y": random.integers(0, 2, rows)})


def skill(found, table):
    return np.corrcoef(found["TE_key_y"], table["y"])[0, 1]


@pytest.mark.parametrize("kfold", [1, 2, 5])
def test_target_encoding_has_no_skill_on_random_labels_unless_it_has_one_fold(kfold):
    table = random_labels(6000)
    fitted = Fitted(["key"] >> ops.TargetEncoding("y", kfold=kfold, p_smooth=1), table)
    found = skill(fitted.transform(table), table)
    assert found > 0.5 if kfold == 1 else abs(found) < 0.06


def test_a_label_moves_the_encoding_of_other_rows_but_not_its_own():
    table = random_labels(60)
    key, y = table["key"].to_numpy(), table["y"].to_numpy()

    def encode(labels):
        changed = pa.table({"key": key, "y": labels})
        graph = ["key"] >> ops.TargetEncoding("y", kfold=4, target_mean=0.5)
        return Fitted(graph, changed).transform(changed)["TE_key_y"].to_numpy()

    before, others = encode(y), 0
    for row in range(0, 60, 6):
        moved = encode(np.where(np.arange(60) == row, 1000, y)) != before
        assert not moved[row]
        assert set(key[moved]) <= {key[row]}
        others += moved.sum()
    assert others > 5


def test_only_the_training_rows_get_folds_unless_told():
    table = random_labels(500)
    fitted = Fitted(["key"] >> ops.TargetEncoding("y"), table)
    folded, whole = (fitted.transform(table, training=flag) for flag in (True, False))
    assert folded != whole
    expect(fitted.transform(table), folded)
    for rows in np.arange(499), np.arange(500)[::-1]:
        expect(fitted.transform(table.take(rows)), whole.take(rows))
    expect(fitted.transform(table.slice(0, 499), training=True), folded.slice(0, 499))


@every_case
def test_join_groupby_gives_each_row_the_statistics_of_its_key(case):
    tables = make_tables(case, KEYS, x="float64", n="uint8")

    def reference(table):
        columns = {}
        for group in GROUPS:
            name, key, asked = "_".join(group), keys(tables[0], group), keys(table, group)
            counts = key.value_counts().reindex(asked, fill_value=0)
            columns[f"{name}_count"] = from_numbers(counts, pa.int32())
            for column in "x", "n":
                stats = numbers(tables[0][column]).groupby(key).agg(list(STATS)).reindex(asked)
                for stat, dtype in STATS.items():
                    columns[f"{name}_{column}_{stat}"] = from_numbers(stats[stat], dtype)
        return columns

    graph = SELECTION >> ops.JoinGroupby(cont_cols=["x", "n"], stats=["count", *STATS])
    check(graph, tables, reference, rounded=True, ordered=False).expect_measures()


def test_join_groupby_keeps_the_digits_of_a_small_variance():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"key": random.integers(0, 5, 200), "x": random.integers(0, 9, 200)})
    wanted = {"key_x_var": from_numbers(frame.groupby("key")["x"].transform("var"), pa.float32())}
    table = pa.table(frame.assign(x=frame["x"] + 1_700_000_000))
    graph = ["key"] >> ops.JoinGroupby(cont_cols=["x"], stats=["var"])
    check(graph, [table], lambda _: wanted, rounded=True)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "string"])
def test_groups_are_found_by_a_key_of_another_type(dtype):
    train, later = make_tables("plain", key="int32", y="float64")
    graph = (["key"] >> ops.JoinGroupby()) + (["key"] >> ops.TargetEncoding("y"))
    fitted = Fitted(graph, train)
    wanted = fitted.transform(later)
    assert wanted.column_names == ["key_count", "TE_key_y"]
    expect(fitted.transform(pa.table({"key": later["key"].cast(dtype)})), wanted)


def joined(table, other, on, on_ext, how="left", drop_duplicates_ext=False):
    """Polars pairs the rows, by keys that are null where they are missing."""
    names = [f"key{i}" for i in range(len(on))]

    def frame(table, columns, index):
        texts = [[spell(value) or None for value in values(table[name])] for name in columns]
        return pl.DataFrame(texts, dict.fromkeys(names, pl.String), orient="col").with_row_index(
            index
        )

    left, right = frame(table, on, "left"), frame(other, on_ext, "right")
    if drop_duplicates_ext:
        right = right.unique(names, keep="first")
    pairs = left.join(right, on=names, how=how).sort("left", "right").to_arrow()
    return {name: table[name].take(pairs["left"]) for name in table.column_names} | {
        name: other[name].take(pairs["right"]) for name in other.column_names if name not in on_ext
    }


@pytest.mark.parametrize("case", ["plain", "sparse", "empty fit", "missing in fit"])
@pytest.mark.parametrize("how", ["left", "inner"])
@pytest.mark.parametrize("drop", [False, True])
def test_join_external_keeps_the_order_of_both_tables(case, how, drop):
    kinds = ["int8", "uint64", "float32", "bool", "text", "date", "timestamp", "int16_list"]
    other = make_tables(case, kinds, key="text")[0].slice(0, 50)
    tables = [t.slice(0, 70) for t in make_tables("plain", x="float64", key="text", z="text_list")]
    options = {"how": how, "drop_duplicates_ext": drop}
    graph = ["x", "key", "z"] >> ops.JoinExternal(other, on="key", **options)
    check(graph, tables, lambda table: joined(table, other, ["key"], ["key"], **options))


@pytest.mark.parametrize("form", ["table", "frame", "file"])
def test_join_external_matches_several_keys_across_names_and_types(form, tmp_path):
    tables = make_tables("plain", a="int32", b="text", distinct=6)
    other = make_tables("sparse", c="int32", d="text", x="float64", y="float32", distinct=4)[1]
    other = other.set_column(0, "c", other["c"].cast("string" if form == "table" else "float32"))
    other = other.set_column(3, "y", other["y"].fill_null(0.5))
    other.to_pandas().to_parquet(tmp_path / "other.parquet")
    given = {"table": other, "frame": other.to_pandas(), "file": tmp_path / "other.parquet"}[form]
    on = {"on": ["a", "b"], "on_ext": ["c", "d"]}
    graph = ["a", "b"] >> ops.JoinExternal(given, columns_ext=["c", "d", "y"], **on)
    check(graph, tables, lambda table: joined(table, other.drop_columns("x"), **on))


@pytest.mark.parametrize("how", ["left", "inner"])
def test_columns_from_before_a_join_follow_its_rows(how):
    tables = make_tables("plain", key="int8", label="float32")
    other = make_tables("full", key="int8", x="text")[1]
    graph = (["key"] >> ops.JoinExternal(other, on="key", how=how)) + ["label"]
    check(graph, tables, lambda table: joined(table, other, ["key"], ["key"], how), ordered=False)


def make_matrix(rows, seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(rows, 12)) * (random.random((rows, 12)) < 0.4)
    matrix[[2, rows - 1]] = 0
    matrix[:, 5] = 0
    return matrix


def weighted(matrix, metric, rows):
    if metric == "tfidf":
        matrix = matrix * np.log(rows / np.maximum((matrix != 0).sum(axis=0), 1))
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix if metric == "inner" else matrix / np.where(lengths > 0, lengths, 1)


@pytest.mark.parametrize("metric", ["inner", "cosine", "tfidf"])
@pytest.mark.parametrize("form", ["csr", "coo", "table"])
@pytest.mark.parametrize("sides", [1, 2])
def test_column_similarity_compares_rows_of_sparse_matrices(metric, form, sides):
    tables = make_tables("plain", a="int32", b="int32", c="int16", distinct=24)
    matrices = [make_matrix(20, seed=0), make_matrix(27, seed=1)][:sides]

    def given(matrix):
        if form != "table":
            return (
                scipy.sparse.csr_matrix(matrix) if form == "csr" else scipy.sparse.coo_array(matrix)
            )
        features, ids = np.nonzero(matrix.T)
        names = [f"topic {feature}" for feature in features]
        return pa.table({"id": ids, "topic": names, "weight": matrix[ids, features]})

    left, right = (
        weighted(matrix, metric, matrix.any(axis=1).sum() if form == "table" else len(matrix))
        for matrix in (matrices[0], matrices[-1])
    )
    products = pd.DataFrame(left @ right.T).stack().to_dict()

    def similarity(table, a, b):
        pairs = zip(values(table[a]), values(table[b]), strict=True)
        return pa.array([products.get(pair, 0.0) for pair in pairs], pa.float64())

    selection, pairs = (
        (["a", "b"], ["ab"]) if sides == 1 else ([["a", "b"], ["c", "a"]], ["ab", "ca"])
    )
    fitted = check(
        selection >> ops.ColumnSimilarity(*map(given, matrices), metric=metric),
        tables,
        lambda table: {f"{a}_{b}_sim": similarity(table, a, b) for a, b in pairs},
        rounded=True,
    )
    fitted.expect_measures()
    recast = tables[1].cast(pa.schema({"a": "string", "b": "float32", "c": "int64"}))
    expect(fitted.transform(recast), fitted.transform(tables[1]))
