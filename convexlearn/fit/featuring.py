"""Which columns become which features, and fitting those on the training rows."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.errors import DataError, listing
from convexlearn.expansions.base import Generator, Learner, Setting
from convexlearn.features.columns import Columns, Source, fit_columns
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features, Part, joined
from convexlearn.fit.examples import Examples
from convexlearn.fit.forms import (
    boosting_strengths,
    obstacle_to_representer,
    prefers_written_stumps,
)
from convexlearn.kernels.base import Kernel
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import Spec, blaming, error_in


class Featured(NamedTuple):
    features: Features
    # On the training rows, without those that the learner supplies.
    matrix: Array | SparseMatrix
    # The spec's, with the columns named of each kernel on text.
    kernel: Kernel | None
    learner: Learner | None


def fit_features(spec: Spec, examples: Examples) -> Featured:
    table, blocks = examples.table, [Block()] if spec.features is None else spec.features
    columns = _columns(spec, examples, blocks)
    kernel, texts = _share_with_kernel(spec, examples, blocks, columns)
    parts: list[Part] = []
    matrices, learner, plain = [], None, list[Source]()

    def add(part: Part, matrix: Array | SparseMatrix) -> None:
        parts.append(part)
        matrices.append(matrix)

    def add_plain() -> None:
        if plain:
            add(*_fit_columns(spec, examples, plain, True, _may_be_by_column(spec, blocks)))
            plain.clear()

    for index, (block, names) in enumerate(zip(blocks, columns, strict=True)):
        if not block.steps():
            plain += [Source(names, block.standardize, block.is_categorical)] * bool(names)
        elif names:
            add_plain()
            with blaming(spec, "features", index, "expand"):
                part, matrix, its_learner = _fit_block(spec, examples, block, names, index)
            add(part, matrix)
            learner = learner or its_learner
    add_plain()
    features = Features(parts, texts, len(table.names) if table.positional else None)
    if not features.are_columns and len(set(features.names)) < len(features.names):
        ((twice, _),) = Counter(features.names).most_common(1)
        raise DataError(
            f"{table.source}: two features would be named {twice!r}. Leave its column out of one "
            "of the blocks that give this feature, or rename a column that has this name."
        )
    return Featured(features, joined(matrices, table.n_rows), kernel, learner)


def _columns(spec: Spec, examples: Examples, blocks: list[Block]) -> list[list[str]]:
    """Those of each block. A column may be expanded in many, but plain in only one."""
    table = examples.table
    named = [[table.find(name) for name in block.columns or ()] for block in blocks]
    spoken_for, plain = examples.taken.union(*named), set[str]()
    for index, block in enumerate(blocks):
        left_out = {table.find(name) for name in block.exclude or ()}
        if block.columns is None:
            named[index], left_out = list(table.names), left_out | spoken_for
        if left_out:
            named[index] = [name for name in named[index] if name not in left_out]
        # Wide data have too many columns to look at one by one for no reason.
        has_target = any(
            _is_target(examples, t.name) and t.name in named[0] for t in examples.targets
        )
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
            if _is_target(examples, name):
                message = f"The column {name!r} is the target, so it cannot be a feature."
                raise error_in(spec, message, "features", index, "columns")
            seen.add(name)
    return named


def _is_target(examples: Examples, name: str) -> bool:
    return any(t.table.source == examples.table.source and name == t.name for t in examples.targets)


def _share_with_kernel(
    spec: Spec, examples: Examples, blocks: list[Block], columns: list[list[str]]
) -> tuple[Kernel | None, list[str]]:
    """Take from `columns` those that the kernel reads as text or has no use for."""
    kernel, table = spec.kernel, examples.table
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
        if taken := [name for name in names if _is_target(examples, name)]:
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
            table.warnings.append(
                f"No kernel names the features {listing(unused)}, so they are unused."
            )
        dropped = read_as_text.union(unused)
        names[:] = [name for name in names if name not in dropped]
    return kernel, list(dict.fromkeys(texts))


def _may_be_by_column(spec: Spec, blocks: list[Block]) -> bool:
    """Whether a CSC matrix can go to the solvers as it is. Those that select features prefer it."""
    is_linear = spec.kernel is None and not spec.has_oracle and spec.outputs.task is None
    is_plain = not any(block.steps() for block in blocks)
    return is_linear and is_plain and obstacle_to_representer(spec) is not None


def _fit_columns(
    spec: Spec, examples: Examples, sources: list[Source], baselines: bool, as_stored: bool = False
) -> tuple[Columns, Array | SparseMatrix]:
    def has_baseline(column: str) -> bool:
        return baselines and _has_baseline(spec, column)

    return fit_columns(
        examples.table, sources, examples.weight, has_baseline, spec.intercept, as_stored
    )


def _fit_block(
    spec: Spec, examples: Examples, block: Block, names: list[str], index: int
) -> tuple[Expanded, Array | SparseMatrix, Learner | None]:
    steps = block.steps()
    if steps[0].takes_text:
        part = Expanded(Columns(names), index, steps, [])
        X = part.read(examples.table)
    else:
        sources = [Source(names, block.standardize, block.is_categorical)]
        inputs, X = _fit_columns(spec, examples, sources, steps[0].keeps_levels)
        part, X = Expanded(inputs, index, steps, []), inputs.standardised(X)
    random, room = np.random.default_rng([spec.seed, index]), spec.solve.memory * 1e9
    baseline = all(_has_baseline(spec, name) for name in names)
    setting, last = (
        Setting([], examples.weight, random, baseline, room, examples.table.places),
        steps[-1],
    )
    part, X = part.fitted(X, setting, len(steps) - 1)
    if isinstance(last, Generator) and boosting_strengths(spec) is not None:
        learner = last.learner(X, replace(setting, inputs=part.features))
        if not prefers_written_stumps(spec, last, learner, len(examples.weight)):
            nothing = learner.state(np.zeros(0, np.intp))
            return part.with_state(nothing), np.zeros((len(examples.weight), 0)), learner
    return *part.fitted(X, setting, len(steps)), None


def _has_baseline(spec: Spec, column: str) -> bool:
    """Without a regularizer, all the levels of a column would duplicate the intercept."""

    def covers(names: list[str] | None) -> bool:
        spellings = (column.casefold(), column.casefold().removeprefix("x"))
        return names is None or any(
            name.casefold() in spellings or name.casefold().startswith(f"{spellings[0]}=")
            for name in names
        )

    is_linear = spec.kernel is None or spec.kernel.type == "linear"
    covered = any(covers(each.covered()) for each in spec.regularizer)
    return spec.intercept and is_linear and not covered
