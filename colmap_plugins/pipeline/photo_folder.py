"""The extraction stage: from a folder of photos to a database."""

import logging
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database.layouts import create_database
from colmap_plugins.formats.names import printable
from colmap_plugins.formats.photos import describe_left_out, find_photos
from colmap_plugins.formats.record import Record, Source
from colmap_plugins.options import ExtractOptions
from colmap_plugins.pipeline.extracting import check_options
from colmap_plugins.pipeline.pipeline import Pipeline
from colmap_plugins.pipeline.updating import Update, describe_photos
from colmap_plugins.pycolmap_import import quiet_pycolmap
from colmap_plugins.summaries import ExtractSummary

if TYPE_CHECKING:
    pass

logger = logging.getLogger(__name__)


def extract(images: str | os.PathLike, database: str | os.PathLike, **arguments: Any) -> ExtractSummary:
    """Add a folder's photos and their features to a database, which is created if there is none.

    Takes the fields of `ExtractOptions`, and `plugins`, `disable_plugins`, `scheduler`, `progress` and
    `is_cancelled`. A later call redoes only what depends on a changed photo, mask or option.
    """
    with Pipeline(ExtractOptions, images=images, **arguments) as pipeline:
        photos = PhotoFolder(pipeline, Path(database), min_count=1)
        return photos.extract(is_adding=True)


class PhotoFolder:
    """Making it finds the photos and refuses what it can, but writes nothing."""

    def __init__(
        self, pipeline: Pipeline, database: Path, min_count: int, skipped: Path | None = None
    ) -> None:
        options = pipeline.options(ExtractOptions)
        check_options(options)
        self._pipeline, self._database, self._min_count = pipeline, database, min_count
        self._folder, masks = Path(options.images or ""), Path(options.masks) if options.masks else None
        self.names, self.left_out = find_photos(self._folder, masks, skipped)
        self._require(len(self.names))
        self.record = Record.load(database)

    @cached_property
    def _wanted(self) -> dict[str, Source]:
        wanted, unreadable = describe_photos(self._pipeline, self.names, self.record)
        self.left_out |= unreadable
        return wanted

    def digests(self) -> dict[str, str]:
        """By name, of each photo with its masks."""
        return {name: each.photo + (each.feature_flags or [""])[0] for name, each in self._wanted.items()}

    def extract(self, *, is_adding: bool, is_released: bool = False) -> ExtractSummary:
        """Unless `is_adding`, images that have no photo in the folder join `left_out`."""
        pipeline, summary = self._pipeline, ExtractSummary(str(self._database))
        with pipeline.stage("extraction"), quiet_pycolmap():
            create_database(self._database)
            with pipeline.open(self._database, write=True) as opened:
                update = Update(pipeline, opened, self.record, is_adding=is_adding)
                try:
                    update.run(self.names, self._wanted, is_released)
                finally:
                    self.left_out |= update.left_out
                    summary.num_extracted = update.num_extracted
                    summary.changes = {kind: [*map(printable, each)] for kind, each in update.done.items()}
                present = set(self.names)
                for image in opened.read_images().values():
                    if (name := image.file_name) in present and image.camera.model < 0:
                        self.left_out.setdefault(name, "its camera is missing, damaged or absurd")
                    elif name not in present and not is_adding:
                        self.left_out.setdefault(
                            name, "no such photo in the folder; its rows stay in the database"
                        )
            summary.num_images = len(present - self.left_out.keys())
            self._require(summary.num_images)
            for line in describe_left_out(self.left_out):
                logger.warning("%s", line)
        summary.left_out = {printable(name): cause for name, cause in self.left_out.items()}
        summary.seconds, summary.cancelled = pipeline.seconds["extraction"], pipeline.was_cancelled
        return summary

    def _require(self, count: int) -> None:
        if count < self._min_count:
            causes = "".join(f" {line}" for line in describe_left_out(self.left_out))
            need = f", and a model needs at least {self._min_count}" if self._min_count > 1 else ""
            raise InputError(f"{self._folder} holds {count} usable photos{need}.{causes}")
