"""`result.uncertainty`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Uncertainty:
    method: str
