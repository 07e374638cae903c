"""docs/formats.md is enough to write a reader from: embedding tables, and those of workflows."""

import base64
import collections

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import headrace as hr
from tests.python.readers import (
    Part,
    read_key,
    read_parts,
    read_snapshot,
    read_table,
    read_value,
    read_workflow,
)
from tests.python.stored import SAMPLES, TABLES, keys_of

FIRST = SAMPLES / "1"


def check_table(folder, number=0):
    _, kind, meta, parts = read_snapshot(folder)
    stored = meta["tables"][number]
    rows, waiting = read_table(stored, parts)
    table = hr.EmbeddingTable.load(folder, name=stored["name"])
    assert (kind, stored["step"], len(rows)) == ("table", table.step, len(table))
    assert sum(shard["size"] for shard in stored["shards"]) == len(rows) > 0
    assert table.contains(list(rows)).all()
    np.testing.assert_array_equal([x.row for x in rows.values()], table.lookup(list(rows)))
    check_next_step(table, rows, stored["options"])
    return table, waiting


def check_next_step(table, rows, options):
    """The state shows in what a gradient of ones does, by the formulas of docs/embeddings.md."""
    if (own := options["optimizer"]) is None:
        return
    row, state = (np.array([entry[i] for entry in rows.values()], float) for i in (0, 1))
    rate, step, first, second = own["learning_rate"], table.step + 1, *np.hsplit(state, [table.dim])
    if own["name"] == "SGD":
        wanted = row - rate
    elif own["name"] == "Adam":
        mean, square = 1 - own["beta1"] * (1 - first), 1 - own["beta2"] * (1 - second)
        rate *= np.sqrt(1 - own["beta2"] ** step) / (1 - own["beta1"] ** step)
        wanted = row - rate * mean / np.sqrt(square)
    elif own["name"] == "FTRL":
        linear = second + 1 - row * (np.sqrt(first + 1) - np.sqrt(first)) / rate
        wanted = -linear * rate / np.sqrt(first + 1)
    else:
        wanted = row - rate / np.sqrt(first + 1)
    table.apply_gradients(list(rows), np.ones(row.shape))
    tolerance = {"float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}[options["value_dtype"]]
    np.testing.assert_allclose(table.lookup(list(rows)), wanted, rtol=tolerance, atol=1e-6)


@pytest.mark.parametrize("name", TABLES)
def test_a_stored_table(name):
    _, waiting = check_table(FIRST / "tables", list(TABLES).index(name))
    counts = {key: (entry.count, entry.clock) for key, entry in waiting.items()}
    wanted = dict.fromkeys(range(20, 30), (1, 1)) | {31: (1, 2)}
    assert counts == (wanted if name == "numbers" else {})
    _, _, meta, parts = read_snapshot(FIRST / "tables")
    assert parts[meta["extras"]["note"]].read() == b"kept"


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": None, "key_dtype": "int32"},
        {"optimizer": hr.optimizers.SGD(), "max_size": 1000},
        {"optimizer": hr.optimizers.Adagrad(), "value_dtype": "bfloat16", "max_age": 50},
        {"optimizer": hr.optimizers.RowwiseAdagrad(), "key_dtype": "string", "min_count": 2},
    ],
)
def test_a_table_that_was_saved_as_changes(options, tmp_path):
    table, random = hr.EmbeddingTable(3, **options), np.random.default_rng(0)
    write = table.apply_gradients if options["optimizer"] else table.upsert
    # The second save removes keys of both kinds, brings one back and admits another.
    for removed, written in [([0], [*range(-50, 50), *range(40)]), ([1, 2, -1], [2, 2, -2, 70])]:
        table.remove(keys_of(table, removed))
        write(keys_of(table, written), random.normal(size=(len(written), 3)))
        table.save(tmp_path)
    assert len(read_snapshot(tmp_path).meta["tables"][0]["shards"][0]["parts"]) == 2
    _, waiting = check_table(tmp_path)
    wanted = [*range(-50, -2), *range(40, 50), 70] if "min_count" in options else []
    assert set(waiting) == set(keys_of(table, wanted))


