"""The bias-reduced sandwich (HC2, or with groups CR2), and Satterthwaite's degrees of freedom.

The fit draws each unit's residuals towards zero, so the plain sandwich is too small, and with few
influential units it is also erratic. Bell and McCaffrey (2002) scale the residuals back up, and
match the estimate's first two moments to a χ². Both steps here use the working model.

A unit's whitened features Q = U·diag(√λ)·V′ give it at most `rank` orthogonal *components*, with
features q = √λ·v, leverage λ, residual e = u′·residuals and working variance ω. With S = Σ ω·qq′,

    Cov(eᵢ, eⱼ) = ωᵢ·[i = j] − (ωᵢ + ωⱼ)·qᵢ′qⱼ + qᵢ′S·qⱼ.

A component of leverage one leaves no residual. Its working variance stands in for it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, dense, row_squares
from convexlearn.model.moves import in_own_units
from convexlearn.uncertainty.estimation.linearisation import Linearisation, row_products
from convexlearn.uncertainty.estimation.working_model import WorkingModel, working_model
from convexlearn.uncertainty.prediction.student import Satterthwaite

# Above this leverage, what is left of a residual is mostly the solver's error.
_FULL_LEVERAGE = 1 - 1e-4
# Components with at most this many numbers are kept. More are formed anew for each pass.
_MOST_KEPT = 5_000_000
# Correlations between residuals count below so many degrees of freedom, among so many units.
_FEW = 200


class Components(NamedTuple):
    """The orthogonal components of units, sorted by unit.

    Where a unit has copies, these describe one of them.
    """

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
        """The position at which each unit begins."""
        return np.flatnonzero(np.diff(self.units, prepend=-1))

    def by_unit(self, values: Array) -> Array:
        """Return the sums over each unit's components."""
        starts = self.starts
        return values if len(starts) == values.shape[0] else np.add.reduceat(values, starts)


class Sandwich(NamedTuple):
    """The bias-reduced covariance, with its degrees of freedom."""

    # The covariance of the whitened coefficients.
    covariance: Array
    freedom: Satterthwaite
    model: WorkingModel
    # The leverage of the most influential component.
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
    """Return the components of a batch. Outputs that do not compete are decomposed one by one."""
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
        total_variances = variances + shifts**2
        return Components(
            features, row_squares(features), residuals, total_variances, units, copies
        )
    starts = np.flatnonzero(is_start)
    sizes = np.diff(starts, append=len(units))
    parts = []
    for size in np.unique(sizes).tolist():
        members = starts[sizes == size, None] + np.arange(size)
        left, lengths, right = np.linalg.svd(features[members], full_matrices=False)
        component_variances = np.einsum("bec,be->bc", left**2, variances[members])
        if linear.has_groups:
            for output in np.unique(outputs[members]).tolist():
                shared = shifts[members] * (outputs[members] == output)
                component_variances += np.einsum("bec,be->bc", left, shared) ** 2
        blocks, kept = np.nonzero(lengths > 1e-7)
        firsts = members[blocks, 0]
        parts.append(
            Components(
                lengths[blocks, kept, None] * right[blocks, kept],
                lengths[blocks, kept] ** 2,
                np.einsum("bec,be->bc", left, residuals[members])[blocks, kept],
                component_variances[blocks, kept],
                units[firsts],
                copies[firsts],
            )
        )
    return _joined(parts)


def _sparse_components(linear: Linearisation, model: WorkingModel, entries: slice) -> Components:
    """Return a batch of independent rows as components whose features are not whitened yet."""
    copies = linear.copies[entries]
    return Components(
        linear.unwhitened(entries).multiply(1 / np.sqrt(copies)[:, None]).tocsr(),
        linear.leverages[entries] / copies,
        linear.residuals[entries] / np.sqrt(copies),
        model.variances[entries],
        linear.units[entries],
        copies,
    )


class _Passes:
    """All the components, as often as they are needed.

    Whitening fills a sparse row. So where rows are many and sparse, their features stay as they
    are, and the few matrices that meet them are whitened instead.
    """

    def __init__(self, linear: Linearisation, model: WorkingModel) -> None:
        self._linear = linear
        self._model = model
        size = np.minimum(np.bincount(linear.units), linear.rank).sum() * linear.rank
        # Whether they come in one piece.
        self.is_whole = bool(size <= _MOST_KEPT)
        self._is_sparse = linear.is_sparse and not linear.has_groups and not self.is_whole
        self.width = len(linear.root) if self._is_sparse else linear.rank
        self._kept = [_joined(self._anew())] if self.is_whole else None

    def _anew(self) -> Iterator[Components]:
        components = _sparse_components if self._is_sparse else _components
        return (components(self._linear, self._model, each) for each in self._linear.batches())

    def __iter__(self) -> Iterator[Components]:
        return self._anew() if self._kept is None else iter(self._kept)

    def whitened(self, gram: Array) -> Array:
        """Return a Gram matrix of the components' features as that of whitened ones."""
        return self._linear.root.T @ gram @ self._linear.root if self._is_sparse else gram

    def for_features(self, columns: Array) -> Array:
        """Return what the components' features take in place of these whitened columns."""
        return self._linear.root @ columns if self._is_sparse else columns


