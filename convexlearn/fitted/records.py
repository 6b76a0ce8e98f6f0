"""Single rows to predict, in the forms that a program has at hand: records, and a bare text."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features

# A string with a slash between its words, or with an ending such as .csv, may be a mistyped path.
_PATH_LIKE = re.compile(r"^\S*$|^\S*[/\\]|\.(csv|tsv|txt|json|jsonl|parquet|xlsx|npz|gz)$", re.I)


def from_records(data: Any, features: Features) -> Any:
    """Return records, a frame's row or a bare text as a dict of columns, and other data as is."""
    names = features.columns
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series) and _has_any(data.index, names):
        data = data.to_dict()
    if isinstance(data, Mapping) and data and all(map(_is_one_value, data.values())):
        data = [data]
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        if _has_any(keys, names):
            return {key: [row.get(key) for row in data] for key in keys}
    if isinstance(data, str) and _reads_one_text(features) and _is_text(data):
        return {names[0]: [data]}
    return data


def _has_any(keys: Any, names: list[str]) -> bool:
    return any(name in keys for name in names)


def _is_one_value(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")


def _reads_one_text(features: Features) -> bool:
    is_expanded = any(isinstance(p, Expanded) and p.steps[0].takes_text for p in features.parts)
    return len(features.columns) == 1 and (is_expanded or bool(features.texts))


def _is_text(string: str) -> bool:
    """Return whether a string is surely no path: it has several words, and names no file."""
    return not _PATH_LIKE.search(string) and not os.path.lexists(string)
