"""Each image's most similar images, found tile by tile, without an N x N matrix."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from colmap_plugins.kernels import kernel
from colmap_plugins.machine import parallel_map

_TILE_ROWS, _TILE_COLUMNS = 1024, 64  # the columns' signatures stay in the processor's cache
_MAX_EXACT_QUERIES = 5_000  # beyond it, comparing all with all outlasts building an inverted file
_NUM_PROBES = 32  # clusters searched for each query; a generous share, as a missed neighbour may be a bridge

Tile = tuple[np.ndarray, np.ndarray, bool]  # rows, columns, and whether the columns are queries too


class Similarity(Protocol):
    def __len__(self) -> int: ...

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...


class Vectors:
    """Cosine similarity of (N, D) vectors."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)

    def __len__(self) -> int:
        return len(self.vectors)

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.vectors[rows] @ self.vectors[columns].T


class Neighbors(NamedTuple):
    queries: np.ndarray  # (Q,)
    images: np.ndarray  # (Q, K) int32, the most similar first; -1 where there is none
    similarities: np.ndarray  # (Q, K) float32


def find_neighbors(
    similarity: Similarity,
    count: int,
    queries: np.ndarray,
    *,
    labels: np.ndarray | None = None,
    threads: int = 1,
) -> Neighbors:
    """The `count` nearest images of each of these distinct queries, among those of another label.

    The search is exact, except among many `Vectors`, where it probes an inverted file.
    """
    size = len(similarity)
    labels = np.arange(size) if labels is None else labels
    slots = np.full(size, len(queries))  # other images share a last row, which is full from the start
    slots[queries] = np.arange(len(queries))
    images = np.full((len(queries) + 1, count), -1, np.int32)
    similarities = np.full(images.shape, -np.inf, np.float32)
    similarities[-1] = np.inf
    if isinstance(similarity, Vectors) and len(queries) > _MAX_EXACT_QUERIES:
        tiles = _probed_tiles(similarity, slots < len(queries), seed=count)  # a second search errs elsewhere
    else:
        ordered = queries[np.argsort(labels[queries], kind="stable")]
        others = np.flatnonzero(slots == len(queries))
        tiles = itertools.chain(_upper_tiles(ordered), _all_tiles(ordered, others, False))
    mixed = (tile for tile in tiles if np.ptp(np.r_[labels[tile[0]], labels[tile[1]]]))
    for (rows, columns, is_mirrored), block in parallel_map(
        lambda t: (t, similarity.block(*t[:2])), mixed, threads
    ):
        _keep_best(rows, columns, block, is_mirrored, labels, slots, images, similarities)
    return Neighbors(queries, images[:-1], similarities[:-1])


def _all_tiles(rows: np.ndarray, columns: np.ndarray, is_mirrored: bool) -> Iterator[Tile]:
    for top in range(0, len(rows), _TILE_ROWS):
        for left in range(0, len(columns), _TILE_COLUMNS):
            yield rows[top : top + _TILE_ROWS], columns[left : left + _TILE_COLUMNS], is_mirrored


def _upper_tiles(order: np.ndarray) -> Iterator[Tile]:
    for start in range(0, len(order), _TILE_COLUMNS):
        columns = order[start : start + _TILE_COLUMNS]
        yield from _all_tiles(order[:start], columns, True)
        yield columns, columns, False


def _probed_tiles(similarity: Vectors, is_query: np.ndarray, seed: int) -> Iterator[Tile]:
    """Each vector meets the members of the clusters nearest to it."""
    from sklearn.cluster import KMeans

    vectors = similarity.vectors
    count = int(np.sqrt(len(vectors)))
    sample = vectors[np.random.default_rng(seed).permutation(len(vectors))[: 40 * count]]
    centres = Vectors(
        KMeans(count, init="random", n_init=1, max_iter=8, random_state=0).fit(sample).cluster_centers_
    )
    parts = np.array_split(vectors, count)
    probes = np.vstack(
        [np.argsort(part @ -centres.vectors.T, axis=1)[:, :_NUM_PROBES].copy() for part in parts]
    )
    for cluster in range(count):
        rows = np.flatnonzero(probes == cluster) // _NUM_PROBES
        members = np.flatnonzero(probes[:, 0] == cluster)
        rows = rows[is_query[rows]]
        for top in range(0, len(rows) if len(members) else 0, _TILE_ROWS):
            yield rows[top : top + _TILE_ROWS], members, False


@kernel
def _keep_best(
    rows: np.ndarray,
    columns: np.ndarray,
    block: np.ndarray,
    is_mirrored: bool,
    labels: np.ndarray,
    slots: np.ndarray,
    images: np.ndarray,
    similarities: np.ndarray,
) -> None:
    last = images.shape[1] - 1
    for r in range(len(rows)):
        for c in range(len(columns)):
            query, found, value = rows[r], columns[c], block[r, c]
            for _ in range(1 + is_mirrored):
                slot = slots[query]
                if value > similarities[slot, last] and labels[query] != labels[found]:
                    at = last
                    while at and value > similarities[slot, at - 1]:
                        images[slot, at] = images[slot, at - 1]
                        similarities[slot, at] = similarities[slot, at - 1]
                        at -= 1
                    images[slot, at], similarities[slot, at] = found, value
                query, found = found, query
