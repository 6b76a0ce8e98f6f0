"""A well-conditioned basis for features whose stated form is not: powers and truncated powers.

The powers of a column far from zero are nearly parallel, and rounding them loses what tells them
apart. An expansion therefore offers stable functions F with the same span, and the exact matrix C
for which its stated features are X = FC. Gaussian elimination with complete pivoting, in long
decimals, factors C = ZS. Fitting and prediction use the working features FZ. Their coefficients c
are those of X by way of T = S⁻¹, which is how regularizers and constraints go on seeing X.

Z is well conditioned, and so is T once its columns are scaled. So one basis suits the loss and a
penalty of any strength, as in the RBF-QR method of Fornberg and Piret.

Where every penalty is rotation invariant, S is made orthogonal instead, by Gram-Schmidt on the rows
of C with pivoting. The penalty on c is then the one on X's coefficients, so all that suits a plain
ridge still applies. Z is well conditioned once its columns are scaled.
"""

from collections.abc import Iterable
from decimal import Decimal, localcontext
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Mask, SparseMatrix

# A sparse matrix of decimals, by row and column.
ExactMatrix: TypeAlias = dict[tuple[int, int], Decimal]
# Features lie between 1e-100 and 1e100, so this leaves a float's digits after any cancellation.
_MOST_DIGITS = 240
_SPARE_DIGITS = 45
# Elimination takes a few seconds for a group of this many features.
LARGEST_GROUP = 256
# A function that is zero on the training rows is a pivot only when no other is left.
_UNSEEN = Decimal("1e-120")
_NEGLIGIBLE = Decimal("1e-35")
# The fraction of its natural size to which a solver finds a coefficient.
_NOISE = 1e-10


class Demand(NamedTuple):
    """What the problem around a block asks of its working basis."""

    has_intercept: bool
    # The least forgiving of the regularizers and constraints on its stated features' coefficients:
    # there are none, all are rotation invariant, all are squares, or some have kinks.
    penalty: Literal["none", "invariant", "squares", "kinks"]
    # The positions of the features that none of those see, if they see any.
    free: list[int]


class FeatureGroup(NamedTuple):
    """Some stated features, written in the stable functions that they alone use."""

    functions: list[int]
    features: list[int]
    # C in decimals, with a row for each function and a column for each feature.
    matrix: np.ndarray
    # The constant in those functions, if an intercept is there to take it out.
    constant: Array | None = None
    # The functions that are zero on all the training rows, if any are.
    unseen: Mask | None = None


class BasisChange(NamedTuple):
    """The matrices Z, T and S of a working basis.

    With p features, T and S have a row p, for what the intercept grows by.
    """

    # None where the first p stable functions are the working features themselves.
    mixing: ExactMatrix | None
    to_stated: ExactMatrix
    from_stated: ExactMatrix
    # How many stable functions and how many features there are.
    shape: tuple[int, int]

    def rounded(self) -> dict[str, SparseMatrix | None]:
        """Return the three matrices in floats, by name."""
        shape = self.shape[1] + 1, self.shape[1]
        return {
            "mixing": None if self.mixing is None else rounded(self.mixing, self.shape),
            "to_stated": rounded(self.to_stated, shape),
            "from_stated": rounded(self.from_stated, shape),
        }


def long_decimals() -> Any:
    """Return the context in which exact matrices are computed."""
    return localcontext(prec=_MOST_DIGITS)


def factored(
    groups: Iterable[FeatureGroup], n_functions: int, width: int, demand: Demand
) -> BasisChange:
    """Return the change of basis for `width` features, by factoring each group.

    A feature that is in no group is the stable function at its own position.
    """
    mixing = ExactMatrix()
    to_stated = ExactMatrix()
    from_stated = ExactMatrix()
    untouched = set(range(width))
    for group in groups:
        untouched -= set(group.features)
        with localcontext(prec=_digits_for(group.matrix)):
            # The unary plus rounds to that precision.
            shortened = group._replace(matrix=+group.matrix)
            if demand.penalty == "invariant":
                Z, T, S = _rotated(shortened)
            else:
                Z, T, S = _eliminated(shortened, demand)
        rows = [*group.features, width]
        mixing |= _entries(Z, group.functions, group.features)
        to_stated |= _entries(T, rows, group.features)
        from_stated |= _entries(S, rows, group.features)
    identity = {(j, j): Decimal(1) for j in untouched}
    return BasisChange(
        mixing | identity, to_stated | identity, from_stated | identity, (n_functions, width)
    )


def _digits_for(matrix: np.ndarray) -> int:
    """Return enough digits to factor a C whose condition is up to its entries' range squared."""
    exponents = [entry.adjusted() for entry in matrix.flat if entry]
    return min(_SPARE_DIGITS + 2 * (max(exponents) - min(exponents)), _MOST_DIGITS)


