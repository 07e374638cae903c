"""Run by test_keras.py once for each back end, in an empty folder."""

import keras
import numpy as np
import pytest

import headrace as hr
from headrace.keras import Checkpoint, DynamicEmbedding, Loader

random = np.random.default_rng(0)
X = {"item": random.integers(1, 50, 200), "history": random.integers(0, 50, (200, 20))}
Y = np.float32(X["item"] % 3)
FIT = {"batch_size": 64, "shuffle": False, "verbose": 0}


def make_model(dense=False):
    """An item and a history share a table. Key 0 pads the history."""
    optimizer = hr.optimizers.Adagrad(0.1, initial_accumulator=0.1)
    table = hr.EmbeddingTable(6, optimizer=optimizer)
    inputs = {name: keras.Input(X[name].shape[1:], dtype="int64", name=name) for name in X}
    if dense:
        # Not an Embedding, whose gradients for a repeated key TensorFlow squares one by one.
        matrix = keras.layers.Dense(6, use_bias=False, name="rows")
        matrix.build((None, 50))
        matrix.set_weights([table.lookup(range(50))])

        def rows(keys):
            return matrix(keras.ops.one_hot(keys, 50))

        counts = keras.ops.cast(keras.ops.expand_dims(inputs["history"] > 0, 2), "float32")
        item, history = rows(inputs["item"]), keras.ops.sum(rows(inputs["history"]) * counts, 1)
    else:
        item = DynamicEmbedding(table=table, name="rows")(inputs["item"])
        history = DynamicEmbedding(table=table, combiner="sum", padding_key=0, name="bag")(
            inputs["history"]
        )
    head = keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(0))
    model = keras.Model(inputs, head(item * 10 * (history + 1)))
    model.compile(keras.optimizers.Adagrad(0.1, epsilon=1e-20), "mse")
    return model


def rows_of(model):
    return model.get_layer("rows").table.lookup(range(50))


def two_features_on_one_table_train_as_a_dense_table_does():
    ours, dense = make_model(), make_model(dense=True)
    for model in (ours, dense):
        model.fit(X, Y, epochs=2, validation_data=(X, Y), **FIT)
    np.testing.assert_allclose(rows_of(ours), dense.get_layer("rows").get_weights()[0], atol=1e-4)
    table = ours.get_layer("rows").table
    assert (table.step, len(table)) == (8, 49)
    return ours


def a_saved_model_has_its_tables(model):
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert loaded.get_layer("rows").table is loaded.get_layer("bag").table
    np.testing.assert_array_equal(loaded.predict(X, verbose=0), model.predict(X, verbose=0))
    for each in (model, loaded):
        each.fit(X, Y, **FIT)
    np.testing.assert_array_equal(rows_of(loaded), rows_of(model))
    model.save_weights("model.weights.h5")
    with pytest.raises(ValueError, match="do not hold the table"):
        make_model().load_weights("model.weights.h5")


@keras.saving.register_keras_serializable()
class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.rows, self.head = DynamicEmbedding(4), keras.layers.Dense(1)

    def call(self, keys):
        return self.head(self.rows(keys))


def a_subclassed_model_loads_and_weights_without_rows_are_noticed(functional):
    model = Subclassed()
    model.compile("sgd", "mse")
    model.fit(X["item"], Y, **FIT)
    model.save("subclassed.keras")
    loaded = keras.saving.load_model("subclassed.keras")
    np.testing.assert_array_equal(*(each.predict(X["item"], verbose=0) for each in (model, loaded)))
    fresh = make_model()
    fresh.set_weights(functional.get_weights())
    with pytest.raises(Exception, match=r"layer 'rows' is empty.*came without its table"):
        fresh.predict(X, verbose=0)


def a_frozen_layer_leaves_its_table_to_the_others(model):
    table = model.get_layer("rows").table
    step = table.step
    DynamicEmbedding(table=table, trainable=False)
    model.compile("sgd", "mse")
    model.fit(X, Y, **FIT)
    assert table.step == step + 4


def a_checkpoint_resumes_to_the_same_bits():
    for epochs, done in ((2, 0), (3, 2)):
        model, checkpoint = make_model(), Checkpoint("run")
        assert checkpoint.restore(model) == done
        model.fit(X, Y, epochs=epochs, initial_epoch=done, callbacks=[checkpoint], **FIT)
    unbroken = make_model()
    unbroken.fit(X, Y, epochs=3, **FIT)
    np.testing.assert_array_equal(rows_of(model), rows_of(unbroken))


def the_loaders_lists_are_bags_and_a_frozen_table_stays():
    data = {"seen": [[1, 2], [], [3], [2, 2, 4]], "y": np.float32([1, 0, 1, 0])}
    inputs = {
        name: keras.Input((), dtype="int64", name=name)
        for name in ("seen__values", "seen__offsets")
    }
    for trainable in (True, False):
        layer = DynamicEmbedding(3, combiner="mean", trainable=trainable)
        model = keras.Model(
            inputs, keras.layers.Dense(1)(layer(inputs["seen__values"], inputs["seen__offsets"]))
        )
        model.compile("sgd", "mse")
        model.fit(Loader(data, 2, label="y"), verbose=0)
        assert len(layer.table) == 4 * trainable
    with pytest.raises(hr.OptionError, match="'int64'"):
        layer(keras.Input((2,)))
    backend = keras.backend.backend()
    if backend == "jax" or (backend == "torch" and hasattr(keras.config, "x64_mode")):
        with pytest.warns(UserWarning, match="32 bits"):
            layer(keras.Input((2,), dtype="int64"))
    elif backend == "torch":
        ids, large = np.array([2**53, 2**53 + 1]), DynamicEmbedding(2)
        found = keras.ops.convert_to_numpy(large(keras.ops.convert_to_tensor(ids)))
        np.testing.assert_array_equal(found, large.table.lookup(ids))
        assert (found[0] != found[1]).any()
    else:
        words = DynamicEmbedding(2, key_dtype="string")
        found = words(keras.ops.convert_to_tensor(["a", "é"], "string"))
        np.testing.assert_array_equal(found, words.table.lookup(["a", "é"]))


if __name__ == "__main__":
    trained = two_features_on_one_table_train_as_a_dense_table_does()
    a_saved_model_has_its_tables(trained)
    a_frozen_layer_leaves_its_table_to_the_others(trained)
    a_checkpoint_resumes_to_the_same_bits()
    the_loaders_lists_are_bags_and_a_frozen_table_stays()
    a_subclassed_model_loads_and_weights_without_rows_are_noticed(trained)
    print(keras.backend.backend())
