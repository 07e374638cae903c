"""SciPy's matrices and LibSVM files, which are both one column of sparse vectors."""

import gzip
import re

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import headrace as hr
from tests.python.support import error_of, fingerprint, fit, inspect, needed_memory, run, train
from tests.python.test_memory import MIB, peak


def random_matrix(rows, columns=40, density=0.2):
    return sparse.random(rows, columns, density, "csr", random_state=np.random.default_rng(0))


def matrix_in(data, column="features"):
    vectors = pa.table(data)[column].combine_chunks()
    vectors.validate(full=True)
    indices, values = vectors.field("indices"), vectors.field("values")
    (width,) = set(vectors.field("size").to_pylist())
    parts = (values.flatten(), indices.flatten(), indices.offsets)
    return sparse.csr_matrix(tuple(map(np.array, parts)), shape=(len(vectors), width))


def assert_same(found, expected):
    assert found.has_canonical_format
    assert found.shape == expected.shape
    assert (found != sparse.csr_matrix(expected)).nnz == 0


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_every_format_of_scipy_is_one_column(kind, form):
    matrix = random_matrix(30)
    data = hr.Dataset(kind(matrix).asformat(form))
    assert data.schema == {"features": "vector"}
    assert_same(matrix_in(data), matrix)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64])
def test_a_matrix_of_any_type_goes_beside_other_columns(dtype, index_type):
    matrix = (100 * random_matrix(20_000)).astype(dtype)
    matrix.indices = matrix.indices.astype(index_type)
    matrix.indptr = matrix.indptr.astype(index_type)
    data = hr.Dataset({"id": np.arange(20_000), "words": matrix})
    assert_same(matrix_in(data, "words"), matrix.astype(float))
    assert_same(matrix_in(data.filter(hr.col("id") > 9000), "words"), matrix[9001:].astype(float))


def test_repeated_entries_add_up_as_in_scipy_and_the_matrix_is_left_alone():
    matrix = sparse.csr_matrix(([1.0, 2.0, 4.0], [3, 1, 3], [0, 3, 3]), shape=(2, 2**31 - 1))
    found = matrix_in(hr.Dataset(matrix))
    assert (found.indices.tolist(), found.data.tolist()) == ([1, 3], [2, 5])
    assert matrix.indices.tolist() == [3, 1, 3]


def test_what_is_no_table_of_real_numbers_is_refused():
    for matrix in (random_matrix(3).astype(complex), sparse.csr_matrix((1, 2**31))):
        with pytest.raises(hr.DataError, match="'features' is a sparse array of"):
            hr.Dataset(matrix)
    with pytest.raises(hr.DataError, match="Column 'x' has 3 rows, but column 'y' has 2"):
        hr.Dataset({"y": [0, 1], "x": random_matrix(3)})
    broken = random_matrix(3)
    broken.indptr[1] = 10**9
    with pytest.raises(hr.DataError, match="cannot be read"):
        hr.Dataset(broken)


def labels_of(matrix):
    return (matrix @ np.cos(np.arange(matrix.shape[1])) > 0).astype(int)


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    """Several pieces, each of several batches."""
    matrix = random_matrix(60_000, density=0.1)
    matrix.data = matrix.data.round(5) * 10.0 ** (np.arange(matrix.nnz) % 9 - 6)
    path = tmp_path_factory.mktemp("libsvm") / "long.libsvm"
    queries = np.arange(60_000) // 7
    dump_svmlight_file(matrix, labels_of(matrix), str(path), comment="made", query_id=queries)
    return path


