"""COLMAP's matcher commands and their flags."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.cli.colmap.matchers import MATCHERS
from colmap_plugins.cli.colmap.spellings import RENAMED, Setting, read_flags
from colmap_plugins.cli.colmap.table import TABLE, Honoured, to_options
from colmap_plugins.cli.main import cli

import synthetic

SPELLINGS = {
    "3.8": "SiftMatching.guided_matching SiftMatching.min_num_inliers SiftMatching.max_error random_seed",
    "3.12": "SiftMatching.guided_matching TwoViewGeometry.min_num_inliers TwoViewGeometry.max_error "
    "random_seed",
    "4.2": "FeatureMatching.guided_matching TwoViewGeometry.min_num_inliers TwoViewGeometry.max_error "
    "default_random_seed",
}
VALUES = ("true", "300", "0.5", "7")


def run(name, database, *flags):
    """Run a command in this process, and return its summary."""
    words = [name, "--json", *(["--database_path", database] if database else []), *flags]
    return json.loads(CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False).stdout)


def options_of(*arguments, name="sequential_matcher"):
    return to_options(read_flags(arguments, MATCHERS[name].flags))


@pytest.mark.parametrize("form", ["spaces", "equals", "project"])
@pytest.mark.parametrize("version", SPELLINGS)
def test_every_spelling_gives_the_same_tables(database, tmp_path, version, form):
    expected = shutil.copy(database, tmp_path / "expected.db")
    cp.match(expected, pairs="exhaustive", guided_matching=True, min_num_inliers=300, max_error=0.5, seed=7)
    settings = dict(zip(SPELLINGS[version].split(), VALUES, strict=True)) | {"database_path": database}
    if form == "project":
        sections = {"": [], "Mapper": ["min_num_matches=15"], "SequentialMatching": ["overlap=1"]}
        for flag, value in settings.items():
            section, _, key = flag.rpartition(".")
            sections.setdefault(section, []).append(f"{key} = {value}  # a note")
        lines = [line for name, keys in sections.items() for line in [f"[{name}]" * bool(name), *keys]]
        (tmp_path / "project.ini").write_text("\r\n".join(["image_path=x", *lines]), encoding="utf-8-sig")
        settings = {"project_path": tmp_path / "project.ini"}
    pairs = [[f"--{flag}", value] for flag, value in settings.items()]
    words = [f"{a}={b}" for a, b in pairs] if form == "equals" else [word for pair in pairs for word in pair]
    assert 0 < run("exhaustive_matcher", None, *words)["num_verified"] < 15
    assert synthetic.pair_tables(database) == synthetic.pair_tables(expected)


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if isinstance(row, Honoured)])
def test_each_honoured_setting_changes_an_option(name):
    default, option, _ = TABLE[name]
    value = {bool: not default, int: 7, float: 0.5, str: "x"}[type(default)]
    matcher = {"AlikedMatching": "ALIKED_BRUTEFORCE", "LomaMatching": "LOMA_BRUTEFORCE"}.get(
        name.split(".")[0]
    )
    settings = {name: Setting(name, str(value)), "FeatureMatching.type": Setting("type", matcher or "SIFT")}
    options = to_options(settings)
    assert list(options) == [option]
    if option != "query_list":
        assert cp.MatchOptions(**options) != cp.MatchOptions()
        if option not in ("budget", "threads", "seed", "matcher"):
            assert getattr(cp.MatchOptions(), option) in (default, None)


@given(st.sampled_from([old for old, new in RENAMED.items() if new in TABLE]), st.sampled_from(["0", "1"]))
def test_an_old_spelling_means_what_the_new_one_does(old, value):
    def read(flag):
        return {name: s.text for name, s in read_flags([f"--{flag}={value}"], TABLE).items()}

    assert read(old) == read(RENAMED[old]) == {RENAMED[old]: value}


def test_unique_prefixes_negative_values_and_empty_paths():
    words = "--SequentialMatching.over", "3", "--SiftMatching.num_threads", "-1"
    assert options_of(*words, "--SequentialMatching.vocab_tree_path", "") == {"overlap": 3}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--SiftMatching.max_ration 0.7", "did you mean 'SiftMatching.max_ratio'"),
        ("--SpatialMatching.max_distance 5", "not a flag of this command"),
        ("--SequentialMatching.loop 1", "short for several"),
        ("--SiftMatching.use_gpu 0 --FeatureMatching.use_gpu 0", "repeats --SiftMatching.use_gpu"),
        ("--SiftMatching.max_error --SiftMatching.use_gpu 0", "--SiftMatching.max_error needs a value"),
        ("--SiftMatching.use_gpu maybe", "--SiftMatching.use_gpu: 'maybe'"),
        ("--SequentialMatching.overlap 0", "--SequentialMatching.overlap: overlap must be"),
        ("--SiftMatching.max_error nan", "--SiftMatching.max_error: nan is out of range"),
        ("--FeatureMatching.type SIFT_BRUTFORCE", "did you mean 'SIFT_BRUTEFORCE'"),
        ("--database_path my photos/d.db", "needs quotes"),
        ("--project_path missing.ini", "cannot be read"),
    ],
)
def test_bad_flags_are_refused_by_name(words, message):
    with pytest.raises(cp.InputError, match=message):
        options_of(*words.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[SiftMatching]\nmax_ration=0.7", "did you mean 'SiftMatching.max_ratio'"),
        ("[SiftMaching]\nmax_ratio=0.7", "did you mean 'SiftMatching.max_ratio'"),
        ("databse_path=x", "did you mean 'database_path'"),
        ("\n[SiftMatching]\nmax_ratio 0.7", "line 3: expected key=value"),
        ("[SiftMatching]\nmax_ratio=0.7\nmax_ratio=0.6", "line 3: this key or section is repeated"),
    ],
)
def test_bad_project_files_are_refused(tmp_path, text, message):
    (tmp_path / "p.ini").write_text(text)
    with pytest.raises(cp.InputError, match=message):
        options_of("--project_path", str(tmp_path / "p.ini"))


def test_a_project_file_overrides_flags_as_in_colmap(database, tmp_path, caplog):
    (tmp_path / "p.ini").write_text("database_path=\n[SequentialMatching]\noverlap=1\n")
    flags = "--project_path", tmp_path / "p.ini", "--SequentialMatching.overlap", 2
    assert run("sequential_matcher", database, *flags)["num_matched"] == 5
    assert "ignored: --SequentialMatching.overlap" in caplog.text


def test_a_misspelt_flag_exits_with_1(database, command):
    result = command("exhaustive_matcher", "--database_path", database, "--SiftMatching.use_gup", 0)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert synthetic.pair_tables(database) == [[], []]


@pytest.mark.parametrize(("flags", "num_notices"), [((), 0), (("--SiftMatching.use_gpu", 1), 1)])
def test_guided_matching_needs_no_display_no_gpu_and_no_pycolmap(
    database, tmp_path, command, flags, num_notices
):
    (tmp_path / "pycolmap.py").write_text("raise ImportError")
    words = "sequential_matcher", "--SiftMatching.guided_matching=true", "--database_path", database, *flags
    result = command(*words, cwd=tmp_path, env={"PATH": "", "PYTHONPATH": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("matching runs on the CPU") == num_notices
    assert len(synthetic.inliers(database)) == 11


def test_one_notice_names_every_flag_without_effect(caplog):
    words = (
        "--FeatureMatching.use_gpu=1 --SiftMatching.gpu_index=0 --AlikedMatching.brute_force_max_ratio=0.5"
    )
    assert options_of(*words.split(), "--log_level=0") == {}
    (notice,) = caplog.messages
    assert all(word.partition("=")[0] in notice for word in words.split())
    assert "log_level" not in notice


def test_the_vocabulary_tree_is_not_read(database, tmp_path, caplog):
    tree = tmp_path / "Application Support" / "vocab_tree.fbow"
    tree.parent.mkdir()
    tree.write_bytes(b"not a tree")
    flags = "--SiftMatching.use_gpu", 0, "--VocabTreeMatching.vocab_tree_path", tree
    assert len(run("vocab_tree_matcher", database, *flags)["components"][0]) == 6
    assert "reads no vocabulary tree" in caplog.text


def test_a_vocabulary_match_list_names_the_queries(database, tmp_path):
    (tmp_path / "queries.txt").write_text("0002.jpg\r\n")
    flags = (
        "--VocabTreeMatching.match_list_path",
        tmp_path / "queries.txt",
        "--VocabTreeMatching.num_images",
        3,
    )
    assert 0 < run("vocab_tree_matcher", database, *flags)["num_matched"] <= 3
    assert all(3 in pair for pair in synthetic.inliers(database))


@pytest.fixture
def unmatched(tmp_path):
    """Three views with two-column keypoints and no descriptors, and a list of 200 and of 10 matches."""
    views = synthetic.orbit(3)
    for view in views:
        view.keypoints, view.descriptors = view.keypoints[:, :2].copy(), None
    many, few = synthetic.true_matches(views[1], views[0])[:200], synthetic.true_matches(*views[1:])[:10]
    with (tmp_path / "matches.txt").open("w") as file:
        np.savetxt(file, many, "%d", header="0001.jpg 0000.jpg", comments="", footer=" ")
        np.savetxt(file, few, "%d", header="0001.jpg 0002.jpg", comments="")
    return (
        synthetic.write_database(tmp_path / "d.db", views),
        ("--match_list_path", tmp_path / "matches.txt"),
        many,
    )


def test_raw_matches_are_imported_verified_and_kept(unmatched, tmp_path, caplog):
    database, flags, many = unmatched
    run("matches_importer", database, *flags, "--match_type", "raw", "--dry-run")
    assert synthetic.pair_tables(database) == [[], []]
    run("matches_importer", database, *flags, "--match_type", "raw")
    assert synthetic.query(database, "SELECT rows FROM matches") == [(200,), (10,)]
    assert {pair: rows.tolist() for pair, rows in synthetic.inliers(database).items()} == {
        (1, 2): many[:, ::-1].tolist()
    }
    (tmp_path / "matches.txt").write_text("0000.jpg 0001.jpg\n1 1\n")
    run("matches_importer", database, *flags, "--match_type", "raw")
    assert "1 listed pairs keep what is already stored" in caplog.text
    assert len(synthetic.inliers(database)) == 1
    run("matches_importer", database, *flags, "--match_type", "raw", "--rematch")
    assert synthetic.query(database, "SELECT rows FROM matches") == [(1,), (10,)]
    assert not synthetic.inliers(database)


def test_inliers_are_imported_unverified(unmatched):
    database, flags, _ = unmatched
    assert run("matches_importer", database, *flags, "--match_type=inliers")["num_inliers"] == 210
    assert synthetic.query(database, "SELECT rows, config FROM two_view_geometries") == [(200, 3), (10, 3)]
    assert synthetic.query(database, "SELECT * FROM matches") == []


def test_a_bad_match_list_imports_nothing(unmatched, tmp_path):
    database, flags, _ = unmatched
    with (tmp_path / "matches.txt").open("a") as file:
        file.write("99999 0\n")
    with pytest.raises(cp.InputError, match="line 214"):
        run("matches_importer", database, *flags, "--match_type", "raw")
    assert synthetic.pair_tables(database) == [[], []]


def test_the_verifier_retries_only_pairs_without_inliers(unmatched):
    database, flags, _ = unmatched
    run("matches_importer", database, *flags, "--match_type", "raw")
    summary = run("geometric_verifier", database, "--TwoViewGeometry.min_num_inliers", 9, "--num_threads", 1)
    assert (summary["num_matched"], summary["num_stored"]) == (1, 1)
    assert len(synthetic.inliers(database)) == 2
    assert run("geometric_verifier", database, "--reverify")["num_matched"] == 2


def test_our_flags_override_the_environment_which_overrides_colmaps(database, tmp_path, monkeypatch, caplog):
    plugin = tmp_path / "my plugins" / "first_only.py"
    plugin.parent.mkdir()
    plugin.write_text(
        "import colmap_plugins as cp\n@cp.hookimpl\ndef prune_pairs(pairs): return pairs[:, 0] == 1"
    )
    monkeypatch.setenv("COLMAP_PLUGINS_FLAGS", f"--plugin '{plugin}' --set overlap=2")

    def count(*flags):
        stock = "--SequentialMatching.overlap=1", "--SequentialMatching.quadratic_overlap=0", "--dry-run"
        return len(run("sequential_matcher", database, *stock, *flags)["planned_pairs"])

    assert count() == 2
    assert "Plugins: first_only" in caplog.text
    assert count("--set", "overlap=3") == 3
    assert count("--disable-plugin", "first_only") == 9


def test_the_environment_changes_a_matchers_pairs_but_not_a_lists(database, tmp_path, monkeypatch):
    monkeypatch.setenv("COLMAP_PLUGINS_FLAGS", "--pairs sequential")
    (tmp_path / "pairs.txt").write_text("0000.jpg 0005.jpg")
    assert run("matches_importer", database, "--match_list_path", tmp_path / "pairs.txt")["num_matched"] == 1
    assert run("exhaustive_matcher", database)["num_matched"] == 11


@pytest.mark.parametrize("flags", ["--refinr none", "--plugin 'open"])
def test_bad_flags_in_the_environment_name_the_variable(database, monkeypatch, flags):
    monkeypatch.setenv("COLMAP_PLUGINS_FLAGS", flags)
    with pytest.raises(cp.InputError, match=r"^COLMAP_PLUGINS_FLAGS: "):
        run("exhaustive_matcher", database)
