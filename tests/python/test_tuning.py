"""A search tries what its space allows, stops poor trials, and ends with the model of the best."""

import json
import subprocess
import sys

import pytest

import headrace as hr
from tests.python.forest_tables import baskets, queries, visits
from tests.python.support import PIPES, ROOT, error_of, fingerprint, make_table, run, take

QUICK = {"label": "y", "num_trees": 30}
Boosted, Forest = hr.GradientBoostedTrees, hr.RandomForest


def tune(data, learner=Boosted, options=QUICK, **keywords):
    return learner(**options).tune(data, **{"trials": 4, "quiet": True, **keywords})


@pytest.mark.parametrize(
    ("learner", "data", "options"),
    [
        (Boosted, make_table(2000, label="multiclass"), {"class_weights": "balanced"}),
        (Boosted, visits(4000), {"metric": "auc"}),
        (Boosted, queries(3000), {"group": "query"}),
        (Boosted, baskets(2000), {}),
        (Boosted, make_table(300), {}),
        (Forest, make_table(2000, label="regression"), {}),
        (Forest, make_table(2000), {"validation_group": "city"}),
    ],
)
def test_the_model_is_that_of_train_with_the_best_options(learner, data, options):
    tuning = tune(data, learner, QUICK | options)
    again = learner(**tuning.best_options).train(data, quiet=True)
    assert fingerprint(tuning.model) == fingerprint(again)
    assert tuning.model.describe()["options"] == again.describe()["options"]
    best = max if tuning.metric in ("auc", "ndcg") else min
    scores = [trial["score"] for trial in tuning.trials]
    assert len(set(scores)) == 4
    assert scores[tuning.best_trial] == best(scores)


def test_the_first_trial_is_the_learners_own_and_its_options_stay_fixed(table):
    options = QUICK | {"max_depth": 2, "l2": None}
    held_out = make_table(500, seed=5)
    tuning = tune(table, options=options, validation_data=held_out)
    own = Boosted(**options).train(table, held_out, quiet=True).describe()
    first = tuning.trials[0]
    assert (first["score"], first["steps"]) == (own["best_value"], own["num_trees"])
    assert (first["l2"], first["subsample"], tuning.folds) == (1, 0.8, None)
    assert "max_depth" not in first
    assert tuning.best_options["max_depth"] == 2


def test_the_default_space_keeps_the_samples_of_minimal_variance_small(table):
    options = QUICK | {"sampling": "minimal_variance"}
    tuning = tune(table, options=options)
    assert all(0.1 <= trial["subsample"] <= 0.5 for trial in tuning.trials)
    again = Boosted(**tuning.best_options).train(table, quiet=True)
    assert fingerprint(tuning.model) == fingerprint(again)


def test_a_search_improves_on_poor_options_and_stays_in_its_space(table):
    space = {
        "learning_rate": {"low": 0.001, "high": 0.5, "log": True},
        "max_depth": {"low": 1, "high": 3},
        "subsample": {"low": 0.5, "high": 0.6},
        "monotone": [None, {"a": 1}],
    }
    tuning = tune(table, options=QUICK | {"learning_rate": 0.001}, space=space, trials=20)
    first, *rest = tuning.trials
    assert tuning.trials[tuning.best_trial]["score"] < 0.6 * first["score"]
    assert {trial["max_depth"] for trial in rest} == {1, 2, 3}
    assert {json.dumps(trial["monotone"]) for trial in rest} == {"null", '["a:1"]'}
    assert all(0.5 <= trial["subsample"] <= 0.6 for trial in rest)
    rates = sorted(trial["learning_rate"] for trial in rest)
    assert 0.001 <= rates[0] < 0.02 < rates[-1] <= 0.5


def test_the_seed_decides_the_trials_and_the_order_of_the_space_does_not(table):
    space = {"l2": {"low": 0, "high": 9}, "l1": {"low": 0, "high": 9}}
    trials = tune(table, space=space).trials
    assert tune(table, space=dict(reversed(space.items()))).trials == trials
    assert tune(table, options=QUICK | {"seed": 1}, space=space).trials[1]["l2"] != trials[1]["l2"]


def test_a_few_choices_are_each_tried_once(table):
    trials = tune(table, space={"max_depth": range(5, 7), "l2": [1, 5.0]}, trials=30).trials
    assert sorted((row["max_depth"], row["l2"]) for row in trials) == [
        (depth, l2) for depth in (5, 6) for l2 in (1, 5)
    ]


