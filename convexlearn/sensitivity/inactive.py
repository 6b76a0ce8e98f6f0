"""How far each feature or group that a norm keeps at zero is from entering.

It stays out while the dual norm of g, the slope of the rest of the objective in its coefficients,
is at most the norm's strength. The duals of the terms on single coefficients add up to −g, so no
product with the data is needed. Bounds at zero and other `l1` terms take their part of g first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, total
from convexlearn.errors import dotted
from convexlearn.features.coordinates import Coordinates
from convexlearn.features.fitted import Features
from convexlearn.features.operators import Selection
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.functions.norms import GroupNorm, SumNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.model.duals import SHARES, InactiveFeature, InactiveSet
from convexlearn.sensitivity.term_duals import TermDual
from convexlearn.sensitivity.top_k import top_k
from convexlearn.spec.spec import Spec

_LEADING = 20
_MOST_NAMED = 4


class Coefficients(NamedTuple):
    """What names a linear model's coefficients, and gives them their units and strengths."""

    spec: Spec
    features: Features
    coordinates: Coordinates
    n_outputs: int


class _Selector(NamedTuple):
    """A sum of norms of single coefficients."""

    dual: TermDual
    operator: Selection
    # The sizes of its groups; None where each entry is alone.
    sizes: Indices | None
    # What it charges for a unit, and whether that is its strength.
    level: float
    is_fixed: bool


def _selector(dual: TermDual) -> _Selector | None:
    """Return the term as a norm that can set coefficients to zero, or None if it is none."""
    function = dual.term.function
    operator = dual.term.operator
    if not isinstance(operator, Selection):
        return None
    if isinstance(function, Piecewise) and function.radius:
        return _Selector(dual, operator, None, function.radius, True)
    if not isinstance(function, OfNorm) or not isinstance(function.norm, SumNorm | GroupNorm):
        return None
    sizes = getattr(function.norm, "sizes", None)
    strength = float(function.dual_box()[1])
    is_fixed = bool(np.isfinite(strength))
    level = strength if is_fixed else function.norm.dual(dual.alpha)
    # One Euclidean norm of everything selects nothing, until it sets it all to zero.
    selects = sizes is None or len(sizes) > 1 or (is_fixed and not dual.z.any())
    return _Selector(dual, operator, sizes, level, is_fixed) if selects and level > 0 else None


