"""The walk against a plain NumPy statement of the papers, and the discretisers against brute force."""

import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from colmap_plugins.errors import InputError
from colmap_plugins.refinement import all_pairs, greedy, hungarian, rrwhm, rrwm

quick = settings(max_examples=40, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)
sizes = st.integers(1, 5)


def share_a_node(candidates):
    return (candidates[:, None] == candidates).any(axis=2)


def reference_walk(step, num_left, num_right, iterations, beta):
    """The papers' loop, for num_left <= num_right. The last row is the dummy node."""
    belief = np.ones(num_left * num_right)
    for _ in range(iterations):
        walked = step(belief / belief.max())
        walked /= walked.sum()
        jump = np.exp(beta * walked / walked.max()).reshape(num_left, num_right)
        jump = np.vstack([jump, np.ones(num_right)])
        masses = np.append(np.ones(num_left), num_right - num_left)
        for _ in range(300):
            jump *= (masses / jump.sum(axis=1).clip(min=1e-300))[:, None]
            jump /= jump.sum(axis=0)
        belief = 0.2 * walked + 0.8 * jump[:-1].ravel() / num_left
    return walked


def planted_problem(rng, num_left, num_right, inliers):
    candidates = all_pairs(num_left, num_right)
    truth = np.column_stack([np.arange(inliers), rng.permutation(num_right)[:inliers]])
    affinity = rng.random((len(candidates),) * 2) ** 4
    rows = truth @ (num_right, 1)
    affinity[np.ix_(rows, rows)] = 1
    np.fill_diagonal(affinity, 0)
    return affinity, candidates, truth


@pytest.mark.parametrize("shape", [(5, 5), (4, 7)])
@pytest.mark.parametrize("iterations", [1, 2, 6])
def test_rrwm_follows_the_paper(shape, iterations):
    affinity, candidates, _ = planted_problem(np.random.default_rng(0), *shape, 4)
    matrix = np.where(share_a_node(candidates), 0, affinity + affinity.T)
    expected = reference_walk(lambda belief: matrix @ belief, *shape, iterations, beta=5)
    scores = rrwm(affinity, candidates, beta=5, max_iterations=iterations, tolerance=0)
    np.testing.assert_allclose(scores, expected, rtol=0.02)


def test_rrwhm_follows_the_paper_on_mixed_orders():
    rng = np.random.default_rng(0)
    candidates = all_pairs(4, 5)
    compatible = ~share_a_node(candidates)
    unary, problem, tensors = rng.random(20), {}, []
    for order, name in ((2, "edge"), (3, "triple")):
        members = np.array(list(itertools.combinations(range(20), order)))
        weights = rng.random(len(members)) ** 8
        problem |= {f"{name}s": members, f"{name}_weights": weights}
        tensor = np.zeros((20,) * order)
        for row, weight in zip(members, weights, strict=True):
            if all(compatible[pair] for pair in itertools.combinations(row, 2)):
                for index in itertools.permutations(row):
                    tensor[index] = weight
        tensors.append(tensor / tensor.reshape(20, -1).sum(axis=1).max())

    def step(x):
        return 0.1 * unary / unary.max() + tensors[0] @ x + 3 * tensors[1] @ x @ x

    scores = rrwhm(candidates, unary=unary, **problem, order_weights=(0.1, 1, 3), beta=5, max_iterations=4)
    np.testing.assert_allclose(scores, reference_walk(step, 4, 5, 4, beta=5), rtol=0.02)


@pytest.mark.parametrize("shape", [(12, 12), (10, 16), (16, 10)])
@pytest.mark.parametrize("discretize", [greedy, hungarian])
def test_finds_the_inliers_among_outliers(shape, discretize):
    affinity, candidates, truth = planted_problem(np.random.default_rng(1), *shape, 8)
    assert discretize(rrwm(affinity, candidates), candidates, 0.75).tolist() == truth.tolist()


@quick
@given(seeds, sizes, sizes, st.sampled_from([1e-200, 1, 1e200]), st.sampled_from([0, 0.3]))
def test_storage_units_order_and_node_numbers_change_nothing(seed, num_left, num_right, unit, slack):
    rng = np.random.default_rng(seed)
    candidates = all_pairs(num_left, num_right)
    affinity = rng.random((len(candidates),) * 2) * (rng.random((len(candidates),) * 2) < 0.7)
    order = rng.permutation(len(candidates))
    options = {"max_iterations": 3, "slack": slack}
    expected = rrwm(affinity, candidates, **options)
    assert expected.sum() == pytest.approx(1)
    for store in (np.asarray, sparse.csr_matrix):
        shuffled = store(unit * affinity[np.ix_(order, order)])
        scores = rrwm(shuffled, 10**12 * candidates[order], **options)
        np.testing.assert_allclose(scores, expected[order], atol=1e-3)


def test_the_diagonal_counts_unless_it_is_constant():
    affinity, candidates, _ = planted_problem(np.random.default_rng(2), 4, 4, 3)
    np.testing.assert_allclose(rrwm(affinity + np.eye(16), candidates), rrwm(affinity, candidates), atol=1e-6)
    scores = rrwm(np.diag([1, 5, 5, 1]), all_pairs(2, 2))
    assert greedy(scores, all_pairs(2, 2)).tolist() == [[0, 1], [1, 0]]


