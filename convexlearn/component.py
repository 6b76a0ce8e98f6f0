"""The base of everything a spec is made of, and the registries that give components their names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from convexlearn.choices import AUTO, Choice, choice_in, spelt
from convexlearn.errors import SpecError, dotted, suggest
from convexlearn.plugins import Plugins

TOO_DEEP = "The spec has too many levels, or holds itself. Flatten it."


def invalid(message: str, *key: str | int) -> PydanticCustomError:
    """A validation error, placed at `key` below the value being checked."""
    return PydanticCustomError("spec", "{message}", {"message": message, "key": key})


def spec_error(error: ValidationError) -> SpecError:
    """The first complaint in `error`, in the spec's own words."""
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
            message += f" {nearest}" if nearest.startswith("Did") else ""
    return SpecError(f"{dotted(key)}: {message}" if key else message, key)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise invalid(f"The value should be a number, not {value}.")
    return value


def _name(value: Any) -> Any:
    if type(value) is str:
        return value
    value = value.item() if hasattr(value, "item") else value
    return str(value) if isinstance(value, int | float) else value


def listed(value: Any) -> Any:
    """One item may stand for a list of one."""
    if isinstance(value, str | int | Mapping | BaseModel):
        return [value]
    return _plain_list(value)


def mapping_or_list(as_mapping: Any, as_list: Any) -> Callable[[Any, Any], Any]:
    """Validates as the one shape that was meant, so that an error speaks of that shape alone."""

    def validate(given: Any, _: Any) -> Any:
        shape = as_mapping if isinstance(given, Mapping) else as_list
        return TypeAdapter(shape).validate_python(_plain_list(given))

    return validate


def one_or_list(item: Any) -> Callable[[Any, Any], Any]:
    """Likewise, for one item or a list of them."""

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
    """A limit at this infinity is no limit."""

    def validate(given: Any) -> Any:
        spelt = str(given).lower().replace(".inf", "inf").lstrip("+")
        return None if spelt == str(infinity) else given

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
    if callable(given):
        return given
    if given == PYTHON_OBJECT:
        raise invalid(
            "This was a Python function, which files do not hold. "
            "Supply the spec again, as in `cl.load(path, spec=spec)`."
        )
    raise invalid(f"This must be a function, given in Python, not {given!r:.80}.")


def name_of(function: Any, otherwise: str) -> str:
    """That of a Python function, if it has one."""
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else otherwise


AS_SAVED = PlainSerializer(lambda given: PYTHON_OBJECT if callable(given) else given)
# The annotations of a key that holds such a function.
PYTHON_FUNCTION = (PlainValidator(python_function), AS_SAVED, WithJsonSchema({"not": {}}))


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
        """Turn a short spelling into the full mapping."""
        return given


