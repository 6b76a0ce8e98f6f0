"""A model as HTML tables, for a notebook and for the report."""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.latent.predictor.showing import latent_table
from convexlearn.html.markup import Html, bar, explained, items, joined, note, table, tag
from convexlearn.model.numerals import figure, number
from convexlearn.model.result import Result, VerificationResult
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.posterior import coefficient_deviations
from convexlearn.uncertainty.prediction.showing import uncertainty_html

SAMPLES = {"train": "Training", "test": "Held out"}
# Each metric's name in print, and what it means.
METRICS = {
    "r2": ("R²", "Share of the variation that is explained; 1 is perfect"),
    "rmse": ("RMSE", "Root mean squared error, in the units of what is predicted"),
    "mae": ("MAE", "Mean absolute error, in the units of what is predicted"),
    "mse": ("MSE", "Mean squared error"),
    "pinball": ("Pinball loss", "Error of the quantiles; lower is better"),
    "accuracy": ("Accuracy", "Share of predictions that are right"),
    "example_accuracy": ("Exact match", "Share of examples with no mistake at all"),
    "f1": ("F1", "Balance of precision and recall; 1 is perfect"),
    "span_f1": ("Span F1", "The same balance for whole spans"),
    "auc": ("AUC", "Chance that a positive row outscores a negative one"),
    "log_loss": ("Log loss", "Error of the probabilities; lower is better"),
    "loss": ("Loss", "Its mean; lower is better"),
    "explained": ("Explained", "Share of the loss about one centre that the clusters remove"),
}
_MOST_OUTPUTS = 6
_MOST_POINTS = 25


def metric_name(key: str) -> str:
    return METRICS.get(key, (key.replace("_", " ").capitalize(),))[0]


def describe(record: ModelState) -> str:
    """The kind of model, in a line."""
    spec = record.spec
    parts = [f"{spec.loss.type} loss"]
    for components, kind in ((spec.regularizer, "regularizer"), (spec.constraints, "constraint")):
        if types := list(dict.fromkeys(each.type for each in components)):
            parts.append(f"{' + '.join(types)} {kind}{'s' * (len(components) > 1)}")
    parts += [f"{spec.kernel.type} kernel"] if spec.kernel else []
    parts += [f"{spec.structure} outputs"] if spec.structure else []
    parts += [f"for {spec.outputs.latent}"] if spec.outputs.latent else []
    return ", ".join(parts)


def status_badge(status: str) -> Html:
    return tag("span", status, class_=f"status {status}")


def metrics_table(result: Result, meanings: bool = False) -> Html:
    rows = [
        [
            explained(metric_name(key), METRICS.get(key, ("", ""))[1] * meanings),
            *(number(of.get(key)) for of in result.metrics.values()),
        ]
        for key in result.metrics["train"]
    ]
    return table(["Metric", *(SAMPLES[name] for name in result.metrics)], rows)


def certificate_table(result: VerificationResult, meanings: bool = False) -> Html:
    at = "in the relaxation" if getattr(result, "relaxation", None) else "at this model"
    rows = [
        ("Objective", f"Its value {at}", number(result.objective, 10)),
        ("Lower bound", "No coefficients do better than this", number(result.lower_bound, 10)),
        ("Gap", "Their difference, relative to the objective", figure(result.gap, ".1e")),
        ("Tolerance", "The largest gap that counts as optimal", f"{result.tolerance:.1e}"),
        ("Violation", "How far any constraint is broken", f"{result.violation:.2g}"),
    ]
    cells = [[explained(name, meaning * meanings), value] for name, meaning, value in rows]
    return table(["Certificate", status_badge(result.status)], cells)


def largest(sizes: Array, most: int) -> Indices:
    """The places of all in their order if they are few, else of the largest that are not zero."""
    if len(sizes) <= most:
        return np.arange(len(sizes))
    order = np.argsort(-np.abs(sizes), kind="stable")[:most]
    return order[sizes[order] != 0]


