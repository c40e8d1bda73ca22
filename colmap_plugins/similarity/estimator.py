"""A similarity for objects never seen before, learned from image pairs (Nowak and Jurie, CVPR 2007)."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import LinearSVC
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from colmap_plugins.errors import InputError
from colmap_plugins.similarity.forest import grow_forest
from colmap_plugins.similarity.patches import LEVEL_SIDES, Level, build_pyramid, correspond, sample_patches

MIN_PAIRS_PER_CLASS = 5  # Fewer cannot both grow the trees and weigh their leaves.
MAX_TRAINING_PAIRS = 100_000  # Memory grows with them, and the paper needs only thousands.
_MIN_IMAGE_SIDE = 8  # Pixels. A smaller image does not hold one patch.
_CACHED_PYRAMIDS = 1024  # About 150 kB each, so the cache stays near 150 MB.

Correspondences = tuple[np.ndarray, np.ndarray, np.ndarray]


class PairSimilarity(ClassifierMixin, BaseEstimator):
    """Tells whether two roughly aligned images show the same object.

    A sample is a pair of uint8 images of any size: (H, W) grey, or (H, W, 3) RGB. Its label is
    True, 1 or "same", or else False, 0, -1 or "different". Scores do not depend on a pair's order.

    Args:
        colour: Describe patches by their colours as well. Otherwise images are turned grey.
        num_patches: Patches taken from each image of a pair and looked for in the other.
        num_trees: Trees in the forest.
        num_tests: Random tests tried at each node.
        min_leaf_size: The fewest training patch pairs in a leaf.
        samples_per_tree: Patch pairs that each tree is grown on.
        appearance_splits: Let nodes test one dimension of both patches' descriptors.
        geometry_splits: Let nodes test where a patch and its match lie.
        residuals: Let geometry splits also test how well the two patches fit each other.
        C: The linear SVM's inverse regularisation.
        random_state: Seeds the patches, the forest and the SVM.

    Attributes:
        classes_: The labels for "different" and "same".
        forest_: The forest that quantises patch pairs.
        patches_: The patches compared in every pair.
        coef_: Each leaf's weight.
        intercept_: The score of a pair that reaches no leaf.
    """

    def __init__(
        self,
        *,
        colour: bool = True,
        num_patches: int = 400,
        num_trees: int = 16,
        num_tests: int = 32,
        min_leaf_size: int = 100,
        samples_per_tree: int = 100_000,
        appearance_splits: bool = True,
        geometry_splits: bool = True,
        residuals: bool = True,
        C: float = 0.001,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.colour = colour
        self.num_patches = num_patches
        self.num_trees = num_trees
        self.num_tests = num_tests
        self.min_leaf_size = min_leaf_size
        self.samples_per_tree = samples_per_tree
        self.appearance_splits = appearance_splits
        self.geometry_splits = geometry_splits
        self.residuals = residuals
        self.C = C
        self.random_state = random_state

    def fit(self, X: Iterable, y: ArrayLike) -> Self:
        """Learn from the image pairs `X` and their labels `y`."""
        for name in "num_patches", "samples_per_tree":
            if not isinstance(value := getattr(self, name), int | np.integer) or value < 1:
                raise InputError(f"{name} must be a positive integer, not {value!r}")
        images, pairs = _index_pairs(X)
        classes, same = _check_labels(y, len(pairs))
        seed = check_random_state(self.random_state).randint(2**31)
        random, pyramid = np.random.default_rng(seed), self._pyramids(images)

        # Patches are fresh for each pair, and twice what a tree takes, so that the trees differ.
        count = max(self.samples_per_tree // len(pairs), len(LEVEL_SIDES))
        samples = [
            correspond(pyramid(i), pyramid(j), sample_patches(count, random), self.residuals)
            for i, j in pairs
        ]
        appearance1, appearance2, geometry = map(np.concatenate, zip(*samples, strict=True))
        self.forest_ = grow_forest(
            appearance1,
            appearance2,
            geometry,
            np.repeat(same, len(geometry) // len(pairs)),
            num_trees=self.num_trees,
            num_tests=self.num_tests,
            min_leaf_size=self.min_leaf_size,
            samples_per_tree=self.samples_per_tree,
            appearance_splits=self.appearance_splits,
            geometry_splits=self.geometry_splits,
            seed=seed,
        )
        # One set of patches from here on, so that a pair's score depends on that pair alone.
        self.patches_ = sample_patches(self.num_patches, random)
        svm = LinearSVC(C=self.C, class_weight="balanced", tol=0.01, random_state=seed)
        svm.fit(self._leaf_vectors(pyramid, pairs), same)
        self.classes_, self.coef_, self.intercept_ = classes, svm.coef_[0], svm.intercept_[0]
        return self

    def decision_function(self, X: Iterable) -> np.ndarray:
        """Each pair's similarity. Above zero means "same"."""
        return self._scores(*_index_pairs(X))

    def predict(self, X: Iterable) -> np.ndarray:
        """Each pair's label."""
        same = self.decision_function(X) > 0
        return self.classes_[same.astype(int)]

    def leaf_vectors(self, X: Iterable) -> csr_matrix:
        """(pairs, leaves), with a one for every leaf that any of a pair's patch pairs reaches."""
        check_is_fitted(self, "coef_")
        images, pairs = _index_pairs(X)
        return self._leaf_vectors(self._pyramids(images), pairs)

    def similarity_matrix(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """The symmetric (N, N) similarities of N images."""
        images = [_check_image(image, f"image {index}") for index, image in enumerate(images)]
        scores = self._scores(images, combinations_with_replacement(range(len(images)), 2))
        matrix, upper = np.empty((len(images), len(images))), np.triu_indices(len(images))
        matrix[upper] = matrix.T[upper] = scores
        return matrix

    def _pyramids(self, images: list[np.ndarray]) -> Callable[[int], list[Level]]:
        return lru_cache(_CACHED_PYRAMIDS)(lambda index: build_pyramid(images[index], self.colour))

    def _correspondences(
        self, pyramid: Callable[[int], list[Level]], pairs: Iterable[tuple[int, int]]
    ) -> Iterator[Correspondences]:
        return (correspond(pyramid(i), pyramid(j), self.patches_, self.residuals) for i, j in pairs)

    def _leaf_vectors(
        self, pyramid: Callable[[int], list[Level]], pairs: list[tuple[int, int]]
    ) -> csr_matrix:
        rows = [
            np.sort(self.forest_.leaf_vectors(*data, [0, len(data[0])])[0])
            for data in self._correspondences(pyramid, pairs)
        ]
        indptr = np.cumsum([0, *map(len, rows)])
        indices = np.concatenate([np.empty(0, np.int32), *rows])
        return csr_matrix((np.ones(len(indices)), indices, indptr), (len(rows), self.forest_.num_leaves))

    def _scores(self, images: list[np.ndarray], pairs: Iterable[tuple[int, int]]) -> np.ndarray:
        check_is_fitted(self, "coef_")
        sums = [
            self.forest_.weighted_sums(*data, [0, len(data[0])], self.coef_)[0]
            for data in self._correspondences(self._pyramids(images), pairs)
        ]
        return np.array(sums) + self.intercept_


def _index_pairs(samples: Iterable) -> tuple[list[np.ndarray], list[tuple[int, int]]]:
    """The distinct image arrays, and each pair as two indices into them."""
    images: list[np.ndarray] = []
    indices: dict[int, int] = {}
    pairs = []
    for number, pair in enumerate(samples):
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise InputError(f"sample {number} is not a pair: each sample must be two images")
        first, second = pair
        for image in first, second:
            if id(image) not in indices:
                indices[id(image)] = len(images)
                images.append(_check_image(image, f"an image of pair {number}"))
        pairs.append((indices[id(first)], indices[id(second)]))
    return images, pairs


def _check_image(image: np.ndarray, name: str) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        raise InputError(f"{name} is a {type(image).__name__}; load it as a NumPy array")
    if image.dtype != np.uint8:
        raise InputError(f"{name} is {image.dtype}; convert it to uint8, from 0 to 255")
    if image.ndim < 2 or image.shape[2:] not in [(), (3,)]:
        raise InputError(f"{name} has shape {image.shape}; it must be (H, W) grey or (H, W, 3) RGB")
    if min(image.shape[:2]) < _MIN_IMAGE_SIDE:
        raise InputError(f"{name} has shape {image.shape}; each side needs {_MIN_IMAGE_SIDE} pixels or more")
    return image


def _check_labels(y: ArrayLike, num_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """The two classes, and which pairs are "same"."""
    labels = np.asarray(y)
    if labels.shape != (num_pairs,):
        raise InputError(f"there are {num_pairs} pairs, but the labels have shape {labels.shape}")
    if num_pairs > MAX_TRAINING_PAIRS:
        raise InputError(f"{num_pairs:,} pairs are too many; train on a sample of {MAX_TRAINING_PAIRS:,}")
    # With other labels nothing would say which means "same", and the similarity could come out reversed.
    if (found := set(labels.tolist())) not in ({0, 1}, {-1, 1}, {"different", "same"}):
        raise InputError(
            "labels must be of both classes: True and False, 1 and 0, 1 and -1, or 'same' and 'different'; "
            f"found {sorted(found, key=str)[:5]}"
        )
    classes, counts = np.unique(labels, return_counts=True)
    if counts.min() < MIN_PAIRS_PER_CLASS:
        raise InputError(
            f"too few pairs: {counts[1]} same and {counts[0]} different; each needs {MIN_PAIRS_PER_CLASS}"
        )
    return classes, labels == classes[1]
