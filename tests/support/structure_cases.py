"""Tiny examples of every structure, with all their outputs written out, in no code of the
product's.

A case lists for each example the rows (Ψ(y), Δ(y)) of every output, the true one first, with Ψ in
an order of its own. That is enough for the optimum, since the regularizers treat all weights alike.
"""

from functools import cache
from itertools import combinations, pairwise, product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd

from tests.support.oracle import laplace_prior


class Case(NamedTuple):
    spec: dict
    frame: pd.DataFrame
    # For each example: its outputs, and their Ψ and Δ.
    examples: list
    loss: dict = {}  # noqa: RUF012
    # The weights that may not be negative.
    signed: slice = slice(0)
    has_crf: bool = True


def _listed(outputs, true, psi, delta):
    outputs = [true, *(y for y in outputs if y != true)]
    return outputs, np.array(list(map(psi, outputs))), np.array([delta(y) for y in outputs], float)


def _items(sizes, k, seed):
    random, n = np.random.default_rng(seed), sum(sizes)
    y = np.arange(n) % k if n < 2 * k else random.permutation(np.arange(n) % k)
    X = random.normal(size=(n, 2)) + np.column_stack([np.cos(2 * y), np.sin(2 * y)])
    frame = pd.DataFrame({"u": X[:, 0], "v": 3 * X[:, 1], "e": random.random(n), "y": y})
    return frame.assign(
        g=np.repeat(range(len(sizes)), sizes), i=np.concatenate(list(map(np.arange, sizes)))
    )


def _pairwise(frame, k, edges, table, delta=None, allowed=lambda y: True, unary=True):
    """`edges(rows)` lists (a, b, features), and `table(j, k)` is what a pair of labels adds."""
    examples = []
    for _, rows in frame.groupby("g"):
        X, true, its = rows[["u", "v"]].to_numpy(), tuple(rows.y), edges(rows)
        width = len(next(f for _, r in frame.groupby("g") for _, _, f in edges(r))) * len(
            table(0, 0)
        )

        def psi(y, X=X, its=its, width=width):
            pairs = sum(
                (np.outer(f, table(y[a], y[b])).ravel() for a, b, f in its), np.zeros(width)
            )
            return np.append((X.T @ np.eye(k)[list(y)]).ravel()[: 2 * k * unary], pairs)

        def cost(y, true=true, its=its):
            return delta(true, y, its) if delta else np.sum(np.not_equal(true, y))

        examples.append(_listed(filter(allowed, product(range(k), repeat=len(X))), true, psi, cost))
    return examples


def _full(k):
    return lambda a, b: np.eye(k * k)[a * k + b]


def _spec(kind, **outputs):
    return {
        "features": ["u", "v"],
        "outputs": {"type": kind, "target": "y", "group": "g", **outputs},
    }


def _chain(rows):
    return [(a, b, [1.0]) for a, b in pairwise(range(len(rows)))]


def sequence():
    frame = _items([3, 1, 4, 2, 3], 3, 0)
    return Case(_spec("sequence"), frame, _pairwise(frame, 3, _chain, _full(3)))


def sequence_with_everything():
    """Edge features, forbidden labels, costs on items and pairs, and Δ over the length."""
    frame, costs = _items([3, 1, 4, 3], 3, 1), np.array([[0, 1, 2], [3, 0, 1], [0.5, 1, 0]])
    frame["y"] = [0, 1, 2, 1, 1, 2, 2, 0, 0, 0, 1]

    def edges(rows):
        return [(a, b, [1.0, rows.e.iloc[b]]) for a, b in pairwise(range(len(rows)))]

    def delta(true, y, its):
        pairs = sum((y[a], y[b]) != (true[a], true[b]) for a, b, _ in its)
        return (costs[true, y].sum() + pairs) / len(y)

    def allowed(y):
        return y[0] != 2 and (0, 2) not in pairwise(y)

    spec = _spec("sequence", edge_features="e", forbid={"starts": 2, "transitions": [[0, 2]]})
    loss = {"costs": costs.tolist(), "mistakes": "both", "normalize": True}
    return Case(spec, frame, _pairwise(frame, 3, edges, _full(3), delta, allowed), loss)


def tree():
    frame = _items([4, 1, 5], 3, 2)
    frame["id"], frame["head"] = frame.i + 1, [3, 3, 0, 1, 0, 2, 5, 5, 0, 0]

    def edges(rows):
        return [(head - 1, b, [1.0, rows.e.iloc[b]]) for b, head in enumerate(rows["head"]) if head]

    return Case(_spec("tree", edge_features="e"), frame, _pairwise(frame, 3, edges, _full(3)))


