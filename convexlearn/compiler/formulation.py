"""From a spec and its rows as numbers to the problem that solvers get."""

from dataclasses import astuple, replace

import numpy as np

from convexlearn.arrays import Array, Mask, SparseMatrix
from convexlearn.compiler.forms import selection_of
from convexlearn.compiler.inputs.size_checks import check_sizes, check_target_size
from convexlearn.compiler.inputs.weights import loss_weights
from convexlearn.compiler.named_coefficients import NamedCoefficients, unnamed_coefficients
from convexlearn.compiler.task import EncodedRows
from convexlearn.data import Table
from convexlearn.errors import SpecError, dotted
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.functions.piecewise import Piecewise
from convexlearn.losses.comparative import ComparativeLoss
from convexlearn.model.schema import OutputSchema
from convexlearn.penalties.base import Part, View
from convexlearn.penalties.on_scores import OnScores
from convexlearn.problem.build import LossTerms, assemble, comparative_terms, levelled, loss_terms
from convexlearn.problem.terms import Problem
from convexlearn.spec.kept import kept
from convexlearn.spec.spec import Spec, error_context, error_in


def formulate(
    spec: Spec, schema: OutputSchema, rows: EncodedRows, features: Features, table: Table
) -> tuple[Problem, Coordinates]:
    """Return the problem with every coefficient written out, and the coordinates that it is in."""
    weight = loss_weights(spec, schema, rows.y, rows.weight)
    if schema.kind == "matrix":
        problem, coordinates = _on_cells(spec, schema, rows, weight, features)
    else:
        loss = _loss_terms(spec, schema, rows, weight)
        check_sizes(loss, rows.inputs.matrix, features.names, table)
        widths = [1] * len(features.names) if selection_of(spec) else None
        coefficients = NamedCoefficients(features, schema.n_outputs, table)
        problem, coordinates = penalised_problem(spec, loss, coefficients, widths)
    if any(isinstance(constraint, OnScores) for constraint in spec.constraints):
        from convexlearn.compiler.score_limits import scores_at_origin, with_limits

        task = rows.inputs.output if schema.kind == "tasks" else None
        scores = scores_at_origin(len(rows.y), coordinates.origin, rows.offset, task)
        problem = with_limits(spec, schema, problem, table, rows.y, rows.weight, scores, task)
        coordinates = levelled(problem, coordinates)
    return problem, coordinates


def formulate_on(
    spec: Spec,
    schema: OutputSchema,
    rows: EncodedRows,
    matrix: Array | SparseMatrix,
    widths: list[int] | None,
) -> tuple[Problem, Coordinates]:
    """Return the problem and its coordinates on a matrix of features that have no names.

    `widths` gives the number of features of each kernel, if kernels are to be selected.
    """
    rows = rows._replace(inputs=rows.inputs._replace(matrix=matrix))
    loss = _loss_terms(spec, schema, rows, loss_weights(spec, schema, rows.y, rows.weight))
    return penalised_problem(
        spec, loss, unnamed_coefficients(matrix.shape[1], schema.n_outputs), widths
    )


def loss_only_problem(
    spec: Spec, schema: OutputSchema, rows: EncodedRows
) -> tuple[Problem, Coordinates]:
    """Return the problem on no features, in one block, whose variables are the intercepts."""
    featureless = rows._replace(inputs=rows.inputs._replace(matrix=np.zeros((len(rows.y), 0))))
    weight = loss_weights(spec, schema, rows.y, rows.weight)
    loss = _loss_terms(spec, schema, featureless, weight, whole=True)
    check_target_size(loss)
    return assemble(loss, {}, {}, None)


def penalties_on_spectrum(spec: Spec, k: int) -> list[Part]:
    """Return the parts of the regularizers and constraints, acting on a k × k matrix."""
    components = [*spec.regularizer, *spec.constraints]
    return [
        part for component in components for part in component.parts(unnamed_coefficients(k, k))
    ]


def _refuse_calibration(spec: Spec) -> None:
    """Refuse to hold the scores of a loss that compares rows to the targets."""
    for index, constraint in enumerate(spec.constraints):
        if isinstance(constraint, OnScores) and constraint.against_target:
            message = (
                f"The scores of the {spec.loss.type} loss only compare rows, and do not estimate "
                "the target, so they cannot be calibrated. Remove this, or use `covariance`."
            )
            raise error_in(spec, message, "constraints", index)


def _loss_terms(
    spec: Spec, schema: OutputSchema, rows: EncodedRows, weight: Array, whole: bool = False
) -> LossTerms:
    """Return the loss on these rows, for whichever kind of outputs the schema has."""
    loss = spec.loss
    matrix, task = rows.inputs
    y = rows.y
    if isinstance(loss, ComparativeLoss):
        _refuse_calibration(spec)
        function = loss.scaled_function(y, rows.weight, float(weight[0] / rows.weight[0]))
        # A constraint on the scores reads them from the design, so that must be left as it is.
        may_centre = not any(isinstance(each, OnScores) for each in spec.constraints)
        return comparative_terms(function, matrix, rows.offset, may_centre)
    if schema.kind == "single":
        return loss_terms(loss, matrix, y, weight, rows.offset, spec.intercept, whole)
    from convexlearn.problem import many_outputs
    from convexlearn.problem.many_outputs import OutputTargets

    if schema.kind in ("classes", "shares"):
        if loss.across_classes != "never":
            if np.ndim(rows.offset):
                message = "An offset on every class's score would change nothing. Remove it."
                raise error_in(spec, message, "data", "offset")
            with error_context(spec, "loss"):
                return many_outputs.competing_classes(
                    loss, matrix, y, schema.names, weight, spec.intercept
                )
        negative, positive = loss.class_codes() or (-1.0, 1.0)
        y = np.where(y > 0, positive, negative)
    if task is not None:
        groups = np.split(np.argsort(task, kind="stable"), np.cumsum(np.bincount(task))[:-1])
        outputs = [OutputTargets(group, y[group], weight[group]) for group in groups]
    else:
        present = [np.flatnonzero(~np.isnan(column)) for column in y.T]
        weights = np.broadcast_to(weight.T, y.T.shape)
        outputs = [OutputTargets(i, y[i, c], weights[c, i]) for c, i in enumerate(present)]
    return many_outputs.separate_outputs(loss, matrix, outputs, rows.offset, spec.intercept)


