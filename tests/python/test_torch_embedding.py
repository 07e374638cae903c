"""The layers for PyTorch, beside its own dense ones."""

import fractions
import inspect
import pickle
import re

import numpy as np
import pytest
import torch
from torch import nn

import headrace as hr
from headrace.torch import Checkpoint, DynamicEmbedding, DynamicEmbeddingBag, Loader
from tests.python.jobs import launch_script
from tests.python.support import run_script
from tests.python.tables import contents

ADAGRAD = hr.optimizers.Adagrad(0.1, initial_accumulator=0.1)


class Model(nn.Module):
    """An item and a history of 20 share a table. Key 0 pads the history."""

    def __init__(self, dense=False, **options):
        super().__init__()
        table = hr.EmbeddingTable(6, optimizer=ADAGRAD, **options)
        self.item = DynamicEmbedding(table=table)
        self.history = DynamicEmbeddingBag(table=table, padding_key=0)
        if dense:
            self.item = nn.Embedding.from_pretrained(
                torch.from_numpy(table.lookup(range(50))), False
            )
            self.history = nn.EmbeddingBag(50, 6, padding_idx=0)
            self.history.weight = self.item.weight
        torch.manual_seed(0)
        self.head = nn.Linear(6, 1)

    def forward(self, item, history):
        return self.head(self.item(item) * 10 * (self.history(history) + 1))[:, 0]


def loss_at(model, step):
    random = torch.Generator().manual_seed(step)
    item = torch.randint(1, 50, (32,), generator=random)
    history = torch.randint(0, 50, (32, 20), generator=random) * (item[:, None] % 4 > 0)
    return (model(item, history) - item % 3).square().mean()


def plain(model, optimizer, step):
    optimizer.zero_grad()
    loss_at(model, step).backward()
    optimizer.step()


def accumulated_and_discarded(model, optimizer, step):
    loss_at(model, 99).backward()
    optimizer.zero_grad(set_to_none=step % 2 == 0)
    torch.autograd.grad(loss_at(model, 98), list(model.parameters()))
    for part in range(3):
        loss_at(model, 3 * step + part).backward()
    optimizer.step()


def scaled(model, optimizer, step):
    scaler = torch.amp.GradScaler("cpu")
    optimizer.zero_grad()
    scaler.scale(loss_at(model, step) * (float("inf") if step == 2 else 1)).backward()
    scaler.step(optimizer)


def with_a_closure(model, optimizer, step):
    optimizer.zero_grad()
    loss_at(model, 99).backward()
    optimizer.step(lambda: loss_at(model, step).backward())


@pytest.mark.parametrize("loop", [plain, accumulated_and_discarded, scaled, with_a_closure])
def test_two_features_on_one_table_train_as_a_dense_table_does(loop):
    ours, dense = models = Model(), Model(dense=True)
    for model in models:
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=0.1)
        for step in range(8):
            loop(model, optimizer, step)
    table = ours.item.table
    np.testing.assert_allclose(table.lookup(range(50)), dense.item.weight.detach(), atol=1e-5)
    torch.testing.assert_close(ours.head.weight, dense.head.weight)
    assert (0 in table, table.step) == (False, 7 if loop is scaled else 8)


@pytest.mark.parametrize("last", [False, True])
def test_bags_take_offsets_and_weights_as_pytorchs_do(last):
    layer = DynamicEmbeddingBag(
        3, mode="sum", include_last_offset=last, optimizer=hr.optimizers.SGD(1)
    )
    rows = torch.from_numpy(layer.table.lookup(range(9)))
    dense = nn.EmbeddingBag.from_pretrained(rows, False, mode="sum", include_last_offset=last)
    arguments = (torch.tensor([1, 8, 1, 3]), torch.tensor([0, 0, 3, 4][: 3 + last]), torch.rand(4))
    torch.testing.assert_close(layer(*arguments), dense(*arguments))
    for each in (layer, dense):
        each(*arguments).square().sum().backward()
        torch.optim.SGD(each.parameters(), 1).step()
    np.testing.assert_allclose(layer.table.lookup(range(9)), dense.weight.detach(), atol=1e-6)


def test_strings_padding_and_freezing():
    layer = DynamicEmbedding(2, key_dtype="string", padding_key="")
    optimizer, bias = torch.optim.SGD(layer.parameters(), 1), torch.ones(1, requires_grad=True)
    assert not layer([["a", ""]])[0, 1].any()
    for key, learns in (("a", True), ("b", False)):
        layer.requires_grad_(learns)
        (layer([key, ""]) + bias).sum().backward()
        optimizer.step()
    assert contents(layer.table).keys() == {"a"}


@pytest.mark.parametrize(
    ("key_dtype", "padding_key", "keys"),
    [("string", b"x", ["x", "y"]), ("int64", 2**64 - 1, np.array([2**64 - 1, 1], np.uint64))],
)
def test_a_padding_key_matches_in_any_spelling_or_is_refused(key_dtype, padding_key, keys):
    rows = DynamicEmbedding(2, key_dtype=key_dtype, padding_key=padding_key)(keys)
    assert rows.any(1).tolist() == [False, True]
    with pytest.raises(hr.OptionError, match=f"a key of type {key_dtype}"):
        DynamicEmbedding(2, key_dtype=key_dtype, padding_key=0 if key_dtype == "string" else "0")
    with pytest.raises(hr.OptionError, match="Set padding_key"):
        DynamicEmbedding(2, padding_idx=0)


