"""Every way in writes what `pycolmap.extract_features` does, in a layout that the user's COLMAP reads."""

import subprocess

import cv2
import numpy as np
import pycolmap
import pytest
from PIL import Image

import colmap_plugins as cp
from colmap_plugins.cli.colmap.commands import run_command
from colmap_plugins.cli.colmap.executable import adapt_arguments
from colmap_plugins.extraction import plugin, sift
from colmap_plugins.extraction.sift import extract_sift
from colmap_plugins.formats.database import Database

import synthetic
from photos import COLMAP, agreement, needs_colmap, photos  # noqa: F401
from synthetic import query


@pytest.fixture(autouse=True)
def _without_a_colmap_program(monkeypatch):
    monkeypatch.setenv("COLMAP_PLUGINS_COLMAP", "pycolmap")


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
        Image.open(photos / "0000.jpg").convert("L").resize((160, 120)).save(
            root / "photos" / name, exif=exif
        )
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


@pytest.mark.parametrize("extractor", ["fast", "colmap"])
@pytest.mark.parametrize(("mode", "size", "is_masked"), [(0, 3200, False), (1, 130, True), (2, 100, False)])
def test_features_cameras_and_priors_are_pycolmaps(varied, tmp_path, mode, size, is_masked, extractor):
    arguments = {
        "camera_mode": pycolmap.CameraMode(mode),
        "reader_options": {"mask_path": varied / "masks" if is_masked else ""},
        "extraction_options": {"max_image_size": size, "sift": {"upright": not is_masked}},
    }
    pycolmap.extract_features(tmp_path / "stock.db", varied / "photos", **arguments)
    cp.extract_features(
        tmp_path / "ours.db", varied / "photos", extractor=extractor, min_num_features=0, **arguments
    )
    (ours, *counts), (stock, *stock_counts) = contents(tmp_path / "ours.db"), contents(tmp_path / "stock.db")
    assert ours.keys() == stock.keys() and counts == stock_counts
    for name, fields in stock.items():
        assert len(fields["keypoints"]) > 10
        for field in fields if extractor == "colmap" else ("camera", "prior"):
            np.testing.assert_allclose(ours[name][field], fields[field], atol=1e-3, err_msg=f"{name} {field}")
        # The two reduce a photo with different filters.
        share, distance = agreement(
            *([each[name][c] for c in ("keypoints", "descriptors")] for each in (stock, ours))
        )
        assert share > (0.95 if size == 3200 else 0.6) and distance < 50, name


def test_the_command_and_the_function_write_the_same(varied, tmp_path):
    flags = ["--ImageReader.single_camera_per_folder=1", "--SiftExtraction.max_image_size=100"]
    flags += ["--descriptor_normalization=l2", f"--ImageReader.mask_path={varied / 'masks'}"]
    run_command(
        "feature_extractor",
        [f"--database_path={tmp_path / 'a.db'}", f"--image_path={varied / 'photos'}", *flags],
    )
    options = pycolmap.FeatureExtractionOptions(max_image_size=100, sift={"normalization": "L2"})
    arguments = tmp_path / "b.db", varied / "photos"
    settings = "PER_FOLDER", {"mask_path": varied / "masks"}, options
    names = ["a/0.jpg", "a/1.jpg", "a/2.jpg", "a/no.jpg"]
    assert cp.extract_features(*arguments, names, *settings).left_out.keys() == {"a/no.jpg"}
    summary = cp.extract_features(*arguments, [], *settings, threads=1)
    assert (summary.num_images, summary.num_extracted) == (5, 2)
    np.testing.assert_equal(contents(tmp_path / "a.db"), contents(tmp_path / "b.db"))


@pytest.mark.parametrize("layout", synthetic.LAYOUTS)
def test_photos_join_a_database_in_its_own_layout(varied, tmp_path, layout):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(2), layout=layout)
    schema = query(path, "SELECT sql FROM sqlite_master")
    cp.extract_features(path, varied / "photos")
    assert query(path, "SELECT sql FROM sqlite_master") == schema
    with Database(path) as database:
        added = {image.name: image for image in database.images.values() if "/" in image.name}
        assert all(len(database.read_features(image.image_id)) > 10 for image in added.values())
        assert {image.frame_id is not None for image in added.values()} == {"frames" in database.layout}
    assert added["a/2.jpg"].position == pytest.approx((48 + 8 / 60 + 3 / 3600, -11.5, 520))
    assert added["b/4.jpg"].position is None


