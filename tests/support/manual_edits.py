"""Following the manual's instructions for extending the package, on a copy of it."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np

from tests.conftest import ROOT, SPECS

STACKLOSS = np.loadtxt(SPECS / "data" / "stackloss.csv", delimiter=",", skiprows=1)


def copy_with_example(folder, page, heading, new_file, changed_files):
    """Copy the package, write a section's one listing as a new file, and apply its diffs."""
    package = shutil.copytree(ROOT / "convexlearn", folder / "convexlearn")
    manual = (ROOT / "docs" / page).read_text(encoding="utf-8")
    section = manual.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    (source,) = re.findall(r"```py\n(.*?)```", section, re.S)
    path = package / new_file
    path.parent.mkdir(exist_ok=True)
    path.with_name("__init__.py").touch()
    path.write_text(source, encoding="utf-8")
    diffs = re.findall(r"```diff\n (.*\n)\+(.*\n)```", section)
    for name, (before, added) in zip(changed_files, diffs, strict=True):
        text = (package / name).read_text(encoding="utf-8")
        assert before in text
        (package / name).write_text(text.replace(before, before + added), encoding="utf-8")


def run_on_copy(folder, script):
    """Run a script beside the copy and `rows.csv`, and return what it wrote to `found.json`."""
    np.savetxt(folder / "rows.csv", STACKLOSS, delimiter=",", header="a,b,c,y", comments="")
    environment = os.environ | {"PYTHONPATH": str(folder)}
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return json.loads((folder / "found.json").read_text())
