"""Shadow prices: the derivative of the optimal objective in each number that a constraint has.

For z ≤ u, z ≥ l and z = c alike it is −Σα. For ‖z‖ ≤ r it is −‖α‖*, and so for |z| ≤ b, −Σ|α|.
"""

from collections.abc import Callable, Iterator

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.named_coefficients import NamedCoefficients, unnamed_coefficients
from convexlearn.data import label_text
from convexlearn.errors import dotted
from convexlearn.features.operators import Selection
from convexlearn.functions.piecewise import Piecewise
from convexlearn.model.duals import Entry, ShadowPrice
from convexlearn.penalties.base import Constraint
from convexlearn.penalties.norm_ball import NormBall
from convexlearn.penalties.on_scores import OnScores
from convexlearn.problem.limits import Limit
from convexlearn.problem.terms import ORDERING
from convexlearn.sensitivity.term_duals import TermDual
from convexlearn.sensitivity.top_k import top_k

_LEADING = 20
Unique = Callable[[str], bool | None]


def linear_prices(
    task: CompiledTask, term_duals: list[TermDual], w: Array, unique: Unique
) -> Iterator[ShadowPrice]:
    """Yield the shadow prices of a linear model's constraints."""
    for index, constraint in enumerate(task.spec.constraints):
        key = dotted(("constraints", index))
        duals = [dual for dual in term_duals if dual.term.origin == key]
        if isinstance(constraint, OnScores):
            priced = [("bound", *_of_limit(task, constraint, duals, w))]
        elif isinstance(constraint, NormBall):
            priced = [("radius", *_of_ball(task, constraint, duals[0], term_duals))]
        elif constraint.numbers and all(
            isinstance(each.term.function, Piecewise) for each in duals
        ):
            priced = [_of_linear(task, constraint, dual) for dual in duals]
        else:
            binds = any(dual.alpha.any() for dual in duals)
            yield ShadowPrice(key, constraint.formula(), "", binds, None, 1, int(binds), [], None)
            continue
        for parameter, prices, entries in priced:
            yield _price(key, constraint.formula(), parameter, prices, entries, unique(key))


def ordering_prices(term_duals: list[TermDual], unique: Unique) -> list[ShadowPrice]:
    """Return the price of keeping quantiles from crossing, if the problem does that."""
    formula = "no quantile is above the next"
    duals = (dual for dual in term_duals if dual.term.origin == ORDERING)
    return [
        _price(ORDERING, formula, "overlap", -dual.alpha, [], unique(ORDERING)) for dual in duals
    ]


def kernel_prices(
    task: CompiledTask, spectrum: Array, work: float, objective: float
) -> list[ShadowPrice]:
    """Return the prices of norm balls on a kernel's weights W, which have these singular values.

    `work` is Σ α′W over all penalties, which the loss's duals balance. A ball's part of it is its
    price times its radius.
    """
    spec = task.spec
    z = np.diag(spectrum).ravel()
    coefficients = unnamed_coefficients(len(spectrum), len(spectrum))
    # Each regularizer is linear or quadratic along the ray of W, so this difference is exact.
    parts = (part for each in spec.regularizer for part in each.parts(coefficients))
    work -= sum(part.function.value(2 * z) / 2 for part in parts)
    balls = {j: each for j, each in enumerate(spec.constraints) if isinstance(each, NormBall)}
    lengths = {j: ball.length(coefficients).value(z) for j, ball in balls.items()}
    slacks = {j: 1 - lengths[j] / ball.radius if ball.radius else 0.0 for j, ball in balls.items()}
    tight = [j for j in balls if slacks[j] < 1e-4 and (work > 1e-5 * objective or not z.any())]
    prices = []
    for j, ball in balls.items():
        price = None
        binds = j in tight
        if not binds or (len(tight) == 1 and ball.radius):
            price = -work / ball.radius if binds else 0.0
        entries = [] if price is None else [Entry("norm", lengths[j], price)]
        key = dotted(("constraints", j))
        formula = ball.formula()
        prices.append(
            ShadowPrice(key, formula, "radius", binds, price, 1, int(binds), entries, None)
        )
    return prices


def _price(
    key: str, formula: str, parameter: str, prices: Array, leading: list[Entry], unique: bool | None
) -> ShadowPrice:
    """Return the record of one parameter, from the prices of the entries that it limits."""
    binding = int(np.count_nonzero(prices))
    price = float(prices.sum()) + 0.0
    return ShadowPrice(
        key, formula, parameter, binding > 0, price, len(prices), binding, leading, unique
    )


