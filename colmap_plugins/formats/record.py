"""The file that notes which photos a database's rows were made from. docs/formats.md describes it."""

import dataclasses
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from colmap_plugins.errors import InputError
from colmap_plugins.formats.photos import open_file
from colmap_plugins.outputs import replacing

FORMAT_VERSION = 1


@dataclass
class Source:
    """What one image's rows were made from. A field is None until those rows are written."""

    name: str
    photo: str  # the file's digest
    file_stamp: list[int]  # while it holds, so does the digest
    folder: str
    is_own: bool = True  # we made the rows, and so may drop them
    feature_flags: list | None = None  # the mask's digest, and what else the features depend on
    camera_flags: list | None = None  # the camera model, whether all photos share it, and further flags
    exif_camera: str | None = None
    masks: list[str] = field(default_factory=list)  # their files
    # The rows as they were written, which tells when the user has changed them.
    image_id: int | None = None
    features: str | None = None  # their fingerprint
    camera_params: list[float] | None = None
    position: list[float] | None = None


@dataclass
class Record:
    path: Path
    sources: list[Source] = field(default_factory=list)

    @classmethod
    def load(cls, database: str | os.PathLike) -> Self:
        """An empty one if there is no such file."""
        if not (path := Path(f"{os.fsdecode(database)}.photos.json")).exists():
            return cls(path)
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["format_version"]) != FORMAT_VERSION:
                raise InputError(f"{path} has format {version}, and this release reads {FORMAT_VERSION}")
            sources = [Source(**source) for source in stored["sources"]]
            hash(tuple((each.name, each.photo, each.folder, each.image_id) for each in sources))  # as keys
            return cls(path, sources)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{path} is damaged ({error!r}). Delete it, and the photos are taken to be unchanged"
            ) from error

    def save(self) -> None:
        sources = [dataclasses.asdict(source) for source in self.sources]
        stored = {"format_version": FORMAT_VERSION, "sources": sources}
        with replacing(self.path) as scratch:
            scratch.write_text(json.dumps(stored), encoding="ascii")


def recorded_folder(database: str | os.PathLike) -> Path | None:
    """The folder of a database's photos, if its record names just one."""
    with suppress(InputError, OSError):  # only extraction depends on the record
        if len(folders := {str(source.folder) for source in Record.load(database).sources}) == 1:
            return Path(folders.pop())
    return None


def digest_of(path: Path) -> str:
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: Path) -> list[int]:
    """Changes whenever the file does, even if its modification time is set back. Empty if it is missing."""
    if not path.exists():
        return []
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
