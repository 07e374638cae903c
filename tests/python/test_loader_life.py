"""Memory, scratch, threads and descriptors over a loader's life, each in a process of its own."""

import json
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from tests.python.support import needed_memory, run_script, script, started

PRELUDE = """
import json, os, sys
import headrace as hr

def status(key):
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(key))

def descriptors():
    return len(os.listdir("/proc/self/fd"))

def scratch_mib():
    paths = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    found = [os.stat(path) for path in paths if os.path.exists(path)]
    return sum(each.st_blocks for each in found if each.st_nlink == 0) / 2048

path, options = sys.argv[1], json.loads(sys.argv[2])
before = status("VmRSS")
"""
ONE_EPOCH = """
rows = total = scratch = 0
for step, (features, _) in enumerate(hr.Loader(path, **options)):
    rows += len(features["c0"])
    total += int(features["c0"].sum())
    scratch = max(scratch, scratch_mib() if step % 10 == 0 else 0)
print(json.dumps([rows, total, (status("VmHWM") - before) / 1024, scratch]))
"""


def measure(code, path, **options):
    return json.loads(run_script(PRELUDE + code, path, json.dumps(options)).stdout)


def write_counting(path, rows, columns, **options):
    values = pa.array(np.arange(rows))
    table = pa.table({f"c{i}": values for i in range(columns)})
    pq.write_table(
        table,
        path,
        row_group_size=rows,
        use_dictionary=False,
        column_encoding="DELTA_BINARY_PACKED",
        **options,
    )
    return path


@pytest.fixture(scope="module")
def giant(tmp_path_factory):
    """One row group that holds ten times the budget."""
    return write_counting(tmp_path_factory.mktemp("giant") / "t", 5_000_000, 26)


