"""Arrays to and from COLMAP's blobs. Kernels check no bounds, so every size is checked here."""

import struct
from typing import Any

import numpy as np

from colmap_plugins.types import Camera, DescriptorType

PAIR_ID_BASE = 2_147_483_647  # COLMAP's kMaxNumImages
MAX_NUM_FEATURES = 2_000_000  # of an image; COLMAP's default is 8,192, and a gigapixel scan stays under it
MAX_DESCRIPTOR_LENGTH = 2048  # four times that of the longest local features in use
_MAX_COORDINATE = 1e7  # pixels; beyond it float32 cannot tell neighbouring pixels apart
_CAMERA_HEAD = "<IiQQ?Q"  # id, model, width, height, whether it has a focal prior, the number of parameters


def pair_id(image_id1: Any, image_id2: Any) -> Any:
    """The id of a pair, or of arrays of pairs, whose smaller image id comes first."""
    return image_id1 * PAIR_ID_BASE + image_id2


def pair_list(pairs: np.ndarray) -> str:
    """The ids of (K, 2) pairs, for SQL's `json_each`."""
    return str(pair_id(*pairs.astype(np.int64).T).tolist())


def decode_array(what: str, rows: Any, cols: Any, data: Any, dtype: str) -> np.ndarray:
    """A read-only (rows, cols) array, or a ValueError that says what is wrong."""
    data = b"" if data is None else data
    if not (isinstance(rows, int) and isinstance(cols, int) and isinstance(data, bytes)):
        raise ValueError(f"its {what} are not stored as an array")
    if min(rows, cols) < 0 or len(data) != rows * cols * np.dtype(dtype).itemsize:
        raise ValueError(f"its {what} hold {len(data)} bytes, which does not fit {rows} x {cols}")
    return np.frombuffer(data, dtype).reshape(rows, cols)


def decode_keypoints(rows: Any, cols: Any, data: Any) -> np.ndarray:
    keypoints = decode_array("keypoints", rows, cols, data, "<f4")
    if not rows:
        return np.empty((0, 2), np.float32)
    if cols not in (2, 4, 6):
        raise ValueError(f"its keypoints have {cols} columns, not 2, 4 or 6")
    if not np.abs(keypoints).max() < _MAX_COORDINATE:
        raise ValueError("its keypoints hold NaN, infinite or absurdly large values")
    return keypoints


def decode_descriptors(
    rows: Any, cols: Any, data: Any, stored_type: Any
) -> tuple[np.ndarray | None, DescriptorType]:
    """(N, D) uint8 or float32 descriptors, or None if they are absent or all-zero placeholders."""
    kind = DescriptorType(stored_type) if stored_type in set(DescriptorType) else DescriptorType.OTHER
    if not rows or not data:
        return None, kind
    # COLMAP counts a float descriptor's columns in bytes, and import scripts often in floats.
    counted_in_floats = isinstance(rows, int) and isinstance(cols, int) and isinstance(data, bytes)
    counted_in_floats = counted_in_floats and len(data) == 4 * rows * cols
    descriptors = decode_array("descriptors", rows, cols, data, "<f4" if counted_in_floats else "u1")
    if not descriptors[0].any() and not descriptors.any():
        return None, kind
    if not counted_in_floats and cols % 4 == 0:
        floats = descriptors.view("<f4")
        if kind > DescriptorType.SIFT or (cols != 128 and _are_unit_vectors(floats[:16])):
            descriptors = floats
    if descriptors.shape[1] > MAX_DESCRIPTOR_LENGTH:
        raise ValueError(f"its descriptors are longer than the limit of {MAX_DESCRIPTOR_LENGTH}")
    if descriptors.dtype != np.uint8 and not np.abs(descriptors).max() < 1e15:
        raise ValueError("its descriptors hold NaN, infinite or absurdly large values")
    if kind <= DescriptorType.SIFT:
        is_sift = descriptors.dtype == np.uint8 and cols == 128
        kind = DescriptorType.SIFT if is_sift else DescriptorType.OTHER
    return descriptors, kind


def encode_descriptors(descriptors: np.ndarray | None, kind: DescriptorType) -> tuple[int, int, Any, int]:
    """The arguments from which `decode_descriptors` gives these back."""
    if descriptors is None:
        return 0, 128, None, int(kind)  # as COLMAP writes a photo without features
    (rows, cols), is_bytes = descriptors.shape, descriptors.dtype == np.uint8
    row = rows, cols * (1 if is_bytes else 4), encode(descriptors, "u1" if is_bytes else "<f4"), int(kind)
    # COLMAP counts columns in bytes. Where that would read back as bytes, they are counted in floats.
    decoded = None if is_bytes else decode_descriptors(*row)[0]
    return row if decoded is None or decoded.dtype != np.uint8 else (rows, cols, *row[2:])


def _are_unit_vectors(vectors: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(abs(np.median(np.linalg.norm(vectors, axis=1)) - 1) < 0.05)


def decode_matches(rows: Any, cols: Any, data: Any) -> np.ndarray:
    matches = decode_array("matches", rows, cols, data, "<u4")
    if rows and cols != 2:
        raise ValueError(f"its matches have {cols} columns, not 2")
    return matches.reshape(rows, 2)


def decode_doubles(data: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """A matrix or vector, or None if it is unset: NULL, or zeros in older layouts."""
    if not isinstance(data, bytes) or len(data) != 8 * np.prod(shape) or not any(data):
        return None
    return np.frombuffer(data, "<f8").reshape(shape)


def encode(array: np.ndarray | None, dtype: str) -> bytes | None:
    return None if array is None or not len(array) else array.astype(dtype, copy=False).tobytes()


def encode_camera(camera: Camera | None) -> bytes | None:
    if camera is None:
        return None
    head = (
        camera.camera_id & 0xFFFFFFFF,
        camera.model,
        camera.width,
        camera.height,
        camera.has_prior_focal_length,
    )
    return struct.pack(f"{_CAMERA_HEAD}{len(camera.params)}d", *head, len(camera.params), *camera.params)


def decode_camera(data: Any) -> Camera | None:
    """A geometry's estimated camera, or None if it is unset or damaged."""
    start = struct.calcsize(_CAMERA_HEAD)
    if not isinstance(data, bytes) or len(data) < start:
        return None
    camera_id, model, width, height, has_prior, count = struct.unpack_from(_CAMERA_HEAD, data)
    if len(data) != start + 8 * count:
        return None
    return Camera(camera_id, model, width, height, struct.unpack_from(f"<{count}d", data, start), has_prior)
