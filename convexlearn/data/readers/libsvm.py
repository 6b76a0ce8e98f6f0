"""A LIBSVM (svmlight) file as a sparse table: `label qid:group index:value ... # comment`.

Index k is the column `xk`. The labels are `label`, or where rows list several, `label0`, `label1`…
"""

import io
import re
from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, ends_of
from convexlearn.data.columns import Cells, Column, NumberColumn, TextColumn
from convexlearn.data.faults import quoted
from convexlearn.data.memory import from_memory
from convexlearn.data.numerals import Notation
from convexlearn.data.table import Table
from convexlearn.errors import DataError

LARGEST_INDEX = 5_000_000
_MOST_LABELS = 100_000
_NUMBER = rb"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|(?i:nan|inf))"
_LINE = re.compile(
    rb"\s*+(?:(\d++(?:,\d++)++|%b)(?:\s++|$))?+(?:qid:(\d++)(?:\s++|$))?+"
    rb"((?:\d++:%b(?:\s++|$))*+)" % (_NUMBER, _NUMBER)
)


def read_libsvm(source: str, data: bytes) -> Table:
    if not (rows := list(_rows(source, data))):
        raise DataError(f"{source} is empty.")
    numbers, labels, groups, pairs = zip(*rows, strict=True)
    lines = np.array(numbers, np.intp)
    block, first = _matrix(source, pairs, lines)
    targets = _labels(source, labels)
    beside = targets | ({"qid": groups} if any(groups) else {})
    keys = tuple(beside)

    def load(j: int) -> Column:
        if isinstance(own := beside[keys[j]], set):
            return NumberColumn(np.isin(np.arange(len(lines)), list(own)).astype(np.int8))
        return TextColumn(Cells(own), Notation("."), from_file=True)

    names = [f"x{j}" for j in range(first, first + block.shape[1])]
    table = from_memory(block, source).renamed(names)
    table = table.beside(Table(source, keys, len(lines), load, lines=lines))
    table.array_width, table.first_index = len(names), first
    table.targets, table.reserved = tuple(targets), keys
    return table


def _rows(source: str, data: bytes) -> Iterator[tuple[int, str, str, bytes]]:
    for number, line in enumerate(io.BytesIO(data), 1):
        if not (line := line.partition(b"#")[0].strip()):
            continue
        match = _LINE.match(line)
        assert match is not None
        if match.end() < len(line):
            word = line[match.end() :].split()[0].decode(errors="replace")
            raise DataError(
                f"{source}, line {number}: {quoted(word)} is out of place. A LIBSVM line is a "
                "numeric label and pairs of index:value, as in `+1 3:0.5 7:2`. Correct it, or "
                "set data.format."
            )
        label, group, pairs = match.groups(b"")
        yield number, label.decode(), group.decode(), pairs


def _matrix(source: str, pairs: tuple[bytes, ...], lines: Indices) -> tuple[SparseMatrix, int]:
    """With the index of its first column, which is one unless the file has a zero."""
    from scipy import sparse

    ends, text = ends_of([each.count(b":") for each in pairs]), b" ".join(pairs).replace(b":", b" ")
    flat: Array = np.fromstring(text, sep=" ") if ends[-1] else np.zeros(0)
    indices, values = flat[::2], flat[1::2].copy()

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
    """The column's texts, or for each of many labels the rows that have it."""
    if not any("," in text for text in labels):
        return {"label": labels} if any(labels) else {}
    having: dict[str, set[int]] = {}
    for row, text in enumerate(labels):
        for label in filter(None, text.split(",")):
            having.setdefault(label, set()).add(row)
    if len(having) > _MOST_LABELS:
        raise DataError(f"{source} has {len(having):,} labels, over {_MOST_LABELS:,}. Use fewer.")
    return {f"label{k}": having[k] for k in sorted(having, key=lambda k: (len(k), k))}
