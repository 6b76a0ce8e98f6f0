"""The parts of a spec that are not mathematics: data, features, outputs and how to solve."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from convexlearn.component import Fraction, Name, Names, Positive, Section, absent_at, invalid

FilePath = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda given: os.fspath(given) if isinstance(given, os.PathLike) else given),
]


class Data(Section):
    """Where the rows come from. Paths are relative to the spec file."""

    train: FilePath | None = None
    test: FilePath | None = None
    holdout: Fraction | None = None
    weight: Name | None = None
    offset: Name | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    positional = ("train",)

    @model_validator(mode="after")
    def _one_test_set(self) -> "Data":
        if self.test is not None and self.holdout is not None:
            raise invalid("Give `test` or `holdout`, not both.", "holdout")
        return self


class Block(Section):
    """Columns that are treated alike. Without `columns`, every column that has no other role."""

    columns: Names | None = None
    exclude: Names | None = None
    standardize: bool = False
    categorical: bool = False
    positional = ("columns",)
    refused_keys: ClassVar[Mapping[str, str]] = {
        "expand": "This version has no feature expansions. Add the columns to the data instead."
    }

    @classmethod
    def expand(cls, given: Any) -> Any:
        return {"columns": given} if isinstance(given, str | int) else given


def _one_target(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if len(given) != 1:
        raise invalid(f"This version fits one target at a time, not {len(given)}. Name one.")
    return given[0]


class Outputs(Section):
    """What is predicted. The type follows from the loss and the target unless it is given."""

    type: Literal["real", "binary"] | None = None
    target: Annotated[
        Name | None, BeforeValidator(_one_target, json_schema_input_type=Names | None)
    ] = None
    positive: Name | None = None
    positional = ("target",)

    @model_validator(mode="after")
    def _positive_needs_classes(self) -> "Outputs":
        if self.positive is not None and self.type == "real":
            raise invalid("A real target has no positive class. Remove one of the two.", "positive")
        return self


def Real(target: str | None = None) -> Outputs:
    """A number to predict."""
    return Outputs(type="real", target=target)


def Binary(target: str | None = None, positive: Any = None) -> Outputs:
    """One of two classes to predict. The later in sorted order is positive unless named."""
    return Outputs(type="binary", target=target, positive=positive)


class Solve(Section):
    """How to solve. `tolerance` is the certified relative gap; `time_limit` is in seconds."""

    solver: str = "auto"
    form: Literal["auto", "primal"] = "auto"
    tolerance: Fraction = 1e-6
    time_limit: Annotated[Positive | None, absent_at(math.inf)] = None
    positional = ("solver",)

    @field_validator("form", mode="before")
    @classmethod
    def _known_form(cls, form: Any) -> Any:
        if form in ("kernel", "dual"):
            raise invalid(f"This version has no {form} form. Use `auto` or `primal`.")
        return form
