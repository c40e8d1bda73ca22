"""The built-in extractor."""

import threading
from queue import LifoQueue
from typing import Any

import pycolmap

from colmap_plugins.child import Child, ChildDied
from colmap_plugins.errors import InputError, UnusablePhoto
from colmap_plugins.extraction.colmap_sift import SiftExtractor
from colmap_plugins.hookspecs import hookimpl
from colmap_plugins.machine import available_processors, has_gpu
from colmap_plugins.options import ExtractOptions
from colmap_plugins.types import Features, Image, Pixels


class ColmapExtractor:
    def __init__(self) -> None:
        self._children: list[Child] = []
        self._idle, self._lock, self._is_closed = LifoQueue[Child](), threading.Lock(), False

    @hookimpl
    def extract_features(self, image: Image, pixels: Pixels, options: ExtractOptions) -> Features:
        with self._lock:
            if not self._children:
                settings = colmap_settings(options)
                count = 1 if settings.use_gpu else available_processors()
                self._children = [Child(SiftExtractor, settings) for _ in range(count)]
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


def colmap_settings(options: ExtractOptions) -> Any:
    """A `pycolmap.FeatureExtractionOptions`."""
    settings = pycolmap.FeatureExtractionOptions(num_threads=options.num_threads, use_gpu=has_gpu())
    try:
        settings.mergedict(dict(options.extractor_options or {}))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"extractor_options: {error}") from error
    settings.sift.max_num_features, settings.max_image_size = options.max_num_features, options.max_image_size
    if not settings.check():
        raise InputError("COLMAP refuses the extraction options, for the reason above")
    return settings
