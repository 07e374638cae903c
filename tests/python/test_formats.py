"""docs/formats.md is enough to write a reader from: snapshots, models and checkpoints."""

import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import headrace as hr
from tests.python import model_readers as read
from tests.python.forest_tables import baskets, vectors, visits
from tests.python.networks import fit_network, make_events
from tests.python.readers import read_parts, read_snapshot, read_table
from tests.python.stored import LEARNERS, MODELS, SAMPLES
from tests.python.support import ROOT, fit, make_table, run, take

FIRST = SAMPLES / "1"
LABELS = ["binary", "multiclass", "regression"]


def check_predictions(model, rows, folder, tolerance=1e-12):
    model.save(folder)
    wanted = model.predict_proba(rows) if len(model.classes or ()) else model.predict(rows)
    found = read.predict(folder, pa.table(rows).to_pylist())
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def fit_forest(data, **options):
    return hr.RandomForest(label="y", num_trees=3, max_depth=6, **options).train(data, quiet=True)


@pytest.mark.parametrize("name", sorted(x.name for x in FIRST.iterdir() if x.is_dir()))
def test_the_page_names_each_part_and_key_of_a_sample(name):
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/formats.md").read_text()))
    _, kind, meta, parts = read_snapshot(FIRST / name)
    names = {re.sub(r"^m\d+_|_\d+$", "", x) for x in parts if not x.startswith(("rows_", "extra_"))}
    names |= {kind, *meta}
    for table in meta.get("tables", []):
        names |= {*table, *table["shards"][0]}
    if "workflow" in parts:
        workflow = json.load(parts["workflow"])
        names |= {*workflow, *workflow["fit"]}
        for header in workflow["tables"].values():
            names |= {*header, *header["note"]}
    assert names - named == set()


@pytest.mark.parametrize("file", ["manifest-00000002.hr", "part-00000002-trials.hr"])
def test_damage_leads_to_the_generation_before(file, tmp_path):
    folder = shutil.copytree(FIRST / "search.run", tmp_path / "copy")
    content = (folder / file).read_bytes()
    (folder / file).write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    found = read_snapshot(folder)
    assert (found.generation, found.meta["step"]) == (1, 1)
    assert json.loads(run("inspect", folder, json=True).stdout)["step"] == 1


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model(name):
    rows = pyarrow.csv.read_csv(FIRST / "rows.csv")
    wanted = hr.Model.load(FIRST / name).predict_proba(rows)
    if name == "with-workflow":
        rows = pa.table(hr.Workflow.load(FIRST / "workflow").transform(rows, training=False))
    found = read.predict(FIRST / name, rows.to_pylist())
    np.testing.assert_allclose(found, wanted, rtol=1e-5 if name == "wide-deep" else 1e-12)


@pytest.mark.parametrize("label", LABELS)
def test_forests_and_their_ensemble(label, tmp_path):
    table, rows = make_table(3000, label=label), make_table(200, seed=5, label=label)
    rows["city"][:5], rows["city"][5:10] = "unseen", ""
    # Of three classes, the forest lacks the first.
    some = take(table, table["y"] != "low") if label == "multiclass" else table
    models = [fit(table, num_trees=8), fit_forest(table)]
    models.append(hr.ensemble([models[0], fit_forest(some)], weights=[1, 3]))
    for number, model in enumerate(models):
        check_predictions(model, rows, tmp_path / str(number))


def test_statistics_sets_vectors_and_logarithms(tmp_path):
    table = visits(5000) | {"tags": baskets(5000)["tags"], "vector": vectors(5000, 20, 2)}
    table = pa.table(table | {"y": table["y"] + 2.0 * baskets(5000)["y"]})
    rows = table[:100].to_pylist()
    for row in rows[::4]:
        row["vector"] = None
    rows, model = pa.Table.from_pylist(rows, table.schema), fit(table, loss="poisson", num_trees=30)
    check_predictions(model, rows, tmp_path / "m")
    features = read.read_features(read_parts(tmp_path / "m")["features"])
    assert {role for _, role, *_ in features} == {0, 1, 2, 3, 4}
    check_predictions(fit_forest(table, task="regression"), rows, tmp_path / "forest")
    check_predictions(hr.ensemble([model, model]), rows, tmp_path / "ensemble")


@pytest.mark.parametrize("label", LABELS)
def test_networks(label, tmp_path):
    options = {"crosses": ["city:site", "a:b:flag"], "cross_layers": LABELS.index(label)}
    model = fit_network(make_events(600, label=label), epochs=2, validation_ratio=0, **options)
    rows = make_events(100, 1, label)
    tags = [[*each, None] if each and each[0] % 2 else each for each in rows["tags"].to_pylist()]
    rows = rows.drop_columns("tags").append_column("tags", pa.array(tags))
    check_predictions(model, rows, tmp_path / "m", 1e-5)


