"""Labels on the items of sequences, trees, graphs and grids, and a row's many labels at once."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Label, Table, label_text
from convexlearn.errors import DataError, suggest
from convexlearn.families.structured.layouts import tags
from convexlearn.families.structured.layouts.base import (
    StructureLayout,
    accuracies,
    f1,
    f1_of_signs,
)
from convexlearn.families.structured.layouts.edges import Edges, edge_names, edge_values, edges_in
from convexlearn.families.structured.structures import chains
from convexlearn.families.structured.structures.choice import pairwise_structure
from convexlearn.families.structured.structures.graphs import Graphs, chains_of, graphs_of
from convexlearn.families.structured.structures.pairwise import Gold, Labels, Pairwise
from convexlearn.features.fitted import Features
from convexlearn.losses.multiclass import cost_matrix
from convexlearn.model.capabilities import Truth
from convexlearn.model.comparison import are_same_features
from convexlearn.model.packing import features_as_data
from convexlearn.model.predictor import Decoded
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec, error_context, error_in

# Inference holds the tables of the pairs' scores about this many times over.
_COPIES = 6


class _OnGraphs(StructureLayout):
    """What the layouts share whose outputs are labels on the items of graphs."""

    @abstractmethod
    def structure(self, table: Table, truth: Truth | None = None) -> Pairwise: ...

    def _structure(
        self, graphs: Graphs, rows: Indices, labels: Labels, y: Indices | None, names: list[Label]
    ) -> Pairwise:
        """Return the labellings of these graphs, with the true labels y if they are given."""
        spec = self.spec
        k = len(names)
        gold = None
        mistakes = getattr(spec.loss, "mistakes", "items")
        is_cut = spec.outputs.pairs == "cut"
        if y is not None:
            with error_context(spec, "loss"):
                costs = cost_matrix(getattr(spec.loss, "costs", None), names)
            if mistakes == "pairs":
                costs = np.zeros_like(costs)
            classes = labels.slots if is_cut else np.arange(k * k).reshape(k, k)
            scales = self._scales(np.diff(graphs.item_ends))
            gold = Gold(y, costs, float(mistakes != "items"), classes, scales)
        tables = len(graphs.first) if gold and gold.pair_cost else graphs.forward.shape[0]
        needed = 8e-9 * _COPIES * tables * k * k
        if needed > spec.solve.memory:
            message = (
                f"{tables:,} edges with scores of their own for {k} × {k} labels take "
                f"{needed:,.3g} GB. Raise this, or use `edge_features` with fewer different values."
            )
            raise error_in(spec, message, "solve", "memory")
        smooth = spec.loss.type == "crf"
        associative = spec.outputs.pairs == "associative"
        structure = pairwise_structure(
            graphs, rows, labels, gold, associative, self._only_cuts, smooth
        )
        if smooth and y is not None and not structure.has_marginals:
            message = (
                "On graphs with loops the sum over all labellings is intractable (#P-hard), and "
                "these have too many to list. Use `structured_hinge`."
            )
            raise error_in(spec, message, "loss")
        return structure

    @property
    def _only_cuts(self) -> bool:
        """Whether nothing has a score but whether an edge's labels differ."""
        spec = self.spec
        return spec.outputs.pairs == "cut" and spec.features == [] and not spec.intercept

    @abstractmethod
    def _by_row(self, table: Table, y: Indices) -> np.ndarray:
        """Return the table's predictions, from each item's label."""

    def decode(self, table: Table, cells: Array, shared: Array) -> Decoded:
        structure = self.structure(table)
        z = np.append(cells, shared)
        return Decoded(self._best(table, structure, z), self._marginals(table, structure, z))

    def predictions(self, table: Table, cells: Array, shared: Array) -> np.ndarray:
        return self._best(table, self.structure(table), np.append(cells, shared))

    def probabilities(self, table: Table, cells: Array, shared: Array) -> Array | None:
        return self._marginals(table, self.structure(table), np.append(cells, shared))

    def _best(self, table: Table, structure: Pairwise, z: Array) -> np.ndarray:
        outputs, values = structure.best(z, np.arange(structure.n_examples), augmented=False)
        if not np.isfinite(values).all():
            row = structure.rows[structure.ends[np.isfinite(values).argmin()]]
            raise DataError(
                f"{table.where(int(row))}: no labels of the example that starts here have a finite "
                "score. Forbid fewer transitions, or correct its largest values."
            )
        return self._by_row(table, structure.labels_in(outputs))

    def _marginals(self, table: Table, structure: Pairwise, z: Array) -> Array | None:
        if self.spec.loss.type != "crf" or not structure.has_marginals:
            return None
        with np.errstate(invalid="ignore"):
            totals, expected = structure.marginals(z, np.ones(structure.n_examples))
        if not np.isfinite(totals).all():
            # This names the example.
            self._best(table, structure, z)
        return structure.split(expected)[0]


