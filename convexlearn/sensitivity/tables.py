"""The tables of `result.duals`, for the summary and the report."""

from convexlearn.model.duals import Duals, ExampleDuals, InactiveSet, ShadowPrice
from convexlearn.model.tables import Cell, Figure, SummaryTable, Term
from convexlearn.sensitivity.analysis import notes_on

_MAX_LEADING = 5
# Where at most this fraction of the rows pull, it is worth knowing which.
_FEW_ROWS = 0.25


def dual_tables(duals: Duals, is_whole: bool) -> tuple[list[SummaryTable], list[str]]:
    """Return the summary's tables, and the notes on them.

    Unless it `is_whole`, those are the prices, and the rows that hold the fit where they are few.
    """
    tables = [prices_table(duals.constraints)] if duals.constraints else []
    unused = duals.unused if is_whole else None
    if unused is not None and unused.count:
        tables.append(inactive_table(unused))
    examples = duals.examples
    shows_rows = is_whole or examples.pulling <= _FEW_ROWS * examples.rows
    if shows_rows and examples.leading:
        tables.append(examples_table(examples))
    return tables, notes_on(examples if shows_rows else None, duals.constraints, unused)


def prices_table(prices: list[ShadowPrice]) -> SummaryTable:
    """Return each constraint's shadow price, with those of its dearest entries below it."""
    rows: list[list[Cell]] = []
    for each in prices:
        binds = "yes" if each.binds else "no"
        if each.entries > 1:
            binds = f"{each.binding:,} of {each.entries:,}"
        name = f"{each.key} {each.parameter}".strip()
        rows.append([Term(name, name, each.formula[:300]), binds, "", Figure(each.price, ".4g")])
        for entry in each.leading[:_MAX_LEADING]:
            figures = [Figure(entry.value, ".4g"), Figure(entry.price, ".4g")]
            rows.append([Term(f"  {entry.name}", f"· {entry.name}"), "", *figures])
    heading: list[Cell] = ["Shadow prices", Term("binds"), Term("value"), Term("price")]
    note = "A price is the change in the objective for a unit rise in that number."
    return SummaryTable(heading, rows, [note])


def inactive_table(inactive: InactiveSet) -> SummaryTable:
    """Return the features at zero that are nearest to entering the model."""
    shown = inactive.leading[:_MAX_LEADING]
    rows: list[list[Cell]] = [
        [each.name, Figure(each.share, ".1%"), Figure(each.enters_at, ".4g")] for each in shown
    ]
    notes = []
    if inactive.count > len(shown):
        notes.append(f"The nearest {len(shown)} of {inactive.count:,} unused.")
    heading: list[Cell] = ["Nearest to entering", Term("share", "Gain"), Term("enters at strength")]
    return SummaryTable(heading, rows, notes)


def examples_table(examples: ExampleDuals) -> SummaryTable:
    """Return the training rows with the largest dual coefficients, pinned ones first."""
    pinned = [each for each in examples.leading if each.role == "pinned"]
    shown = pinned[:_MAX_LEADING] + examples.leading[len(pinned) :][:_MAX_LEADING]
    has_roles = bool(examples.pinned or examples.capped)
    has_residuals = shown[0].residual is not None
    rows: list[list[Cell]] = []
    for each in shown:
        suffix = "" if each.output is None else f", for {each.output}"
        # A page is about one file, so it gives the line alone.
        name = Term(each.place + suffix, each.place.rpartition(", ")[2] + suffix)
        fit = Figure(each.residual if has_residuals else each.score, ".4g")
        rows.append([name, Figure(each.pull, ".4g"), fit, each.role if has_roles else ""])
    note = f"{examples.pulling:,} of {examples.rows:,} rows pull"
    if examples.pinned:
        note += f"; {examples.pinned:,} pinned at a kink of the loss"
    if examples.capped:
        note += f"; {examples.capped:,} as hard as the loss allows"
    fit_heading = Term("residual" if has_residuals else "score")
    return SummaryTable(
        ["Rows that hold the fit", Term("pull"), fit_heading, ""], rows, [f"{note}."]
    )
