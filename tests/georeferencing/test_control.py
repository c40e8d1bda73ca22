import csv
import json

import numpy as np
import pycolmap
import pyproj
import pytest

import colmap_plugins as cp
from colmap_plugins.formats.control_points import read_control_points

import synthetic

CORNER = 500_000, 5_400_000, 300  # in UTM zone 32N
#: In the synthetic scene, where y is down and a unit is ten metres.
POINTS = np.array([[-1, 1, -1], [1, 1, -1], [1, 0.9, 1], [-1, 1, 1], [0, 0, -1], [0.5, -1, 0], [0, 1, 0]])
VIEWS = synthetic.orbit(7, step=10)


def surveyed(xyz):
    return 10 * np.array([xyz[0], xyz[2], -xyz[1]]) + CORNER


def lines_of(points):
    lines = []
    for number, xyz in enumerate(points):
        for view in VIEWS[::2]:
            local = view.pose @ [*xyz, 1]
            pixel = synthetic.FOCAL * local[:2] / local[2] + [synthetic.WIDTH / 2, synthetic.HEIGHT / 2] - 0.5
            lines.append([*surveyed(xyz), *pixel, view.name, f"=p{number}"])
    return lines


def write(path, lines, system="WGS84 UTM 32N"):
    path.write_text("\n".join([system, *(" ".join(map(str, line)) for line in lines)]))
    return path


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    cp.match(path := synthetic.write_database(tmp_path_factory.mktemp("control") / "d.db", VIEWS))
    return path


def fitted(matched, folder, lines):
    return cp.map_images(matched, folder / "sparse", gcp=write(folder / "gcp.txt", lines))


def test_the_cameras_come_out_where_the_survey_has_them(matched, tmp_path):
    summary = fitted(matched, tmp_path, lines_of(POINTS))
    record = json.loads((tmp_path / "sparse/0/georeference.json").read_text())
    centre = pycolmap.Reconstruction(tmp_path / "sparse/0").image(1).projection_center()
    geographic = pyproj.Transformer.from_pipeline(record["proj"]).transform(*centre)
    found = pyproj.Transformer.from_crs(4326, 32632, always_xy=True).transform(*geographic)
    assert found == pytest.approx(surveyed(-VIEWS[0].pose[:, 3] @ VIEWS[0].pose[:, :3]), abs=0.15, rel=0)
    for point in summary.models[0].georeference.control_points:
        assert np.linalg.norm(point.error) < np.linalg.norm(point.error_left_out) < point.ground_pixel < 0.08
    with (tmp_path / "sparse/0/georeference-control.csv").open(newline="") as file:
        assert [(row["point"], row["status"]) for row in csv.DictReader(file)][1] == ("'=p1", "used")
    assert summary.verdict.level == "good" and "when left out of the fit" in str(summary)


def test_the_drop_in_mapper_takes_control_points_too(matched, tmp_path):
    cp.incremental_mapping(matched, tmp_path, tmp_path, gcp=write(tmp_path / "gcp.txt", lines_of(POINTS)))
    assert (tmp_path / "0/georeference-control.csv").exists()


def test_a_wrong_point_and_a_wrong_mark_are_named_and_move_nothing(matched, tmp_path):
    lines = lines_of(POINTS)
    for line in lines[:4]:
        line[2] += 5
    lines[5][3] += 40
    summary = fitted(matched, tmp_path, lines)
    wrong, mismarked, *others = summary.models[0].georeference.control_points
    assert not wrong.is_used and wrong.error[2] == pytest.approx(-5, abs=0.1)
    assert mismarked.wrong_marks == [VIEWS[2].name]
    assert all(np.linalg.norm(point.error) < point.ground_pixel for point in (mismarked, *others))
    assert "Control points not met" in str(summary)


def test_swapped_axes_are_not_taken_for_a_model_upside_down(matched, tmp_path):
    lines = [[y - 4_900_000, x + 4_900_000, *rest] for x, y, *rest in lines_of(POINTS[[0, 1, 3, 6]])]
    summary = fitted(matched, tmp_path, lines)
    assert "upside down" in summary.models[0].georeference.control_failure and summary.verdict.level != "good"
    assert not list(tmp_path.glob("sparse/0/georeference*"))


@pytest.mark.parametrize(
    ("system", "lines", "cause"),
    [
        ("EPSG:99999999", lines_of(POINTS), "line 1: unknown coordinate system"),
        ("My grid", lines_of(POINTS), "names no known coordinate system"),
        ("EPSG:4326", lines_of(POINTS), "points outside WGS 84"),
        ("EPSG:32632", lines_of(POINTS)[:9], "only 2 control points"),
        ("EPSG:32632", lines_of(POINTS[[1, 3, 6]]), "lie in a line"),
        ("EPSG:32632", [[1, 2, 3, 4, 5, "other.jpg"]], "has no image 'other.jpg'"),
    ],
)
def test_a_useless_list_is_refused_before_any_work(matched, tmp_path, system, lines, cause):
    with pytest.raises(cp.InputError, match=cause):
        cp.map_images(matched, tmp_path / "sparse", gcp=write(tmp_path / "gcp.txt", lines, system))
    assert not (tmp_path / "sparse").exists()


@pytest.mark.parametrize(
    "text",
    [
        "EPSG:32632\n500000.5 5400000 300.25 10.5 20 a b.jpg p1 12",
        "\ufeffepsg:32632;;;\r\nx;y;z;u;v;photo\r\n;;;\r\n500000,5;5400000;300,25;10,5;20;A B.JPG;p1\r\n",
        'Survey 2024\n"+proj=utm +zone=32 +datum=WGS84",,\n500000.5,5400000,300.25,10.5,20,"a b.jpg",p1',
        "# by hand\nwgs84 utm 32n\n\n500000,5\t5400000 300,25  10,5\t20 day\\a b.jpg\tp1",
    ],
)
def test_a_list_is_read_as_people_save_it(tmp_path, text, caplog):
    (tmp_path / "gcp.txt").write_text(text, encoding="utf-8")
    (point,) = read_control_points(tmp_path / "gcp.txt", ["day/a b.jpg", "c.jpg"])
    assert point.place == pytest.approx([48.7530130, 9.0000068, 300.25], abs=1e-6, rel=0)
    assert (point.name, point.marks["day/a b.jpg"].tolist(), caplog.text) == ("p1", [11, 20.5], "")


def test_heights_are_in_the_systems_unit(tmp_path):
    path = write(tmp_path / "gcp.txt", [[6e6, 2e6, 100, 1, 1, "a.jpg"]], "EPSG:2227")  # US survey feet
    assert read_control_points(path, ["a.jpg"])[0].place[2] == pytest.approx(30.48006)
