"""Whether a model predicts by the solution that its certificate speaks of.

A certificate judges coefficients on the features that the spec builds. A model predicts with its
own copies of those features, of the kernel and of the spec. Each is compared with what the spec
and its data give, since a change may show only on new rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.data import label_text
from convexlearn.data.options import Dialect
from convexlearn.errors import ConvexLearnError
from convexlearn.expansions.base import State
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.families.structured.layouts.labelled import Labelled
from convexlearn.features.columns import Columns
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features
from convexlearn.model.packing import features_as_data
from convexlearn.model.state import ModelState
from convexlearn.spec.arrangement import groups_in
from convexlearn.spec.tables import READING_KEYS

# What is computed again on another machine, or over parts, agrees to this share of its size.
ROUNDING = 1e-6
# The keys of `outputs` that prediction does not read, or that are compared by what they lead to.
_INDIRECT_OUTPUTS = frozenset(
    {"type", "target", "positive", "class_weight", "group"}
    | {"count", "method", "temperature", "smoothing", "label_weight", "label_scale"}
)
# The inverse root of a nearly singular matrix is not reproducible, though its features are.
_UNSTABLE_STATE = "whitening"


def differences(model: ModelState, task: CompiledTask) -> list[str]:
    """Name the parts of the model that would make it predict otherwise than the spec's fit."""
    found = [*_in_spec(model, task), *_in_roles(model, task)]
    if not _has_its_features(model, task):
        found.append("features")
    if not _has_its_kernel(model, task):
        found.append("kernel")
    if not _has_its_outputs(model, task):
        found.append("outputs")
    return found


def gives_products(model: ModelState, task: CompiledTask, products: Array) -> bool:
    """Return whether the model's own features and kernel give these on the training rows."""
    try:
        own = model.design(model.inputs(task.training.table).matrix) @ model.dense_coef()
    except ConvexLearnError:
        return False
    return bool(
        np.abs(own.reshape(products.shape) - products).max() <= 1e-5 * np.abs(products).max()
    )


def gives_same_scores(model: ModelState, other: ModelState, task: CompiledTask) -> bool:
    """Return whether two forms of one model score the training rows alike."""
    own, expected = (
        each.scores_at(each.inputs(task.training.table), 0.0) for each in (model, other)
    )
    return bool(np.abs(own - expected).max() <= 1e-5 * np.ptp(expected) + 1e-13 * np.abs(own).max())


