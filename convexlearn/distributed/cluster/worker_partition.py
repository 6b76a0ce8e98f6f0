"""The blocks of one part, with all that steps have left on them."""

import pickle
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from convexlearn.distributed.cluster.spill import Spilled
from convexlearn.remote import Step

# A pickled step, or the number of a slot to empty.
Order: TypeAlias = bytes | int


def decoded(orders: Sequence[Order]) -> list[Step | int]:
    return [order if isinstance(order, int) else pickle.loads(order) for order in orders]


def joined(steps: Sequence[Step | int], answers: Iterable[Any]) -> Any:
    """The sum of answers to the last step. None stands for no rows."""
    last = steps[-1]
    given = (answer for answer in answers if answer is not None)
    assert isinstance(last, Step) and last.add is not None
    first = next(given, None)
    return reduce(last.add, given, first)


class Holding:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blocks: list[dict[int, Any] | Spilled] = []
        # How many orders it has carried out, and the memory set aside for it.
        self.done = self.resident = 0

    def take(self, first: Any, is_spilled: bool) -> None:
        """One more block, with this in slot 0."""
        values = {0: first}
        own = self.folder / str(len(self.blocks))
        self.blocks.append(Spilled(own, values) if is_spilled else values)

    def visit(self, steps: Sequence[Step | int], mapping: Callable[..., Any] = map) -> Any:
        """Each block takes all the steps in turn, while it is in cache."""

        def on(block: dict[int, Any] | Spilled) -> Any:
            found = None
            opened = block.opened() if isinstance(block, Spilled) else nullcontext(block)
            with opened as values, np.errstate(all="ignore"):
                for step in steps:
                    found = values.pop(step, None) if isinstance(step, int) else step.run(values)
            return found

        # A visit that fails halfway leaves blocks that no later one may use.
        done = self.done
        self.done = -1
        answer = joined(steps, mapping(on, self.blocks))
        self.done = done + len(steps)
        return answer

    def release(self) -> None:
        self.blocks = []
        shutil.rmtree(self.folder, ignore_errors=True)
