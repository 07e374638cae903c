"""The engine's own learners as Spark ML estimators."""

import concurrent.futures
import datetime
import decimal
import shutil

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import IndexToString, StringIndexer, VectorAssembler
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions, types
from scipy import sparse

import headrace as hr
import headrace.spark
from headrace._keywords import LEARNERS
from headrace.spark import GradientBoostedTreesEstimator, GradientBoostedTreesModel
from headrace.spark.common.store import Store
from tests.python.support import fingerprint, fit, make_table, write
from tests.spark.clusters import (
    after_checkpoints,
    check_one_line_for_the_loss,
    entries,
    frame_of,
    kill_executor_of,
    workers,
)

TABLE = make_table(3000)


def trees(store, **params):
    given = {"label": "y", "num_trees": 20, "num_proc": 2, "verbose": 0}
    return GradientBoostedTreesEstimator(store=store, **given | params)


def column(frame, name):
    return np.array([row[0] for row in frame.select(name).collect()])


def test_the_model_and_its_predictions_are_those_of_local_training(spark, store):
    frame = frame_of(spark, TABLE)
    model = trees(store, num_proc=3, run_id="one").fit(frame)
    local = fit(TABLE)
    assert (
        fingerprint(model.getModel()) == fingerprint(local) == fingerprint(store / "runs/one/model")
    )
    assert model.getHistory() == local.history
    scored = model.transform(frame)
    assert scored.columns == [*TABLE, "prediction", "probability", "rawPrediction"]
    assert (column(scored, "probability") == local.predict_proba(TABLE)).all()
    assert (column(scored, "prediction") == local.predict(TABLE)).all()
    assert entries(store) == ["runs"]
    assert entries(store / "runs/one") == ["model", "record"]


def check_losing_an_executor(spark, store, tmp_path, capsys):
    table = make_table(30_000)
    # The order of the rows is Spark's, so only the staged ones tell it.
    frame = spark.read.parquet(str(write(table, tmp_path / "rows.parquet"))).repartition(3)

    def strike():
        (staged,) = store.glob("intermediate_train_data.*")
        shutil.copytree(staged, tmp_path / "staged")
        kill_executor_of(workers()[1])

    options = {"num_trees": 400, "validation_ratio": 0}
    estimator = trees(store, run_id="r", checkpoint_interval=0, verbose=1, **options)
    with after_checkpoints(store / "runs/r/checkpoint", 5, strike):
        model = estimator.fit(frame)
    said = capsys.readouterr().err
    check_one_line_for_the_loss(said)
    assert "Resuming from" in said
    assert said.count("Staging") == 1
    assert fingerprint(model.getModel()) == fingerprint(fit(tmp_path / "staged", **options))
    assert entries(store) == ["runs"]


def test_a_fit_outlives_an_executor(spark, store, tmp_path, capsys):
    check_losing_an_executor(spark, store, tmp_path, capsys)


def test_a_fit_outlives_an_executor_under_dynamic_allocation(
    dynamic_spark, store, tmp_path, capsys
):
    check_losing_an_executor(dynamic_spark, store, tmp_path, capsys)


def test_dense_and_sparse_vectors_are_as_their_items_in_columns(spark, store):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(900, 4)) * (random.random((900, 4)) < 0.6)
    y = matrix @ [1, -2, 3, 0.5]
    matrix[:300] = matrix[[400, 850]] = np.nan  # A whole partition has no vector.

    def vector(index, row):
        if np.isnan(row[0]):
            return None
        return (
            Vectors.dense(row)
            if index % 3
            else Vectors.sparse(4, np.flatnonzero(row), row[row != 0])
        )

    rows = [
        (vector(i, row), None if np.isnan(row[0]) else row.tolist(), float(y[i]))
        for i, row in enumerate(matrix)
    ]
    schema = types.StructType().add("features", VectorUDT())
    schema = schema.add("array", types.ArrayType(types.DoubleType())).add("y", "double")
    frame = spark.sparkContext.parallelize(rows, 3).toDF(schema)
    items = {f"features[{i}]": matrix[:, i] for i in range(4)} | {"y": y}
    local = fit(items)
    model = trees(store).fit(frame)
    assert fingerprint(model.getModel()) == fingerprint(local)
    as_arrays = frame.select(functions.col("array").alias("features"))
    for each in (frame, as_arrays):
        assert (column(model.transform(each), "prediction") == local.predict(items)).all()
    parts = functions.unwrap_udt("features")
    assert model.transform(frame).select(parts).collect() == frame.select(parts).collect()
    wrapped = GradientBoostedTreesModel(model=local).setPredictionCol("p")
    assert (column(wrapped.transform(frame), "p") == local.predict(items)).all()
    with pytest.raises(Exception, match=r"'features' has 3 items in one row and 4 in another"):
        model.transform(
            as_arrays.select(functions.slice("features", 1, 3).alias("features"))
        ).collect()


