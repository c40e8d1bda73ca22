"""Bringing a database in line with the photos, masks and flags, by redoing only what changed."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import pycolmap

from colmap_plugins.errors import UnusableImageError, UnusablePhoto
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.layouts import check_writable_by_pycolmap
from colmap_plugins.formats.database.photos import Changes, PhotoTables
from colmap_plugins.formats.names import printable
from colmap_plugins.formats.pixels import is_unmasked, read_mask
from colmap_plugins.formats.record import Record, Source, digest_of, stamp_of
from colmap_plugins.options import DEFAULT_CAMERA_MODEL, ExtractOptions
from colmap_plugins.pipeline.extracting import Extraction, Task, mask_paths, sharing_key
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.summaries import some_of
from colmap_plugins.types import Camera, DescriptorType, Image

logger = logging.getLogger(__name__)
_SIFT = (DescriptorType.SIFT, "|u1", 128)  # as a `Features.descriptor_kind`

#: What a run may do about a photo, as it says so.
_MESSAGES = {
    "added": "Extracting new photos",
    "renamed": "Keeping the features and matches of renamed photos",
    "removed": "Dropping the rows of removed photos",
    "changed": "Extracting and matching again, since the photo changed",
    "features": "Extracting and matching again, since the mask or an extraction flag changed",
    "camera": "Making the camera and verifying again, since a camera flag changed",
    "kept": "Keeping features or a camera that this command did not make, so its flags do not apply",
}


def describe_photos(
    pipeline: Pipeline, names: list[str], record: Record
) -> tuple[dict[str, Source], dict[str, str]]:
    """What each photo's rows should be made from, and by name why others cannot be read."""
    options = pipeline.options(ExtractOptions)
    folder, earlier = Path(options.images or "").resolve(), {source.name: source for source in record.sources}
    extractors = [each.plugin for each in pipeline.hooks["extract_features"] if not each.is_trusted]
    features: list = [options.max_num_features, options.max_image_size, options.extractor, extractors]
    features.append(repr(options.extractor_options))
    features += [] if options.min_num_features is None else [options.min_num_features]
    camera: list = [options.camera_model.upper(), options.single_camera, options.single_camera_per_folder]
    camera += [
        options.single_camera_per_image,
        options.camera_params,
        options.default_focal_length_factor,
    ]
    wanted, left_out = {}, {}
    for name in names:
        pipeline.poll()
        try:
            stamp = stamp_of(folder / name)
            is_same = name in earlier and earlier[name].file_stamp == stamp
            digest = earlier[name].photo if is_same else digest_of(folder / name)
            mask = "".join(map(digest_of, masks := mask_paths(name, options)))
            wanted[name] = Source(name, digest, stamp, str(folder), True, [mask, *features], camera)
            wanted[name].masks = [str(path.absolute()) for path in masks]
        except UnusablePhoto as cause:
            left_out[name] = str(cause)
    return wanted, left_out


