"""The report shows what applies to a model, draws the right numbers, and keeps text as text."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import headrace as hr
from tests.python.exported import items_table, trained
from tests.python.support import error_of, fit, make_table, needed_memory, run, take, write

TAGS = "div style h1 h2 h3 p span b i bdi svg g path text title table tr th td details summary"
ATTRIBUTES = "class style title viewBox role d x y fill opacity transform text-anchor stroke"
HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</style></body>&amp;'",
    "{0} $x$ 価格",
    "long " * 100 + "name",
]


def parse(report):
    """The body is well-formed, and has only markup that can neither run nor load anything."""
    root = ElementTree.fromstring(report._repr_html_())
    for element in root.iter():
        assert element.tag in [*TAGS.split(), "dl", "dt", "dd", "footer"]
        for name, value in element.items():
            assert name in ATTRIBUTES.split() or name.startswith("stroke-")
            assert name == "title" or not re.search(r"nan|inf|url", value)
    assert not re.search(r"url\(|@import", report)
    return root


def cards(report):
    found = parse(report).findall(".//div[@class='card']")
    return {card.find("h3").text: card for card in found}


def curve(card, index=0):
    """Return the points of a chart's series, read back through the ticks on its axes."""
    svg = card.find("svg")
    axes = []
    for coordinate, anchor, shift in [("x", "middle", 0), ("y", "end", 4)]:
        texts = svg.findall(f"text[@text-anchor='{anchor}']")
        ticks = [t for t in texts if re.fullmatch(r"[-\d.]+", t.text or "")]
        pixels = [float(tick.get(coordinate)) - shift for tick in ticks]
        axes.append(np.poly1d(np.polyfit(pixels, [float(tick.text) for tick in ticks], 1)))
    steps = svg.findall("g/path")[index].get("d")
    pixels = np.array(re.findall(r"[ML](\S+) ([-\d.]+)", steps), float)
    return axes[0](pixels[:, 0]), axes[1](pixels[:, 1])


@pytest.mark.parametrize(
    ("kind", "titles"),
    [
        ("binary", ["ROC", "Precision and recall", "Calibration", "Confusion"]),
        ("forest multiclass", ["ROC", "Precision and recall", "Calibration", "Confusion"]),
        ("poisson", ["Observed and predicted", "Residuals", "Spread of the residuals"]),
        ("ranking", ["NDCG by truncation", "Label by position"]),
    ],
)
def test_each_task_gets_its_charts_and_the_metrics_of_evaluate(kind, titles):
    model, rows = trained(kind)
    report = model.report(rows)
    found = list(cards(report))
    assert found[: len(titles)] == titles
    assert ("Learning curve" in found) == bool(model.history)
    used = [name for name in model.importances(rows) if model.importances()[name] > 0]
    assert found[-8:] == ["By permutation", "By gain", *used[:6]]
    tiles, *out_of_bag = parse(report).findall(".//div[@class='tiles']")
    assert len(out_of_bag) == ("forest" in kind)
    shown = {tile[0].text: float(tile[1].text) for tile in tiles} | {"rows": 300}
    assert shown == pytest.approx(model.evaluate(rows), rel=1e-3)
    assert "random sample" not in report


def test_the_charts_draw_the_right_numbers(model):
    rows = make_table(400, seed=3)
    found = cards(model.report(rows))
    false_rate, true_rate = curve(found["ROC"], 1)
    area = np.sum(np.diff(false_rate) * (true_rate[1:] + true_rate[:-1]) / 2)
    assert area == pytest.approx(model.evaluate(rows)["auc"], abs=0.003)
    predicted, observed = curve(found["Calibration"])
    assert predicted.mean() == pytest.approx(model.predict_proba(rows)[:, 1].mean(), abs=0.003)
    assert observed.mean() == pytest.approx(rows["y"].mean(), abs=0.003)
    counts = [int(cell.text) for cell in found["Confusion"].iter("td")]
    assert counts == np.bincount(2 * rows["y"] + model.predict(rows)).tolist()
    assert curve(found["Learning curve"])[1] == pytest.approx(model.history["log_loss"], abs=0.002)
    for count, mean in zip(*curve(found["count"]), strict=True):
        changed = rows | {"count": np.full(400, round(count))}
        assert mean == pytest.approx(model.predict_proba(changed)[:, 1].mean(), abs=0.002)
    cities = [title.text for title in found["city"].iter("title")]
    means = [model.predict_proba(rows | {"city": [city] * 400})[:, 1].mean() for city in cities]
    assert len(means) == 10
    assert np.diff(means).max() < 1e-9


