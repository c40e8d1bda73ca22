"""Closing a loop that has drifted further than a bundle adjustment could pull it.

Where its two ends meet, each track is triangulated twice. The similarity between the copies is the drift,
which is spread along the loop as in SLAM (Strasdat, Montiel and Davison, RSS 2010), for an adjustment to
settle.
"""

from collections.abc import Iterator

import numpy as np
import pycolmap

from colmap_plugins.mapping.scene import Points, Scene, Tracks

MIN_IMAGES_TO_DRIFT = 50  # a smaller model drifts too little to tear
_MIN_COPIES = 12  # three fix a similarity, and wrong matches seldom agree on one four times over
_MIN_HOPS = 8  # through shared points, between the ends; nearer copies are wrong matches and no drift
_MAX_ERROR = 0.05  # between copies after the similarity, of their depth: each was seen by only a few images
_MAX_DRIFT = 0.2  # of the loop's length. Ends that lie further apart are two places that look alike.
_NUM_SEAMS = 20  # images with the most copies that are looked at, which bounds the time


def propose_closures(scene: Scene, tracks: Tracks, points: Points) -> Iterator[tuple[Scene, Points]]:
    """For each seam, the model bent so that its ends meet and join. `points` are of `tracks`."""
    if (
        scene.size < MIN_IMAGES_TO_DRIFT or scene.has_rigs
    ):  # a rig fixes the scale, and its frames must not bend
        return
    origins = tracks.numbers[tracks.find(points.tracks)[points.tracks.starts[:-1]]]
    copies = np.flatnonzero(origins[1:] == origins[:-1])[:, None] + np.arange(2)  # (C, 2) points of one track
    seers, centers = points.tracks.images[points.tracks.starts[:-1]], scene.centers  # an image of each point
    depths = np.linalg.norm(points.xyz - centers[seers], axis=1)
    gaps = np.linalg.norm(np.subtract(*points.xyz[copies.T]), axis=1)
    copies = copies[gaps > 0.1 * _MAX_ERROR * depths[copies[:, 0]]]
    if len(copies) < _MIN_COPIES:
        return
    from scipy.sparse import csgraph, csr_array

    size = len(centers)
    first, second = divmod(
        np.unique(seers[points.tracks.numbers].astype(np.int64) * size + points.tracks.images), size
    )
    graph = csr_array(
        (np.linalg.norm(centers[first] - centers[second], axis=1) + 1e-12, (first, second)), (size, size)
    )
    for _ in range(_NUM_SEAMS):
        if len(copies) < _MIN_COPIES:
            return
        hops = csgraph.dijkstra(graph, False, np.bincount(seers[copies].ravel()).argmax(), unweighted=True)[
            seers[copies]
        ]
        is_here = hops.min(axis=1) < _MIN_HOPS / 2
        is_seam = is_here & (hops.max(axis=1) >= _MIN_HOPS) & np.isfinite(hops).all(axis=1)
        near, far = np.take_along_axis(copies, np.argsort(hops, axis=1), axis=1)[is_seam].T
        copies = copies[~is_here]
        if len(near) < _MIN_COPIES:
            continue
        ransac = {"max_error": _MAX_ERROR * np.median(depths[near]), "random_seed": 0}
        found = pycolmap.estimate_sim3d_robust(points.xyz[far], points.xyz[near], ransac)
        if not found or found["num_inliers"] < _MIN_COPIES:
            continue
        near, far = near[found["inlier_mask"]], far[found["inlier_mask"]]
        to_near, to_far = (
            csgraph.dijkstra(graph, False, np.unique(seers[end]), min_only=True) for end in (near, far)
        )
        source, target = points.xyz[far].mean(axis=0), points.xyz[near].mean(axis=0)
        if np.linalg.norm(target - source) < _MAX_DRIFT * to_near[seers[far]].min():
            with np.errstate(invalid="ignore"):  # for images that are not registered
                shares = np.nan_to_num(to_near / (to_near + to_far))
            bent, moved = _bend(scene, points, shares, found["tgt_from_src"], source)
            yield bent, _join(moved, near, far)


def _bend(
    scene: Scene, points: Points, shares: np.ndarray, drift: pycolmap.Sim3d, pivot: np.ndarray
) -> tuple[Scene, Points]:
    """Move each image by its (N,) share of a similarity about the pivot, and each point with its images."""
    from scipy.spatial.transform import Rotation

    turn, shift = Rotation.from_quat(drift.rotation.quat).as_rotvec(), drift * pivot - pivot

    def move(xyz: np.ndarray, share: np.ndarray) -> np.ndarray:
        turned = Rotation.from_rotvec(share[:, None] * turn).apply(xyz - pivot)
        return pivot + share[:, None] * shift + drift.scale ** share[:, None] * turned

    rotations = scene.poses[:, :, :3] @ Rotation.from_rotvec(-shares[:, None] * turn).as_matrix()
    poses = np.concatenate([rotations, -rotations @ move(scene.centers, shares)[:, :, None]], axis=2)
    by_point = (
        np.add.reduceat(shares[points.tracks.images], points.tracks.starts[:-1]) / points.tracks.lengths
    )
    return scene._replace(poses=poses), points._replace(xyz=move(points.xyz, by_point))


def _join(points: Points, kept: np.ndarray, copies: np.ndarray) -> Points:
    names = np.arange(len(points.xyz))
    names[copies] = kept
    names = names[points.tracks.numbers]
    lengths = np.bincount(names)
    tracks = points.tracks.take(np.lexsort((points.tracks.images, names)), lengths[lengths > 0])
    return Points(tracks, points.xyz[np.flatnonzero(lengths)])
