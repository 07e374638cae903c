"""Which rows come when: ranks, shuffling, epochs and saved states."""

import itertools
import json
import pickle
import random

import numpy as np
import pytest

import headrace as hr
from tests.python.support import write


def ids(batches):
    return [features["id"].tolist() for features, _ in batches]


def joined(loaders, steps=None):
    """Return the global batches. `zip` fails if the ranks differ in their steps."""
    own = [ids(itertools.islice(loader, steps)) for loader in loaders]
    return [list(itertools.chain(*step)) for step in zip(*own, strict=True)]


def ranks(data, global_batch, workers, **options):
    return [
        hr.Loader(data, global_batch // workers, rank=rank, workers=workers, **options)
        for rank in range(workers)
    ]


def files_of(folder, sizes, suffix="parquet"):
    for i, part in enumerate(np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])):
        write({"id": part}, folder / f"{i:02}.{suffix}")
    return hr.Dataset(folder)


@pytest.mark.parametrize("shuffle", [False, True])
def test_uneven_files_give_every_rank_the_same_steps(tmp_path, shuffle):
    data = files_of(tmp_path, [90, 100, 110, 121])
    expected = joined(ranks(data, 84, 1, shuffle=shuffle))
    assert sorted(itertools.chain(*expected)) == list(range(421))
    for workers in (2, 3, 4, 7):
        loaders = ranks(data, 84, workers, shuffle=shuffle)
        assert {len(loader) for loader in loaders} == {len(expected)}
        assert joined(loaders) == expected
        assert {loader.global_rows for loader in loaders} == {len(expected[-1])}
    assert [len(batch) for batch in expected] == [84, 84, 84, 84, 42, 43]
    assert [len(batch) for batch in joined(ranks(data, 84, 7, drop_last=True))] == [84] * 5


@pytest.mark.parametrize("seed", range(20))
def test_a_state_resumes_on_other_ranks_and_other_files(tmp_path, seed):
    draw = random.Random(seed)
    sizes = [draw.randrange(20, 9000) for _ in range(draw.randrange(1, 6))]
    options = {"shuffle": seed % 4 > 0, "seed": seed, "shuffle_buffer": draw.choice([100, 10**5])}
    options |= {"shuffle_pool": draw.choice([1, 10**5]), "shuffle_lanes": draw.choice([1, 2, 16])}
    size = 12 * draw.randrange(2, 90)
    unbroken = ranks({"id": np.arange(sum(sizes))}, size, 1, **options)
    expected = [joined(unbroken) for _ in range(3)]

    first = ranks(files_of(tmp_path / "a", sizes), size, draw.choice([1, 2, 3]), **options)
    assert joined(first) == expected[0]
    stop = draw.randrange(1, len(expected[1]) + 1)
    assert joined(first, stop) == expected[1][:stop]
    (text,) = {json.dumps(loader.state_dict()) for loader in first}
    assert len(text) < 250

    second = ranks(
        files_of(tmp_path / "b", sizes[::-1], "csv"), size, draw.choice([1, 4, 6]), **options
    )
    for loader in second:
        loader.load_state_dict(json.loads(text))
    if stop < len(expected[1]):
        assert joined(second) == expected[1][stop:]
    assert joined(second) == expected[2]


@pytest.mark.parametrize(("rows", "pool"), [(200_000, None), (2**21, None), (3_000_001, 500_000)])
@pytest.mark.parametrize("classes", [2, 10])
def test_sorted_labels_spread_less_than_twice_as_much_as_a_perfect_shuffle(rows, pool, classes):
    position = np.arange(rows) / rows
    labels = position > 0.73 if classes == 2 else (position * classes).astype(int) == 3
    loader = hr.Loader(
        {"y": labels}, 4096, label="y", shuffle=True, drop_last=True, shuffle_pool=pool
    )
    rates = [batch.mean() for _ in range(2) for _, batch in loader]
    assert np.std(rates) < 2 * np.sqrt(labels.mean() * (1 - labels.mean()) / 4096)


