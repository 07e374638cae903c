"""Threads, workers, memory, crashes and the cut into files change only a workflow's time."""

import os
import shutil
import signal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import ops
from tests.python.jobs import ENVIRONMENT, launch_script, said_by
from tests.python.support import (
    MIB,
    needed_memory,
    resumed_step,
    run_script,
    script,
    started,
    wait_for_checkpoints,
)
from tests.python.workflows import files_in, fingerprint_of, fitted, make_clicks, make_graph

FIT = """
import sys, headrace as hr
from tests.python.workflows import fingerprint_of, make_graph
resources = dict(checkpoint=sys.argv[2], checkpoint_interval=0) if sys.argv[2:] else {}
print(fingerprint_of(hr.Workflow(make_graph()).fit(sys.argv[1], **resources)))
"""

GROWTH = """
import sys, headrace as hr
from headrace import ops
def status(key):
    return next(int(l.split()[1]) * 1024 for l in open("/proc/self/status") if l.startswith(key))
data, output, graph, memory = sys.argv[1:]
workflow, resources = hr.Workflow(eval(graph)), dict(memory=memory, threads=2)
before = status("VmRSS")
workflow.fit(data, **resources).transform(data).to_parquet(output, **resources)
print(status("VmHWM") - before, workflow.describe()["fingerprint"])
"""


def cut_into_files(table, folder, cuts, **options):
    folder.mkdir()
    for i, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        pq.write_table(table[start:end], folder / f"{i}.parquet", **options)
    return folder


@pytest.fixture(scope="module")
def clicks():
    return make_clicks(120_000, users=100_000)


