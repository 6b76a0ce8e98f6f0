"""Kernels' values against scikit-learn and brute force, and kernel models against peers."""

import re
from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.gaussian_process.kernels import ExpSineSquared, Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise
from sklearn.svm import SVC, SVR

import convexlearn as cl
from convexlearn.kernels import strings
from convexlearn.kernels.base import Points
from tests.conftest import SPECS
from tests.support.cases import data_for, fit

X, NEW = np.random.default_rng(0).normal(size=(2, 14, 3)) * (np.arange(42).reshape(14, 3) % 4 > 0)
TIGHT = {"tolerance": 1e-9}


def values(kernel, left, right):
    """The kernel's matrix, after checking that its diagonal and its products agree with it."""

    def points(rows):
        is_text = isinstance(rows, list)
        matrix, texts = (np.zeros((len(rows), 0)), {"t": rows}) if is_text else (rows, {})
        return Points(
            matrix, texts, np.arange(matrix.shape[0]), lambda names: [int(n[1:]) for n in names]
        )

    a, b = points(left), points(right)
    matrix, coef = kernel.pairs(a, b).matrix(), np.arange(len(b)) - 1.0
    assert kernel.pairs(a, b) @ coef == pytest.approx(matrix @ coef)
    assert kernel.diagonal(b) == pytest.approx(kernel.pairs(b, b).matrix().diagonal())
    return matrix


def cubic(a, b):
    return pairwise.polynomial_kernel(a, b, degree=3, gamma=0.5, coef0=2)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (cl.LinearKernel(scale=2), lambda a, b: 2 * a @ b.T),
        (cl.LinearKernel(normalize=True), pairwise.cosine_similarity),
        (cl.PolynomialKernel(3, gamma=0.5, coef0=2), cubic),
        (cl.RBFKernel(0.3), lambda a, b: pairwise.rbf_kernel(a, b, 0.3)),
        (cl.LaplacianKernel(0.3), lambda a, b: pairwise.laplacian_kernel(a, b, 0.3)),
        *((cl.MaternKernel(nu, 1.7), Matern(1.7, nu=nu)) for nu in (0.5, 1.5, 2.5, 3.2)),
        (
            cl.PeriodicKernel(2, 0.8, columns="x1"),
            lambda a, b: ExpSineSquared(0.8, 2)(a[:, [1]], b[:, [1]]),
        ),
        (
            3 * cl.RBFKernel(0.3) * cl.LinearKernel(columns=["x0", "x2"])
            + cl.PolynomialKernel(3, gamma=0.5, coef0=2),
            lambda a, b: (
                3 * pairwise.rbf_kernel(a, b, 0.3) * (a[:, ::2] @ b[:, ::2].T) + cubic(a, b)
            ),
        ),
    ],
    ids=lambda each: getattr(each, "type", ""),
)
def test_numeric_kernels(kernel, expected, layout):
    # Empty columns keep a sparse matrix from being made dense.
    wide = [layout(np.pad(rows, [(0, 0), (0, 200)])) for rows in (NEW, X)]
    assert values(kernel, *wide) == pytest.approx(expected(NEW, X), abs=1e-12)


def test_the_rbf_kernel_keeps_its_digits_far_from_the_origin():
    rows = np.vstack([X, X + 1e7])
    expected = np.exp(-((rows[:, None] - rows) ** 2).sum(axis=2))
    assert values(cl.RBFKernel(1), rows, rows) == pytest.approx(expected, abs=1e-11)


def by_counts(features, left, right):
    return np.array(
        [[sum(v * features(b)[key] for key, v in features(a).items()) for b in right] for a in left]
    )


WORDS = st.lists(st.text("abé𝄞", max_size=7), min_size=1, max_size=3)


@settings(max_examples=30)
@given(left=WORDS, right=WORDS, length=st.integers(1, 3), aligned=st.booleans())
def test_the_spectrum_kernel_counts_substrings(left, right, length, aligned):
    def features(s):
        return Counter((i * aligned, s[i : i + length]) for i in range(len(s) - length + 1))

    found = values(cl.SpectrumKernel(length, aligned=aligned), left, right)
    assert found == pytest.approx(by_counts(features, left, right))


@pytest.mark.parametrize("most_listed", [0, 5000])
@settings(max_examples=30)
@given(left=WORDS, right=WORDS, length=st.integers(1, 3))
def test_the_subsequence_kernel_counts_subsequences(most_listed, left, right, length):
    def features(s):
        found = Counter()
        for places in combinations(range(len(s)), length):
            found["".join(s[i] for i in places)] += 0.7 ** (places[-1] - places[0] + 1)
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strings, "_MOST_EXPLICIT", most_listed)
        found = values(cl.SubsequenceKernel(length, 0.7), left, right)
    assert found == pytest.approx(by_counts(features, left, right))


