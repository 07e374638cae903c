"""A quick share of the campaign, and proof that its checks can fail."""

import random
from pathlib import Path

import pytest

from tests.faults import power
from tests.faults.campaign import CASES, campaign

# Every third case has each job and each fault several times.
SHARE = [pytest.param(seed, id=", ".join(CASES[seed])) for seed in range(0, len(CASES), 3)]


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    with campaign(tmp_path_factory.mktemp("faults")) as function:
        yield function


@pytest.mark.parametrize("seed", SHARE)
def test_a_fault_costs_only_time(attempt, seed):
    attempt(*CASES[seed], seed)


def test_an_engine_that_never_synced_would_be_caught(attempt, monkeypatch):
    replay = power.replay
    monkeypatch.setattr(
        power,
        "replay",
        lambda *given: replay(*given[:2], [x for x in given[2] if x.call != "sync"]),
    )
    with pytest.raises(AssertionError, match=r"is lost|has not lasted"):
        [attempt("ensemble", "disk", "power_cut", seed) for seed in range(40)]


def test_a_power_cut_keeps_what_is_synced_and_may_lose_the_rest():
    top, file = Path("/top"), Path("/top/file")
    calls = [("create", file, "", b""), ("write", file, "0", b"ab"), ("sync", file, "", b"")]
    calls += [("sync", top, "", b""), ("write", file, "2", b"cd"), ("remove", file, "", b"")]

    def outcomes(count):
        disk = power.replay(power.Folder(), top, calls[:count])
        left = (disk.left(random.Random(seed)).get("file") for seed in range(200))
        return {node and bytes(node.left(random.Random(i + 200))) for i, node in enumerate(left)}

    assert outcomes(3) == {None, b"ab"}
    assert outcomes(4) == {b"ab"}
    assert outcomes(5) == {b"ab", b"ab\0", b"ab\0\0", b"abc", b"abc\0", b"abcd"}
    assert None in outcomes(6)
