"""A table on a GPU has the CPU's bits and formats, and a full GPU costs it nothing."""

import contextlib
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import headrace as hr
from headrace._device import to_device
from tests.python.gpus import LIBRARIES, DeviceCaller, only_emulated
from tests.python.support import PIPES, ROOT
from tests.python.tables import OPTIMIZERS, contents, train

CASES = [
    *(
        {"optimizer": optimizer, "value_dtype": dtype, "initializer": initializer}
        for optimizer in OPTIMIZERS
        for dtype, initializer in [
            ("float32", "uniform"),
            ("float16", "normal"),
            ("bfloat16", "zeros"),
        ]
    ),
    {"optimizer": OPTIMIZERS[1], "min_count": 3, "max_age": 4},
    {"optimizer": OPTIMIZERS[2], "min_count": 2, "max_size": 300},
    {"optimizer": OPTIMIZERS[3], "max_size": 200, "eviction": "lfu", "max_age": 17},
]


def exercise(table, seed, rounds=16):
    """Return the bytes of all that it has answered."""
    random, seen = np.random.default_rng(seed), []
    for _ in range(rounds):
        count = int(random.choice([0, 1, 60, 2000]))
        keys = (3000 * random.random(count) ** 2).astype(np.int64) * 10**15
        # Down to the smallest halves, and with zeros of either sign.
        sizes = random.choice([0, 1e-7, 1e-3, 1], (count, table.dim))
        values = (random.standard_normal((count, table.dim)) * sizes).astype(np.float32)
        offsets = np.sort([0, *random.integers(0, count + 1, 40), count])
        pooling = {"combiner": random.choice(["sum", "mean", "sqrtn"])}
        if random.random() < 0.5:
            pooling["weights"] = random.random(count, np.float32)
        action = random.choice(["apply_gradients", "pooled", "upsert", "accum", "remove"])
        if action == "pooled":
            gradients = random.standard_normal((41, table.dim), np.float32)
            table.apply_pooled_gradients(keys, offsets, gradients, **pooling)
        elif action == "remove":
            table.remove(keys[::3])
        else:
            getattr(table, action)(keys, values)
        keys = keys[::-1] + random.integers(0, 2, count)
        answers = table.lookup(keys), table.lookup_pooled(keys, offsets, **pooling)
        seen.append((*(each.tobytes() for each in (*answers, table.contains(keys))), len(table)))
    return seen, contents(table), table.step


@pytest.mark.parametrize("case", range(len(CASES)))
def test_every_call_gives_the_bits_of_the_cpu_and_a_table_moves_between_them(case, tmp_path):
    dim = [7, 16, 1, 34][case % 4]
    cpu = hr.EmbeddingTable(dim, **CASES[case])
    gpu = hr.EmbeddingTable(dim, **CASES[case], device="cuda")
    assert (cpu.device, gpu.device) == ("cpu", "cuda:0")
    assert exercise(DeviceCaller(gpu), case) == exercise(cpu, case)
    # Going on shows that the slots, the counts and the candidates have come along.
    cpu.save(tmp_path / "cpu")
    gpu.save(tmp_path / "gpu")
    expected = exercise(cpu, case + 100, 8)
    assert exercise(hr.EmbeddingTable.load(tmp_path / "gpu"), case + 100, 8) == expected
    moved = hr.EmbeddingTable.load(tmp_path / "cpu", device="cuda")
    assert exercise(moved, case + 100, 8) == expected


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_kind_of_float_is_narrowed_as_on_the_cpu(dtype):
    values = np.random.default_rng(0).integers(0, 2**32, (2**14, 9), np.uint32).view("f4")
    values[:2, 0] = np.inf, -np.inf
    tables = [hr.EmbeddingTable(9, value_dtype=dtype, device=each) for each in ("cpu", "cuda")]
    for table in tables:
        table.upsert(np.arange(len(values)), values)
    assert contents(tables[0]) == contents(tables[1])


def test_a_table_of_many_slabs_saves_only_its_changes_until_a_key_is_removed(tmp_path):
    def saved_bytes():
        before = set(tmp_path.iterdir())
        table.save(tmp_path)
        assert contents(hr.EmbeddingTable.load(tmp_path, device="cuda")) == contents(table)
        return sum(path.stat().st_size for path in set(tmp_path.iterdir()) - before)

    table = hr.EmbeddingTable(64, optimizer=hr.optimizers.Adagrad(), device="cuda")
    train(table, range(3), 9000, 30_000)
    whole = saved_bytes()
    assert whole > 6 << 20
    train(table, [3], 100)
    assert saved_bytes() < whole / 50
    table.remove([0, 1])
    assert saved_bytes() > whole * 0.9


