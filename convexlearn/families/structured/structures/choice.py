"""The choice of inference for labels on graphs."""

import math

import numpy as np

from convexlearn.arrays import Indices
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
    from convexlearn.families.structured.structures import (
        enumerated,
        forest,
        min_cut,
        planar,
        relaxed,
    )

    arguments = (graphs, rows, labels, gold)
    k = len(labels.slots)
    most_items = np.diff(graphs.item_ends).max()
    is_small = most_items * math.log2(k) <= math.log2(enumerated.MOST_LABELLINGS)
    is_binary = k == 2 and not (is_small and prefers_marginals)
    is_submodular = is_binary and associative and not (gold and gold.pair_cost)
    is_max_cut = is_binary and only_cuts and not (gold and gold.item_costs.any())
    structure: Pairwise
    if graphs.spans.all():
        structure = forest.ForestLabelling(*arguments)
    elif is_submodular:
        structure = min_cut.MinCutLabelling(*arguments)
    elif is_max_cut and (faces := planar.faces_of(graphs)) is not None:
        structure = planar.PlanarLabelling(*arguments)
        structure.faces = faces
    elif is_small:
        structure = enumerated.EnumeratedLabelling(*arguments)
    else:
        structure = relaxed.RelaxedLabelling(*arguments)
    structure.is_associative = associative
    return structure
