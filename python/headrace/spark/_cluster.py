"""What a session's settings and plans tell about its cluster, on Spark Connect too."""

from __future__ import annotations

import re
import time
from typing import Any

from .._errors import OptionError, ResourceError
from ._shipping import is_remote

# How long executors that no setting promises may take to register.
_SECONDS_TO_REGISTER = 8
_MIB = {"k": 1 / 1024, "m": 1, "": 1, "g": 1024, "t": 1024**2}


def active_session() -> Any:
    try:
        from pyspark.sql import SparkSession
    except ImportError as error:
        raise OptionError("PySpark is missing. Install pyspark 3.5 or later.") from error
    try:
        return SparkSession.active()
    except Exception as error:
        raise OptionError(
            "There is no Spark session. Start one with SparkSession.builder.getOrCreate(), on "
            "Spark 3.5 or later."
        ) from error


class Cluster:
    def __init__(self, session: Any) -> None:
        self.session = session
        self.is_remote = is_remote(session)
        self._master = self.setting("master") or ""
        self.task_cpus = self._number("task.cpus") or 1
        self.is_dynamic = str(self.setting("dynamicAllocation.enabled")).lower() == "true"

    def setting(self, name: str) -> str | None:
        try:
            value: str | None = self.session.conf.get(f"spark.{name}", None)
        except Exception:  # Managed services hide some.
            return None
        return value

    def default_workers(self) -> int:
        """Spark's default parallelism, as far as there are slots for it."""
        wanted = max((self._parallelism() or 1) // self.task_cpus, 1)
        return min(wanted, self._most_slots() or wanted)

    def present_slots(self) -> int | None:
        """At most this many, by the executors that are there now."""
        if self.setting("default.parallelism") or self.setting("sql.leafNodeDefaultParallelism"):
            return None
        cores = self._parallelism()
        return None if cores is None else cores // self.task_cpus

    def check_slots(self, workers: int) -> None:
        """Spark itself would wait ten minutes before it says so."""
        slots = self._most_slots()
        if slots is None and not self.is_dynamic:
            deadline = time.monotonic() + _SECONDS_TO_REGISTER
            while (slots := self.present_slots()) is not None and slots < workers:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.5)
        if slots is not None and slots < workers:
            raise ResourceError(
                f"num_proc is {workers}, but Spark has {slots} task slot{'s' * (slots != 1)}, and "
                "all workers run at once. Lower num_proc or spark.task.cpus, or add executors."
            )

    def worker_memory(self) -> str | None:
        """A budget where the engine cannot see the limit, as in YARN's containers."""
        if self._master != "yarn":
            return None
        factor = float(self.setting("executor.memoryOverheadFactor") or 0.1)
        heap = self._mebibytes("executor.memory") or 1024
        outside = self._mebibytes("executor.memoryOverhead") or max(384, factor * heap)
        outside += self._mebibytes("executor.pyspark.memory") or 0
        tasks = max(self._slots_of(self._number("executor.cores") or 1), 1)
        return f"{max(int(0.7 * outside / tasks), 256)}MiB"

    def _most_slots(self) -> int | None:
        if local := re.fullmatch(r"local(?:\[(\d+)(?:,\s*\d+)?\])?", self._master):
            return int(local[1] or 1) // self.task_cpus
        cores = self._number("executor.cores")
        if several := re.fullmatch(r"local-cluster\[\s*(\d+)\s*,\s*(\d+).*", self._master):
            per_executor = cores or int(several[2])
            executors = int(several[1]) * (int(several[2]) // per_executor)
            most = self._number("dynamicAllocation.maxExecutors") if self.is_dynamic else None
            return min(executors, most or executors) * self._slots_of(per_executor)
        is_managed = self._master == "yarn" or self._master.startswith("k8s")
        cores = cores or (1 if is_managed else None)
        if self.is_dynamic:
            most = self._number("dynamicAllocation.maxExecutors")
        else:
            most = self._number("executor.instances") if is_managed else None
        if most and cores:
            return most * self._slots_of(cores)
        total = None if is_managed else self._number("cores.max")
        return total // self.task_cpus if total else None

    def _slots_of(self, cores: int) -> int:
        gpus = self._number("executor.resource.gpu.amount")
        per_task = float(self.setting("task.resource.gpu.amount") or 0)
        slots = cores // self.task_cpus
        return min(slots, int(gpus / per_task)) if gpus and per_task else slots

    def _parallelism(self) -> int | None:
        # A plan shows it, and needs no free slot as a job would.
        plan = self.session.sql("EXPLAIN SELECT * FROM range(1)").collect()[0][0]
        found = re.search(r"splits=(\d+)", plan)
        return int(found[1]) if found else None

    def _number(self, name: str) -> int | None:
        text = self.setting(name) or ""
        return int(text) if text.isdigit() else None

    def _mebibytes(self, name: str) -> float | None:
        found = re.fullmatch(r"(\d+)([kmgt]?)b?", (self.setting(name) or "").lower())
        return int(found[1]) * _MIB[found[2]] if found else None
