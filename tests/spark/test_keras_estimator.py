"""KerasEstimator, against Keras's own fit on the same rows."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors

import headrace as hr
import headrace.keras as hvd
from headrace.spark.common.datamodule import DataModule
from headrace.spark.common.store import Store
from headrace.spark.keras import KerasEstimator
from headrace.spark.keras.datamodule import NVTabularDataModule, PetastormDataModule
from tests.python.support import PIPES, ROOT, write
from tests.spark.backends import InProcess, LocalBackend
from tests.spark.clusters import entries

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def rows_of(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    return {"x": x.tolist(), "y": (x @ [1, -2, 0.5] > 0).astype(int)}


def network(*middle):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "tanh"), *middle, keras.layers.Dense(1, "sigmoid")]
    return keras.Sequential([keras.Input((3,), name="x"), *layers])


def estimator(store, model, **params):
    given = {
        "feature_cols": ["x"],
        "label_cols": ["y"],
        "loss": "binary_crossentropy",
        "verbose": 0,
    }
    given |= {"optimizer": keras.optimizers.SGD(0.1, momentum=0.5), "backend": InProcess()}
    return KerasEstimator(store=store, model=model, **given | params)


def put(store, rows, kind="train"):
    return write(rows, store / f"intermediate_{kind}_data/0.parquet")


def weights_of(model):
    model = model if isinstance(model, keras.Model) else model.getModel()
    return np.concatenate([each.ravel() for each in model.get_weights()])


def arrays(rows):
    return np.array(rows["x"], "float32"), np.array(rows["y"])[:, None]


def test_horovods_example_ends_as_fit_does_on_one_worker(spark, store, capsys):
    rows, held_out, model = rows_of(179), rows_of(1, 1), network()
    both = {name: [*rows[name], *held_out[name]] for name in rows}
    frame = spark.createDataFrame(
        [
            (Vectors.dense(x), int(y), i >= 179)
            for i, (x, y) in enumerate(zip(*both.values(), strict=True))
        ],
        ["features", "y", "late"],
    )
    one = KerasEstimator(
        num_proc=2,
        store=Store.create(store),
        model=model,
        optimizer=keras.optimizers.SGD(0.1, momentum=0.5),
        loss=keras.losses.BinaryCrossentropy(),
        feature_cols=["features"],
        label_cols=["y"],
        batch_size=32,
        epochs=2,
    )
    one.setShuffle(False).setValidation("late").setMetrics([keras.metrics.AUC(name="auc")])
    fitted = one.fit(frame).setOutputCols(["predict"])
    assert "[0]<stderr>:Epoch 2 of 2: " in capsys.readouterr().err

    model.compile(keras.optimizers.SGD(0.2, momentum=0.5), one.getLoss(), metrics=one.getMetrics())
    history = model.fit(*arrays(rows), 64, 2, 0, shuffle=False, validation_data=arrays(held_out))
    np.testing.assert_allclose(weights_of(fitted), weights_of(model), atol=1e-5)
    assert fitted.getHistory() == {x: pytest.approx(y, 1e-4) for x, y in history.history.items()}
    assert float(fitted.getModel().optimizer.learning_rate.numpy()) == pytest.approx(0.1)
    found = [row.predict for row in fitted.transform(frame).collect()]
    np.testing.assert_allclose(found, model.predict(arrays(both)[0], verbose=0)[:, 0], atol=1e-5)
    assert entries(store) == ["runs"]


def test_a_saved_pipeline_with_custom_objects_loads_in_a_new_process(
    spark, store, tmp_path, connect_url
):
    class Scale(keras.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight((), "ones")

        def call(self, x):
            return x * self.factor

    def halved(x):
        return x / 2

    def own_loss(true, predicted):
        return keras.ops.abs(true - predicted)

    city, numbers = keras.Input((1,), dtype="string"), keras.Input((2,))
    code = keras.layers.StringLookup(vocabulary=["Oslo", "Åre"], output_mode="one_hot")(city)
    joined = keras.layers.concatenate([keras.ops.cast(code, "float32"), Scale()(numbers)])
    outputs = [keras.layers.Dense(1, halved)(joined), keras.layers.Dense(3, "softmax")(joined)]
    rows = {"city": ["Oslo", "Åre", "Rome"] * 10, "a": np.arange(30) / 30, "b": [0.5] * 30}
    rows |= {"y": [1.0, 2.0, 3.0] * 10, "kind": [0, 1, 2] * 10, "w": [1.0, 2.0] * 15}
    frame = spark.read.parquet(str(write(rows, tmp_path / "rows.parquet")))
    one = estimator(store, keras.Model([city, numbers], outputs), epochs=40, sample_weight_col="w")
    one.setParams(feature_cols=["city", "ab"], label_cols=["y", "kind"])
    one.setLoss([own_loss, "sparse_categorical_crossentropy"])
    fitted = Pipeline(stages=[VectorAssembler(inputCols=["a", "b"], outputCol="ab"), one]).fit(
        frame
    )
    fitted.save(str(tmp_path / "pipeline"))
    found = fitted.transform(frame).collect()
    assert [np.argmax(row.kind__output) for row in found] == rows["kind"]
    program = [
        sys.executable,
        "-m",
        "tests.spark.connect_program",
        connect_url,
        "transform",
        tmp_path,
    ]
    result = subprocess.run(program, **PIPES, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == [repr(row.y__output) for row in found]


def interrupt(at):
    class Interrupt(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if int(self.model.optimizer._iterations.numpy()) == at:
                raise KeyboardInterrupt

    return Interrupt()


@pytest.mark.parametrize("at", [6, 19])
def test_the_same_id_goes_on_with_its_callbacks(store, tmp_path, at):
    put(store, rows_of(60))
    put(store, {"x": rows_of(20, 1)["x"], "y": 1 - rows_of(20, 1)["y"]}, "val")
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        keras.callbacks.EarlyStopping(patience=4),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    one = estimator(store, network(keras.layers.Dropout(0.3)), batch_size=10, epochs=20)
    one.setCheckpointCallback(hvd.callbacks.BestModelCheckpoint())
    unbroken = one.setCallbacks(callbacks).fit_on_parquet()
    one.setParams(run_id="r", checkpoint_interval=0)
    with pytest.raises(KeyboardInterrupt):
        one.setCallbacks([*callbacks, interrupt(at)]).fit_on_parquet()
    resumed = one.setCallbacks([*callbacks, interrupt(at - 1)]).fit_on_parquet()
    assert resumed.getHistory() == unbroken.getHistory()
    assert (weights_of(resumed) == weights_of(unbroken)).all()
    assert [line[0] for line in (tmp_path / "log.csv").read_text().split()] == list("e01234")
    # The rows for validation have the opposite labels, so the first epoch is the best.
    losses = resumed.getHistory()["val_loss"]
    assert (len(losses), np.argmin(losses)) == (5, 0)
    x, y = arrays(rows_of(20, 1))
    assert resumed.getModel().evaluate(x, 1 - y, verbose=0) == pytest.approx(losses[0], 1e-5)


def test_one_ranks_wish_stops_all_and_tables_are_shared(store):
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = hvd.rank() == 1 and batch == 2

    put(store, {"x": np.arange(100), "y": np.arange(100) % 2})
    ids = keras.Input((), dtype="int32")
    layer = hvd.DynamicEmbedding(4, sharded=True, name="ids")
    model = keras.Model(ids, keras.layers.Dense(1, "sigmoid")(layer(ids)))
    one = estimator(
        store, model, backend=LocalBackend(2), batch_size=5, epochs=3, callbacks=[Stop()]
    )
    fitted = one.fit_on_parquet()
    assert len(fitted.getHistory()["loss"]) == 1
    assert (len(fitted.getModel().get_layer("ids").table), len(layer.table)) == (30, 0)


def test_a_compiled_subclass_that_is_not_built(store):
    class Net(keras.Model):
        def __init__(self, **keywords):
            super().__init__(**keywords)
            self.last = keras.layers.Dense(1, "sigmoid")

        def call(self, x):
            return self.last(x)

    put(store, rows := rows_of(200))
    model = Net()
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    fitted = estimator(
        store, model, optimizer=None, loss=None, epochs=15, backward_passes_per_step=2
    )
    fitted = fitted.fit_on_parquet()
    assert fitted.getHistory()["accuracy"][-1] > 0.9
    assert fitted.getModel().evaluate(*arrays(rows), verbose=0)[1] > 0.9
    assert not model.built


class Arrays(DataModule):
    def __init__(self, make_dataset, **keywords):
        super().__init__(**keywords)

    def train_data(self):
        x, y = arrays(rows_of(50))
        if not ON_TENSORFLOW:
            return [(x[i : i + 25], y[i : i + 25]) for i in (0, 25)]
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((x, y)).batch(self.train_batch_size)

    def val_data(self):
        return None


@pytest.mark.parametrize("module", [PetastormDataModule, NVTabularDataModule, Arrays])
def test_other_modules_train_as_fit_does(store, module):
    put(store, rows := rows_of(50))
    one = estimator(store, model := network(), continuous_cols=["x"], batch_size=25, epochs=2)
    fitted = one.setShuffle(False).setDataModule(module).fit_on_parquet()
    model.compile(one.getOptimizer(), one.getLoss())
    model.fit(*arrays(rows), 25, 2, 0, shuffle=False)
    np.testing.assert_allclose(weights_of(fitted), weights_of(model), atol=1e-6)


def test_a_sparse_input_gets_sparse_vectors(spark, store):
    width = 1_000_000
    rows = [(Vectors.sparse(width, [i % 2, width - 1 - i], [1, 0.1]), i % 2) for i in range(2000)]
    x = keras.Input((width,), sparse=True)
    one = estimator(store, keras.Model(x, keras.layers.Dense(1, "sigmoid")(x)), batch_size=500)
    one.setParams(memory="100MiB", epochs=2, metrics=["accuracy"])
    assert one.fit(spark.createDataFrame(rows, ["x", "y"])).getHistory()["accuracy"][-1] == 1


def test_dicts_go_by_their_keys_and_lambdas_keep_their_globals(spark, store):
    inputs = {name: keras.Input((1,), name=name) for name in ("user", "item")}
    doubled = keras.layers.Lambda(lambda x: keras.ops.multiply(x, 2))(inputs["user"])
    same = keras.layers.Dense(1, kernel_initializer="ones")(inputs["item"])
    model = keras.Model(inputs, {"price": doubled, "click": same})
    frame = spark.createDataFrame([(3.0, 5.0, 10.0, 5.0)], ["user", "item", "price", "click"])
    one = estimator(store, model, feature_cols=["user", "item"], label_cols=["price", "click"])
    # Not MAE, whose slope at an error of 0 is 1 on JAX.
    fitted = one.setLoss(["mse", "huber"]).setLossWeights([1, 100]).fit(frame)
    assert fitted.getHistory()["loss"] == [(10 - 6) ** 2]
    found = fitted.setOutputCols(["p", "c"]).transform(frame).first()
    assert (found.p, found.c) == (6, 5)
    with pytest.raises(hr.OptionError, match=r"its keys \['item', 'user'\] are not the feature_"):
        one.setFeatureCols(["price", "item"]).fit(frame)


def test_inputs_that_do_not_fit_are_named(store):
    put(store, {"x": [[2**24, 2**24 + 1, 0]] * 2, "y": [0, 1]})
    with pytest.raises(hr.DataError, match="'x' holds ids that its input of type float32"):
        estimator(store, network()).fit_on_parquet()
    with pytest.raises(hr.OptionError, match="feature_cols has 2 columns, but the model has 1"):
        estimator(store, network(), feature_cols=["x", "y"]).fit_on_parquet()
    with pytest.raises(hr.OptionError, match="optimizer is not set"):
        estimator(store, network(), optimizer=None).fit_on_parquet()


# Only TensorFlow has strings, and torch has no sparse inputs.
@pytest.mark.parametrize(
    ("backend", "chosen"), [("torch", "not pipeline and not sparse"), ("jax", "not pipeline")]
)
@pytest.mark.slow
def test_on_the_other_back_ends(backend, chosen):
    line = [sys.executable, "-m", "pytest", "-q", "-k", chosen, __file__]
    result = subprocess.run(line, **PIPES, env=os.environ | {"KERAS_BACKEND": backend}, cwd=ROOT)
    assert result.returncode == 0, result.stdout