class Labelled(_OnGraphs):
    """The layout of sequences, trees, graphs and grids, in which each row is one item."""

    def __init__(self, spec: Spec, schema: OutputSchema, on_edges: Features | None) -> None:
        super().__init__(spec, schema)
        self.on_edges = on_edges

    @cached_property
    def _labels(self) -> Labels:
        k = self.schema.n_outputs
        agree = np.eye(self.schema.n_outputs, dtype=bool)
        slots = {
            "full": np.arange(k * k).reshape(k, k),
            "associative": np.where(agree, np.arange(k), -1),
            "cut": np.where(agree, -1, 0),
            "none": np.full((k, k), -1),
        }
        return Labels(
            slots[self.spec.outputs.pairs or "full"], *tags.forbidden(self.spec, self.schema.names)
        )

    @cached_property
    def _names(self) -> np.ndarray:
        return np.array(self.schema.names)

    @cached_property
    def _is_plain_sequence(self) -> bool:
        """Whether the examples are chains whose edges have no features."""
        return self.spec.structure == "sequence" and self.on_edges is None

    @property
    def n_shared(self) -> int:
        return len(edge_names(self.spec, self.on_edges)) * (int(self._labels.slots.max()) + 1)

    def structure(self, table: Table, truth: Truth | None = None) -> Pairwise:
        spec = self.spec
        places = table.places
        assert places is not None
        edges = edges_in(spec, table)
        if (
            spec.outputs.pairs == "none"
            and spec.outputs.forbid is None
            and getattr(spec.loss, "mistakes", "items") == "items"
        ):
            edges = Edges(*(each[:0] for each in edges))
        graphs = self._graphs(table, edges)
        y = None if truth is None else truth.y.argmax(axis=1)
        if truth is not None and y is not None:
            self._check_allowed(truth, y, places.rows[places.ends[:-1]], edges.first, edges.second)
        in_order = None if y is None else y[places.rows]
        return self._structure(graphs, places.rows, self._labels, in_order, self.schema.names)

    def _graphs(self, table: Table, edges: Edges) -> Graphs:
        """Return the graphs of these edges between the table's rows, with their features."""
        spec = self.spec
        places = table.places
        assert places is not None
        item = np.argsort(places.rows)
        first = item[edges.first]
        second = item[edges.second]
        if self._is_plain_sequence:
            return chains_of(places.ends, first, second)
        values = edge_values(spec, self.on_edges, table, edges)
        if spec.outputs.pairs == "associative" and (values.data < 0).any():
            edge, feature = (int(each[0]) for each in (values < 0).nonzero())
            raise DataError(
                f"{table.where(edges.second[edge])}: the edge feature "
                f"{edge_names(spec, self.on_edges)[feature]!r} is negative, which associative "
                "pairs do not allow. Use `edge_values: similarity` or `distance`."
            )
        return graphs_of(places.ends, first, second, values)

    def _check_allowed(
        self, truth: Truth, y: Indices, starts: Indices, first: Indices, second: Indices
    ) -> None:
        """Refuse true labels that `outputs.forbid` rules out."""
        names = self.schema.texts
        remedy = "which `outputs.forbid` forbids. Correct it, or allow that."
        bad_starts = starts[np.isinf(self._labels.starts[y[starts]])]
        if len(bad_starts):
            row = int(bad_starts[0])
            raise truth.targets[0].fault(row, f"{names[y[row]]!r} starts a sequence, {remedy}")
        bad_edges = np.flatnonzero(np.isinf(self._labels.pairs[y[first], y[second]]))
        if len(bad_edges):
            e = bad_edges[0]
            order = f"{names[y[second[e]]]!r} follows {names[y[first[e]]]!r}"
            raise truth.targets[0].fault(int(second[e]), f"{order}, {remedy}")

    def _by_row(self, table: Table, y: Indices) -> np.ndarray:
        assert table.places is not None
        return self._names[y[table.places.rows.argsort()]]

    def predictions(self, table: Table, cells: Array, shared: Array) -> np.ndarray:
        """Decode a few plain sequences directly, as their structure takes longer to build."""
        places = table.places
        labels = self._labels
        assert places is not None
        if self._is_plain_sequence and chains.are_small(places.ends, len(labels.starts)):
            unary = cells[places.rows]
            unary[places.ends[:-1]] += labels.starts
            # Slot −1 takes the zero.
            transitions = np.concatenate([shared, [0.0]])[labels.slots] + labels.pairs
            y, is_finite = chains.viterbi(places.ends, unary, transitions)
            if is_finite:
                return self._by_row(table, y)
        return super().predictions(table, cells, shared)

    def measure(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        places = table.places
        names = self.schema.names
        true = truth.y.argmax(axis=1)
        assert places is not None
        seen = truth.y.any(axis=1)
        right = (decoded.predictions == np.array(names)[true]) & seen
        if self._only_cuts and len(names) == 2:
            # Such a model cannot tell a labelling from its opposite.
            right ^= (np.bincount(places.example_of, right - 0.5) < 0)[places.example_of] & seen
        metrics = accuracies(table, right, weight)
        if tags.mark_spans(names):
            target = truth.targets[0]
            both = (np.array(target.table.texts(target.name)), decoded.predictions)
            spans = (
                tags.spans(each[places.rows].tolist(), places.ends, weight[places.rows])
                for each in both
            )
            metrics["span_f1"] = f1(*spans)
        if decoded.probabilities is not None:
            of_truth = decoded.probabilities[np.arange(len(true)), true] * seen
            metrics["log_loss"] = -np.average(np.log(of_truth), weights=weight)
        return metrics

    def named(self, shared: Array) -> dict[str, Any]:
        names = edge_names(self.spec, self.on_edges)
        k = self.schema.n_outputs
        shape = {"associative": (k,), "cut": ()}.get(self.spec.outputs.pairs or "", (k, k))
        return dict(zip(names, shared.reshape(-1, *shape), strict=True)) if len(shared) else {}

    def state(self) -> dict[str, Any]:
        return {"edges": self.on_edges and features_as_data(self.on_edges)}

    def agrees_with(self, saved: StructureLayout) -> bool:
        if self.on_edges is None or not isinstance(saved, Labelled):
            return super().agrees_with(saved)
        if saved.on_edges is None:
            return False
        return are_same_features(saved.on_edges, self.on_edges, compare_scales=True, has_rows=False)


class Multilabel(_OnGraphs):
    """The layout of a row's many labels, each an item that is on or off.

    A pair has one weight, for being on together.
    """

    @cached_property
    def _pairs(self) -> Indices:
        """The pairs of labels that have a weight, one in each row."""
        names = self.schema.texts
        outputs = self.spec.outputs
        if outputs.pairs == "none":
            return np.zeros((0, 2), np.intp)
        if outputs.edges is None:
            return np.array(list(combinations(range(len(names)), 2)), np.intp).reshape(-1, 2)
        for a, b in outputs.edges:
            faulty = [name for name in (a, b) if name not in names or a == b]
            if faulty:
                hint = suggest(faulty[0], names)
                message = f"An edge joins two targets, unlike {a!r} and {b!r}. {hint}"
                raise error_in(self.spec, message, "outputs", "edges")
        listed = np.array([sorted(map(names.index, edge)) for edge in outputs.edges], np.intp)
        return np.unique(listed.reshape(-1, 2), axis=0)

    @property
    def n_shared(self) -> int:
        return len(self._pairs)

    def _sides(self) -> list[Label]:
        """Return the values that stand for off and on."""
        assert self.schema.two_classes is not None
        return list(self.schema.two_classes.negative_and_positive())

    def structure(self, table: Table, truth: Truth | None = None) -> Pairwise:
        from scipy import sparse

        n = table.n_rows
        k = self.schema.n_outputs
        m = len(self._pairs)
        first, second = (k * np.arange(n)[:, None, None] + self._pairs).reshape(-1, 2).T
        features = sparse.eye_array(m, format="csr")[np.tile(np.arange(m), n)]
        labels = Labels(
            np.array([[-1, -1], [-1, 0]]), np.zeros(2), np.zeros((2, 2)), are_switches=True
        )
        y = None if truth is None else (truth.y.ravel() > 0).astype(np.intp)
        graphs = graphs_of(k * np.arange(n + 1), first, second, features)
        return self._structure(graphs, np.arange(n), labels, y, self._sides())

    def _by_row(self, table: Table, y: Indices) -> np.ndarray:
        return np.array(self._sides())[y.reshape(table.n_rows, -1)]

    def measure(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        true = truth.y > 0
        on = decoded.predictions == self._sides()[1]
        metrics = accuracies(table, true == on, weight) | {"f1": f1_of_signs(true, on, weight)}
        if decoded.probabilities is not None:
            logs = np.log(np.where(true, decoded.probabilities, 1 - decoded.probabilities))
            metrics["log_loss"] = -np.average(logs.mean(axis=1), weights=weight)
        return metrics

    def named(self, shared: Array) -> dict[str, Any]:
        names = list(map(label_text, self.schema.names))
        return {
            f"{names[a]} & {names[b]}": w for (a, b), w in zip(self._pairs, shared, strict=True)
        }
