"""An EmbeddingTable's memory, measured in processes of their own."""

import json

import pytest

from tests.python.support import needed_memory, run_script

PRELUDE = """
import hashlib, json, os, sys
import numpy as np
import headrace as hr

def mib(key):
    with open("/proc/self/status") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(key)) / 1024

def growth(work):
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = mib("VmRSS")
    work()
    return mib("VmHWM") - before

def fill(table, first, end):
    for start in range(first, end, len(rows)):
        table.upsert(np.arange(start, start + len(rows)), rows)

def digest(table, count):
    parts = (table.lookup(np.arange(i, i + 10_000)).tobytes() for i in range(0, count, 10_000))
    return hashlib.sha1(b"".join(hashlib.sha1(part).digest() for part in parts)).hexdigest()

rows = np.ones((1 << 15, 32), np.float32)
"""


def measure(code, *arguments):
    return json.loads(run_script(PRELUDE + code, *arguments).stdout)


def test_a_growing_table_takes_little_more_than_its_rows():
    ratios = measure("""
before, table, ratios = mib("VmRSS"), hr.EmbeddingTable(32), []
for first in range(0, 1 << 22, len(rows)):
    fill(table, first, first + 1)
    ratios.append((mib("VmHWM") - before) / (len(table) * 128 / 2**20))
print(json.dumps(ratios[30:]))
""")
    assert 1 < min(ratios) < max(ratios) < 1.4


def test_many_small_tables_are_cheap_and_hold_no_threads():
    grown, threads = measure("""
threads, tables = len(os.listdir("/proc/self/task")), []
def make():
    for _ in range(200):
        tables.append(hr.EmbeddingTable(32))
        tables[-1].upsert(np.arange(100), rows[:100])
        tables[-1].lookup(np.arange(20_000))
print(json.dumps([growth(make), len(os.listdir("/proc/self/task")) - threads]))
""")
    assert grown < 60
    assert threads == 0


def test_saving_and_loading_a_gibibyte_make_no_copy(tmp_path):
    own, saving, to_file, loading = measure(
        """
table = hr.EmbeddingTable(32)
sizes = [growth(lambda: fill(table, 0, 1 << 23))]
sizes += [growth(lambda: table.save(sys.argv[1])), growth(lambda: table.save_to_file(sys.argv[2]))]
del table
sizes.append(growth(lambda: hr.EmbeddingTable.load(sys.argv[1])))
print(json.dumps(sizes))
""",
        tmp_path / "table",
        tmp_path / "pair",
    )
    for path in [*tmp_path.glob("table/*"), *tmp_path.glob("pair*")]:
        path.unlink()
    assert own > 1024
    assert max(saving, to_file, loading - own) < 64


def test_a_table_of_five_times_its_budget_trains_to_the_same_bits(tmp_path):
    code = """
table = hr.EmbeddingTable(64, optimizer=hr.optimizers.Adagrad(), memory=sys.argv[1], threads=2)
random, count = np.random.default_rng(0), 1_650_000
gradients = random.standard_normal((30_000, 64), np.float32)
def train():
    for first in range(0, count, 30_000):
        table.apply_gradients(np.arange(first, first + 30_000), gradients)
    for _ in range(10):
        keys = (count * random.random(30_000) ** 4).astype(np.int64)
        table.apply_gradients(keys, gradients * table.lookup_pooled(keys[None])[0])
print(json.dumps([growth(train), digest(table, count)]))
"""
    (free, expected), (bound, found) = (measure(code, memory) for memory in ("4GiB", "160MiB"))
    assert found == expected
    assert bound < 160 < free / 5


def test_a_budget_too_small_for_the_index_is_refused_and_loses_nothing():
    message, size, intact, grown = measure("""
table = hr.EmbeddingTable(32, memory="48MiB")
found = []
def overfill():
    try:
        fill(table, 0, 1 << 22)
    except hr.ResourceError as error:
        found.append(str(error))
grown = growth(overfill)
intact = all(rows.min() == rows.max() == 1 for _, rows in table.export())
print(json.dumps([*found, len(table), intact, grown]))
""")
    assert f"index more than {size:,} keys" in message
    assert needed_memory(message) > 48 > grown
    assert intact


@pytest.mark.parametrize(("memory", "expected"), [("1GiB", 0), ("40MiB", 3)])
def test_a_forked_child_has_its_own_table_or_an_error(memory, expected):
    status, parents = measure(
        """
table = hr.EmbeddingTable(32, memory=sys.argv[1])
fill(table, 0, 200_000)
if (child := os.fork()) == 0:
    try:
        table.accum(np.arange(len(rows)), rows)
    except hr.OptionError:
        os._exit(3)
    os._exit(int(table.lookup(0)[0] != 2))
status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
print(json.dumps([status, float(table.lookup(np.arange(200_000)).max())]))
""",
        memory,
    )
    assert (status, parents) == (expected, 1)