def _named(rows):
    return [(a, int(b), [1.0]) for a, names in enumerate(rows.to) for b in names.split()]


def graph():
    frame = _items([3, 4, 2], 3, 3)
    frame["to"] = ["1", "2 0", "0", "1 3", "2", "3 0", "", "1", "0"]
    spec = _spec("graph", id="i", neighbours="to")
    return Case(spec, frame, _pairwise(frame, 3, _named, _full(3)))


def _grid(seed, shapes):
    frame = _items([a * b for a, b in shapes], 2, seed)
    frame["r"], frame["c"] = np.divmod(frame.i, frame.g.map(lambda g: shapes[g][1]))
    return frame


def _grid_edges(value):
    def edges(rows):
        r, c, e = (rows[name].to_numpy() for name in "rce")
        pairs = product(range(len(rows)), repeat=2)
        steps = {(0, 1): [1, 0], (1, 0): [0, 1]}
        return [
            (a, b, np.kron(steps[step], [1, value(e[a] - e[b])]))
            for a, b in pairs
            if (step := (r[b] - r[a], c[b] - c[a])) in steps
        ]

    return edges


def associative_grid():
    frame = _grid(4, [(2, 3), (2, 2), (3, 2)])
    keys = {"pairs": "associative", "edge_features": "e", "edge_values": "similarity"}
    edges = _grid_edges(lambda d: np.exp(-d * d))
    examples = _pairwise(frame, 2, edges, lambda a, b: np.eye(2)[a] * (a == b))
    return Case(_spec("grid", row="r", column="c", **keys), frame, examples, signed=slice(4, None))


def planar_grid():
    def delta(true, y, its):
        return sum((y[a] != y[b]) != (true[a] != true[b]) for a, b, _ in its)

    frame = _grid(5, [(3, 3), (2, 3)])
    frame["e"] += frame.y
    keys = {"pairs": "cut", "edge_features": "e", "edge_values": "distance"}
    examples = _pairwise(
        frame, 2, _grid_edges(abs), lambda a, b: [1.0 * (a != b)], delta, unary=False
    )
    spec = _spec("grid", row="r", column="c", **keys) | {"features": []}
    return Case(spec, frame, examples, {"mistakes": "pairs"})


def multilabel():
    frame, examples = _items([9], 2, 6)[["u", "v", "e"]], []
    labels = pd.DataFrame(
        {"a": frame.u > 0, "b": frame.e > 0.5, "c": (frame.u > 0) | (frame.v > 2)}
    )
    for x, true in zip(frame[["u", "v"]].to_numpy(), labels.to_numpy().astype(int), strict=True):

        def psi(y, x=x):
            return np.append(np.outer(x, y), [y[a] * y[b] for a, b in combinations(range(3), 2)])

        every = product((0, 1), repeat=3)
        examples.append(_listed(every, tuple(true), psi, lambda y, t=true: np.sum(t != y)))
    spec = {"features": ["u", "v"], "outputs": {"type": "multilabel", "target": ["a", "b", "c"]}}
    return Case(spec, frame.join(labels.astype(int)), examples)


def matching():
    frame, examples = _grid(7, [(2, 3), (3, 3), (1, 1), (2, 2)]).drop(index=7), []
    frame["y"] = 1 * (frame.r == frame.c) * (frame.index != 14)
    frame["u"] += frame.y
    for _, rows in frame.groupby("g"):
        X, true = rows[["u", "v"]].to_numpy(), tuple(rows.y)
        sides = [pd.get_dummies(rows[name]).to_numpy() for name in "rc"]
        every = [
            y
            for y in product((0, 1), repeat=len(X))
            if max((y @ (1 * s)).max() for s in sides) <= 1
        ]
        examples.append(
            _listed(every, true, lambda y, X=X: y @ X, lambda y, t=true: np.sum(np.not_equal(t, y)))
        )
    return Case(_spec("matching", row="r", column="c"), frame, examples, has_crf=False)


def f_measure():
    frame = _items([8], 2, 8)
    X, true = frame[["u", "v"]].to_numpy(), tuple(2 * frame.y - 1)

    def delta(y):
        hits = sum(a == b == 1 for a, b in zip(y, true, strict=True))
        return 1 - 2 * hits / (y.count(1) + true.count(1))

    example = _listed(product((-1, 1), repeat=8), true, lambda y: y @ X, delta)
    spec = {"features": ["u", "v"], "outputs": {"target": "y"}, "intercept": False}
    return Case(spec, frame, [example], {"type": "f_measure"}, has_crf=False)


