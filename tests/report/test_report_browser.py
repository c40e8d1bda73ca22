"""The report in Chromium, used as a person uses it. Any console error or request fails a test."""

import base64
import shutil

import cv2
import numpy as np
import PIL.Image
import pycolmap
import pytest
from playwright.sync_api import expect, sync_playwright

import colmap_plugins as cp
from colmap_plugins.report import data, write_report

import box
import linked
import synthetic

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
SIZE = synthetic.WIDTH, synthetic.HEIGHT
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def open_report(browser):
    problems, pages = [], []

    def open_page(database, images=None, model=None, **device):
        output = database.with_suffix(".html")
        if not output.exists():
            write_report(database, output, images=images, model=model)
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


def drawn_matches(page):
    """(M, 4) where the lines end, as shares of each photo's sides."""

    def numbers(selector, *keys):
        script = "(shapes, keys) => shapes.map(shape => keys.map(key => +shape.getAttribute(key)))"
        return np.array(page.locator(selector).evaluate_all(script, keys))

    boxes = numbers("#details :is(rect, image)", "x", "y", "width", "height")
    return (numbers("#details line", "x1", "y1", "x2", "y2") - boxes[:, :2].ravel()) / boxes[:, 2:].ravel()


def camera_spot(page):
    """A point on the screen at which the 3D view has a camera's colour."""
    (cloud := page.locator("#cloud")).scroll_into_view_if_needed()
    picture, place = (
        cv2.imdecode(np.frombuffer(cloud.screenshot(scale="css"), np.uint8), 1),
        cloud.bounding_box(),
    )
    rows, columns = np.nonzero(picture[..., 2] > 80 + picture[..., 0].astype(int))
    return place["x"] + int(columns[-1]), place["y"] + int(rows[-1])


def expect_redrawn(page, before):
    page.wait_for_function("before => document.getElementById('cloud').toDataURL() !== before", arg=before)


def test_two_components_an_isolated_image_and_a_loop_closure(open_report, split, tmp_path):
    for name in linked.numbered(18):
        cv2.imwrite(str(tmp_path / name), np.full((synthetic.HEIGHT, synthetic.WIDTH, 3), 90, np.uint8))
    before = split.read_bytes()
    page = open_report(split, tmp_path)
    assert split.read_bytes() == before
    details = page.locator("#details")
    expect(page.locator("h1")).to_have_text("These photos will not make one model.")
    expect(page.locator("#verdict")).to_contain_text("2 components")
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
    expect(details.locator(".name")).to_have_text(["3.jpg", "5.jpg"])

    page.select_option("#view", label="Component 2 (5 photos)")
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


def test_matches_are_drawn_at_their_keypoints_whichever_photo_is_first(open_report, tmp_path):
    names = linked.numbered(30)[::-1]  # so that ids and names run opposite ways
    page = open_report(linked.write(tmp_path / "a.db", names, {(0, 29): 20}))
    for left, right in (0, 29), (29, 0):
        page.locator("#photos").get_by_text(names[left], exact=True).click()
        page.locator("#details").get_by_text("20 inliers").click()
        expected = np.c_[linked.keypoints(left, 20), linked.keypoints(right, 20)]
        np.testing.assert_allclose(drawn_matches(page) * np.tile(SIZE, 2), expected, atol=0.05)


def test_photos_with_an_exif_rotation_stand_upright_under_their_matches(open_report, tmp_path):
    stored, exif = np.zeros((synthetic.HEIGHT, synthetic.WIDTH, 3), np.uint8), PIL.Image.Exif()
    stored[:, :200], exif[0x0112] = 255, 6  # a viewer turns it clockwise, which brings the white side up
    for name in linked.numbered(2):
        PIL.Image.fromarray(stored).save(tmp_path / name, exif=exif)
    page = open_report(linked.write(tmp_path / "a.db", linked.numbered(2), {(0, 1): 20}), tmp_path)
    url = page.locator("#details image").first.get_attribute("href")
    shown = cv2.imdecode(np.frombuffer(base64.b64decode(url.partition(",")[2]), np.uint8), 0)
    assert len(shown) > shown.shape[1] and shown[:50].min() > 200
    x, y = (linked.keypoints(0, 20) / SIZE).T
    np.testing.assert_allclose(drawn_matches(page)[:, :2], np.c_[1 - y, x], atol=1e-4)


def test_match_pictures_enlarge(open_report, split):
    page = open_report(split)
    small = page.locator("#details rect").first.bounding_box()["width"]
    page.get_by_text("Enlarge").click()
    photo = page.locator("#enlarged rect").first
    assert (large := photo.bounding_box()["width"]) > 1.1 * small > 330
    photo.click()
    assert photo.bounding_box()["width"] > 2.5 * large
    page.keyboard.press("Escape")
    expect(photo).to_be_hidden()


def test_every_photo_that_is_left_out_is_listed_with_its_reason(open_report, tmp_path):
    page = open_report(linked.write(tmp_path / "a.db", linked.numbered(133), linked.walk(range(3))))
    page.get_by_text("List them all").click()
    page.click("#more")
    expect(page.locator("#photos tbody tr", has_text="never compared")).to_have_count(130)
    expect(page.locator("#graph")).to_be_hidden()


