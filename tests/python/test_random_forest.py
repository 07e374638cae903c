"""Random forests learn, judge themselves, and keep the promises of every forest."""

import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from tests.python.jobs import ENVIRONMENT, launch
from tests.python.pages import blocks, write_clicks
from tests.python.support import (
    MIB,
    command_line,
    error_of,
    fingerprint,
    make_table,
    needed_memory,
    resumed_step,
    run,
    run_script,
    script,
    started,
    take,
    train,
    wait_for_checkpoints,
    wait_until,
    write,
)
from tests.python.test_crashes import damage
from tests.python.test_memory import numbers, peak

FOREST = {"learner": "random-forest"}
LABELS = ["binary", "multiclass", "regression"]


def grow(data, validation_data=None, resources=None, **options):
    learner = hr.RandomForest(**{"label": "y", "num_trees": 10, **options})
    return learner.train(data, validation_data, quiet=True, **resources or {})


@pytest.mark.parametrize(
    ("label", "metric", "bound"),
    [("binary", "accuracy", 0.85), ("multiclass", "accuracy", 0.73), ("regression", "rmse", 1.35)],
)
def test_it_learns_and_out_of_bag_rows_tell_how_well(label, metric, bound):
    table = make_table(6000, label=label)
    model = grow(table, num_trees=60, metric=metric)
    unseen = model.evaluate(make_table(6000, seed=1, label=label))[metric]
    assert unseen < bound if metric == "rmse" else unseen > bound
    described = model.describe()
    out_of_bag = described["out_of_bag"]
    assert out_of_bag["rows"] == described["rows"] == 6000
    assert out_of_bag[metric] == pytest.approx(unseen, rel=0.03)
    assert out_of_bag[metric] != pytest.approx(model.evaluate(table)[metric], rel=0.04)
    history = model.history[metric]
    assert len(history) == described["num_trees"] == 60
    assert history[-1] == out_of_bag[metric] == described["best_value"]
    assert history[4] == grow(table, num_trees=5).describe()["out_of_bag"][metric]


def test_it_is_as_accurate_as_scikit_learn():
    from sklearn.ensemble import RandomForestRegressor

    table, test = (make_table(3000, seed, "regression") for seed in (0, 1))
    names = ["a", "b", "noise", "count", "flag"]
    matrix, test_matrix = (np.column_stack([t[name] for name in names]) for t in (table, test))
    theirs = RandomForestRegressor(40, min_samples_leaf=5, max_features=2, random_state=0)
    errors = theirs.fit(matrix, table["y"]).predict(test_matrix) - test["y"]
    ours = grow(table, num_trees=40, features=names, colsample_bynode=0.4).evaluate(test)["rmse"]
    assert ours == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.015)


@pytest.mark.parametrize(
    ("options", "share"),
    [({}, np.exp(-1)), ({"subsample": 0.3}, np.exp(-0.3)), ({"without_replacement": True}, 0)],
)
def test_a_tree_leaves_out_the_share_that_the_options_imply(table, options, share):
    model = grow(table, num_trees=1, **options)
    out_of_bag = model.describe()["out_of_bag"] or {"rows": 0}
    assert out_of_bag["rows"] / 4000 == pytest.approx(share, abs=0.025)
    assert bool(model.history) == (share > 0)


