"""The example that takes click logs to a judged model, with and without a lost executor."""

import os
import re
import signal

import numpy as np
import pandas as pd
from pyspark.ml import PipelineModel
from torch.nn import functional

import headrace.torch as hvd
from examples import clicks_on_spark
from tests.spark.clusters import kill_executor_of


def fatal_loss(step, mark):
    """Return a loss that kills an executor once, so that no clock decides where the fit breaks."""
    calls = []

    def loss(output, label):
        calls.append(None)
        if len(calls) == step and hvd.rank() == 1 and not mark.exists():
            mark.touch()
            kill_executor_of(os.getpid())
            signal.pause()  # The worker ends with its executor.
        return functional.binary_cross_entropy_with_logits(output, label)

    return loss


def test_clicks_that_lose_an_executor_end_as_an_unbroken_fit(spark, tmp_path, capsys):
    clicks_on_spark.main(spark, None, tmp_path, 20_000)
    assert float(re.search(r"^Test AUC: (.*)$", capsys.readouterr().out, re.M)[1]) > 0.72
    features, unbroken = PipelineModel.load(str(tmp_path / "model")).stages
    parts = clicks_on_spark.make_clicks(spark, 20_000).randomSplit([0.8, 0.2], seed=1)
    train, test = map(features.transform, parts)

    estimator = clicks_on_spark.make_estimator(tmp_path)
    estimator.setParams(loss=fatal_loss(20, tmp_path / "killed"), checkpoint_interval=0)
    resumed = estimator.fit(train)
    assert re.search("Resuming at step (19|20) of epoch 1", capsys.readouterr().err)
    assert resumed.getHistory() == unbroken.getHistory()

    tables = [each.getModel().users.table for each in (unbroken, resumed)]
    users = np.array([row.user for row in train.collect()])
    assert len(tables[0]) == len(tables[1]) > 1000
    assert np.array_equal(tables[0].lookup(users), tables[1].lookup(users))
    scores = resumed.setOutputCols(["logit"]).transform(test)
    expected = pd.read_parquet(tmp_path / "scores")["logit"]
    assert len(expected) > 3800
    assert sorted(row.logit for row in scores.collect()) == sorted(expected)
