"""The kinds of value that a spec's keys take, and their validation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
)
from pydantic_core import PydanticCustomError


def invalid(message: str, *key: str | int) -> PydanticCustomError:
    """Return a validation error that is placed at `key`, below the value being checked."""
    return PydanticCustomError("spec", "{message}", {"message": message, "key": key})


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise invalid(f"The value should be a number, not {value}.")
    return value


def _name(value: Any) -> Any:
    """Return a number as text, since a column or a class may be named by one."""
    if type(value) is str:
        return value
    value = value.item() if hasattr(value, "item") else value
    return str(value) if isinstance(value, int | float) else value


def listed(value: Any) -> Any:
    """Return the value as a list, where one item may stand for a list of one."""
    if isinstance(value, str | int | Mapping | BaseModel):
        return [value]
    return _plain_list(value)


def mapping_or_list(as_mapping: Any, as_list: Any) -> Callable[[Any, Any], Any]:
    """Return a validator for a key that takes a mapping or a list.

    It validates only the shape that was meant, so that an error speaks of that shape alone.
    """

    def validate(given: Any, _: Any) -> Any:
        shape = as_mapping if isinstance(given, Mapping) else as_list
        return TypeAdapter(shape).validate_python(_plain_list(given))

    return validate


def one_or_list(item: Any) -> Callable[[Any, Any], Any]:
    """Return a validator for a key that takes one item, or a list of distinct items."""

    def validate(given: Any, _: Any) -> Any:
        given = _plain_list(given)
        several = Annotated[list[item], Field(min_length=1)]
        if not isinstance(given, list | tuple):
            return _adapter(item).validate_python(given)
        items = TypeAdapter(several).validate_python(given)
        if len(set(items)) < len(items):
            twice = next(each for each in items if items.count(each) > 1)
            raise invalid(f"{twice!r} is listed twice. Keep one.")
        return items

    return validate


_adapter = cache(TypeAdapter)


def _plain_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def absent_at(infinity: float) -> BeforeValidator:
    """Return a validator that reads a limit at this infinity as no limit."""

    def validate(given: Any) -> Any:
        text = str(given).lower().replace(".inf", "inf").lstrip("+")
        return None if text == str(infinity) else given

    return BeforeValidator(validate)


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Fraction = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_not_boolean)]
Proportion = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Name = Annotated[str, BeforeValidator(_name, json_schema_input_type=str | float | bool)]
Names = Annotated[list[Name], BeforeValidator(listed, json_schema_input_type=list[Name] | Name)]

# What stands in a saved spec for a Python function.
PYTHON_OBJECT = "<python>"


def python_function(given: Any) -> Any:
    """Validate a key that holds a Python function."""
    if callable(given):
        return given
    if given == PYTHON_OBJECT:
        raise invalid(
            "This was a Python function, which files do not hold. "
            "Supply the spec again, as in `cl.load(path, spec=spec)`."
        )
    raise invalid(f"This must be a function, given in Python, not {given!r:.80}.")


def name_of(function: Any, otherwise: str) -> str:
    """Return the name of a Python function, or `otherwise` for one such as a lambda."""
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


# The annotation that saves a function as `PYTHON_OBJECT`.
AS_SAVED = PlainSerializer(lambda given: PYTHON_OBJECT if callable(given) else given)
# The annotations of a key that holds such a function.
PYTHON_FUNCTION = (PlainValidator(python_function), AS_SAVED, WithJsonSchema({"not": {}}))
