"""Lists of pairs, images and matches, as people save them."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.formats.lists import format_pairs, read_image_list, read_pair_list
from colmap_plugins.formats.match_list import read_match_list

import synthetic
from helpers import planned, stock_pairs
from synthetic import placeholder_views


def images_named(*names):
    return {i: cp.Image(i, name, None, 10) for i, name in enumerate(names, 1)}


IMAGES = images_named("a.jpg", "b.jpg", "day/é.jpg", "my photo (1).jpg", "x,y.jpg")


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return tmp_path / "list.txt"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg b.jpg\nb.jpg day/é.jpg\n",
        "\ufeffa.jpg b.jpg\r\nb.jpg day/é.jpg",
        "a.jpg b.jpg\rb.jpg day/é.jpg\r",
        "# pairs\n\n  a.jpg\tb.jpg \n\nb.jpg    day/é.jpg 0.93\n",
        "a.jpg,b.jpg,0.5\n,,\nb.jpg, day/é.jpg,\n",
        '"a.jpg";"b.jpg"\n"b.jpg"; "day/é.jpg"\n',
        "0,a.jpg,b.jpg\n1;0,75;b.jpg;day/é.jpg\n",
        "A.JPG ./b.jpg\n'b.jpg' day\\e\u0301.jpg\n",
    ],
)
def test_every_way_of_saving_reads_alike_and_in_silence(saved, text, caplog):
    assert read_pair_list(saved(text), IMAGES).tolist() == [[1, 2], [2, 3]]
    assert not caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "my photo (1).jpg x,y.jpg",
        "my photo (1).jpg x,y.jpg 12",
        '"my photo (1).jpg" x,y.jpg',
        "my photo (1).jpg\tx,y.jpg",
        'my photo (1).jpg,"x,y.jpg"',
    ],
)
def test_names_may_hold_separators(saved, line):
    assert read_pair_list(saved(line), IMAGES).tolist() == [[4, 5]]


def test_bad_lines_are_reported_by_number_and_the_rest_is_used(saved, caplog):
    text = "image1,image2\na.jpg b.jpg\n\na.jpg,c.jpg\nb.jpg\n" + "x" * 20_000
    assert read_pair_list(saved(text), IMAGES).tolist() == [[1, 2]]
    problems = [message.split(", ", 1)[1] for message in caplog.messages]
    assert problems == [
        "line 1: 'image1,image2' is not two image names. It is skipped.",
        "line 4: the database has no image 'c.jpg'. It is skipped.",
        "line 5: 'b.jpg' is not two image names. It is skipped.",
        "line 6: it is longer than the limit of 10,000 characters. It is skipped.",
    ]


def test_a_flood_of_bad_lines_is_counted(saved, caplog):
    read_pair_list(saved("a.jpg b.jpg\n" + "a.jpg z.jpg\n" * 500), IMAGES)
    assert len(caplog.messages) == 11
    assert "500 lines are skipped" in caplog.messages[-1]


@pytest.mark.parametrize(
    ("names", "line", "message"),
    [
        (("a", "a b", "b c", "c"), "a b c", "several ways"),
        (("a.jpg", "A.jpg", "b.jpg"), "A.JPG b.jpg", "fits several images"),
        (("a.jpg", "b.jpg"), "a.png b.png", "line 1: the database has no image 'a.png'"),
    ],
)
def test_nothing_is_guessed(saved, names, line, message):
    with pytest.raises(cp.InputError, match=message):
        read_pair_list(saved(line), images_named(*names))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_what_powershell_writes_is_read(saved, encoding):
    text = "a.jpg b.jpg\r\nb.jpg day/é.jpg\r\n"
    assert (read_pair_list(saved(text, encoding), IMAGES) == read_pair_list(saved(text), IMAGES)).all()


@pytest.mark.parametrize(("encoding", "length"), [("cp1252", None), ("utf-16", -1), ("utf-8", -6)])
def test_a_list_that_cannot_be_decoded_is_no_shorter_list(saved, encoding, length):
    path = saved("a.jpg b.jpg\n" * 5000 + "b.jpg day/é.jpg\n", encoding)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(cp.InputError, match=r"list\.txt is not UTF-8 or UTF-16"):
        read_pair_list(path, IMAGES)


def test_an_empty_list_is_no_error(saved, database, caplog):
    assert cp.match(database, pairs=saved("# none\n")).num_matched == 0
    assert "lists nothing" in caplog.text


@given(st.lists(st.text("aA \t,;#\"'\\é\xa0", min_size=1, max_size=5), min_size=2, max_size=6, unique=True))
def test_any_names_read_back(names):
    pairs = [(a, b) for a in range(len(names)) for b in range(len(names))]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pairs.txt")
        path.write_text("".join(format_pairs((names[a], names[b]) for a, b in pairs)), encoding="utf-8")
        assert (read_pair_list(path, images_named(*names)) - 1).tolist() == list(map(list, pairs))


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_an_exported_graph_reads_back(tmp_path, command, suffix):
    views = synthetic.orbit(3)
    for view, name in zip(views, ["my photo.jpg", '#"1".jpg', "=x,y.jpg"], strict=True):
        view.name = name
    path = synthetic.write_database(tmp_path / "d.db", views)
    cp.match(path)
    assert command("graph", path, "--output", tmp_path / f"pairs{suffix}").returncode == 0
    assert planned(path, pairs=tmp_path / f"pairs{suffix}") == planned(path, pairs="exhaustive")


lines = st.tuples(
    st.sampled_from(["", "#"]), *[st.sampled_from("abcdez")] * 2, st.sampled_from(["", " 0.5", "\r"])
)


@given(st.lists(lines, max_size=12))
def test_listed_pairs_equal_pycolmaps(lines):
    with tempfile.TemporaryDirectory() as folder:
        path = synthetic.write_database(Path(folder, "d.db"), placeholder_views("dbeac"))
        listed = Path(folder, "pairs.txt")
        listed.write_text("a b\n" + "".join("{}{} {}{}\n".format(*line) for line in lines))
        assert planned(path, pairs=listed) == stock_pairs(path, "Imported", match_list_path=listed)


def test_image_lists(saved, caplog):
    text = '\ufeffname\r\nmy photo (1).jpg\r\n\r\n"x,y.jpg"\r\nA.JPG,3\r\n'
    assert read_image_list(saved(text), [image.name for image in IMAGES.values()]) == [
        "my photo (1).jpg",
        "x,y.jpg",
        "a.jpg",
    ]
    assert "line 1: the database has no image 'name'" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg b.jpg\n0 1\n2 3\n\nday/é.jpg a.jpg\n4 5\n",
        "Matches\n\na.jpg,b.jpg\r\n0,1\r\n\r\n2,3\r\n2,3\r\nday/é.jpg,a.jpg\r\n4.0,5.0",
        "a.jpg b.jpg\n0 1\n2 3\n\na.jpg z.jpg\n77 1\n\nb.jpg a.jpg\n9 9\n\nday/é.jpg a.jpg\n4 5 0.9\n",
    ],
)
def test_match_lists_put_the_smaller_id_first(saved, text):
    blocks = read_match_list(saved(text), IMAGES)
    assert {pair: rows.tolist() for pair, rows in blocks.items()} == {
        (1, 2): [[0, 1], [2, 3]],
        (1, 3): [[5, 4]],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [("3 10", "b.jpg has no feature 10"), ("-1 2", "a.jpg has no feature -1"), ("1.5 2", "expected two")],
)
def test_a_bad_match_is_an_error(saved, line, message):
    with pytest.raises(cp.InputError, match=f"line 3: {message}"):
        read_match_list(saved(f"a.jpg b.jpg\n0 1\n{line}\n"), IMAGES)
