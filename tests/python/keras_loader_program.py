"""Run by test_keras.py once for each back end, since Keras takes one for the life of a process."""

import importlib

import keras
import numpy as np
import pytest

import headrace as hr
from headrace.keras import KerasSequenceLoader, KerasSequenceValidater, Loader

ROWS = 1030
random = np.random.default_rng(0)
x = random.normal(size=(ROWS, 2)).astype("f4")
DATA = hr.Dataset(
    {
        "a": x[:, 0],
        "b": x[:, 1],
        "y": x @ np.float32([2, -1]),
        "w": x[:, 0] > 0,
        "id": np.arange(ROWS),
    }
)
COLUMNS = {"stack": {"x": ["a", "b"]}, "ignore": ["w", "id"]}


def make_model():
    keras.utils.set_random_seed(0)
    inputs = {"x": keras.Input((2,), name="x")}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["x"]))
    model.compile(keras.optimizers.SGD(0.02), "mse", metrics=["mae"])
    return model


def train_by_hand(steps):
    model, loader = make_model(), hr.Loader(DATA, 100, label="y", shuffle=True, **COLUMNS)
    for batch in [batch for _ in range(4) for batch in loader][:steps]:
        model.train_on_batch(*batch)
    return model.get_weights()[0]


def fit_evaluate_and_predict_take_each_batch_once():
    model, loader = make_model(), Loader(DATA, 100, shuffle=True, label="y", **COLUMNS)
    validation = Loader(DATA, 128, label="y", **COLUMNS)
    history = model.fit(loader, epochs=3, validation_data=validation, verbose=0).history
    np.testing.assert_allclose(model.get_weights()[0], train_by_hand(33), rtol=1e-5)
    expected = model.predict({"x": x}, verbose=0)
    validation[0]
    for rows in (
        validation,
        Loader(
            DATA, 100, features="a", stack=COLUMNS["stack"], transform=lambda f, _: {"x": f["x"]}
        ),
    ):
        np.testing.assert_allclose(model.predict(rows, verbose=0), expected, atol=1e-5)
    errors = (expected[:, 0] - x @ np.float32([2, -1])) ** 2
    np.testing.assert_allclose(
        [history["val_loss"][-1], model.evaluate(validation, verbose=0)[0]],
        errors.mean(),
        rtol=1e-3,
    )
    weighted = Loader(
        DATA,
        103,
        label="y",
        weights="w",
        dtypes={"w": "float32"},
        stack={"x": "*"},
        ignore="id",
    )
    np.testing.assert_allclose(
        model.evaluate(weighted, verbose=0)[0], (errors * (x[:, 0] > 0)).mean(), rtol=1e-3
    )


def a_state_from_a_callback_resumes_on_the_next_batch():
    model, loader, saved = make_model(), Loader(DATA, 100, shuffle=True, label="y", **COLUMNS), []

    def save(batch, logs):
        if batch == 6:
            saved.append(loader.state_dict(batch + 1))

    model.fit(
        loader,
        epochs=2,
        callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=save)],
        verbose=0,
    )
    assert [(state["epoch"], state["position"]) for state in saved] == [(0, 700), (1, 700)]
    model, resumed = make_model(), Loader(DATA, 100, shuffle=True, label="y", **COLUMNS)
    for _, batch in zip(
        range(7), hr.Loader(DATA, 100, label="y", shuffle=True, **COLUMNS), strict=False
    ):
        model.train_on_batch(*batch)
    resumed.load_state_dict(saved[0])
    model.fit(resumed, epochs=2, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0], train_by_hand(29), rtol=1e-5)


def short_epochs_go_on_where_the_last_ended():
    for steps, epochs in ((1, 5), (5, 2)):
        model, loader = make_model(), Loader(DATA, 100, shuffle=True, label="y", **COLUMNS)
        model.fit(loader, epochs=epochs, steps_per_epoch=steps, verbose=0)
        np.testing.assert_allclose(model.get_weights()[0], train_by_hand(steps * epochs), rtol=1e-5)


def nvtabulars_classes_work():
    inputs = {"a": keras.Input((), name="a"), "id": keras.Input((), dtype="int64", name="id")}
    embedded = keras.layers.Embedding(ROWS, 1)(inputs["id"])
    model = keras.Model(
        inputs, keras.layers.Dense(1)(keras.ops.expand_dims(inputs["a"], 1) + embedded)
    )
    model.compile("sgd", "mse")
    columns = {"label_names": ["y"], "cat_names": ["id"], "cont_names": ["a"]}
    validation = KerasSequenceLoader(DATA, 500, shuffle=False, **columns)
    history = model.fit(
        KerasSequenceLoader(DATA, 100, **columns),
        epochs=2,
        callbacks=[KerasSequenceValidater(validation)],
        verbose=0,
    ).history
    assert history["val_loss"][1] < history["val_loss"][0]
    np.testing.assert_allclose(
        history["val_loss"][1], model.evaluate(validation, verbose=0), rtol=1e-5
    )


def large_ids_are_exact_or_refused():
    loader = Loader({"id": [2**53 + 1]})
    backend, has_modes = keras.backend.backend(), hasattr(keras.config, "x64_mode")
    if backend == "jax" or (backend == "torch" and has_modes):
        with pytest.raises(hr.DataError, match="KERAS_X64_MODE"):
            loader[0]
        with pytest.raises(hr.DataError, match="KERAS_X64_MODE"):
            Loader({"id": [2**53 + 1]}, transform=lambda features, _: features["id"])[0]
        if has_modes:
            keras.config.set_x64_mode("explicit_x64")
        else:
            importlib.import_module("jax").config.update("jax_enable_x64", True)
    inputs = {"id": keras.Input((), dtype="int64", name="id")}
    model = keras.Model(inputs, keras.layers.Identity()(inputs["id"]))
    assert model.predict(loader, verbose=0).tolist() == [2**53 + 1]


if __name__ == "__main__":
    fit_evaluate_and_predict_take_each_batch_once()
    a_state_from_a_callback_resumes_on_the_next_batch()
    short_epochs_go_on_where_the_last_ended()
    nvtabulars_classes_work()
    large_ids_are_exact_or_refused()
    print(keras.backend.backend())
