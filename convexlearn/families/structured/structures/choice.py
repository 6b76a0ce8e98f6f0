"""The choice of inference for labels on graphs."""

import math

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.families.structured.structures.chains import ChainLabelling, are_small_chains
from convexlearn.families.structured.structures.graphs import Graphs
from convexlearn.families.structured.structures.pairwise import Gold, Labels, Pairwise


def pairwise_structure(
    graphs: Graphs,
    rows: Indices,
    labels: Labels,
    gold: Gold | None,
    associative: bool = False,
    only_cuts: bool = False,
    prefers_marginals: bool = False,
) -> Pairwise:
    """Return the labellings of these graphs, with exact inference wherever that is known.

    `only_cuts` says that nothing has a score but whether an edge's labels differ.
    """
    arguments = (graphs, rows, labels, gold)
    # The solvers for a hinge are compiled loops, so training one gains nothing by doing without.
    trains_hinge = gold is not None and not prefers_marginals
    structure: Pairwise
    if not trains_hinge and are_small_chains(graphs, len(labels.slots)):
        structure = ChainLabelling(*arguments)
    elif graphs.spans.all():
        from convexlearn.families.structured.structures.forest import ForestLabelling

        structure = ForestLabelling(*arguments)
    else:
        structure = _with_loops(*arguments, associative, only_cuts, prefers_marginals)
    structure.is_associative = associative
    return structure


def _with_loops(
    graphs: Graphs,
    rows: Indices,
    labels: Labels,
    gold: Gold | None,
    associative: bool,
    only_cuts: bool,
    prefers_marginals: bool,
) -> Pairwise:
    """Return the labellings of graphs of which some have loops."""
    from convexlearn.families.structured.structures import enumerated, min_cut, planar, relaxed

    arguments = (graphs, rows, labels, gold)
    k = len(labels.slots)
    most_items = np.diff(graphs.item_ends).max()
    is_small = most_items * math.log2(k) <= math.log2(enumerated.MOST_LABELLINGS)
    is_binary = k == 2 and not (is_small and prefers_marginals)
    if is_binary and associative and not (gold and gold.pair_cost):
        return min_cut.MinCutLabelling(*arguments)
    is_max_cut = is_binary and only_cuts and not (gold and gold.item_costs.any())
    if is_max_cut and (faces := planar.faces_of(graphs)) is not None:
        structure = planar.PlanarLabelling(*arguments)
        structure.faces = faces
        return structure
    if is_small:
        return enumerated.EnumeratedLabelling(*arguments)
    return relaxed.RelaxedLabelling(*arguments)
