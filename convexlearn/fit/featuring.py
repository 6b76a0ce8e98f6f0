"""Which columns become which features, and fitting those on the training rows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.data import Table
from convexlearn.errors import DataError, SpecError
from convexlearn.expansions.base import MOST_FEATURES, Generator, Learner, Setting
from convexlearn.features.columns import IDENTIFIER, Columns, Source, fit_columns
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import Features, Part, joined
from convexlearn.fit.blocks import blocks_of, policy_of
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
    table, (blocks, columns, kernel, texts) = examples.table, blocks_of(spec, examples)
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
            plain += [_source(spec, block, names)] * bool(names)
        elif names:
            add_plain()
            with blaming(spec, "features", index, "expand"), _naming_identifiers(table, names):
                part, matrix, its_learner = _fit_block(spec, examples, block, names, index)
            add(part, matrix)
            if (width := sum(each.shape[1] for each in matrices)) > MOST_FEATURES:
                message = f"The blocks give {width:,} features, over {MOST_FEATURES:,}. Use fewer."
                raise error_in(spec, message, "features", index)
            learner = learner or its_learner
    add_plain()
    features = Features(parts, texts, table.array_width, table.first_index)
    if not features.are_columns and len(set(features.names)) < len(features.names):
        ((twice, _),) = Counter(features.names).most_common(1)
        raise DataError(
            f"{table.source}: two features would be named {twice!r}. Leave its column out of one "
            "of the blocks that give this feature, or rename a column that has this name."
        )
    return Featured(features, joined(matrices, table.n_rows), kernel, learner)


def _source(spec: Spec, block: Block, names: list[str]) -> Source:
    return Source(names, block.standardize, block.is_categorical, policy_of(spec, block))


@contextmanager
def _naming_identifiers(table: Table, names: list[str]) -> Iterator[None]:
    """An error ends the run before any warning is shown, and an identifier is its likely cause."""
    try:
        yield
    except SpecError as error:
        said = [warning for warning in table.warnings if IDENTIFIER in warning]
        said = [warning for warning in said if any(f"column {n!r} has" in warning for n in names)]
        raise SpecError(" ".join([str(error), *said[:1]]), error.key) from None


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
        sources = [_source(spec, block, names)]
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