@pytest.fixture(scope="module")
def modest(tmp_path_factory):
    return write_counting(tmp_path_factory.mktemp("modest") / "t", 300_000, 8)


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"shuffle": True, "shuffle_pool": 1_250_000}], ids=str
)
def test_a_giant_row_group_stays_inside_the_budget(giant, options):
    rows, total, peak, scratch = measure(
        ONE_EPOCH, giant, batch_size=4096, memory="96MiB", **options
    )
    assert (rows, total) == (5_000_000, 5_000_000 * 4_999_999 // 2)
    assert peak < 96
    held = min(2 * options.get("shuffle_pool", rows), rows)
    assert scratch < 1.05 * held * 26 * 8 / 2**20
    assert scratch > 100 or not options


def test_an_estimators_epochs_over_ten_times_the_budget_stay_flat(giant):
    code = """
from headrace.spark.common.datamodule import LoaderModule

class Plain(LoaderModule):
    def _to_batch(self, columns):
        return int(columns["c0"].sum())

data = Plain(path, None, train_batch_size=4096, loader_options=options).train_data()
batches = iter(data)
epochs = [[sum(next(batches) for _ in range(len(data))), status("VmHWM")] for _ in range(6)]
print(json.dumps([[total, (peak - before) / 1024] for total, peak in epochs]))
"""
    totals, peaks = zip(*measure(code, giant, memory="96MiB"), strict=True)
    assert set(totals) == {5_000_000 * 4_999_999 // 2}
    # The first epoch warms up: on a busy machine its peak can be well under the steady one.
    assert peaks[-1] < min(96, peaks[1] + 8)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("shape", ["wide", "lists", "csv"])
def test_the_figure_of_a_refusal_will_do(tmp_path, shape, shuffle):
    rows = 30_000
    if shape == "wide":
        write_counting(tmp_path / "t", rows, 1000)
    elif shape == "lists":
        items = pa.ListArray.from_arrays(np.arange(rows + 1) * 1000, np.zeros(rows * 1000))
        pq.write_table(pa.table({"c0": np.arange(rows), "l": items}), tmp_path / "t")
    else:
        names = ",".join(f"c{i}" for i in range(300))
        (tmp_path / "t").write_text(names + "".join(f"\n{i}" + ",1.5" * 299 for i in range(rows)))
    data, budget = hr.Dataset(tmp_path / "t"), 26
    len(data)
    with pytest.raises(hr.ResourceError) as refusal:
        next(iter(hr.Loader(data, 512, shuffle=shuffle, memory=f"{budget}MiB")))
    budget = needed_memory(str(refusal.value))
    assert budget < 160
    found, _, peak, _ = measure(
        ONE_EPOCH, tmp_path / "t", batch_size=512, shuffle=shuffle, memory=f"{budget}MiB"
    )
    assert found == rows
    assert peak < budget


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "work",
    ["for _ in loader: pass", "next(iter(hr.Loader(path, 4096, **options)))"],
    ids=["50 epochs", "200 abandoned loaders"],
)
def test_nothing_grows(modest, shuffle, work):
    code = f"""
import gc
gc.disable()
loader = hr.Loader(path, 4096, **options)
idle = status("Threads"), descriptors()
sizes = []
for _ in range({50 if "pass" in work else 200}):
    {work}
    sizes.append(status("VmRSS") / 1024)
print(json.dumps([idle, (status("Threads"), descriptors()), sizes]))
"""
    idle, at_end, sizes = measure(code, modest, shuffle=shuffle, memory="512MiB")
    assert at_end == idle
    assert max(sizes[-10:]) < max(sizes[:10]) + 8


def test_many_loaders_leave_room_for_a_table():
    loaders = [hr.Loader({"x": [1, 2]}, 2) for _ in range(40)]
    assert all(len(list(loader)) == 1 for loader in loaders)
    assert hr.EmbeddingTable(dim=4).lookup([1]).shape == (1, 4)


def test_a_process_ends_amid_an_epoch_and_hears_ctrl_c(giant):
    run_script(PRELUDE + "batches = iter(hr.Loader(path, 64, shuffle=True))", giant, "{}")
    code = "batches = iter(hr.Loader(path, 64, shuffle=True, threads=1, memory='96MiB'))\n"
    code += "print('waiting', flush=True)\nnext(batches)\nprint('too late')"
    with started(script(PRELUDE + code, giant, "{}")) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (out, "KeyboardInterrupt" in err) == ("", True)


def test_a_fork_amid_prefetching_leaves_both_sides_working(modest):
    code = """
loader = hr.Loader(path, 4096, **options)
for _ in range(8):
    batches = iter(loader)
    rows = len(next(batches)[0]["c0"])
    if (child := os.fork()) == 0:
        sys.exit(sum(len(features["c0"]) for features, _ in loader) != 300_000)
    rows += sum(len(features["c0"]) for features, _ in batches)
    assert (rows, os.waitpid(child, 0)[1]) == (300_000, 0)
print("true")
"""
    assert measure(code, modest, shuffle=True, shuffle_pool=1, memory="64MiB")
    assert measure(code, modest)


def test_a_full_disk_is_named_with_its_remedies(giant):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (50 << 20, 50 << 20))
try:
    next(iter(hr.Loader(path, **options)))
except hr.ResourceError as error:
    print(json.dumps(str(error)))
"""
    message = measure(code, giant, shuffle=True, memory="96MiB")
    assert "Free some space" in message
    assert "shuffle_pool" in message


@pytest.mark.parametrize("row_group_size", [100_000, 1000])
def test_lists_that_grow_longer_stay_inside_the_budget(tmp_path, row_group_size):
    offsets = np.maximum(np.arange(60_001) - 2000, 0) * 500
    lists = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1]) % 1000 << 50)
    table = pa.table({"c0": np.arange(60_000), "seen": lists})
    pq.write_table(table, tmp_path / "t", row_group_size=row_group_size)
    rows, _, peak, _ = measure(ONE_EPOCH, tmp_path / "t", batch_size=256, memory="192MiB")
    assert rows == 60_000
    assert peak < 192