@pytest.mark.parametrize("rows", [1000, 300_000])
def test_epochs_and_seeds_differ_and_repeat(rows):
    data = hr.Dataset({"id": np.arange(rows)})
    loader = hr.Loader(data, 500, shuffle=True, seed=1)
    first, second = ids(loader), ids(loader)
    assert len(set(first[0]) & set(second[0])) < 300
    assert loader.epoch == 2
    loader.set_epoch(1)
    assert ids(loader) == second
    assert (
        ids(hr.Loader(data, 500, shuffle=True, seed=1))
        == first
        != ids(hr.Loader(data, 500, shuffle=True, seed=2))
    )


def test_iterating_again_gives_a_whole_epoch_and_a_look_costs_none():
    def make():
        return hr.Loader({"id": np.arange(100)}, 10, shuffle=True)

    unbroken, loader = make(), make()
    epochs = [ids(unbroken) for _ in range(5)]
    assert ids([next(iter(loader))]) == epochs[0][:1]
    assert ids(loader) == epochs[0]
    abandoned = iter(loader)
    assert ids(itertools.islice(abandoned, 2)) == epochs[1][:2]
    assert ids(loader) == epochs[2]
    with pytest.raises(hr.OptionError, match="two loaders"):
        next(abandoned)
    # A loop over next(iter(loader)) must not train on one batch for ever.
    assert ids(next(iter(loader)) for _ in range(3)) == [epochs[3][0], epochs[3][0], epochs[4][0]]


def test_a_copy_goes_on_where_the_loader_is(tmp_path):
    loader = hr.Loader(files_of(tmp_path, [100]).head(90), 10, shuffle=True)
    batches = iter(loader)
    next(batches)
    assert ids(pickle.loads(pickle.dumps(loader))) == ids(batches)


def test_a_state_of_something_else_is_refused():
    data = {"id": np.arange(100)}
    state = hr.Loader(data, shuffle=True).state_dict()
    for other, options, changes, message in [
        ({"id": np.arange(101)}, {}, {}, "100 rows, and this one has 101"),
        ({"id": np.arange(100) + 1}, {}, {}, "other first rows"),
        (data, {"seed": 5}, {}, "seed was 0, and it is now 5"),
        (data, {"shuffle": False}, {}, "shuffle was true"),
        (data, {}, {"version": 2}, "Upgrade"),
        (data, {}, {"epoch": -1}, "not the state"),
        (data, {}, {"position": 100}, "only 100 rows"),
    ]:
        with pytest.raises(hr.Error, match=message):
            hr.Loader(other, **{"shuffle": True} | options).load_state_dict(state | changes)


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_the_rank_is_that_of_the_running_job(monkeypatch, names):
    for name, value in zip(names, "13", strict=True):
        monkeypatch.setenv(name, value)
    data = {"id": np.arange(12)}
    assert ids(hr.Loader(data, 2)) == [[2, 3], [8, 9]]
    assert len(hr.Loader(data, 2, workers=1)) == 6


def test_setting_the_epoch_of_a_loaded_state_keeps_its_place():
    loader = hr.Loader({"id": np.arange(100)}, 10, shuffle=True)
    state = loader.state_dict() | {"epoch": 3, "position": 40}
    for epoch, steps in ((3, 6), (4, 10)):
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert len(ids(loader)) == steps
    loader.set_epoch(3)
    assert len(ids(loader)) == 10


def test_neighbouring_rows_go_to_different_ranks():
    data = hr.Dataset({"id": np.arange(1 << 19)})
    for rank in range(4):
        rows = np.concatenate(ids(hr.Loader(data, 4096, shuffle=True, rank=rank, workers=4)))
        assert 0.1 < np.mean(rows >= 15 << 15) * 4 < 0.4
