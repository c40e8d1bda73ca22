"""The work of COLMAP's commands on models and databases that pycolmap has no single call for."""

import copy
from pathlib import Path
from typing import Any

import click
import pycolmap

from colmap_plugins.cli.colmap.fields import existing_folder
from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.database.layouts import scratch_beside
from colmap_plugins.formats.lists import read_lines
from colmap_plugins.formats.models import check_ply, model_files, name_of, read_model, replacing_models
from colmap_plugins.formats.names import printable
from colmap_plugins.outputs import check_output, replacing


def analyze(model: Any, verbose: bool) -> None:
    """In COLMAP's words, which scripts search for."""
    figures = {
        "Rigs": model.num_rigs(),
        "Cameras": model.num_cameras(),
        "Frames": model.num_frames(),
        "Registered frames": model.num_reg_frames(),
        "Images": model.num_images(),
        "Registered images": model.num_reg_images(),
        "Points": model.num_points3D(),
        "Observations": model.compute_num_observations(),
        "Mean track length": f"{model.compute_mean_track_length():f}",
        "Mean observations per image": f"{model.compute_mean_observations_per_reg_image():f}",
        "Mean reprojection error": f"{model.compute_mean_reprojection_error():f}px",
    }
    lines = [f"{name}: {value}" for name, value in figures.items()]
    if verbose:
        lines += [
            f" - Camera Id: {key}, Model Name: {camera.model_name}, Params: {camera.params_to_string()}"
            for key, camera in model.cameras.items()
        ]
        lines += [
            f" - Registered Image Id: {key}, Name: {printable(name_of(model.image(key)))}"
            for key in model.reg_image_ids()
        ]
    click.echo("\n".join(lines))


def convert(source: Path, output: Path, kind: str) -> None:
    if (kind := kind.upper()) not in ("BIN", "TXT", "PLY"):
        raise InputError(f"--output_type {kind} needs COLMAP itself; pycolmap writes BIN, TXT and PLY")
    model = read_model(source)
    if kind == "PLY":
        check_output(output, overwrite=True, inputs=model_files(source))
        with replacing(output) as scratch:
            model.export_PLY(scratch)
            check_ply(scratch, output, model.num_points3D())
    else:
        with replacing_models(existing_folder(output)) as scratch:
            (model.write_text if kind == "TXT" else model.write_binary)(scratch)


def register_images(model: Any, database: Path, options: Any) -> Any:
    """As in COLMAP, nothing is triangulated or adjusted."""
    names = {*options.image_names, *(each.name for each in model.images.values() if options.image_names)}
    wanted = {"min_num_matches": options.min_num_matches, "ignore_watermarks": options.ignore_watermarks}
    with pycolmap.Database.open(database) as opened:
        cache = pycolmap.DatabaseCache.create(
            opened, pycolmap.DatabaseCacheOptions(wanted | {"image_names": names})
        )
    mapper = pycolmap.IncrementalMapper(cache)
    mapper.begin_reconstruction(model)
    for image_id in sorted(model.images):
        if not model.image(image_id).has_pose:
            mapper.register_next_image(options.get_mapper(), image_id)
    mapper.end_reconstruction(False)
    return model


def merge_models(source: Any, target: Any, max_error: float) -> Any:
    """`target`, with the other images and points of `source`. Both must be from one database."""
    shared = {*source.reg_image_ids()} & {*target.reg_image_ids()}
    if any(name_of(source.image(key)) != name_of(target.image(key)) for key in shared):
        raise InputError("the models give one id to different images, so they are not from one database")
    motion = shared and pycolmap.align_reconstructions_via_reprojections(
        source, target, max_reproj_error=max_error
    )
    if not motion:
        raise InputError(f"the models cannot be merged: too few of their {len(shared)} shared images agree")
    source.transform(motion)
    for key in {*source.cameras} - {*target.cameras}:
        target.add_camera(source.camera(key))
    for key in {*source.rigs} - {*target.rigs}:
        target.add_rig(source.rig(key))
    for key in {*source.reg_frame_ids()} - {*target.reg_frame_ids()}:
        (frame := copy.copy(source.frame(key))).reset_rig_ptr()
        target.add_frame(frame)
    for image in (source.image(key) for key in {*source.reg_image_ids()} - shared):
        added = pycolmap.Image(
            image.name, [each.xy for each in image.points2D], image.camera_id, image.image_id
        )
        added.frame_id = image.frame_id
        target.add_image(added)
    for point in source.points3D.values():
        _merge_point(point, target)
    pycolmap.ObservationManager(target).filter_all_points3D(max_error, 0)
    return target


def _merge_point(point: Any, target: Any) -> None:
    """Its observations that have no point yet extend the one that the others have, or else make their own."""
    free, known = pycolmap.Track(), set()
    for element in point.track.elements:
        feature = target.image(element.image_id).point2D(element.point2D_idx)
        known.add(feature.point3D_id) if feature.has_point3D() else free.add_element(element)
    if len(known) == 1 and free.length():
        target.merge_points3D(target.add_point3D(point.xyz, free, point.color), known.pop())
    elif free.length() > 1:
        target.add_point3D(point.xyz, free, point.color)


def merge_databases(first: Path, second: Path, merged: Path) -> None:
    with (
        pycolmap.Database.open(first) as database1,
        pycolmap.Database.open(second) as database2,
        pycolmap.Database.open(merged) as both,
    ):
        pycolmap.Database.merge(database1, database2, both)


def configure_rigs(database: Path, config: Path, model: Any) -> Any:
    """First on a copy, since COLMAP clears the old rigs before it checks the new ones."""
    with scratch_beside(database) as scratch:
        (scratch / "rigs.json").write_text("".join(read_lines(config)), encoding="utf-8")
        rigs = pycolmap.read_rig_config(scratch / "rigs.json")
        with Database(database) as opened:
            opened.connection.copy_to(scratch / "trial.db", pair_ids="[]")
        for path, each in (scratch / "trial.db", model and pycolmap.Reconstruction(model)), (database, model):
            with pycolmap.Database.open(path) as opened:
                pycolmap.apply_rig_config(rigs, opened, each)
    return model
