"""Run by test_horovod.py on three workers. Each also trains alone, on the global batches."""

import copy
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from torch import nn

import headrace as hr
import headrace.torch as hvd

hvd.init()
rank, size = hvd.rank(), hvd.size()
torch.manual_seed(0)
X, IDS, Y = torch.randn(6, 24, 5), torch.randint(0, 30, (6, 24)), torch.randn(6, 24, 1)


class Model(nn.Module):
    def __init__(self, rows=None, norm=nn.Identity, width=16):
        super().__init__()
        self.rows = nn.Embedding(30, 5) if rows is None else rows
        self.first = nn.Linear(5, width)
        self.norm = norm(width)
        self.middle = nn.Linear(width, width)
        self.last = nn.Linear(width, 1)
        self.never = nn.Linear(1, 1)

    def forward(self, x, ids):
        return self.last(self.middle(self.norm(self.first(x + self.rows(ids))).tanh()).tanh())


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)


def train(model, optimizer, rows=slice(None), passes=1, clip=False, closure=False, scale=1):
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for x, ids, y in zip(X[:, rows], IDS[:, rows], Y[:, rows], strict=True):

        def backward(x=x, ids=ids, y=y):
            optimizer.zero_grad()
            for part in torch.arange(len(x)).chunk(passes):
                loss = (model(x[part], ids[part]) - y[part]).square().mean() * scale / passes
                loss.backward()
            return loss

        if closure:
            optimizer.step(backward)
        else:
            backward()
            if clip:
                getattr(optimizer, "synchronize", lambda: None)()
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
        schedule.step()


def weights(model):
    return {name: x for name, x in model.state_dict().items() if "_extra_state" not in name}


def assert_alike(model, alone, tolerance=1e-5):
    torch.testing.assert_close(weights(model), weights(alone), rtol=tolerance, atol=tolerance)
    first, *others = hvd.allgather_object(weights(model))
    torch.testing.assert_close(others, [first] * 2, rtol=0, atol=0)


def compare(make=Model, plain=None, optimize=sgd, tolerance=1e-5, how=None, **settings):
    how, scale = how or {}, 1 / size if settings.get("op") is hvd.Sum else 1
    torch.manual_seed(1)
    alone = (plain or make)()
    train(alone, optimize(alone), **how)
    torch.manual_seed(1 + rank)
    model = make()
    optimizer = hvd.DistributedOptimizer(optimize(model), model.named_parameters(), **settings)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    hvd.broadcast_optimizer_state(optimizer, root_rank=0)
    passes, before = settings.get("backward_passes_per_step", 1), hvd.bytes_sent()
    train(model, optimizer, slice(rank * 8, rank * 8 + 8), passes, scale=scale, **how)
    sent = hvd.bytes_sent() - before
    assert_alike(model, alone, tolerance)
    return model, alone, sent


def workers_match_one():
    compare()
    compare(op=hvd.Sum)
    compare(gradient_predivide_factor=4)
    compare(how={"clip": True})
    compare(optimize=lambda model: torch.optim.AdamW(model.parameters(), 0.01), tolerance=1e-4)
    compare(
        optimize=lambda model: torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3),
        how={"closure": True},
        tolerance=1e-3,
    )
    for as_dense in (False, True):
        model, *_ = compare(
            lambda: Model(nn.Embedding(30, 5, sparse=True)),
            optimize=lambda model: torch.optim.SGD(model.parameters(), 0.1),
            sparse_as_dense=as_dense,
        )
        assert model.rows.weight.grad.is_sparse != as_dense
    compare(lambda: Model(norm=hvd.SyncBatchNorm), lambda: Model(norm=nn.BatchNorm1d))


def compression_and_accumulation_send_less():
    def large():
        return Model(width=1100)

    def slowly(model):
        return torch.optim.SGD(model.parameters(), 0.002)

    whole = compare(large, optimize=slowly)[2]
    assert compare(large, optimize=slowly, backward_passes_per_step=4)[2] < 1.1 * whole
    halves = compare(large, optimize=slowly, compression=hvd.Compression.fp16, tolerance=1e-3)[2]
    assert halves < 0.6 * whole


def buckets_are_sent_during_the_backward_pass():
    model = nn.Sequential(nn.Linear(4, 1100), nn.Linear(1100, 1100))
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())
    hvd.start_timeline("trace.json")

    def wait_for_the_last_layer(gradient):
        while hvd.bytes_sent() < before + 4 * 1100 * 1100:
            pass

    for step in range(2):
        optimizer.zero_grad()
        hidden, before = model[0](torch.ones(4)), hvd.bytes_sent()
        if step > 0:
            hidden.register_hook(wait_for_the_last_layer)
        model[1](hidden).sum().backward()
        optimizer.step()
    hvd.stop_timeline()
    hvd.barrier()
    assert "1.weight to 1.bias" in json.dumps(json.loads(Path("trace.json").read_text()))


def ranks_may_use_other_parameters_or_none():
    used = nn.ParameterList(torch.zeros(1) for _ in range(3))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(used, 3))
    for _ in range(2):
        optimizer.zero_grad()
        if rank > 0:
            used[rank].sum().backward()
        optimizer.step()
    assert [each.item() for each in used] == [0, -2, -2]
    assert used[0].grad is None
    used[0].sum().backward()
    with pytest.raises(hr.OptionError, match="raise backward_passes_per_step"):
        used[0].sum().backward()
    optimizer.zero_grad()
    for _ in range(rank):
        optimizer.zero_grad()
        used[0].sum().backward()
        optimizer.step()
    hvd.join()
    assert used[0].item() == [0, -2, -3][rank]
    assert type(copy.deepcopy(optimizer)) is torch.optim.SGD


