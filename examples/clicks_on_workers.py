"""Take click logs through a workflow to a PyTorch model whose embeddings the workers share.

    headrace run -np 2 python examples/clicks_on_workers.py --folder clicks

Kill a worker and run the same command again, and it ends with the same model. Needs torch, pandas
and pyarrow.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import headrace as hr
import headrace.torch as hvd
from headrace import ops

BATCH_SIZE, EPOCHS, COMMIT_STEPS = 256, 2, 20


def write_clicks(path: Path, rows: int) -> None:
    """Write a log in which clicks depend mostly on ids, which only embeddings can learn."""
    random = np.random.default_rng(1)
    # A few ids are frequent, and most are rare.
    user, item = (10 ** (digits * random.random(rows)) // 1 for digits in (5, 3))
    price = random.lognormal(3, 1, rows)
    logit = 1.5 * np.sin(user * 2.4) + 1.5 * np.cos(item * 2.4) - 0.3 * np.log(price)
    clicks = {
        "user": user.astype(np.int64) * 0x9E3779B97F4A,
        "item": [f"item-{n:.0f}" for n in item],
        "price": np.where(random.random(rows) < 0.1, np.nan, price),
        "clicked": (random.logistic(size=rows) < logit).astype(np.int32),
    }
    pd.DataFrame(clicks).to_parquet(path, row_group_size=100_000)


def make_workflow() -> hr.Workflow:
    items = ["item"] >> ops.Categorify(freq_threshold=2)
    prices = ["price"] >> ops.FillMedian() >> ops.LogOp() >> ops.Normalize(out_dtype="float32")
    # Users stay as they are, since a dynamic table needs no vocabulary.
    return hr.Workflow(items + prices + ["user", "clicked"])


class Clicks(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.users = hvd.DynamicEmbedding(8, sharded=True, min_count=2)
        self.items = hvd.DynamicEmbedding(8, sharded=True)
        self.top = torch.nn.Sequential(
            torch.nn.Linear(17, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)
        )

    def forward(self, rows: dict[str, Any]) -> Any:
        inputs = [self.users(rows["user"]), self.items(rows["item"]), rows["price"][:, None]]
        return self.top(torch.cat(inputs, 1))[:, 0]


def train(data: Path, checkpoint: Path) -> Clicks:
    torch.manual_seed(1)
    model = Clicks()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    loader = hvd.Loader(data, BATCH_SIZE, shuffle=True, seed=1, label="clicked")

    @hvd.elastic.run
    def go_on(state: Any) -> None:
        if hvd.rank() == 0:
            print(f"Starting at step {state.step} of {EPOCHS * len(loader)}")
        for _ in range(loader.epoch, EPOCHS):
            for rows, labels in loader:
                optimizer.zero_grad()
                loss = torch.nn.functional.binary_cross_entropy_with_logits
                loss(model(rows), labels.float()).backward()
                optimizer.step()
                state.step += 1
                if state.step % COMMIT_STEPS == 0:
                    state.commit()
        state.commit()

    go_on(hvd.elastic.TorchState(model, optimizer, loader=loader, step=0, checkpoint=checkpoint))
    return model


def score(model: Clicks, data: hr.Dataset) -> pd.DataFrame:
    """Return the logits of all rows. Every worker takes part, since each holds a shard."""
    model.eval()
    with torch.no_grad():
        loader = hvd.Loader(data, 4096, label="clicked")
        mine = [pd.DataFrame({"logit": model(x), "clicked": y}) for x, y in loader]
    return pd.concat(hvd.allgather_object(pd.concat(mine)), ignore_index=True)


def auc_of(scores: pd.DataFrame) -> float:
    ranks = scores["logit"].rank()[scores["clicked"] == 1]
    return float((ranks.mean() - (len(ranks) + 1) / 2) / (len(scores) - len(ranks)))


def main(path: Path | None, folder: Path, rows: int) -> None:
    hvd.init()
    if hvd.rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        if not path:
            write_clicks(folder / "raw.parquet", rows)
    hvd.barrier()

    # All of this gives the same bits each time, so a second run finds the rows that it had.
    known, held_out = hr.Dataset(path or folder / "raw.parquet").split(0.8, seed=1)
    workflow = make_workflow().fit(known)
    workflow.transform(known).to_parquet(folder / "ready")

    model = train(folder / "ready", folder / "checkpoint")
    scores = score(model, workflow.transform(held_out))
    if hvd.rank() == 0:
        workflow.save(folder / "workflow")
        scores.to_parquet(folder / "scores.parquet")
        print(f"Test AUC: {auc_of(scores):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="such logs (default: invented ones)")
    parser.add_argument("--rows", type=int, default=200_000, help="to invent (default: 200,000)")
    parser.add_argument("--folder", type=Path, required=True, help="that all workers share")
    args = parser.parse_args()
    main(args.path, args.folder, args.rows)
