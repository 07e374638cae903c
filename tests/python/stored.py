"""Small samples of all that users store. Each folder of tests/stored is one release's.

After a format gets a new version, add a folder, and change none of the others:

    build/venv/bin/python -m tests.python.stored tests/stored/NAME
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import headrace as hr

SAMPLES = Path(__file__).resolve().parents[1] / "stored"
COMMON = {"label": "y", "validation_ratio": 0}
LEARNERS = {
    "gbt": hr.GradientBoostedTrees(**COMMON, num_trees=4, max_depth=3),
    "random-forest": hr.RandomForest(label="y", num_trees=3, max_depth=3),
    "wide-deep": hr.WideAndDeep(
        **COMMON, epochs=2, embedding_dim=2, hidden_units=[3], crosses=[("city", "flag")]
    ),
}
MODELS = [*LEARNERS, "ensemble", "with-workflow"]
TABLES = {
    "numbers": {"optimizer": hr.optimizers.Adam(0.1), "min_count": 2, "max_age": 9},
    "strings": {"optimizer": hr.optimizers.FTRL(), "key_dtype": "string", "value_dtype": "float16"},
}


def workflow():
    codes = ["city"] >> hr.ops.Categorify()
    means = ["city"] >> hr.ops.TargetEncoding("y", kfold=2)
    return hr.Workflow(
        codes + means + (["a", "b"] >> hr.ops.FillMedian() >> hr.ops.Normalize()) + ["y"]
    )


def keys_of(table, numbers):
    return [f"k{i}" for i in numbers] if table.options["key_dtype"] == "string" else list(numbers)


def step(table, numbers):
    table.apply_gradients(keys_of(table, numbers), np.ones((len(numbers), table.dim)))


def loader(folder):
    return hr.Loader(folder / "rows.csv", 16, features=["a"], shuffle=True, row_number="row")


def columns_of(data):
    return {name: each.tolist() for name, each in next(iter(hr.Loader(data, 10)))[0].items()}


# What each sample gives when it is used, as plain values.


def use_model(folder, name):
    return hr.Model.load(folder / name).predict_proba(folder / "rows.csv")[:10].tolist()


def use_checkpoint(folder, name):
    model = LEARNERS[name].train(folder / "rows.csv", checkpoint=folder / f"{name}.run")
    return model.predict_proba(folder / "rows.csv")[:10].tolist()


def use_search(folder):
    found = LEARNERS["gbt"].tune(folder / "rows.csv", trials=2, checkpoint=folder / "search.run")
    return found.model.predict_proba(folder / "rows.csv")[:10].tolist()


def use_workflow(folder):
    return columns_of(hr.Workflow.load(folder / "workflow").transform(folder / "rows.csv"))


def use_table(folder, name):
    """The step shows the optimizer's state, and the keys that awaited admission."""
    table = hr.EmbeddingTable.load(folder / "tables", name=name)
    step(table, range(0, 40, 3))
    return table.lookup(keys_of(table, range(40))).tolist()


def use_loader_state(folder):
    resumed = loader(folder)
    resumed.load_state_dict(json.loads((folder / "loader.json").read_text()))
    return next(iter(resumed))[0]["row"].tolist()


USES = {
    **{name: (use_model, name) for name in MODELS},
    **{f"{name}.run": (use_checkpoint, name) for name in LEARNERS},
    "search.run": (use_search,),
    "workflow": (use_workflow,),
    **{f"tables {name}": (use_table, name) for name in TABLES},
    "loader.json": (use_loader_state,),
}


def use(folder, sample):
    function, *arguments = USES[sample]
    return function(folder, *arguments)


def write_samples(folder):
    from tests.python.support import make_table, write

    folder.mkdir(parents=True)
    table = make_table(150)
    rows = write(
        {name: table[name] for name in ("a", "b", "city", "flag", "y")}, folder / "rows.csv"
    )
    for name, learner in LEARNERS.items():
        learner.train(rows, checkpoint=folder / f"{name}.run").save(folder / name)
    use_search(folder)
    hr.ensemble([folder / "gbt", folder / "random-forest"]).save(folder / "ensemble")
    fitted = workflow().fit(rows)
    fitted.save(folder / "workflow")
    LEARNERS["gbt"].train(rows, workflow=fitted).save(folder / "with-workflow")
    tables = {name: hr.EmbeddingTable(3, **options) for name, options in TABLES.items()}
    checkpoint = hr.TableCheckpoint(folder / "tables", tables, keep=1)
    for numbers in ([*range(30), *range(20)], [3, 31]):  # The second save has only changes.
        for each in tables.values():
            each.remove(keys_of(each, [5]))
            step(each, numbers)
        checkpoint.save({"note": b"kept"})
    checkpoint.close()
    batches = iter(begun := loader(folder))
    next(batches), next(batches)
    (folder / "loader.json").write_text(json.dumps(begun.state_dict()) + "\n")
    answers = {sample: use(folder, sample) for sample in USES}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in answers.items())
    (folder / "answers.json").write_text(f"{{\n{lines}\n}}\n")
    for cache in list(folder.glob("*/cache")):
        shutil.rmtree(cache)


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
