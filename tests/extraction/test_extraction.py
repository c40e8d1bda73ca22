"""Our loop around COLMAP's SIFT writes what `pycolmap.extract_features` does."""

import cv2
import numpy as np
import pycolmap
import pytest
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

import colmap_plugins as cp
from colmap_plugins.cli.colmap.standins import run_standin
from colmap_plugins.formats.pixels import Photo

from photos import photos  # noqa: F401
from synthetic import query


@pytest.fixture(scope="module")
def varied(photos, tmp_path_factory):  # noqa: F811
    """Photos in two folders, of each EXIF orientation, with and without a focal length and GPS; and masks."""
    root = tmp_path_factory.mktemp("varied")
    mask = np.full((120, 160), 255, np.uint8)
    mask[:40, :70] = 0
    for number, orientation in enumerate([1, 6, 3, 8, None]):
        exif, name = Image.Exif(), f"{'ab'[number // 3]}/{number}.jpg"
        if orientation:
            exif.update({0x0112: orientation, 0x010F: "Make", 0x0110: "Model"})
            exif.get_ifd(0x8769).update({0xA405: 28 if number < 2 else 50})
            place = {1: "N", 2: (48.0, 8.0, 1.0 + number), 3: "W", 4: (11.0, 30.0, 0.0), 5: b"\0", 6: 520.0}
            exif.get_ifd(0x8825).update(place)
        for folder in "photos", "masks":
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(photos / "0000.jpg").resize((160, 120)).save(root / "photos" / name, exif=exif)
        cv2.imwrite(root / "masks" / f"{name}.png", mask)
    return root


def contents(path):
    """By name. COLMAP's ids depend on its threads."""
    with pycolmap.Database.open(path) as database:
        priors = {prior.corr_data_id.id: prior for prior in database.read_all_pose_priors()}
        images = sorted(database.read_all_images(), key=lambda image: image.name)
        camera_ids, found = [image.camera_id for image in images], {}
        for image in images:
            camera, prior = database.read_camera(image.camera_id), priors.get(image.image_id)
            found[image.name] = {
                "keypoints": database.read_keypoints(image.image_id),
                "descriptors": database.read_descriptors(image.image_id).data,
                "camera": [camera_ids.index(image.camera_id), camera.has_prior_focal_length, *camera.params],
                "prior": [*prior.position, *prior.gravity] if prior else [],
            }
        return found, database.num_rigs(), database.num_frames()


@pytest.mark.parametrize(("mode", "size", "is_masked"), [(0, 3200, False), (1, 100, True), (2, 100, False)])
def test_features_cameras_and_priors_are_pycolmaps(varied, tmp_path, mode, size, is_masked):
    masks = varied / "masks" if is_masked else ""
    pycolmap.extract_features(
        tmp_path / "stock.db",
        varied / "photos",
        camera_mode=pycolmap.CameraMode(mode),
        reader_options={"mask_path": masks},
        extraction_options={"max_image_size": size},
    )
    flags = {"database_path": tmp_path / "ours.db", "image_path": varied / "photos", "camera_mode": mode}
    flags |= {"FeatureExtraction.max_image_size": size} | ({"ImageReader.mask_path": masks} if masks else {})
    run_standin("feature_extractor", [f"--{name}={value}" for name, value in flags.items()])
    (ours, *counts), (stock, *stock_counts) = contents(tmp_path / "ours.db"), contents(tmp_path / "stock.db")
    assert ours.keys() == stock.keys() and counts == stock_counts
    for name, fields in stock.items():
        assert len(fields["keypoints"]) > 10
        for field, value in fields.items():
            np.testing.assert_allclose(ours[name][field], value, atol=1e-3, err_msg=f"{name} {field}")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_an_image_list_is_read_as_any_list(varied, tmp_path, encoding):
    (tmp_path / "list.txt").write_text("a\\0.jpg\r\n\r\nB/3.JPG\r\n", encoding=encoding)
    paths = {"database": tmp_path / "d.db", "image": varied / "photos", "image_list": tmp_path / "list.txt"}
    run_standin("feature_extractor", [f"--{name}_path={path}" for name, path in paths.items()])
    assert query(tmp_path / "d.db", "SELECT name FROM images") == [("a/0.jpg",), ("b/3.jpg",)]


@pytest.mark.parametrize(
    "flag",
    [
        "--ImageReader.camera_params=1e300,0,0,0",
        "--ImageReader.camera_params=nan,80,60,0",
        "--SiftExtraction.max_num_features=-5",
        "--SiftExtraction.max_num_features=99999999999999999999",
        "--SiftExtraction.octave_resolution=2000000000",
    ],
)
def test_an_absurd_number_is_an_error(varied, tmp_path, flag):
    with pytest.raises(cp.InputError):
        paths = [f"--database_path={tmp_path / 'd.db'}", f"--image_path={varied / 'photos/b'}"]
        run_standin("feature_extractor", [*paths, flag])


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize(
    "lens",
    [
        {0xA405: 28},
        {0x920A: IFDRational(43, 10), 0xA20E: IFDRational(5000), 0xA210: 2},
        {0x920A: IFDRational(43, 10)},
        {0x920A: IFDRational(0)},
        {},
    ],
)
def test_headers_and_pixels_are_pycolmaps(tmp_path, suffix, lens):
    exif = Image.Exif()
    exif.update(
        {0x0112: 6, 0x010F: "Canon", 0x0110: "Canon PowerShot S100"} | ({0x8769: lens} if lens else {})
    )
    colors = np.random.default_rng(0).integers(0, 255, (37, 53, 3), "u1")
    Image.fromarray(colors).save(path := tmp_path / f"photo.{suffix}", exif=exif.tobytes())
    bitmap, header = pycolmap.Bitmap.read(path, as_rgb=True), Photo(path).header()
    assert header[:3] == (53, 37, bitmap.exif_camera_model())
    assert (header.focal_length or 0) == pytest.approx(bitmap.exif_focal_length() or 0, rel=1e-12)
    assert (Photo(path).pixels(color=True) == bitmap.to_array()).all()
