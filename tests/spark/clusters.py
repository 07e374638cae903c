"""Real Spark on loopback, with executors in processes of their own."""

import contextlib
import os
import re
import signal
import sys
import threading
from pathlib import Path

import pandas as pd
import pyspark
from pyspark.sql import SparkSession

from tests.python.jobs import eventually
from tests.python.servers import free_ports
from tests.python.support import ROOT, manifests

HAS_CONNECT_SERVER = any(Path(pyspark.__path__[0]).glob("jars/spark-connect_*"))

VARIABLES = {
    "SPARK_HOME": pyspark.__path__[0],
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_SCALA_VERSION": "2.13" if HAS_CONNECT_SERVER else "2.12",
    "PYSPARK_PYTHON": sys.executable,
    "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])),
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYTHONWARNINGS": "ignore::FutureWarning",
}
# These JVMs live too briefly for the second compiler to pay.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.master": "local-cluster[2,2,1024]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.shuffle.partitions": "2",
    "spark.scheduler.barrier.maxConcurrentTasksCheck.interval": "1s",
}


class Sessions:
    """A JVM has one at a time, so tests that want the same kind stand together."""

    def __init__(self, folder):
        self.folder, self.kind, self.session = folder, None, None
        (self.connect_port,) = free_ports(1)

    def of_kind(self, kind):
        if kind != self.kind:
            self.stop()
            os.environ.update(VARIABLES)
            # Unlike the shared one, it has no settings of an earlier kind.
            builder = SparkSession.Builder()
            for name, value in (SETTINGS | self._settings(kind)).items():
                builder = builder.config(name, value)
            self.kind, self.session = kind, builder.getOrCreate()
        return self.session

    def _settings(self, kind):
        is_dynamic = kind == "dynamic"
        settings = {
            "spark.sql.warehouse.dir": self.folder / "warehouse",
            "spark.local.dir": self.folder,
            "spark.python.daemon.module": "tests.spark.daemon",
            "spark.dynamicAllocation.enabled": str(is_dynamic).lower(),
        }
        if kind == "wide":
            settings["spark.master"] = "local-cluster[2,8,1024]"
        if kind == "gpu":
            finder = self.folder / "find_gpus"
            finder.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["2", "5"]}'\n""")
            finder.chmod(0o755)
            settings |= {
                "spark.master": "local-cluster[1,2,1024]",
                "spark.worker.resource.gpu.discoveryScript": finder,
            }
        for owner, amount in (("worker", 2), ("executor", 2), ("task", 1)) if kind == "gpu" else ():
            settings[f"spark.{owner}.resource.gpu.amount"] = amount
        if HAS_CONNECT_SERVER:
            settings |= {
                "spark.plugins": ""
                if kind != "static"
                else "org.apache.spark.sql.connect.SparkConnectPlugin",
                "spark.connect.grpc.binding.address": "127.0.0.1",
                "spark.connect.grpc.binding.port": self.connect_port,
            }
        return {name: str(value) for name, value in settings.items()}

    def stop(self):
        if self.session is not None:
            self.session.stop()
        self.kind = self.session = None


def frame_of(spark, table, partitions=3):
    """Return the rows in their order."""
    frame = spark.createDataFrame(pd.DataFrame(table).to_records(index=False).tolist(), list(table))
    return frame.coalesce(partitions)


def workers():
    """Return the process of each running worker that Spark has started, by rank."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            entries = (folder / "environ").read_bytes().split(b"\0")
            variables = dict(entry.partition(b"=")[::2] for entry in entries)
            if b"HEADRACE_SPARK_TASK" in variables and is_ours(int(folder.name)):
                found[int(variables[b"HEADRACE_RANK"])] = int(folder.name)
    return found


def ancestors(process):
    while process > 1:
        yield process
        process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])


def is_ours(process):
    return os.getpid() in ancestors(process)


def kill_executor_of(process):
    for each in ancestors(process):
        if b"CoarseGrainedExecutorBackend" in Path(f"/proc/{each}/cmdline").read_bytes():
            return os.kill(each, signal.SIGKILL)
    raise AssertionError("No executor has started this process.")


def check_one_line_for_the_loss(said):
    about_it = re.findall(r"(?m)^.*(?:lost|launcher|Traceback|Error|again).*$", said)
    loss = r"Spark has lost executor \d+|The task of rank \d( \(on .*\))? is lost"
    line = rf"Warning: ({loss})\. Starting all workers again \(1 of 3\)\."
    assert re.fullmatch(line, "\n".join(about_it)), said


def checkpoints_made(folder, count):
    """Return whether that many have appeared."""
    seen = set()
    return eventually(lambda: seen.update(manifests(folder)) or len(seen) >= count, 200)


@contextlib.contextmanager
def after_checkpoints(folder, count, action):
    """Within it, a thread takes the action once. It must have by the end."""
    done = []
    thread = threading.Thread(
        target=lambda: checkpoints_made(folder, count) and done.append(action()), daemon=True
    )
    thread.start()
    yield
    thread.join(5)
    assert done


def entries(folder):
    return sorted(path.name for path in folder.iterdir()) if folder.exists() else []
