"""The report's sections, in order, and the file that holds them."""

from collections.abc import Iterable
from functools import cached_property
from importlib import resources
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convexlearn.atomic import replacing
from convexlearn.compiler.capabilities import HasCharts
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import ConvexLearnError
from convexlearn.evaluation.measures import charted_rows
from convexlearn.explain.html import route_html, statement_html
from convexlearn.explain.routes import first_route
from convexlearn.explain.statement import statement_of
from convexlearn.fitted.notebook import parameter_tables
from convexlearn.html.markup import STYLE, Html, escaped, items, joined, note, tag
from convexlearn.model.charts import ReportCell
from convexlearn.model.numerals import counted, number
from convexlearn.model.prediction_charts import prediction_charts
from convexlearn.model.result_tables import (
    certificate_table,
    metrics_table,
    relaxation_table,
    tuning_table,
)
from convexlearn.model.scoring import ScoredRows
from convexlearn.model.state import ModelState
from convexlearn.model.table_html import table_html
from convexlearn.model.tables import SummaryTable, cell_text
from convexlearn.progress import Progress
from convexlearn.report.compared_charts import compared_charts
from convexlearn.report.convergence import convergence
from convexlearn.report.curves import fitted_curves, has_curves
from convexlearn.report.drawing import drawn
from convexlearn.report.overview import overview, title, verdict
from convexlearn.sensitivity.report import duals_html
from convexlearn.solvers.budget import Budget
from convexlearn.spec import yaml_text
from convexlearn.tuning.path_chart import coefficient_path
from convexlearn.tuning.validation_chart import validation_curves
from convexlearn.version import __version__

_MAX_COEFFICIENTS = 30
_MAX_ROWS = 15
_MAX_SPEC_LINES = 300
_MAX_SPEC_WIDTH = 500
_ROUTE_SECONDS = 2.0
# A cell of the grid holds this many characters across, and a figure takes about so many.
_CELL_WIDTH = 45
_FIGURE_WIDTH = 9
# A table with more rows than this has two charts beside it.
_CELL_HEIGHT = 17
# The browser itself then refuses any script, and any request.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(
    task: CompiledTask, model: ModelState, estimates: list[Progress], path: Path
) -> None:
    """Write the page about a fit. `estimates` are what the solvers said of their gap."""
    with np.errstate(all="ignore"):
        text = _Page(task, model, estimates).html()
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise ConvexLearnError(f"{path}: cannot write the report. {error.strerror}.") from None


class _Section(NamedTuple):
    # Its anchor in the page.
    key: str
    title: str
    # A section with no content is left out.
    content: Html


