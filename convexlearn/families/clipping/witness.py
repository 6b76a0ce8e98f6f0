"""What a model file keeps of the relaxation, so that `verify` needs no solver."""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.families.clipping.formulation.design import ScaledDesign
from convexlearn.families.clipping.formulation.intercept import InterceptRange
from convexlearn.families.clipping.problem import Minorants, ParameterMoments
from convexlearn.families.clipping.solvers.slices import Slice

_KEYS = tuple(f"relaxation/{key}" for key in ("point", "dual", "central", "range", "slices"))


def packed(design: ScaledDesign, point: ParameterMoments) -> Array:
    lines = np.column_stack(point)
    p = design.matrix.shape[1]
    return np.vstack([design.saved(lines[:p]), lines[p:]])


def unpacked(design: ScaledDesign, lines: Array) -> ParameterMoments:
    lines = np.vstack([design.restored(lines[: design.saved_length]), lines[design.saved_length :]])
    return ParameterMoments(lines[:, 0], lines[:, 1:])


def as_saved(design: ScaledDesign, point: ParameterMoments) -> ParameterMoments:
    return unpacked(design, packed(design, point))


def _dual(flat: Array) -> Minorants:
    slope, bend = flat[:-1].reshape(2, -1)
    return Minorants(slope, bend, float(flat[-1]))


class Witness(NamedTuple):
    point: ParameterMoments
    dual: Minorants
    central: Mask
    limits: InterceptRange | None
    slices: list[Slice]

    def arrays(self, design: ScaledDesign) -> dict[str, Array]:
        slices = [
            np.hstack(
                [low, high, packed(design, ParameterMoments(mean, spread[:, :0]))[:, 0], *dual]
            )
            for low, high, (mean, spread), dual in self.slices
        ]
        parts = packed(design, self.point), np.hstack(self.dual), self.central, self.limits or ()
        flat = (np.nan_to_num(np.array(part, float).ravel()) for part in (*parts, slices))
        return dict(zip(_KEYS, flat, strict=True))

    @staticmethod
    def of(arrays: dict[str, Array], design: ScaledDesign, has_intercept: bool) -> "Witness | None":
        """None if the arrays do not fit this design."""
        point, dual, central, numbers, slices = (arrays.get(key, np.zeros(0)) for key in _KEYS)
        n = len(design.matrix)
        length = design.saved_length + has_intercept
        end = 2 + length
        stride = 2 + length + 2 * n + 1
        if (len(dual), len(central), len(numbers)) != (2 * n + 1, n, 4 * has_intercept):
            return None
        if not len(point) or len(point) % length or len(slices) % stride or not central.max() > 0:
            return None
        limits = InterceptRange(*numbers.tolist()) if has_intercept else None
        if limits and not (math.isfinite(sum(limits)) and min(limits[1:]) >= 0 < limits.length):
            return None
        each = [
            Slice(line[0], line[1], unpacked(design, line[2:end, None]), _dual(line[end:]))
            for line in slices.reshape(-1, stride)
        ]
        whole = unpacked(design, point.reshape(length, -1))
        return Witness(whole, _dual(dual), central > 0, limits, each)
