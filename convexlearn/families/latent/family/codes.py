"""Codes on a learnt dictionary, and transduction: a low-rank reconstruction of the cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from convexlearn.certificate.gap import Certified
from convexlearn.compiler.description import Statement
from convexlearn.compiler.family import CompiledTask, ExplicitTask, Recertified
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.strengths import PathStart, with_strength
from convexlearn.compiler.task import DataSplit
from convexlearn.errors import UnboundedError, listing
from convexlearn.families.latent.certificate import certify_codes
from convexlearn.families.latent.family.base import LatentFamily
from convexlearn.families.latent.formulation.codes import CodedColumns, formulate_codes
from convexlearn.families.latent.formulation.rows import prepare_latent
from convexlearn.families.latent.predictor.codes import CodesPredictor, FittedCodes, has_l1_codes
from convexlearn.families.latent.problem.cell_losses import JointLoss, ScaledLoss
from convexlearn.families.latent.problem.reconstruction import CodesPoint, Reconstruction
from convexlearn.families.latent.solvers import splitting
from convexlearn.families.latent.solvers.routes import CodesSplitting
from convexlearn.families.linear.family import on_variables
from convexlearn.features.columns import Columns
from convexlearn.features.coordinates import MatrixCoordinates
from convexlearn.features.fitted import Features
from convexlearn.functions.conic import Need
from convexlearn.model.schema import OutputSchema
from convexlearn.model.state import ModelState
from convexlearn.problem.terms import Solution
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import Incumbent, WarmStart
from convexlearn.spec.latent import loss_on_features
from convexlearn.spec.spec import Spec, error_in

DEGENERATE = (
    "With `l1` codes and a dictionary of any size, the optimum gives each example an atom of its "
    "own, so the codes share nothing. `regularizer: trace` gives row-sparse codes: few atoms, "
    "which all examples use."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class CodesFamily(LatentFamily[Reconstruction, CodesPoint]):
    """A reconstruction of the features, and in a transduction of the labels beside them."""

    predictor_type = CodesPredictor

    columns: CodedColumns
    # On a path a rank of zero, or an exact fit, is no surprise.
    is_on_path: bool = False

    @classmethod
    def compile(cls, spec: Spec, data: DataSplit) -> CompiledTask:
        if spec.solve.form == "kernel":
            raise error_in(spec, "Codes have no kernel form. Use `form: auto`.", "solve", "form")
        task, everyone = prepare_latent(spec, data)
        problem, columns = formulate_codes(task, everyone)
        if task.schema.kind == "codes" and has_l1_codes(spec):
            task.warnings.append(DEGENERATE)
        return cls(**task.task_fields(), problem=problem, columns=columns)

    @property
    def needs(self) -> frozenset[Need] | None:
        return self.problem.needs

    @property
    def side(self) -> int:
        return sum(self.problem.shape)

    @property
    def label_scale(self) -> float:
        """What the matrix multiplies the labels' scores by."""
        last = self.problem.parts[-1]
        return last.factor if isinstance(last, ScaledLoss) else 1.0

    @property
    def n_rows(self) -> int:
        return len(self.columns.rows)

    def write_out(self) -> ExplicitTask:
        from convexlearn.families.latent.problem.programs import of_reconstruction

        problem = self.problem
        n = self.n_rows
        plain = MatrixCoordinates(np.zeros(n), np.ones(n), problem.has_intercept, problem.origin)
        return replace(
            on_variables(self, of_reconstruction(problem), plain),
            features=Features([Columns([f"Z at position {row}" for row in self.columns.rows])]),
            schema=OutputSchema("targets", list(self.columns.names)),
        )

    def read(self, solution: Solution) -> CodesPoint:
        from convexlearn.families.latent.problem.programs import on_scores

        problem = self.problem
        n, p = problem.shape
        matrix = solution.w.reshape(p, -1).T
        pairs = zip(problem.parts, solution.duals, strict=False)
        dual = np.hstack([(on_scores(part)[0].T @ alpha).reshape(n, -1) for part, alpha in pairs])
        bias = matrix[n:].sum(axis=0)
        scores = matrix[:n] + bias
        # One step of the native route makes small singular values zero.
        rho = splitting.natural_step(problem)
        pushed = scores - dual / (rho * problem.weight[:, None])
        threshold = problem.strength / rho
        stepped = splitting.as_point(*splitting.norm_prox(problem, pushed, threshold, bias), dual)
        if certify_codes(problem, stepped).proves(self.spec.solve.tolerance):
            return stepped
        return splitting.as_point(
            *splitting.norm_prox(problem, scores, 1e-9 * threshold, bias), dual
        )

    def solvers(self) -> list[Solver[Reconstruction, CodesPoint]]:
        return [CodesSplitting(self.spec.solve.memory)]

    def _unbounded_columns(self) -> list[str]:
        """Return the names of the columns whose intercept would grow without bound."""
        is_unbounded = np.concatenate([part.unbounded_columns() for part in self.problem.parts])
        return [
            self.columns.names[j] for j in np.flatnonzero(is_unbounded & self.problem.has_intercept)
        ]

    def check_minimiser(self, budget: Budget) -> bool:
        if names := self._unbounded_columns():
            raise UnboundedError(
                f"No minimiser exists: every value of {listing(names)} is at the edge of what the "
                "loss can predict, so its intercept grows without bound. Leave it out with "
                "`features.exclude`, or set `intercept: false`."
            )
        return True

    def certify(
        self, point: CodesPoint, tolerance: float, seconds: float = math.inf
    ) -> Certified[CodesPoint]:
        return Certified(point, certify_codes(self.problem, point))

    def with_duals_of(self, point: CodesPoint, other: CodesPoint) -> CodesPoint:
        return point._replace(dual=other.dual)

    def fallback(self, incumbent: Incumbent[CodesPoint]) -> CodesPoint | None:
        return self._zero_point() if incumbent.leader is None else None

    def outcome(
        self, incumbent: Incumbent[CodesPoint], routes: Sequence[Solver[Reconstruction, CodesPoint]]
    ) -> SolveResult:
        point, certificate, _ = incumbent.best
        codes = self._as_codes(point)
        schema = self._schema_for(codes)
        return SolveResult(
            certificate,
            True,
            CodesPredictor(self.spec, self.features, schema, codes.intercept, codes),
            {"loss": point.dual.ravel()},
            incumbent.found_by,
            incumbent.certify_seconds,
            [] if self.is_on_path else self._caveats(point, self._n_codes(codes)),
            notes=self.defaults(),
            start=WarmStart(point),
        )

    def _n_codes(self, fitted: FittedCodes) -> int:
        """Return how many codes a row gets: as many as the spec asks for, or as the fit found."""
        return self.spec.outputs.count or max(len(fitted.dictionary), 1)

    def _schema_for(self, fitted: FittedCodes) -> OutputSchema:
        if self.schema.kind != "codes":
            return self.schema
        return OutputSchema("codes", [f"code_{k + 1}" for k in range(self._n_codes(fitted))])

    def differences(self, model: ModelState) -> list[str]:
        assert isinstance(model.predictor, CodesPredictor)
        fitted = model.predictor.fitted
        names = []
        if fitted.gappy != self.columns.gappy:
            names.append("features")
        if model.schema.names != self._schema_for(fitted).names:
            names.append("outputs")
        return names

    def _caveats(self, point: CodesPoint, count: int) -> list[str]:
        """Return a warning if the strength leaves too few atoms, or fits every cell exactly."""
        problem = self.problem
        atoms = len(point.dictionary)
        if atoms < count:
            zero = "the other codes are zero" if atoms else "every code is zero"
            return [
                f"At this strength {atoms} atom(s) are in use, so {zero}. "
                "Lower `regularizer.strength`."
            ]
        nearer = problem.pulled_in(point.codes @ point.dictionary + point.bias)
        (part, span) = next(nearer.spans())
        n = problem.shape[0]
        if problem.by_rows or part.function.has_gradient or 2 * atoms <= min(n, span.stop):
            return []
        scores = point.codes @ point.dictionary[:, span] + point.bias[span]
        usual = max(problem.shape) ** 0.5 / self.columns.divisor
        if not part.value(scores) <= 1e-4 * part.value(0 * scores):
            return []
        return [
            "At this strength the features are reconstructed exactly, so no cell is set aside as "
            f"an error. Raise `regularizer.strength`: {usual:.2g} is usual for the absolute loss."
        ]

    def defaults(self) -> list[str]:
        spec = self.spec
        notes = []
        if "regularizer" not in spec.model_fields_set:
            notes.append("`regularizer` is `trace`, at strength 1.")
        if self.columns.label_weight is not None and spec.outputs.label_weight is None:
            notes.append(
                f"`outputs.label_weight` is {self.columns.label_weight:.4g}, so that all the "
                "labels weigh as much as all the features."
            )
        if self.columns.label_weight is not None and spec.outputs.label_scale is None:
            notes.append(
                f"`outputs.label_scale` is {self.label_scale:.4g}. At 1, the norm would see the "
                "labels' scores as they are."
            )
        return notes

    def _zero_point(self) -> CodesPoint:
        n, p = self.problem.shape
        return CodesPoint(np.zeros((n, 0)), np.zeros((0, p)), np.zeros(p), np.zeros((n, p)))

    def _as_codes(self, point: CodesPoint) -> FittedCodes:
        """Return the point as the model keeps it."""
        problem = self.problem
        (codes, atoms, bias, _) = point
        spectrum = problem.sizes(codes)
        if problem.by_rows:
            spectrum = np.asarray(np.linalg.svdvals(problem.root * codes @ atoms), float)
            spectrum = spectrum[spectrum > 1e-12 * spectrum.max()]
        intercept = problem.origin + bias
        for part, span in problem.spans():
            if isinstance(part.inner if isinstance(part, ScaledLoss) else part, JointLoss):
                intercept[span] -= intercept[span].mean()
        columns = self.columns
        return FittedCodes(
            rows=columns.rows,
            offset=columns.offset,
            codes=codes,
            dictionary=atoms,
            intercept=intercept,
            spectrum=spectrum,
            strength=problem.strength * columns.divisor,
            gappy=columns.gappy,
            scale=columns.scale,
            label_weight=columns.label_weight,
            label_scale=self.label_scale,
        )

    def recertify(self, model: ModelState) -> Recertified:
        problem = self.problem
        assert isinstance(model.predictor, CodesPredictor)
        saved = model.predictor.fitted
        if len(saved.codes) != problem.shape[0]:
            return Recertified(certify_codes(problem, self._zero_point()), False)
        flat = model.duals.get("loss", np.zeros(0))
        zero = np.zeros(problem.shape)
        dual = flat.reshape(zero.shape) if flat.size == zero.size else zero
        bias = saved.intercept - problem.origin
        point = CodesPoint(saved.codes, saved.dictionary, bias, dual)
        certificate = certify_codes(problem, point)
        if not certificate.proves(self.spec.solve.tolerance):
            return Recertified(certificate, False)
        # New rows are coded by these, and read by the model's own features.
        expected = self._as_codes(point)
        table = self.training.table
        pairs = [
            (saved.spectrum, expected.spectrum),
            (np.append(saved.scale, saved.strength), np.append(expected.scale, expected.strength)),
            (np.linalg.norm(saved.dictionary, axis=1), np.ones(len(saved.dictionary))),
            (saved.offset, expected.offset),
            (model.inputs(table).matrix, self.samples["train"].inputs.matrix),
        ]
        agrees = all(a.shape == b.shape and np.allclose(a, b, 1e-6, 1e-12, True) for a, b in pairs)
        is_same = loss_on_features(model.spec) == loss_on_features(self.spec)
        is_same &= has_l1_codes(model.spec) == problem.by_rows
        return Recertified(certificate, agrees and is_same and not self._unbounded_columns())

    def describe(self, usual: Statement) -> Statement:
        spec = self.spec
        problem = self.problem
        is_weighted = bool((problem.weight != 1).any())
        loss = loss_on_features(spec)
        each = "weightᵢ·" if is_weighted else ""
        indices = "ᵢ" if loss.across_classes == "always" else "ᵢⱼ"
        total = f"Σ{indices} {each}{loss.formula()}"
        notation = ["z = Z + b" if spec.intercept else "z = Z", "Z = codes·dictionary"]
        if self.training.offset:
            notation[0] += " + offset"
        if self.columns.label_weight is not None:
            total += f" + {self.columns.label_weight:g}·Σᵢₖ {each}{spec.loss.formula()}"
            notation.append("the first sum is over the features, and the second over the labels")
            notation.append(f"the labels' scores are z/{self.label_scale:.4g}")
            if not np.allclose(self.columns.scale * self.label_scale, 1):
                notation.append("targets are standardised")
        notation += ["y is the cell's value", "missing cells are left out"]
        if not loss.classifies or "r = z − y" in usual.notation:
            notation.append("r = z − y")
        if loss.classifies or "m = y·z" in usual.notation:
            notation.append("m = y·z")
        if spec.loss.reduction == "mean":
            total = f"(1/{self.columns.divisor:g})·({total})"
        if problem.by_rows:
            norm = f"Σᵢ {each}‖Zᵢ‖₂"
        else:
            norm = "‖√weight·Z‖_trace" if is_weighted else "‖Z‖_trace"
        return Statement(f"{total} + {problem.strength:g}·{norm}", [], notation)

    def with_strength(self, index: int, strength: float) -> Self:
        spec = with_strength(self.spec, index, strength)
        problem = replace(self.problem, strength=strength)
        return replace(self, spec=spec, problem=problem, is_on_path=True)

    def lambda_max(self, index: int, budget: Budget) -> PathStart:
        """Return the dual norm of the loss's slope at the best intercepts."""
        problem = replace(self.problem, strength=1e100)
        point = self._zero_point()
        with budget.nested():
            for point in islice(splitting.solutions(problem, budget, 1e8), 100):
                if budget.spent or certify_codes(problem, point).proves(1e-9):
                    break
        return PathStart(problem.dual_norm(point.dual) * (1 + 1e-4), True, WarmStart(point))
