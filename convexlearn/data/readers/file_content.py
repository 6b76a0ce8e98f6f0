"""A file's bytes, and its text as UTF-8 bytes whose lines all end in a line feed."""

import re
from pathlib import Path

from convexlearn.data.paths import expand_home
from convexlearn.data.readers.compression import decompressed
from convexlearn.errors import DataError

_ENCODING_REMEDY = (
    "Save the file as UTF-8, or set data.encoding: cp1252 is usual for a Western file from "
    'Windows, and utf-16 for "Unicode text".'
)


def read_bytes(source: str) -> bytes:
    """Return the content of a file, decompressed."""
    if re.match(r"[A-Za-z][\w+.-]+://|(https?|ftp|s3):/", source):
        raise DataError(f"{source} is a URL, and those are never opened. Download the file first.")
    try:
        path = Path(expand_home(source))
        if path.is_dir():
            raise DataError(f"{source} is a directory, not a data file.")
        data = path.read_bytes()
    except FileNotFoundError:
        raise DataError(f"{source} does not exist.") from None
    except (OSError, ValueError) as error:
        raise DataError(f"{source} cannot be read: {error}.") from None
    return decompressed(data, source)


def as_text(data: bytes, source: str, encoding: str | None) -> bytes:
    """Decode the bytes strictly, in this encoding or else UTF-8, and return them as UTF-8."""
    try:
        data = data.decode(encoding or "utf-8").lstrip("\ufeff").encode()
    except LookupError:
        raise DataError(f"data.encoding: {encoding!r} is not a known text encoding.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(
            f"{source}, line {line}: not {encoding or 'UTF-8'} text. {_ENCODING_REMEDY}"
        ) from None
    if b"\0" in data or re.search(rb"[\x01-\x08]", data[:4096]):
        raise DataError(
            f"{source} is a binary file of no known format, or is not {encoding or 'UTF-8'} text. "
            f"{_ENCODING_REMEDY}"
        )
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.removesuffix(b"\x1a")  # The end-of-file mark of DOS.
    return data if data.endswith(b"\n") else data + b"\n"
