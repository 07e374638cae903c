"""Run by test_horovod.py on three workers, in an empty folder."""

import numpy as np
import pytest
import tensorflow as tf
from headrace.tensorflow.keras.callbacks import MetricAverageCallback

import headrace as hr
import headrace.keras
import headrace.tensorflow as hvd
import headrace.tensorflow.keras as of_keras

assert of_keras.DistributedOptimizer is headrace.keras.DistributedOptimizer
assert of_keras.callbacks.MetricAverageCallback is MetricAverageCallback
hvd.init()
rank, size = hvd.rank(), hvd.size()
random = np.random.default_rng(0)
X, Y = random.normal(size=(2, 5, 12, 4)).astype("f")
IDS = random.integers(0, 9, (5, 12))


def make_variables(seed):
    draws = np.random.default_rng(seed)
    shapes = {"rows": (9, 4), "matrix": (4, 4), "unused": (1,)}
    return {name: tf.Variable(draws.normal(size=x).astype("f")) for name, x in shapes.items()}


def train(mode, rows, wrap):
    is_alone = rows == slice(None)
    own = make_variables(0 if is_alone else rank)
    optimizer = tf.keras.optimizers.SGD(0.1, momentum=0.5)
    optimizer.build([own["rows"], own["matrix"]])

    @mode
    def step(x, ids, y, is_first):
        if is_first and not is_alone:
            hvd.broadcast_variables(own.values(), root_rank=0)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                (tf.tanh((x + tf.gather(own["rows"], ids)) @ own["matrix"]) - y) ** 2
            )
        gradients = wrap(tape).gradient(loss, own)
        assert gradients.pop("unused") is None
        optimizer.apply_gradients([(gradients[name], own[name]) for name in ("rows", "matrix")])

    for index in range(5):
        step(X[index, rows], IDS[index, rows], Y[index, rows], index == 0)
    return np.concatenate([each.numpy().ravel() for each in own.values()])


def the_tape_matches_one_worker(mode):
    expected = train(mode, slice(None), lambda tape: tape)
    for settings, tolerance in [
        ({}, 1e-6),
        ({"sparse_as_dense": True, "gradient_predivide_factor": 2.0}, 1e-6),
        ({"compression": hvd.Compression.fp16}, 1e-3),
    ]:
        rows = slice(4 * rank, 4 * rank + 4)
        found = train(mode, rows, lambda tape, s=settings: hvd.DistributedGradientTape(tape, **s))
        np.testing.assert_allclose(found, expected, atol=tolerance)
        assert np.array_equal(found, hvd.broadcast_object(found))


def calls_work_and_have_gradients(mode):
    @mode
    def results():
        slices = tf.IndexedSlices(tf.constant([[3.0]]), tf.constant([rank // 2]), [2, 1])
        return [
            hvd.allreduce(tf.constant(2**60 + rank), op=hvd.Sum),
            tf.cast(hvd.allreduce(tf.constant([rank], tf.bfloat16)), tf.float32),
            *hvd.grouped_allreduce([rank, [1.0 * rank]], op=hvd.Max),
            tf.convert_to_tensor(hvd.allreduce(slices)),
            hvd.allgather(tf.fill([rank], rank)),
            hvd.broadcast(rank == 1, 1),
            *hvd.alltoall(tf.fill([3 * rank], rank), [rank] * 3),
            hvd.reducescatter(tf.range(4.0) * rank),
            hvd.size_op(),
        ]

    assert [each.numpy().tolist() for each in results()] == [
        *(3 * 2**60 + 3, [1], 2, [2], [[2], [1]], [1, 2, 2], True, [1, 2, 2], [0, 1, 2]),
        *([[0, 1], [2], [3]][rank], 3),
    ]

    def gradient(call):
        @mode
        def compute(own):
            with tf.GradientTape() as tape:
                tape.watch(own)
                result = call(own)
                loss = tf.reduce_sum(result * (rank + 1) * tf.cumsum(tf.ones_like(result)))
            return tape.gradient(loss, own)

        return compute(tf.ones(3)).numpy().tolist()

    assert gradient(lambda x: hvd.allreduce(x, op=hvd.Sum)) == [6, 12, 18]
    assert gradient(hvd.allgather) == [2 * (3 * rank + i) for i in (1, 2, 3)]
    assert gradient(lambda x: hvd.broadcast(x, 1)) == [2 * i * (rank == 1) for i in (1, 2, 3)]
    assert gradient(hvd.alltoall) == [(rank + 1) * i for i in (1, 2, 3)]
    assert gradient(lambda x: hvd.reducescatter(x, op=hvd.Sum)) == [1, 2, 3]
    assert [int(hvd.allreduce(1, op=hvd.Sum)) for _ in range(rank + 1)] == [3, 2, 1][: rank + 1]
    assert int(mode(hvd.join)()) == 2


def a_graph_makes_independent_calls_in_one_order():
    @tf.function
    def many():
        slow = [tf.reduce_mean(tf.random.uniform([(i + rank) % 3 * 300_000 + 1])) for i in range(9)]
        return [hvd.allreduce(tf.fill([i], float(i)) + 0 * slow[i]) for i in range(9)]

    for _ in range(5):
        assert [each.numpy().tolist() for each in many()] == [[i] * i for i in range(9)]


def a_state_outlives_its_variables():
    for start in (0, 1):
        variable = tf.Variable(float(rank))
        state = hvd.elastic.TensorFlowState([variable], checkpoint="state", step=0)
        state.sync()
        assert (state.step, variable.numpy()) == (start, 5 * start)
        variable.assign_add(5)
        state.step += 1
        state.commit()
        del state
    with pytest.raises(hr.SnapshotError, match="bury"):
        hvd.elastic.TensorFlowState([variable], checkpoint="state", step=0).commit()


for mode in (lambda function: function, tf.function):
    the_tape_matches_one_worker(mode)
    calls_work_and_have_gradients(mode)
a_graph_makes_independent_calls_in_one_order()
a_state_outlives_its_variables()
print("done")
