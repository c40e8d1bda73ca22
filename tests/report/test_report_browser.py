"""The report in Chromium, used as a person uses it. Any console error or request fails a test."""

import shutil

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from colmap_plugins.report import data, write_report

import linked
import synthetic

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_report(browser):
    problems, pages = [], []

    def open_page(database, images=None, **device):
        output = database.with_suffix(".html")
        write_report(database, output, images=images)
        page = browser.new_page(offline=True, **device)
        pages.append(page)
        allowed = output.as_uri(), "data:", "blob:"
        page.on("request", lambda request: request.url.startswith(allowed) or problems.append(request.url))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(output.as_uri())
        wait_for_plots(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def split(tmp_path):
    positions = {index: (50 + index * 1e-4, 8 + index % 3 * 1e-4, 0) for index in range(17)}
    return linked.write_split_collection(tmp_path / "split.db", positions=positions)


def wait_for_plots(page):
    expect(page.locator("#explore")).to_have_attribute("aria-busy", "false")


def dots(page, plot="graph"):
    return page.locator(f"#{plot} .trace:has(.point)").first.locator(".point")


def spot(page, *indices, plot="graph"):
    """The point on the screen midway between these dots."""
    page.locator(f"#{plot}").scroll_into_view_if_needed()
    boxes = [dots(page, plot).nth(index).bounding_box() for index in indices]
    return np.mean([[box["x"] + box["width"] / 2, box["y"] + box["height"] / 2] for box in boxes], 0).tolist()


def test_two_components_an_isolated_image_and_a_loop_closure(open_report, split, tmp_path):
    for name in linked.numbered(18):
        cv2.imwrite(str(tmp_path / name), np.full((synthetic.HEIGHT, synthetic.WIDTH, 3), 90, np.uint8))
    before = split.read_bytes()
    page = open_report(split, tmp_path)
    assert split.read_bytes() == before
    details = page.locator("#details")
    expect(page.locator("h1")).to_have_text("These photos will not make one model.")
    expect(page.locator("#verdict")).to_contain_text("2 groups")
    expect(page.locator("article", has_text="Photos left out")).to_contain_text("17.jpg")
    expect(page.locator("article", has_text="Loop closures")).to_contain_text("0.jpg ↔ 11.jpg 77 inliers")
    expect(dots(page)).to_have_count(18)
    expect(dots(page, "map")).to_have_count(17)

    page.mouse.click(*spot(page, 0))
    expect(details.locator("tr")).to_have_text(["1.jpg400 inliers", "2.jpg200 inliers", "11.jpg77 inliers"])
    assert details.locator("img").first.evaluate("img => img.decode().then(() => img.naturalWidth)") > 0
    page.mouse.click(*spot(page, 0, 11))
    expect(details).to_contain_text("Linked by 77 inliers")
    expect(details.locator("image")).to_have_count(2)
    page.mouse.click(*spot(page, 14, plot="map"))
    expect(details.locator("h3").first).to_have_text("14.jpg")

    page.locator("#matrix").scroll_into_view_if_needed()
    box = page.locator("#matrix .nsewdrag").bounding_box()
    page.mouse.click(box["x"] + box["width"] * 5.5 / 18, box["y"] + box["height"] * 3.5 / 18, delay=100)
    expect(details.locator("button")).to_have_text(["3.jpg", "5.jpg"])

    page.select_option("#view", label="Group 2 (5 photos)")
    expect(dots(page)).to_have_count(5)
    page.select_option("#view", label="Left out (1 photo)")
    expect(page.locator("#map-caption")).to_contain_text("known for 0 of 1 photo")
    names = page.locator("#photos tbody .name")
    page.fill("#search", "LEFT out")
    expect(names).to_have_text(["17.jpg"])
    page.fill("#search", "6.jpg")
    expect(names).to_have_text(["6.jpg", "16.jpg"])
    page.locator("#photos th", has_text="Links").click()
    expect(names).to_have_text(["16.jpg", "6.jpg"])


def test_matches_are_drawn_at_their_keypoints_whichever_photo_is_left(open_report, tmp_path):
    names = linked.numbered(30)[::-1]  # so that ids and names run opposite ways
    page = open_report(linked.write(tmp_path / "a.db", names, {(0, 29): 20}))
    for left, right in (0, 29), (29, 0):
        page.locator("#photos").get_by_text(names[left], exact=True).click()
        page.locator("#details").get_by_text("20 inliers").click()
        ends = page.locator("#details line").evaluate_all(
            "lines => lines.map(line => ['x1', 'y1', 'x2', 'y2'].map(key => +line.getAttribute(key)))"
        )
        offset = float(page.locator("#details rect").last.get_attribute("x"))
        pixels = (np.array(ends) - [0, 0, offset, 0]) * synthetic.HEIGHT / 100
        expected = np.c_[linked.keypoints(left, 20), linked.keypoints(right, 20)]
        np.testing.assert_allclose(pixels, expected, atol=2.1)


def test_awkward_names_stay_text(open_report, tmp_path):
    page = open_report(
        linked.write(tmp_path / "<b>.db", linked.AWKWARD_NAMES, linked.walk(range(8), reach=1))
    )
    names = page.locator("#photos tbody .name").all_text_contents()
    assert sorted(names) == sorted(linked.AWKWARD_NAMES)
    for index, name in enumerate(names):
        page.mouse.move(*spot(page, index))
        expect(page.locator("#graph .hovertext")).to_contain_text(name)
        page.mouse.click(*spot(page, index))
        expect(page.locator("#details h3").first).to_have_text(name)
    assert page.locator("img, a[href='#x'], header b").count() == 0


def test_a_zoom_survives_a_click(open_report, split):
    page = open_report(split)
    x, y = spot(page, 14)
    page.mouse.move(x - 90, y - 50)
    page.mouse.down()
    page.mouse.move(x + 40, y + 30, steps=3)
    page.mouse.up()
    zoomed = spot(page, 14)
    assert abs(zoomed[0] - x) > 5
    page.mouse.click(*zoomed, delay=400)
    expect(page.locator("#details h3").first).to_have_text("14.jpg")
    assert spot(page, 14) == pytest.approx(zoomed, abs=1)


def test_on_a_phone(open_report, split):
    page = open_report(split, viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.touchscreen.tap(*spot(page, 17))
    expect(page.locator("#details h3").first).to_have_text("17.jpg")
    expect(page.locator("#details")).to_be_in_viewport()


def test_an_unmatched_database(open_report, database):
    page = open_report(database)
    expect(page.locator("h1")).to_contain_text("not been matched")
    expect(page.locator("#photos tbody tr")).to_have_count(6)


def test_a_large_collection_opens_as_clusters(open_report, tmp_path):
    size = data.MAX_IMAGES_DRAWN + 1
    links = linked.walk(range(size - 1), inliers=40)
    positions = {index: (50, 8 + index * 1e-5, 0) for index in range(size)}
    path = linked.write(tmp_path / "a.db", linked.numbered(size), links, num_features=50, positions=positions)
    page = open_report(path)
    assert 1 < dots(page).count() == dots(page, "map").count() < 100
    page.mouse.click(*spot(page, 0))
    expect(page.locator("#view")).not_to_have_value("0")
    wait_for_plots(page)
    expect(page.locator("#view option:checked")).to_contain_text(f"({dots(page).count()} photos)")
    page.fill("#search", f"{size - 1}.jpg")
    page.locator("#photos tbody .name").click()
    expect(page.locator("#view option:checked")).to_have_text("Left out (1 photo)")
