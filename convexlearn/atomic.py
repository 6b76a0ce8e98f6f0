"""Writing a file whole or not at all."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, which takes the place of `path` only on success.

    A file that is replaced keeps its permissions, and one that is read-only raises.
    """
    if path.exists() and not path.is_file():
        # A device or a pipe must not be replaced; a folder raises here.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    is_new = not path.exists()
    if not is_new and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    # Whoever opens a file keeps that access when its mode changes, so it must begin private.
    mode = 0o666 if is_new else 0o600
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not is_new:
                _copy_permissions(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    """Copy the owner, group, mode and access lists, as far as the file system lets us."""
    wanted = source.stat()
    if hasattr(os, "chown"):
        # Only root may give a file away, but any member of a group may set that.
        for owner, group in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
            with suppress(OSError):
                os.chown(target, owner, group)
    with suppress(OSError):
        shutil.copystat(source, target)
        os.utime(target)
    if target.stat().st_gid != wanted.st_gid:
        # What one group was allowed must not pass to another.
        with suppress(OSError):
            target.chmod(stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)


def has_content(path: Path) -> bool:
    """Return whether writing to this path would lose anything."""
    return path.is_file() and path.stat().st_size > 0
