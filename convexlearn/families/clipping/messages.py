"""A clipped fit in words: its route, its notes and its warnings."""

from dataclasses import replace

from convexlearn.families.clipping.formulation.objective import ClippedObjective
from convexlearn.families.clipping.problem import ClippedRelaxation
from convexlearn.families.clipping.solvers.conic_form import LiftedObjective, needs_of
from convexlearn.families.clipping.solvers.rounding import Refit

NOTE = (
    "The certificate is that of the semidefinite relaxation. The model is rounded from it: a "
    "certified convex fit to the rows that it keeps, whose clipped objective is given beside the "
    "relaxation's bound."
)


def rewrites_around(
    of_solver: list[str], problem: ClippedRelaxation, is_factored: bool, has_intercept: bool
) -> list[str]:
    """Return all the steps of a clipped fit, around those of its solver."""
    steps = ["Write min(cap, loss) as the least ρ·loss + (1 − ρ)·cap, for ρ of 0 or 1."]
    if is_factored:
        steps.append(f"Factorise K = LL′ to rounding, with {problem.n_features:,} columns.")
    if has_intercept:
        steps.append(
            "Confine the intercept to a range that provably holds a best model; it is not "
            "penalised."
        )
    return [
        *steps,
        "Relax ρρ′ to M ⪰ ρρ′ with diag M = ρ, which is to relax ww′ to T ⪰ ww′.",
        *of_solver,
        "Round ρ, then alternate between fitting the kept rows and keeping those under the cap.",
    ]


def relaxation_size(problem: ClippedRelaxation) -> dict[str, int] | None:
    """Return the size of the conic program, or None if the loss has no conic form.

    It is found from the program on one column, since the whole may be too large to write.
    """
    from convexlearn.rewrite.lowering import size_of

    if needs_of(problem.rows.function) is None:
        return None
    narrow = replace(problem, X=problem.X[:, -1:])
    side = problem.width + 1
    size = size_of(LiftedObjective(narrow).as_problem())
    more = side * (side + 1) // 2 - 3
    size |= {key: size[key] + more for key in ("variables", "constraints")}
    return size | {"rows_in_the_largest_matrix": side}


def doubts(clipped: ClippedObjective, best: Refit) -> list[str]:
    """Return advice for a relaxation that is not proved."""
    if best.is_proved and best.kept.all() and best.scored.objective < clipped.least_cap:
        return [
            "One clipped row would cost more than the whole fit, so the fit to all rows is the "
            "best model. Lower `cap`, or use the base loss itself."
        ]
    return []


def cautions(clipped: ClippedObjective, best: Refit) -> list[str]:
    """Return a warning if the cap sets aside more than outliers."""
    is_over = clipped.losses(best.scored.scores) > clipped.loss.cap
    y = clipped.sample.y
    fraction = clipped.weight[is_over].sum() / clipped.weight.sum()
    is_constant = clipped.constant.objective < best.scored.objective * (1 - 1e-6)
    if clipped.task.schema.two_classes and (is_constant or len(set(y[best.kept] > 0)) < 2):
        return [
            "Clipping a whole class costs no more than any fit to both that was found. Raise "
            "`cap`, lower the strength, or set `outputs.class_weight: balanced`."
        ]
    if fraction > 0.5:
        return [
            f"{fraction:.0%} of the rows are clipped, so the model describes a minority. `cap` is "
            "in the units of the base loss: raise it to what a good row may cost."
        ]
    return []
