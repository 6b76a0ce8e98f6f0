"""The tables about a whole model or path, and a model in plain text."""

from collections.abc import Sequence

from convexlearn.fitted.coefficient_table import coefficient_summary
from convexlearn.model.result_tables import (
    SAMPLE_TITLES,
    certificate_table,
    metric_term,
    metrics_table,
    relaxation_table,
    tuning_table,
)
from convexlearn.model.state import ModelState
from convexlearn.model.tables import Cell, Figure, SummaryTable, TableOptions, Term, text_lines
from convexlearn.printable import printable
from convexlearn.sensitivity.tables import dual_tables

_MAX_COEFFICIENTS = 40
_MAX_ROWS = 15
# A path shows the first of these that its models have, and otherwise their first metric.
_PATH_METRICS = ("pinball", "accuracy", "concordance", "deviance", "rmse")


def summarise(model: ModelState, with_duals: bool = False) -> str:
    """Return a model's coefficients, prices, metrics and certificate as text.

    `with_duals` adds the features nearest to entering, and the rows that hold the fit however many.
    """
    result = model.result
    tables = predictor_tables(model, _MAX_COEFFICIENTS, _MAX_ROWS, is_ranked=False)
    sections = [[printable(_title(model))], *map(text_lines, tables)]
    if result.duals is not None:
        tables, notes = dual_tables(result.duals, with_duals)
        sections += [*map(text_lines, tables), notes]
    tables = model.predictor.training_tables() + uncertainty_tables(model)
    sections += map(text_lines, tables + result_tables(model))
    route = (
        f"{result.program or 'No conic form'}, {result.form}; {result.solver} took "
        f"{result.iterations:,} iterations and {result.timings['solve']:.3g} s"
    )
    sections.append([route, *result.notes])
    return "\n\n".join("\n".join(section) for section in sections if section)


def _title(model: ModelState) -> str:
    spec = model.spec
    title = " + ".join([f"{spec.loss.type} loss", *(each.type for each in spec.regularizer)])
    title += "".join(f", {each.type}" for each in spec.constraints)
    if spec.structure:
        title += f", on outputs of type {spec.structure}"
    if spec.outputs.latent:
        title += f", for {spec.outputs.latent}"
    if meaning := positive_score_meaning(model):
        title += f"; a positive score means {meaning}"
    return title


def positive_score_meaning(model: ModelState) -> str:
    """Return which of two classes a positive score predicts, as in "'yes', not 'no'"."""
    if model.schema.two_classes is None:
        return ""
    negative, positive = model.schema.two_classes.negative_and_positive()
    return f"{positive!r}, not {negative!r}"


def predictor_tables(
    model: ModelState, max_coefficients: int, max_rows: int, is_ranked: bool
) -> list[SummaryTable]:
    """Return the tables of a model's parameters. The arguments are those of `TableOptions`."""
    options = TableOptions(model.is_optimal, max_coefficients, max_rows, is_ranked)
    return model.predictor.tables(
        options._replace(coefficients=coefficient_summary(model, options))
    )


def uncertainty_tables(model: ModelState) -> list[SummaryTable]:
    """Return the table of the method behind `result.uncertainty`, if the model has that."""
    if model.result.uncertainty is None:
        return []
    from convexlearn.uncertainty.prediction.tables import method_table

    return [method_table(model.result.uncertainty)]


def result_tables(model: ModelState) -> list[SummaryTable]:
    """Return the tables of any cross-validation, the metrics, and the certificate."""
    result = model.result
    tables = [metrics_table(result), certificate_table(result)]
    if result.tuning is not None:
        tables.insert(0, tuning_table(result.tuning))
    if result.relaxation is not None:
        tables.append(relaxation_table(result.relaxation))
    return tables


def path_table(strengths: Sequence[float], models: Sequence[ModelState]) -> SummaryTable:
    """Return a row for each point of a path, with its size, its certificate and one metric."""
    metrics = models[0].result.metrics
    known = [key for key in (*_PATH_METRICS, *metrics["train"]) if key in metrics["train"]]
    # A sample and the metric, for each column of metrics.
    columns = [(sample, key) for key in known[:1] for sample in metrics]
    size = models[0].predictor.size().key.replace("_", " ")
    heading = [Term(text) for text in ("strength", size, "objective", "gap", "status")]
    for sample, key in columns:
        title = f"{SAMPLE_TITLES[sample]}: {metric_term(key).html_text}"
        heading.append(Term(f"{sample} {key}", title))
    rows: list[list[Cell]] = []
    for strength, model in zip(strengths, models, strict=True):
        result = model.result
        rows.append(
            [
                Figure(strength, ".5g"),
                f"{model.predictor.size().value:,}",
                Figure(result.objective, ".8g", 8),
                Figure(result.gap, ".1e"),
                result.status,
                *(Figure(result.metrics[sample].get(key), ".5g") for sample, key in columns),
            ]
        )
    return SummaryTable(heading, rows)
