"""Run by test_keras_forests.py, since Keras takes one back end for the life of a process."""

import os
import pathlib
import pickle
import signal
import sys
import threading
import time
import tracemalloc
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headrace as hr
from headrace.keras import (
    AdvancedArguments,
    FeatureSemantic,
    FeatureUsage,
    GradientBoostedTreesModel,
    RandomForestModel,
    Task,
    _forest_staging,
    core,
    pd_dataframe_to_tf_dataset,
)
from tests.python.pages import blocks
from tests.python.support import fingerprint, make_table, manifests

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf

# What TF-DF's defaults are to the engine.
BOOSTING = {"learning_rate": 0.1, "subsample": 1, "colsample_bytree": 1, "min_examples": 5}
BOOSTING |= {"colsample_bynode": 1, "l2": 0, "max_depth": 5, "seed": 123456, "label": "__LABEL"}


def rows(label="binary", count=1500, seed=0):
    table = make_table(count, seed, label)
    y = table.pop("y")
    x = {name: each.astype("f4") if each.dtype == float else each for name, each in table.items()}
    return x, np.unique(y, return_inverse=True)[1] if label == "multiclass" else y


X, Y = rows()


def boosted(**arguments):
    return GradientBoostedTreesModel(**{"num_trees": 20, "verbose": 0, **arguments})


def fitted(model, *data, **keywords):
    model.fit(*(data or (X, Y)), **keywords)
    return model


def to_numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def arguments_mean_what_they_do_in_tfdf():
    learner = hr.GradientBoostedTrees(num_trees=20, early_stopping_rounds=30, **BOOSTING)
    expected = learner.train(X | {"__LABEL": Y}, quiet=True)
    assert_allclose(fitted(boosted()).predict(X), expected.predict_proba(X)[:, 1:], rtol=1e-6)

    def leaves(kind=GradientBoostedTreesModel, **arguments):
        model = fitted(kind(num_trees=1, verbose=0, **arguments))
        return len(np.unique(model.predict(X)))

    assert [leaves(max_depth=2), leaves(max_depth=3)] == [2, 4]
    assert leaves(RandomForestModel, max_depth=2) == 2
    assert leaves(growing_strategy="BEST_FIRST_GLOBAL", max_num_nodes=7) == 7
    assert leaves(min_examples=1000) == 1
    whole = {"bootstrap_training_dataset": False, "num_candidate_attributes": -1, "verbose": 0}
    one, three = (fitted(RandomForestModel(num_trees=n, max_depth=3, **whole)) for n in (1, 3))
    assert_allclose(one.predict(X), three.predict(X), rtol=1e-6)
    long = {"num_trees": 150, "shrinkage": 0.5}
    sizes = [
        (len(inspector.training_logs()), inspector.num_trees())
        for mode in ("LOSS_INCREASE", "MIN_LOSS_FINAL", "NONE")
        for inspector in [fitted(boosted(early_stopping=mode, **long)).make_inspector()]
    ]
    best = sizes[0][1]
    assert sizes == [(best + 30, best), (150, best), (150, 150)]


def what_is_unsupported_raises_and_what_only_tuned_warns_once():
    for arguments, message in [
        ({"split_axis": "SPARSE_OBLIQUE"}, "split_axis='SPARSE_OBLIQUE' is not supported"),
        ({"hyperparameter_template": "benchmark_rank1"}, "only better_default"),
        ({"sampling_method": "GOSS"}, "only RANDOM, NONE"),
        ({"loss": "POISSON"}, "needs task=Task.REGRESSION"),
        ({"max_depth": 1}, "from 2 to 16"),
        ({"max_num_nodes": 9}, "needs growing_strategy"),
        ({"task": Task.RANKING}, "go together"),
        ({"learning_rate": 0.1}, "Did you mean shrinkage"),
        ({"num_trees": 0}, "num_trees"),
    ]:
        with pytest.raises(hr.OptionError, match=message):
            boosted(**arguments)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(2):
            boosted(sorting_strategy="IN_NODE", use_hessian_gain=True, split_axis="AXIS_ALIGNED")
    assert [(str(each.message)[:30], each.filename) for each in said] == [
        ("sorting_strategy has no effect", __file__)
    ]
    with pytest.raises(hr.OptionError, match="not trained"):
        boosted().predict(X)
    with pytest.raises(hr.DataError, match=r"Row 1: the label is .* task=Task\.REGRESSION"):
        boosted().fit(X, Y + 0.5)
    with pytest.raises(hr.DataError, match="names 'price'"):
        boosted(features=[FeatureUsage("price")]).fit(X, Y)
    with pytest.raises(hr.DataError, match="Batch 2 of the training data differs in 'a'"):
        boosted().fit(iter([(X, Y), (X | {"a": X["a"][:9]}, Y)]))


