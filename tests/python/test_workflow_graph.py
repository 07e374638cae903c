"""The syntax of a graph, its schema, what is refused before reading, and what is stored."""

import concurrent.futures
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import ops
from tests.python.support import inspect, write
from tests.python.workflows import fingerprint_of, fitted, make_clicks, make_graph

CLICKS = make_clicks(3000)
SMALL = {"a1": [1, 2, 2], "a2": [0.5, None, 1.5], "b": ["x", "y", "x"], "y": [0, 1, 1]}


def names_of(graph):
    return hr.Workflow(graph).fit_schema(SMALL).output_schema.column_names


def double(column):
    return column * 2


@pytest.fixture(scope="module")
def unreadable(tmp_path_factory):
    """A file with an intact footer, and nothing but zeros before it."""
    path = tmp_path_factory.mktemp("unreadable") / "clicks.parquet"
    pq.write_table(CLICKS, path)
    content = path.read_bytes()
    footer = int.from_bytes(content[-8:-4], "little") + 8
    path.write_bytes(content[:4] + bytes(len(content) - 4 - footer) + content[-footer:])
    with pytest.raises(hr.Error, match=r"clicks\.parquet"):
        fitted(path)
    return path


def test_columns_are_combined_and_picked():
    logs = ["a*"] >> ops.FillMissing() >> ops.LogOp
    ids = "b" >> ops.Categorify
    assert names_of(logs + ids + "y") == ["a1", "a2", "b", "y"]
    assert names_of(["y"] + logs) == ["y", "a1", "a2"]  # noqa: RUF005
    assert names_of(sum([logs, ids])) == names_of([logs, ids]) == ["a1", "a2", "b"]
    assert names_of(logs - ["a1"]) == names_of(logs["a2"]) == ["a2"]
    assert names_of(logs + ids - logs) == ["b"]
    assert names_of(logs + ids >> hr.ColumnSelector(tags=[hr.Tags.CATEGORICAL])) == ["b"]
    assert names_of(logs + logs) == ["a1", "a2"]


def test_a_pattern_keeps_the_columns_that_it_found_in_fit():
    workflow = fitted(SMALL, ["a*"] >> ops.Normalize())
    assert list(workflow.transform(SMALL | {"a3": [1, 2, 3]}).schema) == ["a1", "a2"]


def test_the_schema_has_tags_and_sizes():
    graph = (["user"] >> ops.TagAsUserID()) + "seen" >> ops.Categorify()
    workflow = fitted(CLICKS, graph + (["y"] >> ops.AddTags([hr.Tags.TARGET])))
    schema = workflow.output_schema
    assert schema.select_by_tag(hr.Tags.USER_ID).column_names == ["user"]
    assert schema.excluding_by_tag("categorical").column_names == ["y"]
    users = len(CLICKS["user"].drop_null().unique()) + 3
    sizes = {"user": (users, round(1.6 * users**0.56))}, {"seen": (303, 39)}
    assert ops.get_embedding_sizes(workflow) == sizes
    features, labels = next(iter(hr.Loader(workflow.transform(CLICKS), batch_size=100)))
    assert labels.tolist() == CLICKS["y"][:100].to_pylist()
    assert "y" not in features


MISTAKES = {
    "'usr'.*Did you mean 'user'": lambda: ["usr"] >> ops.Categorify(),
    "'why'": lambda: ["user"] >> ops.TargetEncoding("why"),
    "'cost'": lambda: ["price"] >> ops.Filter(hr.col("cost") > 0),
    "'z\\*'": lambda: ["z*"] >> ops.LogOp(),
    "Normalize needs numbers.*'item'.*string": lambda: ["item"] >> ops.Normalize(),
    "Substring needs text.*'item'.*int64": lambda: "item" >> ops.Categorify() >> ops.Substring(1),
    "ListSlice needs lists.*'price'": lambda: "price" >> ops.Normalize() >> ops.ListSlice(2),
    "two columns named 'price'.*Rename": lambda: (["price"] >> ops.Normalize()) + ["price"],
    "two columns named 'x'": lambda: ["user", "item"] >> ops.Rename(lambda name: "x"),
    "not have the same rows": lambda: (["user", "y"] >> ops.Groupby("user")) + ["item"],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_before_any_row_is_read(unreadable, message):
    graph = (["row"] >> ops.Categorify()) + MISTAKES[message]()
    with pytest.raises(hr.DataError, match=message):
        fitted(unreadable, graph)


def test_a_missing_column_of_a_csv_file_is_reported_before_it_is_scanned(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * 100_000 + "1,2,3\n")
    with pytest.raises(hr.DataError, match="'c'"):
        fitted(tmp_path / "t.csv", ["c"] >> ops.Categorify())


def test_transform_checks_its_data_and_counts_its_rows_without_reading(unreadable):
    graph = (["item"] >> ops.Categorify()) + (["price"] >> ops.Normalize())
    workflow = fitted(CLICKS, graph)
    assert len(workflow.transform(unreadable)) == len(CLICKS)
    with pytest.raises(hr.DataError, match="no column 'price'"):
        workflow.transform(hr.Dataset(unreadable).select(["item"]))
    with pytest.raises(hr.DataError, match="Normalize needs numbers"):
        workflow.transform({"item": ["a"], "price": ["b"]})
    with pytest.raises(hr.OptionError, match="Call fit first"):
        hr.Workflow(graph).transform(unreadable)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Categorify(freq_treshold=2), "Did you mean 'freq_threshold'"),
        (lambda: ops.Categorify(start_index=1), "start_index is not supported"),
        (lambda: ops.Clip(), "min_value, max_value or both"),
        (lambda: ops.TargetEncoding("y", kfold=0), "kfold"),
        (lambda: ops.LogOp() >> ops.Normalize(), "needs columns before it"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, message):
    with pytest.raises(hr.OptionError, match=message):
        make()