@pytest.fixture(scope="module")
def files(clicks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks") / "cut"
    return cut_into_files(clicks, folder, [1, 1, 33_333, 90_001], row_group_size=7001)


@pytest.fixture(scope="module")
def expected(clicks):
    return fingerprint_of(fitted(clicks, threads=1))


def grouping():
    kept = ["user", "item", "price", "row"] >> ops.Filter(hr.col("row") != 7)
    lags = kept["price"] >> ops.DifferenceLag("item", shift=[1, -2])
    aggs = {"price": ["mean", "std", "median"], "price_difference_lag_1": "sum", "item": "list"}
    groups = kept + lags >> ops.Groupby("user", sort_cols="price", aggs=aggs)
    return (groups["item_list"] >> ops.Categorify()) + (
        groups - "item_list" - "user" >> ops.Normalize()
    )


@pytest.mark.parametrize("make", [make_graph, grouping])
@pytest.mark.parametrize("writing", [{}, {"shuffle": True, "output_files": 3}], ids=str)
def test_the_workflow_and_its_files_are_the_same_bits(clicks, files, tmp_path, make, writing):
    results = []
    for data, resources in [
        (clicks, {"threads": 1}),
        (files, {"threads": 5}),
        (files, {"memory": "80MiB"}),
        (files, {"workers": 3}),
    ]:
        workflow = fitted(data, make(), **resources)
        workflow.save(tmp_path / "all/workflow")
        workflow.transform(data).to_parquet(tmp_path / "all/out", **writing, **resources)
        results.append(files_in(tmp_path / "all"))
        shutil.rmtree(tmp_path / "all")
    assert len(results[0]) >= 5
    assert results[1:] == results[:1] * 3


@pytest.mark.parametrize(
    "options", [{"row_group_size": 17_000}, {"dictionary_pagesize_limit": 5000}, {}], ids=str
)
def test_text_gives_the_same_ids_from_any_dictionaries(tmp_path, options):
    """The last two have a dictionary that gives out, and one that is too large to be kept."""
    random = np.random.default_rng(0)
    spellings = pa.array(["7", "7.0", " 7", "", "unused", "x", "TRUE", "true"])
    codes = pa.array(
        random.choice([0, 1, 2, 3, 5, 6, 7], 150_000), mask=random.random(150_000) < 0.1
    )
    many = pa.array(random.integers(0, 99_999, 150_000)).cast(pa.string())
    table = pa.table({"a": pa.DictionaryArray.from_arrays(codes, spellings), "b": many, "c": many})
    pq.write_table(table, tmp_path / "t.parquet", **options)
    graph = ([["a", "b"], "c"] >> ops.Categorify()) + (["c"] >> ops.Rename(name="raw"))
    results = []
    for data in (table, tmp_path / "t.parquet"):
        rows = hr.Dataset(data).sample(0.9)
        workflow = fitted(rows, graph)
        results.append((fingerprint_of(workflow), pa.table(workflow.transform(rows))))
    assert results[0] == results[1]


def test_every_rank_of_a_job_gets_the_workflow_whatever_its_instruction_set(files, expected):
    result = launch_script(2, FIT, files, env={"HEADRACE_SIMD": "scalar"})
    assert [said_by(rank, result.stdout) for rank in (0, 1)] == [expected] * 2


def test_ranks_with_different_graphs_are_refused(files):
    code = """
    import os, sys, headrace as hr
    hr.Workflow(["user"] >> hr.ops.Categorify(int(os.environ["HEADRACE_RANK"]))).fit(sys.argv[1])
    """
    assert "digest of the workflow" in launch_script(2, code, files, status=1).stderr


def test_a_killed_fit_goes_on_to_the_same_workflow_with_other_workers(files, expected, tmp_path):
    checkpoint, steps = tmp_path / "checkpoint", []
    for count in (2, 4, 9):
        with started(script(FIT, files, checkpoint), env=ENVIRONMENT) as process:
            assert wait_for_checkpoints(checkpoint, process, count)
            process.send_signal(signal.SIGKILL)
            steps.append(resumed_step(process.communicate()[1]))
    assert 0 == steps[0] < steps[1] < steps[2]
    with pytest.raises(hr.SnapshotError, match="workflow"):
        fitted(files, ["user"] >> ops.Categorify(), checkpoint=checkpoint)
    with pytest.raises(hr.SnapshotError, match="rows"):
        fitted(files / "3.parquet", checkpoint=checkpoint)
    result = launch_script(2, FIT, files, checkpoint)
    assert resumed_step(result.stderr) > steps[2]
    assert said_by(1, result.stdout) == expected


@pytest.fixture(scope="module")
def many_keys(tmp_path_factory):
    """The keys alone take more than the budget."""
    numbers = np.random.default_rng(0).integers(0, 3_000_000, 1_500_000)
    keys = pc.binary_join_element_wise("k" * 60, pa.array(numbers).cast(pa.string()), "")
    path = tmp_path_factory.mktemp("keys") / "keys.parquet"
    pq.write_table(pa.table({"key": keys, "x": numbers % 1000}), path, use_dictionary=False)
    yield path
    path.unlink()


@pytest.mark.parametrize(
    "graph",
    [
        "['key'] >> ops.Categorify()",
        "['key'] >> ops.TargetEncoding('x')",
        "['key', 'x'] >> ops.Groupby('key', aggs=['list', 'sum'])",
        "['key'] >> ops.JoinExternal(data, on='key', drop_duplicates_ext=True)",
    ],
)
def test_more_keys_than_fit_stay_within_the_budget(many_keys, tmp_path, graph):
    budget, results = 88 * MIB, []
    for memory in (budget, 2048 * MIB):
        growth, fingerprint = run_script(GROWTH, many_keys, tmp_path, graph, memory).stdout.split()
        assert (int(growth) < budget) == (memory == budget), growth
        results.append((fingerprint, files_in(tmp_path)))
    assert results[0] == results[1]
    shutil.rmtree(tmp_path)


def test_too_small_a_budget_is_refused_with_one_that_would_do(files, expected):
    with pytest.raises(hr.ResourceError) as refusal:
        fitted(files, memory="1MiB")
    assert fingerprint_of(fitted(files, memory=needed_memory(str(refusal.value)) * MIB)) == expected


def test_a_wide_workflow_holds_few_files_open():
    random = np.random.default_rng(0)
    table = {f"c{i}": random.integers(0, 10**12, 40_000) for i in range(60)}
    before = len(os.listdir("/proc/self/fd"))
    workflow = fitted(table, ["c*"] >> ops.Categorify())
    assert len(os.listdir("/proc/self/fd")) < before + 5
    assert len(ops.get_embedding_sizes(workflow)) == 60
