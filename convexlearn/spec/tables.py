"""Opening a table the way a spec says, and finding the columns that it gives a role."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.components.values import listed
from convexlearn.data import Label, Levels, Table, as_column, as_columns, as_table
from convexlearn.data.memory import objects_table
from convexlearn.data.numerals import MISSING
from convexlearn.data.options import Dialect, EmptyRows, TrainingFile
from convexlearn.data.paths import is_on_disk
from convexlearn.data.places import SENTENCE
from convexlearn.data.table import Meanings
from convexlearn.errors import DataError
from convexlearn.spec.sections import Block, Data
from convexlearn.spec.spec import Spec

# The keys of `data` that say how to read a file.
READING_KEYS = (
    "separator",
    "decimal",
    "encoding",
    "format",
    "sheet",
    "date_order",
    "missing_values",
    "columns",
    "header",
    "quotes",
    "merge_levels",
    "keep_totals",
)


@dataclass(frozen=True)
class Role:
    """A column that has a role, such as the target or the weight.

    It is in the main table, or in a table of its own if it was passed apart.
    """

    table: Table
    name: str
    # Whether it is one of several columns that may each hold yes or no.
    is_label: bool = False

    def __post_init__(self) -> None:
        self.table.roles.add(self.name)

    def numbers(self) -> Array:
        return self.table.numbers(self.name)

    def moments(self) -> Array:
        """Return the values as times: numbers as they are, and dates as days."""
        return self.numbers()

    def levels(self) -> Levels:
        return self.table.levels(self.name)

    def rarest(self) -> tuple[Label, str]:
        """Return the rarest level, and the place of its first row."""
        labels, codes = self.levels()
        rarest = int(np.bincount(codes).argmin())
        return labels[rarest], self.table.where(int(np.argmax(codes == rarest)))

    def is_numeric(self) -> bool:
        return self.table.is_numeric(self.name)

    def missing(self) -> Mask:
        """Return which rows have no value."""
        missing = self.table.missing(self.name)
        if self.is_label and not missing.all() and not self.is_numeric():
            # Among other words NA may be a country, but not beside a label's two classes.
            rows = np.flatnonzero(~missing)
            probe = self.table.take(rows)
            probe.warnings = []
            labels, codes = probe.levels(self.name)
            is_missing_word = np.array([str(label).strip().lower() in MISSING for label in labels])
            if np.count_nonzero(~is_missing_word) <= 2:
                missing = missing.copy()
                missing[rows] = is_missing_word[codes]
        return missing

    def take(self, rows: Indices) -> "Role":
        """Return the same column on these rows."""
        return replace(self, table=self.table.take(rows))

    def fault(self, row: int, message: str) -> DataError:
        """Return an error that names this row and column."""
        return DataError(f"{self.table.where(row)}, column {self.name!r}: {message}")


def open_table(
    spec: Spec,
    data: Any,
    expected: Sequence[str] = (),
    is_training: bool = False,
    dialect: Dialect | None = None,
    stated: Data | None = None,
    empty_rows: EmptyRows | None = None,
) -> Table:
    """Return the table in a file, or in anything in memory, that must have the `expected` columns.

    The spec's keys bind the training file. A later file is read by the keys that are `stated` for
    it, and else by training's, of which the separator, the decimal mark and the format count only
    where they fit. Unless `empty_rows` is given, a later file's rows are taken for predicting.
    """
    if spec.structure == "custom":
        return objects_table(data, "X")
    binding = spec.data if is_training else stated or Data()
    keys = {key: getattr(binding, key) for key in binding.model_fields_set & {*READING_KEYS}}
    options = spec.data.model_copy(update=keys) if keys else spec.data
    if is_on_disk(data):
        from convexlearn.data.files import read_table

        training_file = TrainingFile(
            options.separator, options.decimal, options.encoding, options.quotes, dialect
        )
        table = read_table(
            data,
            **_reading_options(spec, expected, options, binding),
            training_file=None if is_training else training_file,
            empty_rows=empty_rows or ("none" if is_training else _empty_rows_to_predict(spec)),
        )
    else:
        table = as_table(data, "X")
    return table.with_meanings(
        Meanings(options.date_order, tuple(options.missing_values or ()), options.merge_levels)
    )


def _reading_options(
    spec: Spec, expected: Sequence[str], options: Data, binding: Data
) -> dict[str, Any]:
    """Return the arguments of `read_table`. Only the keys of `binding` must hold."""
    targets = list(listed(spec.outputs.target) or ())
    named = targets + [name for block in spec.features or () for name in block.named_columns]
    may_be_text = spec.structure in ("sequence", "tree", "parse")
    kernel = spec.kernel
    takes_all = spec.features is None and kernel is not None and not kernel.columns
    return {
        "separator": binding.separator,
        "decimal": binding.decimal,
        "encoding": binding.encoding,
        "quotes": binding.quotes,
        "header": options.header,
        "columns": options.columns,
        "sheet": options.sheet,
        "kind": options.format or (None if may_be_text else "table"),
        "needs_kind": binding.format is not None,
        "needs_sheet": binding.sheet is not None,
        "expected": expected,
        "wanted": [*named, spec.outputs.group or SENTENCE] if may_be_text else named,
        "targets": targets,
        "is_kernel": takes_all and kernel is not None and kernel.type == "precomputed",
    }


def _empty_rows_to_predict(spec: Spec) -> EmptyRows:
    """Return which empty rows get a prediction, or an error.

    Those below the last value shift no others, so they are passed over where the model could only
    refuse them.
    """
    if spec.has_groups:
        return "none"  # They part a structure's examples.
    blocks = spec.features or [Block()]
    takes_gaps = (
        (block.missing or spec.data.missing or "error") != "error"
        or any(step.takes_text for step in block.steps())
        for block in blocks
    )
    return "all" if all(takes_gaps) or spec.outputs.type == "codes" else "inner"


def role(table: Table, given: Any, named: str | None, what: str) -> Role | None:
    """Return the column that was passed or named in the call, or else the one the spec names."""
    if given is None or isinstance(given, str):
        name = named if given is None else given
        return None if name is None else Role(table, table.find(name))
    return Role(_beside(table, as_column(given, what), what), what)


def exposure_in(spec: Spec, table: Table) -> Role | None:
    """Return the column that the spec names as the exposure, if it names one."""
    name = spec.data.exposure
    if name is None:
        return None
    try:
        return Role(table, table.find(name))
    except DataError as error:
        remedy = "It is the model's exposure: a column of ones gives rates."
        raise DataError(f"{error} {remedy}") from None


def total_offset(offset: Role | None, exposure: Role | None) -> Entrywise:
    """Return each row's offset plus the logarithm of its exposure, where there are any."""
    total = 0.0 if offset is None else offset.numbers()
    if exposure is None:
        return total
    amounts = exposure.numbers()
    if amounts.min() <= 0:
        row = int(np.argmax(amounts <= 0))
        raise exposure.fault(
            row,
            f"the exposure is {amounts[row]:g}, and must be positive. Correct or remove the row.",
        )
    return total + np.log(amounts)


def roles(
    table: Table, given: Any, named: str | list[str] | None, what: str, as_objects: bool = False
) -> list[Role]:
    """Return what `role` does for any number of columns, or for one of Python objects."""
    if given is None:
        names = [named] if isinstance(named, str) else named or []
        return [Role(table, table.find(name)) for name in names]
    to_table = objects_table if as_objects else as_columns
    apart = _beside(table, to_table(given, what), what)
    return [Role(apart, apart.find(name)) for name in apart.names]


def _beside(table: Table, apart: Table, what: str) -> Table:
    """Return values that were passed apart, read as if they were columns of the table."""
    if apart.n_rows != table.n_rows:
        raise DataError(
            f"{what} has {apart.n_rows:,} rows, but {table.source} has {table.n_rows:,}. "
            "Give one value for each row."
        )
    if table.is_reordered:
        raise DataError(
            f"{table.source}: its rows are not in the order of their serial numbers, so {what} "
            "could follow either. Sort its lines by index 0."
        )
    apart.warnings = table.warnings
    return apart.with_meanings(table.meanings)
