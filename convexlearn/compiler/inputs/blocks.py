"""Which columns each block of features takes, and which of them the kernel reads as text."""

from __future__ import annotations

from typing import NamedTuple

from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.errors import listing
from convexlearn.features.gaps import MissingPolicy
from convexlearn.kernels.base import Kernel
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import Spec, error_in


class BlockColumns(NamedTuple):
    """A spec's blocks of features, with the columns of the data that each one takes."""

    blocks: list[Block]
    # The columns of each block.
    columns: list[list[str]]
    # The spec's kernel, in which every kernel on text names its columns.
    kernel: Kernel | None
    # All the columns that the kernel reads as text.
    texts: list[str]


def blocks_of(spec: Spec, examples: Dataset) -> BlockColumns:
    """Divide the data's columns among the spec's blocks and its kernel."""
    blocks = [Block()] if spec.features is None else spec.features
    columns = _columns(spec, examples, blocks)
    kernel, texts = _assign_to_kernel(spec, examples, blocks, columns)
    return BlockColumns(blocks, columns, kernel, texts)


def policy_of(spec: Spec, block: Block) -> MissingPolicy:
    """Return what is done about missing values in a block's columns."""
    return block.missing or spec.data.missing or "error"


def by_factors(block: Block) -> list[Block]:
    """Return the blocks under `by`, which share the block's policy unless they have their own."""
    return [
        factor.model_copy(update={"missing": factor.missing or block.missing})
        for factor in block.by or ()
    ]


def _columns(spec: Spec, examples: Dataset, blocks: list[Block]) -> list[list[str]]:
    """Return the columns of each block. One may be expanded in many, but plain in only one."""
    table = examples.table
    named = [[table.find(name) for name in block.columns or ()] for block in blocks]
    spoken_for = examples.taken.union(*named)
    plain = set[str]()
    targets = _target_names(examples)
    for index, block in enumerate(blocks):
        left_out = {table.find(name) for name in block.exclude or ()}
        by = set(map(table.find, block.by_columns))
        if by & targets:
            message = f"The column {min(by & targets)!r} is the target, so it cannot be a feature."
            raise error_in(spec, message, "features", index, "by")
        if block.columns is None:
            named[index] = list(table.names)
            left_out |= spoken_for | by
        if left_out:
            named[index] = [name for name in named[index] if name not in left_out]
        # Wide data have too many columns to look at one by one for no reason.
        takes_the_rest = len(blocks) == 1 and block.columns is None
        if takes_the_rest and table.has_distinct_names and targets.isdisjoint(named[0]):
            break
        seen = plain if block.is_plain else set[str]()
        for name in named[index]:
            if name in seen:
                table.find(name)  # Raises if it is the data that holds the name twice.
                message = f"The column {name!r} is a feature already. Name it once."
                raise error_in(spec, message, "features", index, "columns")
            if name in targets:
                message = f"The column {name!r} is the target, so it cannot be a feature."
                raise error_in(spec, message, "features", index, "columns")
            seen.add(name)
    return named


def _target_names(examples: Dataset) -> set[str]:
    """Return those of the targets that are columns of the main table."""
    return {t.name for t in examples.targets if t.table.source == examples.table.source}


def _assign_to_kernel(
    spec: Spec, examples: Dataset, blocks: list[Block], columns: list[list[str]]
) -> tuple[Kernel | None, list[str]]:
    """Return the kernel with its text columns named, and a list of those columns.

    They are removed from `columns` in place, and so are the columns that no kernel uses.
    """
    kernel = spec.kernel
    table = examples.table
    if kernel is None or not kernel.leaves():
        return kernel, []
    numeric = [leaf for leaf in kernel.leaves() if not leaf.takes_text]
    asked = [name for leaf in numeric for name in leaf.columns or ()]
    wanted = {table.find(name) for name in asked if table.has(name)}

    def with_columns(leaf: Kernel) -> Kernel:
        if not leaf.takes_text:
            return leaf
        names = leaf.columns or [
            name
            for block, names in zip(blocks, columns, strict=True)
            for name in names
            if block.is_plain and name not in wanted and not table.is_numeric(name)
        ]
        if leaf.columns is None and len(names) != 1:
            cause = f"{listing(names)} are all text" if names else "no feature is text"
            message = f"The {leaf.type} kernel reads text, and {cause}. Name its `columns`."
            raise error_in(spec, message, "kernel")
        names = list(map(table.find, names))
        if taken := [name for name in names if name in _target_names(examples)]:
            message = f"The column {taken[0]!r} is the target. Name another."
            raise error_in(spec, message, "kernel", "columns")
        return leaf.model_copy(update={"columns": names})

    kernel = kernel.with_leaves(with_columns)
    texts = [name for leaf in kernel.leaves() if leaf.takes_text for name in leaf.columns or ()]
    takes_all = not all(leaf.columns for leaf in numeric) or not all(map(table.has, asked))
    for block, names in zip(blocks, columns, strict=True):
        read_as_text = set(texts) - wanted if block.is_plain else set()
        unused = [] if takes_all else [n for n in names if n not in wanted | read_as_text]
        if unused and block.columns is not None:
            table.warn(f"No kernel names the features {listing(unused)}, so they are unused.")
        dropped = read_as_text.union(unused)
        names[:] = [name for name in names if name not in dropped]
    return kernel, list(dict.fromkeys(texts))
