"""Uncertainty in `predict`'s columns, the summary and a notebook."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table, label_text
from convexlearn.html.markup import Html, joined, note, table
from convexlearn.model.numerals import number
from convexlearn.model.state import ModelState
from convexlearn.printable import printable
from convexlearn.uncertainty.prediction.base import Forecast, Interval
from convexlearn.uncertainty.prediction.coefficients import (
    coefficient_posterior_of,
    split_parameters,
)
from convexlearn.uncertainty.prediction.figures import Estimate, Uncertainty
from convexlearn.uncertainty.prediction.posterior import score_deviations

# A number as text, to so many digits.
Writer = Callable[[float, int], str]
_MOST_ESTIMATES = 40


def uncertainty_columns(
    record: ModelState, table: Table, scores: Array, text: Callable[[str], str]
) -> list[tuple[str, np.ndarray]]:
    """`text` makes a user's text safe where it is to be written."""
    if record.uncertainty_model is not None and (figures := record.result.uncertainty) is not None:
        found = record.uncertainty_model.forecast(record, table, scores, figures.level)
    elif (deviations := score_deviations(record, table)) is not None:
        found = Forecast(record.schema.texts, Interval(deviations))
    else:
        return []
    named: dict[str, Any] = (found.outcome or found.mean or Interval(None))._asdict()
    if found.outcome and found.mean:
        named |= {f"mean_{key}": values for key, values in found.mean._asdict().items()}
    if (
        record.uncertainty_model is not None
        and record.uncertainty_model.posterior is None
        and named["std"] is not None
    ):
        named["variance"] = named["std"] ** 2
    named["entropy"] = found.entropy
    if found.radius is not None:
        named["radius"] = np.full(table.n_rows, found.radius)
    if found.sets is not None:
        labels = np.array(_joinable(list(map(label_text, record.schema.classes or ()))), object)
        kinds, places = np.unique(found.sets.reshape(-1, len(labels)), axis=0, return_inverse=True)
        cells = np.array([text("|".join(labels[kind])) for kind in kinds], object)
        shape = found.sets.shape[: 1 + (record.schema.kind == "targets")]
        named |= {"set": cells[places].reshape(shape), "set_size": found.sets.sum(2).reshape(shape)}
    columns: list[tuple[str, np.ndarray]] = []
    for key, values in named.items():
        if values is not None:
            headings = [f"{key}_{name}" for name in found.names] if values.ndim == 2 else [key]
            columns += zip(headings, values.reshape(table.n_rows, -1).T, strict=True)
    return columns


def _joinable(names: list[str]) -> list[str]:
    """If any has a bar, backslashes tell it from those between names."""
    if not any("|" in name for name in names):
        return names
    return [name.replace("\\", "\\\\").replace("|", "\\|") for name in names]


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def title_of(each: Estimate) -> str:
    return each.name if each.output is None else f"{each.name}, for {each.output}"


def leading(found: Uncertainty, most: int) -> list[Estimate]:
    """Those most standard deviations from zero, in their order."""
    sizes = [abs(each.value or 0.0) / (each.std or np.inf) for each in found.coefficients]
    places = np.sort(np.argsort(-np.array(sizes), kind="stable")[:most])
    return [found.coefficients[place] for place in places]


def estimate_rows(found: Uncertainty, most: int, write: Writer) -> tuple[list[list[str]], str]:
    """A table with its heading, and a remark."""
    shown = leading(found, most)
    keys = {"value": "estimate", "std": "std", "lower": "lower", "upper": "upper"}
    keys |= {"p_value": "p"} if found.covariance else {}
    keys |= {"r_hat": "R-hat", "ess_bulk": "ESS"} if found.sampling else {}

    def cell(key: str, value: float | None) -> str:
        if value is None:
            return "n/a"
        fixed = {"r_hat": f"{value:.3f}", "ess_bulk": f"{value:,.0f}", "p_value": f"{value:.2g}"}
        return fixed.get(key) or write(value, 5)

    rows = [[title_of(each), *(cell(key, getattr(each, key)) for key in keys)] for each in shown]
    remark = f"The {len(shown)} of {len(found.coefficients):,} that are most clearly not zero."
    heading = [f"{percent(found.level)} intervals", *keys.values()]
    return [heading, *rows], remark * (len(shown) < len(found.coefficients))


def method_rows(found: Uncertainty, write: Writer) -> list[list[str]]:
    def count(value: float | None) -> str:
        return "n/a" if value is None else f"{value:,.0f}"

    rows = [["Uncertainty", found.method], ["level", percent(found.level)]]
    rows += [["covariance", found.covariance]] if found.covariance else []
    rows += [["weights", found.weights]] if found.weights else []
    rows += [] if found.radius is None else [["radius", write(found.radius, 5)]]
    if found.noise is not None:
        each = np.atleast_1d(found.noise).tolist()
        rows.append(["noise", ", ".join(write(x, 5) for x in each[:4]) + ", …" * (len(each) > 4)])
    rows += [[key, write(value, 5)] for key, value in (found.chosen or {}).items()]
    if found.log_marginal_likelihood is not None:
        rows.append(["log marginal likelihood", write(found.log_marginal_likelihood, 7)])
    if run := found.sampling:
        rows += [
            ["draws", f"{run.chains} × {run.draws:,}"],
            ["largest R-hat", "n/a" if run.r_hat is None else f"{run.r_hat:.3f}"],
            ["least ESS, bulk and tail", f"{count(run.ess_bulk)}, {count(run.ess_tail)}"],
            ["accepted", f"{run.acceptance:.0%}"],
            ["divergences", count(run.divergences)],
        ]
    for key in ("resamples", "fitted_rows", "calibration_rows"):
        if (value := getattr(found, key)) is not None:
            rows.append([key.replace("_", " "), count(value)])
    return rows


def uncertainty_tables(record: ModelState) -> list[tuple[list[list[str]], list[str]]]:
    """For the summary: tables with their headings first, each with the remarks under it."""
    if (found := record.result.uncertainty) is None:
        return []

    def write(value: float, digits: int) -> str:
        return f"{value:.{digits}g}"

    first = [[name, printable(value)] for name, value in method_rows(found, write)]
    tables = [(first, list(map(printable, found.notes)))]
    if found.coefficients:
        rows, remark = estimate_rows(found, _MOST_ESTIMATES, write)
        tables.append((rows, [remark] * bool(remark)))
    return tables


def method_html(found: Uncertainty) -> Html:
    heading, *rows = method_rows(found, number)
    return joined([table(heading, rows), *map(note, found.notes)])


def estimates_html(found: Uncertainty, most: int) -> Html:
    (heading, *rows), remark = estimate_rows(found, most, lambda value, _: number(value))
    return joined([table(heading, rows), note(remark)]) if rows else Html()


def uncertainty_html(record: ModelState) -> Html:
    found = record.result.uncertainty
    return joined([method_html(found), estimates_html(found, 15)] if found else [])


def uncertainty_as_json(record: ModelState) -> dict[str, Any]:
    """Keys beside those of the result."""
    if (posterior := coefficient_posterior_of(record)) is None:
        return {}
    std = split_parameters(record, np.asarray(posterior.summary(record, 0.5)[1].std))
    return {
        "coefficient_std": dict(zip(record.features.names, std["coef"].tolist(), strict=True)),
        "intercept_std": std["intercept"].tolist(),
    }
