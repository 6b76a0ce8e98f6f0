"""What a model keeps in order to say how sure it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.model.layouts.base import Decoded

if TYPE_CHECKING:
    from convexlearn.model.record import Record


class Belief(ABC):
    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain data and arrays, for the model file."""

    def decoded(self, record: Record, table: Table, scores: Array, plain: Decoded) -> Decoded:
        """The predictions, given those of the fitted coefficients alone."""
        return plain
