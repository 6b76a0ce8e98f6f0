"""Predictions for a Dask frame or array, as another. Whoever computes that chooses the cluster."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from convexlearn.data.memory import is_lazy
from convexlearn.errors import DataError
from convexlearn.model.batches import groups_of, shared_group
from convexlearn.model.state import ModelState

Output = Literal["score", "prediction", "probability"]


def prototype(record: ModelState, output: Output) -> np.ndarray | None:
    """Return no rows of the result's type and width, or None if the model has no such result."""
    schema = record.schema
    has_one_score = schema.kind in ("single", "tasks", "matrix")
    scores = np.zeros((1,) if has_one_score else (1, schema.n_outputs))
    if output == "prediction":
        return record.predictor.predictions(scores)[:0]
    if output == "score" or (record.spec.structure and record.spec.loss.type == "crf"):
        return scores[:0]
    probabilities = None if record.spec.structure else record.predictor.probabilities(scores)
    return None if probabilities is None else probabilities[:0]


class _PartitionPredictor:
    """Predicts one partition. Dask would take a bound method's model apart, and hash it."""

    def __init__(self, predict: Callable[..., Any], empty: np.ndarray, names: Any) -> None:
        self._predict = predict
        self._empty = empty
        self._names = names

    def __call__(self, rows: Any, offset: Any, groups: Any) -> Any:
        predicted = (
            self._predict(rows, offset=offset, groups=groups) if rows.shape[0] else self._empty
        )
        if not hasattr(rows, "iloc"):
            return predicted
        import pandas as pd

        if predicted.ndim == 1:
            return pd.Series(predicted, rows.index, name=self._names)
        return pd.DataFrame(predicted, rows.index, self._names)


def lazily(
    record: ModelState,
    predict: Callable[..., Any],
    empty: np.ndarray,
    output: Output,
    data: Any,
    *row_arguments: Any,
) -> Any:
    """Return a Dask collection that predicts each partition of the data when it is computed.

    `empty` is the result's `prototype`, and `row_arguments` are the offset and the groups. A
    frame's result has its index.
    """
    is_frame = hasattr(type(data), "map_partitions")
    for values in row_arguments:
        is_alike = is_lazy(values) and hasattr(type(values), "map_partitions") == is_frame
        if not (values is None or isinstance(values, str) or is_alike):
            raise DataError(
                "Beside a Dask collection, `offset` and `groups` are names of its columns, or Dask "
                "collections of its kind with the same partitions."
            )
    schema = record.schema
    names = output if empty.ndim == 1 else schema.names or schema.classes
    task = _PartitionPredictor(predict, empty, names)
    if record.spec.structure is not None:
        _check_sequences_are_whole(record, data, row_arguments[1], is_frame)
    if is_frame:
        meta = task(data._meta, None, None)
        return data.map_partitions(task, *row_arguments, meta=meta, enforce_metadata=False)
    import dask.array as da

    data = data[:, None] if data.ndim == 1 else data
    # Each argument is followed by its indices: i for rows, j for columns and k for outputs.
    indexed = []
    for values in row_arguments:
        indexed += [values, "i" if is_lazy(values) else None]
    shape = dict(zip("k", empty.shape[1:], strict=False))
    return da.blockwise(
        task, "ik"[: empty.ndim], data, "ij", *indexed, new_axes=shape, concatenate=True, meta=empty
    )


def _check_sequences_are_whole(record: ModelState, data: Any, groups: Any, is_frame: bool) -> None:
    """Raise if a sequence has rows in two partitions.

    This is computed at once, since no partition can see it alone.
    """
    import dask

    from convexlearn.data import as_table
    from convexlearn.data.dask_collections import row_pieces

    def groups_in(rows: Any, given: Any) -> list[Any]:
        return groups_of(record, as_table(rows), given) if rows.shape[0] else []

    if is_lazy(groups) and not is_frame:
        groups = groups.rechunk({0: data.chunks[0]})
    pieces = row_pieces(data, is_lazy(groups))
    given = row_pieces(groups, True) if is_lazy(groups) else [groups] * len(pieces)
    label = shared_group(dask.compute(*map(dask.delayed(groups_in), pieces, given)))
    if label is not None:
        raise DataError(
            f"The sequence {label!r} has rows in two partitions, but each must lie within one. "
            "`shuffle` the frame on its group, or `compute` it first."
        )
