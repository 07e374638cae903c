"""Run by test_table_tfra.py in an environment that has TFRA: `write` or `read`, in this folder."""

import os
import sys

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

KEYS = np.int64([0, -1, 2**31, 2**63 - 1, *range(1, 50)])
WORDS = ["", "short", "k" * 22]
GRADIENTS = np.random.default_rng(0).standard_normal((len(KEYS), 4), np.float32)


def variable(name, key_dtype=tf.int64, shards=1):
    devices = ["/CPU:0"] * shards
    return de.get_variable(name, key_dtype, dim=4, devices=devices)


def write():
    users = variable("users", shards=2)
    shadow = de.shadow_ops.ShadowVariable(users, name="shadow")
    optimizer = de.DynamicEmbeddingOptimizer(tf.keras.optimizers.legacy.Adam(0.1))

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(de.shadow_ops.embedding_lookup(shadow, KEYS) * GRADIENTS)
        optimizer.apply_gradients(zip(tape.gradient(loss, [shadow]), [shadow], strict=True))
        return users.lookup(KEYS).numpy()

    step()
    saved = step()
    slots = [optimizer.get_slot(shadow, name).params for name in ("m", "v")]
    words, long = variable("words", tf.string), variable("long", tf.string)
    words.upsert(WORDS, np.float32([[1] * 4, [2] * 4, [3] * 4]))
    long.upsert(["k" * 23], np.ones((1, 4), np.float32))
    for each in (users, *slots, words, long):
        each.save_to_file_system("written")
    stepped = step()
    (m,) = (slot.lookup(KEYS).numpy() for slot in slots if slot.name.endswith("m"))
    np.savez("write", keys=KEYS, gradients=GRADIENTS, saved=saved, stepped=stepped, m=m)


def read():
    users, m, words = variable("users", shards=3), variable("users/m"), variable("words", tf.string)
    users.load_from_file_system_with_restore_function("ours")
    m.load_from_file_system("ours")
    words.load_from_file_system("ours")
    np.savez("read", rows=users.lookup(KEYS), m=m.lookup(KEYS), words=words.lookup(WORDS))


{"write": write, "read": read}[sys.argv[1]]()
