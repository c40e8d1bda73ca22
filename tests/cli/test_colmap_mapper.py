"""Our mapper behind COLMAP's command and pycolmap's function."""

import subprocess

import pycolmap
import pytest

import colmap_plugins as cp

from mappable import small  # noqa: F401
from photos import COLMAP, needs_colmap
from synthetic import FOCAL, query


def test_incremental_mapping_has_pycolmaps_defaults_options_and_callbacks(small, tmp_path):  # noqa: F811
    heard = []
    query(small, "UPDATE cameras SET prior_focal_length = 1")
    options = pycolmap.IncrementalPipelineOptions(
        ba_refine_focal_length=False, image_names=[f"{number:04d}.jpg" for number in range(5)]
    )
    callbacks = (lambda: heard.append("pair")), (lambda: heard.append("next"))
    (model,) = cp.incremental_mapping(small, tmp_path, tmp_path / "out", options, "", *callbacks).values()
    assert heard == ["pair", "next", "next", "next"] and model.cameras[1].params[:3].tolist() == [
        FOCAL,
        512,
        384,
    ]
    assert (
        cp.incremental_mapping(small, tmp_path, tmp_path / "more", None, tmp_path / "out/0")[
            0
        ].num_reg_images()
        == 6
    )
    assert pycolmap.Reconstruction(tmp_path / "more").num_reg_images() == 6
    (token := pycolmap.CancellationToken()).cancel()
    assert cp.incremental_mapping(small, tmp_path, tmp_path / "none", cancellation_token=token) == {}
    freed = cp.incremental_mapping(small, tmp_path, tmp_path / "out", {"ba_refine_principal_point": True})[0]
    assert freed.cameras[1].principal_point_x == pytest.approx(524, abs=1.5)


@needs_colmap
def test_the_mapper_command_is_ours_beside_a_real_colmap_which_reads_its_model(small, tmp_path, command):  # noqa: F811
    (tmp_path / "out").mkdir()
    paths = "--database_path", small, "--image_path", tmp_path, "--output_path", tmp_path / "out"
    result = command("mapper", *paths, "--Mapper.ba_global_function_tolerance=0.000001")
    assert result.returncode == 0 and "lack colour" in result.stderr
    adjust = "bundle_adjuster", "--input_path", tmp_path / "out/0", "--output_path", tmp_path / "out/0"
    subprocess.run(
        [COLMAP, *adjust, "--BundleAdjustment.refine_principal_point=1"], check=True, capture_output=True
    )
    model = pycolmap.Reconstruction(tmp_path / "out/0")
    model.update_point_3d_errors()
    assert model.num_reg_images() == 6 and model.compute_mean_reprojection_error() < 0.4