@pytest.mark.parametrize(
    ("learner", "options", "folds", "check"),
    [
        (Boosted, {"learning_rate": 0.25, "early_stopping_rounds": 0}, None, 12),
        (Forest, {"num_trees": 40}, None, 32),
        (Boosted, {"num_trees": 10}, 3, 10),
    ],
)
def test_poor_trials_stop_early_and_change_no_other(table, learner, options, folds, check):
    space = {"min_examples": {"low": 5, "high": 1500, "log": True}}
    search = {"space": space, "trials": 10, "folds": folds}
    rows = take(table, slice(2000))
    quick = tune(rows, learner, QUICK | options, **search)
    whole = tune(rows, learner, QUICK | options, finish_trials=True, **search)
    stopped = [trial for trial in quick.trials if trial["stopped"]]
    assert stopped
    assert min(trial["trial"] for trial in stopped) >= 4
    assert min(trial["steps"] for trial in stopped) <= check
    assert not any(trial["stopped"] for trial in whole.trials)
    for trial, finished in zip(quick.trials, whole.trials, strict=True):
        assert (trial["score"] == finished["score"]) != trial["stopped"]
    assert not quick.trials[quick.best_trial]["stopped"]


def test_a_network_is_tuned_and_goes_on_from_a_checkpoint(tmp_path):
    rows, options = visits(3000), {"label": "y", "epochs": 3, "hidden_units": [16]}
    tuning = tune(rows, hr.WideAndDeep, options, trials=10)
    again = hr.WideAndDeep(**tuning.best_options).train(rows, quiet=True)
    assert fingerprint(tuning.model) == fingerprint(again)
    assert tuning.trials[tuning.best_trial]["score"] == again.describe()["best_value"]
    assert {trial["steps"] for trial in tuning.trials if trial["stopped"]} & {1, 2}
    for trials in (3, 10, 10):
        resumed = tune(rows, hr.WideAndDeep, options, trials=trials, checkpoint=tmp_path)
    assert resumed.trials == tuning.trials
    assert (resumed.model.predict_proba(rows) == again.predict_proba(rows)).all()


def test_a_trial_that_diverges_does_not_end_the_search(tmp_path):
    rows = make_table(1500, label="regression")
    options = {"label": "y", "epochs": 2, "cross_layers": 4}
    for trials in (2, 3):
        search = {"space": {"learning_rate": [1e9, 0.002]}, "trials": trials}
        tuning = tune(rows, hr.WideAndDeep, options, checkpoint=tmp_path, **search)
    by_rate = {trial["learning_rate"]: trial for trial in tuning.trials}
    assert (by_rate[1e9]["score"], by_rate[1e9]["stopped"]) == (None, True)
    assert by_rate[0.002]["score"] > 0
    with pytest.raises(hr.DataError, match="no longer finite"):
        tune(rows, hr.WideAndDeep, options | {"learning_rate": 1e9})


@pytest.mark.parametrize("share", [1, 0.999])
def test_a_forest_with_too_few_rows_out_of_bag_does_not_end_the_search(tmp_path, share):
    options = {"label": "y", "metric": "auc", "num_trees": 2, "without_replacement": True}
    search = {"space": {"subsample": [share, 0.4]}, "checkpoint": tmp_path}
    for trials in (2, 3, 3):
        tuning = tune(make_table(60), Forest, options | {"subsample": 0.5}, trials=trials, **search)
    by_share = {trial["subsample"]: trial for trial in tuning.trials}
    assert (by_share[share]["score"], by_share[share]["stopped"]) == (None, True)
    assert by_share[0.4]["score"] > 0
    assert tuning.best_options["subsample"] != share


def test_a_tiny_table_is_judged_by_the_mean_of_five_folds():
    rows = make_table(300)
    tuning = tune(rows)
    scores = Boosted(**tuning.best_options).cross_validate(rows, quiet=True)
    assert tuning.folds == 5
    assert tuning.trials[tuning.best_trial]["score"] == scores["mean"]["log_loss"]


