"""An extremely randomised clustering forest over correspondences (Nowak and Jurie, CVPR 2007).

A correspondence is two descriptors and a few geometric numbers. The trees quantise it, and an image
pair is described by the set of leaves that its correspondences reach.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from colmap_plugins.errors import InputError
from colmap_plugins.similarity.trees import NUM_SIDES, grow_tree, reach_leaves


@dataclass(frozen=True, eq=False)
class Forest:
    """T trees with N tests and N + T leaves in all. A link is a test's index, or ~i for leaf i."""

    widths: np.ndarray  # (2,) int64: D, the length of a descriptor, and G, of a geometry
    roots: np.ndarray  # (T,) int32 links
    children: np.ndarray  # (N, 2) int32 links: outside the box, inside it
    columns: np.ndarray  # (N, 4) uint32: a descriptor dimension, then three geometry columns
    bounds: np.ndarray  # (N, 4, 2) float32: the lowest and highest value inside

    def __post_init__(self) -> None:
        num_tests = self.children.size // 2
        layout = {
            "widths": (np.int64, (2,)),
            "roots": (np.int32, (max(self.roots.size, 1),)),
            "children": (np.int32, (num_tests, 2)),
            "columns": (np.uint32, (num_tests, NUM_SIDES)),
            "bounds": (np.float32, (num_tests, NUM_SIDES, 2)),
        }
        for name, (dtype, shape) in layout.items():
            array = getattr(self, name)
            if array.dtype != dtype or array.shape != shape:
                raise InputError(
                    f"the forest's {name} should be {np.dtype(dtype)} of shape {shape}, "
                    f"not {array.dtype} of shape {array.shape}"
                )
        links = np.concatenate([self.roots, self.children.ravel()])
        if not np.array_equal(np.sort(links), np.arange(-self.num_leaves, num_tests)):
            raise InputError("the forest is damaged: every test and leaf must be linked exactly once")
        if ((self.children >= 0) & (self.children <= np.arange(num_tests)[:, None])).any():
            raise InputError("the forest is damaged: a test links back to an earlier one")
        if (self.columns >= np.repeat(self.widths, [1, NUM_SIDES - 1])).any():
            raise InputError("the forest is damaged: a test reads a column that does not exist")
        if not (self.bounds[..., 0] <= self.bounds[..., 1]).all():
            raise InputError("the forest is damaged: a test's bounds are out of order")

    @property
    def num_leaves(self) -> int:
        return len(self.children) + len(self.roots)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The forest as keyword arguments for `np.savez`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Check and rebuild a saved forest. Other entries in `arrays` are ignored."""
        names = [field.name for field in fields(cls)]
        if missing := [name for name in names if name not in arrays]:
            raise InputError(f"the forest is incomplete: it lacks {', '.join(missing)}")
        return cls(*(np.array(arrays[name], order="C") for name in names))

    def leaf_vectors(
        self, appearance1: np.ndarray, appearance2: np.ndarray, geometry: np.ndarray, offsets: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """The binary vectors of P image pairs; pair p owns correspondences offsets[p]:offsets[p + 1].

        Returns the `indices` and `indptr` of a (P, num_leaves) CSR matrix. Rows are not sorted.
        """
        counts, indices = self._walk(appearance1, appearance2, geometry, offsets, np.empty(0))
        indptr = np.concatenate([[0], counts.cumsum()]).astype(np.int64)
        return indices[: indptr[-1]].copy(), indptr

    def weighted_sums(
        self,
        appearance1: np.ndarray,
        appearance2: np.ndarray,
        geometry: np.ndarray,
        offsets: ArrayLike,
        weights: ArrayLike,
    ) -> np.ndarray:
        """`leaf_vectors` times `weights` (num_leaves,), as (P,) float64, without storing the vectors."""
        weights = np.ascontiguousarray(weights, np.float64)
        if weights.shape != (self.num_leaves,):
            raise InputError(f"the forest has {self.num_leaves} leaves, but the weights are {weights.shape}")
        return self._walk(appearance1, appearance2, geometry, offsets, weights)[0]

    def _walk(
        self,
        appearance1: np.ndarray,
        appearance2: np.ndarray,
        geometry: np.ndarray,
        offsets: ArrayLike,
        weights: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        data = _correspondences(appearance1, appearance2, geometry)
        widths = [appearance1.shape[1], geometry.shape[1]]
        if widths != self.widths.tolist():
            raise InputError(
                f"the forest was grown on descriptors and geometry of lengths {self.widths.tolist()}, "
                f"not {widths}"
            )
        offsets = np.ascontiguousarray(offsets, np.int64)
        if (
            offsets.ndim != 1
            or offsets[:1].tolist() != [0]
            or offsets[-1] != len(geometry)
            or (offsets[1:] < offsets[:-1]).any()
        ):
            raise InputError(f"offsets must rise from 0 to the {len(geometry)} correspondences")
        trees = self.roots, self.children, self.columns, self.bounds
        walkers = np.empty((3, np.diff(offsets).max(initial=0)), np.int32)
        last_pair = np.full(self.num_leaves, -1, np.int32)
        results = np.empty(len(offsets) - 1)
        indices = np.empty(0 if len(weights) else len(geometry) * len(self.roots), np.int32)
        reach_leaves(*trees, *data, offsets, walkers, last_pair, weights, results, indices)
        return results, indices


def grow_forest(
    appearance1: np.ndarray,
    appearance2: np.ndarray,
    geometry: np.ndarray,
    labels: ArrayLike,
    *,
    num_trees: int = 5,
    num_tests: int = 32,
    max_depth: int | None = None,
    min_leaf_size: int = 1,
    samples_per_tree: int | None = None,
    samples_per_test: int = 256,
    appearance_splits: bool = True,
    geometry_splits: bool = True,
    seed: int = 0,
) -> Forest:
    """Grow trees on K correspondences: (K, D) uint8 twice, (K, G) float32, and (K,) true for "same".

    Each node draws `num_tests` random tests and keeps the one of highest information gain, estimated on
    at most `samples_per_test` of its correspondences. An appearance test asks whether both descriptors
    lie above a threshold in one dimension, or both below. A geometry test asks the same of one to three
    geometry columns. Each tree sees its own `samples_per_tree` correspondences, or all of them.
    """
    data = _correspondences(appearance1, appearance2, geometry)
    same = np.ascontiguousarray(labels, bool)
    if same.shape != (len(geometry),):
        raise InputError(f"there are {len(geometry)} correspondences, but the labels are {same.shape}")
    if same.all() or not same.any():
        raise InputError("a forest needs correspondences of both classes, same and different")
    if not (appearance_splits or geometry_splits):
        raise InputError("a forest needs appearance splits, geometry splits or both")
    limits = {
        "num_trees": num_trees,
        "num_tests": num_tests,
        "max_depth": len(same) if max_depth is None else max_depth,
        "min_leaf_size": min_leaf_size,
        "samples_per_tree": len(same) if samples_per_tree is None else samples_per_tree,
        "samples_per_test": samples_per_test,
    }
    for name, value in limits.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise InputError(f"{name} must be a positive integer, not {value!r}")

    size = min(limits["samples_per_tree"], len(same))
    counts = np.arange(min(samples_per_test, size) + 1)
    n_log_n = counts * np.log(np.maximum(counts, 1))
    geometry_share = 0.5 if appearance_splits and geometry_splits else float(geometry_splits)
    settings = int(num_tests), int(limits["max_depth"]), int(min_leaf_size)
    capacity = size // min_leaf_size + 1
    roots, trees, first_test = [], [], 0
    for tree, random in enumerate(np.random.default_rng(seed).spawn(num_trees)):
        rows = random.permutation(len(same))[:size].astype(np.uint32)
        children = np.full((capacity, 2), -1, np.int32)
        columns = np.zeros((capacity, NUM_SIDES), np.uint32)
        bounds = np.zeros((capacity, NUM_SIDES, 2), np.float32)
        state = random.integers(2**64, size=1, dtype=np.uint64)
        scratch = np.empty_like(rows), np.empty((2 * capacity, 4), np.int64)
        count = grow_tree(
            *data, same, rows, n_log_n, state, *scratch, children, columns, bounds, *settings, geometry_share
        )

        children, first_leaf = children[:count].copy(), first_test + tree
        is_leaf = children < 0
        children[is_leaf] = ~(first_leaf + np.arange(is_leaf.sum()))
        children[~is_leaf] += first_test
        roots.append(first_test if count else ~first_leaf)
        trees.append((children, columns[:count].copy(), bounds[:count].copy()))
        first_test += count
    widths = np.array([appearance1.shape[1], geometry.shape[1]], np.int64)
    return Forest(widths, np.array(roots, np.int32), *map(np.concatenate, zip(*trees, strict=True)))


def _correspondences(
    appearance1: np.ndarray, appearance2: np.ndarray, geometry: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    arrays = appearance1, appearance2, geometry
    if (
        [array.dtype for array in arrays] != [np.uint8, np.uint8, np.float32]
        or any(array.ndim != 2 or array.shape[1] == 0 for array in arrays)
        or appearance1.shape != appearance2.shape
        or len(appearance1) != len(geometry)
    ):
        found = ", ".join(f"{array.shape} {array.dtype}" for array in arrays)
        raise InputError(f"correspondences must be (K, D) uint8 twice and (K, G) float32, not {found}")
    if not np.isfinite(geometry).all():
        raise InputError("the geometry of a correspondence is not finite")
    return (
        np.ascontiguousarray(appearance1),
        np.ascontiguousarray(appearance2),
        np.ascontiguousarray(geometry),
    )
