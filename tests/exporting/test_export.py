import json
import shutil

import cv2
import numpy as np
import PIL.Image
import pycolmap
import pytest

import colmap_plugins as cp

from photos import NUM_PHOTOS, photos  # noqa: F401


@pytest.fixture(scope="module")
def mapped(photos, tmp_path_factory):  # noqa: F811
    """Every third photo is stored on its side, and all have a mask over their left edge."""
    root = tmp_path_factory.mktemp("mapped")
    for folder in "photos/day 1", "masks/day 1":
        (root / folder).mkdir(parents=True)
    for number, path in enumerate(sorted(photos.iterdir())):
        exif, turns = PIL.Image.Exif(), int(number % 3 == 0)
        exif[274] = 6 if turns else 1
        pixels, name = np.asarray(PIL.Image.open(path).convert("RGB")), f"day 1/é.{number}.jpg"
        mask = np.tile(np.arange(320) >= 40, (240, 1))
        PIL.Image.fromarray(np.rot90(pixels, turns)).save(root / "photos" / name, exif=exif, quality=95)
        PIL.Image.fromarray(np.rot90(mask, turns)).save(root / "masks" / f"{name}.png")
    cp.run(root / "photos", root / "workspace", masks=root / "masks")
    return root


@pytest.fixture(scope="module")
def exported(mapped, command):
    result = command("export", mapped / "workspace", mapped / "export", "--downscales", 2, "--json")
    assert json.loads(result.stdout)["num_images"] == NUM_PHOTOS, result.stderr
    return mapped / "export"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_model_is_a_central_pinhole_that_reprojects_as_well(mapped, exported):
    before, after = (pycolmap.Reconstruction(each / "sparse/0") for each in (mapped / "workspace", exported))
    stored = after.compute_mean_reprojection_error()
    after.update_point_3d_errors()
    assert after.is_valid() and stored == pytest.approx(after.compute_mean_reprojection_error())
    assert stored < 1.05 * before.compute_mean_reprojection_error()
    assert after.compute_num_observations() > 0.95 * before.compute_num_observations()
    for image in after.images.values():
        camera = image.camera
        assert camera.model_name == "PINHOLE" and camera.width > camera.height
        assert [*camera.params[2:]] == [camera.width / 2, camera.height / 2]
        for folder, factor in ("images", 1), ("images_2", 2), ("images_4", 4):
            size = PIL.Image.open(exported / folder / image.name).size
            assert size == (camera.width / factor, camera.height / factor)


def test_points_projected_through_transforms_land_on_their_features_and_colours(exported):
    transforms, model = json.loads((exported / "transforms.json").read_text()), pycolmap.Reconstruction()
    model.import_PLY(exported / transforms["ply_file_path"])
    posed = pycolmap.Reconstruction(exported / "sparse/0")
    for frame in transforms["frames"]:
        features = posed.find_image_with_name(frame["file_path"].removeprefix("images/")).points2D
        points = [model.points3D[each.point3D_id] for each in features]
        matrix = np.array(frame["transform_matrix"])
        x, y, z = (([each.xyz for each in points] - matrix[:3, 3]) @ matrix[:3, :3]).T
        pixels = np.c_[frame["cx"] + frame["fl_x"] * x / -z, frame["cy"] - frame["fl_y"] * y / -z]
        assert z.max() < 0 and np.median(np.abs(pixels - [each.xy for each in features])) < 0.3
        column, row = pixels.clip(0, (frame["w"] - 1, frame["h"] - 1)).astype(int).T
        seen = np.asarray(PIL.Image.open(exported / frame["file_path"]), int)[row, column]
        assert np.median(np.abs(seen - [each.color for each in points])) < 8
        assert abs(matrix[2, 0]) < 0.1 and matrix[2, 1] > 0.5  # a level horizon, with z up


def test_the_masks_of_the_run_are_turned_and_reduced_with_their_photos(exported):
    for frame in json.loads((exported / "transforms.json").read_text())["frames"]:
        for folder in "masks", "masks_4":
            mask = cv2.imread(exported / frame["mask_path"].replace("masks", folder), cv2.IMREAD_UNCHANGED)
            assert {*mask.flat} == {0, 255} and not mask[:, :2].any() and mask[:, mask.shape[1] // 4 :].all()


def test_without_levelling_the_frame_stays(mapped, tmp_path):
    cp.export(mapped / "workspace", tmp_path, level=False)
    before, after = (
        sorted(each.projection_center().tolist() for each in pycolmap.Reconstruction(path).images.values())
        for path in (mapped / "workspace/sparse/0", tmp_path / "sparse/0")
    )
    assert np.allclose(before, after)


def test_only_an_earlier_export_is_replaced(mapped, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "export")
    for name in "notes.txt", "images_2/mine.jpg":
        (folder / name).write_text("mine")
    with pytest.raises(cp.InputError, match="--overwrite"):
        cp.export(mapped / "workspace", folder)
    cp.export(mapped / "workspace", folder, overwrite=True)
    cp.export(mapped / "workspace", tmp_path / "fresh")
    assert contents(folder) == contents(tmp_path / "fresh") | dict.fromkeys(
        ["notes.txt", "images_2/mine.jpg"], b"mine"
    )


@pytest.mark.parametrize("name", ["transforms.json", "sparse/0/rigs.bin"])
def test_a_file_of_the_users_that_is_in_the_way_stays(name, mapped, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "export")
    (folder / name).write_text("mine")
    before = contents(folder)
    with pytest.raises(cp.InputError, match="is not as this command wrote it"):
        cp.export(mapped / "workspace", folder, overwrite=True)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["workspace", "photos", "photos/export", "masks", "."])
def test_no_input_is_written_over_or_into(name, mapped):
    with pytest.raises(cp.InputError, match="the input"):
        cp.export(mapped / "workspace", mapped / name, overwrite=True)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "truncated"),
        (lambda path: PIL.Image.new("L", (9, 9)).save(path), "9 x 9 pixels"),
    ],
)
def test_a_bad_photo_is_named_and_the_earlier_export_stays(damage, cause, mapped, exported, tmp_path):
    folder, images = (shutil.copytree(each, tmp_path / each.name) for each in (exported, mapped / "photos"))
    damage(images / "day 1/é.2.jpg")
    with pytest.raises(cp.InputError, match=rf"2\.jpg.*{cause}"):
        cp.export(mapped / "workspace", folder, images=images, overwrite=True)
    assert contents(folder) == contents(exported)


def test_a_photo_that_changed_since_the_run_is_refused(mapped, tmp_path):
    workspace = shutil.copytree(mapped / "workspace", tmp_path / "workspace")
    record = json.loads((path := workspace / "database.db.photos.json").read_text())
    record["sources"][0] |= {"photo": "that of another file", "file_stamp": []}
    path.write_text(json.dumps(record))
    with pytest.raises(cp.InputError, match="changed since it was mapped"):
        cp.export(workspace, tmp_path / "export")
