"""The inference that some graphs allow."""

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
    """Exact wherever that is known to be possible. `only_cuts` says that nothing has a score but
    whether an edge's labels differ."""
    from convexlearn.families.structured.structures import (
        enumerated,
        forest,
        min_cut,
        planar,
        relaxed,
    )

    given = (graphs, rows, labels, gold)
    k = len(labels.slots)
    small = np.diff(graphs.item_ends).max() * math.log2(k) <= math.log2(enumerated.MOST_LABELLINGS)
    binary = k == 2 and not (small and prefers_marginals)
    found: Pairwise
    if graphs.spans.all():
        found = forest.ForestLabelling(*given)
    elif binary and associative and not (gold and gold.pair_cost):
        found = min_cut.MinCutLabelling(*given)
    elif (
        binary
        and only_cuts
        and not (gold and gold.item_costs.any())
        and (faces := planar.faces_of(graphs)) is not None
    ):
        found = planar.PlanarLabelling(*given)
        found.faces = faces
    else:
        found = (
            enumerated.EnumeratedLabelling(*given) if small else relaxed.RelaxedLabelling(*given)
        )
    found.is_associative = associative
    return found