def parse():
    """A tree is (symbol, first word, length, *children). "w" is a bare word, "@S" the rest of an
    S."""

    def leaf(first, symbol="w"):
        return symbol, first, 1

    trees = [
        ("S", 0, 3, ("N", 0, 2, leaf(0), leaf(1)), leaf(2, "V")),
        ("S", 0, 4, leaf(0, "N"), ("@S", 1, 3, leaf(1, "V"), ("N", 2, 2, leaf(2), leaf(3)))),
        ("S", 0, 3, leaf(0, "N"), ("V", 1, 2, leaf(1), leaf(2, "N"))),
        leaf(0, "N"),
        ("N", 0, 4, ("N", 0, 2, leaf(0), leaf(1)), ("N", 2, 2, leaf(2), leaf(3))),
    ]
    frame = _items([3, 4, 3, 1, 4], 3, 9)
    brackets = "(S(N* *) (V*)) (S(N*) (V*) (N* *)) (S(N*) (V* (N*))) (N*) (N(N* *) (N* *))"
    frame["y"] = brackets.split()

    def nodes(tree):
        return [tree, *(node for child in tree[3:] for node in nodes(child))]

    seen = [node for tree in trees for node in nodes(tree)]
    symbols, leaves = sorted({n[0] for n in seen}), {n[0] for n in seen if n[2] == 1}
    rules = sorted({(n[0], n[3][0], n[4][0]) for n in seen if n[2] > 1})

    def grown(symbol, first, length):
        if length == 1:
            return [leaf(first, symbol)] * (symbol in leaves)
        return [
            (symbol, first, length, left, right)
            for (parent, a, b), m in product(rules, range(1, length))
            if parent == symbol
            for left, right in product(grown(a, first, m), grown(b, first + m, length - m))
        ]

    examples = []
    for (_, rows), true in zip(frame.groupby("g"), trees, strict=True):

        def psi(tree, X=rows[["u", "v"]].to_numpy()):  # noqa: B008
            words, counts, lengths = (
                np.zeros((4, len(symbols), 2)),
                np.zeros(len(rules)),
                np.zeros((5, len(symbols))),
            )
            lengths[0, symbols.index(tree[0])] = 1
            for symbol, first, length, *children in nodes(tree):
                k = symbols.index(symbol)
                if children:
                    words[:3, k] += X[[first, first + length - 1, children[1][1] - 1]]
                    counts[rules.index((symbol, children[0][0], children[1][0]))] += 1
                    lengths[length, k] += 1
                else:
                    words[3, k] += X[first]
            return np.concatenate([words.ravel(), counts, lengths.ravel()])

        def delta(tree, true=true):
            return len({n[:3] for n in nodes(tree)} - {n[:3] for n in nodes(true)})

        every = [tree for root in ("S", "N") for tree in grown(root, 0, len(rows))]
        examples.append(_listed(every, true, psi, delta))
    return Case(_spec("parse"), frame, examples)


CASES = {
    make.__name__: cache(make)
    for make in (
        *(sequence, sequence_with_everything, tree, graph, associative_grid, planar_grid),
        *(multilabel, matching, f_measure, parse),
    )
}
PENALTIES = {
    None: lambda w: 0,
    "l2": lambda w: 0.7 * cp.sum_squares(w) / 2,
    "l1": lambda w: 0.7 * cp.norm1(w),
    "elastic_net": lambda w: 0.35 * cp.norm1(w) + 0.35 * cp.sum_squares(w) / 2,
    "frobenius": lambda w: 0.7 * cp.norm2(w),
    "laplace": lambda w: laplace_prior(w, 0.7),
}


def written_out(examples, loss, regularizer, signed=slice(0), weights=None, free=0):
    """The optimum with a constraint or a term for every output, and the weights. The last `free` of
    them have no penalty."""
    w = cp.Variable(examples[0][1].shape[1])
    total, constraints = (
        PENALTIES[regularizer](w[: w.size - free]),
        [w[signed] >= 0] * (signed != slice(0)),
    )
    for (_, psi, delta), weight in zip(examples, weights or [1] * len(examples), strict=True):
        scores = (psi - psi[0]) @ w
        if loss == "hard_margin":
            constraints.append(scores + delta <= 0)
        else:
            total += weight * (cp.log_sum_exp(scores) if loss == "crf" else cp.max(scores + delta))
    problem = cp.Problem(cp.Minimize(total), constraints)
    return problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10), w.value


def spec_for(case, loss="structured_hinge", regularizer="l2", **solve):
    keys = {"type": loss} | (case.loss if loss == "structured_hinge" else {})
    penalty = regularizer and {"type": regularizer, "strength": 0.7}
    if regularizer == "laplace":
        penalty |= {"type": "relative_entropy", "prior": "laplace"}
    return case.spec | {"loss": keys, "regularizer": penalty, "solve": {"tolerance": 1e-6, **solve}}