class Component(Section):
    """A section chosen by its `type`: a loss, a regularizer or a constraint."""

    type: str
    # The parameters that cross-validation is to choose. Meanwhile each has its first value.
    _choices: dict[str, Choice] = PrivateAttr(default_factory=dict)
    # For a plug-in, its kind.
    extends: ClassVar[str | None] = None

    @classmethod
    def plugin_name(cls) -> Any:
        return cls.model_fields["type"].default

    @model_validator(mode="wrap")
    @classmethod
    def _with_choices(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """Whatever is valid as a value is one."""
        try:
            return validate(given)
        except ValidationError:
            if not (choices := cls._choices_in(given)):
                raise
        firsts = {key: 1.0 if choice == AUTO else choice[0] for key, choice in choices.items()}
        # Nested components are built once, and not again for each value.
        first = cls.model_validate({**given, **firsts})
        built = {key: getattr(first, key) for key in first.model_fields_set}
        for key, choice in choices.items():
            if isinstance(choice, list):
                tried = [cls.model_validate(built | {key: value}) for value in choice]
                if any(other._choices for other in tried):
                    raise invalid("A value to try cannot be a choice itself. List them all.", key)
                values = (other.to_dict().get(key) for other in tried)
                choices[key] = list({repr(value): value for value in values}.values())
        component = validate(built)
        component._choices = choices
        return component

    @classmethod
    def _choices_in(cls, given: Any) -> dict[str, Choice]:
        found = {}
        for key, field in cls.model_fields.items() if isinstance(given, Mapping) else ():
            try:
                if key != "type" and (choice := choice_in(key, given.get(key), field.annotation)):
                    found[key] = choice
            except ValueError as error:
                raise invalid(str(error), key) from None
        return found

    def _offered(self) -> dict[str, Any]:
        return {key: spelt(choice) for key, choice in self._choices.items()}

    def _scaled(self, key: str, factor: float) -> Self:
        if key in self._choices:
            raise SpecError(f"The `{key}` of `{self.type}` is to be tuned. Leave the factor out.")
        return type(self)(**{**dict(self), **self._offered(), key: getattr(self, key) * factor})

    def to_dict(self) -> dict[str, Any]:
        """As it would be written in YAML, with every parameter spelt out."""
        return self.model_dump(exclude_none=True) | self._offered()

    def formula(self) -> str:
        """Its mathematics, with the parameters filled in."""
        raise NotImplementedError


C = TypeVar("C", bound=Component)


class Registry(Generic[C]):
    """The components of one kind by name, and the names that are refused with a reason.
    `classes` has the built-in ones that a file can name."""

    def __init__(self, kind: str, refused: Mapping[str, str]) -> None:
        self.kind = kind
        self.refused = refused
        self.classes: dict[str, type[C]] = {}
        self._for_python: dict[str, type[C]] = {}
        self.plugins = Plugins(kind, lambda name: name in {*self, *self._for_python, *refused})

    def __iter__(self) -> Iterator[str]:
        return iter(self.classes)

    def register(self, *classes: type[C]) -> None:
        self.classes.update({cls.model_fields["type"].default: cls for cls in classes})

    def register_for_python(self, cls: type[C]) -> None:
        """One that is made of Python functions, so that no list of names offers it."""
        self._for_python[cls.model_fields["type"].default] = cls

    def field(self) -> tuple[Any, ...]:
        """The annotations of a key that holds one of these components."""
        return (
            PlainValidator(self.parse),
            PlainSerializer(lambda component: component.to_dict()),
            WithJsonSchema({"component": self.kind}),
        )

    def parse(self, given: Any) -> C:
        """A component from a bare name, a mapping with `type`, or itself."""
        if isinstance(given, (*self.classes.values(), *self._for_python.values())):
            return cast(C, given)
        if isinstance(given, Component) and given.extends == self.kind:
            if type(given) is not self._plugin(given.type):
                raise invalid(
                    f"{type(given).__name__} is not the {self.kind} that the name {given.type!r} "
                    "stands for. Install its package, or pass it to `extension.register`."
                )
            return given
        if isinstance(given, str):
            return self._class(given).model_validate({})
        if isinstance(given, Mapping) and isinstance(given.get("type"), str):
            return self._class(given["type"], "type").model_validate(given)
        raise invalid(
            f"Each {self.kind} is a name, or a mapping with `type`, not {given!r:.80}. "
            + suggest("", self.classes)
        )

    def _class(self, name: str, *key: str) -> type[C]:
        if cls := self.classes.get(name) or self._for_python.get(name) or self._plugin(name, *key):
            return cls
        if name in self.refused:
            raise invalid(self.refused[name], *key)
        nearest = suggest(name, [*self.classes, *self.plugins.names()])
        nearest += " If it is a plug-in's, install that." * (not nearest.startswith("Did"))
        raise invalid(f"Unknown {self.kind} {name!r}. {nearest}", *key)

    def _plugin(self, name: str, *key: str) -> type[C] | None:
        try:
            return self.plugins.find(name)
        except SpecError as error:
            raise invalid(str(error), *key) from None


class Summand(Component):
    """A loss or a regularizer: `+` joins them into an objective."""

    def __add__(self, other: Summand | Objective) -> Objective:
        return Objective(self) + other

    def __mul__(self, factor: float) -> Summand:
        raise SpecError(
            "Only regularizers take a factor. Divide their strengths by it instead, "
            "or give the loss `reduction='mean'`."
        )

    def __rmul__(self, factor: float) -> Summand:
        return self * factor


class Objective:
    """A sum of one loss and any regularizers, as written in Python."""

    def __init__(self, *summands: Summand) -> None:
        self.summands = summands

    def __add__(self, other: Summand | Objective) -> Objective:
        if isinstance(other, Objective):
            return Objective(*self.summands, *other.summands)
        if isinstance(other, Component) and not isinstance(other, Summand):
            raise SpecError("A constraint is not a summand. Pass it as `constraints=`.")
        return Objective(*self.summands, other) if isinstance(other, Summand) else NotImplemented

    def __mul__(self, factor: float) -> Objective:
        return Objective(*(factor * summand for summand in self.summands))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.summands))
