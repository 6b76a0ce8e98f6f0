"""The container of model files and checkpoints: a zip of one JSON header and `.npy` arrays.

Nothing in it is ever executed.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convexlearn.atomic import replacing

# What reading raises where a file is damaged, or its content has an unexpected shape.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    AssertionError,
    ArithmeticError,
    TypeError,
    ValueError,
    EOFError,
    RuntimeError,
    AttributeError,
)
# A member of 2 GiB needs the zip64 extension, which must be asked for before it is written.
_LARGEST_PLAIN_MEMBER = 2**30


class NewerFormatError(Exception):
    """A file was written in a later version of its format."""

    def __init__(self, version: Any) -> None:
        self.version = version


class ArchiveFormat(NamedTuple):
    """One kind of archive, at its current version."""

    # What the header's "format" says.
    name: str
    version: int
    # The member that holds the header, and how it is compressed. Arrays never are.
    header_member: str
    header_compression: int

    @property
    def identity(self) -> dict[str, Any]:
        """The entries that every header begins with."""
        return {"format": self.name, "format_version": self.version}

    def write(self, path: Path, header: str, arrays: Mapping[str, Any]) -> None:
        """Replace the file, whole or not at all. The `header` is JSON text."""
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(self.header_member, header, self.header_compression)
            for name, values in arrays.items():
                array = np.asarray(values)
                is_large = array.nbytes > _LARGEST_PLAIN_MEMBER
                with archive.open(f"{name}.npy", "w", force_zip64=is_large) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    def read_header(self, archive: zipfile.ZipFile) -> dict[str, Any]:
        """Return the header. Raise ValueError for another format, or `NewerFormatError`."""
        header: dict[str, Any] = json.loads(archive.read(self.header_member))
        if header["format"] != self.name:
            raise ValueError("another format")
        if header["format_version"] > self.version:
            raise NewerFormatError(header["format_version"])
        return header


def array_names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Return an array as a read-only view of its member's bytes.

    The shape that the member claims is not trusted, since it could ask for any amount of memory.
    """
    content = archive.read(f"{name}.npy")
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, is_by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_by_columns else "C")
