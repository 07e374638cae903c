"""The file of a run's results, from which a run that was cut short can go on."""

import hashlib
import json
import platform
import re
from pathlib import Path
from typing import Any

from benchmarks import tools
from benchmarks.bench import Bench
from benchmarks.launcher import status_mib

ROOT = Path(__file__).resolve().parents[1]
# Not the benchmarks themselves, so that a run can go on after a suite has been mended.
MEASURED = ("CMakeLists.txt", "cmake", "include", "src", "python")


def digest_of_code() -> str:
    digest = hashlib.sha256()
    for name in MEASURED:
        for path in sorted([ROOT / name, *(ROOT / name).rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(f"{path.relative_to(ROOT)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def machine() -> str:
    text = Path("/proc/cpuinfo").read_text()
    name, family, model = (
        found[1] if (found := re.search(rf"^{key}\s*: (.+)", text, re.M)) else "unknown"
        for key in ("model name", "cpu family", "model")
    )
    vectors = "AVX-512" if "avx512f" in text else "AVX2" if "avx2" in text else platform.machine()
    memory = status_mib("/proc/meminfo", "MemTotal") / 1024
    return f"{name} (family {family}, model {model}, {vectors}) with {memory:.1f} GiB"


def describe(bench: Bench) -> dict[str, Any]:
    libraries = [*(tool.library for tool in bench.tools), "catboost", "scikit-learn", "torch"]
    libraries += ["pyspark", "pyarrow", "numpy"]
    return {
        "code": digest_of_code(),
        "threads": tools.THREADS,
        "versions": {name: tools.installed_version(name) for name in libraries}
        | {"python": platform.python_version()},
        "scale": bench.scale,
        "tables": bench.kinds,
        "peer_limit_seconds": bench.peer_limit,
        "tools_left_out": [name for name, tool in tools.TOOLS.items() if tool not in bench.tools],
    }


class Results:
    def __init__(self, path: Path, setup: dict[str, Any], resume: bool) -> None:
        """With `resume`, keep the suites that ended without a failure. Raises ValueError."""
        self.path, self.setup = path, setup
        self.suites: dict[str, dict[str, Any]] = {}
        if not (resume and path.exists()):
            return
        earlier = json.loads(path.read_text())
        if changed := [key for key in setup if earlier.get("setup", {}).get(key) != setup[key]]:
            raise ValueError(f"{path} differs in {', '.join(changed)}. Leave out --resume.")
        self.suites = {name: it for name, it in earlier["suites"].items() if not it["failures"]}

    def add(self, name: str, suite: dict[str, Any]) -> None:
        self.suites[name] = {"machine": machine()} | suite
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps({"setup": self.setup, "suites": self.suites}, indent=2))
        partial.replace(self.path)
