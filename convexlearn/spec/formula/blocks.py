"""From a formula's terms to blocks of features: one for each, with main effects first as in R."""

from typing import Any

from convexlearn.errors import SpecError
from convexlearn.spec.formula.syntax import Node
from convexlearn.spec.formula.terms import RightSide, Term
from convexlearn.spec.formula.variables import REST, Variable, polynomial
from convexlearn.spec.sections import MOST_FACTORS


def right_side(node: Node) -> RightSide:
    """Return the terms, in which `.` also stands for the columns that are named elsewhere."""
    first = RightSide(node)
    if REST not in first.variables:
        return first
    # A column that the formula makes a category is that category, and any other is itself.
    named = {name: Variable.of(name) for each in first.variables for name in each.columns}
    named |= {each.columns[0]: each for each in first.variables if each.keys.get("categorical")}
    side = RightSide(node, [REST, *named.values()])
    for term in list(side.terms):
        variable, *others = term
        if not others and variable.keys.get("expand", {}).get("type") in ("spline", "polynomial"):
            # It has the straight line already.
            side.terms.pop(Term([Variable.of(variable.columns[0])]), None)
    return side


def blocks_for(side: RightSide) -> list[dict[str, Any]]:
    """Return the keys of the blocks. Columns in a row that are treated alike share one."""
    places = {variable: place for place, variable in enumerate(side.variables)} | {REST: -1}
    standardised = set(side.standardised)
    terms = _with_polynomials(list(side.terms), places, standardised)
    named = list(dict.fromkeys(name for each in side.variables for name in each.columns))
    categories = {each.columns for each in side.variables if each.keys.get("categorical")}
    blocks: list[dict[str, Any]] = []
    for term in sorted(terms, key=len):
        variables = sorted(term, key=places.__getitem__)
        # A power without its lower ones is the column times itself.
        first, *others = (each for each in variables for _ in range(each.power))
        if len(others) >= MOST_FACTORS:
            raise SpecError(f"A term has at most {MOST_FACTORS} factors. Use lower powers.")
        block: dict[str, Any] = {"columns": list(first.columns), **first.keys}
        if first == REST:
            block = {"exclude": named} if named else {}
        if standardised & term:
            block["standardize"] = True
        if others:
            block["by"] = [_factor(each, each.columns in categories) for each in others]
        if blocks and _are_bare(blocks[-1], block):
            blocks[-1]["columns"] += block["columns"]
        else:
            blocks.append(block)
    return blocks


def _factor(variable: Variable, is_category_elsewhere: bool) -> dict[str, Any]:
    """Return an item of `by`. A bare name would be read as the column's own block has it."""
    keys = variable.keys or ({"numeric": True} if is_category_elsewhere else {})
    return {"columns": list(variable.columns), **keys}


def _are_bare(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return one.keys() == other.keys() and one.keys() - {"standardize"} == {"columns"}


def _with_polynomials(
    terms: list[Term], places: dict[Variable, int], standardised: set[Variable]
) -> list[Term]:
    """Return the terms with each run such as x + I(x^2) as one polynomial, in the place of x.

    The polynomials are added to `places`, and to `standardised` where x is there.
    """
    current = dict(zip(terms, range(len(terms)), strict=True))
    for column in dict.fromkeys(each.columns[0] for each in places if each.power > 1):
        x = Variable.of(column)
        for term in [term for term in current if x in term]:
            others = term - {x}
            degree = 1
            while (
                higher := others | {x._replace(power=degree + 1)}
            ) in current and higher != others:
                del current[higher]
                degree += 1
            if degree > 1 and term in current:
                powers = polynomial(column, degree)
                current[others | {powers}] = current.pop(term)
                places.setdefault(powers, places[x])
                if x in standardised:
                    standardised.add(powers)
    return sorted(current, key=current.__getitem__)
