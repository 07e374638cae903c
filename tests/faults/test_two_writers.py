"""Two runs on one folder of a store, in the orders that chance would seldom give."""

import json

import pytest

import headrace as hr
from tests.faults.jobs import JOBS, TRANSFORM, Job, prepare, read_model, read_parquet, read_table
from tests.faults.places import Disk, Store
from tests.faults.trial import Baseline
from tests.python import servers

# Its files have the names of only some of the later ones.
EARLIER = Job(f"{TRANSFORM} --partition-on flag", read_parquet)
LATER = Job(f"{EARLIER.words} --output-files 2 --threads 1", read_parquet)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    prepare((disk := Disk(tmp_path_factory.mktemp("writers"))).data)
    with servers.s3(tmp_path_factory.mktemp("server")) as (_, variables, files):
        yield Store(disk, variables, files)


@pytest.fixture(scope="module")
def before(store):
    return Baseline(EARLIER, store, store.root / "before").before


def run_alone(store, before, seed):
    """Return the output, and the numbers of the requests that change the store."""
    store.reset(before)
    with store.start(LATER, seed) as alone:
        assert alone.wait().status == 0, alone.said
    return read_parquet(store.look()), alone.changes()


def check(store, outputs, *runs):
    """Return whether the folder reads as whole."""
    for each in runs:
        assert each.status == 0 or "Error: Another run has " in each.said, each.said
    if (store.look() / "out/_INCOMPLETE").exists():
        assert any("marked as incomplete" in each.said for each in runs)
        with pytest.raises(hr.DataError, match="_INCOMPLETE"):
            read_parquet(store.look())
        return False
    assert read_parquet(store.look()) in outputs
    return True


@pytest.mark.parametrize(
    "other_seed", [pytest.param(1, marks=pytest.mark.slow), 2], ids=["the same job", "another job"]
)
def test_any_change_may_land_after_the_other_run_has_finished(store, before, other_seed):
    (own, changes), (other, _) = (run_alone(store, before, seed) for seed in (1, other_seed))
    assert len(changes) > 10
    for request in changes:
        store.reset(before)
        with store.start(LATER, 1, "pause", request) as slow:
            assert slow.is_held()
            with store.start(LATER, other_seed) as quick:
                assert quick.wait().status == 0, quick.said
            slow.release()
            slow.wait()
        assert check(store, (own, other), slow) or own != other


@pytest.mark.parametrize("other_seed", [1, 2], ids=["the same job", "another job"])
def test_the_last_change_of_a_run_does_not_finish_the_folder_of_another(store, before, other_seed):
    (own, changes), (other, _) = (run_alone(store, before, seed) for seed in (1, other_seed))
    store.reset(before)
    # It has seen no mark, so it starts anew even for the same job.
    with store.start(LATER, other_seed, "pause", changes[0]) as newer:
        assert newer.is_held()
        with store.start(LATER, 1, "pause", changes[-1]) as older:
            assert older.is_held()
            newer.hold_again("PUT .*part-00001")
            assert newer.is_held()
            older.release()
            older.wait()
        newer.release()
        newer.wait()
    assert not check(store, (own, other), older, newer)


def test_a_run_that_finishes_does_not_hide_a_late_upload(store):
    job = Job(f"{TRANSFORM} --output-files 1", read_parquet)
    store.reset()
    with store.start(job, 1, "pause", 0) as older, store.start(job, 2, "pause", 0) as newer:
        for each, last in ((older, "POST .*part-.*uploadId"), (newer, "DELETE .*_INCOMPLETE")):
            assert each.is_held()
            each.hold_again(last)
            assert each.is_held()
        for each in (older, newer):
            each.release()
            each.wait()
    assert not check(store, (), older, newer)


def test_emptied_partitions_do_not_show(store, before):
    store.reset(before)
    with store.start(JOBS["transform"], 1) as plain:
        assert plain.wait().status == 0, plain.said
    with store.start(Job("inspect {to}/out --json", None), 0) as reader:
        assert json.loads(reader.process.communicate()[0])["rows"] == 3000


def test_tidying_an_empty_folder_spares_a_model_that_appears_in_it(store):
    good = Job("train {data}/rows.csv --label y --output {to}/out --num-trees 1", read_model)
    failing = Job(good.words.replace("--label y", "--label absent"), read_model)
    store.reset()
    with store.start(failing, 1) as alone:
        assert alone.wait().status != 0
    # It tries the output first, and tidies it once it has removed its marker.
    unmarked = alone.changes("DELETE .*/out/writer-")[0]
    for request in range(unmarked + 1, unmarked + 10):
        store.reset()
        with store.start(failing, 1, "pause", request) as slow:
            assert slow.is_held()
            with store.start(good, 1) as quick:
                assert quick.wait().status == 0, quick.said
            saved = read_model(store.look())
            slow.release()
            slow.wait()
        assert read_model(store.look()) == saved


def test_a_late_save_without_changes_spares_the_newer_table(store):
    job = Job("save_often", read_table)
    store.reset()
    with store.start(job, 2, "pause", 0) as older:
        assert older.is_held()
        older.hold_again("POST .*manifest-0*2.hr.uploadId")
        assert older.is_held()
        with store.start(job, 1) as newer:
            assert newer.wait().status == 0, newer.said
        saved = read_table(store.look())
        older.release()
        assert "A newer run has taken over" in older.wait().said
    assert read_table(store.look()) == saved