def test_choosing_a_component_filters_the_table_and_the_link_and_back_undoes_each_step(open_report, split):
    page = open_report(split)
    names, shown = page.locator("#photos tbody .name"), page.locator("#details p .name")
    first_link = shown.all_text_contents()
    page.select_option("#view", label="Component 2 (5 photos)")
    expect(names).to_have_text(linked.numbered(17)[12:])
    assert set(shown.all_text_contents()) < set(names.all_text_contents())

    names.nth(1).press("Enter")
    expect(page.locator("#details")).to_be_focused()
    page.locator("#details").get_by_text("200 inliers").press("Enter")
    expect(page.locator("#details")).to_be_focused()
    page.go_back()
    expect(page.locator("#details h3").first).to_have_text("13.jpg")
    page.go_back()
    expect(names.nth(1)).to_be_focused()
    page.go_back()
    expect(names).to_have_count(18)
    expect(shown).to_have_text(first_link)


def test_the_gps_plot_stays_in_sight_when_a_photo_is_chosen(open_report, split):
    for device in {}, PHONE:
        page = open_report(split, **device)
        page.mouse.click(*spot(page, 14, plot="map"), delay=30)
        page.wait_for_timeout(200)
        expect(page.locator("#details h3").first).to_have_text("14.jpg")
        expect(page.locator("#details h3").first).to_be_in_viewport()
        expect(page.locator("#map")).to_be_in_viewport(ratio=0.95)
        plot, panel = (page.locator(each).bounding_box() for each in ("#map", "#panel"))
        assert plot["x"] + plot["width"] < panel["x"] or plot["y"] + plot["height"] < panel["y"]


def test_the_gps_plot_leads_from_each_fix_to_the_model(open_report, tmp_path):
    views = synthetic.orbit(7)
    for number, view in enumerate(views):
        x, y, z = -20 * view.pose[:, 3] @ view.pose[:, :3]
        view.position = pycolmap.GPSTransform().enu_to_ellipsoid([[x + 30 * (number == 3), z, -y]], 50, 8, 0)[
            0
        ]
    cp.match(database := synthetic.write_database(tmp_path / "d.db", views))
    cp.map_images(database, tmp_path / "sparse")
    page = open_report(database, model=tmp_path / "sparse")
    east = page.evaluate("document.getElementById('map').data.find((t) => t.line?.color.trim() == 'black').x")
    assert np.subtract(east[::3], east[1::3]) == pytest.approx([0, 0, 0, 30, 0, 0, 0], abs=0.5)
    expect(page.locator("#map-caption")).to_contain_text("black line")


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


def test_on_a_phone_taps_work_with_each_tool_and_long_names_fit(open_report, tmp_path):
    names = [f"{'a' * 90}{number}.jpg" for number in range(6)]
    page = open_report(linked.write(tmp_path / f"{'b' * 90}.db", names, linked.walk(range(5))), **PHONE)
    for number, tool in enumerate([None, "Pan", "Zoom"]):
        if tool:
            page.locator(f"#graph [data-title={tool}]").tap()
        page.touchscreen.tap(*spot(page, number))
        expect(page.locator("#details h3").first).to_have_text(names[number])
        expect(page.locator("#details")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("#panel").evaluate("panel => panel.scrollWidth <= panel.clientWidth")
        page.get_by_role("button", name="Close").tap()
        wait_for_plots(page)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The page of a box with two faces alike, whose photos have awkward names."""
    folder, views = tmp_path_factory.mktemp("box"), box.ring(16)
    for view, name in zip(views, linked.AWKWARD_NAMES * 2, strict=True):
        view.name += name
    cp.match(database := synthetic.write_database(folder / "a.db", views))
    cp.remove_lookalikes(database, folder / "pruned.db")
    cp.map_images(folder / "pruned.db", folder / "sparse")
    return folder / "pruned.db", None, folder / "sparse"


def test_the_model_turns_zooms_and_changes_colour_and_a_camera_opens_its_photo(open_report, workspace):
    page = open_report(*workspace)
    cloud = page.locator("#cloud")
    expect(page.locator("h1")).to_have_text("One model holds all 16 photos.")
    expect(page.locator("#privacy")).to_contain_text("positions")
    expect(cloud).to_be_in_viewport(ratio=0.9)
    x, y = camera_spot(page)
    page.mouse.click(x, y)
    expect(page.locator("#details")).to_contain_text("in model 0")
    for change in (
        lambda: page.select_option("#coloring", "error"),
        lambda: (page.mouse.down(), page.mouse.move(x + 60, y, steps=2), page.mouse.up()),
        lambda: page.mouse.wheel(0, -300),
        lambda: cloud.press("ArrowUp"),
    ):
        before = cloud.evaluate("canvas => canvas.toDataURL()")
        change()
        expect_redrawn(page, before)

    page.locator("#aside-list .name").first.click()
    expect(page.locator("#details")).to_contain_text(
        "kept from the mapper because it was removed as a look-alike"
    )
    assert page.locator("img, a[href='#x']").count() == 0


def test_the_model_answers_a_pinch_and_a_tap(open_report, workspace):
    page = open_report(*workspace, **PHONE)
    page.touchscreen.tap(*camera_spot(page))
    expect(page.locator("#details")).to_contain_text("in model 0")
    page.get_by_role("button", name="Close").tap()
    (_, y), session = camera_spot(page), page.context.new_cdp_session(page)
    before = page.locator("#cloud").evaluate("canvas => canvas.toDataURL()")
    for kind, reach in ("touchStart", 20), ("touchMove", 60):
        fingers = [{"x": 180 + side * reach, "y": y, "id": 1 + side} for side in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    expect_redrawn(page, before)


def test_an_unmatched_database(open_report, database):
    page = open_report(database)
    expect(page.locator("h1")).to_contain_text("not been matched")
    expect(page.locator("#photos tbody tr")).to_have_count(6)


def test_a_large_collection_opens_as_communities(open_report, tmp_path):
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
