"""Compiling: a spec and its data become a problem, with all that is needed to read its answer."""

import time
from dataclasses import dataclass, replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Indices
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features, Source, fit_features
from convexlearn.fit.examples import Examples, Given, load_test, load_training, split, with_names
from convexlearn.fit.formulation import Sample, formulate
from convexlearn.fit.targets import encode, fit_head, is_two_sided, kind_of
from convexlearn.model.head import Head, Kind
from convexlearn.model.scoring import Inputs, inputs_of, outputs_of
from convexlearn.problem.completion import Completion
from convexlearn.problem.terms import Problem
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import Spec, error_in
from convexlearn.spec.tables import Role

MOST_COEFFICIENTS = 100_000_000


@dataclass(frozen=True)
class Task:
    spec: Spec
    # A large partly observed matrix is never formed, so it cannot have the usual shape.
    posed: Problem | Completion
    coordinates: Coordinates
    features: Features
    head: Head
    training: Examples
    # "train", and "test" where there are test rows.
    samples: dict[str, Sample]
    warnings: list[str]
    timings: dict[str, float]

    @property
    def problem(self) -> Problem:
        assert isinstance(self.posed, Problem)
        return self.posed

    def features_of(self, columns: Indices) -> Indices:
        """The feature that each of these columns of the problem belongs to; −1 for an intercept."""
        places = self.coordinates.places()
        features = np.full(places.size + self.head.n_outputs, -1)
        features[places] = np.arange(len(places))[:, None]
        return features[columns]

    def names_of(self, columns: Indices) -> list[str]:
        """Their names, each once."""
        names = [*self.features.names, "(intercept)"]
        return [names[j] for j in dict.fromkeys(self.features_of(columns).tolist())]


def compile_task(spec: Spec, given: Given) -> Task:
    started = time.perf_counter()
    spec, given = with_names(spec, given)
    training, test = load_training(spec, given), load_test(spec)
    kind = kind_of(spec, training)
    if spec.data.holdout is not None:
        training, test = split(spec, training, _strata(spec, training, kind))
    head = fit_head(spec, training, kind)
    features, inputs = _fit_inputs(spec, training, head)
    if head.key is not None:
        table, used = training.table, {head.key, *features.columns}
        head = replace(head, layout=[n for n in table.names if table.positional or n in used])

    def sample(examples: Examples, its_inputs: Inputs) -> Sample:
        y = encode(spec, examples.targets, head)
        return Sample(its_inputs, y, examples.weight, examples.offsets())

    samples = {"train": sample(training, inputs)}
    if test is not None:
        samples["test"] = sample(test, inputs_of(features, head, test.table))
    loaded = time.perf_counter()
    with parallel.threads(*threaded_shape(head, inputs)):
        posed, coordinates = formulate(spec, head, samples["train"], features, training.table)
    tables = [t for e in (training, test) if e is not None for t in (e.table, e.targets[0].table)]
    warnings = list(dict.fromkeys(warning for table in tables for warning in table.warnings))
    warnings += spec.loss.cautions()
    timings = {"load": loaded - started, "compile": time.perf_counter() - loaded}
    return Task(spec, posed, coordinates, features, head, training, samples, warnings, timings)


def threaded_shape(head: Head, inputs: Inputs) -> tuple[int, int]:
    """The shape that our threads share. Many outputs are one block, left to those of BLAS."""
    return inputs.matrix.shape if head.kind == "single" else (0, 0)


def _strata(spec: Spec, examples: Examples, kind: Kind) -> list[Role]:
    """The columns whose every level must keep some rows in training."""
    if kind == "tasks" and examples.key is not None:
        return [examples.key]
    two_sided = kind in ("single", "targets") and is_two_sided(spec, examples.targets[0])
    return examples.targets if kind == "classes" or two_sided else []


def _fit_inputs(spec: Spec, examples: Examples, head: Head) -> tuple[Features, Inputs]:
    table = examples.table
    if head.kind == "matrix":
        if spec.features is not None:
            raise error_in(spec, "A matrix has only rows and columns. Remove this key.", "features")
        others = [name for name in table.names if name not in examples.taken]
        if spec.outputs.row is None and len(others) == 1:
            name = others[0]
        elif spec.outputs.row is None or (name := table.find(spec.outputs.row)) not in others:
            message = "Name the column, with no other role, that holds each cell's row."
            raise error_in(spec, message, "outputs", "row")
        width = len(table.names) if table.positional else None
        features = Features([name], {name: table.levels(name).values}, array_width=width)
        return features, inputs_of(features, head, table)
    features, matrix = fit_features(
        table, _sources(spec, examples), examples.weight, lambda c: _has_baseline(spec, c)
    )
    if not features.names and not spec.intercept:
        message = "With no features and no intercept there is nothing to fit."
        raise error_in(spec, message, "features")
    if head.n_outputs > 1 and len(features.names) * head.n_outputs > MOST_COEFFICIENTS:
        message = (
            f"{len(features.names):,} features for each of {head.n_outputs:,} outputs are over "
            f"{MOST_COEFFICIENTS:,} coefficients. Use fewer, or for ratings `type: matrix`."
        )
        raise error_in(spec, message, "outputs")
    return features, Inputs(matrix, outputs_of(head, table))


def _sources(spec: Spec, examples: Examples) -> dict[str, Source]:
    """Each feature column, in the order of the blocks, with its block's choices."""
    table, blocks = examples.table, [Block()] if spec.features is None else spec.features
    named = [[table.find(name) for name in block.columns or ()] for block in blocks]
    excluded = [{table.find(name) for name in block.exclude or ()} for block in blocks]
    spoken_for = examples.taken.union(*named)
    sources: dict[str, Source] = {}
    for index, block in enumerate(blocks):
        columns = named[index]
        if block.columns is None:
            columns = [name for name in table.names if name not in spoken_for]
        source = Source(block.standardize, block.categorical)
        for name in columns:
            if name in excluded[index]:
                continue
            if name in sources:
                table.find(name)  # Raises if it is the data that holds the name twice.
                message = f"The column {name!r} is a feature already. Name it once."
                raise error_in(spec, message, "features", index, "columns")
            if any(t.table.source == table.source and name == t.name for t in examples.targets):
                message = f"The column {name!r} is the target, so it cannot be a feature."
                raise error_in(spec, message, "features", index, "columns")
            sources[name] = source
    return sources


def _has_baseline(spec: Spec, column: str) -> bool:
    """Without a regularizer, all the levels of a column would duplicate the intercept."""

    def covers(names: list[str] | None) -> bool:
        spellings = (column.casefold(), column.casefold().removeprefix("x"))
        return names is None or any(
            name.casefold() in spellings or name.casefold().startswith(f"{spellings[0]}=")
            for name in names
        )

    return spec.intercept and not any(covers(each.covered()) for each in spec.regularizer)