def read_checkpoint(name):
    _, kind, meta, parts = read_snapshot(FIRST / f"{name}.run")
    described = json.loads(run("inspect", FIRST / f"{name}.run", json=True).stdout)
    assert (kind, meta["step"], meta["finished"]) == ("checkpoint", described["step"], True)
    return meta["step"], parts


@pytest.mark.parametrize("name", ["gbt", "random-forest"])
def test_a_checkpoint_has_the_trees_of_its_model(name):
    (step, parts), model = read_checkpoint(name), read_parts(FIRST / name)
    history = model["history"].rest(lambda: (model["history"].text(), model["history"].array("d")))
    assert parts["history"].array("d") == (history[0][1] if history else [])
    if name == "gbt":
        model["trees"].array("f")
        found, wanted = (
            part.array(lambda part=part: read.read_boosted_tree(part))
            for part in (parts["trees"], model["trees"])
        )
    else:
        found, wanted = (
            part.rest(lambda part=part: read.read_forest_tree(part, 1))
            for part in (parts["trees_0"], model["trees"])
        )
    columns = [column for column, *_ in read.read_features(model["features"])]

    def with_names(trees, names):
        return [[(x, split and (names[split[0]], *split[1:])) for x, split in t] for t in trees]

    assert len(found) == step
    assert with_names(found, sorted(columns)) == with_names(wanted, columns)


def test_a_checkpoint_has_the_weights_and_rows_of_its_network():
    (step, parts), stored = read_checkpoint("wide-deep"), read_parts(FIRST / "wide-deep")
    model, progress = (
        read.read_wide_deep(stored, read.read_label(stored["label"])),
        parts["progress"],
    )
    position = progress.get("Q"), progress.get("Q"), progress.array("d"), progress.get("B")
    assert position == (2, 0, [], 0)
    _, _, steps, _, means, squares = read.read_layers(parts["network"])
    assert step == steps == model.steps
    np.testing.assert_equal([means, squares], [model.means, model.squares])
    np.testing.assert_equal(read.read_layers(parts["average"])[3], model.weights)
    facts = stored["table_facts"]
    assert facts.array("Q") == [step]
    for table in json.load(parts["tables"])["tables"]:
        rows, _ = read_table(table, parts)
        found = {key & read.MASK: entry[:3] for key, entry in rows.items()}
        np.testing.assert_equal(found, model.tables[table["name"]])
        size, _, *counters = map(facts.get, "QQQQ")
        assert [size, *counters] == [len(rows), table["step"], table["clock"]]


def read_trials(part):
    """Gives the place, values, score, checks, steps and whether it was stopped, for each."""
    assert part.get("I") == 1

    def trial():
        head = part.array("d"), json.loads(part.text()), part.get("d")
        return *head, part.array("d"), part.get("Q"), part.get("B")

    return part.rest(trial)


def test_a_search_with_folds_keeps_no_model():
    step, parts = read_checkpoint("search")
    assert list(parts) == ["trials"]
    assert len(read_trials(parts["trials"])) == step


def test_a_search_has_its_trials_and_its_best_model(tmp_path):
    table, learner = make_table(1500), hr.GradientBoostedTrees(label="y", num_trees=4)
    tuned = learner.tune(table, trials=2, checkpoint=tmp_path, quiet=True)
    parts = read_parts(tmp_path)
    for found, wanted in zip(read_trials(parts["trials"]), tuned.trials, strict=True):
        _, values, score, _, steps, stopped = found
        assert wanted == wanted | values | {"score": score, "steps": steps, "stopped": stopped}
    rows, best = pa.table(table)[:20], read.with_prefix(parts, "best_")
    found = read.predict_boosted(best, read.read_info(best["info"]).label, rows.to_pylist())
    np.testing.assert_allclose(found, tuned.model.predict_proba(rows), rtol=1e-12)


def test_a_cross_validation_has_the_scores_of_its_folds(tmp_path):
    scores = LEARNERS["gbt"].cross_validate(
        make_table(200), folds=2, checkpoint=tmp_path, quiet=True
    )
    _, _, meta, parts = read_snapshot(tmp_path)
    part = parts["folds"]
    assert (meta["learner"], meta["step"], part.get("I")) == ("gbt cross-validation", 2, 1)
    folds = part.rest(lambda: dict(part.array(lambda: (part.text(), part.get("d")))))
    assert folds == scores["folds"]
