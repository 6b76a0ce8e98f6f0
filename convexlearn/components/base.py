"""A section that is chosen by its `type`, and sums of them as written in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

from pydantic import (
    PrivateAttr,
    ValidationError,
    model_validator,
)

from convexlearn.components.choices import AUTO, Choice, as_written, choice_in
from convexlearn.components.section import Section
from convexlearn.components.values import invalid
from convexlearn.errors import SpecError


class Component(Section):
    """A section chosen by its `type`, such as a loss, a regularizer or a kernel."""

    type: str
    # The parameters that cross-validation is to choose. Meanwhile each has its first value.
    _choices: dict[str, Choice] = PrivateAttr(default_factory=dict)
    # The parameters that are `auto` by default, and are then estimated from the training rows.
    # Until then they are open choices too, though not cross-validation's.
    estimable: ClassVar[tuple[str, ...]] = ()
    # The kind of component that a plug-in is, such as "loss". It is None for a built-in one.
    extends: ClassVar[str | None] = None
    # Whether it is a term that the user wrote in CVXPY.
    is_written_in_cvxpy: ClassVar[bool] = False

    @classmethod
    def plugin_name(cls) -> Any:
        """Return the name by which a spec asks for this class."""
        return cls.model_fields["type"].default

    @model_validator(mode="wrap")
    @classmethod
    def _with_choices(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """Validate the keys, and set aside those that offer several values to tune among.

        Whatever is valid as a value is taken as one, and not as a choice.
        """
        try:
            return validate(given)
        except ValidationError:
            if not (choices := cls._choices_in(given)):
                raise
        first_values = {
            key: 1.0 if choice == AUTO else choice[0] for key, choice in choices.items()
        }
        # Nested components are built once, and not again for each value.
        first = cls.model_validate({**given, **first_values})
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
    def other_meaning_of_list(cls, key: str, given: Mapping[str, Any]) -> str | None:
        """Return how to write what a list under `key` may mean besides values to try, if anything.

        `given` holds all the keys of the component, as they were written.
        """
        return None

    @classmethod
    def _choices_in(cls, given: Any) -> dict[str, Choice]:
        """Return the choice that each key offers, for the keys that offer one."""
        if not isinstance(given, Mapping):
            return {}
        choices: dict[str, Choice] = {}
        for key, field in cls.model_fields.items():
            if key == "type":
                continue
            value = given.get(key, AUTO)
            if key in cls.estimable and isinstance(value, str) and value == AUTO:
                choices[key] = AUTO
                continue
            other_meaning = cls.other_meaning_of_list(key, given)
            try:
                if choice := choice_in(key, given.get(key), field.annotation, other_meaning):
                    choices[key] = choice
            except ValueError as error:
                raise invalid(str(error), key) from None
        return choices

    def _offered(self) -> dict[str, Any]:
        """Return the open choices as a spec would write them."""
        return {key: as_written(choice) for key, choice in self._choices.items()}

    def _scaled(self, key: str, factor: float) -> Self:
        """Return a copy with the parameter `key` multiplied by `factor`."""
        if key in self._choices:
            raise SpecError(f"The `{key}` of `{self.type}` is to be tuned. Leave the factor out.")
        return type(self)(**{**dict(self), **self._offered(), key: getattr(self, key) * factor})

    def to_dict(self) -> dict[str, Any]:
        """Return the keys as YAML would hold them, with every parameter spelt out."""
        return self.model_dump(exclude_none=True) | self._offered()

    def formula(self) -> str:
        """Return the mathematical formula, with the parameters filled in."""
        raise NotImplementedError


def components_in(
    section: Section, at: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], Component]]:
    """Yield each component within a section, with its key, in the order of the keys."""
    if isinstance(section, Component):
        yield at, section
    for key, value in vars(section).items():
        if type(value) is list and value and isinstance(value[0], Section):
            for index, item in enumerate(value):
                yield from components_in(item, (*at, key, index))
        elif value is not None and isinstance(value, Section):
            yield from components_in(value, (*at, key))


def estimated_in(section: Section) -> list[tuple[str | int, ...]]:
    """Return the keys of the parameters within a section that are still to be estimated."""
    return [
        (*at, key)
        for at, component in components_in(section)
        for key in component.estimable
        if component._choices.get(key) == AUTO
    ]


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
