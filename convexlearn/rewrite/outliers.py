"""Pull in far targets before the fit is known, on the guess that it will stay short of them."""

from collections.abc import Iterator

from convexlearn.problem.far_targets import FAR, WELL_BEYOND, far_limit, pulled_in
from convexlearn.problem.terms import Problem, Rewritten

# The multiples of the limit that are tried, before the targets are left where they are.
STRETCHES = (1.0, FAR, FAR**2)


def with_outliers_pulled_in(problem: Problem) -> Iterator[Rewritten]:
    """Yield the problem with its far targets ever less pulled in, and last as it is.

    All have the same variables and duals, and the certificate tells whether a guess held.
    """
    if (limit := far_limit(problem)) is not None:
        step = "Pull in far outliers, whose side of the fit is clear."
        for stretch in STRETCHES:
            nearer = pulled_in(problem, limit * stretch, [0.0] * len(problem.blocks))
            if stretch > 1 and WELL_BEYOND * nearer.score_unit > problem.score_unit:
                break
            yield Rewritten(nearer, steps=[step])
    yield Rewritten(problem)
