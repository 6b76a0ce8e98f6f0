"""A model in plain text."""

from collections.abc import Sequence

import numpy as np

from convexlearn.errors import listing
from convexlearn.families.clipping.outliers import outlier_rows
from convexlearn.families.latent.predictor.showing import latent_table
from convexlearn.model.duals import ExampleDuals, InactiveSet, ShadowPrice
from convexlearn.model.numerals import figure
from convexlearn.model.relaxation import Relaxation
from convexlearn.model.result import Evaluation, VerificationResult
from convexlearn.model.state import ModelState
from convexlearn.printable import printable
from convexlearn.uncertainty.prediction.posterior import coefficient_deviations
from convexlearn.uncertainty.prediction.showing import uncertainty_tables

_MOST_COEFFICIENTS = 40
_MOST_OUTPUTS = 6
_MOST_ROWS = 15
_MOST_LEADING = 5


def summarise(record: ModelState) -> str:
    spec = record.spec
    result = record.result
    parts = [f"{spec.loss.type} loss", *(each.type for each in spec.regularizer)]
    title = " + ".join(parts) + "".join(f", {each.type}" for each in spec.constraints)
    title += f", on outputs of type {spec.structure}" * bool(spec.structure)
    title += f", for {spec.outputs.latent}" * bool(spec.outputs.latent)
    if (classes := record.schema.two_classes) is not None:
        negative, positive = classes.negative_and_positive()
        title += f"; a positive score means {positive!r}, not {negative!r}"
    names = list(result.metrics["train"])
    metrics = [[name, *(figure(of[name]) for of in result.metrics.values())] for name in names]
    route = (
        f"{result.program or 'No conic form'}, {result.form}; {result.solver} took "
        f"{result.iterations:,} iterations and {result.timings['solve']:.3g} s"
    )
    sections = [
        [printable(title)],
        _weights(record),
        _kernel_weights(record),
        _structure(record),
        *_duals(record),
        _table(outliers) if (outliers := outlier_rows(record)) else [],
        *(
            _table(rows) + [f"  {line}" for line in said]
            for rows, said in uncertainty_tables(record)
        ),
        _tuning(record),
        _table([["Metrics", *result.metrics], *metrics]),
        certificate_lines(result),
        _relaxation(result.relaxation),
        [route, *result.notes],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _relaxation(found: Relaxation | None) -> list[str]:
    if found is None:
        return []
    rows = [[f"The {found.of}", ""], ["this model's", figure(found.rounded)]]
    rows += [["no model's is below", figure(found.bound)], ["gap", figure(found.gap, ".3g")]]
    return _table(rows)


def _tuning(record: ModelState) -> list[str]:
    if (tuning := record.result.tuning) is None:
        return []
    chosen = tuning.curve[tuning.chosen_index]
    rows = [["Cross-validation", f"{tuning.folds} folds, {tuning.split}"]]
    for key, value in tuning.chosen.items():
        rows.append([key, figure(value) if isinstance(value, float) else printable(str(value))])
    rows.append([tuning.metric, f"{figure(chosen.mean)} ± {figure(chosen.standard_error, '.2g')}"])
    how = "The best" if tuning.rule == "best" else "Within one standard error of the best"
    notes = [f"{how} of {len(tuning.curve):,} candidates."] * bool(tuning.chosen) + tuning.notes
    return _table(rows) + [f"  {note}" for note in notes]


def _duals(record: ModelState) -> list[list[str]]:
    if (duals := record.result.duals) is None:
        return []
    return [_prices(duals.constraints), _unused(duals.unused), _pulls(duals.examples), duals.notes]


def _prices(prices: list[ShadowPrice]) -> list[str]:
    rows = [["Shadow prices", "binds", "value", "price"]]
    for each in prices:
        binds = "yes" if each.binds else "no"
        binds = f"{each.binding:,} of {each.entries:,}" if each.entries > 1 else binds
        rows.append([f"{each.key} {each.parameter}".strip(), binds, "", figure(each.price, ".4g")])
        for entry in each.leading[:_MOST_LEADING]:
            rows.append([f"  {entry.name}", "", figure(entry.value, ".4g"), f"{entry.price:.4g}"])
    note = "  A price is the change in the objective for a unit rise in that number."
    return [*_table(rows), note] if prices else []


def _unused(unused: InactiveSet | None) -> list[str]:
    if unused is None or not unused.count:
        return []
    rows = [["Nearest to entering", "share", "enters at strength"]]
    shown = unused.leading[:_MOST_LEADING]
    rows += [[each.name, f"{each.share:.1%}", figure(each.enters_at, ".4g")] for each in shown]
    more = [f"  The nearest {len(shown)} of {unused.count:,} unused."]
    return _table(rows) + more * (unused.count > len(shown))


def _pulls(pulls: ExampleDuals) -> list[str]:
    if not pulls.leading:
        return []
    pinned = [each for each in pulls.leading if each.role == "pinned"]
    shown = pinned[:_MOST_LEADING] + pulls.leading[len(pinned) :][:_MOST_LEADING]
    has_roles = bool(pulls.pinned or pulls.capped)
    is_real = shown[0].residual is not None
    rows = [["Rows that hold the fit", "pull", "residual" if is_real else "score", ""]]
    for each in shown:
        name = each.place if each.output is None else f"{each.place}, for {each.output}"
        miss = figure(each.residual if is_real else each.score, ".4g")
        rows.append([name, f"{each.pull:.4g}", miss, each.role * has_roles])
    counts = f"; {pulls.pinned:,} pinned at a kink of the loss" * bool(pulls.pinned)
    counts += f"; {pulls.capped:,} as hard as the loss allows" * bool(pulls.capped)
    return [*_table(rows), f"  {pulls.pulling:,} of {pulls.rows:,} rows pull{counts}."]


def _weights(record: ModelState) -> list[str]:
    if record.latent:
        rows, said = latent_table(record)
        return _table(rows) + [printable(f"  {line}") for line in said] + _rank(record)
    if record.machine:
        return _support(record)
    if not record.features.names and not record.spec.intercept:
        return []
    return _coefficients(record) if record.schema.kind == "single" else _matrix(record)


def certificate_lines(result: VerificationResult) -> list[str]:
    rows = [
        ["Certificate", result.status],
        ["objective", f"{result.objective:.12g}"],
        ["lower bound", figure(result.lower_bound, ".12g")],
        ["gap", figure(result.gap, ".1e")],
        ["tolerance", f"{result.tolerance:.1e}"],
        ["violation", f"{result.violation:.1e}"],
    ]
    return _table(rows)


def evaluation_lines(found: Evaluation) -> list[str]:
    rows = [[name, figure(value)] for name, value in found.metrics.items()]
    return _table([["Metrics", f"{found.rows:,} row{'s' * (found.rows != 1)}"], *rows])


def _coefficients(record: ModelState) -> list[str]:
    (coef, intercept) = record.in_own_units()
    standardized = record.standardized_coef()
    found = {
        "value": coef,
        "standardized": standardized,
        "posterior std": coefficient_deviations(record),
    }
    views = {name: view for name, view in found.items() if view is not None}
    shown = np.arange(len(coef))
    notes = []
    if len(coef) > _MOST_COEFFICIENTS:
        largest = np.argsort(-np.abs(views.get("standardized", coef)), kind="stable")[
            :_MOST_COEFFICIENTS
        ]
        shown = np.sort(largest[coef[largest] != 0])
        notes = [
            f"  The {len(shown)} largest of {len(coef):,}; {np.sum(coef != 0):,} are nonzero. "
            "The JSON result has them all."
        ]
    rows = [["Coefficients", *views]]
    if record.spec.intercept:
        rows.append(["(intercept)", figure(float(intercept)), *[""] * (len(views) - 1)])
    rows += [
        [record.features.names[k], *(figure(view[k]) for view in views.values())] for k in shown
    ]
    return _table(rows) + notes


def _matrix(record: ModelState) -> list[str]:
    """A corner of the coefficients, and what the regularizers have made of them."""
    schema = record.schema
    names = record.features.names
    if schema.kind == "matrix":
        lines = [f"A matrix of {len(names):,} × {schema.n_outputs:,}, plus {record.intercept:.6g}"]
        if len(selected := record.selected()) < len(names):
            lines.append(f"  Selected rows, {len(selected):,} of {len(names):,}.")
    else:
        (coef, intercept) = record.in_own_units()
        seen = record.standardized_coef()
        sizes = np.linalg.norm(coef if seen is None else seen, axis=1)
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_ROWS])
        shown = shown if len(names) <= _MOST_ROWS else shown[sizes[shown] > 0]
        rows = [("(intercept)", np.asarray(intercept))] * record.spec.intercept
        rows += [(names[j], coef[j]) for j in shown]
        cells = [[name, *map(figure, values[:_MOST_OUTPUTS])] for name, values in rows]
        lines = _table([["Coefficients", *map(printable, schema.texts[:_MOST_OUTPUTS])], *cells])
        if len(shown) < len(names) or schema.n_outputs > _MOST_OUTPUTS:
            lines.append(
                f"  Shown: the {len(shown)} largest of {len(names):,} rows, and "
                f"{min(schema.n_outputs, _MOST_OUTPUTS)} of {schema.n_outputs:,} outputs. "
                "The JSON result has them all."
            )
        selected = record.selected()
        which = f": {printable(listing(selected))}" if 0 < len(selected) < len(names) else "."
        lines.append(f"  Selected rows, {len(selected):,} of {len(names):,}{which}")
    return lines + _rank(record)


