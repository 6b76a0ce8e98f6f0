"""The compiled CKY chart of `parses`, with the highest score or the log total in each entry."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled

_FIRST, _LAST, _SPLIT, _ALONE = range(4)
# A term this far below a sum does not change it.
_NEGLIGIBLE = -38.0


class ChartInputs(NamedTuple):
    """The sentences, the grammar and the scores, as the arrays that compiled code takes."""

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
def _chart(inputs: ChartInputs, example: int, smooth: bool) -> tuple[Array, Array]:
    """Return the inside scores of phrases and of their splits alone, by start, length and symbol.

    They are log totals if `smooth`, and otherwise maxima.
    """
    start = inputs.ends[example]
    n = inputs.ends[example + 1] - inputs.ends[example]
    k = len(inputs.leaf_scores)
    whole = np.full((n, n + 1, k), -np.inf)
    below = np.full((n, n + 1, k), -np.inf)
    sums = np.zeros(k)
    rules = inputs.rules
    by_left = inputs.by_left
    rule_scores = inputs.rule_scores
    for length in range(1, n + 1):
        for i in range(n - length + 1):
            top = below[i, length]
            first = inputs.rows[start + i]
            last = inputs.rows[start + i + length - 1]
            for adding in range(2 if smooth else 1):
                for m in range(1, length):
                    split = inputs.cells[inputs.rows[start + i + m - 1], _SPLIT]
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
                            elif x > top[parent] + _NEGLIGIBLE:
                                sums[parent] += np.exp(x - top[parent])
            for c in range(k):
                if sums[c] > 0:
                    top[c] += np.log(sums[c])
                    sums[c] = 0.0
                x = inputs.costs[example] * (inputs.true[start + i, length - 1] != c)
                if length == 1:
                    x += inputs.leaf_scores[c] + inputs.cells[first, _ALONE, c]
                else:
                    x += top[c] + inputs.cells[first, _FIRST, c] + inputs.cells[last, _LAST, c]
                    x += inputs.length_scores[inputs.length_class[length], c]
                whole[i, length, c] = x
    return whole, below


@compiled
def best(inputs: ChartInputs, examples: Indices) -> tuple[Indices, Array]:
    """Return these sentences' best trees, in the rows that `Parses` describes, and their scores."""
    size = 0
    for example in examples:
        size += 2 * (inputs.ends[example + 1] - inputs.ends[example])
    trees = np.zeros((size, 5), np.intp)
    values = np.empty(len(examples))
    done = 0
    size = 0
    for position, example in enumerate(examples):
        whole = _chart(inputs, example, False)[0]
        start = inputs.ends[example]
        tops = whole[0, len(whole)] + inputs.root_scores
        root = tops.argmax()
        values[position] = tops[root]
        if values[position] > -np.inf:
            trees[size, 0] = start
            trees[size, 1] = len(whole)
            trees[size, 2] = root
            size += 1
        while done < size:
            first = trees[done, 0]
            length = trees[done, 1]
            symbol = trees[done, 2]
            top = -np.inf
            for r in range(len(inputs.rules)):
                for m in range(1, length if inputs.rules[r, 2] == symbol else 0):
                    x = (
                        inputs.rule_scores[r]
                        + inputs.cells[inputs.rows[first + m - 1], _SPLIT, symbol]
                    )
                    x += whole[first - start, m, inputs.rules[r, 0]]
                    x += whole[first - start + m, length - m, inputs.rules[r, 1]]
                    if x > top:
                        top = x
                        trees[done, 3] = m
                        trees[done, 4] = r
            m = trees[done, 3]
            r = trees[done, 4]
            done += 1
            for side in range(2 if m else 0):
                trees[size, 0] = first + side * m
                trees[size, 1] = length - m if side else m
                trees[size, 2] = inputs.rules[r, side]
                size += 1
    return trees[:size], values


@compiled
def expect(
    inputs: ChartInputs, examples: Indices, weight: Array, cells: Array
) -> tuple[Array, Array]:
    """Run inside-outside, adding the expected use of the cells to `cells`.

    Return the log totals, and the expected use of the shared weights.
    """
    k = len(inputs.leaf_scores)
    n_rules = len(inputs.rules)
    totals = np.empty(len(examples))
    shared = np.zeros(n_rules + k + inputs.length_scores.size)
    rules = inputs.rules
    for position, example in enumerate(examples):
        whole, below = _chart(inputs, example, True)
        start = inputs.ends[example]
        n = len(whole)
        mass = np.zeros(whole.shape)
        tops = whole[0, n] + inputs.root_scores
        totals[position] = -np.inf
        for top in tops:
            totals[position] = np.logaddexp(totals[position], top)
        for c in range(k):
            mass[0, n, c] = weight[example] * np.exp(tops[c] - totals[position])
            shared[n_rules + c] += mass[0, n, c]
        for length in range(n, 0, -1):
            for i in range(n - length + 1):
                of_phrase = mass[i, length]
                first = inputs.rows[start + i]
                last = inputs.rows[start + i + length - 1]
                for c in range(k):
                    cells[first, _FIRST if length > 1 else _ALONE, c] += of_phrase[c]
                    if length > 1:
                        cells[last, _LAST, c] += of_phrase[c]
                        shared[n_rules + (1 + inputs.length_class[length]) * k + c] += of_phrase[c]
                for m in range(1, length):
                    word = inputs.rows[start + i + m - 1]
                    for r in range(n_rules):
                        a = rules[r, 0]
                        b = rules[r, 1]
                        parent = rules[r, 2]
                        if of_phrase[parent] > 0:
                            x = whole[i, m, a] + whole[i + m, length - m, b] + inputs.rule_scores[r]
                            x += inputs.cells[word, _SPLIT, parent] - below[i, length, parent]
                            flow = of_phrase[parent] * np.exp(x) if x > _NEGLIGIBLE else 0.0
                            mass[i, m, a] += flow
                            mass[i + m, length - m, b] += flow
                            cells[word, _SPLIT, parent] += flow
                            shared[r] += flow
    return totals, shared
