"""Times whole commands in fresh processes, taking turns so that all meet the same machine load."""

import compileall
import subprocess
import sys
import sysconfig
import time
from dataclasses import replace
from pathlib import Path

from solvers_bench import machine
from solvers_bench.measure import Run
from solvers_bench.runner import Limits

REPEATS = 11
_CHECKOUT = Path(__file__).parent.parent
_PROGRAMS = {
    "python": sys.executable,
    "convexlearn": str(Path(sysconfig.get_path("scripts"), "convexlearn")),
}

# Our command, and the one it is held against.
PAIRS = {
    "help": (("convexlearn", "--help"), ("python", "-c", "import numpy")),
    "stackloss": (
        ("convexlearn", "solve", "specs/stackloss.yaml"),
        ("python", "-c", "import cvxpy"),
    ),
}


def time_pair(name: str, limits: Limits) -> list[Run]:
    """A run for each command. The first round fills caches and is left out."""
    commands = PAIRS[name]
    # An installed package, as the baselines are, has its bytecode.
    compileall.compile_dir(_CHECKOUT / "convexlearn", quiet=2)
    runs = [Run(name, 0, subprocess.list2cmdline(command), 0.0, "ok") for command in commands]
    with machine.children_limited_to(limits.threads):
        for _ in range(1 + REPEATS):
            runs = [
                _once_more(run, command, limits) if run.status == "ok" else run
                for run, command in zip(runs, commands, strict=True)
            ]
    return [replace(run, samples=run.samples[1:]) for run in runs]


def _once_more(run: Run, command: tuple[str, ...], limits: Limits) -> Run:
    arguments = [_PROGRAMS[command[0]], *command[1:]]
    start = time.perf_counter()
    try:
        subprocess.run(
            arguments, cwd=_CHECKOUT, capture_output=True, check=True, timeout=limits.seconds
        )
    except subprocess.TimeoutExpired:
        return replace(run, status="timeout")
    except (OSError, subprocess.CalledProcessError) as error:
        return replace(run, status="failed", detail=str(error))
    return replace(run, samples=(*run.samples, time.perf_counter() - start))
