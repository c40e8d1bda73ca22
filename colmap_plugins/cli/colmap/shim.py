"""`colmap-plugins shim`."""

import importlib.metadata
import os
import platform
import shlex
import sys
from pathlib import Path

import click

from colmap_plugins.cli.colmap.executable import SHIM_MARK
from colmap_plugins.errors import InputError
from colmap_plugins.outputs import check_output, replacing


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace a file called colmap in FOLDER.")
def shim(folder: Path, overwrite: bool) -> None:
    """Write a `colmap` that runs colmap-plugins.

    It is for programs that cannot be given another executable: put FOLDER first on their PATH. The real
    COLMAP stays where it is, and is still found further along.
    """
    folder = folder.absolute()
    if platform.system() == "Windows":
        path, content = folder / "colmap.exe", _windows_launcher()
        advice = f'set "PATH={folder};%PATH%"'
    else:
        # -P keeps the caller's working folder off Python's import path.
        script = f'#!/bin/sh\n# {SHIM_MARK}\nexec {shlex.quote(sys.executable)} -P -m colmap_plugins "$@"\n'
        path, content = folder / "colmap", os.fsencode(script)
        advice = f'export PATH={shlex.quote(str(folder))}:"$PATH"'
    check_output(path, overwrite=overwrite)
    with replacing(path, overwrite=overwrite) as scratch:
        scratch.write_bytes(content)
        scratch.chmod(0o755)
    click.echo(f"Wrote {path}. To use it in this shell:", err=True)
    click.echo(advice)


def _windows_launcher() -> bytes:
    """The program that the installer made for our command. Without a shell, Windows starts only an .exe."""
    for file in importlib.metadata.files("colmap-plugins") or ():
        if file.name == "colmap-plugins.exe":
            return file.read_binary()
    raise InputError("colmap-plugins.exe is missing; install the package with pip, which makes it")
