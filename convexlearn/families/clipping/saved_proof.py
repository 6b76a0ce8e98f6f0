"""What a model file keeps of the relaxation, so that `verify` needs no solver."""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.families.clipping.certificate import Slice
from convexlearn.families.clipping.formulation.design import ScaledDesign
from convexlearn.families.clipping.problem import InterceptRange, Minorants, ParameterMoments

_KEYS = tuple(f"relaxation/{key}" for key in ("point", "dual", "central", "range", "slices"))


def packed(design: ScaledDesign, point: ParameterMoments) -> Array:
    """Return the mean and the factor side by side, in the form that the model file keeps."""
    columns = np.column_stack(point)
    p = design.matrix.shape[1]
    return np.vstack([design.saved(columns[:p]), columns[p:]])


def unpacked(design: ScaledDesign, saved: Array) -> ParameterMoments:
    """Return the point that `packed` saved."""
    saved = np.vstack([design.restored(saved[: design.saved_length]), saved[design.saved_length :]])
    return ParameterMoments(saved[:, 0], saved[:, 1:])


def as_saved(design: ScaledDesign, point: ParameterMoments) -> ParameterMoments:
    """Return the point with the rounding errors that saving it will add."""
    return unpacked(design, packed(design, point))


def _dual(flat: Array) -> Minorants:
    slope, concavity = flat[:-1].reshape(2, -1)
    return Minorants(slope, concavity, float(flat[-1]))


class SavedProof(NamedTuple):
    """The relaxation's solution, with the choices that it was posed under."""

    point: ParameterMoments
    dual: Minorants
    central: Mask
    limits: InterceptRange | None
    slices: list[Slice]

    def arrays(self, design: ScaledDesign) -> dict[str, Array]:
        """Return the flat arrays for the model file, by their keys."""
        slices = [
            np.hstack(
                [low, high, packed(design, ParameterMoments(mean, factor[:, :0]))[:, 0], *dual]
            )
            for low, high, (mean, factor), dual in self.slices
        ]
        parts = packed(design, self.point), np.hstack(self.dual), self.central, self.limits or ()
        flat = (np.nan_to_num(np.array(part, float).ravel()) for part in (*parts, slices))
        return dict(zip(_KEYS, flat, strict=True))

    @staticmethod
    def of(
        arrays: dict[str, Array], design: ScaledDesign, has_intercept: bool
    ) -> "SavedProof | None":
        """Return the proof in a model's arrays, or None if they do not fit this design."""
        point, dual, central, numbers, slices = (arrays.get(key, np.zeros(0)) for key in _KEYS)
        n = len(design.matrix)
        length = design.saved_length + int(has_intercept)
        end = 2 + length
        stride = 2 + length + 2 * n + 1
        if (len(dual), len(central), len(numbers)) != (2 * n + 1, n, 4 if has_intercept else 0):
            return None
        if not len(point) or len(point) % length or len(slices) % stride or not central.max() > 0:
            return None
        limits = InterceptRange(*numbers.tolist()) if has_intercept else None
        if limits and not (math.isfinite(sum(limits)) and min(limits[1:]) >= 0 < limits.length):
            return None
        parts = [
            Slice(row[0], row[1], unpacked(design, row[2:end, None]), _dual(row[end:]))
            for row in slices.reshape(-1, stride)
        ]
        whole = unpacked(design, point.reshape(length, -1))
        return SavedProof(whole, _dual(dual), central > 0, limits, parts)
