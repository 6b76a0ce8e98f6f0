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
from convexlearn.starter.source import DataFile, open_source, path_from, written_keys
from convexlearn.starter.survey import ColumnKind, ColumnProfile, missing_markers, survey
from convexlearn.starter.target import LossChoice, choose_loss
from convexlearn.starter.text import comment, entry, names

_HOLDOUT = 0.2
_LEAST_FOR_HOLDOUT = 20
_MOST_LISTED = 40
# Rows times columns times classes, beyond which the search for a strength is cut down, or left out.
_LARGE = 20_000_000
_HUGE = 1_000_000_000
# The columns that free text counts for in that.
_TEXT_WIDTH = 1000

_BLOCKS: dict[ColumnKind, tuple[str, dict[str, Any]]] = {
    "number": ("Numbers. For curves, add `expand: spline`.", {"standardize": True}),
    "date": ("Dates, as days since 1970.", {"standardize": True}),
    "category": ("Categories: a feature for each level.", {}),
    "codes": ("Codes: a feature for each value.", {"categorical": True}),
    "words": ("Free text: a feature for each word.", {"expand": "text"}),
    "characters": (
        "Strings: a feature for each run of up to three characters. If their places matter, use "
        "`kernel: {type: spectrum, aligned: true}` instead.",
        {"expand": {"type": "text", "unit": "characters", "ngrams": 3}},
    ),
    "graph": ("Graphs, which the kernel reads.", {}),
}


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
        sections = _supervised_sections(source, data, warnings)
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


def _supervised_sections(
    source: DataFile, data: dict[str, Any], warnings: list[str]
) -> list[list[str]]:
    """Return the lines of each section of a spec that predicts the targets."""
    table = source.table
    targets = source.targets
    choice = choose_loss(table, targets, warnings)
    columns = _feature_columns(table, targets, data)
    has_target = ~np.all([table.missing(name) for name in targets], axis=0)
    rows = table if has_target.all() else table.take(np.flatnonzero(has_target))
    if columns and table.is_in_one_array(columns):
        features, profiles = _matrix_features(rows, columns)
    else:
        profiles = survey(rows, columns, targets, warnings)
        features = _features_section(profiles, table)
    note = "" if rows is table else f"{(~has_target).sum():,} row(s) have none, and are left out."
    outputs = ["outputs:", *entry("target", targets if len(targets) > 1 else targets[0], note, 2)]
    if len(targets) == 1 and len(choice.class_sizes) > 1 and _is_uneven(choice):
        outputs += comment("class_weight: balanced", 2)
    holds_out = rows.n_rows >= _LEAST_FOR_HOLDOUT and round(_HOLDOUT * choice.class_sizes.max()) > 0
    return [
        _data_section(data, holds_out, profiles),
        features,
        outputs,
        entry("loss", choice.loss, choice.note),
        *_regularization_sections(profiles, choice, warnings),
    ]


def _feature_columns(table: Table, targets: list[str], data: dict[str, Any]) -> list[str]:
    """Return the columns that have no other role."""
    roles = [table.find(data[key]) for key in ("weight", "offset") if data.get(key)]
    taken = {*targets, *roles, *table.reserved}
    return [name for name in table.names if name not in taken]


def _unsupervised_sections(
    table: Table, data: dict[str, Any], clusters: int | None, warnings: list[str]
) -> list[list[str]]:
    """Return the lines of each section of a spec for this many clusters, or else for codes."""
    columns = _feature_columns(table, [], data)
    n = table.n_rows
    if columns and table.is_in_one_array(columns):
        features, profiles = _matrix_features(table, columns)
    else:
        reason = "it holds text or graphs, which would outweigh the other columns"
        profiles = [
            ColumnProfile(each.name, "unused", reason)
            if each.kind in ("words", "characters", "graph")
            else each
            for each in survey(table, columns, [], warnings)
        ]
        features = _features_section(profiles, table)
    if all(each.kind == "unused" for each in profiles):
        raise DataError(
            f"{table.source} has no numbers or categories to learn from. Give --target COLUMN."
        )
    lines = _data_section(data, False, [])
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


def _is_uneven(choice: LossChoice) -> bool:
    return bool(choice.class_sizes.max() >= 5 * choice.class_sizes.min())


def _data_section(
    keys: dict[str, Any], holds_out: bool, profiles: list[ColumnProfile]
) -> list[str]:
    """Return the lines of `data`: these keys, any holdout, and what to do about gaps."""
    lines = ["data:"]
    notes = {"missing_values": "Missing among text too. Remove any that is a level."}
    for key, value in keys.items():
        lines += entry(key, value, notes.get(key, ""), 2)
    if holds_out and not keys.keys() & {"holdout", "test"}:
        lines += entry("holdout", _HOLDOUT, "Scored, but not fitted. Remove it to fit all rows.", 2)
    if "missing" in keys or not profiles:
        return lines
    if with_gaps := [each.name for each in profiles if each.gaps]:
        note = (
            f"Fills the gaps in {listing(with_gaps, 5)}, and marks them. Or drop, mean or median."
        )
        return lines + entry("missing", "indicator", note, 2)
    return [*lines, "  # missing: median  # If new rows may have gaps."]