def predictions_and_metrics_have_tfdfs_shapes():
    model = fitted(boosted())
    model.compile(["accuracy", keras.metrics.AUC(name="auc")])
    own = model.forest.evaluate(X | {"__LABEL": Y})
    logs = model.evaluate(X, Y, verbose=0, return_dict=True)
    assert list(logs) == ["loss", "accuracy", "auc"]
    assert_allclose(list(logs.values()), [own[n] for n in ("log_loss", "accuracy", "auc")], 2e-3)
    both = AdvancedArguments(predict_single_probability_for_binary_classification=False)
    assert_array_equal(fitted(boosted(advanced_arguments=both)).predict(X)[:, 1:], model.predict(X))

    x, y = rows("multiclass")
    forest = fitted(RandomForestModel(num_trees=10, verbose=0), x, y + 1)
    forest.compile(metrics=["accuracy"])
    scores = forest.predict(x)
    assert (scores.shape, scores.dtype, scores[:, 0].any()) == ((1500, 4), np.float32, False)
    hits = np.mean(scores.argmax(axis=1) == y + 1)
    assert 0.8 < hits == pytest.approx(forest.evaluate(x, y + 1, verbose=0)[1])
    assert 0.6 < forest.make_inspector().evaluation().accuracy < hits
    forest.summary(print_fn=(lines := []).append)
    assert "Number of trees: 10" in lines
    assert lines[-6].endswith("%  a")

    x, y = rows("regression")
    model = fitted(boosted(task=Task.REGRESSION), x, y)
    errors, weights = model.predict(x)[:, 0] - y, np.arange(1500) % 3
    loss = model.evaluate(x, y, sample_weight=weights, verbose=0)
    assert loss == pytest.approx(np.average(errors**2, weights=weights), 1e-4)
    model.compile(loss="mae")
    assert model.evaluate(x, y, verbose=0) == pytest.approx(np.abs(errors).mean(), 1e-4)


def weights_features_and_groups_reach_the_engine():
    by_row = fitted(boosted(), sample_weight=np.where(Y, 4.0, 1.0)).predict(X)
    assert by_row.mean() > fitted(boosted()).predict(X).mean() + 0.05
    assert_allclose(fitted(boosted(), class_weight={0: 1, 1: 4}).predict(X), by_row, atol=0.02)

    usages = [FeatureUsage("count", FeatureSemantic.CATEGORICAL), FeatureUsage("b", monotonic=-1)]
    model = fitted(boosted(features=usages, exclude_non_specified_features=True))
    roles = {each["name"]: each["role"] for each in model.forest.describe()["features"]}
    assert roles == {"b": "numerical", "count": "categorical"}
    steps = np.diff(model.predict({"b": np.linspace(-3, 3, 99), "count": np.full(99, 30)})[:, 0])
    assert steps.max() <= 0 > steps.min()

    x, y = X | {"user": np.arange(1500) // 10}, np.digitize(X["a"], [0, 1])
    ranker = fitted(boosted(task=Task.RANKING, ranking_group="user"), x, y)
    assert ranker.predict(X).shape == (1500, 1)
    assert ranker.evaluate(x, y, verbose=0) < -0.95


def a_forest_is_a_layer():
    matrix = np.stack([X["a"], X["count"].astype("f4")], axis=1)
    before, after = keras.layers.Rescaling(-2.0), keras.layers.Rescaling(100.0)
    model = boosted(preprocessing=before, postprocessing=after)
    inputs = keras.Input((2,))
    outer = keras.Model(inputs, model(inputs) + 1)
    expected = 100 * fitted(boosted(), -2 * matrix, Y).predict(-2 * matrix)
    assert_allclose(fitted(model, matrix, Y).predict(matrix), expected, rtol=1e-6)
    assert_allclose(to_numpy(model(matrix)), expected, rtol=1e-6)
    outer.save("outer.keras")
    for each in (outer, keras.models.load_model("outer.keras")):
        assert_allclose(each.predict(matrix, 500, verbose=0), expected + 1, rtol=1e-6)
    with_text = fitted(boosted())
    assert_array_equal(to_numpy(with_text(X)), with_text.predict(X))


def every_way_to_save_restores_the_forest():
    def make():
        return boosted(features=[FeatureUsage("count", FeatureSemantic.CATEGORICAL)], max_depth=4)

    model = make()
    model.compile(metrics=["accuracy"])
    expected, logs = fitted(model).predict(X), model.evaluate(X, Y, verbose=0)
    for path in ("model.keras", "folder"):
        model.save(path)
        loaded = keras.models.load_model(path)
        assert loaded.evaluate(X, Y, verbose=0) == logs
        assert fingerprint(fitted(loaded).forest) == fingerprint(model.forest)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    model.save_weights("model.weights.h5")
    with pytest.raises(ValueError, match="forest for classification"):
        boosted(task=Task.REGRESSION).load_weights("model.weights.h5")
    with pytest.raises(hr.OptionError, match="old format"):
        model.save("model.h5")
    model.save_own_variables = None  # So that writing fails halfway.
    with pytest.raises(TypeError):
        model.save_weights("model.weights.h5")
    (fresh := make()).load_weights("model.weights.h5")
    assert_array_equal(fresh.predict(X), expected)


def model_checkpoint_saves_on_the_way():
    checkpoint = keras.callbacks.ModelCheckpoint
    for kind, more in [(GradientBoostedTreesModel, {"subsample": 0.7}), (RandomForestModel, {})]:

        def make(trees, kind=kind, more=more):
            return kind(num_trees=trees, verbose=0, **more)

        folder, validation = kind.__name__, rows(seed=1)
        callbacks = [
            checkpoint(folder + "/{epoch}.keras"),
            checkpoint(folder + "/{batch}.weights.h5", save_weights_only=True, save_freq=5),
        ]
        if callbacks[1]._last_batch_seen == 0:  # Keras 3.12 does not count the first batch.
            callbacks[1]._last_batch_seen = -1
        (model := make(12)).compile(metrics=["accuracy"])
        history = model.fit(X, Y, callbacks, validation_data=validation, epochs=2).history
        names = ["1.keras", "10.weights.h5", "2.keras", "5.weights.h5"]
        assert sorted(os.listdir(folder)) == names
        assert history["num_trees"] == [6, 12]
        last = [history["val_loss"][-1], history["val_accuracy"][-1]]
        assert last == model.evaluate(*validation, verbose=0)
        (from_weights := make(12)).load_weights(f"{folder}/10.weights.h5")
        from_file = keras.models.load_model(f"{folder}/1.keras")
        for each, trees in [(from_file, 6), (from_weights, 10), (model, 12)]:
            unbroken = fitted(make(trees), validation_data=validation)
            assert_array_equal(each.predict(X), unbroken.predict(X))

    stopping = keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)
    model = boosted(early_stopping="NONE")
    history = model.fit(X, Y, [stopping], validation_data=(X, 1 - Y), epochs=10).history
    assert (history["num_trees"], model.make_inspector().num_trees()) == ([2, 4], 2)
    history = boosted(num_trees=9000, shrinkage=0.5).fit(X, Y, [keras.callbacks.Callback()]).history
    assert len(history["val_loss"]) == 1


