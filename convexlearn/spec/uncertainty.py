"""The `uncertainty` section."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convexlearn.component import Component, Registry

if TYPE_CHECKING:
    from convexlearn.spec.spec import Spec


class Method(Component):
    def check(self, spec: Spec) -> None:
        """Raise `invalid` where it does not suit the rest of the spec."""


METHODS = Registry[Method]("uncertainty", {})
