"""The top of the page: what was fitted, how well, and whether it is proved."""

from pathlib import PurePath

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.fitted.notebook import METRICS, describe, metric_name, status_badge
from convexlearn.html.markup import Html, items, joined, note, tag
from convexlearn.model.numerals import counted, number
from convexlearn.model.result import Result
from convexlearn.model.state import ModelState

_HEADLINES = ("pinball", "r2", "accuracy", "span_f1", "auc", "rmse", "f1")
_SHARES = ("accuracy", "example_accuracy")
_MOST_WARNINGS = 30


def title(task: CompiledTask) -> str:
    if not (names := [target.name for target in task.training.targets]):
        return (
            f"{task.schema.kind.capitalize()} from {counted(len(task.features.columns), 'column')}"
        )
    more = f" and {len(names) - 3:,} more" * (len(names) > 3)
    return f"A model of {', '.join(names[:3])}{more}"


def verdict(result: Result) -> str:
    if result.status == "optimal" and result.relaxation:
        return (
            "The relaxation is proved optimal, within the tolerance. The model is rounded from it."
        )
    if result.status == "optimal":
        return "Proved optimal: no coefficients do better on this objective, within the tolerance."
    if result.status == "limit":
        return "Stopped early: this is the best model so far, and a better one may exist."
    return "Not proved optimal: a better model may exist."


def _sizes(task: CompiledTask) -> dict[str, int]:
    if task.distributed_rows:
        return {name: sum(parts.sizes) for name, parts in task.distributed_rows.items()}
    both = {"train": task.training, "test": task.test}
    return {name: examples.table.n_rows for name, examples in both.items() if examples}


def overview(task: CompiledTask, record: ModelState) -> Html:
    result = record.result
    table = task.training.table
    warnings = record.result.warnings
    sizes = _sizes(task)
    rows = f"{counted(sizes['train'], 'training row')}"
    if record.latent and (others := len(record.latent.rows) - table.n_rows):
        rows += f" and {others:,} unlabelled"
    rows += f" from {PurePath(table.source).name}" * (table.source != "X")
    rows += f", with {sizes['test']:,} more held out" if "test" in sizes else ""
    more = len(warnings) - _MOST_WARNINGS
    return tag(
        "header",
        tag("h1", title(task)),
        tag("p", f"Fitted to {rows}: {describe(record)}.", class_="lead"),
        tag("p", status_badge(result.status), " ", verdict(result), class_="verdict"),
        tag("div", *_tiles(task, record), class_="tiles"),
        joined([tag("h2", "Warnings"), items(warnings[:_MOST_WARNINGS], class_="warnings")])
        if warnings
        else "",
        note(f"And {more:,} more." * (more > 0)),
    )


def _tile(name: str, value: str, remark: str) -> Html:
    return tag("div", tag("span", name), tag("strong", value), tag("small", remark))


def _tiles(task: CompiledTask, record: ModelState) -> list[Html]:
    result = record.result
    name, rows = ("test", "held out") if "test" in result.metrics else ("train", "training")
    metrics = result.metrics[name]
    keys = [key for key in dict.fromkeys([*_HEADLINES, *metrics]) if metrics.get(key) is not None]
    # Each of several quantiles is meant to miss the target.
    keys = keys[: 1 if "pinball" in keys else 2]
    tiles = [
        _tile(
            f"{metric_name(key)}, {rows}",
            f"{metrics[key]:.1%}" if key in _SHARES else number(metrics[key], 3),
            METRICS.get(key, ("", ""))[1],
        )
        for key in keys
    ]
    seconds = sum(result.timings.values())
    took = "Reading, tuning and fitting" if result.tuning else "Reading and fitting"
    return [*tiles, _size(task, record), _tile("Time", f"{number(seconds, 2)} s", took)]


def _size(task: CompiledTask, record: ModelState) -> Html:
    if record.schema.kind == "clusters" and (found := record.result.relaxation):
        remark = f"Within {100 * found.gap:.3g}% of the best possible"
        return _tile("Clusters", f"{record.schema.n_outputs:,}", remark)
    if (values := record.singular_values()) is not None:
        sharing = "columns" if record.latent else "outputs"
        return _tile("Rank", f"{len(values):,}", f"Patterns that the {sharing} share")
    if record.machine is not None:
        of = f"Of {counted(task.training.table.n_rows, 'training row')}"
        return _tile("Support vectors", f"{len(record.machine.support):,}", of)
    if not record.features.names and record.structured is not None:
        shared = record.structured.shared
        return _tile("Weights used", f"{np.count_nonzero(shared):,}", f"Of {len(shared):,}")
    coef = record.stated_coef()
    used = np.count_nonzero(coef if coef.ndim == 1 else coef.any(axis=1))
    width = len(record.features.columns)
    made = f", made from {counted(width, 'column')}" * (width != len(coef))
    return _tile("Features used", f"{used:,}", f"Out of {len(coef):,}{made}")