def a_folder_resumes_only_the_same_run():
    fitted(boosted(temp_directory="first"))
    longer = fitted(boosted(num_trees=30, cache_path="first"))
    assert fingerprint(longer.forest) == fingerprint(fitted(boosted(num_trees=30)).forest)
    with pytest.raises(hr.SnapshotError, match="already has 30 trees, but num_trees is 20"):
        fitted(boosted(temp_directory="first"), epochs=4)
    with pytest.raises(hr.SnapshotError, match="other data"):
        boosted(num_trees=30, temp_directory="first").fit(X, 1 - Y)
    fitted(boosted(temp_directory="first", try_resume_training=False))
    fitted(boosted(temp_directory="first", discard_checkpoint=True), epochs=2)
    with pytest.warns(UserWarning, match="cannot resume without a folder"):
        fitted(boosted(try_resume_training=True))


def a_stream_is_not_held():
    def stream():
        for seed in range(100):
            x = np.random.default_rng(seed).random((10_000, 16), "f4")
            yield x, x[:, 3] > 0.5

    (abandoned := pathlib.Path("scratch/headrace-batches-old")).mkdir(parents=True)
    (abandoned / "in-use").touch()
    model = boosted(num_trees=1, max_depth=2, scratch="scratch")
    tracemalloc.start()
    model.fit(stream())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.num_training_examples == 1_000_000
    assert peak < 64e6 / 2
    assert os.listdir("scratch") == []
    assert model.make_inspector().variable_importances()["SUM_SCORE"][0][0].name == "data.3"


