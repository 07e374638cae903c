"""Uses Headrace and pyarrow in one process. Arguments: the first to import, and local or global."""

import importlib
import os
import sys

import numpy as np

first, scope = sys.argv[1:]
# With RTLD_GLOBAL, whatever loads first is offered every symbol that the other looks up.
sys.setdlopenflags(os.RTLD_NOW | (os.RTLD_GLOBAL if scope == "global" else os.RTLD_LOCAL))
order = ["headrace", "pyarrow.parquet"]
for module in order if first == "headrace" else reversed(order):
    importlib.import_module(module)
hr, pa, pq = (sys.modules[name] for name in ("headrace", "pyarrow", "pyarrow.parquet"))

x = np.random.default_rng(0).normal(size=2000)
table = pa.table({"x": x, "kind": ["a", "b"] * 1000, "label": x > 0})
pq.write_table(table, "table.parquet")

learner = hr.GradientBoostedTrees(label="label", num_trees=10)
from_file, from_memory = learner.train("table.parquet"), learner.train(table)
assert from_file.evaluate(table)["auc"] > 0.99
assert np.array_equal(from_file.predict_proba(table), from_memory.predict_proba("table.parquet"))
assert pa.table(hr.Dataset("table.parquet")).to_pydict() == table.to_pydict()
assert pq.read_table("table.parquet").equals(table)
print(pa.__version__)
