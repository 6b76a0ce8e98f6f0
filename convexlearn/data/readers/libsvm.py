"""A LIBSVM (svmlight) file as a sparse table: `label qid:group index:value ... # comment`.

Index k is the column `xk`. The labels are `label`, or where rows list several, `label0`, `label1`…
In a precomputed kernel, index 0 may hold the row's serial number, as for `svm-train -t 4`.
"""

import io
import re
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, ends_of
from convexlearn.data.columns import Column, TextCells, TextColumn
from convexlearn.data.faults import quoted
from convexlearn.data.label_sets import indicator, rows_by_label
from convexlearn.data.memory import from_memory
from convexlearn.data.numerals import Notation
from convexlearn.data.options import ReadOptions
from convexlearn.data.table import Table
from convexlearn.errors import DataError

LARGEST_INDEX = 5_000_000
_MOST_LABELS = 100_000
_NUMBER = rb"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|(?i:nan|inf))"
# The manual of LIBSVM writes the serial number of a row to predict so.
_UNKNOWN_SERIAL = re.compile(rb"0:\?(?<![^\s]0:\?)")
_LINE = re.compile(
    rb"\s*+(?:(\d++(?:,\d++)++|%b)(?:\s++|$))?+(?:qid:(\d++)(?:\s++|$))?+"
    rb"((?:\d++:%b(?:\s++|$))*+)" % (_NUMBER, _NUMBER)
)


class _Row(NamedTuple):
    line: int
    label: str
    group: str
    pairs: bytes


def read_libsvm(source: str, data: bytes, options: ReadOptions) -> Table:
    """Return the table in this text."""
    if options.is_kernel:
        data = _UNKNOWN_SERIAL.sub(b"0:0", data)
    rows = _rows(source, data, options)
    if not rows:
        raise DataError(f"{source} is empty.")
    lines = np.array([row.line for row in rows], np.intp)
    block, first = _matrix(source, tuple(row.pairs for row in rows), lines)
    is_reordered = False
    if options.is_kernel and first == 0 and _has_serials(block, options):
        order = np.arange(len(rows)) if options.training_file else _by_serial(source, block, lines)
        is_reordered = bool((np.diff(order) < 0).any())
        rows = [rows[i] for i in order]
        lines = lines[order]
        block = block[order][:, 1:]
        first = 1
    labels = tuple(row.label for row in rows)
    groups = tuple(row.group for row in rows)
    targets = _labels(source, labels)
    beside = targets | ({"qid": groups} if any(groups) else {})
    keys = tuple(beside)

    def load(j: int) -> Column:
        content = beside[keys[j]]
        if isinstance(content, set):
            return indicator(content, len(lines))
        return TextColumn(TextCells(content), Notation("."), from_file=True)

    names = [f"x{j}" for j in range(first, first + block.shape[1])]
    table = from_memory(block, source).renamed(names)
    table = table.beside(Table(source, keys, len(lines), load, lines=lines))
    table.array_width = len(names)
    table.first_index = first
    table.targets = tuple(targets)
    table.reserved = keys
    table.label_lists = labels
    table.is_reordered = is_reordered
    return table


def _rows(source: str, data: bytes, options: ReadOptions) -> list[_Row]:
    """Return the file's rows.

    One with no label and only zeros is a line of nothing but spaces, so where other rows lack a
    label or list several, such a line is a row too.
    """
    rows = []
    blanks = []
    for number, line in enumerate(io.BytesIO(data), 1):
        if content := line.partition(b"#")[0].strip():
            rows.append(_row(source, number, content))
        elif line.isspace():
            blanks.append((number, line != b"\n"))
    has_labels = any(row.label for row in rows)
    if rows and any(not row.label or "," in row.label for row in rows):
        # In a file with no labels at all, such a row has not even the space.
        end = 0 if has_labels or options.empty_rows == "none" else rows[-1].line
        rows += [_Row(number, "", "", b"") for number, spaced in blanks if spaced or number < end]
        rows.sort()
    return rows


