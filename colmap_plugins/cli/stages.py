"""The commands that run the pipeline or one of its stages, and the one that lists its plugins."""

import itertools
from pathlib import Path
from typing import Any

import click

from colmap_plugins.cli.flags import (
    dry_run_flag,
    images_flag,
    json_flag,
    matching_flags,
    print_summary,
    stage_flags,
    to_arguments,
)
from colmap_plugins.errors import InputError
from colmap_plugins.options import ExtractOptions, MapOptions, MatchOptions
from colmap_plugins.summaries import Summary


@click.command()
@click.argument("images", type=click.Path(path_type=Path))
@click.argument("database", type=click.Path(path_type=Path))
@stage_flags(ExtractOptions)
@json_flag
def extract(images: Path, database: Path, as_json: bool, **flags: Any) -> None:
    """Add a folder's photos and their features to a COLMAP database."""
    from colmap_plugins.pipeline import photo_folder

    print_summary(photo_folder.extract(images, database, **_without_images(flags)), as_json)


@click.command()
@click.argument("database", type=click.Path(path_type=Path))
@images_flag
@matching_flags
@dry_run_flag
@json_flag
def match(database: Path, as_json: bool, **flags: Any) -> None:
    """Choose, match and verify the pairs of a COLMAP database."""
    from colmap_plugins.pipeline import matching

    print_result(matching.match(database, **to_arguments(flags)), flags["dry_run"], as_json)


@click.command("map")
@click.argument("database", type=click.Path(path_type=Path))
@click.option("--output", "-o", required=True, metavar="FOLDER", help="The largest model goes to FOLDER/0.")
@images_flag
@stage_flags(MapOptions)
@json_flag
def map_images(database: Path, output: str, as_json: bool, **flags: Any) -> None:
    """Build models from a matched database, which is only read."""
    from colmap_plugins.pipeline import mapping

    print_summary(summary := mapping.map_images(database, output, **to_arguments(flags)), as_json)
    if not summary.has_usable_model:
        raise InputError(
            f"{database} made no usable model; `colmap-plugins report` shows how its images link"
        )


@click.command()
@click.argument("workspace", type=click.Path(path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--model", metavar="FOLDER", help="The model to export.  [default: WORKSPACE/sparse/0]")
@images_flag
@click.option("--masks", metavar="FOLDER", help="NAME.png for each photo NAME.  [default: those of the run]")
@click.option(
    "--downscales", default=0, metavar="N", help="Also halve the images N times, into images_2 and on."
)
@click.option(
    "--level/--no-level", default=True, help="Whether to turn the model so that z is up.  [default: level]"
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier export. Other files stay.")
@click.option("--threads", type=int, metavar="N", help="[default: all processors]")
@json_flag
def export(workspace: Path, folder: Path, as_json: bool, **flags: Any) -> None:
    """Write a folder that gaussian-splatting, gsplat and nerfstudio can train on."""
    from colmap_plugins.pipeline import exporting

    print_summary(exporting.export(workspace, folder, **flags), as_json)


def print_result(summary: Summary, is_dry_run: bool, as_json: bool) -> None:
    """A dry run's standard output is a pair list that reads back, so it is UTF-8 in any locale."""
    if is_dry_run and not as_json:
        from colmap_plugins.formats.lists import format_pairs

        click.echo("".join(format_pairs(summary.planned_pairs)).encode(), nl=False)
        click.echo(
            f"{len(summary.planned_pairs):,} pairs, of which {summary.num_stored:,} are finished.", err=True
        )
    else:
        print_summary(summary, as_json)


@click.command()
@click.option("--plugin", "given", multiple=True, metavar="FILE_OR_MODULE", help="Load this one too.")
def plugins(given: tuple[str, ...]) -> None:
    """List the plugins in call order, with their hooks."""
    from colmap_plugins.pipeline.plugins.calling import Hooks
    from colmap_plugins.pipeline.plugins.loading import load_plugins

    hooks = Hooks(load_plugins(given))
    width = max(len(plugin.name) for plugin in hooks.plugins)
    for plugin in hooks.plugins:
        click.echo(
            f"{plugin.name:{width}}  {plugin.origin:9}  {', '.join(hooks.implemented_by(plugin.name))}"
        )


@click.command()
@click.argument("images", type=click.Path(path_type=Path))
@click.argument("workspace", type=click.Path(path_type=Path))
@click.option(
    "--frames", type=int, metavar="N", help="Frames to take from each clip.  [default: by its motion]"
)
@stage_flags(ExtractOptions, MatchOptions, MapOptions)
@json_flag
def run(images: Path, workspace: Path, as_json: bool, **flags: Any) -> None:
    """Extract, match and map photos and video clips. The largest model goes to WORKSPACE/sparse/0."""
    _reconstruct(images, workspace, as_json, _without_images(flags))


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default="colmap-plugins-demo")
@matching_flags
@json_flag
def demo(folder: Path, as_json: bool, **flags: Any) -> None:
    """Render a scene into FOLDER, then run on it. If FOLDER is in use, a new subfolder is."""
    from colmap_plugins.cli.demo_scene import render_scene

    arguments = _without_images(flags)
    if any(folder.glob("*")):
        folder = next(path for n in itertools.count(2) if not (path := folder / f"demo-{n}").exists())
    click.echo(f"Rendering a scene into {folder / 'images'}", err=True)
    render_scene(folder / "images")
    _reconstruct(folder / "images", folder, as_json, arguments | {"single_camera": True})


def _without_images(flags: dict[str, Any]) -> dict[str, Any]:
    if "images" in (arguments := to_arguments(flags)):
        raise InputError("--set images has no use here: the command's argument names the photos")
    return arguments


def _reconstruct(images: Path, workspace: Path, as_json: bool, arguments: dict[str, Any]) -> None:
    from colmap_plugins.pipeline.workspace import run as reconstruct

    summary = reconstruct(images, workspace, **arguments)
    print_summary(summary, as_json)
    if not summary.mapping.has_usable_model:
        raise InputError(f"the photos in {images} made no usable model; {summary.report} shows how they link")
