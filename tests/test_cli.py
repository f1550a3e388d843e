import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tinygrad_bp import cli, demo
from tinygrad_bp.ops import elementwise


def check_demo(text):
    assert "All 1,185 agree" in text
    assert float(re.search(r"([\d.]+)% on the training points", text)[1]) >= 99
    assert float(re.search(r"([\d.]+)% on 192 unseen", text)[1]) >= 75  # 84 to 96 over five seeds


def test_demo(capsys):
    assert cli.main(["demo"]) == 0
    text = capsys.readouterr().out
    check_demo(text)
    assert "times as fast" in text


def test_demo_with_numpy_alone():
    absent = ["llvmlite", "tqdm", "matplotlib", "pandas", "scipy", "sklearn", "hypothesis"]
    hidden = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent}))"
    code = f"{hidden}; runpy.run_module('tinygrad_bp', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    check_demo(done.stdout)
    assert 'pip install ".[jit]"' in done.stdout


def test_demo_notices_a_wrong_gradient(monkeypatch, capsys):
    monkeypatch.setattr(elementwise.tanh, "rules", (lambda g, out, x: g * (1 - out),))
    monkeypatch.setattr(demo, "EPOCHS", 1)
    monkeypatch.setattr(demo, "_compare_speeds", lambda x, t: None)
    assert cli.main(["demo"]) == 1
    assert "DISAGREE" in capsys.readouterr().out


@pytest.mark.parametrize(("command", "package"), [("explain", "teach"), ("study", "studies")])
def test_subcommands_get_their_arguments_untouched(command, package, monkeypatch):
    arguments = ["-x**2", "--help", "--", "x=1"]
    stand_in = SimpleNamespace(main=lambda argv: 7 if argv == arguments else 0)
    monkeypatch.setitem(sys.modules, f"tinygrad_bp.{package}.command", stand_in)
    assert cli.main([command, *arguments]) == 7


def test_help_and_unknown_commands(capsys):
    assert cli.main([]) == 0
    assert "{demo,explain,study}" in capsys.readouterr().out
    with pytest.raises(SystemExit) as caught:
        cli.main(["train"])
    assert caught.value.code == 2 and "invalid choice" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["explain", "x * x", "x=1"], ["demo"]])
def test_a_closed_pipe_ends_a_command_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "tinygrad_bp", *arguments]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr == ""
