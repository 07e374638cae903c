"""The batches of the data modules, and fits that use them."""

import numpy as np
import pytest
import torch

import headrace as hr
from headrace.spark.torch.datamodule import (
    LoaderDataModule,
    NVTabularDataModule,
    PetastormDataModule,
)
from tests.python.support import write
from tests.spark.torch_fits import by_hand, estimator, network, put, rows_of, weights_of


@pytest.mark.parametrize("module", [PetastormDataModule, NVTabularDataModule])
def test_the_borrowed_modules_train_as_the_default(store, module):
    put(store, rows_of(50))
    one = estimator(store, network(), continuous_cols=["x"], epochs=2, random_seed=3)
    expected = weights_of(one.fit_on_parquet())
    assert torch.equal(weights_of(one.setDataModule(module).fit_on_parquet()), expected)
    assert not torch.equal(weights_of(one.setRandomSeed(4).fit_on_parquet()), expected)


def test_the_modules_batches(tmp_path):
    write(
        {"id": [1, 2, 3], "f": [0.5] * 3, "l": [[1, 2]] * 3, "y": [0, 1, 0]}, tmp_path / "0.parquet"
    )
    keywords = {"train_dir": str(tmp_path), "val_dir": None, "has_val": False, "label_cols": ["y"]}
    with PetastormDataModule(**keywords, shuffle=False, train_batch_size=3) as module:
        batch = next(iter(module.train_data()))
        assert {name: each.shape for name, each in batch.items()} == {
            "id": (3,),
            "f": (3,),
            "l": (3, 2),
            "y": (3,),
        }
        assert module.val_data() is None
    with NVTabularDataModule(
        **keywords, categorical_cols=["id", "l"], continuous_cols=["f"]
    ) as module:
        features, label = next(iter(module.train_data()))
        assert {name: each.shape for name, each in features.items()} == {
            "id": (3, 1),
            "l": (3, 2),
            "f": (3, 1),
        }
        assert (label.shape, features["id"].dtype) == ((3, 1), torch.int64)


def test_each_row_comes_once_in_an_epoch_whatever_the_workers_seeds(tmp_path):
    for name, (ids, size) in enumerate([(range(700), 50), (range(700, 1003), 1000)]):
        write({"id": list(ids)}, tmp_path / f"{name}.parquet", row_group_size=size)

    def epochs(folder):
        from headrace import _job
        from headrace.spark.common.datamodule import LoaderModule

        class Plain(LoaderModule):
            def _to_batch(self, columns):
                return columns["id"].tolist()

        rank, size = _job.place()
        data = Plain(folder, None, cur_shard=rank, shard_count=size, random_seed=rank).train_data()
        batches = iter(data)
        return [[each for _ in range(len(data)) for each in next(batches)] for _ in range(2)]

    first, second = (
        np.concatenate(each).tolist()
        for each in zip(*hr.run(epochs, [str(tmp_path)], num_proc=3), strict=True)
    )
    assert sorted(first) == sorted(second) == list(range(1003))
    assert first != second


def test_a_function_of_rows_gets_text_and_ragged_lists(store):
    put(
        store,
        {
            "x": [[1.0] * (i % 3 + 1) for i in range(9)],
            "y": [" 1.5", "2"] * 4 + ["3"],
            "b": [b" \xff"] * 9,
        },
    )

    def mend(row):
        assert row["b"] == b" \xff"
        return {"x": np.resize(row["x"], 3), "y": float(row["y"])}

    model = network()
    one = estimator(store, model, shuffle=False, transformation_fn=mend, data_module=with_blobs())
    rows = {"x": [[1.0] * 3] * 9, "y": [1.5, 2] * 4 + [3]}
    torch.testing.assert_close(
        weights_of(one.fit_on_parquet()), weights_of(by_hand(model, rows, [9], 0.05)[0])
    )


def with_blobs():
    class WithBlobs(LoaderDataModule):
        def __init__(self, schema_fields, **keywords):
            super().__init__(schema_fields=[*schema_fields, "b"], **keywords)

    return WithBlobs
