"""One column's part of the score, with its band.

In a linear model the curve is a *contrast*: the score at each value, less that at the reference
level of a category, or less its mean over the training values of a number. The other terms cancel,
and so does their share of the error. A kernel has no terms, so its curve is the score itself.
"""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.data import Label, Table, as_table
from convexlearn.errors import DataError, SpecError, listing, suggest
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.features.crossed import encoder_of
from convexlearn.fitted.coefficient_figures import classical_covariance, how_to_get_errors
from convexlearn.fitted.coefficient_table import is_linear
from convexlearn.fitted.estimates import Errors, Estimates, level_of, ratio_columns, ratio_name
from convexlearn.fitted.probe import Probe
from convexlearn.model.classical import identified_std
from convexlearn.model.column_ranges import (
    ColumnRanges,
    present_numbers,
    ranges_of_rows,
    reads_text,
)
from convexlearn.model.state import ModelState
from convexlearn.model.tables import percent
from convexlearn.uncertainty.prediction.base import uncertainty_model_of
from convexlearn.uncertainty.prediction.coefficient_posterior import (
    GaussianPosterior,
    SampledPosterior,
)
from convexlearn.uncertainty.prediction.coefficients import coefficient_posterior_of
from convexlearn.uncertainty.prediction.scores import GaussianScores, SampledScores
from convexlearn.uncertainty.prediction.student import Satterthwaite

DEFAULT_POINTS = 100
# Each point of each curve is a made-up row, with a value for every column.
_MOST_CELLS = 50_000_000
_MOST_POINTS = 200_000
# A number that the column interacts with is taken at these.
_QUANTILES = (0.1, 0.5, 0.9)
_MILLISECONDS_A_DAY = 86_400_000


class _Axis(NamedTuple):
    """The values at which a curve is wanted, and those over which its mean is zero."""

    values: list[Any]
    anchors: list[Any]


def term_curve(
    model: ModelState,
    column: str,
    at: Any = None,
    points: int = DEFAULT_POINTS,
    level: float | None = None,
) -> Estimates:
    """Return a column's curve. `Model.curve` describes the arguments and the result."""
    level = level_of(model, level)
    column = _checked_column(model, column)
    ranges = _ranges_of(model)
    probe = _probe_of(model, ranges)
    axis = _axis_of(probe, column, ranges, at, points)
    by = curves_by(probe, column)
    n_curves = math.prod(map(len, by.values()))
    n_rows = n_curves * (len(axis.values) + len(axis.anchors))
    if n_rows > _MOST_POINTS or n_rows * len(probe.typical) > _MOST_CELLS:
        raise SpecError(
            f"{n_curves:,} curve(s) of {len(axis.values):,} points on {len(probe.typical):,} "
            "columns are too many. Ask for fewer points, or see `table`."
        )
    groups = list(product(*by.values()))
    curves = [
        _curve(probe, column, axis, dict(zip(by, each, strict=True)), level) for each in groups
    ]
    # The rows go by output, then by curve, and then by point.
    figures = {key: np.vstack([each[key] for each in curves]).T.ravel() for key in curves[0]}
    if model.predictor.is_linear and ratio_name(model) is not None:
        figures |= ratio_columns(figures)
    k = model.schema.n_outputs
    keys: dict[str, Any] = {column: _as_given(probe, column, axis.values * (k * len(groups)))}
    for j, other in enumerate(by):
        keys[other] = _as_given(probe, other, [each[j] for each in groups for _ in axis.values] * k)
    outputs = [text for text in model.schema.texts for _ in range(len(groups) * len(axis.values))]
    columns: dict[str, Any] = {"output": outputs} if outputs else {}
    for name, values in keys.items():
        while name in columns or name in figures:
            name += "_"
        columns[name] = values
    held = {other: probe.typical[other] for other in _partners_of(model, column) if other not in by}
    notes = _notes(probe, column, axis, held, level if "lower" in figures else None)
    return Estimates(columns | figures, notes)


def _checked_column(model: ModelState, column: Any) -> str:
    """Return the column's exact name, and refuse a model or a column that has no curve."""
    features = model.features
    expansion = model.predictor.expansion
    has_kernel = expansion is not None and not expansion.is_precomputed and not model.schema.key
    if model.spec.structure or model.spec.outputs.latent or not (is_linear(model) or has_kernel):
        raise SpecError("This model's score is no function of a row's columns, so it has no curve.")
    if not isinstance(column, str):
        raise SpecError(f"Name a column, such as {listing(features.columns)}, not {column!r:.80}.")
    if column not in features.columns:
        raise SpecError(f"The model has no column {column!r}. {suggest(column, features.columns)}")
    if features.texts or any(reads_text(p) and column in p.columns for p in features.parts):
        raise SpecError("Free text has no curve. Name a column of numbers or of categories.")
    return column


