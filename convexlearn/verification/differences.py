"""Whether a model predicts by the solution that its certificate speaks of.

A certificate judges coefficients on the features that the spec builds. A model predicts with its
own copies of those features, of the kernel and of the spec. Each is compared with what the spec
and its data give, since a change may show only on new rows.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiler.family import CompiledTask
from convexlearn.data.options import Dialect
from convexlearn.errors import ConvexLearnError
from convexlearn.model.comparison import agree, are_same_features
from convexlearn.model.state import ModelState
from convexlearn.spec.arrangement import groups_in
from convexlearn.spec.tables import READING_KEYS, Role

# The keys of `outputs` that prediction does not read, or that are compared by what they lead to.
_INDIRECT_OUTPUTS = frozenset(
    {"type", "target", "positive", "class_weight", "group"}
    | {"count", "method", "temperature", "smoothing", "label_weight", "label_scale"}
)
# Scores that are computed in two ways agree to this fraction of their size.
_SCORE_TOLERANCE = 1e-5


def differences(model: ModelState, task: CompiledTask) -> list[str]:
    """Name the parts of the model that would make it predict otherwise than the spec's fit."""
    names = [*_in_spec(model, task), *_in_roles(model, task)]
    compare_scales = not model.predictor.is_linear
    has_rows = task.distributed_rows is None
    if not are_same_features(model.features, task.features, compare_scales, has_rows):
        names.append("features")
    if not _has_same_kernel(model, task):
        names.append("kernel")
    if model.schema.layout and task.schema.layout and model.schema.layout != task.schema.layout:
        names.append("outputs")
    return list(dict.fromkeys(names + task.differences(model)))


def gives_products(model: ModelState, task: CompiledTask, products: Array) -> bool:
    """Return whether the model's own features and kernel give these on the training rows."""
    predictor = model.affine
    try:
        design = predictor.design(predictor.inputs(task.training.table).matrix)
        computed = design @ predictor.dense_coef()
    except ConvexLearnError:
        return False
    error = np.abs(computed.reshape(products.shape) - products).max()
    return bool(error <= _SCORE_TOLERANCE * np.abs(products).max())


def gives_same_scores(model: ModelState, other: ModelState, task: CompiledTask) -> bool:
    """Return whether two forms of one model score the training rows alike."""
    table = task.training.table
    scores = model.scores_at(model.inputs(table), 0.0)
    expected = other.scores_at(other.inputs(table), 0.0)
    slack = _SCORE_TOLERANCE * np.ptp(expected) + 1e-13 * np.abs(scores).max()
    return bool(np.abs(scores - expected).max() <= slack)


def _in_spec(model: ModelState, task: CompiledTask) -> Iterator[str]:
    """Yield the keys that prediction reads, and that the model's spec has other values for."""
    # These have the keys that a formula stands for.
    saved = model.spec.model_dump(exclude_none=True)
    expected = task.spec.model_dump(exclude_none=True)
    if saved["loss"] | {"reduction": None} != expected["loss"] | {"reduction": None}:
        yield "`loss`"
    for key in sorted((saved["outputs"].keys() | expected["outputs"].keys()) - _INDIRECT_OUTPUTS):
        if saved["outputs"].get(key) != expected["outputs"].get(key):
            yield f"`outputs.{key}`"
    for key in READING_KEYS:
        value = saved["data"].get(key)
        # With no encoding, a file is read as UTF-8 or is refused.
        if value != expected["data"].get(key) and (key, value) != ("encoding", None):
            yield f"`data.{key}`"
    if task.spec.structure and saved.get("intercept") != expected.get("intercept"):
        yield "`intercept`"
    dialect = task.training.dialect(task.features.columns)
    if model.dialect and dialect and not _read_numbers_alike(model.dialect, dialect):
        yield "decimal marks"


def _read_numbers_alike(saved: Dialect, expected: Dialect) -> bool:
    """Return whether both have the same decimal marks. The rows may come in another format."""
    saved_marks = {column: mark for column, mark in saved.marks.items() if mark}
    expected_marks = {column: mark for column, mark in expected.marks.items() if mark}
    if saved.form == expected.form or "," in expected_marks.values():
        return saved.form == expected.form and saved_marks == expected_marks
    return all(saved_marks.get(column, mark) == mark for column, mark in expected_marks.items())


def _in_roles(model: ModelState, task: CompiledTask) -> Iterator[str]:
    """Yield the keys of the offset and the groups, if the model would read other values."""
    training = task.training
    table = training.table
    has_offset = training.offset is not None
    offset_column = model.spec.data.offset
    is_needless = bool(offset_column) and not has_offset
    is_same_offset = (
        model.has_offset == has_offset
        and not is_needless
        and _is_same_role(
            task,
            offset_column,
            task.spec.data.offset,
            lambda: (model.offsets(table), training.offsets()),
        )
    )
    if not is_same_offset:
        yield "`data.offset`"
    if model.spec.data.exposure != task.spec.data.exposure:
        yield "`data.exposure`"
    if task.spec.has_groups and not _is_same_role(
        task,
        model.spec.outputs.group,
        task.spec.outputs.group,
        lambda: (_examples(groups_in(model.spec, table, None)), _examples(training.groups)),
    ):
        yield "`outputs.group`"


def _is_same_role(
    task: CompiledTask,
    saved: str | None,
    expected: str | None,
    read_both: Callable[[], tuple[Any, Any]],
) -> bool:
    """Return whether the model and the task fill a role alike, given the column that each names.

    A column that the model names may have been passed as values to the task, or the reverse. Then
    the values of `read_both` decide.
    """
    if saved == expected or (saved and expected) or task.distributed_rows is not None:
        return saved == expected
    try:
        return bool(np.array_equal(*read_both()))
    except ConvexLearnError:
        # The model asks for the column, and so predicts nothing wrongly.
        return True


def _examples(groups: Role | None) -> Indices | None:
    """Return the example that each row belongs to."""
    return None if groups is None else groups.levels().codes


def _has_same_kernel(model: ModelState, task: CompiledTask) -> bool:
    """Return whether the kernel is the task's, and the support vectors are its training rows."""
    expansion = model.predictor.expansion
    if expansion is None or task.kernel is None:
        return expansion is None and task.kernel is None
    if not agree(expansion.kernel.to_dict(), task.kernel.to_dict()):
        return False
    support = expansion.support
    points = task.samples["train"].inputs.matrix
    if not np.isin(support.rows, points.rows).all():
        return False
    order = np.argsort(points.rows)
    expected = points.take(order[np.searchsorted(points.rows, support.rows, sorter=order)])
    if expansion.keeps_features(task.kernel) and not agree(support.matrix, expected.matrix):
        return False
    return agree(support.texts, expected.texts)
