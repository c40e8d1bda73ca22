"""Replacing COLMAP models by whole ones only. pycolmap notices neither a failed write nor a short file."""

import mmap
import os
import re
import shutil
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pycolmap

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database.images import NUM_CAMERA_PARAMS
from colmap_plugins.outputs import SET_ASIDE, scratch_folder, swap_files

#: A model's files. `swap_files` takes the first away first and brings it last, and no model loads without it.
PARTS = ("images", "cameras", "points3D", "rigs", "frames")
_REQUIRED_PARTS = PARTS[:3]  # the others came with COLMAP 3.12
_U32, _U64 = struct.Struct("<I").unpack_from, struct.Struct("<Q").unpack_from
_COUNT_BYTES = 8
_PLY_VERTEX_BYTES = 15  # three floats and a colour


def model_files(folder: Path) -> list[Path]:
    return [folder / f"{part}.bin" for part in PARTS]


def replace_models(folder: Path, scratch: Path, outdated: Sequence[Path] = ()) -> None:
    """Move every file from `scratch` into `folder`, once the models among them have been read back."""
    new = [path.relative_to(scratch) for path in scratch.rglob("*") if not path.is_dir()]
    for name in new:
        is_model = name.name in ("cameras.bin", "cameras.txt")
        if is_model and (broken := _find_broken(scratch / name.parent, name.suffix)):
            raise _not_written(folder / broken.relative_to(scratch))
    for path in scratch.rglob("*/"):  # the undistorter leaves empty folders for later steps
        (folder / path.relative_to(scratch)).mkdir(exist_ok=True)
    restore_interrupted(folder)
    swap_files(folder, scratch, sorted(new, key=lambda name: name.stem != PARTS[0]), outdated)


@contextmanager
def replacing_models(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files go into `folder` if the block succeeds."""
    with scratch_folder(folder) as scratch:
        yield scratch
        replace_models(folder, scratch)


def restore_interrupted(folder: Path) -> None:
    """Put back the models that a process had set aside when it was killed, unless others are there."""
    for aside in folder.glob(f"{SET_ASIDE}*"):
        for key in list(aside.rglob(f"{PARTS[0]}.*")):
            if not (target := folder / key.relative_to(aside)).exists():
                for path in sorted(key.parent.glob(f"*{key.suffix}"), key=lambda path: path == key):
                    path.replace(target.with_name(path.name))
        shutil.rmtree(aside)


def read_model(folder: Path) -> Any:
    check_model(folder)
    return pycolmap.Reconstruction(folder)


def check_model(folder: Path) -> str:
    """The suffix of its files."""
    restore_interrupted(folder)
    suffix = ".bin" if model_files(folder)[0].exists() else ".txt"
    if not (folder / f"{PARTS[0]}{suffix}").exists():
        raise InputError(f"{folder} holds no COLMAP model")
    # Other programs write text models without COLMAP's comments, so those cannot be counted.
    if suffix == ".bin" and (broken := _find_broken(folder, suffix)):
        raise InputError(f"{broken} is missing, truncated or damaged")
    return suffix


def name_of(image: Any) -> str:
    """A `pycolmap.Image`'s name as the file system has it."""
    try:
        return image.name
    except UnicodeDecodeError as error:  # pycolmap offers no other way to the bytes
        return os.fsdecode(error.object)


def check_ply(path: Path, target: Path, num_points: int) -> None:
    if len(path.read_bytes().partition(b"end_header\n")[2]) != _PLY_VERTEX_BYTES * num_points:
        raise _not_written(target)


def _not_written(path: Path) -> InputError:
    return InputError(f"{path} could not be written whole: the disk is full or failing. Nothing was replaced")


def _find_broken(folder: Path, suffix: str) -> Path | None:
    for part in PARTS:
        path = folder / f"{part}{suffix}"
        if path.is_file():
            if not (path.stat().st_size and (_is_whole_binary if suffix == ".bin" else _is_whole_text)(path)):
                return path
        elif part in _REQUIRED_PARTS:
            return path
    return None


def _is_whole_text(path: Path) -> bool:
    """Whether it has as many lines as its comment says."""
    expected, num_lines, line = None, 0, b""
    with path.open("rb") as file:
        for line in file:
            num_lines += not line.startswith(b"#")
            if found := re.match(rb"# Number of \w+: (\d+)", line):
                expected = int(found[1]) * (2 if path.stem == "images" else 1)
    return num_lines == expected and line.endswith(b"\n")


def _is_whole_binary(path: Path) -> bool:
    """Whether the records that it counts end where the file does."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return records(data, path.stem)[-1] == len(data)
        except (struct.error, IndexError, OverflowError):
            return False


def records(data: Any, part: str) -> list[int]:
    """Where each record of a binary file begins, and where the last one ends."""
    skip, starts = _SKIP_RECORD[part], [at := _COUNT_BYTES]
    for _ in range(_U64(data)[0]):
        starts.append(at := skip(data, at))
    return starts


def _skip_image(data: mmap.mmap, at: int) -> int:
    name_end = data.find(b"\0", at + 64)  # after its id, pose and camera
    if name_end < 0:
        raise IndexError
    return name_end + 9 + 24 * _U64(data, name_end + 1)[0]  # x, y and a point's id for each feature


def _skip_rig(data: mmap.mmap, at: int) -> int:
    num_sensors = _U32(data, at + 4)[0]
    at += 16 if num_sensors else 8  # with its reference sensor
    for _ in range(num_sensors - 1):
        at += 9 + 56 * data[at + 8]  # a sensor, and whether a pose follows
    return at


#: From where a record begins to where it ends, by COLMAP's "Output Format".
_SKIP_RECORD: dict[str, Callable[[mmap.mmap, int], int]] = {
    "cameras": lambda data, at: at + 24 + 8 * NUM_CAMERA_PARAMS[_U32(data, at + 4)[0]],
    "images": _skip_image,
    "points3D": lambda data, at: at + 51 + 8 * _U64(data, at + 43)[0],
    "rigs": _skip_rig,
    "frames": lambda data, at: at + 68 + 16 * _U32(data, at + 64)[0],
}
