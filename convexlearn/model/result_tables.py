"""The tables of a fit's result: its metrics, certificate, relaxation and cross-validation."""

from convexlearn.model.metrics import TOTALS
from convexlearn.model.numerals import counted, figure
from convexlearn.model.result import Evaluation, Relaxation, Result, Tuning, VerificationResult
from convexlearn.model.tables import Badge, Cell, Figure, SummaryTable, Term

SAMPLE_TITLES = {"train": "Training", "test": "Held out"}
# Each metric's name in print, and what it means.
_METRICS = {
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
    "brier": ("Brier score", "Mean squared error of the probabilities; lower is better"),
    "average_precision": ("Average precision", "Area under the curve of precision against recall"),
    "deviance": ("Deviance", "Twice the log likelihood by which it falls short of a perfect fit"),
    "null_deviance": ("Null deviance", "The deviance of a model with no features"),
    "deviance_explained": ("Deviance explained", "Share of the null deviance that is removed"),
    "log_likelihood": ("Log likelihood", "Of all the rows; higher is better"),
    "aic": ("AIC", "Twice the number of parameters less twice the log likelihood; lower is better"),
    "gini": ("Gini", "How well the rows are ordered by risk; 0 is chance, and 1 is perfect"),
    "share_below": ("Share below", "Share of targets at or below the quantile, ideally its level"),
    "concordance": ("Concordance", "Chance that two comparable rows are put in the right order"),
    "ndcg": ("NDCG", "Gain from the top of each ranking, as a share of the best possible"),
    "loss": ("Loss", "Its mean; lower is better"),
    "explained": ("Explained", "Share of the loss about one centre that the clusters remove"),
}


def metric_term(key: str) -> Term:
    """Return a metric's key with its name in print, and what it means."""
    if key.startswith("share_below_q"):
        title, meaning = _METRICS["share_below"]
        return Term(key, f"{title} quantile {key.removeprefix('share_below_q')}", meaning)
    title, meaning = _METRICS.get(key, (key.replace("_", " ").capitalize(), ""))
    return Term(key, title, meaning)


def _shown(metrics: dict[str, float | None]) -> list[str]:
    """Return the metrics' keys, without an AIC where these rows have none."""
    return [key for key, value in metrics.items() if key != "aic" or value is not None]


def _metric_figure(key: str, value: float | None) -> Figure:
    """Return a metric's cell. Totals are compared by their differences, so they keep decimals."""
    if key not in (*TOTALS, "aic") or value is None or abs(value) >= 1e12:
        return Figure(value)
    digits = max(len(f"{abs(value):.0f}") + 1, 6)
    return Figure(value, f".{digits}g", digits)


def metrics_table(result: Result) -> SummaryTable:
    """Return every metric, for the training rows and any held-out rows."""
    samples = result.metrics
    heading = [Term("Metrics", "Metric"), *(Term(name, SAMPLE_TITLES[name]) for name in samples)]
    rows: list[list[Cell]] = [
        [metric_term(key), *(_metric_figure(key, metrics.get(key)) for metrics in samples.values())]
        for key in _shown(samples["train"])
    ]
    return SummaryTable(heading, rows)


def evaluation_table(evaluation: Evaluation) -> SummaryTable:
    """Return a model's metrics on rows that it was given after the fit."""
    metrics = evaluation.metrics
    rows = [(metric_term(key), _metric_figure(key, metrics[key])) for key in _shown(metrics)]
    return SummaryTable(["Metrics", counted(evaluation.rows, "row")], rows)


def certificate_table(result: VerificationResult) -> SummaryTable:
    """Return the status, and the figures that it follows from."""
    is_relaxed = isinstance(result, Result) and result.relaxation is not None
    where = "in the relaxation" if is_relaxed else "at this model"
    figures = [
        ("objective", f"Its value {where}", Figure(result.objective, ".12g", 10)),
        (
            "lower bound",
            "No coefficients do better than this",
            Figure(result.lower_bound, ".12g", 10),
        ),
        ("gap", "Their difference, relative to the objective", Figure(result.gap, ".1e")),
        ("tolerance", "The largest gap that counts as optimal", Figure(result.tolerance, ".1e")),
        ("violation", "How far any constraint is broken", Figure(result.violation, ".1e")),
    ]
    rows = [(Term(name, meaning=meaning), value) for name, meaning, value in figures]
    return SummaryTable(["Certificate", Badge(result.status)], rows)


def relaxation_table(relaxation: Relaxation) -> SummaryTable:
    """Return the bounds on the hard problem that a relaxation stands for."""
    rows = [
        (Term("this model's"), Figure(relaxation.rounded)),
        (Term("no model's is below"), Figure(relaxation.bound)),
        (Term("gap"), Figure(relaxation.gap, ".3g", 3)),
    ]
    return SummaryTable([f"The {relaxation.of}", ""], rows)


def tuning_table(tuning: Tuning) -> SummaryTable:
    """Return the parameters that cross-validation chose, and their score."""
    rows: list[list[Cell]] = [
        [key, Figure(value) if isinstance(value, float) else str(value)]
        for key, value in tuning.chosen.items()
    ]
    chosen = tuning.curve[tuning.chosen_index]
    score = f"{figure(chosen.mean)} ± {figure(chosen.standard_error, '.2g')}"
    title = f"{metric_term(tuning.metric).html_text} over the folds"
    rows.append([Term(tuning.metric, title), score])
    notes = []
    if tuning.chosen:
        rule = "The best" if tuning.rule == "best" else "Within one standard error of the best"
        notes.append(f"{rule} of {len(tuning.curve):,} candidates.")
    if tuning.metric in TOTALS:
        notes.append("The score is a mean over the held-out rows, not their total.")
    heading = ["Cross-validation", f"{tuning.folds} folds, {tuning.split}"]
    return SummaryTable(heading, rows, notes + tuning.notes)
