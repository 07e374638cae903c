"""Bad input gets one clear message, the right exit status and no partial output."""

import re

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from tests.python.support import (
    error_of,
    fingerprint,
    fit,
    needed_memory,
    run,
    train,
    write,
)

ROWS = "".join(f"{i},{i % 2}\n" for i in range(50))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "A command is needed"),
        ("trian", "no command 'trian'. Did you mean 'train'?"),
        ("--verison", "Did you mean '--version'?"),
        ("train --label y --output m", "train needs DATA"),
        ("train DATA --output m", "train needs --label"),
        ("train DATA --label y", "train needs --output"),
        ("train DATA --label --output m", "--label needs a value"),
        ("train DATA --label= --output m", "--label needs a value"),
        ("TRAIN --seed", "--seed needs a value"),
        ("TRAIN --num-tree 5", "no flag '--num-tree'. Did you mean '--num-trees'?"),
        ("TRAIN --max_depth=5", "no flag '--max_depth'. Did you mean '--max-depth'?"),
        ("TRAIN -x", "no flag '-x'"),
        ("TRAIN --quiet=perhaps", "quiet"),
        ("TRAIN --num-trees many", "num_trees is 'many', but must be a whole number"),
        ("TRAIN --num-trees 2.5", "num_trees is 2.5, but must be a whole number"),
        ("TRAIN --num-trees -1", "num_trees is -1, but must be at least 1"),
        ("TRAIN --seed 99999999999999999999", "seed is 1e+20"),
        ("TRAIN --learning-rate nan", "learning_rate is nan"),
        ("TRAIN --subsample 0", "subsample is 0, but must be above 0"),
        ("TRAIN --task regresion", "Did you mean 'regression'?"),
        ("TRAIN --learner gbm", "Did you mean 'gbt'?"),
        ("TRAIN --memory lots", "memory is 'lots'"),
        ("TRAIN --memory 2", "as in 2MiB or 2GiB"),
        ("TRAIN --validation-group y", "'y' is the label"),
        ("TRAIN --checkpoint c --cache c/bins", "lies in checkpoint 'c'"),
        ("TRAIN --threads 0", "threads is 0"),
        ("TRAIN --validation-time a --validation-group b", "validation_group"),
        ("TRAIN --validation-data DATA --validation-ratio 0.2", "validation_ratio"),
        ("predict MODEL", "predict needs DATA"),
        ("predict MODEL DATA --output out.xlsx", ".parquet"),
        ("evaluate MODEL DATA --jsno", "Did you mean '--json'?"),
        ("inspect", "inspect needs PATH"),
    ],
)
def test_a_wrong_call_exits_2(csv_path, model_path, tmp_path, words, message):
    words = words.replace("TRAIN", "train DATA --label y --output m").split()
    words = [{"DATA": csv_path, "MODEL": model_path}.get(word, word) for word in words]
    result = run(*words, status=2, process={"cwd": tmp_path})
    assert result.stderr == error_of(result) + "\n"
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        pytest.param("x,yy\n" + ROWS, r"'y'.*Did you mean 'yy'", id="no label"),
        pytest.param("x,y\n" + ROWS.replace(",0", ",1"), r"'y'.*(one|single|only)", id="one class"),
        pytest.param("x,y\n" + ROWS + "7,\n", r"t\.csv', line 52.*'y'", id="gap in label"),
        pytest.param("x,y\n" + ROWS + "7,inf\n", r"t\.csv', line 52.*inf", id="infinite label"),
        pytest.param("x,y\n", r"no rows.*t\.csv", id="no rows"),
        pytest.param("", r"t\.csv", id="empty file"),
        pytest.param("x,y\n" + ROWS + "1,0,3\n" + ROWS, r"t\.csv', line 52", id="long line"),
        pytest.param("x,y\n" + ROWS + "1\n" + ROWS, r"t\.csv', line 52", id="short line"),
        pytest.param("x,x,y\n1,2,0\n3,4,1\n", r"'x'", id="repeated name"),
        pytest.param("y\n0\n1\n", r"feature|column", id="no features"),
        pytest.param("x,y\n" + ROWS + "7,2\n", r"'y'.*task", id="ambiguous label"),
    ],
)
def test_bad_data_exits_1_and_leaves_nothing(tmp_path, text, pattern):
    data = tmp_path / "t.csv"
    data.write_text(text)
    assert re.search(pattern, error_of(train(data, tmp_path / "m", status=1)))
    assert list(tmp_path.iterdir()) == [data]
    with pytest.raises(hr.DataError, match=pattern):
        fit(data)


def test_a_missing_file_is_named(tmp_path):
    assert "absent.csv" in error_of(train(tmp_path / "absent.csv", tmp_path / "m", status=1))
    assert "absent" in error_of(run("inspect", tmp_path / "absent", status=1))
    assert not list(tmp_path.iterdir())


