"""Sharded tables and Horovod's calls on GPUs: by NCCL, and through the host without it."""

import contextlib
import os

import numpy as np
import pytest

import headrace as hr
from tests.python.gpus import DeviceCaller, gpu_for, has_nccl, only_emulated, torch_on_gpu
from tests.python.jobs import launch_script, said_by
from tests.python.tables import OPTIMIZERS
from tests.python.test_workers_table import every_call_on, joined, own_contents, share

CASES = [
    {"optimizer": OPTIMIZERS[2]},
    {"optimizer": OPTIMIZERS[3], "value_dtype": "bfloat16"},
    {"optimizer": OPTIMIZERS[1], "min_count": 3, "max_age": 4},
]


def rank():
    return int(os.environ["HOROVOD_RANK"])


def sharded_table(dim, gpu=None, **options):
    return hr.EmbeddingTable(
        dim, **options, sharded=True, device=gpu_for(rank()) if gpu is None else gpu
    )


@pytest.mark.parametrize("route", ["a GPU each", "one GPU"])
def test_a_sharded_table_gives_the_bits_of_one_process_on_the_cpu(route):
    def work():
        tables = [sharded_table(4, 0 if route == "one GPU" else None, **each) for each in CASES]
        return [every_call_on(DeviceCaller(table), seed) for seed, table in enumerate(tables)]

    whole = [every_call_on(hr.EmbeddingTable(4, **each), seed) for seed, each in enumerate(CASES)]
    for (expected, rows), *ranks in zip(whole, *hr.run(work, num_proc=3), strict=True):
        assert joined([own for _, own in ranks]) == rows
        for answers, *parts in zip(expected, *(seen for seen, _ in ranks), strict=True):
            for index in range(3):
                assert np.array_equal(np.concatenate([x[index] for x in parts]), answers[index])
            assert {each[3] for each in parts} == {answers[3]}


def test_a_step_of_several_lookups_sums_them_as_one_process_does(tmp_path):
    def work(table):
        random = np.random.default_rng(0)
        lookups = [
            (share(random.integers(0, 5, 90)), share(random.random((90, 4), np.float32)), None)
            for _ in range(3)
        ]
        table._native.apply_gradients(lookups)
        if table._is_sharded:
            table._native.apply_gradients([])
        table.save(tmp_path / table.device[:3])
        return own_contents(table), table.step

    options = {"optimizer": OPTIMIZERS[0]}
    expected, steps = work(hr.EmbeddingTable(4, **options))
    parts = hr.run(lambda: work(sharded_table(4, **options)), num_proc=2)
    assert (joined([own for own, _ in parts]), parts[0][1]) == (expected, steps)
    assert own_contents(hr.EmbeddingTable.load(tmp_path / "cud")) == expected


def test_a_fault_on_one_gpu_reaches_every_worker_and_the_job_goes_on():
    def work():
        with pytest.raises(hr.OptionError, match="on only some ranks"):
            hr.EmbeddingTable(2, sharded=True, device=[gpu_for(0), "cpu"][rank()])
        table = sharded_table(64, device_memory=["4MiB", "1GiB"][rank()])
        with pytest.raises(hr.Error, match="Set device_memory to"):
            table.upsert(np.arange(40_000 * rank()), np.ones((40_000 * rank(), 64)))
        table.upsert([rank()], np.ones((1, 64)))
        other = sharded_table(64)
        sizes = len(table), len(other)
        with pytest.raises(hr.WorkerError, match="The calls differ"):
            [table, other][rank()].lookup([1])
        return sizes

    assert hr.run(work, num_proc=2) == [(2, 0)] * 2


def collective_calls(place):
    import torch

    import headrace.torch as hvd

    def of(dtype):
        return (torch.arange(10).reshape(5, 2) % 3 + rank() - 1).to(place, dtype)

    results = []
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.int16, torch.bool):
        for op in (hvd.Sum, hvd.Min, hvd.Product):
            results += [hvd.allreduce(of(dtype).T, op=op), hvd.reducescatter(of(dtype), op=op)]
        results += [hvd.allgather(of(dtype)[: rank() * 2]), hvd.broadcast(of(dtype), 1)]
        results.append(hvd.alltoall(of(dtype), [0, 1 + rank(), 4 - rank()])[0])
    results += hvd.grouped_allreduce([of(torch.float64), of(torch.float32)[:0]], op=hvd.Sum)
    results.append((hvd.allreduce(of(torch.float64) + 5) * 1000).round())
    results.append(hvd.allreduce(of(torch.int32) - 4))
    results.append(hvd.allreduce(of(torch.float32) * [1, torch.nan, 1][rank()], op=hvd.Max))
    if rank() > 0:
        results.append(hvd.allreduce(of(torch.float32), op=hvd.Sum))
    hvd.join()
    assert {each.device for each in results} == {place}
    return [(each.dtype, each.shape, repr(each.tolist())) for each in results]


