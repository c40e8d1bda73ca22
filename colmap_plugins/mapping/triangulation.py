"""Triangulating many tracks at once, from known poses."""

import math
from typing import NamedTuple

import numpy as np

from colmap_plugins.kernels import kernel, leaf
from colmap_plugins.kernels.cameras import to_pycolmap
from colmap_plugins.kernels.sampling import random_below
from colmap_plugins.machine import parallel_map
from colmap_plugins.mapping.scene import Points, Scene, Tracks

_NUM_TRIALS = 16  # pairs of rays tried in a track with outliers: ample while half are right
_NUM_STEPS = 2  # of reweighting, each of which removes nearly all of the remaining error
_MIN_LEFTOVERS = 3  # to be a point of their own, as in COLMAP: two always fit along their epipolar line
_TRACKS_PER_TASK = 20_000  # a few hundredths of a second


class Limits(NamedTuple):
    max_error: float  # pixels
    min_angle: float  # degrees, between the two rays of a point that lie furthest apart


def triangulate(tracks: Tracks, scene: Scene, limits: Limits, threads: int) -> Points:
    """The points that pass COLMAP's filters. A track that joined two by mistake gives both."""
    tracks = tracks.select(scene.is_registered[tracks.images])
    rays, weights = np.empty((len(tracks.images), 3)), np.zeros(len(scene.images))
    for row, observations in tracks.by_image.items():
        camera = to_pycolmap(scene.images[row].camera)
        rays[observations] = camera.cam_ray_from_img(tracks.keypoints(row)) @ scene.poses[row, :, :3]
        weights[row] = camera.cam_from_img_threshold(limits.max_error) ** -2
    # A point is named by its first observation, at which its position is kept.
    names, xyz = np.full(len(rays), -1, np.int64), np.empty((len(rays), 3))
    views = rays, tracks.images, np.ascontiguousarray(scene.centers), weights
    max_cosine = math.cos(math.radians(limits.min_angle))

    def solve(first: int) -> None:
        _triangulate(tracks.starts[first : first + _TRACKS_PER_TASK + 1], views, max_cosine, names, xyz)

    list(parallel_map(solve, range(0, len(tracks), _TRACKS_PER_TASK), threads))
    used = np.flatnonzero(names >= 0)
    used = used[np.argsort(names[used], kind="stable")]
    lengths = np.bincount(names[used])
    points = Points(tracks.take(used, lengths[lengths > 0]), xyz[np.flatnonzero(lengths)])
    # The kernel judged by angles, and a pixel near the rim spans a smaller one.
    return points.select(scene.residuals(points) <= limits.max_error)


@kernel
def _triangulate(
    starts: np.ndarray, views: tuple, max_cosine: float, names: np.ndarray, xyz: np.ndarray
) -> None:
    """`views` are (O, 3) rays, (O,) their images, (N, 3) centres, and (N,) 1 / the largest angle ** 2."""
    longest = 0
    for track in range(len(starts) - 1):
        longest = max(longest, starts[track + 1] - starts[track])
    left, chosen, state = np.empty(longest, np.int64), np.empty(longest, np.int64), np.empty(1, np.uint64)
    for track in range(len(starts) - 1):
        state[0], num_left = starts[track], starts[track + 1] - starts[track]
        for k in range(num_left):
            left[k] = starts[track] + k
        while True:
            point = _fit(views, left, num_left)
            count = _agreeing(views, left, num_left, point, chosen)
            if count < num_left:
                count = _agreeing(
                    views, left, num_left, _best_of_pairs(views, left, num_left, state, chosen), chosen
                )
                point = _fit(views, chosen, count)
                count = _agreeing(views, left, num_left, point, chosen)
            if count < 2:
                break
            is_kept = _has_parallax(views, chosen, count, point, max_cosine)
            xyz[chosen[0], 0], xyz[chosen[0], 1], xyz[chosen[0], 2] = point
            taken = size = 0
            for k in range(num_left):
                if taken < count and left[k] == chosen[taken]:
                    names[left[k]], taken = chosen[0] if is_kept else -1, taken + 1
                else:
                    left[size], size = left[k], size + 1
            num_left = size
            if num_left < _MIN_LEFTOVERS:
                break


