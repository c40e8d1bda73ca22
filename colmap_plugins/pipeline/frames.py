"""From clips to a folder of chosen frames, which the later stages take for photos."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from colmap_plugins.errors import InputError
from colmap_plugins.extraction.frame_choice import PREVIEW_SIDE, SHAKE, choose_frames, measure_motion
from colmap_plugins.formats.names import printable
from colmap_plugins.formats.own_files import OwnFiles
from colmap_plugins.formats.record import digest_of
from colmap_plugins.formats.video import Clip
from colmap_plugins.options import ExtractOptions
from colmap_plugins.pipeline.pipeline import Pipeline

logger = logging.getLogger(__name__)
_RECORD = ".frames.json"


def save_frames(pipeline: Pipeline, clips: Mapping[str, Path], folder: Path, count: int | None) -> None:
    """`count` of each clip, into a subfolder of its name, unless they are there already."""
    refusals = {}
    for name, path in clips.items():
        files, source = OwnFiles(folder / name, _RECORD), {"clip": digest_of(path), "frames": count}
        try:
            if files.source() != source:
                _save(
                    pipeline, Clip(path, pipeline.options(ExtractOptions).num_threads), files, source, count
                )
        except InputError as error:
            refusals[name] = error
    if len(refusals) == len(clips):
        raise next(iter(refusals.values()))
    for refusal in refusals.values():
        logger.warning("Left out a clip: %s.", refusal)
    for record in list(folder.rglob(_RECORD)):
        if record.parent.relative_to(folder).as_posix() not in clips.keys() - refusals.keys():
            logger.warning(
                "Removing the frames of %s, which is gone or left out.", printable(record.parent.name)
            )
            OwnFiles(record.parent, _RECORD).remove()


def _save(pipeline: Pipeline, clip: Clip, files: OwnFiles, source: dict, count: int | None) -> None:
    name = printable(clip.path.name)

    def frames(activity: str, total: int | None) -> Iterator[Any]:
        with pipeline.progress(f"{activity} {name}", total, "frames") as bar:
            for frame in clip.frames():
                pipeline.poll()
                bar.advance(1)
                yield frame

    motion = measure_motion(clip.preview(frame, PREVIEW_SIDE) for frame in frames("Watching", None))
    if clip.damage:
        logger.warning("%s is %s.", name, clip.damage)
    if motion.steps.sum() <= SHAKE:
        raise InputError(f"{printable(str(clip.path))} shows no motion; a model needs a camera that moves")
    chosen = {number: f"{number:07d}.jpg" for number in choose_frames(motion, count).tolist()}
    with files.replacing(list(chosen.values()), source) as write:
        for number, frame in enumerate(frames("Saving frames of", len(motion.steps))):
            if number in chosen:
                write(chosen[number], clip.jpeg(frame))
    logger.info("Chose %d of the %d frames of %s.", len(chosen), len(motion.steps), name)
