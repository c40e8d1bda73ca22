"""`colmap-plugins run` and `colmap-plugins demo`."""

import itertools
from pathlib import Path
from typing import Any

import click

from colmap_plugins.cli.matching_flags import json_flag, match_arguments, matching_flags, print_summary
from colmap_plugins.errors import InputError


@click.command()
@click.argument("images", type=click.Path(path_type=Path))
@click.argument("workspace", type=click.Path(path_type=Path))
@click.option(
    "--camera-model", default="SIMPLE_RADIAL", show_default=True, metavar="NAME", help="As in COLMAP."
)
@click.option("--single-camera", is_flag=True, help="All photos share their intrinsics.")
@click.option("--masks", metavar="FOLDER", help="NAME.png for each photo NAME, black where to ignore it.")
@click.option("--max-num-features", type=int, metavar="N", help="Features a photo.  [default: 8192]")
@click.option("--max-image-size", type=int, metavar="PIXELS", help="Reduce larger photos.  [default: 3200]")
@click.option("--remove-lookalikes", is_flag=True, help="Apply the prune command before mapping.")
@click.option("--overwrite", is_flag=True, help="Replace the workspace's models and report.")
@matching_flags
@json_flag
def run(images: Path, workspace: Path, as_json: bool, **flags: Any) -> None:
    """Extract, match and map a folder of photos. The largest model goes to WORKSPACE/sparse/0."""
    _reconstruct(images, workspace, as_json, match_arguments(flags))


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default="colmap-plugins-demo")
@matching_flags
@json_flag
def demo(folder: Path, as_json: bool, **flags: Any) -> None:
    """Render a scene into FOLDER, then run on it. If FOLDER is in use, a new subfolder is."""
    from colmap_plugins.reconstruction.demo import render_scene

    arguments = match_arguments(flags)
    if any(folder.glob("*")):
        folder = next(path for n in itertools.count(2) if not (path := folder / f"demo-{n}").exists())
    click.echo(f"Rendering a scene into {folder / 'images'}", err=True)
    render_scene(folder / "images")
    _reconstruct(folder / "images", folder, as_json, arguments | {"single_camera": True})


def _reconstruct(images: Path, workspace: Path, as_json: bool, arguments: dict[str, Any]) -> None:
    from colmap_plugins.reconstruction.run import run as reconstruct

    summary = reconstruct(images, workspace, **arguments)
    print_summary(summary, as_json)
    if not summary.models:
        raise InputError(f"the photos in {images} made no model; {summary.report} shows how they link")
