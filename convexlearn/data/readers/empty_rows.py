"""Which rows without any value count as rows.

In training they have nothing to teach. Among rows to predict each needs its prediction, or the
later ones would shift up.
"""

from collections.abc import Sequence

from convexlearn.data.readers.options import EmptyRows


def rows_that_count(is_empty: Sequence[bool], policy: EmptyRows) -> Sequence[int]:
    """Return the positions of the rows that have a value, and of the empty ones that count."""
    if policy == "all":
        return range(len(is_empty))
    filled = [i for i, empty in enumerate(is_empty) if not empty]
    if policy == "inner" and filled:
        return range(filled[-1] + 1)
    return filled
