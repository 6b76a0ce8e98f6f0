"""The report's sections, in order, and the file that holds them."""

from collections.abc import Iterable
from functools import cached_property
from importlib import resources
from itertools import count
from pathlib import Path

import numpy as np

from convexlearn.atomic import replacing
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import ConvexLearnError
from convexlearn.explain.html import route_html, statement_html
from convexlearn.explain.routes import first_route
from convexlearn.explain.statement import statement_of
from convexlearn.families.clipping.charts import outlier_cells
from convexlearn.families.latent.predictor.charts import latent_charts
from convexlearn.families.linear.charts import weight_charts
from convexlearn.fitted import notebook as display
from convexlearn.html.markup import STYLE, Html, escaped, items, joined, note, table, tag
from convexlearn.model.charts import Chart
from convexlearn.model.numerals import counted, number
from convexlearn.model.prediction_charts import Rows, prediction_charts, rows_of
from convexlearn.model.state import ModelState
from convexlearn.progress import Progress
from convexlearn.report.convergence import convergence
from convexlearn.report.curves import fitted_curves
from convexlearn.report.drawing import drawn
from convexlearn.report.overview import overview, title, verdict
from convexlearn.sensitivity.report import duals_html
from convexlearn.solvers.budget import Budget
from convexlearn.spec import yaml_text
from convexlearn.tuning.path_chart import coefficient_path
from convexlearn.tuning.validation_chart import validation_curves
from convexlearn.uncertainty.report import uncertainty_cells
from convexlearn.version import __version__

_MOST_COEFFICIENTS = 30
_MOST_SPEC_LINES = 300
_ROUTE_SECONDS = 2.0
# The browser itself then refuses any script, and any request.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(
    task: CompiledTask, record: ModelState, estimates: list[Progress], path: Path
) -> None:
    """`estimates` are what the solvers said of their gap."""
    with np.errstate(all="ignore"):
        text = _Page(task, record, estimates).html()
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise ConvexLearnError(f"{path}: cannot write the report. {error.strerror}.") from None


def _cell(tables: Html, is_wide: bool = False) -> Html:
    """A long table has two figures beside it."""
    shape = "whole" if is_wide else "tall" if tables.count("<tr>") > 18 else ""
    return tag("div", tables, class_=shape) if tables else Html()