def _entries(
    name: Callable[[int], str], values: Array, prices: Array, with_slack: bool
) -> list[Entry]:
    """Return the entries that bind, and `with_slack` also the largest of the others."""
    chosen = top_k(np.abs(prices), _LEADING)
    if with_slack:
        others = top_k((np.abs(values) + 1e-300) * (prices == 0), _LEADING)
        chosen = np.append(chosen, others)[:_LEADING]
    return [Entry(name(j), float(values[j]), float(prices[j]) + 0.0) for j in chosen.tolist()]


def _for_output(task: CompiledTask, name: str, output: int, n_outputs: int) -> str:
    return f"{name}, for {label_text(task.schema.names[output])}" if n_outputs > 1 else name


def _of_limit(
    task: CompiledTask, constraint: OnScores, term_duals: list[TermDual], w: Array
) -> tuple[Array, list[Entry]]:
    """Return the prices and the leading entries of a constraint on the scores."""
    if not term_duals:
        return np.zeros(0), []
    term = term_duals[0].term
    assert isinstance(term, Limit)
    names, operator, constant, kept, balanced = term.limited
    alpha = np.zeros(len(constant))
    alpha[kept] = sum(dual.alpha for dual in term_duals)
    by_output = alpha.reshape(-1, len(names))
    if balanced and constraint.bound == 0:
        # Any number may be added to all of these duals. The bound's derivative is at the least.
        by_output = by_output - np.sort(by_output, axis=1)[:, [len(names) // 2]]

    def name(j: int) -> str:
        return _for_output(task, names[j % len(names)], j // len(names), len(by_output))

    prices = -np.abs(by_output).ravel()
    return prices, _entries(name, operator.apply(w) + constant, prices, True)


def _of_ball(
    task: CompiledTask, ball: NormBall, dual: TermDual, term_duals: list[TermDual]
) -> tuple[Array, list[Entry]]:
    """Return the price of a norm ball's radius, and its one entry."""
    norm = ball.length(NamedCoefficients(task.features, task.schema.n_outputs))
    price = -norm.dual(dual.alpha if ball.radius else _beyond_l1(dual, term_duals)) + 0.0
    return np.array([price]), [Entry("norm", norm.value(dual.z), price)]


def _beyond_l1(dual: TermDual, term_duals: list[TermDual]) -> Array:
    """Return the dual of a ball of radius zero, once `l1` has taken all that it can of it.

    Both hold the coefficients at zero, and a solver may share the work between them in any way.
    """
    ball = dual.term.operator
    if not isinstance(ball, Selection):
        return dual.alpha
    pull = ball.adjoint(dual.alpha)
    most = np.zeros(len(pull))
    for other in term_duals:
        function, operator = other.term.function, other.term.operator
        if isinstance(operator, Selection) and isinstance(function, Piecewise) and function.radius:
            pull = pull + operator.adjoint(other.alpha)
            most += operator.adjoint(np.full(len(other.alpha), function.radius))
    if not most.any():
        return dual.alpha
    return (pull - np.clip(pull, -most, most))[ball.places] / ball.divisors


def _of_linear(
    task: CompiledTask, constraint: Constraint, dual: TermDual
) -> tuple[str, Array, list[Entry]]:
    """Return the parameter's name, the prices and the leading entries of a linear constraint."""
    term = dual.term
    k = task.schema.n_outputs
    features = task.features
    assert isinstance(term.function, Piecewise)
    piece = term.function.pieces[0]
    n_entries = len(dual.z) // k
    relation = "equal" if not piece.sides else "upper" if np.all(piece.sign > 0) else "lower"
    named = features.select(getattr(constraint, "features", []))

    def name(j: int) -> str:
        # Behind a matrix, the outputs take turns.
        if isinstance(term.operator, Selection):
            entry, output = divmod(j, k)
        else:
            output, entry = divmod(j, n_entries)
        if len(named) == n_entries:
            label = features.names[named[entry]]
        else:
            label = "sum" if n_entries == 1 else f"step {entry + 1}"
        return _for_output(task, label, output, k)

    entries = _entries(name, dual.z, -dual.alpha, n_entries == 1)
    return constraint.numbers[relation], -dual.alpha, entries