def _eliminated(group: FeatureGroup, demand: Demand) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Z, T and S of one group. The last row of T and of S is the intercept's.

    Free features are pivots first, so that no penalty sees the working features that span them.
    """
    n, p = group.matrix.shape
    constant = np.zeros(n) if group.constant is None else group.constant
    with_constant = np.column_stack([group.matrix, decimals(constant)])
    # The column operations that turn C into Z turn the identity into T.
    work = np.vstack([with_constant, decimals(np.eye(p + 1))])
    S = decimals(np.zeros((p + 1, p + 1)))
    rows = list(range(n))
    columns = list(range(p))
    # On too few distinct values, the free features alone might offer only rounding as a pivot.
    free = set() if group.unseen is not None and group.unseen.any() else set(demand.free)

    def pivot_on(row: int, column: int) -> None:
        rows.remove(row)
        S[column, column] = work[row, column]
        work[:, column] /= work[row, column]
        S[column, columns] = work[row, columns]
        changed = [j for j in columns if work[row, j]]
        used = np.flatnonzero(work[:, column])
        work[used[:, None], changed] -= np.outer(work[used, column], work[row, changed])

    if group.constant is not None:
        pivot_on(int(constant.argmax()), p)
    while columns:
        candidates = [j for j in columns if group.features[j] in free] or columns
        sizes: Any = abs(work[rows][:, candidates])
        if group.unseen is not None:
            sizes[group.unseen[rows]] *= _UNSEEN
        i, j = divmod(int(sizes.argmax()), len(candidates))
        column = candidates[j]
        columns.remove(column)
        pivot_on(rows[i], column)
    Z: Any = work[:n, :p]
    return np.where(abs(Z) > _NEGLIGIBLE, Z, 0), work[n:, :p], S[:, :p]


def _rotated(group: FeatureGroup) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return Z, T and S of one group, where S without its last row is orthogonal."""
    work = group.matrix.copy()
    n, p = group.matrix.shape
    rows = list(range(n))
    intercept_row = decimals(np.zeros(p))
    if group.constant is not None:
        row = int(group.constant.argmax())
        rows.remove(row)
        intercept_row = work[row].copy()
        work -= np.outer(decimals(group.constant), intercept_row)
    Z = decimals(np.zeros((n, p)))
    S = decimals(np.zeros((p, p)))
    for k in range(p):
        sizes = abs(work[rows]).max(axis=1)
        if group.unseen is not None:
            sizes[group.unseen[rows]] *= _UNSEEN
        row = rows.pop(int(sizes.argmax()))
        Z[row, k] = (work[row] @ work[row]).sqrt()
        S[k] = work[row] / Z[row, k]
        Z[rows, k] = work[rows] @ S[k]
        work[rows] -= np.outer(Z[rows, k], S[k])
        Z[abs(Z[:, k]) < _NEGLIGIBLE * Z[row, k], k] = 0
    return Z, np.vstack([S.T, -(S @ intercept_row)]), np.vstack([S, intercept_row])


def decimals(values: Any) -> np.ndarray:
    """Return these floats as an array of decimals, without rounding."""
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(values, float))


def _entries(matrix: np.ndarray, rows: list[int], columns: list[int]) -> ExactMatrix:
    """Return the nonzero entries of a matrix, renumbered to these rows and columns."""
    return {(rows[i], columns[j]): matrix[i, j] for i, j in np.argwhere(matrix).tolist()}


def rounded(exact: ExactMatrix, shape: tuple[int, int]) -> SparseMatrix:
    """Return an exact matrix in floats."""
    from scipy import sparse

    rows, columns = zip(*exact, strict=True)
    return sparse.csr_array((list(map(float, exact.values())), (rows, columns)), shape=shape)


def applied(exact: ExactMatrix, coef: np.ndarray) -> np.ndarray:
    """Return T or S applied to decimal coefficients, whose last row is the intercept."""
    product = 0 * coef
    product[-1] = coef[-1]
    for (row, column), entry in exact.items():
        product[row] += entry * coef[column]
    return product


def mixed(functions: Array | SparseMatrix, mixing: SparseMatrix) -> Array | SparseMatrix:
    """Return the working features FZ, dense or sparse as the stable functions are."""
    product = functions @ mixing
    if isinstance(product, np.ndarray):
        return np.ascontiguousarray(product)
    product.sort_indices()
    return product


def without_noise(to_stated: SparseMatrix, coef: Array) -> Array:
    """Return Tc, with zeros for the entries that differ from zero only by the error of c.

    An entry of c is known to a small fraction of its natural size, which is the lesser of those at
    which it would outweigh the others in the scores and in the penalty.
    """
    stated = to_stated @ coef
    sizes = abs(to_stated)
    in_penalty = np.multiply.outer(1 / sizes.max(axis=0).toarray().ravel(), abs(stated).max(axis=0))
    natural = np.minimum(abs(coef).max(axis=0), in_penalty)
    return np.where(abs(stated) > _NOISE * (sizes @ natural), stated, 0.0)