def _share_shown(shown: Indices, sizes: Array, what: str) -> str:
    if len(shown) == len(sizes):
        return ""
    if (used := np.count_nonzero(sizes)) == len(sizes):
        return f"The {len(shown)} largest of {len(sizes):,} {what} are shown. "
    which = "all are shown" if used == len(shown) else f"the {len(shown)} largest are shown"
    return f"{used:,} of the {len(sizes):,} {what} are not zero{f', and {which}' * bool(used)}. "


def _bars(values: Array) -> list[Html]:
    top = float(np.abs(values).max(initial=0.0)) or 1.0
    return [bar(value / top) for value in values.tolist()]


def weights_table(heading: str, names: Sequence[str], values: Array, most: int) -> Html:
    shown = largest(values, most)
    rows = zip(
        (names[j] for j in shown), map(number, values[shown]), _bars(values[shown]), strict=True
    )
    return joined(
        [table([heading, "Weight", ""], rows), note(_share_shown(shown, values, "weights"))]
    )


def coefficients(record: ModelState, most: int) -> Html:
    """At most so many rows of them, or what stands for them in a kernel or a completed matrix."""
    schema = record.schema
    names = record.features.names
    if record.latent is not None:
        (heading, *rows), said = latent_table(record)
        return joined([table(heading, rows), note(" ".join(said))])
    if record.machine is None and schema.kind != "matrix":
        if not names and not record.spec.intercept:
            return Html()
        return _one_output(record, most) if schema.kind == "single" else _many_outputs(record, most)
    if record.machine is None:
        rows = [["Matrix", f"{len(names):,} × {schema.n_outputs:,}"]]
    else:
        rows = [["Support vectors", f"{len(record.machine.support):,}"]]
    if record.spec.intercept and np.size(record.intercept) == 1:
        rows.append(["Intercept", number(float(np.ravel(record.intercept)[0]), 6)])
    if (values := record.singular_values()) is not None:
        rows.append(["Rank", f"{len(values):,}"])
    return table([], rows)


def _one_output(record: ModelState, most: int) -> Html:
    (coef, intercept) = record.in_own_units()
    seen = record.standardized_coef()
    found = {
        "Coefficient": coef,
        "Standardised": seen,
        "Posterior std": coefficient_deviations(record),
    }
    views = {name: view for name, view in found.items() if view is not None}
    sizes = coef if seen is None else seen
    shown = largest(sizes, most)
    rows: list[list[str]] = [
        [record.features.names[j], *(number(view[j]) for view in views.values()), its_bar]
        for j, its_bar in zip(shown, _bars(sizes[shown]), strict=True)
    ]
    if record.spec.intercept:
        rows.insert(0, ["(intercept)", number(float(intercept)), *[""] * len(views)])
    remark = _share_shown(shown, sizes, "coefficients")
    if (classes := record.schema.two_classes) is not None:
        negative, positive = classes.negative_and_positive()
        remark += f"A positive score means {positive!r}, not {negative!r}."
    return joined([table(["Feature", *views, ""], rows), note(remark)])


def _many_outputs(record: ModelState, most: int) -> Html:
    (coef, intercept) = record.in_own_units()
    seen = record.standardized_coef()
    sizes = np.linalg.norm(coef if seen is None else seen, axis=1)
    outputs = record.schema.texts
    shown = largest(sizes, most)
    lines = [("(intercept)", np.atleast_1d(intercept))] * record.spec.intercept
    lines += [(record.features.names[j], coef[j]) for j in shown]
    rows = [[name, *map(number, values[:_MOST_OUTPUTS])] for name, values in lines]
    remark = _share_shown(shown, sizes, "rows of coefficients")
    if len(outputs) > _MOST_OUTPUTS:
        remark += f"These are the first {_MOST_OUTPUTS} of {len(outputs):,} outputs."
    return joined([table(["Feature", *outputs[:_MOST_OUTPUTS]], rows), note(remark)])


