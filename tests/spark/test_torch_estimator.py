"""TorchEstimator, against plain PyTorch on the same rows."""

import json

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
from headrace.spark.common.store import Store
from headrace.spark.torch import TorchEstimator, TorchModel
from headrace.spark.torch.datamodule import (
    LoaderDataModule,
    NVTabularDataModule,
)
from tests.spark.backends import InProcess
from tests.spark.clusters import entries, frame_of
from tests.spark.torch_fits import by_hand, estimator, network, put, rows_of, weights_of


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
        ({"data_module": LoaderDataModule("", "")}, hr.OptionError, "a subclass"),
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
