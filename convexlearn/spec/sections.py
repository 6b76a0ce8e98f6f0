"""The sections of a spec that name the data, the features and how to solve."""

import math
import os
from collections import Counter
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from convexlearn.components.section import Section
from convexlearn.components.values import (
    Count,
    Fraction,
    Name,
    Names,
    Positive,
    absent_at,
    invalid,
    listed,
)
from convexlearn.data.date_spellings import DateOrder
from convexlearn.data.options import FileFormat
from convexlearn.expansions import EXPANSIONS
from convexlearn.expansions.base import BoostedExpansion, Expansion
from convexlearn.features.gaps import MissingPolicy

# The margins of a product double with each category among its factors.
MOST_FACTORS = 8

FilePath = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda given: os.fspath(given) if isinstance(given, os.PathLike) else given),
]

# The dates of a frame are levels by their text.
Level = Annotated[
    Name, BeforeValidator(lambda given: given.isoformat() if isinstance(given, date) else given)
]


def _as_list(given: Any) -> Any:
    return given.tolist() if hasattr(given, "tolist") else given


Levels = Annotated[list[Level], Field(min_length=1), BeforeValidator(_as_list)]


class Data(Section):
    """Where the rows come from. Paths are relative to the spec file. `missing` says what becomes
    of gaps in features, and `missing_values` are more spellings of a gap. `merge_levels` makes one
    level of texts that differ only in case, width, spacing or a final full stop. `keep_totals` also
    fits rows that sum up others. The logarithm of `exposure` is added to any `offset`."""

    train: FilePath | None = None
    test: FilePath | None = None
    holdout: Fraction | None = None
    weight: Name | None = None
    offset: Name | None = None
    exposure: Name | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    format: FileFormat | None = None
    sheet: Name | None = None
    date_order: DateOrder | None = None
    missing: MissingPolicy | None = None
    missing_values: Names | None = None
    columns: Names | None = None
    header: bool | None = None
    quotes: bool | None = None
    merge_levels: bool | None = None
    keep_totals: bool | None = None
    longest: Annotated[Count, Field(ge=1)] | None = None
    positional = ("train",)

    @model_validator(mode="after")
    def _one_test_set(self) -> "Data":
        if self.test is not None and self.holdout is not None:
            raise invalid("Give `test` or `holdout`, not both.", "holdout")
        return self


