"""The table of a linear model's coefficients: whole for a data frame, and in part to be read."""

from typing import Literal, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.errors import SpecError
from convexlearn.families.linear.predictor import FeaturePredictor
from convexlearn.features.fitted import LEFT_OUT
from convexlearn.fitted.coefficient_figures import (
    CoefficientFigures,
    coefficient_figures,
    has_errors,
    how_to_get_errors,
)
from convexlearn.fitted.estimates import Estimates, cell_of, level_of, ratio_columns, ratio_name
from convexlearn.fitted.terms import TermRow, term_rows
from convexlearn.model.moves import INTERCEPT, names_of
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.state import ModelState
from convexlearn.model.tables import Cell, SummaryTable, TableOptions, Term, percent

# Each of so many rows takes a few hundred bytes.
_MOST_ROWS = 5_000_000
# A smaller p-value may have underflowed.
_LEAST_P = 1e-300
# How the summary prints a column, if not to six digits.
_FORMATS = {"statistic": ".2f", "p_value": ".2g", "r_hat": ".3f", "ess_bulk": ",.0f"}

_Kind = Literal["intercept", "coefficient", "reference", "threshold", "structure"]


class _Row(NamedTuple):
    term: TermRow
    kind: _Kind
    output: str
    # Its place in a move, or `LEFT_OUT`.
    place: int


def is_linear(model: ModelState) -> bool:
    """Return whether the model has a coefficient for each feature, and is no matrix of cells."""
    return isinstance(model.predictor, FeaturePredictor) and model.schema.kind != "matrix"


def _rows_of(model: ModelState, terms: list[TermRow]) -> list[_Row]:
    """Return the rows of these terms for one output after another, and then any thresholds."""
    k = model.schema.n_outputs
    rows = []
    for c, output in enumerate(model.schema.texts or [""]):
        if model.spec.intercept:
            rows.append(_Row(TermRow(INTERCEPT, "", "", LEFT_OUT), "intercept", output, c))
        for term in terms:
            if term.position == LEFT_OUT:
                rows.append(_Row(term, "reference", output, LEFT_OUT))
            else:
                rows.append(_Row(term, "coefficient", output, k * (1 + term.position) + c))
    is_ordinal = isinstance(model.predictor.nuisance, Thresholds)
    # A structure's weights have tables of their own, which have no errors.
    if is_ordinal or (model.spec.structure and has_errors(model)):
        kind: _Kind = "threshold" if is_ordinal else "structure"
        first = k * (1 + len(model.features.names))
        for place, (name, of) in enumerate(names_of(model)[first:], first):
            rows.append(_Row(TermRow(name, "", "", LEFT_OUT), kind, of or "", place))
    return rows


def _figures_of(
    model: ModelState, figures: CoefficientFigures, rows: list[_Row]
) -> dict[str, Array]:
    """Return the figures of these rows, with any ratios. A reference level is zero, for certain."""
    places = np.array([row.place for row in rows], np.intp)
    columns = {
        key: np.where(places == LEFT_OUT, 0.0 if key == "estimate" else np.nan, values[places])
        for key, values in figures.columns.items()
    }
    if ratio_name(model) is not None:
        is_threshold = np.array([row.kind == "threshold" for row in rows], bool)
        ratios = ratio_columns(columns).items()
        columns |= {key: np.where(is_threshold, np.nan, values) for key, values in ratios}
    return columns


def _notes_on_ratios(model: ModelState) -> list[str]:
    if not isinstance(model.predictor.nuisance, Thresholds):
        return []
    return ["A ratio is of the odds of a higher level. A threshold lies between the levels a|b."]


def coefficient_table(model: ModelState, level: float | None = None) -> Estimates:
    """Return every term with its figures. `Model.table` describes the columns."""
    level = level_of(model, level)
    if not is_linear(model):
        hint = " See `curve`, and `dual_coef`." if model.predictor.expansion else ""
        raise SpecError(f"This model has no coefficient for each feature, and so no table.{hint}")
    if (size := len(model.features.names) * model.schema.n_outputs) > _MOST_ROWS:
        raise SpecError(f"A table has at most {_MOST_ROWS:,} rows, not {size:,}. Use `coef`.")
    figures = coefficient_figures(model, level)
    rows = _rows_of(model, term_rows(model.features))
    columns = {"output": [row.output for row in rows]} if model.schema.names else {}
    columns |= {
        "term": [row.term.name for row in rows],
        "column": [row.term.column for row in rows],
        "level": [row.term.level for row in rows],
        "kind": [row.kind for row in rows],
    }
    notes = [*figures.notes, *_notes_on_ratios(model)]
    if has_errors(model):
        method = model.result.uncertainty
        notes = [
            f"The intervals are at {percent(level)}.",
            *(method.notes if method else ()),
            *notes,
        ]
    elif "posterior_std" not in figures.columns:
        notes.append(how_to_get_errors(model))
    return Estimates({**columns, **_figures_of(model, figures, rows)}, notes)


