"""Finding the photos of a folder and their masks, and saying why a file cannot be used."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from colmap_plugins.errors import InputError, UnusablePhoto
from colmap_plugins.formats.names import printable

#: By name, how the files of each kind begin. Suffixes say little: COLMAP reads a photo by its content.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{4}\0{4}",
    "PNM": rb"P[1-6]\s+[#\d]",
    "OpenEXR": rb"v/1\x01",
    "WebP": rb"RIFF.{4}WEBP",
    "GIF": rb"GIF8[79]a",
    "HEIC": rb".{4}ftyp(?:hei|hev|mif1|msf1)",
    "AVIF": rb".{4}ftypavi",
    "JPEG 2000": rb"\0{3}\x0cjP|\xff\x4f\xff\x51",
    "JPEG XL": rb"\xff\x0a|\0{3}\x0cJXL",
    "Photoshop": rb"8BPS",
}
SIGNATURE_BYTES = 16  # hold the longest of these signatures, which has twelve
# These name a file as a photo even if its content is none, so that it is not passed over in silence.
_PHOTO_SUFFIXES = r"jpe?g|jpe|jfif|png|tiff?|bmp|webp|p[pgn]m|jp2|jxl|exr|hdr|tga|gif|hei[cf]|avif"
# Many raw files begin as TIFF does, and would be read as their small preview.
_RAW_SUFFIXES = r"3fr|arw|cr[23w]|dng|erf|gpr|iiq|nef|nrw|orf|pef|raf|raw|rw[2l]|sr[2fw]|x3f"
_VIDEO_SUFFIXES = r"3gp|avi|insv|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|webm|wmv"


def find_photos(
    folder: Path, mask_folder: Path | None = None, skipped: Path | None = None
) -> tuple[list[str], dict[str, str]]:
    """The photos' names in COLMAP's order, and by name why others are left out. Hidden files are ignored."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of photos")
    names, left_out = [], dict[str, str]()
    files = list(_walk(folder, [each for each in (mask_folder, skipped) if each], left_out))
    masks = {f"{name}.png" for name in files} if mask_folder and mask_folder.samefile(folder) else set()
    for name in files:
        try:
            if name not in masks and _is_photo(folder / name):
                names.append(name)
        except UnusablePhoto as cause:
            left_out[name] = str(cause)
    return sorted(names, key=os.fsencode), left_out


def find_clips(path: Path, skipped: Path) -> dict[str, Path]:
    """By name: the video itself, or those of a folder. A photo's namesake is only its live preview."""
    if path.is_file():
        return {path.name: path} if _has_suffix(path, _VIDEO_SUFFIXES) else {}
    files = [Path(name) for name in sorted(_walk(path, [skipped], {}))]
    stills = {file.with_suffix("") for file in files if _has_suffix(file, _PHOTO_SUFFIXES)}
    videos = (file for file in files if _has_suffix(file, _VIDEO_SUFFIXES))
    return {file.as_posix(): path / file for file in videos if file.with_suffix("") not in stills}


def is_frame(name: str) -> bool:
    """Whether an image lies in a folder that is named after a clip."""
    return _has_suffix(Path(name).parent, _VIDEO_SUFFIXES)


def _walk(folder: Path, skipped: list[Path], left_out: dict[str, str]) -> Iterator[str]:
    """The names of the files. Links to folders are followed, to each folder once."""

    def name_folder(error: OSError) -> None:
        left_out[f"{Path(error.filename).relative_to(folder).as_posix()}/"] = _cannot_read(error)

    visited = {each.resolve() for each in (folder, *skipped)}
    for parent, folders, files in os.walk(folder, onerror=name_folder, followlinks=True):
        for name in sorted(folders):
            path = Path(parent, name)
            leads_back = path.is_symlink() and path.resolve().is_relative_to(folder.resolve())
            if name.startswith(".") or leads_back or path.resolve() in visited:
                folders.remove(name)
            else:
                visited.add(path.resolve())
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in files if name[0] != ".")


def _has_suffix(path: Path, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, path.suffix[1:], re.IGNORECASE))


def _is_photo(path: Path) -> bool:
    if _has_suffix(path, _RAW_SUFFIXES):
        raise UnusablePhoto("a camera's raw format; develop it to JPEG or TIFF")
    if _has_suffix(path, _VIDEO_SUFFIXES):
        raise UnusablePhoto("a video, whose frames `run` takes unless a photo has its name")
    if _has_suffix(path, _PHOTO_SUFFIXES):
        return True
    try:
        return path.is_file() and format_of(read_file(path, SIGNATURE_BYTES)) is not None
    except UnusablePhoto:
        return False


def format_of(data: bytes) -> str | None:
    head = data[:SIGNATURE_BYTES]
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def read_file(path: Path, size: int = -1) -> bytes:
    with open_file(path) as file:
        return file.read(size)


@contextmanager
def open_file(path: Path) -> Iterator[BufferedReader]:
    try:
        if path.exists() and not path.is_file():  # a pipe would never end
            raise UnusablePhoto("not an ordinary file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise UnusablePhoto(_cannot_read(error)) from error


def _cannot_read(error: OSError) -> str:
    return f"cannot be read ({error.strerror})"


def find_mask(mask_folder: Path, name: str) -> Path:
    """COLMAP's NAME.png, or the same with .png in place of the photo's suffix."""
    for path in mask_folder / f"{name}.png", (mask_folder / name).with_suffix(".png"):
        if path.is_file():
            return path
    raise UnusablePhoto(f"no mask in {mask_folder}")


def describe_left_out(left_out: Mapping[str, str]) -> Iterator[str]:
    """A line for each cause, with all of its photos."""
    by_cause = defaultdict(list)
    for name, cause in sorted(left_out.items()):
        by_cause[cause].append(printable(name))
    return (f"Left out {', '.join(names)}: {cause}." for cause, names in by_cause.items())
