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
from convexlearn.functions.description import ConeRows, Description
from convexlearn.quiet import ignoring_warnings

# CVXPY numbers its objects with one counter, and folds may be fitted on several threads.
_CVXPY_LOCK = threading.RLock()
_ENTRYWISE = Equality, Inequality, NonNeg, NonPos, Zero
_RULES = "See the rules at https://www.cvxpy.org/tutorial/dcp."
# A constraint with no constant is measured on coefficients of at least this many natural units.
_LEAST_SIZE = 0.1


class _UserExpression(CvxpyFunction):
    """A function that the user's `write` expresses in CVXPY.

    `write` gets a variable of this shape, whose entries by rows are those of z. `title` names the
    term in errors.
    """

    def __init__(self, write: Callable[[Any], Any], shape: tuple[int, ...], title: str) -> None:
        super().__init__(int(np.prod(shape)))
        self.title = title
        with self._user_errors("raised"):
            self._z = cp.Variable(self.size, name="z")
            whole = self._z if len(shape) == 1 else cp.reshape(self._z, shape, order="C")
            self._written = write(whole)

    def fault(self, message: str) -> SpecError:
        """Return an error that names this term."""
        return SpecError(f"{self.title} {message}")

    @contextmanager
    def _user_errors(self, what: str) -> Iterator[None]:
        """Run the user's code or CVXPY, and turn any exception into an error that names the
        term."""
        try:
            with _CVXPY_LOCK, ignoring_warnings(), np.errstate(all="ignore"):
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

    def _compile(self, cost: Any, constraints: list[Any]) -> Description:
        """Compile a cost and constraints to a conic description."""
        with self._user_errors("cannot be compiled: CVXPY raised"):
            # CVXPY gives SCS no problem without a constraint. This one's row is dropped again.
            problem = cp.Problem(cp.Minimize(cost), [*constraints, cp.Constant(1.0) >= 0])
            data, _, inverses = problem.get_problem_data(cp.SCS, ignore_dpp=True)
            first = data["param_prob"].var_id_to_col[self._z.id]
            description = _description(data, float(inverses[-1]["offset"]), first, self.size)
        if not all(
            np.isfinite(x).all()
            for x in (description.D, description.q, description.M.data, description.h)
        ):
            raise self.fault("holds a number that is not finite. Check its constants.")
        return description

    @contextmanager
    def _at(self, z: Array) -> Iterator[None]:
        """Give the variable the value z, for the length of a block."""
        with _CVXPY_LOCK, np.errstate(all="ignore"):
            self._z.save_value(z)
            yield


class CvxpyCost(_UserExpression):
    """The cost Σ weight·write(z), which is infinite outside the domain of any atom."""

    def __init__(
        self, write: Callable[[Any], Any], shape: tuple[int, ...], title: str, weight: Entrywise
    ) -> None:
        super().__init__(write, shape, title)
        written = self._written
        if not isinstance(written, cp.Expression):
            raise self.fault(
                f"must return a CVXPY expression, not a {type(written).__name__}. Use atoms such "
                "as `cp.abs`."
            )
        self._check_variables([written])
        if written.is_complex() or not written.is_convex():
            kind = "concave" if written.is_concave() else "not convex by CVXPY's rules"
            raise self.fault(f"is {kind}. Write a real, convex expression. {_RULES}")
        with _CVXPY_LOCK:
            summands = _summands(written, self.size) if written.size == 1 else None
        self._entries = written if summands is None else summands
        self._weight = weight
        self._domain = written.domain
        self.shape: tuple[int, ...] = self._entries.shape
        self.is_total = written.size == 1
        self.floor = 0.0 if written.is_nonneg() else -np.inf

    def _compiled(self) -> Description:
        with _CVXPY_LOCK:
            cost = cp.sum(cp.multiply(self._weight, self._entries))
        return self._compile(cost, [])

    def entries(self, z: Array) -> Array:
        with self._at(z):
            if not np.isfinite(z).all() or not all(map(_holds, self._domain)):
                return np.full(self._entries.size, np.inf)
            values = self._entries.value
        return np.ravel(self._weight * np.asarray(values, float))


def _summands(total: Any, n: int) -> Any:
    """Return the vector of n entries that a number is written as the sum of, if there is one."""
    parts = total.args
    if isinstance(total, Sum):
        return parts[0] if parts[0].shape == (n,) else None
    if type(total) is MulExpression and all(part.shape == (n,) for part in parts):
        return cp.multiply(*parts)
    if isinstance(total, AddExpression):
        each = [_summands(part, n) for part in parts]
        return None if any(summand is None for summand in each) else sum(each[1:], each[0])
    if not isinstance(total, NegExpression | cp.multiply | DivExpression):
        return None
    varying, *factors = sorted(parts, key=lambda part: part.is_constant())
    if (inner := _summands(varying, n)) is None:
        return None
    if isinstance(total, DivExpression):
        return inner / factors[0]
    return cp.multiply(factors[0], inner) if factors else -inner


