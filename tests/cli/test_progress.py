"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import io
import re
import sys
import time

import pytest

import convexlearn as cl
from convexlearn.progress import Progress
from convexlearn.progress.display import ProgressDisplay
from tests.support.cases import data_for

TUNED = {"loss": "squared", "regularizer": {"type": "l2", "strength": [10, 1]}}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def wait_for(text, stream):
    deadline = time.monotonic() + 30
    while text not in stream.getvalue():
        assert time.monotonic() < deadline, stream.getvalue()
        time.sleep(0.01)


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr("convexlearn.progress.display._QUIET_SECONDS", 0.01)
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "200")


@pytest.mark.parametrize(
    ("kind", "term", "has_codes"),
    [(io.StringIO, "xterm", False), (Terminal, "dumb", False), (Terminal, "xterm", True)],
)
def test_only_a_terminal_gets_control_codes(no_delay, monkeypatch, kind, term, has_codes):
    monkeypatch.setenv("TERM", term)
    monkeypatch.setattr(sys, "stderr", stream := kind())
    with ProgressDisplay() as display:
        with display.counting_tuning() as count:
            count(3, 1200)
            wait_for("tuning, 3 of at most 1,200 fits", stream)
        display.listen(Progress("newton", 7, 0.0123))
        wait_for(" s, newton, iteration 7, gap about 1.2e-02", stream)
    assert bool(re.search("[\r\x1b]", stream.getvalue())) == has_codes
    assert sys.stderr is stream


def test_text_beside_and_above_the_bar_stays_text(no_delay, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    warning = "warning: [/bold] :smile: 12 " + "long " * 60 + "end"
    with ProgressDisplay() as display:
        display.listen(Progress("[red]{x}\x07", 0, None))
        wait_for(r"[red]{x}\x07", stream)
        print(warning, file=sys.stderr)
    assert warning in stream.getvalue()


def test_progress_in_python_is_on_standard_error_and_only_on_request(capsys):
    X, y = data_for("squared")
    quiet = cl.solve(TUNED, X, y)
    assert capsys.readouterr() == ("", "")
    shown = cl.solve(TUNED, X, y, progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "tuning, 10 of at most 10 fits\n" in err
    assert shown.result.objective == quiet.result.objective
