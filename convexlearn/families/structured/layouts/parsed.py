"""Sentences and their trees, under the grammar that is read off the training trees."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.families.structured.layouts.base import StructureLayout, accuracies, f1
from convexlearn.families.structured.layouts.brackets import (
    Node,
    Symbol,
    brackets_of,
    labels_of,
    name_of,
    tree_of,
)
from convexlearn.families.structured.structures.parses import LENGTHS, ROLES, Grammar, Parses
from convexlearn.model.capabilities import Truth
from convexlearn.model.predictor import Decoded
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role

LONGEST = 200


def _trees(table: Table, target: Role, texts: list[str] | None = None) -> list[Node]:
    """Return each sentence's tree, from these brackets or else the target's."""
    assert table.places is not None
    texts = texts or target.table.texts(target.name)
    rows = table.places.rows.tolist()
    return [tree_of(target, texts, rows[a:b]) for a, b in pairwise(table.places.ends.tolist())]


def _brackets(target: Role) -> list[str]:
    return [text.replace(" ", "") for text in target.table.texts(target.name)]


def _phrases(tree: Node) -> list[tuple[int, int, str, int]]:
    """Return each phrase's first word, length and label, and how often that label is above it."""
    return [
        (node.first, node.length, label, node.symbol[:depth].count(label))
        for node in tree.nodes()
        for depth, label in enumerate(labels_of(node.symbol))
    ]


class Parsed(StructureLayout):
    """The layout of parses, in which a row is a word and its prediction the brackets around it."""

    distance = "one less the F1 of a sentence's phrases"

    def __init__(self, spec: Spec, symbols: list[Symbol], grammar: Grammar) -> None:
        names = [f"{role} {name_of(symbol)}" for role in ROLES for symbol in symbols]
        super().__init__(spec, OutputSchema("targets", [*names]))
        self.symbols = symbols
        self.grammar = grammar

    @staticmethod
    def fitted(spec: Spec, table: Table, target: Role) -> Parsed:
        """Return the layout whose grammar has the rules of these trees."""
        trees = _trees(table, target)
        nodes = [node for tree in trees for node in tree.nodes()]
        symbols = sorted({node.symbol for node in nodes})
        number = {symbol: j for j, symbol in enumerate(symbols)}
        rules = {
            tuple(number[n.symbol] for n in (*node.children, node))
            for node in nodes
            if node.children
        }
        leaves = {n.symbol for n in nodes if not n.children}
        roots = {tree.symbol for tree in trees}
        allowed = (np.array([symbol in some for symbol in symbols]) for some in (leaves, roots))
        return Parsed(
            spec, symbols, Grammar(np.array(sorted(rules), np.intp).reshape(-1, 3), *allowed)
        )

    @staticmethod
    def restored(spec: Spec, state: dict[str, Any]) -> Parsed:
        """Return the layout that `state` describes. Raise if that is no grammar."""
        symbols = [tuple(map(str, each)) for each in state["symbols"]]
        rules = state["rules"]
        leaves, roots = (
            np.array(state[key], bool).reshape(len(symbols)) for key in ("leaves", "roots")
        )
        rules = np.ascontiguousarray(rules, np.intp).reshape(-1, 3)
        if ((rules < 0) | (rules >= len(symbols))).any() or (np.diff(rules[:, 0]) < 0).any():
            raise ValueError("not a grammar")
        return Parsed(spec, symbols, Grammar(rules, leaves, roots))

    def state(self) -> dict[str, Any]:
        rules, leaves, roots = self.grammar
        return {
            "symbols": self.symbols,
            "rules": rules,
            "leaves": leaves.tolist(),
            "roots": roots.tolist(),
        }

    @property
    def n_shared(self) -> int:
        return self.grammar.n_shared

    def structure(self, table: Table, truth: Truth | None = None) -> Parses:
        places = table.places
        assert places is not None
        lengths = np.diff(places.ends)
        if lengths.max() > LONGEST:
            raise DataError(
                f"{table.where(places.rows[places.ends[lengths.argmax()]])}: this sentence has "
                f"{lengths.max():,} words, and at most {LONGEST} are parsed. Split it, or in "
                "training set `data.longest`."
            )
        trees = None
        if truth is not None:
            trees = self._numbered(_trees(table, truth.targets[0]), places.ends)
        return Parses(places.rows, places.ends, self.grammar, trees, self._scales(lengths))

    def _numbered(self, trees: list[Node], ends: Indices) -> Indices:
        """Return the trees as the rows of numbers that `Parses` takes."""
        number = {symbol: j for j, symbol in enumerate(self.symbols)}
        rules = {tuple(rule): r for r, rule in enumerate(self.grammar.rules.tolist())}

        def split(node: Node) -> tuple[int, int]:
            if not node.children:
                return 0, 0
            rule = tuple(number[n.symbol] for n in (*node.children, node))
            return node.children[0].length, rules[rule]

        nodes = (
            (start, node)
            for start, tree in zip(ends.tolist(), trees, strict=False)
            for node in tree.nodes()
        )
        return np.array(
            [(start + n.first, n.length, number[n.symbol], *split(n)) for start, n in nodes]
        )

    def decode(self, table: Table, cells: Array, shared: Array) -> Decoded:
        structure = self.structure(table)
        examples = np.arange(structure.n_examples)
        ends = structure.ends
        trees, values = structure.best_trees(np.append(cells, shared), examples, augmented=False)
        phrases = [(first, length, self.symbols[k]) for first, length, k in trees[:, :3].tolist()]
        unparsed = np.flatnonzero(~np.isfinite(values))
        if len(unparsed):
            place = table.where(structure.rows[ends[unparsed[0]]])
            table.warnings.append(
                f"{place}: the grammar has no tree of this length. The {len(unparsed):,} such "
                "sentence(s) get one phrase, called X."
            )
            phrases += [(ends[i], ends[i + 1] - ends[i], ("X",)) for i in unparsed]
        return Decoded(np.array(brackets_of(phrases, table.n_rows))[np.argsort(structure.rows)])

    def distances(self, table: Table, truth: Truth, decoded: Decoded) -> Array:
        target = truth.targets[0]
        places = table.places
        assert places is not None
        true, predicted = (
            [dict.fromkeys(_phrases(tree), 1.0) for tree in _trees(table, target, column)]
            for column in (_brackets(target), decoded.predictions.tolist())
        )
        by_sentence = np.nan_to_num(1 - np.array(list(map(f1, true, predicted))))
        return np.repeat(by_sentence, np.diff(places.ends))[np.argsort(places.rows)]

    def measure(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        target = truth.targets[0]
        places = table.places
        assert places is not None
        texts = _brackets(target)

        def phrases(column: list[str]) -> dict[Any, float]:
            trees = zip(
                places.rows[places.ends[:-1]].tolist(), _trees(table, target, column), strict=True
            )
            return {(row, each): weight[row] for row, tree in trees for each in _phrases(tree)}

        span_f1 = f1(phrases(texts), phrases(decoded.predictions.tolist()))
        metrics = accuracies(table, decoded.predictions == np.array(texts), weight)
        return metrics | {"span_f1": span_f1}

    def named(self, shared: Array) -> dict[str, Any]:
        symbols = list(map(name_of, self.symbols))
        names = [
            f"{symbols[c]} → {symbols[a]} {symbols[b]}" for a, b, c in self.grammar.rules.tolist()
        ]
        kinds = ["the root", *(f"{length}+ words" for length in LENGTHS)]
        names += [f"{symbol} as {kind}" for kind in kinds for symbol in symbols]
        return dict(zip(names, shared, strict=True))
