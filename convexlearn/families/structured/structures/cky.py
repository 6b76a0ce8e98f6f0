"""The compiled chart of `parses`, with the highest score or the log total in each entry."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled

_FIRST, _LAST, _SPLIT, _ALONE = range(4)
# A term this far below a sum does not change it.
_NOTHING = -38.0


class ChartInputs(NamedTuple):
    rows: Indices
    ends: Indices
    # By row, role and symbol.
    cells: Array
    rules: Indices
    # Where the rules of each left child begin.
    by_left: Indices
    rule_scores: Array
    leaf_scores: Array
    root_scores: Array
    length_scores: Array
    length_class: Indices
    true: Indices
    # The cost of a wrong phrase, in each example.
    costs: Array


@compiled
def _chart(s: ChartInputs, example: int, smooth: bool) -> tuple[Array, Array]:
    """By first word, length and symbol: the phrase's whole score, and that of its splits alone."""
    start = s.ends[example]
    n = s.ends[example + 1] - s.ends[example]
    k = len(s.leaf_scores)
    whole = np.full((n, n + 1, k), -np.inf)
    below = np.full((n, n + 1, k), -np.inf)
    sums = np.zeros(k)
    rules = s.rules
    by_left = s.by_left
    rule_scores = s.rule_scores
    for length in range(1, n + 1):
        for i in range(n - length + 1):
            top = below[i, length]
            first = s.rows[start + i]
            last = s.rows[start + i + length - 1]
            for adding in range(2 if smooth else 1):
                for m in range(1, length):
                    split = s.cells[s.rows[start + i + m - 1], _SPLIT]
                    right = whole[i + m, length - m]
                    for a in range(k):
                        left = whole[i, m, a]
                        if left == -np.inf:
                            continue
                        for r in range(by_left[a], by_left[a + 1]):
                            parent = rules[r, 2]
                            x = left + right[rules[r, 1]] + rule_scores[r] + split[parent]
                            if not adding:
                                top[parent] = max(top[parent], x)
                            elif x > top[parent] + _NOTHING:
                                sums[parent] += np.exp(x - top[parent])
            for c in range(k):
                if sums[c] > 0:
                    top[c], sums[c] = top[c] + np.log(sums[c]), 0.0
                x = s.costs[example] * (s.true[start + i, length - 1] != c)
                if length == 1:
                    x += s.leaf_scores[c] + s.cells[first, _ALONE, c]
                else:
                    x += top[c] + s.cells[first, _FIRST, c] + s.cells[last, _LAST, c]
                    x += s.length_scores[s.length_class[length], c]
                whole[i, length, c] = x
    return whole, below


@compiled
def best(s: ChartInputs, examples: Indices) -> tuple[Indices, Array]:
    size = 0
    for example in examples:
        size += 2 * (s.ends[example + 1] - s.ends[example])
    trees = np.zeros((size, 5), np.intp)
    values = np.empty(len(examples))
    done = 0
    size = 0
    for position, example in enumerate(examples):
        whole = _chart(s, example, False)[0]
        start = s.ends[example]
        tops = whole[0, len(whole)] + s.root_scores
        root = tops.argmax()
        values[position] = tops[root]
        if values[position] > -np.inf:
            trees[size, 0], trees[size, 1], trees[size, 2] = start, len(whole), root
            size += 1
        while done < size:
            first = trees[done, 0]
            length = trees[done, 1]
            symbol = trees[done, 2]
            top = -np.inf
            for r in range(len(s.rules)):
                for m in range(1, length if s.rules[r, 2] == symbol else 0):
                    x = s.rule_scores[r] + s.cells[s.rows[first + m - 1], _SPLIT, symbol]
                    x += whole[first - start, m, s.rules[r, 0]]
                    x += whole[first - start + m, length - m, s.rules[r, 1]]
                    if x > top:
                        top, trees[done, 3], trees[done, 4] = x, m, r
            m = trees[done, 3]
            r = trees[done, 4]
            done = done + 1
            for side in range(2 if m else 0):
                trees[size, 0], trees[size, 1] = first + side * m, length - m if side else m
                trees[size, 2], size = s.rules[r, side], size + 1
    return trees[:size], values


@compiled
def expect(s: ChartInputs, examples: Indices, weight: Array, cells: Array) -> tuple[Array, Array]:
    """Adds the expected use of the cells. Returns the log totals, and that of the shared
    weights."""
    k = len(s.leaf_scores)
    n_rules = len(s.rules)
    totals = np.empty(len(examples))
    shared = np.zeros(n_rules + k + s.length_scores.size)
    rules = s.rules
    for position, example in enumerate(examples):
        (whole, below) = _chart(s, example, True)
        start = s.ends[example]
        n = len(whole)
        mass = np.zeros(whole.shape)
        tops = whole[0, n] + s.root_scores
        totals[position] = -np.inf
        for top in tops:
            totals[position] = np.logaddexp(totals[position], top)
        for c in range(k):
            mass[0, n, c] = weight[example] * np.exp(tops[c] - totals[position])
            shared[n_rules + c] += mass[0, n, c]
        for length in range(n, 0, -1):
            for i in range(n - length + 1):
                own = mass[i, length]
                first = s.rows[start + i]
                last = s.rows[start + i + length - 1]
                for c in range(k):
                    cells[first, _FIRST if length > 1 else _ALONE, c] += own[c]
                    if length > 1:
                        cells[last, _LAST, c] += own[c]
                        shared[n_rules + (1 + s.length_class[length]) * k + c] += own[c]
                for m in range(1, length):
                    word = s.rows[start + i + m - 1]
                    for r in range(n_rules):
                        a = rules[r, 0]
                        b = rules[r, 1]
                        parent = rules[r, 2]
                        if own[parent] > 0:
                            x = whole[i, m, a] + whole[i + m, length - m, b] + s.rule_scores[r]
                            x += s.cells[word, _SPLIT, parent] - below[i, length, parent]
                            share = own[parent] * np.exp(x) if x > _NOTHING else 0.0
                            mass[i, m, a] += share
                            mass[i + m, length - m, b] += share
                            cells[word, _SPLIT, parent] += share
                            shared[r] += share
    return totals, shared
