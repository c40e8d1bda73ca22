"""The pruner's model: a forest over cheap correspondences, a linear SVM on its leaves, and a threshold."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.formats.archives import read_arrays
from colmap_plugins.kernels.hashing.hasher import Hasher
from colmap_plugins.similarity.forest import Forest, grow_forest
from colmap_plugins.similarity.sketch import APPEARANCE_LENGTH, GEOMETRY_LENGTH, as_correspondences

FORMAT_VERSION = 1
MIN_LINKED, MIN_FAILED = 40, 160  # pairs to learn from, of which a half sets the threshold
_MAX_FILE_BYTES = 64 * 2**20  # unpacked; a model takes under 1 MiB
_MAX_SKETCH_SIZE = 2**16  # training uses at most 4,096, and the hash tables grow with it
_STRONG_INLIERS = 50  # the mapper builds on such links, and seldom misses a weaker one
_MAX_STRONG_LOSS = 0.003  # so few that an image is unlikely to lose two of its strong links
_MAX_REJECTED_BY_RETRIEVAL = 0.5  # of failed pairs; it is the cruder test, so it takes only the clear half


@dataclasses.dataclass(frozen=True, eq=False)
class PrunerModel:
    descriptor_kind: tuple
    sketch_size: int
    hasher: Hasher
    forest: Forest
    weights: np.ndarray  # of the forest's leaves
    threshold: float = -np.inf
    #: Below it a pair is not worth comparing. Not saved, since each collection has its own vocabulary.
    min_retrieval_score: float = -np.inf

    @classmethod
    def train(
        cls, kind: tuple, sketch_size: int, hasher: Hasher, rows: np.ndarray, is_linked: np.ndarray, seed: int
    ) -> PrunerModel:
        """Learn from pairs' `compare_sketches` rows. The model rejects nothing until it is calibrated."""
        from scipy import sparse
        from sklearn.svm import LinearSVC

        data = as_correspondences(rows)
        labels = np.repeat(is_linked, np.diff(data.offsets))
        leaf_size = int(np.clip(len(labels) // 200, 10, 100))
        forest = grow_forest(*data[:3], labels, num_trees=16, max_depth=8, min_leaf_size=leaf_size, seed=seed)
        leaves, starts = forest.leaf_vectors(*data)
        vectors = sparse.csr_matrix((np.ones(len(leaves)), leaves, starts), (len(rows), forest.num_leaves))
        svm = LinearSVC(C=5 / len(rows), dual=False, class_weight="balanced").fit(vectors, is_linked)
        return cls(kind, sketch_size, hasher, forest, svm.coef_[0])

    def score(self, rows: np.ndarray) -> np.ndarray:
        return self.forest.weighted_sums(*as_correspondences(rows), self.weights)

    def calibrated(
        self, rows: np.ndarray, inliers: np.ndarray, weights: np.ndarray, max_rejected: float
    ) -> PrunerModel:
        """With a threshold from weighted pairs of both classes, on which it did not train.

        It rejects at most `max_rejected` of the failed pairs, since weak links score like the best of those.
        """
        is_strong = inliers >= min(_STRONG_INLIERS, inliers.max())

        def cut(scores: np.ndarray, strong_lost: float, failed_rejected: float) -> float:
            return min(
                float(np.quantile(scores[chosen], share, weights=weights[chosen], method="inverted_cdf"))
                for chosen, share in ((is_strong, strong_lost), (inliers == 0, failed_rejected))
            )

        return dataclasses.replace(
            self,
            threshold=cut(self.score(rows), _MAX_STRONG_LOSS, max_rejected),
            min_retrieval_score=cut(rows[:, 0, -1], _MAX_STRONG_LOSS / 3, _MAX_REJECTED_BY_RETRIEVAL),
        )

    def save(self, path: Path) -> None:
        kind, dtype, _ = self.descriptor_kind
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                format_version=FORMAT_VERSION,
                descriptor_type=kind,
                descriptor_dtype=dtype,
                sketch_size=self.sketch_size,
                weights=self.weights,
                threshold=self.threshold,
                **dataclasses.asdict(self.hasher),
                **self.forest.to_arrays(),  # type: ignore[arg-type]
            )

    @classmethod
    def load(cls, path: str | os.PathLike) -> PrunerModel:
        try:
            arrays = read_arrays(path, _MAX_FILE_BYTES)
            if arrays["format_version"] != FORMAT_VERSION:
                raise InputError(
                    f"its format is {arrays['format_version']}, and this release reads {FORMAT_VERSION}"
                )
            hasher = Hasher(**{field.name: arrays[field.name] for field in dataclasses.fields(Hasher)})
            kind = int(arrays["descriptor_type"]), str(arrays["descriptor_dtype"]), len(hasher.projection)
            forest, threshold = Forest.from_arrays(arrays), float(arrays["threshold"])
            model = cls(kind, int(arrays["sketch_size"]), hasher, forest, arrays["weights"], threshold)
            fits = model.forest.widths.tolist() == [APPEARANCE_LENGTH, GEOMETRY_LENGTH]
            if (
                not fits
                or not 0 < model.sketch_size <= _MAX_SKETCH_SIZE
                or model.weights.shape != (model.forest.num_leaves,)
            ):
                raise InputError("its arrays do not fit one another")
            if not np.isfinite(np.r_[model.weights, model.threshold]).all():
                raise InputError("its weights are not finite")
        except OSError as error:
            raise InputError(f"the model {path} cannot be read: {error.strerror or error}") from error
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a whole model from `colmap-plugins train`: {error}") from error
        return model
