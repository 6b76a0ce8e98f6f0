"""How a spec offers several values for a parameter, among which cross-validation chooses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args, get_origin

AUTO: Literal["auto"] = "auto"
Choice: TypeAlias = Literal["auto"] | list[Any]
MOST_VALUES = 1000
_RANGE_KEYS = ("from", "to", "count", "scale")


def _mentions(annotation: Any, kinds: tuple[Any, ...]) -> bool:
    """Return whether any of these types occurs in the annotation, at any depth."""
    outermost = get_origin(annotation) or annotation
    return outermost in kinds or any(_mentions(each, kinds) for each in get_args(annotation))


def takes_one_value(annotation: Any) -> bool:
    """Return whether a key of this type takes no list or mapping as its value."""
    return not _mentions(annotation, (list, tuple, dict, Sequence, Mapping, Any))


def is_range(given: Any) -> bool:
    """Return whether this is written as a range of values to try."""
    return isinstance(given, Mapping) and {"from", "to"} <= set(given) <= set(_RANGE_KEYS)


def choice_in(key: str, given: Any, annotation: Any, other_meaning: str | None) -> Choice | None:
    """Return the values that a parameter offers, or None if it is meant as the value itself.

    Raises ValueError, with a remedy. `other_meaning` says how to write what else a bare list may
    mean for this key, and has such a list refused.
    """
    given = _as_plain_list(given)
    if isinstance(given, list) and other_meaning is not None:
        raise ValueError(
            f"A list here is ambiguous. {other_meaning} For values that cross-validation chooses "
            f"among, write `{key}: {{try: {given!r:.80}}}`."
        )
    if isinstance(given, str):
        return AUTO if key == "strength" and given == AUTO else None
    if isinstance(given, Mapping) and set(given) == {"try"}:
        return _checked_list(_as_plain_list(given["try"]))
    if isinstance(given, Mapping) and {"from", "to"} & set(given):
        if not _mentions(annotation, (int, float)):
            return None
        return _range_values(given, is_whole=not _mentions(annotation, (float,)))
    if isinstance(given, list) and takes_one_value(annotation):
        return _checked_list(given)
    return None


def as_written(choice: Choice) -> Any:
    """Return a choice in the spelling that can mean nothing else."""
    return AUTO if choice == AUTO else {"try": choice}


def _as_plain_list(given: Any) -> Any:
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(given) if isinstance(given, tuple | range) else given


def _checked_list(values: Any) -> list[Any]:
    if not isinstance(values, list) or not 1 <= len(values) <= MOST_VALUES:
        raise ValueError(f"List from 1 to {MOST_VALUES:,} values to try.")
    return values


def _range_values(given: Mapping[str, Any], is_whole: bool) -> list[Any]:
    """Return the distinct values of a range, rounded to whole numbers if `is_whole`."""
    usage = "A range has `from` and `to`, and perhaps a `count` and a `scale` of log or linear."
    try:
        first = float(given["from"])
        last = float(given["to"])
        default_count = min(abs(last - first) + 1, 10) if is_whole else 10
        count = float(given.get("count", default_count))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError(f"{usage} Give the first three as numbers.") from None
    is_positive = min(first, last) > 0
    lists_every_integer = is_whole and count > abs(last - first)
    scale = given.get("scale", "log" if is_positive and not lists_every_integer else "linear")
    if set(given) - set(_RANGE_KEYS) or scale not in ("log", "linear"):
        raise ValueError(usage)
    if first == last or not math.isfinite(last - first) or (scale == "log" and not is_positive):
        raise ValueError("Give a range two different finite ends, above zero on a log scale.")
    if not (2 <= count <= MOST_VALUES and count.is_integer()):
        raise ValueError(f"A range's `count` is a whole number from 2 to {MOST_VALUES:,}.")
    fractions = [j / (count - 1) for j in range(int(count))]
    if scale == "log":
        values = [first ** (1 - t) * last**t for t in fractions]
    else:
        values = [first * (1 - t) + last * t for t in fractions]
    return list(dict.fromkeys(round(v) if is_whole else float(f"{v:.12g}") for v in values))