@pytest.mark.parametrize("nccl", ["there", pytest.param("absent", marks=only_emulated)])
def test_horovods_calls_give_what_they_do_on_the_cpu(nccl):
    def work():
        import torch

        import headrace.torch as hvd
        from headrace._horovod.basics import bytes_sent

        if rank() == 1:
            os.environ["HEADRACE_EMULATED_NCCL"] = nccl
        hvd.init()
        expected = collective_calls(torch.device("cpu"))
        with torch_on_gpu(gpu_for(rank())) as place:
            assert collective_calls(place) == expected
            before = bytes_sent()
            large = torch.ones(2**20, device=place)
            assert hvd.allreduce_(large, op=hvd.Sum) is large
            assert (large == 3).all()
            sent = bytes_sent() - before

            torch.manual_seed(0)
            bag = hvd.DynamicEmbeddingBag(4, sharded=True, device=gpu_for(rank()))
            model = torch.nn.Sequential(bag, torch.nn.Linear(4, 1)).to(place)
            optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1))
            model(torch.tensor([[rank(), 7]], device=place)).sum().backward()
            optimizer.step()
        # Ranks may differ in where they have a tensor.
        with torch_on_gpu(gpu_for(rank())) if rank() else contextlib.nullcontext("cpu") as place:
            assert hvd.allgather(torch.tensor([rank()], device=place)).tolist() == [0, 1, 2]
        return sent, len(bag.table), model[1].weight.tolist()

    results = hr.run(work, num_proc=3)
    assert [each[1:] for each in results] == [(4, results[0][2])] * 3
    assert [each[0] < 2**20 for each in results] == [nccl == "there" and has_nccl(3)] * 3


def test_a_tables_calls_and_those_in_the_background_take_turns():
    def work():
        import torch

        import headrace.torch as hvd

        hvd.init()
        table, expected = sharded_table(2), hr.EmbeddingTable(2).lookup(range(50))
        with torch_on_gpu(gpu_for(rank())) as place:
            for turn in range(30):
                ones = torch.ones(9, device=place)
                handles = [hvd.allreduce_async(ones, op=hvd.Sum) for _ in range(4)]
                if turn % 3 == rank():
                    hvd.synchronize(handles[0])
                assert np.array_equal(table.lookup(range(50)), expected)
                assert [hvd.synchronize(each).sum().item() for each in handles] == [18] * 4

    hr.run(work, num_proc=2)


FAULTY = """
import os, signal, sys, threading
import headrace as hr
import tests.python.gpus

rank = int(os.environ["HOROVOD_RANK"])
table = hr.EmbeddingTable(2, sharded=True, device=rank)
table.lookup(range(9))
if rank == 1:
    os.environ["HEADRACE_EMULATED_NCCL"] = "fail" if sys.argv[1] == "fail" else "hang"
    if sys.argv[1] == "die":
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGKILL]).start()
table.lookup(range(9))
"""


@only_emulated
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("hang", "ranks 0-1 waited in alltoall among GPUs"),
        ("fail", "Rank 1 has failed: NCCL says"),
        ("die", "ank 1"),
    ],
)
def test_a_fault_inside_nccl_ends_the_job_by_its_deadline(fault, message, tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    result = launch_script(2, FAULTY, fault, flags=["--timeout", "3"], status=None, env=env)
    assert result.returncode != 0
    assert message in said_by(0, result.stderr)


@only_emulated
def test_going_through_the_host_is_said_once():
    code = "import headrace as hr; [hr.EmbeddingTable(2, sharded=True, device=0) for _ in 'ab']"
    assert launch_script(2, code).stderr.count("Ranks 0 and 1 use the same GPU") == 1
