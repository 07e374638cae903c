import io
import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import headrace as hr
from headrace.torch import DLDataLoader, Loader, TorchAsyncItr
from tests.python.support import make_table, run_script, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(
        make_table(1000) | {"id": np.arange(1000)}, tmp_path_factory.mktemp("torch") / "t.parquet"
    )


def ids(batches):
    return [features["id"].tolist() for features, _ in batches]


def epochs(path, count):
    loader = hr.Loader(path, 64, shuffle=True)
    return [ids(loader) for _ in range(count)]


def test_a_model_learns_from_tensors_that_are_no_copies(path, monkeypatch):
    arrays = []
    from_numpy = torch.from_numpy
    monkeypatch.setattr(
        torch, "from_numpy", lambda array: arrays.append(array) or from_numpy(array)
    )
    loader = Loader(
        path,
        100,
        shuffle=True,
        label="y",
        features="city",
        stack={"x": ["a", "b", "flag"]},
        fill_value=0,
        float_dtype=torch.float32,
        dtypes={"y": torch.float32},
    )
    assert isinstance(loader, IterableDataset)
    torch.manual_seed(0)
    dense, cities = torch.nn.Linear(3, 1), torch.nn.Embedding(997, 1)
    optimizer = torch.optim.Adam([*dense.parameters(), *cities.parameters()], 0.1)
    for _ in range(10):
        for features, labels in loader:
            logits = (dense(features["x"]) + cities(features["city"] % 997))[:, 0]
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    assert loss < 0.45
    assert features["x"].data_ptr() in {
        array.ctypes.data for array in arrays if not array.flags.owndata
    }


@pytest.mark.parametrize(
    ("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_workers_give_the_batches_of_one_process_in_new_epochs(path, method, persistent):
    expected = epochs(path, 8)
    loader = Loader(path, 64, shuffle=True)
    assert ids(loader) == expected[0]
    options = {"batch_size": None, "multiprocessing_context": method, "timeout": 100}
    workers = DataLoader(loader, num_workers=2, persistent_workers=persistent, **options)
    assert len(workers) == len(expected[0])
    assert [ids(workers), ids(workers)] == expected[1:3]
    assert loader.state_dict()["epoch"] == 3
    assert ids(itertools.islice(loader, 5)) == expected[3][:5]
    loader.load_state_dict(loader.state_dict())
    assert ids(workers) == expected[3][5:]
    loader.set_epoch(6)
    assert ids(workers) == expected[6]
    if method == "fork":
        assert ids(DataLoader(loader, num_workers=3, **options)) == expected[7]


def test_a_state_that_workers_have_run_ahead_of_is_refused(path):
    loader = Loader(path, 8)
    batches = iter(DataLoader(loader, batch_size=None, num_workers=1))
    next(batches)
    with pytest.raises(hr.OptionError, match="num_workers to 0"):
        loader.state_dict()


def test_a_state_goes_into_a_checkpoint(path):
    loader, resumed, file = (
        Loader(path, 64, shuffle=True),
        Loader(path, 64, shuffle=True),
        io.BytesIO(),
    )
    batches = iter(loader)
    next(batches)
    torch.save({"loader": loader.state_dict()}, file)
    file.seek(0)
    resumed.load_state_dict(torch.load(file, weights_only=True)["loader"])
    peeked = ids([resumed.peek(), resumed.peek()])
    rest = ids(batches)
    assert (peeked, ids(resumed)) == ([rest[0]] * 2, rest)


def test_merlins_arguments(path):
    with pytest.warns(UserWarning, match="parts_per_chunk has no effect"):
        loader = Loader(
            path,
            32,
            True,
            seed_fn=lambda: 7,
            global_size=2,
            global_rank=1,
            parts_per_chunk=4,
            device="cpu",
        )
    with loader.map(lambda features, labels: (features["id"], labels)).map(lambda x, _: x.tolist()):
        assert list(loader) == ids(hr.Loader(path, 32, shuffle=True, seed=7, rank=1, workers=2))
    for options in ({"transforms": [object()]}, {"device": "tpu"}):
        with pytest.raises(hr.OptionError, match=next(iter(options))):
            Loader(path, 32, **options)

    data = {"c": [[1], [2, 3]], "x": [0.5, 1.5], "other": [0, 0], "y": [0, 1]}
    old = TorchAsyncItr(
        data,
        cats=["c"],
        conts=["x"],
        labels=["y"],
        batch_size=2,
        sparse_names=["c"],
        sparse_max={"c": 2},
        sparse_as_dense=True,
    )
    ((features, labels),) = DLDataLoader(
        old, batch_size=None, collate_fn=lambda batch: batch, num_workers=0
    )
    assert {name: values.tolist() for name, values in features.items()} == {
        "c": [[1, 0], [2, 3]],
        "x": [0.5, 1.5],
    }
    assert labels.tolist() == [0, 1]


def test_frameworks_stay_optional():
    run_script(
        """
        import sys, headrace
        list(headrace.Loader({"x": [1]}))
        assert not {"torch", "keras", "tensorflow", "jax", "pyarrow", "pandas"} & sys.modules.keys()
        """
    )


def test_merlins_dataset_and_next(path):
    with pytest.warns(UserWarning, match="part_size has no effect"):
        loader = Loader(hr.Dataset(path, part_size="1GB"), 64, shuffle=True)
    assert ids([next(loader), next(loader)]) == epochs(path, 1)[0][:2]


def test_a_loader_from_before_the_process_group_is_refused(path, monkeypatch):
    loader = Loader(path)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    with pytest.raises(hr.OptionError, match="after init_process_group"):
        iter(loader)
    assert (Loader(path).rank, Loader(path).workers) == (1, 2)