@needs_colmap
def test_the_colmap_on_path_matches_what_we_extract(varied, tmp_path, monkeypatch):
    monkeypatch.setenv("COLMAP_PLUGINS_COLMAP", COLMAP)
    path = f"--database_path={tmp_path / 'd.db'}"
    run_command(
        "feature_extractor", [path, f"--image_path={varied / 'photos'}", "--SiftExtraction.use_gpu=0"]
    )
    words = adapt_arguments(COLMAP, "exhaustive_matcher", [path, "--SiftMatching.use_gpu=0"])
    subprocess.run([COLMAP, "exhaustive_matcher", *words], check=True, capture_output=True)
    assert query(tmp_path / "d.db", "SELECT count(*) FROM matches WHERE rows > 15") == [(10,)]


def test_what_we_do_not_implement_goes_to_colmap_with_one_notice(varied, tmp_path, caplog):
    arguments = {"extraction_options": {"max_image_size": 100, "sift": {"estimate_affine_shape": True}}}
    pycolmap.extract_features(tmp_path / "stock.db", varied / "photos/b", **arguments)
    cp.extract_features(tmp_path / "ours.db", varied / "photos/b", **arguments)
    assert caplog.messages == ["Handing over to COLMAP's extractor, for affine shapes."]
    ours, stock = (contents(tmp_path / name)[0]["4.jpg"]["descriptors"] for name in ("ours.db", "stock.db"))
    assert len(ours) and (ours == stock).all()
    with pytest.raises(cp.InputError, match="does not implement affine shapes"):
        cp.extract_features(tmp_path / "new.db", varied / "photos/b", extractor="fast", **arguments)
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize("threads", [2, 7])
def test_features_are_the_same_for_any_thread_count(photos, tmp_path, threads):  # noqa: F811
    """Photos of several sizes leave different remains in each thread's memory."""
    (folder := tmp_path / "photos").mkdir()
    for number, side in enumerate([320, 65, 257, 128, 319, 97, 200]):
        cv2.imwrite(folder / f"{number}.png", cv2.imread(photos / f"000{number % 4}.jpg")[: side - 30, :side])
    for count in 1, threads:
        cp.extract(folder, tmp_path / f"{count}.db", threads=count)
    np.testing.assert_equal(contents(tmp_path / "1.db"), contents(tmp_path / f"{threads}.db"))


def test_photos_wait_for_memory(photos, tmp_path, monkeypatch):  # noqa: F811
    canvases = set()
    monkeypatch.setattr(plugin, "available_memory", lambda: 1)
    monkeypatch.setattr(sift, "extract_sift", lambda *given: canvases.add(given[-1]) or extract_sift(*given))
    assert cp.extract(photos, tmp_path / "d.db", threads=4).num_extracted == 4
    assert len(canvases) == 1


def test_faint_photos_make_a_model_only_with_a_lower_threshold(photos, tmp_path):  # noqa: F811
    (folder := tmp_path / "photos").mkdir()
    for path in photos.iterdir():
        cv2.imwrite(folder / path.name, (100 + 0.1 * cv2.imread(path)).astype(np.uint8))
    assert cp.run(folder, tmp_path / "lowered", single_camera=True).models[0].num_images == 4
    for number, chosen in enumerate(
        [{"min_num_features": 0}, {"extractor_options": {"sift": {"peak_threshold": 0.006}}}]
    ):
        cp.extract(folder, tmp_path / f"{number}.db", **chosen)
        assert query(tmp_path / f"{number}.db", "SELECT max(rows) FROM keypoints")[0][0] < 30


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_an_image_list_is_read_as_any_list(varied, tmp_path, encoding):
    (tmp_path / "list.txt").write_text("a\\0.jpg\r\n\r\nB/3.JPG\r\n", encoding=encoding)
    paths = {"database": tmp_path / "d.db", "image": varied / "photos", "image_list": tmp_path / "list.txt"}
    run_command("feature_extractor", [f"--{name}_path={path}" for name, path in paths.items()])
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
        run_command("feature_extractor", [*paths, flag])