def datasets_give_the_model_of_their_rows():
    frame = pd.DataFrame(X | {"y": np.array(["no", "yes"])[Y], "w": 1.0 + Y})
    frame["city"] = frame["city"].where(frame.index % 7 > 0).astype("category")
    frame = frame.rename(columns={"a": "a b"})
    dataset = pd_dataframe_to_tf_dataset(frame, "y", weight="w", batch_size=128)
    x = frame.drop(columns=["y", "w"]).rename(columns={"a b": "a_b"})
    expected = fitted(boosted(), x, Y, sample_weight=1.0 + Y).predict(x)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_forest_staging, "_PIECE_BYTES", 20_000)
        model = fitted(boosted(), dataset)
    assert_array_equal(model.predict(dataset), expected)
    in_graph = dataset.map(lambda inputs, *_: model(inputs))
    assert_array_equal(np.concatenate(list(in_graph)), expected)
    for wrong, error, message in [
        (dataset.repeat(), hr.DataError, "never ends"),
        (dataset.unbatch(), hr.DataError, r"Call batch\(\)"),
        (pd_dataframe_to_tf_dataset(frame), hr.DataError, "no labels"),
        (pd_dataframe_to_tf_dataset(frame, "w", Task.REGRESSION), hr.OptionError, "one task"),
    ]:
        with pytest.raises(error, match=message):
            model.fit(wrong)
    assert fitted(model, dataset.repeat(), steps_per_epoch=3).num_training_examples == 384


def ragged_tensors_are_sets_and_sparse_ones_have_gaps():
    texts = [""] * 100 + ["good day", "bad day", "day", "a very good one"] * 100
    y = np.array(["good" in text for text in texts])
    words = tf.strings.split(texts)
    gaps = tf.sparse.from_dense(np.float32(y)[:, None])
    as_set = {"features": [FeatureUsage("x", FeatureSemantic.CATEGORICAL_SET)]}
    for x, arguments in [(words, {}), (words.to_sparse(), as_set), (gaps, {})]:
        dataset = tf.data.Dataset.from_tensor_slices(({"x": x}, y)).batch(100)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_forest_staging, "_PIECE_BYTES", 1)
            model = fitted(boosted(**arguments), dataset)
        assert_array_equal(model.predict(dataset)[:, 0] > 0.5, y)
        assert_array_equal(tf.function(model)({"x": x}), model.predict(dataset))


def the_page_runs():
    exec(blocks("keras-forests.md", "python"), {})


def long_fit(*callbacks, **arguments):
    x, y = rows(count=200)
    _forest_staging._PIECE_BYTES = 1
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(100)
    options = {"num_trees": 100_000, "early_stopping": "NONE", "max_depth": 2, "subsample": 0.5}
    model = GradientBoostedTreesModel(scratch="scratch", **options, **arguments)
    model.fit(dataset, callbacks=[keras.callbacks.ModelCheckpoint("latest.keras"), *callbacks])
    return model, x, y


def killed():
    def kill_after_checkpoints(old):
        while len(manifests(folder) - old) < 2:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGKILL)

    def on_epoch_begin(epoch, logs):
        if epoch == 7:  # From 32,000 trees to 64,000.
            assert list(pathlib.Path("scratch").glob("*/*/*.parquet"))
            old = manifests(folder)
            threading.Thread(target=kill_after_checkpoints, args=[old], daemon=True).start()

    folder = pathlib.Path("run/working_cache")
    deployment = core.YggdrasilDeploymentConfig(
        try_resume_training=True, cache_path="run", resume_training_snapshot_interval_seconds=0.01
    )
    advanced = AdvancedArguments(yggdrasil_deployment_config=deployment)
    long_fit(keras.callbacks.LambdaCallback(on_epoch_begin), advanced_arguments=advanced)


def resumed():
    assert keras.models.load_model("latest.keras").make_inspector().num_trees() >= 32_000
    model, x, y = long_fit(temp_directory="run", resume_training_snapshot_interval_seconds=60)
    options = {
        "max_depth": 1,
        "subsample": 0.5,
        "validation_ratio": 0.1,
        "early_stopping_rounds": 0,
    }
    learner = hr.GradientBoostedTrees(num_trees=100_000, **BOOSTING | options)
    unbroken = learner.train(x | {"__LABEL": y}, quiet=True, threads=1)
    assert model.make_inspector().num_trees() == 100_000
    for each in (model, keras.models.load_model("latest.keras")):
        assert_array_equal(each.forest.predict_proba(x), unbroken.predict_proba(x))
        assert each.forest.history == unbroken.history


def checks():
    predictions_and_metrics_have_tfdfs_shapes()
    a_forest_is_a_layer()
    every_way_to_save_restores_the_forest()
    if BACKEND == "tensorflow":
        arguments_mean_what_they_do_in_tfdf()
        what_is_unsupported_raises_and_what_only_tuned_warns_once()
        weights_features_and_groups_reach_the_engine()
        model_checkpoint_saves_on_the_way()
        a_folder_resumes_only_the_same_run()
        a_stream_is_not_held()
        datasets_give_the_model_of_their_rows()
        ragged_tensors_are_sets_and_sparse_ones_have_gaps()
        the_page_runs()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print(BACKEND)
