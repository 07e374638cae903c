import csv
import os
import random
import shutil
from pathlib import Path

import pytest
from installing import Environment, copy_checkout


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """A wheel whose sources and build tree are gone, so that it cannot lean on them."""
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_checkout(folder / "source")
    Environment(folder / "venv").pip("wheel", "--no-deps", "--wheel-dir", folder, source)
    shutil.rmtree(source)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """An environment that holds the wheel and what it requires. Tests leave it unchanged."""
    environment = Environment(tmp_path_factory.mktemp("installed"))
    environment.install(wheel)
    return environment


@pytest.fixture(scope="session")
def income_tables(tmp_path_factory):
    """The training and test files of adult, or made-up ones if the public data is absent."""
    if data := os.environ.get("HEADRACE_TEST_DATA"):
        adult = Path(data).resolve() / "tabular" / "adult"
        return adult / "adult_train.csv", adult / "adult_test.csv"
    folder = tmp_path_factory.mktemp("income")
    paths = folder / "train.csv", folder / "test.csv"
    generator = random.Random(0)
    for path in paths:
        with path.open("w") as file:
            rows = csv.writer(file, lineterminator="\n")
            rows.writerow(["age", "occupation", "income"])
            for _ in range(5000):
                age, job = generator.randrange(18, 70), generator.randrange(8)
                high = age + 5 * job + generator.gauss(0, 6) > 70
                rows.writerow([age, f"job {job}", ">50K" if high else "<=50K"])
    return paths
