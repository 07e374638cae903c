"""SciPy's matrices and LibSVM files, which are both one column of sparse vectors."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import headrace as hr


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
