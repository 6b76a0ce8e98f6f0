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


def decompressed(data: bytes, source: str) -> bytes:
    """Return what a gzip, bzip2 or xz file holds, and any other file's bytes as they are."""
    for signature, name, module in _FORMATS:
        if re.match(signature, data):
            decompress = importlib.import_module(module).decompress
            try:
                return bytes(decompress(data))
            except Exception as error:  # The modules' errors share no narrower base.
                raise DataError(f"{source} is a damaged {name} file: {error}.") from None
    return data


def ending_of(source: str) -> str:
    """Return a file's ending in lower case, before any that says it is compressed."""
    return re.sub(f"{COMPRESSED_ENDING}$", "", source.lower()).rpartition(".")[2]
