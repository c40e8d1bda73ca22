"""Writing the report: what goes into the page, and bad input."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys

import cv2
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import colmap_plugins as cp
from colmap_plugins.graph.links import Links
from colmap_plugins.report import data, page, thumbnails, write_report
from colmap_plugins.report.layout import lay_out

import linked
import synthetic


def reported(database, **options):
    output = database.with_suffix(".html")
    write_report(database, output, **options)
    return json.loads(re.search(r'id="data">(.*?)</script>', output.read_text("utf-8"))[1])


def noise(seed=0):
    return np.random.default_rng(seed).integers(0, 256, (synthetic.HEIGHT, synthetic.WIDTH, 3), np.uint8)


@pytest.fixture
def split(tmp_path):
    return linked.write_split_collection(tmp_path / "split.db")


def test_missing_and_unreadable_photos_are_named_and_the_rest_shown(tmp_path, caplog):
    names = ["good.jpg", "empty.jpg", "text.jpg", "folder.jpg", "missing.jpg", "../outside.jpg", "x" * 300]
    database, folder = linked.write(tmp_path / "a.db", names, linked.walk(range(7))), tmp_path / "photos"
    (folder / "folder.jpg").mkdir(parents=True)
    (folder / "empty.jpg").touch()
    (folder / "text.jpg").write_text("not a photo")
    for name in "good.jpg", "../outside.jpg":
        cv2.imwrite(str(folder / name), noise())
    images = reported(database, images=folder)["images"]
    assert [images["name"][int(index)] for index in images["thumbnail"]] == ["good.jpg"]
    assert "6 of 7 photos could not be found or read" in caplog.text


def test_thumbnails_keep_to_their_share_of_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "_TOTAL_BYTES", 9000)
    names = linked.numbered(3)
    for seed, name in enumerate(names):
        cv2.imwrite(str(tmp_path / name), noise(seed))
    shown = reported(linked.write(tmp_path / "a.db", names, {}), images=tmp_path)["images"]["thumbnail"]
    encoded = [np.frombuffer(base64.b64decode(text), np.uint8) for text in shown.values()]
    assert len(encoded) == 3
    assert sum(map(len, encoded)) <= 9000
    height, width, _ = cv2.imdecode(encoded[0], cv2.IMREAD_COLOR).shape
    assert width / height == pytest.approx(4 / 3, abs=0.03)


def test_damaged_matches_and_keypoints_are_reported(split, caplog):
    synthetic.query(split, "UPDATE two_view_geometries SET data = x'00' WHERE rows = 77")
    synthetic.query(split, "UPDATE keypoints SET data = x'00' WHERE image_id = 17")
    assert reported(split)["links"]["sampled"].count(0) == 3
    assert "3 links are damaged" in caplog.text


def test_thinned_links_keep_components_whole_and_the_loop_closure(split, monkeypatch):
    monkeypatch.setattr(data, "MAX_LINKS", 5)
    links = reported(split)["links"]
    kept = nx.Graph(zip(links["first"], links["second"], strict=True))
    assert kept.number_of_edges() < cp.image_graph(split).number_of_edges()
    assert sorted(map(len, nx.connected_components(kept))) == [5, 12]
    assert kept.has_edge(0, 11)


def test_an_empty_database_gets_a_page_that_says_so(tmp_path):
    verdict = write_report(linked.write(tmp_path / "a.db", [], {}), tmp_path / "new/a.html")
    assert "no photos" in verdict.headline
    assert verdict.headline in (tmp_path / "new/a.html").read_text("utf-8")


def test_refusals(split, tmp_path, monkeypatch):
    output = tmp_path / "a.html"
    output.write_text("mine")
    with pytest.raises(cp.InputError, match="already exists"):
        write_report(split, output)
    with pytest.raises(cp.InputError, match=r"ends in \.html"):
        write_report(split, split, overwrite=True)
    with pytest.raises(cp.InputError, match="not a folder"):
        write_report(split, output, images=tmp_path / "absent", overwrite=True)
    with pytest.raises(cp.DatabaseError, match="does not exist"):
        write_report(tmp_path / "absent.db", output, overwrite=True)
    monkeypatch.setattr(page, "MAX_NUM_IMAGES", 17)
    with pytest.raises(cp.InputError, match="limit of 17"):
        write_report(split, output, overwrite=True)
    assert output.read_text() == "mine"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_read_only_folder_can_be_read_but_not_written_to(tmp_path):
    words = [sys.executable, "-m", "colmap_plugins", "report"]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root ignores permissions, and setpriv is not there to give that up")
        words = ["setpriv", "--bounding-set=-dac_override", *words]
    folder = tmp_path / "archive"
    folder.mkdir()
    database = linked.write_split_collection(folder / "a.db")
    database.chmod(0o444)
    folder.chmod(0o555)
    refused = subprocess.run([*words, database, "-o", folder / "a.html"], capture_output=True, text=True)
    written = subprocess.run([*words, database, "-o", tmp_path / "a.html"], capture_output=True, text=True)
    folder.chmod(0o755)
    assert refused.returncode == 1
    assert re.fullmatch(r"Error: .*Permission denied.*\n", refused.stderr)
    assert "will not make one model" in written.stdout
    assert (tmp_path / "a.html").exists()
    assert list(folder.iterdir()) == [database]


@given(st.integers(1, 40), st.integers(0, 80), st.integers(0, 99))
def test_layout_gives_every_image_a_place_of_its_own(size, num_links, seed):
    graph = nx.gnm_random_graph(size, num_links, seed)
    nx.set_edge_attributes(graph, 100, "inliers")
    places = lay_out(Links.of(graph))
    assert places.shape == (size, 2)
    assert np.isfinite(places).all()
    assert (pdist(places) > 0.02).all()


def test_layout_unfolds_a_grid():
    graph = nx.grid_2d_graph(25, 16)
    nx.set_edge_attributes(graph, 100, "inliers")
    assert np.corrcoef(pdist(lay_out(Links.of(graph))), pdist(list(graph)))[0, 1] > 0.98