def _ranges_of(model: ModelState) -> ColumnRanges | None:
    """Return the ranges that a linear model has kept, or those of a kernel's support vectors."""
    predictor = model.predictor
    if isinstance(predictor, LinearPredictor):
        return predictor.ranges
    features = model.features
    if predictor.expansion is None or not len(support := predictor.expansion.support):
        return None
    positions = [j for j, name in enumerate(features.names) if features.sources[j] == (name,)]
    if not positions or not support.matrix.shape[1]:
        return None
    values = dense(support.matrix[:, positions])
    if features.deviations is not None:
        values = values * features.deviations[positions]
    if features.means is not None:
        values = values + features.means[positions]
    return ranges_of_rows([features.names[j] for j in positions], values)


def _reference_of(model: ModelState, column: str, levels: list[Label]) -> Label:
    """Return a category's reference level, which by default is its first."""
    for encoder in map(encoder_of, model.features.parts):
        if column in encoder.references:
            return encoder.levels[column][encoder.references[column]]
    return levels[0]


def _probe_of(model: ModelState, ranges: ColumnRanges | None) -> Probe:
    """Return a probe that holds categories at their references, and numbers in their middle."""
    probe = Probe(model)
    texts = {c for part in model.features.parts if reads_text(part) for c in part.columns}
    for column in probe.typical:
        if levels := probe.categories.get(column):
            probe.typical[column] = _reference_of(model, column, levels)
        elif column in texts:
            probe.typical[column] = "a"
        elif column not in probe.categories:
            known = None if ranges is None else ranges.of(column)
            probe.typical[column] = 1.0 if known is None else float(np.median(known[2:]))
    return probe


def _axis_of(probe: Probe, column: str, ranges: ColumnRanges | None, at: Any, points: Any) -> _Axis:
    if at is not None and (np.ndim(at) > 1 or not np.size(at)):
        raise SpecError("`at` is one value of the column, or a list of some.")
    given = None if at is None else as_table({column: np.atleast_1d(at).tolist()})
    if (levels := probe.categories.get(column)) is not None:
        return _Axis(
            levels if given is None else _among(given, column, levels), [probe.typical[column]]
        )
    known = None if ranges is None else ranges.of(column)
    if given is not None:
        try:
            values = present_numbers(probe.model.features, given, column)
        except DataError:
            kind = "dates" if column in probe.dates else "finite numbers"
            raise SpecError(f"`at` takes {kind} for {column!r}, not {at!r:.80}.") from None
        if np.isnan(values).any():
            raise SpecError("`at` has a missing value. Remove it.")
    elif known is None:
        raise SpecError(f"This model keeps no range of {column!r}. Give the values as `at`.")
    elif not isinstance(points, int | np.integer) or not 2 <= points <= _MOST_POINTS:
        message = f"`points` is a whole number from 2 to {_MOST_POINTS:,}, not {points!r:.80}."
        raise SpecError(message)
    else:
        values = np.linspace(known[0], known[1], points)
    return _Axis(values.tolist(), (values if known is None else known[2:]).tolist())


def _among(given: Table, column: str, levels: list[Label]) -> list[Label]:
    positions, unseen = given.match(column, levels)
    if unseen:
        raise SpecError(f"{column!r} has no level {listing(unseen)}. It has {listing(levels)}.")
    return [levels[j] for j in positions]


def _as_given(probe: Probe, column: str, values: list[Any]) -> Any:
    """Return a column's values as levels, dates or numbers."""
    if column in probe.categories:
        return values
    if column in probe.dates:
        return np.round(np.array(values) * _MILLISECONDS_A_DAY).astype("datetime64[ms]")
    return np.array(values)


def _partners_of(model: ModelState, column: str) -> list[str]:
    """Return the other columns of a linear model's features that this one is in."""
    if not model.predictor.is_linear:
        return []
    shared = (sources for sources in model.features.sources if column in sources)
    return list(dict.fromkeys(other for sources in shared for other in sources if other != column))


def curves_by(probe: Probe, column: str) -> dict[str, list[Any]]:
    """Return the columns that this one interacts with, and the values that each get a curve.

    Those are a category's levels and, if there is only one number, a low, middle and high value.
    """
    partners = _partners_of(probe.model, column)
    by: dict[str, list[Any]] = {c: probe.categories[c] for c in partners if c in probe.categories}
    numbers = [other for other in partners if other not in by]
    ranges = _ranges_of(probe.model)
    if len(numbers) == 1 and ranges is not None and (known := ranges.of(numbers[0])) is not None:
        has_few_values = len(np.unique(known)) <= len(_QUANTILES)
        values = known if has_few_values else np.quantile(known[2:], _QUANTILES, method="nearest")
        by[numbers[0]] = np.unique(values).tolist()
    return by


