"""TorchEstimator, against plain PyTorch on the same rows."""

import copy
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors
from torch import nn
from torch.nn import functional

import headrace as hr
from headrace.spark.common.backend import SparkBackend
from headrace.spark.common.datamodule import DataModule
from headrace.spark.common.store import Store
from headrace.spark.torch import TorchEstimator, TorchModel
from headrace.spark.torch.datamodule import (
    LoaderDataModule,
    NVTabularDataModule,
    PetastormDataModule,
)
from headrace.torch import DynamicEmbedding
from tests.python.support import write
from tests.spark.backends import InProcess
from tests.spark.clusters import after_checkpoints, entries, frame_of, kill_executor_of, workers


def rows_of(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    return {"x": x.tolist(), "y": x @ [1, -2, 0.5] + 1}


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), *middle, nn.Tanh(), nn.Linear(8, 1))


def estimator(store, model, rate=0.05, **params):
    given = {"feature_cols": ["x"], "label_cols": ["y"], "loss": nn.MSELoss(), "verbose": 0}
    given["optimizer"] = torch.optim.SGD(model.parameters(), rate, momentum=0.5)
    if "num_proc" not in params:
        given["backend"] = InProcess()
    return TorchEstimator(store=store, model=model, **given | params)


def put(store, rows, name="0", kind="train"):
    return write(rows, store / f"intermediate_{kind}_data/{name}.parquet")


def weights_of(model):
    model = model.getModel() if isinstance(model, TorchModel) else model
    return torch.cat([each.flatten().double() for each in model.state_dict().values()])


