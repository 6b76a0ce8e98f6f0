"""Which format a file has. Its content says, and where that is in doubt its ending."""

import io
import re
from itertools import islice

from convexlearn.data.options import FileFormat
from convexlearn.data.readers.compression import ending_of

BINARY = {"xlsx": "a workbook", "parquet": "a Parquet file", "npz": "an npz file"}
CORPORA = ("conll", "conllu", "trees")

_ENDINGS: dict[str, FileFormat] = {"jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl"}
_ENDINGS |= {"libsvm": "libsvm", "svm": "libsvm", "svmlight": "libsvm"}
_LIBSVM_START = (
    rb"\s*(?:[-+.,0-9eE]+|nan)?\s*(?:qid:\d+\s*)?(?:#|$|(?<!\S)(\d+:[^\s:,;]+)(?= ?#| \d+:|$))"
)


def binary_format(data: bytes) -> FileFormat | None:
    """Return the format that a file's first bytes show, or None if it may be text."""
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or data[4:5] == b"\x15"):
        return "parquet"
    if data.startswith(b"\x93NUMPY"):
        return "npz"
    if data.startswith(b"PK\x03\x04"):
        return "npz" if _first_member(data).endswith(b".npy") else "xlsx"
    return "xlsx" if data.startswith(b"\xd0\xcf\x11\xe0") else None


def is_zipped_table(data: bytes) -> bool:
    """Return whether this is a zip archive of data files, where a workbook is one of XML."""
    endings = (b".csv", b".tsv", b".txt", b".json", b".jsonl", b".parquet")
    return data.startswith(b"PK\x03\x04") and _first_member(data).lower().endswith(endings)


def _first_member(archive: bytes) -> bytes:
    """Return the name of a zip archive's first file."""
    return archive[30 : 30 + int.from_bytes(archive[26:28], "little")]


def text_format(source: str, data: bytes) -> FileFormat | None:
    """Return whether the text is JSON Lines or LIBSVM, or None if it is neither."""
    if re.match(rb'\s*(\[\s*)?\{\s*"(?:[^"\\\n]|\\.)*"\s*:', data[:4096]):
        return "jsonl"
    # Rows of zeros have only a label.
    for line in islice(io.BytesIO(data), 100):
        match = re.match(_LIBSVM_START, b" ".join(line[:400].split()))
        if not match:
            break
        if match[1]:
            return "libsvm"
    return _ENDINGS.get(ending_of(source))
