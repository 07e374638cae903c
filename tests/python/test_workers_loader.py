"""The ranks of a running job take equal steps, and together have each row once."""

import os

import numpy as np
import pytest

import headrace as hr
from tests.python.support import write


def ids_by_step(folder, batch_size):
    seed = 5 + int(os.environ.get("HOROVOD_RANK", 0))
    loader = hr.Loader(folder, batch_size, shuffle=True, seed=seed)
    return [features["id"].tolist() for _ in range(2) for features, _ in loader]


@pytest.mark.parametrize(
    ("sizes", "workers"), [((1000, 10, 0), 3), ((90,), 4), ((3,), 4), ((130, 700, 65), 2)]
)
def test_the_job_gives_the_rank_and_rank_0_the_seed(sizes, workers, tmp_path):
    for index, end in enumerate(np.cumsum(sizes)):
        ids = np.arange(end - sizes[index], end)
        write({"id": ids}, tmp_path / f"{index}.parquet", row_group_size=100)
    by_rank = hr.run(ids_by_step, (tmp_path, 8), num_proc=workers)
    joined = [[each for batch in step for each in batch] for step in zip(*by_rank, strict=True)]
    assert joined == ids_by_step(tmp_path, 8 * workers)
    first_epoch = joined[: len(joined) // 2]
    assert sorted(each for step in first_epoch for each in step) == list(range(sum(sizes)))


def test_workers_that_each_bring_their_own_rows_are_refused():
    def work():
        own = {"id": np.arange(10) + 10 * int(os.environ["HOROVOD_RANK"])}
        with pytest.raises(hr.OptionError, match="rank=0 and workers=1"):
            hr.Loader(own, 5, shuffle=True)
        return len(hr.Loader(own, 5, shuffle=True, rank=0, workers=1))

    assert hr.run(work, num_proc=2) == [2, 2]
