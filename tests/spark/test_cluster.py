"""What the settings of clusters that no test can start say about their slots and memory."""

import types

import pytest

import headrace as hr
from headrace.spark._cluster import Cluster

DYNAMIC = {"dynamicAllocation.enabled": "true", "executor.cores": "4"}
GPUS = {"executor.resource.gpu.amount": "1", "task.resource.gpu.amount": "0.5"}


def cluster(master, settings):
    known = {f"spark.{name}": value for name, value in {"master": master, **settings}.items()}
    return Cluster(types.SimpleNamespace(conf=known))


@pytest.mark.parametrize(
    ("master", "settings", "slots"),
    [
        ("local[6]", {"task.cpus": "2"}, 3),
        ("yarn", {"executor.instances": "3", "executor.cores": "5", "task.cpus": "2"}, 6),
        ("k8s://https://host", {"executor.instances": "3"}, 3),
        ("yarn", DYNAMIC | {"dynamicAllocation.maxExecutors": "10", "executor.instances": "2"}, 40),
        ("yarn", DYNAMIC | GPUS | {"dynamicAllocation.maxExecutors": "10"}, 20),
        ("spark://host:7077", {"cores.max": "8", "executor.instances": "1"}, 8),
    ],
)
def test_slots(master, settings, slots):
    cluster(master, settings).check_slots(slots)
    with pytest.raises(hr.ResourceError, match=f"is {slots + 1}, but Spark has {slots} task"):
        cluster(master, settings).check_slots(slots + 1)


def test_on_yarn_workers_share_what_the_container_has_beside_the_heap():
    settings = {"executor.memory": "40g", "executor.cores": "2"}
    assert cluster("yarn", settings).worker_memory() == f"{int(0.7 * 4096 / 2)}MiB"
    settings["executor.memoryOverhead"] = "10000"
    assert cluster("yarn", settings).worker_memory() == "3500MiB"
    assert cluster("k8s://https://host", settings).worker_memory() is None