def _curve(
    probe: Probe, column: str, axis: _Axis, held: dict[str, Any], level: float
) -> dict[str, Array]:
    """Return one curve's figures, by point and output, with some other columns `held` fixed."""
    model = probe.model
    if not model.predictor.is_linear:
        scores = probe.scores({column: axis.values})
        errors = _errors_of_scores(model, probe.table({column: axis.values}), scores, level)
        return {"estimate": scores} | (errors._asdict() if errors else {})
    values = axis.values + axis.anchors
    table = probe.table({column: values} | {c: [value] * len(values) for c, value in held.items()})
    design = model.features.matrix(table)
    varying = np.flatnonzero(dense(design.max(axis=0) - design.min(axis=0)).ravel())
    at_values, at_anchors = np.split(dense(design[:, varying]), [len(axis.values)])
    contrasts = at_values - at_anchors.mean(axis=0)
    estimate = contrasts @ model.affine.dense_coef().reshape(-1, model.schema.n_outputs)[varying]
    errors = _errors_of_contrasts(model, contrasts, varying, estimate, level)
    return {"estimate": estimate + 0.0} | (errors._asdict() if errors else {})


def _errors_in(scores: SampledScores, level: float) -> Errors:
    def unchanged(values: Array) -> Array:
        return values

    return Errors(scores.moments(unchanged)[1], *scores.interval(unchanged, level))


def _errors_of_scores(
    model: ModelState, table: Table, scores: Array, level: float
) -> Errors | None:
    uncertainty_model = uncertainty_model_of(model)
    if uncertainty_model is None or uncertainty_model.posterior is None:
        return None
    return _errors_in(uncertainty_model.posterior.score_distribution(model, table, scores), level)


def _errors_of_contrasts(
    model: ModelState, contrasts: Array, varying: Indices, estimate: Array, level: float
) -> Errors | None:
    """Return the errors of these combinations of the `varying` features, if the model has any."""
    k = model.schema.n_outputs
    places = k * (1 + varying[:, None]) + np.arange(k)

    def changes(moves: Array) -> Array:
        """Return the change by point, output and move."""
        return np.tensordot(contrasts, moves.T[places], 1)

    if (covariance := classical_covariance(model)) is not None:
        along = [np.moveaxis(changes(each), 2, 0) for each in (covariance.factor, covariance.flat)]
        return _errors_in(
            GaussianScores(estimate, identified_std(*along), covariance.freedom), level
        )
    if (posterior := coefficient_posterior_of(model)) is None:
        return None
    freedom: Any = posterior.freedom
    if isinstance(freedom, Satterthwaite):
        freedom = freedom.of_scores(changes(freedom.directions))
    if isinstance(posterior, GaussianPosterior):
        centre = estimate + changes(posterior.shift[None])[..., 0]
        std = np.linalg.norm(changes(posterior.factor), axis=2)
        return _errors_in(GaussianScores(centre, std, freedom), level)
    assert isinstance(posterior, SampledPosterior)
    draws = estimate[..., None] + changes(posterior.fitted - posterior.centre)
    return _errors_in(SampledScores(draws, freedom), level)


def _notes(
    probe: Probe, column: str, axis: _Axis, held: dict[str, Any], level: float | None
) -> list[str]:
    """Return what the curve is measured from, and what its band rests on or how to get one."""
    model = probe.model
    if not model.predictor.is_linear:
        notes = ["This is the score, with other numbers at their mean and levels at their first."]
    elif column in probe.categories:
        notes = [f"This is the change in the score from the level {axis.anchors[0]!r}."]
    elif axis.anchors == axis.values:
        notes = ["This is the change in the score from its mean over these values."]
    else:
        notes = ["This is the change in the score from its mean over the training values."]
    notes += [f"It depends on {name!r}, which is held at {x:.6g}." for name, x in held.items()]
    if level is None and model.predictor.is_linear:
        return [*notes, how_to_get_errors(model)]
    if level is None:
        return [*notes, "There is no band. Solve with `uncertainty`: a posterior or `bootstrap`."]
    source = classical_covariance(model) or model.result.uncertainty
    assert source is not None
    return [*notes, f"The band has an interval at {percent(level)} for each point.", *source.notes]