def _row(source: str, number: int, line: bytes) -> _Row:
    match = _LINE.match(line)
    assert match is not None
    if match.end() < len(line):
        word = line[match.end() :].split()[0].decode()
        raise DataError(
            f"{source}, line {number}: {quoted(word)} is out of place. A LIBSVM line is a "
            "numeric label and pairs of index:value, as in `+1 3:0.5 7:2`. Correct it, or "
            "set data.format."
        )
    label, group, pairs = match.groups(b"")
    return _Row(number, label.decode(), group.decode(), pairs)


def _has_serials(kernel: SparseMatrix, options: ReadOptions) -> bool:
    """Return whether index 0 is a serial number, and not the first of the kernel's columns."""
    n_training_rows = len(options.expected) if options.training_file else kernel.shape[0]
    return bool(kernel.shape[1] > n_training_rows)


def _by_serial(source: str, kernel: SparseMatrix, lines: Indices) -> Indices:
    """Return the order of the rows that the kernel's columns are in."""
    serials = kernel[:, [0]].toarray().ravel()
    order = np.argsort(serials, kind="stable")
    is_wrong = serials[order] != np.arange(1, len(order) + 1)
    if is_wrong.any():
        row = order[is_wrong.argmax()]
        raise DataError(
            f"{source}, line {lines[row]}: index 0 of a precomputed kernel is the row's serial "
            f"number, and here it is {serials[row]:g}. Number the rows from 1 to {len(order):,}, "
            "each once, and give each row its value with every one of them."
        )
    return order


def _matrix(source: str, pairs: tuple[bytes, ...], lines: Indices) -> tuple[SparseMatrix, int]:
    """Return the features, and the index of their first column: one, unless the file has a zero."""
    from scipy import sparse

    ends = ends_of([each.count(b":") for each in pairs])
    text = b" ".join(pairs).replace(b":", b" ")
    flat: Array = np.fromstring(text, sep=" ") if ends[-1] else np.zeros(0)
    indices = flat[::2]
    values = flat[1::2].copy()

    def refuse(entry: np.intp, cause: str) -> DataError:
        line = lines[np.searchsorted(ends, entry, "right") - 1]
        return DataError(f"{source}, line {line}: the index {indices[entry]:.12g} {cause}")

    if indices.max(initial=0) > LARGEST_INDEX:
        cause = f"is over {LARGEST_INDEX:,}. Number the features from 1, without gaps."
        raise refuse((indices > LARGEST_INDEX).argmax(), cause)
    first = int(indices.min(initial=1))
    shape = len(pairs), int(indices.max(initial=first)) + 1 - first
    matrix = sparse.csr_array((values, (indices - first).astype(np.int32), ends), shape=shape)
    matrix.sort_indices()
    if not matrix.has_canonical_format:
        keys = np.repeat(np.arange(len(pairs)), np.diff(ends)) * (LARGEST_INDEX + 1) + indices
        order = np.argsort(keys, kind="stable")
        raise refuse(order[(np.diff(keys[order]) == 0).argmax()], "is there twice. Keep one.")
    matrix.eliminate_zeros()
    return matrix, first


def _labels(source: str, labels: tuple[str, ...]) -> dict[str, tuple[str, ...] | set[int]]:
    """Return the target columns: one of texts, or for each of many labels the rows that have it."""
    if not any("," in text for text in labels):
        return {"label": labels} if any(labels) else {}
    rows_of_label = rows_by_label(labels)
    if len(rows_of_label) > _MOST_LABELS:
        raise DataError(
            f"{source} has {len(rows_of_label):,} labels, over {_MOST_LABELS:,}. Use fewer."
        )
    return {f"label{k}": rows_of_label[k] for k in sorted(rows_of_label, key=lambda k: (len(k), k))}
