"""RRWM and RRWHM on arrays: check the problem, then hand it to the shared walk."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from colmap_plugins.errors import InputError
from colmap_plugins.kernels import kernel
from colmap_plugins.refinement import checks
from colmap_plugins.refinement.walk import reweighted_walk

# Weights this far below the largest count as 0: subnormal products are slow on many processors.
_NEGLIGIBLE = 1e-20
_NO_WEIGHTS = np.empty(0, np.float32)
_NO_EDGES = np.empty((0, 2), np.int32)
_NO_TRIPLES = np.empty((0, 3), np.int32)
# Peak use of a candidate between checking and discretisation.
_BYTES_PER_CANDIDATE = 150


@dataclass(frozen=True)
class WalkOptions:
    """The keyword arguments that every solver accepts. `reweighted_walk` explains them."""

    alpha: float = 0.2
    beta: float = 30.0
    max_iterations: int = 50
    max_sweeps: int = 100
    tolerance: float = 1e-4
    slack: float = 0.0

    def __post_init__(self) -> None:
        for name in ("alpha", "tolerance", "slack"):
            checks.check_range(name, getattr(self, name), 0, 1)
        checks.check_range("beta", self.beta, 0, 1000)
        for name in ("max_iterations", "max_sweeps"):
            count = getattr(self, name)
            if not isinstance(count, Integral) or int(count) < 1:
                raise InputError(f"{name} must be a positive integer, not {count!r}")


def all_pairs(num_left: int, num_right: int) -> np.ndarray:
    """Return every candidate match, (num_left * num_right, 2). Row i * num_right + j is (i, j)."""
    checks.check_range("num_left", num_left, 0, np.inf)
    checks.check_range("num_right", num_right, 0, np.inf)
    checks.check_memory(
        _BYTES_PER_CANDIDATE * int(num_left) * int(num_right),
        f"Matching all pairs of {num_left:,} and {num_right:,} nodes",
        "Give a few candidates for each node.",
    )
    return np.column_stack(np.divmod(np.arange(num_left * num_right), num_right))


def rrwm(affinity: ArrayLike | sparse.sparray, candidates: ArrayLike, **options: Any) -> np.ndarray:
    """Score candidate matches by reweighted random walks (Cho, Lee and Lee, ECCV 2010).

    Args:
        affinity: (M, M), dense or SciPy sparse, not negative: how well two candidates agree, with each
            one's own merit on the diagonal. Only its symmetric part counts, as in x^T W x. A constant
            diagonal prefers no candidate and would only hold the walker back, so it is ignored.
        candidates: (M, 2) integers: a node of the first graph and one of the second.
        options: Fields of `WalkOptions`.

    Returns:
        (M,) scores that sum to 1, for `greedy` or `hungarian`.
    """
    settings = WalkOptions(**options)
    nodes, num_left, num_right = checks.renumber_candidates(candidates)
    if sparse.issparse(affinity):
        edges, weights = _sparse_edges(sparse.coo_array(affinity), nodes)
    else:
        edges, weights = _NO_EDGES, _dense_weights(checks.as_numbers("affinity", affinity), nodes)
    return _walk(
        nodes, num_left, num_right, (_NO_WEIGHTS, edges, weights, _NO_TRIPLES, _NO_WEIGHTS), settings
    )


def rrwhm(
    candidates: ArrayLike,
    *,
    unary: ArrayLike | None = None,
    edges: ArrayLike = (),
    edge_weights: ArrayLike = (),
    triples: ArrayLike = (),
    triple_weights: ArrayLike = (),
    order_weights: ArrayLike = (1, 1, 1),
    **options: Any,
) -> np.ndarray:
    """Score candidate matches by the same walk on a hypergraph (Lee, Cho and Lee, CVPR 2011).

    Args:
        candidates: (M, 2) integers: a node of the first graph and one of the second.
        unary: (M,) weights of single candidates.
        edges: (E, 2) rows of `candidates` that agree, in any order, with (E,) `edge_weights`.
        triples: (T, 3) rows of `candidates` that agree, in any order, with (T,) `triple_weights`.
        order_weights: The say of orders 1, 2 and 3, after each is divided by its largest degree.
        options: Fields of `WalkOptions`.

    Returns:
        (M,) scores that sum to 1, for `greedy` or `hungarian`.
    """
    settings = WalkOptions(**options)
    nodes, num_left, num_right = checks.renumber_candidates(candidates)
    count = len(nodes)
    shares = _relative(checks.as_weights("order_weights", order_weights, (3,)))
    own = _NO_WEIGHTS if unary is None else _relative(checks.as_weights("unary", unary, (count,)))
    terms = [own * shares[0]]
    for order, name, members, weights in (
        (2, "edge", edges, edge_weights),
        (3, "triple", triples, triple_weights),
    ):
        members = checks.as_indices(f"{name}s", members, (count,) * order)
        weights = checks.as_weights(f"{name}_weights", weights, (len(members),))
        usable = _are_compatible(members, nodes)
        members, weights = members[usable], _relative(weights[usable])
        degrees = np.bincount(members.ravel(), weights.repeat(order))
        terms += [members.astype(np.int32), weights * np.float32(shares[order - 1] / degrees.max(initial=1))]
    return _walk(nodes, num_left, num_right, tuple(terms), settings)


def _walk(
    nodes: np.ndarray, num_left: int, num_right: int, terms: tuple[np.ndarray, ...], options: WalkOptions
) -> np.ndarray:
    """Walk on `terms`, the kernel's five arrays. Candidates are equally likely if none has support."""
    # Fixed types, so that the kernel is compiled once.
    limits = int(options.max_iterations), int(options.max_sweeps), float(options.tolerance)
    settings = float(options.alpha), float(options.beta), *limits, float(options.slack)
    support = _walk_kernel((nodes, num_left, num_right, *terms, *settings))
    scores = support.astype(np.float64) if support.any() else np.ones(len(support))
    return scores / scores.sum()