def a_rank_may_join_before_its_first_step():
    weight = nn.Parameter(torch.zeros(1))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 3))
    for steps in (2 * (rank > 0), 1):
        for _ in range(steps):
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()
        hvd.join()
        hvd.broadcast_parameters([weight], 2)
    assert weight.item() == -7


def gradients_that_are_under_way_are_not_changed_unnoticed():
    for fused in (False, True):
        weight = nn.Parameter(torch.zeros(100_000))
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1, fused=fused))
        scaler = torch.amp.GradScaler("cpu")
        for step in range(5):
            optimizer.zero_grad()
            factor = torch.inf if step in (0, 3) and rank == 1 else rank
            scaler.scale(weight.sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        assert weight.unique().tolist() == [-3]
    optimizer.zero_grad()
    weight.sum().backward()
    nn.utils.clip_grad_norm_([weight], 1)
    with pytest.raises(hr.OptionError, match=r"synchronize\(\) before you clip"):
        optimizer.step()


def the_caller_may_say_when_gradients_are_combined():
    weight = nn.Parameter(torch.zeros(1))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1), op=hvd.Sum)
    for passes in (1, 2):
        optimizer.set_backward_passes_per_step(passes)
        optimizer.zero_grad()
        for _ in range(passes):
            weight.sum().backward()
        optimizer.synchronize()
        with optimizer.skip_synchronize():
            optimizer.step()
    assert weight.item() == -9
    weight.grad = torch.ones(1)
    with optimizer.skip_synchronize():
        optimizer.step()
    assert weight.item() == -10


def ddp_averages_a_sharded_layer_too():
    meeting = f"file://{Path('meeting').absolute()}"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=size)
    models = []
    for sharded in (False, True):
        torch.manual_seed(1)
        model = Model(hvd.DynamicEmbedding(5, optimizer=hr.optimizers.SGD(1), sharded=sharded))
        model.never.requires_grad_(False)
        wrapped = nn.parallel.DistributedDataParallel(model) if sharded else model
        train(wrapped, sgd(model), slice(rank * 8, rank * 8 + 8) if sharded else slice(None))
        models.append(model)
    torch.distributed.destroy_process_group()
    assert_alike(*reversed(models))


def only_the_root_needs_a_state():
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), 0.1 + rank)
    if rank == 1:
        train(model, optimizer)
    hvd.broadcast_optimizer_state(optimizer, 1)
    states = hvd.allgather_object(optimizer.state_dict())
    torch.testing.assert_close(states[0]["state"], states[1]["state"], rtol=0, atol=0)
    assert states[0]["param_groups"] == states[1]["param_groups"]


def sharded_layers_match_one():
    def with_table(sharded):
        return lambda: Model(
            hvd.DynamicEmbedding(5, optimizer=hr.optimizers.Adam(0.05), sharded=sharded)
        )

    for settings in [{}, {"op": hvd.Sum}, {"how": {"clip": True}}, {"how": {"closure": True}}]:
        model, alone, _ = compare(with_table(True), with_table(False), tolerance=1e-4, **settings)
        table, expected = model.rows.table, alone.rows.table
        np.testing.assert_allclose(table.lookup(range(30)), expected.lookup(range(30)), atol=1e-4)
        assert (len(table), table.step) == (len(expected), 6)
    with pytest.raises(hr.OptionError, match="sharded=True"):
        compare(with_table(False))

    checkpoint = hvd.Checkpoint("sharded", model, interval=0 if rank == 1 else 600)
    assert checkpoint.is_due
    checkpoint.save()
    draw, fresh = torch.rand(1), with_table(True)()
    assert hvd.Checkpoint("sharded", fresh).restore()
    assert torch.rand(1) == draw
    assert torch.equal(fresh(X[0], IDS[0]), model(X[0], IDS[0]))


def uneven_files_match_one_worker():
    columns = {"x": np.linspace(-1, 1, 1010, dtype=np.float32)}
    rows = pa.table(columns | {"y": np.sin(columns["x"])})
    if rank == 0:
        Path("rows").mkdir()
        for name, part in enumerate([rows[:1000], rows[1000:], rows[:0]]):
            pyarrow.parquet.write_table(part, f"rows/{name}.parquet")
    hvd.barrier()

    def fit(data, wrap, **options):
        torch.manual_seed(0)
        model = nn.Linear(1, 1)
        optimizer = wrap(sgd(model))
        loader = hvd.Loader(data, label="y", shuffle=True, **options)
        for features, y in loader:
            optimizer.zero_grad()
            errors = (model(features["x"][:, None])[:, 0] - y).square()
            (errors.sum() * loader.workers / loader.global_rows).backward()
            optimizer.step()
        return model

    for data in ("rows", rows[:2]):
        alone = fit(data, lambda plain: plain, batch_size=48, rank=0, workers=1)
        assert_alike(fit(data, hvd.DistributedOptimizer, batch_size=16), alone)


workers_match_one()
compression_and_accumulation_send_less()
buckets_are_sent_during_the_backward_pass()
ranks_may_use_other_parameters_or_none()
a_rank_may_join_before_its_first_step()
gradients_that_are_under_way_are_not_changed_unnoticed()
the_caller_may_say_when_gradients_are_combined()
ddp_averages_a_sharded_layer_too()
only_the_root_needs_a_state()
sharded_layers_match_one()
uneven_files_match_one_worker()
print("done")
