import csv
import json
import shutil

import numpy as np
import PIL.Image
import pycolmap
import pytest
from PIL.ExifTags import GPS, IFD

import colmap_plugins as cp
from colmap_plugins.cli.demo_scene import render_scene

EARTH = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
SITE = -33.9, 179.9999, 40.0  # across the date line
NAMES = [f"={number}.jpg" for number in range(8)]
WRONG, WITHOUT = 2, 5


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    """The folder, the run's summary, and the cameras' true latitudes, longitudes and altitudes."""
    root = tmp_path_factory.mktemp("flight")
    poses = render_scene(root / "rendered", len(NAMES))
    x, y, z = -10 * np.einsum("nij,ni->jn", poses[:, :, :3], poses[:, :, 3])
    truth = np.c_[x, -z, y]
    fixes = EARTH.enu_to_ellipsoid(truth + np.outer(np.arange(len(NAMES)) == WRONG, [100, 0, 0]), *SITE)
    (root / "photos").mkdir()
    for number, (latitude, longitude, altitude) in enumerate(fixes.tolist()):
        exif = PIL.Image.Exif()
        if number != WITHOUT:
            exif[IFD.GPSInfo] = {
                GPS.GPSLatitudeRef: "S",
                GPS.GPSLatitude: sexagesimal(latitude),
                GPS.GPSLongitudeRef: "E" if longitude > 0 else "W",
                GPS.GPSLongitude: sexagesimal(longitude),
                GPS.GPSAltitude: altitude,
            }
        PIL.Image.open(root / f"rendered/{number:04d}.jpg").save(root / "photos" / NAMES[number], exif=exif)
    summary = cp.run(root / "photos", root / "workspace", single_camera=True, max_num_features=1000)
    return root, summary, EARTH.enu_to_ellipsoid(truth, *SITE)


def sexagesimal(degrees):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return *divmod(minutes, 60), seconds


def centres(folder):
    images = sorted(pycolmap.Reconstruction(folder).images.values(), key=lambda image: image.name)
    return np.array([image.projection_center() for image in images])


def test_a_run_comes_out_in_metres_and_names_the_wrong_fix(flight):
    root, summary, truth = flight
    record = json.loads((root / "workspace/sparse/0/georeference.json").read_text())
    expected = EARTH.ellipsoid_to_enu(truth, *record["origin"])
    assert np.abs(centres(root / "workspace/sparse/0") - expected).max() < 0.5
    assert summary.models[0].georeference.wrong_fixes == {NAMES[WRONG]: pytest.approx(100, abs=1)}
    assert f"Ignored the GPS of 1 photo: {NAMES[WRONG]}" in str(summary)


def test_the_table_and_the_map_give_every_photo(flight):
    root, _, truth = flight
    with (root / "workspace/sparse/0/georeference.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["photo"] for row in rows] == [f"'{name}" for name in NAMES]
    assert [row["fix"] for row in rows] == [
        {WRONG: "wrong", WITHOUT: "none"}.get(k, "used") for k in range(8)
    ]
    assert float(rows[WRONG]["residual_east"]) == pytest.approx(100, abs=1)
    points = json.loads((root / "workspace/sparse/0/georeference.geojson").read_text())["features"]
    assert (
        np.abs([each["geometry"]["coordinates"] for each in points] - truth[:, [1, 0, 2]]) < (1e-5, 1e-5, 0.5)
    ).all()
    assert points[WITHOUT]["properties"]["residual_up"] is None


def test_an_export_stays_in_metres(flight, tmp_path):
    cp.export(flight[0] / "workspace", tmp_path)
    assert np.allclose(centres(tmp_path / "sparse/0"), centres(flight[0] / "workspace/sparse/0"))
    assert (tmp_path / "sparse/0/georeference.json").exists()


def test_the_files_go_with_the_model_that_they_describe(flight, tmp_path):
    database = flight[0] / "workspace/database.db"
    cp.map_images(database, tmp_path)
    assert len(list(tmp_path.glob("0/georeference.*"))) == 3
    cp.incremental_mapping(database, flight[0] / "photos", tmp_path)  # which, as COLMAP's, ignores GPS
    assert not list(tmp_path.glob("0/georeference.*")) and np.ptp(centres(tmp_path / "0")) < 30


def test_an_added_photo_leaves_the_origin_and_the_cameras(flight, tmp_path):
    root = shutil.copytree(flight[0], tmp_path / "copy")
    before, origin = centres(root / "workspace/sparse/0"), flight[1].models[0].georeference.origin
    render_scene(tmp_path, len(NAMES) + 1)
    shutil.copy(tmp_path / "0008.jpg", root / "photos/=8.jpg")
    summary = cp.run(root / "photos", root / "workspace", single_camera=True, max_num_features=1000)
    assert summary.models[0].num_images == 9 and summary.models[0].georeference.origin == origin
    assert np.abs(centres(root / "workspace/sparse/0")[:-1] - before).max() < 0.2