def test_one_full_tree_learns_a_thousand_classes_by_heart():
    x = np.random.default_rng(0).permutation(3000) % 1000
    table = {"high": x // 40, "low": np.char.add("v", (x % 40).astype(str)), "y": x.astype(str)}
    options = {"without_replacement": True, "min_examples": 1, "max_depth": 63}
    model = grow(table, num_trees=1, **options)
    assert model.evaluate(table)["accuracy"] == 1
    assert model.describe()["num_leaves"] == 1000


def test_validation_rows_are_judged_and_never_learned_from(table):
    test = make_table(1000, seed=1)
    model = grow(table, test)
    assert model.history["log_loss"][-1] == pytest.approx(model.evaluate(test)["log_loss"], 1e-4)
    assert (model.predict_proba(test) == grow(table).predict_proba(test)).all()

    timed = table | {"time": np.arange(4000)}
    options = {"validation_time": "time", "validation_ratio": 0.25, "metric": "accuracy"}
    flipped = timed | {"y": np.where(timed["time"] >= 3100, 1 - table["y"], table["y"])}
    first, second = grow(timed, **options), grow(flipped, **options)
    assert (first.predict_proba(timed) == second.predict_proba(timed)).all()
    assert first.describe()["out_of_bag"] == second.describe()["out_of_bag"]
    assert second.history["accuracy"][-1] < 0.3 < 0.8 < first.history["accuracy"][-1]


def test_weights_missing_values_and_an_outlier_count_as_they_should():
    x = np.tile([1.0, 2.0, np.nan], 400)
    y = np.where(np.isnan(x), 0.5, x) + np.repeat([0, 1], 600)
    table = {"x": x, "y": y, "w": np.repeat([3e-9, 1e-9], 600)}
    table["x"][0], table["y"][0] = 3, 1e6
    model = grow(table, task="regression", weights="w", without_replacement=True, min_examples=1)
    found = model.predict({"x": np.array([1, 2, np.nan, 3])})
    assert found == pytest.approx([1.25, 2.25, 0.75, 1e6], abs=0.07)


@pytest.mark.parametrize("larger", [0, 1])
def test_one_split_sorts_categories_and_sends_unseen_ones_to_the_larger_side(larger):
    ids = np.arange(2000) % 200
    y = (np.random.default_rng(0).random(200) < 0.7)[ids] == larger
    table = {"id": np.char.add("v", ids.astype(str)), "y": y}
    model = grow(table, num_trees=1, max_depth=1, without_replacement=True)
    assert model.evaluate(table)["accuracy"] == 1
    assert model.predict_proba({"id": ["new", None]})[:, larger].tolist() == pytest.approx([1, 1])


def test_a_column_of_noise_with_many_categories_costs_little(table):
    def loss(with_noise):
        tables = [table, make_table(4000, seed=1)]
        if with_noise:
            ids = np.random.default_rng(0).integers(0, 250, (2, 4000)).astype(str)
            tables = [own | {"id": np.char.add("v", ids[i])} for i, own in enumerate(tables)]
        model = grow(tables[0], num_trees=40, colsample_bynode=1)
        return 1 - model.evaluate(tables[1])["auc"]

    assert loss(with_noise=True) < 1.05 * loss(with_noise=False)


def test_class_weights_are_row_weights(table):
    weighted = grow(table | {"w": np.where(table["y"] == 1, 4.0, 1.0)}, weights="w")
    by_class = grow(table, class_weights=["1:4"]).predict_proba(table)
    assert by_class == pytest.approx(weighted.predict_proba(table), abs=1e-6)
    assert by_class[:, 1].mean() > grow(table).predict_proba(table)[:, 1].mean() + 0.05


def test_the_items_of_a_list_are_features(tmp_path):
    holds = np.random.default_rng(0).random((3000, 40)) < 0.2
    tags = [[f"t{i}" for i in np.flatnonzero(row)] for row in holds]
    table = pa.table({"tags": tags, "y": holds[:, 3] | holds[:, 17]})
    model = grow(table, num_trees=30)
    assert model.describe()["out_of_bag"]["auc"] > 0.99
    model.save(tmp_path / "m")
    many = hr.Model.load(tmp_path / "m").predict_proba(table)
    assert (many[:50] == model.predict_proba(table[:50])).all()
    assert ((many[:, 1] > 0.5) == table["y"].to_numpy()).mean() > 0.99


def test_a_node_draws_more_features_until_one_can_split(table):
    constants = {f"{c}{i}": np.zeros(4000) for c in "Az" for i in range(15)}
    options = {"colsample_bynode": 0.01, "without_replacement": True}
    model = grow(constants | {"a": table["a"], "y": table["y"]}, **options)
    alone = grow(table, features=["a"], **options)
    assert (model.predict_proba(table | constants) == alone.predict_proba(table)).all()


@pytest.mark.parametrize("rows", [1, 3])
def test_a_table_too_small_to_split_predicts_its_mean(rows, tmp_path):
    table = {"x": np.arange(rows), "y": np.full(rows, 2.5)}
    grow(table, task="regression", num_trees=30).save(tmp_path / "m")
    assert (hr.Model.load(tmp_path / "m").predict(table) == 2.5).all()


@pytest.mark.parametrize("label", LABELS)
def test_resources_and_files_change_no_bit(label, tmp_path):
    table = make_table(30_000, label=label)
    table["user"] = np.char.add("u", (np.arange(30_000) ** 2 % 5003).astype(str))
    options = {"num_trees": 5, "subsample": 0.8, "seed": 3}
    model = grow(dict(reversed(table.items())), resources={"threads": 1}, **options)
    assert fingerprint(grow(table, **options | {"seed": 4})) != fingerprint(model)
    for index, rows in enumerate([slice(29_000), slice(0), slice(29_000, None)]):
        write(take(table, rows), tmp_path / "data" / f"{index}.parquet")
    scalar = {"env": os.environ | {"HEADRACE_SIMD": "scalar"}}
    for resources in [{"threads": 5, "process": scalar}, {"workers": 4}]:
        train(tmp_path / "data", tmp_path / "m", **FOREST, **options, **resources)
        assert fingerprint(tmp_path / "m") == fingerprint(model), resources
    predict = "predict" if label == "regression" else "predict_proba"
    many = getattr(hr.Model.load(tmp_path / "m"), predict)(table)
    assert (many[:100] == getattr(model, predict)(take(table, slice(100)))).all()


def test_kills_and_more_trees_give_the_forest_of_an_unbroken_run(long_path, tmp_path):
    options = {"num_trees": 60, "max_depth": 10}
    flags = FOREST | options | {"checkpoint": tmp_path / "c", "checkpoint_interval": 0}
    moments = random.Random(0)
    train(long_path, tmp_path / "m", **flags | {"num_trees": 3})
    steps = []
    for threads in (1, 2, 3, 1, 2):
        line = command_line("train", long_path, label="y", output=tmp_path / "m", **flags)
        with started([*line, f"--threads={threads}"]) as process:
            wait_for_checkpoints(tmp_path / "c", process)
            time.sleep(moments.uniform(0, 0.01))
            process.kill()
            steps.append(resumed_step(process.communicate()[1]))
    assert 3 == steps[0] < steps[1] < 60
    assert resumed_step(train(long_path, tmp_path / "m", workers=2, **flags).stderr) >= steps[-1]
    assert fingerprint(tmp_path / "m") == fingerprint(grow(long_path, **options))
    refused = train(long_path, tmp_path / "m", status=1, **flags | {"min_examples": 2})
    assert "min_examples was 5 and is now 2" in error_of(refused)


@pytest.mark.parametrize("part", ["trees_0", "history"])
def test_a_damaged_checkpoint_costs_only_time(table, csv_path, tmp_path, part):
    flags = FOREST | {"checkpoint": tmp_path / "c", "checkpoint_interval": 0}
    train(csv_path, tmp_path / "m", num_trees=5, **flags)
    damage(max((tmp_path / "c").glob(f"*{part}.hr")), "flip")
    said = train(csv_path, tmp_path / "m", num_trees=10, **flags).stderr
    assert part in said
    assert resumed_step(said) < 5
    assert fingerprint(tmp_path / "m") == fingerprint(grow(table))


def test_an_interrupt_ends_a_long_tree_at_once(tmp_path):
    """A tree with a thousand classes and every feature at each split takes many seconds."""
    table = numbers(200_000, 30).set_column(30, "y", [(np.arange(200_000) % 1000).astype(str)])
    pq.write_table(table, tmp_path / "t.parquet")
    flags = FOREST | {"label": "y", "output": tmp_path / "m", "colsample_bynode": 1}
    with started(command_line("train", tmp_path / "t.parquet", max_depth=40, **flags)) as process:
        assert wait_until(lambda: "Validation:" in process.stderr.readline(), process)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=2) == 130


