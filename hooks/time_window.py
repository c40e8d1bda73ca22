"""Try only pairs of photos that were taken close in time, by their EXIF.

    IMAGES_FOLDER=images MAX_SECONDS=120 colmap-plugins match database.db --plugin hooks/time_window.py

It keeps look-alike places apart in a long capture. A photo without a capture time may pair with any.
"""

import logging
import os
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

import colmap_plugins as cp

MAX_SECONDS = float(os.environ.get("MAX_SECONDS", "300"))
capture_times = {}  # in seconds, by image id


def capture_time(path):
    try:
        with Image.open(path) as photo:
            text = photo.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return (datetime.strptime(text.strip("\0 "), "%Y:%m:%d %H:%M:%S") - datetime.min).total_seconds()
    except (OSError, KeyError, ValueError):
        return np.nan


@cp.hookimpl
def start_run(collection):
    folder = Path(os.environ.get("IMAGES_FOLDER", collection.path.parent / "images"))
    capture_times.clear()
    capture_times.update({i: capture_time(folder / image.name) for i, image in collection.images.items()})
    num_undated = np.isnan([*capture_times.values()]).sum()
    if num_undated == len(capture_times):
        raise cp.InputError(f"no photo in {folder} has a capture time; is IMAGES_FOLDER right?")
    if num_undated:
        logging.getLogger(__name__).warning(
            "%d photos have no capture time, and may pair with any.", num_undated
        )


@cp.hookimpl
def prune_pairs(pairs):
    gaps = np.array([abs(capture_times[first] - capture_times[second]) for first, second in pairs.tolist()])
    return np.isnan(gaps) | (gaps <= MAX_SECONDS)