class _Page:
    """One report, with a method for each section."""

    def __init__(self, task: CompiledTask, model: ModelState, estimates: list[Progress]) -> None:
        self.task = task
        self.model = model
        self.result = model.result
        self.estimates = estimates
        self._figure_numbers = count(1)

    @cached_property
    def rows(self) -> ScoredRows:
        return charted_rows(self.task, self.model)

    def html(self) -> str:
        sections = [section for section in self._sections() if section.content]
        links = (tag("a", each.title, href=f"#{each.key}") for each in sections)
        parts = (tag("section", tag("h2", s.title), s.content, id=s.key) for s in sections)
        body = tag(
            "body",
            overview(self.task, self.model),
            tag("nav", *links),
            tag("main", *parts),
            tag("footer", f"Made by convexlearn {__version__}."),
            class_="convexlearn",
        )
        style = STYLE + (resources.files(__package__) / "page.css").read_text(encoding="utf-8")
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            f"{tag('title', title(self.task))}<style>{style}</style></head>\n{body}</html>\n"
        )

    def _sections(self) -> list[_Section]:
        training = self.task.training
        verb = "predicts" if training.targets else "fits"
        further = self.model.predictor.report_sections(training.table)
        return [
            _Section("predictions", f"How well it {verb}", self._predictions()),
            _Section("weights", "What it learned", self._parameters()),
            _Section("uncertainty", "How sure it is", self._uncertainty()),
            *(_Section(each.key, each.title, self._grid(each.cells)) for each in further),
            _Section("tuning", "Cross-validation", self._tuning()),
            _Section("duals", "What holds the fit", duals_html(self.model)),
            _Section("problem", "The problem", statement_html(statement_of(self.task))),
            _Section("certificate", "The proof", self._certificate()),
            _Section("route", "How it was solved", self._route()),
            _Section("spec", "The spec", self._spec()),
        ]

    def _grid(self, cells: Iterable[ReportCell]) -> Html:
        """Return charts, tables and remarks side by side. Empty text is left out."""
        content = [self._cell(cell) for cell in cells if cell]
        return tag("div", *content, class_="grid") if content else Html()

    def _cell(self, cell: ReportCell) -> Html:
        if isinstance(cell, SummaryTable):
            return tag("div", table_html(cell, with_meanings=True), class_=_shape_of(cell))
        if isinstance(cell, str):
            return cell if isinstance(cell, Html) else note(cell)
        return drawn(cell, f"f{next(self._figure_numbers)}")

    def _predictions(self) -> Html:
        if "test" in self.result.metrics:
            text = (
                "The held-out rows took no part in the fit, so they show how it does on new data."
            )
        else:
            text = (
                "No rows were held out. These figures are for the training rows, and may flatter "
                "the model: set data.holdout or data.test for fair ones."
            )
        cells: list[ReportCell] = [metrics_table(self.result)]
        if self.task.distributed_rows:
            cells.append("The rows stay with the workers, so there are no charts of them.")
        elif self.model.spec.loss.compares_rows:
            cells += compared_charts(self.model.predictor, self.rows)
        elif self.task.training.targets:
            offset = self.task.samples["train" if self.rows.is_training else "test"].offset
            cells += prediction_charts(self.model.predictor, self.rows, offset)
        return joined([tag("p", text), self._grid(cells)])

    def _parameters(self) -> Html:
        task = self.task
        model = self.model
        cells: list[ReportCell] = [*parameter_tables(model, _MAX_COEFFICIENTS, _MAX_ROWS)]
        if not task.distributed_rows and has_curves(task, model):
            cells += fitted_curves(task, model, self.rows)
        if isinstance(task, HasCharts):
            cells += task.charts(model)
        cells += model.predictor.charts()
        if self.result.tuning is None:
            cells.append(coefficient_path(task, model))
        introduction = model.predictor.introduction()
        return joined([tag("p", introduction) if introduction else "", self._grid(cells)])

    def _uncertainty(self) -> Html:
        if self.model.uncertainty_model is None:
            return Html()
        from convexlearn.uncertainty.report import uncertainty_cells

        return self._grid(uncertainty_cells(self.model, self.rows))

    def _tuning(self) -> Html:
        tuning = self.result.tuning
        if tuning is None:
            return Html()
        text = (
            f"The training rows were cut into {tuning.folds} folds, and each was scored by a model "
            "that had not seen it."
        )
        if not tuning.complete:
            text += " The search was cut short."
        charts = self._grid([*validation_curves(tuning), coefficient_path(self.task, self.model)])
        return joined([tag("p", text), table_html(tuning_table(tuning)), charts])

    def _certificate(self) -> Html:
        result = self.result
        text = (
            f"{verdict(result)} The certificate is worked out from the problem above, outside the "
            "solver. It speaks of the fit to the training rows, not of new data."
        )
        tables = [table_html(certificate_table(result), with_meanings=True)]
        if result.relaxation is not None:
            tables.append(table_html(relaxation_table(result.relaxation)))
        figures = tag("div", *tables, items(result.notes))
        return joined([tag("p", text), self._grid([figures, convergence(self.estimates, result)])])

    def _route(self) -> Html:
        result = self.result
        route = None
        # Naming a kernel's route can take a factorisation, which the fit may not have finished.
        with Budget(_ROUTE_SECONDS + result.timings["solve"]).abandoning():
            route = first_route(self.task)
        times = ", ".join(f"{name} {number(s, 2)} s" for name, s in result.timings.items())
        text = (
            f"{result.solver or 'The solver'} took {counted(result.iterations, 'iteration')}, in "
            f"the {result.form} form. Time: {times}."
        )
        if route is not None and route.solver != result.solver:
            text += f" The route below, {route.solver}, is the one that was planned first."
        return joined([tag("p", text), route_html(route, result.program) if route else ""])

    def _spec(self) -> Html:
        lines = yaml_text.write(self.model.spec.to_dict()).splitlines()
        shown = [line[:_MAX_SPEC_WIDTH] for line in lines[:_MAX_SPEC_LINES]]
        text = "With its defaults spelt out"
        if self.result.tuning:
            text += ", and the chosen values"
        parts = [tag("p", f"{text}."), tag("pre", Html("\n".join(map(escaped, shown))))]
        if shown != lines:
            parts.append(note("It is cut short here. The model file has it whole."))
        return joined(parts)


def _shape_of(table: SummaryTable) -> str:
    """Return the class of a table's cell: "whole" for a row of the grid, "tall", or neither."""
    n_figures = len(table.heading) - 1
    longest_name = max((len(cell_text(row[0])) for row in table.rows), default=0)
    # Beside bars, and beside only two figures, long names wrap instead.
    can_wrap = bool(table.bars) or n_figures <= 2
    if not can_wrap and longest_name + _FIGURE_WIDTH * n_figures > _CELL_WIDTH:
        return "whole"
    return "tall" if len(table.rows) > _CELL_HEIGHT else ""
