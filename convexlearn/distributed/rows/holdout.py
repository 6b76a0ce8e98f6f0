"""The holdout, drawn from counts: a seed holds out the same rows as it does in memory."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import Mask, ends_of
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.inputs.holdout import draw_holdout, nothing_held_out
from convexlearn.distributed.rows.dataset import Rows
from convexlearn.distributed.rows.metadata import Outline, merged, numbered_on
from convexlearn.spec.spec import Spec


@dataclass(frozen=True)
class _Side:
    """One part's rows on one side."""

    # A bit for each of its groups, or for each row, in their order or class by class.
    bits: NDArray[np.uint8]
    by_class: bool
    is_test: bool

    def __call__(self, examples: Dataset) -> Mask:
        n = examples.table.n_rows
        held = np.unpackbits(self.bits) == self.is_test
        if examples.groups is not None:
            return held[examples.groups.levels().codes]
        if not self.by_class:
            return held[:n]
        chosen = np.empty(n, bool)
        chosen[np.argsort(examples.targets[0].levels().codes, kind="stable")] = held[:n]
        return chosen


def split(spec: Spec, outline: Outline, by_class: bool) -> tuple[Rows, Rows]:
    tallies = outline.tallies
    if groups := [each.groups for each in tallies if each.groups]:
        whole, places = merged(numbered_on(tallies) if outline.rows.first.is_corpus else groups)
        (held,) = draw_holdout(spec, [len(whole.values)])
        what = f"{len(whole.values):,} group(s)"
        masks = [held[own] for own in places]
    else:
        counts = np.array([[each.n_rows for each in tallies]])
        if by_class:
            classes = [each.classes for each in tallies if each.classes]
            whole, places = merged(classes)
            counts = np.zeros((len(whole.values), len(tallies)), np.intp)
            for j, (own, census) in enumerate(zip(places, classes, strict=True)):
                counts[own, j] = census.counts
        drawn = draw_holdout(spec, counts.sum(axis=1).tolist())
        strata = zip(drawn, (ends_of(each).tolist() for each in counts), strict=True)
        pieces = ([held[a:b] for a, b in pairwise(ends)] for held, ends in strata)
        masks = list(map(np.concatenate, zip(*pieces, strict=True)))
        what = f"{counts.sum():,} rows"
    if not any(map(np.any, masks)):
        raise nothing_held_out(spec, what)
    sides = [_Side(np.packbits(mask), by_class, False) for mask in masks]
    tests = (replace(side, is_test=True) for side in sides)
    return outline.rows.choosing(sides), outline.rows.choosing(tests)