def _weighted_gram(features: Any, weight: Array) -> Array:
    scaled = features * np.sqrt(weight)[:, None]
    return dense(scaled.T @ scaled)


def _adjustments(components: Components, expected: Array) -> Array:
    """Return the factors that give each residual its error's variance. `expected` is S."""
    remaining = components.variances * (1 - 2 * components.leverages)
    remaining += row_products(components.features, components.features @ expected)
    remaining = (
        np.maximum(remaining, components.variances * (1 - components.leverages) ** 2) + 1e-300
    )
    return np.where(components.is_fitted_exactly, 0.0, np.sqrt(components.variances / remaining))


def _correlations(components: Components, expected: Array, contrasts: Array) -> Array:
    """Return, for each contrast, the sum of squared covariances between different units' terms."""
    from scipy import sparse

    starts = components.starts
    adjustments = _adjustments(components, expected)
    ends = np.append(starts, len(components.units))
    partners = (
        components.features @ expected / 2 - components.variances[:, None] * components.features
    )
    sums = []
    for contrast in contrasts.T:
        influence = components.features @ contrast
        sizes = components.by_unit(components.copies * components.variances * influence**2)
        leading = np.argsort(-sizes, kind="stable")[:_FEW]
        adjusted = influence * adjustments
        terms = sparse.csr_array((adjusted, np.arange(len(influence)), ends))[leading]
        halves = (terms @ components.features) @ (terms @ partners).T
        squares = (halves + halves.T) ** 2
        copies = components.copies[starts[leading]]
        sums.append(max(copies @ squares @ copies - copies @ squares.diagonal(), 0.0))
    return np.array(sums)


def bias_reduced(linear: Linearisation, has_prior: bool = False) -> Sandwich:
    """Return the bias-reduced sandwich. A prior adds its own variance, which is known."""
    model = working_model(linear)
    passes = _Passes(linear, model)
    expected, concentration, information, meat = np.zeros((4, passes.width, passes.width))
    highest = 0.0
    for batch in passes:
        expected += _weighted_gram(batch.features, batch.copies * batch.variances)
        concentration += _weighted_gram(batch.features, batch.copies * batch.leverages)
        if has_prior:
            information += _weighted_gram(batch.features, batch.copies)
        highest = max(highest, float(batch.leverages.max(initial=0.0)))
    expected, concentration, information = map(
        passes.whitened, (expected, concentration, information)
    )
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
    feature_expected = passes.for_features(passes.for_features(expected).T)
    feature_contrasts = passes.for_features(contrasts)
    for batch in passes:
        copies = batch.copies[batch.starts]
        adjusted = _adjustments(batch, feature_expected) * batch.residuals
        meat += _weighted_gram(batch.by_unit(batch.features * adjusted[:, None]), copies)
        terms = batch.features @ feature_contrasts
        terms *= terms
        terms *= batch.variances[:, None]
        if (exact := batch.is_fitted_exactly).any():
            meat += _weighted_gram(batch.features[exact], (batch.copies * batch.variances)[exact])
            borrowed += batch.copies[exact] @ terms[exact]
            terms[exact] = 0.0
        scatter += copies @ batch.by_unit(terms) ** 2
    covariance += passes.whitened(meat)
    is_few = scatter > 1 / _FEW
    if passes.is_whole:
        scatter[is_few] += _correlations(batch, expected, contrasts[:, is_few])
    else:
        # This is exact for the mean of some units.
        scatter[is_few] /= np.maximum(1 - scatter[is_few], 1e-9)
    scatter += borrowed**2 / model.freedom.min()
    freedom = np.clip(1 / (scatter + 1e-300), 1.0, _most_freedom(linear, model, has_prior))
    count = moves.shape[1]
    by_direction = Satterthwaite(freedom[:count], directions.T @ moves, freedom[count:])
    return Sandwich(covariance, by_direction, model, highest)


def _most_freedom(linear: Linearisation, model: WorkingModel, has_prior: bool) -> float:
    """Return the upper limit on any contrast's degrees of freedom."""
    if linear.has_groups:
        return max(len(np.unique(linear.units)) - 1.0, 1.0)
    return float(linear.copies.sum() if has_prior else model.freedom.max())
