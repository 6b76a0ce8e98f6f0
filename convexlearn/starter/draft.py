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
from convexlearn.starter.outcome import Outcome, outcome_of
from convexlearn.starter.source import Source, open_source, path_from, written_keys
from convexlearn.starter.survey import Finding, Kind, marks_of_gaps, survey
from convexlearn.starter.text import comment, entry, names

_HOLDOUT = 0.2
_LEAST_FOR_HOLDOUT = 20
_MOST_LISTED = 40
# Rows times columns times classes, beyond which the search for a strength is cut down, or left out.
_LARGE = 20_000_000
_HUGE = 1_000_000_000
# The columns that free text counts for in that.
_TEXT_WIDTH = 1000

_BLOCKS: dict[Kind, tuple[str, dict[str, Any]]] = {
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
    """The text of a spec that will lie at `out`, if that is known, and any warnings."""
    source = open_source(path, targets, settings)
    folder = out and out.parent
    data = {"train": path_from(folder, path)} | written_keys(source, folder)
    said = list(source.table.warnings)
    is_open = not source.is_corpus and "missing_values" not in data
    if is_open and (marks := marks_of_gaps(source.table, source.targets)):
        meanings = source.table.meanings._replace(missing_values=tuple(marks))
        source = source._replace(table=source.table.with_meanings(meanings))
        data["missing_values"] = marks
    may_have_totals = not source.is_corpus and not data.get("keep_totals")
    if may_have_totals and len(summaries := summary_rows(source.table, source.targets)):
        ordinary = np.delete(np.arange(source.table.n_rows), summaries)
        source = source._replace(table=source.table.emptied(summaries).take(ordinary))
        said = list(dict.fromkeys([*said, source.table.warnings[-1]]))
    table = source.table
    saved = printable(shlex.quote(str(out))) if out else "SPEC"
    aim = listing(source.targets) if targets else "clusters" if clusters else "codes"
    lines = comment(f"A starter spec for {aim}, from {table.n_rows:,} rows.")
    lines += [
        f"#   convexlearn solve {saved} --out model.zip --report report.html",
        "#   convexlearn predict model.zip NEW_DATA --out predictions.csv",
    ]
    if source.is_corpus:
        sections = _for_corpus(source, data)
    elif targets:
        sections = _for_table(source, data, said)
    else:
        sections = _without_target(table, data, clusters, said)
    text = "\n\n".join("\n".join(section) for section in [lines, *sections] if section) + "\n"
    # Reading a column may also warn of what the spec then sees to, such as a level called NA.
    table.warnings[:] = [warning for warning in table.warnings if "merge_levels" in warning]
    return text, list(dict.fromkeys([*said, *_compiled(text, source, folder)]))


def _compiled(text: str, source: Source, folder: Path | None) -> list[str]:
    """What `solve` would refuse is refused now. Returns what it would warn of."""
    data, origin = yaml_text.parse(text, "", folder or Path())
    spec = Spec(**data)
    spec._origin = origin
    try:
        warnings = compile_task(spec, FitArguments(source.table)).warnings
    except SpecError as error:
        raise DataError(f"{source.table.source} gives no spec that solves. {error}") from None
    # Nothing has been trained, and which rows are held out is no fact about the file.
    return [warning for warning in warnings if UNSEEN not in warning]


def _for_table(source: Source, data: dict[str, Any], said: list[str]) -> list[list[str]]:
    table = source.table
    targets = source.targets
    outcome = outcome_of(table, targets, said)
    others = _others(table, targets, data)
    has_target = ~np.all([table.missing(name) for name in targets], axis=0)
    rows = table if has_target.all() else table.take(np.flatnonzero(has_target))
    if others and table.is_in_one_array(others):
        features, found = _matrix_features(rows, others)
    else:
        found = survey(rows, others, targets, said)
        features = _features(found, table)
    note = f"{(~has_target).sum():,} row(s) have none, and are left out." * (rows is not table)
    outputs = ["outputs:", *entry("target", targets if targets[1:] else targets[0], note, 2)]
    if len(targets) == 1 and len(outcome.sizes) > 1:
        outputs += comment("class_weight: balanced", 2) * _is_uneven(outcome)
    holds_out = rows.n_rows >= _LEAST_FOR_HOLDOUT and round(_HOLDOUT * outcome.sizes.max()) > 0
    return [
        _data(data, holds_out, found),
        features,
        outputs,
        entry("loss", outcome.loss, outcome.note),
        *_regularization(found, outcome, said),
    ]


def _others(table: Table, targets: list[str], data: dict[str, Any]) -> list[str]:
    roles = [table.find(data[key]) for key in ("weight", "offset") if data.get(key)]
    taken = {*targets, *roles, *table.reserved}
    return [name for name in table.names if name not in taken]


def _without_target(
    table: Table, data: dict[str, Any], clusters: int | None, said: list[str]
) -> list[list[str]]:
    others = _others(table, [], data)
    n = table.n_rows
    if others and table.is_in_one_array(others):
        features, found = _matrix_features(table, others)
    else:
        reason = "it holds text or graphs, which would outweigh the other columns"
        found = [
            Finding(each.name, "unused", reason)
            if each.kind in ("words", "characters", "graph")
            else each
            for each in survey(table, others, [], said)
        ]
        features = _features(found, table)
    if all(each.kind == "unused" for each in found):
        raise DataError(
            f"{table.source} has no numbers or categories to learn from. Give --target COLUMN."
        )
    lines = _data(data, False, [])
    if clusters is None:
        said.append(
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
        share = -(-(n - MOST_TIGHT_ROWS) * 10**7 // n) / 10**7
        lines += entry("holdout", share, note, 2)
    if "missing" not in data and (gappy := [each.name for each in found if each.gaps]):
        lines += entry("missing", "mean", f"Fills the gaps in {listing(gappy, 5)}. Or drop.", 2)
    return [
        lines,
        features,
        entry("outputs", {"type": "clusters", "count": clusters}),
        entry("loss", "squared", "k-means, with a bound on how much better any clustering is."),
    ]


def _is_uneven(outcome: Outcome) -> bool:
    return bool(outcome.sizes.max() >= 5 * outcome.sizes.min())


def _data(keys: dict[str, Any], holds_out: bool, found: list[Finding]) -> list[str]:
    lines = ["data:"]
    notes = {"missing_values": "Missing among text too. Remove any that is a level."}
    for key, value in keys.items():
        lines += entry(key, value, notes.get(key, ""), 2)
    if holds_out and not keys.keys() & {"holdout", "test"}:
        lines += entry("holdout", _HOLDOUT, "Scored, but not fitted. Remove it to fit all rows.", 2)
    if "missing" in keys or not found:
        return lines
    if gappy := [each.name for each in found if each.gaps]:
        note = f"Fills the gaps in {listing(gappy, 5)}, and marks them. Or drop, mean or median."
        return lines + entry("missing", "indicator", note, 2)
    return [*lines, "  # missing: median  # If new rows may have gaps."]


def _matrix_features(rows: Table, columns: list[str]) -> tuple[list[str], list[Finding]]:
    """Those of a file that holds a matrix, which may have too many columns to look at each."""
    matrix = rows.matrix(columns, as_stored=True, gaps=True)
    if isinstance(matrix, np.ndarray):
        gaps = np.isnan(matrix).sum(axis=0)
        lines = entry("features", {"standardize": True})
    else:
        gaps = np.asarray((matrix != matrix).sum(axis=0)).ravel()
        note = "Sparse columns keep their scale, since rare ones would grow large."
        lines = entry("features", {"standardize": False}, note)
    pairs = zip(columns, gaps.tolist(), strict=True)
    return lines, [Finding(name, "number", "", count) for name, count in pairs]


def _features(found: list[Finding], table: Table) -> list[str]:
    unused = [each for each in found if each.kind == "unused"]
    lines = list[str]()
    for kind, (note, keys) in _BLOCKS.items():
        if not (columns := [each.name for each in found if each.kind == kind]):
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


def _regularization(found: list[Finding], outcome: Outcome, said: list[str]) -> list[list[str]]:
    used = [each for each in found if each.kind != "unused"]
    n = int(outcome.sizes.sum())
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
    if n < 6 or (len(outcome.sizes) > 1 and np.sort(outcome.sizes)[-2] < 3):
        return [kernel, lines + entry("strength", 1, "There are too few rows to tune it.", 2)]
    width = sum(_TEXT_WIDTH if kind in ("words", "characters") else 1 for kind in kinds)
    work = n * min(width, _TEXT_WIDTH) * len(outcome.sizes)
    has_many = len(outcome.sizes) > 2
    if has_many and work > _HUGE and not is_wide:
        said.append(
            f"With {len(outcome.sizes):,} classes on this much data even one fit is slow, so the "
            "strength is not tuned. Merging rare classes would help."
        )
        note = "`auto` would tune it, which with so many classes is slow."
        return [kernel, lines + entry("strength", 1, note, 2)]
    if has_many and work > _LARGE and not is_wide:
        note = "Chosen by cross-validation. `auto` tries more, which takes longer."
        lines += entry("strength", [100, 10, 1], note, 2)
    else:
        lines += entry("strength", "auto", "Chosen by cross-validation.", 2)
    tune = entry("folds", 3 if work > _LARGE else 5, "If rows share a group, add `by: COLUMN`.", 2)
    return [kernel, lines, ["tune:", *tune]]


def _for_corpus(source: Source, data: dict[str, Any]) -> list[list[str]]:
    if not source.targets:
        raise DataError(
            f"{source.table.source} holds annotated text. Give --target one of its columns: "
            f"{listing([name for name in source.table.names if name != SENTENCE])}."
        )
    table = source.table
    (target,) = source.targets
    word = "form" if table.has("form") else table.names[table.names[0] == SENTENCE]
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
        _data(data, holds_out, []),
        entry("features", block, note),
        entry("outputs", {"type": "parse" if is_parse else "sequence", "target": target}),
        entry("loss", "crf", "Or try structured_hinge."),
        entry("regularizer", {"type": "l2", "strength": 1}, "A list of strengths would be tuned."),
    ]