class Block(Section):
    """Columns that are treated alike. Without `columns`, every column that has no other role.
    `numeric` reads whole numbers with leading zeros as numbers, where they would be codes.
    `levels` lists a category's levels in order, and `reference` is the one to leave out where one
    is. `by` multiplies the block's features by a numeric column, or repeats them for each level of
    a category. It lists names, or blocks of one column each."""

    columns: Names | None = None
    exclude: Names | None = None
    standardize: bool = False
    categorical: bool = False
    expand: (
        Annotated[list[Annotated[Expansion, *EXPANSIONS.field()]], BeforeValidator(listed)] | None
    ) = None
    missing: MissingPolicy | None = None
    numeric: bool | None = None
    levels: Levels | None = None
    reference: Level | None = None
    by: Annotated[list["Block"] | None, Field(min_length=1), BeforeValidator(listed)] = None
    positional = ("columns", "expand")

    @model_validator(mode="after")
    def _has_simple_factors(self) -> "Block":
        if self.by is None:
            return self
        if len(self.by) >= MOST_FACTORS:
            raise invalid(f"A product has at most {MOST_FACTORS} factors. Use fewer.", "by")
        for index, factor in enumerate(self.by):
            if len(factor.columns or ()) != 1 or factor.by or factor.exclude:
                message = "Each item of `by` is one column, with no `by` or `exclude` of its own."
                raise invalid(f"{message} List the columns, as in `by: [a, b]`.", "by", index)
        for step in (step for factor in self.factors for step in factor.steps()):
            if isinstance(step, BoostedExpansion):
                message = f"`{step.type}` finds its features one by one, so they have no products."
                raise invalid(f"{message} Use `spline` or `bins`.", "by")
        return self

    @model_validator(mode="after")
    def _has_one_type(self) -> "Block":
        if self.numeric and self.is_categorical:
            raise invalid("These columns are categories, so they cannot be numeric.", "numeric")
        if self.reading is not None and self.reading.type != "one_hot":
            message = f"`{self.reading.type}` takes numbers, not categories. Remove this key."
            if self.categorical:
                raise invalid(message, "categorical")
            if self.levels:
                raise invalid(message, "levels")
        return self

    @model_validator(mode="after")
    def _levels_fit(self) -> "Block":
        key = "levels" if self.levels else "reference"
        if (self.levels or self.reference) and any(step.takes_text for step in self.expand or ()):
            raise invalid("This block reads free text, which has no levels. Remove this key.", key)
        for level, count in Counter(self.levels).most_common(1):
            if count > 1:
                raise invalid(f"{level!r} is listed twice. Keep one.", "levels")
        return self

    @model_validator(mode="after")
    def _steps_are_in_order(self) -> "Block":
        steps = self.expand or []
        for index, step in enumerate(steps):
            if index and (step.takes_text or step.is_reading):
                raise invalid(
                    f"This `{step.type}` reads the columns themselves. Put it first.",
                    "expand",
                    index,
                )
            if index < len(steps) - 1 and isinstance(step, BoostedExpansion):
                raise invalid(f"Nothing can follow `{step.type}`. Put it last.", "expand", index)
        return self

    @property
    def is_categorical(self) -> bool:
        """Whether the columns are read as categories, whatever they hold."""
        return self.categorical or (self.reading is not None and self.reading.type == "one_hot")

    @property
    def reading(self) -> Expansion | None:
        """The first expansion, if it only says how the columns are read."""
        return self.expand[0] if self.expand and self.expand[0].is_reading else None

    @property
    def is_plain(self) -> bool:
        """Whether its features are its columns as they are, or their levels."""
        return not self.by and all(step.type == "one_hot" for step in self.expand or ())

    @property
    def states_reading(self) -> bool:
        """Whether it says anything of how its columns' values become features."""
        is_category = self.categorical or self.levels is not None or self.reference is not None
        return is_category or self.numeric is not None or bool(self.expand)

    @property
    def factors(self) -> list["Block"]:
        """The blocks whose features it multiplies: itself, and then each of `by`."""
        return [self, *(self.by or ())]

    @property
    def by_columns(self) -> list[str]:
        return [name for factor in self.by or () for name in factor.columns or ()]

    @property
    def named_columns(self) -> list[str]:
        """The columns that it names, as its own or under `by`."""
        return [*(self.columns or ()), *self.by_columns]

    def steps(self) -> list[Expansion]:
        """Return the expansions to apply in turn, without any that reading carries out."""
        return [step for step in self.expand or () if not step.is_reading]

    @classmethod
    def spell_out(cls, given: Any) -> Any:
        return {"columns": given} if isinstance(given, str | int) else given


class Solve(Section):
    """How to solve. `tolerance` is the certified relative gap; `time_limit` is in seconds, and
    `memory` the gigabytes for a kernel's values or an expansion's features."""

    solver: str = "auto"
    form: Literal["auto", "primal", "kernel", "dual"] = "auto"
    tolerance: Fraction = 1e-6
    time_limit: Annotated[Positive | None, absent_at(math.inf)] = None
    memory: Positive = 2.0
    engine: Literal["memory", "dask"] | None = None
    scheduler: str | None = None
    workers: Annotated[Count, Field(ge=1, le=256)] | None = None
    positional = ("solver",)

    @property
    def named_solver(self) -> str | None:
        """The solver's name in lower case, or None if the choice is left to the planner."""
        name = self.solver.lower()
        return None if name in ("auto", "native") else name

    @property
    def is_native_only(self) -> bool:
        """Whether the planner must choose among our own solvers."""
        return self.solver.lower() == "native"

    @property
    def on_dask(self) -> bool:
        """Whether the rows are to be held by Dask's workers."""
        return self.engine == "dask" or (self.engine is None and self.scheduler is not None)
