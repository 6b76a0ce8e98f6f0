"""The bias-reduced sandwich (HC2, or with groups CR2), and Satterthwaite's degrees of freedom.

The fit draws each unit's residuals towards zero, so the plain sandwich is too small, and with few
influential units it is also erratic. Bell and McCaffrey (2002) scale the residuals back up, and
match the estimate's first two moments to a χ². Both steps here use the working model.

A unit's whitened features Q = U·diag(√λ)·V′ give it at most `rank` orthogonal *components*, with
features q = √λ·v, leverage λ, residual e = u′·residuals and working variance ω. With S = Σ ω·qq′,

    Cov(eᵢ, eⱼ) = ωᵢ·[i = j] − (ωᵢ + ωⱼ)·qᵢ′qⱼ + qᵢ′S·qⱼ.

A component of leverage one leaves no residual. Its working variance stands in for it.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, row_squares
from convexlearn.uncertainty.estimation.linearisation import Linearisation
from convexlearn.uncertainty.estimation.working_model import WorkingModel, working_model
from convexlearn.uncertainty.prediction.coefficient_posterior import in_own_units
from convexlearn.uncertainty.prediction.student import Satterthwaite

# Above this leverage, what is left of a residual is mostly the solver's error.
_FULL_LEVERAGE = 1 - 1e-4
# Components with at most this many numbers are kept. More are formed anew for each pass.
_MOST_KEPT = 5_000_000
# Correlations between residuals count below so many degrees of freedom, among so many units.
_FEW = 200


class Components(NamedTuple):
    """Sorted by unit. Where a unit has copies, these describe one of them."""

    features: Array
    leverages: Array
    residuals: Array
    variances: Array
    units: Indices
    copies: Array

    @property
    def is_fitted_exactly(self) -> Mask:
        return self.leverages > _FULL_LEVERAGE

    @property
    def starts(self) -> Indices:
        """Where each unit begins."""
        return np.flatnonzero(np.diff(self.units, prepend=-1))

    def by_unit(self, values: Array) -> Array:
        """Return the sums of each unit's lines."""
        starts = self.starts
        return values if len(starts) == len(values) else np.add.reduceat(values, starts)


class Sandwich(NamedTuple):
    # The covariance of the whitened coefficients.
    covariance: Array
    freedom: Satterthwaite
    model: WorkingModel
    # That of the most influential component.
    highest_leverage: float

    @property
    def has_lone_unit(self) -> bool:
        """Whether one unit alone determines some direction."""
        return self.highest_leverage > _FULL_LEVERAGE


def symmetric_root(covariance: Array) -> Array:
    """Return the square root of the matrix's positive part."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0.0)) @ vectors.T


def _joined(parts: Iterable[Components]) -> Components:
    fields = [np.concatenate(each) for each in zip(*parts, strict=True)]
    order = np.argsort(Components(*fields).units, kind="stable")
    return Components(*(each[order] for each in fields))


def _components(linear: Linearisation, model: WorkingModel, entries: slice) -> Components:
    """Return those of a batch. Outputs that do not compete are decomposed one by one."""
    features = linear.whitened(entries)
    units = linear.units[entries]
    outputs = linear.outputs[entries]
    # The copies of a row in a group are all in that group.
    copies = np.ones(len(units)) if linear.has_groups else linear.copies[entries]
    features /= np.sqrt(copies)[:, None]
    residuals = linear.residuals[entries] / np.sqrt(copies)
    variances = model.variances[entries]
    shifts = model.shifts[entries]
    is_start = np.diff(units, prepend=-1) != 0
    if linear.probabilities is None:
        is_start |= np.diff(outputs, prepend=-1) != 0
    if is_start.all():
        whole = variances + shifts**2
        return Components(features, row_squares(features), residuals, whole, units, copies)
    starts = np.flatnonzero(is_start)
    sizes = np.diff(starts, append=len(units))
    parts = []
    for size in np.unique(sizes).tolist():
        members = starts[sizes == size, None] + np.arange(size)
        left, lengths, right = np.linalg.svd(features[members], full_matrices=False)
        own = np.einsum("bec,be->bc", left**2, variances[members])
        for output in np.unique(outputs[members]).tolist() if linear.has_groups else ():
            shared = shifts[members] * (outputs[members] == output)
            own += np.einsum("bec,be->bc", left, shared) ** 2
        blocks, kept = np.nonzero(lengths > 1e-7)
        firsts = members[blocks, 0]
        parts.append(
            Components(
                lengths[blocks, kept, None] * right[blocks, kept],
                lengths[blocks, kept] ** 2,
                np.einsum("bec,be->bc", left, residuals[members])[blocks, kept],
                own[blocks, kept],
                units[firsts],
                copies[firsts],
            )
        )
    return _joined(parts)


def _passes(
    linear: Linearisation, model: WorkingModel
) -> tuple[Callable[[], Iterable[Components]], bool]:
    """Return what yields all the components, and whether it does so in one piece."""

    def anew() -> Iterable[Components]:
        return (_components(linear, model, entries) for entries in linear.batches())

    if np.minimum(np.bincount(linear.units), linear.rank).sum() * linear.rank > _MOST_KEPT:
        return anew, False
    kept = [_joined(anew())]
    return lambda: kept, True


def _weighted_gram(features: Array, weight: Array) -> Array:
    scaled = features * np.sqrt(weight)[:, None]
    return scaled.T @ scaled


def _adjustments(own: Components, expected: Array) -> Array:
    """Return the factors that give each residual its error's variance. `expected` is S."""
    left = own.variances * (1 - 2 * own.leverages)
    left += np.einsum("ij,ij->i", own.features @ expected, own.features)
    left = np.maximum(left, own.variances * (1 - own.leverages) ** 2) + 1e-300
    return np.where(own.is_fitted_exactly, 0.0, np.sqrt(own.variances / left))