def other_weights(record: ModelState, most: int) -> Html:
    """Those of selected kernels, and a structure's own."""
    found = []
    if (weights := record.kernel_weights()) is not None:
        numbered = [f"μ{j + 1}" for j in range(len(weights))]
        names = numbered if record.machine else record.features.names
        found.append(weights_table("Kernel", names, weights, most))
    if record.structured is not None and len(shared := record.structured.shared):
        named = record.structured.named()
        labels = record.schema.texts
        kinds = list(named)
        shape = np.shape(next(iter(named.values())))
        names = [""] * len(shared)
        for j in largest(shared, most).tolist():
            kind, *places = np.unravel_index(j, (len(kinds), *shape))
            pair = " → ".join(labels[place] for place in places)
            names[j] = f"{kinds[kind]}: {pair}" if pair and len(kinds) > 1 else pair or kinds[kind]
        found.append(weights_table("Structure", names, shared, most))
    return joined(found)


def _heading(name: str, status: str, text: str) -> Html:
    return tag("p", tag("strong", name), " ", status_badge(status), " ", text)


def relaxation_table(result: Result) -> Html:
    if (found := result.relaxation) is None:
        return Html()
    rows = [["This model's", number(found.rounded)], ["No model's is below", number(found.bound)]]
    return table([f"The {found.of}", ""], [*rows, ["Gap", number(found.gap, 3)]])


def model_html(record: ModelState) -> Html:
    result = record.result
    chosen = Html()
    if result.tuning and result.tuning.chosen:
        rows = [[key, parameter(value)] for key, value in result.tuning.chosen.items()]
        chosen = table(["Cross-validation", "Chosen"], rows)
    columns = [
        tag("div", coefficients(record, 15), other_weights(record, 10), uncertainty_html(record)),
        tag(
            "div",
            metrics_table(result),
            chosen,
            certificate_table(result),
            relaxation_table(result),
        ),
    ]
    return joined(
        [
            _heading("Model", result.status, describe(record)),
            items(result.warnings, class_="warnings"),
            tag("div", *columns, class_="beside"),
            *map(note, result.notes),
        ]
    )


def parameter(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)


def _in_use(record: ModelState) -> tuple[str, int]:
    if (values := record.singular_values()) is not None:
        return "Rank", len(values)
    if record.machine is not None:
        return "Support vectors", len(record.machine.support)
    shared = record.structured.shared if record.structured else ()
    return "Nonzeros", int(np.count_nonzero(record.stated_coef()) + np.count_nonzero(shared))


def path_html(strengths: Sequence[float], records: Sequence[ModelState]) -> Html:
    first = records[0]
    known = records[0].result.metrics["train"]
    metric = next((key for key in ("pinball", "accuracy", "rmse", *known) if key in known), "")
    samples = list(first.result.metrics) if metric else []
    shown = np.unique(np.linspace(0, len(records) - 1, _MOST_POINTS).round().astype(int)).tolist()
    rows = []
    for j in shown:
        result = records[j].result
        figures = number(strengths[j]), f"{_in_use(records[j])[1]:,}", number(result.objective, 8)
        scores = (number(result.metrics[sample].get(metric)) for sample in samples)
        rows.append([f"path[{j}]", *figures, figure(result.gap, ".1e"), result.status, *scores])
    heading = ["Point", "Strength", _in_use(first)[0], "Objective", "Gap", "Status"]
    heading += [f"{SAMPLES[sample]}: {metric_name(metric)}" for sample in samples]
    seen = {record.result.status for record in records}
    worst = next(status for status in ("limit", "inaccurate", "optimal") if status in seen)
    remark = f"{len(shown)} of {len(records):,} points are shown." * (len(shown) < len(records))
    title = _heading("Regularization path", worst, describe(first))
    return joined([title, table(heading, rows), note(remark)])
