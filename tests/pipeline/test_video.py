import shutil
import struct
import weakref

import av
import cv2
import numpy as np
import pycolmap
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.cli.demo_scene import render_scene
from colmap_plugins.extraction import frame_choice
from colmap_plugins.extraction.frame_choice import Measured, choose, choose_so_many, measure
from colmap_plugins.formats.video import Clip
from colmap_plugins.pipeline.frames import _gaps

from photos import photos  # noqa: F401
from videos import encode

NOISE = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(260, 1400)), (0, 0), 3)
WALL = cv2.normalize(NOISE, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def pan(offsets):
    return [WALL[:240, offset : offset + 320] for offset in offsets]


def chosen_of(previews):
    return np.array([each.number for each in choose(measure(enumerate(previews), lambda frame: frame))])


def test_a_shaky_pause_adds_nothing_and_a_fast_turn_leaves_no_gap():
    shake = np.random.default_rng(0).integers(-2, 3, 100)
    offsets = np.r_[0:400:4, 400 + shake, 400:1000:20]
    chosen = chosen_of(pan(offsets))
    assert ((chosen >= 100) & (chosen < 200)).sum() <= 2 and 20 < (chosen < 100).sum() < 30
    assert np.diff(offsets[chosen]).max() <= 32 and set(range(202, 230)) <= set(chosen)


def test_the_sharp_frames_are_taken():
    previews = [
        each if k % 3 == 1 else cv2.blur(each, (5, 1)) for k, each in enumerate(pan(range(0, 600, 4)))
    ]
    assert set(chosen_of(previews)[:-1] % 3) == {1}


def test_a_clip_that_moves_little_still_gives_enough_frames():
    assert 28 <= len(chosen_of(pan(range(150)))) <= 56


def test_a_long_clip_is_never_held():
    class Frame:
        pass

    alive = weakref.WeakSet()

    def frames():
        for number in range(3000):
            alive.add(frame := Frame())
            assert len(alive) < 60
            yield Measured(number, number / 100, number % 7, frame)

    assert sum(1 for _ in choose(frames())) == 600


@given(st.integers(0, 999), st.integers(2, 60))
@settings(derandomize=True, deadline=None)
def test_a_number_of_frames_is_met(seed, count):
    rng = np.random.default_rng(seed)
    steps = np.r_[0, rng.exponential(0.1, 200) ** 2 * (rng.random(200) < 0.6)]
    assert len(choose_so_many(steps.cumsum(), rng.random(201), count)) == count


@pytest.mark.parametrize(("codec", "pixels"), [("libx264", "yuv420p"), ("libx265", "yuv420p10le")])
def test_a_phone_held_upright_gives_upright_frames(codec, pixels, tmp_path):
    path = encode(tmp_path / "50%d é.mp4", [np.rot90(each) for each in pan([0, 9])], codec, pixels)
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 2**16, 0, -(2**16), 0)  # a clockwise turn
    path.write_bytes(data)
    clip = Clip(path, 1)
    saved = cv2.imdecode(np.frombuffer(clip.jpeg(next(clip.frames())), np.uint8), cv2.IMREAD_GRAYSCALE)
    assert cv2.absdiff(saved, pan([0])[0]).mean() < 5


@pytest.mark.parametrize(("name", "options"), [("clip.mkv", {}), ("clip.mp4", {"movflags": "faststart"})])
def test_a_truncated_clip_gives_what_it_has_and_says_so(name, options, tmp_path):
    path = encode(tmp_path / name, pan(range(0, 1000, 10)), **options)
    assert len(list((whole := Clip(path, 2)).frames())) == 100 and not whole.damage
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert 20 < len(list((clip := Clip(path, 2)).frames())) < 90 and "truncated" in clip.damage


