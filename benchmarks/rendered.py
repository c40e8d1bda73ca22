"""Rendered scenes with copies of a structure, each beside a control whose loop truly closes.

A scene is flat boards with random textures. Its seed draws those, its sizes and its cameras.
"""

from typing import NamedTuple

import cv2
import numpy as np

WIDTH, HEIGHT, FOCAL = 720, 480, 620.0
K = np.array([[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]])
TEXELS = 70  # to a unit of length, at which a texel is about a pixel


class Board(NamedTuple):
    corner: np.ndarray  # the top left one; y points down
    across: np.ndarray
    down: np.ndarray
    texture: np.ndarray


def paint(rng, width, height, density=1.0):
    """Overlapping blots of many sizes."""
    size, color = np.array([width, height]) * TEXELS, rng.uniform(90, 190, 3)
    texture = np.full((int(size[1]), int(size[0]), 3), color, np.uint8)
    for radius in np.sort(3 / rng.uniform(0.1, 1, int(density * size.prod() / 250)))[::-1]:
        corners = rng.uniform(0, size) + rng.normal(0, radius, (4, 2))
        cv2.fillPoly(
            texture, [corners.astype(np.int32)], (color * rng.uniform(0.3, 1.4)).tolist(), cv2.LINE_AA
        )
    return cv2.GaussianBlur(texture, (0, 0), 0.8)


def board(corner, across, down, texture):
    return Board(*(np.array(each, float) for each in (corner, across, down)), texture)


def upright(rng, left, right, height, density=1.0, texture=None):
    """A wall between two places (x, z) on the ground, which faces those who have `left` on their left."""
    across = np.subtract(right, left)
    texture = paint(rng, np.linalg.norm(across), height, density) if texture is None else texture
    return board([left[0], -height, left[1]], [across[0], 0, across[1]], [0, height, 0], texture)


def ground(rng, x, z, density):
    texture = paint(rng, (x[1] - x[0]) / 2, (z[1] - z[0]) / 2, density)
    return board([x[0], 0, z[1]], [x[1] - x[0], 0, 0], [0, 0, z[0] - z[1]], texture)


def aim(rng, center, target):
    center = center + rng.normal(0, 0.15, 3)
    forward = target + rng.normal(0, 0.25, 3) - center
    forward /= np.linalg.norm(forward)
    right = np.cross([0, 1, 0], forward)
    right /= np.linalg.norm(right)
    rotation = np.array([right, np.cross(forward, right), forward])
    return np.c_[rotation, -rotation @ center]


def street(rng, has_copies):
    """Three houses with one facade, between hedges and behind signs. The control walks there and back."""
    facade, boards, x = paint(rng, 7, 5), [], 0.0
    for _ in range(3):
        gap = rng.uniform(2, 4)
        boards += [
            upright(rng, (x, 0), (x + 7, 0), 5, texture=facade if has_copies else None),
            upright(rng, (x + 6, 1.5), (x + 8 + gap, 1.5), 4, 0.4),
            upright(rng, (sign := x + rng.uniform(0.5, 4), -1.5), (sign + 2.5, -1.5), 1.3),
        ]
        x += 7 + gap
    boards.append(ground(rng, (-5, x + 5), (-8, 1.5), 0.15))
    there = [(step, 8) for step in np.linspace(2, x - 3, 20)]
    back = [] if has_copies else [(step, 9) for step in np.linspace(x - 4, 3, 10)]
    return boards, [aim(rng, np.array([at, -1.7, -far]), np.array([at, -2, 0])) for at, far in there + back]


