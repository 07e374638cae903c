"""What any release has stored opens whole, and damage to it is an error."""

import json
import shutil

import numpy as np
import pytest

from tests.python.damage import campaign
from tests.python.stored import SAMPLES, USES, use


@pytest.mark.parametrize("release", sorted(folder.name for folder in SAMPLES.iterdir()))
@pytest.mark.parametrize("sample", USES)
def test_a_sample_gives_what_it_gave(release, sample, tmp_path, capfd):
    folder = shutil.copytree(SAMPLES / release, tmp_path / "copy")
    expected = json.loads((folder / "answers.json").read_text())[sample]
    found = use(folder, sample)
    if sample == "workflow":
        assert found == expected
    else:
        # A network's bits depend on the CPU.
        np.testing.assert_allclose(found, expected, rtol=1e-5 if "wide-deep" in sample else 0)
    # Training anew would give the same.
    assert ("Resuming" in capfd.readouterr().err) == sample.endswith(".run")


def test_damage_behind_good_checksums_is_never_a_crash():
    counts, faults = campaign(0, 50 * len(USES))
    assert faults == []
    assert counts["refused"] > counts["worked"] > 0