def read_tables(folder):
    """Gives the note and the values by key, for each operator and name."""
    workflow, tables = read_workflow(read_parts(folder))
    found = {}
    for path, records in tables.items():
        node, _, name = path.split("/", 2)
        header, operator = workflow["tables"][path], workflow["nodes"][int(node)]["name"]
        if records:
            assert header["long_key_bytes"] == sum(len(x) + 4 for x, _ in records if len(x) > 8)
            sizes = sum(len(value) for _, value in records)
            assert header["value_bytes"] == (0 if operator == "Categorify" else sizes)
        values = {read_key(key, header["note"]["forms"]): Part(value) for key, value in records}
        found[operator, name] = header["note"], values
    return found


@pytest.mark.parametrize("name", ["workflow", "with-workflow"])
def test_a_stored_workflow(name):
    tables, rows = read_tables(FIRST / name), pyarrow.csv.read_csv(FIRST / "rows.csv")
    wanted = pa.table(hr.Workflow.load(FIRST / "workflow").transform(rows, training=False))
    cities = [(city,) for city in rows["city"].to_pylist()]
    _, vocabulary = tables["Categorify", "city"]
    assert {key: value.leb128() for key, value in vocabulary.items()} == collections.Counter(cities)
    assert [3 + list(vocabulary).index(city) for city in cities] == wanted["city"].to_pylist()
    means = {key: x.numbers("<f8", 3) for key, x in tables["TargetEncoding", "city"][1].items()}
    np.testing.assert_array_equal(np.float32([means[x][0] for x in cities]), wanted["TE_city_y"])
    filled = rows["b"].fill_null(tables["FillMedian", "b"][0]["median"]).to_numpy()
    moments, _ = tables["Normalize", "b"]
    np.testing.assert_allclose((filled - moments["mean"]) / moments["std"], wanted["b"])


@pytest.mark.parametrize("columns", ["t", "i", "u", "tiu"])
def test_a_vocabulary_of_each_form_of_key(columns, tmp_path):
    rows = {"t": ["é" * 100, "a\0b", None], "i": [0, -(2**63), 7], "u": [2**64 - 1, 0, 256]}
    rows = pa.table(rows | {"u": np.array(rows["u"], "u8")}).take([0] * 200 + [1, 1, 2])
    graph = [list(columns)] >> hr.ops.Categorify(encode_type="combo")
    workflow, name = hr.Workflow(graph).fit(rows), "_".join(columns)
    workflow.save(tmp_path)
    note, vocabulary = read_tables(tmp_path)["Categorify", name]
    assert note == {"forms": columns}
    keys = [tuple(row[column] for column in columns) for row in rows.to_pylist()]
    ids = [1 if key == (None,) else 3 + list(vocabulary).index(key) for key in keys]
    assert ids == pa.table(workflow.transform(rows))[name].to_pylist()
    assert [value.leb128() for value in vocabulary.values()][:2] == [200, 2]


def test_the_rows_of_a_join(tmp_path):
    other = {
        "flag": [True, False, None],
        "small": pa.array([-3, None, 4], pa.int16()),
        "byte": pa.array([255, 0, 1], pa.uint8()),
        "real": pa.array([-1.5, 0.25, None], pa.float32()),
        "text": ["a\0", None, "é"],
        "items": [[1.5, None], [], None],
        "pair": [{"x": 1, "y": "z"}, None, {"x": None, "y": "w"}],
    }
    other = pa.table({"k": [1, 1, 2]} | other)
    hr.Workflow(["k"] >> hr.ops.JoinExternal(other, on="k")).fit({"k": [1, 2]}).save(tmp_path)
    ((note, values),) = read_tables(tmp_path).values()
    types = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note["types"]))).types
    found, sizes = [], []
    for (key,), part in values.items():
        ends = part.numbers("<u4", part.get("I")).tolist()
        sizes += np.diff([0, *ends]).tolist()
        start = part.tell()
        for end in ends:
            row = [read_value(part, each) for each in types]
            found.append({"k": key} | dict(zip(note["names"], row, strict=True)))
            assert part.tell() == start + end
    assert found == other.to_pylist()
    assert (note["most_rows"], note["longest_row"]) == (2, max(sizes))
