"""Solving, verifying and stating a reconstruction: codes, or a transduction."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.description import Statement
from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.errors import UnboundedError, listing
from convexlearn.families.latent.certificate import certify_codes
from convexlearn.families.latent.family import Latent
from convexlearn.families.latent.predictor.codes import Codes, has_l1_codes
from convexlearn.families.latent.problem.parts import Joint, Scaled
from convexlearn.families.latent.problem.reconstruction import Coded, Reconstruction
from convexlearn.families.latent.solvers import splitting
from convexlearn.families.linear.threshold import Largest
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import MatrixCoordinates
from convexlearn.features.fitted import Features
from convexlearn.functions.conic import Need
from convexlearn.model.head import Head
from convexlearn.model.record import Record
from convexlearn.problem.terms import Solution
from convexlearn.rewrite.outliers import STRETCHES
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SPLITTING
from convexlearn.spec.latent import loss_on_features
from convexlearn.spec.sections import Solve

DEGENERATE = (
    "With `l1` codes and a dictionary of any size, the optimum gives each example an atom of its "
    "own, so the codes share nothing. `regularizer: trace` gives row-sparse codes: few atoms, "
    "which all examples use."
)


@dataclass(frozen=True, eq=False)
class Coding(Latent[Coded]):
    problem: Reconstruction
    # Those of the columns, and of the rows their positions in the data and their offsets.
    names: list[str]
    rows: Indices
    offset: Array
    gappy: list[str]
    # What the loss is divided by.
    divisor: float
    # For a transduction, what turns its columns into the scores of the outputs.
    scale: Array
    label_weight: float | None
    # There a rank of zero, or an exact fit, is no surprise.
    is_on_path: bool = False

    native, is_ordinary = SPLITTING, True

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    @property
    def side(self) -> int:
        return sum(self.problem.shape)

    @property
    def label_scale(self) -> float:
        return last.factor if isinstance(last := self.problem.parts[-1], Scaled) else 1.0

    def method(self) -> tuple[list[str], str]:
        norm = "the rows' lengths" if self.problem.by_rows else "the trace norm"
        steps = [
            f"Write Z for codes·dictionary. Over all dictionaries, the codes' norm becomes {norm}.",
            "Recover the dictionary and the codes from Z.",
        ]
        if splitting.curvature_of(self.problem):
            return (
                steps,
                "the loss is a sum of squares on every cell, so one thresholding solves it",
            )
        return steps, "the loss and the norm each have a quick prox"

    def _runaways(self) -> list[str]:
        found = np.concatenate([part.runaway() for part in self.problem.parts])
        return [self.names[j] for j in np.flatnonzero(found & self.problem.has_intercept)]

    def outcome(self, task: Task, budget: Budget, start: Any) -> Outcome:
        from convexlearn.families.latent.problem.programs import on_scores

        problem, spec = self.problem, task.spec
        if names := self._runaways():
            raise UnboundedError(
                f"No minimiser exists: every value of {listing(names)} is at the edge of what the "
                "loss can predict, so its intercept grows without bound. Leave it out with "
                "`features.exclude`, or set `intercept: false`."
            )

        def read(solution: Solution) -> Coded:
            """One step of the native route makes small singular values zero."""
            lines, n = solution.w.reshape(problem.shape[1], -1).T, problem.shape[0]
            pairs = zip(problem.parts, solution.duals, strict=False)
            dual = np.hstack([(on_scores(part)[0].T @ a).reshape(n, -1) for part, a in pairs])
            level, rho = lines[n:].sum(axis=0), splitting.natural_step(problem)
            pushed = lines[:n] + level - dual / (rho * problem.weight[:, None])
            stepped = splitting.shrunk(problem, pushed, problem.strength / rho, level)
            by = 1e-9 * problem.strength / rho
            kept = splitting.shrunk(problem, lines[:n] + level, by, level)
            points = [splitting.as_coded(*each, dual) for each in (stepped, kept)]
            return points[not certify_codes(problem, points[0]).proves(spec.solve.tolerance)]

        found = self.search(
            task,
            budget,
            self._natively(spec.solve, budget, start),
            read,
            lambda point: certify_codes(problem, point),
            self._nothing,
        )
        own = self._as_codes(point := found.point)
        count = spec.outputs.count or max(len(own.dictionary), 1)
        head = Head("codes", [f"code_{k + 1}" for k in range(count)])
        return Outcome(
            found.certificate,
            True,
            np.zeros(0),
            own.intercept,
            {"loss": point.dual.ravel()},
            found.finder,
            found.certify_seconds,
            [] if self.is_on_path else self._caveats(point, count),
            notes=self.defaults(task),
            state=point,
            latent=own,
            head=head if task.head.kind == "codes" else None,
        )

    def _natively(self, options: Solve, budget: Budget, start: Coded | None) -> Iterator[Coded]:
        """Yield the points of the splitting method, first with any far cells pulled in."""
        problem, room = self.problem, options.memory * 5e8
        for stretch in STRETCHES:
            nearer = problem.pulled_in(np.zeros(problem.shape), stretch)
            if nearer is problem:
                break
            for point in splitting.solutions(nearer, budget, room, start):
                yield point
                if certify_codes(nearer, point).proves(options.tolerance / 10):
                    break
        yield from splitting.solutions(problem, budget, room, start)

    def _caveats(self, point: Coded, count: int) -> list[str]:
        problem, atoms = self.problem, len(point.dictionary)
        if atoms < count:
            zero = "the other codes are zero" if atoms else "every code is zero"
            return [
                f"At this strength {atoms} atom(s) are in use, so {zero}. "
                "Lower `regularizer.strength`."
            ]
        nearer = problem.pulled_in(point.codes @ point.dictionary + point.level)
        (part, span), n = next(nearer.spans()), problem.shape[0]
        if problem.by_rows or part.function.has_gradient or 2 * atoms <= min(n, span.stop):
            return []
        scores = point.codes @ point.dictionary[:, span] + point.level[span]
        usual = max(problem.shape) ** 0.5 / self.divisor
        said = (
            "At this strength the features are reconstructed exactly, so no cell is set aside as "
            f"an error. Raise `regularizer.strength`: {usual:.2g} is usual for the absolute loss."
        )
        return [said] * (part.value(scores) <= 1e-4 * part.value(0 * scores))

    def defaults(self, task: Task) -> list[str]:
        spec, found = task.spec, []
        if "regularizer" not in spec.model_fields_set:
            found.append("`regularizer` is `trace`, at strength 1.")
        if self.label_weight is not None and spec.outputs.label_weight is None:
            found.append(
                f"`outputs.label_weight` is {self.label_weight:.4g}, so that all the labels weigh "
                "as much as all the features."
            )
        if self.label_weight is not None and spec.outputs.label_scale is None:
            found.append(
                f"`outputs.label_scale` is {self.label_scale:.4g}. At 1, the norm would see the "
                "labels' scores as they are."
            )
        return found

    def rows_in(self, task: Task) -> int:
        return len(self.rows)

    def _nothing(self) -> Coded:
        n, p = self.problem.shape
        return Coded(np.zeros((n, 0)), np.zeros((0, p)), np.zeros(p), np.zeros((n, p)))

    def _as_codes(self, point: Coded) -> Codes:
        problem, (codes, atoms, level, _) = self.problem, point
        spectrum = problem.sizes(codes)
        if problem.by_rows:
            spectrum = np.asarray(np.linalg.svdvals(problem.root * codes @ atoms), float)
            spectrum = spectrum[spectrum > 1e-12 * spectrum.max()]
        intercept = problem.origin + level
        for part, span in problem.spans():
            if isinstance(part.inner if isinstance(part, Scaled) else part, Joint):
                intercept[span] -= intercept[span].mean()
        learnt = codes, atoms, intercept, spectrum, problem.strength * self.divisor
        labels = self.scale, self.label_weight, self.label_scale
        return Codes(self.rows, self.offset, *learnt, self.gappy, *labels)

    def recertify(self, model: Record, task: Task) -> tuple[Certificate, bool]:
        problem, own = self.problem, model.latent
        assert isinstance(own, Codes)
        if len(own.codes) != problem.shape[0]:
            return certify_codes(problem, self._nothing()), False
        saved, zero = model.duals.get("loss", np.zeros(0)), np.zeros(problem.shape)
        dual = saved.reshape(zero.shape) if saved.size == zero.size else zero
        level = own.intercept - problem.origin
        point = Coded(own.codes, own.dictionary, level, dual)
        found = certify_codes(problem, point)
        if not found.proves(task.spec.solve.tolerance):
            return found, False
        # New rows are coded by these, and read by the model's own features.
        ours, table = self._as_codes(point), task.training.table
        pairs = [
            (own.spectrum, ours.spectrum),
            (np.append(own.scale, own.strength), np.append(ours.scale, ours.strength)),
            (np.linalg.norm(own.dictionary, axis=1), np.ones(len(own.dictionary))),
            (own.offset, ours.offset),
            (model.inputs(table).matrix, task.samples["train"].inputs.matrix),
        ]
        agrees = all(a.shape == b.shape and np.allclose(a, b, 1e-6, 1e-12, True) for a, b in pairs)
        is_same = loss_on_features(model.spec) == loss_on_features(task.spec)
        is_same &= has_l1_codes(model.spec) == problem.by_rows
        return found, agrees and is_same and not self._runaways()

    def statement(self, task: Task, usual: Statement) -> Statement:
        spec, problem = task.spec, self.problem
        weighted, loss = bool((problem.weight != 1).any()), loss_on_features(spec)
        each = "weightᵢ·" * weighted
        total = f"Σᵢ{'ⱼ' * (loss.across_classes != 'always')} {each}{loss.formula()}"
        notation = ["z = Z + b" if spec.intercept else "z = Z", "Z = codes·dictionary"]
        notation[0] += " + offset" * bool(task.training.offset)
        if self.label_weight is not None:
            total += f" + {self.label_weight:g}·Σᵢₖ {each}{spec.loss.formula()}"
            notation.append("the first sum is over the features, and the second over the labels")
            notation.append(f"the labels' scores are z/{self.label_scale:.4g}")
            is_scaled = not np.allclose(self.scale * self.label_scale, 1)
            notation += ["targets are standardised"] * is_scaled
        notation += ["y is the cell's value", "missing cells are left out"]
        notation += ["r = z − y"] * ("r = z − y" in usual.notation or not loss.classifies)
        notation += ["m = y·z"] * (loss.classifies or "m = y·z" in usual.notation)
        total = f"(1/{self.divisor:g})·({total})" if spec.loss.reduction == "mean" else total
        norm = f"Σᵢ {each}‖Zᵢ‖₂" if problem.by_rows else f"‖{'√weight·' * weighted}Z‖_trace"
        return Statement(f"{total} + {problem.strength:g}·{norm}", [], notation, usual.names)

    def program(self, task: Task) -> Task:
        from convexlearn.families.latent.problem.programs import of_reconstruction

        problem, n = self.problem, len(self.rows)
        return replace(
            task,
            posed=of_reconstruction(problem),
            coordinates=MatrixCoordinates(
                np.zeros(n), np.ones(n), problem.has_intercept, problem.origin
            ),
            features=Features([Columns([f"Z at position {row}" for row in self.rows])]),
            head=Head("targets", list(self.names)),
        )

    def restated(self, task: Task) -> Task:
        problem = replace(self.problem, strength=task.spec.regularizer[0].strength)
        return replace(task, posed=replace(self, problem=problem, is_on_path=True))

    def largest_strength(self, task: Task, index: int, budget: Budget) -> Largest:
        """The dual norm of the loss's slope at the best intercepts."""
        problem, point = replace(self.problem, strength=1e100), self._nothing()
        with budget.nested():
            for _, point in zip(
                range(100), splitting.solutions(problem, budget, 1e8), strict=False
            ):
                if budget.spent or certify_codes(problem, point).proves(1e-9):
                    break
        return Largest(problem.dual_norm(point.dual) * (1 + 1e-4), True, point)
