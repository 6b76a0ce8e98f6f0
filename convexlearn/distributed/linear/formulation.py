"""From parts on a cluster to a problem whose rows stay there, or the reason why there is none."""

from functools import partial
from itertools import accumulate

import numpy as np

from convexlearn.compiler.formulation import NamedCoefficients, penalised_problem
from convexlearn.compiler.inputs.size_checks import LIMITS, are_usable, check_target_size
from convexlearn.compiler.task import Task
from convexlearn.distributed.linear.blocks import Recipe, loss_terms_on, recipe_for
from convexlearn.distributed.linear.design_summary import Survey, Weighing, survey
from convexlearn.distributed.linear.family import LinearOnParts
from convexlearn.distributed.refusals import refusal
from convexlearn.distributed.rows.encoded import Parts, gathered, submitted
from convexlearn.errors import DataError
from convexlearn.features.fitted import Features
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.model.schema import OutputSchema
from convexlearn.penalties.monotone import Monotone
from convexlearn.penalties.on_scores import OnScores
from convexlearn.problem.normal import LARGEST_FACTOR
from convexlearn.remote import Executor
from convexlearn.solvers.planner import plan
from convexlearn.spec.spec import Spec, error_context, error_in

_ONE_PROGRAM = "a term written in CVXPY needs all the rows in one conic program"


def pose(task: Task, parts: Parts) -> LinearOnParts:
    """Pose a linear model on the parts that hold its training rows."""
    from convexlearn.distributed.cluster.executor import DaskExecutor

    spec = task.spec
    check_supported(spec, task.schema, task.features)
    samples = [sample for sample, n in zip(parts.samples, parts.sizes, strict=True) if n]
    sizes = [n for n in parts.sizes if n]
    client = parts.client
    weighing = parts.loss_weights
    assert weighing is not None
    surveys = gathered(client, submitted(client, survey, samples, sum(sizes), weighing))
    recipe = checked_recipe(spec, task.schema, task.features, surveys, weighing)
    cuts = [partial(recipe.cut, start) for start in accumulate([0, *sizes[:-1]])]
    return pose_on(DaskExecutor(client, samples, sizes, cuts), task, recipe)


def pose_on(executor: Executor, task: Task, recipe: Recipe) -> LinearOnParts:
    """Pose it on blocks that have been cut by this recipe, and refuse what no route takes."""
    spec = task.spec
    loss = loss_terms_on(executor, recipe)
    check_target_size(loss)
    problem, coordinates = penalised_problem(
        spec, loss, NamedCoefficients(task.features, task.schema.n_outputs)
    )
    for term in problem.penalties:
        if isinstance(term.function, CvxpyFunction):
            raise refusal(spec, _ONE_PROGRAM, term.origin.partition("[")[0])
    if spec.solve.form == "kernel":
        reason = "its solvers have no kernel form of this problem"
        raise refusal(spec, reason, "solve", "form", instead="Use `auto`")
    posed = LinearOnParts(
        **task.task_fields(), problem=problem, coordinates=coordinates, executor=executor
    )
    plan(posed)
    return posed


def checked_recipe(
    spec: Spec, schema: OutputSchema, features: Features, surveys: list[Survey], weighing: Weighing
) -> Recipe:
    if schema.kind != "single" and any(each.has_offset for each in surveys):
        message = "An offset on every class's score would change nothing. Remove it."
        raise error_in(spec, message, "data", "offset")
    with error_context(spec, "loss"), np.errstate(all="ignore"):
        recipe = recipe_for(spec, schema, surveys, weighing)
    if not (usable := are_usable(recipe.coordinates)).all():
        name = features.names[int(usable.argmin())]
        raise DataError(f"Column {name!r}: its spread must be {LIMITS}. Change the column's units.")
    if recipe.prototype and isinstance(recipe.prototype.function, CvxpyFunction):
        raise refusal(spec, _ONE_PROGRAM, "loss", instead="Choose another")
    return recipe


def check_supported(spec: Spec, schema: OutputSchema, features: Features) -> None:
    loss = spec.loss
    width = (len(features.names) + spec.intercept) * schema.n_outputs

    if not loss.sums_over_rows:
        reason = f"the loss must be a sum over rows, and `{loss.type}` ties them together"
        raise refusal(spec, reason, "loss", instead="Choose another")
    if loss.is_constraint:
        reason = f"the loss cannot be a constraint on every row, as `{loss.type}` is"
        raise refusal(spec, reason, "loss", instead="Choose one that allows errors")
    competing = schema.kind in ("classes", "shares") and loss.across_classes != "never"
    if schema.kind != "single" and not competing:
        reason = "a model has one output, or classes that compete as in `softmax`"
        raise refusal(
            spec,
            reason,
            "loss" if loss.variants() else "outputs",
            instead="Fit each output on its own",
        )
    for index, constraint in enumerate(spec.constraints):
        if isinstance(constraint, OnScores | Monotone):
            reason = f"constraints are on the coefficients, and `{constraint.type}` reads the rows"
            raise refusal(spec, reason, "constraints", index)
    if width > LARGEST_FACTOR:
        reason = (
            f"each worker sends a square matrix as wide as the coefficients, so there may be "
            f"{LARGEST_FACTOR:,} of them and not {width:,}"
        )
        raise refusal(spec, reason, "features", instead="Use fewer features")
