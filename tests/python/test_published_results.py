"""The page and the chart say what the benchmarks' run has measured."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks.report import Section, Target
from scripts import publish_benchmarks as publish


@pytest.fixture
def results():
    return json.loads((publish.DOCS / "results.json").read_text())


def suite(*values):
    targets = [Target("Rate over a peer's", value, "at least", 2) for value in values]
    sections = [Section("Speed", targets=targets).json()]
    return {"machine": "A laptop", "seconds": 60, "sections": sections, "failures": []}


def test_the_published_files_are_fresh(results):
    for path, text in publish.published_files(results).items():
        assert path.read_text() == text, "Run python -m scripts.publish_benchmarks."


def test_the_page_opens_with_the_targets_that_are_missed(results):
    suites = {"speed": suite(1.5, 3, None)}
    opening, _, rest = publish.page(results | {"suites": suites}).partition("###")
    assert "| 1.50x        | at least 2.00x |" in opening
    assert "| not measured | at least 2.00x |" in opening
    assert "3.00x" not in opening
    assert "3.00x" in rest


def test_a_bar_spans_its_ratios_to_scale(monkeypatch):
    monkeypatch.setattr(publish, "HEADLINES", [publish.Headline("A&B", "C", "speed", "Rate")])
    chart = ElementTree.fromstring(publish.chart({"speed": suite(1.98, 0.99, 1.5)}))
    most, least = (float(bar.get("width")) for bar in chart.findall("{*}rect[@x]"))
    assert most == 2 * least
    assert {"A&B", "0.99 to 1.98"} < {label.text for label in chart.findall("{*}text")}
    with pytest.raises(ValueError, match="no ratio for 'A&B'"):
        publish.chart({"speed": suite(3, None)})


@pytest.mark.parametrize("change", [{"scale": 0.1}, {"tools_left_out": ["lightgbm"]}], ids=str)
def test_a_shrunk_run_is_refused(results, change):
    with pytest.raises(ValueError, match="without either"):
        publish.published_files(results | {"setup": results["setup"] | change})


def test_a_run_with_failures_is_refused(results):
    with pytest.raises(ValueError, match="failed in speed"):
        publish.published_files(results | {"suites": {"speed": suite(3) | {"failures": ["ydf"]}}})
