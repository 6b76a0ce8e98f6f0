"""The starter spec, section by section."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.data import Table
from convexlearn.data.places import SENTENCE
from convexlearn.data.totals.detection import summary_rows
from convexlearn.errors import DataError, SpecError, listing
from convexlearn.families.latent.family.kmeans import MOST_TIGHT_ROWS
from convexlearn.families.latent.formulation.rows import MOST_RELAXED_ROWS
from convexlearn.features.columns import UNSEEN
from convexlearn.pipeline import compile_task
from convexlearn.printable import printable
from convexlearn.spec import yaml_text
from convexlearn.spec.spec import Spec
from convexlearn.starter.sections import (
    LEAST_FOR_HOLDOUT,
    data_section,
    feature_columns,
    features_section,
    matrix_features,
)
from convexlearn.starter.source import DataFile, open_source, path_from, written_keys
from convexlearn.starter.supervised import supervised_sections
from convexlearn.starter.survey import ColumnProfile, missing_markers, survey
from convexlearn.starter.text import comment, entry


def starter_spec(
    path: Path,
    targets: list[str],
    settings: list[str],
    out: Path | None,
    clusters: int | None = None,
) -> tuple[str, list[str]]:
    """Return the text of a starter spec for a data file, and any warnings.

    `out` is where the spec will lie, if that is known. `settings` are those of `--set`.
    """
    source = open_source(path, targets, settings)
    folder = out and out.parent
    data = {"train": path_from(folder, path)} | written_keys(source, folder)
    warnings = list(source.table.warnings)
    if not source.is_corpus:
        source = _with_missing_markers(source, data)
        if not data.get("keep_totals"):
            source = _without_totals(source, warnings)
    table = source.table
    spec_name = printable(shlex.quote(str(out))) if out else "SPEC"
    aim = "clusters" if clusters else "codes"
    if targets:
        aim = listing(source.targets)
    lines = comment(f"A starter spec for {aim}, from {table.n_rows:,} rows.")
    lines += [
        f"#   convexlearn solve {spec_name} --out model.zip --report report.html",
        "#   convexlearn predict model.zip NEW_DATA --out predictions.csv",
    ]
    if source.is_corpus:
        sections = _corpus_sections(source, data)
    elif targets:
        sections = supervised_sections(source, data, warnings)
    else:
        sections = _unsupervised_sections(table, data, clusters, warnings)
    text = "\n\n".join("\n".join(section) for section in [lines, *sections] if section) + "\n"
    # Reading a column may also warn of what the spec then sees to, such as a level called NA.
    table.warnings[:] = [warning for warning in table.warnings if "merge_levels" in warning]
    return text, list(dict.fromkeys([*warnings, *_check_by_compiling(text, source, folder)]))


def _with_missing_markers(source: DataFile, data: dict[str, Any]) -> DataFile:
    """Return the file with words such as NA read as missing, and list those words in `data`."""
    if "missing_values" in data:
        return source
    markers = missing_markers(source.table, source.targets)
    if not markers:
        return source
    data["missing_values"] = markers
    meanings = source.table.meanings._replace(missing_values=tuple(markers))
    return source._replace(table=source.table.with_meanings(meanings))


def _without_totals(source: DataFile, warnings: list[str]) -> DataFile:
    """Return the file without any rows that sum up the others, and add the warning about them."""
    summaries = summary_rows(source.table, source.targets)
    if not len(summaries):
        return source
    ordinary = np.delete(np.arange(source.table.n_rows), summaries)
    table = source.table.emptied(summaries).take(ordinary)
    warnings.append(table.warnings[-1])
    return source._replace(table=table)


def _check_by_compiling(text: str, source: DataFile, folder: Path | None) -> list[str]:
    """Refuse now what `solve` would refuse of this spec, and return what it would warn of."""
    data, origin = yaml_text.parse(text, "", folder or Path())
    spec = Spec(**data)
    spec._origin = origin
    try:
        warnings = compile_task(spec, FitArguments(source.table)).warnings
    except SpecError as error:
        raise DataError(f"{source.table.source} gives no spec that solves. {error}") from None
    # Nothing has been trained, and which rows are held out is no fact about the file.
    return [warning for warning in warnings if UNSEEN not in warning]


def _unsupervised_sections(
    table: Table, data: dict[str, Any], clusters: int | None, warnings: list[str]
) -> list[list[str]]:
    """Return the lines of each section of a spec for this many clusters, or else for codes."""
    columns = feature_columns(table, [], data)
    n = table.n_rows
    if columns and table.is_in_one_array(columns):
        features, profiles = matrix_features(table, columns)
    else:
        reason = "it holds text or graphs, which would outweigh the other columns"
        profiles = [
            ColumnProfile(each.name, "unused", reason)
            if each.kind in ("words", "characters", "graph")
            else each
            for each in survey(table, columns, [], warnings)
        ]
        features = features_section(profiles, table)
    if all(each.kind == "unused" for each in profiles):
        raise DataError(
            f"{table.source} has no numbers or categories to learn from. Give --target COLUMN."
        )
    lines = data_section(data, False, [])
    if clusters is None:
        warnings.append(
            "With no --target, this spec learns codes, as PCA does. Give --target COLUMN to "
            "predict a column, or --clusters N to group the rows."
        )
        note = "Drops directions whose deviation is under a third. `auto` would tune it."
        strength = entry("strength", float(f"{n**0.5 / 3:.2g}"), note, 2)
        return [
            lines,
            features,
            entry("outputs", {"type": "codes"}, "Add `count: 2` for just the leading two."),
            entry("loss", "squared", "Missing cells are left out. Or try huber against outliers."),
            ["regularizer:", *entry("type", "trace", "", 2), *strength],
        ]
    if n > MOST_TIGHT_ROWS and not data.keys() & {"holdout", "test"}:
        note = f"A sample is fitted, for speed. At most {MOST_RELAXED_ROWS:,} rows can be."
        # Rounded up to seven decimals, so that no more rows than that are left.
        fraction = -(-(n - MOST_TIGHT_ROWS) * 10**7 // n) / 10**7
        lines += entry("holdout", fraction, note, 2)
    with_gaps = [each.name for each in profiles if each.gaps]
    if with_gaps and "missing" not in data:
        lines += entry("missing", "mean", f"Fills the gaps in {listing(with_gaps, 5)}. Or drop.", 2)
    return [
        lines,
        features,
        entry("outputs", {"type": "clusters", "count": clusters}),
        entry("loss", "squared", "k-means, with a bound on how much better any clustering is."),
    ]


def _corpus_sections(source: DataFile, data: dict[str, Any]) -> list[list[str]]:
    """Return the lines of each section of a spec that tags or parses annotated text."""
    if not source.targets:
        raise DataError(
            f"{source.table.source} holds annotated text. Give --target one of its columns: "
            f"{listing([name for name in source.table.names if name != SENTENCE])}."
        )
    table = source.table
    (target,) = source.targets
    first_column = 1 if table.names[0] == SENTENCE else 0
    word = "form" if table.has("form") else table.names[first_column]
    if word == target:
        raise DataError(f"{table.source}: {word!r} holds the words. Name a column of their labels.")
    is_parse = target == "tree" and table.has("tag")
    if is_parse:
        data = {**data, "longest": data.get("longest", 15)}
        block = {"columns": ["tag"], "expand": "window"}
        note = "Each word's tag, and its neighbours'."
    else:
        block = {"columns": [word], "expand": ["token", "window"]}
        note = "Each word's form, affixes and shape, and its neighbours'."
    holds_out = len(table.levels(SENTENCE).values) >= LEAST_FOR_HOLDOUT
    return [
        data_section(data, holds_out, []),
        entry("features", block, note),
        entry("outputs", {"type": "parse" if is_parse else "sequence", "target": target}),
        [] if is_parse else entry("intercept", True, "A free score for each label."),
        entry("loss", "crf", "Or try structured_hinge."),
        entry("regularizer", {"type": "l2", "strength": 1}, "A list of strengths would be tuned."),
    ]