def test_libsvm_is_read_as_scikit_learn_reads_it(long_file):
    matrix, labels, queries = load_svmlight_file(long_file, zero_based=True, query_id=True)
    data = hr.Dataset(long_file)
    assert data.schema == {"label": "integer", "qid": "integer", "features": "vector"}
    assert_same(matrix_in(data), matrix)
    plain = pa.table(data.select("qid", "label"))
    assert (plain["label"].to_numpy() == labels).all()
    assert (plain["qid"].to_numpy() == queries).all()
    described = inspect(long_file)
    assert (described["format"], described["vector_size"]) == ("libsvm", 40)


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_piece_may_end_anywhere_in_a_line(tmp_path, end):
    rows = end.join([b"1 2:3", b"0 1:4", b"x"])
    for shift in range(16):
        path = tmp_path / f"{shift}.svm"
        start = b"7" + end + b"#".ljust(MIB - shift - 1 - 2 * len(end)) + end
        path.write_bytes(start + rows[:-1])
        data = hr.Dataset(path)
        assert pa.table(data)["label"].to_pylist() == [7, 1, 0]
        assert matrix_in(data).toarray().tolist() == [[0, 0, 0], [0, 0, 3], [0, 4, 0]]
        path.write_bytes(start + rows)
        with pytest.raises(hr.DataError, match="line 5: the line starts with 'x'"):
            len(hr.Dataset(path))


def test_a_line_may_be_longer_than_a_piece_but_has_a_limit(tmp_path):
    line = "1 " + " ".join(f"{i}:1.5" for i in range(250_000))
    (tmp_path / "a.svm").write_text(f"0 1:1\n{line}\n0 2:1")
    assert matrix_in(hr.Dataset(tmp_path / "a.svm")).getnnz(1).tolist() == [1, 250_000, 1]
    (tmp_path / "b.svm").write_text(f"0 1:1\n{line} {line} {line}\n")
    with pytest.raises(hr.DataError, match="line 2: the line has 4MiB or more"):
        len(hr.Dataset(tmp_path / "b.svm"))


def test_libsvm_as_people_write_it(tmp_path):
    text = "\ufeff# Rows\r\n+1  5:1e-3\t2:-.5 # 9:9\r\n\r\n-1.5\r\n? 1:nan 0:+2 "
    for day, name in enumerate(["a.SVM", "b.svmlight.gz"]):
        (tmp_path / f"day={day}").mkdir()
        pack = gzip.compress if day else bytes
        (tmp_path / f"day={day}" / name).write_bytes(pack(text.encode()))
    (tmp_path / "day=1/c.svm").write_text("# No rows")
    data = hr.Dataset(tmp_path)
    assert pa.table(data.select("label", "day")).to_pydict() == {
        "label": [1, -1.5, None] * 2,
        "day": [0, 0, 0, 1, 1, 1],
    }
    matrix = matrix_in(data)
    assert matrix.indices.tolist() == [2, 5, 0, 1] * 2
    np.testing.assert_array_equal(matrix.data, [-0.5, 1e-3, 2, np.nan] * 2)


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("a9a", "-1 3:1 11:1\n+1 5:1\n", "libsvm"),
        ("train.txt", "# By query\n2 qid:1 1:3\n", "libsvm"),
        ("times", "5 12:30\n6 8:00\n", "csv"),
        ("a.csv", "1 3:1 11:1\n1 3:1 11:1\n", "csv"),
    ],
)
def test_without_a_name_only_clear_libsvm_is_taken_for_it(tmp_path, name, text, found):
    (tmp_path / name).write_text(text)
    assert hr.Dataset(tmp_path / name).describe()["format"] == found


