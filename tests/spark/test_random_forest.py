"""A random forest as a Spark ML estimator."""

import numpy as np

import headrace as hr
from headrace.spark import RandomForestEstimator
from tests.python.support import fingerprint, make_table
from tests.spark.clusters import frame_of


def test_the_forest_and_its_predictions_are_those_of_local_training(spark, store):
    table = make_table(3000, label="multiclass")
    frame = frame_of(spark, table)
    options = {"label": "y", "num_trees": 20}
    model = RandomForestEstimator(store=store, num_proc=3, verbose=0, **options).fit(frame)
    local = hr.RandomForest(**options).train(table, quiet=True)
    assert fingerprint(model.getModel()) == fingerprint(local)
    assert model.getHistory() == local.history
    found = [row[0] for row in model.transform(frame).select("probability").collect()]
    assert (np.array(found) == local.predict_proba(table)).all()
