"""Where data are on disk: a path, or a piece of a file."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple


def expand_home(path: str | os.PathLike[str]) -> str:
    """Return the path with a leading `~` or `~user` expanded, unless a folder has that name."""
    written = os.fspath(path)
    first = written.replace(os.sep, "/").partition("/")[0]
    if not first.startswith("~") or os.path.lexists(written if first == "~" else first):
        return written
    # Unlike Path's, this leaves a ~name alone where there is no such user.
    return os.path.expanduser(written)  # noqa: PTH111


class FileStamp(NamedTuple):
    """A file's size and time of change, and when it was seen to have them."""

    size: int
    modified: float
    seen: float

    @staticmethod
    def of(path: str) -> "FileStamp | None":
        """Return the file's stamp as it is now.

        It is None for a pipe, and for a file whose reader will say what is wrong with it.
        """
        try:
            status = Path(path).stat()
        except OSError:
            return None
        return (
            FileStamp(status.st_size, status.st_mtime, time.time())
            if S_ISREG(status.st_mode)
            else None
        )

    def holds_for(self, path: str) -> bool:
        """Return whether the file is unchanged since it was stamped.

        A worker may have its own copy of the file, which was made earlier at another time.
        """
        now = FileStamp.of(path)
        if now is None:
            return True
        return now.size == self.size and (now.modified == self.modified or now.modified < self.seen)


@dataclass(frozen=True)
class FilePiece:
    """A file, or some rows of a Parquet file, that is read apart from the rest of the data."""

    path: str
    # Of a Parquet file; None for all of any file.
    rows: tuple[int, int] | None = None
    # The columns that its folders' names give.
    constants: dict[str, str] = field(default_factory=dict)
    # Pieces are read many times, and must have the same rows each time.
    stamp: FileStamp | None = None


def is_on_disk(data: object) -> bool:
    """Return whether the data are a path or a piece of a file, and so have yet to be read."""
    return isinstance(data, str | os.PathLike | FilePiece)
