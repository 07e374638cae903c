"""Checks that a cluster starts workers that reach each other: verify_run.py [WORKERS]"""

import socket
import sys

from pyspark.sql import SparkSession

import headrace as hr
import headrace.spark


def share_a_table() -> tuple[str, int]:
    """Each worker adds its own keys, and so learns how many all of them have."""
    table = hr.EmbeddingTable(1, sharded=True)
    for features, _ in hr.Loader({"key": list(range(100))}, 100):
        table.upsert(features["key"], features["key"][:, None])
    return socket.gethostname(), len(table)


def main() -> None:
    workers = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    spark = SparkSession.builder.appName("headrace-verify-run").getOrCreate()
    try:
        hosts, sizes = zip(*headrace.spark.run(share_a_table, num_proc=workers), strict=True)
    finally:
        spark.stop()
    if sizes != (100,) * workers:
        sys.exit(f"The workers have counted {sizes} keys, and not 100 each.")
    print(f"Verified run: {workers} workers on {', '.join(sorted(set(hosts)))}.")


if __name__ == "__main__":
    main()