class _Page:
    def __init__(self, task: CompiledTask, record: ModelState, estimates: list[Progress]) -> None:
        self.task = task
        self.record = record
        self.result = record.result
        self.estimates = estimates
        self._figures = count(1)

    @cached_property
    def rows(self) -> Rows:
        return rows_of(self.task, self.record)

    def html(self) -> str:
        statement = statement_of(self.task)
        aim = "predicts" if self.task.training.targets else "fits"
        sections = [
            ("predictions", f"How well it {aim}", self._predictions()),
            ("weights", "What it learned", self._weights()),
            (
                "uncertainty",
                "How sure it is",
                self._grid(uncertainty_cells(self.task, self.record)),
            ),
            ("outliers", "Rows set aside", self._grid(outlier_cells(self.task, self.record))),
            ("tuning", "Cross-validation", self._tuning()),
            ("duals", "What holds the fit", duals_html(self.record)),
            ("problem", "The problem", statement_html(statement)),
            ("certificate", "The proof", self._certificate()),
            ("route", "How it was solved", self._route()),
            ("spec", "The spec", self._spec()),
        ]
        sections = [section for section in sections if section[2]]
        body = tag(
            "body",
            overview(self.task, self.record),
            tag("nav", *(tag("a", name, href=f"#{key}") for key, name, _ in sections)),
            tag("main", *(tag("section", tag("h2", n), its, id=key) for key, n, its in sections)),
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

    def _grid(self, cells: Iterable[Chart | str]) -> Html:
        """A plain text among them is a remark on a chart that is absent."""
        found = [
            drawn(cell, f"f{next(self._figures)}")
            if not isinstance(cell, str)
            else cell
            if isinstance(cell, Html)
            else note(cell)
            for cell in cells
            if cell
        ]
        return tag("div", *found, class_="grid") if found else Html()

    def _predictions(self) -> Html:
        said = (
            "The held-out rows took no part in the fit, so they show how it does on new data."
            if "test" in self.result.metrics
            else "No rows were held out. These figures are for the training rows, and may flatter "
            "the model: set data.holdout or data.test for fair ones."
        )
        metrics = display.metrics_table(self.result, meanings=True)
        if self.task.distributed_rows:
            absent = "The rows stay with the workers, so there are no charts of them."
            return joined([tag("p", said), self._grid([metrics, absent])])
        charts = prediction_charts(self.record, self.rows) if self.task.training.targets else []
        return joined([tag("p", said), self._grid([metrics, *charts])])

    def _weights(self) -> Html:
        record = self.record
        said = ""
        if record.latent is not None:
            own = _cell(display.coefficients(record, 0), is_wide=True)
            return self._grid([*latent_charts(self.task, record), own])
        if record.machine is not None:
            said = "A kernel model has no coefficients for features. It scores a row by its "
            said += "likeness to some training rows, the support vectors."
        elif record.schema.kind != "matrix" and record.features.names:
            said = "A coefficient is what one more unit of a feature adds to the score."
            if record.features.deviations is not None and record.schema.kind == "single":
                said += " A standardised one is for a standard deviation of a standardised column."
            elif record.features.deviations is None:
                said += " Where features differ in units, its size is no measure of importance."
        charts: list[Chart | str] = []
        charts += [] if self.task.distributed_rows else fitted_curves(self.task, record, self.rows)
        charts += weight_charts(record)
        charts += [] if self.result.tuning else [coefficient_path(self.task, record)]
        has_columns = record.schema.kind not in ("single", "matrix") and not record.machine
        longest = max(map(len, record.features.names), default=0)
        is_wide = has_columns and longest + 9 * record.schema.n_outputs > 45
        most = _MOST_COEFFICIENTS // (1 if record.schema.kind == "single" else 2)
        own = display.coefficients(record, most)
        other = display.other_weights(record, 15)
        tables = [_cell(own, is_wide), _cell(other)]
        return joined([tag("p", said) if said else "", self._grid([*tables, *charts])])

    def _tuning(self) -> Html:
        if (tuning := self.result.tuning) is None:
            return Html()
        chosen = tuning.curve[tuning.chosen_index]
        score = f"{number(chosen.mean)} ± {number(chosen.standard_error, 2)}"
        rows = [[key, display.parameter(value)] for key, value in tuning.chosen.items()]
        rows.append([f"{display.metric_name(tuning.metric)} over the folds", score])
        said = f"The training rows were cut into {tuning.folds} folds (split: {tuning.split}), "
        said += "and each was scored by a model that had not seen it."
        if tuning.chosen:
            how = (
                "best"
                if tuning.rule == "best"
                else "simplest within one standard error of the best"
            )
            said += f" Of {counted(len(tuning.curve), 'candidate')}, the {how} was chosen."
        said += " The search was cut short." * (not tuning.complete)
        charts = self._grid([*validation_curves(tuning), coefficient_path(self.task, self.record)])
        return joined([tag("p", said), table([], rows), *map(note, tuning.notes), charts])

    def _certificate(self) -> Html:
        result = self.result
        said = f"{verdict(result)} The certificate is worked out from the problem above, outside "
        said += "the solver. It speaks of the fit to the training rows, not of new data."
        figures = tag(
            "div",
            display.certificate_table(result, meanings=True),
            display.relaxation_table(result),
            items(result.notes),
        )
        return joined([tag("p", said), self._grid([figures, convergence(self.estimates, result)])])

    def _route(self) -> Html:
        result = self.result
        route = None
        # Naming a kernel's route can take a factorisation, which the fit may not have finished.
        with Budget(_ROUTE_SECONDS + result.timings["solve"]).abandoning():
            route = first_route(self.task)
        times = ", ".join(f"{name} {number(s, 2)} s" for name, s in result.timings.items())
        said = f"{result.solver or 'The solver'} took {counted(result.iterations, 'iteration')}"
        said += f", in the {result.form} form. Time: {times}."
        if route is not None and route.solver != result.solver:
            said += f" The route below, {route.solver}, is the one that was planned first."
        return joined([tag("p", said), route_html(route, result.program) if route else ""])

    def _spec(self) -> Html:
        lines = yaml_text.write(self.record.spec.to_dict()).splitlines()
        shown = Html("\n".join(escaped(line[:500]) for line in lines[:_MOST_SPEC_LINES]))
        said = "With its defaults spelt out" + ", and the chosen values" * bool(self.result.tuning)
        is_cut = len(lines) > _MOST_SPEC_LINES or max(map(len, lines)) > 500
        cut = note("It is cut short here. The model file has it whole." * is_cut)
        return joined([tag("p", f"{said}."), tag("pre", shown), cut])
