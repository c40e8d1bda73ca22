"""The verdict on models: ours, those that others made, and ones that are wrong on purpose."""

import dataclasses
import json
import shutil

import numpy as np
import pycolmap
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.cli import analysis, stages
from colmap_plugins.formats.model_arrays import read_arrays
from colmap_plugins.mapping.finishing import Finisher

import street
import synthetic


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A walk of six, a separate pair, a photo with twenty matches, and one with none."""
    folder = tmp_path_factory.mktemp("judged")
    views = street.views([*np.arange(-1, 3, 0.7), 12, 12.5, 1, 1], has_copy=False)
    views[-2].point_ids = np.where(
        np.isin(views[-2].point_ids, views[2].point_ids[-900:]), views[-2].point_ids, -1
    )
    views[-2].point_ids[np.flatnonzero(views[-2].point_ids >= 0)[20:]] = -1
    views[-1].point_ids = np.full_like(views[-1].point_ids, -1)
    for number, view in enumerate(views):
        view.name = f"{number}.jpg"
    heard = []

    class Listener:
        @cp.hookimpl
        def model_finished(self, verdict, summary):
            heard.append((verdict, summary.verdict))

    summary = cp.map_images(
        street.write(folder / "d.db", views), folder / "sparse", plugins=[Listener], deep_pass=False
    )
    return folder, summary, heard


def judged(workspace, tmp_path, change=None):
    model = pycolmap.Reconstruction(workspace[0] / "sparse/0")
    if change:
        change(model)
    model.write_text(tmp_path)
    return cp.write_report(workspace[0] / "d.db", tmp_path / "a.html", model=tmp_path, overwrite=True)


def titles(verdict):
    return [finding.title for finding in verdict.findings]


def test_every_way_out_gives_the_same_verdict_with_a_reason_for_each_photo(workspace, tmp_path):
    folder, summary, heard = workspace
    verdict, reasons = summary.verdict, summary.unregistered
    assert verdict.headline == "One model holds 6 of the 10 photos." and heard == [
        (summary.models[0], verdict)
    ]
    assert "separate component of 2" in reasons["6.jpg"] and "too few" in reasons["8.jpg"]
    assert "matched none of the 9" in reasons["9.jpg"] and len(reasons) == 4
    assert "8.jpg" in verdict.actions[0].items[0].images and str(verdict) in str(summary)
    words = [
        str(folder / "d.db"),
        "--model",
        str(folder / "sparse"),
        "-o",
        str(tmp_path / "r.html"),
        "--json",
    ]
    assert CliRunner().invoke(analysis.report, words).stdout.strip() == json.dumps(
        dataclasses.asdict(verdict)
    )
    assert verdict.text in (tmp_path / "r.html").read_text("utf-8")
    assert judged(workspace, tmp_path) == verdict


def test_arrays_and_figures_are_pycolmaps(workspace):
    folder, summary, _ = workspace
    model, (images, xyz, _) = pycolmap.Reconstruction(folder / "sparse/0"), read_arrays(folder / "sparse/0")
    for image in images:
        other = model.find_image_with_name(image.name)
        seen = other.get_observation_points2D()
        np.testing.assert_allclose(image.pose, other.cam_from_world().matrix(), atol=1e-12)
        np.testing.assert_array_equal(
            xyz[image.points], [model.point3D(each.point3D_id).xyz for each in seen]
        )
    centers, angles = {i: model.image(i).projection_center() for i in model.reg_image_ids()}, []
    for point in model.points3D.values():
        rays = np.array([point.xyz - centers[each.image_id] for each in point.track.elements])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles.append(np.degrees(np.arccos((rays @ rays.T).min())))
    assert summary.models[0].median_angle == pytest.approx(np.median(angles), rel=0.01)
    assert summary.models[0].mean_error == pytest.approx(model.compute_mean_reprojection_error(), rel=1e-3)


def turn(model):
    frame = model.frame(3)
    frame.rig_from_world = (
        pycolmap.Rigid3d(pycolmap.Rotation3d([0, 0, 0.3]), np.zeros(3)) * frame.rig_from_world
    )


def set_parameter(index, value):
    return lambda model: model.camera(1).params.__setitem__(index, value)


@pytest.mark.parametrize(
    ("change", "title", "note"),
    [
        (turn, "Photos that may be misplaced", "2.jpg: its pose contradicts"),
        (set_parameter(0, 1400), "Suspect calibration", "was given as 900"),
        (set_parameter(1, 700), "Suspect calibration", "from the centre"),
        (set_parameter(3, -0.7), "Suspect calibration", "distortion"),
        (set_parameter(3, 0.15), "Large reprojection errors", ""),
    ],
)
def test_a_wrong_model_is_named(workspace, tmp_path, change, title, note):
    verdict = judged(workspace, tmp_path, change)
    assert title in titles(verdict) and note in str(verdict) and verdict.level != "good"


def test_our_mapper_takes_a_misplaced_photo_out_and_names_it(workspace, tmp_path, monkeypatch):
    def spoiled(self, scene):
        scene, points = finish(self, scene)
        scene.poses[2] = pycolmap.Rotation3d([0, 0, 0.3]).matrix() @ scene.poses[2]
        return scene, points

    finish = Finisher.finish
    monkeypatch.setattr(Finisher, "finish", spoiled)
    summary = cp.map_images(workspace[0] / "d.db", tmp_path)
    assert "contradicts" in summary.unregistered["2.jpg"] and summary.models[0].num_images == 5
    assert "Contradictory matches" in titles(summary.verdict)


def test_a_model_without_points_is_not_usable_and_the_commands_fail(workspace, tmp_path):
    verdict = judged(
        workspace, tmp_path, lambda model: [model.delete_point3D(each) for each in model.point3D_ids()]
    )
    assert (verdict.level, verdict.headline) == ("bad", "There is no usable model.")
    words = [str(workspace[0] / "d.db"), "--model", str(tmp_path), "-o", str(tmp_path / "r.html")]
    assert "no usable model" in str(CliRunner().invoke(analysis.report, words).exception)
    views = street.views([0, 1, 30], has_copy=False)[:2] + street.views([12], has_copy=False)
    views[2].name = "far.jpg"
    words = [str(street.write(tmp_path / "two.db", views)), "-o", str(tmp_path / "two")]
    assert "no usable model" in str(CliRunner().invoke(stages.map_images, words).exception)


def test_separate_models_say_where_they_failed_to_join(tmp_path):
    views = street.views([*np.arange(-2, 0.5, 0.5), *np.arange(10, 12, 0.5)], has_copy=False)
    database = street.write(tmp_path / "d.db", views)
    verdict = cp.map_images(database, tmp_path / "sparse", mapper_options={"min_model_size": 3}).verdict
    assert verdict.headline.startswith("The photos made 2 separate models")
    assert "no photo of model 1 is linked" in str(verdict) and "Take more photos" in str(verdict)


def test_a_foreign_or_damaged_model_is_refused(workspace, tmp_path):
    def refused(database, model, message):
        with pytest.raises(cp.InputError, match=message):
            cp.write_report(database, tmp_path / "a.html", model=model)

    database, model = workspace[0] / "d.db", shutil.copytree(workspace[0] / "sparse/0", tmp_path / "model")
    refused(synthetic.write_database(tmp_path / "a.db", synthetic.orbit()), model, "does not belong.*0.jpg")
    refused(street.write(tmp_path / "b.db", street.views(np.arange(0, 3, 0.5), seed=1)), model, "same names")
    refused(database, tmp_path / "absent", "not a folder")
    refused(database, tmp_path, "holds no COLMAP model")
    points = (model / "points3D.bin").read_bytes()
    for content, message in [
        (points[:-5], "truncated or damaged"),
        (bytes(8), "sees a point that is missing"),
        (points[:16] + np.float64("nan").tobytes() + points[24:], "not finite"),
    ]:
        (model / "points3D.bin").write_bytes(content)
        refused(database, model, message)
    (tmp_path / "text").mkdir()
    for part in "cameras", "images", "points3D":
        (tmp_path / f"text/{part}.txt").write_text("1 nonsense 3\n")
    refused(database, tmp_path / "text", "is damaged")
    assert not (tmp_path / "a.html").exists()


@settings(max_examples=60)
@given(st.sampled_from(["cameras", "images", "points3D"]), st.integers(0, 400), st.binary(max_size=8))
def test_a_model_with_any_bytes_changed_is_read_soundly_or_refused(
    workspace, tmp_path_factory, part, at, new
):
    folder = shutil.copytree(workspace[0] / "sparse/0", tmp_path_factory.mktemp("changed") / "0")
    data = (folder / f"{part}.bin").read_bytes()
    at %= len(data)
    (folder / f"{part}.bin").write_bytes(data[:at] + (new + data[at + len(new) :] if new else b""))
    try:
        images, xyz, _ = read_arrays(folder)
    except cp.InputError as error:
        assert str(folder) in str(error)
    else:
        assert all(np.isfinite(each.pose).all() and np.isfinite(xyz[each.points]).all() for each in images)


def test_a_photo_that_only_points_of_two_photos_hold_may_be_misplaced(workspace, tmp_path):
    def loosen(model):
        for point in model.image(1).get_observation_points2D():
            if model.exists_point3D(point.point3D_id):
                others = [
                    each for each in model.point3D(point.point3D_id).track.elements if each.image_id != 1
                ]
                for image_id, index in [(each.image_id, each.point2D_idx) for each in others[1:]]:
                    model.delete_observation(image_id, index)

    assert "too few to check its pose" in str(judged(workspace, tmp_path, loosen))
