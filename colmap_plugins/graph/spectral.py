"""How firmly a component holds together, from the second eigenvector of its normalized Laplacian."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg
from threadpoolctl import ThreadpoolController

from colmap_plugins.errors import InputError
from colmap_plugins.graph.links import Links

_MAX_DENSE_SIZE = 200  # images; up to here a dense solver is quick, and cannot fail to converge
_TOLERANCE = 1e-8  # a long chain's eigenvalues are tiny and close, so a looser one mixes their vectors


class Cut(NamedTuple):
    images: list[str]  # the smaller side
    links: list[tuple[str, str]]  # those that cross, strongest first
    inliers: int  # over those links
    conductance: float  # those inliers, as a share of all inliers on the side that has fewer
    algebraic_connectivity: float


def algebraic_connectivity(graph: nx.Graph, images: Iterable[str] | None = None) -> float:
    """From 0 (split) to 2: the second eigenvalue of the normalized Laplacian, weighted by inliers."""
    links = Links.of(graph, images)
    return _fiedler(links)[0] if _is_connected(links) else 0.0


def weakest_cut(graph: nx.Graph, images: Iterable[str] | None = None) -> Cut:
    """Where a connected graph, or these connected images of it, would most easily fall in two.

    This is the cut of least conductance along the Fiedler vector (Shi and Malik, PAMI 2000).
    """
    links = Links.of(graph, images)
    if not _is_connected(links):
        raise InputError("a weakest cut needs two or more connected images; pass one of the components")
    size = len(links.names)
    connectivity, vector = _fiedler(links)
    places = np.argsort(np.argsort(vector))
    first, last = np.sort(places[links.ends], axis=1).T
    opened, closed = (np.bincount(end, links.inliers, size).cumsum()[:-1] for end in (first, last))
    crossing, volume = opened - closed, opened + closed
    conductance = crossing / np.minimum(volume, 2 * links.inliers.sum() - volume)
    best = conductance.argmin()
    side = places <= best if 2 * (best + 1) <= size else places > best
    cut = links.select((first <= best) & (best < last))
    return Cut(
        [links.names[node] for node in np.flatnonzero(side)],
        cut.select(np.argsort(-cut.inliers, kind="stable")).named_pairs(),
        int(crossing[best]),
        float(conductance[best]),
        connectivity,
    )


def _is_connected(links: Links) -> bool:
    return len(links.names) > 1 and csgraph.connected_components(links.matrix(links.inliers))[0] == 1


@ThreadpoolController().wrap(limits=1)  # on many small products, BLAS threads only spin
def _fiedler(links: Links) -> tuple[float, np.ndarray]:
    laplacian, root_degrees = csgraph.laplacian(links.matrix(links.inliers), normed=True, return_diag=True)
    if len(links.names) <= _MAX_DENSE_SIZE:
        values, vectors = np.linalg.eigh(laplacian.toarray())
        value, vector = values[1], vectors[:, 1]
    else:
        value, vector = _second_eigenpair(laplacian.tocsc(), root_degrees)
    return float(value), vector / root_degrees


def _second_eigenpair(laplacian: sparse.csc_array, first_vector: np.ndarray) -> tuple[float, np.ndarray]:
    """LOBPCG converges unaided on tangled graphs. Long, thin ones need a factorization, and it is cheap."""
    size = len(first_vector)
    solve = partial(linalg.lobpcg, laplacian, Y=first_vector[:, None], largest=False, tol=_TOLERANCE)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about stopping at maxiter
        values, vectors = solve(np.random.default_rng(0).random((size, 1)), maxiter=min(size, 2000))
        if np.linalg.norm(laplacian @ vectors - values * vectors) > _TOLERANCE:
            definite = laplacian + 1e-9 * sparse.eye_array(size)
            factors = linalg.spilu(
                definite, drop_tol=1e-3, fill_factor=3, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0
            )
            values, vectors = solve(vectors, M=factors.solve, maxiter=500)
    return values[0], vectors[:, 0]
