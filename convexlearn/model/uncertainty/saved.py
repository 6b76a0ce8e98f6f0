"""A belief, back from the model file."""

from typing import Any

from convexlearn.model.record import Record


def with_belief(record: Record, state: dict[str, Any] | None) -> Record:
    return record
