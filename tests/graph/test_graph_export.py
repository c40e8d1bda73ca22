"""The `graph` command, and the example script."""

import csv
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest
from click.testing import CliRunner

import colmap_plugins as cp
from colmap_plugins.cli.analysis import graph as graph_command
from colmap_plugins.formats.database import Database
from colmap_plugins.formats.lists import read_pair_list

import linked


def run(*arguments):
    return CliRunner().invoke(graph_command, list(map(str, arguments)), catch_exceptions=False).output


def rows_of(path, **dialect):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **dialect))


@pytest.fixture
def split(tmp_path):
    return linked.write_split_collection(tmp_path / "split.db", positions={0: (55.7, 13.2, float("nan"))})


@pytest.fixture
def awkward(tmp_path):
    return linked.write(tmp_path / "awkward.db", linked.AWKWARD_NAMES, linked.walk(range(8)))


@pytest.mark.parametrize(("name", "read"), [("g.graphml", nx.read_graphml), ("g.GEXF", nx.read_gexf)])
def test_graph_files_show_components_the_isolated_image_and_the_loop(split, tmp_path, name, read):
    before = split.read_bytes()
    printed = run(split, "--output", tmp_path / name)
    assert "will not make one model" in printed
    assert "0.jpg and 11.jpg: 77 inliers" in printed
    graph = read(tmp_path / name)
    assert [graph.nodes[f"{index}.jpg"]["component"] for index in range(18)] == [1] * 12 + [2] * 5 + [3]
    assert graph.nodes["0.jpg"]["latitude"] == 55.7
    loops = [(*ends, edge["inliers"]) for *ends, edge in graph.edges(data=True) if edge["loop_closure"]]
    assert loops == [("0.jpg", "11.jpg", 77)]
    assert split.read_bytes() == before


def test_csv_lists_links_failed_pairs_and_isolated_images(split, tmp_path):
    run(split, "--output", tmp_path / "g.csv", "--include-failed", "--min-inliers", 50)
    header, *rows = rows_of(tmp_path / "g.csv")
    table = {(row[0], row[1]): dict(zip(header, row, strict=True)) for row in rows}
    assert table["0.jpg", "11.jpg"].items() >= {"inliers": "77", "loop_closure": "True"}.items()
    assert table["11.jpg", "12.jpg"].items() >= {"matches": "22", "linked": "False"}.items()
    assert table["17.jpg", ""]["component1"] == "3"


def test_pair_list_and_image_lists(split, tmp_path, caplog):
    run(split, "--output", tmp_path / "pairs.txt", "--lists", tmp_path / "lists")
    pairs = [line.split(" ") for line in (tmp_path / "pairs.txt").read_text().splitlines()]
    assert nx.utils.edges_equal(map(tuple, pairs), cp.image_graph(split).edges)
    assert not caplog.text
    lists = {path.name: path.read_text().splitlines() for path in (tmp_path / "lists").iterdir()}
    names = linked.numbered(17)
    assert lists == {"component-1.txt": sorted(names[:12]), "component-2.txt": names[12:]}
    run(split, "--lists", tmp_path / "lists", "--by", "community", "--overwrite")
    listed = [name for path in (tmp_path / "lists").iterdir() for name in path.read_text().splitlines()]
    assert sorted(listed) == sorted(names)


def test_awkward_names_stay_text(awkward, tmp_path, caplog):
    for suffix in "graphml", "gexf", "csv", "txt":
        run(awkward, "--output", tmp_path / f"g.{suffix}", "--lists", tmp_path / suffix)
    names = set(linked.AWKWARD_NAMES)
    assert set(nx.read_graphml(tmp_path / "g.graphml")) == set(nx.read_gexf(tmp_path / "g.gexf")) == names
    cells = {cell for row in rows_of(tmp_path / "g.csv")[1:] for cell in row[:2]}
    assert cells == {f"'{name}" if name[0] == "=" else name for name in names}
    pairs = rows_of(tmp_path / "g.txt", delimiter=" ")
    assert nx.utils.edges_equal(map(tuple, pairs), cp.image_graph(awkward).edges)
    with Database(awkward) as database:
        assert len(read_pair_list(tmp_path / "g.txt", database.images)) == len(pairs)
    assert '"#first.jpg"' in (tmp_path / "g.txt").read_text("utf-8")
    assert "COLMAP cannot" in caplog.text
    assert set((tmp_path / "txt/component-1.txt").read_text("utf-8").splitlines()) == names


@pytest.mark.parametrize(("name", "suffix"), [("a\x01b", "graphml"), ("a\nb", "txt")])
def test_a_name_that_a_format_cannot_hold_is_refused(tmp_path, name, suffix):
    path = linked.write(tmp_path / "a.db", [name, "c"], {(0, 1): 50})
    with pytest.raises(cp.InputError, match=r"export \.csv"):
        run(path, "--output", tmp_path / f"g.{suffix}")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("suffix", ["graphml", "gexf", "csv", "txt"])
def test_empty_and_unmatched_databases_export(tmp_path, size, suffix):
    path = linked.write(tmp_path / "a.db", linked.numbered(size), {})
    assert "Wrote 0 pairs" in run(path, "-o", tmp_path / f"g.{suffix}", "--lists", tmp_path / "lists")
    assert (tmp_path / f"g.{suffix}").exists()


def test_nothing_is_replaced_unasked(split, tmp_path):
    (tmp_path / "photos").mkdir()
    kept = [tmp_path / "g.csv", tmp_path / "photos/a.jpg"]
    for path in kept:
        path.write_text("mine")
    for arguments, message in [
        (["--output", kept[0]], "already exists"),
        (["--output", split, "--overwrite"], "must end in"),
        (["--lists", tmp_path / "photos", "--overwrite"], "not an image list"),
        (["--lists", kept[0], "--overwrite"], "is a file"),
        (["--lists", tmp_path / "new", "--output", tmp_path / "new/g.csv"], "is inside"),
    ]:
        with pytest.raises(cp.InputError, match=message):
            run(split, *arguments)
    assert [path.read_text() for path in kept] == ["mine", "mine"]


def test_example_script(split):
    script = Path(__file__).parents[2] / "examples/analyze_collection.py"
    printed = subprocess.check_output([sys.executable, script, split, split], text=True)
    for words in "Component 2: 5 images", "Isolated: 17.jpg", "0.jpg - 11.jpg", "NMI 1.000":
        assert words in printed