def _rank(record: ModelState) -> list[str]:
    if (values := record.singular_values()) is None:
        return []
    leading = ", ".join(f"{value:.4g}" for value in values[:8]) + ", …" * (len(values) > 8)
    return [f"  Rank {len(values)}" + f", with singular values {leading}" * bool(leading)]


def _support(record: ModelState) -> list[str]:
    assert record.machine is not None
    levels = np.atleast_1d(record.intercept)
    shown = ", ".join(map(figure, levels[:_MOST_OUTPUTS])) + ", …" * (len(levels) > _MOST_OUTPUTS)
    return [
        printable(f"Kernel  {record.machine.kernel.formula()}"),
        f"  {len(record.machine.support):,} support vectors"
        + f"; intercept {shown}" * record.spec.intercept,
        *_rank(record),
    ]


def _kernel_weights(record: ModelState) -> list[str]:
    if (weights := record.kernel_weights()) is None:
        return []
    names = [f"μ{j + 1}" for j in range(len(weights))] if record.machine else record.features.names
    shown = np.sort(np.argsort(-weights, kind="stable")[:_MOST_COEFFICIENTS])
    rows = [[names[j], figure(weights[j])] for j in shown if weights[j] or len(shown) == len(names)]
    return _table(
        [["Kernel weights", f"{np.count_nonzero(weights):,} of {len(weights):,} used"], *rows]
    )


def _structure(record: ModelState) -> list[str]:
    """The largest of its weights on pairs or rules."""
    if record.structured is None or not len(shared := record.structured.shared):
        return []
    named = record.structured.named()
    labels = record.schema.texts
    names = list(named)
    shape = np.shape(next(iter(named.values())))
    rows = [["Structure weights", f"{np.count_nonzero(shared):,} of {len(shared):,} nonzero"]]
    for j in np.argsort(-np.abs(shared), kind="stable")[:_MOST_ROWS].tolist():
        name, *places = np.unravel_index(j, (len(names), *shape))
        pair = " → ".join(labels[place] for place in places)
        rows += [[f"{names[name]} {pair}", figure(shared[j])]] * bool(shared[j])
    return _table(rows)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """A heading row and indented rows; names to the left, values to the right."""
    cells = [[printable("  " * (k > 0) + row[0]), *row[1:]] for k, row in enumerate(rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    ]