def test_slack_lets_a_weak_candidate_lose_to_staying_unmatched():
    candidates = np.column_stack([np.arange(6)] * 2)
    affinity = np.zeros((6, 6))
    affinity[:4, :4], affinity[4:, 4:] = 1, 0.5
    np.fill_diagonal(affinity, 0)
    assert rrwm(affinity, candidates, slack=0.4)[5] < 0.1 * rrwm(affinity, candidates)[5]


@pytest.mark.parametrize("options", [{"beta": 1000}, {"beta": 1000, "slack": 1}, {"alpha": 1}, {"alpha": 0}])
def test_extreme_options_give_finite_scores(options):
    affinity, candidates, _ = planted_problem(np.random.default_rng(3), 5, 9, 4)
    listed = np.random.default_rng(3).random(45) < 0.4
    scores = rrwm(affinity[np.ix_(listed, listed)], candidates[listed], max_sweeps=1000, **options)
    assert scores.sum() == pytest.approx(1) and np.ptp(scores) > 0


@quick
@given(seeds, st.integers(1, 3), st.integers(1, 4))
def test_discretizers_against_brute_force(seed, num_left, num_right):
    rng = np.random.default_rng(seed)
    candidates = rng.permutation(all_pairs(num_left, num_right))[:9]
    table = rng.integers(0, 5, (num_left, num_right))
    scores = table[tuple(candidates.T)]
    best = max(
        scores[list(rows)].sum()
        for size in range(1, 4)
        for rows in itertools.combinations(range(len(candidates)), size)
        if share_a_node(candidates[list(rows)]).sum() == size
    )
    for discretize, least in ((hungarian, best), (greedy, best / 2)):
        matches = discretize(scores, candidates)
        assert share_a_node(matches).sum() == len(matches)
        assert least <= table[tuple(matches.T)].sum() <= best
        assert table[tuple(matches.T)].all()


def test_greedy_takes_the_best_first_and_hungarian_the_best_total():
    scores, candidates = [10, 9, 9, 1], all_pairs(2, 2)
    assert greedy(scores, candidates).tolist() == [[0, 0], [1, 1]]
    assert hungarian(scores, candidates).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("discretize", [greedy, hungarian])
def test_empty_and_single_problems(discretize):
    for scores in (rrwm(np.empty((0, 0)), []), rrwm(sparse.csr_array((0, 0)), []), rrwhm([])):
        assert discretize(scores, []).shape == (0, 2)
    for scores in (rrwm([[0]], [[3, 4]]), rrwhm([[3, 4]])):
        assert discretize(scores, [[3, 4]]).tolist() == [[3, 4]]


PAIRS = [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rrwm([[0, -1], [1, 0]], PAIRS), "affinity must not be negative"),
        (lambda: rrwm([[0, np.nan], [1, 0]], PAIRS), "affinity holds NaN"),
        (lambda: rrwm(sparse.csr_array([[0, np.inf], [1, 0]]), PAIRS), "affinity holds NaN or infinity"),
        (lambda: rrwm(sparse.eye_array(3), PAIRS), "affinity must have shape"),
        (lambda: rrwm(np.ones((2, 3)), PAIRS), "affinity must have shape"),
        (lambda: rrwm([[0, 1], [1]], PAIRS), "affinity is not a rectangular"),
        (lambda: rrwm("text", PAIRS), "affinity must hold real numbers"),
        (lambda: rrwm(np.eye(2), [0, 1]), "candidates must have shape"),
        (lambda: rrwm(np.eye(2), [[0, 0], [1, -1]]), "candidates holds the negative"),
        (lambda: rrwm(np.eye(2), [[0, 0], [1, 0.5]]), "candidates must hold integer"),
        (lambda: rrwm(np.eye(2), [[1, 2], [1, 2]]), r"candidates lists \[1, 2\] more than once"),
        (lambda: rrwm(np.eye(2), PAIRS, alpha=np.nan), "alpha"),
        (lambda: rrwm(np.eye(2), PAIRS, max_sweeps=0), "max_sweeps"),
        (lambda: rrwhm(PAIRS, unary=[1]), "unary must have shape"),
        (lambda: rrwhm(PAIRS, edges=[[0, 1]]), "edge_weights must have shape"),
        (lambda: rrwhm(PAIRS, triples=[[0, 1, 2]], triple_weights=[1]), "triples holds the index 2"),
        (lambda: greedy([1, np.nan], PAIRS), "scores holds NaN"),
        (lambda: hungarian([1, 1], PAIRS, 2), "min_score"),
        (lambda: all_pairs(10**6, 10**6), "GB of memory"),
    ],
)
def test_bad_input_names_the_argument(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_huge_dense_problem_is_refused_before_it_allocates():
    candidates = all_pairs(1000, 1000)
    tracemalloc.start()
    with pytest.raises(InputError, match="dense affinity of 1,000,000 candidates"):
        rrwm(np.broadcast_to(1.0, (10**6, 10**6)), candidates)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200e6


def test_the_kernels_load_without_sparse_matrices_or_networkx():
    code = "import sys; from colmap_plugins.refinement import walk; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy.sparse", "networkx"} & set(modules)
