"""One explanation of the photos: some pairs, their rough models, and how well those fit all matches."""

from functools import cached_property

import numpy as np

from colmap_plugins.kernels.pairs import pair_rows, strong_part
from colmap_plugins.lookalikes.folds import NO_FOLD, SUSPECT, Fold, worst_fold
from colmap_plugins.mapping.agreement import MIN_AGREEMENT, PairSamples
from colmap_plugins.mapping.drafting import Draft, Drafter
from colmap_plugins.mapping.loops import MIN_IMAGES_TO_DRIFT
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.view_graph import ViewGraph

#: Shares of a pair's inliers that a model confirms. In between, the pair is part true and part false.
CONTRADICTED, CONFIRMED = 0.2, 0.8
# A fold's score from which rivals are tried in a model of up to so many images, where they cost seconds.
# In a larger one they cost minutes, and a repeated texture alone can score as much.
_IN_DOUBT, _MAX_CHEAP_IMAGES = 0.027, 100
_OBSERVATIONS_PER_IMAGE = 2500  # which fill its cells several times over


class Explanation:
    """`tracks` and `strong` come from all pairs, so that no rival gains by ignoring any."""

    def __init__(self, drafter: Drafter, draft: Draft, tracks: Tracks, strong: ViewGraph) -> None:
        self._strong = strong
        self.drafter, self.draft, self.graph, self._tracks = drafter, draft, draft.graph, tracks
        self.may_have_drifted = any(scene.size >= MIN_IMAGES_TO_DRIFT for scene in draft.scenes)

    @classmethod
    def of_all(cls, drafter: Drafter, draft: Draft) -> "Explanation":
        """One that is judged by its own pairs."""
        tracks = draft.problem.tracks
        stride = len(tracks.images) // (_OBSERVATIONS_PER_IMAGE * len(draft.graph.images)) + 1
        return cls(drafter, draft, tracks.select(tracks.numbers % stride == 0), strong_part(draft.graph))

    def of(self, graph: ViewGraph, posed_as: "Explanation | None" = None) -> "Explanation":
        """Another, which is mapped anew unless it takes the poses of one."""
        scenes = posed_as.draft.scenes if posed_as else None
        draft = self.draft if self.draft.is_of(graph) else self.drafter.draft(graph, scenes)
        return Explanation(
            self.drafter,
            draft._replace(graph=graph, scenes=scenes or draft.scenes),
            self._tracks,
            self._strong,
        )

    @property
    def size(self) -> int:
        return max((scene.size for scene in self.draft.scenes), default=0)

    def size_among(self, images: np.ndarray) -> int:
        """The most of those under an (N,) mask that one model has."""
        return max((int((scene.is_registered & images).sum()) for scene in self.draft.scenes), default=0)

    def confirmation(self, graph: ViewGraph) -> np.ndarray:
        """(P,) by the model that agrees best; NaN if none can tell."""
        samples, shares = PairSamples(graph, self.drafter.keypoints), np.full(len(graph), np.nan)
        for model in self._models:
            shares = np.fmax(shares, samples.confirmation(*model))
        return shares

    @property
    def contradicts_a_strong_pair(self) -> bool:
        return bool((self._strong_shares < CONTRADICTED).any())

    @property
    def fold(self) -> Fold:
        return max(self._folds, key=lambda fold: fold.score, default=NO_FOLD)

    @property
    def folded_images(self) -> list[int]:
        """One of each model that may be folded."""
        return [
            fold.examples[0][0][0]
            for fold, scene in zip(self._folds, self.draft.scenes, strict=True)
            if fold.score >= (_IN_DOUBT if scene.size <= _MAX_CHEAP_IMAGES else SUSPECT)
        ]

    @cached_property
    def _models(self) -> list[tuple[Scene, Points]]:
        return [(scene, self.draft.problem.triangulate(self._tracks, scene)) for scene in self.draft.scenes]

    @cached_property
    def _strong_shares(self) -> np.ndarray:
        return self.confirmation(self._strong)

    @cached_property
    def _folds(self) -> list[Fold]:
        links = pair_rows(self._strong)[self._strong_shares >= MIN_AGREEMENT]
        return [worst_fold(*model, links) for model in self._models]
