"""The examples and the code in the pages run, and the generated files are fresh."""

import re
import subprocess
import sys

import pytest

import headrace as hr
from scripts.generate_reference import generated_files
from tests.python.jobs import ENVIRONMENT, launch_script
from tests.python.pages import blocks, write_clicks
from tests.python.support import PIPES, ROOT, run_script


@pytest.fixture
def clicks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks(tmp_path)
    return tmp_path


def test_generated_files_are_fresh():
    for path, text in generated_files().items():
        assert path.read_text() == text, "Run scripts/generate_reference.py."


def test_the_python_page_runs_and_names_everything(clicks):
    run_script(blocks("python.md", "python"))
    assert hr.Model.load(clicks / "model").evaluate(clicks / "test.csv")["auc"] > 0.8
    page = (ROOT / "docs/python.md").read_text()
    members = [name for name in dir(hr.Model) if not name.startswith("_")]
    assert [name for name in hr.__all__ + members if name not in page] == []


@pytest.mark.parametrize(
    "page",
    [
        "data.md",
        "loader.md",
        "embeddings.md",
        "layers.md",
        "workers.md",
        "workflows.md",
        "wide-deep.md",
        "ranking.md",
        "tuning.md",
        "gpu.md",
    ],
)
def test_a_page_of_python_runs(clicks, page):
    run_script(blocks(page, "python"))


def test_the_page_on_serving_runs(clicks, redis_uri):
    run_script(blocks("serving.md", "python").replace("redis://cache:6379/clicks", redis_uri))


def test_the_page_on_horovod_runs_on_two_workers(clicks):
    launch_script(2, blocks("horovod.md", "python"))


def test_links_lead_to_pages_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (name or page)).read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in ["", *anchors], f"{page.name} links to {name}#{anchor}"


def test_the_commands_pages_run(clicks):
    pages = ["commands.md", "workers.md", "wide-deep.md", "tuning.md"]
    commands = "".join(blocks(page, "sh") for page in pages)
    result = subprocess.run(["sh", "-ec", commands], env=ENVIRONMENT, **PIPES)
    assert result.returncode == 0, result.stderr
    assert len(hr.Dataset(clicks / "predictions.parquet")) == 1000


def test_the_readme_runs(clicks):
    # Not its lines that build and test, nor the one that needs other hosts.
    lines = blocks("../README.md", "sh").splitlines()
    commands = [line for line in lines if line.startswith("headrace") and " -H " not in line]
    result = subprocess.run(["sh", "-ec", "\n".join(commands)], env=ENVIRONMENT, **PIPES)
    assert result.returncode == 0, result.stderr
    assert (clicks / "report.html").exists()
    run_script(blocks("../README.md", "python"))
    assert len(hr.Dataset(clicks / "ready")) == 2000


def test_the_python_example(tmp_path):
    result = subprocess.run([sys.executable, ROOT / "examples/train.py", tmp_path], **PIPES)
    assert result.returncode == 0, result.stderr
    auc, late = result.stdout.splitlines()
    assert float(auc.removeprefix("auc ")) > 0.9
    assert late == "late [False, True]"
