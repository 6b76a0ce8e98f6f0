"""The algebra of a formula's right side, whose result is a list of terms, each a set of variables.

a:b is the product of every term of a with every term of b. a*b is a + b + a:b, a/b is a plus b
within all of a, and (a + b + c)^2 is every product of up to two.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from convexlearn.spec.formula.arguments import arguments_of, number_in, whole_number_in
from convexlearn.spec.formula.syntax import Node
from convexlearn.spec.formula.variables import REST, Variable, variable_in
from convexlearn.spec.sections import MOST_FACTORS

Term: TypeAlias = frozenset[Variable]
# An ordered set.
Terms: TypeAlias = dict[Term, None]

MOST_TERMS = 5000
# Terms that are formed and then found to repeat, or are removed, take time too.
_MOST_STEPS = 100 * MOST_TERMS


class RightSide:
    """The terms of a right side, and what else it says. `dot` is what `.` stands for."""

    def __init__(self, node: Node, dot: Sequence[Variable] = (REST,)) -> None:
        # Whether it asks for an intercept, or None if it does not say.
        self.intercept: bool | None = None
        # Its calls of offset() and strata().
        self.roles: list[Node] = []
        # In the order in which they first appear, even if they are removed.
        self.variables: dict[Variable, None] = {}
        self.standardised: set[Variable] = set()
        self._dot = dot
        self._steps = 0
        self.terms = self._sum(node, is_outermost=True)

    def _sum(self, node: Node, is_outermost: bool) -> Terms:
        """Return the terms of a sum. Only outside all products may it have more than terms."""
        terms = Terms()
        is_sum = node.is_chain("+")
        signed = zip(node.operators, node.children, strict=True) if is_sum else [("+", node)]
        for sign, child in signed:
            if is_outermost and child.kind == "number" and number_in(child) in (0, 1):
                self.intercept = (number_in(child) == 1) == (sign == "+")
            elif is_outermost and sign == "+" and child.is_call("offset", "strata"):
                self.roles.append(child)
            elif sign == "-":
                for term in self._terms(child):
                    terms.pop(term, None)
            else:
                terms |= (
                    self._sum(child, is_outermost) if child.is_chain("+") else self._terms(child)
                )
            self._check(child, len(terms), steps=1)
        return terms

    def _terms(self, node: Node) -> Terms:
        if node.is_chain("+"):
            return self._sum(node, is_outermost=False)
        if node.is_chain("^"):
            return self._power(node)
        if node.kind == "chain" and node.text != "==":
            return self._chain(node)
        if node.is_call("standardize"):
            terms = self._terms(arguments_of(node, "terms")["terms"])
            self.standardised.update(*terms)
            return terms
        variables = self._dot if node.kind == "dot" else [variable_in(node)]
        self._check(node, len(variables), len(variables))
        self.variables |= dict.fromkeys(variables)
        return dict.fromkeys(frozenset([each]) for each in variables)

    def _chain(self, node: Node) -> Terms:
        terms = self._terms(node.children[0])
        for operator, child in zip(node.operators[1:], node.children[1:], strict=True):
            others = self._terms(child)
            if operator == "*":
                terms = terms | others | self._products(child, terms, others)
            elif operator == "/":
                self._check(child, len(terms), len(terms))
                terms |= self._products(child, {Term().union(*terms): None}, others)
            else:
                terms = self._products(child, terms, others)
            self._check(child, len(terms), len(terms))
        return terms

    def _power(self, node: Node) -> Terms:
        base, *exponents = node.children
        terms = self._terms(base)
        if len(terms) == 1 and REST not in next(iter(terms)):
            message = "^ crosses the terms of a sum. For powers of x, write x + I(x^2)."
            raise node.fault(message)
        if len(exponents) > 1:
            raise exponents[1].fault("a power has one exponent. Remove this one.")
        crossed = terms
        for _ in range(whole_number_in(exponents[0], 1, MOST_FACTORS) - 1):
            crossed = crossed | self._products(node, crossed, terms)
        return crossed

    def _products(self, node: Node, left: Terms, right: Terms) -> Terms:
        if _has_rest(left) and _has_rest(right):
            raise node.fault(
                "`.` cannot be crossed with itself. Name the columns, or in place of the formula "
                "use `features: {expand: polynomial}`."
            )
        self._check(node, 0, len(left) * len(right))
        products = dict.fromkeys(one | other for one in left for other in right)
        self._check(node, len(products), 0)
        if max(map(len, products), default=0) > MOST_FACTORS:
            raise node.fault(f"a term has at most {MOST_FACTORS} variables. Use fewer.")
        return products

    def _check(self, node: Node, n_terms: int, steps: int) -> None:
        """Count some more steps, and refuse too many of those or of terms."""
        self._steps += steps
        if n_terms > MOST_TERMS or self._steps > _MOST_STEPS:
            raise node.fault(f"the formula expands to over {MOST_TERMS:,} terms. Use fewer.")


def _has_rest(terms: Iterable[Term]) -> bool:
    return any(REST in term for term in terms)
