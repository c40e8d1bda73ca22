"""Which frames of a clip to map: the sharpest of each stretch over which the picture moves equally far.

Motion is measured in picture lengths, that is, as a share of the longer side.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

PREVIEW_SIDE = 640  # pixels; shows the blur that costs features, and a quarter is enough to follow motion
SHAKE = 0.02  # a hand that is held still moves the picture by less
_STRETCH = 0.05  # so that a point stays in view for about twenty frames
_SHORTEST_STRETCH = _STRETCH / 8  # four pixels of a preview; nearer frames show nothing new
_FEW_FRAMES = 56  # a clip that moves little gets shorter stretches, for between half of these and all
_FRAMES_IN_A_GAP = 5  # with its two ends, which are there already
_MAX_STEP = 0.25  # counted for a cut, or a turn too fast to follow
_NUM_CORNERS, _MIN_CORNERS = 32, 8  # enough for a quartile
_QUANTILE = 75  # an orbit keeps its subject still, and passers-by seldom hold a quarter of the corners
_FLOW = {"winSize": (8, 8), "maxLevel": 2, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}


class Measured(NamedTuple):
    number: int
    progress: float  # how far the picture has moved since the first frame
    sharpness: float
    frame: Any


def measure(frames: Iterable[tuple[int, Any]], preview_of: Callable[[Any], np.ndarray]) -> Iterator[Measured]:
    """Corners are followed from one anchor frame until they have moved, so shake never adds up."""
    progress = travelled = 0.0
    anchor = corners = found = None
    for number, frame in frames:
        preview, moved = preview_of(frame), 0.0
        size = [max(side // 4, 1) for side in preview.shape]
        small = cv2.resize(preview[: 4 * size[0], : 4 * size[1]], size[::-1], interpolation=cv2.INTER_AREA)
        if corners is not None:
            found, is_found, _ = cv2.calcOpticalFlowPyrLK(anchor, small, corners, found, **_FLOW)
            distances = np.sort(np.hypot(*(found - corners)[is_found > 0].T)) / max(size)
            is_lost = 2 * len(distances) < len(corners)
            moved = _MAX_STEP if is_lost else min(distances[len(distances) * _QUANTILE // 100], _MAX_STEP)
        progress = max(progress, travelled + float(moved))
        if corners is None or moved > SHAKE:
            anchor, travelled = small, travelled + float(moved)
            corners = cv2.goodFeaturesToTrack(small, _NUM_CORNERS, 0.01, max(size) / 12)
            corners = corners if corners is not None and len(corners) >= _MIN_CORNERS else None
            found = None if corners is None else corners.copy()
        # A product, since motion blurs along one direction only.
        sharpness = cv2.norm(preview[1:], preview[:-1]) * cv2.norm(preview[:, 1:], preview[:, :-1])
        yield Measured(number, progress, sharpness, frame)


def choose(
    frames: Iterable[Measured], few: int = _FEW_FRAMES, longest: float = _STRETCH
) -> Iterator[Measured]:
    """In one pass, holding only a `few`. Stretches double whenever there are more, up to the `longest`."""
    length, held = _SHORTEST_STRETCH, list[Measured]()
    for frame in frames:
        held[-1:] = _sharpest([*held[-1:], frame], length)
        while len(held) > few and length < longest:
            held = _sharpest(held, length := 2 * length)
        if length >= longest:
            yield from held[:-1]
            del held[:-1]
    yield from held


def choose_in_gap(frames: Iterable[Measured]) -> Iterator[Measured]:
    """A few, from the frames between two chosen ones."""
    return choose(frames, _FRAMES_IN_A_GAP, math.inf)


def _sharpest(frames: list[Measured], length: float) -> list[Measured]:
    stretches = itertools.groupby(frames, lambda frame: frame.progress // length)
    return [max(stretch, key=lambda frame: frame.sharpness) for _, stretch in stretches]


def choose_so_many(progress: np.ndarray, sharpness: np.ndarray, count: int) -> np.ndarray:
    """The numbers of `count` of a clip's (N,) frames, unless fewer move."""
    steps = np.diff(progress, prepend=0)
    # A frame that moves further than a stretch fills only one, so the length that gives `count` is searched.
    short, long = progress[-1] * 1e-9, progress[-1]
    for _ in range(50):
        length = (short + long) / 2
        short, long = (length, long) if np.minimum(steps / length, 1).sum() > count - 0.5 else (short, length)
    stretches = np.cumsum(np.minimum(steps / long, 1)).astype(int)
    order = np.lexsort((-sharpness, stretches))
    return order[np.unique(stretches[order], return_index=True)[1]]