def test_a_cut_parquet_file_is_named(table, tmp_path):
    data = write(table, tmp_path / "t.parquet")
    data.write_bytes(data.read_bytes()[:-100])
    assert "t.parquet" in error_of(train(data, tmp_path / "m", status=1))
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize("option", ["weights", "features", "ignore", "validation_time"])
def test_an_unknown_column_suggests_the_nearest(table, option):
    with pytest.raises(hr.Error, match=r"'cuont'.*Did you mean 'count'"):
        fit(table, **{option: "cuont"})


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_bad_weight_names_its_row(table, weight):
    weights = np.ones(4000)
    weights[76] = weight
    with pytest.raises(hr.DataError, match=r"row 77\b.*'w'"):
        fit(table | {"w": weights}, weights="w")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_small_budget_is_refused_with_a_figure_that_does(table, tmp_path, suffix):
    data = write(table, tmp_path / f"t{suffix}")
    message = error_of(train(data, tmp_path / "m", num_trees=20, memory="1MiB", status=1))
    assert list(tmp_path.iterdir()) == [data]
    train(data, tmp_path / "m", num_trees=20, memory=f"{needed_memory(message)}MiB")
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table))
    for command in ("predict", "evaluate"):
        message = error_of(run(command, tmp_path / "m", data, memory="1MiB", status=1))
        run(command, tmp_path / "m", data, memory=f"{needed_memory(message)}MiB")


def test_an_output_that_holds_other_files_is_refused_before_training(csv_path, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/thesis.txt").write_text("mine")
    result = train(csv_path, tmp_path / "m", status=1)
    assert result.stderr == error_of(result) + "\n"
    assert "thesis.txt" in result.stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["m", "thesis.txt"]


def test_a_failed_prediction_leaves_the_older_file(model_path, table, tmp_path):
    data = write(table | {"a": [*map(str, table["a"][:-1]), "oops"]}, tmp_path / "t.csv")
    output = tmp_path / "out.csv"
    output.write_text("older")
    message = error_of(run("predict", model_path, data, output=output, status=1))
    assert re.search(r"line 4,?001.*oops", message)
    assert (sorted(tmp_path.iterdir()), output.read_text()) == ([output, data], "older")


def test_what_is_no_model_is_named(model_path, csv_path):
    assert csv_path.name in error_of(run("predict", csv_path, model_path, status=1))
    assert "nowhere" in error_of(run("evaluate", "nowhere", csv_path, status=1))
    assert "'id'" in error_of(run("predict", model_path, csv_path, keep="id", status=1))


def test_predictions_do_not_replace_their_data(model_path, table, tmp_path):
    data = write(table, tmp_path / "rows/t.csv")
    (tmp_path / "link").symlink_to("rows")
    before = data.read_bytes()
    for output in (data, tmp_path / "link/t.csv"):
        result = run("predict", model_path, data.parent, output=output, status=2)
        assert "holds the data to predict" in error_of(result)
    assert data.read_bytes() == before


def test_a_label_of_free_text_is_refused():
    with pytest.raises(hr.DataError, match="more than 1,024 bytes"):
        fit({"x": [1, 2], "y": ["a" * 2000, "a" * 2000 + "b"]})


def test_a_split_that_misses_its_share_or_a_class_is_reported(table, tmp_path):
    early = np.arange(4000) < 2000
    label = np.where(early, np.where(table["y"], "a", "b"), "c")
    data = write(table | {"y": label, "year": np.where(early, 2020, 2021)}, tmp_path / "t.csv")
    said = train(data, tmp_path / "m", validation_time="year", num_trees=2).stderr
    assert "Held out: 2,000 of 4,000 rows" in said
    assert "50% of the rows are held out, not 10%" in said
    assert "cannot learn class 'c'" in said


def test_a_model_without_a_split_is_reported(csv_path, tmp_path):
    said = [train(csv_path, tmp_path / "m", num_trees=2, min_examples=n).stderr for n in (5, 5000)]
    assert ["No tree has a split" in text for text in said] == [False, True]


def test_a_tilde_is_the_home_folder(table, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write(table, tmp_path / "home/t.csv")
    hr.GradientBoostedTrees(label="y", num_trees=2).train("~/*.csv", checkpoint="~/c").save("~/m")
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["c", "m", "t.csv"]
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize("kind", ["boosted", "forest", "network", "ensemble"])
def test_ids_that_are_spelled_in_another_way_get_a_warning(kind, tmp_path):
    random = np.random.default_rng(0)
    numbers, shop = random.integers(0, 200, 5000), random.integers(0, 3, 5000)
    rows = {"shop": [f"s{n}" for n in shop], "y": numbers % 2 + shop > 1}
    zips = [f"{n:03}" for n in numbers]
    learners = {
        "boosted": hr.GradientBoostedTrees(label="y", num_trees=5),
        "forest": hr.RandomForest(label="y", num_trees=5),
        "network": hr.WideAndDeep(label="y", epochs=1),
    }
    chosen = [learners[kind]] if kind in learners else learners.values()
    models = [learner.train(rows | {"zip": zips}, quiet=True) for learner in chosen]
    (models[0] if kind in learners else hr.ensemble(models)).save(tmp_path / "m")

    def warnings(values, command="predict"):
        path = write(rows | {"zip": values}, tmp_path / "t.parquet")
        return re.findall("Warning: (.*)", run(command, tmp_path / "m", path).stderr)

    short = next(n for n in numbers if n < 100)
    for command in ("predict", "evaluate"):
        (warning,) = warnings(numbers, command)
        assert (
            f"holds '{short}', which the model does not know, but it knows '{short:03}'" in warning
        )
    (warning,) = warnings([f"zip {n}" for n in numbers])
    assert f"none of 256 values from column 'zip', such as 'zip {numbers[0]}'" in warning
    assert warnings(zips) == []
    assert warnings(["new"] * 200 + zips[200:]) == []
    assert warnings(pa.nulls(5000, pa.string())) == []
