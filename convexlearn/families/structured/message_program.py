"""A structured problem as one conic program of polynomial size, and the way back to its outputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.families.structured.loss_over_parts import LossOverParts, Polytope
from convexlearn.families.structured.problem import (
    AffineCuts,
    StructuredProblem,
    StructuredSolution,
)
from convexlearn.families.structured.structures.base import SparseEntries, StructuredOutputs
from convexlearn.features.operators import Sparse
from convexlearn.memory import shortage
from convexlearn.problem.terms import Problem, Solution, Term

# Bytes for each part while the program is built and solved.
_BYTES_PER_PART = 2000
# Dividing by a smaller fraction of an example's weight would magnify the solver's residuals.
_LEAST_MASS = 1e-4


def why_no_conic_form(problem: StructuredProblem) -> str | None:
    """Return why the problem cannot be written as a conic program, or None if it can."""
    if not problem.structure.has_program:
        return "the structure is a Python oracle, which has no conic form"
    parts = problem.structure.size().parts
    if lack := shortage(_BYTES_PER_PART * parts):
        return f"its conic form would have {parts:,} constraints and take {lack}"
    return None


@dataclass(frozen=True)
class MessageProgram:
    """The explicit `problem` with message variables, and the `source` that it is written from."""

    source: StructuredProblem
    problem: Problem
    polytope: Polytope
    parts: Indices
    # The parts' scores, as linear functions of z and as affine ones of the weights.
    usage: SparseMatrix
    scores: AffineCuts

    @cached_property
    def owners(self) -> Indices:
        """Each part's example."""
        return _owners(self.polytope.balance, self.polytope.supply)

    def postsolve(self, solution: Solution) -> StructuredSolution:
        """Return a solution of the source, whose duals are one mixture of outputs per example."""
        return StructuredSolution(solution.w, *self.mixture(solution.duals[0]), solution.duals[1:])

    def mixture(self, alpha: Array) -> tuple[StructuredOutputs, Array]:
        """Return a fractional output for each example, and its mass, from the loss's dual."""
        source = self.source
        balance, supply, truth, _ = self.polytope
        masses = source.weight
        examples = np.arange(len(source.weight))
        if source.kind != "crf":
            # The true output is left most of what it has, so that small duals keep their digits.
            on_true_parts = truth.multiply(np.maximum(-alpha, 0.0))
            masses = 2 * on_true_parts.max(axis=1).toarray().ravel() + 1e-30
        if source.kind == "hinge":
            masses = np.clip(masses, _LEAST_MASS * source.weight, source.weight + 1e-30)
        owners = self.owners
        shares = np.maximum(alpha / masses[owners] + np.ones(len(masses)) @ truth, 0.0)
        free = self.scores.slopes[:, np.flatnonzero(source.free)]
        free = free.multiply(masses[owners, None]).tocsr()
        # The mixture must lie in the polytope, and leave no slope on the unpenalised weights.
        sums = [np.ones(len(masses)) @ each for each in (supply, truth @ free)]
        shares = _projected(shares, [balance, free], sums)
        kept = shares > 0
        outputs = StructuredOutputs.of(examples, owners[kept], self.parts[kept], shares[kept])
        return outputs, masses


def message_program(source: StructuredProblem) -> MessageProgram:
    """Write a structured problem out, over all the parts that some output can use."""
    structure = source.structure
    parts = source.structure.all_parts()
    parts = parts[np.isfinite(structure.cost(parts))]
    entries = structure.balance(parts)
    supplied = structure.supply()
    used, columns = np.unique(np.append(entries.columns, supplied.columns), return_inverse=True)
    balance = entries._replace(columns=columns[: len(entries.rows)]).matrix(len(parts), len(used))
    supply = supplied._replace(columns=columns[len(entries.rows) :]).matrix(
        structure.n_examples, len(used)
    )
    kept = _possible(balance, supply)
    parts = parts[kept]
    balance = balance[kept]
    live = np.unique(balance.indices)
    true = structure.truth
    places = true.owners, np.searchsorted(parts, true.parts), true.shares
    truth = SparseEntries(*places).matrix(structure.n_examples, len(parts))
    polytope = Polytope(balance[:, live], supply[:, live], truth, structure.cost(parts))
    usage = structure.usage(parts).matrix(len(parts), structure.n_cells + structure.n_shared)
    scores = source.of_image(usage)
    explicit = over_parts(source, polytope, *scores)
    return MessageProgram(source, explicit, polytope, parts, usage, scores)


def over_parts(
    source: StructuredProblem, polytope: Polytope, slopes: SparseMatrix, shift: Array
) -> Problem:
    """Return the explicit problem whose parts have these affine scores."""
    loss = Term(LossOverParts(polytope, source.weight, source.kind), Sparse(slopes), shift)
    per_part = source.reference if source.kind == "hard" else float(source.weight.mean())
    return source.with_loss(loss, len(shift) * per_part)


def _possible(balance: SparseMatrix, supply: SparseMatrix) -> Indices:
    """Return the parts that some output can use.

    An equation with no supply, and entries of only one sign, rules out all its parts.
    """
    kept = np.ones(balance.shape[0])
    unsupplied = np.ones(supply.shape[0]) @ supply == 0
    giving = 1.0 * (balance > 0)
    taking = 1.0 * (balance < 0)
    either = abs(balance)
    while True:
        is_one_sided = (kept @ giving) * (kept @ taking) == 0
        ruled_out = kept * (either @ (unsupplied & is_one_sided)) > 0
        if not ruled_out.any():
            return np.flatnonzero(kept)
        kept[ruled_out] = 0.0


def _owners(balance: SparseMatrix, supply: SparseMatrix) -> Indices:
    """Return each part's example."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    links = sparse.vstack([supply, balance])
    n = supply.shape[0]
    both = sparse.block_array([[None, links], [links.T, None]], format="csr")
    components = connected_components(sparse.csr_matrix(abs(both)), directed=False)[1]
    example = np.zeros(components.max() + 1, np.intp)
    example[components[:n]] = np.arange(n)
    return example[components[n : links.shape[0]]]


def _projected(shares: Array, matrices: list[SparseMatrix], sums: list[Array]) -> Array:
    """Return nearby shares whose products with the matrices are these sums.

    Each changes in proportion to itself.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    matrix = sparse.hstack(matrices, format="csr")
    required = np.concatenate(sums)
    sizes = np.maximum(np.ones(len(shares)) @ abs(matrix) / 100, 1.0)
    for attempt in range(12):
        residual = shares @ matrix - required
        worst = np.abs(residual / sizes).max()
        if not worst > 2e-15:
            break
        # A share of exactly zero could not move.
        mobility = shares + worst * (1e-3 if attempt < 6 else 1.0)
        normal = matrix.T @ (sparse.diags_array(mobility) @ matrix)
        scale = sparse.diags_array(1 / np.sqrt(normal.diagonal() + 1e-200))
        system = sparse.csc_array(scale @ normal @ scale + 1e-13 * sparse.eye_array(len(required)))
        factor = splu(system, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        shares = np.maximum(
            shares - mobility * (matrix @ (scale @ factor.solve(scale @ residual))), 0.0
        )
    return shares
