"""A fit of TorchEstimator that is broken off ends as an unbroken one."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch import nn
from torch.nn import functional

import headrace as hr
from headrace.spark.common.datamodule import DataModule
from headrace.torch import DynamicEmbedding
from tests.python.support import write
from tests.spark.clusters import (
    after_checkpoints,
    check_one_line_for_the_loss,
    entries,
    frame_of,
    kill_executor_of,
    workers,
)
from tests.spark.torch_fits import by_hand, estimator, network, put, rows_of, weights_of


def with_ids():
    class Clicks(nn.Module):
        def __init__(self, rest):
            super().__init__()
            self.users = DynamicEmbedding(3, sharded=True)
            self.rest = rest

        def forward(self, x, user):
            return self.rest(x + self.users(user))

    return Clicks(network(nn.BatchNorm1d(8), nn.Dropout(0.3)))


def check_losing_an_executor(spark, store, capsys):
    rows = rows_of(1500) | {"user": 2**40 + np.arange(1500) % 50}
    frame, model = frame_of(spark, rows), with_ids()
    one = estimator(store, model, num_proc=2, epochs=2, batch_size=8, validation=0.1, verbose=1)
    one.setParams(feature_cols=["x", "user"], optimizer=torch.optim.Adam(model.parameters()))
    unbroken = one.fit(frame)
    with after_checkpoints(store / "runs/r/checkpoint", 20, lambda: kill_executor_of(workers()[0])):
        resumed = one.setParams(run_id="r", checkpoint_interval=0).fit(frame)
    said = capsys.readouterr().err
    check_one_line_for_the_loss(said)
    assert "Resuming at step" in said
    assert "Resuming at step 1 " not in said
    assert torch.equal(weights_of(resumed), weights_of(unbroken))
    assert resumed.getHistory() == unbroken.getHistory()
    tables = [each.getModel().users.table for each in (resumed, unbroken)]
    assert len(tables[0]) == 50
    assert (tables[0].lookup(rows["user"]) == tables[1].lookup(rows["user"])).all()
    return resumed, frame, rows


@pytest.mark.slow  # test_whole_job.py loses one too.
def test_a_fit_that_loses_an_executor_ends_as_an_unbroken_one(spark, store, capsys):
    fitted, frame, rows = check_losing_an_executor(spark, store, capsys)
    expected = fitted.getModel()(torch.tensor(rows["x"]), torch.tensor(rows["user"]))[:, 0]
    found = [row.y__output for row in fitted.transform(frame).collect()]
    assert found == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.slow
def test_likewise_under_dynamic_allocation(dynamic_spark, store, capsys):
    check_losing_an_executor(dynamic_spark, store, capsys)


class Interrupt:
    """A loss that fails at a call."""

    def __init__(self, at):
        self.left = at

    def __call__(self, output, label):
        self.left -= 1
        if self.left == 0:
            raise KeyboardInterrupt
        return functional.mse_loss(output, label)


class Slices(DataModule):
    """It has no state, so it is replayed."""

    def __init__(self, label_cols, **keywords):
        super().__init__(**keywords)
        self.events = []

    def __enter__(self):
        self.table = pq.read_table(self.train_dir)
        return self

    def train_data(self):
        for start in range(10**6):
            rows = self.table.slice(start * 7 % 50, self.train_batch_size).to_pydict()
            yield {"x": torch.tensor(rows["x"])}, torch.tensor(rows["y"])

    def val_data(self):
        raise AssertionError("There is no validation.")


class WithState(Slices):
    """It goes to a step by its state, and its rows are drawn at random."""

    def train_data(self):
        self.step = 0
        return self

    def __iter__(self):
        while True:
            self.step += 1
            rows = self.table.take(torch.randint(self.step + 9, [10]).numpy()).to_pydict()
            yield {"x": torch.tensor(rows["x"])}, torch.tensor(rows["y"])

    def state_dict(self):
        return self.step

    def load_state_dict(self, step):
        self.step = step


class Shuffled(Slices):
    """It draws from the generator that the model's dropout uses."""

    def train_data(self):
        rows = [{"x": torch.tensor(row["x"]), "y": row["y"]} for row in self.table.to_pylist()]
        return torch.utils.data.DataLoader(rows, self.train_batch_size, shuffle=True)


