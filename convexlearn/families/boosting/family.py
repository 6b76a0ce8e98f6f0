"""Boosting: column generation, greedy steps, or under `l2` the kernel of all the stumps."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Indices, row_squares
from convexlearn.certificate.gap import Certificate
from convexlearn.compiler.outcome import Outcome, duals_by_origin, duals_by_term
from convexlearn.compiler.task import Task
from convexlearn.families.boosting import greedy
from convexlearn.families.boosting.certificate import certify_boosting
from convexlearn.families.boosting.problem import Boosting, Ensemble
from convexlearn.families.kernel.family import intercept_is_finite
from convexlearn.families.kernel.formulation import STORE_SHARE, kernel_problem
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.search import KernelSearch
from convexlearn.families.linear.diagnosis.infeasibility import softened
from convexlearn.families.linear.solving import on_design, run_routes, search_for
from convexlearn.features.gram import Gram
from convexlearn.kernels.pairs import Inner, Sum
from convexlearn.model.record import Record
from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import COLUMN_GENERATION, GREEDY, KERNEL_SOLVERS
from convexlearn.solvers.search import Finder, rank
from convexlearn.spec.spec import error_in

_MOST_ROUNDS = 10_000
_LEAST_BATCH = 30
# A loss that is a constraint is priced at first at this multiple of the penalty, then ever higher.
_PRICES = (1e2, 1e4, 1e6, 1e8)
FOUND_ONLY = (
    "The weak learner is approximate, so the certificate is for the columns that it found, and not "
    "for all that it might give."
)


def method_for(task: Task, problem: Boosting) -> str:
    """GREEDY, COLUMN_GENERATION, or "kernel"."""
    options, smooth = task.spec.solve, problem.skeleton.loss.function.has_gradient
    name, is_kernel = (
        options.solver.lower(),
        problem.learner.is_exact and problem.l2 and not problem.l1,
    )
    if name == GREEDY and (not smooth or options.form in ("kernel", "dual")):
        message = f"{GREEDY} needs a smooth loss and the primal form. Use `solver: auto`."
        raise error_in(task.spec, message, "solve", "solver")
    if options.form == "kernel" or name in KERNEL_SOLVERS:
        if not is_kernel or problem.rounds:
            message = "Boosting has a kernel form only for all the `stumps` under `l2`. Use `auto`."
            raise error_in(
                task.spec, message, "solve", "form" if options.form == "kernel" else "solver"
            )
        return "kernel"
    if name not in ("auto", "native"):
        return GREEDY if name == GREEDY else COLUMN_GENERATION
    if is_kernel and not problem.rounds and options.form != "primal":
        return "kernel"
    plain = smooth and not problem.l1 and not problem.l2 and options.form != "dual"
    return GREEDY if plain else COLUMN_GENERATION


def as_kernel(task: Task, problem: Boosting) -> KernelProblem:
    if not problem.grams:
        n, written = problem.skeleton.shape[0], problem.written
        pairs = Sum([problem.learner.pairs(), Inner(written, written)], (n, n))
        diagonal = row_squares(written) + problem.learner.count
        problem.grams.append(Gram(pairs, diagonal, STORE_SHARE * problem.room))
    return kernel_problem(task.spec, task.head, task.samples["train"], problem.grams)


class _Booster:
    def __init__(
        self, task: Task, problem: Boosting, budget: Budget, start: Ensemble | None
    ) -> None:
        self.task, self.problem, self.budget = task, problem, budget
        # A number of `rounds` is part of the model, so those count from nothing.
        self.start = None if problem.rounds else start
        self.tolerance, self.finder = task.spec.solve.tolerance, Finder("", 0, "primal")
        self.attained, self.seconds = bool(problem.l1 or problem.l2), 0.0
        # What ended the search early, if anything did.
        self.limit = ""

    def judged(
        self, ensemble: Ensemble, scores: Array | None = None
    ) -> tuple[Ensemble, Array, Certificate]:
        started = time.perf_counter()
        scores = self.problem.design(ensemble.chosen) @ ensemble.coef if scores is None else scores
        found = certify_boosting(self.problem, ensemble, scores)
        self.seconds += time.perf_counter() - started
        return ensemble, scores, found

    def by_kernel(self) -> Iterator[tuple[Ensemble, Array, Certificate]]:
        search = KernelSearch(
            self.task, as_kernel(self.task, self.problem), self.tolerance / 2, self.budget
        )
        start = self.start
        if start is None or start.per_example is None:
            search.run()
        else:
            search.run(KernelSolution(start.per_example, start.w, start.duals))
        (A, w, duals, *_), _, scores, _ = search.conclude()
        coef, self.finder = self.problem.edges(A), search.finder
        every = np.arange(len(coef) - self.problem.written.shape[1])
        yield self.judged(Ensemble(every, coef, w, duals, A), scores)
        options = self.task.spec.solve
        if options.form == "auto" and options.solver.lower() in ("auto", "native"):
            yield from self.correctively()

    def greedily(self) -> Iterator[tuple[Ensemble, Array, Certificate]]:
        self.budget.begin(GREEDY)
        for ensemble in greedy.solutions(self.problem, self.budget, self.start):
            self.finder = Finder(GREEDY, self.budget.iterations, "primal")
            yield self.judged(ensemble)
        self.limit = f"Stopped after {self.budget.iterations:,} rounds"

    def correctively(self) -> Iterator[tuple[Ensemble, Array, Certificate]]:
        problem, budget, skeleton = self.problem, self.budget, self.problem.skeleton
        learner, written, name = (
            problem.learner,
            problem.written.shape[1],
            self.task.spec.solve.solver,
        )
        prices = list(_PRICES) if skeleton.loss.function.is_constraint else []
        ensemble = self.start if self.start and self.start.per_example is None else None
        chosen, lowest, gap = ensemble.chosen if ensemble else np.zeros(0, np.intp), np.inf, 1.0
        budget.begin(COLUMN_GENERATION if name.lower() in ("auto", "native") else name.lower())
        for number in range(_MOST_ROUNDS):
            price, earlier = prices[0] if prices else None, self.start and ensemble
            ensemble, objective = self._restricted(chosen, price, earlier)
            G, last = skeleton.on_scores(ensemble.duals), number == problem.rounds
            if not last:
                learner.search(G)
            self.finder = Finder(budget.solver, number, "primal")
            yield (found := self.judged(ensemble))
            budget.report(gap := found[2].gap)
            budget.keep(lambda: ensemble)  # noqa: B023
            edges = np.abs(learner.edges(G))
            sizes = edges.max(axis=1, initial=0.0)
            # An edge counts from where it is above both the penalty and its own output's rounding.
            least = problem.l1 * (1 + self.tolerance / 10) + 1e-13 * np.abs(G).sum(axis=0)
            excess = (edges - least).max(axis=1, initial=0.0)
            excess[chosen] = 0.0
            # Under `l2` every feature with an edge will be needed, however like its neighbours.
            excess = excess if problem.l2 and gap < 0.1 else learner.promising(excess)
            count = (
                1 if problem.rounds and learner.is_exact else max(_LEAST_BATCH, len(chosen) // 2)
            )
            new = np.argsort(-excess)[: min(count, np.count_nonzero(excess))]
            if len(new) and objective < lowest and learner.is_exact:
                idle = ~ensemble.coef[written:].any(axis=1) & (sizes[chosen] < 0.9 * problem.l1)
                chosen, lowest = chosen[~idle], objective * (1 - 1e-9)
            if not len(new) and prices:
                prices, lowest = prices[1:], np.inf
            elif not len(new):
                return
            if last:
                self.limit = f"Stopped after {number:,} rounds"
            elif 32.0 * skeleton.shape[0] * (len(chosen) + len(new)) > problem.room:
                self.limit = (
                    f"Stopped at {len(chosen):,} columns, which is all that `solve.memory` allows"
                )
            if self.limit:
                return
            chosen = np.union1d(chosen, new)

    def _restricted(
        self, chosen: Indices, price: float | None, earlier: Ensemble | None
    ) -> tuple[Ensemble, float]:
        """The optimum over these columns. With too few, a constraint could not be met, so breaking
        it has a price instead."""
        problem, skeleton, written = (
            self.problem,
            self.problem.skeleton,
            self.problem.written.shape[1],
        )
        names, design = self.task.features.names, problem.design(chosen)
        task = on_design(
            self.task,
            # Solvers need a column, and one of zeros changes nothing.
            design if design.shape[1] or skeleton.has_intercept else np.zeros((design.shape[0], 1)),
            lambda j: names[j] if j < written else f"boosted feature {j - written + 1}",
            (COLUMN_GENERATION,),
        )
        if price is not None:
            unit = skeleton.problem.score_unit
            cost = price * ((problem.l1 + problem.l2 * unit) * unit or 1.0)
            blocks = tuple(softened(task.problem, block, cost) for block in task.problem.blocks)
            task = replace(task, posed=replace(task.problem, blocks=blocks))
        start = _carried(task, problem, earlier, chosen) if earlier and design.shape[1] else None
        search = search_for(task, self.tolerance / 10, self.budget, start)
        with self.budget.nested():
            self.attained = run_routes(task, search, bool(problem.l1 or problem.l2))
        best = search.conclude()
        coef, intercept = task.coordinates.to_user(best.solution.w)
        duals = duals_by_term(skeleton.problem, duals_by_origin(task.problem, best.solution.duals))
        coef = coef.reshape(-1, skeleton.shape[1])[: written + len(chosen)]
        return Ensemble(chosen, coef, skeleton.w_of(intercept), duals), best.objective


def _carried(task: Task, problem: Boosting, earlier: Ensemble, chosen: Indices) -> Solution:
    """An ensemble as a point of the task on these columns."""
    skeleton, written = problem.skeleton, problem.written.shape[1]
    _, here, there = np.intersect1d(chosen, earlier.chosen, return_indices=True)
    coef = np.zeros((written + len(chosen), skeleton.shape[1]))
    coef[:written], coef[written + here] = earlier.coef[:written], earlier.coef[written + there]
    coef = coef[:, 0] if task.head.kind == "single" else coef
    duals = duals_by_term(task.problem, duals_by_origin(skeleton.problem, earlier.duals))
    return Solution(task.coordinates.from_user(coef, skeleton.intercept(earlier.w)), duals)


def boost(task: Task, problem: Boosting, budget: Budget, start: Ensemble | None) -> Outcome:
    finite, booster = (
        intercept_is_finite(task, problem.skeleton, budget),
        _Booster(task, problem, budget, start),
    )
    methods = {
        "kernel": booster.by_kernel,
        GREEDY: booster.greedily,
        COLUMN_GENERATION: booster.correctively,
    }
    best = None
    for found in methods[method_for(task, problem)]():
        # An earlier bound may be for fewer columns than are known by now.
        if best is None or rank(found[2]) <= rank(best[2]) or found[2].proves(booster.tolerance):
            best = found
        if found[2].proves(booster.tolerance) or budget.spent:
            break
    assert best is not None
    ensemble, scores, certificate = best if best is found else booster.judged(*best[:2])
    written, attains = problem.written.shape[1], problem.skeleton.loss.function.attains_minimum
    used = np.flatnonzero(ensemble.coef[written:].any(axis=1))
    features, place = task.features.with_generated(problem.learner.state(ensemble.chosen[used]))
    coef = np.insert(
        ensemble.coef[:written], [place] * len(used), ensemble.coef[written + used], axis=0
    )
    coef = coef if features.deviations is None else coef / features.deviations[:, None]
    return Outcome(
        certificate,
        finite and (booster.attained or attains),
        coef[:, 0] if task.head.kind == "single" else coef,
        problem.skeleton.intercept(ensemble.w),
        duals_by_origin(problem.skeleton.problem, certificate.solution.duals),
        booster.finder,
        booster.seconds,
        notes=[] if problem.learner.is_exact else [FOUND_ONLY],
        limit=booster.limit,
        products=scores,
        features=features,
        state=ensemble,
    )


def recertify_boosting(
    model: Record, task: Task, problem: Boosting
) -> tuple[Certificate, bool, Array]:
    """Also whether a minimiser is known to exist, and the scores that were certified."""
    skeleton, coef = problem.skeleton, model.dense_coef()
    problem.learner.adopt(state := model.features.generated_state())
    # The spec's own features, and of the model's only those that boosting found.
    features = task.features.with_generated(state)[0]
    scores = (features.read(task.training.table) @ coef).reshape(skeleton.shape)
    w, duals = skeleton.w_of(model.intercept), duals_by_term(skeleton.problem, model.duals)
    seen = coef if features.deviations is None else (coef.T * features.deviations).T
    ensemble = Ensemble(np.zeros(0, np.intp), seen, w, duals)
    held = bool(problem.l1 or problem.l2) or skeleton.loss.function.attains_minimum
    attained = held and intercept_is_finite(task, skeleton, Budget())
    return certify_boosting(problem, ensemble, scores), attained, scores
