"""The verdict in each situation that it tells apart."""

from itertools import combinations

import pytest

from colmap_plugins.formats.database import Database
from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.verdict import judge
from colmap_plugins.verdicts import Item

import linked
import synthetic

TWO_WALKS = linked.walk(range(8)) | linked.walk(range(8, 14))


def judged(path):
    with Database(path) as database:
        return judge(Analysis(database))


def titled(verdict):
    return {finding.title: finding for finding in (*verdict.actions, *verdict.findings)}


@pytest.mark.parametrize(
    ("size", "links", "level", "words"),
    [
        (0, {}, "bad", "holds no photos"),
        (1, {}, "bad", "One photo cannot"),
        (3, {}, "bad", "not been matched"),
        (3, {(0, 1): (50, None, 0)}, "bad", "not been verified"),
        (3, {(0, 1): (50, 0, 1)}, "bad", "will not make a model"),
        (14, linked.walk(range(14)), "good", "Expect one model from these 14"),
        (15, linked.walk(range(14)), "warning", "up to 14 of the 15"),
        (15, linked.walk(range(14)) | {(13, 14): 20}, "warning", "perhaps without some"),
        (30, linked.walk(range(14)), "bad", "at most 14 of these 30"),
        (14, TWO_WALKS, "bad", "will not make one model"),
        (14, TWO_WALKS | {(7, 8): 30, (6, 9): 20}, "warning", "may split"),
        (14, TWO_WALKS | {(7, 8): 900, (7, 9): 900}, "warning", "may split"),
    ],
)
def test_headline(tmp_path, size, links, level, words):
    verdict = judged(linked.write(tmp_path / "a.db", linked.numbered(size), links))
    assert words in verdict.headline
    assert verdict.level == level


def test_the_link_and_photos_that_hold_it_together_are_named(tmp_path):
    found = titled(judged(linked.write(tmp_path / "a.db", linked.numbered(14), TWO_WALKS | {(7, 8): 31})))
    assert found["Links that hold a component together"].items == [
        Item(("7.jpg", "8.jpg"), "6 photos depend on its 31 inliers")
    ]
    assert [item.images for item in found["Photos that hold a component together"].items] == [
        ["7.jpg"],
        ["8.jpg"],
    ]
    assert set(found["Strengthen the thin joins"].items[0].images) == {"7.jpg", "8.jpg"}


def test_the_budget_is_blamed_only_while_pairs_are_untried(tmp_path):
    names = linked.numbered(14)
    found = titled(judged(linked.write(tmp_path / "some.db", names, TWO_WALKS | {(0, 9): (0, 0, 1)})))
    assert "1 of the 48 pairs" in found["Raise the budget"].text
    failures = dict.fromkeys(combinations(range(14), 2), (0, 0, 1))
    found = titled(judged(linked.write(tmp_path / "all.db", names, failures | TWO_WALKS)))
    assert "Raise the budget" not in found
    assert found["Take more photos"].items == [Item(("8.jpg", "7.jpg"), "next to each other by name")]


@pytest.mark.parametrize("layout", ["3.8", "4.2"])
def test_a_gap_is_placed_by_gps_unless_it_is_another_site(tmp_path, layout):
    def gap(name, north):
        latitudes = [index * 1e-4 for index in range(8)] + [north - index * 1e-4 for index in range(6)]
        positions = {index: (50 + latitude, 8, 0) for index, latitude in enumerate(latitudes)}
        path = linked.write(
            tmp_path / name, linked.numbered(14), TWO_WALKS, positions=positions, layout=layout
        )
        return titled(judged(path))["Take more photos"].items[0]

    assert gap("near.db", -3e-4) == Item(("8.jpg", "0.jpg"), "closest by position, 33.4 m apart")
    assert "position" not in gap("far.db", -1).note


def test_a_gap_between_unordered_photos_is_placed_by_unconfirmed_matches(tmp_path):
    links = (
        linked.walk(range(0, 14, 2)) | linked.walk(range(1, 14, 2)) | {(2, 9): (40, 0, 1), (4, 7): (20, 0, 1)}
    )
    found = titled(judged(linked.write(tmp_path / "a.db", linked.numbered(14), links)))
    assert [item.images for item in found["Take more photos"].items] == [("9.jpg", "2.jpg")]


def test_names_suggest_no_gap_in_a_folder_of_unordered_photos(tmp_path):
    names = [f"walk/{name}" for name in linked.numbered(30)] + ["web/a.jpg", "web/b.jpg", "web/c.jpg"]
    found = titled(judged(linked.write(tmp_path / "a.db", names, linked.walk(range(30)))))
    assert found["Take more photos"].items == []


def test_a_watermark_joins_nothing_and_is_pointed_out(tmp_path):
    verdict = judged(linked.write(tmp_path / "a.db", linked.numbered(14), TWO_WALKS | {(0, 9): (60, 60, 7)}))
    assert "will not make one model" in verdict.headline
    assert "ignore_watermarks" in titled(verdict)["Ignore watermarks"].command


def test_a_rig_can_join_groups(tmp_path):
    path = linked.write(tmp_path / "a.db", linked.numbered(14), TWO_WALKS)
    synthetic.query(path, "UPDATE frame_data SET frame_id = frame_id - 8 WHERE data_id > 8")
    assert "through their rig" in judged(path).headline
