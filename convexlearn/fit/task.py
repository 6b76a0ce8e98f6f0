"""Compiling: a spec and its data become a problem, with all that is needed to read its answer."""

import time
from dataclasses import dataclass

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.data import Table
from convexlearn.errors import SpecError, dotted
from convexlearn.features.design import Coordinates
from convexlearn.features.fitted import Features, Source, fit_features
from convexlearn.fit.examples import Examples, Given, load_test, load_training, split, with_names
from convexlearn.fit.magnitudes import check_sizes
from convexlearn.fit.targets import encode, fit_classes, has_classes
from convexlearn.model.classes import Classes
from convexlearn.penalties.base import Part
from convexlearn.problem.build import assemble, loss_terms
from convexlearn.problem.terms import Problem
from convexlearn.spec.sections import Block
from convexlearn.spec.spec import Spec, blaming, error_in


@dataclass(frozen=True)
class Sample:
    """Rows as numbers."""

    matrix: Array | SparseMatrix
    y: Array
    weight: Array
    offset: Entrywise


@dataclass(frozen=True)
class Task:
    spec: Spec
    problem: Problem
    coordinates: Coordinates
    features: Features
    classes: Classes | None
    training: Examples
    # "train", and "test" where there are test rows.
    samples: dict[str, Sample]
    warnings: list[str]
    timings: dict[str, float]

    @property
    def coefficient_names(self) -> list[str]:
        """A name for each column of the problem."""
        return self.features.names + ["(intercept)"] * self.spec.intercept


def compile_task(spec: Spec, given: Given) -> Task:
    started = time.perf_counter()
    spec, given = with_names(spec, given)
    training, test = load_training(spec, given), load_test(spec)
    classifies = has_classes(spec, training.target)
    if spec.data.holdout is not None:
        training, test = split(spec, training, classifies)
    classes = fit_classes(spec, training.target) if classifies else None
    features, matrix = fit_features(
        training.table, _sources(spec, training), training.weight, lambda c: _has_baseline(spec, c)
    )
    if not features.names and not spec.intercept:
        raise error_in(
            spec, "With no features and no intercept there is nothing to fit.", "features"
        )

    def sample(examples: Examples, its_matrix: Array | SparseMatrix) -> Sample:
        y = encode(spec, examples.target, classes)
        return Sample(its_matrix, y, examples.weight, examples.offsets())

    samples = {"train": sample(training, matrix)}
    if test is not None:
        samples["test"] = sample(test, features.matrix(test.table))
    loaded = time.perf_counter()
    with parallel.threads(*matrix.shape):
        problem, coordinates = _build(spec, samples["train"], features, training.table)
    tables = [t for e in (training, test) if e is not None for t in (e.table, e.target.table)]
    warnings = list(dict.fromkeys(warning for table in tables for warning in table.warnings))
    warnings += spec.loss.cautions()
    timings = {"load": loaded - started, "compile": time.perf_counter() - loaded}
    return Task(
        spec,
        problem,
        coordinates,
        features,
        classes,
        training,
        samples,
        warnings,
        timings,
    )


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
            if examples.target.table.source == table.source and name == examples.target.name:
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


def _build(
    spec: Spec, rows: Sample, features: Features, table: Table
) -> tuple[Problem, Coordinates]:
    loss = loss_terms(spec.loss, rows.matrix, rows.y, rows.weight, rows.offset, spec.intercept)
    check_sizes(loss, rows.matrix, features.names, table)
    regularizers, constraints = (_parts(spec, k, features) for k in ("regularizer", "constraints"))
    return assemble(loss, regularizers, constraints, features.deviations)


def _parts(spec: Spec, key: str, features: Features) -> dict[str, list[Part]]:
    parts = {}
    for index, component in enumerate(getattr(spec, key)):
        with blaming(spec, key, index):
            parts[dotted((key, index))] = its_parts = component.parts(features)
            if not all(len(part.view) and len(part.view.columns) for part in its_parts):
                raise SpecError("There are too few coefficients for it to act on. Remove it.")
    return parts
