"""Wide&Deep as a Spark ML estimator."""

import numpy as np
import pyarrow.parquet as pq

import headrace as hr
from headrace.spark import WideAndDeepEstimator, WideAndDeepModel
from tests.python.networks import SMALL, fit_network, make_events
from tests.python.support import fingerprint

OPTIONS = {"epochs": 2, "weights": "w", "crosses": ["city:site"]}


def test_two_days_give_the_models_of_as_many_local_workers(spark, store, tmp_path):
    previous = {}
    for day in range(2):
        events = make_events(2000, day)
        pq.write_table(events, tmp_path / f"{day}.parquet")
        frame = spark.read.parquet(str(tmp_path / f"{day}.parquet"))
        given = SMALL | OPTIONS | previous | {"num_proc": 2, "run_id": f"day{day}", "verbose": 0}
        model = WideAndDeepEstimator(store=store, **given).fit(frame)
        local = fit_network(events, resources={"workers": 2}, **OPTIONS | previous)
        assert fingerprint(model.getModel()) == fingerprint(local)
        previous = {"init_model": str(store / f"runs/day{day}/model")}
    assert hr.Model.load(previous["init_model"]).describe()["num_trainings"] == 2
    model.save(str(tmp_path / "stage"))
    scored = WideAndDeepModel.load(str(tmp_path / "stage")).transform(frame).select("probability")
    assert (np.array([row[0] for row in scored.collect()]) == local.predict_proba(events)).all()
