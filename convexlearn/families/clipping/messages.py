"""A clipped fit in words: its route, its notes and its warnings."""

from dataclasses import replace

from convexlearn.families.clipping.problem import ClippedRelaxation
from convexlearn.families.clipping.solvers.conic_form import Lifted, needs_of
from convexlearn.families.clipping.solvers.rounding import ClippedObjective, Refit

NOTE = (
    "The certificate is that of the semidefinite relaxation. The model is rounded from it: a "
    "certified convex fit to the rows that it keeps, whose clipped objective is given beside the "
    "relaxation's bound."
)


def rewrites_around(
    own: list[str], problem: ClippedRelaxation, is_factored: bool, has_intercept: bool
) -> list[str]:
    """Return all the steps of a clipped fit, around a solver's `own`."""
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
        *own,
        "Round ρ, then alternate between fitting the kept rows and keeping those under the cap.",
    ]


def relaxation_size(problem: ClippedRelaxation) -> dict[str, int] | None:
    """Return it from the program on one column, since the whole may be too large to write."""
    from convexlearn.rewrite.lowering import size_of

    if needs_of(problem.rows.function) is None:
        return None
    narrow = replace(problem, X=problem.X[:, -1:])
    side = problem.width + 1
    size = size_of(Lifted(narrow).as_problem())
    more = side * (side + 1) // 2 - 3
    size |= {key: size[key] + more for key in ("variables", "constraints")}
    return size | {"rows_in_the_largest_matrix": side}


def doubts(rows: ClippedObjective, best: Refit) -> list[str]:
    """For a relaxation that is not proved."""
    if best.is_proved and best.kept.all() and best.scored.objective < rows.least_cap:
        return [
            "One clipped row would cost more than the whole fit, so the fit to all rows is the "
            "best model. Lower `cap`, or use the base loss itself."
        ]
    return []


def cautions(rows: ClippedObjective, best: Refit) -> list[str]:
    """Where the cap sets aside more than outliers."""
    is_over = rows.losses(best.scored.scores) > rows.loss.cap
    y = rows.sample.y
    share = rows.weight[is_over].sum() / rows.weight.sum()
    is_constant = rows.constant.objective < best.scored.objective * (1 - 1e-6)
    if rows.task.schema.two_classes and (is_constant or len(set(y[best.kept] > 0)) < 2):
        return [
            "Clipping a whole class costs no more than any fit to both that was found. Raise "
            "`cap`, lower the strength, or set `outputs.class_weight: balanced`."
        ]
    if share > 0.5:
        return [
            f"{share:.0%} of the rows are clipped, so the model describes a minority. `cap` is in "
            "the units of the base loss: raise it to what a good row may cost."
        ]
    return []
