"""`convexlearn predict`."""

import csv
import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from convexlearn.atomic import replacing
from convexlearn.cli.terminal import check_output, warn
from convexlearn.data import label_text
from convexlearn.errors import ConvexLearnError
from convexlearn.model import file
from convexlearn.printable import printable, spreadsheet_text
from convexlearn.spec.tables import open_table


def run(model: Path, data: Path, out: Path | None) -> None:
    if out is not None:
        check_output(out, [model, data])
    record = file.read(model)
    table = open_table(record.spec, data)
    scores = record.scores(table)
    warn(table.warnings + table.gaps())
    shown = printable if out is None and sys.stdout.isatty() else str
    predictions = record.predictions(scores).tolist()
    columns = {"prediction": predictions, "score": scores.tolist()}
    if record.classes is not None:
        labels = record.classes.labels
        cells = {label: shown(spreadsheet_text(label_text(label))) for label in labels}
        columns["prediction"] = [cells[label] for label in predictions]
        if (probabilities := record.probabilities(scores)) is not None:
            for label, column in zip(labels, probabilities.T, strict=True):
                columns[f"p_{shown(label_text(label))}"] = column.tolist()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if out is None:
        _write(sys.stdout, rows)
        return
    try:
        with replacing(out) as raw:
            _write(text := io.TextIOWrapper(raw, "utf-8", newline=""), rows)
            text.detach()
    except OSError as error:
        raise ConvexLearnError(f"{out}: cannot write: {error.strerror}. Check the path.") from None


def _write(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(rows)
