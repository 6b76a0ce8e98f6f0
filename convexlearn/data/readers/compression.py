"""Compressed files, which are recognised by their first bytes."""

import importlib
import re

from convexlearn.errors import DataError

COMPRESSED_ENDING = r"\.(?:gz|bz2|xz)"
# The signature of each format, with its name and the standard module that reads it.
_FORMATS = (
    (rb"\x1f\x8b", "gzip", "gzip"),
    (rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", "bzip2", "bz2"),
    (rb"\xfd7zXZ\x00", "xz", "lzma"),
)
# The signatures of formats that are not read, with their names.
_UNREAD_FORMATS = (
    (rb"\x28\xb5\x2f\xfd", "a zstd file"),
    (rb"\x04\x22\x4d\x18", "an lz4 file"),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (rb"Rar!\x1a\x07", "a RAR archive"),
)


def decompressed(data: bytes, source: str) -> bytes:
    """Return what a gzip, bzip2 or xz file holds, and any other file's bytes as they are."""
    for signature, name, module in _FORMATS:
        if re.match(signature, data):
            decompress = importlib.import_module(module).decompress
            try:
                return bytes(decompress(data))
            except Exception as error:  # The modules' errors share no narrower base.
                raise DataError(f"{source} is a damaged {name} file: {error}.") from None
    for signature, name in _UNREAD_FORMATS:
        if re.match(signature, data):
            raise DataError(
                f"{source} is {name}, and only gzip, bzip2 and xz are read. Unpack it first."
            )
    return data


def ending_of(source: str) -> str:
    """Return a file's ending in lower case, before any that says it is compressed."""
    return re.sub(f"{COMPRESSED_ENDING}$", "", source.lower()).rpartition(".")[2]