@kernel
def _walk_kernel(arguments: tuple) -> np.ndarray:
    return reweighted_walk(*arguments)


def _relative(weights: np.ndarray) -> np.ndarray:
    """Divide by the largest weight, so that float32 holds them all."""
    relative = (weights / np.float64(weights.max(initial=0) or 1)).astype(np.float32)
    relative[relative < _NEGLIGIBLE] = 0
    return relative


def _are_compatible(members: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Which rows of two or three candidates could all be in one matching."""
    compatible = np.ones(len(members), bool)
    for side in nodes.T:
        ends = side[members.T]
        for position in range(len(ends)):
            compatible &= ends[position] != ends[position - 1]
    return compatible


def _sparse_edges(affinity: sparse.coo_array, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every stored entry becomes an undirected edge, which amounts to walking on W + W^T."""
    checks.check_shape("affinity", affinity.shape, (len(nodes), len(nodes)))
    weights = checks.as_weights("affinity", affinity.data, affinity.data.shape)
    edges = np.column_stack(affinity.coords).astype(np.int32, copy=False)
    usable = _are_compatible(edges, nodes)
    if not _is_constant(affinity.diagonal()):
        usable |= edges[:, 0] == edges[:, 1]
    return edges[usable], _relative(weights[usable])


def _dense_weights(affinity: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    count = len(nodes)
    checks.check_shape("affinity", affinity.shape, (count, count))
    ready = affinity.dtype in (np.float32, np.float64)
    checks.check_memory(
        count**2 * (4 if ready else 12), f"A dense affinity of {count:,} candidates", "Pass a sparse one."
    )
    affinity = checks.as_weights("affinity", affinity if ready else affinity.astype(float), (count, count))
    weights = np.empty((count, count), np.float32)
    _symmetrize(affinity, max(float(affinity.max(initial=0)), 1e-300), nodes, weights)
    if _is_constant(affinity.diagonal()):
        np.fill_diagonal(weights, 0)
    return weights


def _is_constant(values: np.ndarray) -> bool:
    return bool((values == values[:1]).all())


@kernel
def _symmetrize(affinity: np.ndarray, largest: float, nodes: np.ndarray, weights: np.ndarray) -> None:
    """Set weights to (W + W^T) / largest, and to 0 between candidates that share a node."""
    for a in range(len(nodes)):
        for b in range(len(nodes)):
            weight = affinity[a, b] / largest
            conflict = (nodes[a, 0] == nodes[b, 0]) != (nodes[a, 1] == nodes[b, 1])
            weights[a, b] = 0 if conflict or weight < _NEGLIGIBLE else weight
    for a in range(len(nodes)):
        for b in range(a + 1):
            weights[a, b] = weights[b, a] = weights[a, b] + weights[b, a]
