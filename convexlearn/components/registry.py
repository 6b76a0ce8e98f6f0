"""The registries that give components their names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar, cast

from pydantic import (
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from convexlearn.components.base import Component
from convexlearn.components.plugins import Plugins
from convexlearn.components.values import invalid
from convexlearn.errors import SpecError, suggest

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