def _matrix_features(rows: Table, columns: list[str]) -> tuple[list[str], list[ColumnProfile]]:
    """Return the lines of `features`, and the profiles, for a file that holds a matrix.

    It may have too many columns to look at each.
    """
    matrix = rows.matrix(columns, as_stored=True, gaps=True)
    if isinstance(matrix, np.ndarray):
        gaps = np.isnan(matrix).sum(axis=0)
        lines = entry("features", {"standardize": True})
    else:
        gaps = np.asarray((matrix != matrix).sum(axis=0)).ravel()
        note = "Sparse columns keep their scale, since rare ones would grow large."
        lines = entry("features", {"standardize": False}, note)
    pairs = zip(columns, gaps.tolist(), strict=True)
    return lines, [ColumnProfile(name, "number", "", count) for name, count in pairs]


def _features_section(profiles: list[ColumnProfile], table: Table) -> list[str]:
    """Return the lines of `features`: a block for each kind of column, and what is left out."""
    unused = [each for each in profiles if each.kind == "unused"]
    lines: list[str] = []
    for kind, (note, keys) in _BLOCKS.items():
        columns = [each.name for each in profiles if each.kind == kind]
        if not columns:
            continue
        if kind == "number" and len(columns) > _MOST_LISTED and table.has_distinct_names:
            note = f"The {len(columns):,} columns that are not named elsewhere are numbers."
            block = names("exclude", (each.name for each in unused), 4) if unused else []
        else:
            block = names("columns", columns, 4)
        block += [line for key, value in keys.items() for line in entry(key, value, "", 4)]
        lines += [*comment(note, 2), f"  - {block[0].lstrip()}", *block[1:]]
    lines.insert(0, "features:" if lines else "features: []  # No column is of use.")
    by_reason: dict[str, list[str]] = {}
    for each in unused:
        by_reason.setdefault(each.reason, []).append(each.name)
    for reason, columns in by_reason.items():
        lines += comment(f"Left out {listing(columns)}: {reason}.", 2)
    return lines


def _regularization_sections(
    profiles: list[ColumnProfile], choice: LossChoice, warnings: list[str]
) -> list[list[str]]:
    """Return the lines of any `kernel`, of `regularizer` and of any `tune`."""
    used = [each for each in profiles if each.kind != "unused"]
    n = int(choice.class_sizes.sum())
    if not used:
        return []
    kernel = []
    kinds = [each.kind for each in used]
    if "graph" in kinds:
        graphs = [each.name for each in used if each.kind == "graph"]
        leaf = {"type": "weisfeiler_lehman", "columns": graphs, "normalize": True}
        rest = [each.name for each in used if each.kind != "graph"]
        both = {"type": "sum", "kernels": [leaf, {"type": "linear", "columns": rest}]}
        kernel = entry("kernel", both if rest else leaf)
    is_wide = kinds.count("number") > n and not kernel
    penalty = "elastic_net" if is_wide else "l2"
    note = "With more columns than rows, it picks some." if is_wide else "l1 would pick features."
    lines = ["regularizer:", *entry("type", penalty, "" if kernel else note, 2)]
    # Each fold must have two classes to train on.
    if n < 6 or (len(choice.class_sizes) > 1 and np.sort(choice.class_sizes)[-2] < 3):
        return [kernel, lines + entry("strength", 1, "There are too few rows to tune it.", 2)]
    width = sum(_TEXT_WIDTH if kind in ("words", "characters") else 1 for kind in kinds)
    work = n * min(width, _TEXT_WIDTH) * len(choice.class_sizes)
    has_many_classes = len(choice.class_sizes) > 2
    if has_many_classes and work > _HUGE and not is_wide:
        warnings.append(
            f"With {len(choice.class_sizes):,} classes on this much data even one fit is slow, so "
            "the strength is not tuned. Merging rare classes would help."
        )
        note = "`auto` would tune it, which with so many classes is slow."
        return [kernel, lines + entry("strength", 1, note, 2)]
    if has_many_classes and work > _LARGE and not is_wide:
        note = "Chosen by cross-validation. `auto` tries more, which takes longer."
        lines += entry("strength", [100, 10, 1], note, 2)
    else:
        lines += entry("strength", "auto", "Chosen by cross-validation.", 2)
    tune = entry("folds", 3 if work > _LARGE else 5, "If rows share a group, add `by: COLUMN`.", 2)
    return [kernel, lines, ["tune:", *tune]]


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
    holds_out = len(table.levels(SENTENCE).values) >= _LEAST_FOR_HOLDOUT
    return [
        _data_section(data, holds_out, []),
        entry("features", block, note),
        entry("outputs", {"type": "parse" if is_parse else "sequence", "target": target}),
        entry("loss", "crf", "Or try structured_hinge."),
        entry("regularizer", {"type": "l2", "strength": 1}, "A list of strengths would be tuned."),
    ]