def _holds(constraint: Any) -> bool:
    """Return whether a constraint holds. A matrix is symmetric or semidefinite only to rounding."""
    if isinstance(constraint, Inequality):
        return bool(np.all(constraint.expr.value <= 0))
    size = max(np.abs(side.value).max() for side in constraint.args)
    return bool(_excess(constraint).max() <= 1e-9 * size)


def _excess(constraint: Any) -> Array:
    """Return how far each entry breaks a constraint. From CVXPY 1.10, residuals may have a sign."""
    return np.abs(np.ravel(constraint.residual))


class CvxpyConstraint(_UserExpression):
    """The indicator of the set where the constraints write(z) hold."""

    is_constraint = True
    floor = 0.0

    def __init__(self, write: Callable[[Any], Any], shape: tuple[int, ...], title: str) -> None:
        super().__init__(write, shape, title)
        written = self._written
        self._stated = list(written) if isinstance(written, list | tuple) else [written]
        for number, each in enumerate(self._stated, 1):
            place = f" in place {number}" if len(self._stated) > 1 else ""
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
        self._check_variables(self._stated)
        sides = [side for each in self._stated for side in each.args]
        self._implied = [each for side in sides for each in side.domain]

    def _compiled(self) -> Description:
        return self._compile(0, self._stated)

    def entries(self, z: Array) -> Array:
        return np.zeros(1)

    def relative_violation(self, z: Array, unit: Array) -> float:
        """Return how far z breaks the constraints, each relative to its scale.

        That is its constant or, within reason, how far its value moves when each coefficient
        changes by its own size.
        """
        constraints = self._stated + self._implied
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

        at_own_size = changes(np.minimum(np.abs(z), 1e3 * unit))
        natural = changes(_LEAST_SIZE * unit)
        constants = (_finite(np.abs(level)) for level in levels(0 * z))
        return max(
            float(np.max(excess / np.maximum(np.where(constant, constant, least), size + 1e-300)))
            for excess, constant, size, least in zip(
                broken, constants, at_own_size, natural, strict=True
            )
        )


def _level(constraint: Any) -> Array:
    """Return what a constraint compares with zero, or for a cone its largest entry."""
    if isinstance(constraint, _ENTRYWISE):
        return np.ravel(constraint.expr.value)
    return np.array([max(np.abs(side.value).max() for side in constraint.args)])


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)


def _description(data: dict[str, Any], constant: float, first: int, size: int) -> Description:
    """Return the description in CVXPY's data for SCS, in which z begins at column `first`."""
    n = len(data["c"])
    of_z = np.arange(first, first + size)
    order = np.append(of_z, np.setdiff1d(np.arange(n), of_z))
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
    k = roots.shape[0]
    if k:
        cones.append(ConeRows("zero", len(h) + np.arange(k), np.ones(k, np.intp)))
        M = sparse.block_array([[M, None], [roots, -sparse.eye_array(k)]], format="csr")
        D = np.append(D, np.ones(k))
        q = np.append(q, np.zeros(k))
        h = np.append(h, np.zeros(k))
    M.eliminate_zeros()
    return Description(D, q, constant, M, h, cones)


def _diagonalised(P: SparseMatrix) -> tuple[Array, SparseMatrix]:
    """Return D and R, with P = diag(D) + R'R."""
    entries = P.tocoo()
    D = np.array(P.diagonal(), float)
    coupled = np.unique(entries.row[(entries.row != entries.col) & (entries.data != 0)])
    # At a unit diagonal, the small eigenvalues do not depend on the variables' units.
    scale = np.sqrt(D[coupled])
    values, vectors = np.linalg.eigh(P[coupled][:, coupled].toarray() / scale / scale[:, None])
    kept = values > 1e-14 * values.max(initial=0.0)
    roots = np.zeros((kept.sum(), len(D)))
    roots[:, coupled] = (vectors[:, kept] * np.sqrt(values[kept])).T * scale
    D[coupled] = 0.0
    return D, sparse.csr_array(roots)


def _cones(dims: Any, n_nonnegative: int) -> list[ConeRows]:
    """Return the rows of each kind of cone, from SCS's dimensions."""
    groups = list[ConeRows]()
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
        groups.append(ConeRows(cone, following(sum(sizes)), np.array(sizes, np.intp)))
    for side in dims.psd:
        # SCS packs a matrix by rows of the upper triangle, where we go by columns.
        order = np.argsort(packed(side)[np.triu_indices(side)])
        groups.append(
            ConeRows("semidefinite", following(len(order))[order], np.array([len(order)]))
        )
    groups.append(ConeRows("exponential", following(3 * dims.exp), np.full(dims.exp, 3)))
    exponents = np.array(dims.p3d, float)
    triples = following(3 * len(dims.p3d)).reshape(-1, 3)
    for exponent in np.unique(exponents).tolist():
        rows = triples[exponents == exponent]
        groups.append(ConeRows("power", rows.ravel(), np.full(len(rows), 3), exponent))
    return [group for group in groups if len(group.rows)]
