"""Each way of installing gives a Headrace that works away from the checkout."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from installing import ROOT, Environment, copy_checkout, run

pytestmark = pytest.mark.timeout(1800)  # Without ccache, some of these compile the whole engine.

BUILD = Path(os.environ.get("HEADRACE_BUILD", ROOT / "build" / "dev"))
CMAKE = shutil.which("cmake", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
SYSTEM_LIBRARY = re.compile(r"(linux-vdso|ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")


def assert_command_learns_income(command, income_tables, folder):
    train, test = income_tables
    run(command, "train", train, "--label", "income", "--output", "m", cwd=folder)
    assert json.loads(run(command, "evaluate", "m", test, "--json", cwd=folder))["auc"] >= 0.925


def assert_python_learns_income(environment, income_tables):
    train, test = map(str, income_tables)
    auc = environment.evaluate(
        "import headrace as hr\n"
        f"model = hr.GradientBoostedTrees(label='income').train({train!r})\n"
        f"print(model.evaluate({test!r})['auc'])"
    )
    assert float(auc) >= 0.925


def assert_cpp_example_runs(prefix, folder):
    source = shutil.copytree(ROOT / "examples" / "cpp", folder / "source")
    build, programs, scratch = folder / "build", folder / "programs", folder / "scratch"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY={programs}"]
    run(CMAKE, "-S", source, "-B", build, *settings)
    run(CMAKE, "--build", build)
    (program,) = programs.iterdir()
    assert str(prefix) in run("ldd", program)
    scratch.mkdir()
    assert run(program, scratch, cwd=scratch).strip()


def test_the_command_from_the_wheel_learns(installed, income_tables, tmp_path):
    assert_command_learns_income(installed.command, income_tables, tmp_path)


def test_the_package_from_the_wheel_learns(installed, income_tables):
    assert installed.package.is_relative_to(installed.folder)
    assert_python_learns_income(installed, income_tables)


def test_the_wheel_brings_only_numpy(installed):
    names = {package["name"] for package in json.loads(installed.pip("list", "--format=json"))}
    assert names - {"pip", "setuptools"} == {"headrace", "numpy"}


def test_the_wheel_has_no_cuda(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if "cuda" in name or "nccl" in name] == []


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.skipif(not shutil.which("nvcc"), reason="It needs the CUDA toolkit.")
def test_the_cuda_wheel_loads_its_plugin_and_works_without_a_gpu(income_tables, tmp_path):
    source = copy_checkout(tmp_path / "source")
    run("make", "wheel-cuda", cwd=source)
    environment = Environment(tmp_path / "venv")
    environment.install(*source.glob("dist/cuda/*-1cuda-*.whl"))
    shutil.rmtree(source)
    assert_python_learns_income(environment, income_tables)
    code = (
        "import headrace as hr\ntry: hr.EmbeddingTable(1, device=0)\nexcept hr.Error as e: print(e)"
    )
    hidden = {"HEADRACE_CUDA_PLUGIN": "", "CUDA_VISIBLE_DEVICES": "-1"}
    assert "CUDA finds no GPU" in run(environment.python, "-c", code, env=hidden)


def test_the_command_is_native_and_needs_only_the_wheel_and_the_system_runtime(installed):
    assert installed.command.read_bytes().startswith(b"\x7fELF")
    for binary in [installed.command, *installed.package.glob("_native*.so")]:
        for line in run("ldd", binary).splitlines():
            assert SYSTEM_LIBRARY.search(line) or str(installed.folder) in line


def test_the_command_works_from_a_target_folder_and_through_a_link(wheel, installed, tmp_path):
    installed.install("--no-deps", "--target", tmp_path / "target", wheel)
    (tmp_path / "link").symlink_to(tmp_path / "target" / "bin" / "headrace")
    assert wheel.name.split("-")[1] in run(tmp_path / "link", "--version")


def test_the_wheel_carries_the_licences_of_what_it_bundles(wheel):
    with zipfile.ZipFile(wheel) as archive:
        notices = [Path(name) for name in archive.namelist() if "/licenses/bundled/" in name]
    assert {notice.parent.name for notice in notices} >= {
        *("pyarrow", "highway", "fmt", "xxhash", "hiredis", "gloo", "libsodium"),
        *("nlohmann-json", "cli11", "nanobind", "robin-map"),
    }


TWO_RANKS = """
import torch, headrace.torch as hvd
hvd.init()
model = torch.nn.Sequential(hvd.DynamicEmbedding(2, sharded=True), torch.nn.Linear(2, 1))
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.2))
hvd.broadcast_parameters(model.state_dict(), 0)
for _ in range(60):
    optimizer.zero_grad()
    loss = (model(torch.tensor([hvd.rank()])) - 3).square().sum()
    loss.backward()
    optimizer.step()
print(hvd.allreduce(loss).item() < 1e-3, len(model[0].table), torch.__version__, hvd.__file__)
"""


@pytest.mark.parametrize("older", [None, pytest.param("2.5.1", marks=pytest.mark.slow)])
def test_one_wheel_runs_two_ranks_on_two_versions_of_torch(older, wheel, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.install("--only-binary=:all:", wheel, *([f"torch=={older}"] if older else []))
    if not older:  # The tests' own, behind the wheel.
        (environment.package.parent / "torch.pth").write_text(sysconfig.get_path("purelib"))
    said = run(environment.command, "run", "-np", 2, environment.python, "-c", TWO_RANKS)
    assert said.count(f"True 2 {older or importlib.metadata.version('torch')}") == 2
    assert said.count(str(environment.package)) == 2


def test_find_package_works_from_the_wheel(installed, tmp_path):
    assert_cpp_example_runs(installed.package, tmp_path)


def test_cmake_install_gives_a_command_and_package_that_can_be_moved(income_tables, tmp_path):
    run(CMAKE, "--install", BUILD, "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "prefix")
    assert_command_learns_income(prefix / "bin" / "headrace", income_tables, tmp_path)
    assert_cpp_example_runs(prefix, tmp_path)


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs Debian or Ubuntu")
def test_pip_installs_from_git_without_development_packages(income_tables, tmp_path):
    source = copy_checkout(tmp_path / "source")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--message", "Test")

    environment = Environment(tmp_path / "venv")
    environment.install(
        "--config-settings=cmake.define.HEADRACE_UNPACK_PACKAGES=ON",
        f"--log={tmp_path / 'pip.log'}",
        f"git+file://{source}",
    )
    shutil.rmtree(source)

    assert re.search("Unpacking into .* libhwy-dev", (tmp_path / "pip.log").read_text())
    assert_command_learns_income(environment.command, income_tables, tmp_path)
    assert_python_learns_income(environment, income_tables)


def test_without_apt_the_build_stops_and_names_the_packages(tmp_path):
    settings = ["-DHEADRACE_UNPACK_PACKAGES=ON", "-DHEADRACE_APT_GET=OFF"]
    command = [CMAKE, "-S", ROOT, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}"]
    result = subprocess.run([*command, *settings], capture_output=True, text=True)
    assert result.returncode != 0
    assert "highway (libhwy-dev on Debian and Ubuntu)" in result.stderr


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    name = f"python{version}"
    for python in [*pyenv.glob(f"versions/{version}.*/bin/{name}"), shutil.which(name)]:
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"Python {version} is not installed")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_each_python_builds_and_learns(version, income_tables, tmp_path):
    environment = Environment(tmp_path / "venv", find_python(version))
    environment.install(copy_checkout(tmp_path / "source"))
    assert_command_learns_income(environment.command, income_tables, tmp_path)
    assert_python_learns_income(environment, income_tables)
