"""What the first rows of a column hold, by which another cell is judged to belong there or not."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from statistics import median
from typing import Literal, TypeAlias

from convexlearn.data.date_spellings import parse_date
from convexlearn.data.numerals import BOOLEANS, MISSING, is_number

CellKind: TypeAlias = Literal["missing", "number", "boolean", "date", "text"]
VALUE_KINDS = ("number", "boolean", "date")


def kind_of(cell: str) -> CellKind:
    """Return what a trimmed cell spells."""
    if is_number(cell):
        return "number"
    if cell.lower() in MISSING:
        return "missing"
    if cell.lower() in BOOLEANS:
        return "boolean"
    return "date" if parse_date(cell) else "text"


class ColumnProfile:
    """Some cells of one column."""

    def __init__(self, cells: Iterable[str]) -> None:
        trimmed = (cell.strip() for cell in cells)
        self.counts = Counter(cell for cell in trimmed if cell.lower() not in MISSING)

    @cached_property
    def kind(self) -> CellKind:
        """The kind of most of its cells, or text if none has a majority."""
        if not self.counts:
            return "missing"
        kinds = Counter(map(kind_of, self.counts.elements()))
        kind, count = kinds.most_common(1)[0]
        return kind if 2 * count > kinds.total() else "text"

    @property
    def is_repetitive(self) -> bool:
        """Whether a further cell would most likely repeat one of these, by Good and Turing."""
        singles = sum(count == 1 for count in self.counts.values())
        return 10 * singles < self.counts.total()

    @property
    def is_prose(self) -> bool:
        """Whether its cells mostly have several words."""
        return bool(self.counts) and median(len(cell.split()) for cell in self.counts) >= 4
