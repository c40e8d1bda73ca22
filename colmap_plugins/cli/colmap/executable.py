"""Handing a command to the real COLMAP, without ever coming back to ourselves."""

import itertools
import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

from colmap_plugins.cli.colmap.spellings import RENAMED
from colmap_plugins.errors import InputError

logger = logging.getLogger(__name__)
COLMAP_VARIABLE = "COLMAP_PLUGINS_COLMAP"
SHIM_MARK = "Made by colmap-plugins shim."
_MAX_LAUNCHER_BYTES = 2**18  # on Windows the shim is a small program that ends in our script
# The programs that a command has been handed to. One that leads back here is not asked again.
_VISITED_VARIABLE = "_COLMAP_PLUGINS_VISITED"
_OTHER_SPELLING = RENAMED | {new: old for old, new in RENAMED.items()}
_GPU_FLAGS = ("FeatureExtraction.use_gpu", "SiftExtraction.use_gpu")


def find_colmap() -> str | None:
    """The real COLMAP's path, or None to use pycolmap."""
    chosen = os.environ.get(COLMAP_VARIABLE)
    if chosen == "pycolmap":
        return None
    if chosen and not shutil.which(chosen):
        raise InputError(f"{COLMAP_VARIABLE} is {chosen!r}, which is neither a program nor 'pycolmap'")
    visited = os.environ.get(_VISITED_VARIABLE, "").split(os.pathsep)
    for folder in os.get_exec_path():
        if (
            (path := shutil.which(chosen or "colmap", path=folder))
            and path not in visited
            and not _is_shim(path)
        ):
            return path
    return None


def _is_shim(path: str) -> bool:
    with Path(path).open("rb") as file:
        head = file.read(_MAX_LAUNCHER_BYTES)
    return SHIM_MARK.encode() in head[:200] or b"from colmap_plugins.cli.main import" in head


def read_help(colmap: str, *command: str) -> str:
    """What `colmap [COMMAND] -h` prints, which newer versions do partly on standard error."""
    return _run([colmap, *command, "-h"]).stdout


def create_with(colmap: str, database: Path) -> None:
    """An empty database in that COLMAP's layout, which it can then go on reading."""
    words = [colmap, "database_creator", "--database_path", os.fspath(database)]
    if (done := _run(words)).returncode or not database.exists():
        raise InputError(f"{colmap} could not create a database: {done.stdout.strip()}")


def suit_installed_colmap(models: Iterable[Path]) -> None:
    """Before 3.12 COLMAP changes a model without rigs and frames, whose stale poses newer ones would read."""
    if (colmap := find_colmap()) and not has_command(colmap, "rig_configurator"):
        for model, name in itertools.product(models, ("rigs.bin", "frames.bin")):
            (model / name).unlink()


def has_command(colmap: str, command: str) -> bool:
    return command in read_help(colmap).split()


def _run(words: list[str]) -> subprocess.CompletedProcess:
    streams: dict = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(words, env=_environment(words[0]), errors="replace", **streams)


def hand_over(colmap: str, command: str, arguments: Sequence[str]) -> NoReturn:
    """Become that COLMAP, so that its signals and exit code are ours."""
    words = [colmap, command, *adapt_arguments(colmap, command, arguments)]
    if os.name == "nt":  # where exec would return to the shell at once
        sys.exit(subprocess.call(words, env=_environment(colmap)))
    os.execve(colmap, words, _environment(colmap))


def adapt_arguments(colmap: str, command: str, arguments: Sequence[str]) -> list[str]:
    """The arguments in that COLMAP's spelling."""
    flags = [word[2:].partition("=")[0] if word.startswith("--") else None for word in arguments]
    lacks_opengl = command == "feature_extractor" and _is_headless()
    if not lacks_opengl and not any(flag in _OTHER_SPELLING for flag in flags):
        return list(arguments)
    help_text = read_help(colmap, command)
    known = set(re.findall(r"--([\w.]+)", help_text))
    adapted = [
        word.replace(flag, _OTHER_SPELLING[flag], 1)
        if flag and flag not in known and _OTHER_SPELLING.get(flag) in known
        else word
        for word, flag in zip(arguments, flags, strict=True)
    ]
    if lacks_opengl and "without CUDA" in help_text and not {"project_path", "help"} & {*flags}:
        for gpu_flag in known.intersection(_GPU_FLAGS):
            return _switch_off(f"--{gpu_flag}", adapted)
    return adapted


def _is_headless() -> bool:
    """Whether a COLMAP without CUDA would abort on trying to extract with OpenGL."""
    return sys.platform == "linux" and not any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    )


def _switch_off(flag: str, arguments: list[str]) -> list[str]:
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith(flag) else [word])]
    start = words.index(flag) if flag in words else len(words)
    if "-h" in words or "".join(words[start + 1 : start + 2]).lower() in ("0", "false", "no", "off"):
        return arguments
    logger.warning("This COLMAP has no CUDA and there is no display, so it extracts on the CPU.")
    return [*words[:start], flag, "0", *words[start + 2 :]]


def _environment(colmap: str) -> dict[str, str]:
    visited = os.pathsep.join([os.environ.get(_VISITED_VARIABLE, ""), colmap])
    return {**os.environ, _VISITED_VARIABLE: visited}