def test_a_workflow_goes_into_the_model(table):
    workflow = hr.Workflow((["count"] >> hr.ops.LogOp()) + ["a", "y"])
    tuning = tune(table, workflow=workflow)
    again = Boosted(**tuning.best_options).train(table, workflow=workflow, quiet=True)
    assert fingerprint(tuning.model) == fingerprint(again)
    assert tuning.model.features == ["a", "count"]
    with pytest.raises(hr.OptionError, match="workflow would learn from the rows"):
        tune(table, workflow=workflow, folds=3)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"max_dept": [3]}, "not an option of learner 'gbt'. Did you mean 'max_depth'"),
        ({"max_depth": [3, 99]}, "space of max_depth .* is 99, but must be at least 1 and at most"),
        ({"max_depth": {"low": 1.5, "high": 4}}, "max_depth is 1.5, but must be a whole number"),
        ({"max_depth": (3, 9)}, r"\[3, 9\] for choices, or .* for a range"),
        ({"max_depth": []}, "must be a list of choices"),
        ({"max_depth": 3}, "must be a list of choices"),
        ({"l2": {"min": 1, "max": 2}}, 'a range with "low", "high"'),
        ({"l2": {"low": 1, "high": 2, "step": 1}}, 'a range with "low", "high"'),
        ({"l2": {"low": 2, "high": 1}}, "Swap them"),
        ({"l2": {"low": 0, "high": 1, "log": True}}, "needs a low above 0"),
        ({"l2": [float("nan")]}, "must be finite"),
        ({}, "names an option"),
        (["max_depth"], "space is a list, but must be a dict"),
        ("{max_depth: 3}", "is not a JSON object"),
        ("space.json", "which is no file"),
        *(
            ({name: [1]}, f"space names {name}, which all trials must share")
            for name in ("label", "seed", "metric", "validation_ratio", "target_statistics", "loss")
        ),
    ],
)
def test_a_bad_space_is_refused_before_the_data_is_looked_at(space, message):
    with pytest.raises(hr.OptionError, match=message):
        tune({"no label": [1]}, space=space)


def test_what_cannot_be_searched_is_refused(table, model_path):
    with pytest.raises(hr.OptionError, match="Hold rows out with validation_ratio"):
        hr.WideAndDeep(label="y").tune(make_table(300), quiet=True)
    with pytest.raises(hr.OptionError, match="init_model is set"):
        tune(table, options=QUICK | {"init_model": model_path})
    with pytest.raises(hr.OptionError, match="validation_data is given, so folds"):
        tune(table, validation_data=table, folds=3)
    with pytest.raises(hr.OptionError, match=r"no option 'n_trials'\. Did you mean 'trials'"):
        tune(table, n_trials=3)
    with pytest.raises(hr.OptionError, match="trials is 0"):
        tune(table, trials=0)
    with pytest.raises(hr.OptionError, match="max_depth is an option"):
        tune(table, max_depth=3)
    fixed = {"max_depth": 3, "min_examples": 3, "subsample": 1, "colsample_bynode": 1}
    with pytest.raises(hr.OptionError, match="none is left to vary"):
        tune(table, Forest, QUICK | fixed)


def test_the_command_prints_the_table_and_saves_the_model(csv_path, tmp_path):
    space = {"max_depth": [2, 3, 4]}
    (tmp_path / "space.json").write_text(json.dumps(space))
    flags = QUICK | {"output": tmp_path / "m", "space": tmp_path / "space.json"}
    expected = tune(csv_path, space=space)
    printed = json.loads(run("tune", csv_path, json=True, **flags).stdout)
    assert printed == {key: value for key, value in vars(expected).items() if key != "model"}
    assert fingerprint(tmp_path / "m") == fingerprint(expected.model)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "space.json"]
    result = run("tune", csv_path, **flags)
    head, *lines = map(str.split, result.stdout.splitlines())
    assert head == ["trial", "log_loss", "stopped", "steps", "max_depth"]
    assert [int(line[0]) for line in lines if line[-1] == "best"] == [expected.best_trial]
    assert result.stderr.count("Held out") == 1
    refused = run("tune", "missing.csv", status=2, **flags | {"space": '{"seed": [1]}'})
    assert "space names seed" in error_of(refused)


def test_the_optuna_example_saves_its_best_model(csv_path, tmp_path):
    line = [sys.executable, ROOT / "examples/tune_with_optuna.py", csv_path, "y", tmp_path / "m"]
    result = subprocess.run([*line, "--trials=3"], **PIPES)
    assert result.returncode == 0, result.stderr
    loss = hr.Model.load(tmp_path / "m").describe()["best_value"]
    assert result.stdout.startswith(f"loss {loss} with")
