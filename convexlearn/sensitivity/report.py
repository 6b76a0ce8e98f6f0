"""What the duals tell: the rows that hold the fit, what constraints cost, and what may enter."""

from convexlearn.html.markup import Html, bar, explained, formula, joined, note, table, tag
from convexlearn.model.duals import Example, ExampleDuals, InactiveSet, ShadowPrice
from convexlearn.model.numerals import counted, number
from convexlearn.model.state import ModelState

_MOST_ROWS = 8
_MOST_CONSTRAINTS = 20
_MOST_ENTRIES = 4


def duals_html(record: ModelState) -> Html:
    """Return the report's section on the duals, which is empty if the model has none."""
    if (duals := record.result.duals) is None:
        return Html()
    cells = [tag("div", _examples(duals.examples))]
    if duals.unused and duals.unused.leading:
        cells.append(tag("div", _unused(duals.unused)))
    if duals.constraints:
        cells.append(tag("div", _prices(duals.constraints), class_="whole"))
    return joined([tag("div", *cells, class_="grid"), *map(note, duals.notes)])


def _examples(examples: ExampleDuals) -> Html:
    text = "A row's pull is how fast the loss would fall if its score rose. "
    if examples.pulling == examples.rows:
        text += f"All {counted(examples.rows, 'training row')} pull on the fit."
    else:
        text += f"{examples.pulling:,} of the {examples.rows:,} training rows pull on the fit."
    if examples.pinned:
        text += f" Pinned, on the margin or on the fit itself: {examples.pinned:,}."
    if examples.capped:
        text += f" Capped at the most that the loss allows, as outliers are: {examples.capped:,}."
    pinned = [each for each in examples.leading if each.role == "pinned"]
    others = [each for each in examples.leading if each.role != "pinned"]
    pinned = pinned[: max(_MOST_ROWS - len(others), _MOST_ROWS // 2)]
    shown = pinned + others[: _MOST_ROWS - len(pinned)]
    has_residual = any(each.residual is not None for each in shown)

    def row(each: Example) -> list[str]:
        place = explained(each.place.rpartition(", ")[2], each.output or "")
        figures: list[float | None] = [each.pull, each.score]
        if has_residual:
            figures.append(each.residual)
        return [place, each.role, *map(number, figures)]

    heading = ["Leading rows", "Role", "Pull", "Score"]
    if has_residual:
        heading.append("Residual")
    listed = table(heading, map(row, shown)) if shown else ""
    return joined([tag("h3", "Rows"), tag("p", text), listed])


def _prices(prices: list[ShadowPrice]) -> Html:
    def row(each: ShadowPrice) -> list[str]:
        entries = [f"{e.name}: {number(e.price)}" for e in each.leading[:_MOST_ENTRIES] if e.price]
        detail = "; ".join(entries) if each.entries > 1 else ""
        binds = "yes" if each.binds else "no"
        if each.binds and each.entries != 1:
            binds = f"{each.binding:,} of {each.entries:,}"
        name = explained(formula(each.formula[:300]), detail)
        return [name, each.parameter, binds, number(each.price)]

    text = (
        "A shadow price is how fast the best objective changes as that number of a constraint "
        "rises. A constraint that does not bind costs nothing."
    )
    shown = sorted(prices, key=lambda each: not each.binds)[:_MOST_CONSTRAINTS]
    rest = f"And {len(prices) - len(shown):,} more." if len(shown) < len(prices) else ""
    listed = table(["Constraint", "Number", "Binds", "Shadow price"], map(row, shown))
    return joined([tag("h3", "Constraints"), tag("p", text), listed, note(rest)])


def _unused(unused: InactiveSet) -> Html:
    shown = unused.leading[:_MOST_ROWS]
    has_strength = any(each.enters_at is not None for each in shown)
    rows = []
    for each in shown:
        strength = [number(each.enters_at)] if has_strength else []
        gauge = bar(min(each.share, 1.0), signed=False)
        rows.append([each.name, f"{each.share:.0%}", *strength, gauge])
    text = (
        f"Features or groups that are held at zero: {unused.count:,}. One enters the model once "
        "its gain reaches 100% of what it would be charged"
    )
    text += ", which is when its own strength falls to the figure shown." if has_strength else "."
    heading = ["Nearest to entering", "Gain", *(["Enters at"] if has_strength else []), ""]
    return joined([tag("h3", "Unused features"), tag("p", text), table(heading, rows)])