@pytest.mark.parametrize("kind", ["GradientBoostedTrees", "RandomForest"])
def test_sparse_vectors_stay_sparse_and_arrays_of_ids_are_sets(spark, store, kind):
    random = np.random.default_rng(0)
    values = random.normal(size=(600, 8)) * (random.random((600, 8)) < 0.3)
    values[::50] = 0
    shop, places = random.integers(5, size=600), 1 + 100_000 * np.arange(8)
    tags = [random.choice(9, i % 3).tolist() for i in range(600)]
    y = values.sum(1) + shop % 2 + [3 in each for each in tags]
    vectors = [
        Vectors.sparse(10**6, [0, *places[row != 0]], [shop[i], *row[row != 0]]) if i % 50 else None
        for i, row in enumerate(values)
    ]
    marks = {"ml_attr": {"attrs": {"nominal": [{"idx": 0}]}}}
    schema = types.StructType().add("v", VectorUDT(), metadata=marks)
    schema = schema.add("tags", types.ArrayType(types.LongType())).add("y", "double")
    rows = list(zip(vectors, tags, y.tolist(), strict=True))
    frame = spark.sparkContext.parallelize(rows, 2).toDF(schema)
    rows, columns = values.nonzero()
    table = {
        "v": sparse.coo_array((values[rows, columns], (rows, places[columns])), (600, 10**6)),
        "v[0]": np.where(np.arange(600) % 50, shop, np.nan),
        "tags": tags,
        "y": y,
    }
    options = {"label": "y", "num_trees": 10}
    local = getattr(hr, kind)(**options, categorical=["v[0]"]).train(table, quiet=True)
    estimator = getattr(headrace.spark, f"{kind}Estimator")
    model = estimator(**options, store=store, num_proc=2, verbose=0).fit(frame)
    roles = {x["name"]: x["role"] for x in model.getModel().describe()["features"]}
    assert roles == {"tags": "list", "v": "vector", "v[0]": "categorical"}
    assert fingerprint(model.getModel()) == fingerprint(local)
    assert (column(model.transform(frame), "prediction") == local.predict(table)).all()
    with pytest.raises(hr.DataError, match="'v' has type int, but was a vector"):
        model.transform(frame.withColumn("v", functions.lit(1)))


def test_a_pipeline_is_tuned_saved_and_loaded(spark, store, tmp_path):
    table = make_table(1500, label="multiclass")
    frame = frame_of(spark, table, 2)
    estimator = trees(store, label="class", learning_rate=0.3, num_proc=1)
    stages = [
        StringIndexer(inputCols=["y", "city"], outputCols=["class", "town"]),
        VectorAssembler(inputCols=["a", "count", "town"], outputCol="features"),
        estimator,
    ]
    grid = ParamGridBuilder().addGrid(estimator.num_trees, [1, 30]).build()
    evaluator = MulticlassClassificationEvaluator(labelCol="class", metricName="logLoss")
    search = CrossValidator(
        estimator=Pipeline(stages=stages), estimatorParamMaps=grid, evaluator=evaluator
    )
    tuned = search.setNumFolds(2).setParallelism(2).fit(frame)
    assert tuned.avgMetrics[1] < tuned.avgMetrics[0]
    roles = {
        x["name"]: x["role"] for x in tuned.bestModel.stages[-1].getModel().describe()["features"]
    }
    assert roles == {
        "features[0]": "numerical",
        "features[1]": "numerical",
        "features[2]": "categorical",
    }

    tuned.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert isinstance(loaded.bestModel, PipelineModel)
    before, after = (column(each.transform(frame), "probability") for each in (tuned, loaded))
    assert (before == after).all()
    again = loaded.getEstimator().getStages()[-1]
    assert (again.uid, again.getLearningRate()) == (estimator.uid, 0.3)
    assert again.getStore() == str(store)
    assert not [x for x in (tmp_path / "tuned").rglob("*.parquet") if b"pickle" in x.read_bytes()]


