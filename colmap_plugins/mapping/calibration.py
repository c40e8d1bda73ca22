"""Better intrinsics than COLMAP's defaults give, wherever the data supports them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from colmap_plugins.kernels.cameras import is_spherical, to_pycolmap
from colmap_plugins.mapping.scene import Points, Scene
from colmap_plugins.mapping.solver import LOSS_SCALE, Freedom
from colmap_plugins.types import Camera, Image

_MIN_SHARERS = 3  # two photos agree with any one focal length
# Of the images of one kind. If more disagree, they are several cameras' and the others agree by chance.
_MIN_AGREEMENT = 0.75
_FOCAL_SPREAD = 0.1  # around the median; one lens's own estimates stay within it, and a zoom's need not
_MAX_COST_RATIO = 1.15  # of an image, shared over alone. Fitting its own noise gains it a few per cent.
_MIN_IMAGES_FOR_CENTER = 5  # with fewer, a turn of each camera explains a shift of the principal point
# Degrees, of the optical axes about their mean. If all point one way, as in a level flight, a shift of each
# camera explains it too, and the adjustment finds only the centre of the distortion.
_MIN_AXIS_SPREAD = 15.0
# A narrow lens on an orbit gives about 11 and 0.001 for these two, and gains much. Both lie well off.
_MIN_SIGNIFICANCE = 6.0  # standard deviations of the shift; generous, as the errors are not independent
_MAX_DEVIATION = 0.002  # of the focal length, along the shift: 0.1 degrees, less than a centred guess is off
# Pixels: COLMAP's limit. A point that has slipped behind its camera would otherwise outweigh all the others.
_MAX_RESIDUAL = 4.0

Adjust = Callable[[Scene, Points, Freedom], tuple[Scene, Points]]


def share_cameras(scene: Scene, points: Points, initial: Scene, adjust: Adjust) -> tuple[Scene, Points]:
    """Give one camera to images that differ in nothing known, unless that fits them clearly worse."""
    kinds = _kinds(initial, points)
    groups = [_near_median(scene, rows) for rows in kinds.values()]
    for _ in range(2):  # the second time without those that did not fit
        groups = [
            rows
            for rows in groups
            if len({scene.images[row].camera for row in rows}) >= _MIN_SHARERS
            and len(rows) >= _MIN_AGREEMENT * len(kinds[_kind(initial.images[rows[0]])])
        ]
        if not groups:
            break
        shared: dict[int, Image] = {}
        for rows in groups:
            shared |= dict.fromkeys(scene.camera_ids[rows].tolist(), _median_of(scene, rows))
        trial = adjust(with_shared(scene, shared), points, Freedom())
        limits, members = _MAX_COST_RATIO * _costs(scene, points), np.concatenate(groups)
        fits = _costs(*trial) <= limits
        if not fits[members].all():  # separate focal lengths also make up for a principal point that is off
            fixed = frozenset(
                _cameras(trial[0]).keys() - {image.camera.camera_id for image in shared.values()}
            )
            fits = _costs(*adjust(*trial, Freedom(principal_points=True, fixed_cameras=fixed))) <= limits
        if fits[members].all():
            return trial
        groups = [[row for row in rows if fits[row]] for rows in groups]
    return scene, points


def place_others(
    scene: Scene, points: Points, initial: Scene, is_keyframe: np.ndarray, adjust: Adjust
) -> Scene:
    """Fit the other images to the keyframes' points. Each joins a camera that they share, if it fits."""
    others = frozenset(row for row in points.tracks.by_image if not is_keyframe[row])
    freedom = Freedom(others, fixed_cameras=frozenset(scene.camera_ids[is_keyframe].tolist()))
    # A shared camera is named after one of those whose place it took.
    hosts = {
        _kind(initial.images[rows[0]]): scene.images[rows[0]]
        for camera_id in set(scene.camera_ids[scene.camera_ids != initial.camera_ids].tolist())
        for rows in [np.flatnonzero(scene.camera_ids == camera_id)]
    }
    shared = {
        camera_id: hosts[kind]
        for kind, rows in _kinds(initial, points).items()
        for camera_id in scene.camera_ids[rows].tolist()
        if kind in hosts and camera_id not in freedom.fixed_cameras
    }
    alone = adjust(scene, points, freedom)[0]
    if not shared:
        return alone
    trial = adjust(with_shared(scene, shared), points, freedom)[0]
    has_joined = ~np.isin(
        scene.camera_ids, scene.camera_ids[_costs(trial, points) > _MAX_COST_RATIO * _costs(alone, points)]
    )
    images = [
        both[joined] for *both, joined in zip(alone.images, trial.images, has_joined.tolist(), strict=True)
    ]
    return alone._replace(images=images, poses=np.where(has_joined[:, None, None], trial.poses, alone.poses))


