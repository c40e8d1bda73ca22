"""One photo through pycolmap's SIFT, with the steps that `pycolmap.extract_features` puts around it."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pycolmap

from colmap_plugins.database.photos import Photo
from colmap_plugins.reconstruction.photos import UnusablePhoto, format_of, read_file

_GRAVITY = {
    1: (0.0, 1.0, 0.0),
    3: (0.0, -1.0, 0.0),
    6: (1.0, 0.0, 0.0),
    8: (-1.0, 0.0, 0.0),
}  # by EXIF orientation
_DECODED_BY_OPENCV = ("JPEG", "PNG", "TIFF", "BMP", "PNM")
_LOOKAHEAD = bytes(16)  # lets a JPEG that lacks only its end marker decode


class SiftExtractor:
    """Runs in a child process: pycolmap holds the GIL while it extracts, and a bad file can crash it."""

    def __init__(self, options: Any) -> None:
        cv2.setNumThreads(1)
        device = pycolmap.Device.cuda if options.use_gpu else pycolmap.Device.cpu
        self._extractor = pycolmap.FeatureExtractor.create(options, device)
        self._max_image_size = options.eff_max_image_size()

    def read(self, path: Path, mask_paths: list[Path], with_features: bool) -> Photo:
        bitmap = _read_bitmap(path)
        position = bitmap.exif_latitude(), bitmap.exif_longitude(), bitmap.exif_altitude()
        photo = Photo(
            bitmap.width,
            bitmap.height,
            bitmap.exif_camera_model(),
            bitmap.exif_focal_length(),
            None if None in position else position,
            _GRAVITY.get(bitmap.exif_orientation()),
        )
        if not with_features:
            return photo
        masks = [read_mask(mask_path, photo.width, photo.height) for mask_path in mask_paths]
        keypoints, descriptors = self._extract(bitmap, photo)
        for mask in masks:
            is_kept = is_unmasked(keypoints, mask)
            keypoints, descriptors = keypoints[is_kept], descriptors[is_kept]
        return photo._replace(keypoints=keypoints, descriptors=descriptors)

    def _extract(self, bitmap: Any, photo: Photo) -> tuple[np.ndarray, np.ndarray]:
        """From the photo reduced and turned upright, with the keypoints in its pixels as stored."""
        bitmap.thumbnail(self._max_image_size)
        scale = np.array([photo.width, photo.height], np.float32) / np.array(
            [bitmap.width, bitmap.height], np.float32
        )
        turns = pycolmap.compute_rot90_from_gravity(photo.gravity) if photo.gravity else 0
        bitmap.rot90(turns)
        found, descriptors = self._extractor.extract(bitmap)
        keypoints = np.array([(k.x, k.y, k.a11, k.a12, k.a21, k.a22) for k in found], np.float32).reshape(
            -1, 6
        )
        width, height = bitmap.width, bitmap.height
        for _ in range(turns):  # a quarter turn back
            x, y, a11, a12, a21, a22 = keypoints.T
            keypoints, width, height = np.c_[height - y, x, -a21, -a22, a11, a12], height, width
        return keypoints * np.tile(scale, 3), np.array(descriptors.data, np.uint8).reshape(-1, 128)


def _read_bitmap(path: Path) -> Any:
    data = read_file(path)
    if not data:
        raise UnusablePhoto("an empty file")
    kind = format_of(data)
    # pycolmap makes up the missing part of a truncated file, and says nothing.
    pixels = np.frombuffer(data + _LOOKAHEAD, np.uint8)
    if kind in _DECODED_BY_OPENCV and cv2.imdecode(pixels, cv2.IMREAD_REDUCED_GRAYSCALE_8) is None:
        raise UnusablePhoto(f"a truncated or damaged {kind} file")
    if (bitmap := pycolmap.Bitmap.read(path, as_rgb=False)) is None:
        raise UnusablePhoto(
            f"{kind} that COLMAP cannot read; convert it to JPEG or PNG" if kind else "not an image"
        )
    return bitmap


def read_mask(path: Path, width: int, height: int) -> np.ndarray:
    """(height, width) uint8, which is 0 where the photo is to be ignored."""
    try:
        mask = _read_bitmap(path).to_array()
    except UnusablePhoto as cause:
        raise UnusablePhoto(f"the mask is unusable: {cause}") from None
    if mask.shape != (height, width):
        raise UnusablePhoto(
            f"the mask has {mask.shape[1]} x {mask.shape[0]} pixels, and the photo {width} x {height}"
        )
    return mask


def is_unmasked(keypoints: np.ndarray, mask: np.ndarray) -> np.ndarray:
    x, y = np.clip(keypoints[:, :2], 0, np.subtract(mask.shape[::-1], 1)).astype(np.intp).T
    return mask[y, x] > 0
