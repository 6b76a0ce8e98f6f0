"""A model in plain text."""

from collections.abc import Sequence

import numpy as np

from convexlearn.errors import listing
from convexlearn.model.record import Record
from convexlearn.model.result import Verdict
from convexlearn.printable import printable

_MOST_COEFFICIENTS = 40
_MOST_OUTPUTS = 6
_MOST_ROWS = 15


def summarise(record: Record) -> str:
    spec, result = record.spec, record.result
    parts = [f"{spec.loss.type} loss", *(each.type for each in spec.regularizer)]
    title = " + ".join(parts) + "".join(f", {each.type}" for each in spec.constraints)
    if (classes := record.head.two_classes) is not None:
        negative, positive = classes.negative_and_positive()
        title += f"; a positive score means {positive!r}, not {negative!r}"
    names = list(result.metrics["train"])
    metrics = [[name, *(_number(of[name]) for of in result.metrics.values())] for name in names]
    route = (
        f"{result.program or 'No conic form'}, {result.form}; {result.solver} took "
        f"{result.iterations:,} iterations and {result.timings['solve']:.3g} s"
    )
    sections = [
        [printable(title)],
        _coefficients(record) if record.head.kind == "single" else _matrix(record),
        _table([["Metrics", *result.metrics], *metrics]),
        certificate_lines(result),
        [route, *result.notes],
    ]
    return "\n\n".join("\n".join(section) for section in sections)


def certificate_lines(result: Verdict) -> list[str]:
    rows = [
        ["Certificate", result.status],
        ["objective", f"{result.objective:.12g}"],
        ["lower bound", f"{result.lower_bound:.12g}"],
        ["gap", f"{result.gap:.1e}"],
        ["tolerance", f"{result.tolerance:.1e}"],
        ["violation", f"{result.violation:.1e}"],
    ]
    return _table(rows)


def _coefficients(record: Record) -> list[str]:
    coef, standardized = record.dense_coef(), record.standardized_coef()
    views = [coef] if standardized is None else [coef, standardized]
    shown, notes = np.arange(len(coef)), []
    if len(coef) > _MOST_COEFFICIENTS:
        largest = np.argsort(-np.abs(views[-1]), kind="stable")[:_MOST_COEFFICIENTS]
        shown = np.sort(largest[coef[largest] != 0])
        notes = [
            f"  The {len(shown)} largest of {len(coef):,}; {np.sum(coef != 0):,} are nonzero. "
            "The JSON result has them all."
        ]
    rows = [["Coefficients", "value", "standardized"][: 1 + len(views)]]
    if record.spec.intercept:
        rows.append(["(intercept)", _number(float(record.intercept)), ""][: 1 + len(views)])
    rows += [[record.features.names[k], *(_number(view[k]) for view in views)] for k in shown]
    return _table(rows) + notes


def _matrix(record: Record) -> list[str]:
    """A corner of the coefficients, and what the regularizers have made of them."""
    head, names = record.head, record.features.names
    if head.kind == "matrix":
        lines = [f"A matrix of {len(names):,} × {head.n_outputs:,}, plus {record.intercept:.6g}"]
        if len(selected := record.selected()) < len(names):
            lines.append(f"  Selected rows, {len(selected):,} of {len(names):,}.")
    else:
        coef, seen = record.dense_coef(), record.standardized_coef()
        sizes = np.linalg.norm(coef if seen is None else seen, axis=1)
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_ROWS])
        shown = shown if len(names) <= _MOST_ROWS else shown[sizes[shown] > 0]
        rows = [("(intercept)", np.asarray(record.intercept))] * record.spec.intercept
        rows += [(names[j], coef[j]) for j in shown]
        cells = [[name, *map(_number, values[:_MOST_OUTPUTS])] for name, values in rows]
        lines = _table([["Coefficients", *map(printable, head.texts[:_MOST_OUTPUTS])], *cells])
        if len(shown) < len(names) or head.n_outputs > _MOST_OUTPUTS:
            lines.append(
                f"  Shown: the {len(shown)} largest of {len(names):,} rows, and "
                f"{min(head.n_outputs, _MOST_OUTPUTS)} of {head.n_outputs:,} outputs. "
                "The JSON result has them all."
            )
        selected = record.selected()
        which = f": {printable(listing(selected))}" if 0 < len(selected) < len(names) else "."
        lines.append(f"  Selected rows, {len(selected):,} of {len(names):,}{which}")
    if (values := record.singular_values()) is not None:
        leading = ", ".join(f"{value:.4g}" for value in values[:8]) + ", …" * (len(values) > 8)
        lines.append(f"  Rank {len(values)}" + f", with singular values {leading}" * bool(leading))
    return lines


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.6g}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """A heading row and indented rows; names to the left, values to the right."""
    cells = [[printable("  " * (k > 0) + row[0]), *row[1:]] for k, row in enumerate(rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    ]
