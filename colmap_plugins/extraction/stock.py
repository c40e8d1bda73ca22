"""COLMAP's own extractor as a plugin, for the GPU and for what ours does not implement."""

import threading
from queue import LifoQueue
from typing import Any

import numpy as np
import pycolmap

from colmap_plugins.child import Child, ChildDied
from colmap_plugins.errors import UnusablePhoto
from colmap_plugins.extraction.framing import quarter_turns, restore
from colmap_plugins.extraction.settings import colmap_settings
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.machine import available_processors
from colmap_plugins.options import ExtractOptions
from colmap_plugins.types import Features, Image, Pixels


class OnePhoto:
    """The steps of `pycolmap.extract_features`. It runs in a child process, since pycolmap holds the GIL."""

    def __init__(self, options: Any) -> None:
        device = pycolmap.Device.cuda if options.use_gpu else pycolmap.Device.cpu
        self._extractor = pycolmap.FeatureExtractor.create(options, device)
        self._max_image_size = options.eff_max_image_size()

    def extract(self, pixels: np.ndarray, gravity: tuple | None) -> tuple[np.ndarray, np.ndarray]:
        """From (H, W, 3) RGB pixels."""
        bitmap, turns = pycolmap.Bitmap.from_array(pixels).clone_as_grey(), quarter_turns(gravity)
        bitmap.thumbnail(self._max_image_size)
        bitmap.rot90(turns)
        found, descriptors = self._extractor.extract(bitmap)
        rows = np.array([(k.x, k.y, k.a11, k.a12, k.a21, k.a22) for k in found], np.float32).reshape(-1, 6)
        keypoints = restore(rows, (bitmap.width, bitmap.height), turns, pixels.shape[1::-1])
        return keypoints, np.array(descriptors.data, np.uint8).reshape(-1, 128)


class ColmapExtractor:
    def __init__(self) -> None:
        self._children: list[Child] = []
        self._idle, self._lock, self._is_closed = LifoQueue[Child](), threading.Lock(), False

    def __reduce__(self) -> tuple:
        return ColmapExtractor, ()  # a cluster's worker starts processes of its own

    @hookimpl
    def extract_features(self, image: Image, pixels: Pixels, options: ExtractOptions) -> Features:
        with self._lock:
            if not self._children:
                settings = colmap_settings(options)
                count = 1 if settings.use_gpu else available_processors()
                self._children = [Child(OnePhoto, settings) for _ in range(count)]
                for child in self._children:
                    self._idle.put(child)
        child = self._idle.get()
        try:
            colors = pixels(color=True)
            if self._is_closed:
                raise ChildDied("extraction has ended")
            return Features(image, *child.call("extract", colors, image.gravity))
        except (ChildDied, MemoryError, RuntimeError, ValueError) as error:
            raise UnusablePhoto(f"COLMAP's extractor failed or ran out of memory: {error}") from error
        finally:
            self._idle.put(child)

    def close(self) -> None:
        """End the processes, and with them any call under way."""
        with self._lock:
            children, self._is_closed = [] if self._is_closed else self._children, True
        for child in children:
            child.kill()
        for child in [self._idle.get() for _ in children]:
            child.close()
            self._idle.put(child)