def test_it_loads_the_removals_in_a_save_of_changes(tmp_path):
    table = hr.EmbeddingTable(3, optimizer=OPTIMIZERS[0], min_count=2)
    train(table, range(9)).save(tmp_path)
    table.remove(range(0, 2000, 50))
    table.save(tmp_path)
    loaded = hr.EmbeddingTable.load(tmp_path, device="cuda")
    assert contents(train(loaded, [9])) == contents(train(table, [9]))


def test_tfras_files_and_redis_take_it(tmp_path, redis_uri):
    options = {"dim": 300, "optimizer": OPTIMIZERS[3]}
    gpu = train(hr.EmbeddingTable(**options, device="cuda"), range(4))
    gpu.export_tfra(tmp_path, "users")
    gpu.copy_to(redis_uri)
    assert contents(hr.EmbeddingTable.load(redis_uri)) == contents(gpu)
    again = hr.EmbeddingTable(**options, device="cuda")
    again.import_tfra(tmp_path)
    again.step = gpu.step
    assert contents(train(again, [4])) == contents(train(gpu, [4]))


def test_keys_that_come_and_go_take_no_more_room():
    table = hr.EmbeddingTable(4, device="cuda", device_memory="4MiB")
    for first in range(0, 200_000, 2000):
        table.upsert(np.arange(first, first + 2000), np.full((2000, 4), first))
        table.remove(np.arange(first - 2000, first))
    assert len(table) == 2000
    assert (table.lookup(np.arange(first, first + 2000)) == first).all()


def fill_until_refused(table, message):
    """Return the error, once the table has been seen to be as it was before that call."""
    twin = hr.EmbeddingTable(**table.options)
    for first in range(0, 10**6, 1500):
        # Half of them have rows, which a call that got half way would change.
        keys, gradients = np.arange(first - 1500, first + 1500), np.ones((3000, table.dim))
        try:
            table.apply_gradients(keys, gradients)
        except hr.ResourceError as error:
            refusal = str(error)
            break
        twin.apply_gradients(keys, gradients)
    assert re.search(message, refusal)
    assert len(table) > 3000
    assert (contents(table), table.step) == (contents(twin), twin.step)
    return refusal


@pytest.mark.parametrize("optimizer", OPTIMIZERS[1:3], ids=["Adagrad", "RowwiseAdagrad"])
def test_device_memory_bounds_it_and_a_full_table_can_be_saved_and_emptied(optimizer, tmp_path):
    table = hr.EmbeddingTable(64, optimizer=optimizer, device="cuda", device_memory="12MiB")
    refusal = fill_until_refused(table, "Set device_memory to")
    assert len(table) * 64 * 4 < 12 << 20
    table.save(tmp_path)
    with pytest.raises(hr.ResourceError, match="device_memory"):
        hr.EmbeddingTable.load(tmp_path, device="cuda", device_memory="4MiB")
    enough = re.search(r"to (\w+) or more", refusal)[1]
    assert len(hr.EmbeddingTable.load(tmp_path, device="cuda", device_memory=enough)) == len(table)
    table.remove(np.arange(3000))
    table.apply_gradients(np.arange(-4000, -2000), np.ones((2000, 64)))


@pytest.mark.parametrize("memory", ["7MiB", "8MiB", "9MiB", "11MiB"])
def test_a_table_that_fills_its_budget_resumes_and_replaces_its_keys_within_it(memory, tmp_path):
    def add(table, first):
        table.upsert(np.arange(first, first + 1000), np.full((1000, 8), first))

    table = hr.EmbeddingTable(8, device="cuda", device_memory=memory)
    with contextlib.suppress(hr.ResourceError):
        for first in range(0, 10**6, 1000):
            add(table, first)
    before = contents(table)
    assert 30_000 < len(before) == first < 200_000
    checkpoint = hr.TableCheckpoint(tmp_path, {"t": table})
    checkpoint.save()
    checkpoint.restore()
    assert contents(table) == before
    for oldest in range(0, 30_000, 1000):
        table.remove(np.arange(oldest, oldest + 1000))
        add(table, first + oldest)
    assert contents(table).keys() == set(range(30_000, first + 30_000))

    bounded = hr.EmbeddingTable(8, max_size=first - 1000, device="cuda", device_memory=memory)
    for start in range(0, 2 * first, 1000):
        add(bounded, start)