def agree(ours: Any, theirs: Any) -> bool:
    """Return whether two nests of plain data and arrays are equal but for rounding."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(agree(ours[k], theirs[k]) for k in ours)
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if hasattr(ours, "shape") and hasattr(theirs, "shape") and ours.shape:
        if ours.shape != theirs.shape or 0 in ours.shape:
            return bool(ours.shape == theirs.shape)
        share = ROUNDING if theirs.dtype.kind == "f" else 0.0
        return bool(abs(ours - theirs * 1.0).max() <= share * abs(theirs).max())
    if isinstance(theirs, float) and isinstance(ours, int | float):
        return ours == theirs or abs(ours - theirs) <= ROUNDING * abs(theirs)
    if isinstance(ours, str) and isinstance(theirs, str):
        return ours == theirs
    return bool(np.array_equal(ours, theirs))


def _in_spec(model: ModelState, task: CompiledTask) -> Iterator[str]:
    ours = model.spec.to_dict()
    theirs = task.spec.to_dict()
    if ours["loss"] | {"reduction": None} != theirs["loss"] | {"reduction": None}:
        yield "`loss`"
    for key in sorted((ours["outputs"].keys() | theirs["outputs"].keys()) - _INDIRECT_OUTPUTS):
        if ours["outputs"].get(key) != theirs["outputs"].get(key):
            yield f"`outputs.{key}`"
    for key in READING_KEYS:
        own = ours["data"].get(key)
        # With no encoding, a file is read as UTF-8 or is refused.
        if own != theirs["data"].get(key) and (key, own) != ("encoding", None):
            yield f"`data.{key}`"
    if task.spec.structure and ours.get("intercept") != theirs.get("intercept"):
        yield "`intercept`"
    own = model.dialect
    dialect = task.training.dialect(task.features.columns)
    if own is not None and dialect is not None and not _read_numbers_alike(own, dialect):
        yield "decimal marks"


def _read_numbers_alike(ours: Dialect, theirs: Dialect) -> bool:
    """The same rows may come in another format, but not with another decimal mark."""
    own, expected = ({c: mark for c, mark in each.marks.items() if mark} for each in (ours, theirs))
    if ours.form == theirs.form or "," in expected.values():
        return (ours.form, own) == (theirs.form, expected)
    return all(own.get(column, mark) == mark for column, mark in expected.items())


def _in_roles(model: ModelState, task: CompiledTask) -> Iterator[str]:
    """A column that the model names may have been passed as values to the task, or the reverse."""
    training = task.training
    table = task.training.table

    def is_same(ours: str | None, theirs: str | None, own: Any, expected: Any) -> bool:
        if ours == theirs or (ours and theirs) or task.distributed_rows is not None:
            return ours == theirs
        try:
            return bool(np.array_equal(own(), expected()))
        except ConvexLearnError:
            # It asks for the column, and so predicts nothing wrongly.
            return True

    names = model.spec.data.offset, task.spec.data.offset
    has_offset = training.offset is not None
    if (model.has_offset, has_offset or bool(names[0])) != (has_offset, has_offset) or not is_same(
        *names, lambda: model.offsets(table), training.offsets
    ):
        yield "`data.offset`"

    def examples(groups: Any) -> Any:
        return groups and groups.levels().codes

    if task.spec.has_groups and not is_same(
        model.spec.outputs.group,
        task.spec.outputs.group,
        lambda: examples(groups_in(model.spec, table, None)),
        lambda: examples(training.groups),
    ):
        yield "`outputs.group`"


def _has_its_features(model: ModelState, task: CompiledTask) -> bool:
    gappy = model.latent.gappy if isinstance(model.latent, Codes) else None
    if gappy != getattr(getattr(task, "columns", None), "gappy", None):
        return False
    # Otherwise a plain column's coefficient is in its own unit, however it was standardised.
    is_scaled = model.machine is not None or model.latent is not None
    return _are_same_features(
        model.features, task.features, is_scaled, task.distributed_rows is None
    )


def _are_same_features(ours: Features, theirs: Features, is_scaled: bool, has_rows: bool) -> bool:
    if (len(ours.parts), ours.texts) != (len(theirs.parts), theirs.texts):
        return False
    if not _take_arrays_alike(ours, theirs):
        return False
    for place, (own, expected) in enumerate(zip(ours.parts, theirs.parts, strict=True)):
        if isinstance(own, Columns) and isinstance(expected, Columns):
            is_same = _are_same_columns(own, expected, is_scaled)
        elif isinstance(own, Expanded) and isinstance(expected, Expanded):
            # What boosting found is the solution itself, which the certificate has judged.
            is_found = place == theirs.generated and not expected.names
            is_same = _is_same_block(own, expected, is_found, has_rows)
        else:
            is_same = False
        if not is_same:
            return False
    return True


def _take_arrays_alike(ours: Features, theirs: Features) -> bool:
    """Return whether rows without names, or from a LIBSVM file, get the same columns. A model that
    takes another number of them would refuse such rows, and predict nothing wrongly."""
    own = ours.by_position
    expected = theirs.by_position
    if len(own) == len(expected) and own != expected:
        return False
    return None in (ours.first_index, theirs.first_index) or ours.first_index == theirs.first_index


def _are_same_columns(ours: Columns, theirs: Columns, is_scaled: bool) -> bool:
    own, expected = (features_as_data(Features([each]))["parts"][0] for each in (ours, theirs))
    for each in (own, expected):
        each["levels"] = {name: list(map(label_text, its)) for name, its in each["levels"].items()}
        del each["means"], each["deviations"], each["fills"]
    if not agree(own, expected) or ours.fills.keys() != theirs.fills.keys():
        return False
    # A mean that cancels to zero has only the absolute accuracy of its sum.
    if not all(np.isclose(ours.fills[c], fill, 1e-9, 1e-12) for c, fill in theirs.fills.items()):
        return False
    if not is_scaled:
        return True
    unit = 1.0 if theirs.deviations is None else theirs.deviations
    stretch = (1.0 if ours.deviations is None else ours.deviations) / unit
    shift = (0.0 if ours.means is None else ours.means) - (
        0.0 if theirs.means is None else theirs.means
    )
    return bool(np.all(np.abs(stretch - 1) + np.abs(shift) / unit <= ROUNDING))


def _is_same_block(ours: Expanded, theirs: Expanded, is_found: bool, has_rows: bool) -> bool:
    steps = [[step.to_dict() for step in each.steps] for each in (ours, theirs)]
    if steps[0] != steps[1] or not _are_same_columns(ours.inputs, theirs.inputs, is_scaled=True):
        return False
    states = list(zip(map(_uncentred, ours.states), map(_uncentred, theirs.states), strict=True))
    for own, expected in states[:-1] if is_found else states:
        keys = own.keys() | expected.keys()
        if has_rows:
            # What an older format lacks is judged by the scores of the training rows.
            keys = {key for key in keys if own.get(key) is not None} - {_UNSTABLE_STATE}
        if not all(agree(own.get(key), expected.get(key)) for key in keys):
            return False
    return True


def _uncentred(state: State) -> State:
    """Return random projections with their centre taken into the shifts, as older formats have it.
    The centre of standardised columns is all rounding, and could not be compared by itself."""
    if state.get("centre") is None:
        return state
    shifts = state["shifts"] - state["centre"] @ state["directions"]
    return state | {"shifts": shifts, "centre": None}


def _has_its_kernel(model: ModelState, task: CompiledTask) -> bool:
    if model.machine is None or task.kernel is None:
        return model.machine is None and task.kernel is None
    if not agree(model.machine.kernel.to_dict(), task.kernel.to_dict()):
        return False
    support = model.machine.support
    points = task.samples["train"].inputs.matrix
    if not np.isin(support.rows, points.rows).all():
        return False
    order = np.argsort(points.rows)
    expected = points.take(order[np.searchsorted(points.rows, support.rows, sorter=order)])
    keeps_features = model.machine.keeps_features(task.kernel)
    is_same = not keeps_features or agree(support.matrix, expected.matrix)
    return is_same and agree(support.texts, expected.texts)


def _has_its_outputs(model: ModelState, task: CompiledTask) -> bool:
    schema = model.schema
    if schema.kind == "clusters":
        return schema.texts == [str(k) for k in range(schema.n_outputs)]
    if schema.kind == "codes" and isinstance(model.latent, Codes):
        count = task.spec.outputs.count or max(len(model.latent.dictionary), 1)
        return schema.names == [f"code_{k + 1}" for k in range(count)]
    if schema.layout and task.schema.layout and schema.layout != task.schema.layout:
        return False
    theirs = getattr(task, "layout", None)
    if model.structured is None or theirs is None:
        return True
    ours = model.structured.layout
    if isinstance(ours, Labelled) and isinstance(theirs, Labelled) and theirs.on_edges:
        own = ours.on_edges
        return own is not None and _are_same_features(own, theirs.on_edges, True, has_rows=False)
    return agree(ours.state(), theirs.state())
