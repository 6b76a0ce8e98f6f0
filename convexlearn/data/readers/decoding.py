"""A file's text as UTF-8 bytes whose lines all end in a line feed."""

import codecs
import re
import zlib
from pathlib import Path

from convexlearn.errors import DataError

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(source: str, encoding: str | None, warnings: list[str]) -> bytes:
    """Open, decompress and decode a text file."""
    return as_text(read_bytes(source), source, encoding, warnings)


def as_text(data: bytes, source: str, encoding: str | None, warnings: list[str]) -> bytes:
    if encoding or not data.isascii() or b"\0" in data:
        data = _decode(data, source, encoding, warnings).lstrip("\ufeff").encode()
    if b"\0" in data or re.search(rb"[\x01-\x08]", data[:4096]):
        raise DataError(
            f"{source} is a binary file of no known format. If it is text, set data.encoding."
        )
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = data.removesuffix(b"\x1a")  # The end-of-file mark of DOS.
    return data if data.endswith(b"\n") else data + b"\n"


def fitting_encoding(data: bytes, trained: str) -> str | None:
    """Training's encoding, unless this file shows that it has another."""
    if data.startswith(tuple(_BYTE_ORDER_MARKS)):
        return None
    try:
        plain, text = "a,\n".encode(trained), data.decode(trained)
    except (LookupError, UnicodeError):
        return None
    if b"\0" in plain or b"\0" in data:
        is_wide = b"\0" in plain and b"\0" in data
        return trained if is_wide and "\n" in text and "\0" not in text else None
    if data.isascii():
        return trained if plain == b"a,\n" else None
    try:
        other = data.decode()
    except UnicodeError:
        return trained
    # By chance, a pair such as the ÓŁ of Windows-1250 is UTF-8 for a stray letter of a far script.
    is_chance = not re.search("[\x80-\u024f\u0800-\U0010ffff]|[\u0250-\u07ff]{3}", other)
    return trained if is_chance and other.encode(trained, "ignore").isascii() else None


def read_bytes(source: str) -> bytes:
    if re.match(r"[A-Za-z][\w+.-]+://|(https?|ftp|s3):/", source):
        raise DataError(f"{source} is a URL, and those are never opened. Download the file first.")
    try:
        path = Path(source).expanduser()
        if path.is_dir():
            raise DataError(f"{source} is a directory, not a data file.")
        data = path.read_bytes()
    except FileNotFoundError:
        raise DataError(f"{source} does not exist.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(f"{source} cannot be read: {error}.") from None
    if not data.startswith(b"\x1f\x8b"):
        return data
    import gzip

    try:
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{source} is a damaged gzip file: {error}.") from None


def _decode(data: bytes, source: str, stated: str | None, warnings: list[str]) -> str:
    encoding = stated or _evident_encoding(data)
    try:
        return data.decode(encoding or "utf-8")
    except LookupError:
        raise DataError(f"data.encoding: {stated!r} is not a known text encoding.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
    place = f"{source}, line {line}"
    if encoding is None:
        text = data.decode("cp1252", errors="replace")
        if "\ufffd" not in text:
            warnings.append(
                f"{place}: not UTF-8; read as Windows-1252. If wrong, set data.encoding."
            )
            return text
    raise DataError(
        f"{place}: not {encoding or 'UTF-8'} text. The file is binary, or data.encoding must "
        "name its encoding."
    )


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    for start, encoding in enumerate(("utf-16-be", "utf-16-le")):
        if head[start::2].count(0) > len(head) / 4:
            return encoding
    return None
