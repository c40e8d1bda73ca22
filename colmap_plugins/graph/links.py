"""A graph's edges as arrays, for the analyses that run in SciPy."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from colmap_plugins.kernels.pairs import places_by_strength


class Links(NamedTuple):
    names: list[str]
    ends: np.ndarray  # (E, 2) indices into names, the smaller first
    inliers: np.ndarray  # (E,) at least 1

    @classmethod
    def of(cls, graph: nx.Graph, names: Iterable[str] | None = None) -> Self:
        """The edges among these images, or among all."""
        index = {name: number for number, name in enumerate(graph if names is None else names)}
        values = (
            value
            for name, first in index.items()
            for neighbor, edge in graph.adj[name].items()
            if (second := index.get(neighbor, -1)) > first
            for value in (first, second, edge["inliers"])
        )
        rows = np.fromiter(values, np.int64).reshape(-1, 3)
        return cls(list(index), rows[:, :2], np.maximum(rows[:, 2], 1))

    def select(self, rows: np.ndarray) -> "Links":
        return Links(self.names, self.ends[rows], self.inliers[rows])

    def named_pairs(self) -> list[tuple[str, str]]:
        return [(self.names[first], self.names[second]) for first, second in self.ends.tolist()]

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """The symmetric matrix that holds one value for each edge."""
        shape = len(self.names), len(self.names)
        upper = sparse.csr_array((values.astype(float), tuple(self.ends.T.astype(np.int32))), shape)
        return upper + upper.T

    def in_spanning_tree(self) -> np.ndarray:
        """(E,) bool: the edges of a maximum spanning forest."""
        order = np.argsort(-self.inliers, kind="stable")
        # Weighing each edge by its rank breaks ties, and tells which edge a tree entry was.
        tree = csgraph.minimum_spanning_tree(self.select(order).matrix(np.arange(1, len(order) + 1)))
        chosen = np.zeros(len(order), bool)
        chosen[order[tree.data.astype(int) - 1]] = True
        return chosen

    def ranks(self) -> np.ndarray:
        """(E,) each edge's better place among the edges of its two images, from 1; 0 in the spanning tree.

        Keeping the edges up to any rank thins the graph without splitting it.
        """
        return np.where(
            self.in_spanning_tree(), 0, 1 + places_by_strength(self.ends, self.inliers).min(axis=1)
        )
