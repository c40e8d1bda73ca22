import shutil
import struct

import av
import cv2
import numpy as np
import pycolmap
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import colmap_plugins as cp
from colmap_plugins.extraction.frame_choice import Motion, choose_frames, measure_motion
from colmap_plugins.formats.video import Clip

from photos import photos  # noqa: F401

NOISE = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(260, 1400)), (0, 0), 3)
WALL = cv2.normalize(NOISE, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def pan(offsets):
    return [WALL[:240, offset : offset + 320] for offset in offsets]


def encode(path, pictures, codec="libx264", pixels="yuv420p", **options):
    with av.open(path, "w", container_options=options) as container:
        height, width = pictures[0].shape[:2]
        stream = container.add_stream(codec, 10, width=width, height=height, pix_fmt=pixels)
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture.copy(), "gray" if picture.ndim == 2 else "bgr24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_a_shaky_pause_adds_nothing_and_a_fast_turn_leaves_no_gap():
    shake = np.random.default_rng(0).integers(-2, 3, 100)
    offsets = np.r_[0:400:4, 400 + shake, 400:1000:20]
    chosen = choose_frames(measure_motion(pan(offsets)))
    assert ((chosen >= 100) & (chosen < 200)).sum() <= 2 and 20 < (chosen < 100).sum() < 30
    assert np.diff(offsets[chosen]).max() <= 32 and set(range(202, 230)) <= set(chosen)


def test_the_sharp_frames_are_taken():
    previews = [
        each if k % 3 == 1 else cv2.blur(each, (5, 1)) for k, each in enumerate(pan(range(0, 600, 4)))
    ]
    assert set(choose_frames(measure_motion(previews), 20) % 3) == {1}


@given(st.integers(0, 999), st.integers(2, 60))
@settings(derandomize=True, deadline=None)
def test_a_number_of_frames_is_met(seed, count):
    rng = np.random.default_rng(seed)
    steps = np.r_[0, rng.exponential(0.1, 200) ** 2 * (rng.random(200) < 0.6)]
    assert len(choose_frames(Motion(steps, rng.random(201)), count)) == count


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
