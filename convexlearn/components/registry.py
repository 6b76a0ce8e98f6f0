"""The registry of one kind of component: a table from the names in a spec to classes.

The table gives each class as "module:Class", as an entry point does. A module is imported only
when one of its classes is asked for, so a problem loads no component that it does not use.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar, cast

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from convexlearn.components.base import Component
from convexlearn.components.plugins import Plugins
from convexlearn.components.values import invalid
from convexlearn.errors import SpecError, suggest

C = TypeVar("C", bound=Component)

_class_at = cache(resolve_name)


class Registry(Generic[C]):
    """The components of one kind, such as the losses. Iterating gives the names in `table`.

    `table` holds the built-in components that a file can name. Those in `python_only` are made of
    Python functions, so no list of names offers them. `refused` maps a name that users may try to
    the reason why there is no such component. Any other name is sought among the plug-ins.

    `foreign` maps what other libraries call a component, in lower case and with letters and digits
    only, to the way that a spec writes it. The names in `unreserved` were once free for plug-ins,
    so a plug-in that has one of them comes before the built-in component.
    """

    def __init__(
        self,
        kind: str,
        table: Mapping[str, str],
        python_only: Mapping[str, str] | None = None,
        refused: Mapping[str, str] | None = None,
        foreign: Mapping[str, str] | None = None,
        unreserved: Collection[str] = (),
    ) -> None:
        self.kind = kind
        self.refused = refused or {}
        self.plugins = Plugins(kind, self._is_reserved)
        self._foreign = foreign or {}
        self._unreserved = unreserved
        self._table = table
        self._paths = {**table, **(python_only or {})}

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def load(self, name: str) -> type[C]:
        """Return the class of a built-in component, importing its module if need be."""
        return _class_at(self._paths[name])

    @property
    def classes(self) -> dict[str, type[C]]:
        """The class of each name in the table. Asking for it imports all of their modules."""
        return {name: self.load(name) for name in self}

    def class_paths(self) -> dict[str, str]:
        """Return the "module:Class" of each built-in class by the class's name, importing none."""
        return {path.partition(":")[2]: path for path in self._paths.values()}

    def field(self) -> tuple[Any, ...]:
        """Return the annotations of a key that holds one of these components."""
        return (
            PlainValidator(self.parse),
            PlainSerializer(lambda component: component.to_dict()),
            WithJsonSchema({"component": self.kind}),
        )

    def parse(self, given: Any) -> C:
        """Return the component for a bare name, a mapping with `type`, or a component itself."""
        if isinstance(given, str):
            return self._find(given).model_validate({})
        if isinstance(given, Mapping) and isinstance(given.get("type"), str):
            return self._find(given["type"], "type").model_validate(given)
        if self._is_built_in(given):
            return cast(C, given)
        if isinstance(given, Component) and given.extends == self.kind:
            if type(given) is not self._find_plugin(given.type):
                raise invalid(
                    f"{type(given).__name__} is not the {self.kind} that the name {given.type!r} "
                    "stands for. Install its package, or pass it to `extension.register`."
                )
            return given
        raise invalid(
            f"Each {self.kind} is a name, or a mapping with `type`, not {given!r:.80}. "
            + suggest("", list(self))
        )

    def _is_reserved(self, name: str) -> bool:
        return name not in self._unreserved and (name in self._paths or name in self.refused)

    def _is_built_in(self, given: Any) -> bool:
        """Return whether this is an instance of a built-in class, without importing any."""
        ancestors = {f"{cls.__module__}:{cls.__qualname__}" for cls in type(given).__mro__}
        return not ancestors.isdisjoint(self._paths.values())

    def _find(self, name: str, *key: str) -> type[C]:
        """Return the class of this name, built in or plugged in. An error is placed at `key`."""
        is_plugged_in = name in self._unreserved and self.plugins.is_offered(name)
        if name in self._paths and not is_plugged_in:
            return self.load(name)
        if name in self.refused:
            raise invalid(self.refused[name], *key)
        if cls := self._find_plugin(name, *key):
            return cls
        if ours := self._foreign.get("".join(filter(str.isalnum, name.lower()))):
            raise invalid(f"Unknown {self.kind} {name!r}. Here that is {ours}.", *key)
        advice = suggest(name, list(dict.fromkeys([*self, *self.plugins.names()])))
        if not advice.startswith("Did"):
            advice += " If it is a plug-in's, install that."
        raise invalid(f"Unknown {self.kind} {name!r}. {advice}", *key)

    def _find_plugin(self, name: str, *key: str) -> type[C] | None:
        try:
            return self.plugins.find(name)
        except SpecError as error:
            raise invalid(str(error), *key) from None
