"""A model in plain arrays, which travel between processes, and as pycolmap's objects."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pycolmap

from colmap_plugins.formats.database.images import IDENTITY, Rig
from colmap_plugins.kernels.cameras import centers_of, from_pycolmap, to_pycolmap
from colmap_plugins.types import Image


@dataclasses.dataclass(frozen=True, eq=False)
class Tracks:
    """T tracks of O observations in all, each of which is a feature. Images are rows of a `Scene`."""

    starts: np.ndarray  # (T + 1,) int64: each track's first observation
    images: np.ndarray  # (O,) int32, rising within a track
    features: np.ndarray  # (O,) int32: the feature's index in its image
    pixels: np.ndarray  # (O, 2) float32

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def numbers(self) -> np.ndarray:
        """(O,) each observation's track."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def count(self, is_counted: np.ndarray) -> np.ndarray:
        """(T,) how many observations of each track are under an (O,) mask."""
        return np.diff(np.r_[0, np.cumsum(is_counted)][self.starts])

    def select(self, keep: np.ndarray, min_length: int = 2) -> "Tracks":
        """The observations under an (O,) mask, without the tracks that this leaves too short."""
        lengths = self.count(keep)
        is_long = lengths >= min_length
        return self.take(np.flatnonzero(keep & is_long[self.numbers]), lengths[is_long])

    def take(self, observations: np.ndarray, lengths: np.ndarray) -> "Tracks":
        columns = (column.take(observations, axis=0) for column in (self.images, self.features, self.pixels))
        return Tracks(np.r_[0, np.cumsum(lengths)], *columns)

    @cached_property
    def by_image(self) -> dict[int, np.ndarray]:
        """The observations of each image that has any, in the tracks' order."""
        is_small = self.images.max(initial=0) < 2**16  # NumPy sorts 16 bits in linear time
        order = np.argsort(self.images.astype(np.uint16) if is_small else self.images, kind="stable")
        parts = np.split(order, np.bincount(self.images).cumsum()[:-1])
        return {row: part for row, part in enumerate(parts) if len(part)}

    @cached_property
    def ranks(self) -> np.ndarray:
        """(O,) each observation's place among those of its image."""
        ranks = np.empty(len(self.images), np.uint32)
        for observations in self.by_image.values():
            ranks[observations] = np.arange(len(observations))
        return ranks

    def find(self, part: "Tracks") -> np.ndarray:
        """Where each observation of other tracks is among those of these, or any place if it is not."""
        keys, wanted = (each.images.astype(np.int64) << 32 | each.features for each in (self, part))
        order = np.argsort(keys)
        return order.take(np.searchsorted(keys, wanted, sorter=order), mode="clip")

    def keypoints(self, row: int) -> np.ndarray:
        """(N, 2) of an image's observations, by their `ranks`."""
        return self.pixels[self.by_image.get(row, [])].astype(np.float64)

    def __getstate__(self) -> dict:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class Points(NamedTuple):
    tracks: Tracks
    xyz: np.ndarray  # (T, 3)

    def select(self, keep: np.ndarray, min_length: int = 2) -> "Points":
        return Points(self.tracks.select(keep, min_length), self.xyz[self.tracks.count(keep) >= min_length])


