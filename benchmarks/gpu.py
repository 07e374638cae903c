"""Measure a table and a loader on a GPU beside PyTorch, and print Markdown."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import headrace as hr
import headrace.torch as hvd
from benchmarks.report import Cell, Section

DIM = 32
BAG = 16
ROUNDS = 3


class GpuBench:
    def __init__(self, place: Any, keys: int, batch: int, wait: Callable[[], None]) -> None:
        self._place, self._count, self._batch, self._wait = place, keys, batch, wait
        self._random = np.random.default_rng(0)
        # Row i of PyTorch's table stands for key i of these.
        self._keys = self._tensor(self._random.integers(-(2**62), 2**62, keys))

    def _tensor(self, values: Any) -> Any:
        return torch.from_numpy(values).to(self._place)

    def _seconds(self, work: Callable[[Any], object], batches: list[Any], rounds: int) -> float:
        """For all the batches, at the best of that many rounds."""
        times = []
        for _ in range(rounds):
            self._wait()
            start = time.perf_counter()
            for batch in batches:
                work(batch)
            self._wait()
            times.append(time.perf_counter() - start)
        return min(times)

    def _draws(self, kind: str) -> list[Any]:
        shape = (20, self._batch)
        draws = self._random.zipf(1.1, shape) if kind == "Zipf" else None
        return list(
            self._tensor(
                self._random.integers(0, self._count, shape)
                if draws is None
                else draws % self._count
            )
        )

    def table(self) -> Iterator[Section]:
        table = hr.EmbeddingTable(DIM, optimizer=hr.optimizers.Adagrad(0.05), device="cuda")
        ones = torch.ones(self._batch, DIM, device=self._place)
        parts = list(self._keys.split(self._batch))
        inserts = self._seconds(lambda keys: table.upsert(keys, ones[: len(keys)]), parts, 1)
        dense = torch.nn.EmbeddingBag(self._count, DIM, mode="sum", sparse=True, device=self._place)
        layer = hvd.DynamicEmbeddingBag(table=table, mode="sum")

        def stepper(module: Any) -> Callable[[Any], None]:
            optimizer = torch.optim.Adagrad(module.parameters(), 0.05)

            def step(ids: Any) -> None:
                optimizer.zero_grad()
                module(ids.view(-1, BAG)).square().sum().backward()
                optimizer.step()

            return step

        def pool(ids: Any) -> None:
            with torch.no_grad():
                dense(ids.view(-1, BAG))

        weights = dense.weight.detach()
        contests: list[tuple[str, Any, str, Any]] = [
            ("Lookup", table.lookup, "The bare gather", lambda ids: weights.index_select(0, ids)),
            ("Pooling", lambda keys: table.lookup_pooled(keys.view(-1, BAG)), "EmbeddingBag", pool),
            ("A step of Adagrad", stepper(layer), "EmbeddingBag", stepper(dense)),
        ]
        rows: list[list[Cell]] = [["Insert", "Each once", self._count / inserts / 1e6, *[None] * 3]]
        for kind in ("Uniform", "Zipf"):
            ids = self._draws(kind)
            keys, millions = [self._keys[each] for each in ids], len(ids) * self._batch / 1e6
            for name, ours, peer, theirs in contests:
                own, other = self._seconds(ours, keys, ROUNDS), self._seconds(theirs, ids, ROUNDS)
                rows.append([name, kind, millions / own, peer, millions / other, other / own])
        columns = {"Call": "{}", "Keys": "{}", "M keys/s": "{:,.1f}", "Peer": "{}"}
        yield Section(
            f"A table of {self._count:,} rows of {DIM} floats, in batches of {self._batch:,} keys",
            columns | {"Its M keys/s": "{:,.1f}", "Ratio": "{:.2f}"},
            rows,
            note=f"Bags have {BAG} keys. The peers are given each key's row, and need no index.",
        )

    def loader(self) -> Iterator[Section]:
        data = {f"c{i}": self._random.integers(0, 2**40, self._count // 5) for i in range(26)}

        def epoch(loader: Any) -> None:
            for features, _ in loader:
                for column in features.values():
                    column.to(self._place)

        rows: list[list[Cell]] = []
        for name, device in (("On the GPU", "cuda"), ("On the host, and then moved", "cpu")):
            loader = hvd.Loader(data, 8192, shuffle=True, device=device)
            rows.append([name, self._count // 5 / self._seconds(epoch, [loader], ROUNDS) / 1e6])
        yield Section(
            "Loading 26 columns of ids in shuffled batches of 8,192",
            {"Batches": "{}", "M rows/s": "{:.2f}"},
            rows,
        )

    def markdown(self) -> str:
        return "\n".join(section.markdown() for section in (*self.table(), *self.loader()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000_000, help="rows of the table")
    keys = parser.parse_args().keys
    try:
        hr.EmbeddingTable(1, device="cuda")
    except hr.Error as error:
        sys.exit(str(error))
    print(f"# {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}\n")
    print(GpuBench(torch.device("cuda"), keys, 65536, torch.cuda.synchronize).markdown())


if __name__ == "__main__":
    main()
