"""The report's section on the duals: the rows that hold the fit, prices, and what may enter."""

from convexlearn.html.markup import Html, joined, note, tag
from convexlearn.model.duals import ExampleDuals, InactiveSet, ShadowPrice
from convexlearn.model.state import ModelState
from convexlearn.model.table_html import table_html
from convexlearn.sensitivity.tables import examples_table, inactive_table, prices_table

_MAX_CONSTRAINTS = 20


def duals_html(model: ModelState) -> Html:
    """Return the report's section on the duals, which is empty if the model has none."""
    duals = model.result.duals
    if duals is None:
        return Html()
    cells = [tag("div", _examples(duals.examples))]
    if duals.unused and duals.unused.leading:
        cells.append(tag("div", _inactive(duals.unused)))
    if duals.constraints:
        cells.append(tag("div", _prices(duals.constraints), class_="whole"))
    return joined([tag("div", *cells, class_="grid"), *map(note, duals.notes)])


def _examples(examples: ExampleDuals) -> Html:
    text = "A row's pull is how fast the loss would fall if its score rose."
    if examples.pinned:
        text += " A pinned row is on the margin, or on the fit itself."
    if examples.capped:
        text += " A capped row pulls as hard as the loss allows, as outliers do."
    if examples.leading:
        table = table_html(examples_table(examples))
    else:
        table = note("No training row pulls on the fit.")
    return joined([tag("h3", "Rows"), tag("p", text), table])


def _prices(prices: list[ShadowPrice]) -> Html:
    shown = sorted(prices, key=lambda each: not each.binds)[:_MAX_CONSTRAINTS]
    table = prices_table(shown)
    if len(shown) < len(prices):
        table = table.with_notes([f"And {len(prices) - len(shown):,} more."])
    text = "A constraint that does not bind costs nothing."
    return joined([tag("h3", "Constraints"), tag("p", text), table_html(table, with_meanings=True)])


def _inactive(inactive: InactiveSet) -> Html:
    text = (
        f"Features or groups that are held at zero: {inactive.count:,}. One enters the model once "
        "its gain reaches 100% of what it would be charged."
    )
    if any(each.enters_at is not None for each in inactive.leading):
        text += " That is when its own strength falls to the figure shown."
    table = table_html(inactive_table(inactive))
    return joined([tag("h3", "Unused features"), tag("p", text), table])
