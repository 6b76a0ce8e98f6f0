"""JSON Lines, or one JSON list of objects, as a table.

A key that a row lacks is a missing value, and the key b of an inner object a is the column `a.b`.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from convexlearn.data.columns import Column
from convexlearn.data.faults import quoted
from convexlearn.data.options import TrainingFile
from convexlearn.data.readers.later_files import column_notations
from convexlearn.data.readers.records import SAMPLE_ROWS
from convexlearn.data.readers.typed_cells import column_of, notation_of
from convexlearn.data.table import Table
from convexlearn.errors import DataError

_SHAPE = 'Write an object for each row, as in {"size": 1.5, "town": "Bonn"}.'
_SPACE = re.compile(r"\s*")
_COMMA = re.compile(r"\s*,?\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Pairs(tuple[tuple[str, Any], ...]):
    """An object as it is written, with any key that it repeats."""


def read_json_lines(
    source: str, data: bytes, decimal: str | None, training_file: TrainingFile | None = None
) -> Table:
    """Return the table in this text."""
    columns: dict[str, dict[int, Any]] = {}
    lines: list[int] = []
    for row, (line, pairs) in enumerate(_objects(source, data.decode())):
        lines.append(line)
        for name, value in _flattened(pairs):
            column = columns.setdefault(name.strip(), {})
            if row in column:
                raise DataError(
                    f"{source}, line {line}: the key {quoted(name)} is there twice. Keep one."
                )
            column[row] = value
    if not columns:
        raise DataError(f"{source} is empty. {_SHAPE}")
    cells = list(columns.values())
    has_surrogates = bool(re.search(rb"\\u[dD][89a-fA-F]", data))
    first = (column.get(row) for row in range(len(lines)) for column in cells)
    notation = notation_of(first, decimal, is_local=False)
    names = tuple(map(_mended, columns))

    def first_rows() -> dict[str, Iterator[Any]]:
        return {n: map(c.get, range(SAMPLE_ROWS)) for n, c in zip(names, cells, strict=True)}

    notation_for = column_notations(notation, "jsonl", first_rows, training_file)

    def load(j: int) -> Column:
        values = [None if value == "" else value for value in map(cells[j].get, range(len(lines)))]
        if has_surrogates:
            values = list(map(_mended, values))
        return column_of(values, notation_for(names[j]))

    table = Table(source, names, len(lines), load, lines=np.array(lines))
    table.has_a_row_a_line = False
    table.form = "jsonl"
    return table


def _mended(value: Any) -> Any:
    """Return text without lone surrogates, which JSON can spell but no file or terminal takes."""
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _flattened(pairs: _Pairs) -> Iterator[tuple[str, Any]]:
    """Yield an object's keys and values in order, with dotted names for those of inner objects."""
    pending = list(pairs[::-1])
    while pending:
        name, value = pending.pop()
        if isinstance(value, _Pairs):
            pending += [(f"{name}.{key}", inner) for key, inner in value[::-1]]
        else:
            yield name, value


def _objects(source: str, text: str) -> Iterator[tuple[int, _Pairs]]:
    """Yield each object with the line that it starts on."""
    decode = json.JSONDecoder(object_pairs_hook=_Pairs).raw_decode
    text = text.rstrip()
    at = counted = _past(_SPACE, text, 0)
    line = 1 + text.count("\n", 0, at)
    end = len(text)
    if text[at : at + 1] == "[" and text.endswith("]"):
        at = _past(_SPACE, text, at + 1)
        end = end - 1
    while at < end:
        line = line + text.count("\n", counted, at)
        counted = at
        try:
            value, at = decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "It is nested too deeply, or has too long a number")
            cause = cause.removesuffix(" at").removesuffix(" starting")
            raise DataError(f"{source}, line {line}: not valid JSON. {cause}. {_SHAPE}") from None
        if not isinstance(value, _Pairs):
            raise DataError(f"{source}, line {line}: this is not a JSON object. {_SHAPE}")
        yield line, value
        at = _past(_COMMA, text, at)


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