def inactive_set(
    coefficients: Coefficients, term_duals: list[TermDual], unique: Callable[[str], bool | None]
) -> tuple[InactiveSet | None, dict[str, Array]]:
    """Return the inactive features nearest to entering, and an array of every feature's ratio.

    The ratio, which results call `share`, is the dual norm of g over the strength.
    """
    selectors = [selector for selector in map(_selector, term_duals) if selector]
    if not selectors:
        return None, {}
    bounds = [dual for dual in term_duals if dual.term.is_bound]
    squares = [dual for dual in term_duals if as_quadratic(dual.term.function)]
    known = [*(each.dual for each in selectors), *bounds, *squares]
    on_singles = (dual for dual in known if isinstance(dual.term.operator, Selection))
    gain = total(dual.term.operator.adjoint(dual.alpha) for dual in on_singles)
    k = coefficients.n_outputs
    owners = coefficients.coordinates.owners(k)
    ratios = np.ones(len(coefficients.features.names))
    covered = np.zeros(len(ratios), bool)
    count = 0
    leading = list[InactiveFeature]()
    checks = list[bool | None]()
    grouped = [each.operator.columns for each in selectors if each.sizes is not None]
    memberships = np.bincount(np.concatenate([np.zeros(0, np.intp), *grouped]))
    # A feature that is inactive in a group is not listed again on its own.
    for selector in sorted(selectors, key=lambda each: each.sizes is None):
        dual = selector.dual
        operator = selector.operator
        sizes = selector.sizes
        features = owners[operator.columns[::k]]
        is_overlapping = sizes is not None and memberships[operator.columns].max() > 1
        alpha = dual.alpha
        if not is_overlapping:
            alpha = _unopposed(gain, selector, selectors, bounds)[operator.places] / operator.scale
        if sizes is None:
            group_sizes = None
            dual_norms = _largest_by_feature(np.abs(alpha), k)
            is_inactive = (_largest_by_feature(np.abs(dual.z), k) == 0) & ~covered[features]
        else:
            group_sizes = sizes // k
            starts = np.cumsum(sizes) - sizes
            dual_norms = np.sqrt(np.add.reduceat(alpha**2, starts))
            is_inactive = np.add.reduceat(np.abs(dual.z), starts) == 0
        ratio = np.minimum(dual_norms / selector.level, 1.0) * (dual_norms > 1e-12 * selector.level)
        of_feature = ratio if group_sizes is None else np.repeat(ratio, group_sizes)
        is_out = is_inactive if group_sizes is None else np.repeat(is_inactive, group_sizes)
        np.minimum.at(ratios, features[is_out], of_feature[is_out])
        covered[features[is_out]] = True
        count += int(np.count_nonzero(is_inactive))
        checks.append(False if is_overlapping else unique(dual.term.origin))
        strength = _strength(coefficients.spec, dual.term.origin) if selector.is_fixed else None
        ends = None if group_sizes is None else np.cumsum(group_sizes)
        for j in top_k((ratio + 1e-300) * is_inactive, _LEADING).tolist():
            if ends is None:
                members = features[j : j + 1]
            else:
                start = ends[j - 1] if j else 0
                members = features[start : ends[j]]
            slope = None
            if len(members) == 1 and k == 1:
                slope = float(gain[members[0]] * coefficients.coordinates.scale[members[0]])
            fraction = float(ratio[j])
            enters_at = None if strength is None else fraction * strength
            name = _name(coefficients.features, members)
            leading.append(InactiveFeature(name, dual.term.origin, fraction, enters_at, slope))
    # A term written in CVXPY may have a kink of its own at zero.
    checks += [False for dual in term_duals if isinstance(dual.term.function, CvxpyFunction)]
    leading.sort(key=lambda each: -each.share)
    is_unique: bool | None = True
    if count and False in checks:
        is_unique = False
    elif count and None in checks:
        is_unique = None
    return InactiveSet(count, leading[:_LEADING], is_unique), {SHARES: ratios}


def _largest_by_feature(sizes: Array, k: int) -> Array:
    """Return each feature's largest size, since it enters when any output takes it."""
    return sizes if k == 1 else sizes.reshape(-1, k).max(axis=1)


def _unopposed(
    gain: Array, selector: _Selector, selectors: list[_Selector], bounds: list[TermDual]
) -> Array:
    """Return what the bounds and the other norms leave of each coefficient's gain for this norm."""
    for dual in bounds:
        assert isinstance(dual.term.operator, Selection)
        columns = dual.term.operator.columns
        excess = dual.term.function.excess(dual.z + 1e-100 * np.sign(gain[columns]))
        gain = gain.copy()
        gain[columns[excess > 0]] = 0.0
    for other in selectors:
        if other is not selector and other.sizes is None:
            charge = other.operator.adjoint(np.full(other.operator.shape[0], other.level))
            gain = np.sign(gain) * np.maximum(np.abs(gain) - charge, 0.0)
    return gain


def _strength(spec: Spec, origin: str) -> float | None:
    """Return the strength of the regularizer at this key, if it is one."""
    regularizers = enumerate(spec.regularizer)
    return next((r.strength for j, r in regularizers if dotted(("regularizer", j)) == origin), None)


def _name(features: Features, group: Indices) -> str:
    """Return a group's name: its one feature, the column that all come from, or the first few."""
    if len(group) > 1 and len(sources := {features.sources[j] for j in group}) == 1:
        (source,) = sources
        if len(source) == 1 and len(features.select(source)) == len(group):
            return source[0]
    names = ", ".join(features.names[j] for j in group[:_MOST_NAMED])
    if len(group) > _MOST_NAMED:
        return f"{names} and {len(group) - _MOST_NAMED:,} more"
    return names
