"""Arrow's dates and times in microseconds, which Python holds without pandas."""

from typing import Any

import pyarrow as pa


def in_microseconds(column: Any) -> Any:
    """Return a column of nanoseconds rounded to microseconds, and any other as it is."""
    kind = column.type
    if pa.types.is_dictionary(kind) and getattr(kind.value_type, "unit", None) == "ns":
        return in_microseconds(column.cast(kind.value_type)).dictionary_encode()
    if getattr(kind, "unit", None) != "ns":
        return column
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz), safe=False)
    coarser = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    return column.cast(coarser, safe=False)
