"""A loader's batches on a GPU are those on the host."""

import time

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from tests.python.gpus import torch_on_gpu

ROWS = 5000
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "x": pa.array(np.arange(ROWS) / 7, pa.float32(), mask=np.arange(ROWS) % 5 == 0),
        "tags": [list(range(i % 4)) for i in range(ROWS)],
        "none": pa.array([[]] * ROWS, pa.list_(pa.int32())),
        "y": np.arange(ROWS) % 2 == 0,
    }
)
OPTIONS = {"batch_size": 300, "label": "y", "shuffle": True, "stack": {"both": ["id", "id"]}}


def plain(batch):
    arrays = batch[0] | {"label": batch[1]}
    arrays = {name: getattr(x, "numpy", lambda x=x: x)() for name, x in arrays.items()}
    return {name: (each.dtype, each.shape, each.tobytes()) for name, each in arrays.items()}


def test_epochs_and_resuming_give_the_batches_of_the_host():
    host, gpu = hr.Loader(TABLE, **OPTIONS), hr.Loader(TABLE, **OPTIONS, device="cuda")
    kept = list(gpu)
    assert {each.device for each in kept[0][0].values()} == {"cuda:0"}
    assert list(map(plain, kept)) == list(map(plain, host))
    batches = iter(gpu)
    begun = [plain(next(batches)) for _ in range(3)]
    # The batches that it has sent ahead do not count.
    again = hr.Loader(TABLE, **OPTIONS, device="cuda")
    again.load_state_dict(gpu.state_dict())
    assert begun + list(map(plain, again)) == list(map(plain, host))


def test_device_memory_needs_room_for_only_the_batches_in_use():
    table = {"id": np.arange(2**20)}
    # A batch has 256 KiB, and a loop still has the last one when it asks for the next.
    loader = hr.Loader(table, 2**15, device="cuda", device_memory="512KiB")
    firsts = []
    for features, _ in loader:
        time.sleep(0.002)
        firsts.append(features["id"].numpy()[0])
    assert firsts == list(range(0, 2**20, 2**15))
    del features
    with pytest.raises(hr.ResourceError, match=r"beside those still in use\. Set device_memory"):
        list(loader)


def test_an_error_in_the_data_comes_after_the_batches_before_it():
    labels = pa.array([1.0] * 99 + [None])
    with pytest.raises(hr.DataError, match="'y'"):
        list(hr.Loader(pa.table({"x": range(100), "y": labels}), 10, label="y", device="cuda"))


def test_pytorch_gets_tensors_that_lie_in_one_block():
    import torch

    import headrace.torch as hvd

    with torch_on_gpu() as place:
        loader = hvd.Loader(TABLE, **OPTIONS, device=torch.device("cuda", 0))
        for (features, label), (expected, y) in zip(
            loader, hr.Loader(TABLE, **OPTIONS), strict=True
        ):
            assert label.device == place
            assert label.tolist() == y.tolist()
            for name, values in expected.items():
                np.testing.assert_array_equal(features[name].cpu(), values)
            tensors = [each for each in (*features.values(), label) if each.numel()]
            assert all(each.data_ptr() % 256 == 0 for each in tensors)
            reach = label.data_ptr() - min(each.data_ptr() for each in tensors)
            assert 0 < reach < sum(each.nbytes + 256 for each in tensors)
        workers = torch.utils.data.DataLoader(loader, batch_size=None, num_workers=1)
        with pytest.raises(hr.OptionError, match="workers cannot use"):
            next(iter(workers))
