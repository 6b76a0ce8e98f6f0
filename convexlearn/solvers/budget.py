"""What a solver may spend, and how it tells the caller where it stands."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from convexlearn import blas_threads, clock
from convexlearn.arrays import Array
from convexlearn.progress import Progress, abandoned_once

# The certificate of the last point may run past the limit by this fraction of it, or these seconds.
_OVERTIME_FRACTION = 0.1
_LEAST_OVERTIME = 1.0


class SolverInfo(NamedTuple):
    """A solver, the iterations that it has taken, and the form of the problem that it solves."""

    solver: str = ""
    iterations: int = 0
    form: str = "primal"


class Budget:
    """The time that a solve may take, and the count of what it has done.

    Solvers look at `spent` between iterations and then hand over what they have.
    """

    def __init__(
        self, time_limit: float | None = None, listener: Callable[[Progress], None] | None = None
    ) -> None:
        self.time_limit = time_limit
        self.interrupted = False
        self.solver = ""
        self.iterations = 0
        self.form = "primal"
        # Those of every solver so far, on subproblems too.
        self.all_iterations = 0
        # The certificate's gap for the latest point that a solver has yielded.
        self.certified_gap = math.inf
        # What stopped the latest route early, other than the time limit.
        self.limit = ""
        # What `keep` was given before the solve was killed. It is a start: check its shape.
        self.resumed: Array | None = None
        # Whether the next start is a checkpoint's: a point of this very problem.
        self.is_resuming = False
        # Decides when a checkpoint is due, and writes it.
        self.checkpointer: Callable[[Callable[[], Any]], None] | None = None
        self._listener = listener
        # The limit runs on a clock that stops for compiling. Ctrl-C goes by the time really waited.
        self._start = clock.now()
        self._wall_start = time.perf_counter()
        self._nested = False
        self._parent: Budget | None = None

    def beside(self) -> "Budget":
        """Return a budget for a fit that may run on another thread, spent when this one is."""
        other = Budget(None if self.time_limit is None else self.seconds_left)
        other._parent = self
        return other

    @property
    def seconds_left(self) -> float:
        if self.time_limit is None:
            return math.inf
        return self.time_limit - (clock.now() - self._start)

    @property
    def seconds_allowed(self) -> float:
        """The time left as a finite positive number, which is all that some solvers accept."""
        return min(max(self.seconds_left, 1e-3), 1e9)

    @property
    def seconds_to_certify(self) -> float:
        """How long a certificate that starts now may spend on improving its bound."""
        if (self._parent or self).interrupted:
            return _LEAST_OVERTIME
        return self.seconds_left + max(
            _OVERTIME_FRACTION * (self.time_limit or 0.0), _LEAST_OVERTIME
        )

    def forfeit(self) -> None:
        """Give up the time that is left, because it is too short to use."""
        self.time_limit = 0.0

    @property
    def spent(self) -> bool:
        return (self._parent or self).interrupted or self.seconds_left <= 0

    @property
    def info(self) -> SolverInfo:
        """What is running, or ran last."""
        return SolverInfo(self.solver, self.iterations, self.form)

    def begin(self, solver: str, form: str = "primal") -> None:
        """Start counting for another solver."""
        if not self._nested:
            self.credit(SolverInfo(solver, 0, form))
            self.limit = ""
            self.report(None, iterations=0)

    def credit(self, info: SolverInfo) -> None:
        """Name the solver whose answer is about to be judged, where others have run since."""
        if not self._nested:
            self.solver, self.iterations, self.form = info

    def report(self, gap: float | None, iterations: int = 1) -> None:
        """Count finished iterations."""
        # The solver may have imported SciPy since the fit began.
        blas_threads.renew()
        self.all_iterations += iterations
        if self._nested:
            return
        self.iterations += iterations
        if self._listener is not None:
            self._listener(Progress(self.solver, self.iterations, gap))

    def takes_up(self) -> bool:
        """Return whether the start in hand is a checkpoint's. Only the first to ask is told so."""
        if self._nested:
            return False
        was_resuming = self.is_resuming
        self.is_resuming = False
        return was_resuming

    def keep(self, make: Callable[[], Any]) -> None:
        """Offer the iterate for a checkpoint. `make` is called only when one is due."""
        if self.checkpointer is not None and not self._nested:
            self.checkpointer(make)

    @contextmanager
    def keeping(self, postsolve: Callable[[Any], Any]) -> Iterator[None]:
        """Work on a rewritten problem, whose iterates `postsolve` takes back for a checkpoint."""
        if (outer := self.checkpointer) is not None:
            self.checkpointer = lambda make: outer(lambda: postsolve(make()))
        try:
            yield
        finally:
            self.checkpointer = outer

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Work on a subproblem, whose iterations are not reported."""
        outer = self._nested
        self._nested = True
        try:
            yield
        finally:
            self._nested = outer

    def abandoning(self) -> AbstractContextManager[None]:
        """Return a context whose work is dropped at `raise_if_abandoned` once this is spent."""
        return abandoned_once(lambda: self.spent)

    @contextmanager
    def catching_interrupts(self, after: float) -> Iterator[None]:
        """Let the first Ctrl-C spend the budget.

        A second raises as usual, and so does one before `after` seconds. A program that handles the
        signal itself is left alone.
        """
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def handle(*_: Any) -> None:
            if self.interrupted or time.perf_counter() - self._wall_start < after:
                raise KeyboardInterrupt
            self.interrupted = True

        signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