class Update:
    """One comparison of the photos with the record. Rows that the user made or changed always stay.

    With `is_adding`, so do those of photos that are gone, or that came from another folder.
    """

    def __init__(self, pipeline: Pipeline, database: Database, record: Record, *, is_adding: bool) -> None:
        self._pipeline, self._database, self._record, self._is_adding = pipeline, database, record, is_adding
        self._options = pipeline.options(ExtractOptions)
        self._folder = Path(self._options.images or "").resolve()
        self._tables = PhotoTables(database)
        self._extracted = self._tables.extracted_images()
        self._rig_cameras = {
            camera for rig in database.read_rigs().values() if len(rig) > 1 for camera in rig
        }
        self._num_cameras = len({image.camera.camera_id for image in database.images.values()})
        self._own_cameras: set[int] = set()
        self._changes, self._tasks = Changes([], [], [], [], {}), list[Task]()
        self._sources: dict[str, Source] = {}  # by name: the record to be
        self.num_extracted = 0
        self.left_out: dict[str, str] = {}  # name: cause
        self.done: dict[str, list[str]] = defaultdict(list)  # by key of _MESSAGES, the names

    def run(self, names: list[str], wanted: dict[str, Source], is_released: bool) -> None:
        """A photo that is named and not `wanted` keeps whatever it has.

        `is_released` says that a `run` from before there were records made the database.
        """
        known = self._recognize(wanted, is_released)
        self._plan(wanted, known, set(names))
        if self._tasks or any(self._changes):
            check_writable_by_pycolmap(self._database.path)
        self._announce()
        if any(self._changes):
            self._tables.update(self._changes)
        # Before any new row, so that the next run knows whose it is, however this one ends.
        self._save_record()
        extraction = Extraction(self._pipeline, self._database)
        extraction.shared_cameras = self._cameras_to_share(wanted) | extraction.shared_cameras
        try:
            extraction.run(self._tasks)
        finally:
            self.left_out |= extraction.left_out
            self.num_extracted = len(extraction.done)
            self._note_rows(extraction.done, wanted)
        if self._tasks or any(self._changes):
            self._tables.remove_unused(self._own_cameras)

    def _recognize(self, wanted: dict[str, Source], is_released: bool) -> dict[str, tuple[Image, Source]]:
        """By name, the images whose source is known. One that is not recorded is taken to show its photo."""
        recorded = {source.image_id or source.name: source for source in self._record.sources}
        known = {}
        for image_id, image in self._database.images.items():
            name = image.file_name
            source = recorded.get(image_id) or recorded.get(name)
            if source and not self._describes(source, image):
                source = None
            if not source and name in wanted:
                is_own = is_released and self._looks_extracted(image)
                source = self._as_written(dataclasses.replace(wanted[name], is_own=is_own), image)
                if is_own:
                    self._infer_flags(source, image)
            if source:
                known[name] = image, source
                if self._has_own_camera(image, source):
                    self._own_cameras.add(image.camera.camera_id)
        return known

    def _describes(self, source: Source, image: Image) -> bool:
        if source.features is None or image.image_id not in self._extracted:
            return source.name == image.file_name
        return source.features == self._database.read_fingerprint(image.image_id).hex()

    def _looks_extracted(self, image: Image) -> bool:
        try:
            features = self._database.read_features(image.image_id)
        except UnusableImageError:
            return False
        return not len(features) or (features.keypoints.shape[1], features.descriptor_kind) == (6, _SIFT)

    def _infer_flags(self, source: Source, image: Image) -> None:
        """Unrecorded flags are taken to be today's, unless the rows show otherwise."""
        assert source.feature_flags and source.camera_flags
        source.feature_flags = list(source.feature_flags)
        camera, (model, is_single, *others) = image.camera, source.camera_flags
        plain = pycolmap.Camera.create_from_model_id(
            0, camera.model, camera.params[0], camera.width, camera.height
        )
        source.camera_params = plain.params.tolist()  # any others are the user's calibration
        source.camera_flags = [
            model if model == DEFAULT_CAMERA_MODEL else plain.model_name,
            is_single and self._num_cameras == 1,
            *others,
        ]
        keypoints = self._database.read_features(image.image_id, with_descriptors=False).keypoints
        with suppress(UnusablePhoto):
            mask = read_mask(mask_paths(source.name, self._options), camera.width, camera.height)
            if mask is not None and not is_unmasked(keypoints, mask).all():
                source.feature_flags[0] = ""
        source.feature_flags[4] = []  # no plugin could extract then

    def _has_own_camera(self, image: Image, source: Source) -> bool:
        is_as_written = source.camera_params in (None, list(image.camera.params))
        return source.is_own and is_as_written and image.camera.camera_id not in self._rig_cameras

    def _may_redo(self, source: Source) -> bool:
        return source.is_own and not (self._is_adding and source.folder != str(self._folder))

    def _plan(
        self, wanted: dict[str, Source], known: dict[str, tuple[Image, Source]], names: set[str]
    ) -> None:
        # Our images whose photo is no longer under their name. It may be under another.
        displaced = {
            name: (image, source)
            for name, (image, source) in known.items()
            if self._may_redo(source)
            and (name not in names or (name in wanted and wanted[name].photo != source.photo))
        }
        by_photo = defaultdict(list)
        for name, (_, source) in displaced.items():
            by_photo[source.photo].append(name)
        placed = {name: both for name, both in known.items() if name not in displaced}
        for name, want in wanted.items():
            if name not in placed and by_photo[want.photo]:
                placed[name] = displaced.pop(by_photo[want.photo].pop())
                self._changes.names[placed[name][0].image_id] = name
                self.done["renamed"].append(name)
        for name, (image, source) in displaced.items():
            if (name in wanted or self._is_adding) and name not in placed:
                placed[name] = image, source
            else:
                self._changes.removed.append(image.image_id)
                self.done["removed"].append(name)
        self._sources = {name: source for name, (_, source) in placed.items()}
        for name, want in wanted.items():
            if name in placed:
                self._plan_photo(*placed[name], want)
            else:
                self._sources[name] = dataclasses.replace(want, camera_flags=None)
                self._tasks.append(Task(name))
                self.done["added"].append(name)

    def _plan_photo(self, image: Image, source: Source, want: Source) -> None:
        name, image_id = want.name, image.image_id
        has_changed, has_features = source.photo != want.photo, image_id in self._extracted
        if has_changed and not self._may_redo(source):
            self.left_out[name] = (
                f"the database has another photo of that name, from {source.folder}"
                if source.is_own
                else "changed since its features were made, and this command did not make those"
            )
            return
        has_own_camera = self._has_own_camera(image, source)
        new_features, new_camera = (
            source.feature_flags != want.feature_flags,
            source.camera_flags != want.camera_flags,
        )
        if (new_features and has_features and not source.is_own) or (new_camera and not has_own_camera):
            self.done["kept"].append(name)
        needs_features = not has_features or (source.is_own and (has_changed or new_features))
        needs_camera = has_own_camera and (has_changed or new_camera)
        if has_changed and source.position == (image.position and list(image.position)):
            self._changes.priors.append(image_id)
        if needs_features and has_features:
            self._changes.features.append(image_id)
            self.done["changed" if has_changed else "features"].append(name)
        elif needs_camera and has_features:
            self._changes.geometries.append(image_id)
            self.done["camera"].append(name)
        source.name, source.photo, source.file_stamp = name, want.photo, want.file_stamp
        source.folder, source.masks = want.folder, want.masks
        if needs_features:
            source.feature_flags, source.features = want.feature_flags, None
        if needs_camera:
            source.camera_flags = source.camera_params = None
        if needs_features or needs_camera:
            self._tasks.append(Task(name, image, needs_features, needs_camera))

    def _cameras_to_share(self, wanted: dict[str, Source]) -> dict[Hashable, Camera]:
        """The cameras that stay, for added photos to join. A key with several is ambiguous."""
        cameras = defaultdict(set)
        for name, source in self._sources.items():
            if (
                name in wanted
                and source.camera_flags
                and (image := self._database.images.get(source.image_id or 0))
            ):
                cameras[sharing_key(name, source.exif_camera, self._options)].add(image.camera)
        return {key: each.pop() for key, each in cameras.items() if key is not None and len(each) == 1}

    def _note_rows(self, exif_cameras: dict[str, str | None], wanted: dict[str, Source]) -> None:
        """Complete the record with the photos that were stored."""
        images = {image.file_name: image for image in self._database.read_images().values()}
        for task in self._tasks:
            source = self._sources[task.name]
            if task.name in exif_cameras:
                written = self._as_written(source, images[task.name])
                source.image_id, source.features = written.image_id, written.features
                source.exif_camera = exif_cameras[task.name]
                if task.needs_camera:
                    source.camera_flags, source.camera_params = (
                        wanted[task.name].camera_flags,
                        written.camera_params,
                    )
                if task.image is None or task.image.image_id in self._changes.priors:
                    source.position = written.position
            elif task.name not in images:
                del self._sources[task.name]
        self._save_record()

    def _as_written(self, source: Source, image: Image) -> Source:
        return dataclasses.replace(
            source,
            image_id=image.image_id,
            features=self._database.read_fingerprint(image.image_id).hex(),
            camera_params=list(image.camera.params),
            position=list(image.position) if image.position else None,
        )

    def _save_record(self) -> None:
        self._record.sources = list(self._sources.values())
        self._record.save()

    def _announce(self) -> None:
        if not self._database.images:
            return
        for key, names in self.done.items():
            logger.warning("%s (%d): %s", _MESSAGES[key], len(names), some_of([*map(printable, names)]))
