"""`convexlearn predict`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.cli.reading import offering_set, stated_in
from convexlearn.cli.table_output import is_parquet, write_table
from convexlearn.cli.terminal import check_output, warn
from convexlearn.data import label_text
from convexlearn.model import file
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
    record = file.read(model)
    shown = printable if out is None and sys.stdout.isatty() else str
    if reconstruct:
        with offering_set():
            values = reconstruction(record, table := record.open(data, stated=stated))
        warn(table.warnings + table.gaps())
        return write_table(out, record.features.names, values.tolist(), shown)
    with offering_set():
        table = record.open(data, stated=stated)
        scores = record.scores(table)
        found = record.decode(table, scores)
    # Empty lines part the examples of a structure.
    warn(table.warnings + ([] if table.places else table.gaps()))
    columns = _columns(record, scores, found, shown, is_parquet(out))
    columns += uncertainty_columns(
        record,
        table,
        scores,
        str if is_parquet(out) else lambda text: shown(spreadsheet_text(text)),
    )
    rows = zip(*(values for _, values in columns), strict=True)
    write_table(out, [name for name, _ in columns], rows, shown)


def _columns(
    record: Record, scores: Array, found: Decoded, shown: Callable[[str], str], is_typed: bool
) -> list[tuple[str, list[Any]]]:
    head, (predictions, chances) = record.head, found
    if record.spec.structure == "parse":
        return [("prediction", list(map(shown, predictions.tolist())))]
    if head.classes is not None and head.kind != "shares" and not is_typed:
        cells = {label: shown(spreadsheet_text(label_text(label))) for label in head.classes}
        predictions = np.vectorize(cells.__getitem__, otypes=[object])(predictions)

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
