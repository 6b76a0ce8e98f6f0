"""What a tilde at the start of a path means."""

import os


def located(path: str | os.PathLike[str]) -> str:
    """Return the path with a leading `~` or `~user` expanded, unless a folder has that name."""
    written = os.fspath(path)
    first = written.replace(os.sep, "/").partition("/")[0]
    if not first.startswith("~") or os.path.lexists(written if first == "~" else first):
        return written
    # Unlike Path's, this leaves a ~name alone where there is no such user.
    return os.path.expanduser(written)  # noqa: PTH111
