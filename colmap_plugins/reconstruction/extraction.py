"""Finding the photos of a folder, and extracting the features of the new ones."""

import logging
import os
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.database import Database
from colmap_plugins.database.layouts import check_writable_by_pycolmap
from colmap_plugins.errors import InputError
from colmap_plugins.machine import has_gpu
from colmap_plugins.options import did_you_mean
from colmap_plugins.progress import progress_bar

logger = logging.getLogger(__name__)
_PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm", ".jp2", ".exr"}
_IMAGES_PER_THREAD = 8  # extracted between two steps of the progress bar


def photo_names(images: Path, masks: str | os.PathLike | None) -> list[str]:
    if not images.is_dir():
        raise InputError(f"{images} is not a folder of photos")
    mask_folder = Path(masks).resolve() if masks and Path(masks).resolve() != images.resolve() else None
    names = sorted(
        path.relative_to(images).as_posix()
        for path in images.rglob("*")
        if path.suffix.lower() in _PHOTO_SUFFIXES
        and path.is_file()
        and mask_folder not in path.resolve().parents
    )
    names = [name for name in names if not any(part.startswith(".") for part in name.split("/"))]
    if len(names) < 2:
        kinds = " ".join(sorted(_PHOTO_SUFFIXES))
        raise InputError(f"{images} holds {len(names)} photos, and a model needs at least 2 ({kinds})")
    return names


def reader_options(camera_model: str, masks: str | os.PathLike | None) -> dict[str, Any]:
    known = [name for name in pycolmap.CameraModelId.__members__ if name != "INVALID"]
    if camera_model.upper() not in known:
        advice = did_you_mean(camera_model.upper(), known) or f"; choose from {', '.join(known)}"
        raise InputError(f"unknown camera model {camera_model!r}{advice}")
    if masks is not None and not Path(masks).is_dir():
        raise InputError(f"{masks} is not a folder of masks")
    return {"camera_model": camera_model.upper()} | ({"mask_path": Path(masks)} if masks else {})


def extraction_options(
    max_num_features: int | None, max_image_size: int | None, threads: int
) -> dict[str, Any]:
    for name, value in ("max_num_features", max_num_features), ("max_image_size", max_image_size):
        if value is not None and not 0 < value < 2**31:
            raise InputError(f"{name} must be a positive whole number, not {value}")
    sift = {"max_num_features": max_num_features} if max_num_features else {}
    return {"num_threads": threads, "sift": sift} | (
        {"max_image_size": max_image_size} if max_image_size else {}
    )


def extract(
    database: Path, images: Path, names: list[str], mode: Any, reader: dict, extraction: dict, show: bool
) -> None:
    extracted, cameras = _contents(database)
    if extracted:
        logger.info("Keeping the features of the %d images in %s.", len(extracted), database)
    if not (names := [name for name in names if name not in extracted]):
        return
    check_writable_by_pycolmap(database)
    if mode == pycolmap.CameraMode.SINGLE and len(cameras) == 1:
        reader = reader | {"existing_camera_id": cameras.pop()}
    with progress_bar("Extracting", len(names), "images", show=show) as progress:
        # Importing all first lets the batches share cameras.
        pycolmap.Database.open(database).close()
        pycolmap.import_images(database, images, mode, names, reader)
        imported = set(_contents(database, with_features=False)[0])
        device = pycolmap.Device.cuda if has_gpu() else pycolmap.Device.cpu
        size = _IMAGES_PER_THREAD * extraction["num_threads"]
        for start in range(0, len(names), size):
            if batch := [name for name in names[start : start + size] if name in imported]:
                pycolmap.extract_features(database, images, batch, mode, reader, extraction, device)
            progress.advance(size)
    if failed := sorted(set(names) - imported):
        cause = "unreadable, without a mask, or of another size than the shared camera"
        logger.warning("Left out %d photos that are %s: %s", len(failed), cause, ", ".join(failed[:10]))


def _contents(database: Path, *, with_features: bool = True) -> tuple[set[str], set[int]]:
    """The names of a database's images, and its cameras' ids. Both are empty if it does not exist yet."""
    if not (database.exists() and database.stat().st_size):
        return set(), set()
    with Database(database) as opened:
        present = [image for image in opened.images.values() if image.num_features or not with_features]
        return {image.name for image in present}, {image.camera.camera_id for image in opened.images.values()}