def test_a_variable_frame_rate_neither_repeats_nor_loses_a_frame(tmp_path):
    with av.open(path := tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("libx264", 1000, width=320, height=240)
        for time, picture in zip([0, 8, 16, 900, 933, 4000], pan(range(0, 120, 20)), strict=True):
            (frame := av.VideoFrame.from_ndarray(picture.copy(), "gray")).pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert len(list((clip := Clip(path, 1)).frames())) == 6 and not clip.damage


def sound_only(path):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", 8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((2, 8000), np.float32), "fltp", "stereo")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (sound_only, "holds no video"),
        (lambda path: path.touch(), "is not a video"),
        (lambda path: path.write_text("ffconcat version 1.0\nfile other.mp4\n"), "is not a video"),
        (lambda path: encode(path, pan([0, 1, 0, 2] * 5)), "shows no motion"),
        (
            lambda path: path.write_bytes(encode(path, pan([0, 50])).read_bytes().replace(b"avc1", b"zzzz")),
            "unknown codec",
        ),
    ],
)
def test_a_useless_clip_is_refused_with_its_cause(write, cause, tmp_path):
    encode(tmp_path / "other.mp4", pan([0, 20, 40]))
    write(tmp_path / "clip.mp4")
    with pytest.raises(cp.InputError, match=rf"clip\.mp4 .*{cause}"):
        cp.run(tmp_path / "clip.mp4", tmp_path / "workspace")


def test_clips_join_in_one_model_and_are_decoded_once(photos, tmp_path, command):  # noqa: F811
    pictures = [cv2.imread(path) for path in sorted(photos.iterdir())]
    (clips := tmp_path / "clips").mkdir()
    encode(clips / "a.MOV", [each for each in pictures[:3] for _ in range(5)])
    encode(clips / "b.mkv", [each[10:-10] for each in pictures[:0:-1]])
    result = command("run", clips, workspace := clips / "workspace", "--frames", 3)
    model = pycolmap.Reconstruction(workspace / "sparse/0")
    assert (model.num_reg_images(), model.num_cameras()) == (6, 2), result.stderr

    stamps = {path: path.stat().st_mtime_ns for path in workspace.glob("frames/a.MOV/*.jpg")}
    shutil.move(clips / "b.mkv", tmp_path)
    summary = cp.run(clips, workspace, frames=3, overwrite=True)
    assert stamps == {path: path.stat().st_mtime_ns for path in workspace.glob("frames/*/*.jpg")}
    assert summary.mapping.num_images == 3
    assert cp.export(workspace, tmp_path / "export").num_images == 3


def test_photos_beside_a_clip_join_it_and_a_live_preview_is_no_clip(photos, tmp_path):  # noqa: F811
    folder, pictures = tmp_path / "all", [cv2.imread(path) for path in sorted(photos.iterdir())]
    shutil.copytree(photos, folder / "stills", ignore=shutil.ignore_patterns("000[23].jpg"))
    encode(folder / "stills/0000.mov", pictures)
    encode(folder / "walk.mp4", pictures[1:])
    summary = cp.run(folder, folder / "workspace", frames=3)
    assert summary.models[0].num_images == summary.mapping.num_images == 5
    assert list(summary.left_out) == ["stills/0000.mov"]
    assert cp.run(folder, folder / "workspace", frames=3).is_up_to_date
    assert cp.export(folder / "workspace", tmp_path / "export").num_images == 5


def test_where_the_model_breaks_it_goes_back_for_frames_once(tmp_path, monkeypatch):
    class ShortSighted:
        @cp.hookimpl
        def filter_graph(self, graph):
            numbers = [[int(name[-11:-4]) for name in graph.names(pair)] for pair in graph.pairs]
            return graph.select(np.ptp(numbers, axis=1) < 7)

    render_scene(tmp_path, 13, step_degrees=5)
    pictures = [cv2.resize(cv2.imread(path), (400, 300)) for path in sorted(tmp_path.glob("*.jpg"))]
    clip = encode(tmp_path / "clip.mp4", pictures)
    whole = frame_choice.choose
    monkeypatch.setattr(frame_choice, "choose_in_gap", lambda frames: whole(frames, 5, np.inf))
    monkeypatch.setattr(frame_choice, "choose", lambda frames: (e for e in frames if not 2 < e.number < 10))
    summary = cp.run(clip, tmp_path / "workspace", plugins=[ShortSighted])
    assert summary.models[0].num_images == summary.mapping.num_images > 6
    monkeypatch.setattr(Clip, "frames", None)
    assert cp.run(clip, tmp_path / "workspace", plugins=[ShortSighted]).is_up_to_date


def test_a_gap_is_where_neighbours_share_no_model():
    homes = [set(), set(), {0}, {0}, set(), set(), {1}, {1}, set(), set(), {1}, {2}]
    gaps = _gaps([*range(0, 110, 10), 101], homes)
    assert [first for first, _ in gaps] == [10, 30, 40, 50, 70, 90]