class Scene(NamedTuple):
    """N images, of which some are registered. Each has a frame, and the camera that this model gives it."""

    images: list[Image]
    rigs: dict[int, Rig]  # each with its reference camera first
    poses: np.ndarray  # (N, 3, 4) camera from world; NaN where not registered

    @classmethod
    def of(cls, images: Iterable[Image], rigs: dict[int, Rig]) -> "Scene":
        """With none registered. As in COLMAP, an image without a frame gets one, and its camera a rig."""
        images = list(images)
        cameras = {image.camera.camera_id for image in images}
        rigs = {
            rig_id: {key: pose for key, pose in rig.items() if key in cameras or key == next(iter(rig))}
            for rig_id, rig in rigs.items()
            if cameras & rig.keys()
        }
        rig_of = {camera_id: rig_id for rig_id, rig in rigs.items() for camera_id in rig}
        last_rig, last_frame = max(rigs, default=0), max(image.frame_id or 0 for image in images)
        for row, image in enumerate(images):
            if (camera_id := image.camera.camera_id) not in rig_of:
                rig_of[camera_id], rigs[last_rig + camera_id] = last_rig + camera_id, {camera_id: IDENTITY}
            if image.frame_id is None or image.rig_id != rig_of[camera_id]:
                images[row] = dataclasses.replace(
                    image, frame_id=last_frame + image.image_id, rig_id=rig_of[camera_id]
                )
        return cls(images, rigs, np.full((len(images), 3, 4), np.nan))

    @property
    def camera_ids(self) -> np.ndarray:
        return np.array([image.camera.camera_id for image in self.images])

    @property
    def is_registered(self) -> np.ndarray:
        return ~np.isnan(self.poses[:, 0, 0])

    @property
    def size(self) -> int:
        return int(self.is_registered.sum())

    @property
    def centers(self) -> np.ndarray:
        return centers_of(self.poses)

    @property
    def has_rigs(self) -> bool:
        return any(len(rig) > 1 for rig in self.rigs.values())

    def residuals(self, points: Points) -> np.ndarray:
        """(O,) reprojection errors in pixels; infinite behind a camera."""
        tracks, errors = points.tracks, np.empty(len(points.tracks.images))
        for row, observations in tracks.by_image.items():
            local = (
                points.xyz[tracks.numbers[observations]] @ self.poses[row, :, :3].T + self.poses[row, :, 3]
            )
            projected = to_pycolmap(self.images[row].camera).img_from_cam(local)
            errors[observations] = np.hypot(*(projected - tracks.pixels[observations]).T)
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)

    def fill(self, target: Any, keypoints: dict[int, np.ndarray]) -> None:
        """Add the images of these rows, without poses, to a `Reconstruction` or a `DatabaseCache`."""
        images, frames = [self.images[row] for row in keypoints], defaultdict(list)
        for image in images:
            frames[image.frame_id, image.rig_id].append(image)
        rigs = {rig_id: self.rigs[rig_id] for _, rig_id in frames if rig_id is not None}
        needed = {camera_id for rig in rigs.values() for camera_id in rig}
        for camera in {image.camera for image in self.images if image.camera.camera_id in needed}:
            target.add_camera(to_pycolmap(camera))
        for rig_id, rig in rigs.items():
            target.add_rig(rig_to_pycolmap(rig_id, rig))
        for members in frames.values():
            frame = pycolmap.Frame(frame_id=members[0].frame_id, rig_id=members[0].rig_id)
            for image in members:
                frame.add_data_id(pycolmap.data_t(_sensor(image.camera.camera_id), image.image_id))
            target.add_frame(frame)
        for image, pixels in zip(images, keypoints.values(), strict=True):
            added = pycolmap.Image(image.name_bytes, pixels, image.camera.camera_id, image.image_id)
            added.frame_id = image.frame_id
            target.add_image(added)

    def to_pycolmap(
        self,
        points: Points,
        keypoints: dict[int, np.ndarray],
        indices: np.ndarray,
        colors: np.ndarray | None = None,
    ) -> Any:
        """With the images of `keypoints`, into which the (O,) `indices` of the observations point."""
        model = pycolmap.Reconstruction()
        self.fill(model, keypoints)
        for row in (row for row in keypoints if self.is_registered[row]):
            image = self.images[row]
            if not (frame := model.frame(image.frame_id)).has_pose():
                frame.set_cam_from_world(image.camera.camera_id, pycolmap.Rigid3d(self.poses[row]))
                model.register_frame(image.frame_id)
        image_ids = np.array([image.image_id for image in self.images])[points.tracks.images]
        observations = zip(image_ids.tolist(), indices.tolist(), strict=True)
        colors = np.zeros((len(points.xyz), 3), np.uint8) if colors is None else colors
        for xyz, length, color in zip(points.xyz, points.tracks.lengths.tolist(), colors, strict=True):
            track = pycolmap.Track()
            for _ in range(length):
                track.add_element(*next(observations))
            model.add_point3D(xyz, track, color)
        return model

    def updated(self, model: Any) -> "Scene":
        """With the poses, cameras and rigs of a `pycolmap.Reconstruction`."""
        poses, registered = np.full_like(self.poses, np.nan), set(model.reg_image_ids())
        cameras = {camera_id: from_pycolmap(camera) for camera_id, camera in model.cameras.items()}
        for row, image in enumerate(self.images):
            if image.image_id in registered:
                poses[row] = model.image(image.image_id).cam_from_world().matrix()
        rigs = {rig_id: _rig_from_pycolmap(rig, self.rigs[rig_id]) for rig_id, rig in model.rigs.items()}
        return Scene(self.images, self.rigs | rigs, poses).with_cameras(cameras.values())

    def without(self, images: np.ndarray) -> "Scene":
        """With those under an (N,) mask no longer registered."""
        return self._replace(poses=np.where(images[:, None, None], np.nan, self.poses))

    def with_cameras(self, cameras: Iterable[Any]) -> "Scene":
        by_id = {camera.camera_id: camera for camera in cameras}
        images = [
            dataclasses.replace(image, camera=by_id[key])
            if (key := image.camera.camera_id) in by_id
            else image
            for image in self.images
        ]
        return self._replace(images=images)


def _sensor(camera_id: int) -> Any:
    return pycolmap.sensor_t(pycolmap.SensorType.CAMERA, camera_id)


def rig_to_pycolmap(rig_id: int, rig: Rig) -> Any:
    made, (reference, *others) = pycolmap.Rig(rig_id=rig_id), rig
    made.add_ref_sensor(_sensor(reference))
    for camera_id in others:
        w, x, y, z, *translation = np.asarray(rig[camera_id])
        made.add_sensor(_sensor(camera_id), pycolmap.Rigid3d(pycolmap.Rotation3d([x, y, z, w]), translation))
    return made


def _rig_from_pycolmap(rig: Any, old: Rig) -> Rig:
    poses = {camera_id: rig.sensor_from_rig(_sensor(camera_id)) for camera_id in list(old)[1:]}
    return old | {key: np.r_[np.roll(pose.rotation.quat, 1), pose.translation] for key, pose in poses.items()}
