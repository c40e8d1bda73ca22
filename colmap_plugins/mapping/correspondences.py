"""Tracks as the pairwise matches that COLMAP's mapper takes."""

from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.mapping.scene import Scene, Tracks

# Keyframes of a track that each observation is matched with; COLMAP finds the rest through them.
_PARTNERS = 12
_PARTNERS_OF_OTHERS = 4  # an image that is no keyframe only needs one that has the track's point


def to_cache(scene: Scene, tracks: Tracks, is_keyframe: np.ndarray) -> Any:
    """What COLMAP's mapper would load from a database whose only features are these tracks'."""
    cache = pycolmap.DatabaseCache()
    scene.fill(cache, {row: tracks.keypoints(row) for row in tracks.by_image})
    first, second = _matches(tracks, is_keyframe)
    keys = tracks.images[first].astype(np.int64) * len(scene.images) + tracks.images[second]
    order = np.argsort(keys, kind="stable")
    keys, matches = keys[order], np.c_[tracks.ranks[first[order]], tracks.ranks[second[order]]]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    graph, geometry = cache.correspondence_graph, pycolmap.TwoViewGeometry()
    for key, own in zip(keys[starts].tolist(), np.split(matches, starts[1:]), strict=False):
        (row1, row2), geometry.inlier_matches = divmod(key, len(scene.images)), own
        graph.add_two_view_geometry(scene.images[row1].image_id, scene.images[row2].image_id, geometry)
    graph.finalize()
    return cache


def _matches(tracks: Tracks, is_keyframe: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(M,) and (M,) observations of one track. Keyframes may share one without a pair of their own."""
    is_key = is_keyframe[tracks.images]
    keys, counts = np.flatnonzero(is_key), tracks.count(is_key)[tracks.numbers]
    firsts = (np.cumsum(is_key) - is_key)[tracks.starts[:-1]][
        tracks.numbers
    ]  # its track's first among `keys`
    places = np.cumsum(is_key) - 1 - firsts  # of the last keyframe up to each observation, within its track
    found = []
    for step in range(1, _PARTNERS + 1):  # around the track as a ring, so that each pair comes once
        is_due = np.where(
            is_key,
            (2 * step < counts) | ((2 * step == counts) & (places < step)),
            step <= np.minimum(counts, _PARTNERS_OF_OTHERS),
        )
        due = np.flatnonzero(is_due)
        offsets = np.where(is_key[due], step, step - _PARTNERS_OF_OTHERS // 2)
        found.append(np.c_[due, keys[firsts[due] + (places[due] + offsets) % counts[due]]])
    pairs = np.sort(np.vstack(found), axis=1)
    return pairs[:, 0], pairs[:, 1]
