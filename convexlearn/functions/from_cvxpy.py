"""Functions that a user writes in CVXPY. Their values are those of the user's own expressions, and
their descriptions are what CVXPY compiles these to."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from scipy import sparse

from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.errors import SpecError
from convexlearn.functions.conic import Cone, packed
from convexlearn.functions.cvxpy_function import CvxpyFunction
from convexlearn.functions.description import Description, Rows
from convexlearn.quiet import ignoring_warnings

# CVXPY numbers its objects with one counter, and folds may be fitted on several threads.
_ALONE = threading.RLock()
_ENTRYWISE = Equality, Inequality, NonNeg, NonPos, Zero
_RULES = "See the rules at https://www.cvxpy.org/tutorial/dcp."
# A constraint with no constant is measured on coefficients of at least this many natural units.
_LEAST_SIZE = 0.1


class _Written(CvxpyFunction):
    """`write` gets a variable of this shape, whose entries by rows are those of z. `title` names
    the term in errors."""

    def __init__(self, write: Callable[[Any], Any], shape: tuple[int, ...], title: str) -> None:
        super().__init__(int(np.prod(shape)))
        self.title = title
        with self._blamed("raised"):
            self._z = cp.Variable(self.size, name="z")
            whole = self._z if len(shape) == 1 else cp.reshape(self._z, shape, order="C")
            self._written = write(whole)

    def fault(self, message: str) -> SpecError:
        return SpecError(f"{self.title} {message}")

    @contextmanager
    def _blamed(self, what: str) -> Iterator[None]:
        try:
            with _ALONE, ignoring_warnings(), np.errstate(all="ignore"):
                yield
        except Exception as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise self.fault(
                f"{what} {type(error).__name__}: {cause}. Write it in CVXPY's atoms, on finite "
                "numbers."
            ) from error

    def _check_variables(self, parts: list[Any]) -> None:
        if any(each.value is None for part in parts for each in part.parameters()):
            raise self.fault("has a parameter with no value. Give it one.")
        variables = {each.id: each for part in parts for each in part.variables()}
        if variables.pop(self._z.id, None) is None:
            raise self.fault("does not depend on its argument. Use that in the expression.")
        if variables:
            raise self.fault(
                f"has a variable of its own, {next(iter(variables.values())).name()}, so its "
                "value cannot be computed from a model. Use its argument alone."
            )

    def _describing(self, cost: Any, constraints: list[Any]) -> Description:
        with self._blamed("cannot be compiled: CVXPY raised"):
            # CVXPY gives SCS no problem without a constraint. This one's row is dropped again.
            problem = cp.Problem(cp.Minimize(cost), [*constraints, cp.Constant(1.0) >= 0])
            data, _, inverses = problem.get_problem_data(cp.SCS, ignore_dpp=True)
            first = data["param_prob"].var_id_to_col[self._z.id]
            found = _description(data, float(inverses[-1]["offset"]), first, self.size)
        if not all(np.isfinite(x).all() for x in (found.D, found.q, found.M.data, found.h)):
            raise self.fault("holds a number that is not finite. Check its constants.")
        return found

    @contextmanager
    def _at(self, z: Array) -> Iterator[None]:
        with _ALONE, np.errstate(all="ignore"):
            self._z.save_value(z)
            yield


class CvxpyCost(_Written):
    """Σ weight·write(z). It is infinite outside the domain of any atom."""

    def __init__(
        self, write: Callable[[Any], Any], shape: tuple[int, ...], title: str, weight: Entrywise
    ) -> None:
        super().__init__(write, shape, title)
        found = self._written
        if not isinstance(found, cp.Expression):
            raise self.fault(
                f"must return a CVXPY expression, not a {type(found).__name__}. Use atoms such "
                "as `cp.abs`."
            )
        self._check_variables([found])
        if found.is_complex() or not found.is_convex():
            kind = "concave" if found.is_concave() else "not convex by CVXPY's rules"
            raise self.fault(f"is {kind}. Write a real, convex expression. {_RULES}")
        with _ALONE:
            summands = _summands(found, self.size) if found.size == 1 else None
        self._entries = found if summands is None else summands
        self._weight = weight
        self._domain = found.domain
        self.shape: tuple[int, ...] = self._entries.shape
        self.is_total = found.size == 1
        self.floor = 0.0 if found.is_nonneg() else -np.inf

    def _compiled(self) -> Description:
        with _ALONE:
            cost = cp.sum(cp.multiply(self._weight, self._entries))
        return self._describing(cost, [])

    def entries(self, z: Array) -> Array:
        with self._at(z):
            if not np.isfinite(z).all() or not all(map(_holds, self._domain)):
                return np.full(self._entries.size, np.inf)
            values = self._entries.value
        return np.ravel(self._weight * np.asarray(values, float))


def _summands(total: Any, n: int) -> Any:
    """The vector of n entries that a number is written as the sum of, if there is one."""
    parts = total.args
    if isinstance(total, Sum):
        return parts[0] if parts[0].shape == (n,) else None
    if type(total) is MulExpression and all(part.shape == (n,) for part in parts):
        return cp.multiply(*parts)
    if isinstance(total, AddExpression):
        each = [_summands(part, n) for part in parts]
        return None if any(own is None for own in each) else sum(each[1:], each[0])
    if not isinstance(total, NegExpression | cp.multiply | DivExpression):
        return None
    varying, *factors = sorted(parts, key=lambda part: part.is_constant())
    if (inner := _summands(varying, n)) is None:
        return None
    if isinstance(total, DivExpression):
        return inner / factors[0]
    return cp.multiply(factors[0], inner) if factors else -inner


def _holds(constraint: Any) -> bool:
    """A matrix is symmetric, or semidefinite, only to rounding."""
    if isinstance(constraint, Inequality):
        return bool(np.all(constraint.expr.value <= 0))
    size = max(np.abs(side.value).max() for side in constraint.args)
    return bool(_excess(constraint).max() <= 1e-9 * size)


def _excess(constraint: Any) -> Array:
    """From CVXPY 1.10, some residuals have a sign."""
    return np.abs(np.ravel(constraint.residual))


class CvxpyConstraint(_Written):
    """The indicator of the set where the constraints write(z) hold."""

    is_constraint = True
    floor = 0.0

    def __init__(self, write: Callable[[Any], Any], shape: tuple[int, ...], title: str) -> None:
        super().__init__(write, shape, title)
        found = self._written
        self._own = list(found) if isinstance(found, list | tuple) else [found]
        for number, each in enumerate(self._own, 1):
            place = f" in place {number}" * (len(self._own) > 1)
            if not isinstance(each, cp.Constraint):
                raise self.fault(
                    f"returned a {type(each).__name__}{place}. Return a CVXPY constraint, such as "
                    "`w[0] <= w[1]`, or a list of them."
                )
            if not each.is_dcp() or type(each).__name__ == "FiniteSet":
                raise self.fault(
                    f"is not convex by CVXPY's rules{place}. Write convex <= concave, or an "
                    f"equation of affine expressions. {_RULES}"
                )
        self._check_variables(self._own)
        sides = [side for each in self._own for side in each.args]
        self._implied = [each for side in sides for each in side.domain]

    def _compiled(self) -> Description:
        return self._describing(0, self._own)

    def entries(self, z: Array) -> Array:
        return np.zeros(1)

    def breach(self, z: Array, unit: Array) -> float:
        """A constraint's scale is its constant or, within reason, how far its value moves when
        each coefficient changes by its own size."""
        constraints = self._own + self._implied
        with self._at(z):
            broken = list(map(_excess, constraints))
        if not all(np.isfinite(excess).all() for excess in broken):
            return np.inf
        if not any(excess.any() for excess in broken):
            return 0.0

        def levels(at: Array) -> list[Array]:
            with self._at(at):
                return list(map(_level, constraints))

        def changes(size: Array) -> list[Array]:
            signs = np.random.default_rng(0).choice([-1e-3, 1e-3], (6, len(z)))
            steps = [1e-3 * size, *(signs * size)]
            moved = zip(*(levels(z + step) for step in steps), strict=True)
            pairs = zip(moved, levels(z), strict=True)
            return [1e3 * _finite(np.abs(np.array(new) - old)).max(axis=0) for new, old in pairs]

        own = changes(np.minimum(np.abs(z), 1e3 * unit))
        natural = changes(_LEAST_SIZE * unit)
        constants = (_finite(np.abs(level)) for level in levels(0 * z))
        return max(
            float(np.max(excess / np.maximum(np.where(constant, constant, least), size + 1e-300)))
            for excess, constant, size, least in zip(broken, constants, own, natural, strict=True)
        )


def _level(constraint: Any) -> Array:
    """What a constraint compares with zero; for a cone, the largest entry."""
    if isinstance(constraint, _ENTRYWISE):
        return np.ravel(constraint.expr.value)
    return np.array([max(np.abs(side.value).max() for side in constraint.args)])


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _description(data: dict[str, Any], constant: float, first: int, size: int) -> Description:
    """From the data for SCS, in which z begins at column `first`."""
    n = len(data["c"])
    own = np.arange(first, first + size)
    order = np.append(own, np.setdiff1d(np.arange(n), own))
    dims = data["dims"]
    M = sparse.csr_array(-data["A"])[:, order]
    idle = (abs(M).sum(axis=1) == 0) & (data["b"] > 0) | (data["b"] == np.inf)
    idle[: dims.zero] = idle[dims.zero + dims.nonneg :] = False
    q = data["c"][order]
    M = M[np.flatnonzero(~idle)]
    h = data["b"][~idle]
    cones = _cones(dims, dims.nonneg - int(idle.sum()))
    P = sparse.csr_array(data.get("P", (n, n)))[order][:, order]
    D, roots = _diagonalised(P)
    if k := roots.shape[0]:
        cones.append(Rows("zero", len(h) + np.arange(k), np.ones(k, np.intp)))
        M = sparse.block_array([[M, None], [roots, -sparse.eye_array(k)]], format="csr")
        D = np.append(D, np.ones(k))
        q = np.append(q, np.zeros(k))
        h = np.append(h, np.zeros(k))
    M.eliminate_zeros()
    return Description(D, q, constant, M, h, cones)


def _diagonalised(P: SparseMatrix) -> tuple[Array, SparseMatrix]:
    """D and R, with P = diag(D) + R'R."""
    entries = P.tocoo()
    D = np.array(P.diagonal(), float)
    coupled = np.unique(entries.row[(entries.row != entries.col) & (entries.data != 0)])
    # At a unit diagonal, the small eigenvalues do not depend on the variables' units.
    scale = np.sqrt(D[coupled])
    values, vectors = np.linalg.eigh(P[coupled][:, coupled].toarray() / scale / scale[:, None])
    kept = values > 1e-14 * values.max(initial=0.0)
    roots = np.zeros((kept.sum(), len(D)))
    roots[:, coupled], D[coupled] = (vectors[:, kept] * np.sqrt(values[kept])).T * scale, 0.0
    return D, sparse.csr_array(roots)


def _cones(dims: Any, n_nonnegative: int) -> list[Rows]:
    found = list[Rows]()
    first = 0

    def following(count: int) -> Any:
        nonlocal first
        first += count
        return np.arange(first - count, first)

    plain: dict[Cone, list[int]] = {
        "zero": [1] * dims.zero,
        "nonnegative": [1] * n_nonnegative,
        "second_order": dims.soc,
    }
    for cone, sizes in plain.items():
        found.append(Rows(cone, following(sum(sizes)), np.array(sizes, np.intp)))
    for side in dims.psd:
        # SCS packs a matrix by rows of the upper triangle, where we go by columns.
        order = np.argsort(packed(side)[np.triu_indices(side)])
        found.append(Rows("semidefinite", following(len(order))[order], np.array([len(order)])))
    found.append(Rows("exponential", following(3 * dims.exp), np.full(dims.exp, 3)))
    exponents = np.array(dims.p3d, float)
    triples = following(3 * len(dims.p3d)).reshape(-1, 3)
    for exponent in np.unique(exponents).tolist():
        rows = triples[exponents == exponent]
        found.append(Rows("power", rows.ravel(), np.full(len(rows), 3), exponent))
    return [own for own in found if len(own.rows)]