def by_hand(model, rows, sizes, rate, epochs=1):
    """Return the trained copy, and each epoch's loss."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.5)
    x, y = (torch.tensor(rows[name], dtype=torch.float32).split(sizes) for name in "xy")
    losses = [0.0] * epochs
    for epoch in range(epochs):
        for inputs, labels in zip(x, y, strict=True):
            optimizer.zero_grad()
            (loss := functional.mse_loss(model(inputs)[:, 0], labels)).backward()
            optimizer.step()
            losses[epoch] += loss.item() * len(labels) / sum(sizes)
    return model, losses


def test_files_of_uneven_sizes_on_three_workers_match_one(spark, store):
    rows, model = rows_of(1010), network()
    table = pa.table(rows)
    (store / "intermediate_train_data").mkdir(parents=True)
    for name, part in enumerate([table[:1000], table[1000:], table[:0]]):
        pq.write_table(part, store / f"intermediate_train_data/{name}.parquet")
    put(store, held_out := rows_of(2, 1), kind="val")
    before = weights_of(model)
    fitted = estimator(store, model, 0.01, num_proc=3, batch_size=50, epochs=2, shuffle=False)
    fitted = fitted.fit_on_parquet()
    # The rate is three workers', and the last batch is not divided evenly.
    expected, losses = by_hand(model, rows, [150] * 6 + [110], 0.03, 2)
    torch.testing.assert_close(weights_of(fitted), weights_of(expected), rtol=0, atol=1e-5)
    history = fitted.getHistory()
    assert [each["train"]["loss"] for each in history] == pytest.approx(losses, 1e-5)
    # There, one worker has no row.
    assert history[1]["validation"]["loss"] == pytest.approx(
        by_hand(expected, held_out, [2], 0)[1][0], 1e-4
    )
    assert fitted.getOptimizer().param_groups[0]["lr"] == 0.01
    assert fitted.getOptimizer().param_groups[0]["params"][0] is fitted.getModel()[0].weight
    assert torch.equal(weights_of(model), before)
    assert (
        json.loads((store / "runs" / fitted.getRunId() / "logs/history.json").read_text())
        == history
    )


def test_three_rows_in_one_group_on_four_workers(spark, store):
    rows, model = rows_of(3), network()
    fitted = estimator(store, model, 0.01, num_proc=4, epochs=3).fit(frame_of(spark, rows, 1))
    expected, _ = by_hand(model, rows, [3], 0.04, 3)
    torch.testing.assert_close(weights_of(fitted), weights_of(expected), rtol=0, atol=1e-5)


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
    assert "Resuming at step" in said
    assert "Resuming at step 1 " not in said
    assert torch.equal(weights_of(resumed), weights_of(unbroken))
    assert resumed.getHistory() == unbroken.getHistory()
    tables = [each.getModel().users.table for each in (resumed, unbroken)]
    assert len(tables[0]) == 50
    assert (tables[0].lookup(rows["user"]) == tables[1].lookup(rows["user"])).all()
    return resumed, frame, rows


def test_a_fit_that_loses_an_executor_ends_as_an_unbroken_one(spark, store, capsys):
    fitted, frame, rows = check_losing_an_executor(spark, store, capsys)
    expected = fitted.getModel()(torch.tensor(rows["x"]), torch.tensor(rows["user"]))[:, 0]
    found = [row.y__output for row in fitted.transform(frame).collect()]
    assert found == pytest.approx(expected.tolist(), abs=1e-5)


@pytest.mark.slow
def test_likewise_under_dynamic_allocation(dynamic_spark, store, capsys):
    check_losing_an_executor(dynamic_spark, store, capsys)


def test_several_inputs_and_outputs_with_weights_in_a_saved_pipeline(spark, store, tmp_path):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.classes, self.chance = nn.Linear(4, 3), nn.Linear(1, 1)

        def forward(self, image, count):
            return self.classes(image.flatten(1)), torch.sigmoid(self.chance(count))

    random = np.random.default_rng(0)
    images = random.normal(size=(60, 4)) * (random.random((60, 4)) < 0.7)
    counts, kinds, weights = random.integers(0, 5, 60), np.arange(60) % 3, random.random(60)
    vectors = [
        Vectors.dense(x) if i % 2 else Vectors.sparse(4, np.flatnonzero(x), x[x != 0])
        for i, x in enumerate(images)
    ]
    columns = (
        vectors,
        *(x.tolist() for x in (counts, kinds, counts % 2, weights, np.arange(60) >= 40)),
    )
    frame = spark.createDataFrame(
        zip(*columns, strict=True), ["image", "n", "kind", "odd", "w", "late"]
    )
    model = Both()
    one = estimator(
        store, model, feature_cols=["image", "n"], label_cols=["kind", "odd"], batch_size=40
    )
    one.setParams(input_shapes=[[-1, 2, 2], [-1, 1]], sample_weight_col="w", validation="late")
    one.setLoss([nn.CrossEntropyLoss(), functional.binary_cross_entropy]).setLossWeights([1, 3])
    one.setMetrics([[lambda output, label: label.float().mean()]])
    with pytest.raises(hr.DataError, match=r"\['n'\] come as int64.*continuous_cols"):
        one.fit(frame)
    Pipeline(stages=[one.setContinuousCols(["n"])]).save(str(tmp_path / "unfitted"))
    pipeline = Pipeline.load(str(tmp_path / "unfitted"))
    pipeline.getStages()[0].setBackend(InProcess())
    pipeline.fit(frame).save(str(tmp_path / "fitted"))
    (fitted,) = PipelineModel.load(str(tmp_path / "fitted")).stages

    x, n, w = (
        torch.tensor(each, dtype=torch.float32) for each in (images, counts[:, None], weights)
    )
    classes, chance = model(x[:40], n[:40])
    by_row = functional.cross_entropy(classes, torch.tensor(kinds[:40]), reduction="none")
    by_row += 3 * functional.binary_cross_entropy(chance, n[:40] % 2, reduction="none")[:, 0]
    (entry,) = fitted.getHistory()
    assert entry["train"]["loss"] == pytest.approx((by_row * w[:40]).mean().item(), 1e-5)
    means = {"group_0_kind": kinds[40:].mean(), "group_0_odd": (counts[40:] % 2).mean()}
    assert entry["validation"]["all_metrics"] == [pytest.approx(means)]

    scored = fitted.setOutputCols(["scores", "chance"]).transform(frame)
    assert dict(scored.dtypes[-2:]) == {"scores": "vector", "chance": "double"}
    expected = [each.detach().numpy() for each in fitted.getModel()(x, n)]
    found = scored.collect()
    np.testing.assert_allclose([row.scores for row in found], expected[0], atol=1e-6)
    np.testing.assert_allclose([[row.chance] for row in found], expected[1], atol=1e-6)


def test_text_nulls_and_large_ids_stay_distinct(spark, store):
    class Echo(nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = nn.Parameter(torch.zeros(1))

        def forward(self, ids, text, blob):
            return self.bias.expand(len(ids)), ids, text, blob

    rows = [
        (2**24, "a", b"\xff", 0.0),
        (2**24 + 1, "b", b"\xfe", 0.0),
        (2**62 + 1, None, None, 0.0),
    ]
    frame = spark.createDataFrame(rows, "id long, text string, blob binary, y float")
    one = estimator(store, Echo(), feature_cols=["id", "text", "blob"])
    scored = one.fit(frame).setOutputCols(["p", "i", "t", "b"]).transform(frame)
    assert [kind for _, kind in scored.dtypes[4:]] == ["float", "bigint", "bigint", "bigint"]
    found = scored.collect()
    assert [row.i for row in found] == [row[0] for row in rows]
    assert len({row.t for row in found}) == len({row.b for row in found}) == 3
    with pytest.raises(hr.DataError, match="'text' has type map<string,int>"):
        one.fit(frame.selectExpr("id", "map('k', 1) as text", "blob", "y"))
    with pytest.raises(hr.DataError, match="column 'id' holds a null"):
        one.fit(frame.selectExpr("nullif(id, 16777216) as id", "text", "blob", "y"))


def test_a_million_columns_stay_sparse(spark, store):
    class Wide(nn.Linear):
        def forward(self, x):
            assert x.is_sparse
            return super().forward(x)

    width = 1_000_000
    rows = [
        (Vectors.sparse(width, [i % 2, width - 1 - i], [1, 0.1]), float(i % 2)) for i in range(4000)
    ]
    frame = spark.createDataFrame(rows, ["x", "y"])
    one = estimator(
        store, Wide(width, 1), 0.3, input_shapes=[[-1, width]], batch_size=500, epochs=3
    )
    # Dense, a batch would take 4 GB.
    fitted = one.setParams(loader_options={"sparse": "x"}, memory="100MiB").fit(frame)
    assert max(abs(row.y - row.y__output) for row in fitted.transform(frame).collect()) < 0.05


def test_a_model_that_no_fit_has_made_transforms_too(spark):
    class Squeezed(nn.Linear):
        def forward(self, x):
            return super().forward(x).squeeze()

    rows, model = rows_of(5), Squeezed(3, 2)
    wrapped = TorchModel(model=model, feature_columns=["x"], label_columns=["y"], batch_size=2)
    found = [row.y__output for row in wrapped.transform(frame_of(spark, rows, 1)).collect()]
    np.testing.assert_allclose(found, model(torch.tensor(rows["x"])).detach(), atol=1e-6)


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


class Shuffled(Slices):
    """It draws from the generator that the model's dropout uses."""

    def train_data(self):
        rows = [{"x": torch.tensor(row["x"]), "y": row["y"]} for row in self.table.to_pylist()]
        return torch.utils.data.DataLoader(rows, self.train_batch_size, shuffle=True)


