"""From clips to a folder of chosen frames, which the later stages take for photos."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from colmap_plugins.errors import InputError
from colmap_plugins.extraction import frame_choice
from colmap_plugins.extraction.frame_choice import PREVIEW_SIDE, SHAKE, Measured
from colmap_plugins.formats.names import printable
from colmap_plugins.formats.own_files import OwnFiles
from colmap_plugins.formats.record import digest_of, stamp_of
from colmap_plugins.formats.video import Clip
from colmap_plugins.options import ExtractOptions
from colmap_plugins.pipeline.pipeline import Pipeline

logger = logging.getLogger(__name__)
_RECORD = ".frames.json"


class Frames:
    """Each clip's are in a subfolder of its name. `count` is how many to take, if not by their motion."""

    def __init__(
        self, pipeline: Pipeline, clips: Mapping[str, Path], folder: Path, count: int | None
    ) -> None:
        self._pipeline, self._clips, self._folder, self._count = pipeline, dict(clips), folder, count
        self._files = {name: OwnFiles(folder / name, _RECORD) for name in clips}

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of the clips, by name."""
        digests = {}
        for name, path in self._clips.items():
            source = self._files[name].source()
            digests[name] = source["clip"] if source.get("stamp") == stamp_of(path) else digest_of(path)
        return digests

    def save(self, photos: Mapping[str, Path]) -> None:
        """Those that are not there already, and links to the `photos`, so that one folder has all images."""
        refusals = []
        for name, digest in self.digests.items():
            source = {"clip": digest, "frames": self._count}
            try:
                if not source.items() <= self._files[name].source().items():
                    self._save_clip(name, source | {"stamp": stamp_of(self._clips[name])})
            except InputError as error:
                refusals.append(error)
                del self._clips[name]
        if not self._clips and not photos:
            raise refusals[0]
        for refusal in refusals:
            logger.warning("Left out a clip: %s.", refusal)
        for record in list(self._folder.rglob(_RECORD)):
            if (name := record.parent.relative_to(self._folder).as_posix()) not in self._clips:
                logger.warning("Removing the frames of %s, which is gone or left out.", printable(name))
                OwnFiles(record.parent, _RECORD).remove()
        self._link(photos)

    def save_in_gaps(self, models: Sequence[Collection[str]]) -> bool:
        """Go back, once for each clip, to where these models' images break off. Whether that gave frames."""
        num_saved = 0
        for name in self._clips if self._count is None else ():
            files = self._files[name]
            saved = sorted(int(path.stem) for path in files.path.glob("*.jpg") if path.stem.isdecimal())
            homes = [
                {k for k, model in enumerate(models) if f"{name}/{_file_name(number)}" in model}
                for number in saved
            ]
            if (source := files.source()).get("has_gone_back") or not (gaps := _gaps(saved, homes)):
                continue
            clip = self._open(name)
            frames = self._decoded(clip, "Going back to", gaps[-1][1])
            with files.replacing([], source | {"has_gone_back": True}, is_adding=True) as write:
                position = 0
                for first, last in gaps:
                    between, position = itertools.islice(frames, first - position, last - position), last
                    for frame in frame_choice.choose_in_gap(_measured(clip, between)):
                        if frame.number not in saved and frame.progress > SHAKE / 4:
                            write(_file_name(frame.number), clip.jpeg(frame.frame))
                            num_saved += 1
        if num_saved:
            logger.warning("The model breaks within a clip, so %d frames are added there.", num_saved)
        return num_saved > 0

    def _save_clip(self, name: str, source: dict) -> None:
        clip = self._open(name)
        with self._files[name].replacing([], source) as write:
            for number, frame in self._chosen(clip):
                write(_file_name(number), clip.jpeg(frame))
        if clip.damage:
            logger.warning("%s is %s.", printable(name), clip.damage)

    def _chosen(self, clip: Clip) -> Iterator[tuple[int, Any]]:
        measured = _moving(clip, _measured(clip, self._decoded(clip, "Choosing frames of")))
        if self._count is None:
            return ((each.number, each.frame) for each in frame_choice.choose(measured))
        progress, sharpness = np.array([(each.progress, each.sharpness) for each in measured]).T
        chosen = set(frame_choice.choose_so_many(progress, sharpness, self._count).tolist())
        return (each for each in self._decoded(clip, "Saving frames of", len(progress)) if each[0] in chosen)

    def _open(self, name: str) -> Clip:
        return Clip(self._clips[name], self._pipeline.options(ExtractOptions).num_threads)

    def _decoded(self, clip: Clip, activity: str, total: int | None = None) -> Iterator[tuple[int, Any]]:
        with self._pipeline.progress(f"{activity} {printable(clip.path.name)}", total, "frames") as bar:
            for numbered in enumerate(clip.frames()):
                self._pipeline.poll()
                bar.advance(1)
                yield numbered

    def _link(self, photos: Mapping[str, Path]) -> None:
        """Ours are the links that have their photo's name."""
        for path in list(self._folder.rglob("*")):
            if path.is_symlink() and path.readlink().as_posix().endswith(f"/{path.name}"):
                path.unlink()
        for name, photo in photos.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                (self._folder / name).symlink_to(photo.absolute())
            except OSError as error:
                raise InputError(
                    f"photos beside clips need links in {self._folder}, and {printable(name)} cannot have "
                    f"one ({error.strerror}); on Windows, turn on Developer Mode"
                ) from error


def _file_name(number: int) -> str:
    return f"{number:07d}.jpg"


def _measured(clip: Clip, frames: Iterable[tuple[int, Any]]) -> Iterator[Measured]:
    return frame_choice.measure(frames, lambda frame: clip.preview(frame, PREVIEW_SIDE))


def _moving(clip: Clip, frames: Iterable[Measured]) -> Iterator[Measured]:
    for frame in frames:
        yield frame
    if frame.progress <= SHAKE:
        raise InputError(f"{printable(str(clip.path))} shows no motion; a model needs a camera that moves")


def _gaps(numbers: list[int], homes: list[set[int]]) -> list[tuple[int, int]]:
    """Neighbouring frames that share no model. `homes` has the models of each.

    Between two frames of no model, only a stretch that could join two models, or start the first, counts.
    """
    placed = [k for k, home in enumerate(homes) if home]
    is_wanted = np.array([bool(a or b or not placed) and not a & b for a, b in itertools.pairwise(homes)])
    for first, last in itertools.pairwise(placed):
        is_wanted[first:last] |= not homes[first] & homes[last]
    return [(a, b) for a, b in itertools.compress(itertools.pairwise(numbers), is_wanted) if b - a > 1]
