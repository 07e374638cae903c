"""Horovod's API. The checks are in the programs, since every worker must make them."""

import pytest

from tests.python.jobs import launch_program, said_by


def assert_passes(workers, name, folder, **variables):
    variables |= {"KERAS_HOME": str(folder)}
    flags = ["--stall-timeout", 120]
    result = launch_program(workers, name, flags=flags, cwd=folder, env=variables)
    assert [said_by(rank, result.stdout)[-4:] for rank in range(workers)] == ["done"] * workers


@pytest.mark.parametrize("name", ["torch_calls", "torch_training", "tensorflow_workers"])
def test_on_three_workers(name, tmp_path):
    assert_passes(3, name, tmp_path, KERAS_BACKEND="tensorflow")


@pytest.mark.parametrize(
    "backend", ["tensorflow", "torch", pytest.param("jax", marks=pytest.mark.slow)]
)
def test_keras_on(backend, tmp_path):
    assert_passes(2, "keras_workers", tmp_path, KERAS_BACKEND=backend)


def test_commits_outlive_a_worker_and_the_whole_job(tmp_path):
    def train(workers, flags, *deaths, status=0):
        options = {"flags": flags, "cwd": tmp_path, "status": status}
        result = launch_program(workers, "torch_elastic", *deaths, **options)
        return said_by(0, result.stdout).splitlines()

    _, unbroken = train(2, ["--checkpoint", "unbroken"])
    restarted = train(2, ["--max-restarts", 1], 9)
    assert restarted == ["from step 0", "from step 8", unbroken]
    train(2, ["--checkpoint", "broken"], 7, status=1)
    assert train(3, ["--checkpoint", "broken"])[:2] == ["reset", "from step 6"]
