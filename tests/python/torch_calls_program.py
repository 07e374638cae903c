"""Run by test_horovod.py on three workers, in an empty folder."""

import json
import time
from pathlib import Path

import pytest
import torch

import headrace as hr
import headrace.torch as hvd

with pytest.raises(ValueError, match=r"hvd\.init"):
    hvd.rank()
hvd.init()
rank, size = hvd.rank(), hvd.size()
assert (size, hvd.local_rank(), hvd.local_size(), hvd.cross_size()) == (3, rank, 3, 1)
assert hvd.gloo_enabled()
assert not hvd.rocm_built()


def of(rank, dtype=torch.float32, rows=4):
    return (torch.arange(rows * 2).reshape(rows, 2) % 3 + rank + 1).to(dtype)


def equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def allreduce_takes_every_type_and_op():
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for dtype in [*floats, torch.uint8, torch.int8, torch.int32, torch.int64]:
        every, own = torch.stack([of(r, torch.float64) for r in range(size)]), of(rank, dtype)
        results = {hvd.Sum: every.sum(0), hvd.Average: every.mean(0), hvd.Product: every.prod(0)}
        for op, expected in (results | {hvd.Min: every[0], hvd.Max: every[2]}).items():
            equal(hvd.allreduce(own, op=op), expected.to(dtype))
        equal(own, of(rank, dtype))
    assert hvd.allreduce(torch.tensor(2**60 + rank), average=False).item() == 3 * 2**60 + 3
    equal(hvd.allreduce(of(rank), prescale_factor=2, postscale_factor=4), of(1) * 8)
    halves = hvd.allreduce(torch.tensor([1 + 2**-14]), compression=hvd.Compression.fp16)
    equal(halves, torch.ones(1))
    across = of(rank).T
    assert hvd.allreduce_(across) is across
    equal(across, of(1).T)
    mixed = hvd.grouped_allreduce([of(rank), of(rank, torch.int64), torch.zeros(0)])
    equal(mixed, [of(1), of(1, torch.int64), torch.zeros(0)])


def handles_are_matched_by_name():
    order = [(index + rank) % 5 for index in range(5)]
    handles = {i: hvd.allreduce_async(of(rank) * i, name=f"t{i}") for i in order}
    hvd.allreduce_async_(torch.ones(1 << 20), name="dropped")
    while not hvd.poll(handles[4]):
        time.sleep(0.001)
    for index, handle in handles.items():
        equal(hvd.synchronize(handle), of(1) * index)


def rows_may_be_ragged():
    gathered = hvd.allgather(of(rank, torch.bfloat16, rows=rank))
    equal(gathered, torch.cat([of(r, torch.bfloat16, rows=r) for r in range(size)]))
    equal(hvd.broadcast(torch.tensor(rank == 2), 2), torch.tensor(True))
    equal(hvd.reducescatter(of(rank)), of(1).split([2, 1, 1])[rank])
    equal(hvd.alltoall(torch.arange(3) + 10 * rank), torch.arange(3) * 10 + rank)
    rows, counts = hvd.alltoall(torch.full((3 * rank,), rank), splits=[rank] * 3)
    assert (rows.tolist(), counts.tolist()) == ([1, 2, 2], [0, 1, 2])
    sparse = torch.sparse_coo_tensor([[0, rank]], [3.0, 6.0], [4], check_invariants=True)
    assert hvd.sparse_allreduce_async(sparse, "s", hvd.Average)().to_dense().tolist() == [
        5,
        2,
        2,
        0,
    ]
    assert hvd.broadcast_object({"rank": rank}, 1) == {"rank": 1}
    assert hvd.allgather_object("x" * rank) == ["", "x", "xx"]


def gradients_flow_back():
    def gradient(call):
        own = torch.ones(3, requires_grad=True)
        result = call(own)
        (result * (rank + 1) * torch.arange(1, len(result) + 1)).sum().backward()
        return own.grad.tolist()

    assert gradient(lambda x: hvd.allreduce(x, op=hvd.Sum)) == [6, 12, 18]
    assert gradient(hvd.allgather) == [2 * (3 * rank + i) for i in (1, 2, 3)]
    assert gradient(lambda x: hvd.broadcast(x, 1)) == [2 * i * (rank == 1) for i in (1, 2, 3)]
    assert gradient(hvd.alltoall) == [(rank + 1) * i for i in (1, 2, 3)]
    assert gradient(lambda x: hvd.reducescatter(x, op=hvd.Sum)) == [1, 2, 3]


def a_rank_that_has_joined_gives_zeros():
    sums = [hvd.allreduce(torch.ones(2), op=hvd.Sum)[0].item() for _ in range(rank + 1)]
    if rank == 2:
        with pytest.raises(hr.WorkerError, match="ranks 0-1 called join"):
            hvd.allgather(torch.ones(1))
    assert (sums, hvd.join()) == ([3, 2, 1][: rank + 1], 2)
    hvd.barrier()


def wrong_calls_are_refused_and_the_job_goes_on():
    with pytest.raises(hvd.HorovodInternalError, match=r"rank 2 called .* on int64\[1\]"):
        hvd.allreduce(torch.ones(1, dtype=torch.int64 if rank == 2 else torch.float32))
    for call, message in [
        (lambda: hvd.allreduce(of(0), op=hvd.Adasum), "Adasum is not supported"),
        (lambda: hvd.allreduce(of(0), process_set=object()), "Process sets"),
        (lambda: hvd.allreduce(of(0), nmae=None), "nmae"),
        (lambda: hvd.allreduce(3.5), "dense tensors"),
        (lambda: hvd.broadcast(of(0), 3), "root_rank is 3"),
        (lambda: hvd.alltoall(of(0)), "Give splits"),
    ]:
        with pytest.raises(hr.Error, match=message):
            call()
    equal(hvd.allreduce(of(rank)), of(1))


def the_timeline_is_a_chrome_trace():
    hvd.start_timeline("trace.json")
    hvd.allreduce(of(rank), name='a "name"')
    hvd.stop_timeline()
    hvd.barrier()
    events = json.loads(Path("trace.json").read_text())
    assert [each["name"] for each in events if each["ph"] == "X"] == [
        "NEGOTIATE_ALLREDUCE",
        "ALLREDUCE",
    ]
    assert 'a "name"' in [each["args"].get("name") for each in events if each["ph"] == "M"]


allreduce_takes_every_type_and_op()
handles_are_matched_by_name()
rows_may_be_ragged()
gradients_flow_back()
a_rank_that_has_joined_gives_zeros()
wrong_calls_are_refused_and_the_job_goes_on()
the_timeline_is_a_chrome_trace()
hvd.shutdown()
hvd.init()
assert hvd.allgather_object(rank) == [0, 1, 2]
print("done")
