"""Giving Ctrl-C back to the program after ECOS, OSQP or SCS has run.

Each of them installs a handler of its own for the length of a solve, swallows the signal, and then
restores the handler that it found. Where two solves overlap, the second has found the first's, and
would leave that in place for good.
"""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# Enough for any platform's `struct sigaction`, which is saved and restored whole.
_ACTION_BYTES = 512


@dataclass
class Loan:
    """One solve's hold on the signal."""

    # Set by the caller, if its solver says that it was interrupted.
    was_interrupted: bool = False


class _Lender:
    """Saves the program's handler before the first of overlapping solves, and restores it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open_loans = 0
        self._programs_action = ctypes.create_string_buffer(_ACTION_BYTES)
        self._signals_passed_on = 0

    @contextmanager
    def lent(self) -> Iterator[Loan]:
        """Run a solver that takes over Ctrl-C.

        Afterwards the program's handler is back, and gets the signal that the solver swallowed, if
        any.
        """
        loan = Loan()
        with self._lock:
            if not self._open_loans:
                _sigaction(None, self._programs_action)
            self._open_loans += 1
            passed_on_before = self._signals_passed_on
        try:
            yield loan
        finally:
            with self._lock:
                self._open_loans -= 1
                _sigaction(self._programs_action, None)
                # One key press can stop several solves. A second signal would abort the fit.
                must_pass_on = loan.was_interrupted and self._signals_passed_on == passed_on_before
                if must_pass_on:
                    self._signals_passed_on += 1
        if must_pass_on:
            _interrupt_main_thread()


def _sigaction(new: Any, old: Any) -> None:
    """Set or read the action for SIGINT. Unlike `signal.signal`, this works on any thread."""
    # On Windows the solvers add and remove console handlers, which may overlap.
    if sys.platform != "win32":
        ctypes.CDLL(None).sigaction(int(signal.SIGINT), new, old)


def _interrupt_main_thread() -> None:
    """Send the signal to the main thread, so that it also wakes from a wait."""
    main = threading.main_thread()
    if sys.platform == "win32" or threading.current_thread() is main:
        signal.raise_signal(signal.SIGINT)
    elif main.ident is not None:
        signal.pthread_kill(main.ident, signal.SIGINT)


lending_ctrl_c = _Lender().lent
