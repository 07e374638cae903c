"""Headrace's Wide&Deep model in PyTorch, without dropout, on one fused and sparse table."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from benchmarks.tools import columns
from headrace._keywords import LEARNERS

Batch: TypeAlias = tuple[Any, Any, Any]

DEFAULTS = {name: option["default"] for name, option in LEARNERS["wide-deep"].items()}
# Never trained, so an unseen id reads as zeros.
UNSEEN = 0


class Network(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, ids: int, dim: int, fields: int, numbers: int, units: Sequence[int]) -> None:
        super().__init__()
        self.table = torch.nn.Embedding(ids, dim + 1, sparse=True)
        widths = [numbers + fields * dim, *units]
        layers = []
        for inputs, outputs in itertools.pairwise(widths):
            layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)]
        self.deep = torch.nn.Sequential(*layers, torch.nn.Linear(widths[-1], 1))
        self.wide = torch.nn.Linear(numbers, 1)
        for weights in (self.table.weight, *self.wide.parameters()):
            torch.nn.init.zeros_(weights)

    def forward(self, numbers: Any, ids: Any) -> Any:
        embeddings, weights = self.table(ids).split([self.table.embedding_dim - 1, 1], 2)
        inputs = torch.cat([numbers, embeddings.flatten(1)], 1)
        # The scale of the wide weights applies to their value and not to their gradient.
        of_ids = weights.sum(1)
        of_ids = of_ids + of_ids.detach() * (16 / ids.shape[1] - 1)
        return (self.deep(inputs) + self.wide(numbers) + of_ids).squeeze(1)


class Peer:
    def __init__(self, data: Path, dim: int, units: Sequence[int]) -> None:
        features, labels = columns.read(data)
        self.encoder = columns.Encoder(top_values=False)
        self.encoder.fit_transform(features)
        self.numbers = [x for x in features.column_names if x not in self.encoder.vocabularies]
        values = columns.to_matrix(features.select(self.numbers))
        low, self.center, high = np.nanquantile(values, [0.25, 0.5, 0.75], axis=0)
        self.scale = (high - low) / 1.349
        self.flagged = np.isnan(values).any(axis=0)
        # Each column's rows start with that of a missing value.
        sizes = [len(vocabulary) + 1 for vocabulary in self.encoder.vocabularies.values()]
        *self.starts, rows = np.cumsum([UNSEEN + 1, *sizes]).tolist()
        torch.manual_seed(0)
        inputs = len(self.numbers) + int(self.flagged.sum())
        self.network = Network(rows, dim, len(sizes), inputs, units)
        rate = float(labels.mean())
        torch.nn.init.constant_(self.network.deep[-1].bias, np.log(rate / (1 - rate)))

    def scaled(self, values: NDArray[Any]) -> Any:
        distance = (values - self.center) / self.scale
        squashed = np.copysign(np.minimum(np.log1p(np.abs(distance)), 10), distance)
        missing = np.isnan(values)
        squashed[missing] = 0
        return torch.from_numpy(np.hstack([squashed, missing[:, self.flagged]], dtype=np.float32))

    def tensors(self, features: pa.Table) -> tuple[Any, Any]:
        coded = self.encoder.transform(features)
        ids = np.empty((len(features), len(self.starts)), np.int64)
        for i, (name, start) in enumerate(zip(self.encoder.vocabularies, self.starts, strict=True)):
            codes = coded[name].fill_null(-1).to_numpy()
            absent = np.where(features[name].is_null().to_numpy(), start, UNSEEN)
            ids[:, i] = np.where(codes < 0, absent, start + 1 + codes)
        return self.scaled(columns.to_matrix(features.select(self.numbers))), torch.from_numpy(ids)

    def batches(self, data: Path, size: int) -> list[Batch]:
        features, labels = columns.read(data)
        whole = (*self.tensors(features), torch.from_numpy(labels.astype(np.float32)))
        order = torch.randperm(len(labels))
        return list(zip(*(each[order].split(size) for each in whole), strict=True))

    def fit(self, batches: list[Batch]) -> None:
        network = self.network
        rows = torch.optim.Adagrad(
            network.table.parameters(),
            DEFAULTS["embedding_learning_rate"],
            initial_accumulator_value=DEFAULTS["initial_accumulator"],
        )
        layers = torch.optim.AdamW(
            [*network.deep.parameters(), *network.wide.parameters()],
            DEFAULTS["learning_rate"],
            weight_decay=DEFAULTS["weight_decay"],
            fused=True,
        )
        torch.sparse.check_sparse_tensor_invariants.disable()
        loss = torch.nn.BCEWithLogitsLoss(reduction="sum")
        weights = layers.param_groups[0]["params"]
        average = [each.detach().clone() for each in weights]
        for step, (numbers, ids, labels) in enumerate(batches):
            network.zero_grad()
            loss(network(numbers, ids), labels).backward()
            rows.step()
            layers.step()
            for mean, each in zip(average, weights, strict=True):
                mean.lerp_(each.detach(), 8 / (8 + step))
        for mean, each in zip(average, weights, strict=True):
            each.data = mean

    def predict(self, data: Path) -> NDArray[Any]:
        numbers, ids = self.tensors(columns.read(data)[0])
        with torch.inference_mode():
            scores = list(map(self.network, numbers.split(8192), ids.split(8192)))
        return np.asarray(torch.cat(scores).sigmoid())
