"""Shadow prices: the derivative of the optimal objective in each number that a constraint has.

For z ≤ u, z ≥ l and z = c alike it is −Σα. For ‖z‖ ≤ r it is −‖α‖*, and so for |z| ≤ b, −Σ|α|.
"""

from collections.abc import Callable, Iterator

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.formulation import NamedCoefficients, unnamed_coefficients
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
    task: CompiledTask, sides: list[TermDual], w: Array, unique: Unique
) -> Iterator[ShadowPrice]:
    for index, constraint in enumerate(task.spec.constraints):
        key = dotted(("constraints", index))
        own = [side for side in sides if side.term.origin == key]
        if isinstance(constraint, OnScores):
            found = [("bound", *_of_limit(task, constraint, own, w))]
        elif isinstance(constraint, NormBall):
            found = [("radius", *_of_ball(task, constraint, own[0]))]
        elif constraint.numbers and all(isinstance(s.term.function, Piecewise) for s in own):
            found = [_of_linear(task, constraint, side) for side in own]
        else:
            binds = any(side.alpha.any() for side in own)
            yield ShadowPrice(key, constraint.formula(), "", binds, None, 1, int(binds), [], None)
            continue
        for parameter, prices, entries in found:
            yield _price(key, constraint.formula(), parameter, prices, entries, unique(key))


def ordering_prices(sides: list[TermDual], unique: Unique) -> list[ShadowPrice]:
    formula = "no quantile is above the next"
    own = (side for side in sides if side.term.origin == ORDERING)
    return [_price(ORDERING, formula, "overlap", -side.alpha, [], unique(ORDERING)) for side in own]


def kernel_prices(
    task: CompiledTask, spectrum: Array, work: float, objective: float
) -> list[ShadowPrice]:
    """Those of balls on a kernel's weights W, which have these singular values. `work` is Σ α′W
    over all penalties, which the scores' pulls balance. A ball's part is its price times radius."""
    spec = task.spec
    z = np.diag(spectrum).ravel()
    seen = unnamed_coefficients(len(spectrum), len(spectrum))
    # Each regularizer is linear or quadratic along the ray of W, so this difference is exact.
    parts = (part for each in spec.regularizer for part in each.parts(seen))
    work -= sum(part.function.value(2 * z) / 2 for part in parts)
    balls = {j: each for j, each in enumerate(spec.constraints) if isinstance(each, NormBall)}
    lengths = {j: ball.length(seen).value(z) for j, ball in balls.items()}
    slacks = {j: 1 - lengths[j] / ball.radius if ball.radius else 0.0 for j, ball in balls.items()}
    tight = [j for j in balls if slacks[j] < 1e-4 and (work > 1e-5 * objective or not z.any())]
    found = []
    for j, ball in balls.items():
        price = None
        binds = j in tight
        if not binds or (len(tight) == 1 and ball.radius):
            price = -work / ball.radius if binds else 0.0
        entries = [] if price is None else [Entry("norm", lengths[j], price)]
        key = dotted(("constraints", j))
        formula = ball.formula()
        found.append(
            ShadowPrice(key, formula, "radius", binds, price, 1, int(binds), entries, None)
        )
    return found


def _price(
    key: str, formula: str, parameter: str, prices: Array, some: list[Entry], unique: bool | None
) -> ShadowPrice:
    binding = int(np.count_nonzero(prices))
    price = float(prices.sum()) + 0.0
    return ShadowPrice(
        key, formula, parameter, binding > 0, price, len(prices), binding, some, unique
    )


def _entries(name: Callable[[int], str], values: Array, prices: Array, all_: bool) -> list[Entry]:
    """Those that bind, and if `all_` then the largest others."""
    chosen = top_k(np.abs(prices), _LEADING)
    if all_:
        others = top_k((np.abs(values) + 1e-300) * (prices == 0), _LEADING)
        chosen = np.append(chosen, others)[:_LEADING]
    return [Entry(name(j), float(values[j]), float(prices[j]) + 0.0) for j in chosen.tolist()]


def _for_output(task: CompiledTask, name: str, output: int, n_outputs: int) -> str:
    return f"{name}, for {label_text(task.schema.names[output])}" if n_outputs > 1 else name


def _of_limit(
    task: CompiledTask, constraint: OnScores, sides: list[TermDual], w: Array
) -> tuple[Array, list[Entry]]:
    if not sides:
        return np.zeros(0), []
    term = sides[0].term
    assert isinstance(term, Limit)
    names, operator, constant, kept, balanced = term.limited
    alpha = np.zeros(len(constant))
    alpha[kept] = sum(side.alpha for side in sides)
    lines = alpha.reshape(-1, len(names))
    if balanced and constraint.bound == 0:
        # Any number may be added to all of these duals. The bound's derivative is at the least.
        lines = lines - np.sort(lines, axis=1)[:, [len(names) // 2]]

    def name(j: int) -> str:
        return _for_output(task, names[j % len(names)], j // len(names), len(lines))

    prices = -np.abs(lines).ravel()
    return prices, _entries(name, operator.apply(w) + constant, prices, True)


def _of_ball(task: CompiledTask, ball: NormBall, side: TermDual) -> tuple[Array, list[Entry]]:
    norm = ball.length(NamedCoefficients(task.features, task.schema.n_outputs))
    price = -norm.dual(side.alpha) + 0.0
    return np.array([price]), [Entry("norm", norm.value(side.z), price)]


def _of_linear(
    task: CompiledTask, constraint: Constraint, side: TermDual
) -> tuple[str, Array, list[Entry]]:
    term = side.term
    k = task.schema.n_outputs
    features = task.features
    assert isinstance(term.function, Piecewise)
    piece = term.function.pieces[0]
    n_lines = len(side.z) // k
    relation = "equal" if not piece.sides else "upper" if np.all(piece.sign > 0) else "lower"
    named = features.select(getattr(constraint, "features", []))

    def name(j: int) -> str:
        # Behind a matrix, the outputs take turns.
        line, output = (
            divmod(j, k) if isinstance(term.operator, Selection) else divmod(j, n_lines)[::-1]
        )
        own = "sum" if n_lines == 1 else f"step {line + 1}"
        return _for_output(
            task, features.names[named[line]] if len(named) == n_lines else own, output, k
        )

    entries = _entries(name, side.z, -side.alpha, n_lines == 1)
    return constraint.numbers[relation], -side.alpha, entries
