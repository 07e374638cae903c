"""The jobs that have no command: python programs.py NAME DATA FOLDER SEED"""

import hashlib
import sys

import numpy as np

import headrace as hr


def digest(table):
    batches = list(table.export())
    keys, rows = (np.concatenate(each) for each in zip(*batches, strict=True))
    order = np.argsort(keys)
    return hashlib.sha256(repr(keys[order].tolist()).encode() + rows[order].tobytes()).hexdigest()


def fit_workflow(data, folder, seed):
    ids = ["city", "count"] >> hr.ops.Categorify(freq_threshold=seed + 1)
    means = ids >> hr.ops.TargetEncoding("y", kfold=3)
    numbers = ["a", "b"] >> hr.ops.FillMedian() >> hr.ops.Normalize()
    workflow = hr.Workflow(ids + means + numbers + ["y"])
    workflow.fit(data, checkpoint=f"{folder}/run", checkpoint_interval=0).save(f"{folder}/out")


def learn(table, step, seed, keys=300):
    draws = np.random.default_rng([seed, step])
    ids = draws.integers(0, 10 * keys, keys)
    ids = ids.astype(str) if table.options["key_dtype"] == "string" else ids
    table.remove(ids[:10])
    table.apply_gradients(ids, table.lookup(ids) - 1)


def train_tables(data, folder, seed):
    """It goes on after a failed save, as a job of a week would."""
    users = hr.EmbeddingTable(4, optimizer=hr.optimizers.Adam(0.1), max_size=900)
    words = hr.EmbeddingTable(2, optimizer=hr.optimizers.Adagrad(0.1), key_dtype="string")
    with hr.TableCheckpoint(f"{folder}/run", {"users": users, "words": words}) as checkpoint:
        if extras := checkpoint.restore():
            print("Resuming from step", int(extras["step"]), file=sys.stderr)
            assert extras["digest"].decode() == digest(users) + digest(words)
        for step in range(int(extras["step"]) if extras else 0, 6):
            learn(users, step, seed)
            learn(words, step, seed)
            both = digest(users) + digest(words)
            try:
                checkpoint.save({"step": b"%d" % (step + 1), "digest": both.encode()})
            except (hr.IoError, hr.ResourceError) as error:
                print("Not saved:", error, file=sys.stderr)
    users.save(f"{folder}/out")


def save_often(data, folder, seed):
    """Each save but the first has no new part."""
    table = hr.EmbeddingTable(4, optimizer=hr.optimizers.SGD(0.1))
    with hr.TableCheckpoint(f"{folder}/out", {"users": table}) as checkpoint:
        learn(table, 0, seed)
        for _ in range(seed):
            checkpoint.save()


def spill_table(data, folder, seed):
    memory = "64MiB" if "://" in folder else "32MiB"
    table = hr.EmbeddingTable(256, optimizer=hr.optimizers.SGD(0.1), memory=memory)
    for step in range(8):
        learn(table, step, seed, keys=4000)
    table.save(f"{folder}/out")


def write_tfra(data, folder, seed):
    table = hr.EmbeddingTable(4, optimizer=hr.optimizers.SGD(0.1))
    learn(table, 0, seed)
    table.save_to_file(f"{folder}/out", buffer_size=100)


if __name__ == "__main__":
    name, data, folder, seed = sys.argv[1:]
    try:
        globals()[name](data, folder, int(seed))
    except hr.Error as error:
        sys.exit(f"Error: {error}")
