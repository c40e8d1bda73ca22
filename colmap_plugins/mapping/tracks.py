"""Joining the inliers of a view graph into tracks."""

from collections.abc import Callable, Sequence

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.kernels import kernel, leaf
from colmap_plugins.kernels.pairs import ImageRows
from colmap_plugins.mapping.scene import Tracks
from colmap_plugins.view_graph import ViewGraph

MAX_NUM_FEATURES = 2**31 - 1  # since features are numbered across all images in int32


def build_tracks(graph: ViewGraph, keypoints: Sequence[np.ndarray], poll: Callable[[], None]) -> Tracks:
    """The longest first, and none with two features of one image. `keypoints` follow `graph.images`.

    Plain connected components would not do: in a dense capture a few wrong matches join most of them. So the
    strongest pairs go first, and a join that would put an image into a track twice is refused.
    """
    firsts = np.cumsum([0, *map(len, keypoints)])  # (N + 1,) each image's first feature
    if firsts[-1] > MAX_NUM_FEATURES:
        raise InputError(f"the images have more features than the limit of {MAX_NUM_FEATURES:,} in all")
    images = np.repeat(np.arange(len(keypoints), dtype=np.int32), np.diff(firsts))
    # By feature: its track's first feature, and the next one around that track. By first feature: the size.
    roots, nexts = np.arange(len(images), dtype=np.int32), np.arange(len(images), dtype=np.int32)
    sizes, rows = np.ones(len(images), np.int32), ImageRows(graph.images)
    for batch in graph.strongest_first().batches():
        poll()
        _join(*batch.inliers(), firsts[rows.of(batch.pairs)], images, roots, nexts, sizes, len(keypoints))
    heads = np.flatnonzero((roots == np.arange(len(roots))) & (sizes > 1))
    heads = heads[np.argsort(-sizes[heads], kind="stable")]
    starts = np.r_[0, np.cumsum(sizes[heads], dtype=np.int64)]
    members = _list_members(heads, starts, roots)
    pixels = np.concatenate([np.empty((0, 2), np.float32), *keypoints]).take(members, axis=0)
    return Tracks(starts, images[members], (members - firsts[images[members]]).astype(np.int32), pixels)


@kernel
def _join(
    matches: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    images: np.ndarray,
    roots: np.ndarray,
    nexts: np.ndarray,
    sizes: np.ndarray,
    num_images: int,
) -> None:
    marks = np.full(num_images, -1, np.int64)
    for pair in range(len(offsets)):
        for m in range(starts[pair], starts[pair + 1]):
            large, small = roots[matches[m, 0] + offsets[pair, 0]], roots[matches[m, 1] + offsets[pair, 1]]
            if sizes[large] < sizes[small]:
                large, small = small, large
            if large == small or _share_an_image(large, small, images, nexts, marks, m):
                continue
            feature = small
            for _ in range(sizes[small]):
                roots[feature], feature = large, nexts[feature]
            nexts[large], nexts[small] = nexts[small], nexts[large]  # which splices the two rings
            sizes[large] += sizes[small]


@leaf
def _share_an_image(
    a: int, b: int, images: np.ndarray, nexts: np.ndarray, marks: np.ndarray, mark: int
) -> bool:
    for root in b, a:
        feature = root
        while True:
            if marks[images[feature]] == mark:
                return True
            marks[images[feature]], feature = mark, nexts[feature]
            if feature == root:
                break
    return False


@kernel
def _list_members(heads: np.ndarray, starts: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """(O,) the features of each track in turn, in their own order."""
    members, places = np.empty(starts[-1], np.int32), np.full(len(roots), -1, np.int64)
    for track in range(len(heads)):
        places[heads[track]] = starts[track]
    for feature in range(len(roots)):
        if places[roots[feature]] >= 0:
            members[places[roots[feature]]] = feature
            places[roots[feature]] += 1
    return members
