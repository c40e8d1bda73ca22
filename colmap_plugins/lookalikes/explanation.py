"""One explanation of the photos: some pairs, their rough models, and how well those fit all matches."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels.pairs import pair_rows, places_by_strength
from colmap_plugins.lookalikes.folds import NO_FOLD, SUSPECT, Fold, worst_fold
from colmap_plugins.mapping.agreement import MIN_AGREEMENT, PairSamples
from colmap_plugins.mapping.asking import Ask, extend, missing_images
from colmap_plugins.mapping.drafting import Draft, Drafter
from colmap_plugins.mapping.loops import MIN_IMAGES_TO_DRIFT
from colmap_plugins.mapping.placement import NUM_WITNESSES
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.view_graph import ViewGraph

#: Shares of a pair's inliers that a model confirms. In between, the pair is part true and part false.
CONTRADICTED, CONFIRMED = 0.2, 0.8
_IN_DOUBT = 0.027  # a fold's score from which rivals are tried, which costs only time
_MIN_STRONG_SHARE = 0.4  # of the inliers of its images' best pairs; a weaker false pair folds nothing
_MAX_SPARSE_PAIRS = 2000  # a denser capture has true pairs that are stronger than any on a repeated texture
# Of the best pairs, at COLMAP's limit in pixels. Folds fail under a fifth, and a carpet over two fifths.
_MIN_TORN_SHARE, _MAX_ERROR = 0.3, 4.0
_MAX_CONTRADICTED_SHARE = 0.1  # of the strong pairs without textures, of which a few are false too
_OBSERVATIONS_PER_IMAGE = 2500  # which fill its cells several times over


def unfold(graph: ViewGraph, drafter: Drafter, *, is_thorough: bool = False) -> ViewGraph:
    """Without the pairs between look-alikes. The drafter is left with the poses that go with the result.

    A model of all pairs that raises no doubt settles it, unless `is_thorough`: another mapper may fall for
    pairs that ours has not.
    """
    first, ask = Explanation.of_all(drafter, drafter.draft(graph)), graph.shared.get(Ask)
    is_in_doubt = first.folded_images or first.contradicts_a_strong_pair
    plain = _Plain.of(first, ask) if ask and _is_torn(first.draft, drafter) else None
    best = first
    if (is_thorough or is_in_doubt) and not (plain and plain.explanation.size >= first.size):
        from colmap_plugins.lookalikes.rivals import settle  # and NetworkX and OpenCV with it

        best = settle(first)
    if plain and (plain.explanation.size >= best.size or plain.contradicts(best)):
        best = plain.explanation
    elif (
        ask and best.draft.scenes is first.draft.scenes
    ):  # after a rival, it would find the look-alikes again
        best = _extended(best, ask)
    drafter.kept = best.draft
    return best.graph


def _is_torn(draft: Draft, drafter: Drafter) -> bool:
    """Whether the models fail many of their photos' best pairs. A folded one explains nearly all."""
    graph = draft.graph
    if len(graph) > _MAX_SPARSE_PAIRS or not draft.scenes:
        return len(graph) <= _MAX_SPARSE_PAIRS
    is_concerned = np.any([missing_images(draft), *(scene.is_registered for scene in draft.scenes)], axis=0)
    is_best = places_by_strength(graph.pairs, graph.num_inliers).min(axis=1) < NUM_WITNESSES
    samples = PairSamples(graph.select(is_best & is_concerned[pair_rows(graph)[:, 0]]), drafter.keypoints)
    shares = np.fmax.reduce([samples.agreement(scene, _MAX_ERROR) for scene in draft.scenes])
    return bool(np.mean(~(shares >= CONFIRMED)) > _MIN_TORN_SHARE)


class _Plain(NamedTuple):
    """A sound explanation that does without repeated textures, and the pairs that placed its photos."""

    explanation: "Explanation"
    pairs: ViewGraph

    @classmethod
    def of(cls, first: "Explanation", ask: Ask) -> "_Plain | None":
        from colmap_plugins.lookalikes.textures import without_textures

        if not (found := without_textures(first.graph, first.drafter, ask)):
            return None
        explanation = Explanation.of_all(first.drafter, found[0])
        return cls(explanation, found[1]) if explanation.fold.score < SUSPECT else None

    def contradicts(self, other: "Explanation") -> bool:
        samples = PairSamples(_strong_part(self.pairs), other.drafter.keypoints)
        shares = samples.agreement(other.draft.scenes[0])
        return bool((shares < MIN_AGREEMENT).sum() > _MAX_CONTRADICTED_SHARE * np.isfinite(shares).sum())


def _extended(explanation: "Explanation", ask: Ask) -> "Explanation":
    """With the photos that the deep pass adds, unless they fold it."""
    draft = extend(explanation.draft, explanation.drafter, ask)
    if draft is explanation.draft:
        return explanation
    extended = Explanation.of_all(explanation.drafter, draft)
    return extended if extended.fold.score <= max(SUSPECT, explanation.fold.score) else explanation


def _strong_part(graph: ViewGraph) -> ViewGraph:
    pairs, most = pair_rows(graph), np.zeros(len(graph.images), np.int64)
    np.maximum.at(most, pairs, graph.num_inliers[:, None])
    return graph.select(graph.num_inliers >= _MIN_STRONG_SHARE * most[pairs].min(axis=1))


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
        return cls(drafter, draft, tracks.select(tracks.numbers % stride == 0), _strong_part(draft.graph))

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
        return [fold.examples[0][0][0] for fold in self._folds if fold.score >= _IN_DOUBT]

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
