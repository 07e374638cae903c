"""A bar on a terminal, plain lines elsewhere, and `sys.stderr` where that has been replaced."""

import io
import os
import pty
import re
import sys

import pytest

import headrace as hr
from tests.python.support import command_line, run_script, script, started

ENDLESS = {"label": "y", "num_trees": 50_000, "early_stopping_rounds": 0, "threads": 1}
STATUS = r"\d+/50000, [\d.e+k]+ \w+/s, \w+ left, .*log_loss \d\.\d+"


def endless(caller, data, folder):
    if caller == "command":
        return command_line("train", data, output=folder / "m", **ENDLESS)
    code = f"""
        import sys, headrace as hr
        options = {ENDLESS}
        threads = options.pop("threads")
        hr.GradientBoostedTrees(**options).train(sys.argv[1], threads=threads)
    """
    return script(code, data)


@pytest.mark.parametrize("caller", ["command", "python"])
def test_a_terminal_gets_a_bar(long_path, tmp_path, caller):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with started(endless(caller, long_path, tmp_path), stderr=terminal, env=environment):
        os.close(terminal)
        shown = ""
        while shown.count("/50000") < 4:
            shown += os.read(screen, 4096).decode()
    os.close(screen)
    frames = [frame for frame in shown.split("\r") if "/50000" in frame][:3]
    for frame in frames:
        assert re.fullmatch(rf"\w+ \[#* *\] {STATUS}\x1b\[K", frame)
        assert len(frame.removesuffix("\x1b[K")) < 80


def test_a_pipe_gets_plain_lines(long_path, tmp_path):
    with started(endless("command", long_path, tmp_path), text=False) as process:
        for line in process.stderr:
            assert not re.search(rb"[\r\x1b]", line)
            if b"/50000" in line:
                break
    assert re.fullmatch(rf"\w+: {STATUS}\n", line.decode())


def test_a_replaced_stderr_gets_the_messages(csv_path):
    code = """
        import contextlib, sys, headrace as hr
        with contextlib.redirect_stderr(sys.stdout):
            hr.GradientBoostedTrees(label="y", num_trees=2).train(sys.argv[1])
    """
    result = run_script(code, csv_path)
    assert "city" in result.stdout
    assert result.stderr == ""


def test_python_is_quiet_only_if_asked(table, capsys):
    learner = hr.GradientBoostedTrees(label="y", num_trees=2)
    learner.train(table)
    assert "city" in capsys.readouterr().err
    learner.train(table, quiet=True)
    assert capsys.readouterr() == ("", "")


def test_training_outlives_a_closed_or_absent_stderr(table, monkeypatch):
    closed = io.StringIO()
    closed.close()
    for stream in (closed, None):
        monkeypatch.setattr(sys, "stderr", stream)
        assert hr.GradientBoostedTrees(label="y", num_trees=2).train(table).classes == [0, 1]