def _correlations(own: Components, expected: Array, contrasts: Array) -> Array:
    """Return, for each contrast, the sum of squared covariances between different units' terms."""
    from scipy import sparse

    starts = own.starts
    adjustments = _adjustments(own, expected)
    ends = np.append(starts, len(own.units))
    partners = own.features @ expected / 2 - own.variances[:, None] * own.features
    found = []
    for contrast in contrasts.T:
        influence = own.features @ contrast
        sizes = own.by_unit(own.copies * own.variances * influence**2)
        leading = np.argsort(-sizes, kind="stable")[:_FEW]
        terms = sparse.csr_array((influence * adjustments, np.arange(len(influence)), ends))[
            leading
        ]
        halves = (terms @ own.features) @ (terms @ partners).T
        squares = (halves + halves.T) ** 2
        copies = own.copies[starts[leading]]
        found.append(max(copies @ squares @ copies - copies @ squares.diagonal(), 0.0))
    return np.array(found)


def bias_reduced(linear: Linearisation, has_prior: bool = False) -> Sandwich:
    """Return the sandwich. A prior adds its own variance, which is known."""
    model = working_model(linear)
    passes, is_whole = _passes(linear, model)
    expected, concentration, information = np.zeros((3, linear.rank, linear.rank))
    highest = 0.0
    for own in passes():
        expected += _weighted_gram(own.features, own.copies * own.variances)
        concentration += _weighted_gram(own.features, own.copies * own.leverages)
        if has_prior:
            information += _weighted_gram(own.features, own.copies)
        highest = max(highest, float(own.leverages.max(initial=0.0)))
    covariance = np.eye(linear.rank) - information if has_prior else np.zeros(expected.shape)
    expected += covariance
    # These directions part what a few units inform from what many do.
    directions = np.linalg.eigh(concentration)[1]
    moves = linear.objective.parameters(linear.root.T)
    contrasts = np.hstack([in_own_units(linear.objective.record, moves), directions])
    means = np.einsum("ij,ij->j", expected @ contrasts, contrasts)
    contrasts = contrasts / np.sqrt(np.where(means > 0, means, 1.0))
    # Half the variance of each contrast's estimated variance, whose mean is now one.
    scatter, borrowed = np.zeros((2, contrasts.shape[1]))
    for own in passes():
        copies = own.copies[own.starts]
        adjusted = _adjustments(own, expected) * own.residuals
        covariance += _weighted_gram(own.by_unit(adjusted[:, None] * own.features), copies)
        terms = own.variances[:, None] * (own.features @ contrasts) ** 2
        if (exact := own.is_fitted_exactly).any():
            covariance += _weighted_gram(own.features[exact], (own.copies * own.variances)[exact])
            borrowed += own.copies[exact] @ terms[exact]
            terms[exact] = 0.0
        scatter += copies @ own.by_unit(terms) ** 2
    is_few = scatter > 1 / _FEW
    if is_whole:
        scatter[is_few] += _correlations(own, expected, contrasts[:, is_few])
    else:
        # This is exact for the mean of some units.
        scatter[is_few] /= np.maximum(1 - scatter[is_few], 1e-9)
    scatter += borrowed**2 / model.freedom.min()
    freedom = np.clip(1 / (scatter + 1e-300), 1.0, _most_freedom(linear, model, has_prior))
    count = moves.shape[1]
    by_direction = Satterthwaite(freedom[:count], directions.T @ moves, freedom[count:])
    return Sandwich(covariance, by_direction, model, highest)


def _most_freedom(linear: Linearisation, model: WorkingModel, has_prior: bool) -> float:
    if linear.has_groups:
        return max(len(np.unique(linear.units)) - 1.0, 1.0)
    return float(linear.copies.sum() if has_prior else model.freedom.max())
