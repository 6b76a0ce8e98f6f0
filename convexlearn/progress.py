"""What a running solver says of itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    solver: str
    iteration: int
    # The solver's own estimate, not the certificate's.
    gap: float | None