@only_emulated
def test_a_full_gpu_is_a_clear_error_and_changes_nothing():
    code = """if True:
        import headrace as hr
        from tests.python.test_gpu_table import fill_until_refused
        table = hr.EmbeddingTable(64, optimizer=hr.optimizers.Adam(), device="cuda")
        fill_until_refused(table, "GPU 0 is full: it lacks")
    """
    env = os.environ | {"HEADRACE_EMULATED_GPU_BYTES": str(16 << 20)}
    subprocess.run([sys.executable, "-c", code], env=env, cwd=ROOT, check=True)


def test_arrays_of_another_library_come_and_go_by_dlpack():
    class Foreign:
        def __init__(self, values):
            self.array, self.streams = to_device(np.asarray(values), 0), []

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __dlpack__(self, *, stream):
            self.streams.append(stream)
            return self.array.__dlpack__(stream=stream)

    table, keys = hr.EmbeddingTable(2, device="cuda"), Foreign([[3, 4]])
    table.upsert(keys, [[[1, 2], [3, 4]]])
    rows = table.lookup(keys)
    assert keys.streams == [1, 1]
    assert (rows.shape, rows.dtype, rows.__dlpack_device__()) == ((1, 2, 2), "float32", (2, 0))
    assert "dltensor_versioned" in repr(rows.__dlpack__(max_version=(1, 0)))
    table.accum([[4, 3]], rows)
    assert table.lookup_pooled(keys).numpy().tolist() == [[8, 12]]
    assert [bool(table.contains(Foreign([key]))) for key in (3, 5)] == [True, False]
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(rows)
    with pytest.raises(hr.DataError, match="keys are of type int32, but on a GPU must be int64"):
        table.lookup(Foreign(np.int32([1])))
    with pytest.raises(hr.DataError, match="on a GPU, but must be on the host"):
        hr.EmbeddingTable(2).lookup(keys.array)


@only_emulated
def test_an_array_of_another_gpu_is_refused():
    with pytest.raises(hr.DataError, match="on cuda:0, but the table is on cuda:1"):
        hr.EmbeddingTable(2, device=1).lookup(to_device(np.arange(2), 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "must be 'cpu', 'cuda' or"),
        ({"device": "cuda:"}, "must be 'cpu', 'cuda' or"),
        ({"device": "cuda:99"}, "CUDA finds only"),
        ({"device": "cuda", "key_dtype": "string"}, "has int64 keys"),
        ({"device": "cuda", "backend": "redis://127.0.0.1:1/t"}, "either in Redis or on a GPU"),
        ({"device": "cuda", "device_memory": "1MiB"}, "Set device_memory to"),
        ({"device_memory": "1GiB"}, "but device is not"),
    ],
)
def test_wrong_options_are_explained(options, message):
    with pytest.raises(hr.Error, match=message):
        hr.EmbeddingTable(4, **options)


@only_emulated
def test_the_contract_holds_under_thread_sanitizer():
    runtime = subprocess.check_output(["c++", "-print-file-name=libtsan.so"], text=True).strip()
    env = os.environ | {
        "HEADRACE_CUDA_PLUGIN": str(LIBRARIES / "libheadrace_emulated_cuda_tsan.so"),
        "LD_PRELOAD": runtime,
        # At a fork, Arrow's allocator holds more locks than the search for deadlocks can count.
        "TSAN_OPTIONS": "halt_on_error=1 detect_deadlocks=0",
        # Only the emulated GPU is instrumented, so the order among these threads would not show.
        "OPENBLAS_NUM_THREADS": "1",
    }
    tests = ["tests/python/test_table_contract.py", __file__]
    chosen = "gpu_arrays or bits_of_the_cpu or come_and_go or many_slabs"
    line = [sys.executable, "-m", "pytest", "-qs", "-pno:cacheprovider", *tests, "-k", chosen]
    result = subprocess.run(line, **PIPES, env=env, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 40
