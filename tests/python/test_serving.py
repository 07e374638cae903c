"""A call of a few rows gives the bits of one of many, on any thread, wherever the tables are."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from tests.python.networks import fit_network, make_events, read_network
from tests.python.support import fit

TEST = make_events(3000, seed=1)


@pytest.fixture(scope="module")
def network():
    return fit_network(make_events(2000), epochs=3, crosses=["city:site"], cross_layers=1)


@pytest.fixture(scope="module", params=["network", "forest", "deep forest"])
def served(request, network):
    if request.param == "network":
        return network
    data = make_events(4000, label="multiclass").drop_columns("tags")
    depth = {"forest": 6, "deep forest": 12}[request.param]
    return fit(data, max_depth=depth, min_examples=1, categorical="user_id")


def slowly(model, data):
    return model.predict_proba(data, memory="1GiB", quiet=True)


@pytest.mark.parametrize("rows", [0, 1, 7, 33, 500, 2048])
def test_few_rows_in_any_form_give_the_bits_of_many(served, rows):
    wanted, some = slowly(served, TEST)[5 : 5 + rows], TEST.slice(5, rows)
    lists = some.to_pydict()
    arrays = {name: some[name].to_numpy() for name in some.column_names}
    chunks = pa.concat_tables([some[:1], some[1:]])
    for data in (lists, arrays, some, chunks, some.to_pandas()):
        assert (served.predict_proba(data) == wanted).all()
        assert served.predict_proba(data).shape == wanted.shape
    assert served.predict(lists).tolist() == [served.classes[i] for i in wanted.argmax(1)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("site", [" x ", "", None, "unseen"]),
        ("site", [float("nan"), "x", b"y", np.str_("x")]),
        ("site", np.array(["x", "y", "é", ""])),
        ("user_id", [-(2**62), str(-(2**62)), None, 2**63]),
        ("user_id", [-(2**62), 0.5, 0, 2**54]),
        ("user_id", (0, "0.0", "0", 2**54)),
        ("user_id", [0, True, 2**54, None]),
        ("user_id", np.array([0, 2**54, 1.5, np.nan], np.float32)),
        ("a", [1, True, None, -0.0]),
        ("a", ["1.5", "NA", 2**70, float("inf")]),
        ("a", np.ma.array([1, 2, 3, 4], mask=[0, 1, 0, 0])),
        ("a", np.array([0.1, np.nan, -3, 1e4], np.float16)),
        ("tags", [[1, None], (), None, ["2", 3]]),
        ("tags", [1, None, 2, 3]),
        ("tags", [None] * 4),
        ("tags", np.arange(8).reshape(4, 2)),
    ],
)
def test_odd_values_are_read_as_a_dataset_reads_them(served, name, values):
    data = TEST[:4].to_pydict() | {name: values}
    assert (served.predict_proba(data) == slowly(served, data)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"a": None}, "'a'"), ({"a": [1]}, "same length"), ({"a": [1, "x"]}, "row 2: column 'a'")],
)
def test_bad_requests_are_named(served, change, message):
    data = {name: x for name, x in (TEST[:2].to_pydict() | change).items() if x is not None}
    with pytest.raises(hr.DataError, match=message):
        served.predict(data)


def test_many_threads_predict_at_once(served):
    wanted, fresh = slowly(served, TEST), pickle.loads(pickle.dumps(served))

    def check(start):
        rows = slice(start, start + 1 + start % 50)
        return (fresh.predict_proba(TEST[rows].to_pydict()) == wanted[rows]).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check, range(0, 2900, 7)))


def test_the_tables_can_be_read_and_not_changed(network, tmp_path):
    network.save(tmp_path / "m")
    stored = read_network(tmp_path / "m").tables
    assert {name: len(x) for name, x in network.tables.items()} == {
        name: len(rows) for name, rows in stored.items()
    }
    table = network.tables["embeddings"]
    keys = network.table_keys("site", ["x", None, "unseen"])
    rows = [stored["embeddings"][int(key) % 2**64][0] for key in keys[:2]]
    assert (table.lookup(keys) == [*rows, np.zeros(6)]).all()
    assert (
        network.table_keys("user_id", [0, 7]).tolist()
        == network.table_keys("user_id", ["0", "7.0"]).tolist()
    )
    with pytest.raises(hr.OptionError, match="is a model's"):
        table.clear()
    with pytest.raises(hr.OptionError, match="no embedding for 'a'"):
        network.table_keys("a", [1])
    table.save(tmp_path / "copy")
    assert (hr.EmbeddingTable.load(tmp_path / "copy").lookup(keys) == table.lookup(keys)).all()


def test_tables_are_served_from_redis(network, tmp_path, redis_uri):
    network.save(tmp_path / "m")
    other = fit_network(make_events(500), epochs=1)
    other.publish_tables(redis_uri)
    with pytest.raises(hr.Error, match="embeddings"):
        hr.Model.load(tmp_path / "m", tables=redis_uri)
    uris = network.publish_tables(redis_uri)
    model, wanted = hr.Model.load(tmp_path / "m", tables=redis_uri), slowly(network, TEST)
    assert (model.predict_proba(TEST) == wanted).all()
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda i: model.predict_proba(TEST[i : i + 1])[0], range(100)))
    assert (np.array(rows) == wanted[:100]).all()
    hr.EmbeddingTable.load(uris[0]).clear()
    assert (model.predict_proba(TEST) != wanted).any()
    with pytest.raises(hr.IoError, match="has 0 rows in Redis"):
        hr.Model.load(tmp_path / "m", tables=redis_uri)


def test_a_forest_has_no_tables(model, model_path, redis_uri):
    assert model.tables == {}
    with pytest.raises(hr.OptionError, match="no embedding tables"):
        hr.Model.load(model_path, tables=redis_uri)
