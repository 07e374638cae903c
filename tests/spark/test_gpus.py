"""Tasks to which Spark has assigned a GPU. It is an emulated one."""

import pytest
import torch

from headrace.spark.torch.datamodule import NVTabularDataModule
from tests.spark.torch_fits import OnItsGpu, by_hand, estimator, network, put, rows_of, weights_of


@pytest.mark.parametrize(
    ("use_gpu", "places"), [(True, ["cuda:2", "cuda:5"]), (False, ["None"] * 2)]
)
def test_nvtabulars_module_loads_to_the_assigned_gpu(gpu_spark, store, tmp_path, use_gpu, places):
    class Noting(NVTabularDataModule):
        def train_data(self):
            batches = super().train_data()
            (tmp_path / f"place {self.cur_shard}").write_text(
                str(batches._loader._given.get("device"))
            )
            return batches

    rows, model = rows_of(200), OnItsGpu(*network())
    put(store, rows)
    given = {"data_module": Noting, "continuous_cols": ["x"], "use_gpu": use_gpu, "shuffle": False}
    fitted = estimator(store, model, 0.01, num_proc=2, batch_size=50, **given).fit_on_parquet()
    assert sorted(path.read_text() for path in tmp_path.glob("place *")) == places
    expected, _ = by_hand(model, rows, [100, 100], 0.02)
    torch.testing.assert_close(weights_of(fitted), weights_of(expected), rtol=0, atol=1e-5)
