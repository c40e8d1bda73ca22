"""COLMAP's sparse commands without its program, and beside Debian's where that has them."""

import json
import shutil
import subprocess

import numpy as np
import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.cli.colmap.commands import run_command

import synthetic
from photos import COLMAP, NUM_PHOTOS, needs_colmap, photos  # noqa: F401

VIEWS = synthetic.orbit(8, 300)
TRUTH = np.array([-20 * view.pose[:, 3] @ view.pose[:, :3] for view in VIEWS])[:, [0, 2, 1]] * [1, 1, -1]
GPS = pycolmap.GPSTransform().enu_to_ellipsoid(TRUTH, 50, 8, 100)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """A database, its model in 0/, and the models of its first six images and of its last six."""
    root = tmp_path_factory.mktemp("standins")
    for view, fix in zip(VIEWS, GPS, strict=True):
        view.position = fix
    cp.match(synthetic.write_database(root / "d.db", VIEWS, calibrated=True))
    for name, views in (".", VIEWS), ("first", VIEWS[:6]), ("last", VIEWS[2:]):
        cp.incremental_mapping(
            root / "d.db", root, root / name, {"image_names": [each.name for each in views]}
        )
    return root


@pytest.fixture
def run(mapped, tmp_path, monkeypatch):
    """Runs a command line in a copy of that folder, and gives the model in out/, if there is one."""
    monkeypatch.setenv("COLMAP_PLUGINS_COLMAP", "pycolmap")
    monkeypatch.chdir(shutil.copytree(mapped, tmp_path / "copy"))
    (out := tmp_path / "copy/out").mkdir()

    def run_line(line):
        name, *flags = line.split()
        run_command(name, flags)
        return next((pycolmap.Reconstruction(each.parent) for each in out.rglob("images.bin")), None)

    return run_line


def centres(model):
    return np.array(
        [each.projection_center() for each in sorted(model.images.values(), key=lambda e: e.name)]
    )


def misfit(model):
    return np.abs(pycolmap.estimate_sim3d(centres(model), TRUTH) * centres(model) - TRUTH).max() / 20


@pytest.mark.parametrize(
    "line",
    [
        "global_mapper --database_path d.db --image_path . --GlobalMapper.ba_ceres_max_num_iterations 20",
        "hierarchical_mapper --database_path d.db --image_path . --num_workers 1 --Mapper.min_model_size 3",
        "image_registrator --database_path d.db --input_path first/0",
        "model_merger --input_path1 first/0 --input_path2 last/0",
        "point_triangulator --database_path d.db --image_path . --input_path 0",
    ],
)
def test_the_commands_that_build_models_get_every_pose(run, line):
    model = run(f"{line} --output_path out")
    assert model.num_reg_images() == 8 and misfit(model) < 0.05 and 180 < model.num_points3D() < 320


def test_a_list_of_images_reaches_the_global_mapper(run, tmp_path):
    (tmp_path / "list.txt").write_text("0001.JPG\r\n0002.jpg\r\n0003.jpg\r\n0005.jpg")
    flags = f"--output_path out --GlobalMapper.image_list_path {tmp_path / 'list.txt'}"
    assert run(f"global_mapper --database_path d.db --image_path . {flags}").num_reg_images() == 4


def test_the_aligner_reads_priors_lists_and_models(run, tmp_path):
    rows = [
        ";".join([view.name, *map(str, fix)]).replace(".", ",").replace(",jpg", ".JPG")
        for view, fix in zip(VIEWS, GPS, strict=True)
    ]
    (tmp_path / "fixes.csv").write_text("\r\n".join(["name;lat;lon;alt", *rows]))
    line = "model_aligner --input_path 0 --output_path out --alignment_max_error 3 --transform_path t.txt"
    for source in "--database_path d.db", f"--ref_images_path {tmp_path / 'fixes.csv'}":
        aligned = run(f"{line} {source} --alignment_type enu")
        assert np.abs(centres(aligned) - (TRUTH - TRUTH[0])).max() < 0.5
    scale, w, *numbers = np.loadtxt("t.txt")
    motion = pycolmap.Sim3d(scale, pycolmap.Rotation3d([*numbers[:3], w]), numbers[3:])
    assert np.allclose(motion * centres(pycolmap.Reconstruction("0")), centres(aligned))
    level = centres(run(f"{line} --database_path d.db --alignment_type enu-plane"))
    assert np.ptp(level - TRUTH, axis=0).max() < 0.5 and np.abs(level - TRUTH).max() < 30
    assert np.allclose(
        centres(run(f"{line} --ref_model_path last/0"))[2:],
        centres(pycolmap.Reconstruction("last/0")),
        atol=0.1,
    )


