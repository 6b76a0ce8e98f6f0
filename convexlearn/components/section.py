"""A mapping of validated keys, whose errors are in the spec's own words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    model_validator,
)

from convexlearn.components.values import invalid
from convexlearn.errors import SpecError, dotted, suggest

TOO_DEEP = "The spec has too many levels, or holds itself. Flatten it."


def spec_error(error: ValidationError) -> SpecError:
    """Return the first of pydantic's complaints as an error in the spec's own words."""
    first = error.errors()[0]
    key = (*first["loc"], *first.get("ctx", {}).get("key", ()))
    if first["type"] == "too_short":
        message = "This cannot be empty. Fill it in, or remove the key."
    elif first["type"] == "spec":
        message = first["ctx"]["message"]
    elif first["type"] == "missing":
        message = "This key is required. Add it."
    else:
        message = first["msg"].replace("Input should", "The value should").split(", unable to")[0]
        message = f"{message}, not {first['input']!r:.80}."
        if first["type"] == "literal_error" and isinstance(first["input"], str):
            nearest = suggest(first["input"], first["ctx"]["expected"].split("'")[1::2])
            if nearest.startswith("Did"):
                message += f" {nearest}"
    return SpecError(f"{dotted(key)}: {message}" if key else message, key)


class Section(BaseModel):
    """An immutable mapping of validated keys. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # The keys that may be given without their names in Python, in order.
    positional: ClassVar[tuple[str, ...]] = ()
    # Keys that are refused with a reason of their own.
    refused_keys: ClassVar[Mapping[str, str]] = {}

    def __init__(self, /, *values: Any, **keys: Any) -> None:
        if len(values) > len(self.positional):
            raise SpecError(f"{type(self).__name__}: give its parameters by name.")
        try:
            super().__init__(**dict(zip(self.positional, values, strict=False)), **keys)
        except ValidationError as error:
            raise spec_error(error) from None
        except RecursionError:
            raise SpecError(TOO_DEEP) from None

    # Nested validation must bypass this __init__, or errors would lose their place in the spec.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Expand a short spelling, and refuse unknown keys with a suggestion."""
        given = cls.spell_out(given)
        if isinstance(given, cls):
            return given
        if not isinstance(given, Mapping):
            raise invalid(f"Expected keys and values here, not {given!r:.80}.")
        fields = cls.model_fields
        for key in given:
            if key not in fields:
                unknown = f"Unknown key. {suggest(str(key), fields)}"
                raise invalid(cls.refused_keys.get(key, unknown), str(key))
        return given

    @classmethod
    def spell_out(cls, given: Any) -> Any:
        """Return the full mapping that a short spelling stands for."""
        return given
