"""The commands that go to a real COLMAP or to pycolmap, and the programs that call them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pycolmap
import pytest

import colmap_plugins as cp
from colmap_plugins.cli.colmap import extractor
from colmap_plugins.cli.colmap.commands import run_command
from colmap_plugins.cli.colmap.executable import adapt_arguments, read_help
from colmap_plugins.cli.colmap.fields import HelpRequested
from colmap_plugins.cli.colmap.matchers import MATCHERS
from colmap_plugins.cli.colmap.spellings import read_flags
from colmap_plugins.cli.colmap.standins import STANDINS
from colmap_plugins.cli.colmap.table import to_options
from colmap_plugins.formats.database.layouts import readable_by_pycolmap

import synthetic
from callers import CALLERS
from photos import COLMAP, NUM_PHOTOS, PEERS, needs_colmap, photos  # noqa: F401

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the callers are shell scripts")
PROGRAMS = [
    pytest.param(COLMAP, marks=needs_colmap, id="on PATH"),
    *(path for path in PEERS if not Path(path).name.startswith("python")),
]
OURS = "feature_extractor", "mapper", "automatic_reconstructor"


@pytest.fixture(scope="module")
def shim(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("a shim")
    assert command("shim", folder).stdout.startswith("export PATH=")
    return folder


def script(folder, text):
    """A program called colmap."""
    folder.mkdir()
    (folder / "colmap").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "colmap").chmod(0o755)
    return folder


def on_path(*folders):
    return {"PATH": os.pathsep.join(map(str, folders))}


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("engine", ["pycolmap", *PROGRAMS])
def test_callers_run_unchanged(tmp_path, photos, shim, caller, engine):  # noqa: F811
    if engine != "pycolmap" and "with CUDA" in read_help(engine) and caller in ("nerfstudio", "LLFF"):
        pytest.skip("this caller would extract on the GPU")
    commands, files = CALLERS[caller]
    (tmp_path / "photos").symlink_to(photos)
    (tmp_path / "sparse").mkdir()
    variables = on_path(shim, os.defpath) | {"COLMAP_PLUGINS_COLMAP": engine}
    result = subprocess.run(
        ["sh", "-ec", commands], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-2000:]
    assert "verified" in result.stdout
    assert all((tmp_path / file).is_file() for file in files)
    assert pycolmap.Reconstruction(tmp_path / "sparse/0").num_reg_images() == NUM_PHOTOS


@pytest.mark.parametrize("peer", [pytest.param(COLMAP, marks=needs_colmap, id="on PATH"), *PEERS])
def test_a_database_stays_its_creators(photos, peer):  # noqa: F811
    benchmark = Path(__file__).parents[2] / "benchmarks/compat_versions.py"
    result = subprocess.run([sys.executable, benchmark, photos, peer], capture_output=True, text=True)
    assert f"unchanged | {NUM_PHOTOS} of {NUM_PHOTOS}" in result.stdout, result.stderr


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_flag_of_a_real_colmap_is_known(program):
    commands = set(read_help(program).split())
    for name in commands & {*MATCHERS, *OURS, *STANDINS}:
        if name in MATCHERS:
            known = MATCHERS[name].flags
        else:
            with pytest.raises(HelpRequested) as request:
                run_command(name, ["-h"])
            (known,) = request.value.args
        flags = set(re.findall(r"^ +--([\w.]+) arg", read_help(program, name), re.MULTILINE)) - {
            "project_path"
        }
        assert len(read_flags([f"--{flag}=0" for flag in flags], known)) == len(flags) > 2


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_real_project_file_is_read(tmp_path, program):
    subprocess.run([program, "project_generator", "--output_path", tmp_path / "p.ini"], check=True)
    for matcher in MATCHERS.values():
        settings = read_flags(["--project_path", str(tmp_path / "p.ini")], matcher.flags)
        assert to_options(settings) == {"guided_matching": True}  # the generator's quality is high


@pytest.mark.parametrize("program", PROGRAMS)
def test_either_spelling_becomes_the_programs_own(program):
    old = adapt_arguments(program, "mapper", ["--Mapper.ba_global_images_ratio=2", "--random_seed", "1"])
    new = adapt_arguments(
        program, "mapper", ["--Mapper.ba_global_frames_ratio=2", "--default_random_seed", "1"]
    )
    assert old == new
    assert all(f"{word.partition('=')[0]} arg" in read_help(program, "mapper") for word in old[:2])


def test_arguments_and_the_exit_code_pass_through(tmp_path, command):
    real = script(tmp_path / "bin", 'printf "[%s]" "$@"; exit 42')
    result = command("stereo_fusion", "--a", "b c", "--", "-h", "", "--plugin=$x", env=on_path(real))
    assert (result.returncode, result.stdout) == (42, "[stereo_fusion][--a][b c][--][-h][][--plugin=$x]")


def test_shims_and_wrappers_never_recurse(tmp_path, shim):
    second = shutil.copytree(shim, tmp_path / "second")
    wrapper = script(tmp_path / "wrapper", f'exec {shlex.quote(sys.executable)} -m colmap_plugins "$@"')
    real = script(tmp_path / "real", "echo real")

    def run(*folders):
        words = [shim / "colmap", "gui"]
        return subprocess.run(words, env=on_path(*folders), capture_output=True, text=True, timeout=60)

    assert run(shim, wrapper, second, wrapper, real).stdout == "real\n"
    assert "no colmap is on PATH" in run(shim, wrapper, second).stderr


def test_the_shim_replaces_nothing(tmp_path, command):
    real = script(tmp_path / "bin", "echo real")
    assert "--overwrite" in command("shim", real).stderr
    assert "echo real" in (real / "colmap").read_text()


def test_help_starts_with_the_version_that_wrappers_parse(tmp_path, command):
    real = script(tmp_path / "bin", "echo 'COLMAP 3.9.1 -- Structure-from-Motion'; echo; echo Usage")
    for folder, version in (real, "3.9.1"), (tmp_path, pycolmap.__version__):
        result = command("-h", env=on_path(folder))
        assert (result.returncode, result.stdout.split(" ")[:2]) == (0, ["COLMAP", version])


def test_every_way_to_ask_for_the_version_agrees(tmp_path, command):
    (answer,) = {command(word, env=on_path(tmp_path)).stdout for word in ("version", "-v", "--version")}
    assert answer.startswith(f"COLMAP {pycolmap.__version__}") and "colmap-plugins, version" in answer


def test_a_command_that_the_real_colmap_lacks_runs_on_pycolmap(tmp_path, command):
    real = script(tmp_path / "bin", "echo mapper view_graph_calibrator")
    assert "--database_path is required" in command("global_mapper", env=on_path(real)).stderr
    assert command("view_graph_calibrator", env=on_path(real)).stdout.startswith("mapper")


def test_neural_matchers_go_to_colmap_or_are_refused(tmp_path, database, command):
    real = script(tmp_path / "bin", 'echo "$@"')
    words = "exhaustive_matcher", "--database_path", str(database), "--FeatureMatching.type", "SIFT_LIGHTGLUE"
    assert command(*words, env=on_path(real)).stdout.split() == list(words)
    for result in command(*words, env=on_path(tmp_path)), command(*words, "--seed", 1, env=on_path(real)):
        assert result.returncode == 1
        assert "SIFT_LIGHTGLUE is a neural matcher" in result.stderr


def test_what_only_colmap_extracts_goes_to_it(tmp_path, command):
    real = script(tmp_path / "bin", 'echo "$@"')
    for flag in "SiftExtraction.domain_size_pooling=1", "FeatureExtraction.type=ALIKED_N32", "Newer.flag=1":
        result = command("feature_extractor", f"--{flag}", env=on_path(real))
        assert result.stdout == f"feature_extractor --{flag}\n" and result.stderr.count("handing over") == 1


@pytest.mark.parametrize(("has_device", "flag"), [(True, 1), (True, 0), (False, 1)])
def test_a_cuda_build_extracts_if_it_can_and_may(tmp_path, monkeypatch, has_device, flag):
    real = script(tmp_path / "bin", "echo 'COLMAP 3.9 (Commit 0 on today with CUDA)'")
    monkeypatch.setenv("COLMAP_PLUGINS_COLMAP", str(real / "colmap"))
    monkeypatch.setattr(extractor, "has_cuda_device", lambda: has_device)
    message = "on the GPU" if has_device and flag else "--database_path is required"
    with pytest.raises(cp.InputError, match=message):
        run_command("feature_extractor", [f"--SiftExtraction.use_gpu={flag}"])


@pytest.mark.parametrize("layout", synthetic.LAYOUTS[:-1])
def test_pycolmap_never_opens_an_older_database(tmp_path, layout):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(2), layout=layout)
    before = path.read_bytes()
    with readable_by_pycolmap(path) as copy:
        assert copy != path
        assert synthetic.query(copy, "SELECT count(*) FROM images") == [(2,)]
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_pycolmap_maps_a_copy_of_an_older_database_and_continues_the_model(tmp_path):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(4, 300), layout="3.8", calibrated=True)
    cp.match(path)
    before = path.read_bytes()
    (tmp_path / "three.txt").write_text("0000.jpg\r\n0002.jpg\r\n0003.jpg\r\n")
    (tmp_path / "more").mkdir()
    shared = [f"--database_path={path}", f"--image_path={tmp_path}", "--Mapper.extract_colors=0"]
    run_command(
        "mapper", [*shared, f"--output_path={tmp_path}", f"--image_list_path={tmp_path / 'three.txt'}"]
    )
    run_command("mapper", [*shared, f"--input_path={tmp_path / '0'}", f"--output_path={tmp_path / 'more'}"])
    assert [pycolmap.Reconstruction(tmp_path / name).num_reg_images() for name in ("0", "more")] == [3, 4]
    assert path.read_bytes() == before
    flags = [f"--input_path={tmp_path / 'more'}", f"--output_path={tmp_path / 'points.ply'}"]
    run_command("model_converter", [*flags, "--output_type=PLY"])
    assert (tmp_path / "points.ply").read_bytes().startswith(b"ply")
    with pytest.raises(cp.InputError, match="NVM needs COLMAP itself"):
        run_command("model_converter", [*flags, "--output_type=NVM"])


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("mapper", "--database_path={0}/database.db --image_path={0} --output_path={0}", "made no model"),
        ("mapper", "--database_path={0}/missing.db --image_path={0} --output_path={0}", "does not exist"),
        ("mapper", "--Mapper.init_min_tri_angel=4", "did you mean 'Mapper.init_min_tri_angle'"),
        ("bundle_adjuster", "--input_path={0} --output_path={0}", "holds no COLMAP model"),
        ("feature_extractor", "--FeatureExtraction.type=ALIKED_N32", "ALIKED_N32"),
        ("feature_extractor", "--database_path={0}/new.db --image_path={0}/no", "not an existing folder"),
    ],
)
def test_pycolmaps_commands_explain_their_failures(database, name, flags, message):
    with pytest.raises(cp.ColmapPluginsError, match=message):
        run_command(name, [flag.format(database.parent) for flag in flags.split()])
