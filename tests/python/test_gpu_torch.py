"""PyTorch's tensors and layers with a table on a GPU."""

import numpy as np
import pytest
import torch

import headrace as hr
import headrace.torch as hvd
from benchmarks.gpu import GpuBench
from tests.python.gpus import IS_REAL, torch_on_gpu
from tests.python.tables import contents


@pytest.fixture
def place():
    with torch_on_gpu() as place:
        yield place


def test_tensors_of_any_fitting_type_and_layout_go_in_and_tensors_come_out(place):
    table = hr.EmbeddingTable(2, device="cuda")
    keys = torch.tensor([[1, 2], [3, 4]], dtype=torch.int32, device=place).T
    rows = torch.arange(8.0, device=place, requires_grad=True).double().reshape(2, 2, 2)
    table.upsert(keys, rows)
    found = table.lookup(keys)
    assert (found.device, found.dtype, found.tolist()) == (place, torch.float32, rows.tolist())
    assert table.lookup_pooled(keys.flatten(), [0, 1, 4]).tolist() == [[0, 1], [12, 15]]
    table.remove(keys[0, 0])
    assert table.contains(keys).tolist() == [[False, True], [True, True]]
    with pytest.raises(hr.DataError, match="keys are of type float32"):
        table.lookup(keys.float())


@pytest.mark.skipif(not IS_REAL, reason="The emulated GPU has no streams of PyTorch's.")
def test_a_call_is_in_the_order_of_the_current_stream(place):
    table = hr.EmbeddingTable(1, device="cuda")
    table.upsert([5], [[50]])
    with torch.cuda.stream(torch.cuda.Stream()):
        keys = torch.zeros(1, dtype=torch.int64, device=place)
        torch.cuda._sleep(10**8)
        rows = table.lookup(keys.fill_(5))
        keys.zero_()
        assert rows.item() == 50


def train_layers(device, place):
    """Three uses of one table, whose gradients are the same bits wherever they are computed."""
    table = hr.EmbeddingTable(5, optimizer=hr.optimizers.Adagrad(0.1), device=device)
    layers = torch.nn.ModuleList(
        [
            hvd.DynamicEmbedding(table=table),
            hvd.DynamicEmbedding(table=table, padding_key=0),
            hvd.DynamicEmbeddingBag(table=table, mode="mean", padding_key=0),
            hvd.DynamicEmbeddingBag(table=table, mode="sum"),
        ]
    )
    optimizer, random = torch.optim.SGD(layers.parameters(), lr=1), np.random.default_rng(0)
    seen = []
    for _ in range(5):
        keys = torch.from_numpy(random.integers(0, 9, (4, 3))).to(place)
        flat, offsets = keys.flatten(), torch.tensor([0, 2, 2, 7], device=place)
        weights = torch.from_numpy(random.random(12, np.float32)).to(place)
        outputs = [layers[0](keys), layers[1](keys).relu_(), layers[2](keys), layers[3](keys)]
        outputs += [layer(flat, offsets, weights) for layer in layers[2:]]
        keys.zero_()  # As a framework may use its buffer again.
        assert {each.device for each in outputs} == {place}
        optimizer.zero_grad()
        sum((each * each).sum() for each in outputs).backward()
        optimizer.step()
        seen.append([each.tolist() for each in outputs])
    return seen, contents(table), table.step


def test_layers_learn_the_bits_that_they_do_on_the_cpu(place):
    assert train_layers("cuda", place) == train_layers("cpu", torch.device("cpu"))


def test_layers_take_the_odd_input_that_they_do_on_the_cpu(place):
    def answers(device):
        plain = hvd.DynamicEmbedding(2, device=device)
        bag = hvd.DynamicEmbeddingBag(2, padding_key=0, device=device)
        keys = np.arange(4)[::-1]
        with pytest.raises(hr.DataError, match="integers"):
            bag(keys, torch.tensor([0.0, 2.0]))
        rows = plain(keys), plain(torch.tensor([])), bag(keys, torch.tensor([0, 2]).byte())
        return [each.tolist() for each in rows]

    assert answers("cuda") == answers("cpu")


def test_a_step_with_gradients_that_are_not_finite_is_skipped(place):
    layer = hvd.DynamicEmbedding(2, device="cuda")
    optimizer = torch.optim.SGD(layer.parameters(), lr=1)
    (layer([1]) * torch.inf).sum().backward()
    with pytest.warns(UserWarning, match="not finite"):
        optimizer.step()
    assert len(layer.table) == 0


def test_a_checkpoint_from_a_gpu_restores_on_the_cpu(place, tmp_path):
    layers = [hvd.DynamicEmbedding(3, device=device) for device in ("cuda", "cpu")]
    optimizer = torch.optim.SGD(layers[0].parameters(), lr=1)
    layers[0](torch.arange(7, device=place)).sum().backward()
    optimizer.step()
    hvd.Checkpoint(tmp_path, model=layers[0]).save()
    hvd.Checkpoint(tmp_path, model=layers[1]).restore()
    assert len(layers[1].table) == 7
    assert contents(layers[0].table) == contents(layers[1].table)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_the_benchmark_runs(place):
    text = GpuBench(place, 500, 64, lambda: None).markdown()
    assert [text.count(f"| {name} ") for name in ("The bare gather", "EmbeddingBag")] == [2, 4]
