"""Which coefficients are neighbours, for a penalty on their differences.

Numeric features form one chain, as the wavelengths of a spectrum do. The levels of each category
form their own, and so do the functions of each column's spline. With `by`, each such chain is
repeated for every level of the other factors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.errors import SpecError
from convexlearn.expansions.univariate import Spline
from convexlearn.features.columns import Columns
from convexlearn.features.crossed import Crossed, encoder_of, positions_among
from convexlearn.features.expanded import Expanded
from convexlearn.features.fitted import LEFT_OUT, Features
from convexlearn.features.level_order import no_order


class _SplineBasis(NamedTuple):
    """The functions of one spline: the first one's position, and whether one before is left out."""

    start: int
    has_baseline: bool


def chains(features: Features, names: Sequence[str] | None) -> list[Indices]:
    """Return the named features as runs of neighbours. `LEFT_OUT` stands for a baseline level.

    Levels that are named one by one are neighbours in the order of their names.
    """
    if features.are_columns:
        return [features.select(names)]
    builder = _Chains(features)
    if names is None:
        builder.add_all(features.select(None))
    for name in names or ():
        if (column := features.column_with_baseline(name)) is not None:
            builder.add(("levels", column), LEFT_OUT)
        elif (spelling := features.spelling(name.removesuffix("^1"))) in features.columns:
            builder.add_all(features.select([name]), spelling)
        elif spelling in features.terms:
            builder.add_all(features.select([name]))
        else:
            builder.add_named(int(features.select([name])[0]))
    runs = [np.fromiter(chain, np.intp) for chain in builder.chains.values()]
    if len(runs) > 1 and all(len(chain) == 1 for chain in runs):
        raise SpecError(
            "These features have no neighbours, since levels are never fused across columns. To "
            "fuse columns that have two levels each, write them as 0 and 1."
        )
    return runs


class _Chains:
    """Chains under construction, each of which keeps its members once and in order."""

    def __init__(self, features: Features) -> None:
        self.chains: dict[tuple[str | int, ...], dict[int, None]] = {}
        self._features = features
        self._encoders: dict[str, Columns] = {}
        self._splines: dict[int, _SplineBasis] = {}
        # The features of plain numbers, though another block may cut their columns into bands.
        self._numbers: set[int] = set()
        for part, span in zip(features.parts, features.spans, strict=True):
            encoder = encoder_of(part)
            self._encoders = dict.fromkeys(encoder.levels, encoder) | self._encoders
            if isinstance(part, Expanded):
                self._splines |= _spline_bases(part, span.start)
            elif isinstance(part, Columns) and not part.levels:
                self._numbers.update(range(span.start, span.stop))
        self._levels = {
            position: column
            for column, positions in features.level_positions.items()
            for position in positions.tolist()
            if position != LEFT_OUT
        }
        self._described = [each for part in features.parts for each in part.features]
        self._whole: set[str] = set()

    def add(self, key: tuple[str | int, ...], position: int) -> None:
        self.chains.setdefault(key, {})[position] = None

    def add_named(self, position: int) -> None:
        """Add a feature at the end of its chain."""
        sources = self._features.sources[position]
        if position in self._levels:
            self.add(("levels", *sources), position)
        elif position in self._numbers:
            self.add(("products",), position)
        elif position in self._splines:
            self.add(("spline", self._splines[position].start), position)
        else:
            self.add(("products", *filter(self._encoders.__contains__, sources)), position)

    def add_all(self, positions: Indices, column: str | None = None) -> None:
        """Add features that were not named one by one, so that their order is ours to know.

        Products are neighbours along the `column` that named them, if one did.
        """
        for part, span in zip(self._features.parts, self._features.spans, strict=True):
            if isinstance(part, Crossed):
                is_inside = (span.start <= positions) & (positions < span.stop)
                self._add_products(part, span.start, positions[is_inside] - span.start, column)
                positions = positions[~is_inside]
        for position in positions.tolist():
            feature = self._described[position]
            if position in self._levels:
                self._add_category(self._levels[position])
            elif feature.is_level:
                # A gap is no neighbour of any value.
                continue
            elif position in self._numbers:
                self.add_named(position)
            elif category := next(filter(self._encoders.__contains__, feature.sources), None):
                raise SpecError(
                    f"{feature.name!r} is made from the levels of {category!r}, and has no "
                    "evident neighbours. List the `features` to fuse one by one, in their order."
                )
            else:
                if (basis := self._splines.get(position)) and basis.has_baseline:
                    self.add(("spline", basis.start), LEFT_OUT)
                self.add_named(position)

    def _add_products(self, part: Crossed, start: int, chosen: Indices, column: str | None) -> None:
        """Add the chains of one factor, once for each choice of the other factors' features."""
        if not len(chosen):
            return
        varying = [k for k, width in enumerate(part.widths) if width > 1]
        if not varying:
            self.add(("products",), start)
            return
        axis = next((k for k in varying if column in part.factors[k].columns), varying[0])
        stride = math.prod(part.widths[:axis])
        places = part.places_of(part.kept[chosen])[axis]
        origins = np.unique(part.kept[chosen] - stride * places).tolist()
        sources = dict.fromkeys(c for j in places for c in part.factors[axis].features[j].sources)
        alone = _Chains(Features([part.factors[axis]]))
        alone.add_all(alone._features.select(list(sources)))
        for kind, members in alone.chains.items():
            chain = np.fromiter(members, np.intp)
            for origin in origins:
                cells = np.where(chain == LEFT_OUT, LEFT_OUT, origin + stride * chain)
                for position in positions_among(cells, part.kept).tolist():
                    member = LEFT_OUT if position < 0 else start + position
                    self.add(("by", start, axis, origin, *kind), member)

    def _add_category(self, column: str) -> None:
        if column in self._whole:
            return
        self._whole.add(column)
        encoder = self._features.level_encoders[column]
        positions = self._features.level_positions[column]
        if column in encoder.orders:
            positions = positions[encoder.orders[column]]
        elif len(positions) > 2:
            purpose = "`total_variation` fuses neighbours"
            refusal = no_order(column, encoder.levels[column], purpose)
            raise SpecError(f"{refusal} Or list the `features` to fuse, in their order.")
        for position in positions.tolist():
            self.add(("levels", column), position)


def _spline_bases(block: Expanded, start: int) -> dict[int, _SplineBasis]:
    """Return the basis that each of a block's spline functions is in, by the feature's position."""
    step = block.steps[-1]
    if not isinstance(step, Spline):
        return {}
    bases: dict[int, _SplineBasis] = {}
    for fitted in block.states[-1]["inputs"]:
        if fitted is None:  # A level's indicator.
            start += 1
            continue
        width = len(step.names("", fitted))
        basis = _SplineBasis(start, step.basis == "bspline" and bool(fitted["first"]))
        bases |= dict.fromkeys(range(start, start + width), basis)
        start += width
    return bases