# The summary's table.


def coefficient_summary(model: ModelState, options: TableOptions) -> SummaryTable | None:
    """Return the table to read, or None where the predictor's own serves: for many outputs with no
    errors, and for a model that is not linear."""
    if not is_linear(model) or not (model.schema.kind == "single" or has_errors(model)):
        return None
    level = level_of(model, None)
    figures = coefficient_figures(model, level)
    standardized = model.affine.standardized_coef()
    k = model.schema.n_outputs
    coef = figures.columns["estimate"][k:][: k * len(model.features.names)]
    sizes = coef if standardized is None else standardized.ravel()
    rows, notes = _leading_rows(model, sizes, options)
    columns = _figures_of(model, figures, rows)
    by_row = [sizes[row.place - k] if row.kind == "coefficient" else np.nan for row in rows]
    if standardized is not None:
        columns = {"estimate": columns["estimate"], "standardized": np.array(by_row)} | columns
    if "ratio_lower" in columns:
        del columns["lower"], columns["upper"]
    headings = _headings(model, level, figures.is_student)
    cells: list[list[Cell]] = [[_title(row)] for row in rows]
    for key, values in columns.items():
        text_format = _FORMATS.get(key, ".6g")
        for row_cells, value in zip(cells, values.tolist(), strict=True):
            if key == "p_value" and value < _LEAST_P:
                row_cells.append(f"<{_LEAST_P:g}")
            else:
                row_cells.append(cell_of(value, text_format, 2 if key == "p_value" else 4))
    # With errors, the intervals say more than bars would.
    bars = [] if has_errors(model) else [None if np.isnan(size) else size for size in by_row]
    heading = [Term("Coefficients", "Feature"), *(headings[key] for key in columns)]
    return SummaryTable(heading, cells, notes + figures.notes + _notes_on_ratios(model), bars)


def _leading_rows(
    model: ModelState, sizes: Array, options: TableOptions
) -> tuple[list[_Row], list[str]]:
    """Return all the rows if they are few, or else those of the largest features, with a note."""
    names = model.features.names
    by_feature = np.abs(sizes.reshape(len(names), model.schema.n_outputs)).max(axis=1)
    limit = max(options.max_coefficients // model.schema.n_outputs, 1)
    if len(names) <= limit:
        terms = term_rows(model.features)
        notes = []
    else:
        leading = np.argsort(-by_feature, kind="stable")[:limit]
        shown = options.ordered(leading[by_feature[leading] != 0]).tolist()
        terms = [TermRow(names[j], "", "", j) for j in shown]
        notes = [
            f"The {len(shown)} largest of {len(names):,}; {np.count_nonzero(by_feature):,} are "
            "nonzero. `table` and the JSON result have them all."
        ]
    rows = _rows_of(model, terms)
    # Thresholds, intercepts and a structure's weights can be many too.
    if len(rows) > (most := 3 * options.max_coefficients):
        notes.append(f"{len(rows) - most:,} more rows are in `table`.")
    return rows[:most], notes


def _title(row: _Row) -> str:
    title = f"{row.term.name} (reference)" if row.kind == "reference" else row.term.name
    return f"{title}, for {row.output}" if row.output else title


def _headings(model: ModelState, level: float, is_student: bool) -> dict[str, Term]:
    """Return the heading of each column that the summary may have."""
    method = model.result.uncertainty
    is_posterior = method is not None and method.covariance is None and method.resamples is None
    statistic = "t" if is_student else "z"
    lower = Term(f"{percent(level)} lower")
    upper = Term(f"{percent(level)} upper")
    return {
        "estimate": Term("value", "Coefficient"),
        "standardized": Term("standardized", "Standardised"),
        "corrected": Term("corrected"),
        "posterior_mean": Term("posterior mean"),
        "posterior_std": Term("posterior std"),
        "std_error": Term("posterior std" if is_posterior else "std error"),
        "statistic": Term(statistic, statistic),
        "p_value": Term("p", "p"),
        "lower": lower,
        "upper": upper,
        "r_hat": Term("R-hat"),
        "ess_bulk": Term("ESS"),
        "ratio": Term(ratio_name(model) or ""),
        "ratio_lower": lower,
        "ratio_upper": upper,
    }