@pytest.mark.parametrize("at", [3, 10, 11, 12, 17])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"data_module": Slices},
        {"data_module": Shuffled},
        {"data_module": WithState},
        {"backward_passes_per_step": 3},
        {"train_steps_per_epoch": 7},
    ],
    ids=str,
)
def test_the_same_id_goes_on_from_any_step(store, params, at):
    put(store, rows_of(103))
    one = estimator(store, network(nn.Dropout(0.3)), batch_size=10, epochs=3, **params)
    unbroken = one.fit_on_parquet()
    one.setParams(run_id="r", checkpoint_interval=0)
    with pytest.raises(KeyboardInterrupt):
        one.setLoss(Interrupt(at)).fit_on_parquet()
    # It would fail again, if the steps before were taken again.
    resumed = one.setLoss(Interrupt(33 - at + 5)).fit_on_parquet()
    assert torch.equal(weights_of(resumed), weights_of(unbroken))
    assert resumed.getHistory() == unbroken.getHistory()


def test_an_unfinished_run_keeps_its_rows_and_refuses_changes(spark, store, capsys):
    rows, model = rows_of(100), network()
    one = estimator(store, model, batch_size=10, shuffle=False, run_id="r", checkpoint_interval=0)
    with pytest.raises(KeyboardInterrupt):
        one.setLoss(Interrupt(5)).fit(frame_of(spark, rows))
    assert "fit again with run_id='r'" in capsys.readouterr().err
    one.setLoss(Interrupt(0))
    for change, words in (
        ({one.batch_size: 20}, "batch_size was 10 and is now 20"),
        ({one.loss: nn.L1Loss()}, "loss was Interrupt and is now L1Loss"),
        ({one.optimizer: torch.optim.SGD(model.parameters(), 0.05)}, "optimizer's momentum was"),
    ):
        with pytest.raises(hr.SnapshotError, match=words):
            one.fit(frame_of(spark, rows), change)
    shutil.copytree(store, backup := store.with_name("backup"))
    other = spark.read.parquet(str(write(rows_of(100, 1), store.with_name("other.parquet"))))
    resumed = one.fit(other, {one.epochs: 2})
    assert "reads other files" in capsys.readouterr().err
    torch.testing.assert_close(
        weights_of(resumed), weights_of(by_hand(model, rows, [10] * 10, 0.05, 2)[0])
    )
    assert entries(store) == ["runs"]

    shutil.rmtree(store), backup.rename(store)
    fresh = one.fit(other, {one.discard_checkpoint: True})
    expected, _ = by_hand(model, rows_of(100, 1), [10] * 10, 0.05)
    torch.testing.assert_close(weights_of(fresh), weights_of(expected))
    assert entries(store) == ["runs"]


def test_a_finished_id_gives_its_weights_and_never_its_rows(spark, store, capsys):
    first, second, model = rows_of(40), rows_of(20, 1), network()
    one = estimator(store, model, batch_size=20, shuffle=False, run_id="daily")
    one.fit(frame_of(spark, first))
    fitted = one.fit(frame_of(spark, second))
    both = {name: [*first[name], *second[name]] for name in first}
    torch.testing.assert_close(
        weights_of(fitted), weights_of(by_hand(model, both, [20] * 3, 0.05)[0])
    )
    assert len(fitted.getHistory()) == 1
    assert "starts from its weights" in capsys.readouterr().err
    with pytest.raises(hr.OptionError, match="Leave run_id unset for tuning"):
        one.fit(frame_of(spark, first), [{one.epochs: 1}, {one.epochs: 2}])
    with pytest.raises(hr.SnapshotError, match="of another model"):
        estimator(store, nn.Linear(3, 1), run_id="daily").fit(frame_of(spark, first))
