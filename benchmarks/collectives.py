"""One of two workers, which times PyTorch's calls and Headrace's in turn: collectives.py FILE

Rank 0 prints JSON. FILE, which must not exist, is where PyTorch's ranks meet.
"""

import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import headrace.torch as hvd

ROUNDS = 9
# Widths of the layers, rows of a batch, and steps of a round.
MODELS = {"small": ([429, 256, 128, 64, 1], 1024, 40), "large": ([1024, *[2048] * 4, 1], 64, 4)}

Work = Callable[[], object]


def compare(ours: Work, theirs: Work, calls: int) -> dict[str, float]:
    """Return the median seconds of a call, and the bytes that each of ours sends."""
    seconds: dict[Work, list[float]] = {ours: [], theirs: []}
    for _ in range(1 + ROUNDS):
        for work, times in seconds.items():
            hvd.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            times.append((time.perf_counter() - start) / calls)
    before = hvd.bytes_sent()
    ours()
    return {
        "headrace": statistics.median(seconds[ours][1:]),
        "torch": statistics.median(seconds[theirs][1:]),
        "bytes": hvd.bytes_sent() - before,
    }


def allreduce(count: int, calls: int) -> dict[str, float]:
    values = torch.zeros(count)
    return compare(
        lambda: hvd.allreduce_(values, op=hvd.Sum), lambda: dist.all_reduce(values), calls
    )


def make_model(widths: list[int]) -> Any:
    torch.manual_seed(0)
    layers = (torch.nn.Linear(a, b) for a, b in itertools.pairwise(widths))
    return torch.nn.Sequential(*(x for layer in layers for x in (layer, torch.nn.ReLU())))[:-1]


def step(widths: list[int], rows: int, calls: int) -> dict[str, float]:
    ours, theirs = make_model(widths), make_model(widths)
    torch.manual_seed(hvd.rank())
    inputs, labels = torch.randn(rows, widths[0]), torch.randn(rows, 1)

    def trainer(model: Any, optimizer: Any) -> Work:
        def work() -> None:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), labels).backward()
            optimizer.step()

        return work

    wrapped = torch.nn.parallel.DistributedDataParallel(theirs, gradient_as_bucket_view=True)
    plain = [torch.optim.SGD(model.parameters(), 0.001) for model in (ours, theirs)]
    with_ddp = trainer(wrapped, plain[1])
    result = compare(trainer(ours, hvd.DistributedOptimizer(plain[0])), with_ddp, calls)
    with_ddp()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    return result | {"parameters": sum(each.numel() for each in ours.parameters())}


def main() -> None:
    hvd.init()
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=hvd.rank(), world_size=hvd.size())
    results = {"64 MiB": allreduce(16 << 20, 4), "4 KiB": allreduce(1024, 300)}
    results |= {name: step(*settings) for name, settings in MODELS.items()}
    dist.destroy_process_group()
    if hvd.rank() == 0:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
