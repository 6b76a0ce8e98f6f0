"""The sections of a starter spec that predicts some of a table's columns."""

from typing import Any

import numpy as np

from convexlearn.data import Table
from convexlearn.starter.roles import (
    calendar_among,
    exposure_among,
    subject_among,
    survival_outputs,
    without_twins,
)
from convexlearn.starter.sections import (
    HOLDOUT,
    LEAST_FOR_HOLDOUT,
    data_section,
    feature_columns,
    features_section,
    matrix_features,
)
from convexlearn.starter.source import DataFile
from convexlearn.starter.survey import ColumnProfile, survey
from convexlearn.starter.target import LossChoice, choose_loss, loss_with_exposure
from convexlearn.starter.text import comment, entry

# Rows times columns times classes, beyond which the search for a strength is cut down, or left out.
_LARGE = 20_000_000
_HUGE = 1_000_000_000
# The columns that free text counts for in that.
_TEXT_WIDTH = 1000


def supervised_sections(
    source: DataFile, data: dict[str, Any], warnings: list[str]
) -> list[list[str]]:
    """Return the lines of each section of a spec that predicts the targets."""
    table = source.table
    targets = source.targets
    columns = feature_columns(table, targets, data)
    survival = survival_outputs(table, targets, columns)
    if survival is not None:
        targets = [survival["target"]]
    choice = choose_loss(table, targets, warnings)
    has_target = ~np.all([table.missing(name) for name in targets], axis=0)
    rows = table if has_target.all() else table.take(np.flatnonzero(has_target))
    subject = None
    if survival is not None:
        note = "Times to an event, some of them censored. If they are not, try gamma or squared."
        choice = LossChoice("cox", note, np.array([rows.n_rows]))
        subject = subject_among(rows, columns) if "start" in survival else None
        taken = [survival["event"], survival.get("start"), subject]
    else:
        choice, exposure = _with_exposure(rows, targets, columns, choice, data)
        data = data | ({"exposure": exposure} if exposure else {})
        taken = [exposure]
    columns = [name for name in columns if name not in taken]
    if columns and table.is_in_one_array(columns):
        features, profiles = matrix_features(rows, columns)
    else:
        profiles = survey(rows, columns, targets, warnings)
        if choice.has_log_link:
            profiles = without_twins(rows, targets[0], profiles)
        features = features_section(profiles, table)
    holds_out = rows.n_rows >= LEAST_FOR_HOLDOUT and round(HOLDOUT * choice.class_sizes.max()) > 0
    split = []
    if subject is not None:
        split = entry("by", subject, "A subject's rows stay together, also in the holdout.", 2)
    elif survival is None and (
        dates := calendar_among(rows, targets, profiles, choice.has_classes)
    ):
        note = "Each fold is scored on its future, and the holdout is the latest rows."
        split = [*entry("split", "time", note, 2), *entry("by", dates, "", 2)]
        split.append("  # gap: 7  # Days to leave out between the past and the future.")
    return [
        data_section(data, holds_out, profiles),
        features,
        _outputs_section(targets, survival, choice, table.n_rows - rows.n_rows),
        entry("loss", choice.loss, choice.note),
        *_regularization_sections(profiles, choice, split, warnings),
    ]


def _with_exposure(
    rows: Table, targets: list[str], columns: list[str], choice: LossChoice, data: dict[str, Any]
) -> tuple[LossChoice, str | None]:
    """Return the loss, and the column of exposures that the user names or that suits the loss."""
    if len(targets) > 1:
        return choice, None
    stated = data.get("exposure")
    if stated:
        exposure: str | None = rows.find(stated)
    else:
        is_open = choice.has_log_link and not data.keys() & {"offset", "exposure"}
        exposure = exposure_among(rows, columns) if is_open else None
    if exposure is None:
        return choice, None
    return loss_with_exposure(rows, targets[0], exposure) or choice, exposure


def _outputs_section(
    targets: list[str], survival: dict[str, Any] | None, choice: LossChoice, n_without: int
) -> list[str]:
    """Return the lines of `outputs`, given how many rows have no target."""
    notes = {
        "target": f"{n_without:,} row(s) have none, and are left out." if n_without else "",
        "event": "Whether the time ends in the event, or is censored.",
        "start": "A row is at risk only after this.",
        "positive": "The value that stands for the event.",
    }
    keys = survival or {"target": targets if len(targets) > 1 else targets[0]}
    lines = ["outputs:"]
    for key, value in keys.items():
        lines += entry(key, value, notes.get(key, ""), 2)
    if len(targets) == 1 and len(choice.class_sizes) > 1 and _is_uneven(choice):
        lines += comment("class_weight: balanced", 2)
    return lines


def _is_uneven(choice: LossChoice) -> bool:
    return bool(choice.class_sizes.max() >= 5 * choice.class_sizes.min())


def _regularization_sections(
    profiles: list[ColumnProfile], choice: LossChoice, split: list[str], warnings: list[str]
) -> list[list[str]]:
    """Return the lines of any `kernel`, of `regularizer` and of any `tune`, which has `split`."""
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
    note = "" if split else "If rows share a group, add `by: COLUMN`."
    return [kernel, lines, ["tune:", *entry("folds", 3 if work > _LARGE else 5, note, 2), *split]]
