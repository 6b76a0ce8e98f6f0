"""The errors and the warning that users see, and the wording they share."""

import difflib
from collections.abc import Iterable, Sequence


class ConvexLearnError(Exception):
    """Base of every error that convexlearn raises on purpose."""


class SpecError(ConvexLearnError):
    """The spec is malformed, not convex, or asks for something its solver cannot do.

    `key` is the path of the offending key, such as ("regularizer", 0, "strength").
    """

    def __init__(self, message: str, key: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.key = tuple(key)


class DataError(ConvexLearnError):
    """The data cannot be read, or holds a value that the spec cannot use."""


class ModelFileError(ConvexLearnError):
    """A model file cannot be read or written."""


class InfeasibleError(ConvexLearnError):
    """No coefficients satisfy all the constraints."""


class UnboundedError(ConvexLearnError):
    """No minimiser exists: the objective keeps falling as the coefficients grow."""


class ConvexLearnWarning(UserWarning):
    """A model was returned, but something about it deserves attention."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid name, or lists them if none is near."""
    names = list(valid)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {listing(names, most=20)}." if names else "There are none to choose from."


def listing(names: Sequence[object], most: int = 8) -> str:
    """Return quoted names for a message, cut short after `most`."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def dotted(key: Sequence[str | int]) -> str:
    """Return a key's path as users write it, such as regularizer[0].strength."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
