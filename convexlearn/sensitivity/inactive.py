"""How far each feature or group that a norm keeps at zero is from entering.

It stays out while the dual norm of g, the slope of the rest of the objective in its coefficients,
is at most the norm's strength. The duals of the terms on single coefficients add up to −g, so no
product with the data is needed. Bounds at zero and other `l1` terms take their part of g first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, total
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import dotted
from convexlearn.features.operators import Selection
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.functions.norms import GroupNorm, SumNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.model.duals import SHARES, InactiveFeature, InactiveSet
from convexlearn.sensitivity.term_duals import TermDual
from convexlearn.sensitivity.top_k import top_k

_LEADING = 20
_MOST_NAMED = 4


class _Selector(NamedTuple):
    """A sum of norms of single coefficients."""

    side: TermDual
    operator: Selection
    # Those of its groups; None where each entry is alone.
    sizes: Indices | None
    # What it charges for a unit, and whether that is its strength.
    level: float
    is_fixed: bool


def _selector(side: TermDual) -> _Selector | None:
    function = side.term.function
    operator = side.term.operator
    if not isinstance(operator, Selection):
        return None
    if isinstance(function, Piecewise) and function.radius:
        return _Selector(side, operator, None, function.radius, True)
    if not isinstance(function, OfNorm) or not isinstance(function.norm, SumNorm | GroupNorm):
        return None
    sizes = getattr(function.norm, "sizes", None)
    strength = float(function.dual_box()[1])
    is_fixed = bool(np.isfinite(strength))
    level = strength if is_fixed else function.norm.dual(side.alpha)
    # One Euclidean norm of everything selects nothing, until it sets it all to zero.
    selects = sizes is None or len(sizes) > 1 or (is_fixed and not side.z.any())
    return _Selector(side, operator, sizes, level, is_fixed) if selects and level > 0 else None


def unused_of(
    task: CompiledTask, sides: list[TermDual], unique: Callable[[str], bool | None]
) -> tuple[InactiveSet | None, dict[str, Array]]:
    """With the array of every feature's share."""
    selectors = [found for side in sides if (found := _selector(side))]
    if not selectors:
        return None, {}
    bounds = [side for side in sides if side.term.is_bound]
    squares = [side for side in sides if as_quadratic(side.term.function)]
    known = [*(each.side for each in selectors), *bounds, *squares]
    on_own = (side for side in known if isinstance(side.term.operator, Selection))
    gain = total(side.term.operator.adjoint(side.alpha) for side in on_own)
    owners = task.features_of(np.arange(len(gain)))
    k = task.schema.n_outputs
    shares = np.ones(len(task.features.names))
    covered = np.zeros(len(task.features.names), bool)
    count = 0
    leading = list[InactiveFeature]()
    checks = list[bool | None]()
    grouped = [each.operator.columns for each in selectors if each.sizes is not None]
    memberships = np.bincount(np.concatenate([np.zeros(0, np.intp), *grouped]))
    # A feature that waits in a group is not listed again on its own.
    for selector in sorted(selectors, key=lambda each: each.sizes is None):
        side = selector.side
        operator = selector.operator
        sizes = selector.sizes
        features = owners[operator.columns[::k]]
        is_overlapping = sizes is not None and memberships[operator.columns].max() > 1
        alpha = side.alpha
        if not is_overlapping:
            alpha = _unopposed(gain, selector, selectors, bounds)[operator.places] / operator.scale
        if sizes is None:
            lines = None
            need = _by_line(np.abs(alpha), k)
            waits = (_by_line(np.abs(side.z), k) == 0) & ~covered[features]
        else:
            lines = sizes // k
            starts = np.cumsum(sizes) - sizes
            need = np.sqrt(np.add.reduceat(alpha**2, starts))
            waits = np.add.reduceat(np.abs(side.z), starts) == 0
        share = np.minimum(need / selector.level, 1.0) * (need > 1e-12 * selector.level)
        of_feature, out = (x if lines is None else np.repeat(x, lines) for x in (share, waits))
        np.minimum.at(shares, features[out], of_feature[out])
        covered[features[out]] = True
        count += int(np.count_nonzero(waits))
        checks.append(False if is_overlapping else unique(side.term.origin))
        strength = _strength(task, side.term.origin) if selector.is_fixed else None
        ends = None if lines is None else np.cumsum(lines)
        for j in top_k((share + 1e-300) * waits, _LEADING).tolist():
            own = features[j : j + 1] if ends is None else features[ends[j - 1] * (j > 0) : ends[j]]
            slope = None
            if len(own) == 1 and k == 1:
                slope = float(gain[own[0]] * task.coordinates.scale[own[0]])
            part = float(share[j])
            enters_at = None if strength is None else part * strength
            leading.append(
                InactiveFeature(_name(task, own), side.term.origin, part, enters_at, slope)
            )
    # A term written in CVXPY may have a kink of its own at zero.
    checks += [False for side in sides if isinstance(side.term.function, CvxpyFunction)]
    leading.sort(key=lambda each: -each.share)
    is_unique = False if False in checks else None if None in checks else True
    return InactiveSet(count, leading[:_LEADING], is_unique if count else True), {SHARES: shares}


def _by_line(sizes: Array, k: int) -> Array:
    """A feature enters when any output takes it."""
    return sizes if k == 1 else sizes.reshape(-1, k).max(axis=1)


def _unopposed(
    gain: Array, own: _Selector, selectors: list[_Selector], bounds: list[TermDual]
) -> Array:
    """What is left of each coefficient's gain for `own` to hold."""
    for side in bounds:
        assert isinstance(side.term.operator, Selection)
        columns = side.term.operator.columns
        moved = side.term.function.excess(side.z + 1e-100 * np.sign(gain[columns]))
        gain = gain.copy()
        gain[columns[moved > 0]] = 0.0
    for other in selectors:
        if other is not own and other.sizes is None:
            charge = other.operator.adjoint(np.full(other.operator.shape[0], other.level))
            gain = np.sign(gain) * np.maximum(np.abs(gain) - charge, 0.0)
    return gain


def _strength(task: CompiledTask, origin: str) -> float | None:
    regularizers = enumerate(task.spec.regularizer)
    return next((r.strength for j, r in regularizers if dotted(("regularizer", j)) == origin), None)


def _name(task: CompiledTask, group: Indices) -> str:
    """Its one feature, or the column that they all come from, or the first few."""
    features = task.features
    if len(group) > 1 and len(sources := {features.sources[j] for j in group}) == 1:
        (source,) = sources
        if len(source) == 1 and len(features.select(source)) == len(group):
            return source[0]
    more = f" and {len(group) - _MOST_NAMED:,} more" * (len(group) > _MOST_NAMED)
    return ", ".join(features.names[j] for j in group[:_MOST_NAMED]) + more
