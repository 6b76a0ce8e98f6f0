import gc
import re
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

ROOT = Path(__file__).parent.parent
SPECS = ROOT / "specs"
FIXTURES = ROOT / "tests" / "fixtures"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever of our modules are imported by then. A seeded
# test's examples would depend on the tests that ran before it, and change with any edit.
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="Run every cell of each grid.")
    parser.addoption("--rotation", type=int, help="Which share of each grid to run, from 0 to 5.")


def _rotation(config):
    """Return the number that picks this run's share of the grids, by default from the commit."""
    if (given := config.getoption("--rotation")) is not None:
        return given
    try:
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, stderr=DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return 0
    return int(commit, 16) % 6


def pytest_report_header(config):
    return f"grids: --rotation {_rotation(config)}"


def pytest_configure(config):
    # A shell's background job starts with Ctrl-C ignored, and some tests press it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    count = 12 if config.getoption("--exhaustive") else 4
    settings.register_profile("few", settings.get_profile("seeded"), max_examples=count)


def _place(item, names, values):
    given = item.callspec.params
    own = given[names] if isinstance(names, str) else tuple(given[name] for name in names)
    return list(values).index(own)


def pytest_collection_modifyitems(config, items):
    """Run every third diagonal of a grid, or every second if it is narrow, so that every value
    runs. Which diagonals those are rotates with the commit."""
    if config.getoption("--exhaustive"):
        return
    left_out = set()
    rotation = _rotation(config)
    for item in (item for item in items if item.get_closest_marker("grid")):
        axes = [mark.args for mark in item.iter_markers("parametrize")]
        across = sum(sorted(len(values) - 1 for _, values in axes)[:-1]) + 1
        if (rotation + sum(_place(item, *axis) for axis in axes)) % min(across, 3):
            left_out.add(item)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_runtest_setup(item):
    """ECOS is installed only where it has a wheel. A case that names it is skipped elsewhere."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    specs = [each for each in parameters if isinstance(each, dict)]
    if re.search(r"\becos\b", f"{item.name} {specs}", re.IGNORECASE):
        pytest.importorskip("ecos")


def installed(solvers):
    return [name for name in solvers if "ecos" not in name.lower() or find_spec("ecos")]


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "convexlearn", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)


@pytest.fixture
def run(monkeypatch, capsys):
    """A command in this process, which is quicker: its exit status, output and errors."""
    from convexlearn.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["convexlearn", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def cluster():
    """The address of a scheduler on loopback, with two worker processes."""
    from distributed import LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as running:
        yield running.scheduler_address
        # Clients that only garbage refers to would try to reconnect.
        gc.collect()


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write
