"""From a registered model to its final poses, cameras and points."""

from collections.abc import Sequence

import numpy as np

from colmap_plugins.mapping import calibration
from colmap_plugins.mapping.earlier import basis_of
from colmap_plugins.mapping.loops import propose_closures
from colmap_plugins.mapping.problem import Problem
from colmap_plugins.mapping.scene import Points, Scene, Tracks
from colmap_plugins.mapping.solver import Freedom

_MIN_KEYFRAMES = 40  # with half as many, the principal point of a narrow lens is pixels off
_TO_ADJUST = 300  # observations of each image: more than registering needs, to average the noise down
_MIN_TO_ADJUST = 20_000  # in all: the lens needs as many in a small model as in a large one
# A model's extent; an orbit's is two, and its photos are only a few steps from one another.
_LONG_IN_DEPTHS = 5
# Observations of each image of a long model, and in all: a million take about a gigabyte to adjust.
_TO_STRAIGHTEN, _MAX_TO_STRAIGHTEN = 1000, 1_200_000
_MAX_MEAN_LENGTH = 10  # of tracks, for all images to be adjusted: each costs its length squared
# A bend lies along a curved valley of the cost, where steps gain little. Most of that way is gone with few
# observations, where it is cheap, and the rest with many.
_TOLERANCE_WITH_FEW, _TOLERANCE_WITH_MANY = 1e-7, 1e-6
_MAX_OWN_CAMERAS = 0.1  # of a model's images; a few zoomed ones are not worth adjusting all the others
_MAX_CLOSURES = 10  # each costs an adjustment, and brings the ends of other loops nearer too
_MAX_STRAIN = 1.03  # of the mean error and the observations, which closing a true loop leaves alone
_MIN_TO_PLACE = 50  # an image that sees fewer of the keyframes' points is adjusted with them


