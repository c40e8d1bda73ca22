"""A small textured scene, ray-traced from an orbit of cameras, for trying the pipeline without photos."""

from pathlib import Path

import cv2
import numpy as np

from colmap_plugins.machine import available_processors, parallel_map

WIDTH, HEIGHT, FOCAL_LENGTH = 640, 480, 700.0  # small, so that the demo takes seconds
_TEXTURE_SIZE = 1024  # covers the floor without repeating, which would make look-alikes
_TEXELS_PER_UNIT = 110  # about one texel a pixel, so that the textures neither blur nor alias
# Corners of boxes, with y up. The first is the ground.
_BOXES = np.array(
    [
        [[-4.5, -0.2, -4.5], [4.5, 0.0, 4.5]],
        [[-1.0, 0.0, -0.8], [0.6, 2.2, 0.7]],
        [[0.9, 0.0, -1.9], [2.2, 1.0, -0.4]],
        [[-2.3, 0.0, 0.9], [-0.7, 0.8, 2.1]],
        [[1.0, 0.0, 0.9], [1.9, 1.5, 1.9]],
        [[-2.2, 0.0, -2.2], [-1.3, 1.2, -1.1]],
    ],
    np.float32,
)
_SKY = (235, 215, 190)  # blue, green, red


def render_scene(
    folder: Path, num_images: int = 24, *, step_degrees: float = 15.0, seed: int = 0
) -> np.ndarray:
    """Write `0000.jpg` and so on, and return their (N, 3, 4) poses, camera from world."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    textures = [_paint_texture(rng) for _ in _BOXES]
    cameras = []
    for index in range(num_images):
        angle = np.radians(step_degrees * index)
        center = np.array([7 * np.sin(angle), 4 + 0.6 * np.sin(3 * angle), 7 * np.cos(angle)])
        forward = rng.normal([0, 0.6, 0], 0.15) - center
        right = np.cross(forward, [0, 1, 0])
        rotation = np.array([right, np.cross(forward, right), forward])
        rotation /= np.linalg.norm(rotation, axis=1, keepdims=True)
        cameras.append((rotation, center))
    pictures = parallel_map(lambda camera: _trace(*camera, textures), cameras, available_processors())
    for index, picture in enumerate(pictures):
        # Encoding in memory, since OpenCV cannot open every path that Python can.
        (folder / f"{index:04d}.jpg").write_bytes(cv2.imencode(".jpg", picture)[1])
    return np.array([np.c_[rotation, -rotation @ center] for rotation, center in cameras])


def _paint_texture(rng: np.random.Generator) -> np.ndarray:
    """Overlapping blots of many sizes around one colour, which give SIFT features at every scale."""
    colour = rng.uniform(90, 190, 3)
    texture = np.full((_TEXTURE_SIZE, _TEXTURE_SIZE, 3), colour, np.uint8)
    for radius in np.sort(4 / rng.uniform(0.1, 1, 7000))[::-1]:
        corners = rng.uniform(0, _TEXTURE_SIZE, 2) + rng.normal(0, radius, (4, 2))
        shade = colour * rng.uniform(0.25, 1.5) + rng.normal(0, 12, 3)
        cv2.fillPoly(texture, [corners.astype(np.int32)], shade.tolist(), cv2.LINE_AA)
    return cv2.GaussianBlur(texture, (0, 0), 0.8)


def _trace(rotation: np.ndarray, center: np.ndarray, textures: list[np.ndarray]) -> np.ndarray:
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5 - WIDTH / 2, np.arange(HEIGHT) + 0.5 - HEIGHT / 2)
    rays = np.tensordot(rotation.T, [x, y, np.full_like(x, FOCAL_LENGTH)], 1).astype(np.float32)  # (3, H, W)
    origin = center.astype(np.float32)[:, None, None]
    picture, depth = np.full((HEIGHT, WIDTH, 3), _SKY, np.uint8), np.full((HEIGHT, WIDTH), np.inf, np.float32)
    for box, texture in zip(_BOXES, textures, strict=True):
        with np.errstate(divide="ignore"):
            low, high = (box[:, :, None, None] - origin) / rays  # where each ray crosses each slab
        entries = np.minimum(low, high)
        entry = entries.max(axis=0)
        is_hit = (entry < np.maximum(low, high).min(axis=0)) & (entry > 0) & (entry < depth)
        px, py, pz = origin + entry * rays
        on_top, on_side = entries[1] == entry, entries[0] == entry
        # The four walls lie side by side along the texture, so that no two faces look alike.
        along = np.where(on_side, pz + 2.3 * np.sign(rays[0]), px + 2.3 * np.sign(rays[2]))
        u, v = np.where(on_top, px, along), np.where(on_top, pz, np.where(on_side, py + 2.3, -py - 2.3))
        texels = [(_TEXELS_PER_UNIT * t + _TEXTURE_SIZE / 2).astype(np.float32) for t in (u, v)]
        colours = cv2.remap(texture, *texels, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        light = np.where(on_top, 1.0, np.where(on_side, 0.85, 0.7))
        picture[is_hit], depth[is_hit] = colours[is_hit] * light[is_hit, None], entry[is_hit]
    return picture