NODES = st.recursive(
    st.tuples(st.sampled_from("AB"), st.sampled_from("xA")),
    lambda below: st.tuples(st.sampled_from("AB"), below | st.just("x"), below),
    max_leaves=4,
)


def bracketed(tree):
    return tree if isinstance(tree, str) else f"({' '.join(map(bracketed, tree))})"


@settings(max_examples=30)
@given(trees=st.lists(NODES, min_size=1, max_size=3), complete=st.booleans())
def test_the_subtree_kernel_counts_fragments(trees, complete):
    def rooted(tree):
        """Every fragment at this node, spelt out."""
        choices = [
            [c] if isinstance(c, str) else rooted(c) + [f"[{c[0]}]"] * (not complete)
            for c in tree[1:]
        ]
        return [f"({tree[0]} {' '.join(chosen)})" for chosen in product(*choices)]

    def everywhere(tree):
        return (
            []
            if isinstance(tree, str)
            else rooted(tree) + [f for c in tree[1:] for f in everywhere(c)]
        )

    def features(tree):
        return Counter(
            {f: n * 0.6 ** (f.count("(") / 2) for f, n in Counter(everywhere(tree)).items()}
        )

    texts = list(map(bracketed, trees))
    found = values(
        cl.SubtreeKernel(0.6, complete=complete), [f"( {text} )" for text in texts], texts
    )
    assert found == pytest.approx(by_counts(features, trees, trees))


GRAPHS = st.tuples(
    st.text("CN", min_size=5, max_size=5), st.sets(st.sampled_from([*combinations(range(5), 2)]))
)


@settings(max_examples=30)
@given(graphs=st.lists(GRAPHS, min_size=1, max_size=3), iterations=st.integers(0, 3))
def test_the_weisfeiler_lehman_kernel_counts_unfolded_neighbourhoods(graphs, iterations):
    def unfolded(graph, node, depth):
        labels, edges = graph
        around = [a + b - node for a, b in edges if node in (a, b)] if depth else []
        return labels[node], depth, *sorted(unfolded(graph, b, depth - 1) for b in around)

    def features(graph):
        return Counter(unfolded(graph, node, d) for node in range(5) for d in range(iterations + 1))

    texts = [
        f"{' '.join(labels)}; {' '.join(f'{a}-{b}' for a, b in edges)}" for labels, edges in graphs
    ]
    found = values(cl.WeisfeilerLehmanKernel(iterations), texts[:1], texts)
    assert found == pytest.approx(by_counts(features, graphs[:1], graphs))


@pytest.mark.parametrize(
    ("kernel", "good", "bad", "cause"),
    [
        ("subtree", "(A x)", "(A (B x)", "not closed"),
        ("subtree", "(A x)", "(A x) (B y)", "outside"),
        ("weisfeiler_lehman", "C O; 0-1", "C O; 0-2", "leaves the nodes"),
        ("weisfeiler_lehman", "C;", "C O; 0 1", "not an edge"),
    ],
)
def test_a_bad_tree_or_graph_is_named_with_its_line(write, kernel, good, bad, cause):
    path = write("rows.csv", f"s,y\n{good},1\n{bad},2\n")
    with pytest.raises(cl.DataError, match=f"line 3.*column 's'.*{cause}"):
        cl.solve({"loss": "squared", "kernel": kernel, "regularizer": "l2"}, path, "y")


@pytest.fixture(scope="module")
def cancer():
    frame = pd.read_csv(SPECS / "data" / "breast_cancer.csv")
    rows = frame.drop(columns="diagnosis").to_numpy()
    return (rows - rows.mean(axis=0)) / rows.std(axis=0), frame.diagnosis.to_numpy(str)


@pytest.mark.parametrize("memory", [2, 1e-4])
def test_the_svm_is_libsvms(cancer, memory):
    rows, y = cancer
    spec = {
        "loss": "hinge",
        "regularizer": cl.L2(0.25),
        "kernel": "rbf",
        "solve": {**TIGHT, "memory": memory},
    }
    model, peer = fit(spec, rows[:500], y[:500]), SVC(C=4, tol=1e-9)
    peer.set_params(gamma=model.kernel.gamma).fit(rows[:500], y[:500])
    assert (model.result.solver, model.result.form, model.coef) == ("smo", "dual", None)
    assert model.kernel.gamma == pytest.approx(1 / rows[:500].var(axis=0).sum())
    assert list(model.support) == sorted(peer.support_)
    assert model.decision_function(rows) == pytest.approx(peer.decision_function(rows), abs=1e-5)


