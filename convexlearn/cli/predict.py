"""`convexlearn predict`."""

import sys
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.cli.destination import are_of_predictions, check_ending, check_output, check_table
from convexlearn.cli.reading import offering_set, stated_in
from convexlearn.cli.table_output import is_parquet, write_batches, write_rebuilt
from convexlearn.cli.terminal import warn, warn_if_a_part
from convexlearn.data import Table, label_text
from convexlearn.data.parts import condensed
from convexlearn.model import file
from convexlearn.model.batches import tables_in
from convexlearn.model.latent.methods import reconstruction
from convexlearn.model.layouts.base import Decoded
from convexlearn.model.record import Record
from convexlearn.model.uncertainty.showing import uncertainty_columns
from convexlearn.printable import printable, spreadsheet_text


def run(
    model: Path, data: Path, out: Path | None, settings: list[str], reconstruct: bool = False
) -> None:
    stated = stated_in(settings)
    if out is not None:
        check_output(out, [model, data])
        check_ending(out)
        if not reconstruct:
            check_table(out, "predictions", are_of_predictions)
    record = file.read(model)
    shown = printable if out is None and sys.stdout.isatty() else str
    if reconstruct:
        with offering_set():
            values = reconstruction(record, table := record.open(data, stated=stated))
        warn(table.warnings + table.gaps())
        return write_rebuilt(out, record.features.names, values.tolist(), shown)
    said: list[str] = []
    with offering_set():
        tables = tables_in(record, data, stated)
        batches = (_predicted(record, table, shown, is_parquet(out), said) for table in tables)
        first = next(batches)
        # With one table they come before the rows, and with more some come after.
        warn(early := said.copy())
        names, each = [name for name, _ in first], chain([first], batches)
        rows = (zip(*(values for _, values in columns), strict=True) for columns in each)
        write_batches(out, names, rows, shown)
    warn(condensed(warning for warning in said if warning not in early))
    warn_if_a_part(out, [data])


def _predicted(
    record: Record, table: Table, shown: Callable[[str], str], is_typed: bool, said: list[str]
) -> list[tuple[str, list[Any]]]:
    scores = record.scores(table)
    found = record.decode(table, scores)
    # Empty lines part the examples of a structure.
    said += table.warnings + ([] if table.places else table.gaps())
    as_cell = str if is_typed else lambda text: shown(spreadsheet_text(text))
    columns = _columns(record, scores, found, shown, is_typed)
    return columns + uncertainty_columns(record, table, scores, as_cell)


def _columns(
    record: Record, scores: Array, found: Decoded, shown: Callable[[str], str], is_typed: bool
) -> list[tuple[str, list[Any]]]:
    head, (predictions, chances) = record.head, found
    if record.spec.structure == "parse":
        return [("prediction", list(map(shown, predictions.tolist())))]
    if head.classes is not None and head.kind != "shares" and not is_typed:
        cells = {label: shown(spreadsheet_text(label_text(label))) for label in head.classes}
        predictions = np.vectorize(cells.__getitem__, otypes=[object])(predictions)

    if is_typed and any(isinstance(c, int) and abs(c) >= 2**63 for c in head.classes or ()):
        predictions = predictions if head.kind == "shares" else predictions.astype(str)

    def each(prefix: str, names: list[str], values: np.ndarray) -> list[tuple[str, list[Any]]]:
        return [(prefix + name, line) for name, line in zip(names, values.T.tolist(), strict=True)]

    if head.kind == "codes":
        return each("", head.texts, predictions)
    if predictions.ndim == 2:
        columns = each("", head.texts, predictions)
    else:
        best = scores if scores.ndim == 1 else scores.max(axis=1)
        if record.structured and scores.ndim == 2:
            best = scores[found.predictions[:, None] == np.array(head.names)]
        columns = [("prediction", predictions.tolist()), ("score", best.tolist())]
    if scores.ndim == 2:
        columns += each("score_", head.texts, scores)
    if chances is not None:
        names = head.texts if scores.ndim == 2 else list(map(label_text, head.classes or ()))
        columns += each("p_", names, chances)
    return columns
