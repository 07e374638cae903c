"""Models with every kind of feature, and ways to run their exports as the page on export does."""

import ast
import functools

import lightgbm
import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pandas as pd
import scipy.sparse

import headrace as hr
from tests.python.pages import blocks
from tests.python.support import make_table

AWKWARD = ['a "b"', "a b", "a_b", "[x],{y}:z=1\\", "line\nbreak", "価格", "prediction", "Concat_9"]


def _from_the_page(name):
    page = ast.parse(blocks("export.md", "python"))
    page.body = [
        s for s in page.body if isinstance(s, ast.Import | ast.ImportFrom | ast.FunctionDef)
    ]
    exec(compile(page, "export.md", "exec"), names := {})
    return names[name]


matrix_for = _from_the_page("matrix_for")


def rich_table(rows, seed=0, label="binary"):
    """Adds gaps that carry signal, infinities, doubles that float32 merges, and many ids."""
    random = np.random.default_rng(seed + 100)
    table = make_table(rows, seed, "regression")
    user = (600 * random.random(rows) ** 2).astype(int)
    step = random.integers(0, 8, rows)
    edge = random.choice([-np.inf, -1.0, 0.0, np.inf, np.nan], rows)
    no_city = random.random(rows) < 0.1
    score = table["y"] + 2 * np.sin(user) + step % 2 + np.isinf(edge) - 2 * np.isnan(edge) + no_city
    table["city"] = np.where(no_city, None, table["city"])
    table |= {"user": np.char.add("u", user.astype(str)), "time": 1e15 + step, "edge": edge}
    table["y"] = {
        "binary": score > 0.5,
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(score, [-1, 2])],
        "regression": 1000 + score,
        "counts": random.poisson(np.exp(score / 4)) + 0.5 * (score > 3),
        "grades": np.digitize(score, [-1, 1, 3, 5]),
    }[label]
    return table


def new_rows(rows, label="binary"):
    """With categories that training never saw, and gaps where it saw none."""
    table = rich_table(rows, 1, label)
    for name in ("city", "user"):
        table[name] = table[name].astype(object)
        table[name][::7], table[name][3::11] = "unseen", None
    table["a"][::13] = np.nan
    return table


KINDS = {
    "binary": (hr.GradientBoostedTrees, "binary", {}),
    "multiclass": (hr.GradientBoostedTrees, "multiclass", {}),
    "regression": (hr.GradientBoostedTrees, "regression", {}),
    "quantile": (hr.GradientBoostedTrees, "regression", {"loss": "quantile"}),
    "poisson": (hr.GradientBoostedTrees, "counts", {"loss": "poisson"}),
    "tweedie": (hr.GradientBoostedTrees, "counts", {"loss": "tweedie"}),
    "ranking": (hr.GradientBoostedTrees, "grades", {"task": "ranking", "group": "count"}),
    "forest binary": (hr.RandomForest, "binary", {}),
    "forest multiclass": (hr.RandomForest, "multiclass", {}),
    "forest regression": (hr.RandomForest, "regression", {}),
}


@functools.cache
def trained(kind):
    """Return a model, and new rows for it."""
    learner, label, options = KINDS[kind]
    model = learner(label="y", num_trees=15, **options).train(
        rich_table(3000, 0, label), quiet=True
    )
    return model, new_rows(300, label)


def items_table(rows, seed=0):
    random = np.random.default_rng(seed)
    tags = [
        list(random.choice(list("abcde") + ["x y"] * (1 + seed), n))
        for n in random.integers(0, 4, rows)
    ]
    vector = scipy.sparse.random_array((rows, 12), density=0.4, rng=random, format="csr")
    score = [("a" in own) - 2 * ("x y" in own) for own in tags] + vector @ np.arange(-6.0, 6.0)
    for own in tags[:: 5 if seed else rows]:
        own += ["unseen"] * seed
    return {"tags": tags, "vector": vector, "y": score + random.normal(size=rows) / 10}


def outputs_of(model, rows):
    """What LightGBM's `predict` should give."""
    if not model.classes:
        return model.predict(rows)
    return model.predict_proba(rows)[:, 1 if len(model.classes) == 2 else slice(None)]


def to_lightgbm(model, rows, folder):
    model.export(folder / "model.txt", format="lightgbm")
    booster = lightgbm.Booster(model_file=folder / "model.txt")
    return booster, matrix_for(folder / "model.txt", rows)


def _onnx_input(declared, values):
    if declared.type == "tensor(double)":
        return np.array(values.toarray() if len(declared.shape) == 2 else values, np.float64)
    if len(declared.shape) == 1:
        return np.array(["" if pd.isna(value) else str(value) for value in values], object)
    width = max(map(len, values))
    return np.array([[*map(str, own)] + [""] * (width - len(own)) for own in values], object)


def run_onnx(model, rows, folder, by_reference=False):
    model.export(folder / "model.onnx", format="onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    assert [declared.name for declared in session.get_inputs()] == model.features
    feed = {each.name: _onnx_input(each, rows[each.name]) for each in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    if by_reference:
        session = onnx.reference.ReferenceEvaluator(str(folder / "model.onnx"))
    return dict(zip(names, session.run(None, feed), strict=True))