def penalised_problem(
    spec: Spec, loss: LossTerms, coefficients: NamedCoefficients, widths: list[int] | None = None
) -> tuple[Problem, Coordinates]:
    """Return the loss with the spec's regularizers and constraints, and the coordinates.

    Constraints on the scores are not included. If kernels are selected, `widths` gives the number
    of features of each.
    """
    deviations = coefficients.features.deviations
    if not len(coefficients.features.names) and (spec.kernel or coefficients.table is None):
        return assemble(loss, {}, {}, None)
    if widths is not None and (selection := selection_of(spec)):
        selecting = selection.parts([width for width in widths if width], coefficients.n_outputs)
        return assemble(loss, {"kernel": selecting}, {}, deviations)

    def parts(key: str) -> dict[str, list[Part]]:
        indices = (j for j, c in enumerate(getattr(spec, key)) if not isinstance(c, OnScores))
        return {dotted((key, j)): penalty_parts(spec, key, j, coefficients) for j in indices}

    def all_parts() -> tuple[dict[str, list[Part]], dict[str, list[Part]]]:
        return parts("regularizer"), parts("constraints")

    features = coefficients.features
    if features.are_columns and deviations is None and not _reads_rows(spec):
        naming = features.names, features.array_width, features.first_index, features.is_fold
        shape = naming, coefficients.n_outputs
        return assemble(loss, *kept(spec, "penalties", shape, all_parts), deviations)
    return assemble(loss, *all_parts(), deviations)


def _reads_rows(spec: Spec) -> bool:
    """Return whether some constraint depends on the values of a column."""
    return any(constraint.monotone_columns() for constraint in spec.constraints)


def penalty_parts(spec: Spec, key: str, index: int, coefficients: NamedCoefficients) -> list[Part]:
    """Return the parts of one regularizer or constraint, acting on the fitted coefficients."""
    component = getattr(spec, key)[index]
    features = coefficients.features
    with error_context(spec, key, index):
        parts: list[Part] = component.parts(coefficients)
        if not all(len(part.view) and len(part.view.columns) for part in parts):
            raise SpecError("There are too few coefficients for it to act on. Remove it.")
    if key == "regularizer" and (change := features.change_for_regularizers()):
        runs = [
            run
            for part in parts
            for run in _cut_into_runs(part, features.are_mixed_for_regularizers)
        ]
        return [_through_change(run, change.matrix) for run in runs]
    if getattr(component, "in_own_units", False) and (change := features.change_of_units()):
        return [_through_change(part, change.matrix) for part in parts]
    return parts


def _cut_into_runs(part: Part, is_marked: Mask) -> list[Part]:
    """Cut a part that treats all entries alike wherever marked features begin or end.

    Those outside a working basis then keep their own penalty, and with it their exact zeros.
    """
    view = part.view
    function = part.function
    if view.matrix is not None or not isinstance(function, Piecewise):
        return [part]
    if any(np.ndim(parameter) for piece in function.pieces for parameter in astuple(piece)):
        return [part]
    cuts = np.flatnonzero(np.diff(is_marked[view.columns])) + 1
    scales = np.split(np.ones(len(view.columns)) * view.scale, cuts)
    pairs = zip(np.split(view.columns, cuts), scales, strict=True)
    return [replace(part, view=View(columns, scale)) for columns, scale in pairs]


def _through_change(part: Part, change: SparseMatrix) -> Part:
    """Return the part acting on the coefficients that `change` maps to those that it sees."""
    from scipy import sparse

    view = part.view
    composed = sparse.diags_array(np.ones(len(view.columns)) * view.scale) @ change[view.columns]
    if view.matrix is None and composed.nnz == len(view.columns):
        return replace(part, view=View(view.columns, composed.data))
    composed = sparse.csr_array(composed if view.matrix is None else view.matrix @ composed)
    used = np.unique(composed.indices)
    return replace(part, view=View(used, matrix=composed[:, used]))


def loss_on_cells(spec: Spec, sample: EncodedRows, weight: Array) -> LossTerms:
    """Return the loss on a matrix's observed cells, as a function of the intercept alone."""
    no_features = np.zeros((len(sample.y), 0))
    loss = loss_terms(spec.loss, no_features, sample.y, weight, sample.offset, spec.intercept, True)
    check_target_size(loss)
    return loss


def _on_cells(
    spec: Spec, schema: OutputSchema, sample: EncodedRows, weight: Array, features: Features
) -> tuple[Problem, Coordinates]:
    """Return the problem with a coefficient for every cell of a partly observed matrix."""
    from convexlearn.problem import many_outputs

    rows, columns = sample.inputs
    assert columns is not None
    loss = loss_on_cells(spec, sample, weight)
    scalar, _ = assemble(loss, {}, {}, None)
    dense = many_outputs.cells(scalar, loss, rows, columns, (len(features.names), schema.n_outputs))
    return penalised_problem(spec, dense, NamedCoefficients(features, schema.n_outputs))
