"""Learn a similarity on some objects, then map others by multidimensional scaling.

    python examples/similarity_map.py [FOLDER] [--output similarity-map.png]

FOLDER holds one subfolder per object, with two or more cropped pictures of it. Without it, painted
vases are rendered. Views of one object should gather on the map, though none was seen in training.
"""

import argparse
import math
from pathlib import Path

import cv2
import numpy as np
from sklearn.manifold import smacof

from colmap_plugins.errors import InputError
from colmap_plugins.outputs import check_output, replacing
from colmap_plugins.similarity.estimator import PairSimilarity

MAPPED_OBJECTS, MAPPED_VIEWS = 8, 6
MAP_SIDE, THUMBNAIL_SIDE = 1000, 56


def render_vase(random, num_views=6):
    """A vase of random shape and paint, from random angles."""
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    radius = random.uniform(0.4, 0.7) + 0.2 * np.sin(random.uniform(1, 5) * y + random.uniform(0, 7))
    inside = (abs(x) < radius) & (abs(y) < random.uniform(0.6, 0.95))
    longitude = np.arcsin(np.clip(x / radius, -1, 1))
    palette = random.uniform(40, 255, (2, 3))
    stripes, waves = random.uniform(3, 20), random.integers(1, 7)
    views = []
    for turn in random.uniform(0, 2 * np.pi, num_views):
        pattern = np.sin(stripes * y + 2 * np.sin(waves * (longitude + turn))) > 0
        light = random.uniform(0.8, 1) * (0.5 + 0.5 * np.cos(longitude)) * inside
        views.append((palette[pattern.astype(int)] * light[..., None]).astype(np.uint8))
    return views


def read_objects(folder):
    objects = []
    for subfolder in sorted(folder.glob("*/")):
        paths = [path for path in sorted(subfolder.glob("*.*")) if cv2.haveImageReader(str(path))]
        views = [cv2.imread(str(path)) for path in paths]
        if len(views) < 2 or any(view is None for view in views):
            raise InputError(f"{subfolder} must hold two or more pictures, none of them damaged")
        objects.append(
            [cv2.resize(view, (128, 128), interpolation=cv2.INTER_AREA)[..., ::-1] for view in views]
        )
    if len(objects) < 4:
        raise InputError(f"{folder} must hold four or more subfolders, one for each object")
    return objects


def label_pairs(objects, count, random):
    """`count` triples of a view, another of its object and one of another object, as twice as many pairs."""
    pairs = []
    for _ in range(count):
        views, others = (objects[i] for i in random.choice(len(objects), 2, replace=False))
        first, second = (views[i] for i in random.choice(len(views), 2, replace=False))
        pairs += [(first, second), (first, others[random.integers(len(others))])]
    return pairs, ["same", "different"] * count


def draw_map(images, similarity):
    distances = similarity.max() - similarity
    np.fill_diagonal(distances, 0)
    points, _ = smacof(distances, n_init=8, random_state=0)
    corners = (points - points.min(axis=0)) / np.ptp(points, axis=0).max() * (MAP_SIDE - THUMBNAIL_SIDE)
    canvas = np.full((MAP_SIDE, MAP_SIDE, 3), 255, np.uint8)
    for image, (x, y) in zip(images, corners.astype(int), strict=True):
        thumbnail = cv2.resize(image, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        canvas[y : y + THUMBNAIL_SIDE, x : x + THUMBNAIL_SIDE] = thumbnail
    return canvas


def main(folder, output, overwrite):
    check_output(output, overwrite=overwrite, inputs=folder.glob("*/*") if folder else ())
    if not cv2.haveImageWriter(str(output)):
        raise InputError(f"{output} must end in a picture's suffix, such as .png")
    random = np.random.default_rng(0)
    objects = read_objects(folder) if folder else [render_vase(random) for _ in range(48)]
    num_unseen = min(MAPPED_OBJECTS, len(objects) // 2)
    unseen, training = objects[:num_unseen], objects[num_unseen:]

    model = PairSimilarity(num_trees=8).fit(*label_pairs(training, 200, random))
    print(f"Accuracy on {num_unseen} unseen objects: {model.score(*label_pairs(unseen, 100, random)):.0%}")

    images = [view for views in unseen for view in views[:: math.ceil(len(views) / MAPPED_VIEWS)]]
    canvas = draw_map(images, model.similarity_matrix(images))
    with replacing(output, overwrite=overwrite) as scratch:
        cv2.imencode(output.suffix, canvas[..., ::-1])[1].tofile(scratch)
    print(f"Wrote {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--output", type=Path, default=Path("similarity-map.png"))
    parser.add_argument("--overwrite", action="store_true")
    try:
        main(**vars(parser.parse_args()))
    except InputError as error:
        raise SystemExit(f"Error: {error}") from None
