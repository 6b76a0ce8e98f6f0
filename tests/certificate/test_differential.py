"""A few cases of the differential test. `python -m tests.differential` runs thousands."""

from dataclasses import replace

import pytest

import convexlearn as cl
from tests.differential import comparison
from tests.differential.cases import RELATIVES, RUN_OF_SEEDS, draw_case

# Later seeds with constraints on raw scales, parts of unlike size, or powers of a year.
HARD_SEEDS = (74, 89, 109, 156, 201, 217, 267, 542, 612, 627, 630, 645, 3485)
OF_RELATIVES = [
    seed
    for seed in range(RUN_OF_SEEDS, RUN_OF_SEEDS + 70)
    if any(draw_case(seed).loss in losses for losses in RELATIVES.values())
]


@pytest.mark.parametrize("seed", [*range(60), *HARD_SEEDS, *OF_RELATIVES])
def test_no_claim_is_false_and_cvxpy_does_no_better(seed):
    finding = comparison.compare(draw_case(seed))
    assert finding.false_claims == []
    assert not finding.behind


def test_the_comparison_notices_a_fit_to_another_problem(monkeypatch):
    case = replace(draw_case(0), regularizers=[], constraints=[], expansion=None)
    solve = cl.solve
    monkeypatch.setattr(cl, "solve", lambda spec, X, y, weight: solve(spec, X[5:], y[5:]))
    assert comparison.compare(case).false_claims