@pytest.mark.parametrize("solver", ["smo", "interior_point", "osqp"])
def test_support_vector_regression_is_libsvms(solver):
    rows, y = data_for("squared", n=80)
    spec = {"loss": cl.EpsilonInsensitive(0.4), "regularizer": "l2", "kernel": cl.RBFKernel(0.2)}
    model, peer = (
        fit({**spec, "solve": TIGHT}, rows, y, solver=solver),
        SVR(epsilon=0.4, gamma=0.2, tol=1e-9).fit(rows, y),
    )
    assert list(model.support) == list(peer.support_)
    assert model.predict(rows + 0.2) == pytest.approx(peer.predict(rows + 0.2), abs=1e-5)


@pytest.mark.parametrize("memory", [2, 1e-3])
def test_kernel_ridge_is_scikit_learns(cancer, memory):
    """With the smaller budget the matrix is neither held nor factorised."""
    rows, y = cancer[0][:, 1:], cancer[0][:, 0]
    spec = {
        "loss": "squared",
        "regularizer": cl.L2(0.1),
        "kernel": cl.RBFKernel(0.02),
        "intercept": False,
    }
    model = fit({**spec, "solve": {"tolerance": 1e-12 * 100, "memory": memory}}, rows, y)
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.02).fit(rows, y)
    assert model.predict(rows + 0.1) == pytest.approx(peer.predict(rows + 0.1), abs=1e-4)


@pytest.mark.parametrize(
    "loss",
    [cl.Hinge(), cl.Huber(0.3), cl.MED(5), cl.Quantile(0.8), cl.MulticlassHinge(), cl.Softmax()],
    ids=str,
)
def test_working_sets_and_a_small_store_change_nothing(loss):
    rows, y = data_for(loss if loss.across_classes == "never" else "squared", n=220, p=3)
    y = y if loss.across_classes == "never" else np.digitize(y, [2.5, 3.5])
    spec = {"loss": loss, "regularizer": "l2", "kernel": "rbf"}
    solver = "smo" if loss.type != "softmax" else "kernel_newton"
    small = fit({**spec, "solve": {"memory": 2e-4}}, rows, y, solver=solver)
    assert small.result.objective == pytest.approx(fit(spec, rows, y).result.objective, rel=2e-6)


def test_a_factor_beyond_the_budget_is_refused_with_the_way_out(cancer):
    spec = {"loss": "hinge", "regularizer": "l2", "kernel": "rbf"}
    with pytest.raises(cl.SpecError, match=r"solve\.memory.*569 × 569.*nystroem"):
        cl.solve({**spec, "solve": {"solver": "clarabel", "memory": 1e-3}}, *cancer)


def test_med_solves_its_published_dual_and_has_a_posterior():
    import cvxpy as cp

    rows, y = data_for("hinge", n=30)
    for kernel, K in ((None, rows @ rows.T), (cl.PolynomialKernel(2), (1 + rows @ rows.T) ** 2)):
        a = cp.Variable(30, nonneg=True)
        gain = cp.sum(a + cp.log(1 - a / 5)) - cp.quad_form(cp.multiply(a, y), cp.psd_wrap(K)) / 2
        dual = cp.Problem(cp.Maximize(gain), [a @ y == 0]).solve("CLARABEL")
        model = fit({"loss": cl.MED(5), "regularizer": "l2", "kernel": kernel}, rows, y)
        assert model.result.objective == pytest.approx(dual, rel=1e-6)
        assert model.predict_std(rows) == pytest.approx(np.sqrt(K.diagonal()))
    model = fit(
        {"loss": cl.MED(5), "regularizer": cl.L2(4), "features": {"standardize": True}}, rows, y
    )
    assert model.coef_std == pytest.approx(0.5 / rows.std(axis=0))
    with pytest.raises(cl.SpecError, match="no posterior"):
        fit({"loss": "hinge", "regularizer": "l2"}, rows, y).predict_std(rows)


SVM = {"loss": "hinge", "regularizer": "l2"}


