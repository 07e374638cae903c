"""The Dataproc action, with stand-ins for the node's metadata helper and its gcloud."""

import hashlib
import os
import subprocess

import pyspark
import pytest
from installing import ROOT, Environment, run

from tests.spark.clusters import SETTINGS, VARIABLES

FOLDER = ROOT / "deploy/dataproc"
ODD = """it's "$(touch pwned)" `touch pwned` \\n"""
BOTH = """
import pyspark, runpy, sys
folder = sys.argv.pop()
runpy.run_path(f"{folder}/verify_run.py", run_name="__main__")
sys.argv.append("store")
runpy.run_path(f"{folder}/verify_estimators.py", run_name="__main__")
print(pyspark.SparkConf().get("spark.executorEnv.ODD"))
"""


class Node:
    def __init__(self, folder, python):
        self.folder, self.python = folder, python
        (folder / "bin").mkdir()
        (folder / "attributes").mkdir()
        self.tool("metadata", f'cat "{folder}/$1"')
        self.tool("gcloud", '[ "$1 $2" = "storage cp" ] && cp "${3#gs://bucket}" "$4"')
        for compiler in ("cc", "c++", "gcc", "g++", "cmake", "apt-get", "dnf"):
            self.tool(compiler, f'echo "$0 $*" >> {folder}/forbidden; exit 1')

    def tool(self, name, code):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{code}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def act(self, keys, status=0, path=os.environ["PATH"]):
        for key, value in keys.items():
            (self.folder / "attributes" / key).write_text(value)
        variables = {
            "PATH": f"{self.folder}/bin:{path}",
            "HEADRACE_METADATA_HELPER": str(self.folder / "bin/metadata"),
            "HEADRACE_ROOT": str(self.folder),
            "HEADRACE_PYTHON": str(self.python),
            "HEADRACE_RETRY_SECONDS": "0",
            "PYTHONPATH": "",
            "PIP_COMPILE": "false",  # Little of what it installs is ever imported.
        }
        line = [FOLDER / "headrace.sh"]
        result = subprocess.run(
            line, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def submit(self, job, *arguments):
        settings = [
            word for name, value in SETTINGS.items() for word in ("--conf", f"{name}={value}")
        ]
        variables = VARIABLES | {"PYSPARK_PYTHON": str(self.python), "PYTHONPATH": ""}
        variables["SPARK_CONF_DIR"] = str(self.folder / "etc/spark/conf")
        # As on Dataproc.
        settings += ["--conf", "spark.dynamicAllocation.enabled=true"]
        submit = f"{pyspark.__path__[0]}/bin/spark-submit"
        return run(submit, *settings, job, *arguments, cwd=self.folder, env=variables)


def keys_for(wheel):
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    return {"headrace-wheel": f"gs://bucket{wheel}", "headrace-wheel-sha256": digest}


def test_the_action_installs_what_the_verification_jobs_need(wheel, tmp_path):
    node = Node(tmp_path, Environment(tmp_path / "conda").python)
    defaults = tmp_path / "etc/spark/conf/spark-defaults.conf"
    defaults.parent.mkdir(parents=True)
    defaults.write_text("spark.app.name=kept")
    keys = keys_for(wheel) | {"headrace-env-vars": f"A=1\nODD={ODD}", "mxnet-version": "1"}
    first = node.act(keys)
    assert "trains on two workers" in first.stdout
    assert "mxnet-version has no effect" in first.stderr
    files = {path: path.read_text() for path in (tmp_path / "etc").rglob("*.*") if path.is_file()}
    # The second time, as a release in an index.
    (index := tmp_path / "index/headrace").mkdir(parents=True)
    (index / "index.html").write_text(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    release = {"headrace-version": wheel.name.split("-")[1], "headrace-wheel": ""}
    node.act(release | {"headrace-index-url": index.parent.as_uri()})
    assert {path: path.read_text() for path in files} == files
    assert files[defaults].startswith("spark.app.name=kept\n")
    assert run("sh", "-c", '. etc/profile.d/headrace.sh; printf %s "$ODD"', cwd=tmp_path) == ODD

    # In one JVM, since each takes long to start.
    (both := tmp_path / "both.py").write_text(BOTH)
    said = node.submit(both, FOLDER)
    assert "Verified run: 2 workers" in said
    assert "Verified trees" in said
    assert ODD in said.splitlines()
    assert not {"forbidden", "pwned"} & set(os.listdir(tmp_path))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_with_the_frameworks(wheel, tmp_path):
    node = Node(tmp_path, Environment(tmp_path / "conda").python)
    node.act(keys_for(wheel) | {"pytorch-version": "2.*", "tensorflow-version": "2.*"})
    said = node.submit(FOLDER / "verify_estimators.py", tmp_path / "store")
    assert [name for name in ("trees", "torch", "keras") if f"Verified {name}" not in said] == []


@pytest.fixture
def dry_node(tmp_path):
    """Its Python only notes how it is called."""
    node = Node(tmp_path, tmp_path / "bin/python")
    node.tool("python", f'echo "$*" >> {tmp_path}/calls')
    return node


def test_versions_mpi_and_hadoop(dry_node, tmp_path):
    (tmp_path / "usr/lib/hadoop").mkdir(parents=True)
    dry_node.tool("apt-get", f'echo "$*" >> {tmp_path}/calls')
    dry_node.tool("hadoop", "echo /hadoop.jar")
    for name in ("cat", "mktemp", "rm", "mkdir", "touch", "awk"):  # And so no mpirun.
        (tmp_path / "bin" / name).symlink_to(run("which", name).strip())
    keys = {"headrace-version": "0.1.0", "torch-version": "2.5.1", "install-mpi": "True"}
    keys |= {"headrace-index-url": "file:///index", "headrace-env-vars": "A=1 B=x=y"}
    dry_node.act(keys, path="")
    _, install, _, _, mpi, check = (tmp_path / "calls").read_text().splitlines()
    assert install.endswith(".whl torch==2.5.1 pandas pyarrow")
    assert mpi.endswith("openmpi-bin")
    assert "torch==2.5.1" in check
    show = 'PATH=bin; unset CLASSPATH; . etc/spark/conf/spark-env.sh; echo "$A $B $CLASSPATH"'
    assert run("sh", "-c", show, cwd=tmp_path) == "1 x=y /hadoop.jar\n"


def test_only_a_node_with_a_gpu_gets_the_cuda_wheel(dry_node, tmp_path):
    def installed(keys):
        warns = "has a GPU" in dry_node.act(keys).stderr
        return (tmp_path / "calls").read_text().splitlines()[-2].rpartition("/")[2], warns

    def attach(name, vendor, kind):
        (device := tmp_path / "sys/bus/pci/devices" / name).mkdir(parents=True)
        (device / "vendor").write_text(f"{vendor}\n")
        (device / "class").write_text(f"{kind}\n")

    for name in ("plain.whl", "cuda.whl"):
        (tmp_path / name).write_text(name)
    keys = keys_for(tmp_path / "cuda.whl")
    cuda = {key.replace("wheel", "cuda-wheel"): value for key, value in keys.items()}
    attach("display", "0x1234", "0x030000")
    attach("bridge", "0x10de", "0x068000")
    assert installed(keys_for(tmp_path / "plain.whl") | cuda) == ("plain.whl", False)
    attach("gpu", "0x10de", "0x030200")
    assert installed({}) == ("cuda.whl", False)
    assert installed({"headrace-cuda-wheel": ""}) == ("plain.whl", True)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "Set one of"),
        ({"headrace-version": "1", "headrace-wheel": "/a.whl"}, "Set one of"),
        ({"headrace-version": "1"}, "needs headrace-index-url"),
        ({"headrace-version": "1; touch pwned"}, "must be a version"),
        ({"headrace-version": "1", "jax-version": "--no-deps"}, "jax-version is"),
        ({"headrace-version": "1", "install-mpi": "yes"}, "true or false"),
        ({"headrace-version": "1", "headrace-env-vars": "A=1 $(touch pwned)"}, "NAME=value"),
        ({"headrace-wheel": "gs://bucket/a.whl"}, "needs headrace-wheel-sha256"),
        ({"headrace-wheel": "gs://bucket/a.whl", "headrace-wheel-sha256": "0" * 64}, "five times"),
        ({"headrace-wheel": "gs://bucketa.whl", "headrace-wheel-sha256": "0" * 64}, "the checksum"),
    ],
)
def test_a_bad_key_changes_nothing(dry_node, tmp_path, keys, words):
    (tmp_path / "a.whl").write_text("another wheel")
    assert words in dry_node.act(keys, status=1).stderr
    assert sorted(os.listdir(tmp_path)) == ["a.whl", "attributes", "bin"]
