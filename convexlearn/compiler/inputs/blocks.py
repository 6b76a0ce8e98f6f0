"""Which columns each block of features takes, and which of them the kernel reads as text."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from convexlearn.errors import listing
from convexlearn.features.gaps import MissingPolicy
from convexlearn.kernels.base import Kernel
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import Spec, error_in

if TYPE_CHECKING:
    from convexlearn.compiler.inputs.dataset import Dataset


class BlockColumns(NamedTuple):
    blocks: list[Block]
    # Those of each block.
    columns: list[list[str]]
    # The spec's, with the columns named of each kernel on text, and all of those.
    kernel: Kernel | None
    texts: list[str]


def blocks_of(spec: Spec, examples: Dataset) -> BlockColumns:
    blocks = [Block()] if spec.features is None else spec.features
    columns = _columns(spec, examples, blocks)
    return BlockColumns(blocks, columns, *_share_with_kernel(spec, examples, blocks, columns))


def policy_of(spec: Spec, block: Block) -> MissingPolicy:
    return block.missing or spec.data.missing or "error"


def _columns(spec: Spec, examples: Dataset, blocks: list[Block]) -> list[list[str]]:
    """Those of each block. A column may be expanded in many, but plain in only one."""
    table = examples.table
    named = [[table.find(name) for name in block.columns or ()] for block in blocks]
    spoken_for = examples.taken.union(*named)
    plain = set[str]()
    targets = _target_names(examples)
    for index, block in enumerate(blocks):
        left_out = {table.find(name) for name in block.exclude or ()}
        if block.columns is None:
            named[index], left_out = list(table.names), left_out | spoken_for
        if left_out:
            named[index] = [name for name in named[index] if name not in left_out]
        # Wide data have too many columns to look at one by one for no reason.
        has_target = not targets.isdisjoint(named[0])
        if (
            len(blocks) == 1
            and block.columns is None
            and table.has_distinct_names
            and not has_target
        ):
            break
        seen = set[str]() if block.steps() else plain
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


def _share_with_kernel(
    spec: Spec, examples: Dataset, blocks: list[Block], columns: list[list[str]]
) -> tuple[Kernel | None, list[str]]:
    """Take from `columns` those that the kernel reads as text or has no use for."""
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
            if not block.steps() and name not in wanted and not table.is_numeric(name)
        ]
        if leaf.columns is None and len(names) != 1:
            found = f"{listing(names)} are all text" if names else "no feature is text"
            message = f"The {leaf.type} kernel reads text, and {found}. Name its `columns`."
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
        read_as_text = set() if block.steps() else set(texts) - wanted
        unused = [] if takes_all else [n for n in names if n not in wanted | read_as_text]
        if unused and block.columns is not None:
            table.warn(f"No kernel names the features {listing(unused)}, so they are unused.")
        dropped = read_as_text.union(unused)
        names[:] = [name for name in names if name not in dropped]
    return kernel, list(dict.fromkeys(texts))