def test_saving_refuses_or_overwrites_and_loading_checks(spark, store, tmp_path):
    path, model = str(tmp_path / "model"), GradientBoostedTreesModel(model=fit(TABLE))
    trees(Store.create(store, save_runs=False), features={"a"}).save(path)
    loaded = GradientBoostedTreesEstimator.load(path)
    assert (loaded.getFeatures(), loaded.getStore().saving_runs()) == (["a"], False)
    with pytest.raises(Exception, match="already exists"):
        model.save(path)
    model.write().overwrite().save(path)
    assert fingerprint(GradientBoostedTreesModel.load(path).getModel()) == fingerprint(fit(TABLE))
    with pytest.raises(hr.SnapshotError, match=r"holds a headrace.spark.GradientBoostedTreesModel"):
        GradientBoostedTreesEstimator.load(path)
    for part in (tmp_path / "model").glob("*.parquet"):
        part.unlink()
    with pytest.raises(hr.SnapshotError, match="lacks some of its Parquet"):
        GradientBoostedTreesModel.load(path)


def test_columns_of_all_kinds_and_names(spark, store):
    day, big = datetime.date(2024, 1, 1), 2**60
    rows = [
        (
            big + i % 2,
            f"t{i % 5}" if i % 7 else None,
            day + datetime.timedelta(i),
            decimal.Decimal(i) / 4,
            {"k": i},
            i % 4 == 0,
            1.0 + i % 3,
            "yes" if i % 2 else "no",
        )
        for i in range(400)
    ]
    names = ["user.id", "a `b`", "day", "price", "map", "held out", "w", "y"]
    frame = spark.createDataFrame(rows, names)
    estimator = trees(
        store, categorical="user*", ignore="price", weights="w", validation="held out"
    )
    with pytest.warns(UserWarning, match="'map' is left out"):
        model = estimator.fit(frame)
    described = model.getModel().describe()
    assert model.getModel().features == ["a `b`", "day", "user.id"]
    assert described["rows"] == 300
    twice = frame.select("*", functions.lit(1).alias("price"))
    scored = model.transform(twice).collect()
    assert [tuple(row[:9]) for row in scored] == [tuple(row) for row in twice.collect()]
    assert [row.prediction for row in scored] == [row[-1] for row in rows]
    auc = BinaryClassificationEvaluator(labelCol="odd").evaluate(
        model.transform(frame.withColumn("odd", (frame.y == "yes").cast("double")))
    )
    assert auc == 1


def test_a_class_that_training_lacks_keeps_its_place(spark, store):
    names = ["a", "b", "c", "d"] * 50
    frame = frame_of(spark, {"x": np.arange(200.0) % 4, "name": names}, 1)
    frame = StringIndexer(inputCol="name", outputCol="y").fit(frame).transform(frame)
    seen = frame.where("name in ('a', 'c')")
    model = trees(store, features="x", num_proc=1).fit(seen)
    named = IndexToString(inputCol="prediction", outputCol="said").transform(model.transform(seen))
    for row in named.collect():
        assert (row.said, row.probability.argmax(), row.probability[3]) == (row.name, row.y, 0)
    with pytest.raises(hr.OptionError, match="two columns named 'prediction'"):
        model.transform(frame.withColumnRenamed("name", "Prediction"))


