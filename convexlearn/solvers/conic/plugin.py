"""Solvers of conic programs that other packages supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.components.plugins import plugin_errors
from convexlearn.functions.conic import ALL_NEEDS
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import Answer, ConicSolver, Effort

if TYPE_CHECKING:
    from convexlearn.rewrite.lowering import Cones, ConicProgram


class Program(NamedTuple):
    """Minimise ½x'Px + q'x subject to b − Ax in the cones. P is diagonal."""

    P: SparseMatrix
    q: Array
    A: SparseMatrix
    b: Array
    cones: Cones


class Solver(ABC):
    """A solver of conic programs: set `name` and `handles`, and define `solve`."""

    extends: ClassVar[str] = "solver"
    name: ClassVar[str] = ""
    # What it takes beyond linear programs: any of "quadratic", "second_order", "power",
    # "exponential" and "semidefinite".
    handles: ClassVar[Collection[str]] = ()

    @classmethod
    def plugin_name(cls) -> str:
        return cls.name

    @abstractmethod
    def solve(
        self, program: Program, accuracy: float, seconds: float
    ) -> tuple[Array, Array] | None:
        """Return x, and y in the dual cone with Px + q + A'y = 0, or None if it found none."""


class Plugged(ConicSolver):
    """The adapter for a plug-in's `Solver`."""

    library = "convexlearn"
    accuracies = (1e-8, 1e-10, 1e-12)
    factorises_cones = False

    def __init__(self, solver: type[Solver]) -> None:
        self.name = solver.name
        with plugin_errors("solver", self.name):
            if unknown := set(solver.handles) - ALL_NEEDS:
                raise ValueError(f"`handles` has {unknown}, not among {sorted(ALL_NEEDS)}")
            self._solver = solver()
        self.handles = frozenset(need for need in ALL_NEEDS if need in solver.handles)

    def run(self, program: ConicProgram, effort: Effort, budget: Budget) -> Answer:
        # Copies, since later attempts use the program again.
        copied = Program(
            program.P.copy(), program.q.copy(), program.A.copy(), program.b.copy(), program.cones
        )
        with plugin_errors("solver", self.name):
            pair = self._solver.solve(copied, effort.accuracy, budget.seconds_allowed)
            if pair is None:
                return Answer("failed")
            x, y = (np.array(each, float) for each in pair)
            wanted = program.q.shape, program.b.shape
            if (x.shape, y.shape) != wanted:
                raise ValueError(f"x and y have the shapes {(x.shape, y.shape)}, not {wanted}")
        return Answer("stopped", x, y)
