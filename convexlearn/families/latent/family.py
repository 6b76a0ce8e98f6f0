"""What the problems here share: a native route, or else outside solvers on the written-out form."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.description import Route
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.task import Task
from convexlearn.families.linear.solving import plan_for
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.model.head import Head
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import ConicSolver
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.search import Finder
from convexlearn.spec.spec import error_in

P = TypeVar("P")
# The side of a matrix up to which Clarabel is kept in reserve, and a program is written out.
_LARGEST_RESERVE, _LARGEST_WRITTEN = 70, 1000


class Found(NamedTuple, Generic[P]):
    point: P
    certificate: Certificate
    finder: Finder
    certify_seconds: float


class Latent(Bespoke, Generic[P]):
    native: ClassVar[str]
    # Whether the usual native solvers can take its written-out form.
    is_ordinary: ClassVar[bool] = False

    @property
    @abstractmethod
    def side(self) -> int:
        """That of the largest matrix in its program."""

    @abstractmethod
    def program(self, task: Task) -> Task:
        """`written_out`, at any size."""

    @abstractmethod
    def method(self) -> tuple[list[str], str]:
        """The native route's rewrites, and its merit."""

    def written_out(self, task: Task) -> Task:
        if self.side > _LARGEST_WRITTEN:
            message = (
                f"Its program has a matrix of side {self.side:,}, and at most {_LARGEST_WRITTEN:,} "
                "are written out. `solver: auto` needs no such form."
            )
            raise error_in(task.spec, message, "outputs")
        return self.program(task)

    def _outside(self, task: Task) -> Solver | None:
        """The solver that the spec names, unless that is the native one."""
        spec, form = task.spec, task.spec.solve.form
        is_native = spec.solve.solver.lower() in ("auto", "native", self.native)
        if (form == "kernel" and self.is_ordinary) or (form == "dual" and is_native):
            remedy = "`form: auto`" + ", or a conic solver" * (form == "dual")
            raise error_in(spec, f"This route has no {form} form. Use {remedy}.", "solve", "form")
        if is_native:
            return None
        known = SOLVERS.get(spec.solve.solver.lower())
        if known is not None and not (self.is_ordinary or isinstance(known, ConicSolver)):
            message = f"{known.name} cannot cluster. Use `auto`, or a conic solver if rows are few."
            raise error_in(spec, message, "solve", "solver")
        written = self.written_out(task)
        if self.is_ordinary:
            return plan_for(written).routes[0]
        # The other solvers are no remedy here, so a refusal must not name them.
        if known is not None and (obstacle := known.obstacle(written.problem)):
            message = f"{known.name} cannot solve this problem: {obstacle}. Use `auto`."
            raise error_in(spec, message, "solve", "solver")
        return plan_for(written).routes[0]

    def route(self, task: Task) -> Route:
        from convexlearn.rewrite.lowering import size_of

        solver, is_small = self._outside(task), self.side <= _LARGEST_WRITTEN and self.needs
        size = size_of(self.program(task).problem) if is_small else None
        if solver is not None:
            steps = ["Write out every variable.", *solver.rewrite(self.program(task).problem).steps]
            others = {self.native: "the spec names another"}
            return Route(steps, size, solver.name, solver.forms[0], "the spec names it", others)
        (steps, merit), others = (
            self.method(),
            dict.fromkeys(SOLVERS, "it would need every variable written out"),
        )
        return Route(steps, size, self.native, "primal", merit, others)

    def search(
        self,
        task: Task,
        budget: Budget,
        natively: Iterator[P],
        read: Callable[[Solution], P],
        certify: Callable[[P], Certificate],
        fallback: Callable[[], P],
    ) -> Found[P]:
        """The first point that is proved, or else the best."""
        tolerance, seconds = task.spec.solve.tolerance, 0.0
        routes, best = [self._outside(task)], list[Found[P]]()
        if task.spec.solve.solver.lower() == "auto" and self.side <= _LARGEST_RESERVE:
            routes += [SOLVERS["clarabel"]] * (self.needs is not None)

        def offers(solver: Solver) -> Iterator[P]:
            rewritten = solver.rewrite(self.program(task).problem)
            for solution in solver.solutions(rewritten.problem, tolerance / 10, budget):
                if np.isfinite((solution := rewritten.restore(solution)).w).all():
                    yield read(solution)

        for solver in routes:
            name, form = (solver.name, solver.forms[0]) if solver else (self.native, "primal")
            budget.begin(name)
            for point in offers(solver) if solver else natively:
                started, certificate = time.perf_counter(), certify(point)
                seconds += time.perf_counter() - started
                budget.report(certificate.gap, 0)
                found = Found(point, certificate, Finder(name, budget.iterations, form), seconds)
                best = [min([found, *best], key=_standing)]
                if certificate.proves(tolerance) or budget.spent:
                    return best[0]._replace(certify_seconds=seconds)
        if best:
            return best[0]._replace(certify_seconds=seconds)
        point = fallback()
        return Found(point, certify(point), Finder(budget.solver, 0, "primal"), seconds)


def _standing(found: Found[P]) -> tuple[bool, float]:
    return not found.certificate.feasible, abs(found.certificate.gap)


def on_variables(task: Task, problem: Problem, names: list[str]) -> Task:
    """The task as a linear model with no intercept, whose coefficients have these names."""
    plain = Coordinates(np.zeros(len(names)), np.ones(len(names)), False, 0.0)
    spec, features = task.spec.model_copy(update={"intercept": False}), Features([Columns(names)])
    return replace(
        task, spec=spec, posed=problem, coordinates=plain, features=features, head=Head()
    )
