"""The built-in extractor: our own SIFT, on a photo that is reduced and turned as COLMAP would."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from colmap_plugins.extraction.framing import quarter_turns, restore
from colmap_plugins.extraction.settings import SiftSettings, colmap_settings, reason_for_colmap
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.machine import available_memory
from colmap_plugins.options import ExtractOptions
from colmap_plugins.types import Features, Image, Pixels

_MAX_LINEAR_REDUCTION = 1.25  # beyond it linear interpolation aliases, and the mean over each pixel serves
# COLMAP reduces with a tent filter, which blurs more than either. The scale space adds the difference.
_TENT_VARIANCE, _AREA_VARIANCE = 1 / 6, 1 / 12
_MEMORY_SHARE = 0.7  # of the memory at hand, for the photos under way
# Kernels return so soon on a small photo that more threads only queue for the GIL: on 0.3 megapixels, sixteen
# take half as long again as eight.
_MAX_SMALL_PHOTOS, _PIXELS_PER_THREAD = 8, 100_000


class FastExtractor:
    def __init__(self) -> None:
        self._idle_canvases: list[Any] = []
        self._num_busy, self._returned = 0, threading.Condition()

    def __reduce__(self) -> tuple:
        return FastExtractor, ()  # a cluster's worker has its own memory

    @hookimpl
    def extract_features(
        self, image: Image, pixels: Pixels, mask: np.ndarray | None, options: ExtractOptions
    ) -> Features | None:
        if options.extractor == "colmap" or reason_for_colmap(options):
            return None
        from colmap_plugins.extraction.sift import extract_sift  # and Numba with it
        from colmap_plugins.kernels.compiling import announcing_compilation

        photo_size, turns = (image.camera.width, image.camera.height), quarter_turns(image.gravity)
        reduction = max(1, max(photo_size) / options.max_image_size)
        width, height = (max(1, round(side / reduction)) for side in photo_size)
        settings = SiftSettings.of(colmap_settings(options).sift)

        is_slight = reduction <= _MAX_LINEAR_REDUCTION
        added_variance = _TENT_VARIANCE - (_TENT_VARIANCE / reduction**2 if is_slight else _AREA_VARIANCE)

        def framed(values: np.ndarray, interpolation: int) -> np.ndarray:
            values = (
                cv2.resize(values, (width, height), interpolation=interpolation) if reduction > 1 else values
            )
            return cv2.rotate(values, 3 - turns) if turns else values

        with self._canvas(width * height) as canvas, announcing_compilation():
            grey = framed(pixels(any_depth=True), cv2.INTER_LINEAR if is_slight else cv2.INTER_AREA)
            mask = None if mask is None else framed(mask, cv2.INTER_NEAREST_EXACT)
            if (enough := options.min_num_features) is None:
                enough = settings.enough_features(grey.size if mask is None else cv2.countNonZero(mask))
            keypoints, descriptors = extract_sift(grey, settings, enough, mask, added_variance, canvas)
        return Features(image, restore(keypoints, grey.shape[::-1], turns, photo_size), descriptors)

    @contextmanager
    def _canvas(self, num_pixels: int) -> Iterator[Any]:
        """Waits while the photos under way fill the memory or, if they are small, the GIL."""
        from colmap_plugins.extraction.filters import Canvas
        from colmap_plugins.extraction.scale_space import BYTES_PER_PIXEL

        with self._returned:
            limit = max(1, int(self._memory // (BYTES_PER_PIXEL * num_pixels)))
            limit = min(limit, max(_MAX_SMALL_PHOTOS, num_pixels // _PIXELS_PER_THREAD))
            self._returned.wait_for(lambda: self._num_busy < limit)
            del self._idle_canvases[limit - self._num_busy :]
            canvas = self._idle_canvases.pop() if self._idle_canvases else Canvas()
            self._num_busy += 1
        try:
            yield canvas
        finally:
            with self._returned:
                self._num_busy -= 1
                self._idle_canvases.append(canvas)
                self._returned.notify_all()

    @cached_property
    def _memory(self) -> float:
        return _MEMORY_SHARE * available_memory()

    def close(self) -> None:
        with self._returned:
            self._idle_canvases.clear()
