"""Choosing what the mapper goes on from: all pairs, a rival without look-alikes, or one without textures."""

from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels.pairs import pair_rows, places_by_strength, strong_part
from colmap_plugins.lookalikes.explanation import CONFIRMED, Explanation
from colmap_plugins.lookalikes.folds import SUSPECT
from colmap_plugins.mapping.agreement import MIN_AGREEMENT, PairSamples
from colmap_plugins.mapping.asking import Ask, extend, missing_images
from colmap_plugins.mapping.drafting import Draft, Drafter
from colmap_plugins.mapping.placement import NUM_WITNESSES
from colmap_plugins.view_graph import ViewGraph

_MAX_SPARSE_PAIRS = 2000  # a denser capture has true pairs that are stronger than any on a repeated texture
# Of the best pairs, at COLMAP's limit in pixels. Folds fail under a fifth, and a carpet over two fifths.
_MIN_TORN_SHARE, _MAX_ERROR = 0.3, 4.0
_MAX_CONTRADICTED_SHARE = 0.1  # of the strong pairs without textures, of which a few are false too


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
    elif ask and best.draft.scenes is first.draft.scenes:  # or it would find the look-alikes again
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

    explanation: Explanation
    pairs: ViewGraph

    @classmethod
    def of(cls, first: Explanation, ask: Ask) -> "_Plain | None":
        from colmap_plugins.lookalikes.textures import without_textures

        if not (found := without_textures(first.graph, first.drafter, ask)):
            return None
        explanation = Explanation.of_all(first.drafter, found[0])
        return cls(explanation, found[1]) if explanation.fold.score < SUSPECT else None

    def contradicts(self, other: Explanation) -> bool:
        samples = PairSamples(strong_part(self.pairs), other.drafter.keypoints)
        shares = samples.agreement(other.draft.scenes[0])
        return bool((shares < MIN_AGREEMENT).sum() > _MAX_CONTRADICTED_SHARE * np.isfinite(shares).sum())


def _extended(explanation: Explanation, ask: Ask) -> Explanation:
    """With the photos that the deep pass adds, unless they fold it."""
    draft = extend(explanation.draft, explanation.drafter, ask)
    if draft is explanation.draft:
        return explanation
    extended = Explanation.of_all(explanation.drafter, draft)
    return extended if extended.fold.score <= max(SUSPECT, explanation.fold.score) else explanation