def test_two_fits_share_a_store_and_each_row_is_computed_once(spark, store):
    count = spark.sparkContext.accumulator(0)

    def counted(row):
        count.add(1)
        return row

    tables = [TABLE, make_table(2000, 1, "regression")]
    frames = [frame_of(spark, table) for table in tables]
    frames[0] = frames[0].rdd.map(counted).toDF(frames[0].schema)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        models = list(pool.map(trees(store).fit, frames))
    assert [fingerprint(x.getModel()) for x in models] == [fingerprint(fit(x)) for x in tables]
    assert count.value == 3000
    assert entries(store) == ["runs"]


def test_a_finished_id_trains_on_the_new_rows(spark, store):
    other = make_table(1000, 5)
    for table in (TABLE, other):
        model = trees(store, run_id="daily", num_proc=1).fit(frame_of(spark, table))
        assert fingerprint(model.getModel()) == fingerprint(fit(table))


def test_files_in_the_store_are_used_and_kept(spark, store):
    place = Store.create(store, save_runs=False)
    held_out = make_table(500, 1)
    write(TABLE, store / "intermediate_train_data.7/0.parquet")
    write(held_out, store / "intermediate_val_data.7/0.parquet")
    estimator = trees(place)
    model = estimator.fit_on_parquet({estimator.max_depth: 3}, dataset_idx=7)
    assert fingerprint(model.getModel()) == fingerprint(fit(TABLE, held_out, max_depth=3))
    assert entries(store) == ["intermediate_train_data.7", "intermediate_val_data.7", "runs"]
    assert entries(store / "runs") == []
    with pytest.raises(hr.DataError, match=r"no rows at .*intermediate_train_data'"):
        estimator.fit_on_parquet()
    table = {
        "v": sparse.csr_array(np.eye(2).repeat(20, 0)),
        "x": np.arange(40),
        "y": np.arange(40) % 2,
    }
    hr.Dataset(table).to_parquet(store / "intermediate_train_data", quiet=True)
    assert estimator.fit_on_parquet().getModel().features == ["v", "x"]
    with pytest.raises(hr.DataError, match="'v' is a vector, which only fit can give a network"):
        headrace.spark.WideAndDeepEstimator(label="y", store=place, num_proc=1).fit_on_parquet()


@pytest.mark.parametrize(
    ("params", "error", "words"),
    [
        ({"label": "yy"}, hr.DataError, "no column 'yy' for label. Did you mean 'y'"),
        ({"features": ["a", "s"]}, hr.DataError, "'s' has type struct<a:double>"),
        ({"maxIter": 9}, hr.OptionError, "Did you mean 'num_trees'"),
        ({"max_depth": 99}, hr.OptionError, "max_depth is 99"),
        ({"num_proc": 9}, hr.ResourceError, "num_proc is 9, but Spark has 4"),
        ({"validation": 0.1}, hr.OptionError, "set validation_ratio"),
        ({"validation": "city"}, hr.DataError, "needs booleans or numbers"),
        ({"run_id": "../x"}, hr.OptionError, "run_id is '../x'"),
        ({"features": "ragged"}, hr.DataError, "'ragged' has 1 items in one row and 2 in"),
        ({"features": "a", "memory": "1MiB"}, hr.ResourceError, "MiB"),
    ],
)
@pytest.mark.filterwarnings("ignore:Column 's'")
def test_bad_input_is_named_and_leaves_nothing(spark, store, params, error, words):
    ragged = functions.array_repeat("a", (functions.col("count") % 2 + 1).cast("int"))
    frame = frame_of(spark, TABLE, 1).select(
        "*", functions.struct("a").alias("s"), ragged.alias("ragged")
    )
    with pytest.raises(error, match=words):
        trees(store, **params).fit(frame)
    assert [path for path in store.rglob("*") if path.name != "runs"] == []


def test_every_option_of_the_learner_is_a_parameter():
    estimator = GradientBoostedTreesEstimator()
    for name, option in LEARNERS["gbt"].items():
        assert estimator.getParam(name).doc == option["help"]
    assert estimator.setMaxDepth(3).copy().getMaxDepth() == 3
    with pytest.raises(hr.OptionError, match=r"no parameter 'num_tree'. Did you mean 'num_trees'"):
        GradientBoostedTreesEstimator(num_tree=3)
