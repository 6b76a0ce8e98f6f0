"""`convexlearn predict`."""

import sys
from collections.abc import Callable, Iterable, Iterator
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
from convexlearn.data.parts import condensed_warnings
from convexlearn.families.latent.predictor.methods import reconstruction
from convexlearn.families.structured.layouts.base import Decoded
from convexlearn.fitted import file
from convexlearn.model.batches import tables_in
from convexlearn.model.state import ModelState
from convexlearn.printable import printable, spreadsheet_text
from convexlearn.uncertainty.prediction.showing import uncertainty_columns

_CELLS_AT_ONCE = 2_000_000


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
        names = [name for name, _ in first]
        each = chain([first], batches)
        rows = chain.from_iterable(map(_in_slices, each))
        write_batches(out, names, rows, shown)
    warn(condensed_warnings(warning for warning in said if warning not in early))
    warn_if_a_part(out, [data])


def _in_slices(columns: list[tuple[str, np.ndarray]]) -> Iterator[Iterable[Iterable[Any]]]:
    """Yield the rows a slice at a time, since Python's numbers take four times an array's room."""
    step = max(_CELLS_AT_ONCE // len(columns), 1)
    for start in range(0, len(columns[0][1]), step):
        yield zip(*(values[start : start + step].tolist() for _, values in columns), strict=True)


def _predicted(
    record: ModelState, table: Table, shown: Callable[[str], str], is_typed: bool, said: list[str]
) -> list[tuple[str, np.ndarray]]:
    scores = record.scores(table)
    found = record.decode(table, scores)
    # Empty lines part the examples of a structure.
    said += table.warnings + ([] if table.places else table.gaps())
    as_cell = str if is_typed else lambda text: shown(spreadsheet_text(text))
    columns = _columns(record, scores, found, shown, is_typed)
    return columns + uncertainty_columns(record, table, scores, as_cell)


def _columns(
    record: ModelState, scores: Array, found: Decoded, shown: Callable[[str], str], is_typed: bool
) -> list[tuple[str, np.ndarray]]:
    schema = record.schema
    (predictions, chances) = found
    if record.spec.structure == "parse":
        return [("prediction", np.array(list(map(shown, predictions.tolist())), object))]
    if schema.classes is not None and schema.kind != "shares" and not is_typed:
        cells = {label: shown(spreadsheet_text(label_text(label))) for label in schema.classes}
        predictions = np.vectorize(cells.__getitem__, otypes=[object])(predictions)

    if is_typed and any(isinstance(c, int) and abs(c) >= 2**63 for c in schema.classes or ()):
        predictions = predictions if schema.kind == "shares" else predictions.astype(str)

    def each(prefix: str, names: list[str], values: np.ndarray) -> list[tuple[str, np.ndarray]]:
        return [(prefix + name, line) for name, line in zip(names, values.T, strict=True)]

    if schema.kind == "codes":
        return each("", schema.texts, predictions)
    if predictions.ndim == 2:
        columns = each("", schema.texts, predictions)
    else:
        best = scores if scores.ndim == 1 else scores.max(axis=1)
        if record.structured and scores.ndim == 2:
            best = scores[found.predictions[:, None] == np.array(schema.names)]
        columns = [("prediction", predictions), ("score", best)]
    if scores.ndim == 2:
        columns += each("score_", schema.texts, scores)
    if chances is not None:
        names = schema.texts if scores.ndim == 2 else list(map(label_text, schema.classes or ()))
        columns += each("p_", names, chances)
    return columns
