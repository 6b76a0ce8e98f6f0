"""Classes that other packages offer through entry points, in groups such as `convexlearn.losses`.

The installed packages are searched only for a name that is not built in, or to list all names, and
a plug-in is imported only when it is named or listed.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from convexlearn.errors import ConvexLearnError, ConvexLearnWarning, SpecError

# By kind.
PLUGINS: dict[str, "Plugins"] = {}


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(".: ")


def _package(point: Any) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.module


@contextmanager
def plugin_errors(kind: str, name: str) -> Iterator[None]:
    """An error within is the plug-in's."""
    try:
        yield
    except ConvexLearnError:
        raise
    except Exception as error:
        message = f"The plug-in {kind} {name!r} failed with {_cause(error)}. Tell its authors."
        raise SpecError(message) from error


class Plugins:
    """Those of one kind. A class says which it is in `extends`, and its name in `plugin_name`."""

    def __init__(self, kind: str, is_taken: Callable[[str], bool]) -> None:
        self.kind = kind
        self._is_taken = is_taken
        self.group = f"convexlearn.{kind}{'es' if kind.endswith('s') else 's'}"
        self.loaded: dict[str, Any] = {}
        # The name and version of the package that each came from.
        self.packages: dict[str, str] = {}
        PLUGINS[kind] = self

    def _offers(self) -> dict[str, list[Any]]:
        from importlib.metadata import distributions

        found: dict[str, list[Any]] = {}
        seen = set()
        # One at a time, so that a damaged package hides no other.
        for package in distributions():
            try:
                points = package.entry_points.select(group=self.group)
                if not points or package.name in seen:
                    continue
            except Exception as error:
                if self.group in (package.read_text("entry_points.txt") or ""):
                    message = f"The entry points of {package.name} are damaged: {_cause(error)}."
                    warnings.warn(f"{message} Reinstall it.", ConvexLearnWarning, stacklevel=2)
                continue
            seen.add(package.name)
            for point in points:
                found.setdefault(point.name, []).append(point)
        return found

    def names(self) -> list[str]:
        """This imports none of them."""
        return sorted(name for name in {*self.loaded, *self._offers()} if not self._is_taken(name))

    def find(self, name: str) -> Any:
        """None if nothing offers it. Raises SpecError if what offers it is broken."""
        if name not in self.loaded and not self._is_taken(name):
            self._load(name, self._offers().get(name, []))
        return self.loaded.get(name)

    def everything(self) -> dict[str, Any]:
        """With a warning for each that cannot be used."""
        for name, points in self._offers().items():
            try:
                if name not in self.loaded:
                    self._load(name, points)
            except SpecError as error:
                warnings.warn(str(error), ConvexLearnWarning, stacklevel=2)
        return dict(sorted(self.loaded.items()))

    def add(self, cls: Any) -> None:
        """One that no package offers."""
        name = cls.plugin_name()
        if reason := self._obstacle(name, cls):
            raise SpecError(f"The {self.kind} {cls.__name__} cannot be registered: {reason}.")
        self.loaded[name] = cls
        self.packages.pop(name, None)

    def _load(self, name: str, points: list[Any]) -> None:
        if not points:
            return
        packages = " and ".join(sorted(map(_package, points)))
        title = f"The {self.kind} {name!r} of {packages} cannot be used"
        if len({point.value for point in points}) > 1:
            raise SpecError(f"{title}: the name is offered more than once. Uninstall all but one.")
        try:
            cls = None if self._is_taken(name) else points[0].load()
            reason = self._obstacle(name, cls)
        except (Exception, SystemExit) as error:
            reason = f"importing {points[0].value} failed with {_cause(error)}"
        if reason:
            raise SpecError(f"{title}: {reason}. Upgrade or uninstall that package.")
        self.loaded[name], self.packages[name] = cls, _package(points[0])

    def _obstacle(self, name: str, cls: Any) -> str | None:
        if self._is_taken(name):
            return f"the name {name!r} is convexlearn's own"
        if not isinstance(cls, type) or getattr(cls, "extends", None) != self.kind:
            return f"it is no subclass of convexlearn.extension.{self.kind.capitalize()}"
        key = "name" if self.kind == "solver" else "type"
        if not isinstance(own := cls.plugin_name(), str) or not own or own != own.lower():  # type: ignore[attr-defined]
            return f"its `{key}` must be set to a name in lower case"
        if own != name:
            return f"its `{key}` is {own!r}, and must be the entry point's name"
        if lacking := sorted(getattr(cls, "__abstractmethods__", ())):
            return f"it does not define {', '.join(lacking)}"
        return None
