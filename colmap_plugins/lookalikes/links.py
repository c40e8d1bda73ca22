"""A match graph as flat arrays, checked once for the kernels that read it."""

from collections.abc import Iterator, Sequence

import numpy as np

from colmap_plugins.errors import InputError

MAX_NUM_FEATURES = 2**31 - 1  # since features are numbered across all images in int32
_SAMPLE_SIZE = 128  # inliers; a rough model gains nothing from more of them


class Links:
    """Verified pairs and their inliers. Features are numbered across all images."""

    def __init__(self, keypoints: Sequence[np.ndarray], pairs: np.ndarray, inliers: Sequence[np.ndarray]):
        self.num_images = len(keypoints)
        self.pairs = _check_pairs(np.asarray(pairs), self.num_images, len(inliers))  # (L, 2) images
        counts = np.array([len(points) for points in keypoints], np.int64)
        if counts.sum() > MAX_NUM_FEATURES:
            raise InputError(f"the images have more features than the limit of {MAX_NUM_FEATURES:,} in all")
        self.first_features = first = np.r_[0, counts.cumsum()]
        self.images = np.repeat(np.arange(self.num_images, dtype=np.int32), counts)  # (F,) of each feature
        self.pixels = np.empty((first[-1], 2), np.float32)
        #: (F, 2) from 0 to 1 across the box that holds an image's keypoints, whatever its size or crop.
        self.points = np.empty_like(self.pixels)
        for image in np.flatnonzero(counts).tolist():
            points = np.asarray(keypoints[image])
            if points.ndim != 2 or points.shape[1] < 2 or not np.isfinite(points).all():
                raise InputError(f"keypoints[{image}] must have finite x and y columns")
            rows, xy = slice(first[image], first[image + 1]), points[:, :2]
            self.pixels[rows] = xy
            self.points[rows] = (xy - xy.min(axis=0)) / np.maximum(np.ptp(xy, axis=0), 1e-6)
        self.starts = np.cumsum([0, *map(len, inliers)])  # (L + 1,) each link's rows of `matches`
        self.matches = np.empty((self.starts[-1], 2), np.int32)
        for link, (pair, matches) in enumerate(zip(self.pairs, map(np.asarray, inliers), strict=True)):
            if matches.shape[1:] != (2,) or matches.dtype.kind not in "iu" or not len(matches):
                raise InputError(f"inliers[{link}] must be one or more rows of two feature indices")
            if matches.min() < 0 or any(matches[:, side].max() >= counts[pair[side]] for side in (0, 1)):
                raise InputError(f"inliers[{link}] names a feature that its image does not have")
            self.inliers(link)[:] = matches + first[pair]

    def __len__(self) -> int:
        return len(self.pairs)

    def inliers(self, link: int) -> np.ndarray:
        return self.matches[self.starts[link] : self.starts[link + 1]]

    def sample(self, link: int) -> np.ndarray:
        """Enough of a link's inliers to fit a rough model."""
        return thin(self.inliers(link))

    def walk(self, image: int, path: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Each link of a path from `image`, with the side on which it is entered."""
        for link in path:
            side = int(self.pairs[link, 1] == image)
            yield link, side
            image = self.pairs[link, 1 - side]


def thin(rows: np.ndarray, size: int = _SAMPLE_SIZE) -> np.ndarray:
    """At most `size` evenly spaced rows."""
    return rows if len(rows) <= size else rows[np.arange(size) * len(rows) // size]


def _check_pairs(pairs: np.ndarray, num_images: int, num_links: int) -> np.ndarray:
    if not pairs.size and not num_links:
        return np.empty((0, 2), np.int64)
    if pairs.shape != (num_links, 2) or pairs.dtype.kind not in "iu":
        raise InputError("pairs must hold two image indices for each array of inliers")
    if pairs.min() < 0 or pairs.max() >= num_images or (pairs[:, 0] == pairs[:, 1]).any():
        raise InputError(f"pairs must join two different images, numbered from 0 to {num_images - 1}")
    if len(np.unique(np.sort(pairs, axis=1), axis=0)) < num_links:
        raise InputError("pairs holds the same two images twice")
    return pairs.astype(np.int64)