class Finisher:
    def __init__(self, problem: Problem, earlier: Sequence[Scene] = ()) -> None:
        self._problem, self._earlier = problem, earlier

    def finish(self, scene: Scene) -> tuple[Scene, Points]:
        """A model's final poses and all its points, without the images that have diverged."""
        tracks = self._tracks_of(scene)
        usable = self._problem.tracks_of(scene.is_registered) if self._problem.is_lenient else tracks
        basis = basis_of(scene, self._earlier)
        scene = self._fit_to(basis, scene, usable) if basis else self._refine(scene, usable)
        scene = scene.without(self._problem.has_diverged(scene))
        return scene, self._problem.triangulate(tracks, scene)

    def _fit_to(self, basis: Scene, scene: Scene, tracks: Tracks) -> Scene:
        """Adjust the new images and their points, while those of the basis keep their poses and cameras."""
        is_old = basis.is_registered
        cameras = {basis.images[row].camera for row in np.flatnonzero(is_old)}
        restored = scene._replace(poses=np.where(is_old[:, None, None], basis.poses, scene.poses))
        restored = restored.with_cameras(cameras)
        strides = np.maximum(np.bincount(tracks.images, minlength=len(is_old)) // _TO_STRAIGHTEN, 1)
        is_drawn = ~is_old[tracks.images] & (tracks.numbers % strides[tracks.images] == 0)
        if not is_drawn.any():
            return restored
        tracks = tracks.select((tracks.count(is_drawn) > 0)[tracks.numbers])
        anchored = tracks.select((tracks.count(is_old[tracks.images]) > 0)[tracks.numbers])
        scene = _carry_along(scene, restored, anchored, is_old) if len(anchored) else restored
        freedom = Freedom(
            fixed_cameras=frozenset(camera.camera_id for camera in cameras),
            fixed_images=frozenset(np.flatnonzero(is_old).tolist()),
        )
        return self._adjust(scene, self._problem.triangulate(tracks, scene), freedom)[0]

    def _refine(self, scene: Scene, all_tracks: Tracks) -> Scene:
        is_keyframe = self._problem.keyframes(all_tracks, scene.is_registered, _MIN_KEYFRAMES)
        quota = max(_TO_ADJUST, _MIN_TO_ADJUST // max(int(is_keyframe.sum()), 1))
        tracks = all_tracks.select(self._problem.thin(all_tracks, quota, is_keyframe))
        points = self._problem.triangulate(tracks, scene)
        for _ in range(_MAX_CLOSURES):
            for proposal in propose_closures(scene, tracks, points):
                closed = self._adjust_all(*proposal, is_keyframe, calibrate=False)
                joined = self._problem.triangulate(tracks, closed)
                # A false loop can be closed too, but only by straining the true matches.
                strain = (
                    closed.residuals(joined).mean() / scene.residuals(points).mean()
                    if len(joined.xyz)
                    else np.inf
                )
                if strain <= _MAX_STRAIN and len(joined.tracks.images) * _MAX_STRAIN >= len(
                    points.tracks.images
                ):
                    scene, points = closed, joined
                    break
            else:
                break
        is_long = _is_long(scene, points)
        scene = self._adjust_all(
            scene, points, is_keyframe, calibrate=True, tolerance=_TOLERANCE_WITH_FEW if is_long else 1.0
        )
        # Keyframes stand in for images through the same lens, but not for those with lenses of their own.
        if _has_own_camera(scene)[scene.is_registered & ~is_keyframe].sum() > _MAX_OWN_CAMERAS * scene.size:
            is_keyframe = scene.is_registered
            tracks = all_tracks.select(self._problem.thin(all_tracks, quota, is_keyframe))
            points = self._problem.triangulate(tracks, scene)
            scene = self._adjust_all(scene, points, is_keyframe, calibrate=False)
        return self._straighten(scene, all_tracks, is_keyframe) if is_long else scene

    def _straighten(self, scene: Scene, tracks: Tracks, is_keyframe: np.ndarray) -> Scene:
        """Adjust with many more observations, since the least error in the lens bends a long model."""
        if len(tracks.images) <= _MAX_MEAN_LENGTH * len(tracks):
            is_keyframe = scene.is_registered
        quota = np.clip(_MAX_TO_STRAIGHTEN // is_keyframe.sum(), _TO_ADJUST, _TO_STRAIGHTEN)
        tracks = tracks.select(self._problem.thin(tracks, int(quota), is_keyframe))
        return self._adjust_all(
            scene,
            self._problem.triangulate(tracks, scene),
            is_keyframe,
            calibrate=False,
            tolerance=_TOLERANCE_WITH_MANY,
        )

    def _adjust_all(
        self,
        scene: Scene,
        points: Points,
        is_keyframe: np.ndarray,
        *,
        calibrate: bool,
        tolerance: float = 1.0,
    ) -> Scene:
        """Adjust the keyframes, with their cameras as far as the data allows, and then the others."""
        before = scene
        images, numbers = points.tracks.images, points.tracks.numbers
        is_fixed = points.tracks.count(is_keyframe[images]) >= 2  # by the keyframes alone
        is_weak = np.bincount(images[is_fixed[numbers]], minlength=len(is_keyframe)) < _MIN_TO_PLACE
        is_keyframe = is_keyframe | self._problem.whole_frames(scene.is_registered & is_weak)
        is_fixed = points.tracks.count(is_keyframe[images]) >= 2
        if not is_fixed.any():
            return scene
        scene, adjusted = self._adjust(
            scene, points.select(is_keyframe[images]), Freedom(tolerance=tolerance)
        )
        if calibrate and self._problem.options.share_cameras:
            scene, adjusted = calibration.share_cameras(scene, adjusted, self._problem.initial, self._adjust)
        if calibrate and self._problem.options.refine_principal_point:
            scene, adjusted = calibration.free_principal_points(scene, adjusted, self._adjust)
        points = points._replace(xyz=points.xyz.copy())
        points.xyz[is_fixed] = adjusted.xyz
        strides = np.where(
            is_keyframe, 1, np.maximum(np.bincount(images, minlength=len(is_keyframe)) // _TO_ADJUST, 1)
        )
        others = points.select(is_fixed[numbers] & (points.tracks.ranks % strides[images] == 0))
        if not is_keyframe[others.tracks.images].all():
            scene = _carry_along(before, scene, others.tracks, is_keyframe)
            scene = calibration.place_others(scene, others, self._problem.initial, is_keyframe, self._adjust)
        return scene

    def _tracks_of(self, scene: Scene) -> Tracks:
        """As in COLMAP, a track that only two images have is left out, unless the model has no more."""
        is_used = scene.is_registered[self._problem.tracks.images]
        if self._problem.settings.triangulation.ignore_two_view_tracks and scene.size > 2:
            is_used &= (self._problem.tracks.lengths > 2)[self._problem.tracks.numbers]
        return self._problem.tracks.select(is_used)

    def _adjust(self, scene: Scene, points: Points, freedom: Freedom) -> tuple[Scene, Points]:
        scene, xyz = self._problem.solve("adjust", scene, points, freedom)
        return scene, points._replace(xyz=xyz)


def _has_own_camera(scene: Scene) -> np.ndarray:
    _, cameras, counts = np.unique(scene.camera_ids, return_inverse=True, return_counts=True)
    return counts[cameras] == 1


def _is_long(scene: Scene, points: Points) -> bool:
    if not len(points.xyz):
        return False
    centers, tracks = scene.centers, points.tracks
    depth = np.median(np.linalg.norm(points.xyz - centers[tracks.images[tracks.starts[:-1]]], axis=1))
    # Most of the cameras, so that a few photos from afar do not count.
    low, high = np.percentile(centers[scene.is_registered], [5, 95], axis=0)
    return bool(np.linalg.norm(high - low) > _LONG_IN_DEPTHS * depth)


def _carry_along(before: Scene, after: Scene, tracks: Tracks, is_keyframe: np.ndarray) -> Scene:
    """Move each other image as a keyframe that shares its tracks moved, so that its fit starts nearby."""
    anchors = np.maximum.reduceat(np.where(is_keyframe[tracks.images], tracks.images, -1), tracks.starts[:-1])
    poses = after.poses.copy()
    for row, observations in tracks.by_image.items():
        if not is_keyframe[row]:
            anchor = np.bincount(anchors[tracks.numbers[observations]]).argmax()
            old, new = (np.vstack([scene.poses[anchor], [0, 0, 0, 1]]) for scene in (before, after))
            poses[row] = before.poses[row] @ np.linalg.solve(old, new)
    return after._replace(poses=poses)