@leaf
def _offset(views: tuple, at: int, point: tuple) -> tuple:
    """From an observation's camera to the point."""
    image, centers = views[1][at], views[2]
    return point[0] - centers[image, 0], point[1] - centers[image, 1], point[2] - centers[image, 2]


@leaf
def _fit(views: tuple, members: np.ndarray, count: int) -> tuple:
    """The point of least squared angles to these rays, by reweighting their midpoint (Yang et al., 2019)."""
    rays, images, centers, weights = views
    point = (np.nan, np.nan, np.nan)
    for step in range(1 + _NUM_STEPS if count >= 2 else 0):
        if not step:  # offsets from a camera stay exact however far the model lies from the origin
            point = (
                centers[images[members[0]], 0],
                centers[images[members[0]], 1],
                centers[images[members[0]], 2],
            )
        xx = xy = xz = yy = yz = zz = bx = by = bz = 0.0
        for k in range(count):
            at = members[k]
            (dx, dy, dz), x, y, z = _offset(views, at, point), rays[at, 0], rays[at, 1], rays[at, 2]
            along, squared = dx * x + dy * y + dz * z, dx * dx + dy * dy + dz * dz
            weight = weights[images[at]] / squared if step else 1.0
            share = along * along / squared if step else 1.0  # the squared cosine of its error
            xx, yy, zz = xx + weight * (1 - x * x), yy + weight * (1 - y * y), zz + weight * (1 - z * z)
            xy, xz, yz = xy - weight * x * y, xz - weight * x * z, yz - weight * y * z
            bx += weight * (along * x - share * dx)
            by += weight * (along * y - share * dy)
            bz += weight * (along * z - share * dz)
        a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy  # cofactors
        d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
        inverse = 1 / (xx * a + xy * b + xz * c)
        point = (
            point[0] + (a * bx + b * by + c * bz) * inverse,
            point[1] + (b * bx + d * by + e * bz) * inverse,
            point[2] + (c * bx + e * by + f * bz) * inverse,
        )
    return point


@leaf
def _agreeing(views: tuple, members: np.ndarray, count: int, point: tuple, found: np.ndarray) -> int:
    """List in `found` the members whose rays pass near the point, and return how many they are."""
    rays, images, _, weights = views
    size = 0
    for k in range(count):
        at = members[k]
        dx, dy, dz = _offset(views, at, point)
        along, squared = dx * rays[at, 0] + dy * rays[at, 1] + dz * rays[at, 2], dx * dx + dy * dy + dz * dz
        found[size] = at
        size += along > 0 and (squared - along * along) * weights[images[at]] < squared
    return size


@leaf
def _best_of_pairs(
    views: tuple, members: np.ndarray, count: int, state: np.ndarray, scratch: np.ndarray
) -> tuple:
    """Of the points that random pairs of these rays give, the one that most agree with."""
    best, most = (np.nan, np.nan, np.nan), 1
    for _ in range(_NUM_TRIALS if count > 2 else 0):
        first = random_below(state, count)
        scratch[0], scratch[1] = members[first], members[(first + 1 + random_below(state, count - 1)) % count]
        point = _fit(views, scratch, 2)
        size = _agreeing(views, members, count, point, scratch)
        if size > most:
            best, most = point, size
        if most == count - 1:
            break
    return best


@leaf
def _has_parallax(views: tuple, members: np.ndarray, count: int, point: tuple, max_cosine: float) -> bool:
    for first in range(count):
        ax, ay, az = _offset(views, members[first], point)
        for second in range(count - 1, first, -1):
            bx, by, bz = _offset(views, members[second], point)
            squares = (ax * ax + ay * ay + az * az) * (bx * bx + by * by + bz * bz)
            if (ax * bx + ay * by + az * bz) ** 2 <= max_cosine**2 * squares:
                return True
    return False