def tower(rng, has_copies):
    """A building whose opposite faces are the same but for a poster each, from all around."""
    width, depth = rng.uniform(3, 4), rng.uniform(2, 3)
    corners = [(-width, -depth), (width, -depth), (width, depth), (-width, depth)]
    boards = []
    for side in range(4):
        twin = boards[side - 2].texture if has_copies and side > 1 else None
        boards.append(upright(rng, corners[side], corners[(side + 1) % 4], 6, texture=twin))
    for face in boards[:4]:
        start, out = (
            rng.uniform(0.05, 0.55),
            0.05 * np.cross([0, 1, 0], face.across) / np.linalg.norm(face.across),
        )
        corner = face.corner + start * face.across + rng.uniform(0.1, 0.6) * face.down + out
        size = 0.4 * np.linalg.norm(face.across), 2
        boards.append(board(corner, 0.4 * face.across, [0, 2, 0], paint(rng, *size)))
    boards.append(ground(rng, (-13, 13), (-13, 13), 0.3))
    turns = np.linspace(0, 2 * np.pi, 30, endpoint=False) + rng.uniform(0, 1)
    return boards, [
        aim(rng, np.array([11 * np.sin(t), -3, -11 * np.cos(t)]), np.array([0, -2.5, 0])) for t in turns
    ]


def room(rng, has_copies):
    """Sparsely patterned walls from within, two of which hold one large picture."""
    corners, picture, boards = [(-6, 5), (6, 5), (6, -5), (-6, -5)], paint(rng, 5, 3), []
    for side in range(4):
        boards.append(wall := upright(rng, corners[side], corners[(side + 1) % 4], 5, 0.25))
        along = wall.across / np.linalg.norm(wall.across)
        corner = wall.corner + rng.uniform(1, 4) * along + [0, 0.8, 0] + 0.3 * np.cross([0, 1, 0], along)
        boards.append(
            board(corner, 5 * along, [0, 3, 0], picture if has_copies and side % 2 else paint(rng, 5, 3))
        )
    boards.append(ground(rng, (-6, 6), (-5, 5), 0.3))
    ways = [np.array([np.sin(t), 0, np.cos(t)]) for t in np.linspace(0, 2 * np.pi, 30, endpoint=False)]
    return boards, [aim(rng, [0, -2, 0] - 2.5 * way, [0, -2, 0] + 6 * way) for way in ways]


KINDS = {"street": street, "tower": tower, "room": room}


def picture_of(boards, pose, rng):
    x, y = np.meshgrid(np.arange(WIDTH, dtype="f4") + 0.5, np.arange(HEIGHT, dtype="f4") + 0.5)
    rays, center = np.dstack([x, y, np.ones_like(x)]), -pose[:, :3].T @ pose[:, 3]
    picture, nearness = np.full((HEIGHT, WIDTH, 3), 215, np.uint8), np.zeros((HEIGHT, WIDTH), "f4")
    for corner, across, down, texture in boards:
        to_board = np.linalg.inv(K @ pose[:, :3] @ np.c_[across, down, corner - center])
        u, v, inverse_depth = cv2.split(cv2.transform(rays, to_board))
        is_hit = (inverse_depth > nearness) & (np.minimum(u, v) > 0) & (np.maximum(u, v) < inverse_depth)
        if is_hit.any():
            scale = 1 / np.maximum(inverse_depth, 1e-6)
            texels = u * scale * texture.shape[1], v * scale * texture.shape[0]
            colors = cv2.remap(texture, *texels, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            cv2.copyTo(colors, is_hit.view(np.uint8), picture)
            np.copyto(nearness, inverse_depth, where=is_hit)
    noise = 2 * rng.standard_normal(picture.shape[:2], "f4")[..., None]
    return np.clip(picture * np.float32(rng.uniform(0.85, 1.1)) + noise, 0, 255).astype(np.uint8)


def render(folder, kind, seed, has_copies):
    """Writes images/ and poses.txt."""
    rng, lines = np.random.default_rng(seed), []
    boards, poses = KINDS[kind](rng, has_copies)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number, pose in enumerate(poses):
        cv2.imwrite(folder / "images" / (name := f"{number:03d}.jpg"), picture_of(boards, pose, rng))
        lines.append(" ".join(map(str, [name, FOCAL, FOCAL, *K[:2, 2], *pose[:, :3].flat, *pose[:, 3]])))
    (folder / "poses.txt").write_text("\n".join(lines))
