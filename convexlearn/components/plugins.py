"""Classes that other packages offer through entry points, in groups such as `convexlearn.losses`.

The installed packages are searched only for a name that is not built in, or to list all names, and
a plug-in is imported only when it is named or listed.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from convexlearn.errors import ConvexLearnError, ConvexLearnWarning, SpecError

# The plug-ins of each kind, such as "loss" or "solver".
PLUGINS: dict[str, "Plugins"] = {}


def _cause(error: BaseException) -> str:
    """Return an exception's type and message, shortened to fit in a sentence."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(".: ")


def _package(point: Any) -> str:
    """Return the name and version of the package that offers an entry point."""
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.module


@contextmanager
def plugin_errors(kind: str, name: str) -> Iterator[None]:
    """Turn any foreign exception raised within into a SpecError that blames the plug-in."""
    try:
        yield
    except ConvexLearnError:
        raise
    except Exception as error:
        message = f"The plug-in {kind} {name!r} failed with {_cause(error)}. Tell its authors."
        raise SpecError(message) from error


class Plugins:
    """The plug-ins of one kind.

    A class states its kind in `extends`, and its name in `plugin_name`. `is_taken` tells the names
    that no plug-in may have.
    """

    def __init__(self, kind: str, is_taken: Callable[[str], bool]) -> None:
        self.kind = kind
        self._is_taken = is_taken
        self.group = f"convexlearn.{kind}{'es' if kind.endswith('s') else 's'}"
        self.loaded: dict[str, Any] = {}
        # The name and version of the package that each came from.
        self.packages: dict[str, str] = {}
        # The names that were installed, for the import path on which they were last sought.
        self._installed: tuple[list[str], set[str]] | None = None
        PLUGINS[kind] = self

    def _offers(self) -> dict[str, list[Any]]:
        """Return the installed entry points of this group, by name."""
        from importlib.metadata import distributions

        offers: dict[str, list[Any]] = {}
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
                offers.setdefault(point.name, []).append(point)
        return offers

    def names(self) -> list[str]:
        """Return the names of the plug-ins, without importing any."""
        return sorted(name for name in {*self.loaded, *self._offers()} if not self._is_taken(name))

    def is_offered(self, name: str) -> bool:
        """Return whether some plug-in has this name. The packages are searched only once."""
        if self._installed is None or self._installed[0] != sys.path:
            self._installed = sys.path.copy(), set(self._offers())
        return name in self.loaded or name in self._installed[1]

    def find(self, name: str) -> Any:
        """Return the class of this name, or None if nothing offers it.

        Raises SpecError if what offers it is broken.
        """
        if name not in self.loaded and not self._is_taken(name):
            self._load(name, self._offers().get(name, []))
        return self.loaded.get(name)

    def load_all(self) -> dict[str, Any]:
        """Return every usable class by name, with a warning for each that cannot be used."""
        for name, points in self._offers().items():
            try:
                if name not in self.loaded:
                    self._load(name, points)
            except SpecError as error:
                warnings.warn(str(error), ConvexLearnWarning, stacklevel=2)
        return dict(sorted(self.loaded.items()))

    def add(self, cls: Any) -> None:
        """Register a class that no package offers."""
        name = cls.plugin_name()
        if reason := self._why_unusable(name, cls):
            raise SpecError(f"The {self.kind} {cls.__name__} cannot be registered: {reason}.")
        self.loaded[name] = cls
        self.packages.pop(name, None)

    def _load(self, name: str, points: list[Any]) -> None:
        """Import and check the class that these entry points offer, if there are any."""
        if not points:
            return
        packages = " and ".join(sorted(map(_package, points)))
        title = f"The {self.kind} {name!r} of {packages} cannot be used"
        if len({point.value for point in points}) > 1:
            raise SpecError(f"{title}: the name is offered more than once. Uninstall all but one.")
        try:
            cls = None if self._is_taken(name) else points[0].load()
            reason = self._why_unusable(name, cls)
        except (Exception, SystemExit) as error:
            reason = f"importing {points[0].value} failed with {_cause(error)}"
        if reason:
            raise SpecError(f"{title}: {reason}. Upgrade or uninstall that package.")
        self.loaded[name] = cls
        self.packages[name] = _package(points[0])

    def _why_unusable(self, name: str, cls: Any) -> str | None:
        """Return why the class cannot be the plug-in of this name, or None if it can."""
        if self._is_taken(name):
            return f"the name {name!r} is convexlearn's own"
        if not isinstance(cls, type) or getattr(cls, "extends", None) != self.kind:
            return f"it is no subclass of convexlearn.extension.{self.kind.capitalize()}"
        key = "name" if self.kind == "solver" else "type"
        declared = cls.plugin_name()  # type: ignore[attr-defined]
        if not isinstance(declared, str) or not declared or declared != declared.lower():
            return f"its `{key}` must be set to a name in lower case"
        if declared != name:
            return f"its `{key}` is {declared!r}, and must be the entry point's name"
        if missing := sorted(getattr(cls, "__abstractmethods__", ())):
            return f"it does not define {', '.join(missing)}"
        return None
