"""`convexlearn predict`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from convexlearn.arrays import Array
from convexlearn.cli.destination import (
    are_prediction_headings,
    check_ending,
    check_output,
    check_table,
)
from convexlearn.cli.read_options import read_options, suggesting_set
from convexlearn.cli.table_output import is_parquet, write_batches, write_reconstruction
from convexlearn.cli.terminal import warn, warn_if_a_part
from convexlearn.data import Table, label_text
from convexlearn.data.parts import condensed_warnings
from convexlearn.fitted import file
from convexlearn.model.batches import tables_in
from convexlearn.model.predictor import Decoded
from convexlearn.model.state import ModelState
from convexlearn.model.survival import checked_times, survival_curves
from convexlearn.printable import printable, spreadsheet_text

_CELLS_AT_ONCE = 2_000_000

# Each column's heading and values.
_Columns: TypeAlias = list[tuple[str, np.ndarray]]


def run(
    model: Path,
    data: Path,
    out: Path | None,
    settings: list[str],
    reconstruct: bool = False,
    times: str | None = None,
) -> None:
    """Write a saved model's predictions, or its reconstructions, for the rows of a file."""
    stated = read_options(settings)
    survival_times = None if times is None else checked_times(times.split(","))
    if out is not None:
        check_output(out, [model, data])
        check_ending(out)
        if not reconstruct:
            check_table(out, "predictions", are_prediction_headings)
    record = file.read(model)
    escape = printable if out is None and sys.stdout.isatty() else str
    if reconstruct:
        with suggesting_set():
            table = record.open(data, stated=stated)
            values = record.reconstruct(table)
        warn(table.warnings + table.gaps())
        write_reconstruction(out, record.features.names, values.tolist(), escape)
        return
    warnings: list[str] = []
    with suggesting_set():
        tables = tables_in(record, data, stated)
        batches = (
            _predict(record, table, escape, is_parquet(out), warnings, survival_times)
            for table in tables
        )
        first = next(batches)
        # The first table's warnings come before the rows, and those of any others after them.
        early_warnings = warnings.copy()
        warn(early_warnings)
        names = [name for name, _ in first]
        rows = chain.from_iterable(map(_in_slices, chain([first], batches)))
        write_batches(out, names, rows, escape)
    warn(condensed_warnings(each for each in warnings if each not in early_warnings))
    warn_if_a_part(out, [data])


def _in_slices(columns: _Columns) -> Iterator[Iterable[Iterable[Any]]]:
    """Yield the rows a slice at a time, since Python's numbers take four times an array's bytes."""
    step = max(_CELLS_AT_ONCE // len(columns), 1)
    for start in range(0, len(columns[0][1]), step):
        yield zip(*(values[start : start + step].tolist() for _, values in columns), strict=True)


def _predict(
    record: ModelState,
    table: Table,
    escape: Callable[[str], str],
    is_typed: bool,
    warnings: list[str],
    times: Array | None,
) -> _Columns:
    """Return all the columns to write for these rows, and add to `warnings` any about them.

    A format that `is_typed` takes classes as they are, and any other as text that is safe in CSV.
    """
    scores = record.scores(table)
    decoded = record.decode(table, scores)
    curves = []
    if times is not None:
        names = [f"{time:.15g}" for time in times]
        curves = _named_columns(
            "survival_", names, survival_curves(record.predictor, table, scores, times)
        )
    warnings += table.warnings
    # In a structure's file, empty lines only separate the examples.
    if not table.places:
        warnings += table.gaps()
    as_cell = str if is_typed else lambda text: escape(spreadsheet_text(text))
    columns = _prediction_columns(record, scores, decoded, escape, is_typed) + curves
    if not record.may_have_uncertainty:
        return columns
    from convexlearn.uncertainty.prediction.columns import uncertainty_columns

    return columns + uncertainty_columns(record, table, scores, as_cell)


def _prediction_columns(
    record: ModelState,
    scores: Array,
    decoded: Decoded,
    escape: Callable[[str], str],
    is_typed: bool,
) -> _Columns:
    """Return the columns of the predictions, their scores and any probabilities."""
    schema = record.schema
    predictions, probabilities = decoded
    if record.spec.structure == "parse":
        return [("prediction", np.array(list(map(escape, predictions.tolist())), object))]
    classes = record.predictor.classes
    if classes is not None and schema.kind != "shares":
        if not is_typed:
            cells = {label: escape(spreadsheet_text(label_text(label))) for label in classes}
            predictions = np.vectorize(cells.__getitem__, otypes=[object])(predictions)
        elif any(isinstance(label, int) and abs(label) >= 2**63 for label in classes):
            predictions = predictions.astype(str)
    if schema.kind == "codes":
        return _named_columns("", schema.texts, predictions)
    if predictions.ndim == 2:
        columns = _named_columns("", schema.texts, predictions)
    else:
        best = scores if scores.ndim == 1 else scores.max(axis=1)
        if record.spec.structure and scores.ndim == 2:
            best = scores[decoded.predictions[:, None] == np.array(schema.names)]
        columns = [("prediction", predictions), ("score", best)]
    if scores.ndim == 2:
        columns += _named_columns("score_", schema.texts, scores)
    if probabilities is not None:
        names = schema.texts if scores.ndim == 2 else list(map(label_text, classes or ()))
        columns += _named_columns("p_", names, probabilities)
    return columns


def _named_columns(prefix: str, names: list[str], values: np.ndarray) -> _Columns:
    return [(prefix + name, column) for name, column in zip(names, values.T, strict=True)]