def test_a_gradient_that_overflows_only_in_the_table_never_reaches_its_rows():
    layer, scaler = DynamicEmbedding(2), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(layer.parameters(), 1)
    scaler.scale(layer([1]).half().float().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (len(layer.table), scaler.get_scale()) == (0, 2**15)
    optimizer.zero_grad()
    (layer([1]) * float("inf")).sum().backward()
    with pytest.warns(UserWarning, match="not finite"):
        optimizer.step()
    assert len(layer.table) == 0


def test_an_initializer_and_a_penalty_over_all_parameters_leave_the_step_alone():
    layer = DynamicEmbedding(2, initializer="zeros", optimizer=hr.optimizers.SGD(1))
    for parameter in layer.parameters():
        nn.init.ones_(parameter)
    (sum(each.square().sum() for each in layer.parameters()) + layer([1]).sum()).backward()
    torch.optim.SGD(layer.parameters(), 1).step()
    assert layer.table.lookup([1]).tolist() == [[-1, -1]]


def test_an_empty_table_without_an_optimizer_is_warned_of():
    with pytest.warns(UserWarning, match="never learn"):
        DynamicEmbedding(table=hr.EmbeddingTable(2))([1])


def test_a_checkpoint_saves_only_what_it_can_restore(tmp_path):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: np.cos(i + 1))
    checkpoint = Checkpoint(tmp_path, model, optimizer=optimizer, schedule=schedule)
    checkpoint.save()
    optimizer.param_groups[0]["lr"] = fractions.Fraction(1, 3)
    with pytest.raises(hr.OptionError, match="add_safe_globals"):
        checkpoint.save()
    assert checkpoint.restore()
    assert optimizer.param_groups[0]["lr"] == 0.01 * np.cos(1)


def test_a_table_that_no_optimizer_steps_is_noticed():
    model = Model()
    optimizer = torch.optim.SGD(model.head.parameters(), 0.01)
    with pytest.raises(
        hr.OptionError, match=r"Embedding made at .*embedding.py:\d+ gets gradients"
    ):
        [plain(model, optimizer, step) for step in range(200)]


def test_errors_tell_where_the_layer_was_made():
    layer = DynamicEmbeddingBag(2)
    place = f"the DynamicEmbeddingBag made at {__file__}:{inspect.currentframe().f_lineno - 1}"
    with pytest.raises(hr.DataError, match=re.escape(place)):
        layer(torch.ones(1, 2))
    state = layer.state_dict()
    layer.table.upsert([1], [[0, 0]])
    with pytest.raises(hr.SnapshotError, match=re.escape(place)):
        layer.load_state_dict(state)


def test_workers_that_use_different_layers_name_them():
    code = """
import headrace.torch as hvd

hvd.init()
users = hvd.DynamicEmbedding(2, sharded=True)
items = hvd.DynamicEmbedding(2, sharded=True)
(users, items)[hvd.rank()]([1])
"""
    said = launch_script(2, code, status=1).stderr
    assert re.search(r"The calls differ.* for the table of the DynamicEmbedding made at", said)


def test_a_run_resumes_within_an_epoch_to_the_same_bits(tmp_path):
    random = np.random.default_rng(0)
    data = {"item": random.integers(1, 50, 640), "history": random.integers(0, 50, (640, 20))}

    def run(folder, stop_at=None):
        model = Model(min_count=3, max_size=40)
        optimizer, loader = torch.optim.Adam(model.parameters()), Loader(data, 32, shuffle=True)
        checkpoint = Checkpoint(folder, model, optimizer=optimizer, loader=loader)
        checkpoint.restore()
        for _ in range(loader.epoch, 2):
            for features, _ in loader:
                optimizer.zero_grad()
                nn.functional.dropout(model(**features)).square().mean().backward()
                optimizer.step()
                if model.item.table.step == stop_at:
                    checkpoint.save()
                    return checkpoint.close()
        return contents(model.item.table), model.head.weight.tolist()

    run(tmp_path / "broken", stop_at=10)
    assert run(tmp_path / "broken") == run(tmp_path / "unbroken")


def test_another_process_predicts_the_same_and_weights_alone_are_refused(tmp_path):
    model = nn.Sequential(DynamicEmbedding(4), nn.Linear(4, 1))
    model(torch.arange(9)).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    Checkpoint(tmp_path, model).save()
    code = """
        import sys, torch
        from headrace.torch import Checkpoint, DynamicEmbedding
        model = torch.nn.Sequential(DynamicEmbedding(4), torch.nn.Linear(4, 1))
        assert Checkpoint(sys.argv[1], model).restore()
        print(model(torch.arange(12)).tolist())
    """
    assert run_script(code, tmp_path).stdout.strip() == str(model(torch.arange(12)).tolist())
    fresh = nn.Sequential(DynamicEmbedding(4), nn.Linear(4, 1))
    with pytest.raises(hr.SnapshotError, match=r"9 rows after 1 steps.*Checkpoint"):
        fresh.load_state_dict(model.state_dict())
    (part,) = tmp_path.glob("part-*rows*")
    part.unlink()
    with pytest.raises(hr.SnapshotError, match=f"{part.name}' is missing"):
        Checkpoint(tmp_path, fresh).restore()


def test_a_copy_of_a_layer_in_redis_learns(redis_uri):
    layer = DynamicEmbedding(2, backend=redis_uri)
    copied = pickle.loads(pickle.dumps(layer))
    copied(torch.tensor([5])).sum().backward()
    torch.optim.SGD(copied.parameters()).step()
    assert 5 in layer.table