@needs_colmap
@pytest.mark.parametrize(
    ("line", "tolerance"),
    [
        ("model_aligner --input_path 0 --alignment_type plane --robust_alignment_max_error 1", 1e-3),
        ("model_orientation_aligner --image_path . --input_path 0 --method IMAGE-ORIENTATION", 0.3),
        ("model_merger --input_path1 first/0 --input_path2 last/0", None),
    ],
)
def test_the_result_is_a_real_colmaps(run, tmp_path, line, tolerance):
    ours = run(f"{line} --output_path out")
    subprocess.run([COLMAP, *line.split(), "--output_path", tmp_path], check=True, capture_output=True)
    theirs = pycolmap.Reconstruction(tmp_path)
    assert ours.compute_num_observations() == pytest.approx(theirs.compute_num_observations(), rel=0.01)
    if tolerance:  # the principal axes have no sign
        assert np.abs(centres(ours)) == pytest.approx(np.abs(centres(theirs)), abs=tolerance)


def test_the_analyzer_prints_colmaps_lines(run, capsys):
    run("model_analyzer --path 0 --verbose 1")
    assert {"Registered images: 8", " - Registered Image Id: 1, Name: 0000.jpg"} <= {
        *capsys.readouterr().out.splitlines()
    }


def test_databases_are_created_and_merged_and_none_is_replaced(run):
    synthetic.write_database("old.db", synthetic.orbit(2, prefix="old/"), layout="3.8")
    run("database_creator --database_path d.db")
    run("database_creator --database_path new.db")
    run(
        line := "database_merger --database_path1 d.db --database_path2 old.db --merged_database_path both.db"
    )
    counts = [synthetic.query(name, "SELECT count(*) FROM images")[0][0] for name in ("new.db", "both.db")]
    assert counts == [0, 10] and synthetic.inliers("both.db").keys() == synthetic.inliers("d.db").keys()
    assert synthetic.query("old.db", "PRAGMA user_version") == [(3800,)]
    with pytest.raises(cp.InputError, match="already exists"):
        run(line)


def test_the_calibrator_mends_a_wrong_focal_length(run):
    params = np.array([1.3 * synthetic.FOCAL, synthetic.WIDTH / 2, synthetic.HEIGHT / 2, 0]).tobytes()
    synthetic.query("d.db", "UPDATE cameras SET params = ?, prior_focal_length = 0", [params])
    run("view_graph_calibrator --database_path d.db")
    ((params,),) = synthetic.query("d.db", "SELECT params FROM cameras")
    assert np.frombuffer(params)[0] == pytest.approx(synthetic.FOCAL, rel=0.15)


def test_rigs_are_configured_and_a_bad_file_changes_nothing(run, tmp_path):
    synthetic.write_database("rig.db", synthetic.orbit(3, prefix="a/") + synthetic.orbit(3, prefix="b/"))
    synthetic.query("rig.db", "INSERT INTO cameras SELECT 2, model, width, height, params, 0 FROM cameras")
    synthetic.query("rig.db", "UPDATE images SET camera_id = 2 WHERE image_id > 3")
    synthetic.query("rig.db", "DELETE FROM frame_data")  # which COLMAP's own schema would cascade to

    def configure(prefix):
        cameras = [{"image_prefix": "a/", "ref_sensor": True}, {"image_prefix": prefix}]
        (tmp_path / "rig.json").write_text(json.dumps([{"cameras": cameras}]), encoding="utf-8-sig")
        run(f"rig_configurator --database_path rig.db --rig_config_path {tmp_path / 'rig.json'}")

    with pytest.raises(cp.InputError):
        configure("c/")
    assert synthetic.query("rig.db", "SELECT count(*) FROM frames") == [(6,)]
    configure("b/")
    assert synthetic.query("rig.db", "SELECT count(*) FROM frames") == [(3,)]


def test_the_automatic_reconstructor_maps_once(run, photos, caplog):  # noqa: F811
    line = (
        f"automatic_reconstructor --workspace_path out --image_path {photos} --single_camera 1 --quality low"
    )
    model = run(line)
    assert (model.num_reg_images(), model.num_cameras()) == (NUM_PHOTOS, 1)
    assert run(line) and "nothing is mapped" in caplog.text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("patch_match_stereo", "built with CUDA"),
        ("model_analyser", "did you mean 'model_analyzer'"),
        ("automatic_reconstructor --dense 1", "dense model needs COLMAP itself"),
        (
            "model_orientation_aligner --input_path 0 --output_path 0 --method MANHATTAN-WORLD",
            "COLMAP itself",
        ),
        ("model_aligner --input_path 0 --output_path 0 --database_path d.db", "must be over 0"),
        (
            "model_aligner --input_path 0 --output_path 0 --database_path d.db --alignment_max_error 1e-9",
            "too few",
        ),
        ("view_graph_calibrator --database_path missing.db", "does not exist"),
        (
            "global_mapper --database_path d.db --image_path . --output_path . "
            "--GlobalMapper.min_num_matches 9999",
            "global_mapper",
        ),
    ],
)
def test_a_failure_names_its_cause_and_keeps_the_model(run, line, cause):
    before = centres(pycolmap.Reconstruction("0"))
    with pytest.raises(cp.ColmapPluginsError, match=cause):
        run(line)
    assert np.array_equal(centres(pycolmap.Reconstruction("0")), before)
