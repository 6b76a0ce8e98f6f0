"""numba's compiling costs no part of a time limit, and its cache cannot end a solve."""

import errno
import importlib.util
import os
import subprocess
import sys
import threading
import time

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from convexlearn import clock
from convexlearn.distributed.cluster.worker_pool import discount_compiling
from convexlearn.solvers.budget import Budget

SOURCE = (
    "from convexlearn.compiled import compiled\n\n@compiled\ndef shifted(x):\n    return x + {}\n"
)


@pytest.fixture
def loop(tmp_path, monkeypatch):
    """Imports a compiled function anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "loop.py").write_text(SOURCE.format(1))

    def imported():
        spec = importlib.util.spec_from_file_location("loop", tmp_path / "loop.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "loop", module)
        spec.loader.exec_module(module)
        return module.shifted

    return imported


def flip_a_byte(content):
    place = content.index(b"ELF") + 100 if b"ELF" in content else len(content) // 2
    return content[:place] + bytes([content[place] ^ 0xFF]) + content[place + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:99], lambda _: b"rubbish", flip_a_byte]
)
def test_a_damaged_cache_is_compiled_again_and_mended(loop, tmp_path, suffix, damage):
    assert loop()(1) == 2
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    second = loop()
    assert second(1) == 2 and not second.stats.cache_hits
    third = loop()
    assert third(1) == 2 and third.stats.cache_hits


def test_a_full_disk_ends_no_call_and_revives_no_older_code(loop, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert loop()(1) == 2
    (tmp_path / "loop.py").write_text(SOURCE.format(10))
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    assert loop()(1) == 11
    assert loop()(1) == 11


def test_a_first_run_solves_within_a_limit_that_is_shorter_than_its_compiling(tmp_path):
    script = """
import numpy as np, convexlearn as cl
X = np.random.default_rng(0).normal(size=(300, 100))
solve = {"solver": "dual_coordinate", "time_limit": 1}
spec = {"loss": "squared_hinge", "regularizer": {"type": "l2", "strength": 100}, "solve": solve}
print(cl.solve(spec, X, X[:, 0] > 0).result.status)
"""
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=cold, capture_output=True, text=True)
    assert done.stdout == "optimal\n", done.stderr
    assert done.stderr.count("Compiling") == 1


def test_the_clock_stands_until_the_last_of_overlapping_pauses_ends():
    def pause():
        with clock.paused():
            pass

    budget = Budget(100.0)
    with clock.paused():
        left = budget.seconds_left
        other = threading.Thread(target=pause)
        other.start()
        other.join()
        time.sleep(0.02)
        assert budget.seconds_left == left
        assert clock.paused_within(0.01) == pytest.approx(0.01)
    assert budget.seconds_left < left


@pytest.mark.xdist_group("dask")
def test_what_workers_spend_compiling_is_given_back_once(cluster):
    from distributed import Client

    def compile_():
        from convexlearn import clock

        with clock.paused():
            time.sleep(0.3)

    with Client(cluster, set_as_default=False) as client:
        started = time.perf_counter()
        budget = Budget(100.0)
        client.run(compile_)
        discount_compiling(client, started)
        discount_compiling(client, time.perf_counter())
        given_back = time.perf_counter() - started - (100 - budget.seconds_left)
    assert given_back == pytest.approx(0.3, abs=0.2)
