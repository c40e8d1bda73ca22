"""The `export` command: from a workspace to a folder that splat trainers read."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from colmap_plugins.errors import InputError, UnusablePhoto
from colmap_plugins.exporting.pinhole_model import pinhole_model
from colmap_plugins.exporting.undistortion import Undistortion
from colmap_plugins.formats import georeference, trainers
from colmap_plugins.formats.model_arrays import PosedImage, encode_pinhole_model, find_models, read_arrays
from colmap_plugins.formats.models import model_files
from colmap_plugins.formats.names import natural_key, printable
from colmap_plugins.formats.own_files import OwnFiles
from colmap_plugins.formats.photos import find_mask
from colmap_plugins.formats.pixels import Photo, read_mask
from colmap_plugins.formats.record import Record, Source, digest_of, stamp_of
from colmap_plugins.kernels.levelling import UPRIGHT
from colmap_plugins.machine import available_memory, parallel_map
from colmap_plugins.options import Options
from colmap_plugins.outputs import check_output
from colmap_plugins.pipeline.progress import progress_bar
from colmap_plugins.summaries import ExportSummary

logger = logging.getLogger(__name__)
MAX_DOWNSCALES = 4  # a sixteenth of 50 megapixels is 540 pixels wide
_BYTES_PER_PIXEL = 32  # that a thread holds: the photo, its view, their masks and two lookups
#: The photo has been compressed once already, so the second time should not show.
_JPEG = [
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]


class _Input(NamedTuple):
    photo: Path
    masks: list[Path]
    down: tuple[float, float, float]


def export(
    workspace: str | os.PathLike,
    folder: str | os.PathLike,
    *,
    model: str | os.PathLike | None = None,
    images: str | os.PathLike | None = None,
    masks: str | os.PathLike | None = None,
    downscales: int = 0,
    level: bool = True,
    overwrite: bool = False,
    threads: int | None = None,
    progress: bool = True,
) -> ExportSummary:
    """Write undistorted `images/`, a pinhole `sparse/0`, `transforms.json` and `points.ply` into `folder`.

    By default, `model` is the workspace's first, and `images` and `masks` are those that `run` read.
    `downscales` is how many times to halve the images, into `images_2` and so on.
    """
    start, workspace = time.perf_counter(), Path(workspace)
    if downscales not in range(MAX_DOWNSCALES + 1):
        raise InputError(f"downscales must be 0 to {MAX_DOWNSCALES}, and is {downscales}")
    threads = Options(threads=threads).num_threads
    source, *further = find_models(Path(model or workspace / "sparse"))
    original = read_arrays(source)
    if not original.images:
        raise InputError(f"the model in {source} has no images")
    original.images.sort(key=lambda image: natural_key(image.name))
    inputs, input_folders = _find_inputs(workspace, original.images, images, masks)
    output = OwnFiles(Path(folder), ".export.json")
    _check_folder(output.path, overwrite, [source, *input_folders])

    view_of = cache(lambda camera, down: Undistortion(camera, down, 2**downscales))
    views = [view_of(image.camera, each.down) for image, each in zip(original.images, inputs, strict=True)]
    is_in_metres = bool(georeference.read_origin(source))
    pinhole, new_from_old = pinhole_model(original, views, level=level and not is_in_metres)
    has_masks, photos = any(each.masks for each in inputs), [image.name for image in original.images]
    files = {f"sparse/0/{name}": data for name, data in encode_pinhole_model(pinhole).items()}
    files["transforms.json"] = trainers.encode_transforms(pinhole, photos, new_from_old, has_masks=has_masks)
    # gaussian-splatting makes the second only if it is missing, and would keep that of an earlier export.
    files["points.ply"] = files["sparse/0/points3D.ply"] = trainers.encode_points(pinhole)
    if is_in_metres:
        files[f"sparse/0/{georeference.RECORD}"] = (source / georeference.RECORD).read_bytes()

    def names_of(kind: str, row: int) -> list[str]:
        name = trainers.mask_name(pinhole.images[row].name) if kind == "masks" else pinhole.images[row].name
        return [f"{kind}_{2**k}/{name}" if k else f"{kind}/{name}" for k in range(downscales + 1)]

    largest = max(image.camera.width * image.camera.height for image in original.images)
    threads = max(1, min(threads, available_memory() // 2 // (_BYTES_PER_PIXEL * largest)))
    lookup = lru_cache(threads)(Undistortion.lookup)

    def undistort(row: int) -> None:
        camera, sources = original.images[row].camera, lookup(views[row])
        with _naming(inputs[row].photo):
            pixels = cv2.cvtColor(Photo(inputs[row].photo).pixels(color=True), cv2.COLOR_RGB2BGR)
            mask = read_mask(inputs[row].masks, camera.width, camera.height)
        pixels = cv2.remap(pixels, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for name, each in zip(names_of("images", row), _halved(pixels), strict=False):
            write(name, _encode(name, each))
        if has_masks:  # nerfstudio takes one for every image or for none
            mask = np.ones((camera.height, camera.width), np.uint8) if mask is None else mask
            keep = cv2.remap(
                _binary(mask > 0), sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )
            for name, each in zip(names_of("masks", row), _halved(keep), strict=False):
                write(name, _encode(name, _binary(each == 255)))  # a pixel that is partly ignored is ignored

    rows = sorted(range(len(views)), key=lambda row: pinhole.images[row].camera.camera_id)
    kinds = ["images", "masks"] if has_masks else ["images"]
    names = [name for kind in kinds for row in rows for name in names_of(kind, row)]
    # Another program's rigs and frames would be read as part of the model.
    names += [*files, *(path.as_posix() for path in model_files(Path("sparse/0")))]
    with (
        output.replacing(names, {"downscales": downscales, "level": level}) as write,
        progress_bar("Exporting", len(rows), "images", show=progress) as bar,
        closing(parallel_map(undistort, rows, threads)) as results,
    ):
        for name, data in files.items():
            write(name, data)
        for _ in results:
            bar.advance(1)
    if further:
        logger.warning("Only %s is exported; --model chooses one of the %d others.", source, len(further))
    seconds = time.perf_counter() - start
    return ExportSummary(os.fsdecode(folder), str(source), len(rows), len(pinhole.xyz), has_masks, seconds)


def _check_folder(path: Path, overwrite: bool, inputs: list[Path]) -> None:
    check_output(path, overwrite=True, inputs=inputs)
    for each in inputs:
        if path.is_relative_to(each.resolve()):
            raise InputError(f"{path} is inside the input {each}; choose another output")
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and the export needs a folder")
    if not overwrite and any(path.glob("[!.]*")):
        raise InputError(
            f"{path} is not empty; pass --overwrite to replace an earlier export. Other files stay"
        )


def _find_inputs(
    workspace: Path,
    posed: list[PosedImage],
    images: str | os.PathLike | None,
    masks: str | os.PathLike | None,
) -> tuple[list[_Input], set[Path]]:
    """Each image's, and the folders that they are in."""
    recorded = {source.name: source for source in Record.load(workspace / "database.db").sources}
    inputs, folders = [], set()
    for image in posed:
        source = recorded.get(image.name)
        folder = Path(images or (source.folder if source else workspace / "images"))
        if not (path := folder / image.name).exists():
            raise InputError(
                f"{printable(str(path))} is missing; name the folder of the photos with --images"
            )
        with _naming(path):
            header, camera = Photo(path).header(), image.camera
            if (header.width, header.height) != (camera.width, camera.height):
                size, expected = (f"{each.width} x {each.height}" for each in (header, camera))
                raise UnusablePhoto(f"it has {size} pixels, and its camera {expected}")
            if source and not images and _has_changed(path, source):
                raise UnusablePhoto("it changed since it was mapped; run again, or pass --images to use it")
            found = (
                [find_mask(Path(masks), image.name)]
                if masks
                else [*map(Path, source.masks if source else [])]
            )
        inputs.append(_Input(path, found, header.gravity or UPRIGHT))
        folders |= {folder, *found}
    return inputs, folders


def _has_changed(path: Path, source: Source) -> bool:
    return stamp_of(path) != source.file_stamp and digest_of(path) != source.photo


@contextmanager
def _naming(photo: Path) -> Iterator[None]:
    try:
        yield
    except UnusablePhoto as cause:
        raise InputError(f"{printable(str(photo))} cannot be exported: {cause}") from None


def _halved(pixels: np.ndarray) -> Iterator[np.ndarray]:
    while True:
        yield pixels
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _binary(is_kept: np.ndarray) -> np.ndarray:
    return is_kept.astype(np.uint8) * 255


def _encode(name: str, pixels: np.ndarray) -> bytes:
    return cv2.imencode(Path(name).suffix, pixels, _JPEG if name.endswith(".jpg") else [])[1].tobytes()
