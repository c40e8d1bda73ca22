"""pycolmap's registration and bundle adjustment, on the tracks that they are given.

This runs in a child process: pycolmap holds the GIL while it adjusts, and could not be interrupted.
"""

import copy
import itertools
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.mapping.correspondences import to_cache
from colmap_plugins.mapping.scene import Points, Scene, Tracks

#: In place of COLMAP's defaults. Until the end, poses need only be good enough to register the next image.
_SCHEDULE = {
    "ba_local_function_tolerance": 1e-3,
    "ba_local_max_refinements": 1,
    "ba_global_function_tolerance": 1e-4,
    "ba_global_max_refinements": 2,
    "ba_global_max_refinement_change": 0.02,
    "ba_global_frames_ratio": 1.5,
    "ba_global_points_ratio": 2.0,
}
_MAX_FINAL_ITERATIONS = 30  # a parameter that is still moving then is not pinned down
# A bend along the whole model costs almost nothing, and Ceres's damping would leave it until after it has
# stopped. The last adjustments start near their minimum, so they go almost undamped.
_FINAL_RADIUS = 1e10
LOSS_SCALE = 0.3  # pixels: a fine keypoint's error. Coarse ones are further off, and so count less.
_MAX_IMAGES_FOR_CHOLESKY = 10_000  # thinned problems are sparse, and iterating converges slowly along a chain
_TRIES = 4  # initial pairs in one call; if so many lead nowhere, so will the weaker ones
# Registering without points is slow, and only for weak photos: if a strong one fails, the model is wrong.
_MAX_STRUCTURE_LESS_FEATURES, _STRUCTURE_LESS_TRIES = 500, 10
_LENIENT_MIN_INLIERS = 15  # half of COLMAP's, for when no image has as many
_STEP_SECONDS = 0.2  # between reports of progress


class Freedom(NamedTuple):
    """What an adjustment may move."""

    images: frozenset[int] | None = None  # rows. If given, the other images and all points stay.
    principal_points: bool = False
    fixed_cameras: frozenset[int] = frozenset()
    tolerance: float = 1.0  # the relative fall in cost at which it stops, if tighter than the schedule's
    fixed_images: frozenset[int] = frozenset()  # rows


class Start(NamedTuple):
    """What an initial pair must have, in shares of COLMAP's least inliers and least angle."""

    inliers: float
    angle: float
    may_go_forward: bool  # which is all that a walk down a street offers


