"""Extracting photos into a database, with COLMAP's options and its rules for sharing cameras."""

import dataclasses
from collections import deque
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import pycolmap

from colmap_plugins.child import Child, ChildDied
from colmap_plugins.database import Database
from colmap_plugins.database.images import is_plausible, read_cameras
from colmap_plugins.database.photos import Photo, PhotoTables
from colmap_plugins.errors import DatabaseError, InputError
from colmap_plugins.machine import available_processors
from colmap_plugins.options import did_you_mean
from colmap_plugins.outputs import replacing
from colmap_plugins.progress import progress_bar
from colmap_plugins.reconstruction.photos import UnusablePhoto, find_mask
from colmap_plugins.reconstruction.sift import SiftExtractor
from colmap_plugins.scene.cameras import from_pycolmap
from colmap_plugins.scene.names import folder_of
from colmap_plugins.types import Camera, Image

_POLL_SECONDS = 0.2
_PHOTOS_PER_PROCESS = 4  # read ahead, so that one slow photo idles no other process


@dataclasses.dataclass(frozen=True)
class ExtractionSettings:
    camera_mode: Any  # pycolmap.CameraMode
    reader: Any  # pycolmap.ImageReaderOptions
    features: Any  # pycolmap.FeatureExtractionOptions

    def __post_init__(self) -> None:
        known = [name for name in pycolmap.CameraModelId.__members__ if name != "INVALID"]
        if (model := self.reader.camera_model) not in known:
            advice = did_you_mean(model, known) or f"; choose from {', '.join(known)}"
            raise InputError(f"unknown camera model {model!r}{advice}")
        if self.mask_folder and not self.mask_folder.is_dir():
            raise InputError(f"{self.mask_folder} is not a folder of masks")
        if not (self.reader.check() and self.features.check()):
            raise InputError("COLMAP refuses the extraction options, for the reason above")

    @property
    def mask_folder(self) -> Path | None:
        return _unless_unset(self.reader.mask_path)

    def mask_paths(self, name: str) -> list[Path]:
        own, common = self.mask_folder and find_mask(self.mask_folder, name), self.reader.camera_mask_path
        return [path for path in (own, _unless_unset(common)) if path]

    def new_camera(self, photo: Photo) -> Camera:
        guess = self.reader.default_focal_length_factor * max(photo.width, photo.height)
        camera = pycolmap.Camera.create_from_model_name(
            0, self.reader.camera_model, photo.focal_length or guess, photo.width, photo.height
        )
        camera.has_prior_focal_length = bool(photo.focal_length or self.reader.camera_params)
        if self.reader.camera_params:
            camera.set_params_from_string(self.reader.camera_params)
        if not is_plausible(made := from_pycolmap(camera)):
            raise UnusablePhoto(f"an absurd camera, with the parameters {camera.params_to_string()}")
        return made

    def sharing_key(self, name: str, exif_camera: str | None) -> Hashable:
        """The same for photos that share a camera, and None for one that shares none."""
        if self.camera_mode == pycolmap.CameraMode.PER_IMAGE:
            return None
        if self.camera_mode == pycolmap.CameraMode.PER_FOLDER:
            return folder_of(name)
        is_single = self.camera_mode == pycolmap.CameraMode.SINGLE or self.reader.existing_camera_id >= 0
        return "all" if is_single else exif_camera


def _unless_unset(path: Path) -> Path | None:
    return None if path == Path() else path  # pycolmap reads an unset path as "."


class Task(NamedTuple):
    name: str
    image: Image | None = None  # its row, if it has one
    needs_features: bool = True
    needs_camera: bool = True


def create_database(path: Path) -> None:
    """An empty database of pycolmap's layout, unless there is one."""
    if not (path.exists() and path.stat().st_size):
        with replacing(path.resolve()) as scratch:
            try:
                pycolmap.Database.open(scratch).close()
            except RuntimeError as error:
                raise DatabaseError(f"{path} cannot be created: the disk is full or failing") from error
            if Path(f"{scratch}-wal").exists():  # it could not be folded into the file
                raise DatabaseError(f"{path} cannot be created: the disk is full")


class Extraction:
    """Fills `done` and `left_out` as it goes, so that both hold after an interruption."""

    def __init__(self, database: Database, folder: Path, settings: ExtractionSettings) -> None:
        self._tables, self._folder, self._settings = PhotoTables(database), folder, settings
        self.shared_cameras: dict[Hashable, Camera] = {}  # by `sharing_key`
        self.done: dict[str, str | None] = {}  # name: EXIF camera
        self.left_out: dict[str, str] = {}  # name: cause
        if (camera_id := settings.reader.existing_camera_id) >= 0:
            if camera_id not in (cameras := read_cameras(database.connection)):
                raise InputError(f"{database.path} has no camera {camera_id}")
            self.shared_cameras[settings.sharing_key("", None)] = cameras[camera_id]

    def run(
        self, tasks: Sequence[Task], show: bool, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        """Photos are stored in the tasks' order, so ids do not depend on the threads."""
        with (
            progress_bar("Extracting", len(tasks), "images", show=show) as progress,
            closing(self._read_ahead(tasks)) as reading,
        ):
            for task, future in reading:
                while not is_cancelled() and not future.done():
                    wait([future], _POLL_SECONDS)
                if is_cancelled():
                    return
                try:
                    self._store(task, future.result())
                except UnusablePhoto as cause:
                    self.left_out[task.name] = str(cause)
                progress.advance(1)

    def _read_ahead(self, tasks: Sequence[Task]) -> Generator[tuple[Task, Future[Photo]], None, None]:
        options = self._settings.features
        threads = options.num_threads if options.num_threads > 0 else available_processors()
        count = 1 if options.use_gpu else max(min(threads, available_processors(), len(tasks)), 1)
        children = [Child(SiftExtractor, options) for _ in range(count)]
        idle: SimpleQueue[Child] = SimpleQueue()
        for child in children:
            idle.put(child)

        def read(task: Task) -> Photo:
            child = idle.get()
            try:
                masks = self._settings.mask_paths(task.name)
                return child.call("read", self._folder / task.name, masks, task.needs_features)
            except (ChildDied, MemoryError, RuntimeError, ValueError) as error:
                raise UnusablePhoto(f"COLMAP's extractor failed or ran out of memory: {error}") from error
            finally:
                idle.put(child)

        pool, pending = ThreadPoolExecutor(count), deque[tuple[Task, Future[Photo]]]()
        try:
            for task in tasks:
                pending.append((task, pool.submit(read, task)))
                if len(pending) > _PHOTOS_PER_PROCESS * count:
                    yield pending.popleft()
            yield from pending
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.kill()
            pool.shutdown()
            for child in children:
                child.close()

    def _store(self, task: Task, photo: Photo) -> None:
        key = self._settings.sharing_key(task.name, photo.exif_camera)
        camera = task.image.camera if task.image and not task.needs_camera else self.shared_cameras.get(key)
        if camera is None:
            camera = self._settings.new_camera(photo)
            camera = dataclasses.replace(camera, camera_id=self._tables.add_camera(camera))
        if (camera.width, camera.height) != (photo.width, photo.height):
            raise UnusablePhoto(
                f"{photo.width} x {photo.height} pixels, for a camera of {camera.width} x {camera.height}"
            )
        if key is not None:
            self.shared_cameras.setdefault(key, camera)
        self._tables.write(task.name, photo, camera.camera_id, task.image)
        self.done[task.name] = photo.exif_camera
