"""What is known about a file beside its bytes: the keys of `data`, and how training's was read."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

# Which rows without any value count as rows: none, those above the last that has one, or all.
EmptyRows: TypeAlias = Literal["none", "inner", "all"]


FileFormat: TypeAlias = Literal[
    "csv", "xlsx", "parquet", "jsonl", "libsvm", "npz", "conll", "conllu", "trees"
]

# The form of a CSV file of one column, which shows no separator.
UNDIVIDED = ""


class Dialect(NamedTuple):
    """How the training file was written, which a model keeps in order to read later files."""

    # A CSV file's separator, or else the file's format.
    form: str
    # The decimal mark of each column of numbers in text, by its folded name; "" if it had none.
    marks: dict[str, Literal[".", ",", ""]]
    # How many columns it had, if it had no header.
    width: int | None = None


class TrainingFile(NamedTuple):
    """The keys that were stated for the training file, and its dialect if that is known."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    quotes: bool | None = None
    dialect: Dialect | None = None


def folded(name: str) -> str:
    """Return a name without its padding, letter case and Unicode form, by which names match."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


@dataclass(frozen=True)
class ReadOptions:
    """The keys of `data`, and what the caller knows. What is None is found from the content."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    columns: Sequence[str] | None = None
    sheet: str | None = None
    # The format. "table" is any but annotated text, and None is any at all.
    kind: FileFormat | Literal["table"] | None = "table"
    # False where the format and the sheet are training's, and so are used only if they fit.
    needs_kind: bool = True
    needs_sheet: bool = True
    # The columns that the file must have, those that the spec names, and the targets among those.
    expected: Sequence[str] = ()
    wanted: Sequence[str] = ()
    targets: Sequence[str] = ()
    # How the training file was read, if this is a later one.
    training_file: TrainingFile | None = None
    empty_rows: EmptyRows = "none"
    # Whether the columns are a precomputed kernel, before which LIBSVM puts a serial number.
    is_kernel: bool = False

    @property
    def is_headerless(self) -> bool:
        """Whether the user says that the first row is data, or names the columns for it."""
        return self.header is False or (self.header is None and self.columns is not None)


def rows_that_count(is_empty: Sequence[bool], policy: EmptyRows) -> Sequence[int]:
    """Return the positions of the rows that have a value, and of the empty ones that count.

    In training, empty rows have nothing to teach. Among rows to predict each needs its prediction,
    or the later ones would shift up.
    """
    if policy == "all":
        return range(len(is_empty))
    filled = [i for i, empty in enumerate(is_empty) if not empty]
    if policy == "inner" and filled:
        return range(filled[-1] + 1)
    return filled
