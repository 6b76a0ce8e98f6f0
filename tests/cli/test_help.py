"""The examples in `--help` run, and a real bash completes the command line."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import typer

from convexlearn.cli.main import app
from tests.conftest import ROOT, SPECS

COMMANDS = typer.main.get_command(app).commands


def examples_in(run, *command):
    status, printed, _ = run(*command, "--help")
    assert status == 0
    found = re.findall(r"^ +convexlearn (.*)", printed.partition("Examples:")[2], re.M)
    assert found
    return [shlex.split(line.partition(" > ")[0]) for line in found]


def test_every_example_runs(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("penguins.csv", "new.csv"):
        shutil.copy(SPECS / "data" / "penguins.csv", name)
    sales = pd.read_csv(SPECS / "data" / "engel.csv").rename(columns={"foodexp": "revenue"})
    sales.to_csv("sales.csv", sep=";", decimal=",", index=False)
    # `verify` wants the first model, and `bench` would take minutes.
    order = [[], ["verify"], *([name] for name in COMMANDS if name not in ("verify", "bench"))]
    for command in order:
        for example in examples_in(run, *command):
            assert example[: len(command)] == command
            status, _, said = run(*example)
            assert status == 0, (example, said)
    for example in examples_in(run, "bench"):
        COMMANDS["bench"].make_context("bench", example[1:])


def test_the_manual_has_every_command_and_flag():
    rows = re.findall(
        r"^\| `convexlearn (\w+)(.*)", (ROOT / "docs/cli.md").read_text("utf-8"), re.M
    )
    assert {name for name, _ in rows} == set(COMMANDS)
    for name, row in rows:
        flags = [flag for each in COMMANDS[name].params for flag in each.opts if flag[0] == "-"]
        assert name == "bench" or all(flag in row for flag in flags), name


@pytest.mark.skipif(not shutil.which("bash") or os.name != "posix", reason="needs bash")
def test_bash_completes(tmp_path):
    program = tmp_path / "convexlearn"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m convexlearn "$@"\n')
    program.chmod(0o755)
    script = """
        eval "$(convexlearn --show-completion)"
        complete -p convexlearn
        try() {
            COMP_WORDS=(convexlearn "$@") COMP_CWORD=$#
            _convexlearn_completion convexlearn
            echo "${COMPREPLY[*]}"
        }
        try e; try solve --re; try solve a.yaml --solver cl; try path --form ""; try solve sp
    """
    paths = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    ended = subprocess.run(
        ["bash", "--norc", "-c", script], capture_output=True, text=True, env=os.environ | paths
    )
    registered, *offers = ended.stdout.splitlines()
    # Where we offer nothing, bash offers file names.
    assert "-o default" in registered
    assert offers == [
        "evaluate explain export",
        "--report --resume",
        "clarabel",
        "auto primal kernel dual",
        "",
    ]