def test_ranking_samples_whole_groups_and_draws_the_ndcg_of_evaluate():
    model, rows = trained("ranking")
    truncation = model.describe()["options"]["ndcg_truncation"]
    ndcg = curve(cards(model.report(rows))["NDCG by truncation"])[1]
    assert ndcg[truncation - 1] == pytest.approx(model.evaluate(rows)["ndcg"], abs=0.001)
    report = model.report(rows | {"count": np.arange(300) % 30}, sample_rows=95)
    assert "sample of 90 of the 300 rows" in report
    assert "The mean of 9 groups" in report


def test_names_and_values_stay_text():
    random = np.random.default_rng(0)
    picks = random.integers(0, len(HOSTILE), (len(HOSTILE), 1000))
    rows = {name: np.array(HOSTILE)[own] for name, own in zip(HOSTILE[1:], picks[1:], strict=True)}
    rows |= {HOSTILE[0]: np.array(HOSTILE)[picks[1:].max(axis=0)], "\x1b\n": [b"\xff<", b"a"] * 500}
    report = fit(rows, label=HOSTILE[0]).report(rows)
    root = parse(report)
    assert HOSTILE[0] in root.find("h1").text
    assert set(HOSTILE[1:4]) < set(cards(report))
    for tag in ("th", "title", "bdi"):
        assert set(HOSTILE[1:4]) < {element.text for element in root.iter(tag)}
    assert "<script" not in report
    assert report.count("</body>") == 1


def test_a_notebook_shows_a_model_with_scoped_style(model):
    assert list(cards(model.report())) == ["Learning curve", "By gain"]
    shown = model._repr_html_()
    assert shown == model.report()._repr_html_()
    selectors = re.findall(r"([^{}]+)\{", ElementTree.fromstring(shown).find("style").text)
    assert {part.split()[0] for each in selectors for part in each.split(",")} == {".headrace"}


def test_other_models_get_what_applies(table, model):
    network = hr.WideAndDeep(label="y", epochs=2).train(table, quiet=True)
    for other in (network, hr.ensemble([network, model])):
        found = cards(other.report(table))
        assert {"ROC", "By permutation", "a", "city"} < set(found)
        assert "By gain" not in found
        parse(other.report())
    workflow = hr.Workflow((["a", "city"] >> hr.ops.Rename(postfix="_new")) + ["y"]).fit(table)
    behind = fit(workflow.transform(table)).with_workflow(workflow)
    assert {"ROC", "By gain", "a_new", "city_new"} < set(cards(behind.report(table)))
    items = items_table(500)
    assert "tags[a]" in fit(items).report(items)


def test_degenerate_rows_give_a_page(table, model):
    assert "undefined" in "".join(parse(model.report(take(table, [0]))).itertext())
    extreme = {"x": [-np.inf, -1e308, 5e-324, 1e308, np.nan] * 40, "y": np.arange(200) % 5 * 1e29}
    regression = fit(extreme, task="regression")
    for rows in (extreme, take({k: np.array(v) for k, v in extreme.items()}, [4, 9])):
        assert "Residuals" in cards(regression.report(rows))
    many = table | {"y": table["count"]}
    found = cards(fit(many, task="classification", num_trees=2).report(many))
    assert len(found["Confusion"].findall(".//td")) == 100


def test_the_command_samples_within_the_budget_that_it_asks_for(model, model_path, tmp_path):
    data = write(make_table(60_000, seed=1), tmp_path / "long.parquet")
    output = tmp_path / "report.html"
    refusal = error_of(run("report", model_path, data, output=output, memory="1MiB", status=1))
    assert [path.name for path in tmp_path.iterdir()] == ["long.parquet"]
    run("report", model_path, data, output=output, memory=f"{needed_memory(refusal)}MiB")
    assert output.read_text() == model.report(data, threads=1)
    assert "On all 60,000 rows" in output.read_text()
    assert "sample of 10,000 of the 60,000 rows" in output.read_text()
    assert output.stat().st_size < 100_000
    run("report", model_path, output=output)
    assert output.read_text() == model.report()
    assert ".html" in error_of(run("report", model_path, data, output=data, status=2))
    with pytest.raises(hr.OptionError, match="give it as path"):
        model.report(output)