def check_memory(data, folder, budget, **options):
    flags = FOREST | {"label": "y"} | options
    assert peak("train", data, output=folder / "m", memory=budget, **flags) < budget
    output = folder / "out.parquet"
    assert peak("predict", folder / "m", data, output=output, memory=budget) < budget
    free = peak("train", data, output=folder / "free", **flags)
    assert fingerprint(folder / "m") == fingerprint(folder / "free")
    size = sum(path.stat().st_size for path in (folder / "m").iterdir())
    shutil.rmtree(folder)
    return free, size


def test_a_forest_may_be_larger_than_the_budget(tmp_path):
    data = write(make_table(20_000, label="regression"), tmp_path / "t.parquet")
    options = {"num_trees": 110, "min_examples": 1, "max_depth": 63, "without_replacement": True}
    assert check_memory(data, tmp_path, 88 * MIB, **options)[1] > 88 * MIB


@pytest.mark.slow
def test_data_may_be_ten_times_the_budget(tmp_path):
    budget = 96 * MIB
    for index in range(6):
        table = numbers(1_100_000, 40, seed=index)
        (tmp_path / "data").mkdir(exist_ok=True)
        pq.write_table(table, tmp_path / f"data/{index}.parquet", use_dictionary=False)
    assert sum(path.stat().st_size for path in (tmp_path / "data").iterdir()) > 10 * budget
    assert check_memory(tmp_path / "data", tmp_path, budget, num_trees=2)[0] > 3 * budget


