"""Posing a linear model on rows that stay with the workers, or saying why that cannot be done."""

from functools import partial
from itertools import accumulate

import numpy as np

from convexlearn.compiler.formulation import penalised_problem
from convexlearn.compiler.inputs.size_checks import LIMITS, are_usable, check_target_size
from convexlearn.compiler.named_coefficients import NamedCoefficients
from convexlearn.compiler.task import Task
from convexlearn.distributed.linear.blocks import BlockBuilder, block_builder, loss_terms_on
from convexlearn.distributed.linear.design_summary import DesignSummary, summarise_design
from convexlearn.distributed.linear.family import DistributedLinear
from convexlearn.distributed.refusals import many_outputs_refusal, refusal
from convexlearn.distributed.rows.encoded import EncodedPartitions, LossWeights
from convexlearn.errors import DataError
from convexlearn.features.fitted import Features
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.model.schema import OutputSchema
from convexlearn.penalties.monotone import Monotone
from convexlearn.penalties.on_scores import OnScores
from convexlearn.problem.spaces import LARGEST_FACTOR
from convexlearn.remote import Executor
from convexlearn.solvers.planner import plan
from convexlearn.spec.spec import Spec, error_context, error_in

_ONE_PROGRAM = "a term written in CVXPY needs all the rows in one conic program"


def pose_linear(task: Task, rows: EncodedPartitions) -> DistributedLinear:
    """Pose a linear model on the partitions that hold its training rows."""
    from convexlearn.distributed.cluster.executor import DaskExecutor

    spec = task.spec
    check_supported(spec, task.schema, task.features)
    rows = rows.nonempty()
    summaries = rows.map(summarise_design, sum(rows.sizes), rows.loss_weights)
    builder = checked_builder(spec, task.schema, task.features, summaries, rows.loss_weights)
    cuts = [partial(builder.cut, start) for start in accumulate([0, *rows.sizes[:-1]])]
    executor = DaskExecutor(rows.client, rows.futures, rows.sizes, cuts)
    return pose_on_blocks(executor, task, builder)


def pose_on_blocks(executor: Executor, task: Task, builder: BlockBuilder) -> DistributedLinear:
    """Pose a linear model on the blocks that this builder made. Refuse it if no route can."""
    spec = task.spec
    loss = loss_terms_on(executor, builder)
    check_target_size(loss)
    problem, coordinates = penalised_problem(
        spec, loss, NamedCoefficients(task.features, task.schema.n_outputs)
    )
    for term in problem.penalties:
        if isinstance(term.function, CvxpyFunction):
            raise refusal(spec, _ONE_PROGRAM, term.origin.partition("[")[0])
    if spec.solve.form == "kernel":
        reason = "its solvers have no kernel form of this problem"
        raise refusal(spec, reason, "solve", "form", remedy="Use `auto`")
    posed = DistributedLinear(
        **task.task_fields(), problem=problem, coordinates=coordinates, executor=executor
    )
    plan(posed)
    return posed


def checked_builder(
    spec: Spec,
    schema: OutputSchema,
    features: Features,
    summaries: list[DesignSummary],
    loss_weights: LossWeights,
) -> BlockBuilder:
    """Return the builder of the blocks, or refuse data or a loss that they cannot hold."""
    if schema.kind != "single" and any(each.has_offset for each in summaries):
        message = "An offset on every class's score would change nothing. Remove it."
        raise error_in(spec, message, "data", "offset")
    with error_context(spec, "loss"), np.errstate(all="ignore"):
        builder = block_builder(spec, schema, summaries, loss_weights)
    usable = are_usable(builder.coordinates)
    if not usable.all():
        name = features.names[int(usable.argmin())]
        raise DataError(f"Column {name!r}: its spread must be {LIMITS}. Change the column's units.")
    if builder.prototype and isinstance(builder.prototype.function, CvxpyFunction):
        raise refusal(spec, _ONE_PROGRAM, "loss", remedy="Choose another")
    return builder


def check_supported(spec: Spec, schema: OutputSchema, features: Features) -> None:
    """Refuse a linear model that cannot be solved from sums over the rows."""
    loss = spec.loss
    width = (len(features.names) + spec.intercept) * schema.n_outputs

    if not loss.sums_over_rows:
        reason = f"the loss must be a sum over rows, and `{loss.type}` ties them together"
        raise refusal(spec, reason, "loss", remedy="Choose another")
    if loss.is_constraint:
        reason = f"the loss cannot be a constraint on every row, as `{loss.type}` is"
        raise refusal(spec, reason, "loss", remedy="Choose one that allows errors")
    competing = schema.kind in ("classes", "shares") and loss.across_classes != "never"
    if schema.kind != "single" and not competing:
        raise many_outputs_refusal(spec)
    for index, constraint in enumerate(spec.constraints):
        if isinstance(constraint, OnScores | Monotone):
            reason = f"constraints are on the coefficients, and `{constraint.type}` reads the rows"
            raise refusal(spec, reason, "constraints", index)
    if width > LARGEST_FACTOR:
        reason = (
            f"each worker sends a square matrix as wide as the coefficients, so there may be "
            f"{LARGEST_FACTOR:,} of them and not {width:,}"
        )
        raise refusal(spec, reason, "features", remedy="Use fewer features")