def test_precomputed_values_and_a_function_give_the_kernels_model(tmp_path):
    rows, y = data_for("hinge")
    keys = {**SVM, "data": {"holdout": 0.25}, "solve": TIGHT}
    expected = fit({**keys, "kernel": cl.PolynomialKernel(3, gamma=0.5, coef0=2)}, rows, y)
    given_ = fit({**keys, "kernel": "precomputed"}, cubic(rows, rows), y)
    assert given_.result.metrics["test"] == pytest.approx(expected.result.metrics["test"])
    scores = pytest.approx(expected.decision_function(rows[:5] + 1), abs=1e-4)
    assert given_.decision_function(cubic(rows[:5] + 1, rows)) == scores
    fit(spec := {**keys, "kernel": cubic}, rows, y).save(tmp_path / "model.zip")
    assert cl.load(tmp_path / "model.zip", spec).decision_function(rows[:5] + 1) == scores
    with pytest.raises(cl.ModelFileError, match="Supply the spec again"):
        cl.load(tmp_path / "model.zip")
    with pytest.raises(cl.DataError, match="a column for each of the 40 rows"):
        cl.solve({**SVM, "kernel": "precomputed"}, rows, y)


def test_a_random_symmetric_matrix_is_refused_until_it_may_be_repaired():
    (rows, y), K = data_for("hinge"), np.random.default_rng(0).normal(size=(40, 40))
    with pytest.raises(cl.SpecError, match="not symmetric"):
        cl.solve({**SVM, "kernel": "precomputed"}, K, y)
    eigenvalues, vectors = np.linalg.eigh(K := K + K.T)
    with pytest.raises(cl.SpecError, match=re.escape(f"{eigenvalues[0]:.6g}") + ".*repair: clip"):
        cl.solve({**SVM, "kernel": "precomputed"}, K, y)
    with pytest.raises(cl.SpecError, match="smallest eigenvalue"):
        cl.solve({**SVM, "kernel": lambda a, b: np.tanh(a @ b.T)}, rows, y)
    with pytest.warns(cl.ConvexLearnWarning, match="set to zero"):
        model = fit(spec := {**SVM, "kernel": cl.PrecomputedKernel(repair="clip")}, K, y)
    root = vectors * np.sqrt(np.maximum(eigenvalues, 0))
    assert model.decision_function(K) == pytest.approx(
        fit(SVM, root, y).decision_function(root), abs=1e-4
    )
    assert cl.compile(spec, K, y).verify(model).status == "optimal"


def test_values_written_with_six_digits_are_accepted():
    rows, y = data_for("hinge", n=100, p=2)
    K = pairwise.rbf_kernel(rows, gamma=0.1)
    with pytest.warns(cl.ConvexLearnWarning, match="within the rounding"):
        model = fit({**SVM, "kernel": "precomputed"}, K.round(6), y)
    assert model.result.objective == pytest.approx(
        fit({**SVM, "kernel": "precomputed"}, K, y).result.objective, rel=1e-5
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("solver", ["auto", "smo", "clarabel"])
def test_a_kernel_of_enormous_values_ends_solved_or_says_why_not(solver):
    spec = {**SVM, "kernel": cl.PolynomialKernel(2), "solve": {"solver": solver}}
    result = cl.solve(spec, np.array([[1.0, 99999], [2, 99999]]), [-1, 1]).result
    # The two rows' features are this far apart, squared.
    apart = 9 + 2 + 2 * 99999**2
    if result.status == "optimal":
        assert result.objective == pytest.approx(2 / apart, abs=2e-12)
    else:
        assert "kernel's values reach 1e+20" in result.warnings[-1]


@pytest.mark.parametrize("form", ["primal", "kernel", "dual"])
@pytest.mark.parametrize("solver", ["native", "clarabel", "ecos", "scs", "osqp", "highs"])
def test_a_numerically_singular_matrix_is_ordinary(solver, form):
    rows = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    rows[:20] = rows[-20:]
    spec, y = {**SVM, "kernel": cl.RBFKernel(0.5)}, rows[:, 0] * rows[:, 1] > 0
    model, peer = (
        fit(spec, rows, y, solver=solver, form=form),
        SVC(gamma=0.5, tol=1e-8).fit(rows, y),
    )
    assert model.decision_function(rows) == pytest.approx(peer.decision_function(rows), abs=1e-2)
    assert len(model.support) < 1.1 * len(peer.support_)


def test_conflicting_duplicates_are_infeasible_under_a_hard_margin():
    rows, y = data_for("hinge")
    with pytest.raises(cl.InfeasibleError, match="no hyperplane"):
        cl.solve({"loss": "hard_margin", "regularizer": "l2", "kernel": "rbf"}, rows, y)


def test_a_spoilt_kernel_model_fails_verification():
    spec, (rows, y) = {**SVM, "kernel": "rbf"}, data_for("hinge")
    model, compiled = fit(spec, rows, y), cl.compile(spec, rows, y)
    assert (
        cl.compile({**spec, "kernel": cl.RBFKernel(3)}, rows, y).verify(model).status
        == "inaccurate"
    )
    model.dual_coef[0] *= 1.01
    assert compiled.verify(model).status == "inaccurate"