def test_times_of_day_between_tabs_are_not_taken_for_libsvm(tmp_path):
    (tmp_path / "shifts.txt").write_text("5\t12:30\t13:45\n6\t8:00\t9:15\n")
    with pytest.raises(hr.DataError, match="seems to have no header"):
        len(hr.Dataset(tmp_path / "shifts.txt"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1,2 1:1", "starts with '1,2'"),
        ("1:0.5 2:1", "starts with '1:0.5'"),
        ("1 2:x", "found '2:x' where"),
        ("1 2:", "found '2:' where"),
        ("1 -2:1", "found '-2:1' where"),
        ("1 2:1 3", "found '3' where"),
        ("1 2147483647:1", "an index must be below"),
        ("1 4:1 2:1 4:2", "index 4 occurs twice"),
        ("1 qid:a 2:1", "a qid must be an integer"),
        ("1 qid:1 2:1", "has a qid, unlike"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, words):
    (tmp_path / "a.svm").write_text("0 1:1\n")
    (tmp_path / "b.svm").write_text(f"0 1:1\n# Note\n{line}\n")
    with pytest.raises(hr.DataError, match=rf"b\.svm', line 3: .*{re.escape(words)}"):
        len(hr.Dataset(tmp_path))


def test_a_missing_label_is_named_by_its_line(long_file, tmp_path):
    (tmp_path / "a.svm").write_bytes(long_file.read_bytes() + b"\nnan qid:1 3:1\n")
    with pytest.raises(hr.DataError, match=r"a\.svm', line 60006"):
        fit(tmp_path / "a.svm", label="label", features=["qid"])


def test_libsvm_is_read_within_the_least_memory(long_file):
    refused = run("inspect", long_file, memory="8MiB", threads=2, status=1)
    least = needed_memory(error_of(refused))
    assert peak("inspect", long_file, memory=f"{least}MiB") <= least * MIB


def vectors_of(*rows):
    """Each is None, a dense vector's values, or a sparse one's indices and values."""
    kind = pa.table(hr.Dataset(random_matrix(1))).schema.field("features").type
    names = ["type", "size", "indices", "values"]
    parts = [x and ((0, 40, *x) if isinstance(x, tuple) else (1, None, None, x)) for x in rows]
    return {"features": pa.array([x and dict(zip(names, x, strict=True)) for x in parts], kind)}


@pytest.fixture(scope="module")
def learned():
    matrix = random_matrix(3000)
    matrix.data = matrix.data.round(3)
    return matrix, fit({"features": matrix, "label": labels_of(matrix)}, label="label")


def test_scipy_libsvm_and_parquet_give_one_model(learned, tmp_path):
    matrix, model = learned
    assert model.describe()["features"][0]["role"] == "vector"
    assert np.mean(model.predict(matrix) == labels_of(matrix)) > 0.7
    (tmp_path / "text").mkdir()
    for i, part in enumerate([matrix[:1000], matrix[1000:]]):
        dump_svmlight_file(part, labels_of(part), str(tmp_path / f"text/{i}.libsvm"))
    hr.Dataset(tmp_path / "text").to_parquet(tmp_path / "parquet", quiet=True)
    train(tmp_path / "text", tmp_path / "model", label="label", num_trees=20, workers=2)
    assert fingerprint(tmp_path / "model") == fingerprint(model)
    assert fingerprint(fit(tmp_path / "parquet", label="label")) == fingerprint(model)
    expected = model.predict_proba(matrix)
    assert (model.predict_proba(tmp_path / "text") == expected).all()
    dense = matrix[:50].toarray()
    for few in (matrix[:50], {"features": dense}, {"features": dense.tolist()}):
        assert (model.predict_proba(few) == expected[:50]).all()


def test_every_form_of_a_vector_is_read_alike(learned):
    matrix, model = learned
    row, zeros = matrix[0], model.predict_proba(0 * matrix[0])[0]
    expected = model.predict_proba(row)[0]
    assert (expected != zeros).all()
    backwards = (row.indices[::-1].tolist(), row.data[::-1].tolist())
    forms = vectors_of(backwards, row.toarray()[0].tolist(), None, ([3], [0.0]))
    assert (model.predict_proba(forms) == [expected, expected, zeros, zeros]).all()
    assert (model.predict_proba({"features": [None]}) == zeros).all()
    gaps = [model.predict_proba({"features": [[1.0, *[gap] * 39]]}) for gap in (None, np.nan)]
    assert (gaps[0] == gaps[1]).all()


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ([1.5], "has type float, but must hold a vector"),
        ([["a"]], "has type list of text, but must hold a vector"),
        ((None, ([5, 2, 5], [1, 2, 3])), "Row 2 .* 'features' .* has index 5 twice"),
        ((None, ([40], [1])), "Row 2 .* indices do not suit it"),
        ((([1, 2], [1]),), "Row 1 .* indices do not suit it"),
    ],
)
def test_what_is_no_vector_is_refused(learned, column, words):
    data = vectors_of(*column) if isinstance(column, tuple) else {"features": column}
    with pytest.raises(hr.DataError, match=words):
        learned[1].predict(data)
