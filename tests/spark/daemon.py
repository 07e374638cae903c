"""Spark's Python daemon, made to fork workers that have already loaded what nearly all need.

The test of the Dataproc action runs Spark's own, as it is.
"""

import gc
import importlib
import sys

if __name__ == "__main__":
    # Spark puts archives of PySpark first. They keep no bytecode, and every task lists them again.
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    for name in ("pandas", "pyarrow.parquet", "pyspark.ml", "pyspark.worker"):
        importlib.import_module(name)
    gc.freeze()  # A worker collects after every task.
    importlib.import_module("pyspark.daemon").manager()
