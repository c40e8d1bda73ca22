"""Choosing the few tracks, and in a dense capture the few images, that fix the poses."""

import numpy as np

from colmap_plugins.kernels import kernel, leaf
from colmap_plugins.mapping.scene import Scene, Tracks

_GRID = 8  # cells a side. Observations at the rim fix the rotation and the lens, and tracks there are short.
# Tracks that two linked images keep in common, if they have them. One that joins the thinned graph's parts,
# or closes a loop, has none unless it asks. It gets twice what COLMAP needs to register an image.
_SHARED_BY_BRIDGE, _SHARED_BY_ANY = 60, 8
# An image is no keyframe if this share of its cells has a track that so many others see: enough to
# triangulate it twice over. ORB-SLAM (Mur-Artal, Montiel and Tardós, 2015) counts points instead, but those
# of an object in the middle would outvote the background that holds an orbit together.
_REDUNDANT_SHARE, _REDUNDANT_VIEWS = 0.8, 5


def thin(tracks: Tracks, scene: Scene, pairs: np.ndarray, quota: int, needy: np.ndarray) -> np.ndarray:
    """(O,) marks the longest track in each cell of each image, and the next until it has `quota`.

    The images of (P, 2) `pairs`, which come strongest first, keep some tracks in common. Only the (N,)
    `needy` images ask for tracks, and only their observations count towards a length.
    """
    lengths = tracks.count(needy[tracks.images])
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths > 1)]
    chosen = _fill_images(order, tracks.starts, tracks.images, _cells(tracks, scene), needy, quota)
    _fill_pairs(order, tracks.starts, tracks.images, pairs[needy[pairs].all(axis=1)], len(needy), chosen)
    return chosen[tracks.numbers]


def _cells(tracks: Tracks, scene: Scene) -> np.ndarray:
    """(O,) uint8: where in its image each observation lies."""
    sizes = np.array([(image.camera.width, image.camera.height) for image in scene.images], np.float32)
    columns, rows = (
        np.clip(tracks.pixels * (_GRID / sizes.clip(1))[tracks.images], 0, _GRID - 1).astype(np.uint8).T
    )
    return rows * _GRID + columns


@kernel
def _fill_images(
    order: np.ndarray,
    starts: np.ndarray,
    images: np.ndarray,
    cells: np.ndarray,
    needy: np.ndarray,
    quota: int,
) -> np.ndarray:
    chosen, counts = np.zeros(len(starts) - 1, np.bool_), np.zeros(len(needy), np.int32)
    is_covered = np.zeros((len(needy), _GRID**2), np.bool_)
    for by_cell in True, False:
        for track in order:
            is_wanted = False
            for at in range(starts[track], starts[track + 1]):
                lacks = not is_covered[images[at], cells[at]] if by_cell else counts[images[at]] < quota
                is_wanted |= lacks and needy[images[at]]
            if is_wanted and not chosen[track]:
                chosen[track] = True
                for at in range(starts[track], starts[track + 1]):
                    is_covered[images[at], cells[at]] = True
                    counts[images[at]] += 1
    return chosen


@kernel
def _fill_pairs(
    order: np.ndarray,
    starts: np.ndarray,
    images: np.ndarray,
    pairs: np.ndarray,
    num_images: int,
    chosen: np.ndarray,
) -> None:
    # Each image's tracks, as places in `order`.
    firsts = np.zeros(num_images + 1, np.int64)
    for track in order:
        for at in range(starts[track], starts[track + 1]):
            firsts[images[at]] += 1
    for image in range(num_images):
        firsts[image + 1] += firsts[image]
    places = np.empty(firsts[num_images], np.int32)
    for place in range(len(order) - 1, -1, -1):
        for at in range(starts[order[place]], starts[order[place] + 1]):
            firsts[images[at]] -= 1
            places[firsts[images[at]]] = place

    groups = np.arange(num_images)  # joined by the pairs so far
    shared = np.empty(len(order) + 1, np.int64)
    for pair in range(len(pairs)):
        first, second = pairs[pair, 0], pairs[pair, 1]
        group1, group2 = _find(groups, first), _find(groups, second)
        groups[group1], missing = group2, _SHARED_BY_ANY if group1 == group2 else _SHARED_BY_BRIDGE
        at1, at2, num_shared = firsts[first], firsts[second], 0
        while at1 < firsts[first + 1] and at2 < firsts[second + 1] and missing > 0:
            place1, place2 = places[at1], places[at2]
            if place1 == place2:
                shared[num_shared], num_shared = order[place1], num_shared + 1
                missing -= chosen[order[place1]]
            at1, at2 = at1 + (place1 <= place2), at2 + (place2 <= place1)
        for k in range(num_shared):
            if missing > 0 and not chosen[shared[k]]:
                chosen[shared[k]], missing = True, missing - 1


@leaf
def _find(groups: np.ndarray, image: int) -> int:
    while groups[image] != image:
        groups[image] = groups[groups[image]]
        image = groups[image]
    return image


def choose_keyframes(tracks: Tracks, scene: Scene, min_count: int) -> np.ndarray:
    """(N,) the images of these thinned tracks, without those that add nothing to the others."""
    is_keyframe, views = np.zeros(len(scene.images), np.bool_), tracks.lengths
    cells = _cells(tracks, scene)
    rows = np.array(list(tracks.by_image), np.int64)
    is_keyframe[rows], num_spare = True, len(rows) - min_count
    # By the golden ratio, which thins a sequence evenly at every step.
    for row in rows[np.argsort(np.arange(len(rows)) * (5**0.5 - 1) / 2 % 1)].tolist():
        seen, own = tracks.numbers[tracks.by_image[row]], cells[tracks.by_image[row]]
        num_held = np.count_nonzero(np.bincount(own[views[seen] > _REDUNDANT_VIEWS]))
        if num_spare > 0 and num_held >= _REDUNDANT_SHARE * np.count_nonzero(np.bincount(own)):
            is_keyframe[row], num_spare = False, num_spare - 1
            views[seen] -= 1
    return is_keyframe
