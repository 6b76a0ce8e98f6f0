"""The blocks of one partition on a worker, with the values that steps have left on them."""

import pickle
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from convexlearn.distributed.cluster.spill import SpilledBlock
from convexlearn.remote import Step

# A pickled step, or the number of a slot to empty.
Command: TypeAlias = bytes | int


def decode_commands(commands: Sequence[Command]) -> list[Step | int]:
    """Return the commands with their steps unpickled."""
    return [each if isinstance(each, int) else pickle.loads(each) for each in commands]


def sum_answers(steps: Sequence[Step | int], answers: Iterable[Any]) -> Any:
    """Return the sum of the answers to the last step. None stands for no rows."""
    last = steps[-1]
    assert isinstance(last, Step) and last.add is not None
    given = (answer for answer in answers if answer is not None)
    first = next(given, None)
    return reduce(last.add, given, first)


class WorkerPartition:
    """A partition's blocks, each in memory or spilled to a folder of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blocks: list[dict[int, Any] | SpilledBlock] = []
        self.n_commands_run = 0
        # The memory that is set aside for the blocks that are not spilled.
        self.resident_bytes = 0

    def add_block(self, first_value: Any, is_spilled: bool) -> None:
        """Add a block that has this value in slot 0."""
        values = {0: first_value}
        if is_spilled:
            self.blocks.append(SpilledBlock(self.folder / str(len(self.blocks)), values))
        else:
            self.blocks.append(values)

    def run(self, steps: Sequence[Step | int], map_blocks: Callable[..., Any] = map) -> Any:
        """Run the steps on every block, and return the sum of the answers to the last.

        Each block takes all the steps in turn, while it is in cache.
        """

        def run_on(block: dict[int, Any] | SpilledBlock) -> Any:
            answer = None
            opened = block.opened() if isinstance(block, SpilledBlock) else nullcontext(block)
            with opened as values, np.errstate(all="ignore"):
                for step in steps:
                    answer = values.pop(step, None) if isinstance(step, int) else step.run(values)
            return answer

        # A run that fails halfway leaves blocks that no later one may use.
        n_before = self.n_commands_run
        self.n_commands_run = -1
        total = sum_answers(steps, map_blocks(run_on, self.blocks))
        self.n_commands_run = n_before + len(steps)
        return total

    def release(self) -> None:
        """Free the blocks' memory and files."""
        self.blocks = []
        shutil.rmtree(self.folder, ignore_errors=True)
