"""What a reader is told about a file, beside its bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convexlearn.data.dialects import Precedent
from convexlearn.data.formats import Format

# Which rows without any value count as rows: none, those above the last that has one, or all.
EmptyRows: TypeAlias = Literal["none", "inner", "all"]


@dataclass(frozen=True)
class Options:
    """The keys of `data`, and what the caller knows. What is None is found from the content."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    columns: Sequence[str] | None = None
    sheet: str | None = None
    # The format. "table" is any but annotated text, and None is any at all.
    kind: Format | Literal["table"] | None = "table"
    # False where the format and the sheet are training's, and so are used only if they fit.
    needs_kind: bool = True
    needs_sheet: bool = True
    # The columns that the file must have, those that the spec names, and the targets among those.
    expected: Sequence[str] = ()
    wanted: Sequence[str] = ()
    targets: Sequence[str] = ()
    # How the training file was read, if this is a later one.
    precedent: Precedent | None = None
    empty_rows: EmptyRows = "none"
    # Whether the columns are a precomputed kernel, before which LIBSVM puts a serial number.
    is_kernel: bool = False

    @property
    def is_headerless(self) -> bool:
        """Whether the user says that the first row is data, or names the columns for it."""
        return self.header is False or (self.header is None and self.columns is not None)
