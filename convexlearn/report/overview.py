"""The top of the page: what was fitted, how well, and whether it is proved."""

from pathlib import PurePath

from convexlearn.compiler.family import CompiledTask
from convexlearn.fitted.notebook import describe
from convexlearn.html.markup import Html, items, joined, note, tag
from convexlearn.model.numerals import counted, number
from convexlearn.model.predictor import Headline
from convexlearn.model.result import Result
from convexlearn.model.result_tables import metric_term
from convexlearn.model.state import ModelState
from convexlearn.model.table_html import status_badge

# The page leads with the first two of these that a model has.
_LEADING_METRICS = (
    *("pinball", "concordance", "ndcg", "r2", "accuracy", "span_f1", "auc", "rmse", "f1"),
    "deviance_explained",
)
# Counts and amounts, whose first metric is the deviance, lead with these instead.
_OF_COUNTS = ("deviance_explained", "gini")
_PERCENTAGES = ("accuracy", "example_accuracy")
_MAX_TARGETS = 3
_MAX_WARNINGS = 30


def title(task: CompiledTask) -> str:
    """Return the page's title, which names what is predicted."""
    names = [target.name for target in task.training.targets]
    if not names:
        columns = counted(len(task.features.columns), "column")
        return f"{task.schema.kind.capitalize()} from {columns}"
    text = f"A model of {', '.join(names[:_MAX_TARGETS])}"
    if len(names) > _MAX_TARGETS:
        text += f" and {len(names) - _MAX_TARGETS:,} more"
    return text


def verdict(result: Result) -> str:
    """Return the status in plain words."""
    if result.status == "optimal" and result.relaxation:
        return (
            "The relaxation is proved optimal, within the tolerance. The model is rounded from it."
        )
    if result.status == "optimal":
        return "Proved optimal: no coefficients do better on this objective, within the tolerance."
    if result.status == "limit":
        return "Stopped early: this is the best model so far, and a better one may exist."
    return "Not proved optimal: a better model may exist."


def overview(task: CompiledTask, model: ModelState) -> Html:
    """Return the page's header: the title, the status, a few figures, and any warnings."""
    result = model.result
    headlines = [
        *_leading_metrics(result),
        model.predictor.headline(result, task.training.table.n_rows),
        _time_taken(result),
    ]
    return tag(
        "header",
        tag("h1", title(task)),
        tag("p", f"Fitted to {_which_rows(task, model)}: {describe(model)}.", class_="lead"),
        tag("p", status_badge(result.status), " ", verdict(result), class_="verdict"),
        tag("div", *map(_tile, headlines), class_="tiles"),
        _warnings(result.warnings),
    )


def _which_rows(task: CompiledTask, model: ModelState) -> str:
    """Return how many rows were fitted and held out, and from where."""
    table = task.training.table
    sizes = _sample_sizes(task)
    text = counted(sizes["train"], "training row")
    # In a transduction, rows without targets take part too.
    rows = model.predictor.attribute("rows")
    if rows is not None and len(rows) != table.n_rows:
        text += f" and {len(rows) - table.n_rows:,} unlabelled"
    if table.source != "X":
        text += f" from {PurePath(table.source).name}"
    if "test" in sizes:
        text += f", with {sizes['test']:,} more held out"
    return text


def _sample_sizes(task: CompiledTask) -> dict[str, int]:
    if task.distributed_rows:
        return {name: sum(rows.sizes) for name, rows in task.distributed_rows.items()}
    datasets = {"train": task.training, "test": task.test}
    return {name: dataset.table.n_rows for name, dataset in datasets.items() if dataset}


def _leading_metrics(result: Result) -> list[Headline]:
    is_held_out = "test" in result.metrics
    metrics = result.metrics["test" if is_held_out else "train"]
    leading = _OF_COUNTS if list(metrics)[:1] == ["deviance"] else _LEADING_METRICS
    in_order = {key: metrics.get(key) for key in (*leading, *metrics)}
    values = {key: value for key, value in in_order.items() if value is not None}
    # Each of several quantiles is meant to miss the target, so no other metric judges them.
    count = 1 if "pinball" in values else 2
    headlines = []
    for key, value in list(values.items())[:count]:
        term = metric_term(key)
        name = f"{term.html_text}, {'held out' if is_held_out else 'training'}"
        text = f"{value:.1%}" if key in _PERCENTAGES else number(value, 3)
        headlines.append(Headline(name, text, term.meaning))
    return headlines


def _time_taken(result: Result) -> Headline:
    stages = "Reading, tuning and fitting" if result.tuning else "Reading and fitting"
    return Headline("Time", f"{number(sum(result.timings.values()), 2)} s", stages)


def _tile(headline: Headline) -> Html:
    name, value, remark = headline
    return tag("div", tag("span", name), tag("strong", value), tag("small", remark))


def _warnings(warnings: list[str]) -> Html:
    if not warnings:
        return Html()
    parts = [tag("h2", "Warnings"), items(warnings[:_MAX_WARNINGS], class_="warnings")]
    if len(warnings) > _MAX_WARNINGS:
        parts.append(note(f"And {len(warnings) - _MAX_WARNINGS:,} more."))
    return joined(parts)