def late_steps(
    model, optimizer, transform_outputs, loss_fn, inputs, labels, weights, passes, index
):
    """As Horovod has it: the step comes with the next batch."""
    if index % passes == 0:
        if index:
            optimizer.step()
        optimizer.zero_grad()
    outputs, labels = transform_outputs(model(*inputs), labels)
    loss = loss_fn(outputs, labels, weights)
    (loss / passes).backward()
    return outputs, loss


@pytest.mark.parametrize("at", [3, 10, 11, 12, 17])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"data_module": Slices},
        {"data_module": Shuffled},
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


def test_a_loss_that_is_nan_gets_one_warning(store, capsys):
    put(store, {"x": [1.0, None, 2.0], "y": [0.0] * 3})
    one = estimator(store, nn.Linear(1, 1), input_shapes=[[-1, 1]], epochs=3)
    one.fit_on_parquet()
    one.setLoaderOptions({"fill_value": 0}).fit_on_parquet()
    assert capsys.readouterr().err.count("The loss is nan at step 1 of epoch 1") == 1


@pytest.mark.parametrize("function", [None, late_steps])
def test_gradients_add_up_over_batches(store, function):
    put(store, rows := rows_of(80))
    one = estimator(store, model := network(), batch_size=10, backward_passes_per_step=4, epochs=2)
    fitted = one.setParams(shuffle=False, train_minibatch_fn=function).fit_on_parquet()
    torch.testing.assert_close(
        weights_of(fitted),
        weights_of(by_hand(model, rows, [40] * 2, 0.05, 2)[0]),
        rtol=0,
        atol=1e-6,
    )


@pytest.mark.parametrize("module", [PetastormDataModule, NVTabularDataModule])
def test_the_borrowed_modules_train_as_the_default(store, module):
    put(store, rows_of(50))
    one = estimator(store, network(), continuous_cols=["x"], epochs=2, random_seed=3)
    expected = weights_of(one.fit_on_parquet())
    assert torch.equal(weights_of(one.setDataModule(module).fit_on_parquet()), expected)
    assert not torch.equal(weights_of(one.setRandomSeed(4).fit_on_parquet()), expected)


def test_the_modules_batches(tmp_path):
    write(
        {"id": [1, 2, 3], "f": [0.5] * 3, "l": [[1, 2]] * 3, "y": [0, 1, 0]}, tmp_path / "0.parquet"
    )
    keywords = {"train_dir": str(tmp_path), "val_dir": None, "has_val": False, "label_cols": ["y"]}
    with PetastormDataModule(**keywords, shuffle=False, train_batch_size=3) as module:
        batch = next(iter(module.train_data()))
        assert {name: each.shape for name, each in batch.items()} == {
            "id": (3,),
            "f": (3,),
            "l": (3, 2),
            "y": (3,),
        }
        assert module.val_data() is None
    with NVTabularDataModule(
        **keywords, categorical_cols=["id", "l"], continuous_cols=["f"]
    ) as module:
        features, label = next(iter(module.train_data()))
        assert {name: each.shape for name, each in features.items()} == {
            "id": (3, 1),
            "l": (3, 2),
            "f": (3, 1),
        }
        assert (label.shape, features["id"].dtype) == ((3, 1), torch.int64)


