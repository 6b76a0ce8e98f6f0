"""How a spec offers several values for a parameter, among which cross-validation chooses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args, get_origin

AUTO: Literal["auto"] = "auto"
Choice: TypeAlias = Literal["auto"] | list[Any]
MOST_VALUES = 1000
_RANGE_KEYS = ("from", "to", "count", "scale")


def _mentions(annotation: Any, kinds: tuple[Any, ...]) -> bool:
    own = get_origin(annotation) or annotation
    return own in kinds or any(_mentions(each, kinds) for each in get_args(annotation))


def takes_one_value(annotation: Any) -> bool:
    return not _mentions(annotation, (list, tuple, dict, Sequence, Mapping, Any))


def is_range(given: Any) -> bool:
    """Return whether this is written as a range of values to try."""
    return isinstance(given, Mapping) and {"from", "to"} <= set(given) <= set(_RANGE_KEYS)


def choice_in(key: str, given: Any, annotation: Any, other_meaning: str | None) -> Choice | None:
    """Return the values that a parameter offers, or None if it is meant as the value itself.

    Raises ValueError, with a remedy. `other_meaning` says how to write what else a bare list may
    mean for this key, and has such a list refused.
    """
    given = _plain(given)
    if isinstance(given, list) and other_meaning is not None:
        raise ValueError(
            f"A list here is ambiguous. {other_meaning} For values that cross-validation chooses "
            f"among, write `{key}: {{try: {given!r:.80}}}`."
        )
    if isinstance(given, str):
        return AUTO if key == "strength" and given == AUTO else None
    if isinstance(given, Mapping) and set(given) == {"try"}:
        return _listed(_plain(given["try"]))
    if isinstance(given, Mapping) and {"from", "to"} & set(given):
        is_whole = _mentions(annotation, (int,)) and not _mentions(annotation, (float,))
        return _spread(given, is_whole) if is_whole or _mentions(annotation, (float,)) else None
    return _listed(given) if isinstance(given, list) and takes_one_value(annotation) else None


def spelt(choice: Choice) -> Any:
    return AUTO if choice == AUTO else {"try": choice}


def _plain(given: Any) -> Any:
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(given) if isinstance(given, tuple | range) else given


def _listed(values: Any) -> list[Any]:
    if not isinstance(values, list) or not 1 <= len(values) <= MOST_VALUES:
        raise ValueError(f"List from 1 to {MOST_VALUES:,} values to try.")
    return values


def _spread(given: Mapping[str, Any], is_whole: bool) -> list[Any]:
    usage = "A range has `from` and `to`, and perhaps a `count` and a `scale` of log or linear."
    try:
        first = float(given["from"])
        last = float(given["to"])
        natural = min(abs(last - first) + 1, 10) if is_whole else 10
        count = float(given.get("count", natural))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError(f"{usage} Give the first three as numbers.") from None
    is_positive = min(first, last) > 0
    are_all = is_whole and count > abs(last - first)
    scale = given.get("scale", "log" if is_positive and not are_all else "linear")
    if set(given) - set(_RANGE_KEYS) or scale not in ("log", "linear"):
        raise ValueError(usage)
    if first == last or not math.isfinite(last - first) or (scale == "log" and not is_positive):
        raise ValueError("Give a range two different finite ends, above zero on a log scale.")
    if not (2 <= count <= MOST_VALUES and count.is_integer()):
        raise ValueError(f"A range's `count` is a whole number from 2 to {MOST_VALUES:,}.")
    shares = [j / (count - 1) for j in range(int(count))]
    values = [
        first ** (1 - t) * last**t if scale == "log" else first * (1 - t) + last * t for t in shares
    ]
    return list(dict.fromkeys(round(v) if is_whole else float(f"{v:.12g}") for v in values))
