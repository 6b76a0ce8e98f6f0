"""The models of a path's points. Those of a quick path are built only when they are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from convexlearn.arrays import Array
from convexlearn.certificate.path import PointDuals
from convexlearn.compiler.outcome import SolveResult, joined_by_origin
from convexlearn.compiler.solve_run import model_state_of, with_caveats
from convexlearn.compiler.strengths import with_strength
from convexlearn.evaluation.measures import measurer
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.features.coordinates import Coordinates
from convexlearn.model.nuisance import Nuisance
from convexlearn.model.result import Result
from convexlearn.model.state import ModelState
from convexlearn.problem.penalty_path import with_penalties
from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget, SolverInfo
from convexlearn.solvers.path_search import SOLVER, ProvedPoints
from convexlearn.tuning.quick_path import QuickPath


class SolvedModel(NamedTuple):
    """The model of a point that was solved on its own."""

    state: ModelState

    @property
    def result(self) -> Result:
        return self.state.result

    def summary(self) -> ModelState:
        """Return the model."""
        return self.state

    def whole(self) -> ModelState:
        """Return the model."""
        return self.state


class QuickModel(NamedTuple):
    """What it takes to build the model of a quick path's point. It holds none of the data."""

    result: Result
    # The model of some point of the same path.
    template: ModelState
    # The position of the regularizer that varies.
    regularizer: int
    strength: float
    coordinates: Coordinates
    w: Array
    duals: PointDuals
    nuisance: Callable[[], Nuisance | None]

    def summary(self) -> ModelState:
        """Return the model without its duals."""
        template = self.template
        spec = with_strength(template.spec, self.regularizer, self.strength)
        coef, intercept = self.coordinates.to_user(self.w)
        predictor = LinearPredictor(spec, template.features, template.schema, intercept, coef)
        predictor = replace(predictor, nuisance=self.nuisance())
        return replace(template, predictor=predictor, result=self.result)

    def whole(self) -> ModelState:
        """Return the model with its duals."""
        origins = ["loss"] * len(self.duals.of_blocks)
        origins += [term.origin for term in self.duals.path.terms]
        return replace(self.summary(), duals=joined_by_origin(origins, self.duals.by_term()))


PathModel: TypeAlias = SolvedModel | QuickModel


def quick_models(
    quick: QuickPath, strengths: Sequence[float], budget: Budget
) -> Iterator[list[QuickModel]]:
    """Yield the models of a few strengths at a time, as far as the quick path goes."""
    task = quick.task
    measured = measurer(task, len(strengths))
    template = None
    n_done = 0
    for batch in quick.batches(strengths, is_returned=True):
        template = template or model_state_of(task, _outcome(quick, batch, 0), budget, 0.0)
        scores = {"train": quick.training_scores(batch)}
        if "test" in task.samples:
            scores["test"] = quick.held_out_scores(batch)
        nuisances = quick.nuisances(scores["train"])
        seconds = {"solve": batch.solve_seconds, "certify": batch.certify_seconds}
        models = []
        for j, certificate in enumerate(batch.certificates):
            warnings = list(template.result.warnings)
            # The weakest penalty leaves the most undetermined, and the check is not cheap.
            if n_done + 1 == len(strengths):
                warnings += _caveats(quick, batch, j)
            result = replace(
                template.result,
                objective=certificate.objective,
                lower_bound=certificate.lower_bound,
                gap=certificate.gap,
                iterations=batch.iterations[j],
                metrics=measured({name: each[j] for name, each in scores.items()}, nuisances[j]),
                timings=task.timings | seconds,
                warnings=warnings,
                notes=list(template.result.notes),
            )
            point = strengths[n_done], task.coordinates, batch.W[j], batch.duals[j], nuisances[j]
            models.append(QuickModel(result, template, quick.index, *point))
            n_done += 1
        yield models


def _outcome(quick: QuickPath, batch: ProvedPoints, j: int) -> SolveResult:
    """Return the outcome of one of the batch's points, without its duals."""
    task = quick.task
    coef, intercept = task.coordinates.to_user(batch.W[j])
    predictor = LinearPredictor(task.spec, task.features, task.schema, intercept, coef)
    return SolveResult(batch.certificates[j], True, predictor, {}, SolverInfo(SOLVER), 0.0)


def _caveats(quick: QuickPath, batch: ProvedPoints, j: int) -> list[str]:
    """Return the costlier warnings about one of the batch's points."""
    duals = batch.duals[j]
    problem = with_penalties(quick.task.problem, duals.path.terms_at(duals.factor))
    certificate = replace(batch.certificates[j], solution=Solution(batch.W[j], duals.by_term()))
    outcome = replace(_outcome(quick, batch, j), certificate=certificate)
    return with_caveats(replace(quick.task, problem=problem), outcome).caveats
