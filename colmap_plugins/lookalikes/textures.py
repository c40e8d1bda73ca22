"""Repeated textures, such as carpets and tiles, which give a sparse capture strong pairs that are false.

The photos are placed without them, by the deep pass, and get back those matches that then fit.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from colmap_plugins.kernels.pairs import ImageRows, merge_components, pair_rows
from colmap_plugins.lookalikes.detection import Evidence, Lookalike
from colmap_plugins.mapping.agreement import MIN_AGREEMENT, PairSamples
from colmap_plugins.mapping.asking import Ask, extend
from colmap_plugins.mapping.drafting import Draft, Drafter
from colmap_plugins.types import NO_INDICES, Found, Pair
from colmap_plugins.view_graph import ViewGraph

_SAME_PLACE = 0.03  # of an image's longer side; SIFT often finds one point twice
# A feature lies on a texture if this share of so many matched ones around it has a copy.
_MIN_COPIED_SHARE, _NUM_AROUND = 0.15, 16
# So does one where most are matched to a texture, which covers the parts whose copies no photo shows twice.
_MIN_SPREADING_SHARE, _NUM_SPREADS = 0.5, 3
_MAX_SPREAD_SHARE = 0.75  # of the matched features; beyond it, the spread has leaked into the rest
_MIN_SHARE, _MAX_SHARE = 0.15, 0.9  # of the inliers on textures: too few to mislead, or all there is
_MAX_ERROR = 2.0  # pixels, for a match on a texture to come back
_REASON = Lookalike(Evidence.TEXTURE, "it matches only a repeated texture, and no model bears it out")


def without_textures(graph: ViewGraph, drafter: Drafter, ask: Ask) -> tuple[Draft, ViewGraph] | None:
    """A draft, and the pairs that placed it. None if no texture matters, or nothing can be matched again."""
    stored, features = PairSamples(graph, drafter.keypoints, graph.num_inliers.max()), _Features(drafter)
    inliers = (features.firsts[stored.tracks.images] + stored.tracks.features).reshape(-1, 2)
    # The deep pass keeps what is ambiguous, and what no one geometry explains, so it shows more copies.
    is_repeated = features.on_textures(np.r_[inliers, features.of(ask(graph.pairs, {}))])
    is_due = is_repeated[inliers].any(axis=1)
    if not _MIN_SHARE < is_due.mean() < _MAX_SHARE:
        return None
    parts = np.split(~is_repeated, features.firsts[1:-1])
    usable = dict(zip(graph.images, map(np.flatnonzero, parts), strict=True))
    if not (found := ask(graph.pairs, usable)):
        return None
    nobody = np.zeros(len(graph.images), np.bool_)
    plain = graph.with_geometries({pair: each.geometry for pair, each in found.items()})
    plain = plain.select(plain.num_inliers >= drafter.settings.min_num_matches, _REASON)
    if (
        not len(plain)
        or not (draft := extend(drafter.draft(plain, is_settled=nobody), drafter, ask, usable)).scenes
    ):
        return None
    return drafter.draft(
        _with_fitting(draft, graph, stored, is_due), draft.scenes, is_settled=nobody
    ), draft.graph


class _Features:
    """The F features of all images, numbered in turn."""

    def __init__(self, drafter: Drafter) -> None:
        keypoints, images = drafter.keypoints, drafter.scene.images
        self.firsts = np.cumsum([0, *map(len, keypoints)])
        self._rows = ImageRows(image.image_id for image in images)
        self._images = np.repeat(np.arange(len(images)), np.diff(self.firsts))
        sides = np.array([max(image.camera.width, image.camera.height, 1) for image in images])
        self._places = np.concatenate(keypoints) / sides[self._images, None]

    def of(self, found: Mapping[Pair, Found]) -> np.ndarray:
        parts = (each.matches + self.firsts[self._rows.of(np.array(pair))] for pair, each in found.items())
        return np.concatenate([np.empty((0, 2), np.int64), *parts])

    def on_textures(self, matches: np.ndarray) -> np.ndarray:
        """(F,) by (M, 2) features. A chain of matches that returns to another place shows a copy."""
        chains, matched = merge_components(np.arange(len(self._images)), matches), np.unique(matches)
        order = matched[np.argsort(chains[matched], kind="stable")]
        is_copy = (np.diff(chains[order]) == 0) & (np.diff(self._images[order]) == 0)
        is_copy &= np.hypot(*np.diff(self._places[order], axis=0).T) > _SAME_PLACE
        around = np.arange(len(chains), dtype=np.int32)[:, None].repeat(_NUM_AROUND, axis=1)
        for row, near in enumerate(np.split(matched, np.searchsorted(matched, self.firsts[1:-1]))):
            if len(near) > _NUM_AROUND:
                own = slice(*self.firsts[row : row + 2])
                around[own] = near[KDTree(self._places[near]).query(self._places[own], _NUM_AROUND)[1]]

        def share_chained_to(features: np.ndarray) -> np.ndarray:
            return np.isin(chains, chains[features])[around].mean(axis=1)

        is_repeated = share_chained_to(order[1:][is_copy]) >= _MIN_COPIED_SHARE
        for _ in range(_NUM_SPREADS):
            wider = is_repeated | (share_chained_to(matched[is_repeated[matched]]) >= _MIN_SPREADING_SHARE)
            if wider[matched].mean() > _MAX_SPREAD_SHARE:
                break
            is_repeated = wider
        return is_repeated


def _with_fitting(draft: Draft, graph: ViewGraph, stored: PairSamples, is_due: np.ndarray) -> ViewGraph:
    """The draft's graph, with those of a graph's due inliers that fit its poses, in pairs where most do."""
    fits = np.zeros_like(is_due)
    for scene in draft.scenes:
        has_poses = scene.is_registered[pair_rows(graph)].all(axis=1)
        fits |= is_due & has_poses[stored.numbers] & stored.are_agreed(scene, _MAX_ERROR)
    counts, totals = (np.bincount(stored.numbers[each], minlength=len(graph)) for each in (fits, is_due))
    parts = np.split(stored.tracks.features.reshape(-1, 2).astype(np.uint32)[fits], counts.cumsum()[:-1])
    kept = dict(zip(map(tuple, draft.graph.pairs.tolist()), draft.graph.geometries(), strict=True))
    found, least = {}, draft.problem.settings.min_num_matches
    for row, (pair, old) in enumerate(zip(map(tuple, graph.pairs.tolist()), graph.geometries(), strict=True)):
        inliers = np.r_[kept[pair].inlier_matches if pair in kept else NO_INDICES, parts[row]]
        if counts[row] > MIN_AGREEMENT * totals[row] and len(inliers) >= least:
            found[pair] = dataclasses.replace(kept.get(pair, old), inlier_matches=inliers)
    reasons = {pair: why for pair, why in draft.graph.reasons.items() if pair not in found}
    return dataclasses.replace(draft.graph.with_geometries(found), reasons=reasons)