class Solver:
    def __init__(self, settings: dict[str, Any]) -> None:
        """`settings` are the fields of `pycolmap.IncrementalPipelineOptions` that are not its defaults."""
        pycolmap.logging.minloglevel = int(pycolmap.logging.Level.FATAL)
        self._options = pycolmap.IncrementalPipelineOptions(_SCHEDULE | settings)
        self._mapping, self._triangulation = self._options.get_mapper(), self._options.get_triangulation()
        self._local, self._global = (
            self._options.get_local_bundle_adjustment(),
            self._options.get_global_bundle_adjustment(),
        )
        for adjustment in self._local, self._global:
            adjustment.print_summary = False
            adjustment.ceres.max_num_images_direct_sparse_cpu_solver = _MAX_IMAGES_FOR_CHOLESKY
        self._lenient = copy.copy(self._mapping)
        if "abs_pose_min_num_inliers" not in settings.get("mapper", {}):
            self._lenient.abs_pose_min_num_inliers = _LENIENT_MIN_INLIERS
        self._is_lenient = False
        pycolmap.set_random_seed(max(self._options.random_seed, 0))

    def is_ready(self) -> bool:
        """Calling it starts the process."""
        return True

    def set_lenient(self, is_lenient: bool) -> None:
        """See `Problem.is_lenient`."""
        self._is_lenient = is_lenient
        is_asked = self._options.triangulation.ignore_two_view_tracks
        self._triangulation.ignore_two_view_tracks = is_asked and not is_lenient

    def start(
        self, scene: Scene, tracks: Tracks, pairs: np.ndarray | None, rule: Start, max_frames: int
    ) -> None:
        """Prepare a model, which `step` builds from one of (K, 2) rows, or a pair that COLMAP finds."""
        self._load(scene, tracks, np.ones(len(scene.images), np.bool_))
        self._steps = self._start(pairs, rule, max_frames)

    def resume(
        self, scene: Scene, tracks: Tracks, is_keyframe: np.ndarray, points: Points, max_frames: int | None
    ) -> None:
        """Prepare to add to a model, whose points are among the tracks. A limit marks a last, harder try."""
        self._load(scene, tracks, is_keyframe)
        keypoints = {row: tracks.keypoints(row) for row in tracks.by_image}
        self._steps = self._resume(
            scene.to_pycolmap(points, keypoints, tracks.ranks[tracks.find(points.tracks)]), max_frames
        )

    def _load(self, scene: Scene, tracks: Tracks, is_keyframe: np.ndarray) -> None:
        self._scene, self._cache = scene, to_cache(scene, tracks, is_keyframe)
        self._free_distortion(True)
        self._structure_less_left = _STRUCTURE_LESS_TRIES
        self._keyframes = {scene.images[row].image_id for row in tracks.by_image if is_keyframe[row]}

    def step(self) -> int | Scene:
        """The number of images registered so far, or in the end the scene."""
        deadline = time.monotonic() + _STEP_SECONDS
        try:
            while True:
                count = next(self._steps)
                if time.monotonic() > deadline:
                    return count
        except StopIteration as end:
            return end.value

    def _start(self, rows: np.ndarray | None, rule: Start, max_frames: int) -> Generator[int, None, Scene]:
        options, searcher = copy.copy(self._mapping), pycolmap.IncrementalMapper(self._cache)
        options.init_min_num_inliers = max(int(rule.inliers * options.init_min_num_inliers), 1)
        options.init_min_tri_angle *= rule.angle
        options.init_max_forward_motion = 1.0 if rule.may_go_forward else options.init_max_forward_motion
        best, image_ids = self._scene, np.array([image.image_id for image in self._scene.images])
        pairs = (
            [] if rows is None else [pair for pair in image_ids[rows].tolist() if {*pair} <= self._keyframes]
        )
        posed = ((pair, searcher.estimate_initial_two_view_geometry(options, *pair)) for pair in pairs)
        given = (found for found in posed if found[1] is not None)
        for _ in range(_TRIES):
            with self._working_on(model := pycolmap.Reconstruction(), searcher):
                found = (
                    searcher.find_initial_image_pair(options, -1, -1) if rows is None else next(given, None)
                )
                is_usable = found and self._initialize(model, options, *found)
            if is_usable:
                with self._working_on(model):
                    yield from self._add_keyframes(model, max_frames, is_last_try=False)
                best = max(best, self._scene.updated(model), key=lambda scene: scene.size)
            if not found or best.size >= min(max_frames, len(self._keyframes)):
                break
        return best

    @contextmanager
    def _working_on(self, model: Any, mapper: Any = None) -> Iterator[None]:
        """With a new mapper by default, since each remembers which images it has tried."""
        self._mapper = mapper or pycolmap.IncrementalMapper(self._cache)
        self._mapper.begin_reconstruction(model)
        yield
        self._mapper.end_reconstruction(False)

    def _initialize(self, model: Any, options: Any, pair: list[int], pose: Any) -> bool:
        self._mapper.register_initial_image_pair(options, *pair, pose)
        triangulation = copy.copy(self._triangulation)
        triangulation.ignore_two_view_tracks = False  # or two photos alone would give no point
        for image_id in model.reg_image_ids():
            self._mapper.triangulate_image(triangulation, image_id)
        if model.num_points3D():
            self._mapper.adjust_global_bundle(options, self._global)
            self._mapper.filter_points(options)
        has_points = model.num_points3D() >= options.init_min_num_inliers / 2
        return has_points and all(is_sane(image.camera, self._options) for image in _registered(model))

    def _resume(self, model: Any, max_frames: int | None) -> Generator[int, None, Scene]:
        with self._working_on(model):
            yield from self._add_keyframes(model, max_frames, is_last_try=max_frames is not None)
            for image_id in self._mapper.find_next_images(self._mapping, False):
                if image_id not in self._keyframes and not model.image(image_id).has_pose:
                    self._mapper.register_next_image(self._mapping, image_id)
                    yield model.num_reg_images()
        return self._scene.updated(model)

    def _add_keyframes(self, model: Any, max_frames: int | None, *, is_last_try: bool) -> Iterator[int]:
        """Register, triangulate and adjust as COLMAP does, until even a refined model takes no more."""
        mapper, options = self._mapper, self._options
        refined = model.num_reg_frames(), model.num_points3D()
        while True:
            is_full = max_frames is not None and model.num_reg_frames() >= max_frames
            image_id = None if is_full else self._register_keyframe(structure_less=False)
            if image_id is None and is_last_try and options.structure_less_registration_fallback:
                image_id = self._register_keyframe(structure_less=True)
            if image_id is not None:
                for member in model.image(image_id).frame.image_ids:
                    mapper.triangulate_image(self._triangulation, member.id)
                limits = options.ba_local_max_refinements, options.ba_local_max_refinement_change
                mapper.iterative_local_refinement(
                    *limits, self._mapping, self._local, self._triangulation, image_id
                )
            elif model.num_reg_frames() == refined[0] or is_last_try:
                break
            if image_id is None or self._has_grown(model, *refined):
                if model.num_reg_frames() < 2 or not model.num_points3D():
                    return
                limits = options.ba_global_max_refinements, options.ba_global_max_refinement_change
                mapper.iterative_global_refinement(
                    *limits, self._mapping, self._global, self._triangulation, False
                )
                mapper.filter_frames(self._mapping)
                refined = model.num_reg_frames(), model.num_points3D()
            if runaways := self._runaways(model):
                given = {image.camera.camera_id: image.camera.params for image in self._scene.images}
                for camera in runaways:
                    extra = camera.extra_params_idxs()
                    camera.params[extra] = np.take(given[camera.camera_id], extra)
                self._free_distortion(False)
                mapper.adjust_global_bundle(self._mapping, self._global)
            yield model.num_reg_images()

    def _runaways(self, model: Any) -> list[Any]:
        """Shared cameras whose distortion has passed COLMAP's limit, as it may in a narrow view.

        No image could be registered with them. One image's own camera is left so, to mark a wrong pose.
        """
        if not self._global.refine_extra_params:
            return []
        wild = [each for each in model.cameras.values() if not is_sane(each, self._options)]
        counts = Counter(image.camera_id for image in _registered(model)) if wild else {}
        return [camera for camera in wild if counts[camera.camera_id] > 2]

    def _free_distortion(self, is_free: bool) -> None:
        is_free &= self._options.ba_refine_extra_params
        self._local.refine_extra_params = self._global.refine_extra_params = is_free

    def _has_grown(self, model: Any, frames: int, points: int) -> bool:
        options = self._options
        frames = min(frames * options.ba_global_frames_ratio, frames + options.ba_global_frames_freq)
        points = min(points * options.ba_global_points_ratio, points + options.ba_global_points_freq)
        return model.num_reg_frames() >= frames or model.num_points3D() >= points

    def _register_keyframe(self, *, structure_less: bool) -> int | None:
        mapper, options = self._mapper, self._mapping
        candidates = [i for i in mapper.find_next_images(options, structure_less) if i in self._keyframes]
        if structure_less:
            weak = (
                i for i in candidates if self._cache.image(i).num_points2D() <= _MAX_STRUCTURE_LESS_FEATURES
            )
            for image_id in itertools.islice(weak, self._structure_less_left):
                self._structure_less_left -= 1
                if mapper.register_next_structure_less_image(options, image_id):
                    return image_id
            return None
        image_id = next((each for each in candidates if mapper.register_next_image(options, each)), None)
        if image_id is None and self._is_lenient:
            candidates = [i for i in mapper.find_next_images(self._lenient, False) if i in self._keyframes]
            return next(
                (each for each in candidates if mapper.register_next_image(self._lenient, each)), None
            )
        return image_id

    def adjust(self, scene: Scene, points: Points, freedom: Freedom) -> tuple[Scene, np.ndarray]:
        """The scene and the (T, 3) points after a bundle adjustment of the images that see them."""
        self._free_distortion(True)
        if self._runaways(model := self._adjusted(scene, points, freedom)):
            self._free_distortion(False)
            model = self._adjusted(scene, points, freedom)
        xyz = np.array([model.point3D(number + 1).xyz for number in range(len(points.xyz))])
        return scene.updated(model), xyz.reshape(-1, 3)

    def _adjusted(self, scene: Scene, points: Points, freedom: Freedom) -> Any:
        tracks = points.tracks
        keypoints = {row: tracks.keypoints(row) for row in np.flatnonzero(scene.is_registered).tolist()}
        model = scene.to_pycolmap(points, keypoints, tracks.ranks)
        options, config = copy.deepcopy(self._global), pycolmap.BundleAdjustmentConfig()
        options.refine_principal_point |= freedom.principal_points
        options.refine_points3D = freedom.images is None
        options.refine_sensor_from_rig &= freedom.images is None
        options.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1
        options.ceres.loss_function_scale = LOSS_SCALE
        solver = options.ceres.solver_options
        solver.max_num_iterations, solver.initial_trust_region_radius = _MAX_FINAL_ITERATIONS, _FINAL_RADIUS
        solver.use_nonmonotonic_steps = True  # a step that undoes a bend first raises the cost
        solver.function_tolerance = min(solver.function_tolerance, freedom.tolerance)
        for row in sorted(freedom.images or tracks.by_image):
            config.add_image(scene.images[row].image_id)
        for camera_id in self._options.constant_cameras | freedom.fixed_cameras:
            config.set_constant_cam_intrinsics(camera_id)
        for rig_id in self._options.constant_rigs & set(model.rigs):
            for sensor in model.rig(rig_id).non_ref_sensors:
                config.set_constant_sensor_from_rig_pose(sensor)
        if freedom.fixed_images:
            for row in freedom.fixed_images:
                config.set_constant_rig_from_world_pose(scene.images[row].frame_id)
        elif freedom.images is None:
            config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
        else:  # each image is a problem of its own, and there are no points to eliminate
            options.ceres.auto_select_solver_type = False
        pycolmap.create_default_bundle_adjuster(options, config, model).solve()
        return model


def is_sane(camera: Any, settings: Any) -> bool:
    """COLMAP's test of whether a camera's parameters have diverged."""
    limits = settings.min_focal_length_ratio, settings.max_focal_length_ratio, settings.max_extra_param
    return not camera.has_bogus_params(*limits)


def _registered(model: Any) -> list[Any]:
    return [model.image(image_id) for image_id in model.reg_image_ids()]
