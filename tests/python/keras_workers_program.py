"""Run by test_horovod.py on two workers, for each back end. Each also trains alone."""

import contextlib
import types

import keras
import numpy as np
import pytest

import headrace as hr
import headrace.keras as hvd

hvd.init()
rank, size = hvd.rank(), hvd.size()
random = np.random.default_rng(0)
X = {"x": random.normal(size=(64, 3)).astype("f"), "id": random.integers(0, 20, 64, np.int32)}
Y = random.normal(size=(64, 1)).astype("f")
FIT = {"shuffle": False, "verbose": 0}
# This rank's half of each batch of 16.
OWN = np.arange(64).reshape(4, size, 8)[:, rank].ravel()
OWN_X, OWN_Y = {name: values[OWN] for name, values in X.items()}, Y[OWN]
Broadcast = hvd.callbacks.BroadcastGlobalVariablesCallback


def make_model(seed, optimizer, rows=None, dropout=0.0):
    keras.utils.set_random_seed(seed)
    inputs = {"x": keras.Input((3,), name="x"), "id": keras.Input((), dtype="int32", name="id")}
    layers = rows() if rows else [keras.layers.Embedding(20, 3)]
    hidden = sum((layer(inputs["id"]) for layer in layers), inputs["x"])
    hidden = keras.layers.Dropout(dropout, seed=seed)(keras.layers.Dense(8, "tanh")(hidden))
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    model.compile(optimizer, "mse")
    return model


def sgd(rate=0.05):
    return keras.optimizers.SGD(rate, momentum=0.9)


def compare(optimize=sgd, plain=None, rows=None, batch=8, tolerance=1e-5, **settings):
    alone = make_model(0, (plain or optimize)(), rows and (lambda: rows(False)))
    expected = alone.fit(X, Y, 16, epochs=2, **FIT).history["loss"]
    optimizer = hvd.DistributedOptimizer(optimize(), **settings)
    model = make_model(rank, optimizer, rows and (lambda: rows(True)))
    callbacks = [Broadcast(0), hvd.callbacks.MetricAverageCallback()]
    losses = model.fit(OWN_X, OWN_Y, batch, epochs=2, callbacks=callbacks, **FIT).history["loss"]
    np.testing.assert_allclose(losses, expected, rtol=tolerance)
    for found, wanted in zip(model.get_weights(), alone.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=tolerance)
        assert np.array_equal(found, hvd.broadcast_object(found))
    return model, alone


def workers_match_one():
    model, _ = compare(lambda: keras.optimizers.Adam(0.01, global_clipnorm=0.5), tolerance=1e-4)
    compare(lambda: sgd(0.025), sgd, op=hvd.Sum, sparse_as_dense=True)
    compare(compression=hvd.Compression.fp16, tolerance=2e-3)
    compare(batch=4, backward_passes_per_step=2, average_aggregated_gradients=True)
    compare(lambda: sgd(0.025), sgd, batch=4, backward_passes_per_step=2)
    compare(lambda: keras.optimizers.LossScaleOptimizer(sgd()))

    model.save(f"{rank}.keras")
    assert "apply" not in vars(keras.models.load_model(f"{rank}.keras").optimizer)
    loaded = hvd.load_model(f"{rank}.keras")
    for each in (model, loaded):
        each.fit(OWN_X, OWN_Y, 8, **FIT)
    for found, wanted in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def two_tables(sharded):
    rule = hr.optimizers.Adagrad(0.1, initial_accumulator=0.1)
    return [hvd.DynamicEmbedding(3, optimizer=rule, seed=i, sharded=sharded) for i in range(2)]


def sharded_layers_match_one():
    model, alone = compare(rows=two_tables)
    np.testing.assert_allclose(model.predict(X, verbose=0), alone.predict(X, verbose=0), atol=1e-5)
    with pytest.raises(hr.OptionError, match=r"keras\.Checkpoint"):
        model.save(f"sharded {rank}.keras")
    model.fit(OWN_X, OWN_Y, 8, callbacks=[hvd.Checkpoint("sharded")], **FIT)
    whole = make_model(5, sgd(), lambda: two_tables(False))
    assert hvd.Checkpoint("sharded").restore(whole) == 1
    assert np.array_equal(whole.predict(X, verbose=0), model.predict(X, verbose=0))
    with pytest.raises(Exception, match="sharded=True"):
        compare(rows=lambda sharded: two_tables(False))