def _kind(image: Image) -> Camera:
    return dataclasses.replace(image.camera, camera_id=0)


def _kinds(initial: Scene, points: Points) -> dict[Camera, list[int]]:
    """The images that see these points and whose focal length was a guess, by all that was known of them."""
    kinds = defaultdict(list)
    for row in points.tracks.by_image:
        image = initial.images[row]
        is_guessed = not (image.camera.has_prior_focal_length or is_spherical(image.camera))
        if is_guessed and image.rig_id is not None and len(initial.rigs[image.rig_id]) == 1:
            kinds[_kind(image)].append(row)
    return kinds


def _near_median(scene: Scene, rows: list[int]) -> list[int]:
    focals = np.array([scene.images[row].camera.params[0] for row in rows])
    is_near = np.abs(focals / np.median(focals) - 1) <= _FOCAL_SPREAD
    return np.compress(is_near, rows).tolist()


def _median_of(scene: Scene, rows: list[int]) -> Image:
    first, params = (
        scene.images[rows[0]],
        np.median([scene.images[row].camera.params for row in rows], axis=0),
    )
    return dataclasses.replace(first, camera=dataclasses.replace(first.camera, params=tuple(params.tolist())))


def with_shared(scene: Scene, shared: dict[int, Image]) -> Scene:
    """`shared` has, by camera id, an image with the camera and the rig that take its place."""
    images = [
        dataclasses.replace(image, camera=new.camera, rig_id=new.rig_id)
        if (new := shared.get(image.camera.camera_id))
        else image
        for image in scene.images
    ]
    return scene._replace(images=images)


def free_principal_points(scene: Scene, points: Points, adjust: Adjust) -> tuple[Scene, Points]:
    """Move the principal point of each camera whose images both show that it is off, and say where it is.

    Moving it by d lowers the cost by (d / s) ** 2 variances, where s is its standard deviation in that
    direction with all else free. So two adjustments give what a covariance matrix would.
    """
    camera_ids, cameras = scene.camera_ids, _cameras(scene)
    axes = defaultdict(list)
    for row in points.tracks.by_image:
        axes[int(camera_ids[row])].append(scene.poses[row, 2, :3])
    free = {
        key
        for key, own in axes.items()
        if len(own) >= _MIN_IMAGES_FOR_CENTER
        and np.linalg.norm(np.mean(own, axis=0)) < np.cos(np.radians(_MIN_AXIS_SPREAD))
        and not is_spherical(cameras[key])
    }
    costs = _costs(scene, points)
    while free:
        trial = adjust(
            scene, points, Freedom(principal_points=True, fixed_cameras=frozenset(cameras.keys() - free))
        )
        moved, trial_costs, pinned = _cameras(trial[0]), _costs(*trial), set()
        variance = trial_costs.sum() / max(2 * len(points.tracks.images) - 3 * len(points.xyz), 1)
        for key in free:
            before, after = to_pycolmap(cameras[key]), to_pycolmap(moved[key])
            shift = np.linalg.norm((after.params - before.params)[before.principal_point_idxs()])
            significance = np.sqrt(
                max((costs - trial_costs)[camera_ids == key].sum(), 0) / max(variance, 1e-12)
            )
            if significance >= max(_MIN_SIGNIFICANCE, shift / (_MAX_DEVIATION * after.mean_focal_length())):
                pinned.add(key)
        if pinned == free:
            return trial
        free = pinned
    return scene, points


def _cameras(scene: Scene) -> dict[int, Camera]:
    return {image.camera.camera_id: image.camera for image in scene.images}


def _costs(scene: Scene, points: Points) -> np.ndarray:
    """(N,) each image's share of what the adjustment minimises: squared pixels, under the soft L1 loss."""
    squares = np.square(np.minimum(scene.residuals(points), _MAX_RESIDUAL) / LOSS_SCALE)
    return np.bincount(
        points.tracks.images, 2 * LOSS_SCALE**2 * (np.sqrt(1 + squares) - 1), len(scene.images)
    )
