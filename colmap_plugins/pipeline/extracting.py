"""Extracting photos into a database, with COLMAP's rules for sharing cameras."""

import dataclasses
import logging
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pycolmap

from colmap_plugins.errors import InputError, UnusablePhoto
from colmap_plugins.extraction.settings import reason_for_colmap
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.images import is_plausible, read_cameras
from colmap_plugins.formats.database.photos import PhotoTables
from colmap_plugins.formats.exif import Header
from colmap_plugins.formats.names import folder_of, printable
from colmap_plugins.formats.photos import find_mask, is_frame
from colmap_plugins.formats.pixels import Photo, read_mask
from colmap_plugins.kernels.cameras import from_pycolmap
from colmap_plugins.machine import POLL_SECONDS
from colmap_plugins.options import ExtractOptions, did_you_mean
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.pipeline.workers.photos import find_features
from colmap_plugins.types import Camera, CoordinateSystem, Features, Image

logger = logging.getLogger(__name__)
_PHOTOS_PER_SLOT = 4  # read ahead, so that one slow photo idles no other thread
_MAX_PHOTOS_ON_A_CLUSTER = 256  # at once, which is more than one machine can read and store for


class Task(NamedTuple):
    name: str
    image: Image | None = None  # its row, if it has one
    needs_features: bool = True
    needs_camera: bool = True


def check_options(options: ExtractOptions) -> None:
    """Refuse what only pycolmap can judge."""
    reason_for_colmap(options)
    known = [name for name in pycolmap.CameraModelId.__members__ if name != "INVALID"]
    if (model := options.camera_model.upper()) not in known:
        advice = did_you_mean(model, known) or f"; choose from {', '.join(known)}"
        raise InputError(f"unknown camera model {model!r}{advice}")
    camera = pycolmap.Camera.create_from_model_name(0, model, 1, 1, 1)
    if options.camera_params and not camera.set_params_from_string(options.camera_params):
        raise InputError(
            f"camera_params of {model} must be {camera.params_info}, not {options.camera_params!r}"
        )


def mask_paths(name: str, options: ExtractOptions) -> list[Path]:
    own = [find_mask(Path(options.masks), name)] if options.masks else []
    return own + ([Path(options.camera_mask)] if options.camera_mask else [])


def sharing_key(name: str, exif_camera: str | None, options: ExtractOptions) -> Hashable:
    """The same for photos that share a camera, and None for one that shares none."""
    if options.single_camera_per_image:
        return None
    if options.single_camera_per_folder:
        return folder_of(name)
    if options.single_camera or options.existing_camera_id is not None:
        return "all"
    return folder_of(name) if is_frame(name) else exif_camera


def _new_camera(header: Header, options: ExtractOptions) -> Camera:
    guess = options.default_focal_length_factor * max(header.width, header.height)
    camera = pycolmap.Camera.create_from_model_name(
        0, options.camera_model.upper(), header.focal_length or guess, header.width, header.height
    )
    camera.has_prior_focal_length = bool(header.focal_length or options.camera_params)
    if options.camera_params:
        camera.set_params_from_string(options.camera_params)
    if not is_plausible(made := from_pycolmap(camera)):
        raise UnusablePhoto(f"an absurd camera, with the parameters {camera.params_to_string()}")
    return made


def _extract(
    find: Callable[..., Features], options: ExtractOptions, folder: Path, task: Task
) -> tuple[Header, Features | None]:
    """On a thread. The image has its own camera, and the id 0, until it is stored."""
    photo = Photo(folder / task.name)
    header = photo.header()
    if not task.needs_features:
        return header, None
    image = Image(
        task.image.image_id if task.image else 0,
        printable(task.name),
        _new_camera(header, options),
        0,
        header.position,
        CoordinateSystem.WGS84 if header.position else CoordinateSystem.UNKNOWN,
        name_bytes=os.fsencode(task.name),
        gravity=header.gravity,
        folder=folder,
    )
    mask = read_mask(mask_paths(task.name, options), header.width, header.height)
    return header, find(image, photo, mask)


class Extraction:
    """Fills `done` and `left_out` as it goes, so that both hold after an interruption."""

    def __init__(self, pipeline: Pipeline, database: Database) -> None:
        self._pipeline, self._options = pipeline, pipeline.options(ExtractOptions)
        self._tables, self._folder = PhotoTables(database), Path(self._options.images or "").absolute()
        self.shared_cameras: dict[Hashable, Camera] = {}  # by `sharing_key`
        self.done: dict[str, str | None] = {}  # name: EXIF camera
        self.left_out: dict[str, str] = {}  # name: cause
        if (camera_id := self._options.existing_camera_id) is not None:
            if camera_id not in (cameras := read_cameras(database.connection)):
                raise InputError(f"{database.path} has no camera {camera_id}")
            self.shared_cameras[sharing_key("", None, self._options)] = cameras[camera_id]

    def run(self, tasks: Sequence[Task]) -> None:
        """Photos are stored in the tasks' order, so ids do not depend on the threads."""
        pipeline, waiting, pending = self._pipeline, deque(tasks), deque[Future]()
        if any(task.needs_features for task in tasks) and (reason := reason_for_colmap(self._options)):
            logger.warning("Handing over to COLMAP's extractor, for %s.", reason)
        with pipeline.progress("Extracting", len(tasks), "images") as progress, self._workers() as workers:
            threads, find, count_slots = workers
            for task in tasks:
                while waiting and len(pending) < _PHOTOS_PER_SLOT * max(count_slots(), 1):
                    pending.append(
                        threads.submit(_extract, find, self._options, self._folder, waiting.popleft())
                    )
                pipeline.poll()
                while not wait([pending[0]], POLL_SECONDS).done:
                    pipeline.poll()
                try:
                    self._store(task, *pending.popleft().result())
                except UnusablePhoto as cause:
                    self.left_out[task.name] = str(cause)
                progress.advance(1)

    @contextmanager
    def _workers(self) -> Iterator[tuple[ThreadPoolExecutor, Callable[..., Features], Callable[[], int]]]:
        """The threads that read photos, what finds their features, and how many it takes at once."""
        pipeline, options = self._pipeline, self._options
        if pipeline.client is None:
            yield (
                pipeline.threads,
                partial(find_features, pipeline.hooks, options),
                lambda: options.num_threads,
            )
            return
        from colmap_plugins.pipeline.workers.cluster_photos import ClusterExtractor

        with closing(ClusterExtractor(pipeline.hooks, options, pipeline.client)) as cluster:
            threads = ThreadPoolExecutor(_MAX_PHOTOS_ON_A_CLUSTER)
            try:
                yield threads, cluster.find_features, lambda: cluster.num_slots
            finally:
                threads.shutdown(wait=False, cancel_futures=True)

    def _store(self, task: Task, header: Header, features: Features | None) -> None:
        key = sharing_key(task.name, header.exif_camera, self._options)
        camera = task.image.camera if task.image and not task.needs_camera else self.shared_cameras.get(key)
        if camera is None:
            camera = _new_camera(header, self._options)
            camera = dataclasses.replace(camera, camera_id=self._tables.add_camera(camera))
        if (camera.width, camera.height) != (header.width, header.height):
            raise UnusablePhoto(
                f"{header.width} x {header.height} pixels, for a camera of {camera.width} x {camera.height}"
            )
        if key is not None:
            self.shared_cameras.setdefault(key, camera)
        self._tables.write(task.name, header, features, camera.camera_id, task.image)
        self.done[task.name] = header.exif_camera