def callbacks_set_the_rate_and_stop_together():
    model, rates = make_model(rank, hvd.DistributedOptimizer(sgd())), []

    class Note(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            rates.append(float(self.model.optimizer.learning_rate.numpy()))

    best = hvd.callbacks.BestModelCheckpoint("loss", filepath=f"best {rank}.keras")
    callbacks = [
        Broadcast(0),
        hvd.callbacks.MetricAverageCallback(),
        hvd.callbacks.LearningRateWarmupCallback(0.16, warmup_epochs=2),
        hvd.callbacks.LearningRateScheduleCallback(0.16, 0.25, start_epoch=2, end_epoch=3),
        hvd.callbacks.LearningRateScheduleCallback(0.16, 0, start_epoch=3),
        keras.callbacks.EarlyStopping("loss", min_delta=1e-4, patience=2),
        best,
        Note(),
    ]
    history = model.fit(OWN_X, OWN_Y, 8, epochs=50, callbacks=callbacks, **FIT).history
    np.testing.assert_allclose(rates[:13], [*np.arange(9, 17) / 100, *[0.04] * 4, 0], rtol=1e-5)
    assert len(history["loss"]) < 8
    assert hvd.allgather_object(history) == [history] * size
    assert best.best == min(history["loss"])


def calls_take_numbers_and_tensors():
    def plain(tensor):
        return keras.ops.convert_to_numpy(tensor).tolist()

    assert plain(hvd.allreduce(rank + 0.5)) == 1
    assert plain(hvd.allreduce(keras.ops.ones(2) * rank, op=hvd.Max)) == [1, 1]
    assert plain(hvd.broadcast(np.array([2**40 + rank]), 1)) == [2**40 + 1]
    assert plain(hvd.allgather(keras.ops.ones(rank + 1) * rank)) == [0, 1, 1]
    assert plain(hvd.reducescatter([1.0, 2.0], op=hvd.Sum)) == [2 + 2 * rank]


def an_old_pass_takes_no_rows_of_the_new_one():
    loader = hvd.Loader({"i": np.arange(32, dtype=np.int32)}, 4)

    def read():  # As Keras does.
        for index in range(loader.num_batches):
            yield loader[index][0]["i"].tolist()

    wanted = list(read())
    commit = hvd.elastic.CommitStateCallback(types.SimpleNamespace(loader=loader), 99)
    commit.set_params({})
    commit.on_train_begin()
    old, new = read(), read()
    next(old), next(old)
    commit.on_epoch_begin(0)
    commit.on_train_batch_end(0)
    loader.on_epoch_begin()
    assert [next(new), next(old), next(new)][::2] == wanted[1:3]


def a_new_state_goes_on_from_the_last_commit():
    class Crash(Exception):
        pass

    def fit(folder, crash_at=None):
        optimizer = hvd.DistributedOptimizer(sgd())
        model = make_model(rank + 1, optimizer, lambda: two_tables(True), dropout=0.3)
        loader = hvd.Loader(X | {"y": Y[:, 0]}, 4, shuffle=True, label="y")
        state = hvd.elastic.KerasState(model, checkpoint=folder, loader=loader, epoch=0, batch=0)

        def crash(batch, logs):
            if 8 * state.epoch + state.batch == crash_at:
                raise Crash

        callbacks = [
            hvd.elastic.UpdateEpochStateCallback(state),
            hvd.elastic.UpdateBatchStateCallback(state),
            hvd.elastic.CommitStateCallback(state, batches_per_commit=2),
            keras.callbacks.LambdaCallback(on_train_batch_end=crash),
        ]

        @hvd.elastic.run
        def train(state):
            model.fit(loader, epochs=3 - state.epoch, callbacks=callbacks, **FIT)

        with contextlib.suppress(Crash):
            train(state)
            return int(optimizer.iterations.numpy()), model.predict(X, verbose=0).tolist()
        state._store.close()

    # Within an epoch, and at the last batch of one.
    assert [fit("broken", step) for step in (3, 16)] == [None, None]
    steps, predicted = fit("broken")
    assert steps == 24
    # On a busy machine, even two unbroken runs on TensorFlow differ in the last bit.
    tolerance = 1e-6 if keras.backend.backend() == "tensorflow" else 0
    np.testing.assert_allclose(predicted, fit("unbroken")[1], rtol=0, atol=tolerance)


workers_match_one()
sharded_layers_match_one()
callbacks_set_the_rate_and_stop_together()
calls_take_numbers_and_tensors()
an_old_pass_takes_no_rows_of_the_new_one()
a_new_state_goes_on_from_the_last_commit()
print("done")