def test_the_label_can_be_removed_for_serving():
    workflow = fitted(CLICKS)
    whole = pa.table(workflow.transform(CLICKS.slice(5, 50)))
    assert workflow.remove_inputs(["y"]).input_columns == ["user", "item", "seen", "price"]
    found = pa.table(workflow.transform(CLICKS.slice(5, 50).drop_columns("y")))
    assert found == whole.drop_columns("y")


def test_a_second_fit_forgets_the_first():
    other = make_clicks(500, seed=1)
    workflow = fitted(CLICKS)
    earlier = workflow.transform(other)
    expected = pa.table(earlier)
    assert fingerprint_of(workflow.fit(other, quiet=True)) == fingerprint_of(fitted(other))
    assert pa.table(earlier) == expected
    workflow.clear_stats()
    assert not workflow.describe()["fitted"]


def test_a_saved_or_pickled_workflow_is_the_same(tmp_path):
    workflow = fitted(CLICKS)
    workflow.save(tmp_path / "w")
    assert inspect(tmp_path / "w") == workflow.describe()
    view = workflow.transform(CLICKS)
    assert pa.table(pickle.loads(pickle.dumps(view))) == pa.table(view)
    unfitted = pickle.loads(pickle.dumps(hr.Workflow(make_graph())))
    loaded = hr.Workflow.load(tmp_path / "w")
    for other in (unfitted, loaded):
        assert fingerprint_of(other.fit(CLICKS, quiet=True)) == fingerprint_of(workflow)


def test_a_damaged_workflow_is_refused(tmp_path):
    fitted(CLICKS).save(tmp_path / "w")
    (part,) = (tmp_path / "w").glob("*workflow_tables*")
    part.write_bytes(part.read_bytes()[:-1] + b"!")
    with pytest.raises(hr.SnapshotError, match=part.name):
        hr.Workflow.load(tmp_path / "w")


def test_a_function_is_named_when_saved_and_is_not_stored(tmp_path):
    workflow = fitted(SMALL, ["a1"] >> ops.LambdaOp(double) >> ops.Normalize())
    with pytest.warns(UserWarning, match="'double'"):
        workflow.save(tmp_path / "w")
    assert not any(__name__.encode() in path.read_bytes() for path in (tmp_path / "w").iterdir())
    with pytest.raises(hr.OptionError, match=r"'double'.*functions="):
        hr.Workflow.load(tmp_path / "w").transform(SMALL)
    loaded = hr.Workflow.load(tmp_path / "w", functions={"double": double})
    assert pa.table(loaded.transform(SMALL)) == pa.table(workflow.transform(SMALL))


def test_a_function_sees_the_same_integers_whether_or_not_its_batch_has_a_null():
    workflow = hr.Workflow(["id"] >> ops.LambdaOp(lambda x: x.astype("string"), dtype=str))
    for ids in ([2**60 + 1], [2**60 + 1, None]):
        assert pa.table(workflow.transform({"id": ids}))["id"][0].as_py() == str(2**60 + 1)


def test_a_function_is_called_by_batch_from_a_loader_that_is_dropped(tmp_path):
    sizes = []
    path = write({"x": np.arange(200_000)}, tmp_path / "t.parquet", row_group_size=50_000)
    graph = ["x"] >> ops.LambdaOp(lambda x: sizes.append(len(x)) or x + 1, dtype="int64")
    view = hr.Workflow(graph).transform(path)
    assert pa.table(view)["x"].to_pylist() == list(range(1, 200_001))
    assert len(sizes) < 100
    for _ in range(5):
        assert next(iter(hr.Loader(view, batch_size=10)))[0]["x"][0] == 1


def test_threads_share_a_workflow():
    workflow = fitted(CLICKS)
    expected = pa.table(fitted(CLICKS).transform(CLICKS, training=False))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        parts = pool.map(
            lambda i: pa.table(workflow.transform(CLICKS.slice(i * 100, 100))), range(30)
        )
    assert pa.concat_tables(parts) == expected