def test_a_budget_that_is_too_small_is_refused_with_one_that_is_kept(tmp_path):
    table = make_table(100_000)
    table["y"] = (np.arange(100_000) % 200).astype(str)
    data = write(table, tmp_path / "t.parquet")
    flags = FOREST | {"num_trees": 1, "min_examples": 1, "max_depth": 63, "memory": "1MiB"}
    errors = []
    while (result := train(data, tmp_path / "m", threads=2, status=None, **flags)).returncode:
        errors.append(error_of(result))
        flags["memory"] = needed_memory(errors[-1]) * MIB
        assert len(errors) <= 3, errors
    assert "hold a tree" in errors[-1]
    assert peak("train", data, label="y", output=tmp_path / "m", **flags) < flags["memory"]


def test_ranks_without_rows_return_the_forest_too(tmp_path):
    table = make_table(50)
    code = "import sys, headrace as hr; forest = hr.RandomForest(label='y', num_trees=10)\n"
    code += "print(forest.train(sys.argv[1], quiet=True).describe()['fingerprint'])"
    said = launch(3, *script(code, write(table, tmp_path / "t.csv"))).stdout
    assert said.count(fingerprint(grow(table))) == 3


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"task": "ranking"}, hr.OptionError, "cannot rank. Choose learner 'gbt'"),
        ({"learning_rate": 0.1}, hr.OptionError, "learning_rate is an option of learner 'gbt'"),
        ({"max_depth": 64}, hr.OptionError, "max_depth"),
        ({"metric": "rmse"}, hr.OptionError, "does not suit label 'y'"),
        ({"weights": "w"}, hr.DataError, "weight"),
    ],
)
def test_bad_input_is_refused_by_name(table, options, error, words):
    with pytest.raises(error, match=words):
        grow(table | {"w": np.zeros(4000)}, **options)


@pytest.mark.parametrize("how", ["flip", "cut"])
def test_a_damaged_forest_is_named(table, csv_path, tmp_path, how):
    grow(table).save(tmp_path / "m")
    (part,) = (tmp_path / "m").glob("*trees.hr")
    damage(part, how)
    assert part.name in error_of(run("predict", tmp_path / "m", csv_path, status=1))


def test_a_loaded_forest_outlives_its_folder(table, tmp_path):
    expected = grow(table, num_trees=40)
    expected.save(tmp_path / "m")
    model = hr.Model.load(tmp_path / "m")
    model.save(tmp_path / "m")
    shutil.rmtree(tmp_path / "m")
    assert (model.predict_proba(table) == expected.predict_proba(table)).all()


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks(tmp_path)
    run_script(blocks("random-forests.md", "python"))
    subprocess.run(["sh", "-ec", blocks("random-forests.md", "sh")], env=ENVIRONMENT, check=True)
    assert hr.Model.load("forest").evaluate("test.csv")["auc"] > 0.8
