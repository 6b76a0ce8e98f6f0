"""The tables of `result.uncertainty`, for the summary, a notebook and the report."""

import numpy as np

from convexlearn.model.numerals import figure
from convexlearn.model.tables import Cell, Figure, SummaryTable, first_figures, percent
from convexlearn.model.uncertainty import Estimate, Uncertainty

_MAX_NOISES = 4


def title_of(estimate: Estimate) -> str:
    """Return a coefficient's name, with its output if there are several."""
    if estimate.output is None:
        return estimate.name
    return f"{estimate.name}, for {estimate.output}"


def clearest_estimates(figures: Uncertainty, limit: int) -> list[Estimate]:
    """Return the coefficients that are most standard deviations from zero, in their order."""
    sizes = [abs(each.value or 0.0) / (each.std or np.inf) for each in figures.coefficients]
    positions = np.sort(np.argsort(-np.array(sizes), kind="stable")[:limit])
    return [figures.coefficients[j] for j in positions]


def method_table(figures: Uncertainty) -> SummaryTable:
    """Return what the method was given, and what it found besides intervals."""
    cells: dict[str, Cell] = {"level": percent(figures.level)}
    if figures.covariance:
        cells["covariance"] = figures.covariance
    if figures.weights:
        cells["weights"] = figures.weights
    if figures.radius is not None:
        cells["radius"] = Figure(figures.radius, ".5g", 5)
    if figures.noise is not None:
        cells["noise"] = first_figures(np.atleast_1d(figures.noise), _MAX_NOISES, ".5g")
    for key, value in (figures.chosen or {}).items():
        cells[key] = Figure(value, ".5g", 5)
    if figures.log_marginal_likelihood is not None:
        cells["log marginal likelihood"] = Figure(figures.log_marginal_likelihood, ".7g", 7)
    if sampling := figures.sampling:
        sizes = (sampling.ess_bulk, sampling.ess_tail)
        cells["draws"] = f"{sampling.chains} × {sampling.draws:,}"
        cells["largest R-hat"] = Figure(sampling.r_hat, ".3f")
        cells["least ESS, bulk and tail"] = ", ".join(figure(size, ",.0f") for size in sizes)
        cells["accepted"] = f"{sampling.acceptance:.0%}"
        cells["divergences"] = f"{sampling.divergences:,}"
    counts = {
        "resamples": figures.resamples,
        "fitted rows": figures.fitted_rows,
        "calibration rows": figures.calibration_rows,
    }
    cells |= {name: f"{count:,}" for name, count in counts.items() if count is not None}
    return SummaryTable(["Uncertainty", figures.method], list(cells.items()), figures.notes)
