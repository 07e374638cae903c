"""A data module of one's own for TorchEstimator: spark-submit spark_data_module.py STORE

The table has only the pairs that were clicked. The module adds pairs that were not, drawn anew for
each batch.
"""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from pyspark.sql import SparkSession

import headrace.torch
from headrace.spark.common.datamodule import DataModule
from headrace.spark.torch import TorchEstimator

USERS, ITEMS = 40, 20


class WithNegatives:
    """Its state is the loader's, so a fit that resumes need not read its way back there."""

    def __init__(self, loader: headrace.torch.Loader) -> None:
        self.loader = loader
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for clicked, _ in self.loader:
            users, items = clicked["user"], clicked["item"]
            yield {
                "user": users.repeat(2),
                "item": torch.cat([items, torch.randint(ITEMS, items.shape)]),
                "clicked": torch.cat([torch.ones(len(users)), torch.zeros(len(users))]),
            }


class NegativeSampling(DataModule):
    short_name = "negative sampling"

    def train_data(self) -> WithNegatives:
        return self._open(self.train_dir, self.train_batch_size, self.shuffle)

    def val_data(self) -> WithNegatives:
        return self._open(self.val_dir, self.val_batch_size, False)

    def _open(self, folder: str, batch_size: int, shuffle: bool) -> WithNegatives:
        place = {"rank": self.cur_shard, "workers": self.shard_count}
        return WithNegatives(headrace.torch.Loader(folder, batch_size, shuffle, **place))


class Factors(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = torch.nn.Embedding(USERS, 8), torch.nn.Embedding(ITEMS, 8)

    def forward(self, user: Any, item: Any) -> Any:
        return (self.users(user) * self.items(item)).sum(1)


def main() -> None:
    spark = SparkSession.builder.getOrCreate()
    pairs = spark.range(USERS * ITEMS).selectExpr(
        f"id div {ITEMS} as user", f"id % {ITEMS} as item"
    )
    pairs = pairs.selectExpr("*", "user % 4 = item % 4 as clicked")
    model = Factors()
    estimator = TorchEstimator(
        store=sys.argv[1],
        num_proc=2,
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 0.03),
        loss=torch.nn.BCEWithLogitsLoss(),
        feature_cols=["user", "item"],
        label_cols=["clicked"],
        data_module=NegativeSampling,
        batch_size=20,
        epochs=30,
        verbose=0,
    )
    scored = estimator.fit(pairs.where("clicked")).setOutputCols(["score"]).transform(pairs)
    print("accuracy", scored.selectExpr("avg(int((score > 0) = clicked))").first()[0])


if __name__ == "__main__":
    main()