def test_each_row_comes_once_in_an_epoch_whatever_the_workers_seeds(tmp_path):
    for name, (ids, size) in enumerate([(range(700), 50), (range(700, 1003), 1000)]):
        write({"id": list(ids)}, tmp_path / f"{name}.parquet", row_group_size=size)

    def epochs(folder):
        from headrace import _job
        from headrace.spark.common.datamodule import LoaderModule

        class Plain(LoaderModule):
            def _to_batch(self, columns):
                return columns["id"].tolist()

        rank, size = _job.place()
        data = Plain(folder, None, cur_shard=rank, shard_count=size, random_seed=rank).train_data()
        batches = iter(data)
        return [[each for _ in range(len(data)) for each in next(batches)] for _ in range(2)]

    first, second = (
        np.concatenate(each).tolist()
        for each in zip(*hr.run(epochs, [str(tmp_path)], num_proc=3), strict=True)
    )
    assert sorted(first) == sorted(second) == list(range(1003))
    assert first != second


def test_a_function_of_rows_gets_text_and_ragged_lists(store):
    put(
        store,
        {
            "x": [[1.0] * (i % 3 + 1) for i in range(9)],
            "y": [" 1.5", "2"] * 4 + ["3"],
            "b": [b" \xff"] * 9,
        },
    )

    def mend(row):
        assert row["b"] == b" \xff"
        return {"x": np.resize(row["x"], 3), "y": float(row["y"])}

    model = network()
    one = estimator(store, model, shuffle=False, transformation_fn=mend, data_module=with_blobs())
    rows = {"x": [[1.0] * 3] * 9, "y": [1.5, 2] * 4 + [3]}
    torch.testing.assert_close(
        weights_of(one.fit_on_parquet()), weights_of(by_hand(model, rows, [9], 0.05)[0])
    )


def with_blobs():
    class WithBlobs(LoaderDataModule):
        def __init__(self, schema_fields, **keywords):
            super().__init__(schema_fields=[*schema_fields, "b"], **keywords)

    return WithBlobs


@pytest.mark.parametrize(
    ("params", "error", "words"),
    [
        ({"store": None}, hr.OptionError, "store is None"),
        ({"loss": None}, hr.OptionError, "either loss or loss_constructors"),
        ({"label_cols": None}, hr.OptionError, "label_cols is not set"),
        ({"batch_size": 0}, hr.OptionError, "batch_size is 0"),
        ({"num_proc": 1, "backend": SparkBackend()}, hr.OptionError, "both set"),
        ({"input_shapes": [[-1, 3]] * 2}, hr.OptionError, "input_shapes has 2 entries"),
        ({"input_shapes": [[-1, 4]]}, hr.DataError, "'x' has 3 values in a row"),
        ({"feature_cols": ["ragged"]}, hr.DataError, "'ragged' has 1 items in one row and 2"),
        ({"loader_options": {"rank": 0}}, hr.OptionError, "loader_options has 'rank'"),
        ({"data_module": Slices([], train_dir="", val_dir="")}, hr.OptionError, "a subclass"),
        ({"data_module": NVTabularDataModule}, hr.OptionError, "needs categorical_cols"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, hr.OptionError, "none of"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_wrong_calls(store, params, error, words):
    put(store, rows_of(4) | {"ragged": [[1.0], [1.0, 2.0]] * 2})
    with pytest.raises(error, match=words):
        estimator(Store.create(store), network()).setParams(**params).fit_on_parquet()
    assert entries(store / "runs") == []


def test_horovods_accessors():
    names = """NumProc Model Backend Store Loss LossWeights SampleWeightCol Metrics FeatureCols
    LabelCols ContinuousCols CategoricalCols Validation Callbacks BatchSize ValBatchSize Epochs
    TrainStepsPerEpoch ValidationStepsPerEpoch Verbose GradientCompression CompressSparseCols
    RandomSeed ShufflingBufferSize Shuffle Optimizer PartitionsPerProcess RunId TransformationFn
    TransformationEditFields TransformationRemovedFields TrainReaderNumWorker ValReaderNumWorker
    ReaderPoolType LabelShapes InMemoryCacheAll UseGpu MpStartMethod BackwardPassesPerStep
    DataModule TrainMinibatchFn InputShapes LossConstructors"""
    one = TorchEstimator()
    assert (one.getBatchSize(), one.getEpochs(), one.getShuffle()) == (32, 1, True)
    for name in names.split():
        getattr(one, f"set{name}")(name)
    assert [getattr(one, f"get{name}")() for name in names.split()] == names.split()
    assert TorchModel().setLabelColoumns(["y"]).getOutputCols() == ["y__output"]
