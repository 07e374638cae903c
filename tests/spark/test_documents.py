"""The code in the pages on Spark runs, and so does the example."""

import re
import runpy
import sys

import pytest

import headrace as hr
from tests.python.pages import blocks, write_clicks
from tests.python.support import ROOT


def run_page(page, folder):
    write_clicks(folder)
    # Spark's JVM has a working folder of its own.
    code = re.sub(r'"(clicks/|pipeline|store|model)"', rf'"{folder}/\1"', blocks(page, "python"))
    exec(code, names := {"__name__": "__main__"})
    return names


def test_the_page_on_spark(spark, tmp_path, capsys):
    run_page("spark.md", tmp_path)
    assert "[(0, 1000), (1, 1000)]" in capsys.readouterr().out
    assert hr.Model.load(tmp_path / "model").evaluate(tmp_path / "test.csv")["auc"] > 0.8


@pytest.mark.slow
def test_the_page_on_estimators(spark, tmp_path):
    first, second = run_page("estimators.md", tmp_path)["fitted"].getHistory()
    assert second["train"]["loss"] < first["train"]["loss"]


@pytest.mark.slow
def test_the_example_of_a_data_module(spark, store, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(store)])
    runpy.run_path(str(ROOT / "examples/spark_data_module.py"), run_name="__main__")
    assert float(capsys.readouterr().out.removeprefix("accuracy ")) > 0.9
